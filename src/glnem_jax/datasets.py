"""Example networks, and one table of groups.

All but Les Misérables belong to others and are not shipped with this package. Their source files
are downloaded on first use from fixed commits of public repositories, and checked against their
SHA-256 hashes. The collectors may have terms of their own.

- trees, banana and protein: https://github.com/joshloyal/glnem (MIT licence)
- ir90s, lazega, coldwar and dutchcollege: https://github.com/pdhoff/amen (GPL-3)
- pollinators: https://github.com/cran/bipartite (GPL)
- leukemia: https://github.com/duvenaud/warped-mixtures (no licence stated)
- polblogs: https://github.com/p-wolfe/network-histogram-code (links; GPL-2) and
  https://github.com/shivanker/prefuse-polblogs (labels; no licence stated)
- facebook_pages: https://github.com/benedekrozemberczki/MUSAE (GPL-3)

They are kept in the user's cache folder, or in the folder that the environment variable
``GLNEM_DATA`` names, as ``<set>/source/<file>``.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .data import Network

# Each loader imports what only it needs, as together they would add half a second to every fit.

__all__ = [
    "load_banana",
    "load_coldwar",
    "load_dutchcollege",
    "load_facebook_pages",
    "load_ir90s",
    "load_lazega",
    "load_les_miserables",
    "load_leukemia",
    "load_polblogs",
    "load_pollinators",
    "load_protein",
    "load_trees",
]

_HOST = "https://raw.githubusercontent.com/"
_GLNEM = "joshloyal/glnem/f591207ebcd196a1b50ef5ade958b7e30e25dc09/glnem/datasets/raw_data/"
_AMEN = "pdhoff/amen/aa6ca84d0452bddda093e7c12f3f6d9374d9aff8/data/"
_MUSAE = "benedekrozemberczki/MUSAE/5f901232957b6c9985d750aac48cda39a4b24285/input/"
# By data set, or by file where a set's files are in different folders.
_UPSTREAM_FOLDERS = {
    "polblogs.txt": "p-wolfe/network-histogram-code/7a695b7d21d4c8d747ba9aa194219764fbbcbf6e/",
    "polblogs.gml": "shivanker/prefuse-polblogs/66339df3e86715adfd5a02ec2b67de11860d3d95/",
    "facebook_edges.csv": _MUSAE + "edges/",
    "facebook_target.csv": _MUSAE + "target/",
    "banana": _GLNEM + "BACI_HS17_V202301/",
    "trees": _GLNEM + "tree_parasite/",
    "protein": _GLNEM,
    "ir90s": _AMEN,
    "lazega": _AMEN,
    "coldwar": _AMEN,
    "dutchcollege": _AMEN,
    "leukemia": "duvenaud/warped-mixtures/ddcd793562587b8a26fe7f9bdfb59eb9e50ae6d4/data/",
    "pollinators": "cran/bipartite/47a85dab943bcda4cb97b86ef42d124b5a0e9cd9/data/",
}
_SHA256 = {
    "polblogs.gml": "d00a32c459ed71caa17166fb022d848ab0575ab208e433265db1eb3576777b40",
    "polblogs.txt": "d2ab37dd07eb26517c5e3b4bcd9c69842ccdfc669024fabbeb3ba9f2987fac19",
    "facebook_edges.csv": "7c50d8f02a75cc0829577814a1fc14535164daa38d79c3612340c9e9cdbd4022",
    "facebook_target.csv": "7bd96eafea3c2ca40f44bfa9e73642194696c21e38c7b29ed409c32ad14075cd",
    "banana.npy": "46cb5dff1b676117173e0352ba9a554f14a1409f78c2bbb53515cafad216e504",
    "banana_diag.npy": "7c8a328fa4b4cfda8f2211cc42b12228c7f56fe6be4069511990d14a233f54a2",
    "countries_banana.csv": "0e81d9d152c8c18c46aeb555afd0e71a2a2278bc23e02e1e1c3d3fb8e3f2ef72",
    "tree_adj.npy": "d96368c74cdbe07a46966daf5b11bc050f82f4aa9357891b653f32ae848ef607",
    "taxonomic_distance.csv": "d1aecd6efd54b0d72ca535f0db42e70d50a944a73682fbee35f045b3a07ab35a",
    "geographic_distance.csv": "b7d7405be70c64fb8ba84bdc7a2965452a20bd9120629e5678c43ece316cebe4",
    "genetic_distances_ordered.csv": (
        "b283558d57ea7c92a147e6ae8a566651b6e37fb749664e8531fad82eb3e854c9"
    ),
    "ecoli.dat": "23274c2146bfd9417e94448ae05794cec63656cf6fa4fbbff0e9ba480f3d1988",
    "IR90s.RData": "200d8901b8d74b83a564f940b701198684c7d723adaf2d3bc9d5557d61e23910",
    "lazegalaw.RData": "8803b3b9015ff3b8fe2611012f85fa2a143de8faecaedb3485ba0246049acb45",
    "coldwar.RData": "d9844459cd398f03bd9e07c76646dfc72f9c568552577c1706389a59a55825fe",
    "dutchcollege.RData": "beb2bce0f115d9df4163b67065db02bb821c608d3b8829de5841bfff136bac12",
    "yeoh-2002-v2_database.txt": "c9a00005e6d4a5d602f4a471dcbdde89d6b8e28a127299202f29ded4da51428a",
    "memmott1999.rda": "d7e3b13e1fded69c999d5c9978878c1ec464810adf4bedc5bbe83134cf74a89e",
}


def load_trees() -> Network:
    """Fungal parasites shared by 51 tree species: counts on 1,275 pairs, 46% of them zero.

    The outcome is ``shared_parasites``. The covariates are three distances between species:
    ``taxonomic``, ``geographic`` and ``log_genetic``.

    Notes
    -----
    Collected by Vacher, Piou and Desprez-Loustau (2008), PLoS ONE 3(3):e1740.

    The 21 pairs of oaks (``QUER...``) have a genetic distance of 39941, where no other pair is
    above 650. It is very likely a date that a spreadsheet turned into a number. It is left as
    published (``log_genetic`` 10.595), and has great leverage on that coefficient.
    """
    taxonomic = pd.read_csv(_fetch("trees", "taxonomic_distance.csv"), sep=";")
    geographic = pd.read_csv(_fetch("trees", "geographic_distance.csv"), sep=";")
    genetic = pd.read_csv(_fetch("trees", "genetic_distances_ordered.csv"), index_col=0)
    dyads = _upper_triangles(
        taxonomic.index.to_numpy(),
        shared_parasites=np.loadtxt(_fetch("trees", "tree_adj.npy")).astype(int),
        taxonomic=taxonomic.to_numpy(),
        geographic=geographic.to_numpy(),
        log_genetic=genetic.to_numpy(),
    )
    dyads["log_genetic"] = np.log(dyads["log_genetic"])
    return Network.from_dyads(dyads, nodes=pd.DataFrame({"node": taxonomic.index}))


def load_banana(unrounded: bool = False) -> Network:
    """Banana trade in 2018 among the 75 countries that traded most, in thousands of US dollars.

    The outcome is ``trade``. The dyad covariates are ``log_distance``, ``log_gdp_sum``,
    ``common_language``, ``border`` and ``trade_agreement``; the node covariate is ``log_gdp``.

    Parameters
    ----------
    unrounded : bool
        False gives the values of the published analysis. True gives them before they were cut to
        whole numbers, with unknown covariates missing, which calls for ``missing="drop"``.

    Notes
    -----
    From CEPII's BACI database, HS17, version 202301 (Gaulier and Zignago 2010, CEPII working
    paper 2010-23), as prepared by Loyal and Chen (2023), arXiv:2309.11654.

    Use it to compare methods, and not to draw conclusions about trade:

    - The published values are truncated to integers, logarithms included. ``log_distance`` has
      only seven values, and 70% of pairs are zero, against 63% before truncation.
    - No covariate is known for the 219 pairs with DEU, VNM or PAK. The published values put 0
      there (and only the partner's share of ``log_gdp_sum``), so Germany borders on no country.
    - Some large flows, such as those from Guatemala and Costa Rica to the USA, are nearly absent.
      Each pair seems to hold only one direction of trade; this has not been checked against BACI.
    """
    # These two are pickles, which is acceptable only because _fetch has verified every byte.
    import joblib

    published = joblib.load(_fetch("banana", "banana.npy"))
    exact = joblib.load(_fetch("banana", "banana_diag.npy"))
    countries = np.loadtxt(_fetch("banana", "countries_banana.csv"), dtype=str, skiprows=1)
    top = np.argsort(-published[0].sum(axis=1), kind="stable")[:75]
    exact = np.where(exact == -1, np.nan, exact)
    names = ("trade", "log_distance", "log_gdp_sum", "common_language", "border", "trade_agreement")
    matrices = (exact if unrounded else published)[:, top][:, :, top]
    nodes = pd.DataFrame({"node": countries[top], "log_gdp": exact[2].diagonal()[top] / 2})
    dyads = _upper_triangles(countries[top], **dict(zip(names, matrices, strict=True)))
    return Network.from_dyads(dyads, nodes=nodes)


def load_protein() -> Network:
    """Interactions among 230 proteins of *E. coli*: 695 edges, with the outcome ``interaction``.

    Notes
    -----
    Collected by Butland et al. (2005), Nature 433:531-537. This is the largest connected component
    of their 270 proteins. The source has no names, so ``p001`` stands for its first row.
    """
    from scipy.sparse.csgraph import connected_components

    adjacency = np.loadtxt(_fetch("protein", "ecoli.dat"), dtype=int)
    _, component = connected_components(adjacency, directed=False)
    keep = np.flatnonzero(component == np.bincount(component).argmax())
    labels = np.array([f"p{row + 1:03}" for row in keep])
    dyads = _upper_triangles(labels, interaction=adjacency[np.ix_(keep, keep)])
    return Network.from_edges(dyads[dyads["interaction"] > 0], nodes=pd.DataFrame({"node": labels}))


def load_ir90s() -> Network:
    """Exports and conflicts among 130 countries in the 1990s: directed, with 16,770 pairs.

    The outcomes are ``exports`` (billions of dollars, rounded to 0.01; 66% zero) and ``conflicts``
    (a count). The dyad covariates are ``distance`` (thousands of km), ``shared_igos`` and
    ``polity_int``. The node covariates are ``pop`` (millions), ``gdp`` (billions of dollars) and
    ``polity``.

    Notes
    -----
    Compiled by Michael Ward, as credited by the R package amen.

    The labels are not ISO codes: AUL is Australia and AUS is Austria. The distance between CON and
    DRC is 0, so ``log(distance)`` calls for ``missing="drop"``.
    """
    data = _read_r("ir90s", "IR90s.RData")
    values, nodes = data["dyadvars"], data["nodevars"].to_pandas()
    labels, _, names = (values[axis].to_numpy() for axis in values.dims)
    rows, columns = np.nonzero(~np.eye(len(labels), dtype=bool))
    cells = dict(zip(names, values.to_numpy()[rows, columns].T, strict=True))
    dyads = pd.DataFrame({"source": labels[rows], "target": labels[columns], **cells})
    return Network.from_dyads(dyads, nodes=nodes.rename_axis("node"), directed=True)


def load_lazega(layer: str = "advice") -> Network:
    """Ties among the 71 lawyers of one firm, with the binary outcome ``tie``.

    The node covariates are ``status`` (1 partner, 2 associate), ``female``, ``office`` (1 Boston,
    2 Hartford, 3 Providence), ``seniority`` and ``age`` (years), ``practice`` (1 litigation,
    2 corporate) and ``school`` (1 Harvard or Yale, 2 UConn, 3 other).

    Parameters
    ----------
    layer : {"advice", "friendship", "cowork", "all"}
        The first two are directed, with 609 and 854 ties. Co-work is the same in both directions,
        so it is an undirected network, of 378 edges. ``"all"`` gives a directed network of three
        layers, in which each co-work tie therefore counts twice.

    Notes
    -----
    Collected by Lazega (2001), *The Collegial Phenomenon*, Oxford University Press. The source has
    no names, so ``L01`` stands for its first row.
    """
    layers = ["advice", "friendship", "cowork"]
    if layer not in (*layers, "all"):
        raise ValueError(
            f"There is no layer {layer!r}. The layers are: {', '.join(layers)}; or 'all'."
        )
    data = _read_r("lazega", "lazegalaw.RData")
    nodes = _numbered("L", data["X"])
    labels, axis = nodes.index.to_numpy(), data["Y"].dims[2]
    edges = {name: _ties(labels, "tie", data["Y"].sel({axis: name})) for name in layers}
    if layer != "all":
        return Network.from_edges(edges[layer], nodes=nodes, directed=layer != "cowork")
    table = _stacked(edges, "layer").astype({"layer": pd.CategoricalDtype(layers)})
    return Network.from_edges(table, nodes=nodes, directed=True, layer="layer")


def load_coldwar() -> Network:
    """Military relations among 66 countries, every fifth year from 1950 to 1985: undirected.

    The outcome ``relation`` runs from -5 to 2: conflict is negative and cooperation positive.
    ``np.sign(relation)`` in a formula gives the three categories conflict (-1), neither (0) and
    cooperation (1). The dyad covariate is ``distance`` (thousands of km). The node covariates,
    ``gdp`` (dollars) and ``polity``, change over time.

    Notes
    -----
    Compiled by Xun Cao, as credited by the R package amen.

    Only 297 of the 17,160 outcomes are not zero; 24 are below -1 and 5 are above 1. The labels are
    not ISO codes: AUL is Australia and AUS is Austria.
    """
    data = _read_r("coldwar", "coldwar.RData")
    labels, _, years = (data["cc"][axis].to_numpy() for axis in data["cc"].dims)
    relation, distance, gdp, polity = (
        data[name].to_numpy() for name in ("cc", "distance", "gdp", "polity")
    )
    dyads, nodes = {}, {}
    for k, year in enumerate(map(int, years)):
        dyads[year] = _upper_triangles(labels, relation=relation[..., k], distance=distance)
        nodes[year] = pd.DataFrame({"node": labels, "gdp": gdp[:, k], "polity": polity[:, k]})
    table = _stacked(dyads, "time").astype({"relation": int})
    return Network.from_dyads(table, nodes=_stacked(nodes, "time"), time="time")


def load_dutchcollege() -> Network:
    """How 32 students rated each other at 7 times: directed, with the ordinal outcome ``rating``.

    The ratings are -1 troubled, 0 don't know, 1 neutral, 2 friendly, 3 friendship and 4 best
    friends. The node covariates are ``male``, ``smoker`` and ``program``.

    Notes
    -----
    Collected by van de Bunt, van Duijn and Snijders (1999), Computational and Mathematical
    Organization Theory 5:167-192. The source has no names, so ``S01`` stands for its first row.

    Times 1 to 4 are three weeks apart, and later ones six. Time 1 has only 10 ratings that are not
    0. At each later time 2 to 8 students rate everyone 0, which is probably non-response.
    """
    data = _read_r("dutchcollege", "dutchcollege.RData")
    nodes, waves = _numbered("S", data["X"]), np.moveaxis(data["Y"], 2, 0)
    edges = {k + 1: _ties(nodes.index.to_numpy(), "rating", wave) for k, wave in enumerate(waves)}
    return Network.from_edges(_stacked(edges, "time"), nodes=nodes, directed=True, time="time")


def load_pollinators() -> Network:
    """Visits to 25 plants (the sources) by 79 kinds of insect: bipartite, with counts ``visits``.

    There were 2,183 visits, on 299 of the 1,975 pairs.

    Notes
    -----
    Collected in a meadow near Bristol in July 1997 by Memmott (1999), Ecology Letters 2:276-280.
    """
    visits = _read_r("pollinators", "memmott1999.rda")
    plants, visitors = (visits[axis].to_numpy() for axis in visits.dims)
    nodes = pd.DataFrame({"node": plants}), pd.DataFrame({"node": visitors})
    edges = _edges(plants, visitors, "visits", visits.to_numpy())
    return Network.from_edges(edges, nodes=nodes, bipartite=True)


def load_les_miserables() -> Network:
    """Co-appearances of 77 characters in *Les Misérables*: 254 edges, with the count ``weight``.

    Notes
    -----
    Compiled by Knuth (1993), *The Stanford GraphBase*. NetworkX ships it, so nothing is downloaded.
    """
    import networkx as nx

    return Network.from_networkx(nx.les_miserables_graph())


def load_polblogs() -> Network:
    """Links among 1,222 US political blogs in 2004: 16,714 edges, with the outcome ``link``.

    The node columns are ``blog``, its address, and ``leaning``, liberal or conservative.

    Notes
    -----
    Collected and labelled by Adamic and Glance (2005), "The political blogosphere and the 2004
    U.S. election". Direction, repeats and self links are dropped, and this is the largest
    connected component of their 1,490 blogs.
    """
    import networkx as nx

    graph = nx.read_edgelist(_fetch("polblogs", "polblogs.txt"), nodetype=int)
    kept = sorted(max(nx.connected_components(graph), key=len))
    edges = np.array([edge for edge in graph.subgraph(kept).edges if edge[0] != edge[1]])
    # The file repeats some edges, which the parser allows only in a multigraph.
    text = Path(_fetch("polblogs", "polblogs.gml")).read_text("utf-8")
    records = nx.parse_gml(text.replace("directed 1", "directed 1 multigraph 1"), "id").nodes
    nodes = {
        "node": kept,
        "blog": [records[node]["label"] for node in kept],
        "leaning": [("liberal", "conservative")[records[node]["value"]] for node in kept],
    }
    return _links(edges, pd.DataFrame(nodes))


def load_facebook_pages() -> Network:
    """Mutual likes among 22,470 verified Facebook pages: 170,823 edges, with the outcome ``link``.

    The node column ``page_type`` is company, government, politician or tvshow.

    Notes
    -----
    From Rozemberczki, Allen and Sarkar (2021), "Multi-scale attributed node embedding", Journal
    of Complex Networks 9(2). The source's 179 self links are dropped.
    """
    edges = pd.read_csv(_fetch("facebook_pages", "facebook_edges.csv")).to_numpy()
    nodes = pd.read_csv(_fetch("facebook_pages", "facebook_target.csv"))[["id", "page_type"]]
    return _links(edges[edges[:, 0] != edges[:, 1]], nodes.rename(columns={"id": "node"}))


def _links(edges: np.ndarray, nodes: pd.DataFrame) -> Network:
    table = pd.DataFrame(edges, columns=["source", "target"]).assign(link=1)
    return Network.from_edges(table, nodes=nodes)


def load_leukemia() -> pd.DataFrame:
    """Gene expression in 248 children with acute lymphoblastic leukemia, indexed by ``patient``.

    The column ``group`` is the subtype: BCR (15 patients), E2A (27), Hyperdip50 (64), MLL (20),
    T (43) or TEL (79). The other 300 columns are the probe sets whose rank within a patient varies
    most between patients, the most variable first, with their values untransformed.

    Notes
    -----
    Collected by Yeoh et al. (2002), Cancer Cell 1:133-143, and cut to 2,526 probe sets by de Souto
    et al. (2008), BMC Bioinformatics 9:497. The study's 79 patients of no subtype are absent.

    The values are clipped to the range 10 to 16,000, and 54% of them are exactly 10. They are far
    from Gaussian, even after a logarithm.
    """
    path = _fetch("leukemia", "yeoh-2002-v2_database.txt")
    table = pd.read_csv(path, sep="\t", header=[0, 1], index_col=0).T.astype(float)
    patients, groups = (table.index.get_level_values(level) for level in (0, 1))
    spread = table.rank(axis=1).var().to_numpy()
    table = table.iloc[:, np.argsort(-spread, kind="stable")[:300]]
    table = table.set_axis(patients.rename("patient")).rename_axis(columns=None)
    table.insert(0, "group", [group.split("-")[0].replace(">", "") for group in groups])
    return table


def _upper_triangles(labels: np.ndarray, **matrices: np.ndarray) -> pd.DataFrame:
    rows, columns = np.triu_indices(len(labels), k=1)
    values = {name: matrix[rows, columns] for name, matrix in matrices.items()}
    return pd.DataFrame({"source": labels[rows], "target": labels[columns], **values})


def _edges(sources: np.ndarray, targets: np.ndarray, name: str, counts: np.ndarray) -> pd.DataFrame:
    rows, columns = counts.nonzero()
    values = counts[rows, columns].astype(int)
    return pd.DataFrame({"source": sources[rows], "target": targets[columns], name: values})


def _ties(labels: np.ndarray, name: str, matrix: Any) -> pd.DataFrame:
    """The edges of a square matrix whose diagonal means nothing."""
    return _edges(labels, labels, name, np.where(np.eye(len(labels)), 0, matrix))


def _numbered(prefix: str, covariates: Any) -> pd.DataFrame:
    """The whole-number covariates of nodes that have no names."""
    labels = [f"{prefix}{row + 1:02}" for row in range(len(covariates))]
    return covariates.to_pandas().astype(int).set_axis(pd.Index(labels, name="node"))


def _stacked(tables: dict[Any, pd.DataFrame], column: str) -> pd.DataFrame:
    return pd.concat([t.assign(**{column: k}) for k, t in tables.items()], ignore_index=True)


def _read_r(dataset: str, name: str) -> Any:
    """The one object in an R data file. Arrays with names come as xarray's."""
    import rdata

    (found,) = rdata.read_rda(_fetch(dataset, name), default_encoding="utf-8").values()
    return found


def _fetch(dataset: str, name: str) -> str:
    """The path of a source file whose hash is right, downloading it if need be."""
    with warnings.catch_warnings():
        # In a notebook without widgets, importing pooch warns about a bar that is never used.
        warnings.filterwarnings("ignore", "IProgress not found")
        import pooch

    cache = Path(os.environ.get("GLNEM_DATA") or pooch.os_cache("glnem_jax")).expanduser()
    folder = cache / dataset / "source"
    url = _HOST + _UPSTREAM_FOLDERS[name if name in _UPSTREAM_FOLDERS else dataset] + name
    try:
        return pooch.retrieve(url, f"sha256:{_SHA256[name]}", fname=name, path=folder)
    except (OSError, ValueError) as error:  # pooch raises the second for a wrong hash.
        raise OSError(
            f"{folder / name} is missing or altered, and could not be downloaded. Save {url} "
            "there, or set GLNEM_DATA to a folder that has it. load_les_miserables() needs no "
            "download."
        ) from error
