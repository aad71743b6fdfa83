"""Statistics of a network in which some pairs are unobserved."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glnem_jax.data import Pairs

Statistic = Callable[[np.ndarray], float]
"""A function of the (source, target) outcome matrix, which is NaN where unobserved."""

_COMMON = 0.1  # The share of outcomes at which the lowest value stands for "no tie".


class _Names(NamedTuple):
    """What a kind of network calls the statistics that all kinds have."""

    degree_sd: tuple[str, ...]
    mean_sd: tuple[str, ...]
    closure: str
    loop: str


_BY_SIDE = ("sender_degree_sd", "receiver_degree_sd"), ("row_mean_sd", "column_mean_sd")
_NAMES = {
    "undirected": _Names(("degree_sd",), ("node_mean_sd",), "transitivity", "triad_dependence"),
    "directed": _Names(*_BY_SIDE, "transitivity", "transitive_dependence"),
    "bipartite": _Names(*_BY_SIDE, "four_cycle_closure", "four_cycle_dependence"),
}


def tie_threshold(outcome: np.ndarray) -> float:
    """Return the lowest outcome (0, as a rule) if a tenth of the pairs have it, else the median."""
    y = outcome[~np.isnan(outcome)]
    lowest, median = y.min(), np.median(y)
    return float(lowest if (y == lowest).mean() >= _COMMON or median == y.max() else median)


def correlation_with(other: np.ndarray, is_pair: np.ndarray) -> Statistic:
    """Return the statistic that correlates a matrix with `other`, over the pairs seen in both."""

    def statistic(matrix: np.ndarray) -> float:
        both = np.stack([matrix, other])[:, is_pair & ~np.isnan(matrix + other)]
        return np.corrcoef(both)[0, 1] if both.size and np.ptp(both, axis=1).all() else np.nan

    return statistic


class Measurer:
    """Measures the data and its replicates alike, on the pairs that were observed.

    Clustering is measured on the shortest *detours* from a pair's source to its target: two steps,
    or three in a bipartite network, which has no triangles.

    Attributes
    ----------
    threshold
        A pair is tied if its outcome is above this. The default is `tie_threshold`.
    sides
        For each degree that `ties` returns, 1 if it is a receiver's and otherwise 0.
    """

    def __init__(self, pairs: Pairs, has_zeros: bool, threshold: float | None = None) -> None:
        self.rows, self.layout = np.flatnonzero(~np.isnan(pairs.outcome)), pairs.layout
        self.names = _NAMES[self.layout.kind]
        # Each cell's row among the observed pairs; one past the end if it has none.
        none = len(self.rows)
        self.cells = pairs.take(self.rows).matrix(np.arange(none), none)
        self.links = self.cells.copy()
        if self.layout.self_pairs:
            np.fill_diagonal(self.links, none)
        self.seen = (self.links < none).astype(np.float32)
        self.partners = self._totals(self.seen)
        self.sides = np.repeat([0, 1][: len(self.partners)], [(x > 0).sum() for x in self.partners])
        detours = self._detours(self.seen)
        self.loops = _closed(detours, self.seen)
        if self.layout.kind == "directed":
            self.cycles, self.mutual = _closed(detours, self.seen.T), self.seen * self.seen.T > 0
        self.threshold = tie_threshold(pairs.outcome) if threshold is None else threshold
        self.has_zeros = has_zeros

    def matrix(self, outcome: np.ndarray) -> np.ndarray:
        """Return the matrix that a `Statistic` is given."""
        return np.append(outcome[self.rows], np.nan)[self.cells]

    def ties(self, outcome: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """Return the statistics of which pairs are tied, and each observed node's degree."""
        is_tied = outcome[self.rows] > self.threshold
        ties = self._grid(is_tied)
        found, degrees, paths = {"density": float(is_tied.mean())}, [], self._detours(ties)
        for name, totals, partners in zip(
            self.names.degree_sd, self._totals(ties), self.partners, strict=True
        ):
            degrees.append(totals[partners > 0].astype(int))
            found[name] = _spread(degrees[-1])
        # A path counts only if the pair that would close it was observed.
        found[self.names.closure] = _ratio(_closed(paths, ties), _closed(paths, self.seen))
        return found, np.concatenate(degrees)

    def sizes(self, outcome: np.ndarray) -> dict[str, float]:
        """Return the statistics that ignore who is in which pair."""
        y = outcome[self.rows]
        found = {"zero_share": float((y == 0).mean())} if self.has_zeros else {}
        return found | {"outcome_sd": float(y.std())}

    def dependence(self, outcome: np.ndarray) -> dict[str, float]:
        """Return the statistics of how the outcomes of related pairs vary together."""
        y = outcome[self.rows]
        spread, found = float(y.std()), {}
        scores = self._grid((y - y.mean()) / (spread or 1))
        for name, totals, partners in zip(
            self.names.mean_sd, self._totals(scores), self.partners, strict=True
        ):
            found[name] = spread * _spread(totals[partners > 0] / partners[partners > 0])
        paths = self._detours(scores)
        if self.layout.kind == "directed":
            found["reciprocity"] = _correlation(scores[self.mutual], scores.T[self.mutual])
            found["cycle_dependence"] = _ratio(_closed(paths, scores.T), self.cycles)
        return found | {self.names.loop: _ratio(_closed(paths, scores), self.loops)}

    def _grid(self, values: np.ndarray) -> np.ndarray:
        # Float32 halves the time of the products, and counts paths exactly.
        return np.append(values, 0).astype(np.float32).take(self.links)

    def _totals(self, grid: np.ndarray) -> list[np.ndarray]:
        """Sum each row and, with two sides, each column."""
        return [grid.sum(axis, float) for axis in (1, 0)[: len(self.layout.sides)]]

    def _detours(self, grid: np.ndarray) -> np.ndarray:
        """For each cell, sum the product of the grid along each of its detours."""
        if self.layout.kind != "bipartite":
            return grid @ grid
        # Walks of three steps, less those that come back to the first node or pass the last.
        grid, squares = grid.astype(float), np.square(grid, dtype=float)
        doubling_back = squares.sum(1, keepdims=True) + squares.sum(0) - squares
        return np.linalg.multi_dot([grid, grid.T, grid]) - grid * doubling_back


def _spread(values: np.ndarray) -> float:
    return float(values.std()) if len(values) else np.nan


def _correlation(forth: np.ndarray, back: np.ndarray) -> float:
    """Each pair comes both ways round, so the two have one mean and one variance."""
    if not len(forth) or not np.ptp(forth):
        return np.nan
    centre = forth.mean(dtype=float)
    return float(((forth - centre) * (back - centre)).mean() / forth.var(dtype=float))


def _closed(paths: np.ndarray, grid: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", paths, grid).sum(dtype=float))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.nan
