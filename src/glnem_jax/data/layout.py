"""Which nodes make pairs, and where each pair sits in the model's arrays."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from glnem_jax.model.structures import Bipartite, Directed, Structure, Symmetric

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
class Layers:
    """A network's layers, or its times in order."""

    name: Literal["layer", "time"]
    labels: tuple[Any, ...]
    """Text; or numbers, for times that are."""
    column: str
    """What the user's tables call them."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.labels, name=self.name)

    def where(self, layer: int) -> str:
        """One of them, as messages show it: ``at time 1950`` or ``in layer 'advice'``."""
        return f"{'at' if self.name == 'time' else 'in'} {self.name} {self.labels[layer]!r}"


@dataclass(frozen=True)
class Layout:
    """A grid with a row for each source and a column for each target, in each layer if any.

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
    layers: Layers | None = None

    @classmethod
    def of(
        cls, kind: Kind, groups: Sequence[Sized], self_pairs: bool, layers: Layers | None = None
    ) -> Layout:
        """The layout of one group of nodes, or of a bipartite network's two."""
        layout = cls(kind, (len(groups[0]), len(groups[-1])), bool(self_pairs), layers)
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
    def structure(self) -> Structure:
        """The geometry of such a network's latent term."""
        if self.kind == "bipartite":
            return Bipartite(self.shape[0])
        return (Directed if self.two_sided else Symmetric)(self_pairs=self.self_pairs)

    @property
    def n_layers(self) -> int:
        """The number of matrices, which is 1 for a single network."""
        return 1 if self.layers is None else len(self.layers)

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of the model's arrays: `shape`, after an axis for the layers if any."""
        return self.shape if self.layers is None else (self.n_layers, *self.shape)

    @property
    def single(self) -> Layout:
        """The layout of one layer."""
        return replace(self, layers=None)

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
        return self.structure.count_pairs(self.shape) * self.n_layers

    def is_pair(self) -> np.ndarray:
        """A grid that marks one cell for each pair."""
        return np.broadcast_to(self.structure.is_pair(np.empty(self.shape, bool)), self.grid).copy()

    def cells(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each pair of nodes, the same either way round if undirected."""
        if self.two_sided:
            return source, target - self.first_column
        return np.minimum(source, target), np.maximum(source, target)

    def roles(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The roles that the two nodes of each pair have in it."""
        return source, target + (self.sides[-1].start - self.first_column)

    def keys(
        self, source: np.ndarray, target: np.ndarray, layer: np.ndarray | None = None
    ) -> np.ndarray:
        """One number for each pair of nodes in each layer."""
        row, column = self.cells(source, target)
        keys = row.astype(np.int64) * self.shape[1] + column
        return keys if layer is None else keys + layer.astype(np.int64) * math.prod(self.shape)

    def ends(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source and target nodes of each key."""
        row, column = np.divmod(keys % math.prod(self.shape), self.shape[1])
        return row.astype(np.int32), (column + self.first_column).astype(np.int32)

    def layer_of(self, keys: np.ndarray) -> np.ndarray | None:
        """The layer of each key, if there are layers."""
        return None if self.layers is None else (keys // math.prod(self.shape)).astype(np.int32)

    def in_every_layer(self, keys: np.ndarray) -> np.ndarray:
        """The keys that one layer's pairs have in each layer in turn."""
        starts = np.arange(self.n_layers)[:, None] * math.prod(self.shape)
        return (starts + keys % math.prod(self.shape)).ravel()

    def where(self, layer: np.ndarray | None, row: int) -> str:
        """A row's layer as messages show it, after a space; or nothing."""
        return "" if self.layers is None or layer is None else f" {self.layers.where(layer[row])}"

    def __str__(self) -> str:
        rows, columns = self.shape
        nodes = f"{rows:,} by {columns:,} nodes" if self.kind == "bipartite" else f"{rows:,} nodes"
        if self.layers is None:
            return nodes
        name = self.layers.name
        return f"{nodes} {'at' if name == 'time' else 'in'} {self.n_layers:,} {name}s"


def _consecutive(sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(sum(sizes[:k]), sum(sizes[: k + 1])) for k in range(len(sizes)))
