"""What a study computes, as opposed to where. Saved results are reused only if these match."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import check_count
from glnem_jax.selection import CRITERIA, with_lengths

CROSS_VALIDATED = "cv", "cv_1se"
METHODS = ("ssibp", *CRITERIA, *CROSS_VALIDATED)
"""The ways of choosing a dimension."""


@dataclasses.dataclass(frozen=True)
class RankScan:
    """The fixed-rank fits behind every method but the SS-IBP.

    Parameters
    ----------
    ranks
        The ranks to choose among: by default 1 to the model's `max_rank`.
    folds
        The number of folds in cross-validation.
    chains, warmup, draws
        For each of these fits. The defaults are the study's.
    """

    ranks: Sequence[int] | None = None
    folds: int = 5
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)
        if self.ranks is not None:
            object.__setattr__(self, "ranks", distinct_counts("ranks", self.ranks))


class Recipe(NamedTuple):
    """The fits that one replicate takes for a group of methods."""

    plan: Plan
    ranks: tuple[int, ...] = ()
    """Empty for one fit of the design's own model."""
    folds: int = 0

    @property
    def methods(self) -> tuple[str, ...]:
        if not self.ranks:
            return METHODS[:1]
        return (*CRITERIA, *(CROSS_VALIDATED if self.folds else ()))

    @property
    def is_double(self) -> bool:
        return self.plan.precision == "double"


def recipes(methods: Sequence[str], plan: Plan, scan: RankScan, max_rank: int) -> list[Recipe]:
    """Return the recipes that together give `methods`."""
    found = [Recipe(plan)] if "ssibp" in methods else []
    if set(methods) - {"ssibp"}:
        ranks = distinct_counts("ranks", scan.ranks or range(1, max_rank + 1))
        folds = scan.folds if set(methods) & set(CROSS_VALIDATED) else 0
        found.append(Recipe(with_lengths(plan, scan.chains, scan.warmup, scan.draws), ranks, folds))
    return found


def check_methods(methods: str | Iterable[str]) -> tuple[str, ...]:
    methods = tuple(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    if not methods or set(methods) - set(METHODS):
        raise ValueError(f"methods must be some of {', '.join(METHODS)}, not {methods!r}.")
    return methods


def distinct_counts(name: str, values: Iterable[int]) -> tuple[int, ...]:
    """Return whole numbers in order, or raise unless there are some, none of them repeated."""
    if not isinstance(values, Iterable) or not (values := list(values)):
        raise ValueError(f"{name} must list one or more whole numbers, not {values!r}.")
    for value in values:
        check_count(f"Each of {name}", value, 0)
    if len(set(values)) < len(values):
        raise ValueError(f"{name} lists a number twice.")
    return tuple(sorted(map(int, values)))
