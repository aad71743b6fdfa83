"""What must hold for any small network, on inputs that hypothesis draws the same way each run."""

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


@quick
@given(tables(), st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")]))
def test_files_and_saved_arrays_give_the_same_network(table, marks):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dyads.csv"
        table.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
        network = Network.from_arrays(Network.from_dyads(path).to_arrays())
    assert_frame_equal(network.dyads, Network.from_dyads(table).dyads, check_exact=True)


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
