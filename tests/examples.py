"""Families, parameters and networks that several test modules share."""

from pathlib import Path

import jax
import numpy as np

from glnem_jax import families
from glnem_jax.core import Data, Parameters, condition, simulate
from glnem_jax.inference.driver import drive, new_run
from glnem_jax.inference.settings import Plan

ORACLES = Path(__file__).parent / "oracles"

VALUES = {
    "sigma": 0.8,
    "dispersion": 0.6,
    "power": 1.4,
    "zero_probability": 0.25,
    "cutpoints": np.array([0.0, 0.7, 1.9]),
}
_OPTIONS = {"binomial": {"trials": 7.0}, "ordinal": {"levels": (-1, 0, 1, 4)}}


def make_family(name, link=None):
    kind = families.FAMILIES[name]
    return kind(link or kind.links[0], **_OPTIONS.get(name, {}))


def values_of(family):
    return {parameter.name: np.array(VALUES[parameter.name]) for parameter in family.parameters}


NAMES = list(families.FAMILIES)
NAMES_AND_LINKS = [(name, link) for name in NAMES for link in families.FAMILIES[name].links]


def symmetric(random, *shape):
    upper = np.triu(random.normal(size=shape))
    return upper + np.triu(upper, 1).swapaxes(-1, -2)


def orthonormal(random, rank, nodes):
    free = random.normal(size=(nodes, rank))
    return np.linalg.qr(free - free.mean(0))[0].T


def heavy_slab(random, scale, cap, size):
    """Draw from the default slab: the smaller of a Pareto and a Weibull, with either sign."""
    sizes = np.minimum(scale * random.pareto(1, size), cap * random.weibull(2, size))
    return random.choice([-1, 1], size) * sizes


def make_network(model, nodes, eigenvalues, seed=0, beta=(0.3, 0.5, -0.4)):
    """Return simulated NumPy data and the parameters behind them."""
    random = np.random.default_rng(seed)
    effects = 0.4 * random.normal(size=nodes)
    truth = Parameters(
        np.array(beta),
        np.array(eigenvalues, float),
        orthonormal(random, len(eigenvalues), nodes),
        values_of(model.family),
        *((effects - effects.mean(), 0.4) if model.node_effects else ()),
    )
    covariates = symmetric(random, len(beta) - model.intercept, nodes, nodes)
    outcome = jax.jit(simulate)(jax.random.key(seed), model, truth, covariates).outcome
    return Data(np.array(outcome, float), covariates), truth


def run_chains(model, data, **settings):
    """Return draws from the threaded driver, which compiles less than `core.sample`."""
    posterior, plan = condition(model, data), Plan(**{"target_ess": None} | settings)
    run = new_run(posterior, plan)
    drive(run, posterior, plan)
    return run.draws()
