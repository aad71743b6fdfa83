"""From rows of pairs to the dense grids that the sampler reads."""

import dataclasses

import numpy as np

from glnem_jax.data.pairs import Pairs
from glnem_jax.model.posterior import Posterior, condition
from glnem_jax.model.specification import Data, Model


def bind(model: Model, pairs: Pairs, nodes: int, slots: int | None = None) -> Posterior:
    """Return the posterior of `model` given the observed rows of `pairs`."""

    def grid(columns: np.ndarray) -> np.ndarray:
        cells = np.full((*columns.shape[1:], nodes, nodes), np.nan)
        cells[..., pairs.source, pairs.target] = columns.T
        return cells

    if pairs.trials is not None:
        model = dataclasses.replace(model, family=model.family.with_trials(grid(pairs.trials)))
    offset = grid(pairs.offset) if np.nan_to_num(pairs.offset).any() else None
    covariates = grid(pairs.covariates[:, int(model.intercept) :])
    return condition(model, Data(grid(pairs.outcome), covariates, offset), slots)
