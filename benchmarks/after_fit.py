"""Time and peak memory of each step after the fit, beside the fit's own.

    python benchmarks/after_fit.py [--nodes 100 1000] [--family bernoulli]

Each size runs in a process of its own, and each step runs once, so its time includes whatever it
imports and compiles. Memory is the whole process's largest resident size during the step.
"""

import argparse
import gc
import io
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import psutil

import glnem_jax as gj

FAMILIES = {
    "bernoulli": {},
    "negative_binomial": {"dispersion": 0.5},
    "tweedie": {"dispersion": 2.0, "power": 1.6},
}
PLOTS = (
    *("dimension", "eigenvalues", "coefficients", "latent_space"),
    *("goodness_of_fit", "residuals", "trace", "overview"),
)
Cost = tuple[float, float]
"""Seconds and bytes."""


def simulate(nodes: int, family: str) -> gj.Network:
    """Return a network with two covariates and three latent dimensions."""
    random = np.random.default_rng(0)
    covariates = np.triu(random.uniform(-1, 1, (2, nodes, nodes)), 1)
    covariates += covariates.swapaxes(1, 2)
    parameters = gj.core.Parameters(
        beta=np.array([-1.0, -0.5, 0.5]),
        eigenvalues=nodes * np.array([0.7, -0.6, 0.5]),
        vectors=gj.core.centred_qr(random.uniform(-1, 1, (3, nodes))),
        family=FAMILIES[family],
    )
    model = gj.core.Model(gj.families.FAMILIES[family](), rank=3)
    outcome = gj.core.simulate(jax.random.key(0), model, parameters, covariates).outcome
    return gj.Network.from_adjacency(np.array(outcome), {"a": covariates[0], "b": covariates[1]})


def measure(step: Callable[[], Any]) -> tuple[Any, Cost]:
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher, started = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        result = step()
    finally:
        done.set()
        watcher.join()
    return result, (time.perf_counter() - started, max(*sizes, process.memory_info().rss))


def steps(fit: gj.Fit, path: Path) -> dict[str, Callable[[], Any]]:
    def render(name: str) -> None:
        np.ravel(getattr(fit.plot, name)())[0].figure.savefig(io.BytesIO(), format="png")
        plt.close("all")

    return {
        "summary": fit.summary,
        "idata": lambda: fit.idata,
        **{name: getattr(fit, name) for name in ("predict", "simulate", "goodness_of_fit")},
        "residuals": fit.residuals,
        "criteria": fit.criteria,
        **{f"plot.{name}": lambda name=name: render(name) for name in PLOTS},
        "save": lambda: fit.save(path),
        "load": lambda: gj.load(path),
    }


def run(nodes: int, family: str) -> dict[str, Cost]:
    plt.switch_backend("agg")
    network = simulate(nodes, family)
    fit, cost = measure(lambda: gj.fit("y ~ a + b", network, family=family, seed=0))
    with tempfile.TemporaryDirectory() as folder:
        after = steps(fit, Path(folder) / "fit.nc")
        return {"fit": cost} | {name: measure(step)[1] for name, step in after.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--family", choices=FAMILIES, default="bernoulli")
    options = parser.parse_args()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        costs = [pool.submit(run, nodes, options.family).result() for nodes in options.nodes]
    print("| Step |" + "".join(f" Seconds, n = {n:,} | Peak GB |" for n in options.nodes))
    print("|---|" + "---:|---:|" * len(costs))
    for name in costs[0]:
        cells = "".join(f" {cost[name][0]:.2f} | {cost[name][1] / 1e9:.2f} |" for cost in costs)
        print(f"| `{name}` |{cells}")


if __name__ == "__main__":
    main()
