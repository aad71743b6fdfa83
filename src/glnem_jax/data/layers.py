"""Layers and times: finding them in a column, putting them in order, and matching them."""

import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .columns import read_columns
from .labels import as_text, match_key, natural_order, text_cells
from .layout import Layers
from .messages import quoted
from .tables import Table

Name = Literal["layer", "time"]

_DATE = r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?([+-]\d\d:\d\d|Z)?)?)?"
_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
)
_FURTHEST = 999
_DATE_SLACK = 0.15  # Months and years differ in length.
_NUMBER_SLACK = 0.02  # Fractions such as 1/12 are rounded when written.


def choose_axis(layer: Any, time: Any) -> tuple[Name, Any] | None:
    """Which of a constructor's ``layer=`` and ``time=`` was given, and its value."""
    given: list[tuple[Name, Any]] = [("layer", layer), ("time", time)]
    given = [(name, value) for name, value in given if value is not None and value is not False]
    if len(given) > 1:
        raise ValueError("Pass layer= or time=, not both. Select one layer, or one time.")
    return given[0] if given else None


def read_layers(table: Table, name: Name, column: str) -> Layers:
    """The layers that a column names, in an order that does not depend on the rows'."""
    cells = _read_cells(table, name, column)
    labels = _order_times(cells, table.name) if name == "time" else _order_layers(cells)
    if len(labels) < 2:
        raise ValueError(
            f"A network with {name}s needs at least 2, but {table.name} has {quoted(labels)}. "
            f"Leave out {name}= to fit a single network."
        )
    if name == "time":
        is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
        _warn_if_uneven(labels, np.unique(cells.cat.codes) if is_declared else _places(labels), 5)
    return Layers(name, tuple(labels), column)


def find_layer(layers: Layers, label: Any) -> int:
    """The position of one layer, or -1 if there is none of that label."""
    known = [_key(each) for each in layers.labels]
    return known.index(_key(label)) if _key(label) in known else -1


def require_layer(layers: Layers | None, label: Any) -> int:
    """The position of one layer."""
    if layers is None:
        raise ValueError("This network has no layers or times. Build one with layer= or time=.")
    if (position := find_layer(layers, label)) < 0:
        raise ValueError(
            f"There is no {layers.name} {label!r}. The {layers.name}s are "
            f"{quoted(layers.labels, 20)}."
        )
    return position


def choose_layers(layers: Layers | None, labels: Iterable[Any]) -> tuple[list[int], Layers]:
    """The positions of several layers, and those layers. Times keep their order."""
    positions = [require_layer(layers, label) for label in labels]
    if layers is None or len(set(positions)) < max(len(positions), 2):
        raise ValueError(
            "Select 2 or more different layers or times. For one of them as a single network, "
            "pass its label without a list."
        )
    positions = sorted(positions) if layers.name == "time" else positions
    chosen = replace(layers, labels=tuple(layers.labels[k] for k in positions))
    if layers.name == "time":
        _warn_if_uneven(chosen.labels, positions if _gap(chosen.labels) is None else None, 4)
    return positions, chosen


def find_column(table: Table, layers: Layers | None) -> str | None:
    """The column of another table that holds the layers, if it has one."""
    for name in () if layers is None else (layers.column, layers.name):
        for column in sorted(table.frame.columns, key=lambda column: column != name):
            if column.casefold() == name.casefold():
                return column
    return None


def require_column(table: Table, layers: Layers) -> str:
    """The column of another table that holds the layers."""
    advice = f"Each row needs its {layers.name}."
    return find_column(table, layers) or table.find(layers.column, advice)


def locate_layers(table: Table, column: str, layers: Layers, advice: str = "") -> np.ndarray:
    """The position in `layers` of each row."""
    is_number = not isinstance(layers.labels[0], str)
    cells = text_cells(_read_cells(table, "time" if is_number else "layer", column))
    known = pd.Index([_key(label) for label in layers.labels])
    positions = known.get_indexer(cells.categories.map(_key))
    if (positions < 0).any():
        raise ValueError(
            f"Unknown {layers.name}s in {table.name}: {quoted(cells.categories[positions < 0])}. "
            f"The {layers.name}s are {quoted(layers.labels)}. {advice}".strip()
        )
    return positions.astype(np.int32)[cells.codes]


def next_times(times: Layers, count: Any) -> list[Any]:
    """Labels for the next `count` times: equally spaced numbers go on, and others get +1, +2."""
    if (
        not isinstance(count, Integral)
        or isinstance(count, bool)
        or not 0 < int(count) <= _FURTHEST
    ):
        raise ValueError(
            f"A forecast takes a whole number of steps from 1 to {_FURTHEST}, not {count!r}. To "
            "name the times, pass a table of pairs."
        )
    steps, labels = range(1, int(count) + 1), times.labels
    if (gap := _gap(labels)) is None:
        return [f"+{step}" for step in steps]
    return [_number(round(labels[-1] + step * gap, 10)) for step in steps]


def later_times(table: Table, times: Layers) -> list[Any]:
    """The times after the last of `times`, one for each step up to the table's latest."""
    if table.frame.empty:
        raise ValueError(f"There are no rows in {table.name}, so there is nothing to forecast.")
    cells = _read_cells(table, "time", require_column(table, times))
    last, gap = times.labels[-1], _gap(times.labels)
    marks = {as_text(cell) for cell in table.frame[cells.name].unique()}
    if gap is None and all(re.fullmatch(r"\+[1-9]\d{0,2}", mark) for mark in marks):
        return next_times(times, max(map(int, marks)))
    given = _order_times(cells, table.name)
    every = [*times.labels, *given]
    whole, declared = _places(every), []
    if whole is None or (np.diff(whole[: len(times)]) <= 0).any():  # Their text does not tell.
        if isinstance(cells.dtype, pd.CategoricalDtype):
            declared = [_key(time) for time in cells.cat.categories]
        if _key(last) not in declared:
            raise ValueError(
                f"The times {quoted(given)} in {table.name} cannot be placed after the fitted "
                f"{quoted(times.labels[-3:])}. Write them in the same way, count the steps as +1, "
                f"+2, ..., or pass an ordered pandas Categorical that has {last!r} as a level."
            )
        whole = pd.Index(declared).get_indexer(pd.Index(map(_key, every)))
    start, places = whole[len(times) - 1], whole[len(times) :]
    if early := [time for time, place in zip(given, places, strict=True) if place <= start]:
        raise ValueError(
            f"A forecast is of times after {last!r}, but {table.name} has {quoted(early)}. "
            "For the times that were fitted, use predict()."
        )
    if declared:
        return declared[start + 1 : places[-1] + 1]
    if gap is None:
        if _is_even(every, whole[: len(times)]) and not _is_even(every, whole):
            raise ValueError(
                f"The times {quoted(given)} in {table.name} do not follow {last!r} in the steps "
                "of the fitted times. List every time on the way, or count the steps as +1, +2, ..."
            )
        return given
    steps = (places - last) / gap
    if not (np.abs(steps - steps.round()) <= _NUMBER_SLACK * steps.round()).all():
        raise ValueError(
            f"The model steps by {gap:g} from {last!r}, which does not lead to each of "
            f"{quoted(given)} in {table.name}."
        )
    counts = steps.round().astype(int).tolist()
    for before, time in itertools.pairwise([last, *places]):
        if time - before > 1.5 * gap and _turns_calendar(before, time, gap):
            raise ValueError(
                f"As numbers, {_number(time)} in {table.name} is {round((time - before) / gap):,} "
                f"steps after {_number(before)}, but these look like dates. If they are, fit "
                "with times like 2020-12, 2020-12-31 or 2020Q4, or number the later ones on from "
                f"{last!r}. If not, list every time on the way."
            )
    named = dict(enumerate(next_times(times, counts[-1]), 1)) | dict(
        zip(counts, given, strict=True)
    )
    return list(named.values())


def _turns_calendar(before: float, after: float, gap: float) -> bool:
    """Whether numbers may be dates, like 202012 or 2020.4, with a new year or month between."""
    year = 10 ** max(len(str(int(before))) - 4, 0)
    if not 1800 <= before / year < 2200 or (year == 1 and round(gap, 6) not in (0.1, 0.01)):
        return False
    units = (year, 100) if year == 10_000 else (year,)
    return any(gap < unit and before // unit != after // unit for unit in units)


def _read_cells(table: Table, name: Name, column: str) -> pd.Series:
    """The column as declared categories, as numbers if it holds times that are, or as text."""
    values = table.frame[column].reset_index(drop=True)
    cells = pd.Series(text_cells(values), name=column).astype(object)
    if name == "time" and not getattr(values.dtype, "ordered", False):
        typed = read_columns(Table(cells.to_frame("time"), table.name, table.separator))["time"]
        if is_numeric_dtype(typed):
            cells = typed.astype(float).where(np.isfinite(typed)).rename(column)
    elif isinstance(values.dtype, pd.CategoricalDtype):
        cells = values
    if cells.isna().any():
        raise ValueError(
            f"The {name} in column {column!r} is empty on "
            f"{table.place(int(cells.isna().argmax()))}. Fill it in, or delete the row."
        )
    return cells


def _order_layers(cells: pd.Series) -> list[str]:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return [as_text(level) for level in cells.cat.remove_unused_categories().cat.categories]
    return natural_order({_key(cell): cell for cell in sorted(cells.unique())[::-1]}.values())


def _order_times(cells: pd.Series, where: str) -> list[Any]:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _order_layers(cells)
    if is_numeric_dtype(cells):
        return [_number(time) for time in np.unique(cells)]
    labels = sorted({_key(cell) for cell in cells.unique()})
    places = _places(labels)
    if len(labels) == 1:
        return labels
    if places is None or len(set(places)) < len(labels):
        raise ValueError(
            f"The order of the times {quoted(labels)} in {where} cannot be told from their text. "
            "Write them as numbers or as dates like 2020-01-31, or pass an ordered pandas "
            "Categorical."
        )
    return [labels[k] for k in np.argsort(places)]


def _places(labels: Sequence[Any]) -> np.ndarray | None:
    """Where times lie on a line, if they are numbers, dates, quarters or like ``wave 2``."""
    if not any(isinstance(label, str) for label in labels):
        return np.array(labels, float)
    texts = [as_text(label) for label in labels]
    forms = ["ISO8601"] if all(re.fullmatch(_DATE, text) for text in texts) else _DATE_FORMATS
    parsed = (pd.to_datetime(texts, format=form, errors="coerce", utc=True) for form in forms)
    if readings := {tuple(d.timestamp() for d in dates) for dates in parsed if not dates.hasnans}:
        return np.array(*readings) if len(readings) == 1 else None  # As 01/02/2020 has two.
    if all(re.fullmatch(r"\d{4}-?Q[1-4]", text) for text in texts):
        return np.array([4.0 * int(text[:4]) + int(text[-1]) for text in texts])
    # A dash before the number could be its sign.
    found = [re.fullmatch(r"([^\d\N{MINUS SIGN}-]*)(\d+)", text) for text in texts]
    matches = [match for match in found if match]
    if len(matches) < len(texts) or len({match[1] for match in matches}) > 1:
        return None
    return np.array([float(match[2]) for match in matches])


def _is_even(labels: Sequence[Any], places: Any) -> bool:
    gaps, slack = np.diff(places), _DATE_SLACK if isinstance(labels[0], str) else _NUMBER_SLACK
    return np.ptp(gaps) <= slack * gaps.min()


def _warn_if_uneven(labels: Sequence[Any], places: Any, stacklevel: int) -> None:
    if places is not None and not _is_even(labels, places):
        warnings.warn(
            f"The times {quoted(labels)} are not equally spaced, but the model takes one equal "
            "step from each to the next. To confirm that, number them 1, 2, 3, ...",
            stacklevel=stacklevel,
        )


def _gap(labels: Sequence[Any]) -> float | None:
    """The step between times that are equally spaced numbers."""
    if isinstance(labels[0], str) or not _is_even(labels, labels):
        return None
    return float(np.diff(labels).mean())


def _number(value: float) -> int | float:
    return int(value) if float(value).is_integer() else float(value)


def _key(label: Any) -> str:
    """A label as it is matched. A date is the same with or without its midnight."""
    return match_key(as_text(label)).removesuffix(" 00:00:00")
