"""From a file or a data frame to one kind of table: cells under a header."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from .files import Sheet, from_arrow, read_file
from .messages import counted, quoted, suggestion

type TableLike = Any
"""A path to a text, Excel, Stata, Parquet or Feather file, or a pandas, Polars or Arrow table."""

_HEADER_ADVICE = (
    "One row must name every column, and in a text file the names are separated by commas, "
    "semicolons or tabs."
)


@dataclass(frozen=True)
class Table:
    """Cells under distinct names, indexed by line of the file or row of the frame."""

    frame: pd.DataFrame
    name: str
    separator: str | None = None
    header_line: int = 0

    @property
    def is_sheet(self) -> bool:
        """Whether it is from a text file or a workbook, whose cells anyone may have typed."""
        return self.header_line > 0

    def place(self, row: int) -> str:
        """Where the user will find the row at this position."""
        return f"{'line' if self.separator else 'row'} {self.frame.index[row]} of {self.name}"

    def select(self, rows: np.ndarray) -> Table:
        """The rows at these positions."""
        return replace(self, frame=self.frame.iloc[rows])

    def without(self, columns: Iterable[str]) -> Table:
        """The other columns."""
        return replace(self, frame=self.frame.drop(columns=list(columns)))

    def find(self, name: str, advice: str) -> str:
        """The column called `name`, in whatever letter case."""
        columns = list(self.frame.columns)
        if name in columns:
            return name
        matches = [column for column in columns if column.casefold() == str(name).casefold()]
        if len(matches) == 1:
            return matches[0]
        raise ValueError(
            f"There is no column {name!r} in {self.name}; its columns are {quoted(columns)}."
            f"{suggestion(str(name), columns)} {advice} {_HEADER_ADVICE if self.is_sheet else ''}"
        )


def read_table(table: TableLike, role: str, names: Iterable[str] = ()) -> Table:
    """Read a path or a frame; `role` names a frame in messages, as in ``"the node table"``.

    `names` are columns that it should have, which tell the header from any title above it.
    Only the first column may lack a name (R and pandas write row names so); it is called ``""``.
    """
    if isinstance(table, Table):
        return table
    return as_columns(open_table(table, role, names))


def as_columns(table: Table) -> Table:
    """An opened table with any labels of its index among its columns, and with clean names."""
    if not table.is_sheet:
        table = replace(table, frame=_without_index(table.frame))
    return with_clean_names(table)


def open_table(source: TableLike, role: str, names: Iterable[str] = ()) -> Table:
    """A path or a frame with its names as they are, and any index that pandas gave it."""
    if isinstance(source, str | os.PathLike):
        found = read_file(source)
        if isinstance(found, Sheet):
            return _tabulate(found, names)
        return Table(found, repr(Path(source).name))
    if isinstance(source, pd.DataFrame):
        return Table(source, role)
    native = nw.from_native(source, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if not isinstance(native, nw.DataFrame):
        raise TypeError(
            f"Expected a path or a data frame for {role}, but got {type(source).__name__}."
        )
    return Table(from_arrow(native.to_arrow()), role)


def _without_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn an index that carries labels into leading columns, and leave out blank rows."""
    names = frame.index.names
    if any(name is not None for name in names):
        frame = frame.reset_index([n for n in names if n is not None and n not in frame.columns])
    elif frame.index.inferred_type == "string":
        frame = frame.reset_index(names="")
    return frame.reset_index(drop=True).dropna(how="all")


def with_clean_names(table: Table) -> Table:
    """The table with its names as distinct text, and without its empty, unnamed columns."""
    frame = table.frame
    names = [unicodedata.normalize("NFC", str(name).strip()) for name in frame.columns]
    keep: dict[str, int] = {}
    for position, name in enumerate(names):
        if re.fullmatch(r"(Unnamed: \d+)?", name):  # pandas names an empty header cell so.
            filled = frame.iloc[:, position].astype("string").fillna("").str.strip() != ""
            if not filled.any():
                continue
            name = name if keep else ""
            if keep and not name:
                row = int(filled.argmax())
                cell = quoted([frame.iat[row, position]])
                raise ValueError(
                    f"Column {position + 1} has no name, but holds {cell} on {table.place(row)}. "
                    "Name it, or delete it."
                )
        if keep.setdefault(name, position) != position:
            raise ValueError(
                f"More than one column of {table.name} is called {name!r}. Give each its own "
                "name, in a header of one row."
            )
    if not keep:
        raise ValueError(f"There are no columns in {table.name}.")
    return replace(table, frame=frame.iloc[:, list(keep.values())].set_axis(list(keep), axis=1))


def _tabulate(sheet: Sheet, names: Iterable[str]) -> Table:
    """The rows below a sheet's header."""
    top = list(itertools.islice(sheet.rows, 100))
    at = _find_header([cells for _, cells in top], {str(name).casefold() for name in names})
    (line, header), *body = top[at:] or [(0, [])]
    if not body:
        raise ValueError(f"There are no rows of data in {sheet.name}. {_HEADER_ADVICE}")
    # R's write.table has no header cell for row names. With commas, it could be a decimal comma.
    is_longer = all(len(cells) == len(header) + 1 for _, cells in body)
    if is_longer and sheet.separator != "," and any(cells[-1] for _, cells in body):
        header = ["", *header]
    checked = _fitted_to(header, itertools.chain(body, sheet.rows), sheet)
    # In pieces, since millions of Python strings take far more room than their columns.
    pieces = [pd.DataFrame(piece) for piece in itertools.batched(checked, 50_000, strict=False)]
    frame = pd.concat(pieces).set_index(0).rename_axis(None)
    if sheet.separator is None:
        frame = frame.mask(frame == "").infer_objects()
    return Table(frame.set_axis(header, axis=1), sheet.name, sheet.separator, line)


def _find_header(rows: list[list[Any]], names: set[str]) -> int:
    """The row with the names, or else the first that spans the table, as a title does not."""
    is_named = [bool(names) and names <= {str(c).strip().casefold() for c in row} for row in rows]
    if any(is_named):  # Names that are merged down a header of several rows are in each of them.
        return [*is_named, False].index(False, is_named.index(True)) - 1
    filled = [{k for k, cell in enumerate(row) if str(cell).strip()} for row in rows]
    lower = filled[len(rows) // 2 :]
    used = {k for k in set().union(*lower) if 2 * sum(k in row for row in lower) > len(lower)}
    needed = set(sorted(used)[1:]) or used  # Row names have an empty corner above them.
    width = max(map(len, rows[len(rows) // 2 :]), default=0)  # Commas can make a title longer.
    at = next((k for k, row in enumerate(filled) if needed <= row <= set(range(width))), 0)
    # A row with a number, under one of several cells, is data whose header lacks a name.
    while at and len(filled[at - 1]) > max(1, len(used) / 2) and has_number(rows[at]):
        if not used <= filled[at]:  # An empty corner marks a header.
            break
        at -= 1
    return at


def has_number(cells: Iterable[Any]) -> bool:
    """Whether a row has a cell of digits, as data usually has, and a header or a note has not."""
    return any(re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", str(cell).strip()) for cell in cells)


def _fitted_to(
    header: list[Any], rows: Iterable[tuple[int, list[Any]]], sheet: Sheet
) -> Iterator[list[Any]]:
    """Each row as its number and then a cell for each of the header's."""
    width, unit = len(header), "Line" if sheet.separator else "Row"
    named = max(k for k, name in enumerate(header, 1) if str(name).strip())
    for line, cells in rows:
        if cells == header and not all(has_number([cell]) for cell in cells):
            raise ValueError(f"{unit} {line} of {sheet.name} repeats the header. Delete it.")
        if len(cells) != width:
            if len(cells) < named or "".join(cells[width:]).strip():
                raise ValueError(
                    f"Line {line} of {sheet.name} has {counted(len(cells), 'cell')} "
                    f"({quoted(cells)}), but the header has {width} ({quoted(header)}). Delete "
                    "any notes, and put quotes around a cell that contains the separator."
                )
            cells = (cells + [""] * width)[:width]
        yield [line, *cells]
