"""The `Network` class: every way in, and one way to look at the result."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from . import matrices, sources, storage
from .labels import label_pairs
from .layers import choose_axis, choose_layers, require_layer
from .layout import SIDES, Layout, choose_kind
from .listing import Listing, Repeats
from .messages import quoted
from .nodes import NodesLike
from .tables import TableLike


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An undirected, directed or bipartite network with its covariates. It cannot be changed.

    It may have several layers, or several times, on the same nodes.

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
        nodes: NodesLike = None,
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
            One row for each pair, with the outcome and dyad covariates.
            Text, Excel, Stata, Parquet, Feather and GraphML files are read, compressed or not,
            and so are pandas, Polars and Arrow tables.
        source, target : str
            The columns that hold the two node labels.
        nodes : path or data frame, optional
            One row for each node, with its label in the first column (or a named or text index)
            and its covariates. It sets the order of the nodes, and may add nodes. A bipartite
            network also takes ``(sources, targets)``: a table, or None, for each side. It needs
            that if the sides share a label, or if a node is in no listed pair.
        impossible : path, data frame or list of (label, label), optional
            Pairs that cannot exist. They are neither fitted nor predicted.
        self_pairs : bool
            Whether to model each node's pair with itself. If not, such rows are left out and
            counted.
        confirm_unobserved : bool
            A table with no zeros, and with pairs that are unlisted or many that are empty, is
            probably an edge list, and is refused. Pass True if they really are unobserved.
        directed : bool
            Whether (a, b) and (b, a) are two pairs. If not, either orientation names the pair.
        bipartite : bool
            Whether sources and targets are two sets of nodes, which may share labels.
        layer, time : str, optional
            The column that says which layer a row is in, or which time it is at. Times are
            numbers, dates or an ordered Categorical, and are treated as equally spaced. If
            `nodes` has this column too, its covariates may vary, and a node is **absent** wherever
            it has no row: its pairs there are unobserved. If `impossible` lacks the column, its
            pairs are impossible throughout.
        """
        listing = sources.from_table(
            table,
            kind=choose_kind(directed, bipartite, self_pairs),
            source=source,
            target=target,
            nodes=nodes,
            unlisted="unobserved",
            impossible=impossible,
            self_pairs=self_pairs,
            confirmed=confirm_unobserved,
            axis=choose_axis(layer, time),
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
        nodes: NodesLike = None,
        impossible: Any = None,
        self_pairs: bool = False,
        directed: bool = False,
        bipartite: bool = False,
        layer: str | None = None,
        time: str | None = None,
        repeats: Repeats = None,
    ) -> Self:
        """Read an edge list, in which a pair that is not listed is **zero**.

        Any column can be the outcome, and so can ``y``, which is 1 on every listed pair unless
        the table has a ``y`` of its own. No column can be a covariate, since its values on the
        other pairs are unknown. Isolated nodes come from `nodes`.

        With `layer` or `time`, a node with no edge in one of them has zeros there. To make it
        absent instead, give `nodes` that column, with a row wherever a node is present.

        Parameters
        ----------
        repeats : {"count", "merge"}, optional
            What it means when a list without amounts has the same edge on several rows. With
            ``"count"``, each row is an event, ``y`` is their number, and other columns are left
            out. With ``"merge"``, the rows are one tie. Only a Bernoulli fit needs no answer.
        table, source, target, nodes, impossible, self_pairs, directed, bipartite, layer, time
            As in `from_dyads`.
        """
        return cls(
            sources.from_table(
                table,
                kind=choose_kind(directed, bipartite, self_pairs),
                source=source,
                target=target,
                nodes=nodes,
                unlisted="zero",
                repeats=repeats,
                axis=choose_axis(layer, time),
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
        labels: Iterable[Any] | None = None,
        nodes: NodesLike = None,
        impossible: Any = None,
        self_pairs: bool = False,
        directed: bool = False,
        bipartite: bool = False,
        layer: bool = False,
        time: bool = False,
    ) -> Self:
        """Read a matrix, whose entries become the outcome ``y``.

        Parameters
        ----------
        matrix : array, SciPy sparse matrix, data frame or path, shape (source, target)
            NaN marks an unobserved pair. It is square unless `bipartite`, and symmetric unless
            `directed` or `bipartite`. A file has its labels in the header and the first column.
        covariates : dict of matrices, optional
            Dyad covariates by name. Frames and files are aligned by label, and arrays by position.
        labels : sequence, optional
            The nodes in order, or ``(rows, columns)`` if `bipartite`. The default is a data
            frame's own labels, or else 0, 1, 2, ...
        nodes, impossible, self_pairs, directed, bipartite
            As in `from_dyads`, except that `nodes` is put in the matrix's order.
        layer, time : bool
            Whether `matrix` is several: a dict by layer or time, or a stack whose first axis they
            are, numbered from 0. Each covariate is then several too, or one that all share.
        """
        return cls(
            matrices.from_matrices(
                matrix,
                kind=choose_kind(directed, bipartite, self_pairs),
                covariates=covariates or {},
                labels=labels,
                axis=choose_axis(layer, time),
                nodes=nodes,
                impossible=impossible,
                self_pairs=self_pairs,
            )
        )

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        impossible: Any = None,
        self_pairs: bool = False,
        directed: bool | None = None,
        bipartite: bool = False,
    ) -> Self:
        """Read a NetworkX graph, or the path of a GraphML file, as an edge list (see `from_edges`).

        Node attributes become node covariates, and edge attributes become columns.

        Parameters
        ----------
        directed : bool, optional
            The default is the graph's own kind. A value that contradicts it is an error.
        bipartite : bool
            Whether to take the node attribute ``bipartite`` as the side: 0 for the sources and 1
            for the targets.
        impossible, self_pairs
            As in `from_dyads`.
        """
        return cls(
            sources.from_graph(
                graph,
                directed=directed,
                bipartite=bipartite,
                impossible=impossible,
                self_pairs=self_pairs,
            )
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore a network from the result of `to_arrays`."""
        return cls(storage.from_arrays(arrays))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The network as one-dimensional arrays: numbers, and one JSON string in ``"header"``."""
        return storage.to_arrays(self._listing)

    def select_layers(self, labels: Any) -> Self:
        """Keep a list of layers or times; or, given one label, that one as a single network.

        A single network has only the nodes that are present in it.
        """
        if not is_list_like(labels):
            return type(self)(self._listing.only(require_layer(self.layout.layers, labels)))
        return type(self)(self._listing.take(*choose_layers(self.layout.layers, labels)))

    @property
    def labels(self) -> pd.Index:
        """The node labels, as text. A bipartite network has its rows' and then its columns'."""
        return self._listing.labels.copy()

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the nodes that can be a source: the rows of any matrix of the pairs."""
        return self.labels[self.layout.groups[0]]

    @property
    def column_labels(self) -> pd.Index:
        """The labels of the nodes that can be a target: the columns of any matrix of the pairs."""
        return self.labels[self.layout.groups[-1]]

    @property
    def roles(self) -> pd.Index:
        """What has a position and an effect: each node, or each (side, node) if there are two."""
        layout = self.layout
        if not layout.two_sided:
            return self.labels
        codes, labels = pd.factorize(self.labels[layout.role_nodes])
        return pd.MultiIndex([SIDES, labels], [layout.role_sides, codes], names=["side", "node"])

    @property
    def layout(self) -> Layout:
        """The `kind` of network and the `shape` of its matrix."""
        return self._listing.layout

    @property
    def layers(self) -> pd.Index | None:
        """The layers, or the times in order, named ``layer`` or ``time``; else ``None``."""
        return None if self.layout.layers is None else self.layout.layers.index

    @property
    def directed(self) -> bool:
        """Whether each two nodes make two pairs, one in each direction."""
        return self.layout.kind == "directed"

    @property
    def bipartite(self) -> bool:
        """Whether the sources and the targets are two sets of nodes."""
        return self.layout.kind == "bipartite"

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return self.layout.n_nodes

    @property
    def n_pairs(self) -> int:
        """The number of pairs that can exist, observed or not, summed over any layers."""
        return self._listing.n_pairs

    @property
    def self_pairs(self) -> bool:
        """Whether each node's pair with itself is modelled."""
        return self.layout.self_pairs

    @property
    def nodes(self) -> pd.DataFrame:
        """A copy of the node covariates, indexed by label, or by (side, node) if bipartite.

        If they were given by layer or time, that leads the index, and absent nodes have no row.
        """
        nodes, present = self._listing.nodes.copy(), self._listing.present
        index = self.roles if self.bipartite else self.labels
        if present is None or self.layers is None:
            return nodes.set_axis(index)
        layer, node = np.nonzero(present)
        levels = [index[node].get_level_values(k) for k in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays([self.layers[layer], *levels])
        return nodes[present.ravel()].set_axis(index)

    @property
    def dyads(self) -> pd.DataFrame:
        """A copy of the listed pairs: ``source``, ``target``, any ``layer`` or ``time``, etc."""
        return self._first_dyads(None)

    def _first_dyads(self, count: int | None) -> pd.DataFrame:
        layout, keys = self.layout, self._listing.keys[:count]
        ends = label_pairs(self.labels, layout, *layout.ends(keys), layout.layer_of(keys))
        return pd.concat([ends, self._listing.values.iloc[:count].copy()], axis=1)

    def __repr__(self) -> str:
        listing = self._listing
        pairs = [f"{len(listing.keys):,} listed"]
        for count, what in (
            (listing.n_unlisted, f"unlisted ({listing.unlisted})"),
            (listing.n_absent, "with an absent node (unobserved)"),
            (len(listing.impossible), "impossible"),
            (listing.n_self_left_out, "self left out"),
            (listing.n_repeats, "repeated and merged"),
        ):
            if count:
                pairs.append(f"{count:,} {what}")
        labels = " by ".join(quoted(self.labels[group], 4) for group in self.layout.groups)
        if self.layers is not None:
            labels += f"\n  {self.layers.name}s: {quoted(self.layers, 12)}"
        return (
            f"{self.layout.kind.capitalize()} network of {self.layout}: {labels}\n"
            f"  pairs: {', '.join(pairs)}\n"
            f"  dyad columns: {quoted(listing.values.columns, 12)}\n"
            f"  node columns: {quoted(listing.nodes.columns, 12)}"
        )

    def _repr_html_(self) -> str:
        table = self._first_dyads(5).to_html(index=False, escape=True)
        return f"<div><pre>{html.escape(repr(self))}</pre>{table}</div>"
