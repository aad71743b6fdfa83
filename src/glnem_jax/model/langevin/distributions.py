"""Distributions on the n x R matrices U with orthonormal columns.

Densities are relative to the uniform probability measure. A centred distribution lives on the
matrices whose columns also sum to zero, and is the ordinary one in n - 1 coordinates.
"""

from numbers import Integral

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from glnem_jax.model.langevin.bingham import bingham_sweeps
from glnem_jax.model.langevin.geometry import drop_constant, restore_constant
from glnem_jax.model.langevin.normaliser import as_tall_matrix, langevin_log_normaliser
from glnem_jax.model.langevin.sampling import decompose, sample_langevin


class MatrixLangevin(eqx.Module):
    """The matrix Langevin (von Mises-Fisher) distribution: p(U) is proportional to exp tr(M'U).

    Parameters
    ----------
    concentration
        M, any matrix of shape (n, R) with R <= n. Zero gives the uniform distribution, and a
        singular value of n gives a mean cosine of only about 0.62 with the mode.
    centred
        Whether the columns of U also sum to zero. This needs R <= n - 1, and the column means
        of M then have no effect.

    Notes
    -----
    `log_normaliser`, `log_prob` and `mean` use a closed-form approximation, and warn if R >= 3
    and n < 4 R (n - 1 if centred). Sampling does not use it.
    """

    concentration: Array
    centred: bool = eqx.field(static=True)

    def __init__(self, concentration: ArrayLike, *, centred: bool = False) -> None:
        self.concentration = as_tall_matrix(concentration, "concentration", centred)
        self.centred = centred

    def log_normaliser(self) -> Array:
        """Return the log of the mean of exp tr(M'U) over uniform U."""
        return langevin_log_normaliser(_inward(self.concentration, self.centred))

    def log_prob(self, value: ArrayLike) -> Array:
        """Return the log density at an (n, R) matrix, which is assumed to be in the support."""
        matrix = _inward(self.concentration, self.centred)
        value = _inward(_with_shape(value, self.concentration.shape, "value"), self.centred)
        return jnp.sum(matrix * value) - langevin_log_normaliser(matrix)

    def mean(self) -> Array:
        """Return E[U], the gradient of the log-normaliser. Its columns are shorter than 1."""
        matrix = _inward(self.concentration, self.centred)
        mean = jax.grad(langevin_log_normaliser)(matrix)
        return _outward(jnp.where(jnp.isfinite(matrix).all(), mean, jnp.nan), self.centred)

    def mode(self) -> Array:
        """Return the most probable matrix, or one of them if M has a zero singular value."""
        left, _, right = decompose(_inward(self.concentration, self.centred))
        return _outward(jnp.matmul(left, right, precision="highest"), self.centred)

    def sample(self, key: Array, *, sweeps: int = 10) -> Array:
        """Return one draw, of shape (n, R).

        The draw is exact (Hoff 2009) where rejection accepts about 2% of its proposals or more,
        which covers every M with R <= 5. Elsewhere a rejected proposal starts `sweeps` Gibbs
        sweeps over all columns and pairs of columns.
        """
        return self.sample_with_info(key, sweeps=sweeps)[0]

    def sample_with_info(self, key: Array, *, sweeps: int = 10) -> tuple[Array, Array]:
        """Return the draw that `sample` makes, and whether it came from exact rejection."""
        matrix = _inward(self.concentration, self.centred)
        draw, exact = sample_langevin(key, matrix, _count(sweeps))
        return _outward(draw, self.centred), exact


class BinghamLangevin(eqx.Module):
    """The Bingham-Langevin distribution: p(U) is proportional to exp tr(F'U + Lambda U'S U).

    Parameters
    ----------
    linear
        F, of shape (n, R) with R <= n.
    quadratic
        S, of shape (n, n). Only its symmetric part matters.
    eigenvalues
        The diagonal of Lambda, of shape (R,) and of either sign.
    centred
        Whether the columns of U also sum to zero. This needs R <= n - 1.
    """

    linear: Array
    quadratic: Array
    eigenvalues: Array
    centred: bool = eqx.field(static=True)

    def __init__(
        self,
        linear: ArrayLike,
        quadratic: ArrayLike,
        eigenvalues: ArrayLike,
        *,
        centred: bool = False,
    ) -> None:
        self.linear = as_tall_matrix(linear, "linear", centred)
        n, rank = self.linear.shape
        self.quadratic = _with_shape(quadratic, (n, n), "quadratic")
        self.eigenvalues = _with_shape(eigenvalues, (rank,), "eigenvalues")
        self.centred = centred

    def unnormalised_log_prob(self, value: ArrayLike) -> Array:
        """Return tr(F'U + Lambda U'S U) at an (n, R) matrix U."""
        value = _with_shape(value, self.linear.shape, "value")
        product = jnp.matmul(self.quadratic, value, precision="highest")
        return jnp.sum(value * (self.linear + product * self.eigenvalues))

    def step(self, key: Array, value: ArrayLike) -> Array:
        """Make one sweep of n R random slice-sampling moves from `value`, a point of the support.

        The sweep is reversible with respect to this distribution, so it can also serve as a
        Metropolis proposal.
        """
        value = _with_shape(value, self.linear.shape, "value")
        return self._run(key, _inward(value, self.centred), 1)

    def sample(self, key: Array, *, sweeps: int = 100) -> Array:
        """Return the state after `sweeps` steps from a uniform start: an approximate draw."""
        start_key, key = jax.random.split(key)
        n, rank = self.linear.shape
        left, _, right = decompose(jax.random.normal(start_key, (n - self.centred, rank)))
        return self._run(key, jnp.matmul(left, right, precision="highest"), _count(sweeps))

    def _run(self, key: Array, start: Array, sweeps: int) -> Array:
        linear = _inward(self.linear, self.centred)
        quadratic = _inward(_inward(self.quadratic, self.centred).T, self.centred)
        symmetric = (quadratic + quadratic.T) / 2
        end = bingham_sweeps(key, start, linear, symmetric, self.eigenvalues, sweeps)
        return _outward(end, self.centred)


def _inward(matrix: Array, centred: bool) -> Array:
    return drop_constant(matrix) if centred else matrix


def _outward(matrix: Array, centred: bool) -> Array:
    return restore_constant(matrix) if centred else matrix


def _with_shape(value: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    array = jnp.asarray(value, float)
    if array.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, but has shape {array.shape}. "
            "Use jax.vmap for a batch."
        )
    return array


def _count(sweeps: int) -> int:
    if not isinstance(sweeps, Integral) or sweeps < 1:
        raise ValueError(f"sweeps must be a positive integer, not {sweeps!r}.")
    return int(sweeps)
