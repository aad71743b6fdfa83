import dataclasses
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from results.examples import FORMULA, assert_same_draws, fit_at, short_fit, symmetric, tables

import glnem_jax as gj


@pytest.fixture(scope="module")
def saved(short, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    short.save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def network():
    grid = symmetric(np.arange(25).reshape(5, 5))
    return gj.Network.from_adjacency(grid % 3, covariates={"x": grid})


def test_a_loaded_fit_is_the_same_fit(short, saved, path):
    gj.load(saved).save(path)
    loaded, new = gj.load(path), tables()[0].head().assign(distance=1.0)
    assert_same_draws(loaded, short)
    assert (loaded.model, loaded.plan, str(loaded)) == (short.model, short.plan, str(short))
    for rows in (None, new):
        pd.testing.assert_frame_equal(loaded.predict(rows), short.predict(rows))
    np.testing.assert_array_equal(loaded.simulate(), short.simulate())


def test_more_draws_are_those_of_an_unbroken_run(short, saved):
    assert_same_draws(gj.load(saved).draw_more(30, progress=False), short_fit(draws=50))
    assert_same_draws(
        short.draw_more(1, progress=False).draw_more(29, progress=False), short_fit(draws=50)
    )


def test_arviz_opens_the_file(short, saved):
    posterior = az.from_netcdf(saved)["posterior"]
    for name in ("beta", "positions", "node"):
        np.testing.assert_array_equal(posterior[name], short.idata["posterior"][name])


def test_the_kept_file_loads_whole_and_continues():
    fit = gj.load(Path(__file__).parent / "fixtures" / "saved_fit.nc")
    assert fit.design.formula == FORMULA
    assert fit.summary().loc["beta[distance]", "mean"] == pytest.approx(-0.5, abs=0.1)
    assert fit.predict(fit.design.network.dyads)["mean"].count() == 275
    assert fit.idata["posterior"]["positions"].shape == (2, 10, 24, 3)
    # If the sampler's state has changed, run fixtures/make_saved_fit.py.
    beta = fit.draw_more(5, progress=False).draws.parameters.beta
    np.testing.assert_array_equal(beta[:, :10], fit.draws.parameters.beta)
    assert beta[:, 10:, 1].mean() == pytest.approx(-0.5, abs=0.1)


def test_the_kept_longitudinal_file_loads_whole():
    fit = gj.load(Path(__file__).parent / "fixtures" / "saved_longitudinal_fit.nc")
    assert fit.model.hierarchy.feedback
    assert fit.summary().loc["beta[distance]", "mean"] == pytest.approx(-0.5, abs=0.15)
    np.testing.assert_allclose(fit.log_likelihood().sum(-1), fit.draws.log_likelihood, rtol=1e-4)


def test_the_kept_group_file_loads_whole():
    path = Path(__file__).parent / "fixtures" / "saved_group_fit.nc"
    fit = gj.load(path)
    assert fit.pooling == "hierarchical"
    residuals = fit.table.values - fit.signal().to_numpy()
    assert np.nanstd(residuals) < 0.7 * np.nanstd(
        fit.table.values - fit.data.centres[fit.table.codes]
    )
    with pytest.raises(ValueError, match="no formula"):
        gj.load(path, formula="y ~ 1")


def test_another_layout_of_state_stops_only_more_draws(short, path):
    chains = [c._replace(state=dict(list(c.state.items())[1:])) for c in short.run.chains]
    dataclasses.replace(short, run=dataclasses.replace(short.run, chains=chains)).save(path)
    assert_same_draws(loaded := gj.load(path), short)
    with pytest.raises(ValueError, match="cannot be continued"):
        loaded.draw_more(5, progress=False)


def test_a_formula_with_code_is_not_run_until_it_is_passed_again(network, path, capsys):
    formula = "y ~ I(print('ran') or x)"
    fit = fit_at(network, [0, 0.1], formula=formula, family="poisson")
    fit.save(path)
    assert "ran" in capsys.readouterr().out
    loaded = gj.load(path)
    pd.testing.assert_frame_equal(loaded.predict(), fit.predict())
    with pytest.raises(ValueError, match="pass it again"):
        loaded.predict(network.dyads)
    assert capsys.readouterr().out == ""
    again = gj.load(path, formula=formula).predict(network.dyads)
    pd.testing.assert_frame_equal(again, fit.predict())


def test_a_context_must_be_passed_again_and_be_the_same(path):
    formula, new = FORMULA.replace("distance", "I(k * distance)"), tables()[0].head()
    fit = short_fit(formula=formula, context={"k": 2})
    fit.save(path)
    with pytest.raises(ValueError, match="pass it again"):
        gj.load(path).predict(new)
    with pytest.raises(ValueError, match="original formula and context"):
        gj.load(path, formula=formula, context={"k": 3})
    loaded = gj.load(path, formula=formula, context={"k": 2})
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (gj.families.Binomial("probit", trials=4.0), {}),
        (gj.families.Ordinal("logit", levels=[0, 1, 2]), {"cutpoints": [0.0, 1.0]}),
        (gj.families.Tweedie(), {"dispersion": 1.0, "power": 1.5}),
    ],
)
def test_built_in_families_are_restored(network, path, family, values):
    prior = gj.Prior(alpha=0.5, autoscale=False)
    fit = fit_at(network, [0.0], values, family=family, rank=0, prior=prior, draws=5)
    fit.save(path)
    assert gj.load(path).model == fit.model
    assert_same_draws(gj.load(path), fit)


def test_a_custom_family_must_be_passed_again(network, path):
    class Custom(gj.families.Poisson):
        pass

    fit_at(network, [0.0], family=Custom()).save(path)
    for family in (None, gj.families.Poisson(), Custom("softplus")):
        with pytest.raises(ValueError, match="Pass the same object"):
            gj.load(path, family=family)
    assert isinstance(gj.load(path, family=Custom()).model.family, Custom)


def test_files_that_cannot_be_loaded(saved, path):
    with pytest.raises(FileNotFoundError):
        gj.load(path)
    whole = saved.read_bytes()
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    for content in (path.read_bytes(), b"", b"source,target\n", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"not a fit .* or it is incomplete"):
            gj.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file["glnem_jax/archive"][200:300] = 0
    with pytest.raises(ValueError, match="damaged"):
        gj.load(path)
    with h5py.File(path, "r+") as file:
        file["glnem_jax"].attrs["format_version"] = 99
    with pytest.raises(ValueError, match="Upgrade"):
        gj.load(path)


def test_a_failed_save_leaves_the_old_file(short, path, monkeypatch):
    def fail(self, target, **_):
        target.write_text("half")
        raise OSError("The disk is full.")

    path.write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="full"):
        short.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
