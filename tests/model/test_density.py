import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import NAMES, make_family, make_network, orthonormal
from scipy import stats

from glnem_jax import Prior, core, families
from glnem_jax.model import stiefel
from glnem_jax.model.normaliser import tabulate
from glnem_jax.model.posterior import Point

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(autouse=True)
def _double():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("nodes", [5, 30], ids=["householder", "cholesky"])
def test_centred_qr_and_its_gradient_match_plain_qr(nodes):
    free, weights = np.random.default_rng(0).normal(size=(2, 4, nodes))

    def plain(free):
        q, r = jnp.linalg.qr((free - free.mean(1, keepdims=True)).T)
        return (q * jnp.sign(jnp.diag(r))).T

    def with_gradient(function):
        return jax.jit(lambda x: (function(x), *jax.vjp(function, x)[1](weights)))(free)

    np.testing.assert_allclose(with_gradient(core.centred_qr), with_gradient(plain), atol=1e-10)


def test_expansion_of_uniform_vectors_is_a_centred_normal_matrix():
    first, second = np.random.default_rng(0).normal(size=(2, 20_000, 3, 6))
    vectors = jax.jit(jax.vmap(core.centred_qr))(first)
    free = jax.jit(jax.vmap(stiefel.expand))(vectors, second)
    expected = np.kron(np.eye(3), np.eye(6) - 1 / 6)
    np.testing.assert_allclose(np.cov(np.reshape(free, (-1, 18)).T), expected, atol=0.035)
    np.testing.assert_allclose(jax.jit(jax.vmap(core.centred_qr))(free), vectors, atol=1e-8)


@pytest.mark.parametrize("self_pairs", [False, True])
def test_published_density_matches_a_sum_over_pairs(self_pairs):
    prior, structure = Prior(autoscale=False), core.Symmetric(self_pairs)
    model = core.Model(families.Gaussian(), max_rank=3, prior=prior, structure=structure)
    data, truth = make_network(model, 8, [5, 0, -3])
    data.outcome[1, 4] = data.covariates[0, 1, 4] = np.nan
    expected = 0
    for i, j in zip(*np.triu_indices(8, 1 - self_pairs), strict=True):
        mean = truth.beta @ np.r_[1, data.covariates[:, i, j]]
        mean += truth.eigenvalues @ (truth.vectors[:, i] * truth.vectors[:, j])
        expected += np.nan_to_num(stats.norm(mean, 0.8).logpdf(data.outcome[i, j]))
    expected += stats.norm(0, 10).logpdf(truth.beta).sum() + stats.halfcauchy.logpdf(0.8)
    expected += stats.laplace(0, 2).logpdf([5, -3]).sum()
    expected += core.SSIBP(3, 1 / 3, 3**1.1).log_dimension_probabilities()[2] - np.log(3)
    value, gradient = jax.jit(jax.value_and_grad(core.log_density, 2))(model, data, truth)
    assert float(value) == pytest.approx(expected)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_fixed_rank_has_a_normal_prior_of_variance_n():
    model = core.Model(families.Poisson(), rank=2, prior=Prior(autoscale=False))
    data, truth = make_network(model, 8, [5, -3])
    expected = (
        stats.norm(0, 10).logpdf(truth.beta).sum() + stats.norm(0, 8**0.5).logpdf([5, -3]).sum()
    )
    assert float(core.log_prior(model, data, truth)) == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMES)
def test_samplers_likelihood_and_gradient_match_the_public_density(name):
    model = core.Model(make_family(name), max_rank=2, node_effects=True)
    data, truth = make_network(model, 9, [4, -3])
    data.outcome[2, 5] = np.nan
    data = dataclasses.replace(data, offset=data.covariates[0] ** 2 / 5)
    posterior = core.condition(model, data)
    standardised, free = posterior.scales.from_beta @ truth.beta, np.full(model.family.size, -0.3)
    point = Point(standardised, truth.eigenvalues, truth.vectors, free, truth.node_effects, 0.0)

    def public(point):
        beta, values = (
            posterior.scales.to_beta @ point.coefficients,
            posterior.family_values(point.family),
        )
        parameters = core.Parameters(
            beta, point.eigenvalues, point.vectors, values, point.node_effects
        )
        return core.log_likelihood(model, data, parameters)

    @jax.jit
    def both(posterior, point):
        value = posterior.likelihood(point).total() + posterior.constant(point)
        return (value, posterior.gradient(point)), jax.value_and_grad(public)(point)

    (value, gradient), (expected_value, expected) = both(posterior, point)
    assert float(value) == pytest.approx(float(expected_value), rel=1e-11)
    np.testing.assert_allclose(gradient.family, expected.family, atol=1e-3)
    for field in ("coefficients", "eigenvalues", "vectors", "node_effects"):
        np.testing.assert_allclose(getattr(gradient, field), getattr(expected, field), atol=1e-9)


def test_outcome_table_is_the_same_from_numpy_and_from_jax():
    random, family = np.random.default_rng(0), families.NegativeBinomial()
    y = np.append(random.negative_binomial(0.3, 0.001, 3000), np.nan)
    values = {"dispersion": 1.7}
    expected = float(family.normaliser(y[:-1], values).sum())
    for table in (jax.device_put(tabulate(y)), jax.jit(tabulate)(y)):
        assert float(table.exact(family, values).sum()) == pytest.approx(expected, rel=1e-12)
        assert float(table.approximate(family, values)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "tweedie"])
def test_default_posterior_density_is_free_of_units(name):
    model = core.Model(make_family(name), max_rank=2, node_effects=True)
    data, first = make_network(model, 8, [4, -3])
    second = make_network(model, 8, [1, 2], seed=1, beta=(1.0, -2.0, 0.1))[1]
    second = eqx.tree_at(lambda p: p.family, second, {k: 1.2 * v for k, v in second.family.items()})
    c, stretch, shift = 1e6, np.array([1e-4, 1e3]), np.array([0.5, -70.0])
    covariates = data.covariates * stretch[:, None, None] + shift[:, None, None]

    def density_in_new_units(p):
        slopes = p.beta[1:] / stretch
        beta, jacobian = np.r_[p.beta[0] - slopes @ shift, slopes], 0.0
        if name == "gaussian":
            sigma = {"sigma": c * p.family["sigma"]}
            new = (
                c * beta,
                c * p.eigenvalues,
                p.vectors,
                sigma,
                c * p.node_effects,
                c * p.node_scale,
            )
            p = core.Parameters(*new)
        else:
            factor, beta[0] = c ** (2 - p.family["power"]), beta[0] + np.log(c)
            values = p.family | {"dispersion": factor * p.family["dispersion"]}
            p, jacobian = dataclasses.replace(p, beta=beta, family=values), np.log(factor)
        return density(model, core.Data(c * data.outcome, covariates), p) + jacobian

    density = jax.jit(core.log_density)
    expected = density(model, data, first) - density(model, data, second)
    assert float(density_in_new_units(first) - density_in_new_units(second)) == pytest.approx(
        expected
    )


def test_simulated_networks_are_symmetric_with_an_empty_diagonal():
    vectors = orthonormal(np.random.default_rng(0), 1, 6)
    truth = core.Parameters(np.ones(1), np.array([3.0]), vectors, {"sigma": 1e-9})
    outcome = core.simulate(jax.random.key(0), core.Model(families.Gaussian()), truth).outcome
    expected = np.where(np.eye(6), np.nan, 1 + 3 * vectors.T @ vectors)
    np.testing.assert_allclose(outcome, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (core.Data(np.zeros((4, 5))), "square"),
        (core.Data(np.zeros((3, 3))), "room for 2 dimensions"),
        (core.Data(np.zeros((5, 5)), np.zeros((5, 5, 2))), r"shape \(covariate, 5, 5\)"),
        (core.Data(np.zeros((5, 5)), offset=np.zeros(5)), "offset must have shape"),
    ],
)
def test_bad_shapes_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        core.condition(core.Model(families.Poisson(), max_rank=3), data)
