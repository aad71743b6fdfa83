"""Moves of a layered model that HMC cannot make: births, sign flips and swaps.

A layer's likelihood ignores the signs and the order of its vectors, but their Langevin prior does
not. A layer that is out of line with the others looks healthy and lowers the concentrations.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from glnem_jax.inference.layers.frames import precision
from glnem_jax.inference.noise import Normal, Uniform
from glnem_jax.model import stiefel
from glnem_jax.model.effects import by_node, side_sums
from glnem_jax.model.layers.pooling import Pooling
from glnem_jax.model.posterior import Point, Posterior


def birth_noise(posterior: Posterior) -> tuple[Normal, ...]:
    pooling, slots = posterior.pooling, posterior.slots
    assert pooling is not None
    shapes = (pooling.frames, slots, posterior.nodes), (pooling.layers, slots)
    return *map(Normal, shapes), Normal((slots, len(pooling.sides)))


def birth(noise: Any, point: Point, is_chosen: Array, posterior: Posterior) -> tuple[Point, Array]:
    """Fill the chosen slot if it is inactive. Also return the log of its prior over its proposal.

    Weights and concentrations come from their prior. Each frame's vector comes from a spherical
    Cauchy distribution, which resembles its prior, and has a density and an exact draw.
    """
    pooling, layers, structure = posterior.pooling, point.layers, posterior.structure
    assert pooling is not None and layers is not None  # noqa: PT018
    others = (point.eigenvalues != 0) & ~is_chosen
    is_new, pick = is_chosen & (point.eigenvalues == 0), is_chosen.astype(float)
    fresh = pooling.draw_slots(noise[1], noise[2], layers)
    layers = layers._replace(
        weights=jnp.where(is_new, fresh.weights, layers.weights),
        concentration=jnp.where(is_new[:, None], fresh.concentration, layers.concentration),
    )
    chosen = layers._replace(concentration=(pick @ layers.concentration)[None])

    def next_frame(parent: Array, own: tuple[Any, ...]) -> tuple[Array, tuple[Array, Array]]:
        index, frame, normal, room, lag = own
        taken = frame * others[:, None]
        mean = pooling.means(parent[None], chosen, lag)[0] * (index > 0)
        mean = structure.per_side(
            lambda x, rows: stiefel.residual(x, rows, structure.centred), mean, taken
        )
        dimension = room - others.sum()
        nu = precision(side_sums(structure, mean * mean), dimension)
        sine = jnp.sqrt(dimension / nu)
        centre, gap = mean / by_node(structure, nu * (1 + sine), mean), 2 * sine / (1 + sine)
        shifted = structure.new_vector(normal, taken) + centre
        factor = gap / side_sums(structure, shifted * shifted)
        vector = jnp.where(
            is_new.any(), centre + by_node(structure, factor, mean) * shifted, pick @ frame
        )
        log_density = (dimension - 1) * jnp.log(
            gap / side_sums(structure, jnp.square(vector - centre))
        )
        return jnp.where(pooling.hierarchy.is_chain | (index == 0), vector, parent), (
            vector,
            log_density,
        )

    normals = (pick @ noise[0]) * pooling.present
    own = jnp.arange(pooling.frames), point.vectors, normals, 1.0 * pooling.room, pooling.lags
    vectors, log_proposal = jax.lax.scan(next_frame, jnp.zeros(posterior.nodes), own)[1]
    frames = jnp.where(is_new[:, None], vectors[:, None], point.vectors)
    both = jnp.stack([others | is_chosen, others])
    present, absent = jax.vmap(pooling.log_links, (None, None, 0))(frames, layers, both)
    return point._replace(vectors=frames, layers=layers), (
        present - absent
    ).sum() - log_proposal.sum()


class RealignNoise(NamedTuple):
    pairs: Any
    first: Any
    accept: Any
    signs: Any


def realign_noise(posterior: Posterior) -> RealignNoise:
    assert posterior.pooling is not None
    links, slots = posterior.pooling.frames - 1, posterior.slots
    return RealignNoise(
        Uniform((links, slots)), Uniform(), Uniform((links,)), Uniform((links, slots))
    )


def realign(noise: RealignNoise, point: Point, posterior: Posterior) -> Point:
    """Offer a swap of two dimensions, with the signs summed out, and then redraw the signs.

    Exchangeable layers each make their own move. In a time series a move applies to every time
    from some point on, as moving one time alone would break two links.
    """
    pooling = posterior.pooling
    assert pooling is not None
    if not posterior.slots:
        return point
    if posterior.slots > 1:
        point = _swap(noise, point, pooling)
    assert point.layers is not None
    options, gains = _sign_gains(point, pooling)
    cumulative = jax.nn.softmax(gains).cumsum(-1)[..., :-1]
    signs = jnp.asarray(options)[(noise.signs[..., None] > cumulative).sum(-1)]
    signs = jnp.concatenate([jnp.ones_like(signs[:1]), signs])
    if pooling.hierarchy.is_chain:
        signs = signs.cumprod(0)
    weights = point.layers.weights * (signs[..., 0] * signs[..., -1])[-pooling.layers :]
    return point._replace(
        vectors=point.vectors * by_node(pooling.structure, signs, point.vectors),
        layers=point.layers._replace(weights=weights),
    )


def _sign_gains(point: Point, pooling: Pooling) -> tuple[np.ndarray, Array]:
    """Return each choice of a sign for each side, and its (link, rank) gain in log density."""
    layers, frames = point.layers, point.vectors
    assert layers is not None
    options = np.array([*itertools.product((1.0, -1.0), repeat=len(pooling.sides))], np.float32)
    means = pooling.means(pooling.parents(frames), layers, pooling.link_lags())
    gains = side_sums(pooling.structure, means * frames[1:]) @ (options - 1).T
    if layers.step is not None:
        # Flipping one side alone flips the eigenvalue.
        agreement = layers.weights[1:] * layers.weights[:-1] / jnp.square(layers.step)
        gains += agreement[..., None] * (options[:, 0] * options[:, -1] - 1)
    return options, gains * (point.eigenvalues != 0)[:, None]


def _swap(noise: RealignNoise, point: Point, pooling: Pooling) -> Point:
    layers, active, links = point.layers, point.eigenvalues != 0, len(noise.accept)
    assert layers is not None
    is_chain, scales = pooling.hierarchy.is_chain, jnp.where(active, point.eigenvalues, 1)
    slot, priority = (
        jnp.arange(len(active)),
        (noise.pairs[:1] if is_chain else noise.pairs) * active,
    )
    first = slot == priority.argmax(1, keepdims=True)
    second = slot == jnp.where(first, -1, priority).argmax(1, keepdims=True)
    difference = (1.0 * first - second) * (active.sum() > 1)
    is_offered = (jnp.arange(links) >= jnp.floor(noise.first * links)) | (not is_chain)

    def swapped(is_moved: Array) -> Point:
        between = jnp.pad(difference * is_moved[:, None], ((1, 0), (0, 0)))
        order = jnp.eye(len(active)) - between[:, :, None] * between[:, None]
        weights = (
            order[-pooling.layers :] * (scales / scales[:, None]) * layers.weights[:, None]
        ).sum(-1)
        return point._replace(
            vectors=order @ point.vectors, layers=layers._replace(weights=weights)
        )

    def log_links(is_moved: Array) -> Array:
        moved = swapped(is_moved)
        assert moved.layers is not None
        total = pooling.log_links(moved.vectors, moved.layers, active)
        total += pooling.log_weights(moved.layers, active)[-links:]
        return total + logsumexp(_sign_gains(moved, pooling)[1], -1).sum(-1)

    after, before = jax.vmap(log_links)(jnp.stack([is_offered, jnp.zeros_like(is_offered)]))
    gain, uniform = after - before, noise.accept
    if is_chain:
        gain, uniform = gain.sum(), uniform[0]
    return swapped(is_offered & (jnp.log(uniform) < gain))
