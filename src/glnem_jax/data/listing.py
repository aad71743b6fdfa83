"""The stored form of a network: its nodes, and only the pairs that were listed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import for_formula, read_columns
from .labels import name_pair
from .layout import Layout
from .messages import LOOKS_DIRECTED, counted
from .tables import Table

Unlisted = Literal["zero", "unobserved"]


@dataclass(frozen=True, eq=False)
class Listing:
    """Nodes and listed pairs, in space proportional to the input.

    Attributes
    ----------
    layout
        Which nodes make pairs. It gives each pair a key.
    nodes
        Node covariates, indexed by label. The two sides of a bipartite network may share labels.
    keys, values
        The listed pairs in increasing order, and their columns.
    unlisted
        What the outcome of any other pair is.
    impossible
        The keys of pairs that cannot exist, in increasing order.
    confirmed
        Whether the user has confirmed that unlisted pairs are unobserved.
    n_self_left_out, n_repeats
        Self pairs that were left out, and rows that repeated another.
    """

    layout: Layout
    nodes: pd.DataFrame
    keys: np.ndarray
    values: pd.DataFrame
    unlisted: Unlisted
    impossible: np.ndarray
    confirmed: bool
    n_self_left_out: int
    n_repeats: int

    @property
    def n_pairs(self) -> int:
        """The number of pairs that can exist."""
        return self.layout.n_pairs - len(self.impossible)

    @property
    def n_unlisted(self) -> int:
        """The number of pairs that can exist and are not listed."""
        return self.n_pairs - len(self.keys)

    def name_node(self, row: int) -> str:
        """A node, as messages show it."""
        return f"the node {self.nodes.index[row]!r}"

    def name_listed(self, row: int) -> str:
        """A listed pair, as messages show it."""
        ends = map(int, self.layout.ends(self.keys[row]))
        return f"the pair {name_pair(self.nodes.index, *ends)}"

    def all_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source, target and row of `values` (-1 if unlisted) of every pair that can exist."""
        possible = self.layout.is_pair().ravel()
        possible[self.impossible] = False
        keys = np.flatnonzero(possible)
        rows = np.full(len(keys), -1)
        rows[np.searchsorted(keys, self.keys)] = np.arange(len(self.keys))
        return *self.layout.ends(keys), rows

    def node_columns(self, names: tuple[str, ...]) -> dict[str, pd.Series]:
        """Copies of some node columns, as a formula sees them."""
        return {name: for_formula(self.nodes[name]).reset_index(drop=True).copy() for name in names}

    def refuse_edge_list(self, columns: list[str]) -> None:
        """Stop if unlisted pairs count as unobserved although none of `columns` holds a zero."""
        if self.unlisted == "zero" or self.confirmed or not self.n_unlisted:
            return
        for name in columns:
            column = self.values[name]
            if getattr(column.dtype, "ordered", False) or column.isin([0, "0"]).any():
                return
        where = f"column {columns[0]!r}" if len(columns) == 1 else "the table"
        raise ValueError(
            f"This looks like an edge list: {self.n_unlisted:,} of {counted(self.n_pairs, 'pair')} "
            f"are not listed, and there is no zero in {where}. If unlisted pairs are zeros, use "
            "Network.from_edges. If they are unobserved, pass confirm_unobserved=True to "
            "Network.from_dyads."
        )


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether numbers are equal but for rounding, or both missing."""
    return np.isclose(first, second, rtol=1e-13, atol=0, equal_nan=True)


def make_listing(
    layout: Layout,
    nodes: pd.DataFrame,
    source: np.ndarray,
    target: np.ndarray,
    table: Table,
    *,
    unlisted: Unlisted,
    impossible: np.ndarray,
    confirmed: bool = False,
) -> Listing:
    """Sort the rows, merge those that repeat a pair, and set aside self and impossible pairs."""
    keys = layout.keys(source, target)
    wanted = (source != target) | layout.self_pairs
    rows = np.flatnonzero(wanted & ~np.isin(keys, impossible))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    n_self_left_out = len(np.unique(keys[~wanted]))
    keys, source, target = keys[rows], source[rows], target[rows]
    # Typed only now, so that a dash on the diagonal does not turn a column into text.
    values = read_columns(table.select(rows))
    # The edge indicator is not added where it could be mistaken for a column of the user's.
    if unlisted == "zero" and not {"y", "Y"} & set(values.columns):
        values["y"] = 1
    first = np.flatnonzero(np.diff(keys) == 0)
    second = first + 1
    for name in values if len(first) else ():
        column = values[name]
        cells = column.to_numpy(float) if is_numeric_dtype(column) else pd.factorize(column)[0]
        if (differs := ~agree(cells[first], cells[second])).any():
            a, b = first[differs][0], second[differs][0]
            raise ValueError(
                f"Column {name!r} is {column.iloc[a]} for "
                f"{name_pair(nodes.index, source[a], target[a])} but {column.iloc[b]} for "
                f"{name_pair(nodes.index, source[b], target[b])}, and a pair can have one value "
                f"only ({counted(len(np.unique(keys[first[differs]])), 'pair')} affected). "
                + _repeat_advice(layout, reversed_pair=source[a] != source[b])
            )
    rows = np.delete(np.arange(len(keys)), second)
    is_pair = np.not_equal(*layout.ends(impossible)) | layout.self_pairs
    return Listing(
        layout=layout,
        nodes=nodes,
        keys=keys[rows],
        values=values.iloc[rows].reset_index(drop=True),
        unlisted=unlisted,
        impossible=np.unique(impossible[is_pair]),
        confirmed=bool(confirmed),
        n_self_left_out=n_self_left_out,
        n_repeats=len(second),
    )


def _repeat_advice(layout: Layout, reversed_pair: bool) -> str:
    if reversed_pair:
        return (
            f"{LOOKS_DIRECTED} To symmetrise it, combine the two directions of each pair into one "
            "row, by their sum, mean or maximum."
        )
    advice = "Keep one row for each pair, or combine its rows."
    if layout.two_sided:
        return advice
    return f"{advice} If they are its two directions, swap the ends of one and pass directed=True."
