"""The signal, and predictions of entries. `GroupFit` documents the arguments."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.groups.draws import pool_chains
from glnem_jax.results.predictor import evenly
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

_DRAWS_AT_ONCE = 256
_CELLS = 1_000_000  # The most draws times entries that are held at once.


def mean_signal(fit: GroupFit) -> np.ndarray:
    """Return the (row, column) posterior mean of U D V', on the standardised scale."""
    draws, total = fit.draws, np.zeros(fit.table.values.shape)
    values, left, axes = map(pool_chains, (draws.singular_values, draws.left_vectors, draws.axes))
    for group, rows in enumerate(fit.table.members):
        for start in range(0, len(values), _DRAWS_AT_ONCE):
            some = slice(start, start + _DRAWS_AT_ONCE)
            scores = left[some][..., rows] * values[some, group, :, None].astype(float)
            total[rows] += np.tensordot(scores, axes[some, group], ((0, 1), (0, 1)))
    return total / len(values)


def predict(
    fit: GroupFit, entries: str, interval: str, level: float, draws: int | None, seed: int
) -> pd.DataFrame:
    if entries not in ("missing", "observed", "all"):
        raise ValueError(f"entries must be 'missing', 'observed' or 'all', not {entries!r}.")
    if interval not in ("mean", "predictive"):
        raise ValueError(f"interval must be 'mean' or 'predictive', not {interval!r}.")
    table, ends, random = fit.table, tails(level), np.random.default_rng(seed)
    is_missing = np.isnan(table.values)
    rows, columns = np.nonzero((is_missing == (entries == "missing")) | (entries == "all"))
    groups = table.codes[rows]
    parts = fit.draws.singular_values, fit.draws.left_vectors, fit.draws.axes, fit.draws.noise
    kept = evenly(fit.draws.log_likelihood.size, draws)
    values, left, axes, noise = (pool_chains(part)[kept] for part in parts)

    # In units of the noise's variance: a new entry's own, and that of its column's estimated mean.
    variances = np.full(len(rows), float(interval == "predictive"))
    if fit.data.centred:
        seen = np.array([(~is_missing[own]).sum(0) for own in table.members])
        variances += 1 / seen[groups, columns]
    bounds, width = np.empty((2, len(rows))), max(_CELLS // len(kept), 1)
    for start in range(0, len(rows), width):
        some = slice(start, start + width)
        i, j, k = rows[some], columns[some], groups[some]
        found = random.standard_normal((len(kept), len(i))) * noise[:, k] * np.sqrt(variances[some])
        for r in range(values.shape[-1]):
            found += values[:, k, r] * left[:, r, i] * axes[:, k, r, j]
        bounds[:, some] = np.quantile(found, ends, axis=0)
    lower, upper = fit.data.centres[groups, columns] + fit.data.spreads[columns] * bounds

    labels = {"row": table.rows[rows], "column": table.columns[columns]}
    if table.groups is not None:
        labels["group"] = table.groups[groups]
    return pd.DataFrame({name: own.to_flat_index() for name, own in labels.items()}).assign(
        mean=fit.signal().to_numpy()[rows, columns],
        lower=lower,
        upper=upper,
        observed=table.values[rows, columns],
    )
