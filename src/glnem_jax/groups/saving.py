"""A grouped fit as one netCDF file.

The draws are in ArviZ's usual groups. The group ``glnem_jax`` has the attributes ``kind`` and
``format_version``, and holds the rest as the bytes of a NumPy ``.npz`` archive.
"""

import io
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glnem_jax.groups import export
from glnem_jax.groups.modelling import bind, build_model
from glnem_jax.groups.standardising import Standardised
from glnem_jax.groups.table import GroupedTable
from glnem_jax.inference.records import record_size, unpack
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.specification import Prior
from glnem_jax.results.files import UNREADABLE, read_arrays, replacing
from glnem_jax.results.saving import _GROUP, _fields, _settings, _under

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

KIND = "groups"
FORMAT_VERSION = 1
_AXES = ("rows", "columns", "groups")


def save(fit: "GroupFit", path: str | os.PathLike[str]) -> None:
    import xarray as xr

    data, table, model = fit.data, fit.table, fit.model
    labels = {axis: own for axis in _AXES if (own := getattr(table, axis)) is not None}
    header = {
        "names": {axis: list(own.names) for axis, own in labels.items()},
        "columns": {"centred": data.centred, "scaled": data.scaled},
        "model": {"pooling": fit.pooling, "slots": model.slots, "is_fixed": model.rank is not None},
        "prior": _fields(model.prior),
        "plan": _fields(fit.plan, "sampler"),
        "sampler": _fields(fit.plan.sampler),
    }
    arrays: dict[str, Any] = {f"run.{name}": x for name, x in fit.run.to_arrays().items()}
    arrays |= {"values": table.values, "codes": table.codes}
    arrays |= {"centres": data.centres, "spreads": data.spreads}
    for axis, own in labels.items():
        for level in range(own.nlevels):
            arrays[f"{axis}.{level}"] = export.plain_labels(own.get_level_values(level))
    archive = io.BytesIO()
    text = json.dumps(header, default=lambda x: x.item() if isinstance(x, np.generic) else str(x))
    np.savez(archive, header=text, **arrays)
    groups = export.to_groups(fit.draws, table)
    groups[_GROUP] = xr.Dataset(
        {"archive": ("byte", np.frombuffer(archive.getbuffer(), np.uint8))},
        attrs={"kind": KIND, "format_version": FORMAT_VERSION},
    )
    with replacing(path) as temporary:
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="h5netcdf")


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the fields of the `GroupFit` that was saved at `path`."""
    path = Path(path).expanduser()
    own = _read_group(path, _GROUP)
    if own.attrs.get("kind") != KIND:
        raise ValueError(f"{path} is not a fit of groups or of one matrix. Use glnem_jax.load.")
    if (found := own.attrs.get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {found}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade glnem-jax."
        )
    posterior, sample_stats = _read_group(path, "posterior"), _read_group(path, "sample_stats")
    try:
        arrays = read_arrays(io.BytesIO(own["archive"].values.tobytes()))
        header = json.loads(str(arrays["header"]))
        labels: Any = {axis: _labels(axis, header["names"].get(axis), arrays) for axis in _AXES}
        table = GroupedTable(arrays["values"], arrays["codes"], **labels)
        data = Standardised(table, arrays["centres"], arrays["spreads"], **header["columns"])
        model = build_model(data, **header["model"], prior=_settings(Prior, header["prior"]))
        plan = _settings(Plan, header["plan"] | {"sampler": _settings(Sampler, header["sampler"])})
        bound = bind(model, data)
        like = unpack(np.zeros((1, record_size(bound))), bound, 0.0, 0.0)
        run = Run.from_arrays(_under("run.", arrays), like)
        draws = export.from_groups(posterior, sample_stats)
    except UNREADABLE as error:
        raise ValueError(f"{path} is a saved fit, but it is damaged: {error!r}.") from error
    return {"data": data, "model": model, "plan": plan, "draws": draws, "run": run}


def _read_group(path: Path, name: str) -> Any:
    import xarray as xr

    # Opened here, a missing or forbidden file raises as itself, and is not taken for a foreign one.
    with path.open("rb") as file:
        try:
            return xr.load_dataset(file, group=name, engine="h5netcdf")
        except (OSError, *UNREADABLE) as error:
            raise ValueError(
                f"{path} is not a fit that GroupFit.save wrote, or it is incomplete."
            ) from error


def _labels(axis: str, names: list[Any] | None, arrays: dict[str, np.ndarray]) -> pd.Index | None:
    if names is None:
        return None
    levels = [arrays[f"{axis}.{level}"] for level in range(len(names))]
    names = [tuple(name) if isinstance(name, list) else name for name in names]
    index = pd.MultiIndex.from_arrays(levels, names=names)
    return index if len(levels) > 1 else index.get_level_values(0)
