"""Files as people save them give the clean file's network, or a message that names the cause."""

import warnings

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
    "row numbers and an empty column": "".join(
        f"{i or ''},{row},\n" for i, row in enumerate(CLEAN.splitlines())
    ),
    "row names as R's write.table has them": "".join(
        f"{f'{i};' if i else ''}{row}\n" for i, row in enumerate(SEMICOLONS.splitlines())
    ),
    "title": "Trade in 2018\n" + CLEAN,
    "padded title": "Trade in 2018,,,\n\n" + CLEAN,
    "titles with commas": "Trade, 2018\nBy Loyal, Chen\n" + SEMICOLONS,
    "title as wide as the table": "Trade, in dollars, by country, 2018\n" + CLEAN,
    "groups of columns": "Pair,,Values,\n" + CLEAN,
    "R's write.table": '"source" "target" "y" "x"\n"1" "NA" "007" 0 1.5\n'
    '"2" "NA" "Åre" 2 -0.25\n"3" "007" "Åre" 1 1200\n',
    "separator line": "sep=|\r\n" + CLEAN.replace(",", "|"),
    "spaces after quotes": CLEAN.replace(",Åre", ',"Åre" '),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "thousands point": SEMICOLONS.replace("1200", "1.200"),
    "thousands space": SEMICOLONS.replace("1200", "1\xa0200,0"),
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
    "no header": (CLEAN.split("\n", 1)[1], "One row must name every column"),
    "unnamed column": (CLEAN.replace("y,x", ",x"), "Column 3 has no name"),
    "not text": ("\0\0\1\2" * 20, "not text"),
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
    "two decimal marks": (CLEAN.replace("1200", '"1,2"'), "'1,2'.* not written like"),
    "another column's mark": ('source,target,y,x\na,b,"3,4","1,234"', "'1,234'.*thousands sep"),
    "another column's doubt": ("source\ttarget\ty\tx\na\tb\t0,5\t1.234", "'1.234'.*thousands sep"),
    "undecidable mark": ("source;target;y;x\na;b;0;1.200\na;c;1;3\nb;c;1;4", "holds '1.200'"),
    "currency": ("source,target,y,x\na,b,0,$5\na,c,1,$6\nb,c,1,$5", r"holds '\$5'"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_message_names_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        build_design("y ~ x", Network.from_dyads(write(text)))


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
    table = dyads.replace("sea", "NA")
    with pytest.warns(UserWarning, match="'NA' in column 'kind'"):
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


def test_labels_that_look_alike(write):
    assert Network.from_edges(write("source,target\nUSA,FRA\nusa,DEU\n")).n_nodes == 4
    assert Network.from_edges(write("source,target\n1e+05,2\n3,100000\n")).n_nodes == 3


def test_notes_that_pass_for_nodes_are_reported(write):
    edges = "source,target\n1,2\n3,4\n"
    with pytest.warns(UserWarning, match="numbers, except 'NA'"):
        Network.from_edges(write(edges + "1,NA\n"))
    with pytest.warns(UserWarning, match="last label .* 'Total'"):
        Network.from_edges(write(edges), nodes=pd.DataFrame({"id": [1, 2, 3, 4, "Total"]}))


def test_label_lost_by_pandas_is_explained(write):
    with pytest.raises(ValueError, match="turns the label NA into a missing value"):
        Network.from_dyads(pd.read_csv(write(CLEAN)))


@pytest.mark.parametrize(
    "text",
    [
        ",id,age\n0,3,30\n1,1,10\n2,2,20\n",
        ",id,age\n4,3,30\n7,1,10\n9,2,20\n",
        "index,id,age\n0,3,30\n1,1,10\n2,2,20\n",
        ",Unnamed: 0,id,age\n0,0,3,30\n1,1,1,10\n2,2,2,20\n",
        "Pupils, by age, in 2020\nid,age\n3,30\n1,10\n2,20\n",
        ",age\n3,30\n1,10\n2,20\n",
        "Pupils\n\nid;age\n3;30\n1;10\n2;20\n",
    ],
)
def test_row_numbers_are_not_taken_for_labels(write, text):
    edges = pd.DataFrame({"source": [1, 2], "target": [2, 3]})
    nodes = Network.from_edges(edges, nodes=write(text)).nodes
    assert nodes["age"].to_dict() == {"3": 30, "1": 10, "2": 20}


@pytest.mark.parametrize("name", ["", "index", "X"])
def test_row_numbers_that_could_be_the_labels(write, name):
    edges = pd.DataFrame({"source": [1, 2], "target": [2, 3]})
    with pytest.raises(ValueError, match="counts the rows"):
        Network.from_edges(edges, nodes=write(f"{name},id,age\n1,3,30\n2,1,10\n3,2,20\n"))


@pytest.mark.parametrize("text", ["Pupils\nname\na\nb\n", "name,age\na,1\nb,2\nFrom a survey,\n"])
def test_a_title_or_footnote_that_passes_for_a_node_is_reported(write, text):
    with pytest.warns(UserWarning, match="is read as a node with no listed pairs"):
        Network.from_edges(pd.DataFrame({"source": ["a"], "target": ["b"]}), nodes=write(text))


def test_long_cells_and_cells_of_several_lines(write):
    cells = ["1.5 2.5, " * 20_000 + "0", '12 "High" St,\nParis, France']
    text = pd.DataFrame({"node": ["a", "b"], "place": cells}).to_csv(index=False)
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    assert Network.from_edges(edges, nodes=write(text)).nodes["place"].tolist() == cells


def test_typographic_spellings_are_one_node(write):
    text = "source,target\nCôte d'Ivoire,a\nCôte\xa0d\u2019Ivoire,b\n"
    assert Network.from_edges(write(text)).n_nodes == 3


@pytest.mark.parametrize("codes", [("1.1", "1.10"), (10**17 + 1, 10**17 + 2), (10**20, 10**20 + 1)])
def test_codes_stay_apart(dyads, write, codes):
    table = dyads.assign(code=[*codes] * 7 + [codes[0]])
    for source in (table, write(table.to_csv(index=False))):
        network = Network.from_dyads(source)
        assert build_design("y ~ C(code)", network).terms[1:] == (f"C(code)[T.{codes[1]}]",)
    with pytest.raises(ValueError, match=r"as a number is the same as.*write C\(code\)"):
        build_design("y ~ code", network)


def test_a_number_typed_in_two_ways_is_one_where_it_can_be_no_code(write):
    pairs = write("source,target,y,x\na,b,2.5,1.5\na,c,2.50,1.50\nb,c,0.0,2\nc,d,1,4\n")
    network = Network.from_dyads(pairs, nodes=write("n,z\na,1.1\nb,1.10\nc,2\nd,3\n", "n.csv"))
    design = build_design("y ~ log2(x) + nodesum(z)", network)
    fitted = design.pairs.take(~np.isnan(design.pairs.outcome))
    assert fitted.outcome.tolist() == [2.5, 2.5, 0, 1]
    np.testing.assert_allclose(2 ** fitted.covariates[:, 1], [1.5, 1.5, 2, 4])
    np.testing.assert_allclose(fitted.covariates[:, 2], [2.2, 3.1, 3.1, 5])
    np.testing.assert_array_equal(design.new_pairs(pairs).covariates, fitted.covariates)
    assert np.nansum(build_design("I(y == '2.50') ~ 1", network).pairs.outcome) == 1
    assert len(build_design("y ~ C(x)", network).terms) == 4


@pytest.mark.parametrize(
    "text",
    [
        "Pupils, 2020\nname,z\na,1\nb,2\n",
        "Title:,Pupils\nYear:,2020\n\nname,z\na,red\nb,blue\n",
        ",Pupil,Result\n,name,z\n0,a,1\n1,b,2\n",
        "Pupils,\nname,z\na,\nb,\n",
    ],
)
def test_a_title_as_wide_as_a_node_table(write, text):
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    with pytest.warns(UserWarning, match="is read as the header"):
        nodes = Network.from_edges(edges, nodes=write(text)).nodes
    assert (list(nodes.index), list(nodes.columns)) == (["a", "b"], ["z"])


@pytest.mark.parametrize(
    "text",
    [
        "Pupils\n\nname,z\nc,green\na,red\nb,blue\n",
        "name,z\n\nc,green\n\na,red\n\nb,blue\n",
        "name,z\n\nc,red\na,red\nb,blue\n",
        *(f"name,z\nc,{cell}\na,1\nb,2\n" for cell in ("", "NA", "-", "3", "1e5")),
    ],
)
def test_an_isolated_first_node_is_not_a_header(write, text):
    warnings.filterwarnings("ignore", ".*no listed pairs")
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    assert list(Network.from_edges(edges, nodes=write(text)).labels) == ["c", "a", "b"]


def test_new_rows_under_a_title(dyads, write):
    design = build_design("y ~ x", Network.from_dyads(dyads))
    new = write("Pairs, to predict, 2020\nsource,target,x\na,b,7\n")
    assert design.new_pairs(new).covariates.tolist() == [[1, 7]]
