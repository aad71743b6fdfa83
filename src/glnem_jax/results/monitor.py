"""Driving a run for a person: a progress bar, checkpoints, and Ctrl-C."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np
from tqdm import tqdm

from glnem_jax.inference.driver import drive
from glnem_jax.inference.programs import cast, compile_programs
from glnem_jax.inference.run import Run, name_leaves
from glnem_jax.inference.settings import Plan
from glnem_jax.model.posterior import Posterior
from glnem_jax.results.checkpoint import Checkpoint
from glnem_jax.results.checks import FitWarning

_FORMAT = "{desc:<9} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"


@contextlib.contextmanager
def progress_bar(is_shown: bool) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that shows a stage's name, and its work done and to do."""
    # The plain text bar needs no widgets, so it works the same in a terminal and in Jupyter.
    with tqdm(disable=not is_shown, bar_format=_FORMAT, desc="compiling", total=1) as bar:
        current = "compiling"

        def show(stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                current = stage
                bar.set_description_str(stage, refresh=False)
                bar.reset(total)
            bar.total, bar.n = total, done
            bar.refresh()

        yield show


def complete(
    run: Run, posterior: Posterior, plan: Plan, progress: bool, checkpoint: Checkpoint | None = None
) -> None:
    """Advance `run` until `plan` is met. On Ctrl-C, keep the draws if there are enough to use."""
    with progress_bar(progress) as show:

        def watch(run: Run, stage: str, done: int, total: int) -> None:
            show(stage, done, total)
            if checkpoint is not None:
                checkpoint.write_if_due(run)

        _check_layout(run, posterior, plan)
        try:
            drive(run, posterior, plan, watch)
        except KeyboardInterrupt:
            if run.stored < 4:
                raise
            warnings.warn(
                f"Interrupted: keeping the {run.stored} draws that each chain has made.",
                FitWarning,
                stacklevel=3,
            )
        finally:
            if checkpoint is not None:
                checkpoint.write(run)


def _check_layout(run: Run, posterior: Posterior, plan: Plan) -> None:
    """Refuse to continue chains whose states another release of the sampler wrote."""
    states = [chain.state for chain in run.chains if chain.state]
    if not states:
        return
    started = time.perf_counter()
    with jax.enable_x64(run.double):  # The driver then finds these programs compiled.
        template = compile_programs(cast(posterior), plan.sampler).template
    run.timings["compile"] += time.perf_counter() - started
    blank = name_leaves(jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), template))
    layouts = [{name: (x.shape, x.dtype) for name, x in s.items()} for s in (blank, *states)]
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError(
            "These chains were saved by a release of glnem-jax whose sampler keeps a different "
            "state, so they cannot be continued. Use that release, or start a new fit."
        )
