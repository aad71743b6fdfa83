"""Directed and bipartite input: every way in, the node terms, and what is refused."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from glnem_jax.data import Network, build_design

ROWS, COLUMNS = ["a", "b", "NA"], ["NA", "a", "x", "y"]
COUNTS = np.array([[1, 0, 2, 0], [0, 3, 0, 1], [4, 0, 0, 5.0]])
PLANTS = pd.DataFrame({"node": ROWS, "size": [1, 2, 4], "colour": ["red", "blue", "red"]})
INSECTS = pd.DataFrame({"node": COLUMNS, "size": [8, 16, 32, 70], "order": [1, 1, 2, 3]})


def long(matrix, rows, columns):
    i, j = np.indices(matrix.shape).reshape(2, -1)
    ends = {"source": np.array(rows)[i], "target": np.array(columns)[j]}
    return pd.DataFrame(ends | {"y": matrix[i, j]})


def web(nodes=(PLANTS, INSECTS), **options):
    return Network.from_dyads(long(COUNTS, ROWS, COLUMNS), nodes=nodes, bipartite=True, **options)


def flows(nodes, **options):
    matrix = np.arange(36.0).reshape(6, 6) % 5
    return Network.from_adjacency(
        matrix, labels=list("abcdef"), nodes=nodes, directed=True, **options
    )


def by_label(design, values=None):
    labels, pairs = design.network.labels, design.pairs
    ends = zip(labels[pairs.source], labels[pairs.target], strict=True)
    return dict(zip(ends, pairs.outcome if values is None else values, strict=True))


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.sampled_from(["directed", "loops", "bipartite"]), st.integers(0, 10**6))
def test_every_way_in_gives_the_same_pairs(kind, seed):
    random, bipartite = np.random.default_rng(seed), kind == "bipartite"
    names = ["NA", "007", "é", "a,b", "<b>", "x"]
    rows, columns = (random.permutation(names)[: random.integers(2, 7)].tolist() for _ in "rc")
    columns = columns if bipartite else rows
    matrix = random.integers(0, 3, (len(rows), len(columns))).astype(float)
    matrix[0, 1] = 1
    options = {"bipartite": True} if bipartite else {"directed": True}
    options["self_pairs"] = kind == "loops"
    table = long(matrix, rows, columns).sample(frac=1, random_state=random)
    edges = table[table["y"] > 0]
    expected = {(s, t): y for s, t, y in table.to_numpy() if s != t or kind != "directed"}

    nodes = [pd.DataFrame({"node": side}) for side in (rows, columns)]
    nodes, labels = (nodes, (rows, columns)) if bipartite else (nodes[0], rows)
    # A graph's nodes are distinct objects, but labels lose their spaces and so may collide.
    graph, pad = (nx.Graph(), " ") if bipartite else (nx.DiGraph(), "")
    graph.add_nodes_from([label + pad for label in columns], bipartite=1)
    graph.add_nodes_from(rows, bipartite=0)
    graph.add_weighted_edges_from([(s, t + pad, y) for s, t, y in edges.to_numpy()], weight="y")
    shuffled = pd.DataFrame(matrix, rows, columns).sample(frac=1, axis=1, random_state=random)
    for network in (
        Network.from_dyads(pd.concat([table, table[:2]]), **options),
        Network.from_edges(edges, nodes=nodes, **options),
        Network.from_adjacency(shuffled, **options),
        Network.from_adjacency(sparse.coo_array(matrix), labels=labels, **options),
        Network.from_adjacency(matrix, {"x": shuffled}, labels=labels, nodes=nodes, **options),
        Network.from_networkx(graph, **options),
    ):
        design = build_design("y ~ 1", Network.from_arrays(network.to_arrays()))
        assert by_label(design) == expected
        assert network.n_pairs == len(design.pairs) == len(expected)
        grid = design.pairs.matrix(design.pairs.outcome)
        grid = pd.DataFrame(grid, network.row_labels, network.column_labels)
        assert all(grid.loc[pair] == y for pair, y in expected.items())
        if "x" in network.dyads:
            assert_array_equal(network.dyads["x"], network.dyads["y"])


def test_the_two_directions_are_separate_pairs():
    table = pd.DataFrame({"source": list("abaa"), "target": list("baca"), "y": [2, 0, 1, 9]})
    network = Network.from_dyads(table, directed=True, impossible=[("c", "a")])
    design = build_design("y ~ 1", network)
    outcomes = {("a", "b"): 2, ("a", "c"): 1, ("b", "a"): 0, ("b", "c"): np.nan, ("c", "b"): np.nan}
    np.testing.assert_equal(by_label(design), outcomes)
    assert list(design.counts.values()) == [3, 2, 1, 1, 0]
    assert repr(network).startswith("Directed network of 3 nodes")
    assert len(design.new_pairs(table[2:3])) == 1
    with pytest.raises(ValueError, match="marked impossible"):
        design.new_pairs(pd.DataFrame({"source": ["c"], "target": ["a"]}))


def test_a_shared_label_is_two_nodes():
    network = web(impossible=[("a", "a")])
    assert (network.n_nodes, network.n_pairs) == (7, 11)
    assert by_label(build_design("y ~ 1", network))["NA", "NA"] == 4
    assert network.nodes.loc[[("sender", "a"), ("receiver", "a")], "size"].tolist() == [1, 16]
    assert_frame_equal(web(network.nodes).nodes, network.nodes)
    assert_frame_equal(Network.from_arrays(network.to_arrays()).nodes, network.nodes)
    assert "Bipartite network of 3 by 4 nodes" in network._repr_html_()


def test_one_node_table_is_divided_by_label(write):
    path = write("node;size\nbee;0,5\nrose;3\nfly;\niris;2\n")
    edges = pd.DataFrame({"source": ["iris", "rose"], "target": ["fly", "bee"]})
    network = Network.from_edges(edges, nodes=path, bipartite=True)
    assert list(network.labels) == ["rose", "iris", "bee", "fly"]
    assert_array_equal(network.nodes["size"], [3, 2, 0.5, np.nan])


def test_sender_and_receiver_read_their_own_end(nodes):
    design = build_design("y ~ sender(log(age)) + receiver(age) + sender(team)", flows(nodes))
    age, team = (nodes.set_index("node")[name] for name in ("age", "team"))
    assert design.terms[-1] == "sender(team)[T.red]"
    for (s, t), row in by_label(design, design.pairs.covariates).items():
        assert_allclose(row, [1, np.log(age[s]), age[t], team[s] == "red"])


@pytest.mark.parametrize("factor", ["C(receiver(order))", "receiver(C(order))"])
def test_bipartite_terms_read_each_sides_own_table(factor):
    design = build_design(f"y ~ sender(colour) + product(size) + {factor}", web())
    assert design.terms[3:] == (f"{factor}[T.2]", f"{factor}[T.3]")
    plants, insects = PLANTS.set_index("node"), INSECTS.set_index("node")
    for (s, t), row in by_label(design, design.pairs.covariates).items():
        (size, colour), (length, order) = plants.loc[s], insects.loc[t]
        assert_array_equal(row, [1, colour == "red", size * length, order == 2, order == 3])

    new = pd.DataFrame({"source": ["a"], "target": ["a"]})
    changed = pd.DataFrame({"node": ["a"], "size": [10], "order": [3]})
    assert_array_equal(design.new_pairs(new, nodes=(None, changed)).covariates, [[1, 1, 10, 0, 1]])
    assert_array_equal(design.new_pairs(new, nodes=web().nodes).covariates, [[1, 1, 16, 0, 0]])
    with pytest.raises(ValueError, match="both a source and a target"):
        design.new_pairs(new, nodes=changed)
    with pytest.raises(ValueError, match="level '4'"):
        design.new_pairs(new, nodes=(None, changed.assign(order=4)))
    with pytest.raises(ValueError, match=r"'x'.*source side.*swapped"):
        design.new_pairs(new.assign(source="x"))


def test_a_level_of_the_other_side_gets_no_column():
    network = web((PLANTS, INSECTS.assign(colour=["black", "gold", "gold", "gold"])))
    terms = build_design("y ~ sender(colour) + receiver(colour)", network).terms
    assert terms[1:] == ("sender(colour)[T.red]", "receiver(colour)[T.gold]")


def test_a_missing_node_value_costs_only_the_pairs_that_read_it(nodes):
    nodes.loc[2, "age"] = np.nan
    with pytest.raises(ValueError, match=r"5 of 30.*the node 'c'"):
        build_design("y ~ receiver(age)", flows(nodes))
    assert build_design("y ~ sender(age)", flows(nodes), missing="drop").counts["used"] == 25
    assert build_design("y ~ absdiff(age)", flows(nodes), missing="drop").counts["used"] == 20
    with pytest.raises(ValueError, match=r"3 of 12.*the node 'x'"):
        build_design("y ~ receiver(order)", web((PLANTS, INSECTS.assign(order=[1, 2, None, 3]))))


def test_row_and_column_means_both_identify_coefficients(nodes):
    network = flows(nodes, self_pairs=True)  # So every sender has the same mean receiver(age).
    assert build_design("y ~ sender(age) + receiver(age)", network).node_averaged_rank() == 3
    balanced = flows(nodes.assign(team=list("rrrbbb")))
    assert build_design("y ~ match(team)", balanced).node_averaged_rank() == 1


def sided(edges, kind=nx.Graph):
    graph = kind(edges)
    graph.add_nodes_from((node, {"bipartite": int(node > 2)}) for node in range(1, 5))
    return graph


PAIRS = long(COUNTS, ROWS, COLUMNS)
APART = pd.DataFrame({"source": ["a", "b"], "target": ["x", "y"]})
TWO = {"bipartite": True}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: web(directed=True), "not both"),
        (lambda: web(self_pairs=True), "no self pairs"),
        (lambda: web(PLANTS), r"'a', 'NA'.*both a source and a target.*nodes=\(sources"),
        (lambda: web(pd.concat([PLANTS, INSECTS])), r"Duplicate.*nodes=\(sources"),
        (lambda: web((INSECTS, PLANTS)), "'b'.*source side"),
        (lambda: web((PLANTS,)), "one node table or two"),
        (lambda: web(impossible=[("x", "a")]), "cannot be swapped"),
        (lambda: Network.from_edges(APART, nodes=PLANTS, **TWO), "'NA'.*neither"),
        (lambda: Network.from_edges(APART[:1], **TWO), "2 nodes on each side"),
        (lambda: Network.from_edges(APART, nodes=(PLANTS, INSECTS)), "bipartite=True"),
        (lambda: Network.from_dyads(PAIRS[PAIRS["y"] > 0], **TWO), "6 of 12.*from_edges"),
        (lambda: Network.from_dyads(PAIRS[PAIRS["y"] > 0], directed=True), "from_edges"),
        (
            lambda: Network.from_dyads(pd.concat([PAIRS, PAIRS.assign(y=7)]), directed=True),
            r"one value only.*combine its rows\. If .* pass layer= or time=\.$",
        ),
        (lambda: Network.from_adjacency(COUNTS, directed=True), "square.*bipartite=True"),
        (lambda: Network.from_adjacency(COUNTS, labels=ROWS, **TWO), r"labels=\(rows, columns"),
        (lambda: Network.from_adjacency(COUNTS, {"x": COUNTS.T}, **TWO), "4 by 3.*3 by 4"),
        (
            lambda: Network.from_networkx(nx.DiGraph([(1, 2)]), directed=False),
            r"\(1, 2\).*directed=True.*to_undirected",
        ),
        (lambda: Network.from_networkx(nx.path_graph(3), directed=True), "no direction"),
        (lambda: Network.from_networkx(nx.path_graph(4), **TWO), "attribute 'bipartite'"),
        (lambda: Network.from_networkx(sided([(1, 2)]), **TWO), r"edge \(1, 2\)"),
        (lambda: Network.from_networkx(sided([(3, 1)], nx.DiGraph), **TWO), r"edge \(3, 1\)"),
        (lambda: build_design("y ~ nodesum(order)", web()), r"source.*Use receiver\(order\)"),
        (lambda: build_design("y ~ receiver(colour)", web()), r"target.*Use sender\(colour\)"),
        (lambda: build_design("y ~ size", web()), r"sender\(size\), receiver\(size\)"),
        (
            lambda: build_design("y ~ sender(size) + receiver(size) + nodesum(size)", web()),
            "collinear",
        ),
    ],
)
def test_what_is_refused(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_a_digraph_is_directed_unless_told_otherwise():
    assert Network.from_networkx(nx.DiGraph([(1, 2)])).directed
    assert Network.from_networkx(sided([(1, 3)], nx.DiGraph), bipartite=True).bipartite
