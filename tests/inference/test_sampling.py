"""The pure sampler under `vmap`, and the behaviour of the threaded driver."""

import dataclasses

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from examples import make_network

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference import chain, driver, sampling
from glnem_jax.inference.convergence import identified, judge, standard_error
from glnem_jax.inference.run import select
from glnem_jax.inference.settings import Plan

MODEL = core.Model(gj.families.Poisson(), max_rank=3)


def run(data, model=MODEL, **settings):
    posterior, plan = core.condition(model, data), Plan(**settings)
    result = driver.new_run(posterior, plan)
    driver.drive(result, posterior, plan)
    return result


def assert_same_distribution(first, second):
    first, second = identified(first), identified(second)
    for name in first.keys() & second.keys():
        error = np.hypot(standard_error(first[name]), standard_error(second[name]))
        assert first[name].mean() == pytest.approx(second[name].mean(), abs=4.5 * error + 1e-3), (
            name
        )


@pytest.fixture(scope="module")
def data():
    return make_network(MODEL, 24, [14, -12])[0]


@pytest.mark.slow
def test_vmap_compiles_once_agrees_with_a_loop_and_converts(monkeypatch):
    traces = []
    monkeypatch.setattr(sampling, "advance", lambda *a: traces.append(1) or chain.advance(*a))
    networks = [make_network(MODEL, 24, [14, -12], seed)[0] for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *networks)
    batch = jax.jit(jax.vmap(lambda key, data: core.sample(key, MODEL, data, chains=2)))
    batch(jax.random.split(jax.random.key(0), 3), stacked)
    draws = batch(jax.random.split(jax.random.key(1), 3), stacked)
    assert len(traces) == 1
    for index, network in enumerate(networks):
        assert_same_distribution(select(draws, index), run(network).draws())
    idata = gj.to_arviz(draws)
    assert dict(idata["posterior"]["beta"].sizes) == {
        "chain": 2,
        "draw": 1000,
        "replicate": 3,
        "term": 3,
    }
    assert float(az.rhat(idata, var_names=["beta"])["beta"].max()) < 1.02


def test_draws_do_not_depend_on_how_the_run_is_cut(data, monkeypatch):
    settings = {"warmup": 100, "draws": 60, "target_ess": None}
    whole = run(data, **settings).draws()
    monkeypatch.setattr(driver, "_SECONDS_PER_CALL", 1e-9)
    np.testing.assert_array_equal(
        run(data, **settings).draws().log_likelihood, whole.log_likelihood
    )


def test_drawing_continues_to_the_target_and_thins(data):
    result = run(data, draws=50, target_ess=600)
    draws = result.draws()
    assert judge(draws, 600).converged
    assert 50 < result.stored <= 1200
    done = [int(progress.state["iteration"]) - 1000 for progress in result.chains]
    assert draws.statistics["iterations"].sum(1).tolist() == done


def test_the_budget_ends_a_run_that_cannot_reach_its_target(data):
    result = run(data, draws=50, target_ess=1e6, max_iterations=300)
    assert not judge(result.draws(), 1e6).converged
    assert max(int(progress.state["iteration"]) for progress in result.chains) == 1300


def test_vectors_stay_centred_and_orthonormal(data):
    parameters = run(data, target_ess=None, draws=200).draws().parameters
    vectors = parameters.vectors * (parameters.eigenvalues != 0)[..., None]
    expected = (parameters.eigenvalues != 0)[..., None] * np.eye(3)
    np.testing.assert_allclose(vectors @ vectors.swapaxes(-1, -2), expected, atol=1e-5)
    np.testing.assert_allclose(vectors.sum(-1), 0, atol=1e-5)


def test_float32_is_used_only_where_it_is_accurate(data):
    assert not run(data, target_ess=None, draws=10).double
    huge, truth = make_network(MODEL, 24, [14, -12], beta=(16.0, 0.5, -0.4))
    result = run(huge, target_ess=None)
    assert result.double
    beta = result.draws().parameters.beta.reshape(-1, 3)
    np.testing.assert_array_less(np.abs(beta.mean(0) - truth.beta), 4 * beta.std(0))
    assert beta.std(0).max() < 1e-4


def test_float32_changes_in_log_likelihood_are_within_their_estimate(data):
    result = run(data, target_ess=None, draws=50)
    draws = select(result.draws(), 0)
    with jax.enable_x64(True):
        parameters = jax.tree.map(lambda leaf: leaf.astype(float), draws.parameters)
        exact = np.asarray(jax.vmap(core.log_likelihood, (None, None, 0))(MODEL, data, parameters))
    np.testing.assert_allclose(draws.log_likelihood, exact, atol=1e-3)
    assert draws.statistics["rounding_error"].max() < 1e-3


def test_relabelling_the_nodes_changes_nothing(data):
    order = np.random.default_rng(0).permutation(24)
    relabelled = jax.tree.map(lambda grids: grids[..., order, :][..., order], data)
    assert_same_distribution(run(data).draws(), run(relabelled, seed=1).draws())


def test_units_of_a_covariate_change_nothing(data):
    stretch = np.array([1e9, 1e-9])
    other = dataclasses.replace(data, covariates=data.covariates * stretch[:, None, None])
    draws = run(other, seed=1).draws()
    draws.parameters.beta[..., 1:] *= stretch
    assert_same_distribution(run(data).draws(), draws)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-5, 1e12])
@pytest.mark.parametrize(
    "family", [gj.families.Gaussian(), gj.families.Tweedie()], ids=lambda f: f.name
)
def test_units_of_the_outcome_change_nothing(family, factor):
    model = core.Model(family, max_rank=3, node_effects=True)
    data = make_network(model, 24, [14, -12])[0]
    draws = run(dataclasses.replace(data, outcome=factor * data.outcome), model, seed=1).draws()
    found = draws.parameters
    if family.name == "gaussian":
        for leaf in (found.beta, found.eigenvalues, found.node_scale, found.family["sigma"]):
            leaf /= factor
    else:
        found.beta[..., 0] -= np.log(factor)
        found.family["dispersion"] /= factor ** (2 - found.family["power"])
    density_count = np.sum(np.triu(data.outcome != 0, 1))
    draws.log_likelihood[...] += density_count * np.log(factor)
    assert_same_distribution(run(data, model).draws(), draws)


@pytest.mark.slow
def test_weak_signal_gives_the_same_dimension_from_above_and_below():
    model = core.Model(gj.families.Bernoulli(), max_rank=6)
    data = make_network(model, 70, [70, -44, 41], seed=11)[0]
    posterior, plan = core.condition(model, data), Plan(draws=2000, target_ess=1500)
    found = []
    for start in (6, 0):
        begun = dataclasses.replace(posterior, rank=np.int32(start))
        result = driver.new_run(begun, plan)
        driver.drive(result, begun, plan)
        found.append(result.draws().dimension)
    above, below = found
    assert np.sort(np.bincount(above.ravel()))[-2] > 0.1 * above.size, "the signal is not weak"
    for k in range(7):
        error = np.hypot(standard_error(above == k), standard_error(below == k))
        assert np.mean(above == k) == pytest.approx(np.mean(below == k), abs=4 * error + 2e-3)


@pytest.mark.slow
def test_default_intervals_cover_a_node_term_when_nodes_differ():
    random, nodes, covered = np.random.default_rng(0), 75, []
    i, j = np.triu_indices(nodes, 1)
    for seed in range(150):
        x, activity = random.normal(size=nodes), 0.3 * random.normal(size=nodes)
        y = 1 + 0.5 * (x[i] + x[j]) + activity[i] + activity[j] + random.normal(size=len(i))
        dyads, table = {"source": i, "target": j, "y": y}, {"node": range(nodes), "x": x}
        network = gj.Network.from_dyads(pd.DataFrame(dyads), nodes=pd.DataFrame(table))
        settings = {"chains": 2, "warmup": 300, "draws": 400, "target_ess": None, "progress": False}
        fit = gj.fit("y ~ nodesum(x)", network, family="gaussian", seed=seed, **settings)
        lower, upper = np.quantile(fit.draws.parameters.beta[..., 1], [0.025, 0.975])
        covered.append(lower < 0.5 < upper)
    assert 0.9 <= np.mean(covered) <= 0.99
