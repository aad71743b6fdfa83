"""The prior that ties layers together, for one network.

Its `frames` have shape (frame, rank, node): the shared mean vectors, if there are any, and then
each layer's. Frame 0 is uniform, and a link joins every other frame to its parent. A model of
dimension K has exactly K vectors in each frame, so inactive slots count for nothing.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.effects import by_node, side_sums
from glnem_jax.model.langevin.normaliser import log_normaliser_deficit, log_normaliser_of_squares
from glnem_jax.model.layers.hierarchies import Hierarchy
from glnem_jax.model.special import LOG_TWO_PI, AnyArray, namespace
from glnem_jax.model.specification import Data, Model, Prior
from glnem_jax.model.structures import Structure


class LayerPoint(NamedTuple):
    """The parameters that layers add, beside their frames."""

    weights: Array
    """(layer, rank): z, the eigenvalues over their dimension's scale."""
    concentration: Array
    """(rank, side)."""
    step: Array | None
    """The standard deviation of a step of z's random walk."""
    feedback: Array | None


class Pooling(eqx.Module):
    """A hierarchy bound to a network by `bind_pooling`."""

    hierarchy: Hierarchy
    structure: Structure
    prior: Prior
    lags: Array | None
    """With feedback, (time, node, node): the outcomes of the time before."""
    feedback_scale: Array | None
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def layers(self) -> int:
        return self.shape[0]

    @property
    def frames(self) -> int:
        return self.layers + (not self.hierarchy.is_chain)

    @property
    def sides(self) -> tuple[int, ...]:
        return self.structure.sides(self.shape[1:])

    @property
    def present(self) -> np.ndarray:
        """(frame, node): which nodes are not padding."""
        rows = np.array([self.shape[1], *self.hierarchy.rows(self.shape)][-self.frames :])
        node = np.arange(sum(self.sides))
        return (node < rows[:, None]) | (node >= self.shape[1])

    @property
    def room(self) -> np.ndarray:
        """(frame, side): the dimension of the space that the vectors are in."""
        counts = [side.sum(1) for side in self.structure.split(self.present)]
        return np.stack(counts, 1) - self.structure.centred

    @property
    def is_learned(self) -> np.ndarray:
        """Which sides' concentrations are not fixed."""
        fixed = self.hierarchy.fixed_concentrations(len(self.sides))
        return np.array([value is None for value in fixed])

    def concentration(self, learned: Array | float) -> Array:
        """Return concentrations from multiples of n, with fixed sides at their fixed values."""
        fixed = [value or 0.0 for value in self.hierarchy.fixed_concentrations(len(self.sides))]
        return jnp.where(self.is_learned, learned, np.array(fixed)) * np.array(self.sides)

    def parents(self, frames: Array) -> Array:
        if self.hierarchy.is_chain:
            return frames[:-1]
        return jnp.broadcast_to(frames[0], frames[1:].shape)

    def link_lags(self) -> Array | None:
        return None if self.lags is None else self.lags[1:]

    def means(self, parents: Array, layers: LayerPoint, lags: Array | None) -> Array:
        """Return the Langevin parameter M, transposed, for the children of `parents`."""
        means = by_node(self.structure, layers.concentration, parents) * parents
        if lags is None or layers.feedback is None:
            return means
        return means + layers.feedback * self.neighbours(parents, lags)

    def neighbours(self, parents: Array, lags: Array) -> Array:
        """Return Y U, centred and transposed."""
        # Senders follow those they sent to, and receivers those they received from.
        sides = zip(self.structure.split(parents), (lags.swapaxes(-1, -2), lags), strict=False)
        return self.structure.centre(jnp.concatenate([side @ ties for side, ties in sides], -1))

    def mean_squares(self, parents: Array, layers: LayerPoint, lags: Array | None) -> Array:
        """Return the squared length of each vector of `means`, with a last axis for the sides."""
        if lags is None:
            return jnp.square(layers.concentration)
        return side_sums(self.structure, jnp.square(self.means(parents, layers, lags)))

    def log_links(self, frames: Array, layers: LayerPoint, active: Array) -> Array:
        """Return each link's log density, relative to the uniform distribution."""
        parents, children, split = self.parents(frames), frames[1:], self.structure.split
        total, rooms = jnp.zeros(len(children)), self.room[0].tolist()
        if not len(active):
            return total
        if self.lags is not None:
            means = self.means(parents, layers, self.link_lags()) * active[:, None]
            for side, room in zip(split(means), rooms, strict=True):
                # Inactive slots get negative values, which sort first.
                squares = jnp.linalg.eigvalsh(side @ side.swapaxes(1, 2) - jnp.diag(1.0 * ~active))
                counted = jnp.arange(len(active)) >= (~active).sum()
                total -= jax.vmap(log_normaliser_of_squares, (0, None, None))(
                    jnp.maximum(squares, 0), room, counted
                )
            return total + (means * children).sum((1, 2))
        # Written with distances, this stays accurate however large a concentration is.
        distances = side_sums(self.structure, jnp.square(children - parents))
        total -= 0.5 * (distances * layers.concentration * active[:, None]).sum((1, 2))
        for side, fixed in enumerate(self.hierarchy.fixed_concentrations(len(rooms))):
            if fixed != 0:
                squares = jnp.square(layers.concentration[:, side]) + 1e-20
                total -= log_normaliser_deficit(squares, rooms[side], active)
        return total

    def log_weights(self, layers: LayerPoint, active: Array) -> Array:
        """Return the log density of each layer's weights, given those before it."""
        weights, scale = layers.weights, jnp.ones((self.layers, 1))
        if layers.step is not None:
            weights = jnp.diff(weights, axis=0, prepend=0)
            scale = scale.at[1:].set(layers.step)
        return ((-0.5 * (jnp.square(weights / scale) + LOG_TWO_PI) - jnp.log(scale)) * active).sum(
            1
        )

    def log_prior(self, frames: Array, layers: LayerPoint, active: Array) -> Array:
        """Return the log density of the frames and of everything in `layers`."""
        scale = self.prior.concentration_scale * np.array(self.sides)
        counted = active[:, None] & self.is_learned
        total = _log_half_normal(layers.concentration, scale).sum(where=counted)
        if layers.step is not None:
            total += _log_half_normal(layers.step, self.prior.step_scale)
        if layers.feedback is not None:
            total += _log_half_normal(layers.feedback, self.feedback_scale) - math.log(2)
        return (
            total
            + self.log_links(frames, layers, active).sum()
            + self.log_weights(layers, active).sum()
        )

    def draw_slots(self, weights: Array, concentration: Array, layers: LayerPoint) -> LayerPoint:
        """Turn standard normal noise into weights and concentrations drawn from their prior."""
        if layers.step is not None:
            weights = weights.at[1:].multiply(layers.step).cumsum(0)
        concentration = self.concentration(self.prior.concentration_scale * jnp.abs(concentration))
        return layers._replace(weights=weights, concentration=concentration)


def _log_half_normal(value: Array, scale: AnyArray) -> Array:
    return -0.5 * (jnp.square(value / scale) + LOG_TWO_PI) - jnp.log(scale / 2)


def lagged(structure: Structure, outcome: AnyArray) -> AnyArray:
    """Return each time's previous outcomes, with zeros at the first time and where no pair is."""
    xp = namespace(outcome)
    is_cell = ~xp.isnan(structure.complete(xp.zeros(outcome.shape[1:])))
    earlier = xp.where(is_cell, structure.complete(xp.asarray(outcome[:-1], float)), 0)
    if xp is np and np.isnan(earlier).any():
        raise ValueError(
            "Feedback and persistence need every pair observed at every time but the last, and "
            f"{np.isnan(earlier).sum()} cells are not. Fit without them, or keep only the nodes "
            "and times that are complete."
        )
    return xp.concatenate([xp.zeros((1, *outcome.shape[1:])), earlier])


def with_persistence(model: Model, data: Data) -> Data:
    """Return the data with the previous outcomes as a last covariate, if the model has it.

    The first time has no past, so it is conditioned on: its outcomes leave the likelihood.
    """
    if model.hierarchy is None or not model.hierarchy.persistence:
        return data
    xp, lags = namespace(data), lagged(model.structure, data.outcome)[None]
    if data.covariates is not None:
        lags = xp.concatenate([data.covariates, lags])
    is_first = xp.arange(len(data.outcome))[:, None, None] == 0
    return Data(xp.where(is_first, xp.nan, data.outcome), lags, data.offset)


def bind_pooling(model: Model, outcome: AnyArray) -> Pooling:
    """Bind a model's hierarchy to outcomes of shape (layer, row, column)."""
    assert model.hierarchy is not None
    xp, prior = namespace(outcome), model.prior
    lags = scale = None
    if model.hierarchy.feedback:
        lags = lagged(model.structure, outcome)
        norms = xp.linalg.norm(xp.nan_to_num(lags[1:]), 2, (1, 2))
        typical = xp.where(norms.mean() > 0, norms.mean(), 1.0)
        scale = prior.concentration_scale * outcome.shape[1] / typical
        scale = xp.asarray(prior.feedback_scale or scale, float)
    return Pooling(model.hierarchy, model.structure, prior, lags, scale, outcome.shape)
