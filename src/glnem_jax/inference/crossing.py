"""Lifting the barriers between dimensions.

To go from K to K - 1, the weakest eigenvalue must shrink to zero, often through values of very
low probability. So the kernels target the posterior times exp(V), where the lift V >= 0 is a
table over K and that eigenvalue, and an iteration is kept as a draw with probability exp(-V).
The kept draws are an exact, unweighted chain for any V; warm-up only chooses a useful one.
"""

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference.state import Tuning

KNOTS = 41
_KNOTS_PER_THRESHOLD = 4
_STEEPEST = 2.0  # Per knot. Sharper kinks in V would spoil the integrator.


def lift_at(eigenvalues: Array, tuning: Tuning) -> Array:
    """Return V, interpolated linearly between the knots."""
    position, size = _place(eigenvalues, tuning.metric.threshold)
    row = tuning.lift[jnp.count_nonzero(eigenvalues)]
    left = jnp.minimum(position.astype(jnp.int32), KNOTS - 2)
    lifts = row[left] + (position - left) * (row[left + 1] - row[left])
    # A soft minimum, as V would otherwise jump when eigenvalues of opposite sign change rank.
    share = jnp.exp(3 * (jax.lax.stop_gradient(size.min()) - size))
    return jnp.sum(share * lifts) / jnp.sum(share)


def visited_cell(eigenvalues: Array, threshold: Array) -> Array:
    """Return a table that marks the cell nearest to a state."""
    position, size = _place(eigenvalues, threshold)
    knot = jnp.where(size == size.min(), jnp.round(position), 0).max()
    is_row = jnp.arange(len(eigenvalues) + 1) == jnp.count_nonzero(eigenvalues)
    return is_row[:, None] & (jnp.arange(KNOTS) == knot)


def _place(eigenvalues: Array, threshold: Array) -> tuple[Array, Array]:
    """Return each eigenvalue's position along a row of the table, and its distance from zero."""
    offset = eigenvalues * (_KNOTS_PER_THRESHOLD / threshold)
    size = jnp.where(eigenvalues != 0, jnp.abs(offset), 1e30)
    return jnp.clip(offset + KNOTS // 2, 0, KNOTS - 1), size


def design_lift(histogram: Array, ceiling: Array, flattening: Array) -> Array:
    """Return a table of V from an estimate of the posterior mass in each of its cells.

    V lifts the paths between the basins found, by at most `ceiling`. It also flattens every likely
    dimension and the one above it, by at most `flattening`, to find basins not yet seen.
    """
    knot = jnp.arange(KNOTS) - KNOTS // 2
    distance = jnp.abs(knot[:, None] - knot)
    row = jnp.arange(len(histogram))
    mass = (histogram / (histogram.sum() + 1e-30)) @ (jnp.maximum(2 - distance, 0) / 4)
    total = mass.sum(1, keepdims=True)
    previous = (row[:, None] == row + 1) @ total
    below, above = (row[:, None] > row) @ total, (row[:, None] < row) @ total
    # Where the weakest eigenvalue has come near zero, a basin below is not ruled out, even if no
    # chain has found it yet. Keeping its path open lets the draws find it.
    is_open = (mass * (jnp.abs(knot) <= _KNOTS_PER_THRESHOLD)).sum(1, keepdims=True) > 0
    below = jnp.maximum(below, 0.05 * total * is_open)

    # For a diffusion, the variance of E[K] per iteration is least when a cell is visited in
    # proportion to the product of the masses on its two sides.
    is_outward = (knot[:, None] * knot >= 0) & (jnp.abs(knot[:, None]) >= jnp.abs(knot))
    beyond = (mass @ is_outward) * (1 + above / (total + 1e-20))
    traffic = beyond * below / (beyond + below + 1e-20)
    resistance = jnp.sum(jnp.square(traffic) / (mass + 1e-7)) / (
        traffic[:, KNOTS // 2].sum() + 1e-3
    )
    # The mass to spend on paths: little if they are open, as iterations there are discarded.
    budget = 0.1 + 1.3 * resistance / (resistance + 40)
    paths = budget * traffic / (traffic.sum() + 0.01)

    def up_to(level: Array, highest: Array) -> Array:
        return jnp.clip(jnp.log((level + 1e-20) / (mass + 1e-19)), 0, highest)

    lift = jnp.maximum(up_to(paths, ceiling), up_to(0.1 * jnp.maximum(total, previous), flattening))
    # Steep parts are lowered. Raising their neighbours instead could trap a chain in a basin.
    lift = (lift[:, :, None] + _STEEPEST * distance).min(1)
    return jnp.where(row[:, None] > 0, lift, 0)
