"""The composed log density, in the data's own units. Every function here is differentiable."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model import effects
from glnem_jax.model.layers.pooling import LayerPoint, bind_pooling, with_persistence
from glnem_jax.model.scaling import (
    FREEDOM,
    Scales,
    intercept_count,
    intercept_steps,
    slab_of,
    standardise,
)
from glnem_jax.model.special import LOG_TWO_PI
from glnem_jax.model.specification import Data, Model, Parameters
from glnem_jax.model.structures import Structure


def compose_predictor(
    structure: Structure, data: Data, parameters: Parameters, intercept: bool
) -> Array:
    """Return the grid of eta for covariates and coefficients in any matching units."""
    with jax.default_matmul_precision("highest"):
        eta = structure.interaction(parameters.vectors, parameters.eigenvalues)
        lead = intercept * math.prod(eta.shape[:-2])
        slopes = parameters.beta[lead:]
        if intercept:
            eta += parameters.beta[:lead].reshape(*eta.shape[:-2], 1, 1)
        if data.covariates is not None and len(slopes) > 8:
            eta += jnp.tensordot(slopes, data.covariates, 1)
        elif data.covariates is not None:
            # A short sum fuses into the pass over the pairs, which a matrix product does not.
            eta += sum(slopes[k] * data.covariates[k] for k in range(len(slopes)))
    if data.offset is not None:
        eta += data.offset
    if parameters.node_effects is not None:
        eta += structure.additive(parameters.node_effects)
    return eta


def linear_predictor(model: Model, data: Data, parameters: Parameters) -> Array:
    """Return eta for every pair, with the shape of the outcome."""
    return _checked_predictor(model, with_persistence(model, data), parameters)


def _checked_predictor(model: Model, data: Data, parameters: Parameters) -> Array:
    lead = intercept_count(model, jnp.shape(parameters.vectors))
    terms = lead + (0 if data.covariates is None else len(data.covariates))
    if jnp.shape(parameters.beta) != (terms,):
        raise ValueError(f"beta must have shape ({terms},), not {jnp.shape(parameters.beta)}.")
    return compose_predictor(model.structure, data, parameters, model.intercept)


def log_likelihood(model: Model, data: Data, parameters: Parameters) -> Array:
    """Return the log likelihood, summed over the observed pairs."""
    data = with_persistence(model, data)
    observed = model.structure.is_pair(data.outcome) & ~jnp.isnan(data.outcome)
    # Cells that are left out may hold NaN, which would reach the gradient through any product.
    data = jax.tree.map(lambda grids: jnp.where(observed, grids, 1.0), data)
    eta = jnp.where(observed, _checked_predictor(model, data, parameters), 0)
    terms = model.family.log_density(data.outcome, eta, parameters.family)
    return jnp.where(observed, terms, 0).sum()


def log_prior(model: Model, data: Data, parameters: Parameters) -> Array:
    """Return the log prior density; `data` sets its scales when the prior is free of units.

    The vectors' density is relative to the uniform distribution, so they add nothing unless
    they are in layers. The
    indicators have the SS-IBP's prior with the sticks and the order summed out. Singular values
    have the density of the signed values that they stand for.
    """
    _, scales = standardise(model, data)
    values = parameters.eigenvalues if parameters.layers is None else parameters.layers.scales
    active, steps = values != 0, intercept_steps(model, data.outcome.shape)
    slab = slab_of(model, data.outcome.shape).log_density(values / scales.slab)
    is_heavy = model.prior.has_heavy_coefficients
    total = (
        log_coefficient_prior(scales.from_beta @ parameters.beta, scales, steps, is_heavy)
        + jnp.log(jnp.diag(scales.prior_root) * jnp.diag(scales.from_beta)).sum()
        + (slab - jnp.log(scales.slab)).sum(where=active)
        + model.family.log_prior(parameters.family, scales.dispersion, scales.prior_unit)
    )
    if model.selects_dimension:
        law = model.prior.ssibp(model.max_rank).log_indicator_probabilities()
        total += jnp.asarray(law)[active.sum()]
    if parameters.node_effects is not None and parameters.node_scale is not None:
        scale = jnp.asarray(parameters.node_scale)
        covariance = effects.Covariance(model.structure, scale, parameters.node_correlation)
        total += effects.log_prior(parameters.node_effects, covariance, scales.node)
    if (given := parameters.layers) is not None:
        pooling, divisor = bind_pooling(model, data.outcome), jnp.where(active, values, 1)
        frames = parameters.vectors
        if given.mean_vectors is not None:
            frames = jnp.concatenate([given.mean_vectors[None], frames])
        weights = parameters.eigenvalues / divisor
        layers = LayerPoint(weights, given.concentration, given.step, given.feedback)
        total += pooling.log_prior(frames, layers, active)
        total -= pooling.layers * jnp.log(jnp.abs(divisor)).sum()
    return total


def log_density(model: Model, data: Data, parameters: Parameters) -> Array:
    """Return the log joint density of the outcomes and the parameters."""
    return log_likelihood(model, data, parameters) + log_prior(model, data, parameters)


def log_coefficient_prior(standardised: Array, scales: Scales, steps: int, is_heavy: bool) -> Array:
    """Return the log density of the coefficients' whitened values; see `intercept_steps`."""
    squares = jnp.square((scales.prior_root * (standardised - scales.prior_mean)).sum(1))
    each = _log_student(squares, 1) if is_heavy else -0.5 * (squares + LOG_TWO_PI)
    if not steps:
        return each.sum()
    return each[0] + _log_student(squares[1 : steps + 1].sum(), steps) + each[steps + 1 :].sum()


def _log_student(squares: Array, size: int) -> Array:
    """Return the log density of a standard t vector of this size and squared length."""
    power = (FREEDOM + size) / 2
    constant = (
        math.lgamma(power) - math.lgamma(FREEDOM / 2) - size / 2 * math.log(FREEDOM * math.pi)
    )
    return constant - power * jnp.log1p(squares / FREEDOM)
