"""Expected outcomes and posterior predictive networks. `Fit` documents the arguments."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.data import Design, Pairs
from glnem_jax.data.labels import as_text
from glnem_jax.data.nodes import NodesLike
from glnem_jax.data.sparse import with_every_pair
from glnem_jax.data.tables import TableLike
from glnem_jax.inference.run import select
from glnem_jax.model.families import Ordinal
from glnem_jax.results.predictor import Chunk, chunks, flatten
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
    source: str | None,
    target: str | None,
) -> Pairs:
    if which not in ("all", "observed", "unobserved"):
        raise ValueError(f"pairs must be 'all', 'observed' or 'unobserved', not {which!r}.")
    if new_dyads is None and which != "unobserved":
        design = with_every_pair(design, "predict() with no table of pairs")
    pairs = design.pairs
    if new_dyads is not None:
        pairs = design.new_pairs(new_dyads, nodes=nodes, source=source, target=target)
    elif nodes is not None:
        ends = design.label(pairs)
        every = ends.merge(design.network.dyads, "left", list(ends.columns))
        # An edge list's table has no outcome for the pairs that it leaves at zero.
        changed = design.new_pairs(every, nodes=nodes, source="source", target="target")
        pairs = dataclasses.replace(changed, outcome=pairs.outcome)
    if which == "all":
        return pairs
    return pairs.take(np.isnan(pairs.recorded) == (which == "unobserved"))


@dataclasses.dataclass(frozen=True)
class Request:
    """The checked options of a table of predictions."""

    interval: str
    level: float
    draws: int | None
    seed: int

    def __post_init__(self) -> None:
        if self.interval not in ("mean", "predictive"):
            raise ValueError(f"interval must be 'mean' or 'predictive', not {self.interval!r}.")
        tails(self.level)

    def draws_for(self, pairs: Pairs) -> int:
        default = max(_DEFAULT_CELLS // max(len(pairs), 1), _FEWEST_DRAWS)
        return default if self.draws is None else self.draws

    def places(self, draws: int) -> np.ndarray:
        """Return where the interval's ends are among so many sorted draws."""
        lower, upper = places = tails(self.level) * (draws - 1)
        # A predictive interval is rounded outwards, so that both ends are possible outcomes.
        return places if self.interval == "mean" else np.array([np.floor(lower), np.ceil(upper)])


def predict(fit: Fit, pairs: Pairs, request: Request) -> pd.DataFrame:
    if fit.method == "map" and request.interval == "predictive":
        raise ValueError("A point estimate has no intervals. Fit again with method='variational'.")
    parameters = flatten(fit.draws, request.draws_for(pairs))
    return tabulate(fit, pairs, chunks(fit.model.family, parameters, pairs), request)


def tabulate(fit: Fit, pairs: Pairs, parts: Iterable[Chunk], request: Request) -> pd.DataFrame:
    """Summarise the chunks of `pairs` over their draws."""
    random, categories = np.random.default_rng(request.seed), _categories(fit)
    columns = {name: np.empty(len(pairs)) for name in ("mean", "lower", "upper")}
    columns["zero_probability"] = np.where(np.isnan(pairs.offset), np.nan, 0)
    columns |= {name: np.empty(len(pairs)) for name in categories}
    for chunk in parts:
        means, rows = chunk.mean(), chunk.rows
        spread = chunk.sample(random) if request.interval == "predictive" else means
        columns["mean"][rows] = means.mean(0)
        columns["lower"][rows], columns["upper"][rows] = _at(spread, request.places(len(means)))
        if chunk.family.has_zeros:
            columns["zero_probability"][rows] = chunk.zero_probability().mean(0)
        for name, level in categories.items():
            columns[name][rows] = np.exp(chunk.log_density(np.full(means.shape[1], level))).mean(0)
    if fit.method == "map":
        columns["lower"][:] = columns["upper"][:] = np.nan
    return fit.design.label(pairs).assign(**columns, observed=pairs.recorded)


def replicates(fit: Fit, count: int, seed: int) -> Iterator[np.ndarray]:
    parameters, random = flatten(fit.draws), np.random.default_rng(seed)
    for index in np.arange(count) * len(parameters.beta) // count:
        one = select(parameters, slice(index, index + 1))
        parts = chunks(fit.model.family, one, fit.design.pairs)
        yield np.concatenate([chunk.sample(random)[0] for chunk in parts])


def _categories(fit: Fit) -> dict[str, float]:
    """Return the levels of an ordinal outcome, under the names of their columns."""
    family, labels = fit.model.family, fit.design.outcome_levels
    if not isinstance(family, Ordinal):
        return {}
    names: dict[float, str] = dict(enumerate(labels or ()))
    return {f"probability[{names.get(k) or as_text(k)}]": k for k in family.levels}


def _at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return order statistics of each column. Sorting is several times faster than np.quantile."""
    ordered = values.T.copy()
    ordered.sort()
    below, above = (ordered[:, end(places).astype(int)] for end in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):  # A mean that overflowed stays infinite.
        return np.where(
            places % 1 * (above > below), below + (above - below) * (places % 1), below
        ).T
