"""A grouped fit's draws as ArviZ's groups, and back."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glnem_jax.groups.draws import GroupDraws
from glnem_jax.groups.table import GroupedTable
from glnem_jax.results.export import TOTAL
from glnem_jax.results.summaries import rank_labels

if TYPE_CHECKING:
    import xarray as xr

_LEAD = ("chain", "draw")
_VARIABLES = {
    "singular_values": ("group", "rank"),
    "noise": ("group",),
    "concentration": ("rank",),
}
# As coordinates, these are indexed just the same but left out of ArviZ's default summaries.
_COORDINATES = {
    "axes": ("group", "rank", "column"),
    "shared_axes": ("rank", "column"),
    "left_vectors": ("rank", "row"),
    "parents": ("group", "rank"),
}


def to_groups(draws: GroupDraws, table: GroupedTable) -> dict[str, xr.Dataset]:
    """Return the ``posterior``, ``sample_stats`` and ``observed_data``."""
    import xarray as xr

    def present(layout: dict[str, Any]) -> dict[str, Any]:
        arrays = {name: getattr(draws, name) for name in layout}
        return {k: ((*_LEAD, *layout[k]), x) for k, x in arrays.items() if x is not None}

    draws = draws._replace(parents=draws.parents + 1)  # The labels of `rank` count from 1.
    samples = dict(zip(_LEAD, map(np.arange, draws.log_likelihood.shape), strict=True))
    cells = {"row": plain_labels(table.rows), "column": plain_labels(table.columns)}
    about = {"inference_library": "glnem_jax", "inference_library_version": version("glnem-jax")}
    posterior = xr.Dataset(
        present(_VARIABLES) | {"dimension": (_LEAD, draws.dimension)},
        samples | cells | {"rank": rank_labels(draws.axes.shape[-2])} | present(_COORDINATES),
        about,
    )
    observed = xr.Dataset({"outcome": (("row", "column"), table.values)}, cells)
    if table.groups is None:
        posterior = posterior.squeeze("group")
    else:
        groups = plain_labels(table.groups)
        posterior = posterior.assign_coords(group=groups)
        observed = observed.assign_coords(group=("row", groups[table.codes]))
    statistics = draws.statistics | {TOTAL: draws.log_likelihood}
    return {
        "posterior": posterior,
        "sample_stats": xr.Dataset({k: (_LEAD, x) for k, x in statistics.items()}, samples, about),
        "observed_data": observed,
    }


def from_groups(posterior: xr.Dataset, sample_stats: xr.Dataset) -> GroupDraws:
    """Undo `to_groups`."""
    arrays: dict[str, Any] = {"shared_axes": None, "concentration": None}
    for name, axes in (_VARIABLES | _COORDINATES).items():
        if name in posterior.variables:
            is_squeezed = "group" in axes and "group" not in posterior.dims
            values = posterior.variables[name].values
            arrays[name] = values[:, :, None] if is_squeezed else values
    arrays["parents"] = arrays["parents"] - 1
    statistics = {str(name): array.values for name, array in sample_stats.items()}
    return GroupDraws(**arrays, log_likelihood=statistics.pop(TOTAL), statistics=statistics)


def plain_labels(labels: pd.Index) -> np.ndarray:
    """Return labels that a file can hold: numbers and dates as they are, and the rest as text."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufM":
        return labels.to_numpy()
    values = labels.tolist()
    if all(type(value) is int for value in values) and np.array(values).dtype.kind == "i":
        return np.array(values)
    return np.array([str(value) for value in values])
