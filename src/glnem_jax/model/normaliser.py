"""The sum of a family's normaliser over the pairs, without a pass over the pairs."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.families import Family, Values
from glnem_jax.model.special import namespace

_LANES = 64
_BINS = 16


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


def tabulate(outcomes: Array) -> OutcomeTable:
    """Tabulate a vector of outcomes, ignoring zeros and NaN."""
    xp = namespace(outcomes)
    padded = xp.pad(xp.where(outcomes > 0, outcomes, 0), (0, -len(outcomes) % _LANES))
    ordered = -xp.sort(-padded)
    is_new = xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])
    group = xp.cumsum(is_new) - 1
    counts = _group_sums(xp, group, 1.0 * (ordered > 0), len(ordered))
    first = xp.minimum(xp.cumsum(counts.astype(int)) - counts.astype(int), len(ordered) - 1)
    distinct = xp.where(counts > 0, ordered[first], 1.0)

    # Two points in each bin of log y match the bin's mean and variance.
    log_y = xp.log(distinct)
    low = xp.where(counts > 0, log_y, log_y[0]).min()
    share = xp.clip((log_y - low) / xp.maximum(log_y[0] - low, 1e-6), 0, 1)
    bins = xp.minimum((share * _BINS).astype(int), _BINS - 1)
    size = _group_sums(xp, bins, counts, _BINS)
    mean = _group_sums(xp, bins, counts * log_y, _BINS) / xp.maximum(size, 1)
    squares = _group_sums(xp, bins, counts * xp.square(log_y - mean[bins]), _BINS)
    mean, spread = xp.where(size > 0, mean, low), xp.sqrt(squares / xp.maximum(size, 1))
    return OutcomeTable(
        distinct=distinct.reshape(-1, _LANES),
        counts=counts.reshape(-1, _LANES),
        rows=xp.asarray(-(-(counts > 0).sum() // _LANES), "int32"),
        points=xp.exp(xp.concatenate([mean - spread, mean + spread])),
        weights=xp.concatenate([size, size]) / 2,
    )


def _group_sums(xp: Any, group: Array, values: Array, length: int) -> Array:
    size = {"length" if xp is jnp else "minlength": length}
    return xp.bincount(group, values, **size)
