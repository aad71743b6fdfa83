"""The arrays that the model sees."""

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
        NaN where the pair is unobserved or was dropped.
    covariates : float64, shape (dyad, term)
        A row is wholly finite or wholly NaN, and is NaN only where the outcome is.
    offset : float64, shape (dyad,)
        Added to the linear predictor. NaN where the covariates are.
    trials : float64, shape (dyad,), or None
        The binomial number of trials.
    layout : Layout
        The network's grid.
    """

    source: np.ndarray
    target: np.ndarray
    outcome: np.ndarray
    covariates: np.ndarray
    offset: np.ndarray
    trials: np.ndarray | None = None
    _: KW_ONLY
    layout: Layout

    def __len__(self) -> int:
        return len(self.source)

    @property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's row and column of the grid."""
        return self.layout.cells(self.source, self.target)

    @property
    def roles(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each pair's source and target are on the node axis of the parameters."""
        return self.layout.roles(self.source, self.target)

    def arrays(self) -> dict[str, Any]:
        """The arrays by name."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: x for name, x in found.items() if name != "layout" and x is not None}

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        """The rows chosen by positions, a boolean mask or a slice."""
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def matrix(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Spread (..., dyad) values over (..., row, column), both ways round if undirected."""
        grid, (row, column) = np.full((*values.shape[:-1], *self.layout.shape), fill), self.cells
        grid[..., row, column] = values
        if not self.layout.two_sided:
            grid[..., column, row] = values
        return grid
