"""The time for each replicate of a batch to reach an effective sample size, compiling included.

    python benchmarks/batch.py [--device gpu] [--ways WAY ...]

Every way fits the published Bernoulli design in a fresh process with no compilation cache. Its
time is then scaled to the draws at which the slowest quantity of the median replicate would have
400 effective draws. The baseline needs half a minute to set up each fit, so it runs one replicate
on each core, all at once, and every further round is taken to cost the same.
"""

import argparse
import functools
import multiprocessing
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from device import add_device_option, use_device
from joblib import cpu_count
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.convergence import bulk_ess, identified
from glnem_jax.inference.programs import CPU_OPTIONS
from glnem_jax.studies import Design, published_design

TARGET_ESS = 400
LENGTHS = {"chains": 1, "warmup": 300, "draws": 1000}  # The baseline too runs one chain.
WAYS = ("study", "loop", "vmap", "baseline")


class Timing(NamedTuple):
    seconds: float
    """For the whole batch."""
    compiling: float
    ess: float
    drawing: float
    """The share of the remaining time that grows with the number of draws."""

    def to_target(self) -> float:
        growth = self.drawing * (TARGET_ESS / self.ess - 1)
        return self.seconds + growth * (self.seconds - self.compiling)


OUR_DRAWING = LENGTHS["draws"] / (LENGTHS["draws"] + LENGTHS["warmup"])


def smallest_ess(beta: np.ndarray, eigenvalues: np.ndarray) -> float:
    """Return what a study calls `parameter_ess`, from (chain, draw) arrays."""
    quantities = identified(core.Draws(core.Parameters(beta, eigenvalues, None), np.zeros(0), {}))
    del quantities["log_likelihood"]
    return min(map(bulk_ess, quantities.values()))


def time_study(design: Design, replicates: int, **placement: int) -> Timing:
    started = time.perf_counter()
    table = gj.study(design, replicates, progress=False, **LENGTHS, **placement)
    seconds = time.perf_counter() - started
    compiling = seconds - table["seconds"].sum()
    return Timing(seconds, compiling, table["parameter_ess"].median(), OUR_DRAWING)


def time_core(design: Design, replicates: int, vectorise: bool) -> Timing:
    """Time simulate-then-fit from the pure core, in a Python loop or under one `vmap`."""

    def replicate(key: jax.Array) -> core.Draws:
        data_key, fit_key = jax.random.split(key)
        return core.sample(fit_key, design.model, design.generate(data_key)[0], **LENGTHS)

    keys, started = jax.random.split(jax.random.key(0), replicates), time.perf_counter()
    function, example = (jax.vmap(replicate), keys) if vectorise else (replicate, keys[0])
    options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    program = jax.jit(function).lower(example).compile(options)
    compiling = time.perf_counter() - started
    if vectorise:
        every = jax.device_get(program(keys))
        fits = (jax.tree.map(lambda leaf, k=k: leaf[k], every) for k in range(replicates))
    else:
        fits = (jax.device_get(program(key)) for key in keys)
    ess = np.median([smallest_ess(d.parameters.beta, d.parameters.eigenvalues) for d in fits])
    return Timing(time.perf_counter() - started, compiling, ess, OUR_DRAWING)


def one_baseline(design: Design, number: int, cpu: int | None) -> tuple[float, float, float]:
    """Return one replicate's seconds, those after warm-up, and its smallest ESS."""
    if cpu is not None:
        os.sched_setaffinity(0, {cpu})
    import numpyro_baseline

    data = jax.device_get(design.replicate(number)[0])
    pairs, nodes = np.tril_indices(len(data.outcome), -1), len(data.outcome)
    terms = np.c_[np.ones(len(pairs[0])), data.covariates[:, *pairs].T]
    jax.config.update("jax_enable_x64", True)
    problem = data.outcome[pairs].astype(float), terms, nodes, "bernoulli", design.model.max_rank
    saved = numpyro_baseline.sample(*problem, directed=False, warmup=1000, draws=2000, seed=number)
    ess = smallest_ess(saved["beta"][None], saved["eigenvalues"][None])
    return float(saved["seconds_total"]), float(saved["seconds_draws"]), ess


def time_baseline(design: Design, replicates: int, pool: functools.partial) -> Timing:
    is_cpu = jax.default_backend() == "cpu"
    cpus = sorted(os.sched_getaffinity(0))[: min(cpu_count(), replicates)] if is_cpu else [None]
    with pool(len(cpus)) as workers:
        runs = workers.map(one_baseline, [design] * len(cpus), range(len(cpus)), cpus)
        total, drawing, ess = np.median(list(runs), 0)
    return Timing(total * replicates / len(cpus), 0, ess, drawing / total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--nodes", type=int, default=100)
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    design, count = published_design("bernoulli", arguments.nodes), arguments.replicates
    spawn = multiprocessing.get_context("spawn")
    pool = functools.partial(
        ProcessPoolExecutor,
        mp_context=spawn,
        initializer=warnings.simplefilter,
        initargs=["ignore"],
    )
    ours = {
        "`gj.study`": ("study", time_study),
        "`gj.study`, one thread": ("study", functools.partial(time_study, threads=1)),
        "Loop over `jit(core.sample)`": ("loop", functools.partial(time_core, vectorise=False)),
        "`jit(vmap(core.sample))`": ("vmap", functools.partial(time_core, vectorise=True)),
    }
    timings = {}
    for name, (way, measure) in ours.items():
        if way in arguments.ways:
            with pool(1) as worker:
                timings[name] = worker.submit(measure, design, count).result()
            print(name, timings[name], file=sys.stderr, flush=True)
    if "baseline" in arguments.ways:
        timings["Loop over the baseline"] = time_baseline(design, count, pool)

    columns = "Batch (s)", "Compiling (s)", "Median ESS", f"Each, at ESS {TARGET_ESS} (s)"
    rows = [
        (t.seconds, t.compiling or np.nan, t.ess, t.to_target() / count) for t in timings.values()
    ]
    table = pd.DataFrame(rows, timings, columns)
    table["Ratio to the first"] = table.iloc[:, -1] / table.iloc[0, -1]
    print(hardware(), markdown(table, "Way"), sep="\n\n")


if __name__ == "__main__":
    main()
