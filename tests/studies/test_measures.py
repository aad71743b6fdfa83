"""What a study measures, on draws that were made without sampling."""

import dataclasses

import jax
import numpy as np
import pytest
from examples import orthonormal
from results.examples import made_up
from scipy import special, stats
from studies.examples import as_numpy

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.data import build_design
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.modelling import build_model
from glnem_jax.results.predictor import flatten
from glnem_jax.studies import PUBLISHED_SIZES, published_design
from glnem_jax.studies.fits import Digest, Task, densities, recovery
from glnem_jax.studies.scoring import score_fit, score_fold, score_rank

recover = jax.jit(recovery)


def test_recovery_ignores_order_sign_and_rotation_but_not_a_missing_dimension():
    basis = orthonormal(np.random.default_rng(0), 4, 10)
    truth = core.Parameters(np.array([3.0, 4.0]), np.array([5.0, 5, -2]), basis[:3])
    turned = np.array([[0.6, 0.8], [-0.8, 0.6]]) @ basis[:2]
    vectors = np.array([basis, [basis[3], -basis[2], *turned]])
    values = np.array([[5.0, 5, -2, 0], [0, -2, 5, 5]])
    draws = core.Parameters(np.array([[3.0, 4.0], [3.0, 6.0]]), values, vectors)

    def errors(values):
        found = recover(core.Symmetric(), dataclasses.replace(draws, eigenvalues=values), truth)
        assert found["beta_error"] == pytest.approx(1 / 25)
        return [found[f"{name}_error"] for name in ("eigenvalue", "vector", "latent")]

    np.testing.assert_allclose(errors(values), 0, atol=1e-9)
    missing = np.where(values == -2, 0, values)
    np.testing.assert_allclose(errors(missing), [4 / 54, 1 / 3, 4 / 54], atol=1e-6)
    spare = np.where(values == 0, 1, values)
    np.testing.assert_allclose(errors(spare), [1 / 54, 0, 1 / 54], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "shape", "pairs", "parameters"),
    [
        ({}, (8, 8), 27, 8 * 2 + 2 + 1 + 1 + 7),
        ({"directed": True}, (8, 8), 55, 16 * 2 + 2 + 1 + 1 + 14),
        ({"bipartite": True}, (5, 8), 39, 13 * 2 + 2 + 1 + 1 + 11),
    ],
    ids=["undirected", "directed", "bipartite"],
)
def test_criteria_are_those_of_a_fit_with_the_same_draws(kind, shape, pairs, parameters):
    random = np.random.default_rng(0)
    y = random.normal(size=shape)
    y[0, 1] = np.nan
    y = y if kind else y + y.T
    design = build_design("y ~ 1", gj.Network.from_adjacency(y, **kind))
    model = build_model(design, family="gaussian", rank=2, node_effects=True)
    nodes, lead = model.structure.nodes(shape), (2, 20)

    def near(value, *shape):
        return value + 0.1 * random.normal(size=(*lead, *shape))

    drawn = core.Parameters(
        near(0.2, 1), near(3, 2), near(0.2, 2, nodes), {"sigma": near(1.5)}, near(0, nodes)
    )
    draws, data = made_up(drawn, random, bool(kind)), core.Data(y)
    rows, columns = (np.s_[..., : shape[0]], np.s_[..., -shape[1] :])
    eta = np.einsum(
        "cdk,cdki,cdkj->cdij", drawn.eigenvalues, *(drawn.vectors[s] for s in (rows, columns))
    )
    eta += (drawn.beta + drawn.node_effects[rows])[..., None] + drawn.node_effects[columns][
        :, :, None
    ]
    cells = stats.norm.logpdf(y, eta, drawn.family["sigma"][..., None, None])
    seen = model.structure.is_pair(y) & ~np.isnan(y)
    draws = dataclasses.replace(draws, log_likelihood=cells[..., seen].sum(-1))

    digest = Digest(draws, {}, as_numpy(jax.jit(densities)(model, data, flatten(draws))))
    task = Task(None, data, core.Parameters(np.zeros(1), np.ones(2), None), np.array(2), seen)
    found = score_rank(model, task, digest)[1]
    expected = gj.Fit(design, model, Plan(), draws, Run.fresh(*lead, False)).criteria()
    assert (expected["pairs"], expected["parameters"]) == (pairs, parameters)
    for name in ("aic", "bic", "dic", "waic"):
        assert found[name] == pytest.approx(expected[name], abs=2e-3)
    predictive = special.logsumexp(cells[..., seen], (0, 1)) - np.log(40)
    np.testing.assert_allclose(score_fold(task, digest), predictive, atol=1e-5)


def test_coverage_is_of_central_intervals_and_coarse_rounding_is_marked():
    beta = np.linspace(0, 1, 1000).reshape(2, 500, 1) + np.zeros(4)
    values = np.where(np.arange(1000).reshape(2, 500, 1) < 300, [1.0, 1.0], [0.0, -1.0])
    draws = made_up(core.Parameters(beta, values, None), np.random.default_rng(0))
    truth = core.Parameters(np.array([0.02, 0.03, 0.97, 0.98]), np.ones(2), None)
    row = score_fit(Task(None, None, truth), Digest(draws, {}, None))
    assert [row[f"covered_{k}"] for k in range(4)] == [0, 1, 1, 0]
    assert (row["status"], row["dimension"], row["true_probability"]) == ("ok", 1, 0.3)
    draws.statistics["rounding_error"][1] = 0.05
    assert score_fit(Task(None, None, truth), Digest(draws, {}, None))["status"] == "imprecise"


def test_the_published_design():
    assert sum(map(len, PUBLISHED_SIZES.values())) == 15
    data, truth = as_numpy(published_design("gaussian", 300).replicate(0))
    u, pairs = truth.vectors, np.triu_indices(300, 1)
    np.testing.assert_allclose(u @ u.T, np.eye(3), atol=1e-4)
    np.testing.assert_allclose(u.sum(1), 0, atol=1e-3)
    np.testing.assert_allclose(np.abs(truth.eigenvalues), 300, atol=4 * 300**0.5)
    # The first vector separates two even clusters.
    assert np.mean(u[0] > 0) == pytest.approx(0.5, abs=0.1)
    assert u[0, u[0] > 0].std() * 300**0.5 == pytest.approx(0.1 / np.sqrt(1 / 3 + 0.01), rel=0.2)
    x = data.covariates[:, *pairs]
    assert stats.kstest(x.ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.001
    mean = 1 - 0.5 * x[0] + 0.5 * x[1] + ((u.T * truth.eigenvalues) @ u)[pairs]
    assert stats.kstest(data.outcome[pairs] - mean, stats.norm(0, 3).cdf).pvalue > 0.001
    with pytest.raises(ValueError, match="The published families are bernoulli, gaussian"):
        published_design("gamma", 100)
