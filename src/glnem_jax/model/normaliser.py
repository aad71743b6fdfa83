"""The sum of a family's normaliser over the pairs, without a pass over the pairs."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.families import Family, Values
from glnem_jax.model.special import AnyArray, namespace

_LANES = 64


class OutcomeTable(eqx.Module):
    """The positive outcomes, listed exactly and summarised by a few weighted points."""

    distinct: Array
    counts: Array
    rows: Array
    """How many rows of `distinct` hold outcomes. The rest pad it to a shape known in advance."""
    points: Array
    weights: Array

    def exact(self, family: Family, values: Values) -> Array:
        """Return partial sums that add up to the normaliser of every pair."""

        def add_row(row: Array, total: Array) -> Array:
            return total + self.counts[row] * family.normaliser(self.distinct[row], values)

        return jax.lax.fori_loop(0, self.rows, add_row, jnp.zeros(_LANES))

    def approximate(self, family: Family, values: Values) -> Array:
        """Return a cheap, differentiable estimate of the sum, fit only to steer a trajectory."""
        return jnp.sum(self.weights * family.normaliser(self.points, values))


def tabulate(outcomes: AnyArray) -> OutcomeTable:
    """Tabulate a vector of outcomes, ignoring zeros and NaN."""
    xp = namespace(outcomes)
    padded = xp.pad(xp.where(outcomes > 0, outcomes, 0), (0, -len(outcomes) % _LANES))
    ordered = -xp.sort(-padded)
    is_new = xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])
    group = xp.cumsum(is_new) - 1
    counts = _group_sums(xp, group, 1.0 * (ordered > 0), len(ordered))
    first = xp.minimum(xp.cumsum(counts.astype(int)) - counts.astype(int), len(ordered) - 1)
    distinct = xp.where(counts > 0, ordered[first], 1.0)

    points, weights = _quadrature(xp, xp.log(distinct), counts)
    return OutcomeTable(
        distinct=distinct.reshape(-1, _LANES),
        counts=counts.reshape(-1, _LANES),
        rows=xp.asarray(-(-(counts > 0).sum() // _LANES), "int32"),
        points=xp.exp(points),
        weights=weights,
    )


def _quadrature(xp: Any, x: Array, counts: Array) -> tuple[Array, Array]:
    """Bin values that start with the largest, and match each bin's moments with two points."""
    # The error grows with the pairs, and so does the time that more bins can hide in.
    length = min(max(math.isqrt(len(x)) // 4, 16), 256)
    low = xp.where(counts > 0, x, x[0]).min()
    share = xp.clip((x - low) / xp.maximum(x[0] - low, 1e-6), 0, 1)
    bins = xp.minimum((share * length).astype(int), length - 1)
    size = _group_sums(xp, bins, counts, length)

    def average(values: Array) -> Array:
        return _group_sums(xp, bins, counts * values, length) / xp.maximum(size, 1)

    mean = xp.where(size > 0, average(x), low)
    variance = average((x - mean[bins]) ** 2) + 1e-12
    lean = average((x - mean[bins]) ** 3) / (2 * variance)
    reach = xp.sqrt(variance + lean**2)
    points = xp.concatenate([mean + lean - reach, mean + lean + reach])
    return points, xp.concatenate([size * (1 + lean / reach), size * (1 - lean / reach)]) / 2


def _group_sums(xp: Any, group: Array, values: Array, length: int) -> Array:
    size = {"length" if xp is jnp else "minlength": length}
    return xp.bincount(group, values, **size)
