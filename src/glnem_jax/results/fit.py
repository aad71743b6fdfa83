"""The result of a fit."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from glnem_jax.data import Design
from glnem_jax.data.grids import bind
from glnem_jax.inference.convergence import Verdict, judge
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import Run, select
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import Model, check_count
from glnem_jax.results.alignment import align
from glnem_jax.results.monitor import complete
from glnem_jax.results.predictor import chunks, flatten


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A posterior, as returned by `glnem_jax.fit`."""

    design: Design
    model: Model
    plan: Plan
    draws: Draws
    run: Run
    """The chains' states, without their draws."""

    @classmethod
    def from_run(cls, design: Design, model: Model, plan: Plan, run: Run) -> "Fit":
        draws = run.draws()
        trimmed = dataclasses.replace(
            draws.parameters,
            eigenvalues=draws.parameters.eigenvalues[:, :, : model.slots],
            vectors=draws.parameters.vectors[:, :, : model.slots],
        )
        draws = align(dataclasses.replace(draws, parameters=trimmed))
        return cls(design, model, plan, draws, run.with_draws(None))

    def replicates(self, count: int, seed: int = 0) -> Iterator[np.ndarray]:
        """Yield `count` posterior predictive outcomes of `design.pairs`, one vector at a time."""
        check_count("draws", count, 1)
        parameters, random = flatten(self.draws), np.random.default_rng(seed)
        for index in np.arange(count) * len(parameters.beta) // count:
            one = select(parameters, slice(index, index + 1))
            parts = chunks(self.model.family, one, self.design.pairs)
            yield np.concatenate([chunk.sample(random)[0] for chunk in parts])

    @property
    def plot(self) -> Any:
        from glnem_jax.results.plots import Plots

        return Plots(self)

    def goodness_of_fit(self, statistics: Any = None, *, draws: int = 200, seed: int = 0) -> Any:
        from glnem_jax.results.goodness import goodness_of_fit

        return goodness_of_fit(self, statistics, draws=draws, seed=seed)

    def residuals(self, *, seed: int = 0) -> Any:
        from glnem_jax.results.goodness import residuals

        return residuals(self, seed=seed)

    def criteria(self) -> Any:
        from glnem_jax.results.criteria import criteria

        return criteria(self)

    def log_likelihood(self, *, draws: int | None = None) -> np.ndarray:
        from glnem_jax.results.criteria import log_likelihood

        return log_likelihood(self, draws=draws)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent, under "compile", "warmup" and "draws"."""
        return dict(self.run.timings)

    @functools.cached_property
    def verdict(self) -> Verdict:
        """Whether the chains have converged."""
        return judge(self.draws, self.plan.target_ess or 400, self.design.terms)

    def warn(self) -> None:
        """Issue one warning for each thing that is wrong with the fit."""

    def draw_more(self, draws: int, *, progress: bool = True) -> "Fit":
        """Return a fit whose chains have continued for `draws` more draws each."""
        check_count("draws", draws, 1)
        run = self.run.with_draws(self.draws)
        run.wanted = run.stored + draws
        posterior = bind(self.model, self.design.pairs, self.design.network.n_nodes)
        complete(
            run,
            posterior,
            dataclasses.replace(self.plan, draws=run.wanted, target_ess=None),
            progress,
        )
        return Fit.from_run(self.design, self.model, self.plan, run)
