"""The sampler against posteriors that were computed without it."""

import json

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from examples import ORACLES, heavy_slab, make_family, make_network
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
        pytest.param(gj.Sampler(kernel="nuts"), "auto", marks=pytest.mark.slow),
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
        node_effects=False,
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


@pytest.mark.parametrize("rank", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_tiny_posterior_under_the_default_prior(rank):
    """Weight draws from the prior's definition. A perfect fit would leave few with any weight."""
    random, size, (i, j) = np.random.default_rng(0), 400_000, np.triu_indices(6, 1)
    outcome, slots = two_triangles(), rank or 2
    outcome[2, 3] = outcome[3, 2] = 1
    active = random.random((size, slots)) < random.beta(2, 1, (size, slots)).cumprod(1)
    values = (active | bool(rank)) * heavy_slab(random, 3**0.5, 2 * 6, (size, slots))
    free = random.normal(size=(size, 6, slots))
    u = np.linalg.qr(free - free.mean(1, keepdims=True))[0]
    intercept, scale = random.standard_t(3, size), np.abs(random.normal(0, 0.7, size))
    effects = scale[:, None] * random.normal(size=(size, 6))
    effects -= effects.mean(1, keepdims=True)
    eta = (u[:, i] * u[:, j] * values[:, None]).sum(-1) + effects[:, i] + effects[:, j]
    signed = (2 * outcome[i, j] - 1) * (intercept[:, None] + eta)
    weights = special.softmax(special.log_expit(signed).sum(1))

    prior = gj.Prior(alpha=2.0, kappa=0.0, coef_scale=1.0, node_scale=0.7)
    settings = {"max_rank": 2, "rank": rank, "draws": 10_000, "seed": 0, "progress": False}
    network = gj.Network.from_adjacency(outcome)
    found = gj.fit("y ~ 1", network, family="bernoulli", prior=prior, **settings).draws.parameters
    for drawn, expected in [
        (found.beta[..., 0], intercept),
        (found.node_scale, scale),
        (found.eigenvalues.max(-1), values.max(-1)),
        (found.eigenvalues.min(-1), values.min(-1)),
        *(((found.eigenvalues != 0).sum(-1) == k, active.sum(-1) == k) for k in (0, 1) if not rank),
    ]:
        answer = weights @ expected
        assert_mean(drawn, answer, np.linalg.norm(weights * (expected - answer)))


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
