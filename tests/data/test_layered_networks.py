"""Networks with layers or times: every way in, selection, and the design."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from glnem_jax.data import Network, build_design
from glnem_jax.data.grids import as_data
from glnem_jax.modelling import build_model

NODES, YEARS = ["NA", "b", "c", "d"], [1990, 1995, 2000]
RANDOM = np.random.default_rng(0)
COUNTS = np.where(np.eye(4), np.nan, RANDOM.poisson(1.5, (3, 4, 4)))
X = RANDOM.normal(size=(3, 4, 4))
K, I, J = np.nonzero(~np.isnan(COUNTS))  # noqa: E741
DYADS = pd.DataFrame(
    {
        "source": np.array(NODES)[I],
        "target": np.array(NODES)[J],
        "year": np.array(YEARS)[K],
        "y": COUNTS[K, I, J],
        "x": X[K, I, J],
    }
)
SIZES = pd.DataFrame(
    [
        (node, year, (1 + k) * (2.0 + t))
        for t, year in enumerate(YEARS)
        for k, node in enumerate(NODES)
    ],
    columns=["node", "year", "size"],
)
LEAVES = SIZES.drop(index=9)  # b is absent in 2000.
STAYING = DYADS[~((DYADS[["source", "target"]] == "b").any(axis=1) & (DYADS["year"] == 2000))]
OVER_TIME = {"time": "year", "directed": True}


def grid(network, formula="y ~ 1", **options):
    pairs = build_design(formula, network, **options).pairs
    return pairs.matrix(pairs.outcome)


def read(table=DYADS, **options):
    return Network.from_dyads(table, **OVER_TIME | options)


def test_every_way_in_gives_the_same_outcomes(tmp_path):
    DYADS.sample(frac=1, random_state=0).to_csv(
        tmp_path / "a.csv", sep=";", decimal=",", index=False
    )
    matrices = {
        year: sparse.csr_array(np.nan_to_num(y)) for year, y in zip(YEARS, COUNTS, strict=True)
    }
    options = {"labels": NODES, "time": True, "directed": True}
    networks = [
        read(nodes=SIZES),
        read(tmp_path / "a.csv", nodes=SIZES),
        Network.from_edges(DYADS[DYADS["y"] > 0], nodes=SIZES, **OVER_TIME),
        Network.from_adjacency(dict(reversed(matrices.items())), **options),
        Network.from_arrays(read(nodes=SIZES).to_arrays()),
    ]
    for network in networks:
        assert (network.layers.name, network.layers.tolist()) == ("time", YEARS)
        assert network.n_pairs == 36
        assert_array_equal(grid(network), COUNTS)
    stacked = Network.from_adjacency(COUNTS, {"x": X, "shared": X[0]}, **options)
    pairs = build_design("y ~ x + shared", stacked).pairs
    assert_array_equal(pairs.covariates[:, 1:].T, [X[K, I, J], X[0, I, J]])


def test_undirected_and_bipartite_layers():
    upper = DYADS[I < J]
    turned = upper.rename(columns={"source": "target", "target": "source"})
    network = Network.from_dyads(turned, layer="year", nodes=SIZES)
    triangle = np.triu(COUNTS)
    assert network.layers.tolist() == ["1990", "1995", "2000"]
    assert_array_equal(grid(network), triangle + triangle.swapaxes(1, 2))
    web = Network.from_adjacency(X[:, :3], layer=True, bipartite=True)
    assert_array_equal(grid(web), X[:, :3])
    assert_array_equal(grid(web.select_layers("1")), X[1, :3])


@pytest.mark.parametrize(
    "times",
    [
        [9, 10, 11],
        ["wave 9", "wave 10", "wave 11"],
        ["2020-12", "2021-01", "2021-02"],
        list(pd.date_range("2020-01-31", periods=3, freq="7D")),
        ["2020Q4", "2021Q1", "2021Q2"],
        pd.Categorical(["spring", "summer", "autumn"], ["spring", "summer", "autumn"], True),
    ],
)
def test_times_are_put_in_order(times):
    table = DYADS.assign(year=pd.Series(times).iloc[K].to_numpy()).astype(
        {"year": pd.Series(times).dtype}
    )
    assert_array_equal(grid(read(table[::-1], nodes=pd.DataFrame({"node": NODES}))), COUNTS)


def test_uneven_times_are_reported():
    with pytest.warns(UserWarning, match="not equally spaced"):
        read(DYADS.replace({"year": {2000: 2010}}))
    four = read(pd.concat([DYADS, DYADS[K == 0].assign(year=2005)]))
    with pytest.warns(UserWarning, match="not equally spaced"):
        four.select_layers([1990, 1995, 2005])


@pytest.mark.parametrize("constructor", [Network.from_dyads, Network.from_edges])
def test_a_pair_with_an_absent_node_is_unobserved(constructor):
    table = STAYING if constructor == Network.from_dyads else STAYING[STAYING["y"] > 0]
    network, expected = constructor(table, nodes=LEAVES, **OVER_TIME), COUNTS.copy()
    expected[2, 1], expected[2, :, 1] = np.nan, np.nan
    assert_array_equal(grid(network), expected)
    assert "6 with an absent node" in repr(network)
    assert_frame_equal(
        network.nodes.reset_index()[["node", "size"]],
        LEAVES[["node", "size"]].reset_index(drop=True),
    )
    assert_array_equal(grid(Network.from_arrays(network.to_arrays())), expected)
    last = network.select_layers(2000)
    assert (last.layers, last.labels.tolist()) == (None, ["NA", "c", "d"])
    assert_array_equal(grid(last), COUNTS[2][np.ix_([0, 2, 3], [0, 2, 3])])
    assert last.nodes["size"].tolist() == [4, 12, 16]
    assert_array_equal(grid(network.select_layers([2000, "1995"])), expected[1:])


def test_node_covariates_change_over_time():
    network, sizes = read(STAYING, nodes=LEAVES), LEAVES["size"].reindex(SIZES.index)
    for term, values in {
        "size": sizes,
        "scale(size)": (sizes - sizes.mean()) / sizes.std(),
    }.items():
        design = build_design(f"y ~ sender({term})", network)
        expected = values.to_numpy().reshape(3, 4)[K, I]
        assert_allclose(design.pairs.covariates[:, 1], expected)
    assert design.coefficients[:3] == ("Intercept[1990]", "Intercept[1995]", "Intercept[2000]")


def test_impossible_pairs_in_one_layer_or_in_all():
    always = read(impossible=[("c", "d")], nodes=SIZES)
    once = read(
        impossible=pd.DataFrame({"source": ["c"], "target": ["d"], "year": [1995]}), nodes=SIZES
    )
    assert np.isnan(grid(always)[:, 2, 3]).all()
    assert np.isnan(grid(once)[:, 2, 3]).tolist() == [False, True, False]
    assert [once.select_layers(year).n_pairs for year in YEARS] == [12, 11, 12]
    assert np.isnan(grid(once.select_layers([1995, 2000]))[:, 2, 3]).tolist() == [True, False]


def test_layers_are_selected_in_the_order_given():
    network = Network.from_dyads(DYADS, layer="year", directed=True, nodes=SIZES)
    chosen = network.select_layers(["2000", "1990"])
    assert_array_equal(grid(chosen), COUNTS[[2, 0]])
    assert_frame_equal(chosen.nodes.loc["2000"], network.nodes.loc["2000"])


def test_persistence_is_the_last_term_and_is_left_to_the_model():
    design = build_design("y ~ x", read(nodes=SIZES), persistence=True)
    assert design.terms == ("Intercept", "x", "persistence")
    assert_array_equal(design.pairs.covariates[:, 2], np.where(K > 0, COUNTS[K - 1, I, J], np.nan))
    assert_array_equal(design.pairs.outcome, np.where(K > 0, COUNTS[K, I, J], np.nan))
    data = as_data(build_model(design, family="poisson"), design.pairs)
    assert_array_equal(data.covariates[:, 1:], [(X + 0 * COUNTS)[1:]])
    assert_array_equal(data.outcome, COUNTS)


def lagging(network, **options):
    design = build_design("y ~ 1", network, persistence=options.pop("persistence", False))
    return build_model(design, family="poisson", **options)


def test_only_the_last_time_may_be_incomplete_with_lags():
    model = lagging(read(STAYING, nodes=LEAVES), feedback=True, persistence=True)
    assert (model.hierarchy.feedback, model.hierarchy.persistence) == (True, True)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: read(layer="x"), "not both"),
        (lambda: read(time="yaer"), "Did you mean 'year'"),
        (lambda: read(time=True), "name of a column"),
        (lambda: read(time="source"), "holds node labels"),
        (lambda: read(DYADS[K == 0]), "at least 2"),
        (lambda: read(DYADS.assign(year=DYADS["year"].mask(K == 1))), "is empty on row 12"),
        (lambda: read(DYADS.assign(year=np.array(["may", "june", "july"])[K])), "cannot be told"),
        (lambda: read(pd.concat([DYADS, DYADS[-1:].assign(y=99)])), "at time 2000.*one value"),
        (lambda: read(time=None), "pass layer= or time="),
        (lambda: read(nodes=SIZES.replace({"year": {2000: 2001}})), "Unknown times.*2001"),
        (lambda: read(nodes=pd.concat([SIZES, SIZES[:1]])), "at time 1990"),
        (lambda: grid(read(nodes=LEAVES)), "outcome for.*at time 2000.*no row"),
        (lambda: grid(read(), "y ~ year"), "its own intercept"),
        (lambda: grid(read(DYADS.assign(z=K**2)), "y ~ z"), "Constant within each time: 'z'"),
        (lambda: grid(read(DYADS.assign(z=DYADS["x"] + K)), "y ~ x + z"), "collinear"),
        (lambda: Network.from_adjacency(COUNTS, directed=True), "layer=True or time=True"),
        (lambda: Network.from_adjacency(COUNTS[0], time=True), "dict of matrices"),
        (lambda: Network.from_adjacency(COUNTS, time=True), "at time 0"),
        (lambda: Network.from_adjacency(COUNTS, {"x": X[:2]}, time=True, directed=True), "3 times"),
        (lambda: read().select_layers(1991), "no time 1991.*'1990'"),
        (lambda: read().select_layers([1990]), "without a list"),
        (lambda: read().select_layers([1990, 1990]), "different"),
        (lambda: Network.from_networkx(nx.path_graph(3)).select_layers(1), "no layers or times"),
        (lambda: lagging(read(DYADS[1:]), feedback=True), "feedback.*at time 1990 is unobserved"),
        (lambda: lagging(read(impossible=[("c", "d")]), persistence=True), "marked impossible"),
        (lambda: lagging(read(), feedback=True, rank=0), "rank above 0"),
        (lambda: lagging(read(), feedback="no"), "True or False"),
        (
            lambda: lagging(
                Network.from_adjacency(np.nan_to_num(COUNTS), time=True, bipartite=True),
                feedback=True,
            ),
            "bipartite network has no feedback",
        ),
    ],
)
def test_what_is_refused(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize("form", ["%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %Y"])
def test_dates_that_have_one_reading_are_put_in_order(form):
    times = list(pd.date_range("2019-11-30", periods=3, freq="ME").strftime(form))
    table = pd.DataFrame({"source": "a", "target": "b", "time": times[::-1]})
    assert list(Network.from_edges(table, time="time").layers) == times
    with pytest.raises(ValueError, match="cannot be told"):
        Network.from_edges(
            table.assign(time=["01/02/2020", "02/01/2020", "03/01/2020"]), time="time"
        )
