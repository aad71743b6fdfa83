"""Forecasts, against what the model implies for made-up draws."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.examples import LABELS
from results.layered_examples import dyads, made_up_fit, network, predictors
from scipy import stats
from scipy.special import logsumexp

import glnem_jax as gj

TIMES = [2000, 2005, 2010, 2015, 2020]
ENDS = ["source", "target"]
NO_INTERCEPT = "calls ~ 0 + distance + offset(np.log(days))"


def split(kind="undirected", change=lambda table: table):
    whole = network(kind, "time", change(dyads(kind, "time", TIMES)))
    return whole, whole.select_layers(TIMES[:3])


def frozen(fit):
    """The fit with positions and eigenvalues that stay as they were at the last time."""
    parameters = fit.draws.parameters
    layers = dataclasses.replace(
        parameters.layers,
        concentration=parameters.layers.concentration * 1e9,
        step=0 * parameters.layers.step,
    )
    draws = dataclasses.replace(
        fit.draws, parameters=dataclasses.replace(parameters, layers=layers)
    )
    return dataclasses.replace(fit, draws=draws)


def last_predictors(fit, table):
    """Eta for the rows' covariates with the last time's latent term, and no intercept."""
    parameters = fit.draws.parameters
    beta = np.pad(parameters.beta, [(0, 0), (0, 0), (3, 0)])
    draws = dataclasses.replace(fit.draws, parameters=dataclasses.replace(parameters, beta=beta))
    return predictors(dataclasses.replace(fit, draws=draws), table.assign(time=2010))


@functools.cache
def persistent(kind="undirected"):
    whole, past = split(kind)
    fit = frozen(made_up_fit(past, NO_INTERCEPT, lags=["persistence"], draws=500))
    fit.draws.parameters.beta[..., -1] *= 0.1  # So that counts do not explode.
    return whole, fit


def test_explosive_persistence_is_reported():
    fit = frozen(made_up_fit(split()[1], NO_INTERCEPT, lags=["persistence"]))
    fit.draws.parameters.beta[..., -1] = 0.5
    with pytest.warns(gj.FitWarning, match=r"explodes.*log link"):
        assert fit.forecast(2)["lower"].notna().all()


@pytest.mark.parametrize(
    "kind",
    ["undirected", *(pytest.param(k, marks=pytest.mark.slow) for k in ("directed", "bipartite"))],
)
def test_persistence_reads_the_last_outcomes_and_then_simulated_ones(kind):
    whole, fit = persistent(kind)
    found, by_time = fit.forecast(whole), dict(list(whole.dyads.groupby("time")))
    beta = fit.draws.parameters.beta[..., -1].reshape(-1, 1)
    first = np.exp(last_predictors(fit, by_time[2015]) + beta * by_time[2010]["calls"].to_numpy())
    near, far = (found[found["time"] == time] for time in (2015, 2020))
    assert near[ENDS].to_numpy().tolist() == by_time[2015][ENDS].to_numpy().tolist()
    assert_allclose(near["mean"], first.mean(0), rtol=1e-3)
    assert_allclose(near["lower"], np.quantile(first, 0.025, 0), rtol=1e-3)
    densities = stats.poisson.logpmf(by_time[2015]["calls"], first)
    assert_allclose(near["log_density"], logsumexp(densities, 0, 1 / len(first)), 1e-3, 1e-3)
    # The Poisson's moment generating function averages over the first step's outcome.
    second = np.exp(last_predictors(fit, by_time[2020]) + first * np.expm1(beta)).mean(0)
    assert np.median(np.abs(far["mean"] / second - 1)) < 0.01


def test_the_future_is_steps_rows_or_a_network(tmp_path):
    whole, fit = persistent()
    later = whole.dyads.query("time > 2010")
    expected = fit.forecast(whole, draws=50)
    shuffled = later.sample(frac=1, random_state=0)
    found = fit.forecast(shuffled, draws=50).set_axis(shuffled.index).sort_index()
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected)
    blind = fit.forecast(later.drop(columns="calls"), draws=50)
    assert_allclose(blind["mean"], expected["mean"])
    assert blind["log_density"].isna().all()

    last = whole.dyads.query("time == 2010").drop(columns="calls")
    carried = pd.concat([last.assign(time=2015), last.assign(time=2020)])
    steps = fit.forecast(2, draws=50)
    pd.testing.assert_frame_equal(steps, fit.forecast(carried, draws=50))
    one = fit.forecast(carried[[*ENDS, "time"]][-1:], draws=50)
    assert one["mean"].item() == pytest.approx(steps["mean"].iloc[-1])
    assert not np.allclose(fit.forecast(2, draws=50, seed=1)["mean"], steps["mean"])

    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(gj.load(tmp_path / "fit.nc").forecast(whole, draws=50), expected)


@pytest.mark.slow
def test_categories_and_growing_uncertainty():
    levels = pd.CategoricalDtype(["none", "few", "many"], ordered=True)

    def graded(table):
        return table.assign(
            calls=pd.cut(table["calls"], [-1, 2, 8, np.inf], labels=levels.categories)
        )

    whole, past = split(change=graded)
    options = {"family": "ordinal", "values": {"cutpoints": [0.0, 1.0]}, "draws": 200}
    fit = made_up_fit(past, "calls ~ distance", **options)
    found, fitted = fit.forecast(whole), fit.predict()
    chances = found[[f"probability[{level}]" for level in levels.categories]].to_numpy()
    assert_allclose(chances.sum(1), 1)
    assert_allclose(chances @ [0, 1, 2], found["mean"])
    seen = chances[np.arange(len(found)), found["observed"].astype(int)]
    assert_allclose(np.log(seen), found["log_density"])
    widths = pd.concat([fitted, found]).eval("width = upper - lower").groupby("time")["width"]
    assert (np.diff(widths.mean().loc[2010:]) > 0).all()


@pytest.mark.slow
def test_a_node_that_enters_later_is_forecast_from_its_covariates():
    table = dyads("undirected", "time", TIMES)
    table = table[~((table[ENDS] == "n03").any(axis=1) & (table["time"] < 2015))]
    rows = [(node, t, k + t / 1000) for k, node in enumerate(LABELS[:12]) for t in TIMES]
    nodes = pd.DataFrame(rows, columns=["node", "time", "size"]).drop(index=[15, 16, 17])
    whole = network("undirected", "time", table, nodes)
    fit = made_up_fit(whole.select_layers(TIMES[:3]), "calls ~ nodesum(size)", rank=0)
    assert fit.forecast(whole)["log_density"].notna().all()
    carried = fit.forecast(2)
    assert carried["mean"].isna().equals((carried[ENDS] == "n03").any(axis=1))


@pytest.mark.slow
def test_trials_that_change_over_time():
    whole, past = split(change=lambda table: table.assign(calls=table["calls"] % 2))
    options = {"family": "binomial", "trials": "days", "lags": ["feedback", "persistence"]}
    fit = made_up_fit(past, "calls ~ distance", **options)
    later = whole.dyads.query("time > 2010")
    found = fit.forecast(later, interval="predictive")
    assert (found["upper"] <= later["days"].to_numpy()).all()
    assert found["upper"].max() == 3
    with pytest.raises(ValueError, match="same number of trials"):
        fit.forecast(pd.concat([later, later[:1].assign(time=2025)]))


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (lambda rows: 0, "whole number of steps"),
        (lambda rows: 1.5, "whole number of steps"),
        (lambda rows: 2015, "To name the times"),
        (lambda rows: rows[:0], "no rows"),
        (lambda rows: rows.assign(time=2010), "after 2010.*predict"),
        (lambda rows: rows.assign(time=2017), "steps by 5"),
        (lambda rows: rows.drop(columns="time"), "Each row needs its time"),
        (lambda rows: rows.assign(source="nobody"), "nobody"),
        (lambda rows: rows.assign(calls=0.5), "'calls' is 0.5.*at time 2015.*cannot be scored"),
        (lambda rows: pd.concat([rows, rows.assign(distance=9)]), "several rows"),
        (
            lambda rows: rows.assign(distance=np.nan, calls=np.nan),
            "at time 2015 is impossible or lacks a covariate",
        ),
        (lambda rows: split()[1], "no time after 2010"),
        (lambda rows: split()[0].select_layers(2015), "have times"),
        (lambda rows: split("directed")[0], "must be undirected"),
        (lambda rows: split(change=lambda t: t.drop(columns="days"))[0], "lacks.*'days'"),
    ],
)
def test_what_cannot_be_forecast(future, message):
    whole, fit = persistent()
    with pytest.raises(ValueError, match=message):
        fit.forecast(future(whole.dyads.query("time > 2010")))


def test_named_times_cannot_skip_a_step():
    table = dyads("undirected", "time", ["wave 1", "wave 2", "wave 3"])
    fit = made_up_fit(network("undirected", "time", table))
    with pytest.raises(ValueError, match="do not follow 'wave 3'"):
        fit.forecast(table[:5].assign(time="wave 5"))
