"""Directed and bipartite posteriors against ones computed from the literal prior."""

import jax
import numpy as np
import pytest
from examples import heavy_slab, make_family, run_chains
from scipy import special, stats

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.convergence import standard_error

PRIOR = {"alpha": 2.0, "kappa": 0.0, "slab_scale": 2.5, "coef_scale": 1.0, "node_scale": 1.5}
NAN = np.nan
SENDERS = np.array([[NAN, 1, 1, 0], [1, NAN, 1, NAN], [0, 0, NAN, 1], [0, 0, 0, NAN]])
BLOCKS = np.array([[1, 1, 0, 1], [1, 1, 0, 0], [0, 0, 1, NAN]])


def literal_prior(random, shape, rank, is_directed, node_effects, slab, size):
    """Return draws of eta, and of some quantities, as the model's definition reads."""
    sticks = random.beta(PRIOR["alpha"], 1, (size, rank))
    active = random.random((size, rank)) < sticks.cumprod(1)
    scale, nodes = PRIOR["slab_scale"], np.prod(shape) ** 0.5
    if slab == "laplace":
        values = active * random.laplace(0, scale, (size, rank))
    else:
        values = active * heavy_slab(random, scale, scale * 2 * (2 * nodes) ** 0.5, (size, rank))
    frames = []
    for nodes in shape:
        free = random.normal(size=(size, nodes, rank))
        q, r = np.linalg.qr(free - free.mean(1, keepdims=True))
        frames.append(q * np.sign(np.diagonal(r, 0, 1, 2))[:, None])
    intercept = random.normal(size=size)
    eta = intercept[:, None, None] + (frames[0] * values[:, None]) @ frames[1].swapaxes(1, 2)
    found = {f"K = {k}": active.sum(1) == k for k in range(rank + 1)}
    found |= {"intercept": intercept, "largest": np.abs(values).max(1)}
    if node_effects:
        scales = PRIOR["node_scale"] * np.abs(random.normal(size=(2, size, 1)))
        a, b = (random.normal(size=(size, nodes)) for nodes in shape)
        if is_directed:
            rho = random.uniform(-1, 1, (size, 1))
            b = rho * a + np.sqrt(1 - rho**2) * b
            found |= {"correlation": rho[:, 0], "its square": rho[:, 0] ** 2}
        a, b = (s * (x - x.mean(1, keepdims=True)) for s, x in zip(scales, (a, b), strict=True))
        eta += a[:, :, None] + b[:, None]
        found |= {"sender scale": scales[0, :, 0], "receiver scale": scales[1, :, 0]}
        found |= {"one sender": a[:, 0], "one receiver": b[:, -1]}
    return eta, found | {"one pair": eta[:, 0, 1]}


def brute_force(outcome, *settings, batches=20):
    """Return each quantity's posterior mean and its standard error, by weighting prior draws."""
    random, sums = np.random.default_rng(0), []
    for _ in range(batches):
        eta, found = literal_prior(random, outcome.shape, *settings, 20_000)
        weights = np.exp(np.nansum(special.log_expit((2 * outcome - 1) * eta), (1, 2)))
        sums.append([weights.sum(), *(weights @ values for values in found.values())])
    totals, sums = np.array(sums)[:, :1], np.array(sums)[:, 1:]
    means = sums.sum(0) / totals.sum()
    errors = stats.sem(sums - means * totals) / totals.mean()
    return dict(zip(found, zip(means, errors, strict=True), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_directed", "node_effects", "crossing"),
    [(True, True, "auto"), (True, False, "on"), (False, True, "on"), (False, False, "auto")],
)
@pytest.mark.parametrize("slab", ["laplace", "pareto"])
def test_tiny_posterior(is_directed, node_effects, crossing, slab):
    outcome, rank = (SENDERS, 3) if is_directed else (BLOCKS, 2)
    model = core.Model(
        gj.families.Bernoulli(),
        max_rank=rank,
        node_effects=node_effects,
        prior=gj.Prior(**PRIOR, autoscale=False, slab=slab),
        structure=core.Directed() if is_directed else core.Bipartite(len(outcome)),
    )
    draws = run_chains(model, core.Data(outcome), draws=8000, sampler=gj.Sampler(crossing=crossing))
    drawn, rows = draws.parameters, len(outcome)
    assert drawn.eigenvalues.min() >= 0
    found = {f"K = {k}": draws.dimension == k for k in range(rank + 1)}
    found |= {"intercept": drawn.beta[..., 0], "largest": drawn.eigenvalues.max(-1)}
    latent = drawn.eigenvalues * drawn.vectors[..., 0] * drawn.vectors[..., rows + 1]
    found["one pair"] = drawn.beta[..., 0] + latent.sum(-1)
    if node_effects:
        effects = drawn.node_effects
        found["one pair"] += effects[..., 0] + effects[..., rows + 1]
        found |= {"one sender": effects[..., 0], "one receiver": effects[..., -1]}
        found["sender scale"], found["receiver scale"] = np.moveaxis(drawn.node_scale, -1, 0)
    if node_effects and is_directed:
        found |= {"correlation": drawn.node_correlation, "its square": drawn.node_correlation**2}
    for name, (mean, error) in brute_force(outcome, rank, is_directed, node_effects, slab).items():
        tolerance = 4 * np.hypot(standard_error(found[name]), error)
        assert tolerance < 0.2 * np.std(found[name]), name
        assert found[name].mean() == pytest.approx(mean, abs=tolerance), name


@pytest.mark.parametrize("structure", [core.Directed(), core.Directed(True), core.Bipartite(7)])
def test_the_density_and_its_gradient(structure):
    shape = (7, 7 if structure.paired_sides else 11)
    model = core.Model(gj.families.Poisson(), rank=2, node_effects=True, structure=structure)
    random = np.random.default_rng(0)
    data = core.Data(random.poisson(2, shape) * 1.0, random.normal(size=(1, *shape)))
    u, v = (np.linalg.qr(x - x.mean(0))[0] for x in (random.normal(size=(n, 2)) for n in shape))
    a, b = (x - x.mean() for x in (0.3 * random.normal(size=n) for n in shape))
    values, beta = np.array([3.0, 1.0]), np.array([0.5, -0.2])
    parameters = core.Parameters(beta, values, np.r_[u, v].T, {}, np.r_[a, b], np.ones(2))
    mean = np.exp(beta[0] + beta[1] * data.covariates[0] + (u * values) @ v.T + a[:, None] + b)
    counted = ~np.eye(*shape, dtype=bool) | (structure != core.Directed())
    value, gradient = jax.jit(jax.value_and_grad(core.log_likelihood, 2))(model, data, parameters)
    assert value == pytest.approx(stats.poisson.logpmf(data.outcome, mean)[counted].sum(), 1e-5)
    residuals = (data.outcome - mean) * counted
    expected = np.r_[residuals @ v, residuals.T @ u] * values
    np.testing.assert_allclose(gradient.vectors, expected.T, atol=1e-3)


def test_a_bipartite_structure_checks_its_rows():
    model = core.Model(gj.families.Poisson(), rank=1, structure=core.Bipartite(3))
    with pytest.raises(ValueError, match="must have 3 rows"):
        core.condition(model, core.Data(np.ones((4, 3))))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "strength"), [("bernoulli", 1.0), ("poisson", 0.5)])
@pytest.mark.parametrize("shape", [(100, 100), (80, 125)], ids=["directed", "bipartite"])
def test_the_published_design_has_three_dimensions(shape, name, strength):
    structure = core.Directed() if shape[0] == shape[1] else core.Bipartite(shape[0])
    model = core.Model(make_family(name), max_rank=8, node_effects=True, structure=structure)
    modes = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        rows = (
            random.choice([-1, 1], (n, 1)) / 3**0.5 + random.normal(0, 0.1, (n, 3)) for n in shape
        )
        u, v = (np.linalg.qr(x - x.mean(0))[0] for x in rows)
        values = 100 * strength * random.choice([-1, 1], 3) + 10 * random.normal(size=3)
        x = random.uniform(-1, 1, (4, *shape))
        eta = -1 + 0.5 * (x[1] - x[0]) + (u * values) @ v.T
        y = random.poisson(np.exp(eta)) if name == "poisson" else random.logistic(eta) > 0
        draws = run_chains(model, core.Data(1.0 * y, x), chains=1, warmup=500, draws=500, seed=seed)
        modes.append(np.bincount(draws.dimension.ravel()).argmax().item())
    print("modes", modes)
    assert modes.count(3) >= 19, modes
