"""A network as its list of edges, with covariates computed from the nodes when they are needed."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import numpy as np

from glnem_jax.model.special import AnyArray, namespace

FACTORS: dict[str, Callable[[Any, Any], Any]] = {
    "nodesum": operator.add,
    "absdiff": lambda left, right: abs(left - right),
    "product": operator.mul,
    "match": operator.eq,
}
"""The ways in which a value of the row's node and one of the column's make a pair's."""


class NodeTerms(eqx.Module):
    """Covariates of pairs, each a product of `FACTORS` that is then scaled and shifted.

    Attributes
    ----------
    left, right
        Shapes (factor, row) and (factor, column).
    scale, shift
        Shape (term,).
    kinds
        For each term, the names of its factors, which follow those of the term before.
    """

    left: AnyArray
    right: AnyArray
    scale: AnyArray
    shift: AnyArray
    kinds: tuple[tuple[str, ...], ...] = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.kinds)

    def at(self, row: AnyArray, column: AnyArray) -> AnyArray:
        """Return the (term, ...) covariates of cells whose rows and columns broadcast together."""
        xp, shape = namespace(self, row), np.broadcast_shapes(row.shape, column.shape)
        ends = zip(xp.asarray(self.left)[:, row], xp.asarray(self.right)[:, column], strict=True)
        terms = []
        for k, kinds in enumerate(self.kinds):
            term = self.scale[k]
            for kind in kinds:
                term = term * FACTORS[kind](*next(ends))
            terms.append(xp.broadcast_to(term + self.shift[k], shape))
        return xp.stack(terms) if terms else xp.zeros((0, *shape), self.left.dtype)

    def standardised(self, centres: np.ndarray, spreads: np.ndarray) -> Self:
        return dataclasses.replace(
            self, scale=self.scale / spreads, shift=(self.shift - centres) / spreads
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Edges:
    """A single network in which every pair that is not listed has the outcome 0.

    Attributes
    ----------
    row, column, outcome
        The listed cells in row-major order, and in the upper triangle if the network is
        undirected. The outcome is NaN where a pair is left out of the likelihood.
    covariates, offsets
        The covariates exclude the intercept. The offsets are added together.
    """

    shape: tuple[int, int]
    row: np.ndarray
    column: np.ndarray
    outcome: np.ndarray
    covariates: NodeTerms
    offsets: NodeTerms

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        return np.ravel_multi_index((self.row, self.column), self.shape)

    def outcome_at(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Return the outcomes of any cells."""
        listed, keys = self._keys, np.ravel_multi_index((row, column), self.shape)
        places = np.minimum(np.searchsorted(listed, keys), len(listed) - 1)
        return np.where(listed[places] == keys, self.outcome[places], 0.0)
