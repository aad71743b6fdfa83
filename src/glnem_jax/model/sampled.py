"""Unbiased sums over the pairs of an edge list: every listed pair, and a sample of the zeros.

At each turn the rows and the columns are each dealt into G groups, and the sample is the G tiles
that pair the k-th groups of the two. Whoever sits in one place of the groups moves on by that
place's stride at each turn. G is prime and no row's stride is a column's, so every cell comes up
exactly once in G turns. Groups that stayed together would feel the same noise, and amplify it.
"""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.edges import Edges
from glnem_jax.model.parts import EdgePosterior, deal, whole_vectors
from glnem_jax.model.posterior import Point, Sums, Visitor
from glnem_jax.model.special import AnyArray
from glnem_jax.model.specification import Model
from glnem_jax.model.structures import Bipartite, Matched

_RUN = 4096  # Listed pairs that are visited together.


class Seating(NamedTuple):
    """Where the rows, or the columns, sit at turn 0; see `deal`."""

    members: AnyArray
    seats: AnyArray
    strides: AnyArray

    def at(self, turn: Array) -> tuple[Array, Array, Array]:
        """Return the (group, place) nodes, and each node's group and place."""
        groups, (place, group) = len(self.members), self.seats
        moves = turn % groups * self.strides % groups
        origins = (jnp.arange(groups)[:, None] - moves) % groups
        return jnp.take_along_axis(self.members, origins, 0), (group + moves[place]) % groups, place


class SampledPosterior(EdgePosterior):
    """A model bound to an edge list by `with_sampled_zeros`."""

    seatings: tuple[Seating, Seating] = eqx.field(kw_only=True)
    runs: tuple[AnyArray, AnyArray, AnyArray] = eqx.field(kw_only=True)
    """The listed pairs' rows, columns and outcomes, each of shape (run, 1, pair)."""
    listed: AnyArray = eqx.field(kw_only=True)
    """How many those are, without the padding."""
    turn: AnyArray = eqx.field(kw_only=True)

    def at_turn(self, turn: Array) -> SampledPosterior:
        return dataclasses.replace(self, turn=turn)

    def over_pairs(self, visit: Visitor, point: Point, by_node: Any = None) -> Sums:
        (rows, down, height), (columns, across, width) = (s.at(self.turn) for s in self.seatings)
        groups, two_sided = len(rows), self.structure.two_sided
        row, column = (ends.ravel() for ends in self.runs[:2])
        is_listed = jnp.zeros((groups, rows.shape[1], columns.shape[1]), bool)
        for i, j in [(row, column), (column, row)][: 2 - two_sided]:
            is_met = (down[i] == across[j]) & (jnp.arange(len(i)) < self.listed)
            cells = jnp.where(is_met, down[i], groups), height[i], width[j]
            is_listed = is_listed.at[cells].set(True, mode="drop")

        def cut(item: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            row, column = item[0][:, None], item[1][None]
            is_pair = self.structure.are_pairs(row, column) if two_sided else row != column
            return (
                row,
                column,
                jnp.where(is_pair & (row >= 0) & (column >= 0) & ~item[2], 0.0, jnp.nan),
            )

        tiles = Bipartite(rows.shape[1]), cut, (rows, columns, is_listed)
        zeros = self._sum_parts(visit, point, by_node, *tiles)
        listed = self._sum_parts(visit, point, by_node, Matched(_RUN), lambda run: run, self.runs)
        weight = groups if two_sided else groups / 2  # An undirected pair has two cells.
        sums = jax.tree.map(lambda zeros, listed: weight * zeros + listed, zeros, listed)
        return self._with_normaliser(sums, visit, point, by_node)


def with_sampled_zeros(model: Model, edges: Edges) -> SampledPosterior:
    """Bind a model to an edge list, so that the zeros take about as long as the listed pairs."""
    row, column, outcome = edges.row, edges.column, edges.outcome
    if not model.structure.two_sided and model.structure.are_pairs(0, 0):
        # A self pair has only one cell, so it is listed even if it is 0.
        own = np.setdiff1d(np.arange(edges.shape[0]), row[row == column])
        row, column, outcome = (
            np.append(row, own),
            np.append(column, own),
            np.append(outcome, 0 * own),
        )
    side = (96 * max(edges.shape) + 16 * len(row)) / edges.shape[0]
    groups = _prime_from(math.ceil(edges.shape[1] / whole_vectors(side)))
    random, halves = np.random.default_rng(1), [(0, groups // 2), (groups // 2, groups)]
    seatings = tuple(
        Seating(members, seats, random.integers(*half, size=members.shape[1], dtype=np.int32))
        for members, seats, half in zip(*deal(edges.shape, groups), halves, strict=True)
    )
    runs = tuple(
        np.pad(values, (0, -len(row) % _RUN), constant_values=fill).reshape(-1, 1, _RUN)
        for values, fill in [
            (row.astype(np.int32), 0),
            (column.astype(np.int32), 0),
            (outcome, np.nan),
        ]
    )
    counts = {"listed": np.int32(len(row)), "turn": np.int32(0)}
    return SampledPosterior.of(model, edges, seatings=seatings, runs=runs, **counts)


def _prime_from(least: int) -> int:
    numbers = itertools.count(max(least, 2))
    return next(n for n in numbers if all(n % k for k in range(2, math.isqrt(n) + 1)))
