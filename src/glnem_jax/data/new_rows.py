"""Reading the pairs that a fitted model is asked to predict."""

import warnings
from collections.abc import Sequence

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
from .tables import Table, TableLike, read_table
from .variables import Variables


def read_new_rows(
    pairs: TableLike,
    nodes: NodesLike,
    source: str | None,
    target: str | None,
    listing: Listing,
    variables: Variables,
    carry: bool = False,
) -> Rows:
    """The table's pairs in its own order, with their columns typed as the network's are.

    If `carry`, a covariate that the table has no column for is taken from `listing`.
    """
    labels, layout = listing.labels, listing.layout
    table = read_pairs(pairs, "the new pairs", source, target, listing)
    advice = "Only nodes of the fitted network can be predicted."
    read = _end_columns(table, source, target, listing)
    ends = [read_labels(table, column) for column in read]
    first, second = locate_ends(ends, labels, layout, table.name, "the network", advice)
    layer = None
    if (layers := layout.layers) is not None:
        advice = "For later times, use forecast()." if layers.name == "time" else ""
        read.append(require_column(table, layers))
        layer = locate_layers(table, read[-1], layers, advice)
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
    known = {"", "source", "target", *read, *listing.end_names, *listing.values, *variables.outcome}
    strays = [name for name in columns if name not in known]
    for name in strays:
        if name.casefold() in map(str.casefold, variables.node):
            raise ValueError(
                f"{name!r} in {table.name} is a node covariate, which a table of pairs cannot "
                "change. Remove the column, and pass any new values in a node table, with nodes=."
            )
    _refuse_misspelled(table, strays, needed, variables.is_restored)
    given = [name for name in (*needed, *variables.outcome) if name in columns]
    dyad = read_like(table, {name: listing.values[name] for name in given}, table.place)
    for name in set(needed) - set(given):
        column = for_formula(listing.values[name]).reindex(listing.rows_of(keys))
        dyad[name] = column.reset_index(drop=True)
    node = _node_columns(nodes, listing, variables)
    return Rows(layout, labels, first, second, dyad, node, layer)


def read_pairs(
    pairs: TableLike, role: str, source: str | None, target: str | None, listing: Listing
) -> Table:
    """A table of new pairs, whose header is the row that names their two ends."""
    return read_table(pairs, role, (source or listing.end_names[0], target or listing.end_names[1]))


def _end_columns(
    table: Table, source: str | None, target: str | None, listing: Listing
) -> list[str]:
    """The columns of labels: those asked for, the network's own, or those that results have."""
    own, plain = listing.end_names, ("source", "target")
    present, folded = set(map(str.casefold, table.frame.columns)), tuple(map(str.casefold, own))
    if source is None and target is None and folded == plain[::-1] and listing.layout.two_sided:
        warnings.warn(
            f"As in the network's own table, the sources in {table.name} are read from {own[0]!r} "
            f"and the targets from {own[1]!r}. Network.dyads and results have them the other way "
            "round. Pass source= and target= to say which is meant.",
            stacklevel=6,
        )
    names = plain if present >= set(plain) and not present >= set(folded) else own
    return end_columns(
        table, names[0] if source is None else source, names[1] if target is None else target
    )


def _refuse_misspelled(
    table: Table, strays: Sequence[str], used: Sequence[str], is_restored: bool
) -> None:
    """Refuse a column that the network lacks, if it may have been meant as one of those `used`."""
    lacking = [name for name in used if name not in table.frame.columns]
    if strays and lacking:
        hints = "".join(dict.fromkeys(suggestion(name, lacking) for name in strays))
        raise ValueError(
            f"The model does not read {quoted(strays)} in {table.name}, and {quoted(lacking)} "
            f"would keep the fitted values.{hints} Correct the spelling, or remove those columns."
        )
    for stray in strays:
        for name in used:
            first, second = stray.casefold(), name.casefold()
            is_close = abs(len(stray) - len(name)) <= 1 and suggestion(stray, [name])
            if is_close or sorted(first) == sorted(second):
                message = (
                    f"The model reads {name!r} in {table.name}, and not {stray!r}. If that is "
                    "misspelled, correct it; if not, remove the column."
                )
                if not is_restored or first == second:
                    raise ValueError(message)
                warnings.warn(message, stacklevel=6)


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
        unknown = [name for name in given if name not in listing.nodes]
        if variables.is_restored and set(unknown).isdisjoint(variables.dyad):
            _refuse_misspelled(table, unknown, variables.node, True)
        elif unknown:
            raise ValueError(
                f"Unknown node columns in {table.name}: {quoted(unknown)}. The network's node "
                f"columns are {quoted(listing.nodes.columns, 30)}."
            )
        originals = {name: listing.nodes[name] for name in given if name in columns}
        for name, values in read_like(table, originals, table.place).items():
            columns[name].iloc[places] = values.to_numpy()[rows]
    return columns
