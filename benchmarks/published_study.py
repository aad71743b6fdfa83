"""Loyal and Chen's simulation study. Repeat the command to resume it.

    python benchmarks/published_study.py DIRECTORY [--full] [--scheduler ADDRESS]

By default the SS-IBP runs on all 15 cells, and the other methods on fewer replicates of each
family's smallest network. --full runs every method on every replicate of every cell.
"""

import argparse
import contextlib
from pathlib import Path

import pandas as pd
from device import add_device_option, use_device
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax.studies import METHODS, PUBLISHED_SIZES, RankScan, published_design, summarise

LENGTHS = {"chains": 2, "warmup": 300, "draws": 300}
SCAN = RankScan(chains=1, warmup=200, draws=200)


def recovery_table(table: pd.DataFrame) -> pd.DataFrame:
    summary, groups = summarise(table).droplevel("method"), table.groupby("design", sort=False)
    columns = {
        "Not ok": groups["status"].agg(lambda status: (status != "ok").sum()),
        "Correct (%)": 100 * summary["correct"],
        "Mean P(K = 3)": groups["true_probability"].mean(),
        "β": summary["beta_error"],
        "λ": summary["eigenvalue_error"],
        "U": summary["vector_error"],
        "Latent term": summary["latent_error"],
        "Coverage (%)": 100 * summary["coverage"],
        "Intercept's coverage (%)": 100 * groups["covered_0"].mean(),
        "Median R-hat": summary["r_hat"],
        "Median ESS": summary["ess"],
        "CPU seconds": summary["cpu_seconds"],
    }
    return pd.DataFrame(columns)


def by_method(table: pd.DataFrame, column: str) -> pd.DataFrame:
    return summarise(table)[column].unstack().loc[table["design"].unique(), list(METHODS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="for finished batches and study.csv")
    parser.add_argument("--families", nargs="+", choices=PUBLISHED_SIZES, default=PUBLISHED_SIZES)
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--compared", type=int, default=10, help="replicates of the other methods")
    parser.add_argument("--full", action="store_true", help="every method everywhere")
    parser.add_argument("--threads", type=int, help="fits at once on a CPU; by default one a core")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    cells = [(name, nodes) for name in arguments.families for nodes in PUBLISHED_SIZES[name]]
    smallest = [(name, PUBLISHED_SIZES[name][0]) for name in arguments.families]
    compared = (cells, arguments.replicates) if arguments.full else (smallest, arguments.compared)

    with contextlib.ExitStack() as stack:
        options = {"directory": arguments.directory, "threads": arguments.threads, "scan": SCAN}
        if arguments.scheduler:
            from distributed import Client

            options["client"] = stack.enter_context(Client(arguments.scheduler))

        def run(cells: list[tuple[str, int]], replicates: int, methods: tuple) -> pd.DataFrame:
            designs = [published_design(*cell) for cell in cells]
            return gj.study(designs, replicates, methods=methods, **LENGTHS, **options)

        ssibp, every = run(cells, arguments.replicates, METHODS[:1]), run(*compared, METHODS)
    whole = pd.concat([ssibp, every]).drop_duplicates(["design", "replicate", "method"])
    whole.to_csv(arguments.directory / "study.csv", index=False)
    print(
        hardware(),
        f"The SS-IBP on {arguments.replicates} replicates:",
        markdown(recovery_table(ssibp), "Cell"),
        f"Correct dimensions (%) on {compared[1]} replicates:",
        markdown(100 * by_method(every, "correct"), "Cell"),
        "Total CPU seconds, without compiling:",
        markdown(by_method(every, "cpu_seconds"), "Cell"),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
