"""Reading the pairs that a fitted model is asked to predict."""

import numpy as np
import pandas as pd

from .coding import Rows
from .columns import for_formula, read_like
from .labels import locate, locate_ends, name_pair, read_labels
from .layers import locate_layers, require_column
from .listing import Listing
from .messages import quoted, suggestion
from .nodes import NodesLike, read_nodes
from .sources import end_columns
from .tables import TableLike, read_table
from .variables import Variables


def read_new_rows(
    pairs: TableLike,
    nodes: NodesLike,
    source: str,
    target: str,
    listing: Listing,
    variables: Variables,
    carry: bool = False,
) -> Rows:
    """The table's pairs in its own order, with their columns typed as the network's are.

    If `carry`, a covariate that the table has no column for is taken from `listing`.
    """
    labels, layout = listing.labels, listing.layout
    table = read_table(pairs, "the new pairs")
    advice = "Only nodes of the fitted network can be predicted."
    ends = [read_labels(table, column) for column in end_columns(table, source, target)]
    first, second = locate_ends(ends, labels, layout, table.name, "the network", advice)
    layer = None
    if (layers := layout.layers) is not None:
        advice = "For later times, use forecast()." if layers.name == "time" else ""
        layer = locate_layers(table, require_column(table, layers), layers, advice)
    keys = layout.keys(first, second, layer)
    excluded = np.isin(keys, listing.impossible)
    for rows, what in (
        (excluded, "was marked impossible"),
        ((first == second) & (not layout.self_pairs), "is a self pair, and those were left out"),
    ):
        if rows.any():
            row = int(rows.argmax())
            raise ValueError(
                f"The pair {name_pair(labels, first[row], second[row])} on "
                f"{table.place(row)} {what}, so it has no prediction. Remove that row."
            )

    needed = [*variables.dyad, *([] if variables.trials is None else [variables.trials])]
    columns = list(table.frame.columns)
    for name in needed:
        if name not in columns and not carry:
            raise ValueError(
                f"There is no column {name!r} in {table.name}.{suggestion(name, columns)} "
                f"The model needs {quoted(needed, 30)}."
            )
    given = [name for name in (*needed, *variables.outcome) if name in columns]
    dyad = read_like(table, {name: listing.values[name] for name in given}, table.place)
    for name in set(needed) - set(given):
        column = for_formula(listing.values[name]).reindex(listing.rows_of(keys))
        dyad[name] = column.reset_index(drop=True)
    node = _node_columns(nodes, listing, variables)
    return Rows(layout, labels, first, second, dyad, node, layer)


def _node_columns(nodes: NodesLike, listing: Listing, variables: Variables) -> dict[str, pd.Series]:
    columns, layout = listing.node_columns(variables.node), listing.layout
    known = [listing.labels[group] for group in layout.groups]
    parts, count = read_nodes(nodes, known, layout.layers), len(listing.nodes) // layout.n_nodes
    if count < layout.n_layers and any(p is not None and p.layer is not None for p in parts):
        count = layout.n_layers
        columns = {name: pd.concat([x] * count, ignore_index=True) for name, x in columns.items()}
    for group, labels, part in zip(layout.groups, known, parts, strict=True):
        if part is None or part.labels.empty:
            continue
        table, given = part.table, part.table.frame.columns
        positions = locate(part.labels, labels, table.name, "the network") + group.start
        places, rows = part.places(positions, layout.n_nodes, count)
        if unknown := [name for name in given if name not in listing.nodes]:
            raise ValueError(
                f"Unknown node columns in {table.name}: {quoted(unknown)}. The network's node "
                f"columns are {quoted(listing.nodes.columns, 30)}."
            )
        originals = {name: listing.nodes[name] for name in given if name in columns}
        for name, values in read_like(table, originals, table.place).items():
            columns[name].iloc[places] = values.to_numpy()[rows]
    return columns
