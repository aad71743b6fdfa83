import numpy as np
import pandas as pd
import pytest
from results.examples import LABELS, fit_at, symmetric, tables
from scipy import stats

import glnem_jax as gj
from glnem_jax.data import Pairs
from glnem_jax.data.layout import Layout
from glnem_jax.model.specification import Parameters
from glnem_jax.results import predictor


def by_hand(fit, dyads, nodes):
    """The (draw, row) means of the example model, straight from its tables."""
    p = predictor.flatten(fit.draws)
    i, j = (pd.Index(LABELS).get_indexer(dyads[end]) for end in ("source", "target"))
    size = nodes["size"].to_numpy()
    eta = p.beta @ np.array([np.ones(len(i)), dyads["distance"], size[i] + size[j]])
    eta += np.einsum("dk,dkr,dkr->dr", p.eigenvalues, p.vectors[..., i], p.vectors[..., j])
    return dyads["days"].to_numpy() * np.exp(eta + p.node_effects[:, i] + p.node_effects[:, j])


@pytest.mark.parametrize("shuffle", [False, True])
def test_chunks_match_the_definition_and_are_bounded(monkeypatch, shuffle):
    monkeypatch.setattr(predictor, "_CELLS", 1000)
    normal, n = np.random.default_rng(0).normal, 60
    i, j = np.triu_indices(n)
    if shuffle:
        order = normal(size=len(i)).argsort()
        i, j = j[order], i[order]
    arrays = normal(size=len(i)), normal(size=(len(i), 2)), normal(size=len(i))
    pairs = Pairs(i, j, *arrays, layout=Layout("undirected", (n, n), True))
    p = Parameters(*(normal(size=(7, *s)) for s in ([2], [3], [3, n])), {}, normal(size=(7, n)))
    parts = list(predictor.chunks(gj.families.Poisson(), p, pairs))
    expected = np.einsum("dk,dkr,dkr->dr", p.eigenvalues, p.vectors[..., i], p.vectors[..., j])
    expected += p.beta @ pairs.covariates.T + pairs.offset
    expected += p.node_effects[:, i] + p.node_effects[:, j]
    np.testing.assert_allclose(np.hstack([chunk.eta for chunk in parts]), expected, atol=1e-12)
    assert max(chunk.eta.size for chunk in parts) < 2000


def test_log_densities_add_up_to_the_samplers_total(short):
    pairs = short.design.pairs
    parts = predictor.chunks(short.model.family, predictor.flatten(short.draws), pairs)
    total = sum(np.nansum(chunk.log_density(pairs.outcome[chunk.rows]), 1) for chunk in parts)
    np.testing.assert_allclose(total, short.draws.log_likelihood.ravel(), atol=0.01)


def test_predictions_match_the_definition(fitted):
    dyads, nodes = tables()
    means, table = by_hand(fitted, dyads, nodes), fitted.predict(level=0.8)
    assert table[["source", "target"]].equals(dyads[["source", "target"]])
    expected = [means.mean(0), *np.quantile(means, [0.1, 0.9], 0), np.exp(-means).mean(0)]
    np.testing.assert_allclose(table.iloc[:, 2:6].T, expected, rtol=1e-4, atol=1e-12)
    np.testing.assert_array_equal(table["observed"], dyads["calls"])
    unobserved = fitted.predict(pairs="unobserved")
    np.testing.assert_allclose(unobserved["mean"], table["mean"][[3, 50]])
    assert unobserved["mean"].isna().tolist() == [False, True]


def test_counterfactuals(short):
    dyads, nodes = tables()
    nodes.loc[1, "size"] = 3.0
    every = short.predict(nodes=nodes.iloc[[1]])
    np.testing.assert_allclose(every["mean"], by_hand(short, dyads, nodes).mean(0), rtol=1e-5)
    new = dyads.iloc[[30, 0]].drop(columns="calls").assign(distance=2.0)
    turned = new.rename(columns={"source": "b", "target": "a"})
    table = short.predict(turned, nodes=nodes, source="a", target="b")
    np.testing.assert_allclose(table["mean"], by_hand(short, new, nodes).mean(0), rtol=1e-5)
    assert table["source"].tolist() == new["target"].tolist()


def test_changed_nodes_of_an_edge_list():
    nodes = pd.DataFrame({"node": list("abcd"), "x": [0.0, 1, 2, 4]})
    network = gj.Network.from_edges(pd.DataFrame({"source": ["a"], "target": ["b"]}), nodes=nodes)
    fit = fit_at(network, [0, 1], formula="y ~ absdiff(x)", family="poisson", node_effects=False)
    table = fit.predict(nodes=pd.DataFrame({"node": ["d"], "x": [0.0]}))
    np.testing.assert_allclose(np.log(table["mean"]), [1, 2, 0, 1, 1, 2], atol=1e-6)
    assert table["observed"].tolist() == [1, 0, 0, 0, 0, 0]
    assert fit.predict(pairs="unobserved").empty


def test_predictive_intervals_are_the_familys_quantiles():
    network = gj.Network.from_adjacency(symmetric(np.arange(16).reshape(4, 4)))
    table = fit_at(network, [np.log(30)], family="poisson").predict(interval="predictive")
    ends = table[["lower", "upper"]].to_numpy()
    assert (ends == ends.round()).all()
    assert np.abs(ends - stats.poisson(30).interval(0.95)).max() <= 1


def test_trials_given_as_a_grid():
    trials = symmetric(np.arange(16.0).reshape(4, 4))
    network = gj.Network.from_adjacency(np.minimum(trials, 2))
    fit = fit_at(network, [0.0], family=gj.families.Binomial(trials=11.0))
    fit = gj.Fit(**vars(fit) | {"model": gj.core.Model(gj.families.Binomial(trials=trials))})
    np.testing.assert_allclose(fit.predict()["mean"], trials[np.triu_indices(4, 1)] / 2)


def test_simulated_networks(fitted):
    networks = fitted.simulate(draws=400, seed=1)
    np.testing.assert_array_equal(networks, networks.swapaxes(1, 2))
    assert np.isnan(networks[0]).sum() == len(LABELS) + 2
    pairs = networks[:, *np.triu_indices(len(LABELS), 1)]
    errors = (pairs.mean(0) - fitted.predict()["mean"]) / (pairs.std(0) / 20)
    assert errors.std() == pytest.approx(1, abs=0.2)
    assert errors.abs().max() < 5
    np.testing.assert_array_equal(fitted.simulate(seed=1)[0], networks[0])
    assert not np.array_equal(fitted.simulate(seed=2)[0], networks[0], equal_nan=True)


@pytest.mark.parametrize(
    "options", [{"level": 95}, {"interval": "x"}, {"pairs": "x"}, {"draws": 0}]
)
def test_bad_options_are_named(short, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        short.predict(**options)
