"""Which nodes make pairs, and where each pair sits in the model's arrays."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Literal

import numpy as np

Kind = Literal["undirected", "directed", "bipartite"]
SIDES = ("sender", "receiver")


def choose_kind(directed: bool, bipartite: bool, self_pairs: bool) -> Kind:
    """The kind of network that a constructor's options ask for."""
    if bipartite and directed:
        raise ValueError(
            "Pass directed=True or bipartite=True, not both. Each pair of a bipartite network has "
            "one outcome, from its source to its target."
        )
    if bipartite and self_pairs:
        raise ValueError(
            "A bipartite network has no self pairs: a source and a target are two nodes even if "
            "they share a label. Leave out self_pairs=True, or use directed=True."
        )
    return "bipartite" if bipartite else "directed" if directed else "undirected"


@dataclass(frozen=True)
class Layout:
    """A grid with a row for each source and a column for each target.

    Three numberings meet here:

    - A *node* is a position in the network's labels. A bipartite network has its rows and then
      its columns; in any other, each node is both a row and a column.
    - A *role* is a position on the node axis of the parameters. An undirected network has one for
      each node; any other has its senders (the rows) and then its receivers (the columns).
    - A *key* is a pair's position in the flattened grid: the upper triangle's, if undirected.
    """

    kind: Kind
    shape: tuple[int, int]
    self_pairs: bool = False

    @classmethod
    def of(cls, kind: Kind, groups: Sequence[Sized], self_pairs: bool) -> "Layout":
        """The layout of one group of nodes, or of a bipartite network's two."""
        layout = cls(kind, (len(groups[0]), len(groups[-1])), bool(self_pairs))
        if min(layout.shape) < 2:
            where = " on each side" if kind == "bipartite" else ""
            counts = " and ".join(str(len(group)) for group in groups)
            raise ValueError(f"A network needs at least 2 nodes{where}, but this one has {counts}.")
        return layout

    @property
    def two_sided(self) -> bool:
        """Whether sending and receiving have parameters of their own."""
        return self.kind != "undirected"

    @property
    def first_column(self) -> int:
        """The node of the first column."""
        return self.shape[0] if self.kind == "bipartite" else 0

    @property
    def n_nodes(self) -> int:
        return self.first_column + self.shape[1]

    @property
    def groups(self) -> tuple[slice, ...]:
        """The nodes within which labels are distinct: all of them, or the rows and the columns."""
        return _consecutive(self.shape if self.kind == "bipartite" else self.shape[:1])

    @property
    def sides(self) -> tuple[slice, ...]:
        """The roles of each side. The first are the rows', and the last the columns'."""
        return _consecutive(self.shape if self.two_sided else self.shape[:1])

    @property
    def n_roles(self) -> int:
        return self.sides[-1].stop

    @property
    def role_nodes(self) -> np.ndarray:
        """The node behind each role."""
        return np.arange(self.n_roles) % self.n_nodes

    @property
    def role_sides(self) -> np.ndarray:
        """The side of each role: 0, or 1 for a receiver."""
        return (np.arange(self.n_roles) >= self.shape[0]).astype(int)

    @property
    def n_pairs(self) -> int:
        rows, columns = self.shape
        if self.kind == "bipartite":
            return rows * columns
        return rows * (rows - 1) // (1 if self.two_sided else 2) + rows * self.self_pairs

    def is_pair(self) -> np.ndarray:
        """A grid that marks one cell for each pair."""
        marks = np.ones(self.shape, bool)
        if self.kind != "bipartite":
            np.fill_diagonal(marks, self.self_pairs)
        return marks if self.two_sided else np.triu(marks)

    def cells(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each pair of nodes, the same either way round if undirected."""
        if self.two_sided:
            return source, target - self.first_column
        return np.minimum(source, target), np.maximum(source, target)

    def roles(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The roles that the two nodes of each pair have in it."""
        return source, target + (self.sides[-1].start - self.first_column)

    def keys(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """One number for each pair of nodes."""
        row, column = self.cells(source, target)
        return row.astype(np.int64) * self.shape[1] + column

    def ends(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source and target nodes of each key."""
        row, column = np.divmod(keys, self.shape[1])
        return row.astype(np.int32), (column + self.first_column).astype(np.int32)

    def __str__(self) -> str:
        rows, columns = self.shape
        return f"{rows:,} by {columns:,} nodes" if self.kind == "bipartite" else f"{rows:,} nodes"


def _consecutive(sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(sum(sizes[:k]), sum(sizes[: k + 1])) for k in range(len(sizes)))
