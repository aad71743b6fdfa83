"""Expected outcomes and posterior predictive networks. `Fit` documents the arguments."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.data import Design, Pairs
from glnem_jax.data.nodes import NodesLike
from glnem_jax.data.tables import TableLike
from glnem_jax.inference.run import select
from glnem_jax.results.predictor import chunks, flatten
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_DEFAULT_CELLS = 50_000_000
_FEWEST_DRAWS = 400


def choose_pairs(
    design: Design,
    new_dyads: TableLike | None,
    nodes: NodesLike,
    which: str,
    source: str,
    target: str,
) -> Pairs:
    if which not in ("all", "observed", "unobserved"):
        raise ValueError(f"pairs must be 'all', 'observed' or 'unobserved', not {which!r}.")
    pairs = design.pairs
    if new_dyads is not None:
        pairs = design.new_pairs(new_dyads, nodes=nodes, source=source, target=target)
    elif nodes is not None:
        every = _ends(design, pairs).merge(design.network.dyads, "left", ["source", "target"])
        # An edge list's table has no outcome for the pairs that it leaves at zero.
        pairs = dataclasses.replace(design.new_pairs(every, nodes=nodes), outcome=pairs.outcome)
    if which == "all":
        return pairs
    return pairs.take(np.isnan(pairs.outcome) == (which == "unobserved"))


def predict(
    fit: "Fit", pairs: Pairs, interval: str, level: float, draws: int | None, seed: int
) -> pd.DataFrame:
    if interval not in ("mean", "predictive"):
        raise ValueError(f"interval must be 'mean' or 'predictive', not {interval!r}.")
    if draws is None:
        draws = max(_DEFAULT_CELLS // max(len(pairs), 1), _FEWEST_DRAWS)
    parameters, random = flatten(fit.draws, draws), np.random.default_rng(seed)
    places = tails(level) * (len(parameters.beta) - 1)
    if interval == "predictive":  # Rounded outwards, so that both ends are possible outcomes.
        places = np.array([np.floor(places[0]), np.ceil(places[1])])

    columns = {name: np.empty(len(pairs)) for name in ("mean", "lower", "upper")}
    zeros = np.where(np.isnan(pairs.offset), np.nan, 0)
    for chunk in chunks(fit.model.family, parameters, pairs):
        means = chunk.mean()
        spread = chunk.sample(random) if interval == "predictive" else means
        columns["mean"][chunk.rows] = means.mean(0)
        columns["lower"][chunk.rows], columns["upper"][chunk.rows] = _at(spread, places)
        if chunk.family.has_zeros:
            zeros[chunk.rows] = chunk.zero_probability().mean(0)
    table = _ends(fit.design, pairs)
    return table.assign(**columns, zero_probability=zeros, observed=pairs.outcome)


def replicates(fit: "Fit", count: int, seed: int) -> Iterator[np.ndarray]:
    parameters, random = flatten(fit.draws), np.random.default_rng(seed)
    for index in np.arange(count) * len(parameters.beta) // count:
        one = select(parameters, slice(index, index + 1))
        parts = chunks(fit.model.family, one, fit.design.pairs)
        yield np.concatenate([chunk.sample(random)[0] for chunk in parts])


def _ends(design: Design, pairs: Pairs) -> pd.DataFrame:
    labels = design.network.labels
    return pd.DataFrame({"source": labels[pairs.source], "target": labels[pairs.target]})


def _at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return order statistics of each column. Sorting is several times faster than np.quantile."""
    ordered = values.T.copy()
    ordered.sort()
    below, above = (ordered[:, end(places).astype(int)] for end in (np.floor, np.ceil))
    return (below + (above - below) * (places % 1)).T
