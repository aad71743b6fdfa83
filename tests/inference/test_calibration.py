"""Simulation-based calibration: a true value's rank among its posterior draws is uniform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import NAMES, make_family, symmetric
from scipy import stats

import glnem_jax as gj
from glnem_jax import core

pytestmark = pytest.mark.slow

NODES, REPLICATES, DRAWS = 12, 400, 39
PRIOR = gj.Prior(
    alpha=3.0,
    kappa=0.0,
    slab_scale=4.0,
    coef_scale=0.6,
    dispersion_scale=0.6,
    node_scale=0.4,
    autoscale=False,
)


def quantities(model, data, parameters):
    eigenvalues = parameters.eigenvalues
    found = {
        "intercept": parameters.beta[0],
        "slope": parameters.beta[1],
        "dimension": (eigenvalues != 0).sum(),
        "largest": jnp.maximum(eigenvalues.max(), 0),
        "smallest": jnp.minimum(eigenvalues.min(), 0),
        "one pair": core.linear_predictor(model, data, parameters)[0, 1],
        "log likelihood": core.log_likelihood(model, data, parameters),
    }
    if model.node_effects:
        found |= {f"node scale {k}": x for k, x in enumerate(parameters.node_scale.ravel())}
        found["node effect"] = parameters.node_effects[0]
    if parameters.node_correlation is not None:
        found["node correlation"] = parameters.node_correlation
    return found | {name: jnp.ravel(value)[-1] for name, value in parameters.family.items()}


@pytest.mark.parametrize(("crossing", "node_effects"), [("auto", True), ("on", False)])
@pytest.mark.parametrize("name", NAMES)
def test_ranks_are_uniform(name, crossing, node_effects):
    model = core.Model(make_family(name), max_rank=2, node_effects=node_effects, prior=PRIOR)
    random = np.random.default_rng(0)
    check_ranks(model, 0.3 + symmetric(random, 1, NODES, NODES), crossing, random)


@pytest.mark.parametrize(("crossing", "node_effects"), [("auto", True), ("on", False)])
@pytest.mark.parametrize("name", ["directed", "bipartite"])
def test_two_sided_ranks_are_uniform(name, crossing, node_effects):
    family, structure, shape = {
        "directed": ("bernoulli", core.Directed(), (NODES, NODES)),
        "bipartite": ("poisson", core.Bipartite(NODES), (NODES, NODES + 4)),
    }[name]
    model = core.Model(
        make_family(family), max_rank=2, node_effects=node_effects, prior=PRIOR, structure=structure
    )
    random = np.random.default_rng(0)
    check_ranks(model, 0.3 + random.normal(size=(1, *shape)), crossing, random)


def check_ranks(model, covariates, crossing, random):
    covariates = jnp.asarray(covariates)
    settings = {"chains": 1, "warmup": 300, "draws": DRAWS, "thin": 6}

    def replicate(key):
        keys = jax.random.split(key, 3)
        truth = core.sample_prior(keys[0], model, core.Data(covariates[0] * 0, covariates))
        data = core.simulate(keys[1], model, truth, covariates)
        draws = core.sample(
            keys[2], model, data, sampler=gj.Sampler(crossing=crossing, max_steps=64), **settings
        )
        chain = jax.tree.map(lambda leaf: leaf[0], draws.parameters)
        return quantities(model, data, truth), jax.vmap(quantities, (None, None, 0))(
            model, data, chain
        )

    truths, draws = jax.lax.map(replicate, jax.random.split(jax.random.key(0), REPLICATES))
    assert 0.6 < np.mean(truths["dimension"] > 0) < 0.95
    p_values = {}
    for quantity, truth in truths.items():
        gaps = np.asarray(draws[quantity]) - np.asarray(truth)[:, None]
        assert np.isfinite(gaps).all(), quantity
        ranks = (gaps < 0).sum(1) + random.integers(1 + (gaps == 0).sum(1))
        p_values[quantity] = stats.chisquare(np.bincount(ranks // 5, minlength=8)).pvalue
    # About 200 such tests run in all, so this fails a correct sampler one time in twenty.
    assert min(p_values.values()) > 2.5e-4, p_values
