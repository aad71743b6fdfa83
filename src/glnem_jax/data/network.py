"""The `Network` class: every way in, and one way to look at the result."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from . import matrices, sources, storage
from .listing import Listing
from .messages import counted, quoted
from .tables import TableLike


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An undirected network with its dyad and node covariates. It cannot be changed.

    Build one with `from_dyads`, `from_edges`, `from_adjacency` or `from_networkx`.

    Examples
    --------
    >>> import pandas as pd
    >>> edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "calls": [3, 1]})
    >>> network = Network.from_edges(edges)
    >>> network.n_nodes, network.n_pairs
    (3, 3)
    """

    _listing: Listing

    def __post_init__(self) -> None:
        if not isinstance(self._listing, Listing):
            raise TypeError(
                "Build a network with Network.from_dyads, from_edges, from_adjacency or "
                "from_networkx."
            )

    @classmethod
    def from_dyads(
        cls,
        table: TableLike,
        *,
        source: str = "source",
        target: str = "target",
        nodes: TableLike | None = None,
        impossible: Any = None,
        self_pairs: bool = False,
        confirm_unobserved: bool = False,
        directed: bool = False,
        bipartite: bool = False,
        layer: str | None = None,
        time: str | None = None,
    ) -> Self:
        """Read a table of pairs, in which a pair that is not listed is **unobserved**.

        Parameters
        ----------
        table : path or data frame
            One row for each pair, in either orientation, with the outcome and dyad covariates.
            CSV and Parquet files, and pandas, Polars and Arrow tables are read.
        source, target : str
            The columns that hold the two node labels.
        nodes : path or data frame, optional
            One row for each node, with its label in the first column (or a named or text index)
            and its covariates. It sets the order of the nodes, and may add nodes.
        impossible : path, data frame or list of (label, label), optional
            Pairs that cannot exist. They are neither fitted nor predicted.
        self_pairs : bool
            Whether to model each node's pair with itself. If not, such rows are left out and
            counted.
        confirm_unobserved : bool
            A table with unlisted pairs and no zeros is probably an edge list, and is refused.
            Pass True if its unlisted pairs really are unobserved.
        directed, bipartite, layer, time
            Not supported yet.
        """
        _refuse_unsupported(directed=directed, bipartite=bipartite, layer=layer, time=time)
        listing = sources.from_table(
            table,
            source=source,
            target=target,
            nodes=nodes,
            unlisted="unobserved",
            impossible=impossible,
            self_pairs=self_pairs,
            confirmed=confirm_unobserved,
        )
        listing.refuse_edge_list(list(listing.values.columns))
        return cls(listing)

    @classmethod
    def from_edges(
        cls,
        table: TableLike,
        *,
        source: str = "source",
        target: str = "target",
        nodes: TableLike | None = None,
        impossible: Any = None,
        self_pairs: bool = False,
        directed: bool = False,
        bipartite: bool = False,
        layer: str | None = None,
        time: str | None = None,
    ) -> Self:
        """Read an edge list, in which a pair that is not listed is **zero**.

        Any column can be the outcome, and so can ``y``, which is 1 on every listed pair unless
        the table has a ``y`` of its own. No column can be a covariate, since its values on the
        other pairs are unknown. Isolated nodes come from `nodes`.

        The parameters are those of `from_dyads`.
        """
        _refuse_unsupported(directed=directed, bipartite=bipartite, layer=layer, time=time)
        return cls(
            sources.from_table(
                table,
                source=source,
                target=target,
                nodes=nodes,
                unlisted="zero",
                impossible=impossible,
                self_pairs=self_pairs,
            )
        )

    @classmethod
    def from_adjacency(
        cls,
        matrix: Any,
        covariates: Mapping[str, Any] | None = None,
        *,
        labels: Iterable[object] | None = None,
        nodes: TableLike | None = None,
        impossible: Any = None,
        self_pairs: bool = False,
        directed: bool = False,
        bipartite: bool = False,
    ) -> Self:
        """Read a symmetric matrix, whose entries become the outcome ``y``.

        Parameters
        ----------
        matrix : array, SciPy sparse matrix or data frame, shape (node, node)
            NaN marks an unobserved pair.
        covariates : dict of matrices, optional
            Dyad covariates by name. Data frames are aligned by label, and arrays by position.
        labels : sequence, optional
            The nodes in order. The default is a data frame's index, or else 0, 1, 2, ...
        nodes, impossible, self_pairs, directed, bipartite
            As in `from_dyads`, except that `nodes` is put in the matrix's order.
        """
        _refuse_unsupported(directed=directed, bipartite=bipartite)
        return cls(
            matrices.from_matrices(
                matrix,
                covariates=covariates or {},
                labels=labels,
                nodes=nodes,
                impossible=impossible,
                self_pairs=self_pairs,
            )
        )

    @classmethod
    def from_networkx(cls, graph: Any, *, impossible: Any = None, self_pairs: bool = False) -> Self:
        """Read an undirected NetworkX graph as an edge list (see `from_edges`).

        Node attributes become node covariates, and edge attributes become columns.
        `impossible` and `self_pairs` are as in `from_dyads`.
        """
        return cls(sources.from_graph(graph, impossible=impossible, self_pairs=self_pairs))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore a network from the result of `to_arrays`."""
        return cls(storage.from_arrays(arrays))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The network as one-dimensional arrays: numbers, and one JSON string in ``"header"``."""
        return storage.to_arrays(self._listing)

    @property
    def labels(self) -> pd.Index:
        """The node labels, as text."""
        return self._listing.nodes.index.copy()

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return len(self._listing.nodes)

    @property
    def n_pairs(self) -> int:
        """The number of pairs that can exist, observed or not."""
        return self._listing.n_pairs

    @property
    def self_pairs(self) -> bool:
        """Whether each node's pair with itself is modelled."""
        return self._listing.self_pairs

    @property
    def nodes(self) -> pd.DataFrame:
        """A copy of the node covariates, indexed by label."""
        return self._listing.nodes.copy()

    @property
    def dyads(self) -> pd.DataFrame:
        """A copy of the listed pairs, each once: ``source``, ``target`` and their columns."""
        return self._first_dyads(None)

    def _first_dyads(self, count: int | None) -> pd.DataFrame:
        source, target = self._listing.ends(self._listing.keys[:count])
        ends = pd.DataFrame({"source": self.labels[source], "target": self.labels[target]})
        return pd.concat([ends, self._listing.values.iloc[:count].copy()], axis=1)

    def __repr__(self) -> str:
        listing = self._listing
        pairs = [f"{len(listing.keys):,} listed"]
        for count, what in (
            (listing.n_unlisted, f"unlisted ({listing.unlisted})"),
            (len(listing.impossible), "impossible"),
            (listing.n_self_left_out, "self left out"),
            (listing.n_repeats, "repeated and merged"),
        ):
            if count:
                pairs.append(f"{count:,} {what}")
        return (
            f"Undirected network of {counted(self.n_nodes, 'node')}: {quoted(self.labels, 4)}\n"
            f"  pairs: {', '.join(pairs)}\n"
            f"  dyad columns: {quoted(listing.values.columns, 12)}\n"
            f"  node columns: {quoted(listing.nodes.columns, 12)}"
        )

    def _repr_html_(self) -> str:
        table = self._first_dyads(5).to_html(index=False, escape=True)
        return f"<div><pre>{html.escape(repr(self))}</pre>{table}</div>"


def _refuse_unsupported(**options: object) -> None:
    remedies = {
        "directed": "Combine the two directions of each pair, by their sum, mean or maximum.",
        "bipartite": "Only networks with one kind of node can be fitted.",
        "layer": "Select the rows of one layer.",
        "time": "Select the rows of one time.",
    }
    for name, value in options.items():
        if value:
            raise NotImplementedError(f"{name}={value!r} is not supported yet. {remedies[name]}")
