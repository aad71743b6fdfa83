"""Nodes as points, with their uncertainty, labels and colours."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from glnem_jax.data.layout import SIDES
from glnem_jax.data.messages import counted
from glnem_jax.model.specification import check_count
from glnem_jax.results.criteria.pointwise import observed_pairs
from glnem_jax.results.plots.canvas import (
    GREY,
    INK,
    LITERAL,
    PALETTE,
    SIDE_COLOURS,
    SIDE_MARKERS,
    choose,
    legend,
    single,
)
from glnem_jax.results.plots.labels import add_labels
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_CROWD = 100  # Beyond this many nodes, only the outermost get labels and regions.
_LABELS_IN_A_CROWD = 20
_MOST_GROUPS = 20
_LINE_INCHES = 0.14  # The height of one node's label.
_PLAIN = "#44607a"
_Key = tuple[str, Any, str]  # A legend entry's text, colour and marker.


class NodePlot:
    """The checked options of a plot with a point for each node of one side, or of both.

    If `paired`, a directed network's node is one point, and not a sender and a receiver. Given
    the position of a `layer`, only that layer's pairs and node covariates count.
    """

    def __init__(
        self,
        fit: Fit,
        side: str,
        color: str | None,
        labels: bool | int | Sequence[str],
        level: float | None,
        paired: bool = False,
        layer: int | None = None,
    ) -> None:
        network = fit.design.network
        layout, table = network.layout, network._listing.nodes
        choose(side, ["both", *SIDES] if layout.two_sided else ["both"], "side")
        if color is not None:
            advice = " A saved fit has only the columns that its model used, or that keep= named."
            choose(color, list(table.columns), "node column", advice)
        level = None if fit.method == "map" else level
        self.ends = None if level is None else tails(level)
        wanted = np.arange(layout.n_roles)
        if side != "both" or paired:
            wanted = wanted[layout.sides[side == "receiver"]]
        # Nothing places a node that has no observed pair, and a point would suggest otherwise.
        pairs = observed_pairs(fit)
        if layer is not None:
            pairs = pairs.take(np.flatnonzero(pairs.layer == layer))
        seen = np.union1d(*pairs.roles)
        self.roles = np.intersect1d(wanted, layout.role_nodes[seen] if paired else seen)
        self.absent, self.labels, self.level = len(wanted) - len(self.roles), labels, level
        nodes = layout.role_nodes[self.roles]
        self.names = list(network.labels[nodes])
        self.column = self.scale = None
        if color is not None:
            # Every layer's values set the scale, so that a colour means the same in each.
            self.scale = table[color] if len(table) > layout.n_nodes else table[color].iloc[nodes]
            self.column = _in_layer(table[color], layout.n_nodes, layer).iloc[nodes]
        self.sides = layout.role_sides[self.roles] if layout.two_sided and not paired else None

    def draw(
        self, draws: np.ndarray, title: str, what: str, ax: Axes | None, key: bool = True
    ) -> Axes:
        """Draw (draw, axis, role) coordinates on one axis or two. `what` names a coordinate."""
        draws, names, level = draws[:, :, self.roles], self.names, self.level
        is_line, is_crowd = draws.shape[1] == 1, len(names) > _CROWD
        points = np.nanmean(draws, 0).T
        outermost = outermost_first(points)
        count, named = choose_labels(self.labels, names)
        is_tall = is_line and not is_crowd
        ax = single(ax, (6.8, max(1.6 + _LINE_INCHES * len(names), 3.5) if is_tall else 6.0))
        colours, keys = _colours(ax if key else None, self.column, self.scale, len(names))
        sides = np.zeros(len(names), int) if self.sides is None else self.sides
        is_mixed = sides.min() < sides.max()
        if self.sides is not None and self.column is None:
            colours = to_rgba_array(SIDE_COLOURS)[sides]
        if self.sides is not None and not is_mixed:
            title += f" of the {SIDES[sides[0]]}s"
        if key:
            _add_key(ax, keys, self.column, is_mixed)
        ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)
        if is_line:
            # The senders come above the receivers.
            points = np.column_stack([points, np.lexsort((points[:, 0], -sides)).argsort()])
            rows = named or _spaced(ax, points[:, 1], outermost)[:count]
            ax.set_yticks(points[rows, 1], [names[row] for row in rows], size="x-small", **LITERAL)
            ax.set(ylabel=f"nodes, in order of {what}")
            ax.grid(axis="y", color="0.94", linewidth=0.5)
            ax.set_axisbelow(True)
            if self.ends is not None:
                lower, upper = np.nanquantile(draws[:, 0], self.ends, axis=0)
                lines = ax.hlines(points[:, 1], lower, upper, alpha=0.1 if is_crowd else 0.5, lw=1)
                lines.set(color=colours)
        else:
            ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
            add_labels(ax, points, named or outermost[:count], names, bool(named))
            if level is not None:
                few = named or outermost[: count or _LABELS_IN_A_CROWD]
                rows = few if is_crowd else outermost
                _regions(ax, points[rows], draws[:, :, rows], colours[rows], level)
        for k in np.unique(sides):
            style = {
                "s": (12 if is_mixed else 7) if is_crowd else 18,
                "marker": SIDE_MARKERS[k],
                "c": colours[sides == k],
            }
            ax.scatter(*points[sides == k].T, linewidths=0, zorder=3, **style)
        ax.margins(0.07, max(1 / len(names), 0.02) if is_line else 0.07)
        if level is not None:
            title += f", with {100 * level:g}% {'intervals' if is_line else 'regions'}"
        if self.absent:
            title += f"\n(without {counted(self.absent, 'node')} with no observed pair)"
        ax.set_title(title, **LITERAL)
        return ax


def _in_layer(column: pd.Series, size: int, layer: int | None) -> pd.Series:
    """Return each node's value in a layer, or else the last that it has in any."""
    if len(column) == size:
        return column
    if layer is None:
        return column.groupby(np.arange(len(column)) % size).last()
    return column.iloc[layer * size : (layer + 1) * size]


def choose_labels(labels: bool | int | Sequence[str], names: list[str]) -> tuple[int, list[int]]:
    """Return how many of the outermost nodes to label, or else the nodes that were named."""
    if isinstance(labels, bool):
        return labels * (len(names) if len(names) <= _CROWD else _LABELS_IN_A_CROWD), []
    if isinstance(labels, int | np.integer):
        check_count("labels", labels, 0)
        return int(labels), []
    chosen = choose(labels, list(dict.fromkeys(names)), "observed node")
    return 0, [row for name in chosen for row in range(len(names)) if names[row] == name]


def outermost_first(points: np.ndarray) -> list[int]:
    """Order the nodes from the outside in, taking turns among eight directions."""
    distance = pd.Series(np.square(points).sum(1))
    direction = np.round(np.arctan2(points[:, -1], points[:, 0]) * 4 / np.pi) % 8
    return np.lexsort((-distance, distance.groupby(direction).rank(ascending=False))).tolist()


def _spaced(ax: Axes, heights: np.ndarray, order: list[int]) -> list[int]:
    """Return the nodes, in `order`, whose labels fit on the vertical axis without touching."""
    gap = _LINE_INCHES * len(heights) / (ax.bbox.height / ax.figure.dpi)
    gap, kept = (1 if gap < 1.2 else gap), list[int]()
    for row in order:
        if (np.abs(heights[kept] - heights[row]) >= gap).all():
            kept.append(row)
    return kept


def _colours(
    ax: Axes | None, column: pd.Series | None, every: pd.Series | None, nodes: int
) -> tuple[np.ndarray, list[_Key]]:
    """Return each node's colour, and the entries of their legend. Numbers get a bar beside `ax`."""
    if column is None or every is None:
        return to_rgba_array([_PLAIN] * nodes), []
    is_number = is_numeric_dtype(every) and not is_bool_dtype(every)
    if is_number and every.nunique() > 2:
        finite = every[np.isfinite(every)]
        limits = Normalize(finite.min(), finite.max())
        scale = ScalarMappable(limits, colormaps["viridis"].with_extremes(bad=GREY))
        colours = scale.to_rgba(np.ma.masked_invalid(column.to_numpy(float, na_value=np.nan)))
        if ax is not None:
            bar = ax.figure.colorbar(scale, ax=ax, shrink=0.6, aspect=25)
            note = " (grey: missing)" if column.isna().any() else ""
            bar.set_label(f"{column.name}{note}", **LITERAL)
        return colours, []
    groups = pd.factorize(every, sort=True)[1]
    codes = groups.get_indexer(column)
    if len(groups) > _MOST_GROUPS:
        raise ValueError(
            f"The node column {column.name!r} has {len(groups)} values, and at most "
            f"{_MOST_GROUPS} colours can be told apart. Merge some of them."
        )
    many: Any = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    palette = to_rgba_array([*(PALETTE if len(groups) <= len(PALETTE) else many), GREY])
    keys = {k: f"{group:g}" if is_number else str(group) for k, group in enumerate(groups)}
    keys |= {-1: "missing"} if (codes < 0).any() else {}
    return palette[codes], [(text, palette[k], "o") for k, text in keys.items()]


def _add_key(ax: Axes, keys: list[_Key], column: pd.Series | None, is_mixed: bool) -> None:
    """Explain the categories' colours and, if both sides are shown, their markers."""
    # Categories go beside the axes. The sides alone fit inside, and leave room for a colour bar.
    place: dict[str, Any] = {"loc": "best"}
    if keys and column is not None:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "title": str(column.name)}
        if is_mixed:
            title = place.pop("title")
            keys = [(f"{title}: {text}", tint, mark) for text, tint, mark in keys]
    if is_mixed:
        colours = SIDE_COLOURS if column is None else (INK, INK)
        keys = [*keys, *zip((f"{side}s" for side in SIDES), colours, SIDE_MARKERS, strict=True)]
    if keys:
        handles = [Line2D([], [], color=tint, marker=mark, linestyle="") for _, tint, mark in keys]
        legend(ax, handles, [key[0] for key in keys], **place)


def _regions(
    ax: Axes, centres: np.ndarray, draws: np.ndarray, colours: np.ndarray, level: float
) -> None:
    """Draw the ellipse that would hold `level` of each node's draws if they were normal."""
    # Where a dimension is inactive, it adds to neither its variance nor the covariance.
    counts = np.maximum((~np.isnan(draws[:, :, :1])).sum(0), 1)
    deviations = np.nan_to_num(draws - centres.T) / np.sqrt(counts)
    variances, directions = np.linalg.eigh(np.einsum("dan,dbn->nab", deviations, deviations))
    widths, heights = 2 * np.sqrt(-2 * np.log1p(-level) * np.maximum(variances, 0)).T
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    place: dict[str, Any] = {"units": "xy", "offsets": centres, "offset_transform": ax.transData}
    tints = 0.7 + 0.3 * colours  # However many overlap, the labels stay readable.
    regions = EllipseCollection(widths, heights, angles, facecolors=tints, alpha=0.3, **place)
    ax.add_collection(regions, autolim=False)
    reach = np.sqrt(-2 * np.log1p(-level) * np.square(deviations).sum(0)).T
    ax.update_datalim(np.vstack([centres - reach, centres + reach]))
