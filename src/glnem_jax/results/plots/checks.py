"""Predictive checks, residuals and traces."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, ndtri

from glnem_jax.data.layout import SIDES
from glnem_jax.inference.convergence import MAX_RHAT, bulk_ess, identified, rhat
from glnem_jax.results.plots.canvas import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    PALETTE,
    RED,
    SIDE_COLOURS,
    Panels,
    choose,
    legend,
    legend_above,
    panels,
)
from glnem_jax.results.predictor import evenly
from glnem_jax.results.summaries import name_layer

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit
    from glnem_jax.results.goodness import GoodnessOfFit

_MOST_POINTS = 5000
_BAND = "#a6cbe3"
_STEPS = (1, 2, 2.5, 5, 10)


def goodness_of_fit(result: GoodnessOfFit, ax: Panels | None) -> np.ndarray:
    table = result.table
    axes = panels(ax, len(table) + 1, {3: 2, 5: 3, 8: 3}.get(len(table), 4))
    for panel, (name, row) in zip(axes, table.iterrows(), strict=False):
        draws = result.replicates[name].to_numpy()
        _histogram(panel, draws[np.isfinite(draws)], row["observed"])
        chance = "undefined" if np.isnan(row["p_value"]) else f"p = {row['p_value']:.2f}"
        panel.set_title(f"{name} ({chance})", **LITERAL)
    degrees(result, axes[-1])
    return axes


def _histogram(ax: Axes, draws: np.ndarray, observed: float) -> None:
    values = np.unique(draws)
    bins: int | np.ndarray = 20
    if len(values) > 1:
        step = np.diff(values).min()
        steps = round(np.ptp(values) / step)
        if steps < 200:  # Equal bins would hold unequal numbers of a statistic's possible values.
            width = steps // 20 + 1
            bins = values[0] + step * (np.arange(0, steps + width + 1, width) - 0.5)
    ax.hist(draws, bins, color=_BAND)  # type: ignore[arg-type]
    if np.isfinite(observed):
        ax.axvline(observed, color=RED, linewidth=2)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=_STEPS))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=_STEPS))
    ax.set_ylabel("replicates")


def degrees(result: GoodnessOfFit, ax: Axes) -> Axes:
    every = np.append(result.observed_degrees, result.replicate_degrees)
    lowest, found = min(every, default=0), result.degrees  # Below that, every curve is flat.
    curves: list[tuple[Any, ...]] = [("observed", found, RED, {"color": _BAND})]
    if result.sides is not None:
        curves = [
            (f"{side}s, observed", found.loc[side], colour, {"color": colour, "alpha": 0.25})
            for side, colour in zip(SIDES, SIDE_COLOURS, strict=True)
        ]
    keys: dict[str, Artist] = {}
    for name, table, colour, shade in curves:
        table = table.loc[lowest:]
        style: dict[str, Any] = {"step": "mid", "linewidth": 0, **shade}
        ax.fill_between(table.index, table["lower"], table["upper"], **style)
        (keys[name],) = ax.step(table.index, table["observed"], where="mid", color=colour)
    keys["replicates (95%)"] = Patch(color=_BAND if result.sides is None else "0.85")
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=_STEPS))
    ax.set_title("Degree distribution")
    ax.set(
        xlabel=f"degree (outcomes above {result.threshold:g})",
        ylabel="nodes of this degree or more",
    )
    ax.set_ylim(bottom=0)
    legend(ax, list(keys.values()), list(keys), loc="upper right")
    return ax


def quantiles(table: pd.DataFrame, ax: Axes) -> Axes:
    ordered = np.sort(table["residual"])
    count = len(ordered)
    # Every point in the tails, where departures show, and an even sample of the middle.
    tail = np.arange(min(count, _MOST_POINTS // 10))
    ranks = np.unique(np.r_[tail, count - 1 - tail, evenly(count, _MOST_POINTS)])
    lower, middle, upper = ndtri(betaincinv(ranks + 1, count - ranks, [[0.025], [0.5], [0.975]]))
    band = ax.fill_between(middle, lower, upper, color=_BAND, linewidth=0)
    ax.plot(middle[[0, -1]], middle[[0, -1]], color=BLUE, linewidth=0.8)
    ax.plot(middle, ordered[ranks], ".", color=INK, markersize=3)
    ax.set(xlabel="normal quantile", ylabel="quantile residual")
    ax.set_title("Residuals against the normal")
    legend(ax, [band], ["95% pointwise band"], loc="upper left")
    return ax


def against_fitted(table: pd.DataFrame, ax: Axes) -> Axes:
    # Means can span many orders of magnitude, or crowd at 0; their ranks suit every family.
    residual = table["residual"].to_numpy()[np.argsort(table["fitted"], kind="stable")]
    place = 100 * (np.arange(len(residual)) + 0.5) / len(residual)
    shown = np.union1d(evenly(len(residual), _MOST_POINTS), np.argsort(-np.abs(residual))[:50])
    ax.plot(place[shown], residual[shown], ".", color=GREY, markersize=2.5, markeredgewidth=0)
    groups = np.array_split(np.arange(len(residual)), np.clip(len(residual) // 100, 1, 20))
    levels = [0.1, 0.5, 0.9]
    curves = [np.quantile(residual[group], levels) for group in groups]
    lines = ax.plot([place[group].mean() for group in groups], curves, ".-", color=RED)
    targets = [ax.axhline(z, color=BLUE, linewidth=0.8) for z in ndtri(levels)]
    ax.set(xlabel="percentile of the fitted mean", ylabel="quantile residual")
    ax.set_title("Residuals against the fit")
    legend_above(ax, [lines[0], targets[0]], ["10%, 50%, 90%", "expected"])
    return ax


def trace(fit: Fit, quantities: Sequence[str] | None, ax: Panels | None) -> np.ndarray:
    fit._require_exact("A trace")
    found = identified(fit.draws, fit.design.coefficients)
    found = {name_layer(name, fit.design.network.layers): x for name, x in found.items()}
    if not fit.model.selects_dimension:
        del found["dimension"]
    names = list(found) if quantities is None else choose(quantities, list(found), "quantity")
    if not names:
        raise ValueError(f"quantities is empty. The choices are: {', '.join(found)}.")
    axes = panels(ax, len(names), 3, (4.2, 2.1))
    for panel, name in zip(axes, names, strict=True):
        values = found[name]
        for chain, draws in enumerate(values):
            panel.plot(draws, color=PALETTE[chain % len(PALETTE)], linewidth=0.5, alpha=0.7)
        agreement = rhat(values)
        panel.set_title(
            f"{name}\nR-hat {agreement:.3f}, ESS {bulk_ess(values):,.0f}",
            fontsize="medium",
            color=RED if agreement > MAX_RHAT else INK,
            **LITERAL,
        )
        panel.margins(x=0)
        if name == "dimension":
            panel.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for panel in axes[-3:]:
        panel.set_xlabel("draw")
    return axes
