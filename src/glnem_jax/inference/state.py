"""What the kernels read and write."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.posterior import Likelihood, Point


class State(NamedTuple):
    """A point, with its log likelihood so that no kernel computes it twice."""

    point: Point
    likelihood: Likelihood


class EffectMetric(NamedTuple):
    """The curvature of the node effects."""

    information: Array
    """The Fisher information of each."""
    coupling: Array
    """(term, node): the information that coefficients share with them."""
    centre: Array
    """Typical coefficients."""
    stiffness: Array
    """The curvature in the coordinates of their scales, and of their correlation if any."""


class Metric(NamedTuple):
    """The posterior's curvature, as warm-up measured it."""

    weight: Array
    """w, the mean Fisher weight of a pair."""
    threshold: Array
    """sqrt(n / w), the size at which an eigenvalue stands out from noise."""
    profiles: Array
    """(anchor knot, node + 1): the weight that a dimension puts on each node, then on itself."""
    root: Array
    """Maps white coordinates to the coefficients followed by the family's parameters."""
    effects: EffectMetric | None


class Tuning(NamedTuple):
    """Everything that warm-up sets and then freezes."""

    metric: Metric
    step_size: Array
    length: Array
    """The mean length of a trajectory, in time."""
    lift: Array
    """(dimension, knot): see `crossing`."""


def choose[T](condition: Array, chosen: T, otherwise: T) -> T:
    """Select between two pytrees of the same shape."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def tents(position: Array, knots: int) -> Array:
    """Return weights that interpolate linearly between knots centred on 0, one unit apart."""
    reach = knots // 2
    distance = jnp.clip(position, -reach, reach)[..., None] - jnp.arange(-reach, reach + 1.0)
    return jnp.maximum(1 - jnp.abs(distance), 0)
