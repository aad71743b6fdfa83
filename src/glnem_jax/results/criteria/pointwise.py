"""The log density of each pair under each draw, and its summaries over the draws."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glnem_jax import machine
from glnem_jax.data import Pairs
from glnem_jax.inference.run import select
from glnem_jax.model.families import Family
from glnem_jax.model.specification import Parameters
from glnem_jax.results.criteria.normalisers import normaliser_of
from glnem_jax.results.predictor import chunks, evenly, family_of, flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_MOST_DENSITIES = 10**8
_FEWEST_DRAWS = 200


class Moments(NamedTuple):
    """Summaries over draws of each pair's log density."""

    predictive: np.ndarray
    """The log of the mean density."""
    mean: np.ndarray
    variance: np.ndarray
    draws: int
    """How many draws were used."""


def observed_pairs(fit: Fit) -> Pairs:
    """Return the pairs that are in the likelihood."""
    return fit.design.pairs.take(~np.isnan(fit.design.pairs.outcome))


def log_densities(
    family: Family, parameters: Parameters, pairs: Pairs
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield rows of observed `pairs` with their (draw, row) log densities, a chunk at a time."""
    normaliser = normaliser_of(family_of(family, pairs), parameters.family, pairs.outcome)
    for chunk in chunks(family, parameters, pairs):
        yield chunk.rows, chunk.kernel(pairs.outcome[chunk.rows]) + normaliser(chunk.rows)


def moments(fit: Fit, pairs: Pairs) -> Moments:
    """Summarise the log densities of `pairs`, thinning the draws if draws x pairs exceeds 10^8."""
    parameters = flatten(fit.draws, max(_MOST_DENSITIES // len(pairs), _FEWEST_DRAWS))
    used, total = len(parameters.beta), fit.draws.log_likelihood.size
    predictive, mean, variance = np.empty((3, len(pairs)))
    for rows, values in log_densities(fit.model.family, parameters, pairs):
        mean[rows], peak = values.mean(0), values.max(0)
        variance[rows] = _variance(values - mean[rows])
        densities = np.exp(values - peak)
        average = densities.mean(0)
        predictive[rows] = peak + np.log(average)
        if used < total:
            # The log of a mean of S draws falls short by the squared relative spread over 2 S.
            # Adding back the part that thinning causes matches the answer from every draw.
            predictive[rows] += _variance(densities / average - 1) * (1 / used - 1 / total) / 2
    return Moments(predictive, mean, variance, used)


def predictive_density(fit: Fit, pairs: Pairs) -> np.ndarray:
    """Return the log posterior predictive density of each outcome of `pairs`."""
    return moments(fit, pairs).predictive


def log_likelihood(fit: Fit, *, draws: int | None = None) -> np.ndarray:
    """Return the log likelihood of each observed pair, with shape (chain, draw, observed pair).

    Parameters
    ----------
    draws
        Thin each chain evenly to this many draws. The default keeps them all.

    Raises
    ------
    MemoryError
        If the array would take more than half of the memory that is free.
    """
    pairs, (chains, length) = observed_pairs(fit), fit.draws.log_likelihood.shape
    kept = evenly(length, draws)
    per_draw, room = 8 * chains * len(pairs), machine.free_memory() / 2
    if per_draw * len(kept) > room:
        raise MemoryError(
            f"The log likelihood of {len(pairs):,} pairs under {chains * len(kept):,} draws would "
            f"take {per_draw * len(kept) / 1e9:,.1f} GB, and there is room for {room / 1e9:,.1f} "
            f"GB. Pass draws={max(int(room / per_draw), 1)} or fewer, or use criteria(), which "
            "works in chunks."
        )
    parameters = flatten(select(fit.draws, np.s_[:, kept]))
    result = np.empty((chains * len(kept), len(pairs)))
    for rows, values in log_densities(fit.model.family, parameters, pairs):
        result[:, rows] = values
    return result.reshape(chains, len(kept), -1)


def _variance(deviations: np.ndarray) -> np.ndarray:
    return np.einsum("dr,dr->r", deviations, deviations) / max(len(deviations) - 1, 1)
