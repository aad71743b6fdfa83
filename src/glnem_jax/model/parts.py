"""The posterior of an edge list, whose sums over pairs are taken in parts.

A part is laid out only when its turn comes, as a small two-sided `Posterior` of its own.
"""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.edges import Edges, NodeTerms
from glnem_jax.model.normaliser import tabulate
from glnem_jax.model.posterior import Point, Posterior, Sums, Visitor, assemble
from glnem_jax.model.scaling import standardise_edges
from glnem_jax.model.specification import Data, Model
from glnem_jax.model.structures import Bipartite, Structure

_LANES = 32

Cut = Callable[[Any], tuple[Array, Array, Array]]
"""Gives a part's rows and columns, which broadcast to the shape of its outcomes, and those."""


class EdgePosterior(Posterior):
    """It has no grids in `data`. A subclass says in `over_pairs` what the parts are."""

    covariates: NodeTerms = eqx.field(kw_only=True)
    offsets: NodeTerms = eqx.field(kw_only=True)
    shape: tuple[int, int] = eqx.field(static=True, kw_only=True)

    @classmethod
    def of(cls, model: Model, edges: Edges, **own: Any) -> Self:
        """Bind a model to an edge list, on the host, given the subclass's own fields."""
        covariates, scales = standardise_edges(model, edges)
        outcomes = tabulate(edges.outcome) if model.family.normaliser_varies else None
        own.update(covariates=covariates, offsets=edges.offsets, shape=edges.shape)
        return assemble(
            lambda *rest: cls(*rest, **own), model, edges.shape, Data(None), scales, outcomes
        )

    @property
    def grid(self) -> tuple[int, ...]:
        return self.shape

    def row_likelihoods(self, point: Point) -> Array:
        def by_column(part: Posterior, point: Point, _: None) -> Sums:
            return jnp.pad(part.row_likelihoods(point), (part.sides[0], 0)), ()

        return self.over_pairs(by_column, point)[0]

    def gradient(self, point: Point) -> Point:
        sums = self.over_pairs(lambda part, point, _: part.gradient(point).sums(), point)
        return Point.from_sums(sums)

    def total(self, function: Callable[[Posterior], Array], point: Point) -> Array:
        return self.over_pairs(lambda part, *_: ((), function(part)), point)[1]

    def _with_normaliser(self, sums: Sums, visit: Visitor, point: Point, by_node: Any) -> Sums:
        """Add the terms that belong to no tile, by way of a part that has no pairs."""
        if self.outcomes is None:
            return sums
        first = jnp.zeros((1, 1), int)
        part = self._part(Bipartite(1), first, first, jnp.full((1, 1), jnp.nan))
        local, extra = jax.tree.map(lambda x: x[..., :2], (point.sums()[0], by_node))
        part = dataclasses.replace(part, outcomes=self.outcomes)
        totals = visit(part, Point.from_sums((local, point)), extra)[1]
        return sums[0], jax.tree.map(operator.add, sums[1], totals)

    def _sum_parts(
        self, visit: Visitor, point: Point, by_node: Any, structure: Structure, cut: Cut, items: Any
    ) -> Sums:
        """Visit the part that `cut` makes of each item, and add up what comes back."""
        inputs = point.sums()[0], by_node
        # One row for each node makes a gather or a scatter touch one stretch of memory.
        table, first_column = _as_table(inputs, self.nodes), self.nodes - self.sides[-1]

        def one(item: Any) -> tuple[Array, Sums]:
            row, column, outcome = cut(item)
            row, column = jnp.maximum(row, 0), jnp.maximum(column, 0)
            nodes = jnp.append(row, first_column + column)
            local, extra = _from_table(table.at[nodes].get(mode="promise_in_bounds"), inputs)
            part = self._part(structure, row, column, outcome)
            return nodes, visit(part, Point.from_sums((local, point)), extra)

        def add(carry: tuple[Array, Any], item: Any) -> tuple[tuple[Array, Any], None]:
            nodes, (own, totals) = one(item)
            sums = carry[0].at[nodes].add(_as_table(own, len(nodes)), mode="promise_in_bounds")
            return (sums, jax.tree.map(operator.add, carry[1], totals)), None

        like = jax.eval_shape(one, jax.tree.map(lambda x: x[0], items))[1]
        width = sum(math.prod(leaf.shape[:-1]) for leaf in jax.tree.leaves(like[0]))
        start = jnp.zeros((self.nodes, width)), jax.tree.map(jnp.zeros_like, like[1])
        sums, totals = jax.lax.scan(add, start, items)[0]
        return _from_table(sums, like[0]), totals

    def _part(self, structure: Structure, row: Array, column: Array, outcome: Array) -> Posterior:
        offset = self.offsets.at(row, column).sum(0) if len(self.offsets) else None
        data = Data(outcome, self.covariates.at(row, column), offset)
        kept = {field.name: getattr(self, field.name) for field in dataclasses.fields(Posterior)}
        kept.update(structure=structure, data=data, outcomes=None)
        return Posterior(**kept)


def whole_vectors(length: float) -> int:
    """Round a tile's side up, as a CPU takes the cells left over from its vectors one by one."""
    return math.ceil(length) if length < 3 * _LANES else _LANES * math.ceil(length / _LANES)


def deal(sizes: tuple[int, ...], groups: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Deal each side's nodes at random, so that tiles are equally full whatever the nodes' order.

    Return each side's (group, place) nodes, padded with -1, and its nodes' (place, group).
    """
    random, members, seats = np.random.default_rng(0), [], []
    for size in sizes:
        spare = groups * whole_vectors(size / groups) - size
        order = np.pad(random.permutation(size), (0, spare), constant_values=-1)
        members.append(order.reshape(-1, groups).T.astype(np.int32))
        seats.append(np.array(np.divmod(np.argsort(order)[-size:], groups), np.int32))
    return members, seats


def _as_table(arrays: Any, nodes: int) -> Array:
    """Lay arrays whose last axis is the nodes side by side, with a row for each node."""
    rows = [x.reshape(math.prod(x.shape[:-1]), nodes) for x in jax.tree.leaves(arrays)]
    return jnp.concatenate([jnp.zeros((0, nodes)), *rows]).T


def _from_table(table: Array, like: Any) -> Any:
    leaves, tree = jax.tree.flatten(like)
    ends = np.cumsum([math.prod(leaf.shape[:-1]) for leaf in leaves], dtype=int)
    parts = zip(jnp.split(table.T, ends)[:-1], leaves, strict=True)
    return jax.tree.unflatten(tree, [x.reshape(*leaf.shape[:-1], len(table)) for x, leaf in parts])
