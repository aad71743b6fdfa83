"""Layered models on real networks: held-out pairs, a forecast, and directed layers.

    python benchmarks/real_layers.py [heldout forecast directed] [--rank K] [--link probit]

Without --rank the dimension is inferred. The networks are downloaded on first use.
"""

import argparse
import sys
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from heldout import describe, gain
from report import markdown

import glnem_jax as gj
from glnem_jax.results.criteria import predictive_density

FORMULA = "sign ~ np.log1p(distance)"
SETTINGS = {"max_rank": 6, "warmup": 600, "draws": 500, "max_iterations": 1500, "seed": 0}
Rows = dict[str, dict[str, Any]]


def run(formula: str, network: gj.Network, **model: Any) -> tuple[gj.Fit, dict[str, Any]]:
    started = time.process_time()
    fit = gj.fit(formula, network, progress=False, **SETTINGS, **model)
    dimension = fit.draws.dimension
    print(fit.verdict, dimension.mean(1), file=sys.stderr, flush=True)
    return fit, {
        "Mode of K": np.bincount(dimension.ravel()).argmax(),
        "Converged (R-hat, ESS)": describe(fit),
        "CPU seconds": round(time.process_time() - started),
    }


def cold_war() -> pd.DataFrame:
    dyads = gj.datasets.load_coldwar().dyads
    return dyads.assign(sign=np.sign(dyads["relation"]).astype(float)).drop(columns="relation")


def heldout(model: dict[str, Any]) -> Rows:
    """Hide a fifth of the Cold War's outcomes, and score them."""
    dyads = cold_war()
    held = dyads.sample(frac=0.2, random_state=0).sort_index()
    dyads.loc[held.index, "sign"] = np.nan

    def score(network: gj.Network, rows: pd.DataFrame, **changes: Any) -> tuple[pd.Series, dict]:
        fit, facts = run(FORMULA, network, **model | changes)
        return pd.Series(predictive_density(fit, fit.design.new_pairs(rows)), rows.index), facts

    times, layers = (gj.Network.from_dyads(dyads, **{name: "time"}) for name in ("time", "layer"))
    years = [
        score(times.select_layers(year), rows.drop(columns="time"))
        for year, rows in held.groupby("time")
    ]
    densities, facts = zip(*years, strict=True)
    separate, facts = pd.concat(densities).sort_index(), pd.DataFrame(facts)
    summary = {
        "Mode of K": "{} to {}".format(*facts["Mode of K"].agg(["min", "max"])),
        "Converged (R-hat, ESS)": f"{facts.iloc[:, 1].str.startswith('yes').sum()} of {len(facts)}",
        "CPU seconds": facts["CPU seconds"].sum(),
    }
    results = {
        "Each year alone": (separate, summary),
        "Multilayer": score(layers, held.rename(columns={"time": "layer"})),
        "Longitudinal": score(times, held),
    }
    return scored(results, separate)


def forecast(model: dict[str, Any]) -> Rows:
    """Forecast 1985 from the years before it."""
    dyads = cold_war()
    network = gj.Network.from_dyads(dyads, time="time")
    # Carrying 1980 forward needs probabilities: the rates at which categories followed each other.
    dyads["before"] = dyads.groupby(["source", "target"])["sign"].shift()
    early, late = dyads[dyads["time"] < 1985], dyads[dyads["time"] == 1985]
    moves = pd.crosstab(early["before"], early["sign"]) + 0.5
    rates = moves.div(moves.sum(axis=1), axis=0).stack()
    carried = np.log(rates[pd.MultiIndex.from_frame(late[["before", "sign"]])]).to_numpy()
    results = {"1980 carried forward": (carried, {})}
    for name, lags in {"Longitudinal": False, "With feedback and persistence": True}.items():
        past = network.select_layers(network.layers[:-1])
        fit, facts = run(FORMULA, past, feedback=lags, persistence=lags, **model)
        print(fit.summary().filter(regex="feedback|persistence", axis=0), file=sys.stderr)
        results[name] = fit.forecast(late)["log_density"].to_numpy(), facts
    return scored(results, carried)


def directed(model: dict[str, Any]) -> Rows:
    """Fit Lazega's three relations and the Dutch students' seven waves."""
    lazega, college = gj.datasets.load_lazega("all"), gj.datasets.load_dutchcollege()
    options = {"rank": model["rank"], "link": model["family"].link.name}
    formulas = "tie ~ match(office) + match(practice)", "rating ~ match(male) + match(program)"
    return {
        "Lazega": run(formulas[0], lazega, family="bernoulli", **options)[1],
        "Dutch college": run(formulas[1], college, family="ordinal", **options)[1],
    }


def scored(results: dict[str, tuple[Any, dict]], reference: Any) -> Rows:
    return {
        name: {
            "Log density": f"{density.sum():,.0f}",
            "Gain (SE)": "" if density is reference else gain(*np.array([density, reference])),
            **{key: str(value) for key, value in facts.items()},
        }
        for name, (density, facts) in results.items()
    }


def main() -> None:
    parts = {part.__name__: part for part in (heldout, forecast, directed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--link", choices=gj.families.Ordinal.links, default="logit")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gj.FitWarning)  # The tables report convergence.
    family = gj.families.Ordinal(options.link, levels=(-1, 0, 1))
    for name in options.parts or parts:
        rows = parts[name]({"family": family, "rank": options.rank, "node_effects": False})
        print(markdown(pd.DataFrame(rows).T, name.title()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
