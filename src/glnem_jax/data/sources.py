"""From pair tables, node tables and graphs to a `Listing`."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from .columns import read_columns
from .labels import collect_labels, distinct_labels, locate, read_labels, text_cells
from .listing import Listing, Unlisted, make_listing, pair_keys
from .messages import LOOKS_DIRECTED
from .tables import Table, TableLike, read_table

_TOTALS = ("total", "totals", "grand total", "sum")


def read_nodes(nodes: TableLike) -> tuple[Table, pd.Index]:
    """A node table, and the labels in its first column."""
    table = read_table(nodes, "the node table")
    first, *others = table.frame.columns
    labels = distinct_labels(
        read_labels(table, first), f"the first column of {table.name}, which must hold the labels"
    )
    numbering = list(labels) in (
        [str(start + row) for row in range(len(labels))] for start in (0, 1)
    )
    if first == "" and others and numbering:
        second = text_cells(table.frame[others[0]])
        if len(second.categories) == len(labels) and list(second) != list(labels):
            raise ValueError(
                f"The first column of {table.name} has no name and counts the rows. If it holds "
                f"the node labels, name it. If column {others[0]!r} does, delete the first."
            )
    return table, labels


def node_frame(nodes: TableLike) -> pd.DataFrame:
    """A node table's covariates, indexed by label."""
    table, labels = read_nodes(nodes)
    return read_columns(table.without(table.frame.columns[:1])).set_axis(labels)


def end_columns(table: Table, source: str, target: str) -> list[str]:
    """The two columns that hold the labels of each pair."""
    advice = "Name the two columns of node labels with source= and target=."
    columns = [table.find(source, advice), table.find(target, advice)]
    if columns[0] == columns[1]:
        raise ValueError(f"source= and target= both name the column {columns[0]!r}. {advice}")
    return columns


def impossible_keys(
    impossible: Any, labels: pd.Index, source: str = "source", target: str = "target"
) -> np.ndarray:
    """The keys of the pairs in a table, or in a collection of ``(label, label)``."""
    if impossible is None:
        impossible = []
    if not isinstance(impossible, str | os.PathLike) and not hasattr(impossible, "columns"):
        pairs = list(impossible)
        if any(not isinstance(p, tuple | list | np.ndarray) or len(p) != 2 for p in pairs):
            raise TypeError("impossible= takes a table of pairs, or a list like [('a', 'b')].")
        impossible = pd.DataFrame([tuple(pair) for pair in pairs], columns=[source, target])
    table = read_table(impossible, "the impossible pairs")
    first, second = (
        locate(read_labels(table, column), labels, table.name, "the network")
        for column in end_columns(table, source, target)
    )
    return pair_keys(first, second, len(labels))


def from_table(
    pairs: TableLike,
    *,
    source: str,
    target: str,
    nodes: TableLike | None,
    unlisted: Unlisted,
    impossible: Any,
    self_pairs: bool,
    confirmed: bool = False,
) -> Listing:
    """Read a dyad table or an edge list."""
    table = read_table(pairs, "the edge list" if unlisted == "zero" else "the dyad table")
    columns = end_columns(table, source, target)
    ends = [read_labels(table, column) for column in columns]
    frame = pd.DataFrame(index=collect_labels(*ends)) if nodes is None else node_frame(nodes)
    advice = "The node table needs a header row, then every node, labelled in its first column."
    first, second = (locate(end, frame.index, table.name, "the node table", advice) for end in ends)
    last = len(frame) - 1
    if last > 0 and frame.index[last].casefold() in _TOTALS and last not in np.r_[first, second]:
        warnings.warn(
            f"The node table's last row, {frame.index[last]!r}, is read as a node with no listed "
            "pairs. If it is a total, delete it; if it is a node, move it up.",
            stacklevel=3,
        )
    return make_listing(
        frame,
        first,
        second,
        table.without(columns),
        unlisted=unlisted,
        impossible=impossible_keys(impossible, frame.index, source, target),
        self_pairs=self_pairs,
        confirmed=confirmed,
    )


def from_graph(graph: Any, *, impossible: Any, self_pairs: bool) -> Listing:
    """Read a NetworkX graph with its node and edge attributes."""
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"Expected a NetworkX graph, but got {type(graph).__name__}.")
    if graph.is_directed():
        one_way = next((edge for edge in graph.edges() if not graph.has_edge(*edge[::-1])), None)
        example = f"The edge {one_way} has no reverse. " if one_way else ""
        raise ValueError(f"{example}{LOOKS_DIRECTED} To symmetrise, pass graph.to_undirected().")
    edges = list(graph.edges(data=True))
    for u, v, _ in edges if graph.is_multigraph() else ():
        if graph.number_of_edges(u, v) > 1:
            raise ValueError(
                f"The pair {(u, v)} has {graph.number_of_edges(u, v)} parallel edges. "
                "Combine them into one edge, with their number or their sum as an attribute."
            )
    labels = distinct_labels(graph, "the graph")
    position = {node: index for index, node in enumerate(graph)}
    return make_listing(
        read_columns(_attributes([data for _, data in graph.nodes(data=True)])).set_axis(labels),
        np.array([position[u] for u, _, _ in edges], dtype=int),
        np.array([position[v] for _, v, _ in edges], dtype=int),
        _attributes([data for _, _, data in edges]),
        unlisted="zero",
        impossible=impossible_keys(impossible, labels),
        self_pairs=self_pairs,
    )


def _attributes(records: list[dict[Any, Any]]) -> Table:
    # Positions and other containers cannot be cells; they are kept as their text.
    cells = [
        {str(name): v if pd.api.types.is_scalar(v) else str(v) for name, v in record.items()}
        for record in records
    ]
    return Table(pd.DataFrame(cells, index=range(len(cells))), "the graph")
