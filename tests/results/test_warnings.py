import dataclasses
import warnings

import numpy as np
import pytest
from results.examples import fit_at, symmetric

import glnem_jax as gj


def messages(fit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit.warn()
    assert all(warning.category is gj.FitWarning for warning in caught)
    return [str(warning.message) for warning in caught]


def poisson_fit(counts, **options):
    network = gj.Network.from_adjacency(symmetric(counts))
    mean = counts[np.triu_indices(len(counts), 1)].mean()
    return fit_at(network, [np.log(mean)], family="poisson", **options)


def changed(fit, statistics=None, **parameters):
    draws = dataclasses.replace(
        fit.draws,
        parameters=dataclasses.replace(fit.draws.parameters, **parameters),
        statistics=fit.draws.statistics | (statistics or {}),
    )
    return dataclasses.replace(fit, draws=draws)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def sound(random):
    return poisson_fit(random.poisson(3, (30, 30)))


def test_a_sound_fit_is_quiet(fitted):
    assert messages(fitted) == []


@pytest.mark.parametrize("mean", [0.03, 1, 1000])
def test_no_false_alarms(random, mean):
    for _ in range(30):
        found = messages(poisson_fit(random.poisson(mean, (30, 30))))
        assert found == []


def test_heavy_tails_are_not_taken_for_varied_degrees(random):
    for _ in range(30):
        network = gj.Network.from_adjacency(symmetric(random.gamma(0.1, 10, (30, 30))))
        assert messages(fit_at(network, [0.0], {"dispersion": 10.0}, family="gamma")) == []


def test_over_dispersion(random):
    (message,) = messages(poisson_fit(random.poisson(random.gamma(1, 3, (30, 30)))))
    assert "family='negative_binomial'" in message
    assert float(message.split("about ")[1].split()[0]) == pytest.approx(4, rel=0.25)


def test_varied_degrees(random):
    activity = random.normal(0, 0.4, 30)
    y = symmetric(activity + activity[:, None] + random.normal(size=(30, 30)))
    fit = fit_at(gj.Network.from_adjacency(y), [0.0], {"sigma": 1.0}, family="gaussian")
    (message,) = messages(fit)
    assert "node_effects=True" in message


def test_chains_that_disagree_or_are_short(sound):
    apart = sound.draws.parameters.beta + 1e-6 * np.arange(4)[:, None, None]
    (message,) = messages(changed(sound, beta=apart))
    assert "chains disagree" in message
    assert "beta[Intercept]" in message
    demanding = dataclasses.replace(sound.plan, target_ess=10_000)
    (message,) = messages(dataclasses.replace(sound, plan=demanding))
    assert "too few effective draws" in message


def test_divergences_and_rounding(sound):
    diverging = np.arange(2000).reshape(4, 500) < 30
    (message,) = messages(changed(sound, {"diverging": diverging}))
    assert "30 of 2,000" in message
    (message,) = messages(changed(sound, {"rounding_error": np.full((4, 500), 0.05)}))
    assert "precision='double'" in message


def test_a_dimension_at_its_limit_unless_the_nodes_set_it(sound):
    full = np.ones((4, 500, 2))
    (message,) = messages(changed(sound, eigenvalues=full))
    assert "max_rank=4" in message
    three = gj.Network.from_adjacency(symmetric(np.arange(9).reshape(3, 3)))
    fit = fit_at(three, [3.0], {"sigma": 2.0}, family="gaussian")
    assert messages(changed(fit, eigenvalues=full)) == []
