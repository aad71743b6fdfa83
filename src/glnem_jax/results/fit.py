"""The result of a fit."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
import pandas as pd

from glnem_jax.data import Design, sparse
from glnem_jax.data.future import FutureLike, read_future
from glnem_jax.data.grids import bind
from glnem_jax.data.nodes import NodesLike
from glnem_jax.data.tables import TableLike
from glnem_jax.inference.convergence import Verdict, judge
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import Run, name_leaves
from glnem_jax.inference.settings import Plan, check_limits
from glnem_jax.inference.variational.driver import Approximation
from glnem_jax.model.specification import Model, check_count
from glnem_jax.results import (
    checks,
    export,
    forecasting,
    prediction,
    ranking,
    report,
    saving,
    summaries,
)
from glnem_jax.results.alignment import align
from glnem_jax.results.monitor import complete

if TYPE_CHECKING:
    from glnem_jax.results.goodness import GoodnessByLayer, GoodnessOfFit, Statistic
    from glnem_jax.results.plots import Plots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior, as returned by `glnem_jax.fit`. Print it for a report.

    Attributes
    ----------
    design, model, plan
        The data as the model saw them, the model, and the sampler's settings with its seed.
    draws
        NumPy arrays with axes (chain, draw). The latent dimensions have one order and one set of
        signs throughout, and an inactive dimension's vector is 0.
    run
        The chains' states, with any draws that only some chains had made when they stopped.
    padded_slots
        The dimensions that the chains' states hold, which may be more than the model has.
    approximation
        ``None`` if the fit is exact. Otherwise `draws` is one chain of independent draws from the
        approximation, with only the dimensions that it kept, and there are no chains in `run`.
    """

    design: Design
    model: Model
    plan: Plan
    draws: Draws
    run: Run
    padded_slots: int | None = None
    approximation: Approximation | None = None

    @classmethod
    def from_run(cls, design: Design, model: Model, plan: Plan, run: Run) -> Fit:
        """Return the fit that a finished or interrupted run amounts to, taking its draws."""
        draws = run.take()
        slots, rows = draws.parameters.eigenvalues.shape[-1], design.network.layout.shape[0]
        aligned = align(_checked(draws, model), rows, overwrite=True)
        return cls(design, model, plan, aligned, run, slots)

    @classmethod
    def _from_approximation(
        cls, design: Design, model: Model, plan: Plan, draws: Draws, approximation: Approximation
    ) -> Fit:
        """Return the fit that `approximate` found."""
        aligned = align(draws, overwrite=True)
        return cls(design, model, plan, aligned, Run([], 0, False), None, approximation)

    @property
    def method(self) -> str:
        """The `method` that `glnem_jax.fit` was given."""
        return "mcmc" if self.approximation is None else self.approximation.method

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent: "compile", "warmup" and "draws"; or "optimise" and "draws"."""
        return dict((self.approximation or self.run).timings)

    def _require_exact(self, what: str) -> None:
        """Raise if the fit is approximate, and so cannot give `what`."""
        if self.approximation is not None:
            raise ValueError(f"{what} needs a fit with method='mcmc', not method={self.method!r}.")

    def _with_every_pair(self, what: str) -> Fit:
        """Return the fit with every pair in `design.pairs`, or raise if `what` is too large."""
        return dataclasses.replace(self, design=sparse.with_every_pair(self.design, what))

    @property
    def pair_counts(self) -> pd.Series:
        """How many pairs were used, and how many were left out for each reason."""
        return pd.Series(self.design.counts, name="pairs")

    @functools.cached_property
    def verdict(self) -> Verdict | Approximation:
        """Whether the chains, or the approximation, have `converged`."""
        return self.approximation or self._chain_verdict

    @functools.cached_property
    def _chain_verdict(self) -> Verdict:
        """The R-hat and effective sample sizes behind an exact fit's `verdict`."""
        found = judge(self.draws, self.plan.target_ess or 400, self.design.coefficients)
        least_agreed, slowest = (
            summaries.name_layer(name, self.design.network.layers)
            for name in (found.least_agreed, found.slowest)
        )
        return dataclasses.replace(found, least_agreed=least_agreed, slowest=slowest)

    @functools.cached_property
    def identifiability(self) -> checks.Identifiability:
        """Whether the covariates' node averages are enough to identify the coefficients."""
        return checks.identifiability(self.design)

    def warn(self) -> None:
        """Issue one `FitWarning` for each thing that is wrong with the fit."""
        for problem in checks.problems(self):
            warnings.warn(problem, checks.FitWarning, stacklevel=3)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each quantity that the order and signs of dimensions do not affect.

        The columns are the posterior ``mean`` and ``sd``, the ``lower`` and ``upper`` ends of the
        equal-tailed interval of probability `level`, the mean's Monte Carlo error ``mcse``, the
        bulk effective sample size ``ess``, and ``rhat``. An approximate fit has the first four.
        """
        design = self.design
        if self.approximation is not None:
            return summaries.approximate_summary(self.draws, design.coefficients, level)
        return summaries.summary(self.draws, design.coefficients, level, design.network.layers)

    def dimension_probabilities(self, *, errors: bool = False) -> pd.Series | pd.DataFrame:
        """Return P(K = k) for k = 0..max_rank; with `errors`, beside its Monte Carlo error.

        An approximate fit chooses one dimension, and gives it all the probability.
        """
        table = summaries.dimension_probabilities(self.draws, self.model.slots)
        return table if errors else table["probability"]

    def dimensions(self, level: float = 0.95) -> pd.DataFrame:
        """Return each aligned dimension's ``inclusion`` probability, and its eigenvalue if active.

        A positive eigenvalue is assortative: nodes on the same side have higher outcomes. In a
        single directed or bipartite network it is a singular value, and never negative.

        With layers or times the index is (layer, rank), and two-sided values have signs too.
        """
        return self._by_layer(lambda draws: summaries.dimensions(draws, level))

    def concentrations(self, level: float = 0.95) -> pd.DataFrame:
        """Return how closely each dimension's positions are tied across layers or times.

        The columns are those of `dimensions`, with the ``concentration`` b when active, and the
        ``similarity``: the mean cosine between a layer's vector and the shared one, or between a
        time's and the last time's. With two sides the index is (side, rank).
        """
        return summaries.concentrations(self.draws, self.design.network.layout, level)

    def positions(
        self,
        *,
        sd: bool = False,
        scaled: bool = False,
        min_inclusion: float = 0.5,
        shared: bool = False,
    ) -> pd.DataFrame:
        """Return the mean of U: a row for each node, and a column for each aligned dimension.

        A directed or bipartite network has U above V, indexed by (side, node), so that
        ``.loc["sender"]`` and ``.loc["receiver"]`` give each. Any layer or time leads the index.

        A dimension is averaged over the draws in which it is active. Dimensions with nearly equal
        eigenvalues are first rotated together to face their mean.

        Parameters
        ----------
        sd
            Return the posterior standard deviations instead.
        scaled
            Multiply each dimension by the root of its eigenvalue's size, so that a product of two
            nodes' coordinates is on the scale of the linear predictor.
        min_inclusion
            Leave out dimensions that are active in a smaller share of the draws.
        shared
            In a multilayer network, return the positions that the layers' are drawn around.
        """

        def table(draws: Draws) -> pd.DataFrame:
            return summaries.positions(draws, self.design.network.roles, sd, scaled, min_inclusion)

        return table(summaries.shared_draws(self.draws)) if shared else self._by_layer(table)

    def node_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return each node's effect on the linear predictor. The effects sum to zero.

        A directed or bipartite network has two sides, indexed as in `positions`. Each sums to zero.
        """
        return summaries.node_effects(self.draws, self.design.network.roles, level)

    def latent_term(self) -> pd.DataFrame:
        """Return the (source, target) mean of U Lambda U' or U S V', which needs no alignment.

        Any layer or time leads the index.
        """
        if self.design.edges is not None:
            sparse.require_listable(self.design.network, "latent_term()")
        return self._by_layer(lambda draws: summaries.latent_term(draws, self.design.network))

    def theta(self, *, seed: int = 0) -> np.ndarray:
        """Return (chain, draw, max_rank) posterior draws of the SS-IBP's decreasing theta.

        They follow the prior's order of dimensions, which is not the aligned one.
        """
        self._require_exact("theta()")
        return summaries.theta(self.draws, self.model, seed)

    def predict(
        self,
        new_dyads: TableLike | None = None,
        *,
        nodes: NodesLike = None,
        pairs: Literal["all", "observed", "unobserved"] = "all",
        interval: Literal["mean", "predictive"] = "mean",
        level: float = 0.95,
        draws: int | None = None,
        seed: int = 0,
        source: str | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Return the expected outcome of each pair.

        Parameters
        ----------
        new_dyads
            Pairs of the network's nodes, with any layer or time and the dyad columns that the
            formula uses. The default is every pair that can exist.
        nodes
            Changed node covariates, for any of the nodes and any of the columns. A bipartite
            network also takes a table for each side, as its constructor does.
        pairs
            Keep only the pairs that have an outcome, or only those that have none.
        interval, level
            Whether the interval is for the expected outcome or for a new outcome, and its
            probability.
        draws
            How many evenly spaced draws to use. The default is all of them, or as many as keep
            draws times pairs within 50 million, but at least 400.
        seed
            Seeds the new outcomes behind a predictive interval.
        source, target
            The columns of `new_dyads` that hold the labels. The default is those that the network
            was read from, or else ``source`` and ``target``.

        Returns
        -------
        DataFrame
            ``source``, ``target``, any ``layer`` or ``time``, ``mean``, ``lower``, ``upper``,
            ``zero_probability``, a ``probability[level]`` for each level of an ordinal outcome,
            and ``observed``. A pair with a missing covariate has NaN predictions.
        """
        chosen = prediction.choose_pairs(self.design, new_dyads, nodes, pairs, source, target)
        return prediction.predict(self, chosen, prediction.Request(interval, level, draws, seed))

    def top_pairs(
        self, count: int = 10, *, sources: Iterable[Any] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return each node's `count` likeliest new ties, best first, with the columns of `predict`.

        They are chosen among its pairs whose outcome is 0 or unobserved. In a large edge list the
        choice is made at the posterior mean of the parameters.

        Parameters
        ----------
        sources
            The labels of the nodes to do this for. The default is all of them.
        """
        return ranking.top_pairs(self, count, sources, prediction.Request("mean", level, None, 0))

    def forecast(
        self,
        future: FutureLike = 1,
        *,
        nodes: NodesLike = None,
        interval: Literal["mean", "predictive"] = "mean",
        level: float = 0.95,
        draws: int | None = None,
        seed: int = 0,
        source: str | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Return the expected outcomes of a longitudinal network at later times.

        Each draw is continued by the model: positions drift, eigenvalues and the intercept take
        random steps, and feedback and persistence read simulated outcomes. Outcomes in `future`
        are only scored. A covariate that is not given stays as it was at the last fitted time.

        Parameters
        ----------
        future
            A number of steps; a table of pairs with their times and any dyad columns; or a
            `Network`, of which the times after the last fitted one are taken.
        nodes
            Node covariates at the later times: the same at all, or with a column of times.
        interval, level, draws, source, target
            As in `predict`.
        seed
            Seeds the simulated futures.

        Returns
        -------
        DataFrame
            The columns of `predict`, and the ``log_density`` of each ``observed`` outcome under
            its pair's forecast. Its sum scores the forecast; higher is better.

        Examples
        --------
        >>> past = network.select_layers(network.layers[:-1])  # doctest: +SKIP
        >>> fit = gj.fit("y ~ 1", past, family="bernoulli")  # doctest: +SKIP
        >>> fit.forecast(network)["log_density"].sum()  # doctest: +SKIP
        """
        request = prediction.Request(interval, level, draws, seed)
        rows = read_future(self.design, future, nodes, source, target)
        return forecasting.forecast(self, rows, request)

    def replicates(self, count: int, seed: int = 0) -> Iterator[np.ndarray]:
        """Yield `count` posterior predictive outcomes of `design.pairs`, one vector at a time.

        Unobserved pairs are simulated too. A pair with a missing covariate is NaN. Persistence
        reads the observed outcomes of the time before, not the simulated ones.
        """
        check_count("draws", count, 1)
        return prediction.replicates(self._with_every_pair("replicates()"), count, seed)

    def simulate(self, *, draws: int = 10, seed: int = 0) -> np.ndarray:
        """Return posterior predictive networks, as (draw, source, target) matrices.

        They follow the network's `row_labels` and `column_labels`, and are symmetric if it is
        undirected. Cells that are no pair, and pairs with a missing covariate, are NaN. With layers
        or times the axes are (draw, layer, source, target).
        """
        whole = self._with_every_pair("simulate()")
        outcomes, pairs = whole.replicates(draws, seed), whole.design.pairs
        networks = np.empty((draws, *pairs.layout.grid))
        for network, outcome in zip(networks, outcomes, strict=True):
            network[:] = pairs.matrix(outcome)
        return networks

    @property
    def plot(self) -> Plots:
        """The fit's Matplotlib plots, as methods."""
        from glnem_jax.results.plots import Plots

        return Plots(self)

    def goodness_of_fit(
        self,
        statistics: Mapping[str, Statistic] | None = None,
        *,
        draws: int = 200,
        seed: int = 0,
    ) -> GoodnessOfFit | GoodnessByLayer:
        """Compare statistics of the network with those of `draws` predictive networks.

        See `glnem_jax.results.goodness.goodness_of_fit`.
        """
        from glnem_jax.results.goodness import goodness_of_fit

        return goodness_of_fit(self, statistics, draws=draws, seed=seed)

    def residuals(self, *, seed: int = 0) -> pd.DataFrame:
        """Return randomised quantile residuals. See `glnem_jax.results.goodness.residuals`."""
        from glnem_jax.results.goodness import residuals

        return residuals(self, seed=seed)

    def criteria(self) -> pd.Series:
        """Return the information criteria. See `glnem_jax.results.criteria.criteria`."""
        from glnem_jax.results.criteria import criteria

        self._require_exact("criteria()")
        return criteria(self._with_every_pair("criteria()"))

    def log_likelihood(self, *, draws: int | None = None) -> np.ndarray:
        """Return a (chain, draw, observed pair) array, evenly thinned to `draws` a chain."""
        from glnem_jax.results.criteria import log_likelihood

        return log_likelihood(self._with_every_pair("log_likelihood()"), draws=draws)

    @functools.cached_property
    def idata(self) -> Any:
        """The draws as ArviZ's own type. See `to_arviz`."""
        return self.to_arviz()

    def to_arviz(self, *, log_likelihood: bool = False, draws: int | None = None) -> Any:
        """Return a copy of the draws as ArviZ's `DataTree`.

        Parameters
        ----------
        log_likelihood
            Add each observed pair's log likelihood, which ``az.loo`` and ``az.compare`` need. It
            takes 8 bytes for each draw and pair.
        draws
            Thin every group evenly to this many draws a chain.
        """
        if not log_likelihood:
            return export.wrap(export.fit_groups(self, draws))
        whole = self._with_every_pair("log_likelihood=True")
        return export.wrap(export.fit_groups(whole, draws, whole.log_likelihood(draws=draws)))

    def save(self, path: str | os.PathLike[str], *, keep: str | Iterable[str] = ()) -> None:
        """Write the fit, with its data, to one netCDF file for `glnem_jax.load` or ArviZ.

        Dyad and node columns that the model did not use are left out, unless `keep` names them.
        """
        saving.save(self, path, keep)

    def draw_more(self, draws: int, *, progress: bool = True) -> Fit:
        """Return a fit whose chains have continued for `draws` more draws each.

        The draws are those that an unbroken run would have made. Ctrl-C keeps the ones so far.
        """
        self._require_exact("draw_more()")
        check_count("draws", draws, 1)
        check_limits(draws=draws)
        run = dataclasses.replace(
            self.run, chains=list(self.run.chains), wanted=draws, timings=self.timings
        )
        posterior = bind(self.model, self.design, slots=self.padded_slots)
        complete(run, posterior, dataclasses.replace(self.plan, target_ess=None), progress)
        more = run.take(min(run.stored, draws))
        parts = self.draws, _checked(more, self.model)
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *parts)
        aligned = align(joined, self.design.network.layout.shape[0], overwrite=True)
        return dataclasses.replace(self, draws=aligned, run=run)

    def _by_layer(self, table: Callable[[Draws], pd.DataFrame]) -> pd.DataFrame:
        return summaries.by_layer(self.draws, self.design.network.layers, table)

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)


def _checked(draws: Draws, model: Model) -> Draws:
    """Drop the slots that only padded a fixed rank, and refuse draws that are not finite."""
    parameters, kept = draws.parameters, slice(model.slots)
    if (layers := parameters.layers) is not None:
        layers = dataclasses.replace(
            layers,
            scales=layers.scales[..., kept],
            concentration=layers.concentration[..., kept, :],
            mean_vectors=jax.tree.map(lambda x: x[..., kept, :], layers.mean_vectors),
        )
    parameters = dataclasses.replace(
        parameters,
        eigenvalues=parameters.eigenvalues[..., kept],
        vectors=parameters.vectors[..., kept, :],
        layers=layers,
    )
    arrays = name_leaves(parameters) | {"log_likelihood": np.asarray(draws.log_likelihood)}
    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise FloatingPointError(
            f"The sampler broke down: some draws of {', '.join(broken)} are not finite. Look for "
            "extreme outcomes or offsets, and try precision='double' or another family."
        )
    return dataclasses.replace(draws, parameters=parameters)
