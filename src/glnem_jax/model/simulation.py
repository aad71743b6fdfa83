"""Draw parameters from the prior, and networks from parameters."""

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model import effects
from glnem_jax.model.density import linear_predictor
from glnem_jax.model.scaling import standardise
from glnem_jax.model.specification import Data, Model, Parameters


def simulate(
    key: Array,
    model: Model,
    parameters: Parameters,
    covariates: Array | None = None,
    offset: Array | None = None,
) -> Data:
    """Draw one network. Cells that belong to no pair, such as the diagonal, are NaN."""
    eta = linear_predictor(model, Data(jnp.zeros(()), covariates, offset), parameters)
    known = model.structure.is_pair(eta) & ~jnp.isnan(eta)
    outcome = model.family.sample(key, jnp.where(known, eta, 0), parameters.family)
    return Data(model.structure.complete(jnp.where(known, outcome, jnp.nan)), covariates, offset)


@jax.default_matmul_precision("highest")
def sample_prior(key: Array, model: Model, data: Data) -> Parameters:
    """Draw parameters from the literal prior.

    `data` gives the number of nodes and of covariates, and the scales of a unit-free prior.
    """
    _, scales = standardise(model, data)
    keys = iter(jax.random.split(key, 7))
    nodes, slots = model.structure.nodes(data.outcome.shape), model.slots
    whitened = jax.random.normal(next(keys), scales.prior_mean.shape)
    standardised = scales.prior_mean + jnp.linalg.solve(scales.prior_root, whitened)
    if model.selects_dimension:
        _, active = model.prior.ssibp(slots).sample(next(keys))
        eigenvalues = jnp.where(active, jax.random.laplace(next(keys), (slots,)), 0)
    else:
        eigenvalues = 2**0.5 * jax.random.normal(next(keys), (slots,))
    node_parts: tuple[Array | None, ...] = ()
    if model.node_effects:
        node_parts = effects.sample_prior(next(keys), model.structure, nodes, scales.node)
    vectors = model.structure.orthonormalise(jax.random.normal(next(keys), (slots, nodes)))
    vectors, eigenvalues = model.structure.canonical(vectors, scales.slab * eigenvalues)
    family = model.family.sample_prior(next(keys), scales.dispersion, scales.prior_unit)
    return Parameters(scales.to_beta @ standardised, eigenvalues, vectors, family, *node_parts)
