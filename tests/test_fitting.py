import contextlib
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from results.examples import SHORT, assert_same_draws, counts, short_fit, symmetric, tables
from scipy.special import expit

import glnem_jax as gj
from glnem_jax import fitting
from glnem_jax.data import build_design
from glnem_jax.modelling import build_model

pytestmark = pytest.mark.filterwarnings("ignore::glnem_jax.FitWarning")


@contextlib.contextmanager
def compilations():
    """Collect an entry for each program that is compiled, or read from the cache on disk."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"family": "poison"}, ValueError, "Unknown family 'poison'.*poisson"),
        ({"link": "cube"}, ValueError, "Unknown link 'cube'.*softplus"),
        ({"link": "logit"}, ValueError, "Its links are: log, softplus"),
        ({"family": gj.families.Poisson(), "link": "log"}, ValueError, "family object"),
        ({"family": "bernoulli"}, ValueError, "0 or 1.*for the pair.*negative_binomial"),
        ({"family": "binomial"}, ValueError, "needs trials="),
        ({"trials": "days"}, ValueError, "for the binomial family"),
        ({"formula": "I(0 * calls) ~ 1"}, ValueError, "nothing to explain"),
        ({"formula": "calls ~ distanse"}, ValueError, "distance"),
        ({"network": tables()[0]}, TypeError, "must be a Network"),
        ({"draws": 10**12}, MemoryError, "GB of memory.*fewer draws"),
        ({"rank": 24}, ValueError, "at most 23"),
        ({"max_rank": -1}, ValueError, "max_rank must be"),
        ({"chains": 0}, ValueError, "chains must be"),
        ({"warmup": 2.5}, ValueError, "warmup must be"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"target_ess": 0}, ValueError, "target_ess must be"),
        ({"node_effects": "yes"}, ValueError, "node_effects must be"),
        ({"precision": "half"}, ValueError, "precision must be"),
        ({"method": "vi"}, ValueError, "Unknown method"),
        ({"sampler": "nuts"}, TypeError, "must be a Sampler"),
        ({"prior": {}}, TypeError, "must be a Prior"),
        ({"checkpoint": "no/such/folder/run.npz"}, FileNotFoundError, "does not exist"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(monkeypatch, options, error, message):
    monkeypatch.setattr(fitting, "complete", lambda *_: pytest.fail("The sampler was started."))
    with compilations() as events, pytest.raises(error, match=message):
        short_fit(**options)
    assert not events


def test_a_second_fit_compiles_nothing_and_no_setting_changes():
    before = dict(jax.config.values)
    first = short_fit()
    with compilations() as events:
        short_fit(counts(1), seed=1, draws=30, prior=gj.Prior(slab_scale=2.0))
        assert not events
        jax.jit(lambda x: x + 1)(1.0)
        assert events
    first.predict()
    assert dict(jax.config.values) == before
    assert set(first.timings) == {"compile", "warmup", "draws"}


def test_a_chosen_seed_is_kept():
    fit = short_fit(seed=None)
    assert_same_draws(fit, short_fit(seed=fit.plan.seed))


def test_the_progress_bar(capsys):
    short_fit()
    assert capsys.readouterr() == ("", "")
    short_fit(progress=True)
    shown = capsys.readouterr()
    assert not shown.out
    assert all(text in shown.err for text in ("compiling", "warm-up", "drawing   100%"))


def test_an_isolated_node():
    dyads, nodes = tables()
    dyads.loc[(dyads["target"] == "n23") & dyads["calls"].notna(), "calls"] = 0
    fit = short_fit(gj.Network.from_dyads(dyads, nodes=nodes), draws=100)
    assert fit.node_effects()["mean"].idxmin() == "n23"
    assert np.isfinite(fit.positions()).all(axis=None)


def test_an_offset_moves_only_the_intercept():
    dyads, nodes = tables()
    longer = gj.Network.from_dyads(dyads.assign(days=100 * dyads["days"]), nodes=nodes)
    first, second = (short_fit(x, draws=300).draws.parameters.beta for x in (counts(), longer))
    np.testing.assert_allclose((first - second).mean((0, 1)), [np.log(100), 0, 0], atol=0.04)


def test_three_nodes_with_ordered_categories():
    grades = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    dyads = pd.DataFrame({"source": list("aab"), "target": list("bcc"), "grade": grades})
    network = gj.Network.from_dyads(dyads, confirm_unobserved=True)
    fit = gj.fit("grade ~ 1", network, family="ordinal", seed=0, progress=False, **SHORT)
    assert fit.dimension_probabilities().index.tolist() == [0, 1, 2]
    assert fit.summary().loc["cutpoints[1]", "lower"] > 0
    assert fit.predict()["mean"].between(0, 2).all()
    assert set(np.concatenate(list(fit.replicates(50)))) == {0, 1, 2}


def test_no_dimension_with_self_pairs_and_trials(tmp_path):
    random = np.random.default_rng(0)
    trials = symmetric(random.integers(5, 30, (8, 8))) + 10 * np.eye(8)
    y = symmetric(random.binomial(trials.astype(int), 0.3)) + 10 * np.eye(8)
    y[0, 1] = y[1, 0] = trials[0, 1] = trials[1, 0] = np.nan
    network = gj.Network.from_adjacency(y, covariates={"n": trials}, self_pairs=True)
    options = SHORT | {"draws": 300, "seed": 0, "progress": False, "node_effects": False}
    gj.fit("y ~ 1", network, family="binomial", trials="n", rank=0, **options).save(tmp_path / "f")
    fit, cells = gj.load(tmp_path / "f"), np.triu_indices(8)
    share = np.nansum(y[cells]) / np.nansum(trials[cells])
    assert expit(fit.summary().loc["beta[Intercept]", "mean"]) == pytest.approx(share, abs=0.01)
    np.testing.assert_allclose(fit.predict()["mean"], share * trials[cells], rtol=0.03)
    assert not (fit.simulate() > trials).any()
    assert fit.dimension_probabilities().to_dict() == {0: 1}
    assert fit.positions().shape == (8, 0)
    assert fit.dimensions().empty
    assert not fit.latent_term().any(axis=None)
    assert "fixed at 0" in str(fit)
    assert fit.draw_more(4, progress=False).draws.dimension.shape == (2, 304)


def test_the_tweedie_default_follows_rounding():
    def model_of(matrix):
        design = build_design("y ~ 1", gj.Network.from_adjacency(matrix))
        return build_model(design, family="tweedie")

    amounts = symmetric(np.random.default_rng(0).exponential(size=(30, 30)))
    assert model_of(amounts).family.min_power is None
    assert model_of(amounts.round(1)).family.min_power == 1.14


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's memory maps")
@pytest.mark.filterwarnings("ignore::glnem_jax.FitWarning")
@pytest.mark.parametrize("method", ["mcmc", "map"])
def test_fits_of_many_sizes_do_not_use_up_the_memory_maps(method):
    options = {"rank": 0, "warmup": 50, "draws": 4, "target_ess": None, "progress": False}
    counts = []
    for nodes in range(5, 17):
        noise = np.random.default_rng(0).normal(size=(nodes, nodes))
        network = gj.Network.from_adjacency(noise + noise.T)
        gj.fit("y ~ 1", network, family="gaussian", method=method, **options)
        counts.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert counts[-1] - counts[-4] < 100
