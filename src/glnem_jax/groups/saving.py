"""A `GroupFit` to and from an archive, which holds its table and its chains' states."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glnem_jax.groups import export
from glnem_jax.groups.modelling import bind, build_model
from glnem_jax.groups.standardising import Standardised
from glnem_jax.groups.table import GroupedTable
from glnem_jax.inference.records import record_size, unpack
from glnem_jax.inference.run import Run
from glnem_jax.results import archive

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

KIND = "groups"
_AXES = ("rows", "columns", "groups")


def save(fit: GroupFit, path: str | os.PathLike[str]) -> None:
    data, table, model = fit.data, fit.table, fit.model
    labels = {axis: own for axis in _AXES if (own := getattr(table, axis)) is not None}
    header = {
        "names": {axis: list(own.names) for axis, own in labels.items()},
        "columns": {"centred": data.centred, "scaled": data.scaled},
        "model": {"pooling": fit.pooling, "slots": model.slots, "is_fixed": model.rank is not None},
    }
    arrays: dict[str, Any] = {f"run.{name}": x for name, x in fit.run.to_arrays().items()}
    arrays |= {"values": table.values, "codes": table.codes}
    arrays |= {"centres": data.centres, "spreads": data.spreads}
    for axis, own in labels.items():
        for level in range(own.nlevels):
            arrays[f"{axis}.{level}"] = export.plain_labels(own.get_level_values(level))
    groups = export.to_groups(fit.draws, table)
    archive.write(path, KIND, groups, (model.prior, fit.plan), header, arrays)


def restore(file: archive.Archive) -> dict[str, Any]:
    """Return the fields of the `GroupFit` that was saved."""
    header, arrays = file.header, file.arrays
    with archive.reporting_damage(file.path):
        labels: Any = {axis: _labels(axis, header["names"].get(axis), arrays) for axis in _AXES}
        table = GroupedTable(arrays["values"], arrays["codes"], **labels)
        data = Standardised(table, arrays["centres"], arrays["spreads"], **header["columns"])
        prior, plan = file.settings()
        model = build_model(data, **header["model"], prior=prior)
        bound = bind(model, data)
        like = unpack(np.zeros((1, record_size(bound))), bound, 0.0, 0.0)
        run = Run.from_arrays(file.under("run."), like)
        draws = export.from_groups(file.posterior, file.sample_stats)
    return {"data": data, "model": model, "plan": plan, "draws": draws, "run": run}


def _labels(axis: str, names: list[Any] | None, arrays: dict[str, np.ndarray]) -> pd.Index | None:
    if names is None:
        return None
    levels = [arrays[f"{axis}.{level}"] for level in range(len(names))]
    names = [tuple(name) if isinstance(name, list) else name for name in names]
    index = pd.MultiIndex.from_arrays(levels, names=names)
    return index if len(levels) > 1 else index.get_level_values(0)
