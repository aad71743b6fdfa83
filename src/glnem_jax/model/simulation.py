"""Draw parameters from the prior, and networks from parameters."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model import effects
from glnem_jax.model.density import linear_predictor
from glnem_jax.model.scaling import FREEDOM, intercept_steps, slab_of, standardise
from glnem_jax.model.specification import Data, Model, Parameters


def simulate(
    key: Array,
    model: Model,
    parameters: Parameters,
    covariates: Array | None = None,
    offset: Array | None = None,
) -> Data:
    """Draw one network. Cells that belong to no pair, such as the diagonal, are NaN."""
    if model.hierarchy is not None and (model.hierarchy.feedback or model.hierarchy.persistence):
        raise ValueError("Outcomes that depend on earlier ones are drawn by simulate_layers.")
    eta = linear_predictor(model, Data(jnp.zeros(()), covariates, offset), parameters)
    return Data(draw_outcomes(key, model, eta, parameters), covariates, offset)


def draw_outcomes(key: Array, model: Model, eta: Array, parameters: Parameters) -> Array:
    known = model.structure.is_pair(eta) & ~jnp.isnan(eta)
    outcome = model.family.sample(key, jnp.where(known, eta, 0), parameters.family)
    return model.structure.complete(jnp.where(known, outcome, jnp.nan))


def sample_prior(key: Array, model: Model, data: Data) -> Parameters:
    """Draw parameters from the literal prior.

    `data` gives the number of nodes and of covariates, and the scales of a unit-free prior.
    """
    if model.hierarchy is not None:
        raise ValueError("A model with layers draws from its prior with simulate_layers.")
    drawn = sample_common_prior(key, model, data)
    vectors, eigenvalues = model.structure.canonical(drawn.vectors, drawn.eigenvalues)
    return dataclasses.replace(drawn, vectors=vectors, eigenvalues=eigenvalues)


@jax.default_matmul_precision("highest")
def sample_common_prior(key: Array, model: Model, data: Data) -> Parameters:
    """Draw what every model has. With layers, the eigenvalues are the dimensions' scales."""
    _, scales = standardise(model, data)
    keys = iter(jax.random.split(key, 7))
    nodes, slots = model.structure.nodes(data.outcome.shape[-2:]), model.slots
    whitened = jax.random.normal(next(keys), scales.prior_mean.shape)
    # A normal over the root mean square of a few others is Student's t.
    others = jax.random.normal(jax.random.fold_in(key, 7), (len(whitened), FREEDOM))
    divisors = jnp.sqrt(jnp.square(others).mean(1))
    steps = slice(1, intercept_steps(model, data.outcome.shape) + 1)
    own = divisors if model.prior.has_heavy_coefficients else jnp.ones_like(divisors)
    whitened /= own.at[steps].set(divisors[steps][:1])
    standardised = scales.prior_mean + jnp.linalg.solve(scales.prior_root, whitened)
    active = model.prior.ssibp(slots).sample(next(keys))[1] if model.selects_dimension else True
    eigenvalues = slab_of(model, data.outcome.shape).sample(next(keys), (slots,))
    eigenvalues = jnp.where(active, eigenvalues, 0)
    node_parts: tuple[Any, ...] = ()
    if model.node_effects:
        node_parts = effects.sample_prior(next(keys), model.structure, nodes, scales.node)
    vectors = model.structure.orthonormalise(jax.random.normal(next(keys), (slots, nodes)))
    eigenvalues *= scales.slab
    family = model.family.sample_prior(next(keys), scales.dispersion, scales.prior_unit)
    return Parameters(scales.to_beta @ standardised, eigenvalues, vectors, family, *node_parts)
