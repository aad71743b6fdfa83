"""Running many refits of one design, in threads or on a cluster."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from glnem_jax import machine
from glnem_jax.cluster import as_finished, check_client
from glnem_jax.data import Design
from glnem_jax.data.grids import bind
from glnem_jax.inference.convergence import Verdict
from glnem_jax.inference.driver import Watcher, drive, new_run
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import Model
from glnem_jax.planning import check_memory
from glnem_jax.results.criteria import predictive_density
from glnem_jax.results.fit import Fit


class Job(NamedTuple):
    model: Model
    held_out: np.ndarray | None
    """Marks rows of the design's pairs."""


class Result(NamedTuple):
    score: Any
    """The held-out pairs' log densities, or the criteria if no pair was held out."""
    verdict: Verdict


def refit_all(
    design: Design, jobs: Sequence[Job], plan: Plan, client: Any, progress: bool
) -> list[Result]:
    """Run the jobs with one compiled program, here or on each worker of a cluster."""
    check_client(client)
    slots = max(job.model.slots for job in jobs)
    with tqdm(total=len(jobs), disable=not progress, desc="refitting", unit="fit") as bar:
        if client is None:
            return _in_threads(design, jobs, plan, slots, bar)
        work, results = functools.partial(_run, plan=plan, slots=slots), {}
        with contextlib.closing(as_finished(client, work, jobs, design)) as finished:
            for index, result in finished:
                results[index] = result()
                bar.update()
    return [results[index] for index in range(len(jobs))]


def _in_threads(
    design: Design, jobs: Sequence[Job], plan: Plan, slots: int, bar: tqdm
) -> list[Result]:
    """Run as many jobs at a time as fill the cores."""
    workers = min(math.ceil(machine.cores() / plan.chains), len(jobs))
    together = dataclasses.replace(plan, chains=workers * plan.chains)
    check_memory(design.network.layout, len(design.terms), slots, together)
    compiled, stopping = threading.Event(), threading.Event()
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def watch(run: Run, stage: str, done: int, total: int) -> None:
        if stopping.is_set():
            raise CancelledError
        if stage != "compiling":
            compiled.set()

    def work(index: int) -> Result:
        if index:
            compiled.wait()  # Jobs that start together would each compile the same program.
        try:
            with jax.default_device(device):  # The setting is local to each thread.
                return _run(jobs[index], design, plan, slots, watch)
        finally:
            compiled.set()

    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(work, index) for index in range(len(jobs))]
            for future in as_completed(futures):
                future.result()
                bar.update()
        except BaseException:
            stopping.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


def _run(
    job: Job, design: Design, plan: Plan, slots: int, watch: Watcher = lambda *_: None
) -> Result:
    pairs = design.pairs
    if job.held_out is not None:
        # The prior's scales and the chains' starts are derived afresh from what is left.
        kept = dataclasses.replace(pairs, outcome=np.where(job.held_out, np.nan, pairs.outcome))
        design = dataclasses.replace(design, pairs=kept)
    posterior = bind(job.model, design, slots=slots)
    run = new_run(posterior, plan)
    drive(run, posterior, plan, watch)
    refit = Fit.from_run(design, job.model, plan, run)
    if job.held_out is None:
        return Result(refit.criteria(), refit._chain_verdict)
    return Result(predictive_density(refit, pairs.take(job.held_out)), refit._chain_verdict)
