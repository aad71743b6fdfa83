"""The nodes in the latent space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from glnem_jax.results.alignment import position_draws
from glnem_jax.results.plots.canvas import kind_of, notice, number, single
from glnem_jax.results.plots.nodes import NodePlot
from glnem_jax.results.predictor import flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_MEANINGS = {"assortative": "the same side attracts", "disassortative": "opposite sides attract"}


def latent_space(
    fit: "Fit",
    dimensions: Sequence[int] | int | None,
    side: str,
    color: str | None,
    labels: bool | int | Sequence[str],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    table = fit.dimensions()
    shown, plot = _choose_dimensions(table, dimensions), NodePlot(fit, side, color, labels, level)
    if not shown:
        ax = single(ax)
        ax.set_title("Latent space")
        return notice(ax, "No latent dimension is active in most draws.")

    ax = plot.draw(_positions(fit, table, shown), "Latent space", "position", ax)
    for k, axis, edge in zip(shown, (ax.xaxis, ax.yaxis), ("bottom", "left"), strict=False):
        eigenvalue, inclusion = table.loc[k, ["eigenvalue", "inclusion"]]
        doubt = f", active in {inclusion:.0%}" if inclusion < 0.95 else ""
        if fit.draws.two_sided:
            axis.set_label_text(f"dimension {k} (s = {number(eigenvalue)}{doubt})")
            continue
        word, colour = kind_of(eigenvalue)
        text = f"dimension {k} (λ = {number(eigenvalue)}{doubt})\n{word}: {_MEANINGS[word]}"
        axis.set_label_text(text, color=colour)
        ax.spines[edge].set(color=colour, linewidth=1.5, linestyle="-" if eigenvalue > 0 else "--")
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
