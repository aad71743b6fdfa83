"""The front doors, with the sampler."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from groups.examples import COLUMNS, NOISE, products, simulate
from test_notebooks import execute, pictures  # noqa: F401

import glnem_jax as gj

QUIET = {"seed": 0, "progress": False}
FRAME, TRUTH = simulate()


def covered(table, truth):
    values = np.array([truth.loc[cell] for cell in zip(table["row"], table["column"], strict=True)])
    return np.mean((table["lower"] < values) & (values < table["upper"]))


def test_the_truth_is_recovered(grouped):
    assert grouped.dimension_probabilities()[2] > 0.8
    np.testing.assert_allclose(grouped.noise()["mean"], list(NOISE.values()), rtol=0.12)
    for name, axes in TRUTH["axes"].items():
        assert (np.abs((grouped.axes().loc[name] * axes).sum()) > 0.9).all()
    assert (grouped.concentrations()["cosine"][:2] > 0.75).all()
    assert 0.025 < grouped.similarity(draws=100).table().loc["axes", "above"] < 0.975


def test_intervals_cover(grouped):
    assert 0.83 < covered(grouped.predict(level=0.9), TRUTH["full"]) < 0.97
    assert 0.83 < covered(grouped.predict("all", interval="mean", level=0.9), TRUTH["mean"]) < 0.97


def test_the_draws_give_the_samplers_likelihood(grouped):
    # A complete group has one row fewer, and an incomplete one has its noise corrected.
    residuals = FRAME[COLUMNS].to_numpy() - grouped.data.centres[grouped.table.codes]
    residuals, expected = residuals - products(grouped), 0
    for k, rows in enumerate(grouped.table.members):
        seen, sigma = np.isfinite(residuals[0, rows]).sum(), grouped.draws.noise[..., k].ravel()
        count = seen - 12 if seen == 12 * len(rows) else seen
        variance = sigma**2 * (seen - 12) / count
        squares = np.nansum(residuals[:, rows] ** 2, (1, 2))
        expected -= 0.5 * (squares / variance + count * np.log(2 * np.pi * variance))
    np.testing.assert_allclose(grouped.draws.log_likelihood.ravel(), expected, atol=0.02)


def test_arviz_agrees_with_the_summary(grouped):
    noise = grouped.idata["posterior"]["noise"].sel(group="_c").values
    row = grouped.summary().loc["noise[_c]"]
    assert row["mean"] == pytest.approx(noise.mean())
    assert row["ess"] == pytest.approx(float(az.ess(grouped.idata)["noise"].sel(group="_c")), 0.01)
    assert "noise[_c]" in az.summary(grouped.idata).index
    assert grouped.verdict.slowest in grouped.summary().index


def test_a_loaded_fit_continues_as_an_unbroken_run(grouped, tmp_path):
    grouped.save(tmp_path / "fit.nc")
    more = gj.load(tmp_path / "fit.nc").draw_more(20, progress=False)
    options = {"chains": 2, "warmup": 200, "draws": 220, "target_ess": None}
    with pytest.warns(gj.FitWarning, match="draw_more"):
        whole = gj.fit_groups(FRAME, "site", max_rank=3, **options, **QUIET)
    pd.testing.assert_frame_equal(more.summary(), whole.summary())
    pd.testing.assert_frame_equal(more.axes(), whole.axes())
    np.testing.assert_allclose(products(more), products(whole), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::glnem_jax.FitWarning")
@pytest.mark.parametrize(("level", "unit"), [(0, 1), (0, 1e5), (100, 1)])
def test_the_svd_finds_the_rank_and_fills_the_gaps(level, unit):
    random = np.random.default_rng(0)
    signal = random.normal(size=(40, 2)) @ random.normal(size=(2, 20)) + level
    full = unit * (signal + 0.5 * random.normal(size=signal.shape))
    fit = gj.fit_svd(np.where(random.random(full.shape) < 0.2, np.nan, full), max_rank=5, **QUIET)
    assert fit.dimension_probabilities().idxmax() == 2 + (level > 0)
    assert fit.noise().loc["noise", "mean"] == pytest.approx(0.5 * unit, rel=0.1)
    assert np.sqrt(np.square(fit.signal() / unit - signal).mean(axis=None)) < 0.3
    assert 0.9 < covered(fit.predict(), pd.DataFrame(full)) < 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("error::glnem_jax.FitWarning")
def test_complete_pooling_predicts_a_column_that_a_group_lacks():
    random = np.random.default_rng(0)
    signal = random.normal(size=(50, 2)) * [3, 1] @ random.normal(size=(2, 10))
    frame = pd.DataFrame(signal + 0.3 * random.normal(size=signal.shape))
    frame.loc[:14, 0] = np.nan
    frame["site"] = np.arange(50) < 15
    fit = gj.fit_groups(frame, "site", pooling="complete", centre=False, rank=2, **QUIET)
    np.testing.assert_allclose(fit.axes().loc[True], fit.shared_axes(), atol=0.01)
    assert np.corrcoef(fit.predict()["mean"], signal[:15, 0])[0, 1] > 0.95


@pytest.mark.slow
def test_the_leukemia_notebook(execute, real_data, monkeypatch):  # noqa: F811
    if not (real_data / "leukemia").is_dir():
        pytest.skip("the leukemia data are absent from GLNEM_DATA")
    monkeypatch.setenv("GLNEM_DATA", str(real_data.resolve()))
    outputs = execute("leukemia.ipynb")
    print(*(output.get("text", "") for output in outputs), sep="")  # The manual's figures.
    assert pictures(outputs) == 5
