"""Labelled tables from aligned draws. `Fit` documents each one."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import ndtri

from glnem_jax.data import Network
from glnem_jax.data.layout import SIDES, Layout
from glnem_jax.inference import convergence
from glnem_jax.inference.records import Draws
from glnem_jax.model.specification import Model
from glnem_jax.model.ssibp import SSIBP
from glnem_jax.results.alignment import position_draws
from glnem_jax.results.predictor import evenly, flatten, in_layer

ESTIMATES = ["mean", "sd", "lower", "upper"]
_DRAWS_AT_ONCE = 256
_POSITION_NUMBERS, _FEWEST_DRAWS = 2**23, 200


def tails(level: float) -> np.ndarray:
    """Return the probabilities at the ends of an equal-tailed interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def rank_labels(slots: int) -> pd.Index:
    """Return the labels of the aligned dimensions, which count from 1."""
    return pd.RangeIndex(1, slots + 1, name="rank")


def name_layer(name: str, layers: pd.Index | None) -> str:
    """Return the name of an identified quantity, with its layer's label in place of its number."""
    found = re.fullmatch(r"(\w+value\[\d+), (\d+)\]", name)
    return name if layers is None or not found else f"{found[1]}, {layers[int(found[2]) - 1]}]"


def summary(
    draws: Draws, terms: Sequence[str], level: float, layers: pd.Index | None = None
) -> pd.DataFrame:
    checks = convergence.standard_error, convergence.bulk_ess, convergence.rhat
    rows = {
        name_layer(name, layers): [*estimates(values, level), *(check(values) for check in checks)]
        for name, values in convergence.identified(draws, terms).items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=[*ESTIMATES, "mcse", "ess", "rhat"])


def approximate_summary(draws: Draws, terms: Sequence[str], level: float) -> pd.DataFrame:
    found = convergence.identified(draws, terms)
    del found["log_likelihood"]
    rows = [estimates(values.ravel(), level) for values in found.values()]
    table = pd.DataFrame(rows, list(found), ESTIMATES)
    # The coefficients are normal, and their draws have exactly the right mean and spread.
    mean, sd = table.to_numpy()[: len(terms), :2].T
    table.iloc[: len(terms), 2:] = mean[:, None] + sd[:, None] * ndtri(tails(level))
    return table


def layer_draws(draws: Draws, layer: int) -> Draws:
    """Return the draws with one layer's latent term, as if it were the only one."""
    return dataclasses.replace(draws, parameters=in_layer(draws.parameters, layer))


def shared_draws(draws: Draws) -> Draws:
    """Return the draws with the layers' shared mean vectors, and the scales as eigenvalues."""
    layers = draws.parameters.layers
    if layers is None or layers.mean_vectors is None:
        raise ValueError("Only a multilayer network, built with layer=, has shared positions.")
    parameters = dataclasses.replace(
        draws.parameters, eigenvalues=layers.scales, vectors=layers.mean_vectors, layers=None
    )
    return dataclasses.replace(draws, parameters=parameters)


def by_layer(
    draws: Draws, layers: pd.Index | None, table: Callable[[Draws], pd.DataFrame]
) -> pd.DataFrame:
    """Return a single network's `table`, or each layer's in turn under its label."""
    if layers is None:
        return table(draws)
    tables = [table(layer_draws(draws, k)) for k in range(len(layers))]
    return pd.concat(tables, keys=layers, names=[layers.name])


def concentrations(draws: Draws, layout: Layout, level: float) -> pd.DataFrame:
    parameters = flatten(draws)
    if (layers := parameters.layers) is None:
        raise ValueError("Concentrations tie layers or times together, and this network has none.")
    vectors, active = np.asarray(parameters.vectors), np.asarray(layers.scales) != 0
    if layers.mean_vectors is None:
        parents, children = vectors[:, :-1], vectors[:, 1:]
    else:
        parents, children = np.asarray(layers.mean_vectors)[:, None], vectors
    columns, tables = ["inclusion", "concentration", *ESTIMATES[1:], "similarity"], []
    for k, side in enumerate(layout.sides):
        cosines = np.einsum("...n,...n", parents[..., side], children[..., side]).mean(1)
        rows = [
            [on.mean(), *estimates(values[on], level), estimates(cosine[on], level)[0]]
            for on, values, cosine in zip(
                active.T, np.asarray(layers.concentration)[..., k].T, cosines.T, strict=True
            )
        ]
        tables.append(pd.DataFrame(rows, rank_labels(len(rows)), columns, float))
    return pd.concat(tables, keys=SIDES, names=["side"]) if layout.two_sided else tables[0]


def dimension_probabilities(draws: Draws, slots: int | None = None) -> pd.DataFrame:
    slots = draws.parameters.eigenvalues.shape[-1] if slots is None else slots
    index = pd.RangeIndex(slots + 1, name="K")
    hits = np.equal.outer(index.to_numpy(), np.asarray(draws.dimension))
    rows = [
        (hit.mean(), convergence.standard_error(hit) if np.ptp(1 * hit) else 0.0) for hit in hits
    ]
    return pd.DataFrame(rows, index, ["probability", "mcse"])


def dimensions(draws: Draws, level: float) -> pd.DataFrame:
    rows = [
        [np.mean(values != 0), *estimates(values[values != 0], level)]
        for values in np.asarray(flatten(draws).eigenvalues).T
    ]
    columns = ["inclusion", "eigenvalue", *ESTIMATES[1:]]
    return pd.DataFrame(rows, rank_labels(len(rows)), columns, float)


def positions(
    draws: Draws, labels: pd.Index, sd: bool, scaled: bool, min_inclusion: float
) -> pd.DataFrame:
    inclusion = (np.asarray(draws.parameters.eigenvalues) != 0).mean((0, 1))
    # Dimensions are in order of inclusion, so the ones that are ever active come first.
    used = int(np.count_nonzero(inclusion))
    turned, active = turned_positions(draws, used, scaled)
    kept = int((inclusion[:used] >= min_inclusion).sum())
    by_rank = (turned[active[:, k], k] for k in range(kept))
    columns = [each.std(0) if sd else each.mean(0) for each in by_rank]
    table = pd.DataFrame(np.reshape(columns, (kept, len(labels))).T, labels, rank_labels(kept))
    return table * np.nan if sd and len(active) == 1 else table


def turned_positions(draws: Draws, used: int, scaled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the first dimensions' `position_draws`, and where they are active.

    A large fit is thinned, but keeps a draw of each dimension.
    """
    parameters = flatten(draws)
    eigenvalues = np.asarray(parameters.eigenvalues)[:, :used]
    vectors = np.asarray(parameters.vectors)[:, :used]
    some = evenly(len(vectors), max(_POSITION_NUMBERS // max(vectors[0].size, 1), _FEWEST_DRAWS))
    some = np.union1d(some, (eigenvalues != 0).argmax(0))
    return position_draws(eigenvalues[some], vectors[some], scaled), eigenvalues[some] != 0


def node_effects(draws: Draws, labels: pd.Index, level: float) -> pd.DataFrame:
    effects = flatten(draws).node_effects
    if effects is None:
        raise ValueError("This model has no node effects. Fit it with node_effects=True.")
    return pd.DataFrame(np.transpose(estimates(np.asarray(effects), level, 0)), labels, ESTIMATES)


def latent_term(draws: Draws, network: Network) -> pd.DataFrame:
    parameters, total = flatten(draws), np.zeros(network.layout.shape)
    rows, columns = network.layout.sides[0], network.layout.sides[-1]
    for start in range(0, len(parameters.eigenvalues), _DRAWS_AT_ONCE):
        some = slice(start, start + _DRAWS_AT_ONCE)
        values = np.asarray(parameters.eigenvalues[some])
        vectors = np.asarray(parameters.vectors[some][values != 0], float)
        total += (vectors[:, rows].T * values[values != 0]) @ vectors[:, columns]
    if not network.layout.two_sided:
        total = (total + total.T) / 2  # Exactly symmetric, whatever the rounding.
    mean = total / len(parameters.eigenvalues)
    return pd.DataFrame(mean, network.row_labels, network.column_labels)


def theta(draws: Draws, model: Model, seed: int) -> np.ndarray:
    if not model.selects_dimension:
        raise ValueError("theta belongs to the prior on the dimension, which this fit held fixed.")
    dimension = np.asarray(draws.dimension)
    with jax.enable_x64(True):  # Late sticks underflow in float32.
        flat = _theta(jax.random.key(seed), model.prior.ssibp(model.max_rank), dimension.ravel())
        return np.array(flat).reshape(*dimension.shape, -1)


@functools.partial(jax.jit, static_argnums=1)
def _theta(key: Array, prior: SSIBP, dimension: Array) -> Array:
    keys = jax.random.split(key, len(dimension))
    return jax.vmap(prior.sample_given_dimension)(keys, dimension)[0]


def estimates(values: np.ndarray, level: float, axis: int | None = None) -> list[Any]:
    ends, values = tails(level), np.asarray(values, float)
    if not values.size:
        return [np.nan] * len(ESTIMATES)
    mean = values.mean(axis)
    if values.size == np.size(mean):  # One draw says nothing of the spread.
        return [mean, *[np.nan * mean] * 3]
    return [mean, values.std(axis, ddof=1), *np.quantile(values, ends, axis)]
