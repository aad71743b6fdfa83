import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from glnem_jax.data import Network, build_design
from glnem_jax.modelling import build_model

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = np.array([[0, 1, 0], [1, 0, 2], [0, 2, 0]], dtype=float)
FRAME = pd.DataFrame(MATRIX, index=list("cab"), columns=list("cab"))


def outcome(network, name="y"):
    return build_design(f"{name} ~ 1", network).pairs.outcome


def reverse(table):
    return table.rename(columns={"source": "target", "target": "source"})


def test_both_orientations_are_merged_and_counted(dyads):
    network = Network.from_dyads(pd.concat([reverse(dyads), dyads]))
    assert_frame_equal(network.dyads, Network.from_dyads(dyads).dyads)
    assert "15 repeated and merged" in repr(network)


@pytest.mark.parametrize("change", [{"y": 9}, {"y": np.nan}, {"kind": "air"}])
def test_pair_with_two_values(dyads, change):
    other = dyads.head(1).assign(**change)
    with pytest.raises(ValueError, match=r"\('a', 'b'\).*\('b', 'a'\).*directed=True.*symmetrise"):
        Network.from_dyads(pd.concat([dyads, reverse(other)]))
    with pytest.raises(ValueError, match="Keep one row for each pair"):
        Network.from_dyads(pd.concat([dyads, other]))


@pytest.mark.parametrize("kind", [np.array, sparse.coo_array])
@pytest.mark.parametrize("value", [0, 5, np.nan])
def test_asymmetric_matrix(kind, value):
    matrix = MATRIX.copy()
    matrix[0, 1] = value
    with pytest.raises(ValueError, match=r"\('0', '1'\).*directed=True.*symmetrise"):
        Network.from_adjacency(kind(matrix))


@pytest.mark.parametrize(
    "kind", [np.array, np.ma.masked_invalid, pd.DataFrame, sparse.csr_matrix, sparse.coo_array]
)
def test_kinds_of_matrix(kind):
    matrix = np.where(MATRIX == 1, np.nan, MATRIX)
    assert_array_equal(outcome(Network.from_adjacency(kind(matrix))), [np.nan, 0, 2])


def test_matrices_and_nodes_are_aligned_by_label():
    network = Network.from_adjacency(
        FRAME[list("abc")],
        covariates={"x": 10 * FRAME.loc[list("bca"), list("acb")], "z": MATRIX},
        nodes=pd.DataFrame({"node": list("abc"), "age": [1, 2, 3]}),
    )
    assert network.nodes["age"].to_dict() == {"c": 3, "a": 1, "b": 2}
    assert_array_equal(network.dyads[["y", "x", "z"]].T, [[1, 0, 2], [10, 0, 20], [1, 0, 2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": {"x": FRAME.rename(index={"a": "z"})}}, "Unknown node labels.*'x'.*'z'"),
        ({"covariates": {"x": FRAME.rename(index={"a": "b"})}}, "Duplicate node labels.*'b'"),
        ({"covariates": {"x": np.eye(4)}}, "4 nodes in the covariate matrix 'x'"),
        ({"covariates": {"x": FRAME.head(2)}}, "square"),
        (
            {"covariates": {"x": FRAME.astype(object).replace(2, "?")}},
            r"'\?' for row 'a' and column 'b'",
        ),
        ({"covariates": {"y": FRAME}}, "another name"),
        ({"nodes": pd.DataFrame({"node": list("ab")})}, "Unknown node labels.*'c'"),
    ],
)
def test_matrices_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        Network.from_adjacency(FRAME, **options)


def test_node_table(dyads, nodes):
    network = Network.from_dyads(dyads, nodes=nodes[::-1])
    assert list(network.labels) == list("fedcba")
    assert_frame_equal(Network.from_dyads(dyads, nodes=network.nodes).nodes, network.nodes)
    with pytest.raises(ValueError, match=r"Unknown node labels in the dyad table: 'f'"):
        Network.from_dyads(dyads, nodes=nodes.head(5))
    with pytest.raises(ValueError, match=r"Duplicate node labels.*'a'"):
        Network.from_dyads(dyads, nodes=pd.concat([nodes, nodes.head(1)]))


def test_edge_list_given_as_dyads(dyads):
    edges = dyads[dyads["y"] > 0]
    with pytest.raises(ValueError, match=r"4 of 15 pairs.*from_edges.*confirm_unobserved"):
        Network.from_dyads(edges)
    # A zero in another column hides it until the outcome is known.
    network = Network.from_dyads(edges.assign(border=0))
    with pytest.raises(ValueError, match=r"no zero in column 'y'.*from_edges"):
        build_design("y ~ 1", network)
    assert np.isnan(outcome(Network.from_dyads(edges, confirm_unobserved=True))).sum() == 4
    assert_array_equal(outcome(Network.from_edges(edges)), dyads["y"])


def test_zeros_left_blank(dyads):
    blank = dyads.assign(y=dyads["y"].where(dyads["y"] > 0))
    with pytest.raises(ValueError, match=r"4 of 15 pairs are empty.*write 0.*confirm_unobserved"):
        outcome(Network.from_dyads(blank))
    assert_array_equal(outcome(Network.from_dyads(blank, confirm_unobserved=True)), blank["y"])
    # Neither a stray gap nor an outcome that can be negative suggests it.
    for y in ((dyads["y"] + 1).mask(dyads.index == 3), blank["y"] - 1.5):
        assert_array_equal(outcome(Network.from_dyads(dyads.assign(y=y))), y)


def test_a_log_of_events():
    log = pd.DataFrame({"source": list("aabbc"), "target": list("bbacb"), "year": 2020})
    with pytest.raises(ValueError, match=r"\('a', 'b'\).*repeats='count'.*repeats='merge'"):
        build_model(build_design("y ~ 1", Network.from_edges(log)), family="poisson")
    assert build_model(build_design("y ~ 1", Network.from_edges(log)), family="bernoulli")
    assert_array_equal(
        outcome(Network.from_edges(log.assign(day=range(5)), repeats="count")), [3, 0, 2]
    )
    assert_array_equal(outcome(Network.from_edges(log, repeats="merge")), [1, 0, 1])
    assert_array_equal(outcome(Network.from_edges(log[1:])), [1, 0, 1])


def test_an_edge_without_the_outcome():
    graph = nx.Graph([("a", "b", {"weight": 2}), ("b", "c")])
    assert_array_equal(outcome(Network.from_networkx(graph)), [1, 0, 1])
    with pytest.raises(ValueError, match=r"\('b', 'c'\) has no 'weight'"):
        outcome(Network.from_networkx(graph), "weight")
    graph.edges["b", "c"]["weight"] = np.nan
    assert_array_equal(outcome(Network.from_networkx(graph), "weight"), [2, 0, np.nan])


def test_isolated_nodes_and_components(nodes):
    edges = pd.DataFrame({"source": ["a", "c"], "target": ["b", "d"]})
    values = outcome(Network.from_edges(edges, nodes=nodes))
    assert (len(values), values.sum()) == (15, 2)


def test_edge_indicator_never_hides_a_column(dyads):
    with pytest.raises(ValueError, match="Did you mean 'Y'"):
        outcome(Network.from_edges(dyads.rename(columns={"y": "Y"})))


def test_edge_column_is_not_a_covariate(dyads):
    with pytest.raises(ValueError, match="'x' is known only on the edges"):
        build_design("y ~ x", Network.from_edges(dyads.head(9)))


def test_large_edge_list_is_stored_as_edges():
    network = Network.from_adjacency(sparse.eye_array(30_000, k=1) + sparse.eye_array(30_000, k=-1))
    assert (len(network.dyads), network.n_pairs) == (29_999, 449_985_000)


def test_impossible_pairs(dyads):
    for impossible in ([("b", "a"), ("c", "d")], dyads.iloc[[0, 9]]):
        design = build_design("y ~ x", Network.from_dyads(dyads, impossible=impossible))
        assert_array_equal(design.pairs.outcome, dyads["y"].drop([0, 9]))
        assert (design.counts["used"], design.counts["impossible"]) == (13, 2)
    with pytest.raises(TypeError, match="list like"):
        Network.from_dyads(dyads, impossible=("ab", "cd"))


def test_self_pairs(dyads):
    table = pd.concat([dyads, dyads.head(1).assign(target="a", y=7)])
    counts = build_design("y ~ x", Network.from_dyads(table)).counts
    assert (counts["used"], counts["self pairs left out"]) == (15, 1)
    design = build_design("y ~ x", Network.from_dyads(table, self_pairs=True))
    assert (len(design.pairs), design.pairs.outcome[0], design.counts["unobserved"]) == (21, 7, 5)


@pytest.mark.parametrize("covariates", [None, {"x": MATRIX}])
def test_diagonal(covariates):
    matrix = MATRIX + np.diag([4, np.nan, 0])
    assert "1 self left out" in repr(Network.from_adjacency(matrix, covariates))
    network = Network.from_adjacency(matrix, covariates, self_pairs=True)
    assert_array_equal(outcome(network), [4, 1, 0, np.nan, 2, 0])


def test_networkx_keeps_attributes():
    graph = nx.karate_club_graph()
    network = Network.from_networkx(graph)
    weights = nx.to_numpy_array(graph)[np.triu_indices(34, k=1)]
    assert_array_equal(outcome(network, "weight"), weights)
    assert_array_equal(outcome(network), weights > 0)
    assert network.nodes.loc["33", "club"] == "Officer"


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.MultiGraph([(1, 2), (2, 1)]), "2 parallel edges"),
        (nx.Graph([(1, "1")]), "Duplicate node labels"),
        (nx.Graph([(1, 1)]), "at least 2 nodes"),
    ],
)
def test_graphs_that_are_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        Network.from_networkx(graph)


def test_network_cannot_be_changed(dyads, nodes):
    network = Network.from_dyads(dyads, nodes=nodes)
    for table in (dyads, network.dyads):
        table.loc[0, "y"] = 99
    for table in (nodes, network.nodes):
        table.iloc[0, -1] = "green"
    assert (network.dyads.loc[0, "y"], network.nodes.loc["a", "team"]) == (0, "red")
    with pytest.raises(AttributeError):
        network.labels = None


def test_html_is_escaped(dyads):
    table = dyads.replace("a", "<script>").rename(columns={"x": "<b>"})
    page = Network.from_dyads(table)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page


def test_round_trip_through_netcdf(dyads, nodes, tmp_path):
    dyads = dyads.assign(
        flag=dyads["x"] > 2,
        count=pd.array([2**60 + 1] * 15, dtype="Int64"),
        gappy=dyads["kind"].where(dyads["y"] > 0),
        grade=pd.Categorical(dyads["y"], categories=[3, 2, 1, 0, 7], ordered=True),
        band=pd.cut(dyads["x"], 2),
        day=pd.Timestamp("2020-01-02"),
        blank=None,
    )
    for network in (
        Network.from_dyads(dyads, nodes=nodes, impossible=[("a", "c")], self_pairs=True),
        Network.from_networkx(nx.empty_graph(["é", "NA", "007"])),
    ):
        dataset = xr.Dataset({k: (f"{k}_row", v) for k, v in network.to_arrays().items()})
        dataset.to_netcdf(tmp_path / "network.nc", engine="h5netcdf")
        saved = xr.load_dataset(tmp_path / "network.nc", engine="h5netcdf")
        restored = Network.from_arrays({name: saved[name].to_numpy() for name in saved})
        assert_frame_equal(restored.dyads, network.dyads, check_exact=True)
        assert_frame_equal(restored.nodes, network.nodes, check_exact=True)
        assert repr(restored) == repr(network)
