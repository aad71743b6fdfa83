"""Matrix Langevin draws: exact rejection where it is workable, and Gibbs sweeps elsewhere.

With M = A diag(b) C', the draw is W C' for W ~ Lang(A diag(b)). Vectors are rows here, so `axes`
is A' and has shape (R, n). Every loop has a bounded length.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import i0e

from glnem_jax.model.langevin.geometry import normal_direction, tidy
from glnem_jax.model.langevin.normaliser import saddlepoint

CANDIDATES = 20
"""Wood's method accepts at least 65% of its candidates, so 20 all fail less than once in 1e9."""

WORKABLE = 0.02
"""The lowest predicted acceptance rate at which rejection is tried more than once."""

ATTEMPTS = 1000
"""The most proposals for one draw. At the lowest workable rate, all fail twice in 1e9 draws."""

_UNIFORMS = 3 * CANDIDATES


class _Attempt(NamedTuple):
    number: Array
    accepted: Array
    rows: Array


def decompose(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD (A, b, C'). For a matrix that is not finite, C' is NaN and b is zero."""
    finite = jnp.isfinite(matrix).all()
    left, values, right = jnp.linalg.svd(jnp.where(finite, matrix, 0), full_matrices=False)
    return left, values, jnp.where(finite, right, jnp.nan)


@partial(jax.jit, static_argnames="sweeps")
def sample_langevin(key: Array, matrix: Array, sweeps: int) -> tuple[Array, Array]:
    """Return a draw from Lang(matrix), of shape (n, R), and whether it came from rejection."""
    n, rank = matrix.shape
    if rank == 0:
        return matrix, jnp.array(True)
    with jax.default_matmul_precision("highest"):
        left, values, right = decompose(matrix)
        axes = left.T
        attempts = jnp.where(_log_acceptance(values, n) > math.log(WORKABLE), ATTEMPTS, 1)

        def attempt(last: _Attempt) -> _Attempt:
            return _Attempt(last.number + 1, *_propose(_subkey(key, last.number), axes, values))

        _, exact, rows = lax.while_loop(
            lambda last: ~last.accepted & (last.number < attempts),
            attempt,
            _Attempt(jnp.array(0), jnp.array(False), axes),
        )
        # Up to three columns, about a third are accepted at worst, so the attempts never run out.
        if rank > 3:
            # Unlike a branch, a loop of length zero costs nothing if a whole batch was accepted.
            rows = lax.fori_loop(
                0,
                jnp.where(exact, 0, sweeps),
                lambda i, rows: gibbs_sweep(_subkey(key, ATTEMPTS + i), rows, axes, values),
                rows,
            )
        return tidy(rows).T @ right, exact


def _subkey(key: Array, index: Array) -> Array:
    # A caller's own fold_in(key, i) must not meet these streams.
    return jax.random.fold_in(key, index + 2**30)


def _log_acceptance(values: Array, n: int) -> Array:
    """Predict the log acceptance rate from the Laplace approximation. It only picks the method."""
    w = saddlepoint(jnp.square(values), n)
    return -jnp.triu(jnp.log1p(w / (n + w[:, None])), 1).sum() / 2


def _noise(key: Array, *shapes: tuple[int, ...]) -> list[Array]:
    """Return uniforms on (0, 1) of each shape. One call to the generator compiles faster."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = jax.random.uniform(key, (ends[-1],), minval=jnp.finfo(jnp.result_type(float)).eps / 2)
    return [a.reshape(shape) for a, shape in zip(jnp.split(flat, ends[:-1]), shapes, strict=True)]


def _normal(uniforms: Array) -> Array:
    """Return centred normal noise. Only its direction is used, so its scale is left as it is."""
    return lax.erf_inv(2 * uniforms - 1)


def _propose(key: Array, axes: Array, values: Array) -> tuple[Array, Array]:
    """Draw the rows in turn, each normal to the earlier ones, and accept or not (Hoff 2009).

    With f the von Mises-Fisher normaliser and t the length of an axis after projection, the chance
    to accept is the product of f(b t) / f(b). That ratio is the mean of cosh(b t z) / cosh(b z),
    which is at most 1, over the cosine z of a draw at concentration b. So one more draw of z per
    row gives exactly the right chance, and no Bessel function is approximated.
    """
    rank, n = axes.shape
    normals, angles, extra, chance = _noise(
        key, (rank, n), (rank, _UNIFORMS), (rank, _UNIFORMS), ()
    )
    dimensions = n - jnp.arange(rank, dtype=axes.dtype)
    rows, lengths = _redraw_rows(jnp.zeros_like(axes), axes, values, dimensions, normals, angles)
    # The overlaps give 1 - t without the cancellation that a large b would magnify.
    shortfall = jnp.square(jnp.tril(axes @ rows.T, -1)).sum(1) / (1 + lengths)
    x = values * jnp.abs(jax.vmap(draw_angle)(extra, values, dimensions)[0])
    ratios = jnp.exp(-x * shortfall) * (1 + jnp.exp(-2 * x * lengths)) / (1 + jnp.exp(-2 * x))
    return chance < ratios[1:].prod(), rows


def gibbs_sweep(key: Array, rows: Array, axes: Array, values: Array) -> Array:
    """Redraw every pair of rows within its plane, and then every row given the others."""
    rank, n = rows.shape
    pairs = jnp.asarray(np.transpose(np.triu_indices(rank, 1)))
    normals, angles, turns = _noise(key, (rank, n), (rank, _UNIFORMS), (len(pairs), _UNIFORMS + 2))
    targets = values[:, None] * axes

    def turn(rows: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        pair, uniforms = inputs
        plane = rows[pair]
        return rows.at[pair].set(_draw_square(uniforms, plane @ targets[pair].T).T @ plane), None

    rows, _ = lax.scan(turn, rows, (pairs, turns))
    dimensions = jnp.full(rank, n - rank + 1, rows.dtype)
    return _redraw_rows(rows, axes, values, dimensions, normals, angles)[0]


def _redraw_rows(
    rows: Array, axes: Array, values: Array, dimensions: Array, normals: Array, angles: Array
) -> tuple[Array, Array]:
    """Draw each row from its von Mises-Fisher law on the sphere that is normal to the other rows.

    Also return the length of each axis after its projection onto the span of that sphere.
    """

    def redraw(rows: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        r, axis, value, dimension, normal, uniforms = inputs
        here = jnp.arange(len(rows))[:, None] == r
        centre, length = normal_direction(axis, jnp.where(here, 0, rows))
        # A remainder at the level of rounding has no direction, and the row is then uniform.
        lost = length < 8 * jnp.finfo(rows.dtype).eps
        tangent, _ = normal_direction(normal, jnp.where(here, jnp.where(lost, 0, centre), rows))
        cosine, sine = draw_angle(uniforms, value * length, dimension)
        row = jnp.where(lost, tangent, cosine * centre + sine * tangent)
        return jnp.where(here, row, rows), length

    inputs = (jnp.arange(len(rows)), axes, values, dimensions, _normal(normals), angles)
    return lax.scan(redraw, rows, inputs)


def _draw_square(uniforms: Array, f: Array) -> Array:
    """Draw from Lang(f) on the 2 x 2 orthogonal matrices: a rotation or a reflection."""
    signs = jnp.array([1.0, -1.0], f.dtype)
    x, y = f[0, 0] + signs * f[1, 1], f[1, 0] - signs * f[0, 1]
    lengths = jnp.hypot(x, y)
    log_masses = lengths + jnp.log(i0e(lengths))
    j = (uniforms[0] < jax.nn.sigmoid(log_masses[1] - log_masses[0])).astype(int)
    cosine, sine = draw_angle(uniforms[2:], lengths[j], 2.0)
    angle = jnp.arctan2(y[j], x[j]) + jnp.arctan2(jnp.where(uniforms[1] < 0.5, sine, -sine), cosine)
    c, s = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[c, -signs[j] * s], [s, signs[j] * c]])


def draw_angle(
    uniforms: Array, concentration: Array, dimension: Array | float
) -> tuple[Array, Array]:
    """Return the cosine and sine of the angle between a von Mises-Fisher draw and its mode.

    This is Wood's (1994) rejection method, rearranged so that nothing cancels at large
    concentrations. A candidate is (c + x) / (1 + c x), with c a coordinate of a uniform direction.
    """
    radial, around, chance = uniforms.reshape(3, CANDIDATES)
    free = jnp.maximum(dimension - 1, 1)
    # Two coordinates of a uniform direction have a Beta(1, dimension / 2 - 1) squared length.
    radius = jnp.sqrt(-jnp.expm1(2 * jnp.log(radial) / jnp.maximum(free - 1, 1)))
    c = jnp.where(free > 1, radius, 1) * jnp.cos(jnp.pi * around)
    scale = free / 2 + jnp.hypot(free / 2, concentration)
    x = concentration / scale
    accepted = jnp.log(chance) < free * (c * x / (1 + c * x) - jnp.log1p(c * x))
    c = jnp.where(accepted.any(), c[jnp.argmax(accepted)], 0)
    cosine = (c + x) / (1 + c * x)
    sine = jnp.sqrt(free / scale * (1 - c) * (1 + c)) / (1 + c * x)
    # In one dimension the sphere is two points.
    sign = jnp.where(chance[0] < jax.nn.sigmoid(2 * concentration), 1, -1)
    return jnp.where(dimension > 1, cosine, sign), jnp.where(dimension > 1, sine, 0)
