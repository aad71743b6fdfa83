"""From adjacency and covariate matrices to a `Listing`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from .labels import align, distinct_labels, name_pair
from .layers import Name, locate_layers, read_layers
from .layout import Kind, Layers, Layout
from .listing import Listing, agree, make_listing
from .matrix_tables import is_table, read_matrix_table
from .messages import LOOKS_DIRECTED
from .nodes import NodesLike, arrange, read_nodes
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
    axis: tuple[Name, Any] | None = None,
) -> Listing:
    """Read an adjacency matrix. Without covariates, only its non-zero entries are stored."""
    if "y" in covariates:
        raise ValueError("The outcome is called 'y', so give the covariate 'y' another name.")
    where, groups = "the adjacency matrix", _given_labels(labels, kind)
    layers = None if axis is None else _find_layers(matrix, *axis)
    given, outcomes, known = _by_layer(matrix, layers, where), [], "labels="
    for place, values in given.items():
        outcome, found = _read_matrix(values, kind, groups, place, known, is_outcome=True)
        known, groups = place if groups is None else known, found
        outcomes.append(outcome)
    assert groups is not None
    if labels is None and not is_table(next(iter(given.values()))):
        where += " (numbered from 0 unless you pass labels=)"
    matrices = {"y": outcomes}
    for name, values in covariates.items():
        each = _by_layer(values, layers, f"the covariate matrix {name!r}")
        matrices[str(name)] = [_read_matrix(m, kind, groups, k, where)[0] for k, m in each.items()]
    parts = read_nodes(nodes, groups, layers)
    for index, part in zip(groups, parts, strict=True):
        if part is not None:
            align(part.nodes, index, "the node table", where)
    layout = Layout.of(kind, groups, self_pairs, layers)
    frame, present = arrange(parts, groups, layout)

    # A zero for an absent node is listed, so that it is refused and not taken for unobserved.
    is_dense = bool(covariates) or (present is not None and not present.all())
    cells = [_listed_cells(outcome, layout, is_dense) for outcome in outcomes]
    columns = {
        name: np.concatenate([_entries(each[k % len(each)], *at) for k, at in enumerate(cells)])
        for name, each in matrices.items()
    }
    row, column = np.concatenate(cells, 1)
    layer = np.repeat(np.arange(len(cells)), [at.shape[1] for at in cells])
    return make_listing(
        layout,
        frame,
        row,
        column + layout.first_column,
        Table(pd.DataFrame(columns), where),
        unlisted="zero",
        impossible=impossible_keys(impossible, frame.index, layout),
        layer=None if layers is None else layer,
        present=present,
    )


def _listed_cells(outcome: Any, layout: Layout, is_dense: bool) -> np.ndarray:
    row, column = np.indices(layout.shape).reshape(2, -1) if is_dense else outcome.nonzero()
    keep = (row <= column) | layout.two_sided
    if layout.kind != "bipartite" and not layout.self_pairs:
        # An empty diagonal is how a matrix says "no self pairs": there is nothing to count.
        keep &= (row != column) | (np.nan_to_num(outcome.diagonal()) != 0)[row]
    return np.array([row[keep], column[keep]])


def _is_stack(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and (is_table(value[0]) or len(np.shape(value[0])) == 2)
    return isinstance(value, Mapping) or (not is_table(value) and len(np.shape(value)) == 3)


def _keys(matrices: Any, name: Name) -> Table:
    keys = list(matrices) if isinstance(matrices, Mapping) else range(len(matrices))
    return Table(pd.DataFrame({name: keys}), "the matrices' keys")


def _find_layers(matrices: Any, name: Name, flag: Any) -> Layers:
    if flag is not True or not _is_stack(matrices):
        raise TypeError(
            f"For {name}s, pass {name}=True with a dict of matrices by {name}, or with an array "
            f"of shape ({name}, source, target)."
        )
    return read_layers(_keys(matrices, name), name, name)


def _by_layer(value: Any, layers: Layers | None, where: str) -> dict[str, Any]:
    """Each layer's matrix, or the one that all share, under the name that messages give it."""
    if not _is_stack(value):
        return {where: value}
    if layers is None:
        raise TypeError(
            f"Expected a 2-D array, a sparse matrix or a data frame for {where}, but got several. "
            "If they are layers or times, pass layer=True or time=True."
        )
    order = locate_layers(_keys(value, layers.name), layers.name, layers)
    if sorted(order) != list(range(len(layers))):
        raise ValueError(
            f"Give {where} once, or once for each of the {len(layers)} {layers.name}s."
        )
    matrices = list(value.values() if isinstance(value, Mapping) else value)
    return {f"{where} {layers.where(order[k])}": matrices[k] for k in np.argsort(order)}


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
    matrix: Any, kind: Kind, labels: Groups | None, where: str, known: str, is_outcome: bool = False
) -> tuple[Any, Groups]:
    """A dense or sparse matrix of floats, in the order of `labels` if there are any."""
    if is_table(matrix):
        matrix = read_matrix_table(matrix, kind, labels, where, is_outcome)
    shape = np.shape(matrix)
    if len(shape) != 2:
        raise TypeError(
            f"Expected a 2-D array, a sparse matrix, a data frame or a path for {where}, but "
            f"got {type(matrix).__name__} of shape {shape}."
        )
    if shape[0] != shape[1] and kind != "bipartite":
        raise ValueError(
            f"Expected {where} to be square, but it is {shape[0]} x {shape[1]}. Delete any "
            "totals or notes. If its rows and columns are different nodes, pass "
            "bipartite=True."
        )
    if hasattr(matrix, "to_pandas"):  # An xarray.DataArray.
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
    if labels is None:
        labels, known = [rows, columns] if kind == "bipartite" else [rows], "its rows"
    order = np.ix_(
        align(rows, labels[0], f"the rows of {where}", known),
        align(columns, labels[-1], f"the columns of {where}", known),
    )
    return frame.to_numpy()[order], labels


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
