"""The stored form of a network: its nodes, and only the pairs that were listed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import for_formula, read_columns
from .labels import name_pair
from .messages import LOOKS_DIRECTED, counted
from .tables import Table

Unlisted = Literal["zero", "unobserved"]


@dataclass(frozen=True, eq=False)
class Listing:
    """Nodes and listed pairs, in space proportional to the input.

    A pair ``i <= j`` is identified by its key, ``i * n_nodes + j``.

    Attributes
    ----------
    nodes
        Node covariates, indexed by label.
    keys, values
        The listed pairs in increasing order, and their columns.
    unlisted
        What the outcome of any other pair is.
    impossible
        The keys of pairs that cannot exist, in increasing order.
    self_pairs
        Whether a node can be paired with itself.
    confirmed
        Whether the user has confirmed that unlisted pairs are unobserved.
    n_self_left_out, n_repeats
        Self pairs that were left out, and rows that repeated another.
    """

    nodes: pd.DataFrame
    keys: np.ndarray
    values: pd.DataFrame
    unlisted: Unlisted
    impossible: np.ndarray
    self_pairs: bool
    confirmed: bool
    n_self_left_out: int
    n_repeats: int

    @property
    def n_pairs(self) -> int:
        """The number of pairs that can exist."""
        n = len(self.nodes)
        return n * (n + 1 if self.self_pairs else n - 1) // 2 - len(self.impossible)

    @property
    def n_unlisted(self) -> int:
        """The number of pairs that can exist and are not listed."""
        return self.n_pairs - len(self.keys)

    def ends(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two nodes of each pair."""
        source, target = np.divmod(keys, len(self.nodes))
        return source.astype(np.int32), target.astype(np.int32)

    def name_node(self, row: int) -> str:
        """A node, as messages show it."""
        return f"the node {self.nodes.index[row]!r}"

    def name_listed(self, row: int) -> str:
        """A listed pair, as messages show it."""
        ends = divmod(int(self.keys[row]), len(self.nodes))
        return f"the pair {name_pair(self.nodes.index, *ends)}"

    def all_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source, target and row of `values` (-1 if unlisted) of every pair that can exist."""
        n = len(self.nodes)
        possible = ~np.tri(n, k=-1 if self.self_pairs else 0, dtype=bool).ravel()
        possible[self.impossible] = False
        keys = np.flatnonzero(possible)
        rows = np.full(len(keys), -1)
        rows[np.searchsorted(keys, self.keys)] = np.arange(len(self.keys))
        return *self.ends(keys), rows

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


def pair_keys(source: np.ndarray, target: np.ndarray, n_nodes: int) -> np.ndarray:
    """One number for each pair, the same in either orientation."""
    return np.minimum(source, target).astype(np.int64) * n_nodes + np.maximum(source, target)


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether numbers are equal but for rounding, or both missing."""
    return np.isclose(first, second, rtol=1e-13, atol=0, equal_nan=True)


def make_listing(
    nodes: pd.DataFrame,
    source: np.ndarray,
    target: np.ndarray,
    table: Table,
    *,
    unlisted: Unlisted,
    impossible: np.ndarray,
    self_pairs: bool,
    confirmed: bool = False,
) -> Listing:
    """Sort the rows, merge those that repeat a pair, and set aside self and impossible pairs."""
    n = len(nodes)
    if n < 2:
        raise ValueError(f"A network needs at least 2 nodes, but this one has {n}.")
    keys = pair_keys(source, target, n)
    wanted = (source != target) | self_pairs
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
                + (
                    "Keep one row for each pair, or combine its rows. (For the two directions of "
                    "a pair there is directed=True, which is not supported yet.)"
                    if source[a] == source[b]
                    else f"{LOOKS_DIRECTED} To symmetrise them, combine the two directions of "
                    "each pair into one row, by their sum, mean or maximum."
                )
            )
    rows = np.delete(np.arange(len(keys)), second)
    return Listing(
        nodes=nodes,
        keys=keys[rows],
        values=values.iloc[rows].reset_index(drop=True),
        unlisted=unlisted,
        impossible=np.unique(impossible[(impossible // n != impossible % n) | self_pairs]),
        self_pairs=bool(self_pairs),
        confirmed=bool(confirmed),
        n_self_left_out=n_self_left_out,
        n_repeats=len(second),
    )
