"""The matrix Langevin log-normaliser, L_n(M) = log E[exp tr(M'U)] = log 0F1(n/2; M'M/4).

U is uniform on the n x R matrices with orthonormal columns. The closed form is L1 + G (1 - T / T0):
L1 is the Laplace approximation of Butler and Wood, and T is the second-order saddlepoint term,
scaled so that the result is exact both at M = 0, where T = T0, and as all singular values grow.
"""

import math
import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glnem_jax.model.special import LOG_TWO_PI, row_sums


def langevin_log_normaliser(concentration: ArrayLike) -> Array:
    """Return log E[exp tr(M'U)], for U uniform on the n x R matrices with orthonormal columns.

    Parameters
    ----------
    concentration
        M, of shape (n, R) with R <= n. The gradient with respect to it is finite everywhere,
        including at zero and at tied singular values.

    Warns
    -----
    UserWarning
        If R >= 3 and n < 4 R, where the closed-form approximation is rough.
    """
    matrix = as_tall_matrix(concentration, "concentration")
    n, rank = matrix.shape
    if rank >= 3 and n < 4 * rank:
        warnings.warn(
            f"The Langevin normaliser is {'poor' if n < 2 * rank else 'rough'} for {rank} columns "
            f"in {n} dimensions, and so are log densities and means. It needs {4 * rank} "
            "dimensions, or fewer columns. Sampling does not use it.",
            stacklevel=2,
        )
    # In float32 the eigenvalues of M'M would lose a small singular value beside a large one.
    # LAPACK's SVD need not return on input that is not finite.
    finite = jnp.isfinite(matrix).all()
    values = jnp.linalg.svd(jnp.where(finite, matrix, 0), compute_uv=False)
    return log_normaliser_of_squares(jnp.square(values), n) * jnp.where(finite, 1, jnp.nan)


def log_normaliser_of_squares(squares: ArrayLike, n: int, active: Array | None = None) -> Array:
    """Return L_n from the squared singular values of M, of shape (R,). It never warns.

    If `active` is given, M has only the columns that it marks.
    """
    w = saddlepoint(_as_squares(squares, n), n)
    return _assemble(w, w, n, active)


def log_normaliser_deficit(squares: ArrayLike, n: int, active: Array | None = None) -> Array:
    """Return L_n minus the sum of the singular values, from their squares, which must be positive.

    It keeps its accuracy at large concentrations, where that subtraction would cancel.
    """
    squares = _as_squares(squares, n)
    w = saddlepoint(squares, n)
    s = jnp.sqrt(squares)
    # As w (w + n) = s^2, this first argument equals w - s.
    return _assemble(-n * (s / (s + w + n)), w, n, active)


def saddlepoint(squares: Array, n: int) -> Array:
    """Return the root w >= 0 of w^2 + n w = s^2: about s^2 / n for small s, and s for large s."""
    return squares / (n / 2 + jnp.sqrt(n * n / 4 + squares))


def as_tall_matrix(value: ArrayLike, name: str, centred: bool = False) -> Array:
    """Return `value` as a float array, if a matrix of its shape can have orthonormal columns."""
    matrix = jnp.asarray(value, float)
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must be a matrix of shape (n, R), but has shape {matrix.shape}. "
            "Give a vector as one column, and use jax.vmap for a batch."
        )
    n, rank = matrix.shape
    if max(rank, 1) > n - centred:
        need = "n >= 2 and R <= n - 1 when centred" if centred else "n >= 1 and R <= n"
        raise ValueError(f"{name} has shape (n, R) = {matrix.shape}, but needs {need}.")
    return matrix


def _as_squares(squares: ArrayLike, n: int) -> Array:
    squares = jnp.asarray(squares, float)
    if squares.ndim != 1 or len(squares) > n:
        raise ValueError(f"squares must have shape (R,) with R <= n = {n}, not {squares.shape}.")
    return squares


def _assemble(leading: Array, w: Array, n: int, active: Array | None) -> Array:
    """Return L_n, with `leading` in place of its first term, the sum of w."""
    if len(w) == 0:
        return jnp.zeros((), w.dtype)
    counted = np.ones(len(w), bool) if active is None else active
    pairs, rank = counted[:, None] & counted, jnp.maximum(counted.sum(), 1)
    limit = jnp.array([_limit(n, k) for k in range(len(w) + 1)], w.dtype)[rank]
    at_zero = -rank * (2 * rank**2 + 3 * rank - 1) / (24 * n)
    # The rest is written as one sum over pairs (a, b), so that XLA needs few kernels.
    eye = np.eye(len(w), dtype=w.dtype)
    wa, wb = w[:, None], w[None, :]
    logs = jnp.log1p((wa + wb) / n) * (1 + eye) / 4
    single = (n - rank - 1) / 2 * jnp.log1p(w / n)
    correction = limit / rank**2 - limit / at_zero * _second_order(wa, wb, n, eye, pairs, rank)
    # Adding the small terms to the large ones one by one would round each of them.
    return jnp.sum(leading * counted) + jnp.sum((correction - logs - eye * single) * pairs)


def _second_order(
    wa: Array, wb: Array, n: int, eye: np.ndarray, pairs: ArrayLike, rank: Array
) -> Array:
    """Return an (R, R) matrix that sums to T. Sums over a third index go through g @ g."""
    g = jnp.divide(pairs, n + wa + wb)
    ga, gb = 1 / (n + 2 * wa), 1 / (n + 2 * wb)
    twice = jnp.matmul(g, g, precision="highest")
    sums = row_sums(g)[:, None]
    k, ka = 1 + wa * g, 1 + wa * ga
    quartic = (n / 8 + wa / 2) * (g * (3 * ga + gb + g + sums + 5 * eye * g) + twice)
    cubic = ga * k * (2 * ka + k + rank + wa * sums + 7 / 3 * eye * k) / 4
    triangles = g * (wa + n / 3) * twice * (wa + 2 * wb + n) / 4
    return quartic - cubic - triangles


def _limit(n: int, rank: int) -> float:
    """Return G, the limit of L_n - L1. Its terms nearly cancel, so it needs the host's float64."""
    stirling = (2 * n - rank - 1) / 4 * math.log(n / 2) - n / 2 + LOG_TWO_PI / 2
    return math.fsum(math.lgamma((n - a) / 2) - stirling for a in range(rank))
