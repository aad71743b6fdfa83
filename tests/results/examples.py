"""Small networks and fits. Everything from `counts` has one shape, so it compiles once."""

import warnings

import numpy as np
import pandas as pd

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import Run, name_leaves
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import Parameters
from glnem_jax.modelling import build_model

FORMULA = "calls ~ distance + nodesum(size) + offset(np.log(days))"
SHORT = {"chains": 2, "warmup": 100, "draws": 20, "target_ess": None}
LABELS = ["<b>NA</b>", "007", "Zoë, $x$", *(f"n{k:02}" for k in range(3, 24))]


def tables(seed=0):
    """Counts on 24 nodes with one latent dimension. Two pairs are unobserved; one lacks data."""
    random, n = np.random.default_rng(seed), len(LABELS)
    i, j = np.triu_indices(n, 1)
    size, activity = random.normal(size=n), 0.3 * random.normal(size=n)
    side = np.where(np.arange(n) % 2, 0.9, -0.9)
    distance, days = random.normal(size=len(i)), random.integers(1, 4, len(i))
    eta = 0.5 - 0.5 * distance + 0.3 * (size[i] + size[j]) + activity[i] + activity[j]
    calls = random.poisson(days * np.exp(eta + side[i] * side[j])).astype(float)
    calls[[3, 50]], distance[50] = np.nan, np.nan
    ends = {"source": np.array(LABELS)[i], "target": np.array(LABELS)[j]}
    dyads = pd.DataFrame(ends | {"calls": calls, "distance": distance, "days": days})
    return dyads, pd.DataFrame({"node": LABELS, "size": size})


def counts(seed=0):
    dyads, nodes = tables(seed)
    return gj.Network.from_dyads(dyads, nodes=nodes)


TWO_SIDED = "calls ~ distance + sender(size) + receiver(size)"


def two_sided_tables(shape, seed=0):
    """Counts with one latent dimension, on a directed network or else a bipartite one.

    The two sides share labels either way. Returns the pairs, a node table for each side, and the
    true latent term.
    """
    random, (rows, columns) = np.random.default_rng(seed), shape
    size = [random.normal(size=n) for n in shape]
    if rows == columns:
        size[1] = size[0]
    sends, receives = (0.4 * random.normal(size=n) for n in shape)
    u, v = (random.permutation(np.resize([0.9, -0.9], n)) for n in shape)
    distance = random.normal(size=shape)
    eta = 1 - 0.5 * distance + (0.4 * size[0] + sends)[:, None] - 0.3 * size[1] + receives
    calls = random.poisson(np.exp(eta + np.outer(u, v))).astype(float)
    calls[0, 1] = np.nan
    i, j = np.nonzero(~np.eye(*shape, dtype=bool) | (rows != columns))
    ends = {"source": np.array(LABELS)[i], "target": np.array(LABELS)[j]}
    dyads = pd.DataFrame(ends | {"calls": calls[i, j], "distance": distance[i, j]})
    nodes = [pd.DataFrame({"node": LABELS[: len(x)], "size": x}) for x in size]
    return dyads, nodes, np.outer(u, v)


def two_sided(shape):
    dyads, nodes, _ = two_sided_tables(shape)
    if shape[0] == shape[1]:
        return gj.Network.from_dyads(dyads, nodes=nodes[0], directed=True)
    return gj.Network.from_dyads(dyads, nodes=nodes, bipartite=True)


def fit_counts(network=None, formula=FORMULA, **options):
    options = {"family": "poisson", "max_rank": 3, "seed": 0, "progress": False} | options
    return gj.fit(formula, counts() if network is None else network, **options)


def short_fit(*arguments, **options):
    """A fit that is too short to converge, and does not say so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains|There are too few|The sampler", gj.FitWarning)
        return fit_counts(*arguments, **SHORT | options)


def made_up(parameters, random, two_sided=False):
    """Draws around these (chain, draw) parameters, with nothing wrong in their statistics."""
    shape = parameters.beta.shape[:2]
    statistics = {
        "iterations": np.ones(shape, int),
        "diverging": np.zeros(shape, bool),
        "rounding_error": np.zeros(shape),
    }
    return Draws(parameters, random.normal(size=shape), statistics, two_sided)


def fit_at(network, beta, values=None, *, formula="y ~ 1", trials=None, draws=500, **model):
    """A plain regression whose draws all lie at `beta`, made without sampling."""
    random, design = np.random.default_rng(0), build_design(formula, network, trials=trials)
    model = build_model(design, **{"max_rank": 2, "node_effects": False} | model)
    shape = 4, draws
    parameters = Parameters(
        beta=np.asarray(beta) + 1e-9 * random.normal(size=(*shape, len(beta))),
        eigenvalues=np.zeros((*shape, model.slots)),
        vectors=np.zeros((*shape, model.slots, network.layout.n_roles)),
        family={k: np.full((*shape, *np.shape(v)), v) for k, v in (values or {}).items()},
    )
    made = made_up(parameters, random, network.layout.two_sided)
    return gj.Fit(design, model, Plan(), made, Run.fresh(4, draws, False))


def symmetric(matrix):
    return np.triu(matrix, 1) + np.triu(matrix, 1).T


def assert_same_draws(first, second):
    np.testing.assert_equal(name_leaves(first.draws), name_leaves(second.draws))
