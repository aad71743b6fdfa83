"""The coordinates that one HMC trajectory moves in, where the posterior is close to white."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import effects
from glnem_jax.inference.metric import ANCHOR_SD, anchor_mean, anchored_curvature, anchored_size
from glnem_jax.inference.noise import Normal
from glnem_jax.inference.state import Metric
from glnem_jax.model.posterior import Point, Posterior


class Displacement(NamedTuple):
    """A move away from a point."""

    vectors: Any
    scalars: Any
    """Those of the latent term, and then those that `move_shared` takes."""
    node_effects: Any


class Chart(NamedTuple):
    origin: Point
    """The present point, perhaps with its dimensions in another order."""
    momentum: Displacement
    """Standard normal, and zero in the coordinates of inactive dimensions."""
    locate: Callable[[Displacement], tuple[Point, Array]]
    """Return a displacement's point, and the log density of what the sampler adds to the model."""


class ChartNoise(NamedTuple):
    anchors: Any
    expansion: Any
    level: Any
    momentum: Displacement


def request_noise(
    posterior: Posterior, anchors: Any, expansion: Any, vectors: tuple[int, ...], scalars: int
) -> ChartNoise:
    """Describe a chart's noise, given the latent term's part of it."""
    sides, has_effects = len(posterior.sides), posterior.node_effects
    scalars += posterior.terms + posterior.family.size
    scalars += has_effects * (sides + posterior.structure.paired_sides)
    node_effects = Normal((posterior.nodes,)) if has_effects else None
    momentum = Displacement(Normal(vectors), Normal((scalars,)), node_effects)
    return ChartNoise(anchors, expansion, Normal((sides,)), momentum)


def mask_momentum(momentum: Displacement, vectors: Array, scalars: Array) -> Displacement:
    """Keep the latent term's momentum only where `vectors` and `scalars` are true."""
    scalars = jnp.pad(scalars, (0, len(momentum.scalars) - len(scalars)), constant_values=True)
    return momentum._replace(vectors=momentum.vectors * vectors, scalars=momentum.scalars * scalars)


def shared_coordinates(
    posterior: Posterior, metric: Metric, point: Point, level: Array
) -> Callable[[Point, Array, Array | None], tuple[Point, Array]]:
    """Return the map that moves the coefficients, the family's parameters and the node effects."""
    terms, move_effects = (
        posterior.terms,
        effects.coordinates(posterior, metric.effects, point, level),
    )

    def move_shared(
        moved: Point, scalars: Array, node_effects: Array | None
    ) -> tuple[Point, Array]:
        shared, rest = jnp.split(scalars, [len(metric.root)])
        shared = (metric.root * shared).sum(1)
        moved = moved._replace(
            coefficients=point.coefficients + shared[:terms], family=point.family + shared[terms:]
        )
        return move_effects(moved, node_effects, rest)

    return move_shared


def places(strength: Array) -> Array:
    """Return the place of each value on the last axis, with the largest first and no ties."""
    slot, others = jnp.arange(strength.shape[-1]), strength[..., :, None]
    is_tied = (others == strength[..., None, :]) & (slot[:, None] < slot)
    return ((others > strength[..., None, :]) | is_tied).sum(-2)


def chart_noise(posterior: Posterior) -> ChartNoise:
    shape = posterior.slots, posterior.nodes
    return request_noise(posterior, Normal(shape[:1]), Normal(shape), shape, posterior.slots)


def chart(noise: ChartNoise, point: Point, posterior: Posterior, metric: Metric) -> Chart:
    """Return the chart of a single network, whose vectors move through a free matrix."""
    anchors = anchor_mean(point.eigenvalues, metric.threshold) + ANCHOR_SD * noise.anchors
    point, anchors = _strongest_first(point, anchors)
    active, structure = point.eigenvalues != 0, posterior.structure
    free = structure.expand(point.vectors, noise.expansion)
    of_vectors, of_values = anchored_curvature(metric, anchors)
    vector_scale = jax.lax.rsqrt(1 + of_vectors) * active[:, None]
    unit = posterior.scales.slab
    width = unit * posterior.slab.width(anchored_size(anchors, metric.threshold) / unit)
    value_scale = jax.lax.rsqrt(of_values + 1 / jnp.square(width)) * active
    move_shared = shared_coordinates(posterior, metric, point, noise.level)

    def locate(displacement: Displacement) -> tuple[Point, Array]:
        step = vector_scale * displacement.vectors
        values, rest = jnp.split(displacement.scalars, [posterior.slots])
        moved = point._replace(
            eigenvalues=point.eigenvalues + value_scale * values,
            vectors=structure.orthonormalise(free + step),
        )
        moved, log_extras = move_shared(moved, rest, displacement.node_effects)
        slack = (anchors - anchor_mean(moved.eigenvalues, metric.threshold)) * (1 / ANCHOR_SD)
        return moved, log_extras - jnp.vdot(step, free + 0.5 * step) - 0.5 * jnp.square(slack).sum()

    return Chart(point, mask_momentum(noise.momentum, active[:, None], active), locate)


def _strongest_first(point: Point, anchors: Array) -> tuple[Point, Array]:
    """Order the dimensions by anchor, inactive ones last.

    QR is sequential, so inactive vectors then touch nothing, and weak ones do not drag strong
    ones. The order depends only on what HMC holds fixed.
    """
    slot = jnp.arange(len(anchors))
    place = places(jnp.where(point.eigenvalues != 0, jnp.abs(anchors), -1))
    order = jnp.where(slot[:, None] == place, slot, 0).sum(1)
    point = point._replace(eigenvalues=point.eigenvalues[order], vectors=point.vectors[order])
    return point, anchors[order]
