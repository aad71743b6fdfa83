"""An over-fitted starting point, with every dimension on.

Spare dimensions die quickly, but a strong one that the start missed is almost never born.
"""

import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from glnem_jax.inference.layers.start import join_layers
from glnem_jax.model import effects
from glnem_jax.model.posterior import Point, Posterior, Sums

_STEPS = 300


def start_point(noise: Array, posterior: Posterior, steps: int = _STEPS) -> Point:
    """Fit the latent term by Adam from standard normal `noise` of shape (2 slots, node).

    The term is written W' S W, with as many +1 as -1 in S. A ridge on W is then a nuclear norm
    on the term, which has no local minima: every dimension that stands out is found, whatever
    its sign.
    """
    slots, nodes, scales = posterior.slots, posterior.nodes, posterior.scales
    unit, structure = scales.eta_unit, posterior.structure
    signs = unit * jnp.where(jnp.arange(2 * slots) < slots, 1, -1)
    shape = (*posterior.layer_shape, 2 * slots, nodes)
    # Starting wide of the data is safer than starting narrow.
    family = posterior.family.start(scales.outcome_unit / scales.prior_unit)
    terms, size = posterior.terms, len(family)
    has_effects, scale_shape = posterior.node_effects, effects.scale_shape(structure)
    sides = posterior.sides
    noise_norm = (math.sqrt(sides[0]) + math.sqrt(sides[-1])) / len(sides)

    def point_at(flat: Array) -> Point:
        coefficients, free, factors = jnp.split(flat, [terms, terms + size])
        factors = structure.centre(factors.reshape(-1, nodes))
        return Point(
            coefficients=posterior.is_intercept * scales.first_intercept + unit * coefficients,
            eigenvalues=signs,
            vectors=factors[: len(factors) - has_effects].reshape(shape),
            family=family + free,
            node_effects=unit * factors[-1] if has_effects else None,
            log_node_scale=jnp.full(scale_shape, jnp.log(scales.node)) if has_effects else None,
            node_correlation=jnp.zeros(()) if has_effects and structure.paired_sides else None,
        )

    def misfit(part: Posterior, point: Point, _: None) -> Sums:
        residuals, family_score = part.scores(part.predictor(point), point.family)
        by_node, totals = part.pull_back(point, residuals, family_score).sums()
        # An undirected grid halves each pair's residual, and holds it twice. A tile does neither.
        share = 0.5 if part.structure.two_sided and not structure.two_sided else 1.0
        return by_node, (totals, share * jnp.square(residuals).sum((-2, -1), keepdims=True))

    def loss(flat: Array, step: Array) -> Array:
        point = point_at(flat)
        fixed = jax.lax.stop_gradient(point)
        by_node, (totals, squares) = posterior.at_turn(step).over_pairs(misfit, fixed)
        gradient = Point.from_sums((by_node, totals))._replace(eigenvalues=0 * signs)
        linear = sum(jax.tree.leaves(jax.tree.map(lambda g, x: jnp.sum(g * x), gradient, point)))
        # A little under the largest eigenvalue that noise of this size would have.
        spread = jnp.sqrt(squares / float(sides[0] * sides[-1]) + 1e-30)
        ridge = 0.6 * unit * noise_norm * spread + unit / scales.slab
        prior = posterior.log_prior(point._replace(eigenvalues=jnp.zeros(0)))
        return jnp.sum(ridge * jnp.square(point.vectors)) - linear - prior

    optimiser = optax.adam(optax.cosine_decay_schedule(0.15, steps), b2=0.95)

    def descend(step: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        flat, moments = carry
        gradient = jnp.clip(jnp.nan_to_num(jax.grad(loss)(flat, step)), -1e18, 1e18)
        update, moments = optimiser.update(gradient, moments)
        return flat + update, moments

    flat = jnp.pad(
        0.05 * jnp.broadcast_to(noise, shape).ravel(), (terms + size, nodes * has_effects)
    )
    point = point_at(jax.lax.fori_loop(0, steps, descend, (flat, optimiser.init(flat)))[0])
    # With few informative pairs the fit can pass through them all, and leave a noise scale so
    # small that no chain climbs out.
    informative = posterior.total(
        lambda part: part.observed(1.0 * (part.data.outcome != 0)).sum(), point
    )
    depth = 1 + 2 * informative / (math.prod(shape) / 2 + nodes * has_effects + terms + 1)
    point = point._replace(family=jnp.maximum(point.family, family - depth))
    if point.node_effects is not None:
        squares = effects.side_sums(structure, jnp.square(point.node_effects))
        spread = jnp.sqrt(squares / jnp.array(sides)).reshape(scale_shape)
        point = point._replace(log_node_scale=jnp.log(spread + 0.01 * unit))

    def strongest(factors: Array) -> tuple[Array, Array]:
        if not slots:
            return factors, jnp.zeros(0)
        # The jitter keeps apart the vectors that the ridge has shrunk to nothing.
        vectors, values = structure.decompose(factors + 0.02 * noise, signs)
        order = jax.lax.top_k(jnp.abs(values), slots)[1]
        return structure.orthonormalise(vectors[order] + 1e-3 * noise[:slots]), values[order]

    vectors, values = (jax.vmap(strongest) if posterior.layer_shape else strongest)(point.vectors)
    if posterior.layer_shape:
        return join_layers(point._replace(eigenvalues=values, vectors=vectors), noise, posterior)
    values = jnp.where(jnp.arange(slots) < posterior.rank, values, 0)
    return point._replace(eigenvalues=values, vectors=vectors)
