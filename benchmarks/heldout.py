"""Held-out log predictive density of six real networks, with and without the latent term.

    python benchmarks/heldout.py [--networks trees lazega] [--seed 0]

A random fifth of the pairs is hidden from three fits: the plain regression, rank 0 with node
effects, and the default. The networks are downloaded on first use; see `glnem_jax.datasets`.
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from report import markdown

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.results.criteria import predictive_density, total_with_error

CASES = {
    "pollinators": (gj.datasets.load_pollinators, "visits ~ 1", "poisson"),
    "pollinators_nb": (gj.datasets.load_pollinators, "visits ~ 1", "negative_binomial"),
    "lazega": (
        gj.datasets.load_lazega,
        "tie ~ match(office) + match(practice) + sender(seniority) + receiver(seniority)",
        "bernoulli",
    ),
    "ir90s": (
        gj.datasets.load_ir90s,
        "exports ~ log(distance) + sender(log(gdp)) + receiver(log(gdp)) + shared_igos",
        "tweedie",
    ),
    "trees": (
        gj.datasets.load_trees,
        "shared_parasites ~ taxonomic + geographic + log_genetic",
        "negative_binomial",
    ),
    "protein": (gj.datasets.load_protein, "interaction ~ 1", "bernoulli"),
    "banana": (
        lambda: gj.datasets.load_banana(unrounded=True),
        "trade ~ log_distance + log_gdp_sum + common_language + border + trade_agreement",
        "tweedie",
    ),
}


def split(name: str, seed: int) -> tuple[gj.Network, pd.DataFrame]:
    """Return the network with a fifth of its outcomes hidden, and the rows that had them."""
    load, formula, _ = CASES[name]
    network = load()
    design = build_design(formula, network, missing="drop")
    pairs, labels, outcome = design.pairs, network.labels, design.outcome_name
    table = pd.DataFrame({"source": labels[pairs.source], "target": labels[pairs.target]})
    table = table.merge(network.dyads, "left").assign(**{outcome: pairs.outcome})
    held = table.dropna(subset=outcome).sample(frac=0.2, random_state=seed).sort_index()
    table.loc[held.index, outcome] = np.nan
    kind = {"directed": network.directed, "bipartite": network.bipartite}
    return gj.Network.from_dyads(table, nodes=network.nodes, **kind), held


def score(name: str, seed: int, **model: Any) -> tuple[gj.Fit, np.ndarray]:
    """Return a fit to the other pairs, and each held-out pair's log predictive density."""
    (_, formula, family), (network, held) = CASES[name], split(name, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)  # The table reports convergence.
        fit = gj.fit(formula, network, family=family, seed=seed, progress=False, **model)
    return fit, predictive_density(fit, fit.design.new_pairs(held))


def describe(fit: gj.Fit) -> str:
    verdict = fit.verdict
    answer = "yes" if verdict.converged else "no"
    return f"{answer} ({verdict.largest_rhat:.3f}, {verdict.smallest_ess:,.0f})"


def gain(density: np.ndarray, other: np.ndarray) -> str:
    return "{:,.0f} ({:,.0f})".format(*total_with_error(density - other))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = {}
    for name in options.networks:
        plain, bare = score(name, options.seed, rank=0, node_effects=False)
        additive, without = score(name, options.seed, rank=0)
        latent, density = score(name, options.seed)
        rows[name] = {
            "Hidden pairs": f"{len(density):,}",
            "Plain regression": f"{bare.sum():,.0f}",
            "Node effects": f"{without.sum():,.0f}",
            "Default": f"{density.sum():,.0f}",
            "Gain over plain (SE)": gain(density, bare),
            "Gain over node effects (SE)": gain(density, without),
            "Mode of K": latent.dimension_probabilities().idxmax(),
            "Converged (R-hat, ESS)": describe(latent),
            "Others converged": plain.verdict.converged and additive.verdict.converged,
        }
        print(name, rows[name], file=sys.stderr, flush=True)
    print(markdown(pd.DataFrame(rows).T, "Network"))


if __name__ == "__main__":
    main()
