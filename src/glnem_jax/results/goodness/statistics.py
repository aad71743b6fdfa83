"""Statistics of an undirected network in which some pairs are unobserved."""

from collections.abc import Callable

import numpy as np

from glnem_jax.data import Pairs

Statistic = Callable[[np.ndarray], float]
"""A function of the symmetric (node, node) outcome matrix, which is NaN where unobserved."""

_COMMON = 0.1  # The share of outcomes at which the lowest value stands for "no tie".


class Measurer:
    """Measures the data and its replicates alike, on the pairs that were observed.

    Attributes
    ----------
    threshold
        A pair is tied if its outcome is above this: the data's lowest value (0, as a rule) if a
        tenth of the pairs have it, and otherwise their median.
    """

    def __init__(self, pairs: Pairs, nodes: int, has_zeros: bool) -> None:
        self.rows, self.nodes = np.flatnonzero(~np.isnan(pairs.outcome)), nodes
        # Each cell's row among the observed pairs; one past the end if it has none.
        self.cells = np.full((nodes, nodes), len(self.rows))
        source, target = pairs.source[self.rows], pairs.target[self.rows]
        self.cells[source, target] = self.cells[target, source] = np.arange(len(self.rows))
        seen = (self.cells < len(self.rows)) & ~np.eye(nodes, dtype=bool)
        self.links = np.where(seen, self.cells, len(self.rows))
        self.seen, self.partners = seen.astype(np.float32), seen.sum(1)
        self.triads = _closed(self.seen @ self.seen, self.seen)

        y = pairs.outcome[self.rows]
        lowest, median = y.min(), np.median(y)
        is_floor = (y == lowest).mean() >= _COMMON or median == y.max()
        self.threshold = float(lowest if is_floor else median)
        self.has_zeros = has_zeros

    def matrix(self, outcome: np.ndarray) -> np.ndarray:
        """Return the matrix that a `Statistic` is given."""
        return np.append(outcome[self.rows], np.nan)[self.cells]

    def ties(self, outcome: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """Return the statistics of which pairs are tied, and each observed node's degree."""
        is_tied = outcome[self.rows] > self.threshold
        ties = self._grid(is_tied)
        degrees, paths = ties.sum(1)[self.partners > 0].astype(int), ties @ ties
        found = {
            "density": float(is_tied.mean()),
            "degree_sd": float(degrees.std()) if len(degrees) else np.nan,
            # A path counts only if the pair that would close it was observed.
            "transitivity": _ratio(_closed(paths, ties), _closed(paths, self.seen)),
        }
        return found, degrees

    def weights(self, outcome: np.ndarray) -> dict[str, float]:
        """Return the statistics of the outcomes' sizes."""
        y = outcome[self.rows]
        spread, is_seen = float(y.std()), self.partners > 0
        scores = self._grid((y - y.mean()) / (spread or 1))
        means = scores.sum(1, float)[is_seen] / self.partners[is_seen]
        found = {"zero_share": float((y == 0).mean())} if self.has_zeros else {}
        return found | {
            "outcome_sd": spread,
            "node_mean_sd": spread * float(means.std()) if len(means) else np.nan,
            "triad_dependence": _ratio(_closed(scores @ scores, scores), self.triads),
        }

    def _grid(self, values: np.ndarray) -> np.ndarray:
        # Float32 halves the time of the products, and counts paths exactly.
        return np.append(values, 0).astype(np.float32).take(self.links)


def _closed(paths: np.ndarray, grid: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", paths, grid).sum(dtype=float))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.nan
