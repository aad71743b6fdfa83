"""Reading files and data frames into one kind of table, without interpreting any cell."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import narwhals as nw
import numpy as np
import pandas as pd

from .messages import counted, quoted, suggestion

type TableLike = Any
"""A path to a CSV or Parquet file, or a pandas, Polars or Arrow table."""

# Commas come last: a semicolon file may well have a comma in a column's name.
_SEPARATORS = "\t;|,"
_HEADER_ADVICE = (
    "The first row must hold the column names, with no title or comment above it, "
    "separated by commas, semicolons or tabs."
)


@dataclass(frozen=True)
class Table:
    """Cells under distinct names, indexed by line of the file or row of the frame."""

    frame: pd.DataFrame
    name: str
    separator: str | None = None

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
            f"{suggestion(str(name), columns)} {advice} {_HEADER_ADVICE if self.separator else ''}"
        )


def read_table(table: TableLike, role: str) -> Table:
    """Read a path or a frame; `role` names a frame in messages, as in ``"the node table"``.

    Only the first column may lack a name (R and pandas write row names so); it is called ``""``.
    """
    if isinstance(table, Table):
        return table
    separator = None
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        role = repr(path.name)
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = _from_pandas(pd.read_parquet(path))
        else:
            frame, separator = _read_text(path)
    elif isinstance(table, pd.DataFrame):
        frame = _from_pandas(table)
    else:
        native = nw.from_native(table, pass_through=True)
        if isinstance(native, nw.LazyFrame):
            native = native.collect()
        if not isinstance(native, nw.DataFrame):
            raise TypeError(
                f"Expected a path or a data frame for {role}, but got {type(table).__name__}."
            )
        frame = _from_pandas(native.to_pandas())
        # Polars lists unordered levels as it meets them, which would let rows pick the reference.
        for name, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return Table(_with_clean_names(frame, role), role, separator)


def _from_pandas(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn an index that carries labels into leading columns, and leave out blank rows."""
    names = frame.index.names
    if any(name is not None for name in names):
        frame = frame.reset_index([n for n in names if n is not None and n not in frame.columns])
    elif frame.index.inferred_type == "string":
        frame = frame.reset_index(names="")
    return frame.reset_index(drop=True).dropna(how="all")


def _with_clean_names(frame: pd.DataFrame, role: str) -> pd.DataFrame:
    # "Unnamed: 0" is what pandas.read_csv makes of an empty header cell.
    names = [
        re.sub(r"^Unnamed: \d+$", "", unicodedata.normalize("NFC", str(name).strip()))
        for name in frame.columns
    ]
    keep: list[int] = []
    for position, name in enumerate(names):
        if not name:
            cells = frame.iloc[:, position].dropna()
            if (cells == "").all():
                continue
            if keep:
                raise ValueError(f"Column {position + 1} of {role} has no name. {_HEADER_ADVICE}")
        keep.append(position)
    columns = pd.Index([names[position] for position in keep])
    if columns.has_duplicates:
        raise ValueError(
            f"More than one column of {role} is called {columns[columns.duplicated()][0]!r}. "
            f"Give each its own name. {_HEADER_ADVICE}"
        )
    if columns.empty:
        raise ValueError(f"There are no columns in {role}.")
    return frame.iloc[:, keep].set_axis(columns, axis=1)


def _read_text(path: Path) -> tuple[pd.DataFrame, str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first = next((line for line in file if line.strip()), "")
            unquoted = re.sub(r'"[^"]*"', "", first)
            separator = next((mark for mark in _SEPARATORS if mark in unquoted), ",")
            file.seek(0)
            rows = _rows(file, separator, repr(path.name))
            _, *header = next(rows, [0])
            # In pieces, since millions of Python strings take far more room than their columns.
            pieces = []
            while piece := list(itertools.islice(rows, 50_000)):
                pieces.append(pd.DataFrame(piece).set_index(0))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path.name!r} is not UTF-8 text. Save it as 'CSV UTF-8' or Parquet, "
            "or read it yourself and pass the data frame."
        ) from error
    if not pieces:
        raise ValueError(f"There are no rows of data in {path.name!r}. {_HEADER_ADVICE}")
    return pd.concat(pieces).set_axis(header, axis=1), separator


def _rows(file: TextIO, separator: str, name: str) -> Iterator[list[Any]]:
    """Each row that is not blank, as its line number and then its cells; the header first."""
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    header: list[str] = []
    line = 0
    try:
        for cells in reader:
            start, line = line + 1, reader.line_num
            text = "".join(cells)
            if not text.strip():
                continue
            if "\0" in text:
                raise ValueError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.")
            # A quote that is never closed swallows the rows below it into one cell.
            if line > start and any(
                piece.count(separator) >= len(header or cells) - 1
                for cell in cells
                for piece in cell.splitlines()[1:]
            ):
                raise ValueError(f"Line {start} of {name} opens a quote that it does not close.")
            if cells == header:
                raise ValueError(f"Line {start} of {name} repeats the header. Delete that line.")
            header = header or cells
            if len(cells) != len(header) and (
                len(cells) < len(header) or "".join(cells[len(header) :]).strip()
            ):
                raise ValueError(
                    f"Line {start} of {name} has {counted(len(cells), 'cell')} ({quoted(cells)}), "
                    f"but the header has {len(header)} ({quoted(header)}). {_HEADER_ADVICE} "
                    "Delete any notes, and put quotes around a cell that contains the separator."
                )
            yield [start, *cells[: len(header)]]
    except csv.Error as error:
        raise ValueError(
            f"Line {line + 1} of {name} cannot be read ({error}). Look for an unclosed quote."
        ) from error
