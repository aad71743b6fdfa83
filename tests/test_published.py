"""The analyses of Loyal and Chen (2023), under their prior and with default sampler settings."""

import numpy as np
import pytest

import glnem_jax as gj

PUBLISHED = {"prior": gj.Prior(autoscale=False), "node_effects": False, "progress": False}


def assert_close(draws, published, deviations):
    mean, deviation = np.transpose(published)
    found = [np.mean(values) for values in draws]
    np.testing.assert_array_less(np.abs(found - mean), deviations * deviation)


def test_trees(real_data):
    network = gj.Network.from_dyads(real_data / "trees" / "dyads.csv")
    formula = "shared_parasites ~ taxonomic + geographic + log_genetic"
    fit = gj.fit(formula, network, family="negative_binomial", seed=0, **PUBLISHED)
    found = fit.draws.parameters
    draws = [*found.beta.T, found.family["dispersion"], found.eigenvalues.max(-1)]
    published = [
        (3.21, 0.24),
        (-0.49, 0.02),
        (-1.81, 0.17),
        (0.04, 0.04),
        (0.53, 0.06),
        (30.6, 2.4),
    ]
    assert_close(draws, published, 0.5)
    assert fit.verdict.converged
    assert fit.dimension_probabilities().idxmax() == 1


@pytest.mark.slow
def test_banana(real_data):
    network = gj.Network.from_dyads(real_data / "banana" / "dyads.csv")
    formula = "trade ~ log_distance + log_gdp_sum + common_language + border + trade_agreement"
    published = [(-0.89, 0.82), (-1.04, 0.1), (0.3, 0.04), (1.02, 0.32), (1.78, 0.31), (2.64, 0.2)]
    published += [(34.5, 1.5), (1.7, 0.01), (-230, 11), (93, 15)]
    probabilities = []
    for seed in range(5):
        fit = gj.fit(formula, network, family="tweedie", seed=seed, **PUBLISHED)
        found = fit.draws.parameters
        extremes = found.eigenvalues.min(-1), found.eigenvalues.max(-1)
        draws = [*found.beta.T, found.family["dispersion"], found.family["power"], *extremes]
        assert_close(draws, published, 1)
        assert fit.verdict.converged
        probabilities.append(fit.dimension_probabilities())
        print(fit.timings, fit.verdict, probabilities[-1].round(3).tolist())
    # From long runs of an independent implementation of the exact posterior.
    np.testing.assert_allclose(np.mean(probabilities, 0)[4:7], [0.11, 0.8, 0.09], atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_every_chain_finds_the_five_protein_dimensions(real_data, seed):
    network = gj.Network.from_edges(real_data / "protein" / "dyads.csv")
    fit = gj.fit("interaction ~ 1", network, family="bernoulli", seed=seed, **PUBLISHED)
    strong = (np.abs(fit.draws.parameters.eigenvalues) > 100).sum(-1)
    assert (np.mean(strong == 5, 1) > 0.95).all()
    assert fit.dimension_probabilities().idxmax() == 5
    assert fit.verdict.converged
