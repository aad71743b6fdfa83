"""Separation, single outcomes and absorbed over-dispersion, on fits whose draws are made up."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from examples import orthonormal
from results.examples import fit_at, symmetric

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.modelling import build_model
from glnem_jax.results.misfit import misfit_problems
from glnem_jax.results.separation import separation_problems

NODES = 30
SOURCE, TARGET = np.triu_indices(NODES, 1)
ROW = np.arange(len(SOURCE))
X = np.random.default_rng(0).normal(size=len(ROW))
COUNTS = np.random.default_rng(1).poisson(1.5, len(ROW))
RARE = ROW < 3


def separation(y, family, formula="y ~ x + rare", trials=None):
    kind = np.where(RARE, "a", np.resize(["b", "c"], len(ROW)))
    columns = {"y": y, "x": X, "z": 1e9 * np.exp(4 * X), "rare": 1 * RARE, "kind": kind, "n": 9}
    network = gj.Network.from_dyads(pd.DataFrame({"source": SOURCE, "target": TARGET} | columns))
    design = build_design(formula, network, trials=trials)
    return " ".join(separation_problems(design, build_model(design, family=family).family))


@pytest.mark.parametrize(
    ("family", "y", "bound"),
    [
        ("poisson", COUNTS, 0),
        ("tweedie", COUNTS / 7, 0),
        ("tobit", COUNTS / 7, 0),
        ("bernoulli", COUNTS % 2, 0),
        ("bernoulli", COUNTS % 2, 1),
        ("binomial", COUNTS, 9),
        ("ordinal", 3 * (COUNTS % 3) - 1, -1),
        ("ordinal", 3 * (COUNTS % 3) - 1, 5),
    ],
)
def test_a_dummy_whose_outcomes_are_all_at_a_bound(family, y, bound):
    trials = "n" if family == "binomial" else None
    said = separation(np.where(RARE, bound, y), family, trials=trials)
    assert "'rare' can predict 3 outcomes" in said
    other = y[y != bound][0]
    mixed = np.where(ROW == 0, other, np.where(RARE, bound, y))
    assert separation(mixed, family, trials=trials) == ""


def test_outcomes_that_are_alike_but_at_no_bound_are_not_separated():
    assert separation(np.where(RARE, 2, 3 * (COUNTS % 3) - 1), "ordinal") == ""
    assert separation(np.where(RARE, COUNTS.max(), COUNTS), "poisson") == ""
    assert separation(np.where(RARE, 0, COUNTS), "gaussian") == ""


def test_a_reference_level_and_a_threshold_separate_too():
    assert "'kind[T.b]'" in separation(np.where(RARE, 0, COUNTS), "poisson", "y ~ x + kind")
    assert "'z'" in separation(1 * (X > 0.3), "bernoulli", "y ~ z")
    assert separation(1 * (X + COUNTS % 2 > 0.3), "bernoulli", "y ~ z") == ""


def misfit(y, latent, rank, intercept, family, values=None):
    """Return the messages for a fit whose latent term is the leading part of `latent`."""
    network = gj.Network.from_adjacency(y)
    fit = fit_at(network, [intercept], values, family=family, rank=rank, draws=5)
    sizes, vectors = np.linalg.eigh(latent)
    kept, like = np.argsort(-np.abs(sizes))[:rank], fit.draws.parameters
    parameters = dataclasses.replace(
        like, eigenvalues=like.eigenvalues + sizes[kept], vectors=like.vectors + vectors.T[kept]
    )
    model = dataclasses.replace(fit.model, node_effects=True)  # Degrees are tested elsewhere.
    draws = dataclasses.replace(fit.draws, parameters=parameters)
    return " ".join(misfit_problems(fit.design, model, draws))


def test_each_mistyped_outcome_is_named_and_a_small_clique_is_not():
    noise, spikes = (
        symmetric(np.random.default_rng(0).normal(size=(NODES, NODES))),
        np.zeros((2, NODES, NODES)),
    )
    spikes[0, 3, 7], spikes[0, 11, 20], spikes[1, :4, :4] = 60, -45, 20
    typed, clique = map(symmetric, spikes)
    said = misfit(np.where(typed, typed, noise), typed, 4, 0, "gaussian", {"sigma": 1.0})
    assert "60 for ('3', '7')" in said
    assert "-45 for ('11', '20')" in said
    assert misfit(noise + clique, clique, 1, 0, "gaussian", {"sigma": 1.0}) == ""


def test_dimensions_that_fit_noise_are_told_from_real_ones():
    random = np.random.default_rng(0)
    noise, vectors = symmetric(random.normal(0, 0.5, (NODES, NODES))), orthonormal(random, 2, NODES)
    counts = symmetric(random.poisson(np.exp(1 + noise)))
    assert "absorbing over-dispersion" in misfit(counts, noise, 16, 1, "poisson")
    real = 20 * vectors.T @ vectors
    assert misfit(symmetric(random.poisson(np.exp(1 + real))), real, 2, 1, "poisson") == ""


@pytest.mark.parametrize(("spread", "is_named"), [(0, False), (0.7, True)])
def test_over_dispersion_beside_inflated_zeros(spread, is_named):
    random, shape = np.random.default_rng(0), (NODES, NODES)
    counts = random.poisson(3 * random.lognormal(-(spread**2) / 2, spread, shape))
    counts = symmetric(counts * (random.random(shape) > 0.4))
    values = {"zero_probability": 0.4}
    said = misfit(counts, np.zeros(shape), 0, np.log(3), "zero_inflated_poisson", values)
    assert ("zero_inflated_negative_binomial" in said) == is_named


def test_a_latent_term_that_predicts_every_tie():
    side = np.resize([1.0, -1.0], NODES)
    blocks = np.outer(side, side)
    assert "separation" in misfit(1 * (blocks > 0), 5 * blocks, 1, 0, "bernoulli")
    ties = symmetric(1 * (blocks + np.random.default_rng(0).normal(size=blocks.shape) > 0))
    assert misfit(ties, 2 * blocks, 1, 0, "bernoulli") == ""
