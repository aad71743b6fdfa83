"""Large networks: exact sampling in tiles, and the variational fit's speed and accuracy.

    python benchmarks/large.py DIRECTORY [exact] [memory] [compare] [coverage] [facebook] [scaling]

Each measurement runs in a fresh process with no compilation cache, and is kept in DIRECTORY, so
repeating the command resumes it. A fit's seconds run from the network in memory to the result.
"""

import argparse
import json
import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from device import add_device_option, use_device
from large_cases import Case, auc, edge_list, published, real, spectral_scores
from report import hardware, markdown, peak_megabytes

import glnem_jax as gj

CASES: dict[str, Callable[[int], Case]] = {
    "polblogs": lambda seed: real(gj.datasets.load_polblogs(), seed),
    "published": published,
    "published-sparse": lambda seed: published(seed, degree=20),
    "normal-sparse": lambda seed: published(seed, degree=20, normal=True),
    "facebook_pages": lambda seed: real(gj.datasets.load_facebook_pages(), seed),
    **{f"edges-{n}": lambda seed, n=n: edge_list(seed, n) for n in (1000, 5000, 10**4, 10**5)},
}
REPLICATES = 20
PATIENCE = 740  # Seconds.


def fit_case(case: Case, **options) -> gj.Fit:
    link = "logit" if case.held_out is not None else "cloglog"
    settings = {"family": "bernoulli", "link": link, "node_effects": case.node_effects, "seed": 0}
    return gj.fit(case.formula, case.network, progress=False, **settings | options)


def coefficients(fit: gj.Fit) -> pd.DataFrame:
    return fit.summary().iloc[: len(fit.design.terms)]


def whole_fit(name: str, method: str) -> dict:
    case, started = CASES[name](0), time.perf_counter()
    shorter = {"chains": 2, "target_ess": None} if (name, method) == ("polblogs", "mcmc") else {}
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE if shorter else 0)
    fit = fit_case(case, method=method, **shorter)
    signal.alarm(0)
    found = {"seconds": time.perf_counter() - started, "megabytes": peak_megabytes()}
    found |= {"dimension": int(fit.dimension_probabilities().idxmax())}
    found |= {"converged": bool(fit.verdict.converged), "edges": len(case.network.dyads)}
    if case.held_out is not None:
        y = case.held_out["y"].to_numpy()
        found["auc"] = auc(fit.predict(case.held_out)["mean"].to_numpy(), y)
        if case.beta is None:
            found["spectral"] = auc(spectral_scores(case, found["dimension"]), y)
    return found | coefficients(fit)[["mean", "sd"]].to_dict("list")


def short_chains(name: str, way: str) -> dict:
    """Time the gradients of one short chain."""
    case, devices = CASES[name](0), jax.local_devices() if way == "tiles" else None
    lengths = {"chains": 1, "warmup": 50, "draws": 20, "target_ess": None}
    fit = fit_case(case, link="logit", devices=devices, **lengths)
    gradient = fit.timings["draws"] / fit.draws.statistics["n_steps"].sum()
    return {
        "Gradient (ms)": 1e3 * gradient,
        "For each pair (ns)": 1e9 * gradient / case.network.n_pairs,
        "Peak memory (MB)": peak_megabytes(),
    }


def fullest_run(name: str) -> dict:
    """Hold nearly the most draws that a default fit can. Short paths save time, not memory."""
    lengths = {"warmup": 50, "max_iterations": 610, "sampler": gj.Sampler(max_steps=4)}
    fit = fit_case(CASES[name](0), link="logit", **lengths)
    str(fit)
    return {"Draws": fit.draws.log_likelihood.size, "Peak memory (MB)": peak_megabytes()}


def replicated(name: str) -> dict:
    covered, errors, deviations, dimensions = [], [], [], []
    for seed in range(1, REPLICATES + 1):
        case = CASES[name](seed)
        table = coefficients(fit := fit_case(case, method="variational", seed=seed))
        covered.append((table["lower"] < case.beta) & (case.beta < table["upper"]))
        errors.append(table["mean"].iloc[0] - case.beta[0])
        deviations.append(table["sd"].iloc[0])
        dimensions.append(fit.dimension_probabilities().idxmax())
    covered = 100 * np.array(covered)
    return {
        "Coverage (%)": covered.mean(),
        "Slopes (%)": covered[:, 1:].mean(),
        "Intercept (%)": covered[:, 0].mean(),
        "Intercept's mean error": np.mean(errors),
        "Its reported sd": np.mean(deviations),
        "Correct dimension (%)": 100 * np.mean(np.equal(dimensions, 3)),
    }


def exact(measure: Callable) -> pd.DataFrame:
    ways = ("edges-1000", "grid"), ("edges-1000", "tiles"), ("edges-5000", "tiles")
    return pd.DataFrame({", ".join(way): measure(short_chains, *way) for way in ways}).T


def compare(measure: Callable) -> pd.DataFrame:
    rows = {}
    for name in ("published", "published-sparse", "polblogs"):
        mcmc, ours = (measure(whole_fit, name, method) for method in ("mcmc", "variational"))
        gaps = np.abs(np.subtract(ours["mean"], mcmc["mean"])) / mcmc["sd"]
        rows[name] = {
            "MCMC (s)": mcmc["seconds"],
            "MCMC converged": mcmc["converged"],
            "Variational (s)": ours["seconds"],
            "Ratio": mcmc["seconds"] / ours["seconds"],
            "K: MCMC": mcmc["dimension"],
            "K: variational": ours["dimension"],
            "AUC: MCMC": f"{mcmc['auc']:.4f}",
            "AUC: variational": f"{ours['auc']:.4f}",
            "Intercept's gap (sd)": gaps[0],
            "Largest slope's gap (sd)": max(gaps[1:], default=np.nan),
        }
    return pd.DataFrame.from_dict(rows, "index")


def coverage(measure: Callable) -> pd.DataFrame:
    names = "published", "published-sparse", "normal-sparse", "edges-1000"
    return pd.DataFrame({name: measure(replicated, name) for name in names}).T


def approximate_only(*names: str) -> Callable[[Callable], pd.DataFrame]:
    def table(measure: Callable) -> pd.DataFrame:
        rows = {name: measure(whole_fit, name, "variational") for name in names}
        return pd.DataFrame.from_dict(rows, "index").drop(columns=["mean", "sd"])

    return table


TABLES = {
    "exact": exact,
    "memory": lambda measure: pd.DataFrame({"edges-5000": measure(fullest_run, "edges-5000")}).T,
    "compare": compare,
    "coverage": coverage,
    "facebook": approximate_only("facebook_pages"),
    "scaling": approximate_only("edges-10000", "edges-100000"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(TABLES)}")
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    arguments.directory.mkdir(parents=True, exist_ok=True)

    def measure(function: Callable[..., dict], *names: str) -> dict:
        path = arguments.directory / f"{'_'.join([function.__name__, *names])}.json"
        if not path.exists():
            spawn = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, spawn, warnings.simplefilter, ("ignore",)) as worker:
                path.write_text(json.dumps(worker.submit(function, *names).result()))
        return json.loads(path.read_text())

    print(hardware())
    for name in arguments.tables or TABLES:
        print(f"\n{markdown(TABLES[name](measure), 'Case')}", flush=True)


if __name__ == "__main__":
    main()
