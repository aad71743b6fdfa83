"""From a design to the grids or tiles that the sampler reads."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from glnem_jax.data.design import Design
from glnem_jax.data.layout import Layout
from glnem_jax.data.pairs import Pairs
from glnem_jax.model.layers.hierarchies import Hierarchy, Longitudinal, Multilayer
from glnem_jax.model.posterior import Posterior, condition
from glnem_jax.model.sampled import with_sampled_zeros
from glnem_jax.model.specification import Data, Model
from glnem_jax.model.tiles import in_tiles


def hierarchy_of(layout: Layout, feedback: bool, persistence: bool) -> Hierarchy | None:
    """Return the relation between a network's layers, if it has any."""
    if layout.layers is None:
        return None
    if layout.layers.name == "time":
        return Longitudinal(feedback, persistence)
    return Multilayer()


def as_data(model: Model, pairs: Pairs) -> Data:
    """Return the grids of `pairs`, less the intercept and the lag, which the model adds itself."""
    grid, covariates = pairs.matrix, pairs.covariates[:, int(model.intercept) :]
    if model.hierarchy is not None and model.hierarchy.persistence:
        covariates = covariates[:, :-1]
    offset = grid(pairs.offset) if np.nan_to_num(pairs.offset).any() else None
    return Data(grid(pairs.recorded), grid(covariates.T), offset)


def bind(
    model: Model,
    design: Design,
    *,
    slots: int | None = None,
    devices: Sequence[Any] | None = None,
    sampled: bool = False,
) -> Posterior:
    """Return the posterior of `model` given the observed pairs. A sparse design gives tiles."""
    if (edges := design.edges) is not None:
        return with_sampled_zeros(model, edges) if sampled else in_tiles(model, edges, devices)
    pairs = design.pairs
    if design.has_persistence and pairs.conditioned is None:
        # A fit saved in format 1 modelled the first time, so its lag is an ordinary covariate.
        hierarchy = dataclasses.replace(model.hierarchy, persistence=False)  # type: ignore[type-var]
        model = dataclasses.replace(model, hierarchy=hierarchy)
    if pairs.trials is not None:
        family = model.family.with_trials(pairs.matrix(pairs.trials))
        model = dataclasses.replace(model, family=family)
    return condition(model, as_data(model, pairs), slots)
