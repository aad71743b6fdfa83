"""Randomised quantile residuals (Dunn and Smyth 1996)."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from glnem_jax.data import Pairs
from glnem_jax.data.sparse import LARGE, random_pairs
from glnem_jax.inference.run import select
from glnem_jax.model.specification import check_count
from glnem_jax.results.criteria.pointwise import log_densities, observed_pairs
from glnem_jax.results.predictor import chunks, flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_BATCH = 1024  # A distribution function iterates until its slowest row has converged.
_EDGE = 1e-15  # Float64 cannot tell a quantile any closer to 1 from 1.


def residuals(fit: Fit, *, seed: int = 0) -> pd.DataFrame:
    """Return a randomised quantile residual for each observed pair.

    The `quantile` is uniform between P(Y < y) and P(Y <= y), and the `residual` is its normal
    score, within about +-7.9. If the model is right, residuals are independent standard normals.

    They are taken at one posterior draw, which `seed` picks. Under the model a draw is
    distributed as the true parameters are, whereas a posterior mean fits the data too closely
    and would make the residuals too small. Believe a pattern that several seeds show.

    A large edge list gets residuals for a random sample of its pairs.

    Returns
    -------
    pandas.DataFrame
        `source`, `target`, any `layer` or `time`, `observed`, `fitted` (that draw's mean),
        `quantile` and `residual`.
    """
    check_count("seed", seed, 0)
    random, family = np.random.default_rng(seed), fit.model.family
    is_sparse = fit.design.edges is not None
    pairs = random_pairs(fit.design, LARGE, random) if is_sparse else observed_pairs(fit)
    draw = select(flatten(fit.draws), random.integers(fit.draws.log_likelihood.size, size=1))
    fitted = np.concatenate([chunk.mean()[0] for chunk in chunks(family, draw, pairs)])

    is_atom = family.discrete | (family.has_zeros & (pairs.outcome == 0))
    mass = np.zeros(len(pairs))
    if is_atom.any():
        parts = log_densities(family, draw, pairs.take(is_atom))
        mass[is_atom] = np.exp(np.concatenate([values[0] for _, values in parts]))

    # Nothing lies below a mixed family's zeros, which spares them its costly series.
    upper, rest = mass.copy(), np.flatnonzero(family.discrete | ~is_atom)
    for rows in np.array_split(rest, len(rest) // _BATCH + 1):
        for chunk in chunks(family, draw, pairs.take(rows)):
            upper[rows[chunk.rows]] = chunk.cdf(pairs.outcome[rows[chunk.rows]])[0]

    quantile = np.clip(upper - random.random(len(pairs)) * mass, _EDGE, 1 - _EDGE)
    return describe_pairs(fit, pairs).assign(
        fitted=fitted, quantile=quantile, residual=ndtri(quantile)
    )


def describe_pairs(fit: Fit, pairs: Pairs) -> pd.DataFrame:
    """Return the `source`, `target`, any `layer` or `time`, and `observed` outcome of each pair."""
    return fit.design.label(pairs).assign(observed=pairs.outcome)
