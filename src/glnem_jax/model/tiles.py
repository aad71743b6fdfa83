"""The posterior of an edge list, with no array over the pairs.

The nodes are dealt into groups, and a *tile* holds the pairs between two groups. Each tile is laid
out when its turn comes, as a small bipartite `Posterior`, and the tiles' sums are added up.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from glnem_jax.model.edges import Edges, NodeTerms
from glnem_jax.model.normaliser import tabulate
from glnem_jax.model.posterior import Point, Posterior, Sums, Visitor, assemble
from glnem_jax.model.scaling import standardise_edges
from glnem_jax.model.special import AnyArray
from glnem_jax.model.specification import Data, Model
from glnem_jax.model.structures import Bipartite, Matched, Structure

_CPU_CELLS = 223**2  # A tile's grids then stay in a core's cache.
_ACCELERATOR_CELLS = 2**22
_RUN = 4096  # Listed pairs that are visited together.
_LANES = 32
_AXIS = "tiles"

Cut = Callable[[Any], tuple[Array, Array, Array]]
"""Gives a part's rows and columns, which broadcast to the shape of its outcomes, and those."""


class Tiles(NamedTuple):
    """The groups, and the listed pairs in order of their tiles."""

    rows: AnyArray
    """(group, place): each group's nodes, padded with -1."""
    columns: AnyArray
    tile: AnyArray
    """Row group times the number of groups, plus column group. Padding is in no tile."""
    cell: AnyArray
    row: AnyArray
    column: AnyArray
    outcome: AnyArray


class TiledPosterior(Posterior):
    """A model bound to an edge list by `condition_edges`. Its sums are exact."""

    tiles: Tiles = eqx.field(kw_only=True)
    covariates: NodeTerms = eqx.field(kw_only=True)
    offsets: NodeTerms = eqx.field(kw_only=True)
    shape: tuple[int, int] = eqx.field(static=True, kw_only=True)
    fullest: int = eqx.field(static=True, kw_only=True)
    """No tile has more listed pairs."""
    devices: tuple[Any, ...] = eqx.field(static=True, kw_only=True)
    """Those that share the tiles, if there are several."""

    @property
    def grid(self) -> tuple[int, ...]:
        return self.shape

    @property
    def mesh(self) -> Mesh | None:
        return Mesh(np.array(self.devices), _AXIS) if len(self.devices) > 1 else None

    def row_likelihoods(self, point: Point) -> Array:
        def by_column(part: Posterior, point: Point, _: None) -> Sums:
            return jnp.pad(part.row_likelihoods(point), (part.sides[0], 0)), ()

        return self.over_pairs(by_column, point)[0]

    def gradient(self, point: Point) -> Point:
        sums = self.over_pairs(lambda part, point, _: part.gradient(point).sums(), point)
        return Point.from_sums(sums)

    def total(self, function: Callable[[Posterior], Array], point: Point) -> Array:
        return self.over_pairs(lambda part, *_: ((), function(part)), point)[1]

    def over_pairs(self, visit: Visitor, point: Point, by_node: Any = None) -> Sums:
        groups = len(self.tiles.rows)
        is_needed = np.ones((groups, groups), bool)
        numbers = np.flatnonzero(is_needed if self.structure.two_sided else np.triu(is_needed))
        # Tile -1 is empty, and evens out the devices' shares.
        numbers = np.pad(numbers, (0, -len(numbers) % len(self.devices)), constant_values=-1)

        def add_up(numbers: Array, inputs: tuple[TiledPosterior, Point, Any]) -> Sums:
            sums = inputs[0]._sum_tiles(visit, *inputs[1:], numbers, hide_listed=False)
            return sums if self.mesh is None else jax.lax.psum(sums, _AXIS)

        run: Callable[..., Sums] = add_up
        if self.mesh is not None:
            specs = PartitionSpec(_AXIS), PartitionSpec()
            run = jax.shard_map(
                add_up, mesh=self.mesh, in_specs=specs, out_specs=specs[1], check_vma=False
            )
        sums = run(jnp.asarray(numbers), (self, point, by_node))
        return self._with_normaliser(sums, visit, point, by_node)

    def _sum_tiles(
        self, visit: Visitor, point: Point, by_node: Any, numbers: Array, hide_listed: bool
    ) -> Sums:
        tiles, structure = self.tiles, self.structure
        (groups, height), width = tiles.rows.shape, tiles.columns.shape[1]

        def cut(item: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            number, start = item
            down, across = jnp.divmod(number, groups)
            row, column = tiles.rows[down][:, None], tiles.columns[across][None]
            tile, cell, outcome = (
                jax.lax.dynamic_slice_in_dim(listed, start, self.fullest)
                for listed in (tiles.tile, tiles.cell, tiles.outcome)
            )
            is_pair = (row >= 0) & (column >= 0) & (number >= 0)
            # Only a tile on the diagonal of an undirected network holds both orientations.
            is_whole = (down != across) & (not structure.two_sided)
            is_pair &= is_whole | structure.are_pairs(row, column)
            cells = jnp.where(tile == number, cell, height * width)
            grid = jnp.where(is_pair, 0.0, jnp.nan).ravel()
            grid = grid.at[cells].set(jnp.nan if hide_listed else outcome, mode="drop")
            return row, column, grid.reshape(height, width)

        items = numbers, jnp.searchsorted(tiles.tile, numbers)
        return self._sum_parts(visit, point, by_node, Bipartite(height), cut, items)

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


class SampledPosterior(TiledPosterior):
    """Its sums are unbiased estimates: every listed pair, and the zeros of one tile in each row.

    Over as many consecutive turns as there are groups, the estimates average to the exact sums.
    """

    turn: AnyArray = eqx.field(kw_only=True, default=0)

    def at_turn(self, turn: Array) -> "SampledPosterior":
        return dataclasses.replace(self, turn=turn)

    def over_pairs(self, visit: Visitor, point: Point, by_node: Any = None) -> Sums:
        tiles, groups = self.tiles, len(self.tiles.rows)
        down = jnp.arange(groups)
        across, weight = (down + self.turn) % groups, jnp.asarray(groups, float)
        if not self.structure.two_sided:  # A tile off the diagonal has two turns.
            weight = jnp.where(self.turn % groups == 0, weight, weight / 2)
            down, across = jnp.minimum(down, across), jnp.maximum(down, across)
        zeros = self._sum_tiles(visit, point, by_node, down * groups + across, hide_listed=True)
        runs = [x.reshape(-1, 1, _RUN) for x in (tiles.row, tiles.column, tiles.outcome)]
        listed = self._sum_parts(visit, point, by_node, Matched(_RUN), tuple, runs)  # type: ignore[arg-type]
        sums = jax.tree.map(lambda zeros, listed: weight * zeros + listed, zeros, listed)
        return self._with_normaliser(sums, visit, point, by_node)


def condition_edges(
    model: Model, edges: Edges, devices: Sequence[Any] | None = None, *, sampled: bool = False
) -> TiledPosterior:
    """Bind a model to an edge list, on the host. By default the local devices share its tiles."""
    devices = () if sampled else tuple(jax.local_devices() if devices is None else devices)
    cells = math.prod(edges.shape)
    if sampled:  # About as much time then goes on the zeros as on the listed pairs.
        groups = cells / (96 * max(edges.shape) + 16 * len(edges.row))
    else:
        size = _CPU_CELLS if devices[0].platform == "cpu" else _ACCELERATOR_CELLS
        groups = math.sqrt(max(cells / size, 2 * len(devices)))
    groups = math.ceil(edges.shape[1] / _whole_vectors(edges.shape[1] / groups))
    tiles, fullest = _deal(edges, min(groups, *edges.shape), model.structure.two_sided)
    covariates, scales = standardise_edges(model, edges)
    outcomes = tabulate(edges.outcome) if model.family.normaliser_varies else None
    build = functools.partial(
        SampledPosterior if sampled else TiledPosterior,
        tiles=tiles,
        covariates=covariates,
        offsets=edges.offsets,
        shape=edges.shape,
        fullest=fullest,
        devices=devices,
    )
    return assemble(build, model, Data(None), scales, outcomes)


def _whole_vectors(length: float) -> int:
    """Round a tile's side up, as a CPU takes the cells left over from its vectors one by one."""
    return math.ceil(length) if length < 3 * _LANES else _LANES * math.ceil(length / _LANES)


def _deal(edges: Edges, groups: int, two_sided: bool) -> tuple[Tiles, int]:
    """Deal the nodes at random, so that the tiles are equally full whatever the nodes' order."""
    random = np.random.default_rng(0)
    members, places = [], []
    for size in edges.shape[: 1 + two_sided]:
        spare = groups * _whole_vectors(size / groups) - size
        order = np.pad(random.permutation(size), (0, spare), constant_values=-1)
        members.append(order.reshape(-1, groups).T.astype(np.int32))
        places.append(np.argsort(order)[-size:])
    row, column = edges.row, edges.column
    if not two_sided:
        is_below = places[0][row] % groups > places[0][column] % groups
        row, column = np.where(is_below, column, row), np.where(is_below, row, column)
    (height, down), (width, across) = (
        divmod(places[0][row], groups),
        divmod(places[-1][column], groups),
    )
    tile, cell = down * groups + across, height * members[-1].shape[1] + width
    # Rounded up, so that similar networks share a compiled program.
    fullest = 64 * math.ceil(np.unique(tile, return_counts=True)[1].max() / 64)
    order = np.argsort(tile, kind="stable")
    padding = 0, fullest + -(len(tile) + fullest) % _RUN

    def listed(values: np.ndarray, fill: float, dtype: Any = np.int32) -> np.ndarray:
        return np.pad(values[order].astype(dtype), padding, constant_values=fill)

    ends = listed(tile, groups**2), listed(cell, 0), listed(row, 0), listed(column, 0)
    return Tiles(members[0], members[-1], *ends, listed(edges.outcome, np.nan, float)), fullest


def _as_table(arrays: Any, nodes: int) -> Array:
    """Lay arrays whose last axis is the nodes side by side, with a row for each node."""
    rows = [x.reshape(math.prod(x.shape[:-1]), nodes) for x in jax.tree.leaves(arrays)]
    return jnp.concatenate([jnp.zeros((0, nodes)), *rows]).T


def _from_table(table: Array, like: Any) -> Any:
    leaves, tree = jax.tree.flatten(like)
    ends = np.cumsum([math.prod(leaf.shape[:-1]) for leaf in leaves], dtype=int)
    parts = zip(jnp.split(table.T, ends)[:-1], leaves, strict=True)
    return jax.tree.unflatten(tree, [x.reshape(*leaf.shape[:-1], len(table)) for x, leaf in parts])
