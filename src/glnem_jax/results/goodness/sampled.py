"""Predictive checks of a large edge list, on the ties of a random sample of its nodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from glnem_jax.inference.run import select
from glnem_jax.model.families import Bernoulli, Family
from glnem_jax.results.blocks import BLOCK_CELLS, Blocks, sparse_grid
from glnem_jax.results.predictor import flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_FEWEST_NODES = 100
_WEDGES = 100  # For each sampled node.


def sampled_statistics(fit: Fit, draws: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the statistics and the sampled nodes' degrees: the data's, then each replicate's."""
    edges, layout, family = fit.design.edges, fit.design.network.layout, fit.model.family
    assert edges is not None
    random, (height, width) = np.random.default_rng(seed), layout.shape
    rows = random.choice(height, min(max(BLOCK_CELLS // width, _FEWEST_NODES), height), False)
    keys = np.ravel_multi_index((edges.row, edges.column), edges.shape)
    observed = sparse_grid(layout, keys, edges.outcome)[rows].toarray()
    is_seen, blocks, every = ~np.isnan(observed), Blocks(fit.design), flatten(fit.draws)
    seen = np.count_nonzero(is_seen)

    def measure(outcome: np.ndarray, close: Callable[..., Any]) -> tuple[dict, np.ndarray]:
        row, column = np.divmod(np.flatnonzero((outcome > 0) & is_seen), width)
        degrees, sizes = np.bincount(row, minlength=len(rows)), outcome[row, column].astype(float)
        name = "sender_degree_sd" if layout.two_sided else "degree_sd"
        found: dict[str, float] = {"density": len(row) / seen, name: degrees.std()}
        if layout.kind != "bipartite":
            first, second, is_wedge = _wedges(column, degrees, random)
            cells = layout.cells(first, second)
            # A pair that closes several wedges has one outcome.
            _, own, copy = np.unique(layout.keys(*cells), return_index=True, return_inverse=True)
            is_wedge &= ~np.isnan(edges.outcome_at(*cells))
            is_closed = (np.asarray(close(*cells))[own][copy] > 0)[is_wedge]
            found["clustering"] = is_closed.mean() if len(is_closed) else np.nan
        if not isinstance(family, Bernoulli):
            found["mean_tie"] = sizes.mean() if len(sizes) else np.nan
        return found, degrees

    def replicate(index: int) -> tuple[dict, np.ndarray]:
        draw = jax.device_put(select(every, index))

        def sample(eta: Array) -> np.ndarray:
            return np.asarray(_sample(family, random.integers(2**31), eta, draw.family))

        outcome = sample(blocks.of_rows(draw, rows))
        return measure(outcome, lambda *cells: sample(blocks.of_cells(draw, *cells)))

    indices = (k * len(every.beta) // draws for k in range(draws))
    found, degrees = zip(measure(observed, edges.outcome_at), *map(replicate, indices), strict=True)
    return pd.DataFrame(list(found)), np.array(degrees)


def _wedges(
    neighbours: np.ndarray, degrees: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw two neighbours of each node, many times, and mark the draws of nodes that have two."""
    size, start = (np.repeat(x, _WEDGES) for x in (degrees, np.cumsum(degrees) - degrees))
    first = random.integers(np.maximum(size, 2))
    second = (first + random.integers(1, np.maximum(size, 2))) % np.maximum(size, 2)
    padded = np.pad(neighbours, (0, 2))
    return padded[start + first], padded[start + second], size >= 2


@jax.jit
def _sample(family: Family, seed: Array, eta: Array, values: dict[str, Array]) -> Array:
    return family.sample(jax.random.key(seed), eta, values)
