"""From adjacency and covariate matrices to a `Listing`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from .labels import align, distinct_labels, name_pair
from .layout import Kind, Layout
from .listing import Listing, agree, make_listing
from .messages import LOOKS_DIRECTED
from .nodes import NodesLike, read_nodes, stack
from .sources import impossible_keys
from .tables import Table

Groups = Sequence[pd.Index]
"""The labels of the nodes; or of the rows and of the columns, if the network is bipartite."""


def from_matrices(
    matrix: Any,
    *,
    kind: Kind,
    covariates: Mapping[str, Any],
    labels: Iterable[Any] | None,
    nodes: NodesLike,
    impossible: Any,
    self_pairs: bool,
) -> Listing:
    """Read an adjacency matrix. Without covariates, only its non-zero entries are stored."""
    if "y" in covariates:
        raise ValueError("The outcome is called 'y', so give the covariate 'y' another name.")
    where = "the adjacency matrix"
    outcome, groups = _read_matrix(matrix, kind, _given_labels(labels, kind), where, "labels=")
    if labels is None and not isinstance(matrix, pd.DataFrame):
        where += " (numbered from 0 unless you pass labels=)"
    matrices = {"y": outcome} | {
        str(name): _read_matrix(values, kind, groups, f"the covariate matrix {name!r}", where)[0]
        for name, values in covariates.items()
    }
    frames = [
        pd.DataFrame(index=index)
        if part is None
        else part.frame().iloc[align(part.labels, index, "the node table", where)].set_axis(index)
        for index, part in zip(groups, read_nodes(nodes, groups), strict=True)
    ]
    frame, layout = stack(frames), Layout.of(kind, groups, self_pairs)

    row, column = np.indices(layout.shape).reshape(2, -1) if covariates else outcome.nonzero()
    keep = (row <= column) | layout.two_sided
    if kind != "bipartite" and not self_pairs:
        # An empty diagonal is how a matrix says "no self pairs": there is nothing to count.
        keep &= (row != column) | (np.nan_to_num(outcome.diagonal()) != 0)[row]
    row, column = row[keep], column[keep]
    return make_listing(
        layout,
        frame,
        row,
        column + layout.first_column,
        Table(pd.DataFrame({k: _entries(m, row, column) for k, m in matrices.items()}), where),
        unlisted="zero",
        impossible=impossible_keys(impossible, frame.index, layout),
    )


def _given_labels(labels: Iterable[Any] | None, kind: Kind) -> Groups | None:
    if labels is None:
        return None
    groups = list(labels) if kind == "bipartite" else [labels]
    if kind == "bipartite" and (len(groups) != 2 or not all(map(is_list_like, groups))):
        raise TypeError("A bipartite matrix takes two lists of labels: labels=(rows, columns).")
    return [distinct_labels(group, "labels=") for group in groups]


def _entries(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns]).ravel() if len(rows) else np.empty(0)


def _read_matrix(
    matrix: Any, kind: Kind, labels: Groups | None, where: str, known: str
) -> tuple[Any, Groups]:
    """A dense or sparse matrix of floats, in the order of `labels` if there are any."""
    shape = np.shape(matrix)
    if len(shape) != 2:
        raise TypeError(
            f"Expected a 2-D array, a sparse matrix or a data frame for {where}, but got "
            f"{type(matrix).__name__} of shape {shape}. For a file, pass "
            "pandas.read_csv(path, index_col=0)."
        )
    if shape[0] != shape[1] and kind != "bipartite":
        raise ValueError(
            f"Expected {where} to be square, but it is {shape[0]} x {shape[1]}. If a column holds "
            "the labels, make it the index. If its rows and columns are different nodes, pass "
            "bipartite=True."
        )
    if hasattr(matrix, "to_pandas"):
        matrix = matrix.to_pandas()
    sizes = list(shape if kind == "bipartite" else shape[:1])
    if isinstance(matrix, pd.DataFrame):
        matrix, labels = _in_order(matrix, kind, labels, where, known)
    elif labels is None:
        labels = [distinct_labels(range(size), where) for size in sizes]
    elif [len(group) for group in labels] != sizes:
        found, wanted = (" by ".join(map(str, x)) for x in (sizes, map(len, labels)))
        raise ValueError(f"There are {found} nodes in {where}, but {wanted} in {known}.")

    if sparse.issparse(matrix):
        values = sparse.csr_array(matrix, dtype=float, copy=True)
        values.sum_duplicates()
    else:
        try:
            values = np.asarray(np.ma.filled(np.ma.asarray(matrix).astype(float), np.nan))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Every cell of {where} must be a number, or NaN if it is missing ({error})."
            ) from error
    if kind == "undirected":
        _require_symmetry(values, labels[0], where)
    return values, labels


def _in_order(
    frame: pd.DataFrame, kind: Kind, labels: Groups | None, where: str, known: str
) -> tuple[np.ndarray, Groups]:
    columns = distinct_labels(frame.columns, f"the columns of {where}")
    rows = distinct_labels(frame.index, f"the rows of {where}")
    # Rows that are merely counted, under labelled columns, follow the columns.
    if kind != "bipartite" and isinstance(frame.index, pd.RangeIndex) and set(rows) != set(columns):
        rows = columns
    if labels is None:
        labels, known = [rows, columns] if kind == "bipartite" else [rows], "its rows"
    order = np.ix_(
        align(rows, labels[0], f"the rows of {where}", known),
        align(columns, labels[-1], f"the columns of {where}", known),
    )
    cells = frame.to_numpy()
    if cells.dtype == object:
        cells = np.where(pd.isna(cells), np.nan, cells)
    return cells[order], labels


def _require_symmetry(values: Any, labels: pd.Index, where: str) -> None:
    rows, columns = values.nonzero()
    differs = ~agree(_entries(values, rows, columns), _entries(values, columns, rows))
    if differs.any():
        i, j = rows[differs][0], columns[differs][0]
        raise ValueError(
            f"Expected {where} to be symmetric, but it has {values[i, j]} for "
            f"{name_pair(labels, i, j)} and {values[j, i]} for {name_pair(labels, j, i)}. "
            f"{LOOKS_DIRECTED} To symmetrise a matrix A, pass A + A.T, (A + A.T) / 2 or "
            "numpy.maximum(A, A.T); if only one triangle is filled in, numpy.fmax(A, A.T) "
            "fills NaN and A + A.T fills zeros."
        )
