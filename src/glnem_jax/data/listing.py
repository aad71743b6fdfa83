"""The stored form of a network: its nodes, and only the pairs that were listed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import as_numbers, for_formula, read_columns
from .labels import name_pair
from .layout import Layers, Layout
from .messages import LOOKS_DIRECTED, counted
from .tables import Table

Unlisted = Literal["zero", "unobserved"]
Repeats = Literal["count", "merge"] | None


@dataclass(frozen=True, eq=False)
class Listing:
    """Nodes and listed pairs, in space proportional to the input.

    Attributes
    ----------
    layout
        Which nodes make pairs. It gives each pair a key.
    nodes
        Node covariates, indexed by label. The two sides of a bipartite network may share labels.
        If they were given by layer, it has every node for one layer after another.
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
    present
        If the nodes were given by layer, which are there, with shape (layer, node). A pair with an
        absent node is unobserved.
    end_names
        The columns that the sources and the targets were read from.
    unset
        For each attribute that some of a graph's edges lack, the key of one such edge.
    repeated
        The key of an edge on several rows, if those may be events that are there to be counted.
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
    present: np.ndarray | None = None
    end_names: tuple[str, ...] = ("source", "target")
    unset: Mapping[str, int] = field(default_factory=dict)
    repeated: int | None = None

    @property
    def labels(self) -> pd.Index:
        """Each node's label."""
        return self.nodes.index[: self.layout.n_nodes]

    @property
    def n_pairs(self) -> int:
        """The number of pairs that can exist."""
        return self.layout.n_pairs - len(self.impossible)

    @property
    def n_absent(self) -> int:
        """The number of pairs that can exist and have an absent node."""
        if self.present is None:
            return 0
        single = self.layout.single
        rows, columns = (self.present[:, single.groups[k]].sum(1).tolist() for k in (0, -1))
        among = sum(replace(single, shape=s).n_pairs for s in zip(rows, columns, strict=True))
        return self.layout.n_pairs - among - int(self.is_absent(self.impossible).sum())

    @property
    def n_unlisted(self) -> int:
        """The number of pairs of present nodes that can exist and are not listed."""
        return self.n_pairs - self.n_absent - int((~self.is_absent(self.keys)).sum())

    def is_absent(self, keys: np.ndarray) -> np.ndarray:
        """Which pairs have a node that is absent from their layer."""
        if self.present is None:
            return np.zeros(len(keys), bool)
        layer, (source, target) = self.layout.layer_of(keys), self.layout.ends(keys)
        return ~(self.present[layer, source] & self.present[layer, target])

    def name_node(self, row: int) -> str:
        """A row of `nodes`, as messages show it."""
        layer = None if self.present is None else np.array([row // self.layout.n_nodes])
        return f"the node {self.nodes.index[row]!r}{self.layout.where(layer, 0)}"

    def name_key(self, key: int) -> str:
        """A pair, as messages show it."""
        keys = np.array([key])
        (source,), (target,) = self.layout.ends(keys)
        where = self.layout.where(self.layout.layer_of(keys), 0)
        return f"the pair {name_pair(self.labels, source, target)}{where}"

    def name_listed(self, row: int) -> str:
        """A listed pair, as messages show it."""
        return self.name_key(self.keys[row])

    def all_keys(self) -> np.ndarray:
        """The keys of every pair that can exist, in increasing order."""
        possible = self.layout.is_pair().ravel()
        possible[self.impossible] = False
        return np.flatnonzero(possible)

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """Each pair's row of `values`, or -1 if it is not listed."""
        rows = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -1)[rows] == keys, rows, -1)

    def take(self, positions: Sequence[int], layers: Layers) -> Listing:
        """The layers at some positions, which may repeat, under the labels of `layers`."""
        layout, size = self.layout, math.prod(self.layout.shape)

        def moved(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = [np.flatnonzero(keys // size == k) for k in positions]
            starts = size * np.repeat(np.arange(len(parts)), [len(part) for part in parts])
            rows = np.concatenate(parts)
            return starts + keys[rows] % size, rows

        (keys, rows), nodes, present = moved(self.keys), self.nodes, self.present
        if present is not None:
            nodes = nodes.iloc[np.arange(present.size).reshape(present.shape)[positions].ravel()]
            present = present[positions]
        return replace(
            self,
            layout=replace(layout, layers=layers),
            nodes=nodes,
            present=present,
            keys=keys,
            values=self.values.iloc[rows].reset_index(drop=True),
            impossible=moved(self.impossible)[0],
            n_self_left_out=0,
            n_repeats=0,
        )

    def carried_to(self, times: tuple[Any, ...]) -> Listing:
        """A listing of later times, at each of which everything is as it was at the last."""
        layers = self.layout.layers
        assert layers is not None
        return self.take([len(layers) - 1] * len(times), replace(layers, labels=times))

    def only(self, position: int) -> Listing:
        """One layer as a single network, without the nodes that are absent from it."""
        layers, before = self.layout.layers, self.layout.single
        assert layers is not None
        one = self.take([position], replace(layers, labels=(layers.labels[position],)))
        present = np.ones(before.n_nodes, bool) if one.present is None else one.present[0]
        groups = [np.flatnonzero(present[group]) for group in before.groups]
        layout, place = Layout.of(before.kind, groups, before.self_pairs), np.cumsum(present) - 1

        def moved(keys: np.ndarray) -> np.ndarray:
            return layout.keys(*(place[end] for end in before.ends(keys[~one.is_absent(keys)])))

        return replace(
            one,
            layout=layout,
            nodes=one.nodes[present],
            present=None,
            keys=moved(one.keys),
            values=one.values[~one.is_absent(one.keys)].reset_index(drop=True),
            impossible=moved(one.impossible),
        )

    def node_columns(self, names: tuple[str, ...]) -> dict[str, pd.Series]:
        """Copies of some node columns, as a formula sees them."""
        return {name: for_formula(self.nodes[name]).reset_index(drop=True).copy() for name in names}

    def refuse_absent(self, columns: list[str]) -> None:
        """Stop if a pair with an absent node has an outcome, which is made from `columns`."""
        known = self.values[columns].notna().all(axis=1).to_numpy()
        if (rows := known & self.is_absent(self.keys)).any():
            raise ValueError(
                f"There is an outcome for {self.name_listed(int(rows.argmax()))}, where the node "
                f"table has no row for one of its nodes ({counted(int(rows.sum()), 'pair')} "
                "affected). Add the node's row if it was there; if not, empty the outcome."
            )

    def refuse_events(self) -> None:
        """Stop if merging the rows that repeat an edge may have lost their number."""
        if self.repeated is not None:
            raise ValueError(
                f"The edge list repeats {self.name_key(self.repeated)}. If each row is an event, "
                "pass repeats='count', and y is their number. If they are one tie, pass "
                "repeats='merge', or use family='bernoulli'."
            )

    def refuse_edge_list(self, columns: list[str]) -> None:
        """Stop if pairs would be unobserved that may well have been left out for being zero."""
        for name in self.unset.keys() & columns:
            raise ValueError(
                f"The edge of {self.name_key(self.unset[name])} has no {name!r}, though others "
                "have. Give it one, or NaN if it is unobserved. The outcome y is 1 on every edge."
            )
        if self.unlisted == "zero" or self.confirmed:
            return
        values = pd.DataFrame({name: as_numbers(self.values[name]) for name in columns})
        for _, column in values.items():
            if getattr(column.dtype, "ordered", False) or column.isin([0, "0"]).any():
                return
        where = f"column {columns[0]!r}" if len(columns) == 1 else "the table"
        pairs = counted(self.n_pairs, "pair")
        confirm = "If they are unobserved, pass confirm_unobserved=True to Network.from_dyads."
        if self.n_unlisted:
            raise ValueError(
                f"This looks like an edge list: {self.n_unlisted:,} of {pairs} are not listed, and "
                f"there is no zero in {where}. If unlisted pairs are zeros, use "
                f"Network.from_edges. {confirm}"
            )
        empty = values.isna().all(axis=1).to_numpy() & ~self.is_absent(self.keys)
        if columns and may_be_blank_zeros(values.select_dtypes("number").to_numpy(), empty):
            raise ValueError(
                f"{empty.sum():,} of {pairs} are empty, and there is no zero in {where}. If they "
                f"are zeros, write 0 there, or delete them and use Network.from_edges. {confirm}"
            )


def may_be_blank_zeros(values: np.ndarray, empty: np.ndarray) -> bool:
    """Whether all the values are positive, and too many are empty to pass for stray gaps."""
    return bool(2 < empty.sum() < empty.size and empty.mean() > 0.1 and not (values <= 0).any())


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
    layer: np.ndarray | None = None,
    present: np.ndarray | None = None,
    end_names: tuple[str, ...] = ("source", "target"),
    repeats: Repeats = "merge",
) -> Listing:
    """Sort the rows, merge those that repeat a pair, and set aside self and impossible pairs."""
    keys = layout.keys(source, target, layer)
    wanted = (source != target) | layout.self_pairs
    rows = np.flatnonzero(wanted & ~np.isin(keys, impossible))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    n_self_left_out = len(np.unique(keys[~wanted]))
    keys, source, target = keys[rows], source[rows], target[rows]
    # Typed only now, so that a dash on the diagonal does not turn a column into text.
    values = read_columns(table.select(rows))
    if repeats == "count":
        _, pair, counts = np.unique(keys, return_inverse=True, return_counts=True)
        values = pd.DataFrame({"y": counts[pair]})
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
                f"{name_pair(nodes.index, source[b], target[b])}"
                f"{layout.where(layout.layer_of(keys), a)}, and a pair can have one value "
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
        end_names=end_names,
        repeated=None if repeats else _repeated_event(keys, source, values),
        present=present,
    )


def _repeated_event(keys: np.ndarray, source: np.ndarray, values: pd.DataFrame) -> int | None:
    """The key of a pair with several rows that carry no amounts. Once each way round is one tie."""
    if not (np.diff(keys) == 0).any() or (values.select_dtypes("number").nunique() > 1).any():
        return None
    again = pd.DataFrame({"key": keys, "source": source}).duplicated().to_numpy()
    return int(keys[again.argmax()]) if again.any() else None


def _repeat_advice(layout: Layout, reversed_pair: bool) -> str:
    if reversed_pair:
        return (
            f"{LOOKS_DIRECTED} To symmetrise it, combine the two directions of each pair into one "
            "row, by their sum, mean or maximum."
        )
    advice = "Keep one row for each pair, or combine its rows."
    if layout.layers is None:
        advice += " If they belong to different layers or times, pass layer= or time=."
    if layout.two_sided:
        return advice
    return f"{advice} If they are its two directions, swap the ends of one and pass directed=True."
