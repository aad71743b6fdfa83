"""The netCDF file that every kind of fit is saved in.

The draws are in ArviZ's usual groups. The group ``glnem_jax`` has the attributes ``format_version``
and ``kind``, and holds the rest as the bytes of a NumPy ``.npz`` archive with a JSON header.
"""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.specification import Prior
from glnem_jax.results.files import UNREADABLE, check_writable, has_content, read_arrays, replacing

FORMAT_VERSION = 2
_GROUP = "glnem_jax"


class Archive(NamedTuple):
    """What a file holds, before any of it is interpreted."""

    path: Path
    kind: str
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    posterior: Any
    sample_stats: Any

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}

    def settings(self) -> tuple[Prior, Plan]:
        sampler = _restore(Sampler, self.header["sampler"])
        plan = _restore(Plan, self.header["plan"] | {"sampler": sampler})
        return Prior(**self.header["prior"]), plan


def write(
    path: str | os.PathLike[str],
    kind: str,
    groups: dict[str, Any],
    settings: tuple[Prior, Plan],
    header: dict[str, Any],
    arrays: dict[str, Any],
) -> None:
    """Write ArviZ's `groups` and the rest, replacing any fit at `path` in one step."""
    import xarray as xr

    path = check_destination(path)
    prior, plan = settings
    header = header | {
        "prior": fields_of(prior),
        "plan": fields_of(plan, "sampler"),
        "sampler": fields_of(plan.sampler),
    }
    packed = io.BytesIO()
    np.savez(packed, header=json.dumps(header, default=_plain), **arrays)
    own = xr.Dataset(
        {"archive": ("byte", np.frombuffer(packed.getbuffer(), np.uint8))},
        attrs={"format_version": FORMAT_VERSION, "kind": kind},
    )
    # Built in memory, as h5netcdf crashes the process if a write of its own fails.
    content = xr.DataTree.from_dict(groups | {_GROUP: own}).to_netcdf(engine="h5netcdf")
    with replacing(path) as file:
        file.write(content)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Return `path`, or raise unless a fit can be saved there without losing another file."""
    path = check_writable(path, trial=bytes(1))
    if has_content(path):
        try:
            _read_group(path, _GROUP)
        except ValueError:
            raise FileExistsError(
                f"Saving would overwrite {path}, which is not a saved fit. Choose another path, "
                "or delete that file."
            ) from None
    return path


def read(path: str | os.PathLike[str]) -> Archive:
    path = Path(path).expanduser()
    own = _read_group(path, _GROUP)
    if (found := own.attrs.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} is in format {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade glnem-jax."
        )
    draws = _read_group(path, "posterior"), _read_group(path, "sample_stats")
    with reporting_damage(path):
        arrays = read_arrays(io.BytesIO(own["archive"].values.tobytes()))
        header = json.loads(str(arrays["header"]))
        if found == 1:  # It had only the published forms of prior, so it did not name them.
            header["prior"] |= {"slab": "laplace", "coef": "normal"}
        return Archive(path, own.attrs["kind"], header, arrays, *draws)


@contextlib.contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise ValueError(f"{path} is a saved fit, but it is damaged: {error!r}.") from error


def fields_of(instance: Any, *left_out: str) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if name not in left_out}


def _read_group(path: Path, name: str) -> Any:
    import xarray as xr

    # Opened here, a missing or forbidden file raises as itself, and is not taken for a foreign one.
    with path.open("rb") as file:
        try:
            return xr.load_dataset(file, group=name, engine="h5netcdf")
        except (OSError, *UNREADABLE) as error:
            raise ValueError(
                f"{path} is not a fit that glnem_jax saved, or it is incomplete."
            ) from error


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _restore(kind: Any, saved: dict[str, Any]) -> Any:
    """Skip the settings that this release has dropped, since only more draws could need them."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in saved.items() if name in known})
