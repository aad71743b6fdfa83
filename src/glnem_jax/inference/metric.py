"""The HMC metric: measuring the posterior's curvature, and the coordinates that whiten it.

A vector's curvature grows with its eigenvalue, but a metric that depended on the eigenvalue
would break reversibility. It depends instead on an anchor: a noisy copy of the eigenvalue, whose
density joins the target.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference.state import Metric, tents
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
    node_coupling: Array | None
    centre: Array | None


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
    node_weights, coupling, shrinkage = structure.node_sums(weights), None, jnp.zeros(())
    if point.log_node_scale is not None:
        # Node effects follow the coefficients, so only what they cannot absorb resists.
        coupling = structure.node_sums(design * weights)
        tilt = _tilt(posterior, node_weights)
        coupling -= jnp.outer(coupling.sum(1), tilt)
        precision = jnp.exp(-2 * point.log_node_scale)
        absorbed = coupling / (node_weights + precision)
        design -= jax.vmap(structure.additive)(absorbed - (absorbed @ tilt)[:, None])
        shrinkage = jnp.pad(precision * absorbed @ absorbed.T, (0, size))
    weighted = jnp.concatenate([design * weights, grids[1:]])
    columns = weighted.reshape(terms + size, eta.size) @ design.reshape(terms, eta.size).T
    hessian = jnp.hstack([columns, jnp.vstack([columns[terms:].T, family_block[1:]])]) + shrinkage

    squares = jnp.square(point.vectors)
    profiles = structure.multiply(squares, weights)
    own = 0.5 * (profiles * squares).sum(1, keepdims=True)
    near = tents(_KNOTS_PER_UNIT * anchor_mean(point.eigenvalues, threshold), _KNOTS)
    near *= (point.eigenvalues != 0)[:, None]
    profiles = near.T @ jnp.hstack([profiles, own, jnp.ones_like(own)])
    centre = point.coefficients if posterior.node_effects else None

    # Rounding eta moves a term by its score times the error, and large counts cancel.
    sizes = jnp.square(eta) + jnp.square(posterior.scales.eta_unit)
    variance = jnp.sum(weights * sizes * (1 + weights * posterior.family.discrete))
    shared = 0.1 * eta.size * (size > 0)  # Every pair repeats the error in a family's parameter.
    rounding = jnp.finfo(eta.dtype).eps * jnp.sqrt(variance + shared**2)
    return Curvature(node_weights, profiles, hessian, coupling, centre), rounding


def _tilt(posterior: Posterior, information: Array) -> Array:
    """Return the weights of the mean of the node effects that the predictor ignores."""
    weights = information + 1e-30 if posterior.intercept else jnp.ones_like(information)
    return weights / weights.sum()


def build_metric(posterior: Posterior, curvature: Curvature) -> Metric:
    """Turn averaged curvature into a metric."""
    scales, nodes, terms = posterior.scales, posterior.nodes, posterior.terms
    # The floor keeps the threshold finite when the data say next to nothing.
    weight = jnp.maximum(curvature.node_weights.mean() / nodes, 1e-2 / jnp.square(scales.slab))

    knot = jnp.arange(_KNOTS)
    smoothed = jnp.exp(-2.0 * jnp.square(knot[:, None] - knot)) @ curvature.profiles
    generic = jnp.append(curvature.node_weights / nodes, weight / 2)
    profiles = (smoothed[:, :-1] + 0.05 * generic) / (smoothed[:, -1:] + 0.05)

    precision = scales.prior_root.T @ scales.prior_root
    size = len(curvature.hessian)
    hessian = curvature.hessian + jnp.pad(precision, (0, size - terms))
    hessian += jnp.diag(0.5 * (jnp.arange(size) >= terms))
    return Metric(
        weight=weight,
        threshold=jnp.sqrt(nodes / weight),
        profiles=profiles,
        root=_inverse_root(hessian),
        node_weights=curvature.node_weights if posterior.node_effects else None,
        node_coupling=curvature.node_coupling,
        centre=curvature.centre,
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
    """Eigenvalues, coefficients, the family's parameters, and the node scale if there is one."""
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
    move_effects = _effect_coordinates(posterior, metric, point, level)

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


def _effect_coordinates(
    posterior: Posterior, metric: Metric, point: Point, level: Array
) -> Callable[[Point, Array | None, Array], tuple[Point, Array]]:
    """Measure node effects from their conditional mean, in conditional standard deviations.

    This is the non-centred form where their scale is small and the centred form where it is
    large, so there is no funnel, and coefficients of node terms move without resistance.
    """
    if point.node_effects is None or point.log_node_scale is None:
        return lambda moved, *_: (moved, jnp.zeros(()))
    information, coupling, centre = metric.node_weights, metric.node_coupling, metric.centre
    assert information is not None and coupling is not None and centre is not None  # noqa: PT018
    nodes, tilt = posterior.nodes, _tilt(posterior, information)
    is_intercept = jnp.arange(posterior.terms) < int(posterior.intercept)
    # The scale is sinh(angle) times this, which makes its curvature nearly constant. It may
    # pass through zero: the density is symmetric in its sign.
    resolution = jax.lax.rsqrt(information.mean() + 1 / jnp.square(posterior.scales.node))

    def conditional(coefficients: Array, scale: Array) -> tuple[Array, Array]:
        spread = scale * jax.lax.rsqrt(1 + scale * scale * information)
        return -spread * spread * ((coefficients - centre) @ coupling), spread

    start_scale = jnp.exp(point.log_node_scale)
    mean, spread = conditional(point.coefficients, start_scale)
    start = (point.node_effects + level * start_scale / nodes**0.5 - mean) / spread
    start_angle, start_tilt = jnp.arcsinh(start_scale / resolution), tilt @ point.node_effects

    def move(moved: Point, displacement: Array | None, rest: Array) -> tuple[Point, Array]:
        angle = start_angle + rest[0] / nodes**0.5
        scale = resolution * jnp.sinh(angle)
        mean, spread = conditional(moved.coefficients, scale)
        raw = mean + spread * (start + displacement)
        effects, log_scale = raw - raw.mean(), jnp.log(jnp.abs(scale))
        # The intercept undoes the shift that well-measured nodes would get from the centring.
        coefficients = moved.coefficients - 2 * is_intercept * (tilt @ effects - start_tilt)
        moved = moved._replace(
            coefficients=coefficients, node_effects=effects, log_node_scale=log_scale
        )
        log_level = -0.5 * nodes * jnp.square(raw.mean() / scale) - log_scale
        log_jacobian = jnp.log(jnp.abs(spread)).sum() - jnp.log(jnp.abs(jnp.tanh(angle)))
        return moved, log_level + log_jacobian

    return move
