"""Recovering a formula's columns as functions of the two nodes, so that JAX can compute any pair's.

Formulaic decides what a term means, so the terms are not parsed again here. They are evaluated
with the two-ended node terms replaced by constants, which shows the factors of each column. The
result is then checked against real pairs.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glnem_jax.model.edges import FACTORS, NodeTerms

from .coding import Rows, evaluate_terms
from .design import Design

Factor = tuple[str, np.ndarray, np.ndarray]
"""One of `FACTORS`, with the values of the rows' nodes and of the columns'."""
_HIGHEST_POWER = 4


class NeedsEveryPair(ValueError):
    """The model cannot be evaluated from an edge list and the nodes alone."""


def factorise(design: Design) -> tuple[NodeTerms, NodeTerms]:
    """Return the covariates, without the intercept, and the offsets of a design's formula."""
    probe, pairs = _Probe(design), design.pairs
    layout = pairs.layout
    plain = probe.evaluate(pairs.source, pairs.target, {})
    doubled = {key: probe.evaluate(pairs.source, pairs.target, {key: 2.0}) for key in probe.seen}
    rows, columns = (np.arange(layout.n_nodes)[layout.groups[k]] for k in (0, -1))

    @functools.cache
    def line(source: int | None, target: int | None) -> pd.DataFrame:
        ends = np.broadcast_arrays(
            rows if source is None else source, columns if target is None else target
        )
        return probe.evaluate(ends[0], ends[1], {})

    def factors_of(name: str) -> tuple[float, list[Factor]]:
        anchor = int(np.nan_to_num(np.abs(plain[name].to_numpy())).argmax())
        height, found = plain[name].iloc[anchor], []
        for key, (kind, values) in probe.seen.items():
            ratio = doubled[key][name].iloc[anchor] / height
            power = next((k for k in range(_HIGHEST_POWER + 1) if np.isclose(ratio, 2**k)), 0)
            found += [(kind, values[rows], values[columns])] * power
        if np.ptp(plain[name].to_numpy()):
            left = line(None, pairs.target[anchor])[name].to_numpy() / height
            right = line(pairs.source[anchor], None)[name].to_numpy() / height
            # A term of one side is written as a sum, which can be centred without rounding.
            is_one_sided = not (np.ptp(left) and np.ptp(right))
            found.append(("nodesum", left, right - 1) if is_one_sided else ("product", left, right))
        return height, found

    names, first = list(plain.columns), int(design.has_intercept)
    with np.errstate(all="ignore"):  # What cannot be factorised fails the check below.
        terms, offsets = (
            _join([factors_of(name) for name in part], layout.shape)
            for part in (names[first : len(design.terms)], names[len(design.terms) :])
        )
        found = [*terms.at(*pairs.cells), offsets.at(*pairs.cells).sum(0)]
    given = [*pairs.covariates.T[first:], pairs.offset]
    for name, values, truth in zip([*design.terms[first:], "offset"], found, given, strict=True):
        if not np.allclose(values, truth, 0, 1e-9 * np.abs(truth).max()):
            raise NeedsEveryPair(
                f"the term {name!r} is not a product of node terms. Move any function inside the "
                "node term, as in nodesum(np.log(x))"
            )
    return terms, offsets


class _Probe:
    """Evaluates a design's terms with each two-ended node term at a constant, by default 1."""

    def __init__(self, design: Design) -> None:
        self.coding, self.listing = design._coding, design.network._listing
        self.node = self.listing.node_columns(self.coding.variables.node)
        self.seen: dict[Any, tuple[str, np.ndarray]] = {}

    def evaluate(
        self, source: np.ndarray, target: np.ndarray, constants: Mapping[Any, float]
    ) -> pd.DataFrame:
        def stand_in(kind: str) -> Callable[[Any], np.ndarray]:
            def term(values: Any) -> np.ndarray:
                numbers = pd.factorize(pd.Series(values))[0] if kind == "match" else values
                numbers = np.asarray(numbers, float)
                self.seen.setdefault(key := (kind, numbers.tobytes()), (kind, numbers))
                return np.full(len(source), constants.get(key, 1.0))

            return term

        coding, listing = self.coding, self.listing
        rows = Rows(listing.layout, listing.labels, source, target, {}, self.node)
        mask, stand_ins = np.ones(len(source), bool), {kind: stand_in(kind) for kind in FACTORS}
        parsed, variables = coding.parsed, coding.variables
        return evaluate_terms(parsed, variables, rows, mask, coding.spec, stand_ins).columns


def _join(terms: list[tuple[float, list[Factor]]], shape: tuple[int, int]) -> NodeTerms:
    """Gather terms, taking out any large constant that float32 would lose their detail to."""
    left, right, shifts = [np.zeros((0, shape[0]))], [np.zeros((0, shape[1]))], []
    for height, factors in terms:
        shifts.append(0.0)
        for kind, first, second in factors:
            if kind == "absdiff":
                first, second = first - first.mean(), second - first.mean()
            elif kind == "nodesum" and len(factors) == 1:
                shifts[-1] = height * (first.mean() + second.mean())
                first, second = first - first.mean(), second - second.mean()
            left.append(first[None])
            right.append(second[None])
    heights = np.array([height for height, _ in terms], float)
    kinds = tuple(tuple(factor[0] for factor in factors) for _, factors in terms)
    return NodeTerms(np.vstack(left), np.vstack(right), heights, np.array(shifts), kinds)
