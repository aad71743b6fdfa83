"""Continuing a longitudinal fit into later times. `Fit.forecast` documents the arguments."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import logsumexp

from glnem_jax import machine
from glnem_jax.data import Design, Pairs
from glnem_jax.data.future import Future
from glnem_jax.data.grids import as_data
from glnem_jax.data.messages import counted
from glnem_jax.inference.run import select
from glnem_jax.model.families import Family
from glnem_jax.model.layers import simulation
from glnem_jax.model.specification import Data, Model, Parameters, check_count
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.prediction import Request, tabulate
from glnem_jax.results.predictor import Chunk, chunks_of, family_of, flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_CELLS_AT_ONCE = 2**21
_DRAWS_AT_ONCE = 50
_EXPLOSION = 1000  # Times the largest outcome that was fitted.


def forecast(fit: Fit, future: Future, request: Request) -> pd.DataFrame:
    check_count("seed", request.seed, 0)
    pairs, family = future.asked, fit.model.family
    model = _simulated_model(fit, future.every)
    _check_outcomes(fit.design, family, pairs)
    parameters = flatten(fit.draws, request.draws_for(pairs))
    eta = _predictors(model, fit.design.pairs, parameters, future, request.seed)
    density = np.full(len(pairs), np.nan)

    def scored() -> Iterator[Chunk]:
        for chunk in chunks_of(family, parameters.family, pairs, len(eta), lambda r: eta[:, r]):
            if not np.isnan(outcome := pairs.outcome[chunk.rows]).all():
                density[chunk.rows] = logsumexp(chunk.log_density(outcome), 0) - np.log(len(eta))
            yield chunk

    table = tabulate(fit, pairs, scored(), request).assign(log_density=density)
    limit = _EXPLOSION * np.nanmax(np.abs(fit.design.pairs.outcome))
    if fit.design.has_persistence and (count := int((table["mean"].abs() > limit).sum())):
        warnings.warn(
            f"The forecast explodes for {counted(count, 'pair')}: under persistence a large "
            f"outcome raises the next, and the {family.link.name} link sets no limit. Forecast "
            "fewer steps, or fit without persistence.",
            FitWarning,
            stacklevel=3,
        )
    return table


def _predictors(
    model: Model, fitted: Pairs, parameters: Parameters, future: Future, seed: int
) -> np.ndarray:
    """Return eta for each draw and asked pair, along one simulated future for each draw."""
    draws, pairs = len(parameters.beta), future.asked
    cells = int(np.prod(future.every.layout.grid))
    if (needed := 8 * draws * len(pairs)) > machine.free_memory() / 2:
        raise MemoryError(
            f"Forecasting {len(pairs):,} pairs under {draws:,} draws would take "
            f"{needed / 1e9:,.1f} GB. Ask for fewer pairs, times or draws."
        )
    size = int(np.clip(_CELLS_AT_ONCE // cells, 1, _DRAWS_AT_ONCE))
    eta = np.empty((draws, len(pairs)))
    with jax.enable_x64(True):
        data = jax.device_put((as_data(model, fitted), as_data(model, future.every)))
        for start in range(0, draws, size):
            # The last batch is padded, so that all share one compiled program.
            rows = np.minimum(np.arange(start, start + size), draws - 1)
            some = jax.tree.map(lambda leaf: np.asarray(leaf, float), select(parameters, rows))
            grids = np.asarray(_simulate(jax.random.key(seed), rows, model, *data, some))
            eta[rows] = grids.reshape(size, -1)[:, pairs.keys]
    eta[:, np.isnan(pairs.offset)] = np.nan
    return eta


@jax.jit
def _simulate(
    key: Array, rows: np.ndarray, model: Model, data: Data, future: Data, parameters: Parameters
) -> Array:
    def one(row: Array, parameters: Parameters) -> Array:
        return simulation.forecast(jax.random.fold_in(key, row), model, data, parameters, future)[0]

    return jax.vmap(one)(rows, parameters)  # type: ignore[arg-type]


def _simulated_model(fit: Fit, every: Pairs) -> Model:
    """Return the model that simulates the outcomes which later times read, or say why none can."""
    model, fitted = fit.model, fit.design.pairs
    if any(np.ndim(leaf) > 2 for leaf in jax.tree.leaves(model.family)):
        raise ValueError(
            f"The {model.family.name} family holds an array for the fitted times only. To "
            "forecast, fit with the trials in a column, named by trials=."
        )
    if model.hierarchy is None or not (model.hierarchy.feedback or model.hierarchy.persistence):
        return model
    # Times run from the last one fitted to the one before the latest asked for.
    along = functools.partial(_along_lags, fitted, every)
    simulated = np.broadcast_to(fitted.layout.single.is_pair(), every.layout.grid).copy()
    simulated[0] &= np.isnan(fitted.matrix(fitted.outcome)[-1])
    unknown = np.isnan(along("offset") + (0 if fitted.trials is None else along("trials")))
    if (unknown := unknown & simulated).any():
        key, size = int(unknown.argmax()), unknown[0].size
        listing = fit.design.network._listing
        if key < size:
            pair = listing.name_key(key + size * (fitted.layout.n_layers - 1))
        else:
            assert every.layout.layers is not None
            pair = listing.carried_to(every.layout.layers.labels).name_key(key - size)
        raise ValueError(
            "With feedback or persistence a forecast simulates every outcome that a later time "
            f"reads, but {pair} is impossible or lacks a covariate. Supply its covariates, or "
            "fit without feedback and persistence."
        )
    if fitted.trials is None:
        return model
    trials = along("trials")
    most = trials.max(0, where=simulated, initial=0)
    if (trials != most)[simulated].any():
        raise ValueError(
            "With feedback or persistence, a pair must have the same number of trials at each "
            "time that is simulated on the way to the latest. Forecast fewer steps."
        )
    return dataclasses.replace(model, family=model.family.with_trials(most))


def _along_lags(fitted: Pairs, every: Pairs, name: str) -> np.ndarray:
    past, later = (pairs.matrix(getattr(pairs, name)) for pairs in (fitted, every))
    return np.concatenate([past[-1:], later[:-1]])


def _check_outcomes(design: Design, family: Family, pairs: Pairs) -> None:
    outside = ~np.isnan(pairs.outcome) & ~family_of(family, pairs).in_support(pairs.outcome)
    if outside.any():
        row = int(outside.argmax())
        raise ValueError(
            f"The {family.name} family needs each outcome to be {family.support}, but "
            f"{design.outcome_name!r} is {pairs.outcome[row]:g} for the pair "
            f"{design.describe_pair(row, pairs)}, so the forecast cannot be scored."
        )
