import dataclasses
import threading
from unittest.mock import Mock

import jax
import numpy as np
import pandas as pd
import pytest
from results.examples import TWO_SIDED, short_fit, tables, two_sided
from scipy import stats

import glnem_jax as gj
from glnem_jax import refits, selection
from glnem_jax.inference import programs

QUICK = {"folds": 3, "draws": 100, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:.*refits did not converge")


@pytest.fixture(scope="module")
def fit():
    return short_fit(draws=100)


@pytest.fixture(scope="module")
def held(fit):
    return gj.cross_validate(fit, **QUICK)


def test_every_observed_pair_is_held_out_once(fit, held):
    assert len(held.pairs) == fit.pair_counts["used"] == 274
    assert sorted(held.folds["pairs"]) == [91, 91, 92]
    density = held.pairs["log_density"]
    assert held.log_density == pytest.approx(density.sum())
    assert held.standard_error == pytest.approx(274 * stats.sem(density, ddof=0))
    assert "274 pairs" in repr(held)


@pytest.mark.filterwarnings("ignore::glnem_jax.FitWarning")
def test_a_fold_is_scored_as_a_fit_without_its_outcomes_would_score_it(held):
    dyads, nodes = tables()
    fold = held.pairs[held.pairs["fold"] == 1]
    rows = dyads.reset_index().merge(fold, on=["source", "target"])["index"].to_numpy()
    dyads.loc[rows, "calls"] = np.nan
    blind = short_fit(gj.Network.from_dyads(dyads, nodes=nodes), draws=100)
    pairs, draws = blind.design.pairs.take(rows), blind.draws.parameters
    i, j, u = pairs.source, pairs.target, draws.vectors
    eta = draws.beta @ pairs.covariates.T + pairs.offset
    eta += np.einsum("csk,cskp,cskp->csp", draws.eigenvalues, u[..., i], u[..., j])
    eta += draws.node_effects[..., i] + draws.node_effects[..., j]
    expected = np.log(stats.poisson.pmf(fold["observed"].to_numpy(), np.exp(eta)).mean((0, 1)))
    np.testing.assert_allclose(fold["log_density"], expected, atol=1e-4)


def test_no_held_out_outcome_reaches_its_folds_fit(fit, held):
    # Were it to leak, even into the prior's scales, its fold's other scores would change.
    outcome = fit.design.pairs.outcome.copy()
    outcome[0] = 300
    pairs = dataclasses.replace(fit.design.pairs, outcome=outcome)
    altered = dataclasses.replace(fit, design=dataclasses.replace(fit.design, pairs=pairs))
    before, after = held.pairs[1:], gj.cross_validate(altered, **QUICK).pairs[1:]
    same = before["log_density"] == after["log_density"]
    assert same.equals(before["fold"] == held.pairs["fold"][0])


def test_concurrent_folds_give_the_same_answer_with_one_bar(fit, held, monkeypatch, capsys):
    monkeypatch.setattr(refits.machine, "cores", lambda: 8)
    again = gj.cross_validate(fit, **QUICK | {"progress": True})
    pd.testing.assert_frame_equal(again.pairs, held.pairs)
    assert again.gain_over(held) == (0, 0)
    bar = capsys.readouterr().err
    assert "3/3" in bar
    assert bar.count("\n") == 1


def test_an_interruption_stops_every_fit(fit, monkeypatch):
    def interrupted(futures):
        raise KeyboardInterrupt

    monkeypatch.setattr(refits.machine, "cores", lambda: 4)
    monkeypatch.setattr(refits, "as_completed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gj.cross_validate(fit, draws=500_000, progress=False)
    assert not any("ThreadPool" in thread.name for thread in threading.enumerate())


def test_unconverged_folds_warn_and_other_folds_cannot_be_compared(fit, held):
    with pytest.warns(gj.FitWarning, match="2 of the 2 refits did not converge"):
        other = gj.cross_validate(fit, folds=2, draws=10, progress=False)
    with pytest.raises(ValueError, match="same folds and seed"):
        held.gain_over(other)


def test_ranks_share_one_program_and_find_the_planted_dimension(fit, monkeypatch):
    monkeypatch.setattr(refits.machine, "cores", lambda: 8)
    monkeypatch.setattr(programs, "start_compiling", Mock(wraps=programs.start_compiling))
    result = gj.compare_ranks(fit, max_rank=2, **QUICK)
    assert programs.start_compiling.call_count <= 3  # One begin, retune and advance.
    table = result.table
    assert list(table.index) == [0, 1, 2]
    np.testing.assert_array_equal(table["probability"], fit.dimension_probabilities()[:3])
    assert set(result.choices[["probability", "bic", "cv_1se"]]) == {1}
    assert table.loc[1, "waic"] == pytest.approx(fit.criteria()["waic"], abs=10)
    assert table.loc[1, "cv"] > table.loc[0, "cv"] + 100
    assert "cv_1se 1" in repr(result)
    assert "<table" in result._repr_html_()

    padded = jax.tree.map(np.copy, fit.draws)
    padded.parameters.eigenvalues[:] = 1
    with pytest.warns(UserWarning, match="dimension is 3, but the table stops at rank 2"):
        bare = gj.compare_ranks(
            dataclasses.replace(fit, draws=padded), max_rank=2, **QUICK | {"folds": None}
        )
    assert "cv" not in bare.choices
    assert bare.table["waic"].equals(table["waic"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "pairs"), [((16, 16), 16 * 15 - 1), ((14, 20), 14 * 20 - 1)], ids=str
)
def test_directed_and_bipartite_networks(shape, pairs):
    fit = short_fit(two_sided(shape), TWO_SIDED, draws=100)
    held = gj.cross_validate(fit, **QUICK).pairs
    assert len(held.drop_duplicates(["source", "target"])) == len(held) == pairs
    result = gj.compare_ranks(fit, max_rank=2, **QUICK)
    assert set(result.choices[["probability", "bic", "cv_1se"]]) == {1}
    nodes = sum(shape)
    parameters = (nodes + 1) * np.arange(3) + 4 + (nodes - 2)
    penalty = result.table["bic"] - result.table["aic"]
    np.testing.assert_allclose(penalty, (np.log(pairs) - 2) * parameters)


def test_the_one_standard_error_rule():
    columns = {name: [3.0, 2, 1, 2] for name in ("aic", "bic", "dic", "waic")}
    table = pd.DataFrame(columns | {"cv": [-30, -14, -11, -10], "cv_se": [25, 1, 1, 5]})
    choices = selection.RankComparison(table).choices
    assert dict(choices[["aic", "cv", "cv_1se"]]) == {"aic": 2, "cv": 3, "cv_1se": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be a whole number, 2 or more"),
        ({"folds": 275}, "at most the 274 observed pairs"),
        ({"max_rank": 24}, "the rank can be at most 23"),
        ({"chains": 0}, "chains must be"),
    ],
)
def test_bad_options_are_explained(fit, options, message):
    with pytest.raises(ValueError, match=message):
        gj.compare_ranks(fit, **options)


def test_the_first_argument_must_be_a_fit():
    with pytest.raises(TypeError, match=r"result of glnem_jax\.fit, not str"):
        gj.cross_validate("y ~ 1")
