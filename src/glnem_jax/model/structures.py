"""Latent structures: how vectors and eigenvalues become a term for each pair.

The sampler sees a network as a dense grid of cells, and everything that depends on how the cells
relate to the nodes goes through a `Structure`. Nodes stand on one side, or on two (rows and then
columns), and an array over nodes runs through the sides in turn.
"""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from glnem_jax.model import stiefel
from glnem_jax.model.special import AnyArray, namespace, row_sums


class Structure(eqx.Module):
    """The geometry of a latent term. `vectors` is (rank, node), and a grid is (row, column).

    `interaction`, `multiply`, `complete` and `node_sums` also take a leading axis of layers.
    """

    two_sided: ClassVar[bool] = False
    """If so, the sign of an eigenvalue means nothing, as V can absorb it."""
    centred: ClassVar[bool] = True
    """Whether vectors sum to zero on each side."""
    paired_sides: ClassVar[bool] = False
    """Whether two sides hold the same nodes, whose two effects are then correlated."""

    @abc.abstractmethod
    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the number of nodes on each side of a grid of this shape."""

    @abc.abstractmethod
    def split(self, array: AnyArray) -> list[AnyArray]:
        """Cut an array whose last axis is the nodes into its sides."""

    @abc.abstractmethod
    def complete(self, grids: Array) -> Array:
        """Fill every cell from the marked ones, with NaN in those that belong to no pair."""

    @abc.abstractmethod
    def share(self, shape: tuple[int, ...]) -> Array | float:
        """Return each cell's share of its pair, so that sums over a grid count pairs once."""

    @abc.abstractmethod
    def multiply(self, vectors: Array, grid: Array) -> Array:
        """Return the gradient of `sum(grid * interaction)` in `vectors`, at unit eigenvalues."""

    @abc.abstractmethod
    def node_sums(self, grids: Array) -> Array:
        """Return the gradient of `sum(grid * additive)` in the effects, for each grid."""

    @abc.abstractmethod
    def decompose(self, factors: Array, weights: Array) -> tuple[Array, Array]:
        """Return the orthonormal vectors and eigenvalues of `interaction(factors, weights)`."""

    def are_pairs(self, row: AnyArray, column: AnyArray) -> AnyArray:
        """Return which of these cells stand for a pair. Each pair has one."""
        xp = namespace(row, column)
        is_kept = (row != column) | getattr(self, "self_pairs", True)
        return is_kept if self.two_sided else is_kept & xp.less_equal(row, column)

    def is_pair(self, like: AnyArray) -> AnyArray:
        """Return a grid that marks one cell for each pair."""
        rows, columns = map(namespace(like).arange, like.shape[-2:])
        return self.are_pairs(rows[:, None], columns)

    def count_pairs(self, shape: tuple[int, int]) -> int:
        rows, columns = shape
        with_diagonal = rows * columns if self.two_sided else rows * (rows + 1) // 2
        return with_diagonal - rows * (not getattr(self, "self_pairs", True))

    def nodes(self, shape: tuple[int, ...]) -> int:
        """Return the length of an array over the nodes."""
        return sum(self.sides(shape))

    def largest_rank(self, shape: tuple[int, ...]) -> int:
        """Return the most dimensions that a grid of this shape has room for."""
        return min(self.sides(shape)) - self.centred

    def per_side(self, function: Callable[..., AnyArray], *arrays: AnyArray) -> AnyArray:
        """Apply a function to each side of some arrays, and join the results."""
        parts = [function(*side) for side in zip(*map(self.split, arrays), strict=True)]
        return namespace(parts).concatenate(parts, -1)

    def centre(self, array: AnyArray) -> AnyArray:
        """Subtract each side's mean, if vectors are centred."""
        if not self.centred:
            return array
        return self.per_side(lambda side: side - side.mean(-1, keepdims=True), array)

    def interaction(self, vectors: Array, eigenvalues: Array) -> Array:
        """Return the grid of latent terms."""
        sides = self.split(vectors)
        return (sides[0] * eigenvalues[..., None]).swapaxes(-1, -2) @ sides[-1]

    def additive(self, effects: Array) -> Array:
        """Return the grid of node effects."""
        sides = self.split(effects)
        return sides[0][:, None] + sides[-1]

    def orthonormalise(self, free: Array) -> Array:
        """Return the vectors that a free (rank, node) matrix stands for."""
        return (
            self.per_side(lambda x: stiefel.centred_qr(x, self.centred), free)
            if len(free)
            else free
        )

    def expand(self, vectors: Array, noise: Array) -> Array:
        """Draw a free matrix that stands for `vectors`, from standard normal noise."""
        return self.per_side(stiefel.expand, vectors, noise)

    def new_vector(self, noise: Array, vectors: Array) -> Array:
        """Draw one more vector uniformly, normal to `vectors`, from standard normal noise."""
        return self.per_side(
            lambda x, rows: stiefel.project_out(x, rows, self.centred), noise, vectors
        )

    def canonical(self, vectors: AnyArray, eigenvalues: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the same latent term as it is reported. Leading axes are kept."""
        return vectors, eigenvalues

    def fold(self, table: Array) -> Array:
        """Average a table over a signed eigenvalue with its mirror image, if signs mean nothing."""
        return (table + table[..., ::-1]) / 2 if self.two_sided else table


class Symmetric(Structure):
    """An undirected network: pair (i, j) has the term u_i' Lambda u_j + a_i + a_j.

    Only the upper triangle of the data is read, with the diagonal if `self_pairs` is set.
    """

    self_pairs: bool = eqx.field(default=False, static=True)

    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"An undirected network needs a square outcome, not shape {shape}.")
        return shape[:1]

    def split(self, array: AnyArray) -> list[AnyArray]:
        return [array]

    def complete(self, grids: Array) -> Array:
        xp, is_pair = namespace(grids), self.is_pair(grids)
        return xp.where(is_pair, grids, xp.where(is_pair.T, grids.swapaxes(-1, -2), xp.nan))

    def share(self, shape: tuple[int, ...]) -> Array | float:
        return 0.5 + 0.5 * jnp.eye(shape[-1]) if self.self_pairs else 0.5

    def multiply(self, vectors: Array, grid: Array) -> Array:
        # Completed grids are symmetric, so one product does the work of two.
        return 2 * (vectors @ grid)

    def node_sums(self, grids: Array) -> Array:
        return 2 * row_sums(grids)

    def decompose(self, factors: Array, weights: Array) -> tuple[Array, Array]:
        linalg = namespace(factors).linalg
        basis, triangle = linalg.qr(factors.T)
        values, rotation = linalg.eigh((triangle * weights) @ triangle.T)
        return (basis @ rotation).T, values


class TwoSided(Structure):
    """Cell (i, j) is a pair of its own, with the term u_i' S v_j + a_i + b_j."""

    two_sided = True

    def complete(self, grids: Array) -> Array:
        xp = namespace(grids)
        return xp.where(self.is_pair(grids), grids, xp.nan)

    def share(self, shape: tuple[int, ...]) -> Array | float:
        return 1.0

    def multiply(self, vectors: Array, grid: Array) -> Array:
        rows, columns = self.split(vectors)
        return jnp.concatenate([columns @ grid.swapaxes(-1, -2), rows @ grid], -1)

    def node_sums(self, grids: Array) -> Array:
        return jnp.concatenate([row_sums(grids), jnp.ones(grids.shape[-2]) @ grids], -1)

    def decompose(self, factors: Array, weights: Array) -> tuple[Array, Array]:
        xp = namespace(factors)
        (rows, first), (columns, second) = (xp.linalg.qr(side.T) for side in self.split(factors))
        left, values, right = xp.linalg.svd((first * weights) @ second.T, full_matrices=False)
        return xp.concatenate([(rows @ left).T, right @ columns.T], -1), values

    def canonical(self, vectors: AnyArray, eigenvalues: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp, (rows, columns) = namespace(vectors), self.split(vectors)
        columns = xp.where(eigenvalues[..., None] < 0, -columns, columns)
        return xp.concatenate([rows, columns], -1), xp.abs(eigenvalues)


class Directed(TwoSided):
    """A directed network, with senders in the rows. Arrays over nodes hold each node twice.

    The diagonal of the data is read only if `self_pairs` is set.
    """

    paired_sides = True

    self_pairs: bool = eqx.field(default=False, static=True)

    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"A directed network needs a square outcome, not shape {shape}.")
        return shape

    def split(self, array: AnyArray) -> list[AnyArray]:
        return namespace(array).split(array, 2, -1)


class Bipartite(TwoSided):
    """A network between `rows` nodes of one kind and any number of another."""

    rows: int = eqx.field(static=True)

    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 2 or shape[0] != self.rows:
            raise ValueError(f"The outcome must have {self.rows} rows, not shape {shape}.")
        return shape

    def split(self, array: AnyArray) -> list[AnyArray]:
        return namespace(array).split(array, [self.rows], -1)


class Matched(Bipartite):
    """A list of `rows` pairs, as a grid of one row. Each pair has two nodes to itself."""

    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.rows, self.rows

    def interaction(self, vectors: Array, eigenvalues: Array) -> Array:
        sources, targets = self.split(vectors)
        return eigenvalues[None] @ (sources * targets)

    def additive(self, effects: Array) -> Array:
        return jnp.add(*self.split(effects))[None]

    def multiply(self, vectors: Array, grid: Array) -> Array:
        sources, targets = self.split(vectors)
        return jnp.concatenate([targets * grid, sources * grid], -1)

    def node_sums(self, grids: Array) -> Array:
        return jnp.concatenate([grids[..., 0, :]] * 2, -1)


class Rectangular(Bipartite):
    """A data matrix with `rows` rows, whose vectors need not sum to zero. It needs `Groups`."""

    centred = False
