"""The chart of a layered model: a `tree` for the frames, and one for the eigenvalues.

How far each is non-centred must stay fixed along a trajectory, so it is set by anchors: noisy
copies of the eigenvalues and of the logarithms of the hierarchy's scales.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.inference.chart import (
    Chart,
    ChartNoise,
    Displacement,
    mask_momentum,
    request_noise,
    shared_coordinates,
)
from glnem_jax.inference.layers.frames import Expansion, precision
from glnem_jax.inference.layers.tree import Law, Tree, grow_tree
from glnem_jax.inference.metric import ANCHOR_SD, anchor_mean, anchored_curvature
from glnem_jax.inference.noise import Normal
from glnem_jax.inference.state import Metric
from glnem_jax.model.effects import by_node, side_sums
from glnem_jax.model.layers.pooling import LayerPoint, Pooling
from glnem_jax.model.posterior import Point, Posterior


class _Latent(NamedTuple):
    """A value for each of the latent term's scalars."""

    eigenvalues: Any
    scales: Any
    concentration: Any
    step: Any
    feedback: Any


_ANCHOR_SDS = _Latent(ANCHOR_SD, 0.4, 0.5, 0.4, 0.7)


def _shapes(posterior: Posterior) -> _Latent:
    pooling, slots = posterior.pooling, posterior.slots
    assert pooling is not None
    optional = (int(pooling.hierarchy.is_chain),), (int(pooling.hierarchy.feedback),)
    return _Latent((pooling.layers, slots), (slots,), (slots, len(pooling.sides)), *optional)


def chart_noise(posterior: Posterior) -> ChartNoise:
    assert posterior.pooling is not None
    shapes, frames = _shapes(posterior), (posterior.pooling.frames, posterior.slots)
    expansion = Normal((*frames, len(posterior.sides), posterior.slots + 1))
    anchors, scalars = _Latent(*map(Normal, shapes)), sum(map(math.prod, shapes))
    return request_noise(posterior, anchors, expansion, (*frames, posterior.nodes), scalars)


def chart(noise: ChartNoise, point: Point, posterior: Posterior, metric: Metric) -> Chart:
    """Return the chart around a point with layers."""
    pooling, layers, structure = posterior.pooling, point.layers, posterior.structure
    assert pooling is not None and layers is not None  # noqa: PT018
    active, is_chain = point.eigenvalues != 0, pooling.hierarchy.is_chain
    room, sides = pooling.room.astype(np.float32), np.array(pooling.sides, np.float32)
    is_free = jnp.asarray(pooling.present[:, None] & active[:, None])
    # A dimension's scale is sinh(angle) times the least that one layer's data can see.
    resolution = jax.lax.rsqrt(metric.weight * len(sides) / 2 + 1 / posterior.scales.slab**2)

    def anchored(point: Point) -> _Latent:
        assert point.layers is not None
        squares = pooling.mean_squares(
            pooling.parents(point.vectors), point.layers, pooling.link_lags()
        )
        return _Latent(
            anchor_mean(point.eigenvalues * point.layers.weights, metric.threshold),
            0.5 * jnp.log1p(jnp.square(point.eigenvalues / resolution)),
            jnp.log(precision(squares.mean(0) if squares.ndim == 3 else squares, room[0]))
            * active[:, None],
            jnp.log(point.layers.step)[None] if point.layers.step is not None else jnp.zeros(0),
            _log_reach(pooling, point.vectors, squares, active),
        )

    anchors = jax.tree.map(lambda x, sd, e: x + sd * e, anchored(point), _ANCHOR_SDS, noise.anchors)
    nu = jnp.maximum(jnp.exp(anchors.concentration), room[0])
    nu = jnp.where(
        pooling.is_learned, nu, precision(jnp.square(pooling.concentration(0.0)), room[0])
    )
    of_vectors, of_values = anchored_curvature(metric, anchors.eigenvalues)
    of_vectors = jnp.pad(
        of_vectors * np.repeat(sides, pooling.sides), ((1 - is_chain, 0), (0, 0), (0, 0))
    )
    inherited = (1 - room[0] / nu) * (pooling.concentration(1.0) > 0)
    frame_tree = grow_tree(
        of_vectors * is_free,
        by_node(structure, nu, of_vectors),
        by_node(structure, inherited, of_vectors),
        is_chain,
    )
    typical_scale = resolution * jnp.exp(jnp.abs(anchors.scales))
    typical_step = typical_scale * jnp.exp(anchors.step.sum())
    value_tree = grow_tree(of_values, 1 / jnp.square(typical_step), 1.0 * is_chain, is_chain)

    root_scale = by_node(structure, room[0] ** -0.5, of_vectors)
    stiffness = side_sums(structure, frame_tree.information) / sides
    expansion = Expansion.stiffest_first(pooling, stiffness.at[1:].add(nu), active)
    links = room[1:], pooling.link_lags(), pooling.parents(expansion.place)
    free = expansion.draw(point.vectors, layers, noise.expansion)
    white = frame_tree.standardise(free, root_scale, _frame_law(expansion, layers), links)
    scales = jnp.where(active, point.eigenvalues, 1)
    start = _Latent(
        value_tree.standardise(scales * layers.weights, scales, _value_law(scales, layers), None),
        jnp.arcsinh(scales / resolution),
        jnp.arcsinh(2 * layers.concentration / sides),
        *(
            jnp.zeros(0) if x is None else x[None]
            for x in (jax.tree.map(jnp.log, layers.step), layers.feedback)
        ),
    )
    curvature = _curvature(
        posterior, frame_tree, value_tree, nu, typical_scale, anchors.feedback, is_free
    )
    masks = _Latent(active, active, active[:, None] & pooling.is_learned, True, True)
    masks = jax.tree.map(lambda mask, x: jnp.broadcast_to(mask, x.shape), masks, start)
    units = jax.tree.map(lambda mask, c: mask * jax.lax.rsqrt(c), masks, curvature)
    ends = np.cumsum([x.size for x in start])
    move_shared = shared_coordinates(posterior, metric, point, noise.level)

    def locate(displacement: Displacement) -> tuple[Point, Array]:
        *pieces, rest = jnp.split(displacement.scalars, ends)
        at = jax.tree.map(
            lambda x, unit, d: x + unit * d.reshape(x.shape), start, units, _Latent(*pieces)
        )
        scales = resolution * jnp.sinh(at.scales)
        moved = LayerPoint(
            layers.weights,
            pooling.concentration(jnp.abs(jnp.sinh(at.concentration)) / 2),
            jnp.exp(at.step[0]) if len(at.step) else None,
            at.feedback[0] if len(at.feedback) else None,
        )
        values, value_spreads = value_tree.place(
            at.eigenvalues, scales, _value_law(scales, moved), None
        )
        moved = moved._replace(weights=values / scales)
        placed, spreads = frame_tree.place(
            white + displacement.vectors * is_free, root_scale, _frame_law(expansion, moved), links
        )
        placed = jnp.where(is_free, placed, free)
        frames = expansion.orthonormalise(placed)
        found = point._replace(eigenvalues=scales * active, vectors=frames, layers=moved)
        found, log_extras = move_shared(found, rest, displacement.node_effects)

        log_jacobian = (
            jnp.sum(jnp.log(spreads * jax.lax.stop_gradient(first_inverse)) * is_free)
            + jnp.sum(jnp.log(value_spreads / scales) * active)
            + jnp.sum(jnp.log(jnp.cosh(at.scales)) * active)
            + jnp.sum(jnp.log(jnp.cosh(at.concentration)) * masks.concentration)
            + at.step.sum()
        )
        slack = jax.tree.map(
            lambda a, x, sd: jnp.square((a - x) / sd).sum(), anchors, anchored(found), _ANCHOR_SDS
        )
        log_extras += log_jacobian - 0.5 * sum(slack)
        return found, log_extras + expansion.log_density(placed, frames, moved)

    # Relative to these, the many log spreads add up to a small number, which float32 holds well.
    first_inverse = jnp.sqrt(frame_tree.information + by_node(structure, nu, free))
    scalars = jnp.concatenate([mask.ravel() for mask in masks])
    return Chart(point, mask_momentum(noise.momentum, is_free, scalars), locate)


def _frame_law(expansion: Expansion, layers: LayerPoint) -> Law:
    pooling = expansion.pooling

    def law(parent: Array, link: tuple[Array, Array | None, Array]) -> tuple[Array, Array]:
        room, lag, place = link
        # A child follows its parent's frame. The free matrix strays from that by far more than a
        # concentrated child may.
        parent = expansion._replace(place=place[None]).orthonormalise(parent[None])[0]
        nu = precision(pooling.mean_squares(parent, layers, lag), room)
        variance, scale = (
            by_node(pooling.structure, x, parent) for x in (1 / nu, jax.lax.rsqrt(nu))
        )
        return pooling.means(parent, layers, lag) * variance, scale

    return law


def _value_law(scales: Array, layers: LayerPoint) -> Law:
    if (step := layers.step) is None:
        return lambda parent, _: (0 * parent, scales)
    return lambda parent, _: (parent, scales * step)


def _curvature(
    posterior: Posterior,
    frames: Tree,
    values: Tree,
    nu: Array,
    scale: Array,
    reach: Array,
    is_free: Array,
) -> _Latent:
    """Estimate each scalar's curvature, which grows with the values that the data hold still."""
    pooling = posterior.pooling
    assert pooling is not None
    structure, informed = posterior.structure, frames.informed * is_free[1:]
    slab = posterior.slab.log_scale_curvature(scale / posterior.scales.slab)
    held = side_sums(structure, (informed * (1 + informed)).sum(0))
    concentration = held * (2 - pooling.room[0] / nu) / 8 + 0.3 * pooling.layers + 7
    step = jnp.sum(values.informed * (1 + values.informed) * is_free[0, :, -1]) + 9
    feedback = jnp.ones(())
    if (lags := pooling.link_lags()) is not None:
        assert pooling.feedback_scale is not None
        # Feedback moves the nodes that have ties, and their data resist it.
        degrees = structure.node_sums(jnp.square(lags))[:, None] * is_free[1:]
        resisting = 0.05 + jnp.sum(degrees * informed) / (degrees.sum() + 1e-20)
        feedback = jnp.exp(reach[0]) * resisting + 1 / jnp.square(pooling.feedback_scale)
    return _Latent(jnp.ones(()), 2 * pooling.layers + slab + 6, concentration, step, feedback)


def _log_reach(pooling: Pooling, frames: Array, squares: Array, active: Array) -> Array:
    """Return the log of the links' curvature in the feedback, if there is any."""
    if (lags := pooling.link_lags()) is None:
        return jnp.zeros(0)
    assert pooling.feedback_scale is not None
    structure, parents, room = pooling.structure, pooling.parents(frames), pooling.room[0]
    pull, nu = pooling.neighbours(parents, lags), precision(squares, room)
    # A pull along the parent only changes the concentration, which matters far less.
    along = jnp.square(side_sums(structure, pull * parents)) * (1 - room / (2 * nu))
    reach = (side_sums(structure, jnp.square(pull)) - along) / nu * active[:, None]
    return jnp.log(reach.sum() + 1 / jnp.square(pooling.feedback_scale))[None]
