"""Matplotlib plots of a grouped fit. Importing this module imports Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from scipy.special import ndtri

from glnem_jax.groups.similarity import READINGS, Similarity
from glnem_jax.results.plots import canvas
from glnem_jax.results.plots.canvas import GREY, INK, LITERAL, PALETTE, Panels
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

_MOST_DOTTED = 12  # With more columns than this, the groups' intervals would run together.
_MOST_NAMED = 40
_LONGEST_NAME = 24
_MARKERS = "os^Dv"
_NOTHING = "No dimension is active in most draws."


class GroupPlots:
    """The plots of one grouped fit, as `fit.plot`. Calling it draws the `axes`.

    A plot with one panel takes an `Axes` as `ax` and returns it. A plot with several takes a
    sequence of them and returns a flat array. Without `ax`, each makes a new figure.
    """

    def __init__(self, fit: GroupFit) -> None:
        self._fit = fit

    def __call__(self, *, ax: Panels | None = None) -> np.ndarray:
        return self.axes(ax=ax)

    def __repr__(self) -> str:
        names = (name for name in vars(GroupPlots) if not name.startswith("_"))
        return f"Plots of a fit: {', '.join(f'{name}()' for name in names)}"

    def axes(
        self,
        dimensions: Sequence[int] | int | None = None,
        *,
        level: float = 0.95,
        ax: Panels | None = None,
    ) -> np.ndarray:
        """A panel for each of `dimensions` (by default the first four), with every group's axis.

        One matrix, or up to 6 groups with up to 12 columns, get means with normal intervals. More
        get a heat map. Over 40 columns are sorted by their loading, and not named.
        """
        fit, width = self._fit, ndtri(tails(level)[1])
        means, spreads, columns = fit.axes(), fit.axes(sd=True), fit.table.columns
        shown = list(means.columns[:4]) if dimensions is None else np.ravel(dimensions).tolist()
        if not set(shown) <= set(means.columns):
            raise ValueError(f"dimensions must be among {list(means.columns)}, not {dimensions!r}.")
        found = canvas.panels(ax, max(len(shown), 1), 1, (8.0, 2.9))
        if not shown:
            canvas.notice(found[0], _NOTHING)
        names = [] if fit.table.groups is None else _names(fit.table.groups)
        shared = None if fit.pooling == "none" else fit.shared_axes()
        for panel, k in zip(found, shown, strict=False):
            mean, sd = (x[k].to_numpy().reshape(-1, len(columns)) for x in (means, spreads))
            centre = None if shared is None else shared[k].to_numpy()
            order = np.arange(len(columns))
            if len(columns) > _MOST_NAMED:
                order = np.argsort(mean.mean(0) if centre is None else centre)
            mean, sd, centre = (
                mean[:, order],
                sd[:, order],
                None if centre is None else centre[order],
            )
            if not names or (len(columns) <= _MOST_DOTTED and len(names) <= len(PALETTE)):
                _dots(panel, mean, width * sd, centre, names)
            else:
                _heat_map(panel, mean, centre, names)
            panel.set_title(f"Axis {k}")
            if len(columns) > _MOST_NAMED:
                by = "shared " if shared is not None else "mean " if names else ""
                panel.set(xticks=[], xlabel=f"{len(columns):,} columns, in order of {by}loading")
            else:
                _name_ticks(panel, _names(columns))
        return found

    def singular_values(self, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """The singular value of each of the `axes`, by group. It grows with a group's size."""
        fit, table = self._fit, self._fit.singular_values(level)
        shown, groups, ax = fit.axes().columns, fit.table.groups, canvas.single(ax, (6.4, 3.8))
        ax.set_title("Singular values")
        if shown.empty:
            return canvas.notice(ax, _NOTHING)
        if groups is None:
            _intervals(ax, shown.to_numpy(), table.loc[shown], 0)
            ax.set(xticks=shown, xlabel="axis", xlim=(0.5, len(shown) + 0.5))
        else:
            places = np.arange(len(groups)) + _offsets(len(shown))[:, None]
            marks = [_intervals(ax, places[k - 1], table.xs(k, level=-1), k - 1) for k in shown]
            _name_ticks(ax, _names(groups))
            _legend_beside(ax, marks, [f"axis {k}" for k in shown])
        ax.set(ylabel="singular value", ylim=(0, None))
        return ax

    def concentrations(self, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """Each shared axis's concentration, and the cosine with a group's axis that it implies."""
        table, columns = self._fit.concentrations(level), len(self._fit.table.columns)
        table, ax = table.loc[self._fit.shared_axes().columns], canvas.single(ax)
        ax.set_title("How closely the groups follow the shared axes")
        if table.empty:
            return canvas.notice(ax, _NOTHING)
        _intervals(ax, table.index.to_numpy(), table, 0)
        ax.set(xticks=table.index, xlim=(0.5, len(table) + 0.5), xlabel="shared axis")
        ax.set(yscale="log", ylabel="concentration")
        cosines = np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])
        ticks = columns * cosines / (1 - cosines**2)
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, ticks[2]), max(high, ticks[5]))
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.yaxis.set_major_formatter(lambda value, _: canvas.number(value))
        ax.yaxis.set_minor_formatter(NullFormatter())
        right = ax.secondary_yaxis("right")
        right.set_ticks(ticks, [f"{cosine:g}" for cosine in cosines])
        right.minorticks_off()
        right.set_ylabel("expected cosine")
        return ax

    def similarity(
        self,
        others: Sequence[GroupFit] = (),
        *,
        redraw_axes: bool = False,
        draws: int = 200,
        seed: int = 0,
        ax: Panels | None = None,
    ) -> np.ndarray:
        """A panel for each reading of ``fit.similarity()``, beside `others` of the same data."""
        checks: dict[str, Similarity] = {}
        rank = None
        for number, fit in enumerate((self._fit, *others), 1):
            check = fit.similarity(rank=rank, redraw_axes=redraw_axes, draws=draws, seed=seed)
            name, rank = f"{'no' if fit.pooling == 'none' else fit.pooling} pooling", check.rank
            checks[f"{name} (fit {number})" if name in checks else name] = check
        return similarity(checks, ax)


def similarity(checks: Mapping[str, Similarity], ax: Panels | None) -> np.ndarray:
    observed = next(iter(checks.values())).observed
    if not all(np.allclose(check.observed, observed, atol=0) for check in checks.values()):
        raise ValueError("These fits have different data, or centre or scale them differently.")
    found = canvas.panels(ax, len(READINGS), 2, (4.8, 3.6))
    for panel, reading, title in zip(found, READINGS, ("A = V", "A = V D"), strict=True):
        values = [check.replicates[reading].to_numpy() for check in checks.values()]
        edges = np.histogram_bin_edges(np.concatenate([*values, [observed[reading]]]), 40)
        marks = [
            panel.stairs(np.histogram(x, edges)[0], edges, fill=True, **_outlined(_colour(k)))
            for k, x in enumerate(values)
        ]
        line = panel.axvline(observed[reading], color=INK, ymax=0.8)
        panel.set(xlabel="similarity t", ylabel="replicates", title=f"Similarity with {title}")
        panel.xaxis.set_major_locator(MaxNLocator(5))
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.margins(y=0.1)
        canvas.legend_above(panel, [*marks, line], [*checks, "observed"])
    return found


def _outlined(colour: str) -> dict[str, Any]:
    """Return a style under which overlapping histograms stay apart."""
    return {"facecolor": (colour, 0.2), "edgecolor": colour, "linewidth": 1.2}


def _dots(
    ax: Axes, means: np.ndarray, widths: np.ndarray, shared: np.ndarray | None, names: list[str]
) -> None:
    places, marks = np.arange(means.shape[1]), []
    for k, (mean, width, offset) in enumerate(
        zip(means, widths, _offsets(len(means)), strict=True)
    ):
        table = pd.DataFrame({"mean": mean, "lower": mean - width, "upper": mean + width})
        marks.append(_intervals(ax, places + offset, table, k, 3.5))
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    ax.set_ylabel("loading")
    if shared is not None:
        bars = ax.hlines(shared, places - 0.42, places + 0.42, color=INK, linewidth=1)
        _legend_beside(ax, [*marks, bars], [*names, "shared"])
    elif names:
        _legend_beside(ax, marks, names)


def _heat_map(ax: Axes, means: np.ndarray, shared: np.ndarray | None, names: list[str]) -> None:
    if shared is not None:
        means, names = np.vstack([shared, means]), ["shared", *names]
        ax.axhline(0.5, color=INK, linewidth=1)
    limit = np.nanmax(np.abs(means))
    image = ax.imshow(means, "RdBu_r", aspect="auto", interpolation="none", vmin=-limit, vmax=limit)
    named = np.arange(0, len(names), -(-len(names) // 15))
    ax.set_yticks(named, [names[k] for k in named], fontsize="small", **LITERAL)
    ax.figure.colorbar(image, ax=ax, label="loading", pad=0.02)


def _intervals(
    ax: Axes, places: np.ndarray, table: pd.DataFrame, style: int, size: float = 5
) -> Artist:
    # A skewed posterior can have its mean outside a narrow interval, which errorbar refuses.
    ax.vlines(places, table["lower"], table["upper"], color=_colour(style), linewidth=size / 4)
    marker = _MARKERS[style % len(_MARKERS)]
    return ax.plot(places, table["mean"], marker, color=_colour(style), markersize=size)[0]


def _legend_beside(ax: Axes, marks: Sequence[Artist], names: Sequence[str]) -> None:
    canvas.legend(ax, marks, names, loc="upper left", bbox_to_anchor=(1, 1))


def _name_ticks(ax: Axes, names: list[str]) -> None:
    is_crowded = len(names) * max(map(len, names)) > 70
    ax.set_xticks(range(len(names)), names, fontsize="small", rotation=90 * is_crowded, **LITERAL)


def _names(labels: pd.Index) -> list[str]:
    names = map(str, labels)
    return [x if len(x) <= _LONGEST_NAME else f"{x[: _LONGEST_NAME - 1]}…" for x in names]


def _offsets(count: int) -> np.ndarray:
    return (np.arange(count) - (count - 1) / 2) * 0.7 / max(count, 3)


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]
