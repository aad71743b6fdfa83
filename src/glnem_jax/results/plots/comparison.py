"""The criteria of fixed ranks, side by side."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from glnem_jax.results.plots.canvas import BLUE, GREY, PALETTE, Panels, legend, legend_above, panels

_MARKERS = {"aic": "o", "bic": "s", "dic": "^", "waic": "D"}


def rank_comparison(table: pd.DataFrame, choices: pd.Series, ax: Panels | None) -> np.ndarray:
    """Draw whichever of P(K), the criteria and cross-validation are in the table."""
    painters = {"probability": _probability, "waic": _criteria, "cv": _held_out}
    present = [painter for column, painter in painters.items() if column in table]
    axes = panels(ax, len(present), 3, (3.9, 3.5))
    marks = ["" if converged else "*" for converged in table["converged"]]
    for panel, painter in zip(axes, present, strict=True):
        painter(panel, table, choices)
        if painter is not _probability:
            panel.set_xticks(
                table.index, [f"{k}{m}" for k, m in zip(table.index, marks, strict=True)]
            )
            panel.set_xlabel("rank (* not converged)" if any(marks) else "rank")
    return axes


def _probability(ax: Axes, table: pd.DataFrame, choices: pd.Series) -> None:
    ax.bar(table.index, table["probability"], color=BLUE)
    ax.set(title="SS-IBP", xlabel="dimension K", ylabel="posterior probability")
    ax.set(xticks=table.index, ylim=(0, 1.03))


def _criteria(ax: Axes, table: pd.DataFrame, choices: pd.Series) -> None:
    lines = [
        ax.plot(table[name] - table[name].min(), color=colour, marker=marker, markersize=4)[0]
        for (name, marker), colour in zip(_MARKERS.items(), PALETTE, strict=False)
    ]
    # Rank 0 is often worse by thousands, which would hide the differences that matter.
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(bottom=-1)
    ax.set(title="Information criteria", ylabel="excess over the best rank")
    legend_above(ax, lines, [f"{name.upper()}: {choices[name]}" for name in _MARKERS])


def _held_out(ax: Axes, table: pd.DataFrame, choices: pd.Series) -> None:
    best = table.loc[choices["cv"]]
    points = ax.errorbar(table.index, table["cv"], table["cv_se"], color=BLUE, marker="o", ms=4)
    bound = ax.axhline(best["cv"] - best["cv_se"], color=GREY, linestyle="--", linewidth=1)
    ax.set(title="Cross-validation", ylabel="held-out log density")
    labels = [f"best mean: {choices['cv']}", f"one standard error: {choices['cv_1se']}"]
    legend(ax, [points[0], bound], labels)
