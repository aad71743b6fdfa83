"""A `Fit` to and from an archive, which holds the network, coded pairs and chains' states."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glnem_jax.data import Design, Network, Pairs
from glnem_jax.data.grids import hierarchy_of
from glnem_jax.data.messages import quoted
from glnem_jax.data.sparse import edges_of
from glnem_jax.inference.run import Run, name_leaves
from glnem_jax.inference.variational.driver import Approximation
from glnem_jax.model.edges import NodeTerms
from glnem_jax.model.families import FAMILIES, Family
from glnem_jax.model.links import LINKS
from glnem_jax.model.specification import Model
from glnem_jax.results import archive, export
from glnem_jax.results.saved_design import SavedDesign, describe

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

KIND = "network"
_NODE_TERMS = "covariates", "offsets"


def save(fit: Fit, path: str | os.PathLike[str], keep: str | Iterable[str] = ()) -> None:
    model, design = fit.model, fit.design
    header = {
        "design": describe(design),
        "family": _describe_family(model.family),
        "model": archive.fields_of(model, "family", "prior", "structure", "hierarchy"),
        "feedback": model.hierarchy is not None and model.hierarchy.feedback,
        "padded_slots": fit.padded_slots,
        "approximation": fit.approximation and dataclasses.asdict(fit.approximation),
    }
    parts = {
        "network": _without_unused_columns(design, keep).to_arrays(),
        "pairs": design.pairs.arrays(),
        "run": fit.run.to_arrays(),
    }
    if design.edges is not None:
        terms = {name: getattr(design.edges, name) for name in _NODE_TERMS}
        header["node_terms"] = {name: each.kinds for name, each in terms.items()}
        parts |= {name: name_leaves(each) for name, each in terms.items()}
    arrays: dict[str, Any] = {f"{p}.{name}": x for p in parts for name, x in parts[p].items()}
    groups = export.fit_groups(fit)
    archive.write(path, KIND, groups, (model.prior, fit.plan), header, arrays)


def restore(
    file: archive.Archive,
    formula: str | None,
    context: Mapping[str, Any] | None,
    family: Family | None,
) -> dict[str, Any]:
    """Return the fields of the `Fit` that was saved."""
    header, path = file.header, file.path
    with archive.reporting_damage(path):
        draws = export.from_groups(file.posterior, file.sample_stats)
        network = Network.from_arrays(file.under("network."))
        pairs = Pairs(**file.under("pairs."), layout=network.layout)
        saved = SavedDesign.restore(header["design"], network, pairs)
        if kinds := header.get("node_terms"):
            terms = (
                NodeTerms(**file.under(f"{name}."), kinds=tuple(map(tuple, kinds[name])))
                for name in _NODE_TERMS
            )
            saved = dataclasses.replace(saved, edges=edges_of(network, pairs, *terms))
        approximation = header.get("approximation") and Approximation(**header["approximation"])
        run = Run.from_arrays(file.under("run."), draws)
        (prior, plan), about, slots = file.settings(), header["family"], header["padded_slots"]
    family = _restore_family(about, family, path).suited_to(pairs.outcome)
    hierarchy = hierarchy_of(network.layout, header["feedback"], saved.has_persistence)
    parts = {"prior": prior, "structure": network.layout.structure, "hierarchy": hierarchy}
    model = Model(family, **header["model"] | parts)
    design: Design = saved if formula is None else saved.rebuild(formula, context)
    fields = {"design": design, "model": model, "plan": plan, "draws": draws, "run": run}
    return fields | {"padded_slots": slots, "approximation": approximation}


def check_columns(network: Network, keep: str | Iterable[str]) -> list[str]:
    """Return the names in `keep`, or raise if one is neither a dyad column nor a node column."""
    names = [keep] if isinstance(keep, str) else list(keep)
    known = [*network._listing.values, *network._listing.nodes]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"keep= names {quoted(unknown)}, which the network lacks. "
            f"Its columns are {quoted(known, 30)}."
        )
    return names


def _without_unused_columns(design: Design, keep: str | Iterable[str]) -> Network:
    """Return the network less the columns that the model never read, which may be confidential."""
    listing, kept = design.network._listing, check_columns(design.network, keep)
    try:
        used = design.evaluated._coding.variables
    except ValueError:  # A file's formula that is not trusted. Its columns were chosen on saving.
        return design.network
    dyad, node = [*used.outcome, *used.dyad, used.trials, *kept], [*used.node, *kept]
    values = listing.values[[name for name in listing.values if name in dyad]]
    nodes = listing.nodes[[name for name in listing.nodes if name in node]]
    return Network(dataclasses.replace(listing, values=values, nodes=nodes))


def _describe_family(family: Family) -> dict[str, Any]:
    is_built_in = FAMILIES.get(family.name) is type(family)
    is_built_in &= type(LINKS.get(family.link.name)) is type(family.link)
    return {
        "name": family.name,
        "link": family.link.name,
        "parameters": [parameter.name for parameter in family.parameters],
        "options": archive.fields_of(family, "link") if is_built_in else None,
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
