"""The prior of node effects: normal with a scale for each side, and summing to zero on each.

Scales are half-normal. In a directed network a node's two effects have a correlation, which is
uniform on (-1, 1).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.special import LOG_TWO_PI
from glnem_jax.model.structures import Structure


class Covariance(NamedTuple):
    """The covariance of a node's effects, as a map from independent standard normals."""

    structure: Structure
    scale: Array
    correlation: Array | None

    def colour(self, white: Array) -> Array:
        if self.correlation is not None:
            white = shear(white, self.correlation, self.residual)
        return white * by_node(self.structure, self.scale.reshape(-1), white)

    def whiten(self, effects: Array) -> Array:
        white = effects / by_node(self.structure, self.scale.reshape(-1), effects)
        if self.correlation is None:
            return white
        return shear(white, -self.correlation / self.residual, 1 / self.residual)

    @property
    def residual(self) -> Array:
        """The share of a receiver effect's scale that the sender effect leaves unexplained."""
        assert self.correlation is not None
        return jnp.sqrt((1 - self.correlation) * (1 + self.correlation))

    def log_volume(self, counts: np.ndarray) -> Array:
        """Return the log determinant of `colour`, for these many numbers on each side."""
        total = jnp.sum(counts * jnp.log(jnp.abs(self.scale)))
        return total if self.correlation is None else total + counts[1] * jnp.log(self.residual)


def shear(pairs: Array, slope: Array, keep: Array | float = 1.0) -> Array:
    """Map the two halves (x, y) of the last axis to (x, slope x + keep y)."""
    first, second = jnp.split(pairs, 2, -1)
    return jnp.concatenate([first, slope * first + keep * second], -1)


def side_sizes(structure: Structure, like: Array) -> np.ndarray:
    return np.array([side.shape[-1] for side in structure.split(np.empty(like.shape[-1]))])


def side_sums(structure: Structure, array: Array) -> Array:
    """Sum the last axis over the nodes of each side."""
    return jnp.stack([side.sum(-1) for side in structure.split(array)], -1)


def by_node(structure: Structure, values: Array, like: Array) -> Array:
    """Repeat a value for each side, so that it broadcasts against an array over the nodes."""
    if not structure.two_sided:
        return values
    is_row = np.arange(like.shape[-1]) < side_sizes(structure, like)[0]
    return jnp.where(is_row, values[..., :1], values[..., 1:])


def log_prior(effects: Array, covariance: Covariance, hyperscale: Array) -> Array:
    """Return the joint log density of the effects, their scales and their correlation."""
    free = side_sizes(covariance.structure, effects) - 1
    normal = -0.5 * (jnp.square(covariance.whiten(effects)).sum() + free.sum() * LOG_TWO_PI)
    scales = -0.5 * (jnp.square(covariance.scale / hyperscale) + LOG_TWO_PI)
    total = normal - covariance.log_volume(free) + jnp.sum(scales - jnp.log(hyperscale / 2))
    return total if covariance.correlation is None else total - math.log(2)


def sample_prior(
    key: Array, structure: Structure, nodes: int, hyperscale: Array
) -> tuple[Array, Array, Array | None]:
    """Draw the effects, their scales and their correlation."""
    keys = jax.random.split(key, 3)
    scale = hyperscale * jnp.abs(jax.random.normal(keys[0], scale_shape(structure)))
    correlation = jax.random.uniform(keys[1], minval=-1) if structure.paired_sides else None
    raw = Covariance(structure, scale, correlation).colour(jax.random.normal(keys[2], (nodes,)))
    return structure.centre(raw), scale, correlation


def scale_shape(structure: Structure) -> tuple[int, ...]:
    return (2,) if structure.two_sided else ()
