import dataclasses
import os
import stat
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from results.examples import FORMULA, assert_same_draws, fit_at, short_fit, symmetric, tables
from results.full_disk import full_disk

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.results import archive, saving
from glnem_jax.results.files import replacing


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


@pytest.mark.parametrize("room", [0, 3000])
def test_a_full_disk_leaves_the_old_file_and_the_fit(short, saved, path, room):
    path.write_bytes(old := saved.read_bytes())
    with pytest.raises(OSError, match=r"Cannot write .*fit\.nc"), full_disk(room):
        short.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [old]
    short.save(path)
    assert_same_draws(gj.load(path), short)


def test_only_a_fit_or_an_empty_file_is_replaced(short, path):
    other_netcdf = bytes(xr.Dataset({"x": 1}).to_netcdf(engine="h5netcdf"))
    (link := path.with_name("link.nc")).symlink_to(path)
    for content, target in [(b"source,target\n", path), (other_netcdf, link)]:
        path.write_bytes(content)
        with pytest.raises(FileExistsError, match="not a saved fit"):
            short.save(target)
        assert path.read_bytes() == content
    path.write_bytes(b"")
    short.save(link)
    assert link.is_symlink()
    assert_same_draws(gj.load(path), short)
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(OSError, match="special file"):
        short.save(pipe)
    assert pipe.is_fifo()


def test_a_file_keeps_its_permissions_even_while_it_is_written(tmp_path):
    (usual := tmp_path / "usual").touch()
    path = tmp_path / ("a" * 255)
    for mode in (stat.S_IMODE(usual.stat().st_mode), 0o600, 0o640):
        if path.exists():
            path.chmod(mode)
        with replacing(path) as file:
            assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("kind", [{}, {"directed": True}, {"time": "year"}], ids=str)
def test_unused_columns_are_not_saved(kind):
    dyads, nodes = tables()
    dyads, nodes = dyads.assign(note="secret", year=1), nodes.assign(ward="secret", club="chess")
    if "time" in kind:
        dyads = pd.concat([dyads, dyads.assign(year=2)])
    network = gj.Network.from_dyads(dyads, nodes=nodes, **kind)
    design = build_design(FORMULA, network)
    stored = saving._without_unused_columns(design, "club")
    assert list(stored.dyads.columns[-3:]) == ["calls", "distance", "days"]
    assert list(stored.nodes) == ["size", "club"]
    assert "secret" not in str(stored.to_arrays())


def test_a_fit_without_its_unused_columns_still_predicts(short, path):
    dyads, nodes = tables()
    dyads, nodes = dyads.assign(note="secret"), nodes.assign(ward="secret", club="chess")
    design = build_design(FORMULA, gj.Network.from_dyads(dyads, nodes=nodes))
    fit = dataclasses.replace(short, design=design)
    fit.save(path, keep=["note", "club"])
    assert list(gj.load(path).design.network.nodes) == ["size", "club"]
    gj.load(path).save(path)
    loaded, changed = gj.load(path), nodes[["node"]].assign(size=1.0)
    assert "secret" not in str(archive.read(path).arrays["network.header"])
    pd.testing.assert_frame_equal(
        loaded.predict(dyads, nodes=changed), fit.predict(dyads, nodes=changed)
    )
    with pytest.raises(ValueError, match=r"no node column 'club'.*keep="):
        loaded.plot.node_effects(color="club")
    with pytest.raises(ValueError, match="keep= names 'clud'"):
        fit.save(path, keep="clud")
