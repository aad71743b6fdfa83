"""The evidence lower bound, and one stochastic step up it.

The latent term is written as the sum over dimensions of +-w w'. With many nodes, a uniform unit
vector is close to independent normals, so each w_i has the prior N(0, v), where v is the size of
the eigenvalue over n. Every w_i and node effect gets a normal factor of its own. Adam moves their
means, while their precisions are set to the average curvature, which is where the bound peaks.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from glnem_jax.inference.start import start_point
from glnem_jax.model import effects
from glnem_jax.model.posterior import Point, Posterior, Sums

ROUND = 20
"""Steps between looks at the progress."""
_START_STEPS = 100
_LOCAL_RATE = 0.35  # In posterior standard deviations.
_GLOBAL_RATE = 0.04
_RENEWAL = 0.2
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.95, eps=1e-20)


class Factors(NamedTuple):
    """The approximation, before the coefficients' covariance is found."""

    mean: Point
    """Its `vectors` are w, and its `eigenvalues` are log v."""
    signs: Array
    """Plus or minus the unit of eta, or 0 for a dimension that has been dropped."""
    curvature: tuple[Array, Any]
    """The likelihood's, in each w_i and each node effect."""

    def spreads(self, posterior: Posterior) -> tuple[Array, Any]:
        """Return the standard deviations of w and of the node effects."""
        of_vectors, of_effects = self.curvature
        vectors = jax.lax.rsqrt(of_vectors + jnp.exp(-self.mean.eigenvalues)[:, None])
        if of_effects is None:
            return vectors, None
        covariance = posterior.effect_covariance(self.mean)
        scale = effects.by_node(posterior.structure, covariance.scale.reshape(-1), of_effects)
        if covariance.correlation is not None:
            scale *= covariance.residual
        return vectors, jax.lax.rsqrt(of_effects + scale**-2)

    def perturbation(self, key: Array, posterior: Posterior) -> tuple[Array, Any]:
        """Draw how far w and the node effects are from their means."""
        vectors, node_effects = self.spreads(posterior)
        noise = jax.random.normal(key, (posterior.slots + 1, posterior.nodes))
        return vectors * noise[1:], None if node_effects is None else node_effects * noise[0]

    def point(self, offsets: tuple[Array, Any], posterior: Posterior) -> Point:
        """Return the point, as the likelihood takes it, at these offsets from the mean."""
        by_node, rest = self.mean.sums()
        by_node = jax.tree.map(lambda x, d: posterior.structure.centre(x + d), by_node, offsets)
        return Point.from_sums((by_node, rest._replace(eigenvalues=self.signs)))


class State(NamedTuple):
    factors: Factors
    moments: optax.OptState
    steps: Array


class Summary(NamedTuple):
    """Averages over one round."""

    factors: Factors
    bound: Array
    worth: Array
    """What each dimension adds to the bound, if the log likelihood is quadratic in it."""


@jax.default_matmul_precision("highest")
def begin(noise: Array, posterior: Posterior) -> State:
    """Start where the sampler would, with every dimension on."""
    point, unit = start_point(noise, posterior, _START_STEPS), posterior.scales.eta_unit
    sizes = jnp.abs(point.eigenvalues) / unit
    mean = point._replace(
        eigenvalues=jnp.log(sizes / _nodes(posterior) + 1e-3),
        vectors=point.vectors * jnp.sqrt(sizes)[:, None],
    )
    # So high that the first step, which replaces it, is taken at the mean.
    curvature = jax.tree.map(lambda x: jnp.full_like(x, 1e12), mean.sums()[0])
    factors = Factors(mean, jnp.where(point.eigenvalues < 0, -unit, unit), curvature)
    return State(factors, _ADAM.init(mean), jnp.zeros((), jnp.int32))


@jax.default_matmul_precision("highest")
def advance(state: State, key: Array, rate: Array, posterior: Posterior) -> tuple[State, Summary]:
    """Take a round of steps, at `rate` times the first step size."""

    def step(_: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, total = carry
        state, bound = _step(state, jax.random.fold_in(key, state.steps), rate, posterior)
        return state, jax.tree.map(lambda sum, x: sum + x / ROUND, total, (state.factors, bound))

    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    zero = jax.tree.map(jnp.zeros_like, (state.factors, jnp.zeros(())))
    state, (factors, bound) = jax.lax.fori_loop(0, ROUND, step, (state, zero))

    means, variances = jnp.square(factors.mean.vectors), jnp.square(factors.spreads(posterior)[0])
    pull = means * jnp.exp(-factors.mean.eigenvalues)[:, None]
    fit = (pull + factors.curvature[0] * (means - variances) / 2).sum(1) / 2
    worth = fit + _latent_prior(factors.mean, variances, posterior)
    return state, Summary(factors._replace(signs=state.factors.signs), bound, worth)


def _step(state: State, key: Array, rate: Array, posterior: Posterior) -> tuple[State, Array]:
    factors, is_active = state.factors, state.factors.signs != 0
    offsets, spreads = factors.perturbation(key, posterior), factors.spreads(posterior)
    sampled = posterior.at_turn(state.steps)
    (gradient, fresh), (totals, likelihood) = sampled.over_pairs(
        _derivatives, factors.point(offsets, posterior)
    )
    gradient = Point.from_sums((gradient, totals))

    def surrogate(mean: Point) -> tuple[Array, Array]:
        """Return a function with the bound's gradient, and the bound less the likelihood."""
        point = factors._replace(mean=mean).point(offsets, posterior)
        rest = posterior.log_prior(point._replace(eigenvalues=jnp.zeros(0)))
        rest += _latent_prior(mean, jnp.square(spreads[0]), posterior).sum(where=is_active)
        return optax.tree.vdot(gradient, point) + rest, rest

    slope, rest = jax.grad(surrogate, has_aux=True)(factors.mean)
    slope = jax.tree.map(lambda x: jnp.clip(jnp.nan_to_num(x), -1e18, 1e18), slope)
    direction, moments = _ADAM.update(slope, state.moments)
    renewal = jnp.maximum(rate * _RENEWAL, 1 / (state.steps + 1))
    curvature = jax.tree.map(
        lambda old, new: (1 - renewal) * old + renewal * new, factors.curvature, fresh
    )
    by_node, shared = direction.sums()
    by_node = jax.tree.map(lambda x, spread: _LOCAL_RATE * spread * x, by_node, spreads)
    shared = jax.tree.map(lambda x: _GLOBAL_RATE * x, shared)
    shared = shared._replace(coefficients=posterior.scales.eta_unit * shared.coefficients)
    # Adam's first steps are full-sized however small the gradient is, so they are eased in.
    rate *= jnp.minimum((state.steps + 1) / ROUND, 1)
    mean = optax.tree.add_scale(factors.mean, rate, Point.from_sums((by_node, shared)))
    entropy = 0 if spreads[1] is None else jnp.log(spreads[1]).sum()
    moved = State(Factors(mean, factors.signs, curvature), moments, state.steps + 1)
    return moved, likelihood + rest + entropy


def _derivatives(part: Posterior, point: Point, _: None) -> Sums:
    eta = part.predictor(point)
    by_node, totals = part.pull_back(point, *part.scores(eta, point.family)).sums()
    weights = part.weights(eta, point.family)
    squares = jnp.square(point.vectors * point.eigenvalues[:, None])
    of_effects = part.node_sums(weights) if part.node_effects else None
    curvature = part.structure.multiply(squares, weights), of_effects
    likelihood = part.kernels(eta, point.family).sum()
    if part.outcomes is not None:
        likelihood += part.outcomes.approximate(part.family, part.family_values(point.family))
    return (by_node, curvature), (totals, likelihood)


def _latent_prior(mean: Point, variances: Array, posterior: Posterior) -> Array:
    """Return each dimension's slab, relative to its height at 0, less its factors' divergence."""
    precision = jnp.exp(-mean.eigenvalues)[:, None]
    ratio = variances * precision
    divergence = (jnp.square(mean.vectors) * precision + ratio - 1 - jnp.log(ratio)).sum(1) / 2
    sizes = posterior.scales.eta_unit * _nodes(posterior) * jnp.exp(mean.eigenvalues)
    return posterior.log_slab(sizes) - posterior.log_slab(0 * sizes) - divergence


def _nodes(posterior: Posterior) -> float:
    return math.sqrt(math.prod(posterior.grid))
