import dataclasses
import warnings
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from large_examples import BETA, FORMULA, edge_list

import glnem_jax as gj
from glnem_jax.data import sparse
from glnem_jax.inference.variational import response
from glnem_jax.results.goodness import predictive

NODES = 400


def approximate(network, method="variational", formula=FORMULA, **options):
    settings = {"family": "poisson", "max_rank": 4, "seed": 0, "progress": False}
    return gj.fit(formula, network, method=method, **settings | options)


@pytest.fixture(scope="module")
def case():
    return edge_list(nodes=NODES, shift=0, gaps=False)


@pytest.fixture(scope="module")
def fit(case):
    with warnings.catch_warnings():
        warnings.simplefilter("error", gj.FitWarning)
        return approximate(case[0], draws=200)


def assert_recovers(fit, mean):
    assert fit.verdict.converged
    assert fit.dimension_probabilities().to_dict() == {0: 0, 1: 0, 2: 1, 3: 0, 4: 0}
    slopes = fit.summary().iloc[1:3]
    assert (abs(slopes["mean"] - BETA[1:]) < 3.5 * slopes["sd"]).all()
    table = fit.predict(draws=100)
    truth = mean[fit._with_every_pair("this").design.pairs.cells]
    assert np.corrcoef(np.log(table["mean"]), np.log(truth))[0, 1] > 0.9
    assert 0.88 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.99


def test_it_recovers_the_model_from_a_sample_of_the_zeros(fit, case):
    assert len(fit.design.pairs) < case[0].n_pairs / 2
    assert_recovers(fit, case[1])
    # The node effects' spread sets the error of a node term, as in a regression over the nodes.
    expected = 0.4 / (case[0].nodes["size"].std() * np.sqrt(NODES))
    assert expected < fit.summary().loc["beta[nodesum(size)]", "sd"] < 1.4 * expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["directed", "bipartite"])
def test_it_recovers_two_sided_networks(kind):
    network, mean = edge_list(kind, NODES, gaps=False)
    assert_recovers(approximate(network), mean)


def test_the_intercept_is_covered_although_the_positions_are_not_normal(fit):
    intercept = fit.summary().loc["beta[Intercept]"]
    assert intercept["lower"] < BETA[0] < intercept["upper"] < intercept["lower"] + 0.25


def test_the_point_estimate_is_the_centre_and_claims_no_intervals(fit, case):
    point = approximate(case[0], "map")
    np.testing.assert_allclose(point.summary()["mean"][:3], fit.summary()["mean"][:3], atol=1e-4)
    assert point.summary()[["sd", "lower", "upper"]].isna().all(axis=None)
    assert point.top_pairs(1)[["lower", "upper"]].isna().all(axis=None)
    assert point.positions(sd=True).isna().all(axis=None)
    plt.switch_backend("agg")
    assert point.plot.coefficients().get_xlabel() == "point estimate"
    plt.close("all")
    assert "Approximate: this is a point estimate" in str(point)


def test_a_random_graph_has_no_dimension_and_next_to_no_node_effects():
    network = gj.Network.from_networkx(nx.fast_gnp_random_graph(600, 0.02, seed=0))
    options = {"formula": "y ~ 1", "family": "bernoulli", "node_effects": True}
    summary = approximate(network, draws=100, **options).summary()
    assert summary.loc["dimension", "mean"] == 0
    # Degrees near 12 at 600 nodes cannot reveal a scale below about 0.08.
    assert summary.loc["node_scale", "lower"] < 0.06
    assert summary.loc["node_scale", "mean"] < 0.11


def test_at_rank_zero_it_is_least_squares():
    random = np.random.default_rng(0)
    i, j = np.triu_indices(40, 1)
    table = pd.DataFrame({"source": i, "target": j, "x": random.normal(2000, 10, len(i))})
    table["y"] = 300 * table["x"] + random.normal(0, 5000, len(i))
    found = approximate(gj.Network.from_dyads(table), formula="y ~ x", family="gaussian", rank=0)
    expected, summary = sm.OLS(table["y"], sm.add_constant(table["x"])).fit(), found.summary()
    assert (abs(summary["mean"][:2].to_numpy() - expected.params) < 0.2 * expected.bse).all()
    np.testing.assert_allclose(summary["sd"][:2], expected.bse, rtol=0.03)
    assert summary.loc["sigma", "mean"] == pytest.approx(expected.scale**0.5, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "formula", "kind"),
    [
        ("bernoulli", FORMULA.replace("count", "I(count > 0)"), "directed"),
        ("negative_binomial", FORMULA, "undirected"),
    ],
)
def test_it_agrees_with_the_sampler(family, formula, kind, monkeypatch):
    # The sampler takes the nodes' prior at its word, so here the approximation must too.
    monkeypatch.setattr(response, "_NORMAL_QUANTILE", np.inf)
    network = edge_list(kind, 150, shift=1.5)[0]
    found = approximate(network, formula=formula, family=family).summary()
    exact = approximate(network, "mcmc", formula, family=family, chains=2, warmup=400, draws=400)
    exact = exact.summary().loc[found.index[:3]]
    assert (abs(found["mean"][:3] - exact["mean"]) < exact["sd"]).all()
    np.testing.assert_allclose(found["sd"][:3], exact["sd"], rtol=0.25)


def test_it_says_that_it_is_approximate(fit):
    assert "variational (approximate)" in str(fit)
    assert "Approximate" in fit._repr_html_()
    assert fit.idata.posterior.attrs["method"] == "variational"
    assert "beta[Intercept]" in az.summary(fit.idata, kind="stats").index
    for call in (fit.criteria, fit.theta, fit.plot.trace, lambda: fit.draw_more(5)):
        with pytest.raises(ValueError, match="needs a fit with method='mcmc'"):
            call()
    with pytest.raises(ValueError, match="cross_validate needs a fit with method='mcmc'"):
        gj.cross_validate(fit)


def test_stopping_early_is_reported(case):
    with pytest.warns(gj.FitWarning) as caught:
        short = approximate(case[0], "map", max_iterations=20)
    assert "still improving when it reached 20 steps" in str(caught[0].message)
    assert not short.verdict.converged


def test_top_pairs_are_the_best_predictions_without_a_tie(fit):
    table = fit.predict().query("observed == 0")
    own = table[(table["source"] == "7") | (table["target"] == "7")].nlargest(8, "mean")
    whole = fit._with_every_pair("this").top_pairs(8, sources=[7])
    np.testing.assert_allclose(whole["mean"], own["mean"], rtol=1e-6)
    every = fit.top_pairs(8)
    assert (every.groupby("source").size() == 8).all()
    assert (every["observed"] == 0).all()
    assert (every["source"] != every["target"]).all()
    assert len(set(every.query("source == '7'")["target"]) & set(whole["target"])) >= 6


def test_sampled_checks_measure_the_data_and_accept_a_true_model(fit, case, monkeypatch):
    full = fit.goodness_of_fit(draws=1)
    monkeypatch.setattr(predictive, "LARGE", 0)
    result = fit.goodness_of_fit(draws=40)
    assert "at 400 random nodes" in repr(result)
    np.testing.assert_array_equal(np.sort(result.observed_degrees), np.sort(full.observed_degrees))
    clustering = nx.average_clustering(nx.from_pandas_edgelist(case[0].dyads))
    assert result.observed["clustering"] == pytest.approx(clustering, abs=0.006)
    np.testing.assert_allclose(result.table["mean"], result.observed, rtol=0.12)
    assert fit.residuals()["residual"].std() == pytest.approx(1, abs=0.03)
    plt.switch_backend("agg")
    assert len(fit.plot.overview()) == 6
    plt.close("all")


def test_what_needs_every_pair_is_refused_past_the_limit(fit, monkeypatch):
    monkeypatch.setattr(sparse, "MOST_PAIRS", 1000)
    for call in (fit.predict, fit.simulate, fit.latent_term, fit.log_likelihood):
        with pytest.raises(MemoryError, match=r"needs every pair\. This network has 79,800"):
            call()
    assert len(fit.predict(pd.DataFrame({"source": [1], "target": [2]}))) == 1


def test_a_saved_fit_stays_sparse_and_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = gj.load(tmp_path / "fit.nc"), pd.DataFrame({"source": [1], "target": [2]})
    assert (str(loaded), len(loaded.design.pairs)) == (str(fit), len(fit.design.pairs))
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    pd.testing.assert_frame_equal(loaded.top_pairs(2), fit.top_pairs(2))


def test_a_file_from_the_first_format_loads():
    fit = gj.load(Path(__file__).parents[1] / "results" / "fixtures" / "saved_variational_fit.nc")
    assert (fit.method, fit.design.edges.shape) == ("variational", (260, 260))
    assert fit.predict()["mean"].sum() == pytest.approx(fit.design.edges.outcome.sum(), rel=0.1)


def test_an_exact_fit_that_is_too_large_is_refused_with_the_alternative():
    ring = np.arange(100_000)
    network = gj.Network.from_edges(pd.DataFrame({"source": ring, "target": np.roll(ring, 1)}))
    with pytest.raises(ValueError, match=r"4,999,950,000 pairs.* hours here.*'variational'"):
        gj.fit("y ~ 1", network, family="bernoulli")
    unlisted = gj.Network(dataclasses.replace(network._listing, unlisted="unobserved"))
    with pytest.raises(MemoryError, match=r"GB of memory.*because it is not an edge list"):
        gj.fit("y ~ 1", unlisted, family="bernoulli", method="map")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laplace"}, "The methods are: mcmc, variational, map"),
        ({"checkpoint": "run.npz"}, "checkpoint= is for method='mcmc'"),
        ({"method": "mcmc", "max_hours": 0}, "max_hours must be positive"),
        ({"method": "mcmc", "devices": "cpu"}, "devices must be a list"),
        ({"formula": "count ~ nodesum(weight)"}, "Unknown column 'weight'"),
        ({"family": "gamma"}, "gamma family needs each outcome"),
    ],
)
def test_bad_options_are_named(case, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        approximate(case[0], **options)
