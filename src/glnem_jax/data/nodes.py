"""Node tables: one for a network's nodes, or one for each side of a bipartite network."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import read_columns
from .labels import as_text, distinct_labels, match_key, read_labels, text_cells
from .layout import SIDES
from .messages import quoted
from .tables import Table, TableLike, read_table

NodesLike: TypeAlias = Any
"""A node table; or, for a bipartite network, a pair of them, either of which may be None."""

_TWO_TABLES = "Give each side its own table, with nodes=(sources, targets)."


class NodeTable(NamedTuple):
    """The labels in a table's first column, and its other columns."""

    labels: pd.Index
    table: Table

    def frame(self) -> pd.DataFrame:
        """The covariates, indexed by label."""
        return read_columns(self.table).set_axis(self.labels)


def read_nodes(nodes: NodesLike, groups: Sequence[Iterable[str]]) -> list[NodeTable | None]:
    """The table of each group of nodes. `groups` holds the labels known to be in each."""
    if nodes is None:
        return [None] * len(groups)
    is_pair = isinstance(nodes, tuple | list)
    if len(groups) == 1:
        if is_pair:
            raise TypeError("Give one node table. One for each side needs bipartite=True.")
        return [_read(nodes)]
    if isinstance(nodes, pd.DataFrame) and list(nodes.index.names) == ["side", "node"]:
        sides = nodes.index.get_level_values("side")  # As `Network.nodes` has them.
        if strays := set(sides) - set(SIDES):
            raise ValueError(f"A node's side is 'sender' or 'receiver', not {quoted(strays)}.")
        nodes = [nodes[sides == side].droplevel("side") for side in SIDES]
        nodes = [part.reset_index() if len(part) else None for part in nodes]
    elif not is_pair:
        return list(_split(nodes, groups))
    if len(nodes) != 2:
        raise TypeError(f"Expected one node table or two, but got {len(nodes)}. {_TWO_TABLES}")
    return [
        None if part is None else _read(part, f"the {end}' node table")
        for part, end in zip(nodes, ("sources", "targets"), strict=True)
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


def _read(nodes: TableLike, role: str = "the node table", advice: str = "") -> NodeTable:
    table = read_table(nodes, role)
    first, *others = table.frame.columns
    where = f"the first column of {table.name}, which must hold the labels"
    labels = distinct_labels(read_labels(table, first), where, advice)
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
    return NodeTable(labels, table.without([first]))


def _split(nodes: TableLike, groups: Sequence[Iterable[str]]) -> list[NodeTable]:
    """One table of both sides, divided by label."""
    labels, table = _read(nodes, advice=f"If a source and a target share a label: {_TWO_TABLES}")
    members = [labels.map(match_key).isin(list(map(match_key, group))) for group in groups]
    for unclear, why in (
        (members[0] & members[1], "both a source and a target"),
        (~members[0] & ~members[1], "neither a source nor a target"),
    ):
        if unclear.any():
            raise ValueError(
                f"The side of {quoted(labels[unclear])} in {table.name} is unknown, as each is "
                f"{why}. {_TWO_TABLES}"
            )
    return [NodeTable(labels[rows], table.select(np.flatnonzero(rows))) for rows in members]
