"""Held-out log predictive density of three real networks, with and without the latent term.

    python benchmarks/heldout.py [--networks trees banana] [--folds 5]

The networks are downloaded on first use; see `glnem_jax.datasets`.
"""

import argparse
import warnings

import glnem_jax as gj

CASES = {
    "banana": (
        lambda: gj.datasets.load_banana(unrounded=True),
        "trade ~ log_distance + log_gdp_sum + common_language + border + trade_agreement",
        "tweedie",
    ),
    "trees": (
        gj.datasets.load_trees,
        "shared_parasites ~ taxonomic + geographic + log_genetic",
        "negative_binomial",
    ),
    "protein": (gj.datasets.load_protein, "interaction ~ 1", "bernoulli"),
}


def score(name: str, folds: int, seed: int, **model: int) -> gj.selection.CrossValidation:
    load, formula, family = CASES[name]
    with warnings.catch_warnings():
        # The first fit only states the model, and the table reports the folds' convergence.
        warnings.simplefilter("ignore", gj.FitWarning)
        brief = {"warmup": 50, "draws": 4, "target_ess": None, "seed": seed, "progress": False}
        fit = gj.fit(formula, load(), family=family, missing="drop", **brief, **model)
        return gj.cross_validate(fit, folds=folds, warmup=1000, draws=1000, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Network | Family | Pairs | Rank 0 | Dimension inferred | Gain (SE) | Largest R-hat |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for name in options.networks:
        plain = score(name, options.folds, options.seed, rank=0)
        latent = score(name, options.folds, options.seed)
        gain, error = latent.gain_over(plain)
        r_hat = max(result.folds["r_hat"].max() for result in (plain, latent))
        print(
            f"| {name} | {CASES[name][2]} | {len(latent.pairs):,} | {plain.log_density:,.0f} "
            f"| {latent.log_density:,.0f} | {gain:,.0f} ({error:,.0f}) | {r_hat:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
