"""Loyal and Chen's simulation design."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference.noise import Normal, Uniform, draw_noise
from glnem_jax.model.families import FAMILIES
from glnem_jax.model.simulation import simulate
from glnem_jax.model.specification import Data, Model, Parameters, Prior, check_count
from glnem_jax.studies.design import Design

_RANK, _MAX_RANK = 3, 8
_SLOPES = -0.5, 0.5, 0.0, 0.0


class _Cell(NamedTuple):
    sizes: tuple[int, ...]
    intercept: float
    strength: float
    values: dict[str, float]


_CELLS = {
    "bernoulli": _Cell((100, 200, 300), -1, 1, {}),
    "gaussian": _Cell((100, 200, 300), 1, 1, {"sigma": 3}),
    "poisson": _Cell((100, 200, 300), -1, 0.5, {}),
    "negative_binomial": _Cell((100, 150, 200), -1, 0.5, {"dispersion": 0.5}),
    "tweedie": _Cell((50, 100, 150), -1, 2, {"dispersion": 10, "power": 1.6}),
}
PUBLISHED_SIZES = {family: cell.sizes for family, cell in _CELLS.items()}
"""The numbers of nodes at which each family was studied."""


def published_design(family: str, nodes: int) -> Design:
    """Return a cell of Loyal and Chen's study, with their prior and `max_rank` 8.

    The true dimension is 3. Four covariates are uniform on (-1, 1), with coefficients -0.5, 0.5,
    0 and 0. U is the centred Q factor of rows from an even mixture of two normals, with means
    +-(1, 1, 1) / sqrt(3) and standard deviation 0.1. An eigenvalue is +-c n + sqrt(n) N(0, 1),
    where c depends on the family.

    Parameters
    ----------
    family
        A key of `PUBLISHED_SIZES`.
    nodes
        Any number above 8.
    """
    if family not in _CELLS:
        raise ValueError(f"The published families are {', '.join(_CELLS)}, not {family!r}.")
    check_count("nodes", nodes, _MAX_RANK + 1)
    kind: Any = FAMILIES[family]
    model = Model(kind(), max_rank=_MAX_RANK, prior=Prior(autoscale=False))
    generate = functools.partial(_generate, model, _CELLS[family], nodes)
    return Design(f"{family}-{nodes}", model, generate, {"family": family, "nodes": nodes})


def _generate(model: Model, cell: _Cell, nodes: int, key: Array) -> tuple[Data, Parameters]:
    noise_key, outcome_key = jax.random.split(key)
    requests = (
        (Uniform((nodes,)), Normal((_RANK, nodes))),
        (Uniform((_RANK,)), Normal((_RANK,))),
        Uniform((len(_SLOPES), nodes, nodes)),
    )
    rows, values, uniform = draw_noise(noise_key, requests)

    def either_side(noise: tuple[Array, Array], centre: float, spread: float) -> Array:
        return jnp.where(noise[0] < 0.5, -centre, centre) + spread * noise[1]

    truth = Parameters(
        beta=jnp.array([cell.intercept, *_SLOPES]),
        eigenvalues=either_side(values, cell.strength * nodes, math.sqrt(nodes)),
        vectors=model.structure.orthonormalise(either_side(rows, 1 / math.sqrt(_RANK), 0.1)),
        family={name: jnp.asarray(value, float) for name, value in cell.values.items()},
    )
    upper = jnp.triu(2 * uniform - 1, 1)
    return simulate(outcome_key, model, truth, upper + upper.swapaxes(1, 2)), truth
