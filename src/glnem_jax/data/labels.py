"""Node labels: kept as typed, and matched across tables."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from .layout import Layout
from .messages import quoted, suggestion
from .tables import Table

# Word processors and web pages change spaces, apostrophes and hyphens unasked.
_AS_TYPED = str.maketrans("\xa0\u2018\u2019\u201c\u201d\u2011\u2013", " ''\"\"--")


def as_text(value: object) -> str:
    """A cell as text without surrounding spaces, accents composed; the number 1.0 is ``"1"``."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def match_key(label: str) -> str:
    """A label as it is matched: ``1.0``, as pandas writes a column with gaps, is ``1``."""
    if re.fullmatch(r"[1-9](\.\d+)?e\+(0\d|1[0-4])", label):  # R writes 100000 as 1e+05.
        return as_text(float(label))
    return re.sub(r"^(-?\d+)\.0$", r"\1", label.translate(_AS_TYPED))


def counts_rows(labels: list[str]) -> bool:
    """Whether labels are row numbers, from 0 or from 1."""
    return any(labels == [str(start + k) for k in range(len(labels))] for start in (0, 1))


def natural_order(labels: Iterable[str]) -> list[str]:
    """Sort text with the numbers in it compared as numbers: ``n2`` before ``n10``."""

    def key(label: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", label)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], label

    return sorted(labels, key=key)


def text_cells(values: pd.Series) -> pd.Categorical:
    """Each cell as text, with empty cells missing. Each distinct value is converted once."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:  # cells that are lists or the like
        codes, distinct = pd.factorize(values.map(str, na_action="ignore"))
    # As a Python float, Stata's single-precision 1.1 would be 1.100000023841858.
    cells = distinct.to_numpy() if distinct.dtype == np.float32 else distinct.tolist()
    merged, texts = pd.factorize(np.array([as_text(v) or None for v in cells], dtype=object))
    return pd.Categorical.from_codes(np.append(merged, [-1])[codes], texts)


def read_labels(table: Table, column: str) -> pd.Categorical:
    """A column of node labels, none of which may be empty."""
    labels = text_cells(table.frame[column])
    if labels.isna().any():
        advice = (
            ""
            if table.is_sheet
            else " pandas.read_csv turns the label NA into a missing value: pass the path instead."
        )
        raise ValueError(
            f"The node label in column {column!r} is empty on "
            f"{table.place(int(labels.isna().argmax()))}. Fill it in, or delete the row if it is "
            f"a note or a total.{advice}"
        )
    return labels


def distinct_labels(values: Iterable[object], where: str, advice: str = "") -> pd.Index:
    """Labels that each name one node, in the order given."""
    labels = pd.Index([as_text(value) for value in values], name="node")
    repeated = labels[labels.map(match_key).duplicated()]
    if len(repeated):
        raise ValueError(
            f"Duplicate node labels in {where}: {quoted(repeated.unique())}. List each node once."
            + (advice and f" {advice}")
        )
    return labels


def collect_labels(*columns: pd.Categorical) -> pd.Index:
    """The nodes that the columns mention, in an order that does not depend on the rows'."""
    spellings = natural_order({label for column in columns for label in column.categories})
    labels = list({match_key(label): label for label in reversed(spellings)}.values())[::-1]
    # R writes a missing label as NA.
    if [label for label in labels if not label.isdigit()] == ["NA"]:
        warnings.warn(
            "The node labels are numbers, except 'NA'. If that is a missing value, delete those "
            "rows; if it is a node, pass nodes= to confirm it.",
            stacklevel=4,
        )
    return pd.Index(labels, name="node")


def warn_if_total(labels: pd.Index, where: str) -> None:
    """Point out a last row or column that a spreadsheet may have added."""
    if len(labels) and labels[-1].casefold().rstrip(":s") in ("total", "grand total", "sum"):
        warnings.warn(
            f"The last label of {where}, {labels[-1]!r}, is read as a node. If it is a total, "
            "delete it; if it is a node, move it from the end.",
            stacklevel=4,
        )


def locate(
    values: Iterable[object], labels: pd.Index, where: str, known: str, advice: str = ""
) -> np.ndarray:
    """The position of each value in `labels`; `where` and `known` name the two sides."""
    cells = values if isinstance(values, pd.Categorical) else text_cells(pd.Series(list(values)))
    positions = labels.map(match_key).get_indexer(cells.categories.map(match_key))
    unknown = cells.categories[positions < 0]
    if len(unknown):
        raise ValueError(
            f"Unknown node labels in {where}: {quoted(unknown)}. They are not in {known}, whose "
            f"labels are {quoted(labels, 4)}.{suggestion(unknown[0], labels)} "
            f"{advice or 'Spell each label the same way in both.'}"
        )
    return np.append(positions, [-1]).astype(np.int32)[cells.codes]


def locate_ends(
    ends: Sequence[pd.Categorical],
    labels: pd.Index,
    layout: Layout,
    where: str,
    known: str,
    advice: str = "",
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that a column of sources and a column of targets name, each on its own side."""
    found = []
    for cells, group, end in zip(ends, layout.groups * 2, ("source", "target"), strict=False):
        among, hint = known, advice
        if layout.kind == "bipartite":
            among = f"the {end} side of {known}"
            hint = f"The two ends of a bipartite pair cannot be swapped. {advice}".strip()
        found.append(locate(cells, labels[group], where, among, hint) + group.start)
    return found[0], found[1]


def align(given: pd.Index, labels: pd.Index, where: str, known: str) -> np.ndarray:
    """The order that turns `given` into `labels`, which must name the same nodes."""
    locate(given, labels, where, known)
    return locate(labels, given, known, where)


def label_pairs(
    labels: pd.Index,
    layout: Layout,
    source: np.ndarray,
    target: np.ndarray,
    layer: np.ndarray | None,
) -> pd.DataFrame:
    """The first columns of a table of pairs."""
    columns = {"source": labels[source], "target": labels[target]}
    if layout.layers is not None:
        columns[layout.layers.name] = layout.layers.index[layer]
    return pd.DataFrame(columns)


def name_pair(labels: pd.Index, source: int, target: int) -> str:
    """A pair as messages show it."""
    return f"({labels[source]!r}, {labels[target]!r})"
