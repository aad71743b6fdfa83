"""Measuring and printing, shared by the benchmarks."""

import os
import platform
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd


def peak_megabytes() -> float:
    """Return this process's peak memory. Unlike `ru_maxrss`, it does not inherit the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def hardware() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor[0]}; {jax.default_backend()} backend; "
        f"Python {platform.python_version()}; JAX {jax.__version__}"
    )


def markdown(table: pd.DataFrame, label: str) -> str:
    """Return a Markdown table, with numbers to three significant figures."""

    def show(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{float(f'{value:.3g}'):,g}"

    rows = [[label, *table.columns], ["---", *["---:"] * table.shape[1]]]
    rows += [[str(name), *map(show, values)] for name, *values in table.itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
