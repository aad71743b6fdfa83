import html
from pathlib import Path

import pandas as pd
import pytest
import requests
from pandas.testing import assert_frame_equal

from glnem_jax import datasets
from glnem_jax.data import build_design


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", refuse)


@pytest.mark.parametrize(
    ("load", "tidy"),
    [
        (datasets.load_trees, "trees/dyads.csv"),
        (datasets.load_banana, "banana/dyads.csv"),
        (lambda: datasets.load_banana(unrounded=True), "banana/dyads_unrounded.csv"),
        (datasets.load_protein, "protein/dyads.csv"),
    ],
)
def test_loaders_match_the_tidy_tables(load, tidy, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    network = load()
    dyads = pd.read_csv(real_data / tidy)
    nodes = pd.read_csv((real_data / tidy).with_name("nodes.csv"))
    assert_frame_equal(network.dyads[dyads.columns], dyads, check_dtype=False, rtol=1e-12)
    assert_frame_equal(network.nodes.reset_index(), nodes, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "layer", "kind", "shape"),
    [
        ("ir90s", None, "directed", (130, 130)),
        ("lazega", "advice", "directed", (71, 71)),
        ("lazega", "friendship", "directed", (71, 71)),
        ("lazega", "cowork", "undirected", (71, 71)),
        ("pollinators", None, "bipartite", (25, 79)),
    ],
)
def test_r_loaders_match_the_tidy_tables(name, layer, kind, shape, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    network = getattr(datasets, f"load_{name}")(*[layer] if layer else [])
    dyads, nodes = (pd.read_csv(real_data / name / f"{part}.csv") for part in ("dyads", "nodes"))
    if layer:
        dyads = dyads[dyads.pop("layer") == layer]
    if kind == "undirected":
        dyads = dyads[dyads["source"] < dyads["target"]]
    assert (network.layout.kind, network.layout.shape) == (kind, shape)
    assert_frame_equal(
        network.dyads[dyads.columns], dyads.reset_index(drop=True), check_dtype=False, rtol=1e-12
    )
    nodes = nodes.drop(columns="mode", errors="ignore")
    assert_frame_equal(network.nodes.reset_index()[nodes.columns], nodes, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "axis", "kind", "grid"),
    [
        ("coldwar", "time", "undirected", (8, 66, 66)),
        ("dutchcollege", "time", "directed", (7, 32, 32)),
        ("lazega", "layer", "directed", (3, 71, 71)),
    ],
)
def test_layered_loaders_match_the_tidy_tables(name, axis, kind, grid, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    network = getattr(datasets, f"load_{name}")(*["all"] if name == "lazega" else [])
    dyads, nodes = (pd.read_csv(real_data / name / f"{part}.csv") for part in ("dyads", "nodes"))
    assert (network.layout.kind, network.layout.grid, network.layers.name) == (kind, grid, axis)
    tables = [network.dyads[dyads.columns], dyads]
    ours, theirs = (table.set_index([axis, "source", "target"]).sort_index() for table in tables)
    assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-12)
    if name == "coldwar":
        nodes = pd.wide_to_long(nodes, ["gdp", "polity"], "node", "time", "_").reset_index()
    found = network.nodes.reset_index()[nodes.columns]
    assert_frame_equal(found, nodes, check_dtype=False, rtol=1e-12)


def test_leukemia_matches_the_tidy_table(real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    tidy = pd.read_csv(real_data / "leukemia/expression.csv", index_col="patient")
    assert_frame_equal(datasets.load_leukemia(), tidy)


def test_an_unknown_layer_lists_the_layers():
    with pytest.raises(ValueError, match="advice, friendship, cowork"):
        datasets.load_lazega("gossip")


def test_altered_pickle_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(tmp_path))
    monkeypatch.setattr("joblib.load", pytest.fail)
    (tmp_path / "banana/source").mkdir(parents=True)
    (tmp_path / "banana/source/banana.npy").write_text("altered")
    with pytest.raises(OSError, match=r"missing or altered.*GLNEM_DATA"):
        datasets.load_banana()


def test_a_download_with_the_wrong_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(tmp_path))

    def download(url, file, pooch):
        Path(file).write_text("altered")

    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: download)
    with pytest.raises(OSError, match="missing or altered") as caught:
        datasets.load_banana()
    assert "hash" in str(caught.value.__cause__)


def test_les_miserables():
    network = datasets.load_les_miserables()
    outcome = build_design("weight ~ 1", network).pairs.outcome
    assert (network.n_nodes, (outcome > 0).sum(), outcome.sum()) == (77, 254, 820)


@pytest.mark.parametrize("name", ["polblogs", "facebook_pages"])
def test_large_loaders_match_the_tidy_tables(name, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    network = getattr(datasets, f"load_{name}")()
    labels = {"source": str, "target": str, "node": str}
    dyads, nodes = (
        pd.read_csv(real_data / name / f"{part}.csv", dtype=labels) for part in ("dyads", "nodes")
    )
    assert_frame_equal(network.dyads[dyads.columns], dyads, check_dtype=False)
    nodes = nodes.map(html.unescape)  # The tidy table leaves GML's escape in one address.
    assert_frame_equal(network.nodes.reset_index(), nodes, check_dtype=False)
