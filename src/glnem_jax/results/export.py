"""Draws as ArviZ's groups, and back. ArviZ and xarray are slow to import, so that waits."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from glnem_jax.data.layout import SIDES
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import select
from glnem_jax.model.specification import LayerParameters, Parameters
from glnem_jax.model.structures import Bipartite, Structure
from glnem_jax.results.alignment import align
from glnem_jax.results.predictor import evenly
from glnem_jax.results.summaries import rank_labels

if TYPE_CHECKING:
    import xarray as xr

    from glnem_jax.results.fit import Fit

TOTAL = "total_log_likelihood"
_CONCENTRATIONS = {
    "node": "concentration",
    "sender": "row_concentration",
    "receiver": "column_concentration",
}
_OF_LAYERS = ("scales", "step", "feedback", *_CONCENTRATIONS.values())
_NOT_OF_FAMILY = (
    *("beta", "dimension", "eigenvalues", "node_correlation"),
    *(f"{side}_scale" for side in ("node", *SIDES)),
)


def to_arviz(
    draws: Draws,
    terms: Sequence[str] | None = None,
    nodes: Sequence[Any] | None = None,
    *,
    structure: Structure | None = None,
    layers: Sequence[Any] | None = None,
) -> Any:
    """Return the draws of `glnem_jax.core.sample` as ArviZ's own type, laid out like `Fit.idata`.

    Parameters
    ----------
    draws
        With axes (chain, draw). An axis that `vmap` put before them becomes the dimension
        ``replicate`` (then ``replicate_2``, ...), and each replicate is aligned on its own.
    terms, nodes
        Labels for the coefficients and the nodes. The default numbers them from 0. A bipartite
        network's `nodes` are ``(rows, columns)``.
    structure
        The model's, which says where the senders end. Directed and bipartite draws need it.
    layers
        Labels for any layers or times. The default numbers them from 0.
    """
    if not isinstance(draws, Draws) or np.ndim(draws.log_likelihood) < 2:
        raise TypeError("to_arviz takes Draws with axes (chain, draw). For a Fit, use fit.idata.")
    sides = _label_sides(draws, nodes, structure)
    draws = jax.tree.map(np.asarray, draws)
    batch = draws.log_likelihood.shape[:-2]
    aligned = [align(select(draws, index), len(sides[0])) for index in np.ndindex(batch)]

    def gathered(*leaves: np.ndarray) -> np.ndarray:
        shape = leaves[0].shape
        return np.stack(leaves, 2).reshape(*shape[:2], *batch, *shape[2:])

    return wrap(_groups(jax.tree.map(gathered, *aligned), terms, sides, layers))


def fit_groups(
    fit: Fit, count: int | None = None, pointwise: np.ndarray | None = None
) -> dict[str, xr.Dataset]:
    """Return a fit's groups, with `count` draws a chain and any `pointwise` log likelihood."""
    import xarray as xr

    draws, design = fit.draws, fit.design
    if count is not None:
        draws = select(draws, np.s_[:, evenly(draws.log_likelihood.shape[1], count)])
    labels = design.network.labels.to_numpy(object)
    layout = design.network.layout
    sides = [labels[layout.role_nodes[side]] for side in layout.sides]
    groups = _groups(draws, design.coefficients, sides, design.network.layers)
    groups["posterior"].attrs |= {"method": fit.method, "approximate": int(fit.method != "mcmc")}
    is_kept, about = ~np.isnan(design.pairs.outcome), {"long_name": design.outcome_name}
    if design.edges is not None:
        is_kept &= design.pairs.outcome != 0
        about["comment"] = "Pairs whose outcome is 0 are not listed."
    rows = np.flatnonzero(is_kept)
    ends = design.label(design.pairs.take(rows))
    pairs = {"dyad": rows} | {name: ("dyad", ends[name].to_numpy()) for name in ends}
    outcome = "dyad", design.pairs.outcome[rows], about
    groups["observed_data"] = xr.Dataset({"outcome": outcome}, pairs)
    if pointwise is not None:
        groups["log_likelihood"] = xr.Dataset(
            {"outcome": (("chain", "draw", "dyad"), pointwise)},
            {**groups["sample_stats"].coords, **pairs},
        )
    return groups


def wrap(groups: Mapping[str, Any]) -> xr.DataTree:
    """Return the groups in ArviZ's container, sharing no array with a fit."""
    import xarray as xr

    # The log likelihood is large, and was computed for this call alone.
    copies = {name: group.copy(deep=name != "log_likelihood") for name, group in groups.items()}
    return xr.DataTree.from_dict(copies)


def from_groups(posterior: xr.Dataset, sample_stats: xr.Dataset) -> Draws:
    """Return the draws that a fit's groups hold."""
    arrays: dict[Any, Any] = {name: array.values for name, array in posterior.variables.items()}
    for name, array in posterior.variables.items():
        if not array.size and "draw" not in array.dims:
            arrays[name] = np.empty(sample_stats[TOTAL].shape + array.shape, array.dtype)
    statistics: dict[Any, Any] = {name: array.values for name, array in sample_stats.items()}
    two_sided = SIDES[0] in arrays
    sides = SIDES if two_sided else ("node",)

    def vectors(name: str) -> Any:
        parts = [arrays[_of_side(side, name)].swapaxes(-1, -2) for side in sides]
        return np.concatenate(parts, -1) if two_sided else parts[0]

    layers, others = None, _NOT_OF_FAMILY
    if {"layer", "time"} & set(posterior.dims):
        others += _OF_LAYERS
        concentration: Any = np.stack([arrays[_CONCENTRATIONS[side]] for side in sides], -1)
        mean = vectors("shared_positions") if "layer" in posterior.dims else None
        layers = LayerParameters(
            arrays["scales"], concentration, mean, arrays.get("step"), arrays.get("feedback")
        )
    effects: Any = None
    scale: Any = None
    if f"{sides[0]}_effects" in arrays:
        effects = np.concatenate([arrays[f"{side}_effects"] for side in sides], -1)
        scales = [arrays[f"{side}_scale"] for side in sides]
        scale = np.stack(scales, -1) if two_sided else scales[0]
    parameters = Parameters(
        beta=arrays["beta"],
        eigenvalues=arrays["eigenvalues"],
        vectors=vectors("positions"),
        family={str(name): arrays[name] for name in posterior if name not in others},
        node_effects=effects,
        node_scale=scale,
        node_correlation=arrays.get("node_correlation"),
        layers=layers,
    )
    return Draws(parameters, statistics.pop(TOTAL), statistics, two_sided)


def _of_side(side: str, name: str) -> str:
    return name if side == "node" else f"{side}_{name}"


def _label_sides(draws: Draws, nodes: Any, structure: Structure | None) -> list[np.ndarray]:
    """Return the labels of each side of the core's draws."""
    size = draws.parameters.vectors.shape[-1]
    if draws.two_sided != (structure is not None and structure.two_sided):
        raise ValueError(
            f"These draws have {'two sides' if draws.two_sided else 'one side'}. Pass the "
            "structure that they were sampled with: structure=model.structure."
        )
    if not isinstance(structure, Bipartite):
        count = 1 + draws.two_sided
        return [_labels("nodes", nodes, size // count)] * count
    if nodes is not None and (len(nodes) != 2 or isinstance(nodes[0], str)):
        raise ValueError("A bipartite network takes two lists of labels: nodes=(rows, columns).")
    rows, columns = (None, None) if nodes is None else nodes
    return [
        _labels("rows", rows, structure.rows),
        _labels("columns", columns, size - structure.rows),
    ]


def _groups(
    draws: Draws, terms: Any, sides: list[np.ndarray], layer_labels: Any
) -> dict[str, xr.Dataset]:
    import xarray as xr

    parameters, shape = draws.parameters, draws.log_likelihood.shape
    replicates = ["replicate" + (f"_{k + 1}" if k else "") for k in range(len(shape) - 2)]
    lead = ("chain", "draw", *replicates)
    samples = {name: np.arange(size) for name, size in zip(lead, shape, strict=True)}
    slots = parameters.vectors.shape[-2]
    coordinates: dict[str, Any] = samples | {
        "term": _labels("terms", terms, parameters.beta.shape[-1]),
        "rank": rank_labels(slots).to_numpy(),
    }
    variables: dict[str, Any] = {
        "beta": ((*lead, "term"), parameters.beta),
        "dimension": (lead, draws.dimension),
    }
    layers, by_layer = parameters.layers, lead
    if layers is None:
        variables["eigenvalues"] = (*lead, "rank"), parameters.eigenvalues
    else:
        axis = "time" if layers.mean_vectors is None else "layer"
        by_layer = (*lead, axis)
        coordinates[axis] = _labels(f"{axis}s", layer_labels, parameters.eigenvalues.shape[-2])
        coordinates["eigenvalues"] = (*by_layer, "rank"), parameters.eigenvalues
        variables["scales"] = (*lead, "rank"), layers.scales
        optional = {"step": layers.step, "feedback": layers.feedback}
        variables |= {name: (lead, value) for name, value in optional.items() if value is not None}
    for name, value in parameters.family.items():
        axes = [f"{name}_dim_{k}" for k in range(value.ndim - len(lead))]
        coordinates |= {axis: np.arange(value.shape[len(lead) + k]) for k, axis in enumerate(axes)}
        variables[name] = (*lead, *axes), value
    # ArviZ summarises and plots every data variable, and refuses more than 40 panels. As
    # coordinates, arrays over nodes or layers are indexed just the same but left out of those.
    start = 0
    for k, side in enumerate(SIDES if draws.two_sided else ("node",)):
        own, start = slice(start, start + len(sides[k])), start + len(sides[k])
        vectors = parameters.vectors[..., own].swapaxes(-1, -2)
        coordinates[side] = sides[k]
        coordinates[_of_side(side, "positions")] = (*by_layer, side, "rank"), vectors
        if layers is not None:
            variables[_CONCENTRATIONS[side]] = (*lead, "rank"), layers.concentration[..., k]
        if layers is not None and layers.mean_vectors is not None:
            shared = layers.mean_vectors[..., own].swapaxes(-1, -2)
            coordinates[_of_side(side, "shared_positions")] = (*lead, side, "rank"), shared
        if parameters.node_effects is not None and (scale := parameters.node_scale) is not None:
            coordinates[f"{side}_effects"] = (*lead, side), parameters.node_effects[..., own]
            variables[f"{side}_scale"] = lead, scale[..., k] if draws.two_sided else scale
    if parameters.node_correlation is not None:
        variables["node_correlation"] = lead, parameters.node_correlation
    # ArviZ can neither plot an empty variable, such as the eigenvalues at rank 0, nor extract
    # any empty array that has chains and draws.
    for name, item in (variables | coordinates).items():
        if isinstance(item, tuple) and not item[1].size:
            variables.pop(name, None)
            coordinates[name] = item[0][2:], item[1][0, 0]
    statistics = draws.statistics | {TOTAL: draws.log_likelihood}
    about = {"inference_library": "glnem_jax", "inference_library_version": version("glnem-jax")}
    return {
        "posterior": xr.Dataset(variables, coordinates, about),
        "sample_stats": xr.Dataset({k: (lead, v) for k, v in statistics.items()}, samples, about),
    }


def _labels(name: str, labels: Any, count: int) -> np.ndarray:
    if labels is None:
        return np.arange(count)
    if len(labels) != count:
        raise ValueError(f"The draws have {count} {name}, but {len(labels)} labels were given.")
    return np.array(list(labels))
