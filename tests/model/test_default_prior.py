"""The heavy-tailed slab and coefficient prior, against SciPy and against their definitions."""

import dataclasses

import jax
import numpy as np
import pytest
from examples import make_network, symmetric
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from glnem_jax import Prior, core, families
from glnem_jax.model import slabs
from glnem_jax.model.scaling import standardise

pytestmark = pytest.mark.usefixtures("unoptimised")

BERNOULLI = core.Model(families.Bernoulli(), rank=0)


@pytest.mark.parametrize("slab", [slabs.Laplace(), slabs.Normal(), slabs.Pareto(12.0)], ids=repr)
def test_a_slab_is_a_density_that_its_draws_follow(slab):
    grid = np.sinh(np.linspace(-5, 5, 20_001))
    cdf = integrate.cumulative_trapezoid(np.exp(slab.log_density(grid)), grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    draws = np.asarray(slab.sample(jax.random.key(0), (20_001,)))
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 0.01


def test_the_default_slab_is_the_double_pareto_up_to_strong_effects():
    nodes, model = 50, core.Model(families.Poisson(), max_rank=4)
    posterior = core.condition(model, core.Data(np.ones((nodes, nodes))))
    sizes = np.array([0, 1, 10, nodes, 3 * nodes, 20 * nodes])
    excess = posterior.log_slab(-sizes) - stats.lomax(1, scale=5).logpdf(sizes) + np.log(2)
    np.testing.assert_allclose(excess[:2], 0, atol=2e-3)
    np.testing.assert_allclose(excess[:-1], 0, atol=0.25)
    assert excess[-1] < -15


def test_coefficients_are_student_t_about_the_typical_pair():
    data, truth = make_network(BERNOULLI, 10, [])
    data.covariates[0] = np.exp(2 * data.covariates[0])
    data.covariates[1] = 3.0 + 4 * (data.covariates[1] > 1)
    skewed = data.covariates[0][np.triu_indices(10, 1)]
    centre = np.median(skewed)
    spread = np.sort(np.abs(skewed - centre))[22]
    expected = stats.t(3, 0, 10).logpdf(truth.beta @ [1, centre, 3])
    expected += stats.t(3, 0, 2.5 / np.array([spread, 4])).logpdf(truth.beta[1:]).sum()
    assert float(jax.jit(core.log_prior)(BERNOULLI, data, truth)) == pytest.approx(expected, 1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(3, 12), st.floats(0, 4), st.integers(0, 100))
def test_one_value_cannot_set_the_prior_of_a_slope(digits, skew, seed):
    covariates = np.exp((0.1 + skew) * symmetric(np.random.default_rng(seed), 1, 12, 12))

    def whitening():
        scales = standardise(BERNOULLI, core.Data(np.ones((12, 12)), covariates))[1]
        return scales.prior_root @ scales.from_beta

    before = whitening()
    covariates[np.unravel_index(np.triu(covariates, 1).argmax(), covariates.shape)] *= 10**digits
    np.testing.assert_allclose(whitening(), before)


def test_the_published_forms_can_be_chosen_apart_from_the_units():
    data, truth = make_network(BERNOULLI, 10, [4.0])
    model = dataclasses.replace(BERNOULLI, rank=1, prior=Prior(slab="laplace", coef="normal"))
    pairs = data.covariates[:, *np.triu_indices(10, 1)]
    expected = stats.norm(0, 10).logpdf(truth.beta @ [1, *pairs.mean(1)])
    expected += stats.norm(0, 10 / pairs.std(1)).logpdf(truth.beta[1:]).sum()
    expected += stats.norm(0, 10**0.5).logpdf(4)
    assert float(jax.jit(core.log_prior)(model, data, truth)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("name", ["slab", "coef"])
def test_an_unknown_form_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} must be .*'cauchy'"):
        Prior(**{name: "cauchy"})
