import itertools

import networkx as nx
import numpy as np
import pytest
from results.examples import fit_at, short_fit, symmetric
from scipy import stats

import glnem_jax as gj

N = 60


def graph_fit(graph):
    network = gj.Network.from_adjacency(nx.to_numpy_array(graph, weight=None))
    density = nx.density(graph)
    return fit_at(network, [np.log(density / (1 - density))], family="bernoulli")


def test_binary_statistics_are_networkxs():
    graph = nx.karate_club_graph()
    result = graph_fit(graph).goodness_of_fit(draws=50)
    expected = {
        "density": nx.density(graph),
        "degree_sd": np.std([degree for _, degree in graph.degree]),
        "transitivity": nx.transitivity(graph),
    }
    assert dict(result.observed) == pytest.approx(expected)
    histogram = nx.degree_histogram(graph)
    assert list(result.degrees["observed"]) == [sum(histogram[k:]) for k in range(len(histogram))]
    # A random graph has the club's density, but not its hubs.
    assert 0.2 < result.table.loc["density", "p_value"] < 0.8
    assert result.table.loc["degree_sd", "p_value"] == 0


def test_weighted_statistics_use_only_observed_pairs():
    random = np.random.default_rng(0)
    y = symmetric(np.where(random.random((12, 12)) < 0.2, np.nan, random.poisson(1, (12, 12))))
    y[0], y[:, 0], y[np.diag_indices(12)] = np.nan, np.nan, np.nan
    result = fit_at(gj.Network.from_adjacency(y), [0.0], family="poisson").goodness_of_fit(draws=2)
    y = y[1:, 1:]
    triads = np.array(
        [(y[a, b], y[b, c], y[a, c]) for a, b, c in itertools.permutations(range(11), 3)]
    )
    triads = triads[~np.isnan(triads).any(1)]
    expected = {
        "zero_share": np.mean(y[~np.isnan(y)] == 0),
        "degree_sd": (y > 0).sum(1).std(),
        "transitivity": (triads > 0).all(1).sum() / (triads[:, :2] > 0).all(1).sum(),
        "outcome_sd": np.nanstd(y),
        "node_mean_sd": np.nanmean(y, 1).std(),
        "triad_dependence": ((triads - np.nanmean(y)) / np.nanstd(y)).prod(1).mean(),
    }
    assert dict(result.observed) == pytest.approx(expected, abs=1e-6)


def test_replicates_lack_the_pairs_that_the_data_lack():
    y = symmetric(np.random.default_rng(0).poisson(1.0, (12, 12))).astype(float)
    y[2, 3] = y[3, 2] = y[0, 1] = y[1, 0] = np.nan
    network, seen = gj.Network.from_adjacency(y, impossible=[(0, 1)]), []
    fit = fit_at(network, [0.0], family="poisson")
    fit.goodness_of_fit({"spy": lambda matrix: seen.append(matrix) or 0}, draws=3)
    np.fill_diagonal(y, np.nan)
    np.testing.assert_array_equal(seen[0], y)
    assert len(seen) == 4
    assert all((np.isnan(matrix) == np.isnan(y)).all() for matrix in seen)


def test_outcomes_with_no_zeros_are_tied_above_their_median():
    y = symmetric(np.random.default_rng(0).normal(5, 1, (12, 12)))
    fit = fit_at(gj.Network.from_adjacency(y), [5.0], {"sigma": 1.0}, family="gaussian")
    result = fit.goodness_of_fit(draws=5)
    assert result.threshold == np.median(y[np.triu_indices(12, 1)])
    assert result.observed["density"] == 0.5
    assert "zero_share" not in result.observed


def test_a_statistic_that_is_undefined_has_no_p_value():
    table = graph_fit(nx.Graph([(0, 1), (2, 3)])).goodness_of_fit(draws=20).table
    assert table.loc["transitivity", ["observed", "p_value"]].isna().all()


def test_a_real_fit_passes_repeatably_and_names_stay_text():
    fit, extra = short_fit(), {"<b>top</b>": np.nanmax}
    result = fit.goodness_of_fit(extra, draws=40)
    assert result.observed["<b>top</b>"] == np.nanmax(fit.design.pairs.outcome)
    assert result.table["p_value"].between(0.01, 0.99).all()
    assert result.table.equals(fit.goodness_of_fit(extra, draws=40).table)
    assert not result.table.equals(fit.goodness_of_fit(extra, draws=40, seed=1).table)
    assert "<b>" not in result._repr_html_()
    assert "40 replicate networks" in repr(result)


@pytest.mark.parametrize(
    ("statistics", "error", "message"),
    [
        (np.nanmax, TypeError, "must map names to functions"),
        ({"rows": lambda y: np.nansum(y, 0)}, TypeError, r"'rows'.*one number.*\(34,\)"),
        ({"mean": np.mean}, ValueError, "'mean' is NaN.*nanmean"),
    ],
)
def test_bad_statistics_are_explained(statistics, error, message):
    with pytest.raises(error, match=message):
        graph_fit(nx.karate_club_graph()).goodness_of_fit(statistics)


def tweedie(random, eta):
    counts = random.poisson(np.exp(eta / 2))  # Dispersion 2 and power 1.5.
    return random.gamma(counts, np.exp(eta / 2))


TRUE_MODELS = {
    "bernoulli": ({}, lambda r, eta: r.logistic(eta) > 0),
    "binomial": ({}, lambda r, eta: r.binomial(5, stats.logistic.cdf(eta))),
    "poisson": ({}, lambda r, eta: r.poisson(np.exp(eta))),
    "negative_binomial": (
        {"dispersion": 0.5},
        lambda r, eta: r.negative_binomial(2, 2 / (2 + np.exp(eta))),
    ),
    "zero_inflated_poisson": (
        {"zero_probability": 0.3},
        lambda r, eta: r.poisson(np.exp(eta)) * (r.random(eta.shape) > 0.3),
    ),
    "ordinal": (
        {"cutpoints": np.array([0.0, 1.0])},
        lambda r, eta: 1 + np.digitize(r.normal(eta), [0, 1]),
    ),
    "gaussian": ({"sigma": 2.0}, lambda r, eta: r.normal(eta, 2)),
    "gamma": ({"dispersion": 0.5}, lambda r, eta: r.gamma(2, np.exp(eta) / 2)),
    "tobit": ({"sigma": 2.0}, lambda r, eta: np.maximum(r.normal(eta, 2), 0)),
    "tweedie": ({"dispersion": 2.0, "power": 1.5}, tweedie),
}


def residuals_of(family, values, simulate):
    random = np.random.default_rng(1)
    x = symmetric(random.normal(size=(N, N)))
    y = symmetric(simulate(random, 0.3 + 0.8 * x).astype(float))
    network = gj.Network.from_adjacency(y, {"x": x, "tries": np.full((N, N), 5)})
    trials = "tries" if family == "binomial" else None
    options = {"formula": "y ~ x", "family": family, "trials": trials, "draws": 4}
    return fit_at(network, [0.3, 0.8], values, **options).residuals()


@pytest.mark.parametrize("family", TRUE_MODELS)
def test_residuals_are_uniform_under_the_true_model(family):
    table = residuals_of(family, *TRUE_MODELS[family])
    assert stats.kstest(table["quantile"], "uniform").pvalue > 0.005
    assert stats.spearmanr(table["fitted"], table["residual"]).pvalue > 0.005


def test_residuals_lie_between_scipys_limits_and_expose_a_wrong_family():
    table = residuals_of("poisson", {}, TRUE_MODELS["negative_binomial"][1])
    lower, upper = (stats.poisson.cdf(table["observed"] - k, table["fitted"]) for k in (1, 0))
    assert table["quantile"].between(lower - 1e-9, upper + 1e-9).all()
    assert np.isfinite(table["residual"]).all()
    assert stats.kstest(table["quantile"], "uniform").pvalue < 1e-6


def test_residuals_of_a_real_fit_are_not_shrunk_by_overfitting():
    fit = short_fit(draws=200)
    tables = [fit.residuals(seed=seed) for seed in range(20)]
    assert len(tables[0]) == fit.pair_counts["used"]
    assert tables[0].equals(fit.residuals(seed=0))
    assert np.mean([table["residual"].var() for table in tables]) == pytest.approx(1, abs=0.15)
