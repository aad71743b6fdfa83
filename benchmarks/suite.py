"""Effective draws per second and cold time to an answer, beside the published sampler.

    python benchmarks/suite.py [CASE ...] [--device gpu]

By default it runs the undirected cases. That takes about 17 minutes on two cores, nearly all of
it the baseline's. On an accelerator the baseline runs there too, as one chain.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import arviz as az
import jax
import numpy as np
import pandas as pd
from cases import simulated
from device import add_device_option, use_device
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax.core import Draws, Parameters
from glnem_jax.inference.convergence import identified

HERE = Path(__file__).parent
CHAINS, TARGET_ESS = 4, 400
EDGE_COLUMNS = ["source", "target", "interaction"]
CORES = sorted(os.sched_getaffinity(0))[:CHAINS]


class Case(NamedTuple):
    table: Callable[[], pd.DataFrame]
    family: str
    max_rank: int
    draws: int = 5000
    baseline_draws: int = 2000
    directed: bool = False


CASES = {
    "trees-nb": Case(lambda: gj.datasets.load_trees().dyads, "negative_binomial", 10, 10_000),
    "trees-poisson": Case(lambda: gj.datasets.load_trees().dyads, "poisson", 10, 10_000, 6000),
    "banana": Case(lambda: gj.datasets.load_banana().dyads, "tweedie", 10, 8000, 1000),
    "protein": Case(
        lambda: gj.datasets.load_protein().dyads[EDGE_COLUMNS], "bernoulli", 10, 3000, 600
    ),
    "bernoulli-100": Case(lambda: simulated("bernoulli", 100), "bernoulli", 8, 10_000),
    "bernoulli-200": Case(lambda: simulated("bernoulli", 200), "bernoulli", 8, 5000, 1500),
    "poisson-100": Case(lambda: simulated("poisson", 100), "poisson", 8, 10_000),
}
DIRECTED_CASES = {
    "directed-100": Case(
        lambda: simulated("bernoulli", 100, directed=True), "bernoulli", 8, 5000, 1500, True
    ),
    "lazega": Case(
        lambda: gj.datasets.load_lazega().dyads[["source", "target", "tie"]],
        "bernoulli",
        10,
        5000,
        1500,
        True,
    ),
}


def effective_sizes(case: Case, saved: dict[str, np.ndarray], method: str = "bulk") -> pd.Series:
    """Return the effective sample size of each identified quantity, from (chain, draw) arrays."""
    family = {name: saved[name] for name in ("dispersion", "power") if name in saved}
    parameters = Parameters(saved["beta"], saved["eigenvalues"], None, family)
    quantities = identified(Draws(parameters, np.zeros(0), {}, case.directed))
    del quantities["log_likelihood"]
    return pd.Series({name: float(az.ess(x, method=method)) for name, x in quantities.items()})


def run_ours(case: Case, table: Path) -> dict[str, float]:
    out = table.with_name("ours.npz")
    command = [sys.executable, HERE / "fit_once.py", table, case.family, str(case.max_rank)]
    command += ["--directed"] * case.directed
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    started = time.perf_counter()
    cold = json.loads(subprocess.check_output(command, env=uncached))
    cold_seconds = time.perf_counter() - started if cold["converged"] else np.nan
    long = json.loads(subprocess.check_output([*command, "--draws", str(case.draws), "--out", out]))
    rates = effective_sizes(case, dict(np.load(out))) / long["draws"]
    tails = effective_sizes(case, dict(np.load(out)), "tail") / long["draws"]
    found = {"median": rates.median(), "slowest": rates.min(), "tail": tails.median()}
    return found | {"cold": cold_seconds} | {k: cold[k] for k in ("compile", "warmup", "megabytes")}


def run_baseline(case: Case, table: Path) -> dict[str, float]:
    """Run one chain on each core, and add up their rates, whether or not they agree."""
    options = ["--rank", str(case.max_rank), "--draws", str(case.baseline_draws)]
    options += ["--directed"] * case.directed
    script = sys.executable, HERE / "numpyro_baseline.py"
    is_cpu = jax.default_backend() == "cpu"
    cores = CORES if is_cpu else CORES[:1]  # Processes would only take turns on one accelerator.
    outs = [table.with_name(f"baseline-{core}.npz") for core in cores]
    processes = [
        subprocess.Popen(
            [*script, table, case.family, out, *options, "--seed", str(seed)],
            stderr=subprocess.DEVNULL,
        )
        for seed, out in enumerate(outs, 1)
    ]
    if is_cpu:
        for process, core in zip(processes, cores, strict=True):
            os.sched_setaffinity(process.pid, {core})  # Long before it starts any thread.
    if any(process.wait() for process in processes):
        raise RuntimeError("The baseline failed. Install it with: pip install '.[benchmark]'")
    chains = []
    for out in outs:
        saved = dict(np.load(out))
        draws, seconds = {k: v[None] for k, v in saved.items()}, float(saved["seconds_draws"])
        rates, tails = (
            effective_sizes(case, draws, method) / seconds for method in ("bulk", "tail")
        )
        setup = float(saved["seconds_total"]) - seconds
        chains.append([rates.median(), rates.min(), tails.median(), setup / len(cores)])
    median, slowest, tail, setup = np.sum(chains, 0)
    cold = setup * np.ceil(CHAINS / len(cores)) + TARGET_ESS / slowest
    return {"median": median, "slowest": slowest, "tail": tail, "setup": setup, "cold": cold}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = CASES | DIRECTED_CASES
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(cases)}")
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    ours, baseline = {}, {}
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "dyads.csv"
            cases[name].table().to_csv(table, index=False)
            ours[name] = run_ours(cases[name], table)
            baseline[name] = run_baseline(cases[name], table)
        print(name, ours[name], baseline[name], file=sys.stderr, flush=True)
    ours, baseline = pd.DataFrame(ours).T, pd.DataFrame(baseline).T

    speed = pd.DataFrame(index=ours.index)
    for figure in ("median", "slowest"):
        speed[f"{figure.title()}: ours"], speed[f"{figure.title()}: baseline"] = (
            ours[figure],
            baseline[figure],
        )
        speed[f"{figure.title()} ratio"] = ours[figure] / baseline[figure]
    speed["Median tail-ESS ratio"] = ours["tail"] / baseline["tail"]
    speed.loc["geometric mean"] = np.exp(np.log(speed.filter(like="ratio")).mean())
    cold = {
        "Compile (s)": ours["compile"],
        "Warm-up (s)": ours["warmup"],
        "Peak memory (MB)": ours["megabytes"],
        "Cold answer (s)": ours["cold"],
        "Baseline set-up, one chain (s)": baseline["setup"],
        "Baseline cold, extrapolated (s)": baseline["cold"],
        "Ratio": baseline["cold"] / ours["cold"],
    }
    print(hardware(), markdown(speed, "Case"), markdown(pd.DataFrame(cold), "Case"), sep="\n\n")


if __name__ == "__main__":
    main()
