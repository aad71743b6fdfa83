"""The arrays that the model sees."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np

from .layout import Layout


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of nodes with their outcomes and covariates, one row each.

    Attributes
    ----------
    source, target : int32, shape (dyad,)
        Positions in the network's labels.
    outcome : float64, shape (dyad,)
        NaN where the pair is unobserved, was dropped, or is conditioned on.
    covariates : float64, shape (dyad, term)
        A row is wholly finite or wholly NaN, and is NaN only where the outcome is.
    offset : float64, shape (dyad,)
        Added to the linear predictor. NaN where the covariates are.
    trials : float64, shape (dyad,), or None
        The binomial number of trials.
    layout : Layout
        The network's grid.
    layer : int32, shape (dyad,), or None
        Positions in the network's layers or times.
    conditioned : float64, shape (dyad,), or None
        Under persistence, the outcomes of the first time, which have no past and are taken as
        given. NaN at later times.
    """

    source: np.ndarray
    target: np.ndarray
    outcome: np.ndarray
    covariates: np.ndarray
    offset: np.ndarray
    trials: np.ndarray | None = None
    _: KW_ONLY
    layout: Layout
    layer: np.ndarray | None = None
    conditioned: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.source)

    @property
    def recorded(self) -> np.ndarray:
        """The outcomes, with those that are conditioned on."""
        return self.outcome if self.conditioned is None else np.fmax(self.outcome, self.conditioned)

    @property
    def cells(self) -> tuple[np.ndarray, ...]:
        """Each pair's place in the grid: its layer if there are any, its row and its column."""
        cells = self.layout.cells(self.source, self.target)
        return cells if self.layer is None else (self.layer, *cells)

    @property
    def keys(self) -> np.ndarray:
        """One number for each pair in each layer."""
        return self.layout.keys(self.source, self.target, self.layer)

    @property
    def roles(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each pair's source and target are on the node axis of the parameters."""
        return self.layout.roles(self.source, self.target)

    def arrays(self) -> dict[str, Any]:
        """The arrays by name."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: x for name, x in found.items() if name != "layout" and x is not None}

    def take(self, rows: np.ndarray | slice) -> Pairs:
        """The rows chosen by positions, a boolean mask or a slice."""
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def by_layer(self) -> Iterator[tuple[int, np.ndarray | slice, Pairs]]:
        """Yield each layer that has rows, those rows, and their pairs as a single network's."""
        if self.layer is None:
            yield 0, slice(None), self
            return
        for k in np.unique(self.layer).tolist():
            rows = np.flatnonzero(self.layer == k)
            yield k, rows, replace(self.take(rows), layer=None, layout=self.layout.single)

    def matrix(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Spread (..., dyad) values over (..., *grid), both ways round if undirected."""
        grid = np.full((*values.shape[:-1], *self.layout.grid), fill)
        cells: Any = (..., *self.cells)
        grid[cells] = values
        if not self.layout.two_sided:
            grid.swapaxes(-1, -2)[cells] = values
        return grid
