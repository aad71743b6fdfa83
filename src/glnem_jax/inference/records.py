"""Draws: packed into rows while sampling, and unpacked into the data's own units."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.effects import scale_shape
from glnem_jax.model.families import Values
from glnem_jax.model.layers.pooling import LayerPoint
from glnem_jax.model.posterior import Point, Posterior
from glnem_jax.model.special import AnyArray, namespace
from glnem_jax.model.specification import LayerParameters, Parameters


class Draws(eqx.Module):
    """Posterior draws. Every array has a `draw` axis, after any axes of chains or replicates.

    Attributes
    ----------
    parameters
        Dimensions are in no particular order, and their signs are arbitrary.
    log_likelihood
        Summed over the observed pairs.
    statistics
        `acceptance_rate`, `step_size`, and, counted since the previous draw, `iterations`,
        `n_steps` (gradient evaluations) and whether any was `diverging`. `rounding_error`
        estimates the error in the accept step; above 0.03, use float64.
    two_sided
        Whether the eigenvalues are singular values, and arrays over nodes have two sides.
    """

    parameters: Parameters
    log_likelihood: Array
    statistics: dict[str, Array]
    two_sided: bool = eqx.field(default=False, static=True)

    @property
    def dimension(self) -> Array:
        """The number of active dimensions, K."""
        layers = self.parameters.layers
        return ((self.parameters.eigenvalues if layers is None else layers.scales) != 0).sum(-1)


class Record(NamedTuple):
    point: Point
    family: Values
    log_likelihood: Array
    acceptance_rate: Array
    step_size: Array
    counts: Array


def _layout(posterior: Posterior) -> Record:
    def shaped(*shape: int) -> AnyArray:
        return np.empty(shape)

    slots, nodes, family = posterior.slots, posterior.nodes, posterior.family
    effects: tuple[AnyArray, ...] = (None, None, None)
    if posterior.node_effects:
        correlation = shaped() if posterior.structure.paired_sides else None
        effects = shaped(nodes), shaped(*scale_shape(posterior.structure)), correlation
    latent = shaped(slots), shaped(slots, nodes)
    point = Point(shaped(posterior.terms), *latent, shaped(family.size), *effects)
    if (pooling := posterior.pooling) is not None:
        layers = LayerPoint(
            shaped(pooling.layers, slots),
            shaped(slots, len(pooling.sides)),
            shaped() if pooling.hierarchy.is_chain else None,
            shaped() if pooling.hierarchy.feedback else None,
        )
        point = point._replace(vectors=shaped(pooling.frames, slots, nodes), layers=layers)
    values = {parameter.name: shaped(*parameter.shape) for parameter in family.parameters}
    return Record(point, values, shaped(), shaped(), shaped(), shaped(4))


def record_size(posterior: Posterior) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(_layout(posterior)))


def pack(record: Record) -> Array:
    """Flatten a record, so that storing it is one operation."""
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(record)])


def unpack(rows: AnyArray, posterior: Posterior, constant: AnyArray, rounding: AnyArray) -> Draws:
    """Turn packed records, with any leading axes, into draws."""
    xp = namespace(rows)
    leaves, tree = jax.tree.flatten(_layout(posterior))
    pieces = xp.split(rows, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1], -1)
    lead = rows.shape[:-1]
    record = jax.tree.unflatten(
        tree, [p.reshape(lead + x.shape) for p, x in zip(pieces, leaves, strict=True)]
    )
    point, counts = record.point, record.counts
    layers = None
    if posterior.pooling is None:
        vectors, eigenvalues = posterior.structure.canonical(point.vectors, point.eigenvalues)
    else:
        weights, concentration, step, feedback = point.layers
        vectors = point.vectors[..., -posterior.pooling.layers :, :, :]
        eigenvalues = point.eigenvalues[..., None, :] * weights
        mean = None if posterior.pooling.hierarchy.is_chain else point.vectors[..., 0, :, :]
        layers = LayerParameters(xp.abs(point.eigenvalues), concentration, mean, step, feedback)
    parameters = Parameters(
        beta=(point.coefficients[..., None, :] * posterior.scales.to_beta).sum(-1),
        eigenvalues=eigenvalues,
        vectors=vectors,
        family=record.family,
        node_effects=point.node_effects,
        node_scale=jax.tree.map(xp.exp, point.log_node_scale),
        node_correlation=jax.tree.map(xp.tanh, point.node_correlation),
        layers=layers,
    )
    statistics = {
        "acceptance_rate": record.acceptance_rate,
        "step_size": record.step_size,
        "iterations": counts[..., 0].astype("int32"),
        "n_steps": counts[..., 1].astype("int32"),
        "diverging": counts[..., 2] > 0,
        "rounding_error": xp.broadcast_to(rounding, lead),
    }
    log_likelihood = record.log_likelihood.astype(float) + constant
    return Draws(parameters, log_likelihood, statistics, posterior.structure.two_sided)
