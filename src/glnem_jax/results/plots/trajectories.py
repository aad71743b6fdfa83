"""The nodes' paths through the latent space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from glnem_jax.data.layout import SIDES
from glnem_jax.results.criteria.pointwise import observed_pairs
from glnem_jax.results.plots.canvas import (
    INK,
    PALETTE,
    choose,
    label_layers,
    legend_above,
    notice,
    single,
)
from glnem_jax.results.plots.labels import add_labels
from glnem_jax.results.plots.latent import NO_DIMENSION, choose_dimensions
from glnem_jax.results.plots.nodes import choose_labels, outermost_first

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit


def trajectories(
    fit: Fit,
    dimensions: Sequence[int] | int | None,
    side: str,
    labels: bool | int | Sequence[str],
    ax: Axes | None,
) -> Axes:
    layout = fit.design.network.layout
    if (times := layout.layers) is None or times.name != "time":
        raise ValueError("Trajectories need a longitudinal network. For layers, use plot.layers().")
    choose(side, SIDES[: len(layout.sides)], "side")
    shown = choose_dimensions(fit, dimensions)
    names, paths = _paths(fit, shown, layout.sides[SIDES.index(side)])
    count, named = choose_labels(labels, names)
    ax = single(ax, (6.8, 6.0 if len(shown) > 1 else 4.5))
    ax.set_title(f"Trajectories of the {side}s" if layout.two_sided else "Trajectories")
    if not shown:
        return notice(ax, NO_DIMENSION)

    chosen = named or outermost_first(np.nanmean(paths, 1))[:count]
    if len(shown) == 1:
        time = np.where(np.isnan(paths), np.nan, np.arange(len(times))[:, None])
        paths = np.concatenate([time, paths], -1)
    ax.plot(*paths.T, color="0.85", linewidth=0.7, zorder=1)
    known = [path[~np.isnan(path[:, 0])] for path in paths]
    ends = np.array([path[-1] for path in known])
    ax.scatter(ends[:, 0], ends[:, 1], s=9, c="0.7", linewidths=0, zorder=2)
    for k, row in enumerate(chosen):
        colour = PALETTE[k % len(PALETTE)]
        ax.plot(*paths[row].T, ".-", color=colour, linewidth=1.3, markersize=4, zorder=3)
        ax.plot(*known[row][0], "o", color=colour, markerfacecolor="white", markersize=5, zorder=3)
        ax.plot(*ends[row], "o", color=colour, markersize=5, zorder=3)
    add_labels(ax, ends, chosen, names, needed=True)
    ax.margins(0.08)
    ax.set(xlabel=f"dimension {shown[0]}", ylabel=f"dimension {shown[-1]}")
    if len(shown) == 1:
        label_layers(ax, times.labels, times.name)
    elif chosen:
        handles = [Line2D([], [], color=INK, marker="o", ls="", mfc=c) for c in ("white", INK)]
        legend_above(ax, handles, ["first time observed", "last time observed"])
    return ax


def _paths(fit: Fit, shown: list[int], side: slice) -> tuple[list[str], np.ndarray]:
    """Return the observed nodes and their (node, time, dimension) positions, NaN when unseen."""
    layout, pairs = fit.design.network.layout, observed_pairs(fit)
    seen = np.zeros((layout.n_layers, layout.n_roles), bool)
    for role in pairs.roles:
        seen[pairs.layer, role] = True
    positions = fit.positions(min_inclusion=0)[shown].to_numpy().reshape(*seen.shape, len(shown))
    paths = np.where(seen[..., None], positions, np.nan).swapaxes(0, 1)
    roles = side.start + np.flatnonzero(seen[:, side].any(0))
    return list(fit.design.network.labels[layout.role_nodes[roles]]), paths[roles]
