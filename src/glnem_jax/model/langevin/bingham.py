"""A reversible Markov kernel for the Bingham-Langevin distribution: slices along rotations."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from glnem_jax.model.langevin.geometry import normal_direction, tidy

SHRINKS = 64
"""The most angles that one slice tries. If all fail the state stays put, which is still valid."""


@jax.jit
def bingham_sweeps(
    key: Array, matrix: Array, linear: Array, quadratic: Array, eigenvalues: Array, sweeps: int
) -> Array:
    """Make `sweeps` times n R moves from the (n, R) `matrix`. `quadratic` must be symmetric.

    The moves are reversible and chosen independently, so the whole run is reversible.
    """
    n, rank = matrix.shape
    if rank == 0:
        return matrix
    # A spare row, which the density ignores, holds a direction outside the span of the others.
    # Moving towards that direction is then one more rotation of a pair of rows.
    targets, weights = jnp.pad(linear.T, ((0, 1), (0, 0))), jnp.pad(eigenvalues, (0, 1))

    def move(rows: Array, key: Array) -> tuple[Array, None]:
        normal_key, uniform_key = jax.random.split(key)
        u = jax.random.uniform(uniform_key, (SHRINKS + 5,))
        # Each of the n - 1 directions in which row r can turn has the same chance.
        r, offset = (u[0] * rank).astype(int), (u[1] * (n - 1)).astype(int) + 1
        pair = jnp.stack([r, jnp.where(offset < rank, (r + offset) % rank, rank)])
        spare, _ = normal_direction(jax.random.normal(normal_key, (n,)), rows)
        rows = jnp.concatenate([rows, spare[None]])
        # Flips cross between modes and determinants. One on each side keeps the move reversible.
        plane = _flip(u[2], rows[pair], targets[r])
        if n > 1:
            plane = _rotate(u[4:], plane, targets[pair], quadratic, weights[r] - weights[pair[1]])
        return rows.at[pair].set(_flip(u[3], plane, targets[r]))[:rank], None

    def sweep(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, rows = state
        keys = jax.random.split(key, n * rank + 1)
        return keys[0], tidy(lax.scan(move, rows, keys[1:])[0])

    with jax.default_matmul_precision("highest"):
        rows = lax.fori_loop(0, sweeps, sweep, (key, matrix.T))[1]
    finite = jnp.isfinite(linear.sum() + quadratic.sum() + eigenvalues.sum())
    return jnp.where(finite, rows.T, jnp.nan)


def _flip(uniform: Array, plane: Array, target: Array) -> Array:
    """Draw the sign of the first row, on which only the linear term depends."""
    return plane.at[0].multiply(jnp.where(uniform < jax.nn.sigmoid(-2 * target @ plane[0]), -1, 1))


def _rotate(uniforms: Array, plane: Array, targets: Array, quadratic: Array, gap: Array) -> Array:
    """Slice-sample the angle of two rows whose eigenvalues differ by `gap`."""
    f, q = targets @ plane.T, gap * (plane @ quadratic @ plane.T)
    level = jnp.log1p(-uniforms[0])

    def outside(angle: Array) -> Array:
        # The change in log density is formed directly, as the density itself may be huge.
        c, s = jnp.cos(angle), jnp.sin(angle)
        linear = s * (f[0, 1] - f[1, 0]) - 2 * jnp.sin(angle / 2) ** 2 * (f[0, 0] + f[1, 1])
        return linear + s * (2 * c * q[0, 1] - s * (q[0, 0] - q[1, 1])) < level

    def shrink(state: tuple[Array, ...]) -> tuple[Array, ...]:
        tried, angle, low, high = state
        low, high = jnp.where(angle < 0, angle, low), jnp.where(angle < 0, high, angle)
        return tried + 1, low + (high - low) * uniforms[tried + 1], low, high

    first = 2 * jnp.pi * uniforms[1]
    start: tuple[Array, ...] = (jnp.array(1), first, first - 2 * jnp.pi, first)
    angle = lax.while_loop(lambda s: outside(s[1]) & (s[0] < SHRINKS), shrink, start)[1]
    angle = jnp.where(outside(angle), 0, angle)
    c, s = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[c, s], [-s, c]]) @ plane
