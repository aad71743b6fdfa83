"""One fit of a study as a pure function, which reduces its draws before they leave the device."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference.records import Draws
from glnem_jax.inference.sampling import sample_posterior
from glnem_jax.model.density import linear_predictor
from glnem_jax.model.posterior import condition
from glnem_jax.model.special import AnyArray
from glnem_jax.model.specification import Data, Model, Parameters
from glnem_jax.model.structures import Structure
from glnem_jax.results.predictor import flatten
from glnem_jax.studies.design import wrap
from glnem_jax.studies.settings import Recipe


class Task(NamedTuple):
    key: AnyArray
    data: Data
    truth: Parameters
    rank: AnyArray | None = None
    held_out: AnyArray | None = None
    """A grid that marks the pairs to leave out of a fixed-rank fit."""


class Densities(NamedTuple):
    """Grids of each pair's log density, held out or not. Other cells are meaningless."""

    predictive: Array
    """The log of the mean density over draws."""
    variance: Array
    mean: Array
    at_mean: Array
    """At the posterior mean of the linear predictor and of the family's parameters."""


class Digest(NamedTuple):
    draws: Draws
    """Without anything that has a value for each node."""
    errors: dict[str, Array]
    densities: Densities | None


def fitted_model(model: Model, recipe: Recipe) -> Model:
    """Return the model whose program serves every fit of the recipe."""
    return dataclasses.replace(model, rank=recipe.ranks[-1]) if recipe.ranks else model


@jax.default_matmul_precision("highest")
def fit(model: Model, recipe: Recipe, vectorise_chains: bool, task: Task) -> Digest:
    """Sample one posterior, and digest its draws."""
    model = fitted_model(model, recipe)
    data, truth = jax.tree.map(lambda leaf: leaf.astype(float), (task.data, task.truth))
    if task.held_out is None:
        posterior = condition(model, data)
    else:
        seen = dataclasses.replace(data, outcome=jnp.where(task.held_out, jnp.nan, data.outcome))
        posterior = dataclasses.replace(condition(model, seen), rank=task.rank)  # type: ignore[arg-type]
    draws = sample_posterior(wrap(task.key), posterior, recipe.plan, 1, vectorise_chains)
    flat = flatten(draws)
    kept = dataclasses.replace(
        draws.parameters, vectors=draws.parameters.vectors[..., :0], node_effects=None
    )
    return Digest(
        dataclasses.replace(draws, parameters=kept),
        recovery(model.structure, flat, truth),
        densities(model, data, flat) if recipe.ranks else None,
    )


def recovery(structure: Structure, draws: Parameters, truth: Parameters) -> dict[str, Array]:
    """Return the relative squared errors of posterior means, from draws on one leading axis."""
    vectors, eigenvalues = structure.canonical(truth.vectors, truth.eigenvalues)
    count, slots, nodes = draws.vectors.shape
    room = slots + len(eigenvalues)

    def in_order(values: Array) -> Array:
        # With enough zeros between them, the k-th largest of each sign meet.
        padding = jnp.zeros((*values.shape[:-1], room - values.shape[-1]))
        return jnp.sort(jnp.concatenate([values, padding], -1))

    every = draws.vectors.reshape(count * slots, nodes), draws.eigenvalues.ravel() / count
    vectors = vectors * (eigenvalues != 0)[:, None]
    compared = {
        "beta_error": (draws.beta.mean(0), truth.beta),
        "eigenvalue_error": (in_order(draws.eigenvalues).mean(0), in_order(eigenvalues)),
        "vector_error": (_facing(draws, vectors, (eigenvalues != 0).sum()).mean(0), vectors),
        "latent_error": (
            structure.interaction(*every),
            structure.interaction(vectors, eigenvalues),
        ),
    }
    return {name: _relative_error(*pair) for name, pair in compared.items()}


def densities(model: Model, data: Data, draws: Parameters) -> Densities:
    """Summarise each pair's log density over draws, holding only one draw's grid at a time."""

    def log_density(parameters: Parameters) -> tuple[Array, Array]:
        eta = linear_predictor(model, data, parameters)
        return model.family.log_density(data.outcome, eta, parameters.family), eta

    def add(carry: tuple[Array, ...], parameters: Parameters) -> tuple[tuple[Array, ...], None]:
        count, total, mean, squares, mean_eta = carry
        (value, eta), count = log_density(parameters), count + 1
        new_mean = mean + (value - mean) / count
        squares += (value - mean) * (value - new_mean)
        mean_eta += (eta - mean_eta) / count
        return (count, jnp.logaddexp(total, value), new_mean, squares, mean_eta), None

    zeros = jnp.zeros(data.outcome.shape)
    start: tuple[Array, ...] = jnp.zeros(()), zeros - jnp.inf, zeros, zeros, zeros
    count, total, mean, squares, eta = jax.lax.scan(add, start, draws)[0]
    values = {name: value.mean(0) for name, value in draws.family.items()}
    at_mean = model.family.log_density(data.outcome, eta, values)
    return Densities(total - jnp.log(count), squares / (count - 1), mean, at_mean)


def _facing(draws: Parameters, target: Array, rank: Array) -> Array:
    """Turn each draw's `rank` strongest vectors to face `target` (Procrustes).

    Matching them one to one would not do, as dimensions with like eigenvalues rotate freely.
    """
    if not (target.size and draws.vectors.size):
        return jnp.zeros((1, *target.shape))
    sizes = jnp.abs(draws.eigenvalues)
    place = (sizes[:, None, :] > sizes[:, :, None]).sum(-1)
    vectors = draws.vectors * ((place < rank) & (sizes > 0))[..., None]
    overlap = jnp.nan_to_num(target @ vectors.swapaxes(1, 2), posinf=0, neginf=0)
    left, _, right = jnp.linalg.svd(overlap, full_matrices=False)
    return left @ right @ vectors


def _relative_error(estimate: Array, truth: Array) -> Array:
    size = jnp.square(truth).sum()
    return jnp.where(size > 0, jnp.square(estimate - truth).sum() / size, jnp.nan)
