"""A study's tidy table, and its summary."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from glnem_jax.studies.design import Design
from glnem_jax.studies.scoring import Row

_ERRORS = ["beta_error", "eigenvalue_error", "vector_error", "latent_error"]
_KEYS = ["replicate", "method", "status"]
_COUNTS = dict.fromkeys(["true_dimension", "dimension", "divergences"], "Int64")
_ESTIMATES = ["true_dimension", "dimension", "true_probability", *_ERRORS, "coverage"]
_CHECKS = ["r_hat", "ess", "parameter_ess", "divergences", "seconds", "cpu_seconds"]


def check_labels(design: Design) -> None:
    taken = {"design", *_KEYS, *_ESTIMATES, *_CHECKS, "message"}
    for label in design.labels:
        if label in taken or str(label).startswith("covered_"):
            raise ValueError(f"The label {label!r} of {design.name!r} is a column of the table.")


def tabulate(
    rows: Mapping[str, list[Row]],
    labels: Mapping[str, Mapping[str, Any]],
    methods: Sequence[str],
    terms: int = 0,
) -> pd.DataFrame:
    """Return the rows of each design, by replicate and then in the order of `methods`.

    There are columns for the coverage of at least `terms` coefficients.
    """
    records = []
    for name, own in rows.items():
        wanted = [row for row in own if row["method"] in methods]
        wanted.sort(key=lambda row: (row["replicate"], methods.index(row["method"])))
        records += [{"design": name, **labels.get(name, {}), **row} for row in wanted]
    named = dict.fromkeys(label for own in labels.values() for label in own)
    while any(f"covered_{terms}" in record for record in records):
        terms += 1
    measures = [*_ESTIMATES, *(f"covered_{k}" for k in range(terms)), *_CHECKS]
    table = pd.DataFrame(records, columns=["design", *named, *_KEYS, *measures, "message"])
    return table.astype(dict.fromkeys(measures, float)).astype(_COUNTS)


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each design and method of a study's table.

    `correct` is the share of replicates that chose the true dimension, with a failure counted as
    wrong. The errors and `coverage` are means, `r_hat` and `ess` are medians, and the seconds
    are totals, all over the replicates that did not fail.
    """
    marked = table.assign(
        failed=table["status"] == "failed",
        correct=(table["dimension"] == table["true_dimension"]).fillna(False).astype(bool),
    )
    rules = {"failed": "sum", "correct": "mean"} | dict.fromkeys([*_ERRORS, "coverage"], "mean")
    rules |= {"r_hat": "median", "ess": "median", "seconds": "sum", "cpu_seconds": "sum"}
    groups = marked.groupby(["design", "method"], sort=False)
    return pd.concat([groups.size().rename("replicates"), groups.agg(rules)], axis=1)
