import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from results.examples import LABELS, fit_at, symmetric

import glnem_jax as gj


def test_summary(fitted):
    table, slope = fitted.summary(level=0.5), fitted.draws.parameters.beta[..., 1]
    row = table.loc["beta[distance]"]
    expected = slope.mean(), slope.std(ddof=1), *np.quantile(slope, [0.25, 0.75])
    np.testing.assert_allclose(row[["mean", "sd", "lower", "upper"]], expected)
    assert abs(row["mean"] + 0.5) < 3 * row["sd"]
    assert table["rhat"].max() == fitted.verdict.largest_rhat
    assert table["ess"].min() == fitted.verdict.smallest_ess


def test_the_dimension_and_its_positions(fitted):
    law, dimensions = fitted.dimension_probabilities(), fitted.dimensions()
    assert law.index.tolist() == [0, 1, 2, 3]
    assert law.sum() == pytest.approx(1)
    assert law.idxmax() == 1
    assert law @ law.index == pytest.approx(dimensions["inclusion"].sum())
    assert 0 < fitted.dimension_probabilities(errors=True).loc[1, "mcse"] < 0.02
    positions = fitted.positions(scaled=True)
    assert positions.index.tolist() == LABELS
    sides = positions[1] * np.where(np.arange(len(LABELS)) % 2, 1, -1)
    assert abs(sides.mean()) == pytest.approx(0.9, abs=0.1)
    assert (fitted.positions(sd=True)[1] < 0.1).all()


def test_latent_term_and_node_effects(short):
    p = short.draws.parameters
    expected = np.einsum("cdk,cdki,cdkj->ij", p.eigenvalues, p.vectors, p.vectors) / 40
    np.testing.assert_allclose(short.latent_term().loc[LABELS, LABELS], expected, atol=1e-5)
    np.testing.assert_allclose(short.node_effects()["mean"], p.node_effects.mean((0, 1)), atol=1e-6)
    assert short.pair_counts[["used", "unobserved"]].tolist() == [274, 2]


def test_theta_matches_rejection_sampling_from_the_prior(fitted):
    theta, prior = fitted.theta(seed=1), fitted.model.prior.ssibp(3)
    random = np.random.default_rng(0)
    proposed = random.beta(prior.alpha, [prior.kappa + 1, 1, 1], (200_000, 3)).cumprod(1)
    kept = proposed[(random.random(proposed.shape) < proposed).sum(1) == 1]
    np.testing.assert_allclose(theta[fitted.draws.dimension == 1].mean(0), kept.mean(0), atol=0.015)


def test_reports_end_with_the_verdict_and_escape_text():
    normal = np.random.default_rng(0).normal
    network = gj.Network.from_adjacency(
        symmetric(normal(size=(6, 6))), covariates={"<script>": symmetric(normal(size=(6, 6)))}
    )
    fit = fit_at(network, [0, 1], {"sigma": 1.0}, formula="y ~ `<script>`", family="gaussian")
    assert " ".join(str(fit).split()).endswith(str(fit.verdict))
    assert "beta[<script>]" in str(fit)
    assert "<script>" not in fit._repr_html_()
    assert "beta[&lt;script&gt;]" in fit._repr_html_()


def test_identifiability_is_reported_and_not_refused(short):
    assert short.identifiability.guaranteed
    gap = np.abs(np.subtract.outer(range(6), range(6)))
    ring = np.minimum(gap, 6 - gap)  # Every node has the same mean distance.
    network = gj.Network.from_adjacency(gap, covariates={"ring": ring})
    fit = fit_at(network, [0, 1], formula="y ~ ring", family="poisson")
    assert not fit.identifiability.guaranteed
    assert "rank 1 of 2" in str(fit)


def test_slots_that_pad_a_fixed_rank_are_dropped(short):
    p = short.draws.parameters
    draws = dataclasses.replace(
        short.draws, parameters=dataclasses.replace(p, eigenvalues=p.eigenvalues * [1, 0, 0])
    )
    model = dataclasses.replace(short.model, rank=1)
    fit = gj.Fit.from_run(short.design, model, short.plan, short.run.with_draws(draws))
    assert fit.draws.parameters.vectors.shape == (2, 20, 1, 24)
    pd.testing.assert_series_equal(
        fit.dimension_probabilities(), pd.Series([0.0, 1.0]), check_names=False
    )
    with pytest.raises(ValueError, match="held fixed"):
        fit.theta()


def test_draws_that_are_not_finite_are_an_error(short):
    draws = dataclasses.replace(short.draws, log_likelihood=np.full((2, 20), np.nan))
    with pytest.raises(FloatingPointError, match="log_likelihood are not finite"):
        gj.Fit.from_run(short.design, short.model, short.plan, short.run.with_draws(draws))


def test_a_report_needs_no_slow_import(request):
    code = (
        "import sys; from results.examples import *\n"
        "str(fit_at(gj.datasets.load_les_miserables(), [0.0], family='poisson'))\n"
        "print({'arviz', 'xarray', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=request.path.parents[1])
    assert output.strip() == b"set()"
