"""Node tables: one for a network's nodes, or one for each side of a bipartite network."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import is_number, read_columns
from .labels import (
    as_text,
    counts_rows,
    distinct_labels,
    match_key,
    read_labels,
    text_cells,
    warn_if_total,
)
from .layers import find_column, locate_layers
from .layout import SIDES, Layers, Layout
from .messages import quoted
from .tables import Table, TableLike, as_columns, has_number, open_table

type NodesLike = Any
"""A node table; or, for a bipartite network, a pair of them, either of which may be None."""

_TWO_TABLES = "Give each side its own table, with nodes=(sources, targets)."
_ROW_NUMBERS = ("index", "level_0", "Unnamed: 0", "X", "...1")
"""What pandas, Polars and R call row numbers that they have made a column."""


class NodeTable(NamedTuple):
    """The labels in a table's first column, its other columns, and each row's layer if any."""

    labels: pd.Index
    table: Table
    layer: np.ndarray | None = None

    @property
    def nodes(self) -> pd.Index:
        """Each node once, in the order of their first rows."""
        return self.labels[~self.labels.map(match_key).duplicated()]

    def select(self, rows: np.ndarray) -> NodeTable:
        """The rows at these positions."""
        layer = None if self.layer is None else self.layer[rows]
        return NodeTable(self.labels[rows], self.table.select(rows), layer)

    def places(self, nodes: np.ndarray, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows, which are of `nodes`, go in `count` layers of `size`; and which rows."""
        rows = np.arange(len(nodes))
        if self.layer is not None:
            return self.layer * size + nodes, rows
        return (np.arange(count)[:, None] * size + nodes).ravel(), np.tile(rows, count)


def arrange(
    parts: Sequence[NodeTable | None], groups: Sequence[pd.Index], layout: Layout
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The covariates of the groups' nodes, as `Listing` holds them, and where each is present."""
    by_layer = any(part is not None and part.layer is not None for part in parts)
    count, frames, present = layout.n_layers if by_layer else 1, [], []
    for part, labels in zip(parts, groups, strict=True):
        rows = np.zeros(count * len(labels), int)
        frame = pd.DataFrame(index=range(len(rows)))
        if part is not None:
            nodes = labels.map(match_key).get_indexer(part.labels.map(match_key))
            places, given = part.places(nodes, len(labels), count)
            rows[:] = -1
            rows[places] = given
            frame = read_columns(part.table)
            if (rows < 0).any():  # With gaps, truth values would become text.
                frame = frame.astype({k: float for k in frame if is_numeric_dtype(frame[k])})
            frame = frame.reindex(rows)
        frames.append(frame.set_axis(labels[np.tile(np.arange(len(labels)), count)]))
        present.append(rows.reshape(count, -1) >= 0)
    layer = np.concatenate([np.repeat(np.arange(count), len(labels)) for labels in groups])
    frame = stack(frames).iloc[np.argsort(layer, kind="stable")]
    return frame, np.hstack(present) if by_layer else None


def read_nodes(
    nodes: NodesLike, groups: Sequence[Iterable[str]], layers: Layers | None = None
) -> list[NodeTable | None]:
    """The table of each group of nodes. `groups` holds the labels known to be in each."""
    if nodes is None:
        return [None] * len(groups)
    is_pair = isinstance(nodes, tuple | list)
    if len(groups) == 1:
        if is_pair:
            raise TypeError("Give one node table. One for each side needs bipartite=True.")
        return [_read(nodes, groups[0], layers)]
    if isinstance(nodes, pd.DataFrame) and list(nodes.index.names[-2:]) == ["side", "node"]:
        sides = nodes.index.get_level_values("side")  # As `Network.nodes` has them.
        if strays := set(sides) - set(SIDES):
            raise ValueError(f"A node's side is 'sender' or 'receiver', not {quoted(strays)}.")
        nodes = [nodes[sides == side].droplevel("side") for side in SIDES]
        nodes = [part.reset_index() if len(part) else None for part in nodes]
    elif not is_pair:
        return list(_split(nodes, groups, layers))
    if len(nodes) != 2:
        raise TypeError(f"Expected one node table or two, but got {len(nodes)}. {_TWO_TABLES}")
    return [
        None if part is None else _read(part, group, layers, f"the {end}' node table")
        for part, group, end in zip(nodes, groups, ("sources", "targets"), strict=True)
    ]


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The groups' covariates in one frame. A column that a group lacks is missing for it."""
    if len(frames) == 1:
        return frames[0]
    labels, starts = frames[0].index.append(frames[1].index), (0, len(frames[0]))
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame):
        parts = [
            frame[name].set_axis(start + np.arange(len(frame)))
            for frame, start in zip(frames, starts, strict=True)
            if name in frame
        ]
        parts = [part for part in parts if part.notna().any()] or parts[:1]
        if all(map(is_numeric_dtype, parts)):
            if len(parts) == 1 or parts[0].dtype != parts[1].dtype:
                parts = [part.astype(float) for part in parts]
        elif parts[0].dtype != parts[-1].dtype:
            parts = [
                p.astype(object).map(as_text, na_action="ignore").astype(object) for p in parts
            ]
        columns[name] = pd.concat(parts).reindex(range(len(labels)))
    return pd.DataFrame(columns, index=range(len(labels))).set_axis(labels)


def _read(
    nodes: TableLike,
    known: Iterable[str],
    layers: Layers | None,
    role: str = "the node table",
    advice: str = "",
) -> NodeTable:
    keys = set(map(match_key, known))
    table, layer = as_columns(_below_title(open_table(nodes, role), keys)), None
    if layers is not None and (column := find_column(table, layers)):
        remedy = f"Delete those rows, or list a pair of that {layers.name}, if only as a zero."
        table, layer = table.without([column]), locate_layers(table, column, layers, remedy)
        if table.frame.columns.empty:
            raise ValueError(f"There is no column of node labels in {table.name}.")
    first = _label_column(table, keys)
    where = f"the first column of {table.name}, which must hold the labels"
    labels = pd.Index(list(read_labels(table, first)), name="node")
    if layers is None or layer is None:
        distinct_labels(labels, where, advice)
    else:
        for k in np.unique(layer):
            distinct_labels(labels[layer == k], f"{where}, {layers.where(k)}", advice)
    return NodeTable(labels, table.without({first, ""} & set(table.frame.columns)), layer)


def _below_title(table: Table, known: set[str]) -> Table:
    """The table under its real header, if a title that is as wide as a narrow table took its place.

    That header is a row of words above the first `known` node, and unlike a node's row.
    """
    if not table.is_sheet:
        return table
    frame = table.frame
    top = frame.head(10).astype(object).fillna("").map(as_text).to_numpy().tolist()
    first = next((k for k, row in enumerate(top) if known & set(map(match_key, row))), 0)
    gaps = np.diff([table.header_line, *frame.index[: len(top)]]) > 1
    for at in reversed(range(first)):
        row = top[at]
        columns = list(zip(*top[at:], strict=True))
        if not row[0] and len(row) > 1:  # Row numbers have no name.
            del columns[0]
        is_header = all(_is_name(cell) and cell not in below for cell, *below in columns)
        is_set_apart = gaps[at] and not gaps[at + 1]
        is_unnamed = "" in map(as_text, frame.columns[1:])
        if is_header and (is_set_apart or is_unnamed or has_number(top[first])):
            warnings.warn(
                f"{quoted(row)} on {table.place(at)} is read as the header, under a title. If it "
                "is a node, move it down; if not, deleting the title confirms it.",
                stacklevel=6,
            )
            return replace(table, frame=frame.iloc[at + 1 :].set_axis(row, axis=1))
    return table


def _is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not is_number(cell)


def _label_column(table: Table, known: set[str]) -> str:
    """The first column, unless it is row numbers or the like and another has the `known` labels."""

    def keys(name: str) -> list[str]:
        cells = text_cells(table.frame[name])
        return [] if cells.isna().any() else list(map(match_key, cells))

    first, *others = table.frame.columns
    own = keys(first)
    is_count = counts_rows(own)
    if others and (
        all(map(str.isdigit, own)) if first == "" else is_count and first in _ROW_NUMBERS
    ):
        second = keys(others[0])
        lead = len(known.intersection(second)) - len(known.intersection(own))
        if lead == 0 and second != own and len(set(second)) == len(set(own)) and known & set(own):
            raise ValueError(
                f"The first column of {table.name} counts the rows. If it holds the node labels, "
                f"call it 'node'. If column {others[0]!r} does, delete the first."
            )
        if lead > 0:
            return others[0]
        if second == own:  # The table was saved with its row numbers twice, or they are the labels.
            return _label_column(table.without([first]), known)
    # Any covariate could match labels that are numbers, so those are sought only after a count.
    if known <= set(own) or (all(map(str.isdigit, known)) and not is_count):
        return first
    rivals = [name for name in others if known <= set(keys(name))]
    return rivals[0] if len(rivals) == 1 else first


def warn_of_notes(part: NodeTable, listed: Iterable[str]) -> None:
    """Point out a title, a footnote or a total that would pass for an isolated node."""
    table = part.table
    unlisted = ~part.labels.map(match_key).isin(list(map(match_key, listed)))
    if unlisted[-1]:
        warn_if_total(part.labels, table.name)
    for row in (0, -1) if table.is_sheet else ():
        if unlisted[row] and not has_number([part.labels[row], *table.frame.iloc[row]]):
            warnings.warn(
                f"{part.labels[row]!r} on {table.place(row)} is read as a node with no listed "
                "pairs. If it is a header or a note, delete the lines that are not the table's; "
                "if it is a node, move it from the edge of the table.",
                stacklevel=4,
            )


def _split(
    nodes: TableLike, groups: Sequence[Iterable[str]], layers: Layers | None
) -> list[NodeTable]:
    """One table of both sides, divided by label."""
    advice = f"If a source and a target share a label: {_TWO_TABLES}"
    whole = _read(nodes, [label for group in groups for label in group], layers, advice=advice)
    labels, table = whole.labels, whole.table
    members = [labels.map(match_key).isin(list(map(match_key, group))) for group in groups]
    for unclear, why in (
        (members[0] & members[1], "both a source and a target"),
        (~members[0] & ~members[1], "neither a source nor a target"),
    ):
        if unclear.any():
            raise ValueError(
                f"The side of {quoted(labels[unclear].unique())} in {table.name} is unknown, as "
                f"each is {why}. {_TWO_TABLES}"
            )
    return [whole.select(np.flatnonzero(rows)) for rows in members]
