"""Every format gives the same pairs, nodes and matrix."""

import zipfile
from compression import zstd

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from glnem_jax.data import Network, build_design

pytestmark = pytest.mark.filterwarnings("error")

LABELS = ["NA", "Côte", "ZA"]
PAIRS = pd.DataFrame(
    {"source": ["NA", "NA", "Côte"], "target": ["Côte", "ZA", "ZA"], "y": [1.234, np.nan, 0]}
)
NODES = pd.DataFrame({"name": LABELS, "gdp": [13, 70, 405], "coast": ["yes", "no", "yes"]})
CELLS = np.array([[0, 1.234, np.nan], [1.234, 0, 0], [np.nan, 0, 0]])
MATRIX = pd.DataFrame(CELLS, pd.Index(LABELS, name="name"), LABELS).reset_index()


def workbook(frame, path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False, startrow=2, startcol=1)
        writer.book.active["A1"] = "Trade in 2020"
        writer.book.create_sheet("Notes")["A1"] = "Provisional"


def zipped_on_a_mac(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data/table.csv", frame.to_csv(index=False))
        archive.writestr("__MACOSX/data/._table.csv", "\0")


SAVE = {
    "XLSX": workbook,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "feather": pd.DataFrame.to_feather,
    "parquet": lambda frame, path: frame.set_index(frame.columns[0]).to_parquet(path),
    "csv.gz": pd.DataFrame.to_csv,
    "csv.bz2": pd.DataFrame.to_csv,
    "csv.xz": pd.DataFrame.to_csv,
    "csv.zst": lambda frame, path: path.write_bytes(zstd.compress(frame.to_csv().encode())),
    "zip": zipped_on_a_mac,
    "txt": lambda frame, path: frame.to_csv(path, sep="\t", index=False, encoding="utf-16"),
}


@pytest.mark.parametrize("suffix", [*SAVE, "polars"])
def test_pairs_nodes_and_matrix(suffix, tmp_path):
    def saved(frame, name):
        if suffix == "polars":
            return pl.from_pandas(frame)
        SAVE[suffix](frame, tmp_path / f"{name}.{suffix}")
        return tmp_path / f"{name}.{suffix}"

    network = Network.from_dyads(saved(PAIRS, "pairs"), nodes=saved(NODES, "nodes"))
    assert network.dyads.fillna(-1).to_numpy().tolist() == PAIRS.fillna(-1).to_numpy().tolist()
    assert network.nodes.reset_index().to_numpy().tolist() == NODES.to_numpy().tolist()
    matrix = saved(MATRIX, "matrix")
    network = Network.from_adjacency(matrix, {"x": matrix})
    assert list(network.labels) == LABELS
    assert_array_equal(network.dyads[["y", "x"]].T, [PAIRS["y"]] * 2)


@pytest.mark.parametrize(
    "suffix", ["xlsx", "dta", "parquet", "feather", "csv.gz", "zip", "graphml"]
)
def test_a_damaged_file_is_named(suffix, write):
    with pytest.raises(ValueError, match=rf"'pairs\.{suffix}' cannot be read"):
        Network.from_edges(write("source,target\na,b\n", f"pairs.{suffix}"))


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "Åre"), ("cp1250", "Łódź"), ("cp1251", "Москва")]
)
def test_a_code_page_is_read_and_shown(write, encoding, label):
    path = write(f"source,target\n{label},Lima\n{label},Oslo\n", encoding=encoding)
    with pytest.warns(UserWarning, match=f"which gives '{label}'"):
        assert label in Network.from_edges(path).labels


def test_an_accent_far_down_a_file(write):
    path = write("source,target,note\n" + f"a,b,{'x' * 300_000}\n" + "a,Åre,\n")
    assert "Åre" in Network.from_edges(path).labels


def test_sheets_merged_cells_and_errors(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "Read me"
    sheet = book.create_sheet("2020")
    for row in (["source", "target", "y", "x"], [1, 2, 0, "#DIV/0!"], [None, 3, "#N/A", 2]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    book.save(tmp_path / "book.xlsx")
    with pytest.warns(UserWarning, match="'2020' is read"):
        network = Network.from_dyads(tmp_path / "book.xlsx")
    assert network.dyads["source"].tolist() == ["1", "1"]
    assert_array_equal(network.dyads["y"], [0, np.nan])
    with pytest.raises(ValueError, match="#DIV/0!"):
        build_design("y ~ x", network)


def test_stata_value_labels_do_not_become_ranks(dyads, tmp_path):
    table = dyads.assign(y=dyads["y"].astype(int) ** 2)
    table.to_stata(tmp_path / "d.dta", write_index=False, value_labels={"y": {0: "none"}})
    with pytest.raises(ValueError, match="'none'"):
        build_design("y ~ 1", Network.from_dyads(tmp_path / "d.dta"))


@pytest.mark.parametrize("write_with", ["write_parquet", "write_ipc"])
def test_levels_are_sorted_unless_pandas_declared_them(dyads, tmp_path, write_with):
    path = tmp_path / ("d.parquet" if write_with == "write_parquet" else "d.feather")
    table = pl.from_pandas(dyads).with_columns(pl.col("kind").cast(pl.Categorical))
    getattr(table, write_with)(path)
    assert list(Network.from_dyads(path).dyads["kind"].cat.categories) == ["rail", "road", "sea"]
    levels = ["sea", "road", "rail"]
    dyads.astype({"kind": pd.CategoricalDtype(levels)}).to_parquet(path := tmp_path / "p.parquet")
    assert list(Network.from_dyads(path).dyads["kind"].cat.categories) == levels


def test_graphml(tmp_path):
    graph = nx.DiGraph([("NA", "007", {"weight": 2.5}), ("007", "é")], edge_default={"weight": 1.0})
    graph.add_node("alone", size=3)
    nx.write_graphml(graph, path := tmp_path / "graph.graphml.gz")
    for network in (Network.from_networkx(path), Network.from_edges(path)):
        assert network.directed
        assert network.nodes.loc["alone", "size"] == 3
        assert network.dyads.to_numpy().tolist() == [["NA", "007", 2.5, 1], ["007", "é", 1, 1]]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (",NA,007,7\nNA,0,1.5,2\n007,1.5,0,3\n7,2,3,0\n", ["NA", "007", "7"]),
        ("Ties\n\nid;2;0;1\n2;-;1,5;2\n0;1,5;-;3\n1;2;3;-\n", ["2", "0", "1"]),
        ("2,1,0\n0,1.5,2\n1.5,0,3\n2,3,0\n", ["2", "1", "0"]),
        (",1,2,3\n1,,1.5,2\n2,1.5,,3\n3,2,3,\n", ["1", "2", "3"]),
        ('"",V1,V2,V3\n1,0,1.5,2\n2,1.5,0,3\n3,2,3,0\n', ["V1", "V2", "V3"]),
        ("a\tb\tc\na\t0\t1.5\t2\nb\t1.5\t0\t3\nc\t2\t3\t0\n", ["a", "b", "c"]),
        (",0,1.5,2,\n,1.5,0,3,\n,2,3,0,\n", ["0", "1", "2"]),
        ("Ties, 2020, all\n,1,2,3\n1,0,1.5,2\n2,1.5,0,3\n3,2,3,0\n", ["1", "2", "3"]),
        ("0.0e+00,1.5e+00,2\n1.5,0,3\n2,3,0\n", ["0", "1", "2"]),
    ],
)
def test_the_labels_of_a_matrix(write, text, labels):
    network = Network.from_adjacency(write(text))
    assert (list(network.labels), network.dyads["y"].tolist()) == (labels, [1.5, 2, 3])


@pytest.mark.parametrize(
    ("text", "bipartite", "message"),
    [
        (",5,2\n5,,3\n2,3,\n", False, "labels or outcomes"),
        ("1,4,7\n0,2,0\n3,0,1\n", True, "labels or outcomes"),
        (",a,b,c\na,,2,\nb,2,,\nc,,,\n", False, "Write 0"),
        (',a,b\na,0,"1,234"\nb,"1,234",0\n', False, "'1,234' for row 'a' and column 'b'"),
        ("plot,bee,fly\n12,0,3\n7,2,0\n", True, "'plot'.*labels of the rows, or outcomes"),
        ("plot,bee,fly\n1,0,3\n0,2,0\n", True, "'plot'.*labels of the rows, or outcomes"),
        ("plot,bee,fly\n1.1,0,3\n1.2,2,0\n", True, "'plot'.*labels of the rows, or outcomes"),
        (",plot,bee,fly\n0,1,0,3\n1,2,2,0\n", True, "'plot'.*labels of the rows, or outcomes"),
    ],
)
def test_a_matrix_that_is_ambiguous(write, text, bipartite, message):
    with pytest.raises(ValueError, match=message):
        Network.from_adjacency(write(text), bipartite=bipartite)


def test_sites_by_species(write):
    counts = pd.DataFrame({"site": [12, 7, 9], "bee": [0, 2, 0], "fly": [3, 0, 1]})
    with pytest.raises(ValueError, match=r"'site'.*make it the index"):
        Network.from_adjacency(counts, bipartite=True)
    expected = Network.from_adjacency(counts.set_index("site"), bipartite=True)
    text = counts.to_csv(index=False)
    found = Network.from_adjacency(write(text.removeprefix("site")), bipartite=True)
    assert_frame_equal(found.dyads, expected.dyads)
    named = Network.from_adjacency(counts.assign(site=list("abc")), bipartite=True)
    assert list(named.labels) == ["a", "b", "c", "bee", "fly"]
    assert Network.from_adjacency(counts[["bee", "fly"]], bipartite=True).layout.shape == (3, 2)
    with pytest.warns(UserWarning, match="'Total', is read as a node"):
        Network.from_adjacency(write(text.removeprefix("site") + "Total,2,4\n"), bipartite=True)


def test_a_file_for_each_time(write):
    files = {year: write(f",a,b\na,0,{year}\nb,{year},0\n", f"{year}.csv") for year in (1, 2)}
    for matrices in (files, list(files.values())):
        assert Network.from_adjacency(matrices, time=True).dyads["y"].tolist() == [1, 2]


@pytest.mark.parametrize("delimiter", " ,\t")
def test_a_matrix_as_numpy_saves_it(tmp_path, delimiter):
    cells = np.random.default_rng(0).normal(size=(3, 4))
    np.savetxt(path := tmp_path / "matrix.txt", cells, delimiter=delimiter)
    assert_array_equal(Network.from_adjacency(path, bipartite=True).dyads["y"], cells.ravel())


def test_a_header_that_is_merged_down(tmp_path):
    book = openpyxl.Workbook()
    for row in (["source", "target", "Values"], [None, None, "y", "x"], [1, 2, 0, 5]):
        book.active.append(row)
    for cells in ("A1:A2", "B1:B2", "C1:D1"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "book.xlsx")
    assert Network.from_dyads(path).dyads.loc[0, ["y", "x"]].tolist() == [0, 5]


def test_labels_in_statas_single_precision(tmp_path):
    edges = pd.DataFrame({"source": [1.1], "target": [2]}, dtype=np.float32)
    edges.to_stata(path := tmp_path / "edges.dta")
    assert list(Network.from_edges(path).labels) == ["1.1", "2"]
