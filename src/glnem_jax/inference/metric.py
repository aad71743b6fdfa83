"""The HMC metric: measuring the posterior's curvature, and the coordinates that whiten it.

A vector's curvature grows with its eigenvalue, but a metric that depended on the eigenvalue
would break reversibility. It depends instead on an anchor: a noisy copy of the eigenvalue, whose
density joins the target.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.inference import effects
from glnem_jax.inference.state import EffectMetric, Metric, tents
from glnem_jax.model.posterior import Point, Posterior

ANCHOR_SD = 0.25
_ANCHOR_SCALE = 2.0  # In thresholds. Smaller eigenvalues barely feel their anchors.
_KNOTS = 41
_KNOTS_PER_UNIT = 2.0


def anchor_mean(eigenvalues: Array, threshold: Array) -> Array:
    """Return the anchors' means: signed, flat near zero, and logarithmic far from it."""
    ratio = eigenvalues * (1 / (_ANCHOR_SCALE * threshold))
    return jnp.sign(ratio) * jnp.log1p(ratio * ratio)


class Curvature(NamedTuple):
    """Second derivatives of the log likelihood, in a form that can be averaged over states."""

    node_weights: Array
    profiles: Array
    """As in `Metric`, but summed over the dimensions near a knot, which a last column counts."""
    hessian: Array
    effects: EffectMetric | None


def measure(posterior: Posterior, point: Point, threshold: Array) -> tuple[Curvature, Array]:
    """Return the curvature at one point, and the size of the log likelihood's rounding error."""
    structure, terms, size = posterior.structure, posterior.terms, len(point.family)
    eta = posterior.predictor(point)

    def slopes(direction: Array) -> tuple[Array, Array]:
        tangents = jnp.full_like(eta, direction[0]), direction[1:]
        return jax.jvp(posterior.scores, (eta, point.family), tangents)[1]

    grids, family_block = jax.lax.map(slopes, -jnp.eye(size + 1))
    weights = jnp.maximum(grids[0], 0)
    assert posterior.data.covariates is not None
    design = posterior.data.covariates
    if posterior.intercept:
        design = jnp.concatenate([jnp.ones((1, *eta.shape)), design])
    effect_metric, shrinkage = None, jnp.zeros((terms, terms))
    if posterior.node_effects:
        effect_metric, design, shrinkage = effects.measure(posterior, point, design, weights)
    weighted = jnp.concatenate([design * weights, grids[1:]])
    columns = weighted.reshape(terms + size, eta.size) @ design.reshape(terms, eta.size).T
    hessian = jnp.hstack([columns, jnp.vstack([columns[terms:].T, family_block[1:]])])
    hessian += jnp.pad(shrinkage, (0, size))

    squares = jnp.square(point.vectors)
    profiles = structure.multiply(squares, weights)
    own = 0.5 * (profiles * squares).sum(1, keepdims=True)
    near = tents(_KNOTS_PER_UNIT * anchor_mean(point.eigenvalues, threshold), _KNOTS)
    near = posterior.structure.fold(near) * (point.eigenvalues != 0)[:, None]
    profiles = near.T @ jnp.hstack([profiles, own, jnp.ones_like(own)])

    # Rounding eta moves a term by its score times the error, and large counts cancel.
    sizes = jnp.square(eta) + jnp.square(posterior.scales.eta_unit)
    variance = jnp.sum(weights * sizes * (1 + weights * posterior.family.discrete))
    shared = 0.1 * eta.size * (size > 0)  # Every pair repeats the error in a family's parameter.
    rounding = jnp.finfo(eta.dtype).eps * jnp.sqrt(variance + shared**2)
    return Curvature(structure.node_sums(weights), profiles, hessian, effect_metric), rounding


def build_metric(posterior: Posterior, curvature: Curvature) -> Metric:
    """Turn averaged curvature into a metric."""
    scales, sides, terms = posterior.scales, posterior.sides, posterior.terms
    partners = np.repeat(sides[::-1], sides)
    # The floor keeps the threshold finite when the data say next to nothing.
    weight = jnp.maximum((curvature.node_weights / partners).mean(), 1e-2 / jnp.square(scales.slab))

    knot = jnp.arange(_KNOTS)
    smoothed = jnp.exp(-2.0 * jnp.square(knot[:, None] - knot)) @ curvature.profiles
    generic = jnp.append(curvature.node_weights / partners, weight * len(sides) / 2)
    profiles = (smoothed[:, :-1] + 0.05 * generic) / (smoothed[:, -1:] + 0.05)
    # A free vector is longer on the larger side, so a step in it turns the vector less.
    nodes = math.sqrt(posterior.data.outcome.size)
    profiles *= np.append(nodes / np.repeat(sides, sides), 1)

    precision = scales.prior_root.T @ scales.prior_root
    size = len(curvature.hessian)
    hessian = curvature.hessian + jnp.pad(precision, (0, size - terms))
    hessian += jnp.diag(0.5 * (jnp.arange(size) >= terms))
    return Metric(
        weight=weight,
        threshold=jnp.sqrt(nodes / weight),
        profiles=profiles,
        root=_inverse_root(hessian),
        effects=curvature.effects,
    )


def _inverse_root(hessian: Array) -> Array:
    """Return R with R R' = inverse of the Hessian, which early in warm-up may be indefinite."""
    if not len(hessian):
        return hessian
    scale = jax.lax.rsqrt(jnp.abs(jnp.diag(hessian)))
    vectors, values = jax.lax.linalg.eigh(
        hessian * scale * scale[:, None], symmetrize_input=False, sort_eigenvalues=False
    )
    floor = 10 * jnp.finfo(hessian.dtype).eps
    return scale[:, None] * vectors * jax.lax.rsqrt(jnp.abs(values) + floor)


class Displacement(NamedTuple):
    """A move away from a point, in coordinates where the posterior is close to white."""

    vectors: Array
    scalars: Array
    """Eigenvalues, coefficients, the family's parameters, and the node effects' covariance."""
    node_effects: Array | None


def coordinates(
    posterior: Posterior, metric: Metric, point: Point, anchors: Array, free: Array, level: Array
) -> Callable[[Displacement], tuple[Point, Array]]:
    """Return the map from a displacement to its point, and to the log density of the extras.

    The extras are what the sampler adds to the model: the free matrix behind the vectors, whose
    present value is `free`, and the mean of the node effects, drawn from standard normal `level`.
    """
    slots, terms, size = posterior.slots, posterior.terms, len(metric.root)
    active = point.eigenvalues != 0
    profiles = tents(_KNOTS_PER_UNIT * anchors, _KNOTS) @ metric.profiles
    strength = _ANCHOR_SCALE**2 * jnp.expm1(jnp.abs(anchors)) / metric.weight
    vector_scale = jax.lax.rsqrt(1 + strength[:, None] * profiles[:, :-1]) * active[:, None]
    value_scale = jax.lax.rsqrt(profiles[:, -1] + 0.5 / jnp.square(posterior.scales.slab)) * active
    move_effects = effects.coordinates(posterior, metric.effects, point, level)

    def locate(displacement: Displacement) -> tuple[Point, Array]:
        step = vector_scale * displacement.vectors
        values, shared, rest = jnp.split(displacement.scalars, [slots, slots + size])
        shared = (metric.root * shared).sum(1)
        moved = point._replace(
            coefficients=point.coefficients + shared[:terms],
            eigenvalues=point.eigenvalues + value_scale * values,
            vectors=posterior.structure.orthonormalise(free + step),
            family=point.family + shared[terms:],
        )
        moved, log_extras = move_effects(moved, displacement.node_effects, rest)
        return moved, log_extras - jnp.vdot(step, free + 0.5 * step)

    return locate
