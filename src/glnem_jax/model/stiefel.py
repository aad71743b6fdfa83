"""The centred QR expansion: orthonormal vectors, each summing to zero, from a free matrix.

Vectors are rows, so matrices are (rank, node). If X has independent standard normal entries and
its centred rows factor as L U, with L lower triangular and positive on the diagonal, then U is
uniform on the centred Stiefel manifold and independent of L.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from glnem_jax.model.special import row_sums


def _factor(free: Array, centred: bool) -> tuple[Array, Array]:
    """Return U and the inverse of L, with a first row for the constant if that centres them."""
    rank, nodes = free.shape
    bordered = jnp.pad(free, ((int(centred), 0), (0, 0)), constant_values=1)
    if nodes >= 3 * rank + 6:
        inverse = _invert(lax.linalg.cholesky(bordered @ bordered.T, symmetrize_input=False))
        return inverse @ bordered, inverse
    # Cholesky QR squares the condition number, which is large when X is nearly square.
    q, r = jnp.linalg.qr(bordered.T)
    signs = jnp.where(jnp.diag(r) < 0, -1, 1)
    return (q * signs).T, _invert(r.T * signs)


def _invert(lower: Array) -> Array:
    return lax.linalg.triangular_solve(lower, jnp.eye(len(lower)), left_side=True, lower=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def centred_qr(free: Array, centred: bool = True) -> Array:
    """Orthonormalise the rows of a (rank, node) matrix in order, by default after centring them."""
    return _factor(free, centred)[0][centred:]


def _forward(free: Array, centred: bool) -> tuple[Array, tuple[Array, Array]]:
    vectors, inverse = _factor(free, centred)
    return vectors[centred:], (vectors, inverse)


def _backward(centred: bool, factors: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    vectors, inverse = factors
    cotangent = jnp.pad(cotangent, ((int(centred), 0), (0, 0)))
    overlap = cotangent @ vectors.T
    symmetric = jnp.where(jnp.tri(len(vectors), dtype=bool), overlap, overlap.T)
    return (inverse.T[centred:] @ (cotangent - symmetric @ vectors),)


centred_qr.defvjp(_forward, _backward)


def expand(vectors: Array, noise: Array) -> Array:
    """Draw a free matrix X given `centred_qr(X) = vectors`, from standard normal `noise`.

    L comes from Bartlett's decomposition. The rows' means, which nothing depends on, stay 0.
    """
    rank, nodes = vectors.shape
    row, column = jnp.arange(rank)[:, None], jnp.arange(nodes)
    diagonal = jnp.sqrt(row_sums(jnp.where(column > row, jnp.square(noise), 0)))[:, None]
    lower = jnp.where(column[:rank] == row, diagonal, jnp.tril(noise[:, :rank], -1))
    return lower @ vectors


def residual(free: Array, vectors: Array, centred: bool) -> Array:
    """Return the part of `free` that is normal to `vectors`, and to the constant if `centred`."""
    if centred:
        free -= row_sums(free) / len(free)
    return free - (vectors @ free) @ vectors


def project_out(free: Array, vectors: Array, centred: bool = True) -> Array:
    """Return the unit vector along `residual`."""
    rest = residual(free, vectors, centred)
    return rest * lax.rsqrt(rest @ rest)
