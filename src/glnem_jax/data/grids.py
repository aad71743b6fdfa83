"""From rows of pairs to the dense grids that the sampler reads."""

import dataclasses

import numpy as np

from glnem_jax.data.layout import Layout
from glnem_jax.data.pairs import Pairs
from glnem_jax.model.posterior import Posterior, condition
from glnem_jax.model.specification import Data, Model
from glnem_jax.model.structures import Bipartite, Directed, Structure, Symmetric


def structure_of(layout: Layout) -> Structure:
    """Return the latent structure of a network with this layout."""
    if layout.kind == "bipartite":
        return Bipartite(layout.shape[0])
    return (Directed if layout.two_sided else Symmetric)(self_pairs=layout.self_pairs)


def bind(model: Model, pairs: Pairs, *, slots: int | None = None) -> Posterior:
    """Return the posterior of `model` given the observed rows of `pairs`."""
    grid = pairs.matrix
    if pairs.trials is not None:
        model = dataclasses.replace(model, family=model.family.with_trials(grid(pairs.trials)))
    offset = grid(pairs.offset) if np.nan_to_num(pairs.offset).any() else None
    covariates = grid(pairs.covariates[:, int(model.intercept) :].T)
    return condition(model, Data(grid(pairs.outcome), covariates, offset), slots)
