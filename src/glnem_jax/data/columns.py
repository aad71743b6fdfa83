"""Deciding what a column holds: numbers, text or declared categories.

A column that is only partly numeric stays text, so that a column of notes never blocks a network.
It is refused when a formula uses it (`refuse_spoiled_numbers`).
"""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_complex_dtype, is_integer_dtype, is_numeric_dtype

from .labels import as_text, match_key, natural_order, text_cells
from .messages import quoted
from .tables import Table, has_number

MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "null", "<na>")
# Each way to write numbers, with its decimal mark. The last two separate all their thousands.
_SPELLINGS = (
    (".", r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity"),
    (",", r"(?:\d+,?\d*|,\d+)(?:e[-+]?\d+)?|inf|infinity"),
    (".", r"(?:0|[1-9]\d{0,2}(?:[, ']\d{3})*)(?:\.\d+)?"),
    (",", r"(?:0|[1-9]\d{0,2}(?:[. ']\d{3})*)(?:,\d+)?"),
)
_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_TO_ASCII = {0x2212: "-", 0xA0: " ", 0x202F: " ", 0x2019: "'"} | {
    code + 0xFEE0: chr(code)
    for code in range(0x21, 0x7F)  # The full-width forms.
}
_LOOKS_NUMERIC = re.compile(r"\W*[0-9]|[A-Z]{3} [0-9]|(?i:true|false)$")


def read_columns(table: Table) -> pd.DataFrame:
    """Every named column as bool, int64, float64, text or categorical."""
    frame = table.frame.drop(columns="", errors="ignore").reset_index(drop=True)
    texts = {name: text_cells(frame[name]) for name in frame if not _is_typed(frame[name])}
    words = {name: _words(cells.categories) for name, cells in texts.items()}
    # Decimal commas in other columns cast doubt on 1.234, but only its own column can settle it.
    separator = table.separator
    if separator != "," and any(
        each.str.fullmatch(r"-?\d+,\d\d?").any() for each in words.values()
    ):
        separator = ";"
    columns = {}
    for name in frame:
        if name not in texts:
            columns[name] = _standard(frame[name])
            continue
        numbers = _parse(words[name], separator)
        if numbers is None or _merged_codes(words[name], numbers):
            columns[name] = pd.Series(texts[name]).astype(object)
        else:
            columns[name] = pd.Series(_spread(numbers, texts[name].codes))
    return pd.DataFrame(columns, index=frame.index)


def read_numbers(
    column: pd.Series, separator: str | None, place: Callable[[int], str]
) -> pd.Series:
    """Cells that have to be numbers, as float64."""
    if is_numeric_dtype(column):
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    cells = text_cells(column)
    if (numbers := _parse(_words(cells.categories), separator)) is None:
        raise ValueError(not_a_number(pd.Series(cells, name=column.name), place))
    return pd.Series(_spread(numbers, cells.codes), dtype=float)


def is_number(cell: str) -> bool:
    """Whether a cell could be in a column of numbers."""
    return cell.lower() in ("", "true", "false", *MISSING_WORDS) or has_number([cell])


def take_or(values: np.ndarray, positions: np.ndarray, fill: float) -> np.ndarray:
    """``values[positions]``, with `fill` where the position is -1."""
    return np.append(values, [fill])[positions]


def _is_typed(column: pd.Series) -> bool:
    numeric = is_numeric_dtype(column) and not is_complex_dtype(column)
    return numeric or isinstance(column.dtype, pd.CategoricalDtype)


def _standard(column: pd.Series) -> pd.Series:
    """Reduce pandas' many types to the few that are saved and restored exactly."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        levels = levels.tolist() if is_numeric_dtype(levels) else [str(v) for v in levels]
        return pd.Series(pd.Categorical.from_codes(column.cat.codes, levels, column.cat.ordered))
    # Identifiers can be too long to stay apart as the floats that a formula sees.
    if is_integer_dtype(column) and (column.abs() > 2**53).any():
        distinct = column.dropna().drop_duplicates()
        if distinct.astype(float).duplicated().any():
            return pd.Series(text_cells(column)).astype(object)
    if not column.hasnans and is_bool_dtype(column):
        return column.astype(bool)
    if not column.hasnans and is_integer_dtype(column) and not (column >= 2.0**63).any():
        return column.astype(np.int64)
    return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))


def _spread(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return take_or(numbers, codes, np.nan) if -1 in codes else numbers[codes]


def _words(cells: pd.Index | pd.Series) -> pd.Series:
    words = pd.Series(cells, dtype="string[pyarrow]")
    return (words if words.str.isascii().all() else words.str.translate(_TO_ASCII)).str.lower()


def _fits(words: pd.Series, pattern: str) -> pd.Series:
    return words.str.fullmatch(f"[-+]?(?:{pattern})")


def _parse(words: pd.Series, separator: str | None) -> np.ndarray | None:
    """The words as numbers or truth values, or None unless they have exactly one such reading."""
    missing = words.isin(MISSING_WORDS).to_numpy()
    present = words[~missing]
    if present.isin(["true", "false"]).all():
        numbers = (present == "true").to_numpy(dtype=bool)
    else:
        mark = next((mark for mark, pattern in _SPELLINGS if _fits(present, pattern).all()), None)
        if mark is None or present.str.fullmatch(r"0\d+").any():  # codes such as 007
            return None
        # 1,234 may be a thousand. So may 1.234, where semicolons stand in for commas.
        marked = present[present.str.contains("[.,]")]
        is_doubtful = separator == ";" or marked.str.contains(",").any()
        if is_doubtful and len(marked) and marked.str.fullmatch(_THOUSANDS).all():
            return None
        plain = present.str.replace("[, ']" if mark == "." else "[. ']", "", regex=True)
        kind = int if _fits(plain, r"\d{1,18}").all() else float
        numbers = plain.str.replace(",", ".").to_numpy(object).astype(kind)
    return _spread(numbers, np.where(missing, -1, np.cumsum(~missing) - 1))


def _merged_codes(words: pd.Series, numbers: np.ndarray) -> list[int]:
    """The distinct words that would become one number, as the codes 1.1 and 1.10 would."""
    codes = np.flatnonzero(words.str.fullmatch(r"\d+[.,]\d+|\d{16,}").to_numpy(bool))
    return codes[pd.Index(numbers[codes], dtype=float).duplicated(keep=False)].tolist()


def as_numbers(column: pd.Series) -> pd.Series:
    """A column as numbers, if it is text only for having both 2.5 and 2.50, or else as it is."""
    if _is_typed(column):
        return column
    cells = text_cells(column)
    numbers = _parse(words := _words(cells.categories), ";")
    if numbers is None or not _merged_codes(words, numbers):
        return column
    return pd.Series(_spread(numbers, cells.codes), column.index, dtype=float)


def for_formula(column: pd.Series) -> pd.Series:
    """Numbers as float64, where products cannot wrap around, and text as categories."""
    if is_numeric_dtype(column):
        return column.astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(pd.CategoricalDtype(natural_order(column.dropna().unique())))


def not_a_number(column: pd.Series, place: Callable[[int], str]) -> str:
    """Say which cell keeps a column from being numeric, and how to write it."""
    cells = text_cells(column)
    words = _words(cells.categories)
    fits = np.array([_fits(words, pattern) for _, pattern in _SPELLINGS], dtype=bool)
    known = words.isin([*MISSING_WORDS, "true", "false"]).to_numpy()
    numbers, why = _parse(words, None), "cannot be read as a number"
    advice = "Write numbers without units or leading zeros, and leave missing values empty."
    if (strays := ~(fits.any(0) | known) | words.str.fullmatch(r"0\d+").to_numpy(bool)).any():
        at = int(strays.argmax())
    elif numbers is not None and (twins := _merged_codes(words, numbers)):
        at = twins[0]
        twin = next(k for k in twins[1:] if float(numbers[k]) == float(numbers[at]))
        why = f"as a number is the same as {cells.categories[twin]!r}"
        advice = "If they are one number, write them alike."
    elif (unclear := words.str.fullmatch(_THOUSANDS).to_numpy(bool)).any():
        at, why = int(unclear.argmax()), "may have a decimal mark or a thousands separator"
        advice = (
            "Save the numbers without thousands separators and with a fourth decimal, or as "
            "Excel; or pass pandas.read_csv(path, sep=..., decimal=..., thousands=...)."
        )
    else:
        at = int((~fits[fits.sum(1).argmax()] & ~words.isin(MISSING_WORDS)).argmax())
        why, advice = "is not written like its other numbers", "Write them all in one way."
    row = int((cells.codes == at).argmax())
    subject = "The matrix" if column.name is None else f"Column {column.name!r}"
    return f"{subject} holds {quoted([cells[row]])} for {place(row)}, which {why}. {advice}"


def refuse_spoiled_numbers(column: pd.Series, place: Callable[[int], str]) -> None:
    """Stop a text column that looks numeric, wholly or partly, from becoming a factor."""
    if _is_typed(column):
        return
    if any(map(_LOOKS_NUMERIC.match, column.dropna().unique())):
        raise ValueError(
            f"{not_a_number(column, place)} If the column holds categories, write C({column.name})."
        )


def read_like(
    table: Table, originals: dict[str, pd.Series], place: Callable[[int], str]
) -> dict[str, pd.Series]:
    """Read new data's columns as the numbers or the categories that their originals are."""
    columns = {}
    for name, original in originals.items():
        if is_numeric_dtype(original):
            columns[name] = read_numbers(table.frame[name], table.separator, place)
            continue
        dtype = for_formula(original).dtype
        cells = text_cells(table.frame[name])
        exact = {as_text(level): code for code, level in enumerate(dtype.categories)}
        known = {match_key(level): code for level, code in exact.items()}
        found = [exact.get(cell, known.get(match_key(cell), -1)) for cell in cells.categories]
        codes = np.array(found, dtype=int)
        codes = take_or(codes, cells.codes, -1)
        if (unseen := (codes < 0) & ~cells.isna()).any():
            row = int(unseen.argmax())
            raise ValueError(unseen_level(name, cells[row], place(row), dtype.categories))
        columns[name] = pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
    return columns


def unseen_level(name: str, value: object, place: str, levels: Collection[object]) -> str:
    """The message for a level that has no coefficient."""
    return (
        f"{name!r} has the level {as_text(value)!r} for {place}, which the fitted pairs do not "
        f"have. Use one of {quoted(levels)}, or refit with that level."
    )
