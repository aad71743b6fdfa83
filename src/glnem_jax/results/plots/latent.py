"""The nodes in the latent space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from glnem_jax.data.messages import counted
from glnem_jax.model.specification import check_count
from glnem_jax.results.alignment import position_draws
from glnem_jax.results.criteria.pointwise import observed_pairs
from glnem_jax.results.plots.canvas import (
    GREY,
    LITERAL,
    PALETTE,
    choose,
    kind_of,
    legend,
    notice,
    number,
    single,
)
from glnem_jax.results.plots.labels import add_labels
from glnem_jax.results.predictor import flatten
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_CROWD = 100  # Beyond this many nodes, only the outermost get labels and regions.
_LABELS_IN_A_CROWD = 20
_MOST_GROUPS = 20
_LINE_INCHES = 0.14  # The height of one node's label.
_PLAIN = "#44607a"
_MEANINGS = {"assortative": "the same side attracts", "disassortative": "opposite sides attract"}


def latent_space(
    fit: "Fit",
    dimensions: Sequence[int] | int | None,
    color: str | None,
    labels: bool | int | Sequence[str],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    table, network = fit.dimensions(), fit.design.network
    # Nothing places a node that has no observed pair, and a point would suggest otherwise.
    pairs = observed_pairs(fit)
    placed = np.union1d(pairs.source, pairs.target)
    shown, names = _choose_dimensions(table, dimensions), list(network.labels[placed])
    ends = None if level is None else tails(level)
    if color is not None:
        choose(color, list(network.nodes.columns), "node column")
    if not shown:
        ax = single(ax)
        ax.set_title("Latent space")
        return notice(ax, "No latent dimension is active in most draws.")

    draws = _positions(fit, table, shown)[:, :, placed]
    is_line, is_crowd = len(shown) == 1, len(names) > _CROWD
    points = np.nanmean(draws, 0).T
    outermost = _outermost(points)
    count, named = _choose_labels(labels, names)
    is_tall = is_line and not is_crowd
    ax = single(ax, (6.8, max(1.6 + _LINE_INCHES * len(names), 3.5) if is_tall else 6.0))
    colours = _colours(ax, None if color is None else network.nodes[color].iloc[placed], len(names))
    ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)
    if is_line:
        points = np.column_stack([points, points[:, 0].argsort().argsort()])
        rows = named or _spaced(ax, points[:, 1], outermost)[:count]
        ax.set_yticks(points[rows, 1], [names[row] for row in rows], size="x-small", **LITERAL)
        ax.set(ylabel="nodes, in order of position")
        ax.grid(axis="y", color="0.94", linewidth=0.5)
        ax.set_axisbelow(True)
        if ends is not None:
            lower, upper = np.nanquantile(draws[:, 0], ends, axis=0)
            lines = ax.hlines(points[:, 1], lower, upper, alpha=0.1 if is_crowd else 0.5, lw=1)
            lines.set(color=colours)
    else:
        ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        add_labels(ax, points, named or outermost[:count], names, bool(named))
        if level is not None:
            few = named or outermost[: count or _LABELS_IN_A_CROWD]
            rows = few if is_crowd else outermost
            _regions(ax, points[rows], draws[:, :, rows], colours[rows], level)
    ax.scatter(
        points[:, 0], points[:, 1], s=7 if is_crowd else 18, c=colours, linewidths=0, zorder=3
    )
    ax.margins(0.07, max(1 / len(names), 0.02) if is_line else 0.07)
    shapes = "intervals" if is_line else "regions"
    title = "Latent space" + ("" if level is None else f", with {100 * level:g}% {shapes}")
    if absent := network.n_nodes - len(placed):
        title += f"\n(without {counted(absent, 'node')} with no observed pair)"
    ax.set_title(title)
    for k, axis, side in zip(shown, (ax.xaxis, ax.yaxis), ("bottom", "left"), strict=False):
        eigenvalue, inclusion = table.loc[k, ["eigenvalue", "inclusion"]]
        word, colour = kind_of(eigenvalue)
        doubt = f", active in {inclusion:.0%}" if inclusion < 0.95 else ""
        text = f"dimension {k} (λ = {number(eigenvalue)}{doubt})\n{word}: {_MEANINGS[word]}"
        axis.set_label_text(text, color=colour)
        ax.spines[side].set(color=colour, linewidth=1.5, linestyle="-" if eigenvalue > 0 else "--")
    return ax


def _choose_dimensions(table: pd.DataFrame, asked: Sequence[int] | int | None) -> list[int]:
    if asked is None:
        return list(table["eigenvalue"][table["inclusion"] >= 0.5].abs().nlargest(2).index)
    shown, active = np.ravel(asked).tolist(), table.index[table["inclusion"] > 0].tolist()
    if len(shown) not in (1, 2) or len(set(shown) & set(active)) != len(shown):
        raise ValueError(
            f"dimensions must be one or two of those that are ever active, {active}, not {asked!r}."
        )
    return [int(k) for k in shown]


def _positions(fit: "Fit", table: pd.DataFrame, shown: list[int]) -> np.ndarray:
    """Return (draw, shown dimension, node) scaled positions, NaN where a dimension is inactive."""
    # The other usual dimensions come along, as a shown one may rotate with them.
    used = max(int((table["inclusion"] > 0.5).sum()), *shown)
    parameters, columns = flatten(fit.draws), np.array(shown) - 1
    eigenvalues, vectors = np.asarray(parameters.eigenvalues), np.asarray(parameters.vectors)
    positions = position_draws(eigenvalues[:, :used], vectors[:, :used], scaled=True)[:, columns]
    positions[eigenvalues[:, columns] == 0] = np.nan
    return positions


def _choose_labels(labels: bool | int | Sequence[str], names: list[str]) -> tuple[int, list[int]]:
    """Return how many of the outermost nodes to label, or else the nodes that were named."""
    if isinstance(labels, bool):
        return labels * (len(names) if len(names) <= _CROWD else _LABELS_IN_A_CROWD), []
    if isinstance(labels, int | np.integer):
        check_count("labels", labels, 0)
        return int(labels), []
    return 0, [names.index(name) for name in choose(labels, names, "observed node")]


def _outermost(points: np.ndarray) -> list[int]:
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


def _colours(ax: Axes, column: pd.Series | None, nodes: int) -> np.ndarray:
    """Return each node's colour, and add their key."""
    if column is None:
        return to_rgba_array([_PLAIN] * nodes)
    is_number = is_numeric_dtype(column) and not is_bool_dtype(column)
    if is_number and column.nunique() > 2:
        scale = ScalarMappable(cmap=colormaps["viridis"].with_extremes(bad=GREY))
        colours = scale.to_rgba(np.ma.masked_invalid(column.to_numpy(float, na_value=np.nan)))
        bar = ax.figure.colorbar(scale, ax=ax, shrink=0.6, aspect=25)
        note = " (grey: missing)" if column.isna().any() else ""
        bar.set_label(f"{column.name}{note}", **LITERAL)
        return colours
    codes, groups = pd.factorize(column, sort=True)
    if len(groups) > _MOST_GROUPS:
        raise ValueError(
            f"The node column {column.name!r} has {len(groups)} values, and at most "
            f"{_MOST_GROUPS} colours can be told apart. Merge some of them."
        )
    many: Any = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    palette = to_rgba_array([*(PALETTE if len(groups) <= len(PALETTE) else many), GREY])
    keys = {k: f"{group:g}" if is_number else str(group) for k, group in enumerate(groups)}
    keys |= {-1: "missing"} if (codes < 0).any() else {}
    handles = [Line2D([], [], color=palette[k], marker="o", linestyle="") for k in keys]
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend(ax, handles, list(keys.values()), title=str(column.name), **place)
    return palette[codes]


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
