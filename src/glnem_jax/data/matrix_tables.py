"""A matrix in a file or a data frame: telling its labels from its cells."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import is_number, read_columns, read_numbers
from .labels import (
    as_text,
    counts_rows,
    distinct_labels,
    match_key,
    read_labels,
    text_cells,
    warn_if_total,
)
from .layout import Kind
from .listing import may_be_blank_zeros
from .tables import Table, has_number, open_table, with_clean_names


def is_table(matrix: Any) -> bool:
    """Whether a matrix is given as a path or a data frame."""
    native = nw.from_native(matrix, pass_through=True)
    return isinstance(native, str | os.PathLike | nw.DataFrame | nw.LazyFrame)


def read_matrix_table(
    source: Any, kind: Kind, known: Sequence[pd.Index] | None, where: str, is_outcome: bool
) -> pd.DataFrame | np.ndarray:
    """The numbers under their labels, or as an array if a file has no labels."""
    table = open_table(source, where)
    if table.is_sheet:  # Margins, which would hide that a matrix without labels is square.
        used = [bool(as_text(k)) or text_cells(v).notna().any() for k, v in table.frame.items()]
        table = replace(table, frame=table.frame.loc[:, used])
    if is_bare := table.is_sheet and _is_bare(table, kind):
        cells = pd.DataFrame(np.vstack([table.frame.columns, table.frame.to_numpy(object)]))
    else:
        cells = _labelled(table, kind, known, isinstance(source, pd.DataFrame))
    rows = distinct_labels(cells.index, f"the rows of {where}")
    columns = distinct_labels(cells.columns, f"the columns of {where}")
    if all(map(is_numeric_dtype, cells.dtypes)) and not table.is_sheet:
        numbers = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        numbers = _read_cells(cells.to_numpy(object), rows, columns, table, kind, is_outcome)
    if is_outcome:
        warn_if_total(rows, f"the rows of {table.name}")
        if kind == "bipartite":
            warn_if_total(columns, f"the columns of {table.name}")
    return numbers if is_bare else pd.DataFrame(numbers, rows, columns)


def _is_bare(table: Table, kind: Kind) -> bool:
    """Whether a sheet's first row is outcomes, and not a header."""
    corner, *header = first = [as_text(cell) for cell in table.frame.columns]
    if not has_number(header) or not all(map(is_number, first)):
        return False
    is_square = len(table.frame) == len(header)
    if corner and kind == "bipartite":
        is_unclear = _are_codes(pd.Series(first), any_order=False)
    elif kind == "bipartite" or not is_square:
        return False
    elif corner:
        is_unclear = len(header) > 3 and header == [str(k + 1) for k in range(len(header))]
    else:  # With an empty diagonal, a bare matrix has an empty corner too.
        diagonal = text_cells(pd.Series(np.diag(table.frame.to_numpy(object)[:, 1:])))
        if not diagonal.isna().all() or _are_codes(pd.Series(header), any_order=False):
            return False
        is_unclear = "" not in header and len(set(header)) == len(header)
    if is_unclear:
        raise ValueError(
            f"The first row of {table.name} may hold labels or outcomes. Give the rows and columns "
            "labels that are not numbers, or read it yourself and pass an array or a data frame."
        )
    return True


def _labelled(
    table: Table, kind: Kind, known: Sequence[pd.Index] | None, is_pandas: bool
) -> pd.DataFrame:
    """The cells, indexed by the labels of the rows."""
    index = table.frame.index
    if not table.is_sheet and (any(index.names) or index.inferred_type != "integer"):
        return table.frame
    if isinstance(table.frame.columns, pd.RangeIndex):
        return table.frame
    table = with_clean_names(table)
    frame, is_numbered = table.frame, is_pandas or not isinstance(index, pd.RangeIndex)
    if frame.columns[0] == "" and len(frame.columns) > 1:
        frame, is_numbered = frame.iloc[:, 1:].set_axis(list(read_labels(table, ""))), True
    elif table.is_sheet:
        frame, is_numbered = frame.reset_index(drop=True), False
    rows, first = [as_text(row) for row in frame.index], frame.columns[0]
    if not all(map(str.isdigit, rows)):
        return frame
    # The rows have numbers, which are their labels unless a column has better ones.
    is_count = counts_rows(rows)
    if kind != "bipartite":
        has_labels = frame.shape[1] == len(frame) + 1
    elif known is not None:
        has_labels = match_key(first) not in known[1].map(match_key)
    else:
        cells = text_cells(frame[first]).categories
        has_labels = not has_number(cells) and not all(map(is_number, cells))
        if not has_labels and _are_codes(frame[first], is_count, beside=frame.iloc[:, 1:]):
            raise ValueError(
                f"Column {first!r} of {table.name} may hold the labels of the rows, or outcomes. "
                "If it holds labels, make it the index, or in a file the first column, with an "
                "empty header cell. If it holds outcomes, label the rows with text."
            )
    if has_labels:
        return frame.iloc[:, 1:].set_axis(list(read_labels(table, first)))
    # Rows that are merely counted follow the columns.
    is_aligned = is_numbered and set(rows) == set(frame.columns)
    if kind != "bipartite" and is_count and not is_aligned and len(rows) == frame.shape[1]:
        return frame.set_axis(frame.columns)
    return frame


def _are_codes(cells: pd.Series, any_order: bool, beside: pd.DataFrame | None = None) -> bool:
    """Whether cells could be identifiers: all different, and not counts that include a zero."""
    texts = text_cells(cells)
    if len(texts.categories) < len(texts):
        return False
    numbers = read_columns(Table(pd.DataFrame({"cells": texts.astype(object)}), ""))["cells"]
    if not is_numeric_dtype(numbers):
        return True
    if not (numbers % 1 == 0).all():  # Fractions beside counts are codes, like 1.1 and 1.2.
        others = (
            [] if beside is None else text_cells(pd.Series(beside.to_numpy().ravel())).categories
        )
        return any_order and len(others) > 0 and not any(set(cell) & set(".,") for cell in others)
    is_numbering = numbers.min() > 0 or numbers.max() == len(numbers) - 1
    return numbers.is_monotonic_increasing or (any_order and is_numbering)


def _read_cells(
    cells: np.ndarray, rows: pd.Index, columns: pd.Index, table: Table, kind: Kind, is_outcome: bool
) -> np.ndarray:
    """All the cells as one column of numbers, so that they share a decimal mark."""
    is_self = np.equal.outer(rows.to_numpy(), columns.to_numpy()).ravel() & (kind != "bipartite")
    values = pd.Series(cells.ravel(), dtype=object)
    # A dash or a cross on the diagonal says that there are no self pairs.
    values[is_self] = values[is_self].replace(r"^\s*([^\w\s]*|[xX])\s*$", np.nan, regex=True)

    def place(cell: int) -> str:
        row, column = divmod(cell, len(columns))
        return f"row {rows[row]!r} and column {columns[column]!r} of {table.name}"

    numbers = read_numbers(values.infer_objects(), table.separator, place).to_numpy()
    if is_outcome and table.is_sheet:
        empty = text_cells(values).isna()
        # An empty triangle is another matter, which the check of symmetry explains.
        grid = empty.reshape(cells.shape)
        is_triangle = kind == "undirected" and not np.array_equal(grid, grid.T)
        if not is_triangle and may_be_blank_zeros(numbers, empty[~is_self]):
            raise ValueError(
                f"Many cells of {table.name} are empty, and none is zero. Write 0 in those that "
                "are zeros, and NA in those that are unobserved."
            )
    return numbers.reshape(cells.shape)
