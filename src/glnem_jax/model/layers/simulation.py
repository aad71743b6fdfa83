"""Simulating layered networks, and continuing a longitudinal one into the future."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.density import compose_predictor, linear_predictor
from glnem_jax.model.langevin.distributions import MatrixLangevin
from glnem_jax.model.layers.pooling import LayerPoint, Pooling, bind_pooling
from glnem_jax.model.scaling import FREEDOM, intercept_count, standardise
from glnem_jax.model.simulation import draw_outcomes, sample_common_prior
from glnem_jax.model.specification import Data, LayerParameters, Model, Parameters


@jax.default_matmul_precision("highest")
def simulate_layers(
    key: Array, model: Model, data: Data, parameters: Parameters | None = None
) -> tuple[Data, Parameters]:
    """Draw the layers' vectors and outcomes, and return them with the parameters behind them.

    Parameters
    ----------
    data
        Gives the shape, the covariates and the offset. Pairs that are NaN stay unobserved. With
        persistence, the first time's outcomes are given too, and are kept.
    parameters
        If not given, they are drawn from the prior. Their `vectors` are replaced, except for the
        first time's in a longitudinal model.
    """
    pooling = bind_pooling(model, data.outcome)
    prior_key, key = jax.random.split(key)
    if parameters is None:
        parameters = _sample_prior(prior_key, model, data, pooling)
    assert parameters.layers is not None
    is_chain = pooling.hierarchy.is_chain
    parent = parameters.vectors[0] if is_chain else parameters.layers.mean_vectors
    assert parent is not None
    start = parent, jnp.zeros(data.outcome.shape[1:])
    vectors, _, outcome = _unroll(key, model, pooling, parameters, data, start, keep_first=is_chain)
    outcome = jnp.where(jnp.isnan(model.structure.complete(data.outcome)), jnp.nan, outcome)
    return dataclasses.replace(data, outcome=outcome), dataclasses.replace(
        parameters, vectors=vectors
    )


@jax.default_matmul_precision("highest")
def forecast(
    key: Array, model: Model, data: Data, parameters: Parameters, future: Data
) -> tuple[Array, Array]:
    """Continue a longitudinal network from one posterior draw. Return eta and the outcomes.

    `data` is what was fitted. `future` gives the covariates and offset of the times to come, and
    the shape of its outcome gives their number. With feedback or persistence, an unobserved pair
    at the last time is first drawn from the model.
    """
    pooling, layers = bind_pooling(model, data.outcome), parameters.layers
    if not pooling.hierarchy.is_chain:
        raise ValueError("Only a longitudinal model can forecast.")
    assert layers is not None and layers.step is not None  # noqa: PT018
    keys, horizon = jax.random.split(key, 5), len(future.outcome)
    walk = jax.random.normal(keys[0], (horizon, len(layers.scales))).cumsum(0)
    times, beta = intercept_count(model, data.outcome.shape), jnp.asarray(parameters.beta)
    if times:
        # The intercepts' steps share a scale, which the sampler integrates out.
        unit, freedom = standardise(model, data)[1].intercept_step, FREEDOM + times - 1
        squares = FREEDOM * unit**2 + jnp.square(jnp.diff(beta[:times])).sum()
        steps = _student(keys[1], horizon, freedom) * jnp.sqrt(squares / freedom)
        beta = jnp.append(beta[times - 1] + steps.cumsum(), beta[times:])
    eigenvalues = parameters.eigenvalues[-1] + layers.step * layers.scales * walk
    ahead = dataclasses.replace(parameters, beta=beta, eigenvalues=eigenvalues)

    last = model.structure.complete(jnp.asarray(data.outcome[-1], float))
    if pooling.hierarchy.feedback or pooling.hierarchy.persistence:
        eta = linear_predictor(model, data, parameters)[-1]
        last = jnp.where(jnp.isnan(last), draw_outcomes(keys[2], model, eta, parameters), last)
    start = parameters.vectors[-1], jnp.nan_to_num(last)
    return _unroll(keys[3], model, pooling, ahead, future, start, keep_first=False)[1:]


def _student(key: Array, size: int, freedom: int) -> Array:
    """Draw from a multivariate t distribution."""
    noise = jax.random.normal(key, (size + freedom,))
    return noise[:size] * jax.lax.rsqrt(jnp.mean(jnp.square(noise[size:])))


def _unroll(
    key: Array,
    model: Model,
    pooling: Pooling,
    parameters: Parameters,
    data: Data,
    start: tuple[Array, Array],
    keep_first: bool,
) -> tuple[Array, Array, Array]:
    """Return each layer's vectors, eta and outcomes, from a parent's vectors and outcomes."""
    hierarchy, structure, given = pooling.hierarchy, model.structure, parameters.layers
    assert given is not None
    count, beta = len(data.outcome), jnp.asarray(parameters.beta)
    layers = LayerPoint(parameters.eigenvalues, given.concentration, given.step, given.feedback)
    lead, active = intercept_count(model, data.outcome.shape), jnp.asarray(given.scales) != 0
    slopes = beta[lead : len(beta) - hierarchy.persistence]
    fixed = dataclasses.replace(parameters, beta=jnp.append(beta[:lead], slopes))
    fixed = dataclasses.replace(fixed, vectors=jnp.zeros((count, *start[0].shape)))
    etas = compose_predictor(structure, data, fixed, model.intercept)

    def draw_side(key: Array, means: Array) -> Array:
        return MatrixLangevin(means.T, centred=structure.centred).sample(key).T

    def next_layer(last: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple:
        (parent, lag), (index, key, eta, eigenvalues) = last, inputs
        *side_keys, key = jax.random.split(key, 3)
        means = pooling.means(parent, layers, lag if hierarchy.feedback else None)
        sides = structure.split(means * active[:, None])
        vectors = jnp.concatenate([*map(draw_side, side_keys, sides, strict=False)], -1)
        if not pooling.present.all():
            # Only rows, whose vectors are uniform, can be padding.
            rows = structure.orthonormalise(vectors * jnp.asarray(pooling.present)[index + 1])
            vectors = jnp.concatenate([structure.split(rows)[0], structure.split(vectors)[1]], -1)
        vectors = jnp.where(keep_first & (index == 0), parent, vectors)
        eta += (
            structure.interaction(vectors, eigenvalues)
            + hierarchy.persistence * beta[-1:].sum() * lag
        )
        if not hierarchy.is_chain:
            return last, (vectors, eta, None)
        outcome = draw_outcomes(key, model, eta, parameters)
        if keep_first and hierarchy.persistence:
            outcome = jnp.where(index == 0, structure.complete(data.outcome[0]), outcome)
        return (vectors, jnp.nan_to_num(outcome)), (vectors, eta, outcome)

    keys = jax.random.split(key, count + 1)
    inputs = jnp.arange(count), keys[1:], etas, jnp.asarray(parameters.eigenvalues, float)
    start = jnp.asarray(start[0], float), start[1]
    drawn: tuple[Any, ...] = jax.lax.scan(next_layer, start, inputs)[1]
    vectors, etas, outcome = drawn
    if outcome is None:
        outcome = draw_outcomes(keys[0], model, etas, parameters)
    return vectors, etas, outcome


def _sample_prior(key: Array, model: Model, data: Data, pooling: Pooling) -> Parameters:
    """Draw everything but the layers' vectors, which are all set to the first frame."""
    keys, slots = jax.random.split(key, 4), model.slots
    common = sample_common_prior(keys[0], model, data)
    step, feedback = jax.random.normal(keys[1], (2,))
    hierarchy, sides = pooling.hierarchy, len(pooling.sides)
    blank = LayerPoint(
        jax.random.normal(keys[2], (pooling.layers, slots)),
        jax.random.normal(keys[3], (slots, sides)),
        model.prior.step_scale * jnp.abs(step) if hierarchy.is_chain else None,
        None if pooling.feedback_scale is None else pooling.feedback_scale * feedback,
    )
    layers = pooling.draw_slots(blank.weights, blank.concentration, blank)
    mean = None if hierarchy.is_chain else common.vectors
    return dataclasses.replace(
        common,
        eigenvalues=common.eigenvalues * layers.weights,
        vectors=jnp.broadcast_to(common.vectors, (pooling.layers, *common.vectors.shape)),
        layers=LayerParameters(
            jnp.abs(common.eigenvalues), layers.concentration, mean, layers.step, layers.feedback
        ),
    )
