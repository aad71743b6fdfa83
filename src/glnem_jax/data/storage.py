"""A `Listing` as plain arrays and one JSON string, so that loading it runs nothing."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from .layout import Layers, Layout
from .listing import Listing

_VERSION = 1
_SETTINGS = ("unlisted", "confirmed", "n_self_left_out", "n_repeats")


def to_arrays(listing: Listing) -> dict[str, np.ndarray]:
    """One-dimensional numeric arrays, and all text in the JSON under ``"header"``."""
    arrays = {"keys": listing.keys.copy(), "impossible": listing.impossible.copy()}
    header: dict[str, Any] = {
        "version": _VERSION,
        "asks_about_empty_cells": True,
        "layout": dataclasses.asdict(listing.layout),
        "labels": listing.nodes.index.tolist(),
        "settings": {name: getattr(listing, name) for name in _SETTINGS},
        "end_names": listing.end_names,
    }
    if listing.present is not None:
        arrays["present"] = listing.present.ravel().astype(np.int8)
    for part, frame in (("node", listing.nodes), ("dyad", listing.values)):
        header[part] = []
        for position, name in enumerate(frame):
            arrays[f"{part}_{position}"], description = _encode(frame[name])
            header[part].append({"name": name, **description})
    return arrays | {"header": np.array([json.dumps(header)])}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Listing:
    """The inverse of `to_arrays`."""
    header = json.loads(np.asarray(arrays["header"]).item())
    if header["version"] != _VERSION:
        raise ValueError(
            f"This network was saved in format {header['version']}, but only format {_VERSION} "
            "can be read. Upgrade glnem-jax."
        )

    def frame(part: str, n_rows: int) -> pd.DataFrame:
        columns = {
            column["name"]: _decode(np.asarray(arrays[f"{part}_{position}"]), column)
            for position, column in enumerate(header[part])
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(n_rows))

    labels = pd.Index(header["labels"], name="node")
    keys = np.array(arrays["keys"], dtype=np.int64)
    layout = header["layout"]
    if (layers := layout.get("layers")) is not None:
        layers = Layers(layers["name"], tuple(layers["labels"]), layers["column"])
    present = None
    if "present" in arrays:
        present = np.array(arrays["present"], dtype=bool).reshape(len(layers), -1)
    settings = {name: header["settings"][name] for name in _SETTINGS}
    # An older fit was made without that question, and has to open without it.
    settings["confirmed"] |= "asks_about_empty_cells" not in header
    return Listing(
        layout=Layout(layout["kind"], tuple(layout["shape"]), layout["self_pairs"], layers),
        present=present,
        end_names=tuple(header.get("end_names", ("source", "target"))),
        nodes=frame("node", len(labels)).set_axis(labels),
        keys=keys,
        values=frame("dyad", len(keys)),
        impossible=np.array(arrays["impossible"], dtype=np.int64),
        **settings,
    )


def _encode(column: pd.Series) -> tuple[np.ndarray, dict[str, Any]]:
    if column.dtype == bool:  # netCDF has no boolean type
        return column.to_numpy(np.int8), {"kind": "bool"}
    if is_numeric_dtype(column):
        return column.to_numpy(copy=True), {"kind": "number"}
    kind = "category" if isinstance(column.dtype, pd.CategoricalDtype) else "text"
    cells = pd.Categorical(column)
    description = {"kind": kind, "levels": cells.categories.tolist(), "ordered": cells.ordered}
    return cells.codes.astype(np.int32), description


def _decode(values: np.ndarray, description: dict[str, Any]) -> pd.Series:
    kind = description["kind"]
    if kind in ("bool", "number"):
        return pd.Series(values.astype(bool) if kind == "bool" else values.copy())
    cells = pd.Categorical.from_codes(values, description["levels"], description["ordered"])
    return pd.Series(cells).astype(object) if kind == "text" else pd.Series(cells)
