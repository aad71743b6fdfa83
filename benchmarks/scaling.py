"""Cost by family and size, beside the bare elementwise pass over the pairs.

    python benchmarks/scaling.py [--families NAME ...] [--nodes N ...] [--device gpu]

By default the Bernoulli family runs at four sizes, and the others at the smaller two.
Each fit runs in its own process, with one chain on each of two cores.
"""

import argparse
import multiprocessing
import sys
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from cases import DESIGNS, family_of, simulated
from device import add_device_option, use_device
from report import hardware, markdown, peak_megabytes

import glnem_jax as gj
from glnem_jax.inference.convergence import bulk_ess, identified
from glnem_jax.inference.programs import CPU_OPTIONS

CHAINS = 2
SIZES = (50, 200, 1000, 2000)


def floor_seconds(name: str, outcome: np.ndarray) -> float:
    """Time the derivative of each pair's log density in eta, given eta, and nothing else."""
    family, values = family_of(name), DESIGNS[name].values
    repeats = max(10, 10**7 // len(outcome))

    def passes(y: jax.Array) -> jax.Array:
        score = jax.grad(lambda eta: family.kernel(y, eta, values).sum())
        return jax.lax.fori_loop(0, repeats, lambda _, eta: 1e-6 * score(eta), jnp.ones_like(y))

    options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    run, y = jax.jit(passes, compiler_options=options), jnp.asarray(outcome)
    return min(timeit.repeat(lambda: run(y).block_until_ready(), number=1, repeat=3)) / repeats


def measure(name: str, nodes: int) -> dict[str, object]:
    warnings.simplefilter("ignore")  # These runs are short on purpose.
    table = simulated(name, nodes)
    warmup, draws = (1000, 2000) if nodes <= 200 else (150, 100)
    fit = gj.fit(
        "y ~ x1 + x2 + x3 + x4",
        gj.Network.from_dyads(table),
        family=family_of(name),
        max_rank=8,
        chains=CHAINS,
        warmup=warmup,
        draws=draws,
        target_ess=None,
        seed=1,
        progress=False,
    )
    quantities = identified(fit.draws)
    del quantities["log_likelihood"]
    seconds, megabytes = fit.timings["draws"], peak_megabytes()
    return {
        "Nodes": f"{nodes:,}",
        "Floor (µs)": 1e6 * floor_seconds(name, table["y"].to_numpy()),
        "Gradient (µs)": 1e6 * seconds * CHAINS / fit.draws.statistics["n_steps"].sum(),
        "Effective draw (ms)": 1e3 * seconds / np.median([*map(bulk_ess, quantities.values())]),
        "Peak memory (MB)": megabytes,
        "Mode of K": int(fit.dimension_probabilities().idxmax()),
        "Float": 64 if fit.run.double else 32,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--families", nargs="+", choices=DESIGNS)
    parser.add_argument("--nodes", nargs="+", type=int)
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    names, rows, spawn = [], [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name in arguments.families or DESIGNS:
            for nodes in arguments.nodes or (SIZES if name == "bernoulli" else SIZES[:2]):
                names.append(name)
                rows.append(pool.submit(measure, name, nodes).result())
                print(name, rows[-1], file=sys.stderr, flush=True)
    print(hardware(), markdown(pd.DataFrame(rows, names), "Family"), sep="\n\n")


if __name__ == "__main__":
    main()
