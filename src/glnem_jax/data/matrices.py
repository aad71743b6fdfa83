"""From adjacency and covariate matrices to a `Listing`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .labels import align, distinct_labels, name_pair
from .listing import Listing, agree, make_listing
from .messages import LOOKS_DIRECTED
from .sources import impossible_keys, node_frame
from .tables import Table, TableLike


def from_matrices(
    matrix: Any,
    *,
    covariates: Mapping[str, Any],
    labels: Iterable[object] | None,
    nodes: TableLike | None,
    impossible: Any,
    self_pairs: bool,
) -> Listing:
    """Read an adjacency matrix. Without covariates, only its non-zero entries are stored."""
    if "y" in covariates:
        raise ValueError("The outcome is called 'y', so give the covariate 'y' another name.")
    where = "the adjacency matrix"
    given = None if labels is None else distinct_labels(labels, "labels=")
    outcome, index = _read_matrix(matrix, given, where, "labels=")
    if labels is None and not isinstance(matrix, pd.DataFrame):
        where += " (numbered from 0 unless you pass labels=)"
    matrices = {"y": outcome} | {
        str(name): _read_matrix(values, index, f"the covariate matrix {name!r}", where)[0]
        for name, values in covariates.items()
    }
    frame = pd.DataFrame(index=index)
    if nodes is not None:
        frame = node_frame(nodes)
        frame = frame.iloc[align(frame.index, index, "the node table", where)].set_axis(index)

    if covariates:
        source, target = np.triu_indices(len(index))
        # An empty diagonal is how a matrix says "no self pairs": there is nothing to count.
        keep = (source != target) | self_pairs | (np.nan_to_num(outcome.diagonal()) != 0)[source]
    else:
        source, target = outcome.nonzero()
        keep = (source < target) | (
            (source == target) & (self_pairs | ~np.isnan(outcome.diagonal()))[source]
        )
    source, target = source[keep], target[keep]
    return make_listing(
        frame,
        source,
        target,
        Table(pd.DataFrame({k: _entries(m, source, target) for k, m in matrices.items()}), where),
        unlisted="zero",
        impossible=impossible_keys(impossible, index),
        self_pairs=self_pairs,
    )


def _entries(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns]).ravel() if len(rows) else np.empty(0)


def _read_matrix(
    matrix: Any, labels: pd.Index | None, where: str, known: str
) -> tuple[Any, pd.Index]:
    """A symmetric dense or sparse matrix of floats, in the order of `labels` if there are any."""
    shape = np.shape(matrix)
    if len(shape) != 2:
        raise TypeError(
            f"Expected a 2-D array, a sparse matrix or a data frame for {where}, but got "
            f"{type(matrix).__name__} of shape {shape}. For a file, pass "
            "pandas.read_csv(path, index_col=0)."
        )
    if shape[0] != shape[1]:
        raise ValueError(
            f"Expected {where} to be square, but it is {shape[0]} x {shape[1]}. If a column holds "
            "the labels, make it the index. (bipartite=True is not supported yet.)"
        )
    if hasattr(matrix, "to_pandas"):
        matrix = matrix.to_pandas()
    if isinstance(matrix, pd.DataFrame):
        matrix, labels = _in_order(matrix, labels, where, known)
    elif labels is None:
        labels = distinct_labels(range(shape[0]), where)
    elif len(labels) != shape[0]:
        raise ValueError(f"There are {shape[0]} nodes in {where}, but {len(labels)} in {known}.")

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
    _require_symmetry(values, labels, where)
    return values, labels


def _in_order(
    frame: pd.DataFrame, labels: pd.Index | None, where: str, known: str
) -> tuple[np.ndarray, pd.Index]:
    columns = distinct_labels(frame.columns, f"the columns of {where}")
    rows = distinct_labels(frame.index, f"the rows of {where}")
    # Rows that are merely counted, under labelled columns, follow the columns.
    if isinstance(frame.index, pd.RangeIndex) and set(rows) != set(columns):
        rows = columns
    if labels is None:
        labels, known = rows, "its rows"
    order = np.ix_(
        align(rows, labels, f"the rows of {where}", known),
        align(columns, labels, f"the columns of {where}", known),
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
