"""What changes from one layer or time to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from glnem_jax.data.layout import SIDES, Layers
from glnem_jax.results.plots import latent
from glnem_jax.results.plots.canvas import (
    BLUE,
    GREY,
    LITERAL,
    PALETTE,
    RED,
    SIDE_COLOURS,
    SIDE_MARKERS,
    Panels,
    choose,
    label_layers,
    legend_above,
    notice,
    number,
    panels,
    single,
)
from glnem_jax.results.plots.estimates import RARE, inclusions
from glnem_jax.results.plots.nodes import NodePlot
from glnem_jax.results.summaries import layer_draws

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit
    from glnem_jax.results.goodness import GoodnessByLayer

_MARKERS = "osD^v"


def layers_of(fit: Fit) -> Layers:
    """Return the network's layers, which a plot needs."""
    if (layers := fit.design.network.layout.layers) is None:
        raise ValueError("This plot is of layers or times, and this network has none.")
    return layers


def eigenvalues(fit: Fit, level: float, ax: Axes | None) -> Axes:
    layers, table, usual = layers_of(fit), fit.dimensions(level), inclusions(fit)
    ax, usual, two_sided = single(ax), usual[usual >= RARE], fit.draws.two_sided
    ax.set_title(f"{'Signed singular values' if two_sided else 'Eigenvalues'} by {layers.name}")
    if usual.empty:
        return notice(ax, "No latent dimension is active.")
    ax.axhline(0, color=GREY, linewidth=0.8)
    handles, line = [], "-" if layers.name == "time" else ""
    for k, ((rank, inclusion), shift) in enumerate(
        zip(usual.items(), _dodge(len(usual)), strict=True)
    ):
        rows, place = table.xs(rank, level="rank"), np.arange(len(layers)) + shift
        colour, marker = PALETTE[k % len(PALETTE)], _MARKERS[k // len(PALETTE) % len(_MARKERS)]
        style: dict[str, Any] = {"color": colour, "markersize": 5, "linewidth": 1}
        face = colour if inclusion >= 0.5 else "white"
        ax.vlines(place, rows["lower"], rows["upper"], color=colour, alpha=0.5)
        handles += ax.plot(place, rows["eigenvalue"], marker + line, markerfacecolor=face, **style)
    label_layers(ax, layers.labels, layers.name)
    ax.set_ylabel(f"{'s' if two_sided else 'λ'} when active, with {100 * level:g}% interval")
    legend_above(ax, handles, [f"dimension {rank} ({p:.0%})" for rank, p in usual.items()])
    return ax


def concentrations(fit: Fit, level: float, ax: Axes | None) -> Axes:
    table = fit.concentrations(level)
    sides = [table.loc[side] for side in SIDES] if fit.draws.two_sided and len(table) else [table]
    ax, sides = single(ax), [rows[rows["inclusion"] >= RARE] for rows in sides]
    ax.set_title("Concentrations")
    if sides[0].empty:
        return notice(ax, "No latent dimension is active.")
    for rows, shift, colour, marker in zip(
        sides, _dodge(len(sides)), SIDE_COLOURS, SIDE_MARKERS, strict=False
    ):
        place, faces = rows.index + shift, np.where(rows["inclusion"] >= 0.5, colour, "white")
        ax.vlines(place, rows["lower"], rows["upper"], color=colour)
        ax.scatter(place, rows["concentration"], 30, faces, marker=marker, ec=colour, zorder=3)
    ranks = sides[0].index
    ticks = [
        "\n".join([str(k), *(f"{rows['similarity'][k]:.2f}" for rows in sides)]) for k in ranks
    ]
    ax.set_xticks(ranks, ticks, size="medium" if len(ranks) < 7 else "x-small")
    parent = "the time before" if layers_of(fit).name == "time" else "the shared positions"
    ax.set(xlim=(0.4, ranks[-1] + 0.6), xlabel=f"dimension, and its similarity to {parent}")
    ax.set(yscale="log", ylabel=f"b when active, with {100 * level:g}% interval")
    decades = np.ptp(np.log10(ax.get_ylim()))
    multiples = (1,) if decades > 2.5 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 5, 7)
    ax.yaxis.set_major_locator(LogLocator(subs=multiples))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    ax.yaxis.set_minor_formatter(NullFormatter())
    if len(sides) > 1:
        styles = zip(SIDE_COLOURS, SIDE_MARKERS, strict=True)
        handles = [Line2D([], [], color=colour, marker=marker) for colour, marker in styles]
        legend_above(ax, handles, [f"{side}s" for side in SIDES])
    return ax


def spaces(
    fit: Fit,
    dimensions: Sequence[int] | int | None,
    side: str,
    color: str | None,
    labels: bool | int | Sequence[str],
    level: float | None,
    ax: Panels | None,
) -> np.ndarray:
    layers, shown = layers_of(fit), latent.choose_dimensions(fit, dimensions)
    anywhere = NodePlot(fit, side, color, labels, level).names
    names = (
        None if isinstance(labels, int | np.integer) else choose(labels, anywhere, "observed node")
    )
    columns = 4 if len(layers) in (7, 8) or len(layers) > 9 else 2 if len(layers) == 4 else 3
    axes, drawn = panels(ax, len(layers), columns, (4.2, 4.0)), []
    plots = [NodePlot(fit, side, color, labels, level, layer=k) for k in range(len(layers))]
    keyed = max((k for k, plot in enumerate(plots) if len(plot.roles)), default=0)
    for k, (panel, plot) in enumerate(zip(axes, plots, strict=True)):
        if names is not None:  # A node need not be in every layer.
            plot.labels = [name for name in names if name in plot.names]
        draws = layer_draws(fit.draws, k)
        latent.draw(plot, draws, shown, str(layers.labels[k]), panel, key=k == keyed)
        drawn += [panel] if len(plot.roles) else []
    for axis in "xy"[: len(shown)]:
        limits = [getattr(panel, f"get_{axis}lim")() for panel in drawn]
        for panel in drawn:
            panel.set(**{f"{axis}lim": (np.min(limits), np.max(limits))})
    return axes


def goodness_of_fit(result: GoodnessByLayer, ax: Panels | None) -> np.ndarray:
    table, place = result.table, np.arange(len(result.layers))
    names = table.index.unique("statistic")
    axes = panels(ax, len(names), {4: 2, 5: 3, 6: 3, 9: 3}.get(len(names), 4))
    for panel, name in zip(axes, names, strict=True):
        rows = table.xs(name, level="statistic")
        band = panel.vlines(place, rows["lower"], rows["upper"], BLUE, alpha=0.35, linewidth=6)
        (points,) = panel.plot(place, rows["observed"], "o", color=RED, markersize=5)
        label_layers(panel, list(result.layers), result.name)
        panel.set_title(name, **LITERAL)
        if panel is axes[0]:
            legend_above(panel, [points, band], ["observed", "replicates (95%)"])
    return axes


def _dodge(count: int) -> np.ndarray:
    """Return horizontal shifts that keep the intervals of one tick apart."""
    return (np.arange(count) - (count - 1) / 2) * min(0.14, 0.6 / count)
