import itertools
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from examples import ORACLES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

from glnem_jax.distributions import BinghamLangevin, MatrixLangevin, langevin_log_normaliser
from glnem_jax.model.langevin.normaliser import log_normaliser_deficit, log_normaliser_of_squares
from glnem_jax.model.langevin.sampling import gibbs_sweep

# The closed form's largest measured error, by rank, at each of SIZES.
SIZES = [5, 10, 20, 50, 200, 2000]
ERRORS = {
    1: [1.4e-3, 3.3e-4, 8.2e-5, 1.3e-5, 7.9e-7, 7.9e-9],
    2: [5.8e-3, 1.3e-3, 3.1e-4, 4.8e-5, 3.0e-6, 2.9e-8],
    3: [0.039, 0.010, 0.003, 0.007, 0.001, 0.006],
    5: [0.49, 0.071, 0.014, 0.003, 0.012, 0.007],
    10: [np.nan, 1.8, 0.24, 0.058, 0.027, 0.021],
}
# Those errors are given to two figures.
ROUNDING = 1.05

of_squares = jax.jit(log_normaliser_of_squares, static_argnums=1)
slow = partial(pytest.param, marks=pytest.mark.slow)


def allowed_error(n, rank):
    return ERRORS[rank][np.searchsorted(SIZES, n, side="right") - 1]


def uniform(rng, *shape):
    q, r = np.linalg.qr(rng.normal(size=shape))
    return q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]


def concentration(n, values, centred=False, seed=0):
    """A matrix with these singular values, once any column means are removed."""
    rng, rank = np.random.default_rng(seed), len(values)
    left = uniform(rng, n - centred, rank)
    if centred:
        left = linalg.helmert(n).T @ left
    return left * values @ uniform(rng, rank, rank) + centred * rng.normal(size=rank)


@partial(jax.jit, static_argnums=1)
def _draws(distribution, count):
    return jax.vmap(distribution.sample_with_info)(jax.random.split(jax.random.key(1), count))


def draws(matrix, count=4000, centred=False):
    sample, exact = _draws(MatrixLangevin(matrix, centred=centred), count)
    return np.asarray(sample, float), np.asarray(exact)


def assert_mean(sample, expected=0.0, error=0.0):
    """Allow 4.5 standard errors, counting the reference's own `error`."""
    spread = np.sqrt(sample.var(0) / len(sample) + np.square(error))
    assert np.max(np.abs(sample.mean(0) - expected) / spread) < 4.5


def assert_on_manifold(sample, centred=False):
    assert np.abs(sample.swapaxes(-1, -2) @ sample - np.eye(sample.shape[-1])).max() < 3e-6
    assert not centred or np.abs(sample.sum(-2)).max() < 1e-5


def assert_langevin_identities(sample, matrix, centred=False):
    """Along any rotation E[(log p)'^2 + (log p)''] = 0, which needs no normaliser."""
    matrix = matrix - centred * matrix.mean(0)
    n, rank = matrix.shape
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    f = (sample @ right.T).swapaxes(1, 2) @ (left * values)
    diagonal = np.diagonal(f, axis1=1, axis2=2)
    r, s = np.triu_indices(rank, 1)
    within = (f[:, r, s] - f[:, s, r]) ** 2 - diagonal[:, r] - diagonal[:, s]
    terms = [within, within.sum(1, keepdims=True)]
    if n - centred > rank:
        across = values**2 - (f**2).sum(1) - (n - centred - rank) * diagonal
        terms += [across, across.sum(1, keepdims=True)]
    assert_mean(np.hstack(terms))


def weighted_mean(values, log_weights):
    weights = special.softmax(log_weights)
    mean = np.tensordot(weights, values, 1)
    return mean, np.sqrt(np.tensordot(weights**2, (values - mean) ** 2, 1))


def moments(sample):
    flat = sample.reshape(len(sample), -1)
    i, j = np.triu_indices(flat.shape[1])
    return np.hstack([flat, flat[:, i] * flat[:, j]])


def test_normaliser_matches_every_oracle_row():
    table = pd.read_csv(ORACLES / "langevin_log_normaliser.csv", dtype={"singular_values": str})
    assert len(table) == 41
    with jax.enable_x64(True):
        for n, text, expected, error in table.itertuples(index=False):
            values = np.array(text.split(), float)
            found = float(of_squares(values**2, n))
            assert abs(found - expected) <= allowed_error(n, len(values)) + 4 * error, (n, text)


@pytest.mark.parametrize("n", [5, 20, 200])
def test_one_column_normaliser_and_mean_match_bessel_functions(n):
    k = n * np.geomspace(0.01, 1000, 40)
    bessel = special.ive(n / 2 - 1, k)
    expected = special.gammaln(n / 2) + (n / 2 - 1) * np.log(2 / k) + np.log(bessel) + k
    with jax.enable_x64(True):
        both = jax.value_and_grad(lambda k: log_normaliser_of_squares(k[None] ** 2, n))
        value, slope = jax.jit(jax.vmap(both))(k)
    np.testing.assert_allclose(value, expected, rtol=0, atol=ROUNDING * allowed_error(n, 1))
    np.testing.assert_allclose(slope, special.ive(n / 2, k) / bessel, rtol=0.1 / n**2)


def test_float32_keeps_the_value_the_deficit_and_their_gradients():
    values = np.geomspace(0.01, 1e7, 30)[:, None] * [1, 1, 0.3, 0.01]
    squares = np.square(values).astype(np.float32)

    def both(function):
        return jax.jit(jax.vmap(jax.value_and_grad(partial(function, n=30))))

    with jax.enable_x64(True):
        exact = squares.astype(float)
        value, slope = map(np.asarray, both(log_normaliser_of_squares)(exact))
    roots = np.sqrt(exact)
    for function, expected in [
        (log_normaliser_of_squares, (value, slope)),
        (log_normaliser_deficit, (value - roots.sum(1), slope - 0.5 / roots)),
    ]:
        found = both(function)(squares)
        assert found[0].dtype == np.float32
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)


def test_gradient_is_right_at_zero_and_at_ties():
    gradient = jax.jit(jax.value_and_grad(langevin_log_normaliser))
    value, slope = gradient(np.zeros((12, 3)))
    assert abs(value) < 1e-6
    assert not np.any(slope)
    direction = np.random.default_rng(0).normal(size=(12, 3))
    with jax.enable_x64(True):
        for matrix in [7 * np.eye(12, 3), np.eye(12, 3) * [7, 0, 0]]:
            up, down = (gradient(matrix + h * direction)[0] for h in (1e-5, -1e-5))
            found = np.sum(gradient(matrix)[1] * direction)
            np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=1e-6)
    slope = jax.jit(jax.grad(partial(log_normaliser_of_squares, n=12)))(jnp.zeros(3))
    np.testing.assert_allclose(slope, 1 / 24, rtol=1e-3)


def test_a_small_singular_value_survives_beside_a_large_one():
    matrix = concentration(8, [1e4, 2.0])
    found = np.linalg.svd(jax.jit(MatrixLangevin.mean)(MatrixLangevin(matrix)), compute_uv=False)
    # The first column is all but fixed, which leaves the second a sphere in 7 dimensions.
    np.testing.assert_allclose(found[1], special.ive(3.5, 2) / special.ive(2.5, 2), rtol=0.01)


def test_no_columns():
    empty = MatrixLangevin(np.zeros((4, 0)), centred=True)
    assert log_normaliser_of_squares(np.zeros(0), 4) == log_normaliser_deficit(np.zeros(0), 4) == 0
    assert jax.jit(MatrixLangevin.log_prob)(empty, np.zeros((4, 0))) == 0
    shapes = jax.eval_shape(lambda: [empty.sample(jax.random.key(0)), empty.mode(), empty.mean()])
    assert [array.shape for array in shapes] == [(4, 0)] * 3


def test_one_column_matches_scipy():
    axis = uniform(np.random.default_rng(0), 5, 1)
    for k in [0.3, 6.0, 5000.0]:
        reference = stats.vonmises_fisher(axis[:, 0], k)
        expected = reference.rvs(4000, random_state=0)
        sample, _ = draws(k * axis)
        for direction in [axis[:, 0], np.eye(5)[0]]:
            assert stats.ks_2samp(sample[..., 0] @ direction, expected @ direction).pvalue > 1e-3
        found = jax.jit(MatrixLangevin.log_prob)(MatrixLangevin(k * axis), expected[0, :, None])
        log_area = np.log(2) + 2.5 * np.log(np.pi) - special.gammaln(2.5)
        error = abs(found - reference.logpdf(expected[0]) - log_area)
        assert error < ROUNDING * allowed_error(5, 1) + 3e-7 * k


@pytest.mark.parametrize(
    ("n", "rank", "centred", "count"),
    [
        (13, 3, True, 4000),
        slow(24, 6, False, 2000),
        slow(20, 2, False, 50_000),
        slow(30, 5, True, 4000),
        slow(100, 10, True, 2000),
    ],
)
def test_sample_moments_match_the_gradient_of_the_normaliser(n, rank, centred, count):
    for scale in [0.2, 2, 100]:
        matrix = concentration(n, scale * n * np.linspace(1, 0.7, rank), centred)
        sample, exact = draws(matrix, count, centred)
        assert_on_manifold(sample, centred)
        mean = np.asarray(jax.jit(MatrixLangevin.mean)(MatrixLangevin(matrix, centred=centred)))
        assert_mean(sample, mean)
        # The cosines with the mode vary far less than the entries, so they test more sharply.
        assert_mean(np.sum(sample * matrix, (1, 2)), np.sum(mean * matrix))
        assert_langevin_identities(sample, matrix, centred)
        assert exact.all() or rank > 5
    assert rank <= 5 or exact.mean() < 0.1


@pytest.mark.parametrize(("n", "rank"), [(3, 3), slow(1, 1), slow(2, 1), slow(2, 2), slow(4, 3)])
def test_few_dimensions_match_importance_sampling(n, rank):
    matrix = concentration(n, [2.0, 1.5, 1.0][:rank])
    proposals = uniform(np.random.default_rng(1), 100_000, n, rank)
    expected = weighted_mean(moments(proposals), np.sum(proposals * matrix, (1, 2)))
    sample, _ = draws(matrix, 4000)
    assert_on_manifold(sample)
    # With n = 1 the second moment is constant.
    keep = slice(None if n > 1 else 1)
    assert_mean(moments(sample)[:, keep], expected[0][keep], expected[1][keep])


def test_gibbs_takes_over_where_rejection_fails():
    matrix = concentration(9, np.linspace(900, 700, 7), centred=True)
    sample, exact = draws(matrix, 400, centred=True)
    assert exact.mean() < 0.05
    assert_on_manifold(sample, centred=True)
    assert_langevin_identities(sample, matrix, centred=True)


@pytest.mark.slow
def test_gibbs_sweeps_reach_the_law_on_square_matrices():
    values, axes = jnp.array([2.0, 1.5, 1.0]), jnp.eye(3)

    def chain(keys):
        return jax.lax.scan(lambda rows, k: (gibbs_sweep(k, rows, axes, values), 0), -axes, keys)[0]

    sample = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), (4000, 6)))
    proposals = uniform(np.random.default_rng(1), 100_000, 3, 3)
    expected = weighted_mean(moments(proposals), np.einsum("irr,r->i", proposals, values))
    assert_mean(moments(np.asarray(sample, float)), *expected)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "rank"), [(5, 5), (6, 5), (10, 10), (11, 10)])
def test_nearly_square_matrices_satisfy_the_identities(n, rank):
    for scale in [1, 3, 100]:
        matrix = concentration(n, scale * n * np.linspace(1, 0.8, rank))
        sample, exact = draws(matrix, 3000)
        assert_on_manifold(sample)
        assert_langevin_identities(sample, matrix)
        assert exact.all() or rank > 5


def test_degenerate_concentrations_give_valid_draws():
    for matrix in [np.zeros((3, 3)), np.ones((3, 3)), 1e9 * np.eye(3), np.diag([1e6, 1e-6, 0])]:
        assert_on_manifold(draws(matrix)[0])
    assert_mean(draws(np.zeros((3, 3)))[0] ** 2, 1 / 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_concentration_that_is_not_finite_gives_nan(bad):
    assert np.isnan(draws(np.diag([1, bad, 1]))[0]).all()
    assert np.isnan(summaries(np.where(np.eye(13, 3), bad, 1), np.eye(13, 3))[0])


@jax.jit
def summaries(matrix, value):
    law = MatrixLangevin(matrix, centred=True)
    return law.log_normaliser(), law.mode(), law.mean(), law.log_prob(value)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(0.1, 1000), min_size=3, max_size=3), st.integers(0, 1000))
def test_centred_summaries_depend_on_the_centred_singular_values(values, seed):
    values = np.array(values)
    matrix = concentration(13, values, True, seed)
    centred = matrix - matrix.mean(0)
    polar = linalg.polar(centred)[0]
    normaliser, mode, mean, log_prob = map(np.asarray, summaries(matrix, polar))
    tolerance = 2e-6 * (1 + values.sum())
    assert abs(normaliser - of_squares(values**2, 12)) < tolerance
    assert 0 < normaliser < values.sum()
    assert abs(log_prob - (values.sum() - normaliser)) < tolerance
    assert_on_manifold(mode, centred=True)
    assert abs(np.sum(mode * centred) - values.sum()) < tolerance
    assert np.linalg.norm(mean, 2) < 1
    assert np.abs(mean.sum(0)).max() < 1e-5


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(0, 1000), min_size=6, max_size=6))
def test_normaliser_is_convex(values):
    a, b = np.reshape(values, (2, 3))
    left, middle, right = (float(of_squares(s**2, 12)) for s in (a, (a + b) / 2, b))
    assert middle <= (left + right) / 2 + 1e-6 * (1 + middle)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_vmap_and_scan_agree_with_single_draws(x64):
    with jax.enable_x64(x64):
        matrices = np.stack([concentration(8, np.full(6, b), True) for b in (0, 5, 800)])
        matrices *= np.linspace(1, 0.8, 6)
        matrices[0] = 0
        keys = jax.random.split(jax.random.key(0), 3)

        def draw(inputs):
            return MatrixLangevin(inputs[0], centred=True).sample(inputs[1])

        batched = jax.jit(jax.vmap(draw))((matrices, keys))
        assert batched.dtype == (np.float64 if x64 else np.float32)
        np.testing.assert_allclose(batched, jax.lax.map(draw, (matrices, keys)), atol=1e-3)


def bingham(n, rank, centred=False):
    rng = np.random.default_rng(2)
    parameters = 0.7 * rng.normal(size=(n, rank)), 0.6 * rng.normal(size=(n, n)), [1.5, -1][:rank]
    return BinghamLangevin(*parameters, centred=centred), parameters


@pytest.mark.parametrize(
    ("n", "rank", "centred"), [(4, 2, True), slow(2, 2, False), slow(3, 1, False)]
)
def test_bingham_langevin_matches_importance_sampling(n, rank, centred):
    law, (linear, quadratic, eigenvalues) = bingham(n, rank, centred)
    proposals = uniform(np.random.default_rng(1), 100_000, n - centred, rank)
    if centred:
        proposals = linalg.helmert(n).T @ proposals
    log_weights = np.sum(proposals * (linear + quadratic @ proposals * eigenvalues), (1, 2))
    found = jax.jit(jax.vmap(law.unnormalised_log_prob))(proposals[:20])
    np.testing.assert_allclose(found, log_weights[:20], atol=1e-5)
    keys = jax.random.split(jax.random.key(0), 4000)
    sample = np.asarray(jax.jit(jax.vmap(partial(law.sample, sweeps=15)))(keys), float)
    assert_on_manifold(sample, centred)
    assert_mean(moments(sample), *weighted_mean(moments(proposals), log_weights))


@pytest.mark.slow
def test_bingham_langevin_step_is_reversible():
    # With S = I the quadratic term is constant, so exact Langevin draws are stationary.
    matrix = concentration(3, [3.0, 2.0, 1.0])
    before, _ = draws(matrix, 20_000)
    law = BinghamLangevin(matrix, np.eye(3), [2.0, -1.0, 0.5])
    keys = jax.random.split(jax.random.key(2), len(before))
    after = np.asarray(jax.jit(jax.vmap(law.step))(keys, before), float)
    assert_on_manifold(after)
    assert np.abs(after - before).mean() > 0.2
    a, b = before.reshape(-1, 9), after.reshape(-1, 9)
    swaps = [a[:, i] * b[:, j] - b[:, i] * a[:, j] for i, j in itertools.combinations(range(9), 2)]
    assert_mean(np.column_stack([*swaps, a - b]))


def test_only_the_normaliser_warns_where_it_is_rough():
    rough = MatrixLangevin(np.zeros((12, 3)), centred=True)
    with pytest.warns(UserWarning, match="rough for 3 columns in 11 dimensions"):
        jax.eval_shape(rough.log_normaliser)
    with warnings.catch_warnings(action="error"):
        jax.eval_shape(rough.sample, jax.random.key(0))
        jax.eval_shape(langevin_log_normaliser, np.zeros((12, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MatrixLangevin(np.ones(3)), r"must be a matrix.*\(3,\)"),
        (lambda: MatrixLangevin(np.ones((2, 3))), "R <= n"),
        (lambda: MatrixLangevin(np.eye(3), centred=True), "R <= n - 1 when centred"),
        (lambda: MatrixLangevin(np.eye(3, 2)).log_prob(np.eye(2, 3)), r"shape \(3, 2\)"),
        (lambda: MatrixLangevin(np.eye(3)).sample(jax.random.key(0), sweeps=0), "positive"),
        (lambda: langevin_log_normaliser(np.ones((2, 3, 1))), "vmap"),
        (lambda: log_normaliser_of_squares(np.ones(3), 2), "R <= n = 2"),
        (lambda: BinghamLangevin(np.eye(3, 2), np.eye(2), [1, 1]), r"quadratic.*\(3, 3\)"),
        (lambda: BinghamLangevin(np.eye(3, 2), np.eye(3), np.eye(2)), r"eigenvalues.*\(2,\)"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
