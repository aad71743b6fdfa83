"""The dimension, the eigenvalues and the coefficients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from glnem_jax.results.plots.canvas import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    PALETTE,
    choose,
    kind_of,
    legend_above,
    notice,
    number,
    single,
)
from glnem_jax.results.summaries import dimensions, layer_draws

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

RARE = 0.05  # Dimensions that are active less often than this have too few draws to show.


def inclusions(fit: Fit) -> pd.Series:
    """Return how often each dimension is active, which is the same in every layer."""
    return dimensions(layer_draws(fit.draws, 0), 0.5)["inclusion"]


def dimension(fit: Fit, ax: Axes | None) -> Axes:
    ax, table = single(ax), fit.dimension_probabilities(errors=True)
    probability, inclusion = table["probability"], inclusions(fit)
    bars = ax.bar(table.index, probability, color=BLUE)
    seen = table[table["mcse"] > 0]
    errors = ax.errorbar(seen.index, seen["probability"], 2 * seen["mcse"], fmt="none", color=INK)
    points = ax.plot(inclusion, "o:", color=PALETTE[3], markersize=5, markeredgecolor="white")
    entries = [
        (bars[0], "P(K = k)", True),
        (errors.lines[2][0], "±2 Monte Carlo errors", len(seen) > 0),
        (points[0], "P(dimension k is active)", len(inclusion) > 0),
    ]
    handles, labels = zip(*(entry[:2] for entry in entries if entry[2]), strict=True)
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    title = "Latent dimension" if fit.model.selects_dimension else "Latent dimension (fixed)"
    title += "" if fit.approximation is None else ", approximate"
    ax.set(title=title, xlabel="k", ylabel="posterior probability", yticks=np.linspace(0, 1, 6))
    ax.set(xlim=(-0.7, max(table.index[-1], 2) + 0.7), ylim=(-0.02, 1.04))
    legend_above(ax, handles, labels)
    return ax


def eigenvalues(fit: Fit, level: float, ax: Axes | None) -> Axes:
    table = fit.dimensions(level)
    ax, table = single(ax), table[table["inclusion"] >= RARE]
    two_sided = fit.draws.two_sided
    ax.set_title("Singular values" if two_sided else "Eigenvalues")
    if table.empty:
        return notice(ax, "No latent dimension is active.")
    ax.axhline(0, color=GREY, linewidth=0.8)
    kinds = {}
    for k, row in table.iterrows():
        word, colour = kind_of(row["eigenvalue"])
        kinds[word] = Line2D([], [], color=colour, marker="o")
        face = colour if row["inclusion"] >= 0.5 else "white"
        ax.vlines(k, row["lower"], row["upper"], color=colour)
        ax.plot(k, row["eigenvalue"], "o", color=colour, markerfacecolor=face)
    ticks = [f"{k}\n{p:.0%}" for k, p in table["inclusion"].items()]
    ax.set_xticks(table.index, ticks, size="medium" if len(table) < 7 else "x-small")
    ax.set(xlim=(0.4, table.index[-1] + 0.6), xlabel="dimension, and how often it is active")
    ax.set_ylabel(_describe(fit, f"{'s' if two_sided else 'λ'} when active", level))
    if not two_sided:
        legend_above(ax, list(kinds.values()), list(kinds))
    return ax


def coefficients(fit: Fit, terms: Sequence[str] | None, level: float, ax: Axes | None) -> Axes:
    design, known = fit.design, list(fit.design.coefficients)
    # The intercept is on another scale, and would squeeze the effects together.
    default = list(design.terms[int(design.has_intercept) :]) or known
    chosen = default if terms is None else choose(terms, known, "term")
    table = fit.summary(level).loc[[f"beta[{term}]" for term in chosen]]
    ax = single(ax, (6.0, 1.5 + 0.35 * max(len(chosen), 2)))
    ax.set_title("Coefficients")
    if not chosen:
        return notice(ax, "The model has no coefficients.")
    rows = np.arange(len(chosen))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, table["lower"], table["upper"], color=BLUE)
    ax.plot(table["mean"], rows, "o", color=BLUE, markersize=5)
    for row, mean in enumerate(table["mean"]):
        ax.annotate(
            number(mean), (mean, row), (0, 5), textcoords="offset points", ha="center", size="small"
        )
    ax.set_yticks(rows, chosen, **LITERAL)
    ax.margins(x=0.08)
    ax.set_ylim(len(chosen) - 0.5, -0.7)
    ax.set_xlabel(_describe(fit, "posterior mean", level))
    return ax


def _describe(fit: Fit, estimate: str, level: float) -> str:
    return (
        "point estimate" if fit.method == "map" else f"{estimate}, with {100 * level:g}% interval"
    )
