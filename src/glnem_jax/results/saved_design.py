"""A design read from a file, whose formula is not evaluated unless that is safe."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from glnem_jax.data import Design, Pairs, build_design, is_plain_formula
from glnem_jax.data.formula import RefusedTerm

_FACTS = ("outcome_name", "has_intercept", "uses_context")


def describe(design: Design) -> dict[str, Any]:
    """Return what a `SavedDesign` needs besides the network and the pairs, fit for JSON."""
    if isinstance(design, SavedDesign):
        return design.facts
    names = ("formula", "terms", "outcome_levels", "counts", *_FACTS)
    options = {
        "missing": design._coding.missing,
        "trials": design._coding.variables.trials,
        "persistence": design.has_persistence,
    }
    return {name: getattr(design, name) for name in names} | {"options": options}


@dataclasses.dataclass(frozen=True, eq=False)
class SavedDesign(Design):
    """The stored pairs of a fit. The formula is needed again only to code new rows."""

    facts: dict[str, Any] = dataclasses.field(repr=False)
    refusal: str | None = None
    """Why new rows cannot be coded, if this release no longer gives the fitted terms."""

    @classmethod
    def restore(cls, facts: dict[str, Any], network: Any, pairs: Pairs) -> SavedDesign:
        """Undo `describe`."""
        terms, levels = tuple(facts["terms"]), facts["outcome_levels"]
        levels = None if levels is None else tuple(levels)
        no_coding: Any = None
        return cls(
            facts["formula"], network, pairs, terms, levels, facts["counts"], no_coding, facts
        )

    @property
    def outcome_name(self) -> str:
        return self.facts["outcome_name"]

    @property
    def has_intercept(self) -> bool:
        return self.facts["has_intercept"]

    @property
    def uses_context(self) -> bool:
        return self.facts["uses_context"]

    @property
    def has_persistence(self) -> bool:
        return self.facts["options"].get("persistence", False)

    def new_pairs(self, table: Any, **options: Any) -> Pairs:
        return self.evaluated.new_pairs(table, **options)

    def rebuild(self, formula: str, context: Mapping[str, Any] | None) -> Design:
        """Evaluate a trusted formula, which must give the stored pairs."""
        options = self.facts["options"] | {"keys": None if self.edges is None else self.pairs.keys}
        try:
            design = build_design(formula, self.network, context=context, **options)
        except RefusedTerm as error:
            if formula != self.formula:
                raise
            return dataclasses.replace(self, refusal=str(error))
        if design.terms != self.terms or not _agree(design.pairs, self.pairs):
            problem = f"The formula {formula!r} does not give the terms and values that were fitted"
            if formula == self.formula and not (self.uses_context or design.uses_context):
                return dataclasses.replace(self, refusal=f"{problem}.")
            raise ValueError(
                f"{problem}, which came from {self.formula!r}. Pass the original formula and "
                "context."
            )
        variables = dataclasses.replace(design._coding.variables, is_restored=True)
        coding = dataclasses.replace(design._coding, variables=variables)
        return dataclasses.replace(
            design, pairs=self.pairs, counts=self.counts, edges=self.edges, _coding=coding
        )

    @functools.cached_property
    def evaluated(self) -> Design:
        if self.refusal:
            raise ValueError(f"To predict new rows, fit this model again. {self.refusal}")
        if self.uses_context or not is_plain_formula(self.formula):
            raise ValueError(
                f"Coding new rows would run the saved formula {self.formula!r}, which relies on "
                "code or names that a file is not trusted with. If you trust it, pass it again: "
                "load(path, formula=..., context=...)."
            )
        return self.rebuild(self.formula, None).evaluated


def _agree(first: Pairs, second: Pairs) -> bool:
    """Whether the numbers match, up to the rounding that differs between machines."""
    if first.conditioned is not None:  # Format 1 gave the first time covariates.
        first, second = (p.take(p.cells[0] > 0) for p in (first, second))
    one, other = (np.column_stack([p.outcome, p.offset, p.covariates]) for p in (first, second))
    sizes = np.abs(np.nan_to_num(other)).max(0)
    return one.shape == other.shape and np.allclose(one, other, 0, 1e-9 * sizes, equal_nan=True)
