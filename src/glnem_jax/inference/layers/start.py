"""Lining up the layers' separate fits, so that a slot means the same dimension in all of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.effects import by_node, side_sums
from glnem_jax.model.layers.pooling import LayerPoint
from glnem_jax.model.posterior import Point, Posterior

_MEMORY = 0.3


def join_layers(point: Point, noise: Array, posterior: Posterior) -> Point:
    """Return a layered point, given each layer's own dimensions with the strongest first."""
    pooling, structure, slots = posterior.pooling, posterior.structure, posterior.slots
    assert pooling is not None
    is_chain, slot = pooling.hierarchy.is_chain, jnp.arange(slots)
    concentration = pooling.concentration(jnp.full((slots, 1), 2.0))
    layers = LayerPoint(
        point.eigenvalues,
        concentration,
        jnp.full((), pooling.prior.step_scale) if is_chain else None,
        jnp.zeros(()) if pooling.hierarchy.feedback else None,
    )
    if not slots:
        frames = jnp.zeros((pooling.frames, 0, posterior.nodes))
        return point._replace(eigenvalues=jnp.zeros(0), vectors=frames, layers=layers)

    def add_layer(before: tuple[Array, Array], layer: tuple[Array, Array]) -> tuple[Any, Array]:
        (reference, last_values), (vectors, values) = before, layer
        known = structure.split(reference)[-1]
        known *= jax.lax.rsqrt(jnp.square(known).sum(1, keepdims=True))
        # A vector that resembles none takes the first free slot, so that strong ones share slots.
        score = jnp.square(structure.split(vectors)[-1] @ known.T) - 0.2 * slot / (slot + 2)
        score += 0.5 * is_chain * jnp.outer(values, last_values)
        # Slots that only pad a fixed rank are switched off, so they must get the weakest vectors.
        score += 2 * ((slot < posterior.rank) == (slot[:, None] < posterior.rank))

        def claim(taken: Array, score: Array) -> tuple[Array, Array]:
            choice = slot == jnp.where(taken, -jnp.inf, score).argmax()
            return taken | choice, 1.0 * choice

        order = jax.lax.scan(claim, slot < 0, score)[1].T
        vectors = order @ vectors
        signs = jnp.where(side_sums(structure, vectors * reference) < 0, -1, 1)
        vectors *= by_node(structure, signs, vectors)
        values = order @ values
        # Over time vectors drift away, so the distant past is no guide.
        reference = (_MEMORY if is_chain else 1) * reference + jnp.square(values)[:, None] * vectors
        return (reference, values), vectors

    sizes = point.eigenvalues / jnp.abs(point.eigenvalues).max()
    blank = 1e-6 * noise[:slots], jnp.zeros(slots)
    (reference, _), vectors = jax.lax.scan(add_layer, blank, (point.vectors, sizes))
    mean = structure.orthonormalise(
        reference * jax.lax.rsqrt(jnp.square(reference).sum(1, keepdims=True))
        + 1e-3 * noise[:slots]
    )
    # This matters only where a concentration is fixed very high.
    vectors += by_node(structure, 2e-3 * concentration / np.array(pooling.sides), mean) * mean
    frames = vectors if is_chain else jnp.concatenate([mean[None], vectors])
    frames = jax.vmap(structure.orthonormalise)(frames * pooling.present[:, None])
    vectors = frames[-pooling.layers :]
    term = structure.interaction(point.vectors, point.eigenvalues)
    sides = structure.split(vectors)
    values = ((sides[0] @ term) * sides[-1]).sum(-1)
    scales = jnp.sqrt(jnp.square(values).mean(0)) + 1e-3 * posterior.scales.eta_unit
    return point._replace(
        eigenvalues=jnp.where(slot < posterior.rank, scales, 0),
        vectors=frames,
        layers=layers._replace(weights=values / scales),
    )
