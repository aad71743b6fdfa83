"""Comparing the observed network with networks drawn from the posterior predictive."""

import dataclasses
import html
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.data import Pairs
from glnem_jax.data.layout import SIDES
from glnem_jax.data.sparse import LARGE
from glnem_jax.model.families import Bernoulli, Family, Ordinal
from glnem_jax.model.specification import check_count
from glnem_jax.results.goodness.layered import GoodnessByLayer
from glnem_jax.results.goodness.sampled import sampled_statistics
from glnem_jax.results.goodness.statistics import (
    Measurer,
    Statistic,
    correlation_with,
    tie_threshold,
)

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit
    from glnem_jax.results.plots.canvas import Panels


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit:
    """Statistics of the data beside those of replicate networks. See `goodness_of_fit`.

    Attributes
    ----------
    observed, replicates
        The statistics of the data, and of each replicate (one a row).
    observed_degrees, replicate_degrees
        The number of ties of each node that has an observed pair: shapes (node,) and
        (replicate, node).
    threshold
        A pair is tied if its outcome is above this.
    sides
        With two sides, which of the degrees are senders' (0) and which receivers' (1).
    is_sampled
        Whether all this is of the ties of a random sample of nodes.
    """

    observed: pd.Series
    replicates: pd.DataFrame
    observed_degrees: np.ndarray
    replicate_degrees: np.ndarray
    threshold: float
    sides: np.ndarray | None = None
    is_sampled: bool = False

    @property
    def table(self) -> pd.DataFrame:
        """Each statistic's `observed` value, its replicates' `mean` and 95% range, and `p_value`.

        That is the share of replicates above the observed value, with ties counted as half. A
        value near 0 or 1 marks a feature that the model does not reproduce.
        """
        draws, observed = self.replicates, self.observed
        above = draws.gt(observed).sum() + draws.eq(observed).sum() / 2
        columns = {
            "observed": observed,
            "mean": draws.mean(),
            "lower": draws.quantile(0.025),
            "upper": draws.quantile(0.975),
            "p_value": (above / draws.count()).where(observed.notna()),
        }
        return pd.DataFrame(columns).rename_axis("statistic")

    @property
    def degrees(self) -> pd.DataFrame:
        """How many nodes have at least each degree: `observed`, `mean`, `lower` and `upper`.

        A directed or bipartite network's table is indexed by (side, degree).
        """
        degrees = np.vstack([self.observed_degrees, self.replicate_degrees])
        if self.sides is None:
            return _at_least(degrees)
        tables = {side: _at_least(degrees[:, self.sides == k]) for k, side in enumerate(SIDES)}
        return pd.concat(tables, names=["side"])

    def plot(self, *, ax: Panels | None = None) -> np.ndarray:
        """Draw a panel for each statistic and one for the degrees; return their axes."""
        from glnem_jax.results.plots.checks import goodness_of_fit

        return goodness_of_fit(self, ax)

    def _caption(self) -> str:
        count = len(self.replicates)
        sample = f", at {len(self.observed_degrees):,} random nodes" if self.is_sampled else ""
        return f"{count:,} replicate networks{sample}; a tie is an outcome above {self.threshold:g}"

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self.table.to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.4g}".format, escape=True)
        return f"<div><p>{html.escape(self._caption())}</p>{table}</div>"


def goodness_of_fit(
    fit: Fit,
    statistics: Mapping[str, Statistic] | None = None,
    *,
    draws: int = 200,
    seed: int = 0,
) -> GoodnessOfFit | GoodnessByLayer:
    """Compare statistics of the data with their posterior predictive distributions.

    Every family gets `density`, `degree_sd`, `transitivity` and the degree distribution. Weighted
    ones also get `outcome_sd`, `node_mean_sd`, `triad_dependence`, and `zero_share` if they can
    be zero. A pair that is missing from the data is missing from every replicate too.

    A directed network has `row_mean_sd`, `column_mean_sd`, `reciprocity`, `cycle_dependence` and
    `transitive_dependence`, and degrees for each side. A bipartite one has the first two, and
    `four_cycle_closure` and `four_cycle_dependence` in place of the statistics of triangles.

    Each layer or time is checked on its own. It also gets `lag_correlation`, with the observed
    outcomes of the time before, or `layer_correlation`, with the mean of the other layers'.

    An edge list of over 1,500 nodes is checked on the ties of a random sample of its sources,
    unless `statistics` are given. It gets `density`, the spread of those nodes' degrees, their
    mean `clustering` (not if bipartite) and, if weighted, the `mean_tie`.

    Parameters
    ----------
    statistics
        Further statistics by name. Each is a function from the outcome matrix to one number. It
        follows the network's `row_labels` and `column_labels`, and is NaN where unobserved.
    draws
        The number of replicate networks.
    seed
        Makes the replicates repeatable.

    Examples
    --------
    >>> fit.goodness_of_fit({"largest": np.nanmax}).table  # doctest: +SKIP
    """
    extra = {} if statistics is None else statistics
    if not isinstance(extra, Mapping) or not all(map(callable, extra.values())):
        raise TypeError(
            "statistics must map names to functions of the outcome matrix, such as "
            f"{{'largest': numpy.nanmax}}, not {statistics!r}."
        )
    check_count("draws", draws, 1)
    if fit.design.edges is not None and math.prod(fit.design.edges.shape) > LARGE and not extra:
        table, degrees = sampled_statistics(fit, draws, seed)
        rest = table.iloc[1:].reset_index(drop=True).rename_axis("replicate")
        return GoodnessOfFit(table.iloc[0], rest, degrees[0], degrees[1:], 0.0, is_sampled=True)
    fit = fit._with_every_pair("A statistic of the whole matrix")
    pairs, layers = fit.design.pairs, fit.design.network.layout.layers
    threshold, between = tie_threshold(pairs.outcome), _between_layers(pairs)
    tallies = [
        (layer, rows, _Tally(own, fit.model.family, threshold, extra, between[layer]))
        for layer, rows, own in pairs.by_layer()
        if not np.isnan(own.outcome).all()
    ]
    for outcome in fit.replicates(draws, seed):
        for _, rows, tally in tallies:
            tally.add(outcome[rows])
    if layers is None:
        return tallies[0][2].result()
    return GoodnessByLayer(
        {layers.labels[k]: tally.result() for k, _, tally in tallies}, layers.name
    )


class _Tally:
    """The statistics of one matrix's data, followed by those of its replicates."""

    def __init__(
        self,
        pairs: Pairs,
        family: Family,
        threshold: float,
        extra: Mapping[str, Statistic],
        between: Mapping[str, Statistic],
    ) -> None:
        self.measurer = Measurer(pairs, family.has_zeros, threshold)
        self.is_binary, self.extra = isinstance(family, Bernoulli), {**between, **extra}
        self.has_negatives = isinstance(family, Ordinal) and family.levels[0] < 0
        self.rows: list[dict[str, float]] = []
        self.degrees: list[np.ndarray] = []
        self.add(pairs.outcome)
        for name in extra:
            if np.isnan(self.rows[0][name]):
                raise ValueError(
                    f"The statistic {name!r} is NaN for the data. The matrix is NaN on its "
                    "diagonal and at unobserved pairs, so use functions such as numpy.nanmean."
                )

    def add(self, outcome: np.ndarray) -> None:
        measurer = self.measurer
        found, degrees = measurer.ties(outcome)
        if not self.is_binary:
            found |= measurer.sizes(outcome) | measurer.dependence(outcome)
        elif measurer.layout.two_sided:
            found |= measurer.dependence(outcome)
            for name in measurer.names.degree_sd:
                del found[name]  # The spread of the means says the same.
        if "zero_share" in found and measurer.threshold == 0 and not self.has_negatives:
            found = {"zero_share": 0.0} | found
            del found["density"]  # It says the same.
        for name, statistic in self.extra.items():
            found[name] = _one_number(name, statistic(measurer.matrix(outcome)))
        self.rows.append(found)
        self.degrees.append(degrees)

    def result(self) -> GoodnessOfFit:
        measurer = self.measurer
        return GoodnessOfFit(
            pd.Series(self.rows[0]),
            pd.DataFrame(self.rows[1:]).rename_axis("replicate"),
            self.degrees[0],
            np.array(self.degrees[1:]),
            measurer.threshold,
            measurer.sides if measurer.layout.two_sided else None,
        )


def _between_layers(pairs: Pairs) -> list[dict[str, Statistic]]:
    """Return each layer's statistic of its likeness to the others, as they were observed."""
    if (layers := pairs.layout.layers) is None:
        return [{}]
    grid = pairs.matrix(pairs.recorded)
    if layers.name == "time":
        name, others = "lag_correlation", np.concatenate([grid[:1] * np.nan, grid[:-1]])
    else:
        values, seen = np.nan_to_num(grid), ~np.isnan(grid)
        counts = seen.sum(0) - seen
        name, others = (
            "layer_correlation",
            (values.sum(0) - values) / np.where(counts, counts, np.nan),
        )
    return [{name: correlation_with(other, pairs.layout.single.is_pair())} for other in others]


def _at_least(degrees: np.ndarray) -> pd.DataFrame:
    """Tabulate the degrees of the data (the first row) and of the replicates."""
    length = degrees.max(initial=0) + 1
    counts = np.array([np.bincount(row, minlength=length) for row in degrees])
    tails = counts[:, ::-1].cumsum(1)[:, ::-1]
    lower, upper = np.quantile(tails[1:], [0.025, 0.975], axis=0)
    columns = {"observed": tails[0], "mean": tails[1:].mean(0), "lower": lower, "upper": upper}
    return pd.DataFrame(columns).rename_axis("degree")


def _one_number(name: str, value: object) -> float:
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "biuf":
        what = f"an array of shape {number.shape}" if number.ndim else repr(value)
        raise TypeError(f"The statistic {name!r} must return one number, not {what}.")
    return float(number)
