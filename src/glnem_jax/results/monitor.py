"""Driving a run for a person: a progress bar, checkpoints, and Ctrl-C."""

import warnings

from tqdm import tqdm

from glnem_jax.inference.driver import drive
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.posterior import Posterior
from glnem_jax.results.checkpoint import Checkpoint

_FORMAT = "{desc:<9} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"


def complete(
    run: Run, posterior: Posterior, plan: Plan, progress: bool, checkpoint: Checkpoint | None = None
) -> None:
    """Advance `run` until `plan` is met. On Ctrl-C, keep the draws if there are enough to use."""
    # The plain text bar needs no widgets, so it works the same in a terminal and in Jupyter.
    with tqdm(disable=not progress, bar_format=_FORMAT, desc="compiling", total=1) as bar:
        current = "compiling"

        def watch(run: Run, stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                current = stage
                bar.set_description_str(stage, refresh=False)
                bar.reset(total)
            bar.total, bar.n = total, done
            bar.refresh()
            if checkpoint is not None:
                checkpoint.write_if_due(run)

        try:
            drive(run, posterior, plan, watch)
        except KeyboardInterrupt:
            if run.stored < 4:
                raise
            warnings.warn(
                f"Interrupted: keeping the {run.stored} draws that each chain has made.",
                stacklevel=3,
            )
        finally:
            if checkpoint is not None:
                checkpoint.write(run)
