"""Coordinates for node effects: their distance from a conditional mean, in conditional spreads.

This is the non-centred form where their scale is small and the centred form where it is large,
so there is no funnel, and coefficients of node terms move without resistance.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference.state import EffectMetric
from glnem_jax.model.effects import Covariance, by_node, shear, side_sizes, side_sums
from glnem_jax.model.posterior import Point, Posterior
from glnem_jax.model.structures import Structure


class _Conditional(NamedTuple):
    """The whitened effects' normal law, if the log likelihood were quadratic in each node's."""

    mean: Array
    spread: Array
    slope: Array | None
    """How a node's second value follows its first."""

    def place(self, standard: Array) -> Array:
        offset = self.spread * standard
        return self.mean + (offset if self.slope is None else shear(offset, self.slope))

    def standardise(self, white: Array) -> Array:
        offset = white - self.mean
        return (offset if self.slope is None else shear(offset, -self.slope)) / self.spread


def _condition(covariance: Covariance, information: Array, pull: Array) -> _Conditional:
    scale = by_node(covariance.structure, covariance.scale.reshape(-1), pull)
    information, pull = scale * scale * information, scale * pull
    if covariance.correlation is None:
        spread = jax.lax.rsqrt(1 + information)
        return _Conditional(spread * spread * pull, spread, None)
    rho, residual = covariance.correlation, covariance.residual
    (sent, received), (out, into) = jnp.split(information, 2), jnp.split(pull, 2, -1)
    second = 1 / (1 + residual * residual * received)
    first = 1 / (1 + sent + rho * rho * received * second)
    slope = -residual * rho * received * second
    mean = jnp.concatenate([first * (out + rho * second * into), residual * second * into], -1)
    return _Conditional(shear(mean, slope), jnp.sqrt(jnp.concatenate([first, second])), slope)


def _tilt(posterior: Posterior, information: Array) -> Array:
    """Return the weights of each side's mean effect that the predictor ignores."""
    weights = information + 1e-30 if posterior.intercept else jnp.ones_like(information)
    return weights / _side_totals(posterior.structure, weights)


def _side_totals(structure: Structure, array: Array) -> Array:
    return by_node(structure, side_sums(structure, array), array)


def _resolution(posterior: Posterior, information: Array) -> Array:
    """Return, for each side, the scale below which the data cannot see the effects."""
    mean = side_sums(posterior.structure, information) / side_sizes(
        posterior.structure, information
    )
    return jax.lax.rsqrt(mean + 1 / jnp.square(posterior.scales.node))


def measure(
    posterior: Posterior, point: Point, information: Array, coupling: Array
) -> tuple[EffectMetric, Array, Array]:
    """Return the effects' curvature, how they follow coefficients, and their prior's Hessian."""
    structure, covariance = posterior.structure, posterior.effect_covariance(point)
    tilt = _tilt(posterior, information)
    coupling -= _side_totals(structure, coupling) * tilt
    white = _condition(covariance, information, coupling).mean
    absorbed = covariance.colour(white)
    absorbed -= _side_totals(structure, absorbed * tilt)

    sizes = side_sizes(structure, information)
    stiffness = jnp.asarray(sizes, float)
    if covariance.correlation is not None:
        # Strongly correlated effects pin the ratio of their scales.
        reliability = jnp.prod(
            1 / (1 + (_resolution(posterior, information) / covariance.scale) ** 2)
        )
        shared = reliability * jnp.square(covariance.correlation)
        stiffness = jnp.append(
            stiffness * (1 - shared / 2) / (1.001 - shared), sizes[0] * (reliability + shared) + 2
        )
    metric = EffectMetric(information, coupling, point.coefficients, stiffness)
    return metric, absorbed, white @ white.T


def coordinates(
    posterior: Posterior, metric: EffectMetric | None, point: Point, level: Array
) -> Callable[[Point, Array | None, Array], tuple[Point, Array]]:
    """Return the map that moves a point's effects and their covariance.

    Each side's mean effect, which the model removes, is drawn from standard normal `level`.
    """
    if metric is None or point.node_effects is None:
        return lambda moved, *_: (moved, jnp.zeros(()))
    structure, effects = posterior.structure, point.node_effects
    sizes, tilt = side_sizes(structure, effects), _tilt(posterior, metric.information)
    # A scale is sinh(angle) times this, which makes its curvature nearly constant. It may pass
    # through zero: the density is symmetric in its sign.
    resolution = _resolution(posterior, metric.information)

    def conditional(coefficients: Array, covariance: Covariance) -> _Conditional:
        pull = (metric.centre - coefficients) @ metric.coupling
        return _condition(covariance, metric.information, pull)

    before = posterior.effect_covariance(point)
    white = before.whiten(effects) + by_node(structure, level / sizes**0.5, effects)
    start = conditional(point.coefficients, before).standardise(white)
    start_angle, start_tilt = jnp.arcsinh(before.scale / resolution), tilt @ effects

    def move(moved: Point, displacement: Array | None, rest: Array) -> tuple[Point, Array]:
        assert displacement is not None
        rest = rest * jax.lax.rsqrt(metric.stiffness)
        angle = start_angle + rest[: len(sizes)]
        scale = resolution * jnp.sinh(angle)
        correlation = None
        if point.node_correlation is not None:
            correlation = jnp.tanh(point.node_correlation + rest[-1])
            sign = jnp.prod(jnp.sign(scale))
            moved = moved._replace(node_correlation=sign * (point.node_correlation + rest[-1]))
        covariance = Covariance(structure, scale, correlation)
        law = conditional(moved.coefficients, covariance)
        white = law.place(start + displacement)
        effects = structure.centre(covariance.colour(white))
        # The intercept undoes the shift that well-measured nodes would get from the centring.
        shift = 2 / len(sizes) * (tilt @ effects - start_tilt)
        moved = moved._replace(
            coefficients=moved.coefficients - posterior.is_intercept * shift,
            node_effects=effects,
            log_node_scale=jnp.log(jnp.abs(scale)).reshape(before.scale.shape),
        )
        log_level = -0.5 * jnp.sum(jnp.square(side_sums(structure, white)) / sizes)
        log_jacobian = jnp.log(law.spread).sum() - jnp.log(jnp.abs(jnp.tanh(angle))).sum()
        return moved, log_level + log_jacobian + covariance.log_volume(sizes - 1)

    return move
