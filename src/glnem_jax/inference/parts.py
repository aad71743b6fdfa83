"""The parts of the sampler that differ between a single network and a layered one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import chart
from glnem_jax.inference.layers import chart as layered_chart
from glnem_jax.inference.layers import moves
from glnem_jax.inference.noise import Normal
from glnem_jax.inference.state import Metric
from glnem_jax.model.posterior import Point, Posterior


class Parts(NamedTuple):
    """Each move, after the function that describes its noise."""

    chart_noise: Callable[[Posterior], chart.ChartNoise]
    chart: Callable[[chart.ChartNoise, Point, Posterior, Metric], chart.Chart]
    birth_noise: Callable[[Posterior], Any]
    birth: Callable[[Any, Point, Array, Posterior], tuple[Point, Array]]
    """Fill the chosen slot if it is inactive, and return the log of its prior over its proposal."""
    realign_noise: Callable[[Posterior], Any]
    realign: Callable[[Any, Point, Posterior], Point]
    """Make moves that leave the likelihood as it is."""


def _uniform_birth(
    noise: Array, point: Point, is_chosen: Array, posterior: Posterior
) -> tuple[Point, Array]:
    active = point.eigenvalues != 0
    others = point.vectors * active[:, None]
    newborn = posterior.structure.new_vector(is_chosen.astype(float) @ noise, others)
    vectors = jnp.where((is_chosen & ~active)[:, None], newborn, point.vectors)
    return point._replace(vectors=vectors), jnp.zeros(())


_SINGLE = Parts(
    chart.chart_noise,
    chart.chart,
    lambda posterior: Normal((posterior.slots, posterior.nodes)),
    _uniform_birth,
    lambda _: None,
    lambda _noise, point, _posterior: point,
)
_LAYERED = Parts(
    layered_chart.chart_noise,
    layered_chart.chart,
    moves.birth_noise,
    moves.birth,
    moves.realign_noise,
    moves.realign,
)


def parts_of(posterior: Posterior) -> Parts:
    return _SINGLE if posterior.pooling is None else _LAYERED
