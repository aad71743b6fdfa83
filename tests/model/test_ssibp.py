import jax
import numpy as np
import pandas as pd
import pytest
from examples import ORACLES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from glnem_jax.core import SSIBP

pytestmark = pytest.mark.usefixtures("unoptimised")

PRIOR = SSIBP(max_rank=5, alpha=3.0, kappa=0.5)


@pytest.fixture(scope="module")
def literal():
    keys = jax.random.split(jax.random.key(0), 40_000)
    sticks, active = map(np.asarray, jax.jit(jax.vmap(PRIOR.sample))(keys))
    return np.cumprod(sticks, 1), active


def test_law_of_the_dimension_matches_every_oracle_row():
    table = pd.read_csv(ORACLES / "ssibp_dimension_prior.csv")
    assert len(table) == 73
    for (d, alpha, kappa), rows in table.groupby(["d", "alpha", "kappa"]):
        found = SSIBP(d, alpha, kappa).log_dimension_probabilities()
        np.testing.assert_allclose(found[rows.k], np.log(rows.probability), atol=1e-11)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 40), st.floats(0.01, 20), st.floats(0, 100))
def test_law_sums_to_one_with_the_known_mean(d, alpha, kappa):
    law = np.exp(SSIBP(d, alpha, kappa).log_dimension_probabilities())
    mean_theta = alpha / (alpha + kappa + 1) * (alpha / (alpha + 1)) ** np.arange(d)
    assert law.sum() == pytest.approx(1)
    assert law @ np.arange(d + 1) == pytest.approx(mean_theta.sum())


def test_simulator_agrees_with_the_law_and_orders_the_dimensions(literal):
    theta, active = literal
    expected = len(active) * np.exp(PRIOR.log_dimension_probabilities())
    assert stats.chisquare(np.bincount(active.sum(1)), expected).pvalue > 0.01
    np.testing.assert_allclose(theta.mean(0), 3 / 4.5 * 0.75 ** np.arange(5), atol=0.005)
    # The slab is shared, so P(|lambda_h| <= eps) rises with h exactly when P(Z_h = 1) falls.
    assert (np.diff(active.mean(0)) < 0).all()


def test_literal_density_matches_scipy():
    sticks, active = np.array([0.6, 0.9, 0.3, 0.8, 0.5]), np.array([1, 0, 1, 1, 0], bool)
    expected = stats.beta(3, [1.5, 1, 1, 1, 1]).logpdf(sticks).sum()
    expected += stats.bernoulli(np.cumprod(sticks)).logpmf(active).sum()
    assert float(jax.jit(PRIOR.log_density)(sticks, active)) == pytest.approx(expected, rel=1e-5)


def test_theta_given_the_dimension_matches_rejection_sampling(literal):
    theta, active = literal
    keys = jax.random.split(jax.random.key(1), 10_000)
    found = jax.jit(jax.vmap(lambda key: PRIOR.sample_given_dimension(key, 2)))(keys)
    kept = active.sum(1) == 2
    assert (found[1].sum(1) == 2).all()
    np.testing.assert_allclose(found[0].mean(0), theta[kept].mean(0), atol=0.01)
    np.testing.assert_allclose(found[1].mean(0), active[kept].mean(0), atol=0.025)
