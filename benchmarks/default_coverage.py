"""The default model on the smallest network of each of Loyal and Chen's designs.

python benchmarks/default_coverage.py DIRECTORY [--replicates 100]
"""

import argparse
import dataclasses
from pathlib import Path

import pandas as pd
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax.studies import PUBLISHED_SIZES, Design, published_design, summarise

LENGTHS = {"chains": 2, "warmup": 400, "draws": 400}


def with_defaults(family: str) -> Design:
    design = published_design(family, PUBLISHED_SIZES[family][0])
    model = gj.core.Model(design.model.family, node_effects=True)
    return dataclasses.replace(design, model=model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="for finished batches")
    parser.add_argument("--families", nargs="+", choices=PUBLISHED_SIZES, default=PUBLISHED_SIZES)
    parser.add_argument("--replicates", type=int, default=100)
    arguments = parser.parse_args()
    designs = [with_defaults(family) for family in arguments.families]
    table = gj.study(designs, arguments.replicates, directory=arguments.directory, **LENGTHS)
    groups = table.groupby("design", sort=False)
    slopes = 100 * groups[[f"covered_{k}" for k in range(1, 5)]].mean()
    columns = {
        "Not ok": groups["status"].agg(lambda status: (status != "ok").sum()),
        "Correct K (%)": 100 * summarise(table).droplevel("method")["correct"],
        "Intercept covered (%)": 100 * groups["covered_0"].mean(),
        "Worst slope covered (%)": slopes.min(axis=1),
        "Error of β": groups["beta_error"].mean(),
        "Median ESS": groups["ess"].median(),
    }
    print(hardware(), markdown(pd.DataFrame(columns), "Cell"), sep="\n\n")


if __name__ == "__main__":
    main()
