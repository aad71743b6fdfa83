"""Each node's likeliest new ties. `Fit.top_pairs` documents the arguments."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from glnem_jax.data import Pairs
from glnem_jax.data.labels import locate
from glnem_jax.data.sparse import pairs_at
from glnem_jax.model.specification import Parameters, check_count
from glnem_jax.results import prediction
from glnem_jax.results.alignment import position_draws
from glnem_jax.results.blocks import BLOCK_CELLS, Blocks, sparse_grid
from glnem_jax.results.predictor import flatten

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_DRAWS = 100


def top_pairs(
    fit: Fit, count: int, sources: Iterable[Any] | None, request: prediction.Request
) -> pd.DataFrame:
    check_count("count", count, 1)
    labels = fit.design.network.row_labels
    rows = np.arange(len(labels))
    if sources is not None:
        chosen = [sources] if isinstance(sources, str | int) else sources
        rows = np.unique(locate(chosen, labels, "sources", "the network"))
    pairs = _open_pairs(fit, rows) if fit.design.edges is None else _shortlist(fit, rows, count)
    table = prediction.predict(fit, pairs, request)
    group = pairs.source + (0 if pairs.layer is None else len(labels) * pairs.layer)
    order = np.lexsort((-table["mean"], group))
    return table.iloc[order].groupby(group[order]).head(count).reset_index(drop=True)


def _open_pairs(fit: Fit, rows: np.ndarray) -> Pairs:
    """Return the pairs of these sources that have no tie, with the source first."""
    pairs = fit.design.pairs
    is_open = (np.nan_to_num(pairs.outcome) == 0) & ~np.isnan(pairs.offset)
    forth = np.flatnonzero(is_open & np.isin(pairs.source, rows))
    can_turn = (pairs.source != pairs.target) & (not pairs.layout.two_sided)
    back = np.flatnonzero(is_open & can_turn & np.isin(pairs.target, rows))
    return dataclasses.replace(
        pairs.take(np.append(forth, back)),
        source=np.append(pairs.source[forth], pairs.target[back]),
        target=np.append(pairs.target[forth], pairs.source[back]),
    )


def _shortlist(fit: Fit, rows: np.ndarray, count: int) -> Pairs:
    """Return each source's best open pairs at the posterior mean, a block of rows at a time."""
    design, layout = fit.design, fit.design.network.layout
    ties = design.pairs.keys[np.nan_to_num(design.pairs.outcome) != 0]
    keys = np.append(ties, design.network._listing.impossible)
    closed, blocks = sparse_grid(layout, keys, np.ones(len(keys))), Blocks(design)
    mean, count = jax.device_put(_mean(fit)), min(count, layout.shape[1])
    sources, targets = [np.zeros(0, int)], [np.zeros(0, int)]
    for some in np.array_split(rows, len(rows) * layout.shape[1] // BLOCK_CELLS + 1):
        eta, taken = np.array(blocks.of_rows(mean, some)), closed[some].tocoo()
        eta[taken.row, taken.col] = -np.inf
        best, columns = jax.device_get(jax.lax.top_k(eta, count))
        sources.append(np.repeat(some, count)[best.ravel() > -np.inf])
        targets.append(columns[best > -np.inf] + layout.first_column)
    source, target = np.concatenate(sources), np.concatenate(targets)
    pairs = pairs_at(design, layout.keys(source, target))
    return dataclasses.replace(pairs, source=source, target=target)


def _mean(fit: Fit) -> Parameters:
    draws = flatten(fit.draws, _DRAWS)
    values, vectors = np.asarray(draws.eigenvalues), np.asarray(draws.vectors)
    mean = jax.tree.map(lambda x: x.mean(0), draws)
    positions = position_draws(values, vectors, scaled=True).mean(0)
    return dataclasses.replace(mean, eigenvalues=np.sign(mean.eigenvalues), vectors=positions)
