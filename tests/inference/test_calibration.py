"""Simulation-based calibration: a true value's rank among its posterior draws is uniform."""

import dataclasses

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
# Narrower, so that the tails seldom give counts beyond what float32 holds.
HEAVY = dataclasses.replace(PRIOR, slab="pareto", slab_scale=1.0, coef="t", coef_scale=0.3)
PRIORS = {"published": PRIOR, "heavy": HEAVY}
SETTINGS = [("auto", True, "heavy"), ("on", False, "published")]


def quantities(model, data, parameters):
    eigenvalues, layers = parameters.eigenvalues, parameters.layers
    scales = eigenvalues if layers is None else layers.scales
    found = {
        "first coefficient": parameters.beta[0],
        "last coefficient": parameters.beta[-1],
        "dimension": (scales != 0).sum(),
        "largest": jnp.maximum(eigenvalues.max(), 0),
        "smallest": jnp.minimum(eigenvalues.min(), 0),
        "one pair": core.linear_predictor(model, data, parameters)[..., 0, 1].ravel()[-1],
        "log likelihood": core.log_likelihood(model, data, parameters),
    }
    if model.node_effects:
        found |= {f"node scale {k}": x for k, x in enumerate(parameters.node_scale.ravel())}
        found["node effect"] = parameters.node_effects[0]
    if parameters.node_correlation is not None:
        found["node correlation"] = parameters.node_correlation
    if layers is not None:
        concentration = layers.concentration * (scales != 0)[:, None]
        found |= {f"concentration {k}": x for k, x in enumerate(concentration.max(0))}
        found |= {"total concentration": concentration.sum(), "largest scale": scales.max()}
        agreement = parameters.vectors[0] * parameters.vectors[-1] * (scales != 0)[:, None]
        found["agreement"] = agreement.sum()
        optional = {"step": layers.step, "feedback": layers.feedback}
        found |= {name: value for name, value in optional.items() if value is not None}
    return found | {name: jnp.ravel(value)[-1] for name, value in parameters.family.items()}


@pytest.mark.parametrize(("crossing", "node_effects", "tails"), SETTINGS)
@pytest.mark.parametrize("name", NAMES)
def test_ranks_are_uniform(name, crossing, node_effects, tails):
    prior = PRIORS[tails]
    model = core.Model(make_family(name), max_rank=2, node_effects=node_effects, prior=prior)
    random = np.random.default_rng(0)
    check_ranks(model, 0.3 + symmetric(random, 1, NODES, NODES), crossing, random)


@pytest.mark.parametrize(("crossing", "node_effects", "tails"), SETTINGS)
@pytest.mark.parametrize("name", ["directed", "bipartite"])
def test_two_sided_ranks_are_uniform(name, crossing, node_effects, tails):
    family, structure, shape = {
        "directed": ("bernoulli", core.Directed(), (NODES, NODES)),
        "bipartite": ("poisson", core.Bipartite(NODES), (NODES, NODES + 4)),
    }[name]
    model = core.Model(
        make_family(family),
        max_rank=2,
        node_effects=node_effects,
        prior=PRIORS[tails],
        structure=structure,
    )
    random = np.random.default_rng(0)
    check_ranks(model, 0.3 + random.normal(size=(1, *shape)), crossing, random)


LAYERED = {
    "multilayer": ("ordinal", core.Multilayer(), core.Symmetric()),
    "directed-times": ("bernoulli", core.Longitudinal(), core.Directed()),
    "feedback": ("bernoulli", core.Longitudinal(feedback=True, persistence=True), core.Symmetric()),
    "groups": ("groups", core.Groups((6, NODES, 8)), core.Rectangular(NODES)),
    "one-matrix": ("groups", core.Groups((NODES,), "none"), core.Rectangular(NODES)),
}


@pytest.mark.parametrize("tails", PRIORS)
@pytest.mark.parametrize("name", LAYERED)
def test_layered_ranks_are_uniform(name, tails):
    family, hierarchy, structure = LAYERED[name]
    layers = 1 if name == "one-matrix" else 3
    model = core.Model(
        core.GroupedGaussian(groups=layers) if family == "groups" else make_family(family),
        max_rank=2,
        node_effects=name == "directed-times",
        prior=dataclasses.replace(PRIORS[tails], concentration_scale=4.0, feedback_scale=4.0),
        structure=structure,
        hierarchy=hierarchy,
    )
    random = np.random.default_rng(0)
    template = np.zeros((layers, NODES, NODES))
    if name == "feedback":
        template[0] = symmetric(random, NODES, NODES) > 0  # The first time is conditioned on.
    if family == "groups":
        template[random.random(template.shape) < 0.1] = np.nan
        template[np.arange(NODES) >= np.array(hierarchy.sizes)[:, None]] = np.nan
    covariates = 0.3 + symmetric(random, 1, *template.shape)
    check_ranks(model, covariates, "auto", random, template)


def check_ranks(model, covariates, crossing, random, template=None):
    covariates = jnp.asarray(covariates)
    settings = {"chains": 1, "warmup": 300, "draws": DRAWS, "thin": 6}

    def replicate(key):
        keys = jax.random.split(key, 3)
        if model.hierarchy is None:
            truth = core.sample_prior(keys[0], model, core.Data(covariates[0] * 0, covariates))
            data = core.simulate(keys[1], model, truth, covariates)
        else:
            data, truth = core.simulate_layers(keys[0], model, core.Data(template, covariates))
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
    print({quantity: float(f"{p:.2g}") for quantity, p in p_values.items()})
    # About 300 such tests run in all, so this fails a correct sampler one time in fourteen.
    assert min(p_values.values()) > 2.5e-4, p_values
