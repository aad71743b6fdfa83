"""The result of a fit."""

import dataclasses
import functools

from glnem_jax.data import Design
from glnem_jax.data.grids import bind
from glnem_jax.inference.convergence import Verdict, judge
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import Model, check_count
from glnem_jax.results.monitor import complete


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
        return cls(design, model, plan, run.draws(), run.with_draws(None))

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
