"""Latent structures: how vectors and eigenvalues become a term for each pair.

The sampler sees a network as a dense grid of cells, and everything that depends on how the cells
relate to the nodes goes through a `Structure`.
"""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from glnem_jax.model import stiefel
from glnem_jax.model.special import AnyArray, namespace, row_sums


class Structure(eqx.Module):
    """The geometry of a latent term. `vectors` is (rank, node), and a grid is (row, column)."""

    @abc.abstractmethod
    def nodes(self, shape: tuple[int, ...]) -> int:
        """Return the number of nodes behind a grid of this shape."""

    @abc.abstractmethod
    def largest_rank(self, shape: tuple[int, ...]) -> int:
        """Return the most dimensions that a grid of this shape has room for."""

    @abc.abstractmethod
    def is_pair(self, like: AnyArray) -> Array:
        """Return a grid that marks one cell for each pair."""

    @abc.abstractmethod
    def complete(self, grids: Array) -> Array:
        """Fill every cell from the marked ones, with NaN in those that belong to no pair."""

    @abc.abstractmethod
    def share(self, shape: tuple[int, ...]) -> Array | float:
        """Return each cell's share of its pair, so that sums over a grid count pairs once."""

    @abc.abstractmethod
    def interaction(self, vectors: Array, eigenvalues: Array) -> Array:
        """Return the grid of latent terms."""

    @abc.abstractmethod
    def multiply(self, vectors: Array, grid: Array) -> Array:
        """Return the gradient of `sum(grid * interaction)` in `vectors`, at unit eigenvalues."""

    @abc.abstractmethod
    def additive(self, effects: Array) -> Array:
        """Return the grid of node effects."""

    @abc.abstractmethod
    def node_sums(self, grids: Array) -> Array:
        """Return the gradient of `sum(grid * additive)` in the effects, for each grid."""

    @abc.abstractmethod
    def orthonormalise(self, free: Array) -> Array:
        """Return the vectors that a free (rank, node) matrix stands for."""

    @abc.abstractmethod
    def expand(self, vectors: Array, noise: Array) -> Array:
        """Draw a free matrix that stands for `vectors`, from standard normal noise."""

    @abc.abstractmethod
    def new_vector(self, noise: Array, vectors: Array) -> Array:
        """Draw one more vector uniformly, normal to `vectors`, from standard normal noise."""


class Symmetric(Structure):
    """An undirected network: pair (i, j) has the term u_i' Lambda u_j + a_i + a_j.

    Only the upper triangle of the data is read, with the diagonal if `self_pairs` is set.
    """

    self_pairs: bool = eqx.field(default=False, static=True)

    def nodes(self, shape: tuple[int, ...]) -> int:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"An undirected network needs a square outcome, not shape {shape}.")
        return shape[0]

    def largest_rank(self, shape: tuple[int, ...]) -> int:
        return self.nodes(shape) - 1

    def is_pair(self, like: AnyArray) -> Array:
        return ~namespace(like).tri(like.shape[-1], k=-int(self.self_pairs), dtype=bool)

    def complete(self, grids: Array) -> Array:
        xp, is_pair = namespace(grids), self.is_pair(grids)
        return xp.where(is_pair, grids, xp.where(is_pair.T, grids.swapaxes(-1, -2), xp.nan))

    def share(self, shape: tuple[int, ...]) -> Array | float:
        return 0.5 + 0.5 * jnp.eye(shape[0]) if self.self_pairs else 0.5

    def interaction(self, vectors: Array, eigenvalues: Array) -> Array:
        return (vectors * eigenvalues[:, None]).T @ vectors

    def multiply(self, vectors: Array, grid: Array) -> Array:
        # Completed grids are symmetric, so one product does the work of two.
        return 2 * (vectors @ grid)

    def additive(self, effects: Array) -> Array:
        return effects[:, None] + effects

    def node_sums(self, grids: Array) -> Array:
        return 2 * row_sums(grids)

    def orthonormalise(self, free: Array) -> Array:
        return stiefel.centred_qr(free) if len(free) else free

    def expand(self, vectors: Array, noise: Array) -> Array:
        return stiefel.expand(vectors, noise)

    def new_vector(self, noise: Array, vectors: Array) -> Array:
        return stiefel.project_out(noise, vectors)
