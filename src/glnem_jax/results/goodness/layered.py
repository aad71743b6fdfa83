"""The predictive checks of a network with layers or times."""

import dataclasses
import html
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glnem_jax.data.messages import quoted

if TYPE_CHECKING:
    from glnem_jax.results.goodness.predictive import GoodnessOfFit
    from glnem_jax.results.plots.canvas import Panels


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GoodnessByLayer:
    """A `GoodnessOfFit` for each layer or time that has an observed pair. Index it by label.

    Attributes
    ----------
    layers
        The checks by label, in the network's order.
    name
        ``"layer"`` or ``"time"``.
    """

    layers: dict[Any, GoodnessOfFit]
    name: str

    def __getitem__(self, label: Any) -> GoodnessOfFit:
        if label not in self.layers:
            raise KeyError(f"No {self.name} {label!r} was checked, only {quoted(self.layers, 20)}.")
        return self.layers[label]

    @property
    def table(self) -> pd.DataFrame:
        """Every layer's `GoodnessOfFit.table`, indexed by (layer, statistic)."""
        return pd.concat({k: each.table for k, each in self.layers.items()}, names=[self.name])

    @property
    def degrees(self) -> pd.DataFrame:
        """Every layer's `GoodnessOfFit.degrees`, with the layer leading the index."""
        return pd.concat({k: each.degrees for k, each in self.layers.items()}, names=[self.name])

    def plot(self, *, ax: Panels | None = None) -> np.ndarray:
        """Draw a panel for each statistic, across the layers; return their axes."""
        from glnem_jax.results.plots.layers import goodness_of_fit

        return goodness_of_fit(self, ax)

    def _caption(self) -> str:
        return next(iter(self.layers.values()))._caption()

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self.table.to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.4g}".format, escape=True)
        body = f"<p>{html.escape(self._caption())}</p>{table}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
