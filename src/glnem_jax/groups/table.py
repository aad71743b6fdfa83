"""Reading and checking a numeric table whose rows belong to groups."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from glnem_jax.data.messages import counted, quoted, suggestion


@dataclasses.dataclass(frozen=True, eq=False)
class GroupedTable:
    """The data as they were given.

    Attributes
    ----------
    values
        Shape (row, column), with NaN where an entry is missing.
    codes
        Each row's position in `groups`.
    rows, columns, groups
        The labels. One matrix has no `groups`, and all its codes are 0.
    """

    values: np.ndarray
    codes: np.ndarray
    rows: pd.Index
    columns: pd.Index
    groups: pd.Index | None

    @functools.cached_property
    def members(self) -> list[np.ndarray]:
        """The positions of each group's rows."""
        return [np.flatnonzero(self.codes == code) for code in range(self.codes.max() + 1)]

    def describe(self, group: int) -> str:
        """Name a group in a message."""
        return "the matrix" if self.groups is None else f"the group {str(self.groups[group])!r}"


def read_matrix(matrix: Any) -> GroupedTable:
    """Return one matrix, from an array or a data frame."""
    frame = _as_frame(matrix)
    if frame is None:
        frame = _from_array(matrix)
    _check_labels(frame)
    values = _numbers(frame, "Drop it, or make it the index if it labels the rows.")
    return GroupedTable(values, np.zeros(len(frame), int), frame.index, frame.columns, None)


def read_groups(data: Any, group: Hashable, columns: Sequence[Hashable] | None) -> GroupedTable:
    """Return the `columns` of a data frame, with its rows grouped by the column `group`."""
    frame = _as_frame(data)
    if frame is None:
        raise TypeError(
            f"fit_groups takes a data frame, not {type(data).__name__}. Read a file with "
            "pandas.read_csv, or use fit_svd for one matrix."
        )
    if not isinstance(group, Hashable):
        raise TypeError(f"group must be the name of a column, not {type(group).__name__}.")
    _check_labels(frame)
    chosen = [name for name in frame.columns if name != group] if columns is None else columns
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    for name in (group, *chosen):
        if name not in frame.columns:
            raise ValueError(
                f"There is no column {name!r}; the columns are {quoted(frame.columns)}."
                f"{suggestion(str(name), map(str, frame.columns))}"
            )
    if group in chosen:
        raise ValueError(f"The column {group!r} holds the groups, so leave it out of columns=.")
    codes, groups = _code_groups(frame[group])
    frame = frame[chosen]
    _check_labels(frame)
    values = _numbers(frame, "Choose the others with columns=, or make it the index.")
    return GroupedTable(values, codes, frame.index, frame.columns, groups)


def _as_frame(data: Any) -> pd.DataFrame | None:
    if isinstance(data, pd.DataFrame):
        return data
    native = nw.from_native(data, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    return native.to_pandas() if isinstance(native, nw.DataFrame) else None


def _from_array(matrix: Any) -> pd.DataFrame:
    if sparse.issparse(matrix):
        raise TypeError(
            "A sparse matrix does not say whether its gaps are zeros or missing. Pass "
            "matrix.toarray(), with NaN for any missing entries."
        )
    if np.ndim(matrix) != 2:
        raise TypeError(
            "fit_svd takes a data frame or an array with two axes, not "
            f"{type(matrix).__name__} of shape {np.shape(matrix)}."
        )
    # pandas reads the masked entries of a masked array as NaN.
    array = matrix if isinstance(matrix, np.ma.MaskedArray) else np.asarray(matrix)
    return pd.DataFrame(array).infer_objects()


def _check_labels(frame: pd.DataFrame) -> None:
    remedies = {"column": "Rename or drop one.", "row": "reset_index(drop=True) numbers the rows."}
    for (axis, remedy), labels in zip(remedies.items(), (frame.columns, frame.index), strict=True):
        # Files and plots hold labels as text, where 1 and "1" would meet.
        names = pd.Index([str(label) for label in labels])
        if names.has_duplicates:
            repeated = names[names.duplicated()].unique()
            raise ValueError(f"Some {axis}s share a label: {quoted(repeated)}. {remedy}")


def _code_groups(labels: pd.Series) -> tuple[np.ndarray, pd.Index]:
    is_blank = labels.isna().to_numpy() | np.array([not str(x).strip() for x in labels], bool)
    if is_blank.any():
        raise ValueError(
            f"The column {labels.name!r} gives no group for {counted(is_blank.sum(), 'row')}: "
            f"{quoted(labels.index[is_blank])}. Drop them, or give them a group of their own."
        )
    codes, found = pd.factorize(labels, sort=True)
    groups = pd.Index(list(found), name="group", tupleize_cols=False)
    names = pd.Index([str(label).strip() for label in groups])
    if names.has_duplicates:
        raise ValueError(
            f"The column {labels.name!r} writes a group in two ways: "
            f"{groups[names.duplicated(keep=False)].tolist()}. Make them the same."
        )
    if len(groups) < 2:
        raise ValueError(
            f"The column {labels.name!r} has {counted(len(groups), 'group')}, and pooling needs "
            "two or more. Use fit_svd for one matrix."
        )
    return codes, groups


def _numbers(frame: pd.DataFrame, remedy: str) -> np.ndarray:
    if min(frame.shape) < 2:
        raise ValueError(
            f"The data have {counted(frame.shape[0], 'row')} and "
            f"{counted(frame.shape[1], 'column')}, and need at least two of each."
        )
    is_missing = frame.isna().to_numpy()
    for axis, labels, is_empty in (
        ("column", frame.columns, is_missing.all(0)),
        ("row", frame.index, is_missing.all(1)),
    ):
        if is_empty.any():
            raise ValueError(
                f"Every entry is missing in {counted(is_empty.sum(), axis)}: "
                f"{quoted(labels[is_empty])}. Drop them, as nothing can be learned about them."
            )
    others = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    if others:
        more = f" The same goes for {quoted(others[1:])}." if others[1:] else ""
        raise ValueError(
            f"The column {others[0]!r} has the type {frame[others[0]].dtype}, not real numbers. "
            f"{remedy} If it holds numbers as text, convert it with pandas.to_numeric.{more}"
        )
    values = frame.to_numpy(float, copy=True, na_value=np.nan)
    if len(infinite := np.argwhere(np.isinf(values))):
        row, column = infinite[0]
        raise ValueError(
            f"The data have {counted(len(infinite), 'infinite value')}, the first in row "
            f"{str(frame.index[row])!r} of the column {str(frame.columns[column])!r}. A logarithm "
            "of 0 is the usual cause. Transform them, or mark them as missing with NaN."
        )
    return values
