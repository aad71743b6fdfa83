"""The layered models' densities, simulators and checks, against their definitions."""

import dataclasses

import jax
import numpy as np
import pytest
from examples import orthonormal
from scipy import special, stats

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.model.langevin.normaliser import log_normaliser_of_squares

pytestmark = pytest.mark.usefixtures("unoptimised")

NODES, TIMES = 12, 3
MODEL = core.Model(
    gj.families.Bernoulli(),
    max_rank=2,
    prior=gj.Prior(alpha=1.0, kappa=0.0, slab_scale=3.0, feedback_scale=2.0, autoscale=False),
    hierarchy=core.Longitudinal(feedback=True, persistence=True),
)


def example(seed):
    """Return a series with one active dimension, and junk in the other slot."""
    random = np.random.default_rng(seed)
    ties = np.triu(random.random((TIMES, NODES, NODES)) < 0.3, 1)
    vectors = np.stack([orthonormal(random, 2, NODES) for _ in range(TIMES)])
    layers = core.LayerParameters(
        np.array([0, 4.0]), random.uniform(5, 50, (2, 1)), None, 0.3, random.normal()
    )
    values = random.normal(size=(TIMES, 2)) * layers.scales
    parameters = core.Parameters(random.normal(size=TIMES + 1), values, vectors, layers=layers)
    return core.Data(1.0 * (ties | ties.swapaxes(1, 2))), parameters


@pytest.mark.parametrize("seed", range(4))
def test_the_density_with_feedback(seed):
    data, parameters = example(seed)
    y, layers, beta = data.outcome, parameters.layers, parameters.beta
    u, values, b = (
        parameters.vectors[:, 1],
        parameters.eigenvalues[:, 1],
        layers.concentration[1, 0],
    )
    lags, (i, j) = np.concatenate([0 * y[:1], y[:-1]]), np.triu_indices(NODES, 1)
    eta = beta[:-1, None] + beta[-1] * lags[:, i, j] + values[:, None] * u[:, i] * u[:, j]
    expected = stats.bernoulli.logpmf(y[:, i, j], special.expit(eta))[1:].sum()
    for t in range(1, TIMES):
        mean = b * u[t - 1] + layers.feedback * lags[t] @ u[t - 1]
        mean -= mean.mean()
        expected += mean @ u[t] - np.log(special.hyp0f1((NODES - 1) / 2, mean @ mean / 4))
    expected += (
        stats.norm(0, 10).logpdf(beta[[0, -1]]).sum()
        + stats.multivariate_t(shape=0.09 * np.eye(TIMES - 1), df=3).logpdf(np.diff(beta[:-1]))
        + stats.norm(0, 4).logpdf(values[0])
        + stats.norm(0, 4 * 0.3).logpdf(np.diff(values)).sum()
        + stats.laplace(0, 3).logpdf(4)
        + stats.halfnorm(0, 10 * NODES).logpdf(b)
        + stats.halfnorm(0, 0.5).logpdf(0.3)
        + stats.norm(0, 2).logpdf(layers.feedback)
        + MODEL.prior.ssibp(2).log_indicator_probabilities()[1]
    )
    assert jax.jit(core.log_density)(MODEL, data, parameters) == pytest.approx(expected, abs=0.01)


def test_inactive_columns_leave_the_normaliser_alone():
    squares, active = np.array([900.0, 7.0, 25.0, 1e4]), np.array([True, False, True, False])
    expected = float(log_normaliser_of_squares(squares[active], 9))
    assert log_normaliser_of_squares(squares, 9, active) == pytest.approx(expected, rel=1e-6)


def test_a_forecast_follows_the_last_time():
    data, parameters = example(0)
    future = core.Data(np.zeros((2, NODES, NODES)))
    keys = jax.random.split(jax.random.key(0), 4000)
    etas, outcomes = jax.jit(jax.vmap(core.forecast, (0, None, None, None, None)))(
        keys, MODEL, data, parameters, future
    )
    layers, last, u = parameters.layers, data.outcome[-1], parameters.vectors[-1, 1]
    mean = layers.concentration[1, 0] * u + layers.feedback * last @ u
    mean -= mean.mean()
    basis = np.linalg.svd(np.ones((1, NODES)))[2][1:]
    length = np.linalg.norm(mean)
    vectors = stats.vonmises_fisher(basis @ mean / length, length).rvs(40_000, 0) @ basis
    latent = parameters.eigenvalues[-1, 1] * vectors.T @ vectors / len(vectors)
    expected = parameters.beta[-2] + parameters.beta[-1] * last + latent
    np.testing.assert_array_less(np.abs(etas[:, 0].mean(0) - expected), 5 * stats.sem(etas[:, 0]))
    assert etas[:, 1].std(0).mean() > etas[:, 0].std(0).mean()
    assert outcomes[..., 0, 1].mean() == pytest.approx(
        special.expit(etas[..., 0, 1]).mean(), abs=0.03
    )


def test_a_missing_lag_is_refused():
    data, _ = example(0)
    data.outcome[-1, 0, 1] = np.nan
    core.condition(MODEL, data)
    data.outcome[0, 0, 1] = np.nan
    with pytest.raises(ValueError, match="every time but the last"):
        core.condition(MODEL, data)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"structure": core.Bipartite(4)}, "no feedback"),
        ({"hierarchy": core.Groups((3, 4))}, "go together"),
    ],
)
def test_parts_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(MODEL, **changes)


def test_layers_need_three_axes():
    with pytest.raises(ValueError, match=r"shape \(layer, row, column\)"):
        core.condition(MODEL, core.Data(np.zeros((NODES, NODES))))
