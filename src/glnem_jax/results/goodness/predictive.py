"""Comparing the observed network with networks drawn from the posterior predictive."""

import dataclasses
import html
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.data.layout import SIDES
from glnem_jax.model.families import Bernoulli
from glnem_jax.model.specification import check_count
from glnem_jax.results.goodness.statistics import Measurer, Statistic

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
    """

    observed: pd.Series
    replicates: pd.DataFrame
    observed_degrees: np.ndarray
    replicate_degrees: np.ndarray
    threshold: float
    sides: np.ndarray | None = None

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

    def plot(self, *, ax: "Panels | None" = None) -> np.ndarray:
        """Draw a panel for each statistic and one for the degrees; return their axes."""
        from glnem_jax.results.plots.checks import goodness_of_fit

        return goodness_of_fit(self, ax)

    def _caption(self) -> str:
        count = len(self.replicates)
        return f"{count:,} replicate networks; a tie is an outcome above {self.threshold:g}"

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self.table.to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.4g}".format, escape=True)
        return f"<div><p>{html.escape(self._caption())}</p>{table}</div>"


def goodness_of_fit(
    fit: "Fit",
    statistics: Mapping[str, Statistic] | None = None,
    *,
    draws: int = 200,
    seed: int = 0,
) -> GoodnessOfFit:
    """Compare statistics of the data with their posterior predictive distributions.

    Every family gets `density`, `degree_sd`, `transitivity` and the degree distribution. Weighted
    ones also get `outcome_sd`, `node_mean_sd`, `triad_dependence`, and `zero_share` if they can
    be zero. A pair that is missing from the data is missing from every replicate too.

    A directed network has `row_mean_sd`, `column_mean_sd`, `reciprocity`, `cycle_dependence` and
    `transitive_dependence`, and degrees for each side. A bipartite one has the first two, and
    `four_cycle_closure` and `four_cycle_dependence` in place of the statistics of triangles.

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
    pairs, family = fit.design.pairs, fit.model.family
    measurer, two_sided = Measurer(pairs, family.has_zeros), pairs.layout.two_sided

    def measure(outcome: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        found, degrees = measurer.ties(outcome)
        if not isinstance(family, Bernoulli):
            found |= measurer.sizes(outcome) | measurer.dependence(outcome)
        elif two_sided:
            found |= measurer.dependence(outcome)
            for name in measurer.names.degree_sd:
                del found[name]  # The spread of the means says the same.
        if "zero_share" in found and measurer.threshold == 0:
            found = {"zero_share": 0.0} | found
            del found["density"]  # It says the same.
        for name, statistic in extra.items():
            found[name] = _one_number(name, statistic(measurer.matrix(outcome)))
        return found, degrees

    observed, degrees = measure(pairs.outcome)
    for name in extra:
        if np.isnan(observed[name]):
            raise ValueError(
                f"The statistic {name!r} is NaN for the data. The matrix is NaN on its diagonal "
                "and at unobserved pairs, so use functions such as numpy.nanmean."
            )
    rows, replicate_degrees = zip(*map(measure, fit.replicates(draws, seed)), strict=True)
    return GoodnessOfFit(
        pd.Series(observed),
        pd.DataFrame(rows).rename_axis("replicate"),
        degrees,
        np.array(replicate_degrees),
        measurer.threshold,
        measurer.sides if two_sided else None,
    )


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
