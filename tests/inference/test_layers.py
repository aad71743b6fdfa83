"""The sampler with layers, against its prior, against quadrature, and on simulated truths."""

import dataclasses

import jax
import numpy as np
import pytest
from examples import orthonormal, run_chains
from scipy import integrate, special, stats

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.convergence import standard_error
from glnem_jax.inference.driver import drive, new_run
from glnem_jax.inference.settings import Plan

BERNOULLI = gj.families.Bernoulli()


def assert_mean(values, expected, error=0.0):
    tolerance = 4 * np.hypot(standard_error(values), error)
    assert tolerance < 0.3 * np.std(values)
    assert np.mean(values) == pytest.approx(expected, abs=tolerance)


def simulated(hierarchy, nodes, layers, concentration, feedback=None, beta=(), seed=0, weak=-0.9):
    random = np.random.default_rng(seed)
    mean = orthonormal(random, 2, nodes)
    truth = core.Parameters(
        np.r_[np.full(layers, -0.7), beta],
        nodes * np.array([1.2, weak]) * random.normal(1, 0.1, (layers, 2)),
        mean[None],
        layers=core.LayerParameters(
            np.ones(2), np.full((2, 1), concentration), mean, feedback=feedback
        ),
    )
    model = core.Model(BERNOULLI, rank=2, hierarchy=hierarchy)
    template = core.Data(1.0 * (random.random((layers, nodes, nodes)) < 0.3))
    data, _ = jax.jit(core.simulate_layers)(jax.random.key(seed), model, template, truth)
    return model, core.Data(np.array(data.outcome, float))


@pytest.mark.slow
@pytest.mark.parametrize("slab", ["laplace", "pareto"])
def test_tiny_posterior(slab):
    """Two layers of at most one dimension, by weighting draws from the model's definition."""
    random, size, nodes = np.random.default_rng(0), 1_500_000, 6
    i, j = np.triu_indices(nodes, 1)
    outcome = np.tile(1.0 * np.equal.outer(*[np.arange(nodes) < 3] * 2), (2, 1, 1))
    outcome[1, 0, 3:] = outcome[0, 1, 2] = np.nan
    # A perfect fit would put most of the weight on a few draws.
    outcome[0, 2, 3] = outcome[1, 2, 5] = 1
    basis = np.linalg.svd(np.ones((1, nodes)))[2][1:]

    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    # The cosine of a von Mises-Fisher vector in 5 dimensions, by inverting its distribution.
    levels = stats.halfnorm(0, 2 * nodes).ppf((np.arange(500) + 0.5) / 500)
    grid = np.linspace(-1, 1, 4001)
    masses = np.cumsum(np.exp(levels[:, None] * (grid - 1)) * (1 - grid**2), 1)
    cosines = np.concatenate(
        [np.interp(random.random((size // 500, 2)) * mass[-1], mass, grid) for mass in masses]
    )[..., None]
    mean, tangent = unit(random.normal(size=(size, 1, 5))), random.normal(size=(size, 2, 5))
    tangent = unit(tangent - (tangent * mean).sum(-1, keepdims=True) * mean)
    u = (cosines * mean + np.sqrt(1 - cosines**2) * tangent) @ basis
    width, drawn_width = {"laplace": (2.0, 2.0), "pareto": (0.7, 4.0)}[slab]
    # Under heavy tails, a few large scales would carry the weight, so more of them are drawn.
    proposal = stats.laplace(0, drawn_width)
    scale = random.laplace(0, drawn_width, size)
    density = stats.laplace(0, width).pdf(scale)
    if slab == "pareto":
        parts = (
            stats.lomax(1, scale=width),
            stats.weibull_min(2, scale=width * 2 * (2 * nodes) ** 0.5),
        )
        density = sum(a.pdf(abs(scale)) * b.sf(abs(scale)) for a, b in (parts, parts[::-1])) / 2
    is_active = random.random(size) < random.beta(1, 1, size)
    correction, scale = np.where(is_active, density / proposal.pdf(scale), 1), scale * is_active
    values, beta = scale[:, None] * random.normal(size=(size, 2)), random.normal(size=(size, 2))
    eta = beta[..., None] + values[..., None] * u[..., i] * u[..., j]
    weights = np.exp(np.nansum(special.log_expit((2 * outcome[:, i, j] - 1) * eta), (1, 2)))
    weights *= correction / (weights @ correction)

    prior = gj.Prior(1.0, 0.0, width, 1.0, concentration_scale=2.0, autoscale=False, slab=slab)
    model = core.Model(BERNOULLI, max_rank=1, prior=prior, hierarchy=core.Multilayer())
    drawn = run_chains(model, core.Data(outcome), draws=10_000).parameters
    active = drawn.layers.scales[..., 0] != 0
    for found, expected in [
        (active, scale != 0),
        (drawn.beta[..., 1], beta[:, 1]),
        (drawn.eigenvalues[..., 1, 0], values[:, 1]),
        (drawn.layers.concentration[..., 0, 0] * active, levels.repeat(size // 500) * (scale != 0)),
        (drawn.vectors[..., 0, :].prod(-2).sum(-1) * active, u.prod(1).sum(-1) * (scale != 0)),
    ]:
        answer = weights @ expected
        assert_mean(found, answer, np.linalg.norm(weights * (expected - answer)))


@pytest.mark.parametrize(
    "hierarchy", [core.Multilayer(), pytest.param(core.Longitudinal(), marks=pytest.mark.slow)]
)
def test_one_pair_leaves_the_prior_unchanged(hierarchy):
    """By symmetry, one outcome says nothing of the dimension or of the concentrations."""
    nodes, outcome = 14, np.full((3, 14, 14), np.nan)
    outcome[0, 0, 1] = 1
    prior = gj.Prior(alpha=2.0, kappa=0.0, concentration_scale=3.0, autoscale=False)
    model = core.Model(BERNOULLI, max_rank=3, prior=prior, hierarchy=hierarchy)
    draws = run_chains(model, core.Data(outcome), chains=2, warmup=400, draws=4000)
    law = np.exp(prior.ssibp(3).log_dimension_probabilities())
    for k, expected in enumerate(law):
        assert_mean(draws.dimension == k, expected)
    drawn, scale = draws.parameters, stats.halfnorm(0, 3 * nodes)
    active = drawn.layers.scales != 0
    total = (drawn.layers.concentration[..., 0] * active).sum(-1)
    assert_mean(total, scale.mean() * (law @ np.arange(4)))

    def cosine(b):
        return special.ive((nodes - 1) / 2, b) / special.ive((nodes - 3) / 2, b)

    links = 1 if hierarchy.is_chain else 2
    expected = integrate.quad(lambda b: cosine(b) ** links * scale.pdf(b), 0, 30 * nodes)[0]
    overlap = ((drawn.vectors[:, :, 0] * drawn.vectors[:, :, 1]).sum(-1) * active).sum(-1)
    assert_mean(overlap * (draws.dimension == 1), expected * law[1])


@pytest.mark.slow
@pytest.mark.parametrize("hierarchy", [core.Multilayer(), core.Longitudinal()])
def test_a_flipped_and_swapped_layer_is_put_back(hierarchy):
    model, data = simulated(hierarchy, 40, 4, 300.0)
    posterior, plan = core.condition(model, data), Plan(chains=4, warmup=500, target_ess=None)
    run = new_run(posterior, plan)
    drive(run, posterior, plan)
    aligned = np.sort(run.draws().parameters.layers.concentration[..., 0])

    def disturbed(chain):
        state = {name: leaf.copy() for name, leaf in chain.state.items()}
        vectors, weights = state["state.point.vectors"], state["state.point.layers.weights"]
        scales = state["state.point.eigenvalues"]
        vectors[-2], weights[-2] = -vectors[-2, ::-1], (weights[-2] * scales)[::-1] / scales
        # As low as a chain stuck like this would have them.
        state["state.point.layers.concentration"][:] = 40
        return chain._replace(state=state, blocks=0, pieces=())

    run.chains = [disturbed(chain) for chain in run.chains]
    drive(run, posterior, plan)
    found = np.sort(run.draws().parameters.layers.concentration[..., 0])
    assert aligned.mean((0, 1)).min() > 150
    for k in range(2):
        assert_mean(found[..., k], aligned[..., k].mean(), standard_error(aligned[..., k]))


@pytest.mark.slow
def test_dimension_feedback_and_persistence_are_recovered():
    hierarchy, truth, found = core.Longitudinal(feedback=True, persistence=True), (8.0, 0.8), []
    for seed in range(5):
        # Feedback pulls against a disassortative vector, whose path then has several modes.
        model, data = simulated(hierarchy, 40, 12, 100.0, truth[0], truth[1:], seed, weak=0.9)
        model = dataclasses.replace(model, rank=None, max_rank=3)
        draws = run_chains(model, data, chains=1, warmup=400, draws=800, seed=seed)
        assert np.bincount(draws.dimension.ravel()).argmax() == 2
        found.append([draws.parameters.layers.feedback[0], draws.parameters.beta[0, :, -1]])
    means, deviations = np.mean(found, -1), np.std(found, -1)
    print(means, deviations)
    assert (np.abs(means - truth) < 3.3 * deviations).all()
    # Together the replicates tell both effects from 0, and show no bias.
    errors = np.linalg.norm(deviations, axis=0) / len(found)
    assert (4 * errors < truth).all()
    assert (np.abs(means.mean(0) - truth) < 3 * errors).all()
