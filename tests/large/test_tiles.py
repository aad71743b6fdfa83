import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from large_examples import FORMULA, edge_list, posteriors, some_point

from glnem_jax.data import build_design
from glnem_jax.data.sparse import NeedsEveryPair, build_sparse_design, with_every_pair
from glnem_jax.inference import metric

pytestmark = pytest.mark.usefixtures("unoptimised")

RICH = "count ~ absdiff(size) + match(kind):product(size) + offset(nodesum(np.exp(size) / 9))"


@jax.jit
def everything(posterior, point):
    return (
        posterior.likelihood(point).total() + posterior.constant(point),
        posterior.log_prior(point),
        posterior.gradient(point),
        posterior.scales,
        metric.measure(posterior, point, jnp.array(5.0))[0],
    )


def assert_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "self_pairs", "formula", "family"),
    [
        ("undirected", False, RICH, "poisson"),
        ("undirected", True, FORMULA, "tobit"),
        ("directed", False, "count ~ C(sender(kind)) * receiver(size)", "negative_binomial"),
        ("bipartite", False, "count ~ 0 + sender(kind)", "poisson"),
    ],
)
def test_tiles_give_the_density_gradient_and_metric_of_the_grid(kind, self_pairs, formula, family):
    network = edge_list(kind, 41, self_pairs=self_pairs)[0]
    with jax.enable_x64(True):
        grid, tiled = posteriors(network, formula, family)
        point = some_point(grid)
        assert len(tiled.tiles.rows) > 1
        assert_close(everything(tiled, point), everything(grid, point))


@pytest.mark.parametrize("kind", ["undirected", "directed", "bipartite"])
def test_sampled_gradients_average_to_the_exact_one(kind):
    network = edge_list(kind, 441, self_pairs=kind == "undirected", shift=-1)[0]
    with jax.enable_x64(True):
        grid, sampled = posteriors(network, sampled=True)
        point, turns = some_point(grid), jnp.arange(len(sampled.seatings[0].members))
        gradient = jax.jit(lambda posterior, turn: posterior.at_turn(turn).gradient(point))
        each = [gradient(sampled, turn) for turn in turns]
        assert np.ptp([estimate.coefficients[0] for estimate in each]) > 1
        assert_close(jax.tree.map(lambda *x: np.mean(x, 0), *each), gradient(grid, turns[0]))


TERMS = [
    *("nodesum(np.log(size + 2))", "absdiff(size)", "match(kind)", "I(product(size) ** 2)"),
    *("sender(kind)", "receiver(size):sender(size > 0)", "np.exp(receiver(size))"),
    *("poly(sender(size), 2):match(kind)", "offset(receiver(size))", "offset(absdiff(size > 0))"),
]
DIRECTED = edge_list("directed", 30)[0]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sets(st.sampled_from(TERMS), min_size=1, max_size=4))
def test_a_sparse_design_stands_for_the_full_one(terms):
    formula = "count ~ " + " + ".join(sorted(terms))
    full = build_design(formula, DIRECTED)
    listed = with_every_pair(build_sparse_design(formula, DIRECTED), "this")
    assert (listed.terms, listed.counts) == (full.terms, full.counts)
    for name, array in full.pairs.arrays().items():
        np.testing.assert_allclose(getattr(listed.pairs, name), array, atol=1e-12)


def test_a_large_constant_in_a_node_term_costs_no_precision():
    network = edge_list()[0]
    moved = "count ~ nodesum(size + 1e7) + absdiff(size + 1e7)"
    first, second = (posteriors(network, f)[1] for f in (moved, moved.replace(" + 1e7", "")))
    cells = jnp.arange(40)[:, None], jnp.arange(40)[None]
    np.testing.assert_allclose(first.covariates.at(*cells), second.covariates.at(*cells), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("count ~ np.log(3 + nodesum(size))", "not a product of node terms"),
        ("count ~ I(sender(size) + receiver(size))", "not a product of node terms"),
        ("count ~ nodesum(np.log(size + 0.8))", "missing or infinite"),
        ("I(count + 1) ~ 1", "not 0 on unlisted pairs"),
    ],
)
def test_what_cannot_stay_sparse_says_why(formula, message):
    with pytest.raises(NeedsEveryPair, match=message):
        build_sparse_design(formula, DIRECTED)
