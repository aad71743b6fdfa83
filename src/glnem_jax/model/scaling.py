"""Standardised covariates, and the prior's scales for one data set.

The sampler always works with standardised coefficients gamma, where beta = to_beta @ gamma.
`Prior.autoscale` decides only whether the prior is stated for gamma or for beta.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from glnem_jax.model import slabs
from glnem_jax.model.edges import Edges, NodeTerms
from glnem_jax.model.layers.pooling import with_persistence
from glnem_jax.model.links import Average, spread_of
from glnem_jax.model.special import AnyArray, namespace
from glnem_jax.model.specification import Data, Model

FREEDOM = 3
"""Of Student's t: for each coefficient, and jointly for the intercept's steps over time."""
_WIDE, _NARROW = 10.0, 2.5  # A heavy tail lets a slope's prior be narrow without binding.
_INTERCEPT_STEP = 0.3
# Beyond this many cells, an edge list takes its scales from a sample of its zeros.
_SURVEYED = 2**18


class Scales(NamedTuple):
    """The numbers that the prior and the sampler take from the data."""

    to_beta: AnyArray
    from_beta: AnyArray
    prior_root: AnyArray
    """`prior_root @ (gamma - prior_mean)` is standard normal or t under the prior, except that
    over time the rows of later intercepts give their steps, which are jointly t."""
    prior_mean: AnyArray
    slab: AnyArray
    dispersion: AnyArray
    node: AnyArray
    prior_unit: AnyArray
    """The size of outcome for which the prior on the family's parameters is stated."""
    outcome_unit: AnyArray
    eta_centre: AnyArray
    eta_unit: AnyArray
    intercept_step: AnyArray
    first_intercept: AnyArray
    """Where to start: a sparse network's intercept is too far from the centre."""


def intercept_count(model: Model, shape: tuple[int, ...]) -> int:
    """Return how many intercepts beta starts with."""
    return model.intercept * math.prod(shape[:-2])


def intercept_steps(model: Model, shape: tuple[int, ...]) -> int:
    """Return how many intercepts are a step from the one before."""
    is_chain = model.hierarchy is not None and model.hierarchy.is_chain
    return shape[0] - 1 if model.intercept and is_chain else 0


def slab_of(model: Model, shape: tuple[int, ...]) -> slabs.Slab:
    """Return the prior of an active eigenvalue over `Scales.slab`."""
    if model.prior.has_heavy_slab:
        cap = model.family.link.strong_effect * _nodes(shape)
        return slabs.Pareto(cap / _default_slab_scale(model, shape))
    return slabs.Laplace() if model.selects_dimension else slabs.Normal()


def _nodes(shape: tuple[int, ...]) -> float:
    return math.sqrt(math.prod(shape[-2:]))


def _default_slab_scale(model: Model, shape: tuple[int, ...]) -> float:
    # Network terms are of order 1 / n in each cell, while a data matrix's signal fills its cells.
    return math.sqrt(_nodes(shape) / 2) if model.structure.centred else _nodes(shape) / 4


def standardise(model: Model, data: Data) -> tuple[Data, Scales]:
    """Return completed grids with standardised covariates, which are 0 on unobserved pairs."""
    xp, structure = namespace(data), model.structure
    shape = check_shapes(model, data)
    data = with_persistence(model, data)
    outcome = structure.complete(xp.asarray(data.outcome, float))
    observed = ~xp.isnan(outcome)
    once = observed & structure.is_pair(outcome)

    def complete(grids: Array) -> Array:
        return xp.where(observed, structure.complete(xp.asarray(grids, float)), 0)

    def mean(values: Array) -> Array:
        return xp.where(once.ravel(), values, 0).sum(-1) / xp.maximum(once.sum(), 1)

    def median(values: Array, is_counted: Array | bool) -> Array:
        is_counted &= once.ravel()
        ordered = xp.sort(xp.where(is_counted, values, xp.inf), -1)
        middle = xp.maximum(is_counted.sum(-1, keepdims=True) - 1, 0) // 2
        found = xp.take_along_axis(ordered, xp.broadcast_to(middle, (len(values), 1)), -1)[:, 0]
        return xp.where(xp.isinf(found), 0, found)

    covariates = xp.zeros((0, *shape)) if data.covariates is None else complete(data.covariates)
    sizes = _measure(model, covariates.reshape(len(covariates), outcome.size), mean, median)
    covariates = xp.where(observed, ((covariates.T - sizes.centres) / sizes.spreads).T, 0)
    offset = None if data.offset is None else complete(data.offset)

    seen = xp.where(once, outcome, xp.nan)
    seen_offset = xp.where(once, 0.0 if offset is None else offset, xp.nan)
    scales = _scales(model, shape, sizes, seen, seen_offset, xp.nanmean)
    return Data(outcome, covariates, offset), scales


def standardise_edges(model: Model, edges: Edges) -> tuple[NodeTerms, Scales]:
    """Return an edge list's standardised covariates, with the scales that `standardise` gives."""
    structure, cells = model.structure, math.prod(edges.shape)
    chosen = np.random.default_rng(0).choice(cells, min(cells, _SURVEYED), replace=False)
    row, column = np.unravel_index(np.sort(chosen), edges.shape)
    is_zero = structure.are_pairs(row, column) & (edges.outcome_at(row, column) == 0)
    is_edge = np.nan_to_num(edges.outcome) != 0
    zeros = structure.count_pairs(edges.shape) - np.count_nonzero(edges.outcome)
    row, column = (
        np.append(a[is_edge], b[is_zero]) for a, b in [(edges.row, row), (edges.column, column)]
    )
    outcome = np.pad(edges.outcome[is_edge], (0, is_zero.sum()))
    weights = np.where(outcome == 0, zeros / max(is_zero.sum(), 1), 1)

    def mean(values: AnyArray) -> AnyArray:
        return values @ weights / weights.sum()

    def median(values: AnyArray, is_counted: AnyArray) -> AnyArray:
        # The floor keeps a constant covariate, which has nothing to count, from having no weight.
        counted = np.broadcast_to(weights * is_counted + 1e-300, values.shape)
        return np.array(
            [
                np.quantile(x, 0.5, weights=w, method="inverted_cdf")
                for x, w in zip(values, counted, strict=True)
            ]
        )

    covariates, offset = edges.covariates.at(row, column), edges.offsets.at(row, column).sum(0)
    sizes = _measure(model, covariates, mean, median)
    scales = _scales(model, edges.shape, sizes, outcome, offset, mean)
    return edges.covariates.standardised(sizes.centres, sizes.spreads), scales


class _Sizes(NamedTuple):
    """What standardises each covariate."""

    centres: AnyArray
    spreads: AnyArray
    """The root mean square about the centre, which is the sampler's unit."""
    typical: AnyArray
    """The change in the covariate whose effect the prior is stated for."""


def _measure(
    model: Model, covariates: AnyArray, mean: Average, median: Callable[..., AnyArray]
) -> _Sizes:
    """Measure (covariate, cell) values, given their mean and their lower median over a mask."""
    xp = namespace(covariates)
    is_robust = model.prior.has_heavy_coefficients and len(covariates)
    centres = median(covariates, True) if is_robust else mean(covariates)
    spreads = xp.sqrt(mean(xp.square(covariates - model.intercept * centres[:, None])))
    typical = spreads = xp.where(spreads > 0, spreads, 1.0)
    if is_robust:
        # The median distance of the values that differ from the median. A dummy's is its range.
        distances = xp.abs(covariates - centres[:, None])
        typical = median(distances, distances > 0)
        typical = xp.where(typical > 0, typical, spreads)
    return _Sizes(model.intercept * centres, spreads, typical)


def _scales(
    model: Model,
    shape: tuple[int, ...],
    sizes: _Sizes,
    outcome: AnyArray,
    offset: AnyArray,
    mean: Average,
) -> Scales:
    xp, prior = namespace(sizes, outcome, offset), model.prior
    eta_centre, eta_unit = model.family.link.locate(outcome, offset, mean)
    outcome_unit = eta_unit if model.family.link.name == "identity" else spread_of(outcome, mean)
    outcome_unit = xp.where(outcome_unit > 0, outcome_unit, 1.0)

    lead = intercept_count(model, shape)
    centres = xp.concatenate([xp.zeros(lead), sizes.centres])
    spreads, typical = (xp.concatenate([xp.ones(lead), x]) for x in sizes[1:])
    is_intercept = xp.arange(len(spreads)) < lead
    to_beta = xp.diag(1 / spreads) - xp.outer(is_intercept, centres / spreads)
    identity = xp.eye(len(spreads))
    unit = eta_unit if prior.autoscale else 1.0
    default = xp.where(is_intercept, _WIDE, _NARROW if prior.has_heavy_coefficients else _WIDE)
    widths = unit * (default[:, None] if prior.coef_scale is None else prior.coef_scale)
    prior_root = (xp.diag(typical / spreads) if prior.autoscale else to_beta) / widths
    is_step = (xp.arange(len(spreads)) - 1) % max(len(spreads), 1) < intercept_steps(model, shape)
    steps = (identity - xp.eye(len(spreads), k=-1)) / (_INTERCEPT_STEP * unit)
    share = xp.clip(mean(xp.minimum(xp.abs(outcome), 1)), 1e-9, 0.5)
    scales = Scales(
        to_beta=to_beta,
        from_beta=xp.diag(spreads) + xp.outer(is_intercept, centres),
        prior_root=xp.where(is_step[:, None], steps, prior_root),
        prior_mean=is_intercept * (eta_centre if prior.autoscale else 0.0),
        slab=(prior.slab_scale or _default_slab_scale(model, shape)) * unit,
        dispersion=prior.dispersion_scale,
        node=prior.node_scale * unit,
        prior_unit=outcome_unit if prior.autoscale else 1.0,
        outcome_unit=outcome_unit,
        eta_centre=eta_centre,
        eta_unit=eta_unit,
        intercept_step=_INTERCEPT_STEP * unit,
        first_intercept=eta_centre + model.family.link.rarity(share),
    )
    return Scales(*(xp.asarray(x, float) for x in scales))


def check_shapes(model: Model, data: Data) -> tuple[int, ...]:
    """Return the shape of the grid, or raise if the model and the arrays disagree."""
    shape = tuple(data.outcome.shape)
    grid = shape
    if model.hierarchy is not None:
        if len(shape) != 3 or shape[0] < 1 + model.hierarchy.is_chain:
            raise ValueError(
                "The outcome must have shape (layer, row, column), with two times or more if "
                f"longitudinal, not {shape}."
            )
        grid = shape[1:]
    room = model.structure.largest_rank(grid)
    if model.hierarchy is not None:
        room = min(room, *model.hierarchy.rows(shape))
    if model.slots > room:
        raise ValueError(
            f"A network of {' by '.join(map(str, model.structure.sides(grid)))} nodes has room "
            f"for {room} dimensions, not {model.slots}. Lower max_rank or rank."
        )
    if data.covariates is not None and data.covariates.shape[1:] != shape:
        raise ValueError(
            f"covariates must have shape (covariate, {', '.join(map(str, shape))}), "
            f"not {data.covariates.shape}."
        )
    if data.offset is not None and data.offset.shape != shape:
        raise ValueError(f"offset must have shape {shape}, not {data.offset.shape}.")
    return shape
