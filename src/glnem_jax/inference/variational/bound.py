"""The evidence lower bound, and stochastic steps up it.

The latent term is written as the sum over dimensions of +-w w'. With many nodes, a uniform unit
vector is close to independent normals, so each w_i has the prior N(0, v), where v is the size of
the eigenvalue over n. Each node has one normal factor, for its w and its effect together. Adam
moves the means, while the precisions are set to the average curvature, where the bound peaks.

An array over those *coordinates* has a row for each dimension, and a last one for the effects.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from glnem_jax.inference.start import start_point
from glnem_jax.model import effects
from glnem_jax.model.posterior import Point, Posterior, Sums
from glnem_jax.model.special import AnyArray

BURST = 5
"""Steps between measurements of the curvature."""
ROUND = 4 * BURST
"""Steps between looks at the progress."""
_START_STEPS = 100
_LOCAL_RATE = 0.35  # In posterior standard deviations.
_GLOBAL_RATE = 0.04
_RENEWAL = 0.4
# A short memory would discount the rare, large gradients of sampled zeros, and so bias the fit.
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.999, eps=1e-20)


class Factors(NamedTuple):
    """The approximation, before the coefficients' covariance is found."""

    mean: Point
    """Its `vectors` are w, and its `eigenvalues` are log v."""
    signs: Array
    """Plus or minus the unit of eta, or 0 for a dimension that has been dropped."""
    root: Array
    """(coordinate, normal, node): a triangular root of each node's covariance."""

    def point(self, offsets: Array, posterior: Posterior) -> Point:
        """Return the point, as the likelihood takes it, at these offsets from the mean."""
        moved = posterior.structure.centre(coordinates(self.mean) + offsets)
        return with_coordinates(self.mean, moved)._replace(eigenvalues=self.signs)

    def colour(self, white: AnyArray) -> AnyArray:
        return (self.root * white).sum(1)

    def whiten(self, gradient: AnyArray) -> AnyArray:
        return (self.root * gradient[:, None]).sum(0)

    def offsets(self, key: Array) -> Array:
        return self.colour(jax.random.normal(key, self.root.shape[1:]))

    @property
    def variances(self) -> AnyArray:
        return (self.root * self.root).sum(1)

    @property
    def is_used(self) -> Array:
        return jnp.append(self.signs != 0, self.mean.node_effects is not None)


def coordinates(point: Point) -> Array:
    own = point.node_effects
    return jnp.vstack([point.vectors, jnp.zeros(point.vectors.shape[1]) if own is None else own])


def with_coordinates(point: Point, values: Array) -> Point:
    own = None if point.node_effects is None else values[-1]
    return point._replace(vectors=values[:-1], node_effects=own)


class State(NamedTuple):
    factors: Factors
    curvature: Array
    """The likelihood's at each node, as the upper triangle over its coordinates."""
    information: Array
    """The likelihood's about each node's effect, once its position gives way."""
    moments: optax.OptState
    steps: Array


class Summary(NamedTuple):
    """Averages over one round."""

    mean: Point
    bound: Array
    worth: Array
    """What each dimension adds to the bound, if the log likelihood is quadratic in it."""


@jax.default_matmul_precision("highest")
def begin(noise: Array, posterior: Posterior) -> State:
    """Start where the sampler would, with every dimension on."""
    point, unit = start_point(noise, posterior, _START_STEPS), posterior.scales.eta_unit
    sizes, size = jnp.abs(point.eigenvalues) / unit, posterior.slots + 1
    mean = point._replace(
        eigenvalues=jnp.log(sizes / _nodes(posterior) + 1e-3),
        vectors=point.vectors * jnp.sqrt(sizes)[:, None],
    )
    signs = jnp.where(point.eigenvalues < 0, -unit, unit)
    factors = Factors(mean, signs, jnp.zeros((size, size, posterior.nodes)))
    curvature = jnp.zeros((size * (size + 1) // 2, posterior.nodes))
    moments, steps = _ADAM.init(mean), jnp.zeros((), jnp.int32)
    return State(factors, curvature, jnp.ones(posterior.nodes), moments, steps)


@jax.default_matmul_precision("highest")
def advance(state: State, key: Array, rate: Array, posterior: Posterior) -> tuple[State, Summary]:
    """Take a round of steps, at `rate` times the first step size."""

    def step(index: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, total = carry
        sampled = posterior.at_turn(state.steps)
        offsets = state.factors.offsets(jax.random.fold_in(key, state.steps))
        moved, bound = _step(state, offsets, rate, sampled)
        moved = jax.lax.cond(
            index % BURST == 0, lambda: _measure(moved, offsets, rate, sampled), lambda: moved
        )
        return moved, optax.tree.add_scale(total, 1 / ROUND, (moved.factors.mean, bound))

    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    zero = optax.tree.zeros_like((state.factors.mean, jnp.zeros(())))
    state, (mean, bound) = jax.lax.fori_loop(0, ROUND, step, (state, zero))

    factors, precision = state.factors, jnp.exp(-mean.eigenvalues)[:, None]
    squares, variances = jnp.square(mean.vectors), factors.variances[:-1]
    curvature = jnp.maximum(1 / variances - precision, 0)  # Once the other coordinates give way.
    fit = (squares * precision + curvature * (squares - variances) / 2).sum(1) / 2
    worth = fit + _latent_prior(mean, variances, posterior) + jnp.log(variances).sum(1) / 2
    entropy = jnp.log(jnp.diagonal(factors.root)).sum(where=factors.is_used)
    return state, Summary(mean, bound + entropy, worth)


def _step(state: State, offsets: Array, rate: Array, posterior: Posterior) -> tuple[State, Array]:
    """Move the means. Also return an estimate of the bound, without the factors' entropy."""
    factors = state.factors
    by_node, (totals, likelihood) = posterior.over_pairs(_slopes, factors.point(offsets, posterior))

    def surrogate(mean: Point) -> tuple[Array, Array]:
        point = factors._replace(mean=mean).point(offsets, posterior)
        latent = _latent_prior(mean, factors.variances[:-1], posterior)
        prior = posterior.log_prior(point._replace(eigenvalues=jnp.zeros(0)))
        prior += latent.sum(where=factors.signs != 0)
        return optax.tree.vdot(Point.from_sums((by_node, totals)), point) + prior, prior

    slope, prior = jax.grad(surrogate, has_aux=True)(factors.mean)
    slope = with_coordinates(slope, factors.whiten(coordinates(slope)))
    if posterior.node_effects:
        slope = _with_effect_slopes(slope, state, posterior)
    slope = jax.tree.map(lambda x: jnp.clip(jnp.nan_to_num(x), -1e18, 1e18), slope)
    direction, moments = _ADAM.update(slope, state.moments)
    move = optax.tree.scale(_GLOBAL_RATE, direction)
    move = with_coordinates(
        move._replace(coefficients=posterior.scales.eta_unit * move.coefficients),
        _LOCAL_RATE * factors.colour(coordinates(direction)),
    )
    # Adam's first steps are full-sized however small the gradient is, so they are eased in.
    mean = optax.tree.add_scale(factors.mean, rate * jnp.minimum(state.steps / BURST, 1), move)
    moved = state._replace(factors=factors._replace(mean=mean), moments=moments)
    return moved._replace(steps=state.steps + 1), likelihood + prior


def _with_effect_slopes(slope: Point, state: State, posterior: Posterior) -> Point:
    """Replace the slopes of the effects' covariance by those with each factor at its best.

    With the factors held still, a small scale would shrink too slowly, and the jitter of the means
    would pass for real effects. So the prior sees each mean times its Newton step's end.
    """
    mean, structure = state.factors.mean, posterior.structure
    here = mean._replace(eigenvalues=jnp.zeros(0), node_effects=structure.centre(mean.node_effects))
    precision = state.information + _effect_precision(mean, posterior)
    # The factors' widths date from the last measurement, when the scale was different.
    newton = state.factors.colour(coordinates(slope))[-1] / (state.factors.variances[-1] + 1e-30)
    newton = structure.centre(newton / precision)

    def bound(point: Point) -> Array:
        towards = optax.tree.zeros_like(point)._replace(node_effects=newton)
        prior, change = jax.jvp(posterior.log_prior, (point,), (towards,))
        widths = jnp.log(state.information + _effect_precision(point, posterior))
        return prior + (change - widths.sum()) / 2

    found = jax.grad(bound)(here)
    fisher = 1 + 2 * effects.side_sums(structure, jnp.square(state.information / precision))
    scale = found.log_node_scale / fisher.reshape(found.log_node_scale.shape)
    correlation = jax.tree.map(lambda x: x / fisher.min(), found.node_correlation)
    # Adam would remember the huge first slopes, and crawl ever after.
    scale, correlation = jax.tree.map(lambda x: jnp.clip(x, -1, 1), (scale, correlation))
    return slope._replace(log_node_scale=scale, node_correlation=correlation)


def _effect_precision(point: Point, posterior: Posterior) -> Array:
    """Return the prior's precision for each effect, given the others."""
    ones = jnp.ones(posterior.nodes)
    if not posterior.node_effects:
        return ones
    covariance = posterior.effect_covariance(point)
    scale = effects.by_node(posterior.structure, covariance.scale.reshape(-1), ones)
    return ones / jnp.square(scale * (1 if covariance.correlation is None else covariance.residual))


def _slopes(part: Posterior, point: Point, _: None) -> Sums:
    by_node, totals = part.gradient(point).sums()
    likelihood = part.row_likelihoods(point).sum()
    if part.outcomes is not None:
        likelihood += part.outcomes.approximate(part.family, part.family_values(point.family))
    return by_node, (totals, likelihood)


def _measure(state: State, offsets: Array, rate: Array, posterior: Posterior) -> State:
    """Add one draw's curvature to the average, and set the factors' covariances by it."""
    factors, size = state.factors, posterior.slots + 1
    first, second = np.triu_indices(size)

    def of_part(part: Posterior, point: Point, _: None) -> Sums:
        slopes = jnp.pad(
            point.vectors * point.eigenvalues[:, None], ((0, 1), (0, 0)), constant_values=1
        )
        weights = part.weights(part.predictor(point), point.family)
        return part.structure.multiply(slopes[first] * slopes[second], weights), ()

    fresh = posterior.over_pairs(of_part, factors.point(offsets, posterior))[0]
    renewal = jnp.maximum(_RENEWAL * jnp.sqrt(rate), 1 / (state.steps // BURST + 1))
    curvature = (1 - renewal) * state.curvature + renewal * fresh

    of_effects = _effect_precision(factors.mean, posterior)
    prior = jnp.vstack([jnp.exp(-factors.mean.eigenvalues)[:, None] + 0 * of_effects, of_effects])
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    # The diagonal is raised a little, so that rounding leaves a hub's matrix positive definite.
    weight = jnp.outer(factors.is_used, factors.is_used) * (1 + 1e-4 * jnp.eye(size))
    lower = jnp.linalg.cholesky(curvature.T[:, place] * weight + prior.T[:, None] * jnp.eye(size))
    inverse = jax.lax.linalg.triangular_solve(
        lower, jnp.broadcast_to(jnp.eye(size), lower.shape), left_side=True, lower=True
    )
    information = jnp.maximum(jnp.square(lower[:, -1, -1]) - of_effects, 0)
    return State(factors._replace(root=inverse.T), curvature, information, *state[3:])


def _latent_prior(mean: Point, variances: Array, posterior: Posterior) -> Array:
    """Return each dimension's part of the bound, but for its likelihood and its factors' widths.

    The slab is relative to its height at 0.
    """
    squares = (jnp.square(mean.vectors) + variances).sum(1) * jnp.exp(-mean.eigenvalues)
    sizes = posterior.scales.eta_unit * _nodes(posterior) * jnp.exp(mean.eigenvalues)
    slab = posterior.log_slab(sizes) - posterior.log_slab(0 * sizes)
    return slab + (posterior.nodes * (1 - mean.eigenvalues) - squares) / 2


def _nodes(posterior: Posterior) -> float:
    return math.sqrt(math.prod(posterior.grid))
