"""The nodes in the latent space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from glnem_jax.data.layers import require_layer
from glnem_jax.inference.records import Draws
from glnem_jax.results import summaries
from glnem_jax.results.plots.canvas import LITERAL, kind_of, notice, number, single
from glnem_jax.results.plots.nodes import NodePlot
from glnem_jax.results.summaries import layer_draws, shared_draws

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

NO_DIMENSION = "No latent dimension is active in most draws."
_MEANINGS = {"assortative": "the same side attracts", "disassortative": "opposite sides attract"}


def latent_space(
    fit: Fit,
    dimensions: Sequence[int] | int | None,
    layer: Any,
    side: str,
    color: str | None,
    labels: bool | int | Sequence[str],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    layers, position, title = fit.design.network.layout.layers, None, "Latent space"
    if layer is None and layers is not None and layers.name == "time":
        layer = layers.labels[-1]
    draws = fit.draws
    if layer is not None:
        position = require_layer(layers, layer)
        assert layers is not None
        draws, title = layer_draws(draws, position), f"{title} {layers.where(position)}"
    elif layers is not None:
        draws, title = shared_draws(draws), "Shared latent space"
    shown = choose_dimensions(fit, dimensions)
    plot = NodePlot(fit, side, color, labels, level, layer=position)
    return draw(plot, draws, shown, title, ax, is_shared=layers is not None and layer is None)


def draw(
    plot: NodePlot,
    draws: Draws,
    shown: list[int],
    title: str,
    ax: Axes | None,
    *,
    is_shared: bool = False,
    key: bool = True,
) -> Axes:
    """Draw the `shown` dimensions of one latent term, with the colours' `key` or without."""
    if not shown or not len(plot.roles):
        ax = single(ax)
        ax.set_title(title, **LITERAL)
        return notice(ax, "No pair is observed." if shown else NO_DIMENSION)

    table = summaries.dimensions(draws, 0.5)
    ax = plot.draw(_positions(draws, table, shown), title, "position", ax, key)
    for k, axis, edge in zip(shown, (ax.xaxis, ax.yaxis), ("bottom", "left"), strict=False):
        eigenvalue, inclusion = table.loc[k, ["eigenvalue", "inclusion"]]
        doubt = f", active in {inclusion:.0%}" if inclusion < 0.95 else ""
        if is_shared or (draws.two_sided and eigenvalue >= 0):
            symbol = "τ" if is_shared else "s"
            axis.set_label_text(f"dimension {k} ({symbol} = {number(eigenvalue)}{doubt})")
            continue
        word, colour = kind_of(eigenvalue)
        symbol = "s" if draws.two_sided else "λ"
        text = f"dimension {k} ({symbol} = {number(eigenvalue)}{doubt})\n{word}: {_MEANINGS[word]}"
        axis.set_label_text(text, color=colour)
        ax.spines[edge].set(color=colour, linewidth=1.5, linestyle="-" if eigenvalue > 0 else "--")
    return ax


def choose_dimensions(fit: Fit, asked: Sequence[int] | int | None) -> list[int]:
    """Return the dimensions asked for, or the two usual ones that are largest over all layers."""
    table = fit.dimensions().abs().groupby("rank").mean()
    if asked is None:
        return list(table["eigenvalue"][table["inclusion"] >= 0.5].nlargest(2).index)
    shown, active = np.ravel(asked).tolist(), table.index[table["inclusion"] > 0].tolist()
    if len(shown) not in (1, 2) or len(set(shown) & set(active)) != len(shown):
        raise ValueError(
            f"dimensions must be one or two of those that are ever active, {active}, not {asked!r}."
        )
    return [int(k) for k in shown]


def _positions(draws: Draws, table: pd.DataFrame, shown: list[int]) -> np.ndarray:
    """Return (draw, shown dimension, node) scaled positions, NaN where a dimension is inactive."""
    # The other usual dimensions come along, as a shown one may rotate with them.
    used = max(int((table["inclusion"] > 0.5).sum()), *shown)
    turned = summaries.turned_positions(draws, used, scaled=True)
    positions, active = (array[:, np.array(shown) - 1] for array in turned)
    positions[~active] = np.nan
    return positions
