"""Files as people save them give the clean file's network, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from glnem_jax.data import Network, build_design

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "source,target,y,x\nNA,007,0,1.5\nNA,Åre,2,-0.25\n007,Åre,1,1200\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "spaces before quotes": CLEAN.replace(",Åre", ', "Åre"'),
    "decomposed accent": CLEAN.replace("Å", "A\u030a", 1),
    "dashes for a self pair": CLEAN + "NA,NA,-,-\n",
    "header case": CLEAN.replace("source,target", "Source,TARGET"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row names": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())),
    "exponents and minus signs": CLEAN.replace("1200", "1.2E+03").replace("-", "\u2212"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_network(write, text):
    dyads = Network.from_dyads(write(text)).dyads
    assert list(dyads.columns) == ["source", "target", "y", "x"]
    assert dyads.to_numpy().tolist() == [
        ["007", "NA", 0, 1.5],
        ["007", "Åre", 1, 1200],
        ["NA", "Åre", 2, -0.25],
    ]


REFUSED = {
    "title": ("Trade in 2018\n" + CLEAN, "no title"),
    "padded title": ("Trade in 2018,,,\n" + CLEAN, "no title"),
    "no header": (CLEAN.split("\n", 1)[1], "first row must hold the column names"),
    "spaces as separators": (CLEAN.replace(",", " "), "separated by commas"),
    "short row": (CLEAN + "a,b\n", "Line 5 of 'table.csv' has 2 cells"),
    "unquoted comma": (CLEAN.replace("1.5", "1,5"), "Line 2 .* has 5 cells"),
    "total": (CLEAN + "Total,,3,\n", "'target' is empty on line 5"),
    "second header": (CLEAN + CLEAN, "Line 5 .* repeats the header"),
    "open quote": (CLEAN.replace("1.5", '"1.5'), "Line 2 .* opens a quote"),
    "repeated name": (CLEAN.replace("y,x", "x,x"), "More than one column"),
    "empty": ("", "no rows of data"),
    "stray text": (
        CLEAN.replace("1200", "n.d."),
        r"'x' holds 'n.d.' for the pair \('007', 'Åre'\)",
    ),
    "thousands": (CLEAN.replace("1200", '"1,200"'), "'x' holds '1,200'"),
    "thousands point": (SEMICOLONS.replace("1200", "1.200"), "'x' holds '1.200'"),
    "undecidable mark": ("source;target;y;x\na;b;0;1.200\na;c;1;3\nb;c;1;4", "holds '1.200'"),
    "currency": ("source,target,y,x\na,b,0,$5\na,c,1,$6\nb,c,1,$5", r"holds '\$5'"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_message_names_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        build_design("y ~ x", Network.from_dyads(write(text)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(write, encoding):
    with pytest.raises(ValueError, match="not UTF-8"):
        Network.from_dyads(write(CLEAN, encoding=encoding))


def test_parquet_polars_and_indexed_frames(dyads, tmp_path):
    dyads.to_parquet(tmp_path / "dyads.parquet")
    polars = pl.from_pandas(dyads)
    for table in (
        tmp_path / "dyads.parquet",
        polars,
        polars.lazy(),
        polars.to_arrow(),
        dyads.set_index(["source", "target"]),
    ):
        assert_frame_equal(Network.from_dyads(table).dyads, Network.from_dyads(dyads).dyads)


def test_polars_levels_do_not_depend_on_row_order(dyads):
    table = pl.from_pandas(dyads).with_columns(pl.col("kind").cast(pl.Categorical))
    terms = build_design("y ~ kind", Network.from_dyads(table)).terms
    assert terms == ("Intercept", "kind[T.road]", "kind[T.sea]")


def test_missing_words_in_numbers_are_missing(write):
    text = "source,target,y,tie\na,b,NA,TRUE\na,c,0,FALSE\nb,c,,NA\n"
    dyads = Network.from_dyads(write(text)).dyads
    np.testing.assert_array_equal(dyads[["y", "tie"]], [[np.nan, 1], [0, 0], [np.nan, np.nan]])


def test_doubtful_categories_are_reported(dyads):
    for level, message in (("NA", "'NA' in column 'kind'"), ("Road.", "two categories")):
        table = dyads.replace("sea", level)
        with pytest.warns(UserWarning, match=message):
            build_design("y ~ kind", Network.from_dyads(table))
        build_design("y ~ kind", Network.from_dyads(table.astype({"kind": "category"})))


def test_partly_numeric_categories_need_asking_for(dyads):
    network = Network.from_dyads(dyads.replace("sea", "66"))
    with pytest.raises(ValueError, match=r"write C\(kind\)"):
        build_design("y ~ kind", network)
    assert len(build_design("y ~ C(kind)", network).terms) == 3


def test_labels_are_kept_as_typed_and_matched(write):
    labels = ["NA", "007", "7", "1", "Côte d'Ivoire", "Korea, South"]
    nodes = write('id\nNA\n007\n7\n1\nCôte d\'Ivoire\n"Korea, South"\n', "nodes.csv")
    edges = write('source,target\nNA,007\n1.0,7\nCo\u0302te d\'Ivoire,"Korea, South"\n')
    network = Network.from_edges(edges, nodes=nodes)
    assert list(network.labels) == labels
    assert list(network.dyads[["source", "target"]].to_numpy().ravel()) == labels


def test_numeric_labels_match_in_any_type():
    edges = pd.DataFrame({"source": [1, 10], "target": [2.0, 2.0]})
    assert list(Network.from_edges(edges).labels) == ["1", "2", "10"]
    nodes = pd.DataFrame({"id": ["10", "2", "1"]})
    assert list(Network.from_edges(edges, nodes=nodes).labels) == ["10", "2", "1"]


def test_labels_that_look_alike_are_reported(write):
    with pytest.warns(UserWarning, match="'USA', 'usa' are read as two nodes"):
        Network.from_edges(write("source,target\nUSA,FRA\nusa,DEU\n"))
    with pytest.warns(UserWarning, match="are read as two nodes"):
        Network.from_edges(write("source,target\n1e+05,2\n3,100000\n"))


def test_notes_that_pass_for_nodes_are_reported(write):
    edges = "source,target\n1,2\n3,4\n"
    with pytest.warns(UserWarning, match="numbers, except 'NA'"):
        Network.from_edges(write(edges + "1,NA\n"))
    with pytest.warns(UserWarning, match="last row, 'Total'"):
        Network.from_edges(write(edges), nodes=pd.DataFrame({"id": [1, 2, 3, 4, "Total"]}))


def test_label_lost_by_pandas_is_explained(write):
    with pytest.raises(ValueError, match="turns the label NA into a missing value"):
        Network.from_dyads(pd.read_csv(write(CLEAN)))


def test_row_numbers_are_not_taken_for_labels(write):
    edges = pd.DataFrame({"source": [1, 2], "target": [2, 3]})
    with pytest.raises(ValueError, match="counts the rows"):
        Network.from_edges(edges, nodes=write(",id,age\n1,3,30\n2,1,10\n3,2,20\n"))
