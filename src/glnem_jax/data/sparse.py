"""The design of a large edge list, which never lists its zeros."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from glnem_jax.model.edges import Edges, NodeTerms

from .design import Design, build_design
from .factors import NeedsEveryPair, factorise
from .layout import Layout
from .network import Network
from .pairs import Pairs

LARGE = 1500**2
"""Beyond this many cells, an edge list is never laid out as a grid if that can be avoided."""
MOST_PAIRS = 20_000_000
"""The most pairs that a sparse design will list on request."""
_CHECKED_ZEROS = 20_000
_SURVEYED = 2**17
_FEWEST_NODES = 16


def build_sparse_design(
    formula: str,
    network: Network,
    *,
    missing: Literal["error", "drop"] = "error",
    context: Mapping[str, Any] | None = None,
) -> Design:
    """Do the work of `build_design` in time and space that grow with the edges and the nodes."""
    listing, layout = network._listing, network.layout
    if layout.layers is not None:
        raise NeedsEveryPair(f"it has {layout.layers.name}s")
    if listing.unlisted != "zero" or not listing.n_unlisted:
        raise NeedsEveryPair("it is not an edge list, as Network.from_edges reads")
    keys = np.setdiff1d(np.append(listing.keys, _witnesses(layout)), listing.impossible)
    checked = "drop" if missing == "error" else missing  # Its own count would be of a sample.
    design = build_design(formula, network, missing=checked, context=context, keys=keys)
    pairs = design.pairs
    if (gaps := np.isnan(pairs.offset)).any():
        raise NeedsEveryPair(
            "a node's covariate is missing or infinite, as for the pair "
            f"{design.describe_pair(int(gaps.argmax()))}. Fill it in, or leave the node out"
        )
    if pairs.outcome[listing.rows_of(keys) < 0].any():
        raise NeedsEveryPair(f"the outcome {design.outcome_name!r} is not 0 on unlisted pairs")
    unobserved = design.counts["unobserved"]
    return dataclasses.replace(
        design,
        counts=design.counts | {"used": listing.n_pairs - unobserved},
        edges=edges_of(network, pairs, *factorise(design)),
        _coding=dataclasses.replace(design._coding, missing=missing),
    )


def edges_of(network: Network, pairs: Pairs, covariates: NodeTerms, offsets: NodeTerms) -> Edges:
    """Return what the model reads: the pairs that are not zeros, and the impossible ones."""
    impossible, pairs = network._listing.impossible, pairs.take(pairs.outcome != 0)
    keys = np.append(pairs.keys, impossible)
    outcome, order = np.append(pairs.outcome, impossible * np.nan), np.argsort(keys)
    row, column = np.unravel_index(keys[order], network.layout.shape)
    return Edges(network.layout.shape, row, column, outcome[order], covariates, offsets)


def pairs_at(design: Design, keys: np.ndarray) -> Pairs:
    """Return any pairs of a sparse design, without the impossible ones."""
    edges, listing = design.edges, design.network._listing
    assert edges is not None
    keys = keys[~np.isin(keys, listing.impossible)]
    cells = np.divmod(keys, edges.shape[1])
    covariates = np.vstack(
        [np.ones((design.has_intercept * 1, len(keys))), edges.covariates.at(*cells)]
    )
    outcome, offset = edges.outcome_at(*cells), edges.offsets.at(*cells).sum(0)
    return Pairs(*listing.layout.ends(keys), outcome, covariates.T, offset, layout=listing.layout)


def with_every_pair(design: Design, what: str) -> Design:
    """Return a design whose `pairs` are complete, or refuse `what` needs them."""
    if design.edges is None:
        return design
    require_listable(design.network, what)
    pairs = pairs_at(design, design.network._listing.all_keys())
    return dataclasses.replace(design, pairs=pairs, edges=None)


def require_listable(network: Network, what: str) -> None:
    if (count := network.n_pairs) > MOST_PAIRS:
        raise MemoryError(
            f"{what} needs every pair. This network has {count:,}, and the limit is "
            f"{MOST_PAIRS:,}. At this size, use predict() with a table of pairs, top_pairs(), "
            "positions() or goodness_of_fit()."
        )


def random_pairs(design: Design, count: int, random: np.random.Generator) -> Pairs:
    """Return the observed pairs in `count` random cells of a sparse design's grid."""
    layout = design.network.layout
    keys = np.sort(random.choice(cells := math.prod(layout.shape), min(count, cells), False))
    pairs = pairs_at(design, keys[layout.structure.are_pairs(*np.divmod(keys, layout.shape[1]))])
    return pairs.take(~np.isnan(pairs.outcome))


def pairs_of_some_nodes(design: Design) -> Pairs:
    """Return every observed pair of a fixed sample of nodes, with that node as the source."""
    layout = design.network.layout
    height, width = layout.shape
    count = min(max(_SURVEYED // width, _FEWEST_NODES), height)
    source = np.repeat(np.sort(np.random.default_rng(0).choice(height, count, False)), width)
    target = np.tile(np.arange(width), count) + layout.first_column
    keys = layout.keys(source, target)
    is_kept = ((source != target) | layout.self_pairs) & ~np.isin(
        keys, design.network._listing.impossible
    )
    pairs = pairs_at(design, keys[is_kept])
    pairs = dataclasses.replace(pairs, source=source[is_kept], target=target[is_kept])
    return pairs.take(~np.isnan(pairs.outcome))


def _witnesses(layout: Layout) -> np.ndarray:
    """Return the keys of pairs on which to learn and check a formula: every role is in some."""
    random, (rows, columns) = np.random.default_rng(0), layout.shape
    ring = np.arange(max(rows, columns))
    source = np.append(ring % rows, random.integers(rows, size=_CHECKED_ZEROS))
    target = np.append((ring + 1) % columns, random.integers(columns, size=_CHECKED_ZEROS))
    target += layout.first_column
    return layout.keys(source, target)[(source != target) | layout.self_pairs]
