import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from examples import NAMES, NAMES_AND_LINKS, ORACLES, make_family, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from glnem_jax import families
from glnem_jax.model import special as ours

pytestmark = pytest.mark.usefixtures("unoptimised")

INVERSE = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "softplus": lambda eta: np.logaddexp(0, eta),
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}


@pytest.fixture(autouse=True)
def _double():
    with jax.enable_x64(True):
        yield


def reference(name, link, y, eta, values):
    """Return SciPy's log density, distribution function and mean."""
    mean = INVERSE[link](eta)
    if name.startswith("zero_inflated_"):
        log_p, cdf, mean = reference(name.removeprefix("zero_inflated_"), link, y, eta, values)
        zero = values["zero_probability"]
        mass = zero * (y == 0) + (1 - zero) * np.exp(log_p)
        return np.log(mass), zero + (1 - zero) * cdf, (1 - zero) * mean
    if name == "ordinal":
        levels, edges = np.array([-1, 0, 1, 4]), np.r_[-np.inf, values["cutpoints"], np.inf]
        cdf, k, row = INVERSE[link](edges - eta[:, None]), levels.searchsorted(y), np.arange(len(y))
        return np.log(np.diff(cdf)[row, k]), cdf[row, k + 1], np.diff(cdf) @ levels
    phi = values.get("dispersion", 1.0)
    if name == "tweedie":
        p, count = values["power"], np.arange(1, 300)[:, None]
        number = stats.poisson(mean ** (2 - p) / (phi * (2 - p)))
        size = stats.gamma(count * (2 - p) / (p - 1), scale=phi * (p - 1) * mean ** (p - 1))
        density = np.where(y > 0, (number.pmf(count) * size.pdf(y)).sum(0), number.pmf(0))
        return np.log(density), number.pmf(0) + (number.pmf(count) * size.cdf(y)).sum(0), mean
    if name == "tobit":
        law = stats.norm(eta, values["sigma"])
        means = [integrate.quad(stats.norm(e, values["sigma"]).sf, 0, 20)[0] for e in eta]
        return np.where(y > 0, law.logpdf(y), law.logcdf(0)), law.cdf(y), means
    law = {
        "bernoulli": lambda: stats.bernoulli(mean),
        "binomial": lambda: stats.binom(7, mean),
        "gaussian": lambda: stats.norm(mean, values["sigma"]),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(1 / phi, 1 / (1 + phi * mean)),
        "gamma": lambda: stats.gamma(1 / phi, scale=phi * mean),
    }[name]()
    return (law.logpmf if hasattr(law, "pmf") else law.logpdf)(y), law.cdf(y), law.mean()


def draw_outcomes(family, eta, seed=0):
    return np.asarray(jax.jit(family.sample)(jax.random.key(seed), eta, values_of(family)))


def spread_outcomes(family, count):
    candidates = np.arange(-1.0, 12) if family.discrete else np.arange(-4, 20) / 4
    return np.random.default_rng(0).choice(candidates[family.in_support(candidates)], count)


@pytest.mark.parametrize(("name", "link"), NAMES_AND_LINKS)
def test_density_distribution_and_mean_match_scipy(name, link):
    family, eta = make_family(name, link), np.linspace(-2.5, 2.2, 30)
    y, values = spread_outcomes(family, 30), values_of(family)

    def evaluate(y, eta):
        return (
            family.log_density(y, eta, values),
            family.cdf(y, eta, values),
            family.mean(eta, values),
        )

    expected = reference(name, link, y, eta, values)
    np.testing.assert_allclose(jax.jit(evaluate)(y, eta), expected, rtol=1e-7, atol=1e-9)
    with jax.enable_x64(False):
        single = jax.jit(family.log_density)(y, eta, values_of(family))
    np.testing.assert_allclose(np.asarray(single), expected[0], rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(("name", "link"), NAMES_AND_LINKS)
def test_gradients_match_finite_differences(name, link):
    family, eta = make_family(name, link), np.linspace(-2.5, 2.2, 30)
    y = spread_outcomes(family, 30)

    @jax.jit
    @jax.value_and_grad
    def total(x):
        return family.log_density(y, x[:30], family.constrain(x[30:], 1.0, 2.0)[0]).sum()

    x = np.r_[eta, np.linspace(-0.4, 0.3, family.size)]
    numeric = [(total(x + step)[0] - total(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(total(x)[1], numeric, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_simulated_outcomes_follow_the_distribution(name):
    family = make_family(name)
    y, values = draw_outcomes(family, np.full(20_000, 0.4)), values_of(family)
    assert family.in_support(y).all()
    grid = np.quantile(y, np.linspace(0.02, 0.98, 20), method="lower")
    expected = reference(name, family.link.name, grid, np.full(20, 0.4), values)[1]
    np.testing.assert_allclose((y[:, None] <= grid).mean(0), expected, atol=0.013)
    zero = jax.jit(family.zero_probability)(0.4, values)
    assert (y == 0).mean() == pytest.approx(float(zero), abs=0.013)


def test_large_poisson_counts_have_the_right_spread():
    y = draw_outcomes(families.Poisson(), np.full(20_000, np.log(1e11)))
    assert stats.kstest((y - 1e11) / np.sqrt(1e11), "norm").pvalue > 0.01


def test_tweedie_matches_every_oracle_row():
    rows = pd.read_csv(ORACLES / "tweedie_logpdf.csv")
    y, mean, phi, power, expected = rows.to_numpy().T
    values = {"dispersion": phi, "power": power}
    found = jax.jit(families.Tweedie().log_density)(y, np.log(mean), values)
    assert len(rows) == 144
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-8)


def test_tweedie_series_is_accurate_in_float32():
    random, family = np.random.default_rng(0), families.Tweedie()
    y = np.exp(random.uniform(-10, 12, 20_000))
    values = {"dispersion": np.ones(1), "power": random.uniform(1.01, 1.99, 20_000)}
    expected = np.asarray(jax.jit(family.normaliser)(y, values))
    with jax.enable_x64(False):
        found = np.asarray(jax.jit(family.normaliser)(y, values))
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.floats(-3, 3), st.floats(-12, 4))
def test_negative_binomial_is_accurate_from_poisson_to_very_dispersed(count, error, log_phi):
    eta, size = np.log1p(count) + error, np.exp(-log_phi)
    found = _negative_binomial(float(count), eta, {"dispersion": 1 / size})
    ways = -np.log(count + size) - special.betaln(size, count + 1)
    logit = eta - np.log(size)
    expected = ways - count * np.logaddexp(0, -logit) - size * np.logaddexp(0, logit)
    assert float(found) == pytest.approx(expected, rel=1e-7, abs=1e-7)


def _negative_binomial(*arguments, evaluate=jax.jit(families.NegativeBinomial().log_density)):  # noqa: B008
    return evaluate(*arguments)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binary_links_stay_finite_far_in_the_tails(link):
    family = families.Bernoulli(link)
    y, eta = np.array([0.0, 1, 0, 1]), np.array([-120.0, -120, 50, 50])
    with jax.enable_x64(False):
        evaluate = jax.vmap(jax.value_and_grad(lambda e, y: family.log_density(y, e, {})))
        assert np.isfinite(jax.jit(evaluate)(eta, y)).all()


def test_stirling_error_matches_log_gamma():
    x = np.geomspace(0.005, 300, 200)
    expected = special.gammaln(x + 1) - (x + 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(jax.jit(ours.stirling_error)(x), expected, atol=1e-11)


@pytest.mark.parametrize("name", ["gaussian", "tweedie", "zero_inflated_poisson", "ordinal"])
def test_parameter_priors_are_normalised_and_match_their_simulators(name):
    family, scale, unit = make_family(name), 0.7, 3.0
    axis = np.linspace(-14, 14, 281)
    free = np.stack(np.meshgrid(*[axis] * family.size), -1).reshape(-1, family.size)
    values, log_prior = jax.jit(jax.vmap(lambda x: family.constrain(x, scale, unit)))(free)
    weights = np.exp(log_prior) * 0.1**family.size
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    keys = jax.random.split(jax.random.key(0), 20_000)
    draws = jax.jit(jax.vmap(lambda key: family.sample_prior(key, scale, unit)))(keys)
    for parameter in values:
        expected = weights @ jnp.tanh(values[parameter] / 3)
        np.testing.assert_allclose(np.tanh(draws[parameter] / 3).mean(0), expected, atol=0.01)


def test_bad_links_and_levels_are_named():
    with pytest.raises(ValueError, match="Unknown link 'logistic'"):
        families.Bernoulli("logistic")
    with pytest.raises(ValueError, match="Its links are: log, softplus"):
        families.Poisson("logit")
    with pytest.raises(ValueError, match="must increase"):
        families.Ordinal(levels=(2, 1))
    with pytest.raises(ValueError, match="2 to 30 categories"):
        families.Ordinal(levels=range(50))


def test_tweedie_keeps_its_spikes_off_coarsely_rounded_outcomes():
    outcomes = np.random.default_rng(0).exponential(size=500)
    for fine in (outcomes, outcomes.round(4), np.array([0.0, np.nan, 1.0, 1.0, 2.0])):
        assert families.Tweedie().suited_to(fine).parameters[1].lower == 1.01
    rounded = outcomes.round(1)
    assert families.Tweedie(min_power=1.05).suited_to(rounded).parameters[1].lower == 1.05

    def mass_of_one_step(power):
        """The most that the density can credit to the outcome 0.1, as a probability."""
        log_mean, dispersion = np.meshgrid(np.linspace(-5, 0, 60), np.geomspace(0.01, 1, 200))
        values = {"dispersion": dispersion, "power": power}
        return 0.1 * np.exp(families.Tweedie().log_density(0.1 + 0 * log_mean, log_mean, values))

    # A small dispersion is sharp at any power, so keep to the side where terms are a step or more.
    lowest = families.Tweedie().suited_to(rounded).parameters[1].lower
    assert mass_of_one_step(lowest)[100:].max() < 1 < mass_of_one_step(1.01)[100:].max()
    with pytest.raises(ValueError, match="min_power"):
        families.Tweedie(min_power=1.0)
