"""Opening a file with the library for its format, without interpreting any cell."""

import csv
import io
import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from .messages import quoted

_COMPRESSED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# With more candidates than these, short Western files are often taken for something rare.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030"),
)


class Sheet(NamedTuple):
    """The numbered rows that are not blank, of a text file or (with no separator) a worksheet."""

    rows: Iterator[tuple[int, list[Any]]]
    name: str
    separator: str | None = None


def read_file(path: str | os.PathLike[str]) -> Sheet | pd.DataFrame:
    """The rows of a text file or a workbook, or the frame of a format that names its columns."""
    from pyarrow import feather, parquet

    if (path := Path(path).expanduser()).is_dir() and path.suffix.lower() in _PARQUET:
        return from_arrow(parquet.read_table(path))
    with _opened(path) as (data, suffix, name):
        if suffix in _WORKBOOKS:
            return _read_workbook(data, name)
        if suffix in _PARQUET:
            return from_arrow(parquet.read_table(pa.BufferReader(data)))
        if suffix in (".feather", ".arrow", ".ipc"):
            return from_arrow(feather.read_table(pa.BufferReader(data)))
        if suffix == ".dta":
            # As categories, partly labelled counts would be replaced by their ranks.
            frame = pd.read_stata(io.BytesIO(data))
            return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
        return _read_text(data, name)


def is_graphml(source: Any) -> bool:
    """Whether this is the path of a GraphML file, which may be compressed."""
    return isinstance(source, str | os.PathLike) and ".graphml" in Path(source).name.lower()


def read_graph(path: str | os.PathLike[str]) -> Any:
    """The NetworkX graph in a GraphML file."""
    import networkx as nx

    with _opened(path) as (data, _, _):
        return nx.read_graphml(io.BytesIO(data))


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """An Arrow table as a frame, whose levels do not depend on the order of the rows."""
    frame, columns = table.to_pandas(), (table.schema.pandas_metadata or {}).get("columns", [])
    # Only pandas records an order for unordered levels. Others list them as they meet them.
    declared = {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered and name not in declared:
            frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[bytes, str, str]]:
    """A file's contents after decompression, their suffix, and the file's name for messages."""
    inner = Path(path).expanduser()
    data, name = inner.read_bytes(), repr(inner.name)
    try:
        if inner.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(data))
            # Folders and the hidden files that macOS adds are not tables.
            files = [each for each in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", each)]
            if len(files) != 1:
                raise ValueError(f"It holds {quoted(files)}. Unzip it, and pass one file.")
            data, inner = archive.read(files[0]), Path(files[0])
        if codec := _COMPRESSED.get(inner.suffix.lower()):
            data, inner = codec.decompress(data), Path(inner.stem)
        yield data, inner.suffix.lower(), name
    except MemoryError, Warning:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        kind = inner.suffix or "text"
        raise ValueError(f"{name} cannot be read as a {kind} file. {error}") from error


def _read_workbook(data: bytes, name: str) -> Sheet:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=True)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    # A single row or column is a page of notes, unless there is nothing else.
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    first, *others = tables or [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if others or first is not sheets[0]:
        warnings.warn(
            f"Of the sheets of {name} ({quoted(sheet.name for sheet in sheets)}), {first.name!r} "
            "is read. For another, save it as a file of its own.",
            stacklevel=2,
        )
    rows: list[list[Any]] = first.to_python(skip_empty_area=False, preserve_errors=True)
    filled = [(k, row) for k, row in enumerate(rows, 1) if "".join(map(str, row)).strip()]
    # A cell that is merged down a column is stored only in its top row.
    for (top, left), (bottom, right) in first.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
            row[left] = rows[top][left]
    name = f"sheet {first.name!r} of {name}" if others else name
    return Sheet(((k, list(map(_as_typed, row))) for k, row in filled), name)


def _as_typed(cell: Any) -> Any:
    if isinstance(cell, CellError):
        return cell.value
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _read_text(data: bytes, name: str) -> Sheet:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if not (encoding := found["encoding"]):
        raise ValueError("It has bytes that are not text. Save it as CSV, Excel or Parquet.")
    text = data.decode(encoding)
    if not text.isascii() and "utf" not in encoding.lower():
        words = dict.fromkeys(word for word in re.findall(r"[^\0-@]+", text) if not word.isascii())
        warnings.warn(
            f"{name} does not say how it is encoded. It is read as {encoding}, which gives "
            f"{quoted(words)}. If that is misspelled, save the file as 'CSV UTF-8'.",
            stacklevel=2,
        )
    if stated := re.match(r'"?sep=([^\r\n])[^\r\n]*', text):
        separator, text = stated[1], text[stated.end() :]
    else:
        separator = _find_separator(text)
    text = re.sub(rf'" +(?=[{re.escape(separator)}\r\n]|\Z)', '"', text)
    return Sheet(_split(text, separator, name), name, separator)


def _find_separator(text: str) -> str:
    """The mark that divides most lines in a row equally. Titles and decimal commas do not."""
    lines = [
        line for line in re.sub(r'"[^"]*"', "x", text[:2_000_000]).splitlines() if line.strip()
    ]

    def longest_run(mark: str) -> int:
        runs = itertools.groupby(line.count(mark) for line in lines[:100])
        return max((len(list(run)) for count, run in runs if count), default=0)

    # Commas lose a tie, as they are the likeliest to be part of a name or a number.
    best = max("\t;|,", key=longest_run)
    if longest_run(best) > 1:
        return best
    # R's write.table and NumPy's savetxt put spaces between quoted cells or numbers.
    return " " if re.match(r'"[^"]*" "|[-+.\de]+( [-+.\de]+)+[\r\n]', text) else ","


def _split(text: str, separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = io.StringIO(text, newline="")
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} of {name} opens a quote that does not close at the end of its cell. "
            'Close it, and write a quote inside a quoted cell as "".'
        ) from error
