import dataclasses

import arviz as az
import jax
import numpy as np
import pytest
import statsmodels.api as sm
from results.examples import fit_at, short_fit, symmetric
from scipy import stats
from scipy.special import logsumexp

import glnem_jax as gj
from glnem_jax.results.criteria import normalisers, pointwise
from glnem_jax.results.predictor import flatten


@pytest.fixture(scope="module")
def fit():
    return short_fit(draws=400)


def predictors(fit):
    """Every draw's eta for the observed pairs, written out, and their outcomes."""
    pairs = fit.design.pairs.take(~np.isnan(fit.design.pairs.outcome))
    draws, i, j = jax.tree.map(np.float64, flatten(fit.draws)), pairs.source, pairs.target
    u = draws.vectors
    eta = draws.beta @ pairs.covariates.T + pairs.offset
    eta += np.einsum("sk,skp,skp->sp", draws.eigenvalues, u[..., i], u[..., j])
    return eta + draws.node_effects[:, i] + draws.node_effects[:, j], pairs.outcome


def test_log_likelihood_is_scipys_and_sums_to_the_samplers(fit):
    eta, y = predictors(fit)
    found = fit.log_likelihood()
    assert found.shape == (2, 400, 274)
    np.testing.assert_allclose(found.reshape(eta.shape), stats.poisson.logpmf(y, np.exp(eta)))
    np.testing.assert_allclose(found.sum(-1), fit.draws.log_likelihood, atol=0.01)
    np.testing.assert_allclose(fit.log_likelihood(draws=4), found[:, ::100])


def test_log_likelihood_too_large_for_memory_is_refused(fit, monkeypatch):
    monkeypatch.setattr(pointwise.machine, "free_memory", lambda: 1e6)
    with pytest.raises(MemoryError, match=r"274 pairs under 800 draws.* GB.*draws=114"):
        fit.log_likelihood()
    assert fit.log_likelihood(draws=114).shape == (2, 114, 274)


def test_criteria_follow_their_definitions(fit):
    eta, y = predictors(fit)
    each = stats.poisson.logpmf(y, np.exp(eta))
    terms = -2 * (logsumexp(each, 0, b=1 / len(each)) - each.var(0, ddof=1))
    deviance = -2 * stats.poisson.logpmf(y, np.exp(eta.mean(0))).sum()
    count = 24 * 1 + 1 + 3 + 23  # Vectors, eigenvalue, coefficients and node effects.
    expected = {
        "waic": terms.sum(),
        "waic_se": terms.std() * len(y) ** 0.5,
        "dic": 2 * -2 * each.sum(1).mean() - deviance,
        "aic": deviance + 2 * count,
        "bic": deviance + np.log(274) * count,
        "parameters": count,
    }
    assert dict(fit.criteria()[list(expected)]) == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_waic_is_close_to_arvizs_leave_one_out(fit):
    loo = az.loo(fit.to_arviz(log_likelihood=True))
    assert fit.criteria()["waic"] == pytest.approx(-2 * loo.elpd, abs=10)


def test_aic_and_bic_at_rank_zero_are_statsmodels():
    random = np.random.default_rng(0)
    x = symmetric(random.normal(size=(15, 15)))
    y, upper = symmetric(random.poisson(np.exp(1 + x / 2))), np.triu_indices(15, 1)
    glm = sm.GLM(y[upper], sm.add_constant(x[upper]), sm.families.Poisson()).fit()
    network = gj.Network.from_adjacency(y, {"x": x})
    found = fit_at(network, glm.params, formula="y ~ x", family="poisson", rank=0).criteria()
    assert (found["aic"], found["bic"]) == pytest.approx((glm.aic, glm.bic_llf))


def test_thinning_is_unbiased(fit, monkeypatch):
    whole, random = fit.criteria(), np.random.default_rng(0)
    monkeypatch.setattr(pointwise, "_MOST_DENSITIES", 1)
    monkeypatch.setattr(pointwise, "_FEWEST_DRAWS", 20)
    found = []
    for _ in range(150):
        order = random.permutation(400)
        draws = jax.tree.map(lambda leaf, order=order: leaf[:, order], fit.draws)
        found.append(dataclasses.replace(fit, draws=draws).criteria())
    assert {row["draws"] for row in found} == {20}
    assert found[0]["dic"] == pytest.approx(whole["dic"])
    # Without the correction, the bias would be about 2.
    assert np.mean([row["waic"] for row in found]) == pytest.approx(whole["waic"], abs=1)


@pytest.mark.parametrize(
    ("power", "count", "is_spared"),
    [(1.6, 3000, True), (1.6, 50, False), (1.01, 3000, False)],
    ids=["interpolated", "tabulated", "too ragged to interpolate"],
)
def test_the_tweedie_normaliser_is_accurate_by_every_route(power, count, is_spared, monkeypatch):
    family, random = gj.families.Tweedie(), np.random.default_rng(0)
    y = np.append(np.exp(random.uniform(-2, 9, count)), [0, 0])
    values = {"dispersion": np.array([2.0, 2.5]), "power": np.array([power, power + 0.002])}
    evaluate, calls = normalisers._by_draw, []
    with jax.enable_x64(True):
        exact = evaluate(family, np.resize(y, 3002), values)[:, : len(y)]
    monkeypatch.setattr(normalisers, "_by_draw", lambda *a: calls.append(1) or evaluate(*a))
    found = normalisers.normaliser_of(family, values, y)(slice(None))
    np.testing.assert_allclose(found, exact, atol=2e-5)
    assert (64 * len(calls) < count / 4) == is_spared


@pytest.mark.slow
def test_trees_reproduces_the_published_waic(real_data):
    network = gj.Network.from_dyads(real_data / "trees" / "dyads.csv")
    with pytest.warns(gj.FitWarning, match="Degrees are more varied"):
        fit = gj.fit(
            "shared_parasites ~ taxonomic + geographic + log_genetic",
            network,
            family="negative_binomial",
            prior=gj.Prior(autoscale=False),
            node_effects=False,
            seed=0,
            progress=False,
        )
    assert fit.criteria()["waic"] == pytest.approx(3808, abs=3)
