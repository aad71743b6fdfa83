"""What must hold for any small network, on inputs that hypothesis draws the same way each run."""

import csv
import gzip
import itertools
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from glnem_jax.data import Network, build_design

pytestmark = pytest.mark.filterwarnings("ignore:.*pass nodes= to confirm")
quick = settings(derandomize=True, database=None, deadline=None, max_examples=25)

LABELS = st.text('NAa01é ,;"<', min_size=1, max_size=4).map(str.strip).filter(bool)


@st.composite
def tables(draw):
    labels = draw(st.lists(LABELS, min_size=2, max_size=6, unique=True))
    table = pd.DataFrame(itertools.combinations(labels, 2), columns=["source", "target"])
    size = {"min_size": len(table), "max_size": len(table)}
    table["y"] = draw(st.lists(st.integers(0, 3), **size))
    # Eighths such as 1.125 could be thousands, and are rightly refused in a semicolon file.
    table["x"] = np.array(draw(st.lists(st.integers(-(10**9), 10**9), **size))) / 4
    return table


@quick
@given(tables(), st.integers(0, 100))
def test_order_and_orientation_do_not_matter(table, seed):
    rng = np.random.default_rng(seed)
    mixed = pd.concat([table, table.sample(frac=0.5, random_state=rng)], ignore_index=True)
    flip = rng.random(len(mixed)) < 0.5
    mixed.loc[flip, ["source", "target"]] = mixed.loc[flip, ["target", "source"]].to_numpy()
    mixed = mixed.sample(frac=1, random_state=rng)
    assert_frame_equal(Network.from_dyads(mixed).dyads, Network.from_dyads(table).dyads)


@st.composite
def savers(draw):
    """A function that saves a frame in one of the ways that people do."""
    sep, decimal = draw(st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]))
    above = draw(st.sampled_from(["", "\n", "Trade in 2020\n\n", f"sep={sep}\n"]))
    end, encoding = (
        draw(st.sampled_from(["\n", "\r\n"])),
        draw(st.sampled_from(["utf-8", "utf-16"])),
    )
    quoting, is_packed = (
        draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        draw(st.booleans()),
    )

    def save(frame, path, index):
        text = above + frame.to_csv(
            sep=sep, decimal=decimal, index=index, lineterminator=end, quoting=quoting
        )
        path = Path(f"{path}.csv{'.gz' * is_packed}")
        path.write_bytes((gzip.compress if is_packed else bytes)(text.encode(encoding)))
        return path

    return save


@settings(quick, max_examples=15)
@given(tables(), savers(), st.booleans())
def test_files_and_saved_arrays_give_the_same_network(table, save, numbered):
    labels = list(Network.from_dyads(table).labels)
    nodes = pd.DataFrame({"name": labels, "size": np.arange(len(labels)) / 2})
    expected = Network.from_dyads(table, nodes=nodes)
    matrix = expected.dyads.pivot(index="source", columns="target", values="x")
    matrix = matrix.reindex(index=labels, columns=labels).rename_axis(None).fillna(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = save(table, f"{folder}/d", numbered), save(nodes, f"{folder}/n", numbered)
        network = Network.from_arrays(Network.from_dyads(paths[0], nodes=paths[1]).to_arrays())
        square = Network.from_adjacency(save(matrix + matrix.T, f"{folder}/m", True))
    assert_frame_equal(network.dyads, expected.dyads, check_exact=True)
    assert_frame_equal(network.nodes, expected.nodes, check_exact=True)
    assert list(square.labels) == labels
    assert square.dyads["y"].tolist() == [x for x in expected.dyads["x"] if x]


@quick
@given(tables())
def test_every_way_in_gives_the_same_outcome(table):
    dyads = Network.from_dyads(table)
    edges = table[table["y"] > 0]
    graph = nx.empty_graph(dyads.labels)
    graph.add_weighted_edges_from(edges[["source", "target", "y"]].to_numpy(), weight="y")
    matrix = nx.to_numpy_array(graph, weight="y")
    for network in (
        dyads,
        Network.from_edges(edges, nodes=dyads.nodes),
        Network.from_networkx(graph),
        Network.from_adjacency(matrix, labels=dyads.labels),
    ):
        pairs = build_design("y ~ 1", network).pairs
        assert len(pairs) == len(table)
        assert_array_equal(pairs.outcome, matrix[pairs.source, pairs.target])
