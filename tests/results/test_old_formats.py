"""Fits that earlier releases saved. The files are never rewritten."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from results.examples import assert_same_draws

import glnem_jax as gj
from glnem_jax.data.grids import bind

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.nc")), ids=lambda path: path.stem)
def test_a_file_keeps_its_draws_and_the_prior_it_was_fitted_under(path, tmp_path):
    fit, stored = gj.load(path), xr.load_dataset(path, group="posterior", engine="h5netcdf")
    assert fit.model.prior == gj.Prior(slab="laplace", coef="normal", coef_scale=10.0)
    for name, draws in stored.items():
        np.testing.assert_array_equal(fit.idata["posterior"][name], draws)
    fit.save(tmp_path / "again.nc")
    again = gj.load(tmp_path / "again.nc")
    assert again.model.prior == fit.model.prior
    assert_same_draws(again, fit)


def test_a_fit_that_gave_the_first_time_a_past_keeps_its_own_likelihood():
    fit = gj.load(FIXTURES / "saved_persistent_fit.nc")
    np.testing.assert_allclose(fit.log_likelihood().sum(-1), fit.draws.log_likelihood, rtol=1e-4)
    continued = bind(fit.model, fit.design)
    assert continued.terms == len(fit.design.coefficients)
    assert np.isfinite(continued.data.outcome).sum() == 2 * fit.design.counts["used"]
    later = fit.design.network.dyads.query("time > 2000")
    np.testing.assert_allclose(fit.predict(later)["mean"], fit.predict()["mean"][later.index])
