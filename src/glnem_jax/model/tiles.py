"""Exact sums over the pairs of an edge list, with no array over them.

The nodes are dealt into groups, and a *tile* holds the pairs between two groups.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from glnem_jax.model.edges import Edges
from glnem_jax.model.parts import EdgePosterior, deal, whole_vectors
from glnem_jax.model.posterior import Point, Sums, Visitor
from glnem_jax.model.special import AnyArray
from glnem_jax.model.specification import Model
from glnem_jax.model.structures import Bipartite

_CPU_CELLS = 223**2  # A tile's grids then stay in a core's cache.
_ACCELERATOR_CELLS = 2**22
_AXIS = "tiles"


class Tiles(NamedTuple):
    """The groups, and the listed pairs in order of their tiles."""

    rows: AnyArray
    """(group, place): each group's nodes, padded with -1."""
    columns: AnyArray
    tile: AnyArray
    """Row group times the number of groups, plus column group. Padding is in no tile."""
    cell: AnyArray
    outcome: AnyArray


class TiledPosterior(EdgePosterior):
    """A model bound to an edge list by `in_tiles`."""

    tiles: Tiles = eqx.field(kw_only=True)
    fullest: int = eqx.field(static=True, kw_only=True)
    """No tile has more listed pairs."""
    devices: tuple[Any, ...] = eqx.field(static=True, kw_only=True)
    """Those that share the tiles, if there are several."""

    @property
    def mesh(self) -> Mesh | None:
        return Mesh(np.array(self.devices), _AXIS) if len(self.devices) > 1 else None

    def over_pairs(self, visit: Visitor, point: Point, by_node: Any = None) -> Sums:
        groups = len(self.tiles.rows)
        is_needed = np.ones((groups, groups), bool)
        numbers = np.flatnonzero(is_needed if self.structure.two_sided else np.triu(is_needed))
        # Tile -1 is empty, and evens out the devices' shares.
        numbers = np.pad(numbers, (0, -len(numbers) % len(self.devices)), constant_values=-1)

        def add_up(numbers: Array, inputs: tuple[TiledPosterior, Point, Any]) -> Sums:
            sums = inputs[0]._sum_tiles(visit, *inputs[1:], numbers)
            return sums if self.mesh is None else jax.lax.psum(sums, _AXIS)

        run: Callable[..., Sums] = add_up
        if self.mesh is not None:
            specs = PartitionSpec(_AXIS), PartitionSpec()
            run = jax.shard_map(
                add_up, mesh=self.mesh, in_specs=specs, out_specs=specs[1], check_vma=False
            )
        sums = run(jnp.asarray(numbers), (self, point, by_node))
        return self._with_normaliser(sums, visit, point, by_node)

    def _sum_tiles(self, visit: Visitor, point: Point, by_node: Any, numbers: Array) -> Sums:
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
            grid = grid.at[cells].set(outcome, mode="drop")
            return row, column, grid.reshape(height, width)

        items = numbers, jnp.searchsorted(tiles.tile, numbers)
        return self._sum_parts(visit, point, by_node, Bipartite(height), cut, items)


def in_tiles(model: Model, edges: Edges, devices: Sequence[Any] | None = None) -> TiledPosterior:
    """Bind a model to an edge list. By default the local devices share its tiles."""
    devices = tuple(jax.local_devices() if devices is None else devices)
    size = _CPU_CELLS if devices[0].platform == "cpu" else _ACCELERATOR_CELLS
    side = edges.shape[1] / math.sqrt(max(math.prod(edges.shape) / size, 2 * len(devices)))
    groups = min(math.ceil(edges.shape[1] / whole_vectors(side)), *edges.shape)
    members, seats = deal(model.structure.sides(edges.shape), groups)
    first, second = seats[0][:, edges.row], seats[-1][:, edges.column]
    if not model.structure.two_sided:
        first, second = np.where(first[1] > second[1], (second, first), (first, second))
    tile, cell = first[1] * groups + second[1], first[0] * members[-1].shape[1] + second[0]
    # Rounded up, so that similar networks share a compiled program.
    fullest = 64 * math.ceil(np.bincount(tile).max() / 64)
    order, padding = np.argsort(tile, kind="stable"), (0, fullest + -len(tile) % 4096)
    listed = (
        np.pad(values[order], padding, constant_values=groups**2)
        for values in (tile, cell, edges.outcome)
    )
    tiles = Tiles(members[0], members[-1], *listed)
    return TiledPosterior.of(model, edges, tiles=tiles, fullest=fullest, devices=devices)
