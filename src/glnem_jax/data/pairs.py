"""The arrays that the model sees."""

from dataclasses import dataclass, fields

import numpy as np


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
    """

    source: np.ndarray
    target: np.ndarray
    outcome: np.ndarray
    covariates: np.ndarray
    offset: np.ndarray
    trials: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        """The rows chosen by positions, a boolean mask or a slice."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return Pairs(**{name: array[rows] for name, array in arrays.items() if array is not None})
