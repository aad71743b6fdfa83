"""WAIC, DIC, AIC and BIC, all on the deviance scale."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from glnem_jax.data import Pairs
from glnem_jax.results.criteria.pointwise import log_densities, moments, observed_pairs
from glnem_jax.results.predictor import flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit


def criteria(fit: Fit) -> pd.Series:
    """Return the information criteria of a fit. Lower is better for each.

    Returns
    -------
    pandas.Series
        `waic`, its standard error `waic_se` and its effective number of parameters `p_waic`;
        `dic` and `p_dic`; `aic` and `bic`; the `log_likelihood` at the point estimate; and the
        numbers of `parameters`, of observed `pairs`, and of the `draws` behind WAIC.

    Notes
    -----
    The point estimate is the posterior mean of beta, of U Lambda U', of the node effects and of
    the family's parameters. With n nodes and dimension K (its posterior mode, if inferred), AIC
    and BIC count n K + K parameters as Loyal and Chen do, and then the coefficients, the family's
    free parameters, and n - 1 node effects if there are any. In a directed or bipartite network,
    n is the number of rows plus that of columns, and there are n - 2 node effects.

    Each layer or time counts n K + K of its own. That ignores their pooling, so AIC and BIC
    penalise a dimension too much; prefer WAIC or cross-validation there.

    If draws x pairs exceeds 10^8, WAIC's pair-by-pair terms use evenly spaced draws, as many as
    that allows but at least 200, with a correction for the bias of thinning.
    """
    pairs = observed_pairs(fit)
    summary = moments(fit, pairs)
    average = float(np.mean(fit.draws.log_likelihood))
    waic, waic_se = total_with_error(-2 * (summary.predictive - summary.variance))
    if summary.draws < fit.draws.log_likelihood.size:
        # The sampler kept every draw's total, so this part need not carry the noise of thinning.
        waic -= 2 * (average - summary.mean.sum())
    best, count = _log_likelihood_at_mean(fit, pairs), _count_parameters(fit)
    p_dic = 2 * (best - average)
    found = {
        "waic": waic,
        "waic_se": waic_se,
        "p_waic": summary.variance.sum(),
        "dic": -2 * best + 2 * p_dic,
        "p_dic": p_dic,
        "aic": -2 * best + 2 * count,
        "bic": -2 * best + np.log(len(pairs)) * count,
        "log_likelihood": best,
        "parameters": count,
        "pairs": len(pairs),
        "draws": summary.draws,
    }
    return pd.Series(found, dtype=float, name="criteria")


def total_with_error(values: np.ndarray) -> tuple[float, float]:
    """Return the sum of one value for each pair, and its standard error over pairs."""
    return float(values.sum()), float(np.sqrt(len(values) * values.var()))


def _count_parameters(fit: Fit) -> int:
    layout, model = fit.design.network.layout, fit.model
    rank = int(np.bincount(np.ravel(fit.draws.dimension)).argmax())
    effects = layout.n_roles - len(layout.sides) if model.node_effects else 0
    latent = layout.n_layers * (layout.n_roles + 1) * rank
    return latent + len(fit.design.coefficients) + model.family.size + effects


def _log_likelihood_at_mean(fit: Fit, pairs: Pairs) -> float:
    draws = flatten(fit.draws)
    # The mean of U Lambda U' has no low-rank form, so it enters as an offset.
    latent = fit.latent_term().to_numpy().reshape(pairs.layout.grid)[pairs.cells]
    shifted = dataclasses.replace(pairs, offset=pairs.offset + latent)
    rest = dataclasses.replace(
        draws, eigenvalues=draws.eigenvalues[..., :0], vectors=draws.vectors[..., :0, :]
    )
    point = jax.tree.map(lambda leaf: np.mean(leaf, 0, float, keepdims=True), rest)
    return float(sum(values.sum() for _, values in log_densities(fit.model.family, point, shifted)))
