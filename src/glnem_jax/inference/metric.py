"""The HMC metric: the posterior's curvature, as warm-up measures it.

A vector's curvature grows with its eigenvalue, but a metric that depended on the eigenvalue
would break reversibility. It depends instead on an anchor: a noisy copy of the eigenvalue, whose
density joins the target.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.inference import effects
from glnem_jax.inference.state import EffectMetric, Metric, tents
from glnem_jax.model.posterior import Point, Posterior, Sums

ANCHOR_SD = 0.25
_ANCHOR_SCALE = 2.0  # In thresholds. Smaller eigenvalues barely feel their anchors.
_KNOTS = 41
_KNOTS_PER_UNIT = 2.0


def anchor_mean(eigenvalues: Array, threshold: Array) -> Array:
    """Return the anchors' means: signed, flat near zero, and logarithmic far from it."""
    ratio = eigenvalues * (1 / (_ANCHOR_SCALE * threshold))
    return jnp.sign(ratio) * jnp.log1p(ratio * ratio)


def anchored_size(anchors: Array, threshold: Array) -> Array:
    """Return the size of the eigenvalue whose anchor has this mean."""
    return _ANCHOR_SCALE * threshold * jnp.sqrt(jnp.expm1(jnp.abs(anchors)))


class Curvature(NamedTuple):
    """Second derivatives of the log likelihood, in a form that can be averaged over states."""

    node_weights: Array
    profiles: Array
    """As in `Metric`, but summed over the dimensions near a knot, which a last column counts."""
    hessian: Array
    effects: EffectMetric | None


def measure(posterior: Posterior, point: Point, threshold: Array) -> tuple[Curvature, Array]:
    """Return the curvature at one point, and the size of the log likelihood's rounding error."""
    point, size = point.by_layer(), len(point.family)
    effect_metric, absorbed, shrinkage = None, None, jnp.zeros((posterior.terms, posterior.terms))
    if posterior.node_effects:
        information, coupling = posterior.over_pairs(_of_effects, point)[0]
        effect_metric, absorbed, shrinkage = effects.measure(
            posterior, point, information, coupling
        )
    (node_weights, profiles), (hessian, variance) = posterior.over_pairs(_of_all, point, absorbed)
    hessian += jnp.pad(shrinkage, (0, size))

    own = 0.5 * (profiles * jnp.square(point.vectors)).sum(-1, keepdims=True)
    near = tents(_KNOTS_PER_UNIT * anchor_mean(point.eigenvalues, threshold), _KNOTS)
    near = posterior.structure.fold(near) * (point.eigenvalues != 0)[..., None]
    profiles = near.mT @ jnp.concatenate([profiles, own, jnp.ones_like(own)], -1)

    # Every pair repeats the error in a family's parameter.
    shared = 0.1 * math.prod(posterior.grid) * (size > 0)
    rounding = jnp.finfo(variance.dtype).eps * jnp.sqrt(variance + shared**2)
    return Curvature(node_weights, profiles, hessian, effect_metric), rounding


def _design(part: Posterior) -> Array:
    assert part.data.covariates is not None
    if not part.intercept:
        return part.data.covariates
    layers = math.prod(part.layer_shape)
    intercepts = jnp.eye(layers).reshape(layers, *part.layer_shape, 1, 1)
    return jnp.concatenate([intercepts * jnp.ones(part.grid), part.data.covariates])


def _of_effects(part: Posterior, point: Point, _: None) -> Sums:
    weights = part.weights(part.predictor(point), point.family)
    return (part.node_sums(weights), part.node_sums(_design(part) * weights)), ()


def _of_all(part: Posterior, point: Point, absorbed: Array | None) -> Sums:
    structure, terms, size = part.structure, part.terms, len(point.family)
    eta, design = part.predictor(point), _design(part)

    def slopes(direction: Array) -> tuple[Array, Array]:
        tangents = jnp.full_like(eta, direction[0]), direction[1:]
        return jax.jvp(part.scores, (eta, point.family), tangents)[1]

    grids, family_block = jax.lax.map(slopes, -jnp.eye(size + 1))
    weights = jnp.maximum(grids[0], 0)
    if absorbed is not None:  # Only what node effects cannot absorb resists the coefficients.
        absorbed = jax.vmap(structure.additive)(absorbed)
        design -= absorbed[:, None] if part.layer_shape else absorbed
    weighted = jnp.concatenate([design * weights, grids[1:]])
    columns = weighted.reshape(terms + size, eta.size) @ design.reshape(terms, eta.size).T
    hessian = jnp.hstack([columns, jnp.vstack([columns[terms:].T, family_block[1:]])])

    # Rounding eta moves a term by its score times the error, and large counts cancel.
    sizes = jnp.square(eta) + jnp.square(part.scales.eta_unit)
    variance = jnp.sum(weights * sizes * (1 + weights * part.family.discrete))
    profiles = structure.multiply(jnp.square(point.vectors), weights)
    return (structure.node_sums(weights), profiles), (hessian, variance)


def build_metric(posterior: Posterior, curvature: Curvature) -> Metric:
    """Turn averaged curvature into a metric."""
    scales, sides, terms = posterior.scales, posterior.sides, posterior.terms
    partners = np.repeat(sides[::-1], sides)
    # The floor keeps the threshold finite when the data say next to nothing.
    weight = jnp.maximum((curvature.node_weights / partners).mean(), 1e-2 / jnp.square(scales.slab))

    knot = jnp.arange(_KNOTS)
    smoothed = jnp.exp(-2.0 * jnp.square(knot[:, None] - knot)) @ curvature.profiles
    generic = curvature.node_weights[..., None, :] / partners
    generic = jnp.concatenate([generic, generic.mean(-1, keepdims=True) * len(sides) / 2], -1)
    profiles = (smoothed[..., :-1] + 0.05 * generic) / (smoothed[..., -1:] + 0.05)
    # A free vector is longer on the larger side, so a step in it turns the vector less.
    nodes = math.sqrt(sides[0] * sides[-1])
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


def anchored_curvature(metric: Metric, anchors: Array) -> tuple[Array, Array]:
    """Return the likelihood's curvature in free vectors of squared length n, and in eigenvalues."""
    profiles = tents(_KNOTS_PER_UNIT * anchors, _KNOTS) @ metric.profiles
    strength = _ANCHOR_SCALE**2 * jnp.expm1(jnp.abs(anchors)) / metric.weight
    return strength[..., None] * profiles[..., :-1], profiles[..., -1]
