"""A fit as one netCDF file.

The draws are in ArviZ's usual groups. The group ``glnem_jax`` holds the rest as the bytes of a
NumPy ``.npz`` archive: a JSON header, the network, the coded pairs and the chains' states.
"""

import dataclasses
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glnem_jax.data import Design, Network, Pairs
from glnem_jax.data.grids import hierarchy_of, structure_of
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.families import FAMILIES, Family
from glnem_jax.model.links import LINKS
from glnem_jax.model.specification import Model, Prior
from glnem_jax.results import export
from glnem_jax.results.files import UNREADABLE, read_arrays, replacing
from glnem_jax.results.saved_design import SavedDesign, describe

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

FORMAT_VERSION = 1
_GROUP = "glnem_jax"


def save(fit: "Fit", path: str | os.PathLike[str]) -> None:
    import xarray as xr

    model, design = fit.model, fit.design
    header = {
        "design": describe(design),
        "family": _describe_family(model.family),
        "prior": _fields(model.prior),
        "model": _fields(model, "family", "prior", "structure", "hierarchy"),
        "feedback": model.hierarchy is not None and model.hierarchy.feedback,
        "plan": _fields(fit.plan, "sampler"),
        "sampler": _fields(fit.plan.sampler),
        "padded_slots": fit.padded_slots,
    }
    parts = {
        "network": design.network.to_arrays(),
        "pairs": design.pairs.arrays(),
        "run": fit.run.to_arrays(),
    }
    arrays: dict[str, Any] = {f"{p}.{name}": x for p in parts for name, x in parts[p].items()}
    archive = io.BytesIO()
    np.savez(archive, header=json.dumps(header, default=lambda x: x.tolist()), **arrays)
    groups = export.fit_groups(fit.draws, design)
    groups[_GROUP] = xr.Dataset(
        {"archive": ("byte", np.frombuffer(archive.getbuffer(), np.uint8))},
        attrs={"format_version": FORMAT_VERSION},
    )
    with replacing(path) as temporary:
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="h5netcdf")


def read(
    path: str | os.PathLike[str],
    formula: str | None,
    context: Mapping[str, Any] | None,
    family: Family | None,
) -> dict[str, Any]:
    """Return the fields of the `Fit` that was saved at `path`."""
    if context is not None and formula is None:
        raise ValueError("context= needs formula= too, as the saved formula is not run with it.")
    path = Path(path).expanduser()
    own, posterior, sample_stats = _read_groups(path)
    try:
        draws = export.from_groups(posterior, sample_stats)
        arrays = read_arrays(io.BytesIO(own["archive"].values.tobytes()))
        header = json.loads(str(arrays["header"]))
        network = Network.from_arrays(_under("network.", arrays))
        pairs = Pairs(**_under("pairs.", arrays), layout=network.layout)
        saved = SavedDesign.restore(header["design"], network, pairs)
        run = Run.from_arrays(_under("run.", arrays), draws)
        plan = _settings(Plan, header["plan"] | {"sampler": _settings(Sampler, header["sampler"])})
        prior, about, slots = Prior(**header["prior"]), header["family"], header["padded_slots"]
    except UNREADABLE as error:
        raise ValueError(f"{path} is a saved fit, but it is damaged: {error!r}.") from error
    family = _restore_family(about, family, path)
    hierarchy = hierarchy_of(network.layout, header.get("feedback", False), saved.has_persistence)
    parts = {"prior": prior, "structure": structure_of(network.layout), "hierarchy": hierarchy}
    model = Model(family, **header["model"] | parts)
    design: Design = saved if formula is None else saved.rebuild(formula, context)
    fields = {"design": design, "model": model, "plan": plan, "draws": draws, "run": run}
    return fields | {"padded_slots": slots}


def _read_groups(path: Path) -> list[Any]:
    import xarray as xr

    # Opened here, a missing or forbidden file raises as itself, and is not taken for a foreign one.
    with path.open("rb") as file:

        def group(name: str) -> xr.Dataset:
            file.seek(0)
            try:
                return xr.load_dataset(file, group=name, engine="h5netcdf")
            except (OSError, *UNREADABLE) as error:
                raise ValueError(
                    f"{path} is not a fit that Fit.save wrote, or it is incomplete."
                ) from error

        own = group(_GROUP)
        if (found := own.attrs.get("format_version")) != FORMAT_VERSION:
            raise ValueError(
                f"{path} is in format {found}, and this release reads format {FORMAT_VERSION}. "
                "Upgrade glnem-jax."
            )
        return [own, group("posterior"), group("sample_stats")]


def _describe_family(family: Family) -> dict[str, Any]:
    is_built_in = FAMILIES.get(family.name) is type(family)
    is_built_in &= type(LINKS.get(family.link.name)) is type(family.link)
    return {
        "name": family.name,
        "link": family.link.name,
        "parameters": [parameter.name for parameter in family.parameters],
        "options": _fields(family, "link") if is_built_in else None,
    }


def _restore_family(about: dict[str, Any], given: Family | None, path: Path) -> Family:
    fitted = f"{path} was fitted with the {about['name']} family and the {about['link']} link"
    if about["options"] is not None:
        if given is not None:
            raise ValueError(f"{fitted}, which are built in. Leave family= out.")
        options = {
            k: np.array(x) if isinstance(x, list) else x for k, x in about["options"].items()
        }
        return FAMILIES[about["name"]](link=about["link"], **options)
    if not isinstance(given, Family) or _describe_family(given) != about:
        raise ValueError(
            f"{fitted}, which a file cannot hold. Pass the same object: load(path, family=...)."
        )
    return given


def _settings(kind: Any, saved: dict[str, Any]) -> Any:
    """Skip the settings that this release has dropped, since only more draws could need them."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in saved.items() if name in known})


def _fields(instance: Any, *left_out: str) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if name not in left_out}


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
