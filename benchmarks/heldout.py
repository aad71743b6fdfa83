"""Held-out log predictive density of six real networks, with and without the latent term.

    python benchmarks/heldout.py [--networks trees lazega] [--seed 0]

A random fifth of the pairs is hidden from two default fits, one of them at rank 0. The networks
are downloaded on first use; see `glnem_jax.datasets`.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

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


def score(name: str, seed: int, **model: int) -> tuple[gj.Fit, np.ndarray]:
    """Return a fit to the other pairs, and each held-out pair's log predictive density."""
    (_, formula, family), (network, held) = CASES[name], split(name, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)  # The table reports convergence.
        fit = gj.fit(formula, network, family=family, seed=seed, progress=False, **model)
    return fit, predictive_density(fit, fit.design.new_pairs(held))


def describe(fit: gj.Fit) -> str:
    verdict = fit.verdict
    return (
        f"{'yes' if verdict.converged else 'no'} ({verdict.largest_rhat:.3f}, "
        f"{verdict.smallest_ess:,.0f}, {sum(fit.timings.values()):,.0f} s)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| Network | Family | Held-out pairs | Rank 0 | Dimension inferred | Gain (SE) | Mode of K "
        "| Rank 0 converged (R-hat, ESS, time) | Inferred converged |"
    )
    print("|---|---|---:|---:|---:|---:|---:|---|---|", flush=True)
    for name in options.networks:
        plain, without = score(name, options.seed, rank=0)
        latent, density = score(name, options.seed)
        gain, error = total_with_error(density - without)
        print(
            f"| {name} | {CASES[name][2]} | {len(density):,} | {without.sum():,.0f} "
            f"| {density.sum():,.0f} | {gain:,.0f} ({error:,.0f}) "
            f"| {latent.dimension_probabilities().idxmax()} "
            f"| {describe(plain)} | {describe(latent)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
