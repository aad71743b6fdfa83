"""From pair tables and graphs to a `Listing`."""

import itertools
import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .columns import read_columns
from .files import is_graphml, read_graph
from .labels import collect_labels, distinct_labels, locate_ends, read_labels
from .layers import Name, find_column, locate_layers, read_layers
from .layout import Kind, Layout, choose_kind
from .listing import Listing, Repeats, Unlisted, make_listing
from .nodes import NodesLike, arrange, read_nodes, stack, warn_of_notes
from .tables import Table, TableLike, read_table


def end_columns(table: Table, source: str, target: str) -> list[str]:
    """The two columns that hold the labels of each pair."""
    advice = "Name the two columns of node labels with source= and target=."
    columns = [table.find(source, advice), table.find(target, advice)]
    if columns[0] == columns[1]:
        raise ValueError(f"source= and target= both name the column {columns[0]!r}. {advice}")
    return columns


def impossible_keys(
    impossible: Any,
    labels: pd.Index,
    layout: Layout,
    source: str = "source",
    target: str = "target",
) -> np.ndarray:
    """The keys of the pairs in a table, or in a collection of ``(label, label)``.

    They are impossible in every layer, unless the table has a column of layers.
    """
    if impossible is None:
        impossible = []
    if not isinstance(impossible, str | os.PathLike) and not hasattr(impossible, "columns"):
        pairs = list(impossible)
        if any(not isinstance(p, tuple | list | np.ndarray) or len(p) != 2 for p in pairs):
            raise TypeError("impossible= takes a table of pairs, or a list like [('a', 'b')].")
        impossible = pd.DataFrame([tuple(pair) for pair in pairs], columns=[source, target])
    table = read_table(impossible, "the impossible pairs", (source, target))
    ends = [read_labels(table, column) for column in end_columns(table, source, target)]
    first, second = locate_ends(ends, labels, layout, table.name, "the network")
    if layout.layers is not None and (column := find_column(table, layout.layers)):
        return layout.keys(first, second, locate_layers(table, column, layout.layers))
    return layout.in_every_layer(layout.keys(first, second))


def from_table(
    pairs: TableLike,
    *,
    kind: Kind,
    source: str,
    target: str,
    nodes: NodesLike,
    unlisted: Unlisted,
    impossible: Any,
    self_pairs: bool,
    confirmed: bool = False,
    axis: tuple[Name, str] | None = None,
    repeats: Repeats = "merge",
) -> Listing:
    """Read a dyad table or an edge list."""
    if repeats not in (None, "count", "merge"):
        raise ValueError(f"repeats= must be 'count' or 'merge', not {repeats!r}.")
    if is_graphml(pairs):
        if nodes is not None or axis is not None:
            raise ValueError("A GraphML file has its own nodes and takes no layers or times.")
        listing = from_graph(
            pairs,
            directed=kind == "directed" or None,
            bipartite=kind == "bipartite",
            impossible=impossible,
            self_pairs=self_pairs,
            unlisted=unlisted,
            repeats=repeats,
        )
        return replace(listing, confirmed=confirmed)
    role = "the edge list" if unlisted == "zero" else "the dyad table"
    table = read_table(pairs, role, (source, target))
    columns = end_columns(table, source, target)
    ends = [read_labels(table, column) for column in columns]
    groups = [ends[:1], ends[1:]] if kind == "bipartite" else [ends]
    layers = layer = None
    if axis is not None:
        columns.append(_layer_column(table, *axis, columns))
        layers = read_layers(table, axis[0], columns[-1])
        layer = locate_layers(table, columns[-1], layers)
    known = [[x for end in group for x in end.categories] for group in groups]
    given, labels = read_nodes(nodes, known, layers), []
    for group, part in zip(groups, given, strict=True):
        labels.append(collect_labels(*group) if part is None else part.nodes)
    layout = Layout.of(kind, labels, self_pairs, layers)
    frame, present = arrange(given, labels, layout)
    advice = "The node table needs a header row, then every node, labelled in its first column."
    first, second = locate_ends(ends, frame.index, layout, table.name, "the node table", advice)
    for part, listed in zip(given, known, strict=True):
        if part is not None:
            warn_of_notes(part, listed)
    return make_listing(
        layout,
        frame,
        first,
        second,
        table.without(columns),
        unlisted=unlisted,
        impossible=impossible_keys(impossible, frame.index, layout, source, target),
        confirmed=confirmed,
        layer=layer,
        present=present,
        end_names=tuple(columns[:2]),
        repeats=repeats,
    )


def _layer_column(table: Table, name: Name, column: str, ends: list[str]) -> str:
    if not isinstance(column, str):
        raise TypeError(f"{name}= must be the name of a column, not {column!r}.")
    column = table.find(column, f"Name the column of {name}s with {name}=.")
    if column in ends:
        raise ValueError(f"{name}= names the column {column!r}, which holds node labels.")
    if column != name and name in table.frame.columns:
        raise ValueError(
            f"Results call the column {column!r} {name!r}, but {table.name} has another column of "
            "that name. Rename it."
        )
    return column


def from_graph(
    graph: Any,
    *,
    directed: bool | None,
    bipartite: bool,
    impossible: Any,
    self_pairs: bool,
    unlisted: Unlisted = "zero",
    repeats: Repeats = None,
) -> Listing:
    """Read a NetworkX graph or a GraphML file, with its node and edge attributes."""
    if isinstance(graph, str | os.PathLike):
        graph = read_graph(graph)
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"Expected a NetworkX graph, but got {type(graph).__name__}.")
    if directed is None:
        directed = graph.is_directed() and not bipartite
    kind = choose_kind(directed, bipartite, self_pairs)
    if not bipartite:
        _require_direction(graph, directed)
    # GraphML leaves out a value that is its attribute's default.
    on_nodes, on_edges = (graph.graph.get(f"{part}_default", {}) for part in ("node", "edge"))
    edges = [(u, v, on_edges | dict(data)) for u, v, data in graph.edges(data=True)]
    for u, v, _ in edges if graph.is_multigraph() and repeats is None else ():
        if graph.number_of_edges(u, v) > 1:
            raise ValueError(
                f"The pair {(u, v)} has {graph.number_of_edges(u, v)} parallel edges. "
                "Combine them into one edge, with their number or their sum as an attribute."
            )
    groups = _two_groups(graph) if bipartite else [list(graph)]
    layout = Layout.of(kind, groups, self_pairs)
    labels = stack([pd.DataFrame(index=distinct_labels(g, "the graph")) for g in groups]).index
    position = {node: k for k, node in enumerate(node for group in groups for node in group)}
    ends = np.array([(position[u], position[v]) for u, v, _ in edges], dtype=int).reshape(-1, 2)
    if bipartite:
        ends = ends if graph.is_directed() else np.sort(ends)
        if (astray := ((ends >= layout.first_column) != [False, True]).any(1)).any():
            raise ValueError(
                f"The edge {edges[astray.argmax()][:2]} does not lead from a node whose attribute "
                "'bipartite' is 0 to one where it is 1. Correct it, or leave out bipartite=True."
            )
    records = [on_nodes | dict(graph.nodes[node]) for node in position]
    listing = make_listing(
        layout,
        read_columns(_attributes(records)).set_axis(labels),
        ends[:, 0],
        ends[:, 1],
        _attributes([data for _, _, data in edges]),
        unlisted=unlisted,
        impossible=impossible_keys(impossible, labels, layout),
        repeats="count" if repeats == "count" else "merge",
    )
    names, keys = {name for _, _, data in edges for name in data}, layout.keys(*ends.T)
    kept = itertools.compress(zip(edges, keys, strict=True), listing.rows_of(keys) >= 0)
    unset = {str(name): key for (_, _, data), key in kept for name in names - data.keys()}
    return replace(listing, unset=unset if unlisted == "zero" and repeats != "count" else {})


def _require_direction(graph: Any, directed: bool) -> None:
    if directed and not graph.is_directed():
        raise ValueError("The graph's edges have no direction. Leave out directed=True.")
    if graph.is_directed() and not directed:
        one_way = next((edge for edge in graph.edges() if not graph.has_edge(*edge[::-1])), None)
        example = f", and the edge {one_way} has no reverse" if one_way else ""
        raise ValueError(
            f"The graph is directed{example}. Pass directed=True, or symmetrise it with "
            "graph.to_undirected()."
        )


def _two_groups(graph: Any) -> list[list[Any]]:
    """The nodes of each side, by NetworkX's convention."""
    sides = dict(graph.nodes(data="bipartite"))
    for node, side in sides.items():
        if side not in (0, 1):
            raise ValueError(
                "Each node of a bipartite graph needs the attribute 'bipartite', 0 for a source "
                f"and 1 for a target, but the node {node!r} has {side!r}."
            )
    return [[node for node in sides if sides[node] == side] for side in (0, 1)]


def _attributes(records: list[dict[Any, Any]]) -> Table:
    # Positions and other containers cannot be cells; they are kept as their text.
    cells = [
        {str(name): v if pd.api.types.is_scalar(v) else str(v) for name, v in record.items()}
        for record in records
    ]
    return Table(pd.DataFrame(cells, index=range(len(cells))), "the graph")
