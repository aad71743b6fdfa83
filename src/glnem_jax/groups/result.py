"""The result of fitting groups of rows, or one matrix."""

import dataclasses
import functools
import os
import warnings
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
import pandas as pd

from glnem_jax.groups import checks, export, prediction, report, saving, summaries
from glnem_jax.groups.draws import GroupDraws, aligned, from_core
from glnem_jax.groups.modelling import bind
from glnem_jax.groups.similarity import Similarity, similarity
from glnem_jax.groups.standardising import Standardised
from glnem_jax.groups.table import GroupedTable
from glnem_jax.inference.convergence import Verdict, judge
from glnem_jax.inference.run import Run, select
from glnem_jax.inference.settings import Plan, check_limits
from glnem_jax.model.layers.hierarchies import Groups
from glnem_jax.model.specification import Model, check_count
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.export import wrap
from glnem_jax.results.monitor import complete
from glnem_jax.results.predictor import evenly
from glnem_jax.results.summaries import dimension_probabilities

if TYPE_CHECKING:
    from glnem_jax.groups.plots import GroupPlots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroupFit:
    """A posterior, as returned by `fit_groups` and `fit_svd`. Print it for a report.

    Tables are indexed by group first, so that ``.loc[label]`` gives one group's. A fit of one
    matrix has no such level. After ``scale=True``, only `signal`, `impute` and `predict` are in
    the data's own units.

    Attributes
    ----------
    data, model, plan
        The table with its centres and spreads, the model, and the sampler's settings.
    draws
        NumPy arrays with axes (chain, draw), with one order and one set of signs throughout.
    run
        The chains' states.
    """

    data: Standardised
    model: Model
    plan: Plan
    draws: GroupDraws
    run: Run

    @property
    def table(self) -> GroupedTable:
        """The data and their labels."""
        return self.data.table

    @property
    def pooling(self) -> str:
        """One of "none", "hierarchical" and "complete"."""
        assert isinstance(self.model.hierarchy, Groups)
        return self.model.hierarchy.pooling

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent, under "compile", "warmup" and "draws"."""
        return dict(self.run.timings)

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether the chains have converged."""
        found = judge(self.draws.scalars(), self.plan.target_ess or 400)
        return dataclasses.replace(
            found,
            least_agreed=summaries.name_quantity(found.least_agreed, self.table.groups),
            slowest=summaries.name_quantity(found.slowest, self.table.groups),
        )

    def warn(self) -> None:
        """Issue one `FitWarning` for each thing that is wrong with the fit."""
        for problem in checks.problems(self):
            warnings.warn(problem, FitWarning, stacklevel=3)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each quantity that the order and signs of dimensions do not affect.

        Here ``singular_value[k, group]`` and ``concentration[k]`` are the k-th largest in each
        draw, whichever axis has it. The columns are those of `Fit.summary`.
        """
        return summaries.summary(self, level)

    def dimension_probabilities(self, *, errors: bool = False) -> pd.Series | pd.DataFrame:
        """Return P(K = k) for k = 0..max_rank; with `errors`, beside its Monte Carlo error."""
        table = dimension_probabilities(self.draws.scalars())
        return table if errors else table["probability"]

    def axes(self, *, sd: bool = False, min_inclusion: float = 0.5) -> pd.DataFrame:
        """Return the mean of V: a row for each (group, column), and a column for each axis.

        An uncertain axis has a mean that is shorter than 1. Axes with nearly equal singular values
        are first rotated together to face their mean.

        Parameters
        ----------
        sd
            Return the posterior standard deviations instead.
        min_inclusion
            Leave out dimensions that are active in a smaller share of the draws.
        """
        return summaries.axes(self, sd, min_inclusion)

    def shared_axes(self, *, sd: bool = False, min_inclusion: float = 0.5) -> pd.DataFrame:
        """Return the mean of A, which the groups' axes are drawn around. See `axes`."""
        return summaries.shared_axes(self, sd, min_inclusion)

    def scores(self, *, sd: bool = False, min_inclusion: float = 0.5) -> pd.DataFrame:
        """Return the mean of U D: each row's coordinates on its own group's `axes`."""
        return summaries.scores(self, sd, min_inclusion)

    def singular_values(self, level: float = 0.95) -> pd.DataFrame:
        """Return each of the `axes`' ``inclusion`` probability, and its singular value if active.

        Pooled groups follow the order of the shared axes, so theirs need not decrease.
        """
        return summaries.singular_values(self, level)

    def concentrations(self, level: float = 0.95) -> pd.DataFrame:
        """Return b, which says how closely the groups follow each of the `shared_axes`.

        ``cosine`` restates it as the approximate expected cosine between the shared axis and a
        new group's: 0 if they are unrelated, and 1 if they are the same.
        """
        return summaries.concentrations(self, level)

    def noise(self, level: float = 0.95) -> pd.DataFrame:
        """Return the standard deviation of each group's noise."""
        return summaries.noise(self, level)

    def signal(self, *, add_centres: bool = True) -> pd.DataFrame:
        """Return the posterior mean of U D V', shaped and labelled like the data.

        It is the mean of the draws' products, so it needs no alignment. With `add_centres`, any
        column means are put back, which makes it the expected value of each entry.
        """
        values = self._mean_signal * self.data.spreads
        if add_centres:
            values += self.data.centres[self.table.codes]
        return pd.DataFrame(values, self.table.rows, self.table.columns)

    def impute(self) -> pd.DataFrame:
        """Return the data, with each missing entry replaced by its posterior mean."""
        return self.signal().where(np.isnan(self.table.values), self.table.values)

    def predict(
        self,
        entries: Literal["missing", "observed", "all"] = "missing",
        *,
        interval: Literal["predictive", "mean"] = "predictive",
        level: float = 0.95,
        draws: int | None = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Return the expected value of some entries, with intervals.

        Parameters
        ----------
        interval, level
            Whether the interval is for the entry itself, noise included, or for its expected
            value; and its probability.
        draws, seed
            How many evenly spaced draws the intervals use (``None`` for all), and the seed of the
            noise that is added to them.

        Returns
        -------
        DataFrame
            ``row``, ``column``, any ``group``, ``mean``, ``lower``, ``upper`` and ``observed``.
        """
        return prediction.predict(self, entries, interval, level, draws, seed)

    def similarity(
        self, *, rank: int | None = None, redraw_axes: bool = False, draws: int = 200, seed: int = 0
    ) -> Similarity:
        """Compare how alike the groups' sample axes are with `draws` predictive data sets.

        A replicate lacks the same entries as the data, and is centred as they are.

        Parameters
        ----------
        rank
            How many sample axes to compare. The default is the most probable dimension.
        redraw_axes
            Draw new axes for every group from the hierarchy, which tests the hierarchy itself.
            Otherwise a replicate has the groups' fitted signal and new noise.
        """
        return similarity(self, rank, redraw_axes, draws, seed)

    @property
    def plot(self) -> GroupPlots:
        """The fit's Matplotlib plots, as methods."""
        from glnem_jax.groups.plots import GroupPlots

        return GroupPlots(self)

    @functools.cached_property
    def idata(self) -> Any:
        """The draws as ArviZ's own type. See `to_arviz`."""
        return self.to_arviz()

    def to_arviz(self, *, draws: int | None = None) -> Any:
        """Return a copy of the draws as ArviZ's `DataTree`, with `draws` a chain."""
        kept = self.draws
        if draws is not None:
            kept = select(kept, np.s_[:, evenly(kept.log_likelihood.shape[1], draws)])
        return wrap(export.to_groups(kept, self.table))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its data, to one netCDF file for `glnem_jax.load` or ArviZ."""
        saving.save(self, path)

    def draw_more(self, draws: int, *, progress: bool = True) -> GroupFit:
        """Return a fit whose chains have continued for `draws` more draws each.

        The draws are those that an unbroken run would have made. Ctrl-C keeps the ones so far.
        """
        check_count("draws", draws, 1)
        check_limits(draws=draws)
        run = dataclasses.replace(
            self.run, chains=list(self.run.chains), wanted=draws, timings=self.timings
        )
        plan = dataclasses.replace(self.plan, target_ess=None)
        complete(run, bind(self.model, self.data), plan, progress)
        more = run.take(min(run.stored, draws))
        parts = self.draws, from_core(more, self.data, self.pooling)
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *parts)
        return dataclasses.replace(self, draws=aligned(joined, self.table.members), run=run)

    @functools.cached_property
    def _mean_signal(self) -> np.ndarray:
        return prediction.mean_signal(self)

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)
