"""The node effects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from glnem_jax.results.plots.canvas import notice, single
from glnem_jax.results.plots.nodes import NodePlot
from glnem_jax.results.predictor import flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_TITLE = "Node effects"


def node_effects(
    fit: Fit,
    side: str,
    color: str | None,
    labels: bool | int | Sequence[str],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    paired = fit.design.network.directed and side == "both"
    plot = NodePlot(fit, side, color, labels, level, paired)
    effects = flatten(fit.draws).node_effects
    if effects is None:
        ax = single(ax)
        ax.set_title(_TITLE)
        return notice(ax, "The model has no node effects.")
    ax = plot.draw(np.asarray(effects).reshape(len(effects), 1 + paired, -1), _TITLE, "effect", ax)
    if paired:
        ax.set(xlabel="sender effect", ylabel="receiver effect")
    else:
        ax.set_xlabel("effect on the linear predictor")
    return ax
