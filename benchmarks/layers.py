"""Effective draws per second of each model with layers, on simulated data and one core.

    taskset -c 0 python benchmarks/layers.py [CASE ...]

The multilayer cases also run under NumPyro's NUTS.
"""

import argparse

import arviz as az
import jax
import numpy as np
import numpyro_multilayer
import pandas as pd
from device import add_device_option, use_device
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.convergence import identified
from glnem_jax.inference.driver import drive, new_run
from glnem_jax.inference.run import select
from glnem_jax.inference.settings import Plan

NODES, RANK = 60, 2
SIZES = (15, 20, 30, 45, NODES)
CASES = {
    "multilayer": core.Multilayer(),
    "multilayer-150": core.Multilayer(),
    "longitudinal": core.Longitudinal(),
    "feedback": core.Longitudinal(feedback=True, persistence=True),
    "groups": core.Groups(SIZES),
    "one-matrix": core.Groups(SIZES[-1:], "none"),
}


def simulated(hierarchy, nodes: int) -> tuple[core.Model, core.Data]:
    """Return five layers (or one matrix) with concentrations of 5 n and eigenvalues near n."""
    prior, random = gj.Prior(autoscale=False), np.random.default_rng(2027)
    parts = {"family": gj.families.Bernoulli()}
    template, values = np.zeros((len(SIZES), nodes, nodes)), {}
    beta = np.r_[np.full(len(SIZES), -1.0), [0.7] * hierarchy.persistence]
    if isinstance(hierarchy, core.Groups):
        sizes = np.array(hierarchy.sizes)
        family, structure = core.GroupedGaussian(groups=len(sizes)), core.Rectangular(nodes)
        parts = {"family": family, "structure": structure, "intercept": False}
        template = np.where((np.arange(nodes) < sizes[:, None])[..., None], template[0], np.nan)
        beta, values = np.zeros(0), {"sigma": np.full(len(sizes), 2.0)}
    model = core.Model(rank=RANK, prior=prior, hierarchy=hierarchy, **parts)
    sides = len(model.structure.sides((nodes, nodes)))
    mean = model.structure.orthonormalise(random.normal(size=(RANK, sides * nodes)))
    concentration = np.tile([0.0, 5.0 * nodes][-sides:], (RANK, 1))
    layers = core.LayerParameters(np.ones(RANK), concentration, mean, feedback=5.0)
    eigenvalues = nodes * np.array([1, -0.7]) * random.normal(1, 0.15, (len(template), RANK))
    truth = core.Parameters(beta, eigenvalues, mean[None], values, layers=layers)
    data, _ = jax.jit(core.simulate_layers)(jax.random.key(0), model, core.Data(template), truth)
    return model, core.Data(np.array(data.outcome, float))


def rates(draws: core.Draws, seconds: float) -> dict[str, float]:
    quantities = identified(draws)
    sizes = [float(az.ess(x)) for k, x in quantities.items() if np.ptp(x) and k != "log_likelihood"]
    return {"Median ESS/s": np.median(sizes) / seconds, "Slowest ESS/s": min(sizes) / seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    rows, plan = {}, Plan(chains=1, draws=4000, target_ess=None)
    for name in arguments.cases or CASES:
        model, data = simulated(CASES[name], 150 if name.endswith("150") else NODES)
        posterior = core.condition(model, data)
        run = new_run(posterior, plan)
        drive(run, posterior, plan)
        costs = {"Compile (s)": run.timings["compile"], "Warm-up (s)": run.timings["warmup"]}
        rows[name] = ours = rates(run.draws(), run.timings["draws"]) | costs
        if name.startswith("multilayer"):
            start = select(run.draws().parameters, (0, -1))
            baseline = rates(*numpyro_multilayer.sample(data.outcome, start, 1000, 2000))
            rows[f"{name}, NumPyro"] = baseline
            rows[f"{name}, ratio"] = {key: ours[key] / rate for key, rate in baseline.items()}
    print(hardware(), markdown(pd.DataFrame(rows).T, "Model"), sep="\n\n")


if __name__ == "__main__":
    main()
