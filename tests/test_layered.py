"""Fitting layers and times end to end. The quick tests share one compiled program."""

import dataclasses
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from results.examples import assert_same_draws
from results.layered_examples import AXES, FORMULA, INTERCEPTS, dyads, latent_terms, network

import glnem_jax as gj
from glnem_jax import cli
from glnem_jax.planning import check_memory
from glnem_jax.results.criteria import predictive_density

SHORT = {"chains": 1, "warmup": 150, "draws": 100, "target_ess": None}


@pytest.fixture(autouse=True)
def quiet():
    """These runs are too short to converge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        yield


def run(net, formula=FORMULA, **options):
    options = {"family": "poisson", "max_rank": 2, "seed": 0, "progress": False} | SHORT | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return gj.fit(formula, net, **options)


def assert_likelihoods_agree(fit):
    """The sampler's totals, from grids, are those of the aligned draws on the labelled pairs."""
    assert_allclose(fit.log_likelihood().sum(-1), fit.draws.log_likelihood, rtol=1e-4)


@pytest.fixture(scope="module")
def fit():
    table = dyads("undirected", "layer")
    table.loc[[3, 100], "calls"] = np.nan
    return run(network("undirected", "layer", table))


def test_the_truth_is_recovered(fit):
    assert_likelihoods_agree(fit)
    means = fit.summary()["mean"]
    assert means["beta[distance]"] == pytest.approx(-0.5, abs=0.1)
    intercepts = means[[f"beta[Intercept[{label}]]" for label in AXES["layer"]]]
    assert_allclose(intercepts, INTERCEPTS[:3], atol=0.25)
    assert fit.dimension_probabilities().idxmax() == 1
    assert fit.concentrations()["similarity"][1] > 0.9
    side = np.resize([1.0, -1.0], 12) / np.sqrt(12)
    assert abs(fit.positions()[1].to_numpy().reshape(3, 12).dot(side).sum()) > 2.8


def test_a_saved_fit_continues_as_an_unbroken_run(fit, tmp_path):
    run(fit.design.network, draws=60).save(tmp_path / "fit.nc")
    assert_same_draws(gj.load(tmp_path / "fit.nc").draw_more(40, progress=False), fit)


def test_a_checkpoint_resumes_only_its_own_model(fit, tmp_path):
    net, path = fit.design.network, tmp_path / "run.npz"
    for _ in range(2):
        assert_same_draws(run(net, checkpoint=path), fit)
    with pytest.raises(ValueError, match="other data, settings or seed"):
        run(net, checkpoint=path, prior=gj.Prior(concentration_scale=1.0))


def test_cross_validation_hides_pairs_layer_by_layer(fit):
    result = gj.cross_validate(fit, folds=3, progress=False)
    pairs, net = result.pairs, fit.design.network
    assert len(pairs) == 196
    assert pairs.groupby(["source", "target"])["fold"].nunique().max() == 3
    held, table = pairs["fold"].to_numpy() == 0, net.dyads.dropna()
    refit = run(network("undirected", "layer", table[~held]))
    # The same seed and the same visible outcomes give the same draws.
    unseen = fit.design.pairs.take(~np.isnan(fit.design.pairs.outcome)).take(held)
    expected = predictive_density(refit, unseen)
    assert_allclose(pairs["log_density"][held], expected)
    assert result.log_density < fit.log_likelihood().sum(-1).mean()


@pytest.mark.slow
def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli, "_cache_compilations", lambda: None)
    dyads("undirected", "layer").rename(columns={"layer": "kind"}).to_csv(
        tmp_path / "a.csv", index=False
    )
    command = ["fit", str(tmp_path / "a.csv"), "--formula", FORMULA, "--family", "poisson"]
    short = ["--max-rank=2", "--chains=1", "--warmup=150", "--draws=100", "--max-iterations=100"]
    assert cli.main([*command, "--layer", "kind", *short, "--seed=0"]) == 0
    assert "12 nodes in 3 layers" in capsys.readouterr().out
    for flags, message in {
        (): "pass --layer or --time.",
        ("--time", "kind"): "cannot be told from their text",
        (
            "--layer",
            "kind",
            "--feedback",
        ): "--feedback needs a longitudinal network. Build one with --time.",
        ("--layer", "kind", "--persistence"): "--persistence needs",
    }.items():
        assert cli.main([*command, *flags]) == 1
        assert message in capsys.readouterr().err


def test_memory_grows_with_the_layers(fit):
    layout = dataclasses.replace(fit.design.network.layout, shape=(2000, 2000))
    check_memory(layout.single, 1, 2, fit.plan)
    many = dataclasses.replace(layout.layers, labels=tuple(map(str, range(100_000))))
    with pytest.raises(MemoryError, match="2,000 nodes in 100,000 layers"):
        check_memory(dataclasses.replace(layout, layers=many), 1, 2, fit.plan)


@pytest.mark.slow
def test_fixed_ranks_are_compared(fit):
    found = gj.compare_ranks(fit, folds=2, progress=False)
    table = found.table
    assert table["waic"][1] < table["waic"][0] - 100
    assert table["cv"][1] > table["cv"][0] + 50
    assert found.choices["bic"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("directed", {"feedback": True, "persistence": True, "family": "negative_binomial"}),
        ("bipartite", {"family": "binomial", "trials": "tries"}),
    ],
)
def test_two_sided_times_are_fitted_saved_and_forecast(kind, options, tmp_path):
    table = dyads(kind, "time", [2000, 2005, 2010, 2015])
    whole = network(kind, "time", table.assign(tries=table["calls"].max() + 10 * table["days"]))
    fit = run(whole.select_layers(whole.layers[:-1]), **options)
    assert_likelihoods_agree(fit)
    layout = fit.design.network.layout
    truth = np.outer(*(np.resize([1.0, -1.0], n) for n in layout.shape))
    latent = latent_terms(fit.draws.parameters, layout).mean((0, 1))
    assert all(np.corrcoef(each.ravel(), truth.ravel())[0, 1] > 0.9 for each in latent)
    assert (fit.dimensions()["lower"][:, 1] > 0).all()
    # A time that is conditioned on has no outcomes to place its nodes.
    modelled = list(whole.layers[int(fit.design.has_persistence) : -1])
    assert fit.positions(sd=True).loc[modelled, 1].max() < 0.1

    fit.save(tmp_path / "fit.nc")
    loaded = gj.load(tmp_path / "fit.nc")
    assert_same_draws(loaded.draw_more(5, progress=False), fit.draw_more(5, progress=False))
    found = loaded.forecast(whole, interval="predictive")
    assert found["observed"].between(found["lower"], found["upper"]).mean() > 0.9
    assert found["mean"].corr(found["observed"]) > 0.8
