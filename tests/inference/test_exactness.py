"""The sampler against posteriors that were computed without it."""

import json

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from examples import ORACLES, make_family, make_network
from scipy import special, stats

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.convergence import standard_error

TINY = json.loads((ORACLES / "tiny_posterior.json").read_text())


def assert_mean(values, expected, error=0.0):
    tolerance = 4 * np.hypot(standard_error(values), error)
    assert np.mean(values) == pytest.approx(expected, abs=tolerance)


def two_triangles():
    outcome = np.zeros((6, 6))
    i, j = np.transpose(TINY["edges"]) - 1
    outcome[i, j] = outcome[j, i] = 1
    return outcome


def check_tiny(draws):
    for k, expected in enumerate(TINY["dimension_probabilities"]):
        assert standard_error(draws.dimension == k) < 0.005
        assert_mean(draws.dimension == k, expected, TINY["dimension_std_errors"][k])
    assert_mean(draws.parameters.beta[..., 0], TINY["intercept_mean"], TINY["intercept_std_error"])
    largest = np.maximum(np.max(draws.parameters.eigenvalues, -1), 0)
    expected = TINY["largest_eigenvalue_or_zero_mean"]
    assert_mean(largest, expected, TINY["largest_eigenvalue_std_error"])


@pytest.mark.parametrize(
    ("sampler", "precision"),
    [
        (gj.Sampler(), "auto"),
        (gj.Sampler(kernel="nuts"), "auto"),
        (gj.Sampler(crossing="on"), "auto"),
        pytest.param(gj.Sampler(crossing="off"), "double", marks=pytest.mark.slow),
        pytest.param(gj.Sampler(kernel="nuts", crossing="on"), "double", marks=pytest.mark.slow),
    ],
    ids=["hmc", "nuts", "crossing", "plain-double", "nuts-crossing-double"],
)
def test_tiny_posterior(sampler, precision):
    fit = gj.fit(
        "y ~ 1",
        gj.Network.from_adjacency(two_triangles()),
        family="bernoulli",
        max_rank=TINY["max_rank"],
        prior=gj.Prior(**TINY["prior"]),
        draws=15_000,
        sampler=sampler,
        precision=precision,
        seed=0,
        progress=False,
    )
    check_tiny(fit.draws)


@pytest.mark.slow
def test_tiny_posterior_from_the_pure_core():
    prior = gj.Prior(**TINY["prior"])
    model = core.Model(gj.families.Bernoulli(), max_rank=TINY["max_rank"], prior=prior)
    draws = core.sample(jax.random.key(0), model, core.Data(two_triangles()), draws=12_000)
    check_tiny(jax.tree.map(np.asarray, draws))


def test_node_effects_match_quadrature():
    """At rank 0 a Gaussian model's coefficients and node effects integrate out exactly."""
    random, nodes = np.random.default_rng(0), 9
    x, activity = random.normal(size=(2, nodes))
    i, j = np.triu_indices(nodes, 1)
    y = 1 + 0.5 * (x[i] + x[j]) + 0.3 * (activity[i] + activity[j]) + random.normal(size=len(i))
    design, incidence = np.c_[np.ones(len(i)), x[i] + x[j]], np.eye(nodes)[i] + np.eye(nodes)[j]
    shared = incidence @ (np.eye(nodes) - 1 / nodes) @ incidence.T
    grid = np.meshgrid(np.arange(0.4, 2.5, 0.03), np.arange(0.01, 3, 0.02))
    sigma, scale = (axis.reshape(-1, 1, 1) for axis in grid)
    covariance = 100 * design @ design.T + scale**2 * shared + sigma**2 * np.eye(len(y))
    solved = np.linalg.solve(covariance, y)
    log_weight = -0.5 * (solved @ y + np.linalg.slogdet(covariance)[1])
    log_weight += (stats.halfcauchy.logpdf(sigma) + stats.halfnorm(0, 2).logpdf(scale)).ravel()
    weight = special.softmax(log_weight)

    matrices = np.zeros((2, nodes, nodes))
    matrices[:, i, j] = matrices[:, j, i] = y, design[:, 1]
    network = gj.Network.from_adjacency(matrices[0], covariates={"x": matrices[1]})
    settings = {"prior": gj.Prior(autoscale=False), "draws": 8000, "seed": 0, "progress": False}
    fit = gj.fit("y ~ x", network, family="gaussian", rank=0, node_effects=True, **settings)
    found = fit.draws.parameters
    assert_mean(found.node_scale, weight @ scale.ravel())
    assert_mean(found.family["sigma"], weight @ sigma.ravel())
    assert_mean(found.beta[..., 1], weight @ (100 * solved @ design[:, 1]))
    effect = (np.eye(nodes) - 1 / nodes)[0] @ incidence.T
    assert_mean(found.node_effects[..., 0], weight @ (scale.ravel() ** 2 * (solved @ effect)))


def _statsmodels_family(name, link, truth):
    links = sm.families.links
    return {
        "bernoulli": lambda: sm.families.Binomial(
            {"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}[link]()
        ),
        "gaussian": sm.families.Gaussian,
        "poisson": sm.families.Poisson,
        "negative_binomial": lambda: sm.families.NegativeBinomial(alpha=truth["dispersion"]),
        "gamma": lambda: sm.families.Gamma(links.Log()),
        "tweedie": lambda: sm.families.Tweedie(var_power=truth["power"]),
    }[name]()


@pytest.mark.parametrize(
    ("name", "link"),
    [("bernoulli", "cloglog"), ("poisson", "log")]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [
            ("bernoulli", "logit"),
            ("bernoulli", "probit"),
            ("gaussian", "identity"),
            ("negative_binomial", "log"),
            ("gamma", "log"),
            ("tweedie", "log"),
        ]
    ],
)
def test_rank_zero_agrees_with_statsmodels(name, link):
    family, nodes = make_family(name, link), 70
    data, truth = make_network(core.Model(family), nodes, [], beta=(-0.3, 0.5, -0.4))
    data.outcome[:5, 60:] = data.outcome[60:, :5] = np.nan
    covariates = dict(zip("ab", data.covariates, strict=True))
    network = gj.Network.from_adjacency(data.outcome, covariates=covariates)
    formula = "y ~ a + offset(-0.4 * b)"
    fit = gj.fit(formula, network, family=family, rank=0, seed=0, progress=False)

    pairs = np.nonzero(np.triu(~np.isnan(data.outcome), 1))
    a, b = (covariate[pairs] for covariate in data.covariates)
    glm = _statsmodels_family(name, link, truth.family)
    expected = sm.GLM(data.outcome[pairs], sm.add_constant(a), glm, offset=-0.4 * b).fit()
    beta = fit.draws.parameters.beta.reshape(-1, 2)
    np.testing.assert_array_less(np.abs(beta.mean(0) - expected.params), 0.2 * expected.bse)
    np.testing.assert_allclose(beta.std(0), expected.bse, rtol=0.1)
