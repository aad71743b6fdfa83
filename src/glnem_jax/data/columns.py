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
from .tables import Table

MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "null", "<na>")
_NUMBER = r"[-+]?(?:(?:[0-9]+[{0}]?[0-9]*|[{0}][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
_THOUSANDS = r"[-+]?[1-9][0-9]{{0,2}}[{0}][0-9]{{3}}"
_LOOKS_NUMERIC = re.compile(r"\W*[0-9]|[A-Z]{3} [0-9]|(?i:true|false)$")


def read_columns(table: Table) -> pd.DataFrame:
    """Every named column as bool, int64, float64, text or categorical."""
    frame = table.frame.drop(columns="", errors="ignore").reset_index(drop=True)
    texts = {name: text_cells(frame[name]) for name in frame if not _is_typed(frame[name])}
    words = {
        name: pd.Series(cells.categories, dtype="string[pyarrow]")
        .str.lower()
        .str.replace("\N{MINUS SIGN}", "-")
        for name, cells in texts.items()
    }
    marks = {name: _decimal_marks(distinct) for name, distinct in words.items()}
    # 1.234 and 1,234 do not show their own decimal mark: the rest of the table has to.
    fallback = set().union(*marks.values()) or (set() if table.separator == ";" else {"."})
    columns = {}
    for name in frame:
        if name not in texts:
            columns[name] = _standard(frame[name])
            continue
        numbers = _parse(words[name], marks[name] or fallback)
        codes = texts[name].codes
        if numbers is None:
            columns[name] = pd.Series(texts[name]).astype(object)
        else:
            columns[name] = pd.Series(
                take_or(numbers, codes, np.nan) if -1 in codes else numbers[codes]
            )
    return pd.DataFrame(columns, index=frame.index)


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
    if not column.hasnans and is_bool_dtype(column):
        return column.astype(bool)
    if not column.hasnans and is_integer_dtype(column) and not (column >= 2.0**63).any():
        return column.astype(np.int64)
    return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))


def _decimal_marks(words: pd.Series) -> set[str]:
    """The marks that some number uses in a way that cannot be a thousands separator."""
    return {
        mark
        for mark in ".,"
        if (
            words.str.contains(mark, regex=False)
            & words.str.fullmatch(_NUMBER.format(mark))
            & ~words.str.fullmatch(_THOUSANDS.format(mark))
        ).any()
    }


def _parse(words: pd.Series, marks: set[str]) -> np.ndarray | None:
    """The words as numbers or truth values, or None if any of them is neither."""
    missing = words.isin(MISSING_WORDS).to_numpy()
    present = words[~missing]
    if present.isin(["true", "false"]).all():
        numbers = (present == "true").to_numpy(dtype=bool)
    else:
        # With no single decimal mark, only whole numbers are safe to read.
        mark = next(iter(marks)) if len(marks) == 1 else "0"
        if not present.str.fullmatch(_NUMBER.format(mark)).all():
            return None
        if present.str.fullmatch(r"0[0-9]+").any():  # codes such as 007
            return None
        whole = present.str.fullmatch(r"[-+]?[0-9]{1,18}").all()
        numbers = present.str.replace(",", ".").to_numpy(object).astype(int if whole else float)
    if not missing.any():
        return numbers
    return take_or(numbers, np.where(missing, -1, np.cumsum(~missing) - 1), np.nan)


def for_formula(column: pd.Series) -> pd.Series:
    """Numbers as float64, where products cannot wrap around, and text as categories."""
    if is_numeric_dtype(column):
        return column.astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(pd.CategoricalDtype(natural_order(column.dropna().unique())))


def first_non_number(column: pd.Series) -> int:
    """The row most to blame for a text column's not being numeric."""
    words = column.astype("string[pyarrow]").str.lower()
    present = words.notna() & ~words.isin(MISSING_WORDS)
    suspects = (
        ~words.str.fullmatch(_NUMBER.format(".,") + "|true|false"),
        words.str.fullmatch(_THOUSANDS.format(".,") + "|0[0-9]+"),
        words.str.contains(",", regex=False),
        present,
    )
    for suspect in suspects:
        if (rows := (suspect & present).to_numpy(dtype=bool, na_value=False)).any():
            return int(rows.argmax())
    return 0


def not_a_number(column: pd.Series, place: Callable[[int], str]) -> str:
    """Say which cell keeps a column from being numeric, and how to write it."""
    row = first_non_number(column)
    return (
        f"Column {column.name!r} holds {str(column.iloc[row])!r} for {place(row)}, which cannot be "
        "read as a number without guessing. Write numbers with one kind of decimal mark and no "
        "thousands separators, units or leading zeros, and leave missing values empty."
    )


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
    typed = read_columns(table.without(set(table.frame.columns) - set(originals)))
    columns = {}
    for name, original in originals.items():
        if is_numeric_dtype(original):
            if not is_numeric_dtype(typed[name]):
                raise ValueError(not_a_number(typed[name], place))
            columns[name] = typed[name].astype(float)
            continue
        dtype = for_formula(original).dtype
        cells = text_cells(table.frame[name])
        known = {match_key(as_text(level)): code for code, level in enumerate(dtype.categories)}
        codes = np.array([known.get(match_key(cell), -1) for cell in cells.categories], dtype=int)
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
