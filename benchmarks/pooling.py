"""What pooling gains for small groups, and what the model-based SVD gains in noise.

    python benchmarks/pooling.py [--replicates 5]

Errors are means over replicates, with standard errors. Rates are per CPU second of a whole fit,
with its warm-up but without compiling.
"""

import argparse
import functools
import time
import warnings
from collections import defaultdict

import jax
import numpy as np
import pandas as pd
from device import add_device_option, use_device
from report import hardware, markdown

import glnem_jax as gj
from glnem_jax.distributions import MatrixLangevin

RANK, COLUMNS, SIZES, SMALL = 2, 30, np.array([8, 8, 12, 12, 60, 60]), 12
SHAPE, NOISES, MISSING = (60, 40), (1.0, 2.0, 3.0), 0.3
OPTIONS = {"rank": RANK, "chains": 2, "warmup": 500, "target_ess": None, "progress": False}


class Timer:
    """Runs fits, and keeps the effective draws per CPU second of each model."""

    def __init__(self) -> None:
        self.rows = defaultdict(list)

    def fit(self, name: str, function, seed: int) -> gj.GroupFit:
        if name not in self.rows:
            function(**OPTIONS | {"warmup": 50, "draws": 4, "seed": 0})  # Compiles.
        started = time.process_time()
        fit = function(**OPTIONS, seed=seed)
        seconds = time.process_time() - started
        sizes = fit.summary()["ess"].drop("log_likelihood")
        rates = sizes.median() / seconds, sizes.min() / seconds
        self.rows[name].append((*rates, seconds, fit.verdict.largest_rhat))
        return fit

    def table(self) -> pd.DataFrame:
        rows = {k: [*np.median(x, 0)[:3], f"{np.max(x, 0)[3]:.3f}"] for k, x in self.rows.items()}
        columns = ["Median ESS/s", "Slowest ESS/s", "CPU (s)", "Largest R-hat"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns)


def truncated(matrix: np.ndarray) -> np.ndarray:
    """Return the truncated SVD, with any missing entries refilled from it until they settle."""
    fitted = np.zeros_like(matrix)
    for _ in range(200 if np.isnan(matrix).any() else 1):
        left, values, right = np.linalg.svd(np.where(np.isnan(matrix), fitted, matrix), False)
        fitted = left[:, :RANK] * values[:RANK] @ right[:RANK]
    return fitted


def plane_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean squared sine of the principal angles between two planes."""
    return 1 - np.square(np.linalg.qr(estimate)[0].T @ truth).sum() / RANK


def group_errors(seed: int, timer: Timer) -> dict[tuple[str, str], float]:
    random = np.random.default_rng(seed)
    law = MatrixLangevin(5 * COLUMNS * np.linalg.qr(random.normal(size=(COLUMNS, RANK)))[0])
    axes = np.array(jax.vmap(law.sample)(jax.random.split(jax.random.key(seed), len(SIZES))))
    matrices = [
        random.normal(size=(size, RANK)) * [3, 2] @ own.T + random.normal(size=(size, COLUMNS))
        for size, own in zip(SIZES, axes, strict=True)
    ]
    frame = pd.DataFrame(np.vstack(matrices)).assign(group=np.arange(len(SIZES)).repeat(SIZES))
    found = {"Sample axes": [np.linalg.svd(x - x.mean(0))[2][:RANK].T for x in matrices]}
    for pooling in ("none", "hierarchical", "complete"):
        name = f'`pooling="{pooling}"`'
        fit = timer.fit(
            name, functools.partial(gj.fit_groups, frame, "group", pooling=pooling), seed
        )
        found[name] = fit.axes().to_numpy().reshape(axes.shape)
    errors = {}
    for name, estimates in found.items():
        own = np.array([plane_error(*pair) for pair in zip(estimates, axes, strict=True)])
        errors[name, "Small groups"] = own[SIZES <= SMALL].mean()
        errors[name, "Large groups"] = own[SIZES > SMALL].mean()
    return errors


def matrix_errors(seed: int, timer: Timer) -> dict[tuple[str, str], float]:
    random, errors = np.random.default_rng(seed), {}
    signal = (
        random.normal(size=(SHAPE[0], RANK)) * [0.8, 0.6] @ random.normal(size=(RANK, SHAPE[1]))
    )
    for noise, share in [*((noise, 0.0) for noise in NOISES), (NOISES[1], MISSING)]:
        matrix = np.where(random.random(SHAPE) < share, np.nan, random.normal(signal, noise))
        fit = timer.fit("`fit_svd`", functools.partial(gj.fit_svd, matrix), seed)
        case = f"{noise:g}" + (f", with {share:.0%} missing" if share else "")
        for name, found in (
            ("Truncated SVD", truncated(matrix)),
            ("`fit_svd`", fit.signal().values),
        ):
            errors[case, name] = np.square(found - signal).sum() / np.square(signal).sum()
    return errors


def tabulate(replicates: list[dict[tuple[str, str], float]]) -> pd.DataFrame:
    rows = defaultdict(dict)
    for (row, column), values in pd.DataFrame(replicates).items():
        rows[row][column] = f"{values.mean():.3f} ± {values.sem():.3f}"
    return pd.DataFrame.from_dict(rows, "index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=5)
    add_device_option(parser)
    arguments = parser.parse_args()
    use_device(arguments.device)
    warnings.simplefilter("ignore", gj.FitWarning)  # The last table has the largest R-hat.
    timer, seeds = Timer(), range(arguments.replicates)
    print(hardware(), end="\n\n")
    print(markdown(tabulate([group_errors(seed, timer) for seed in seeds]), "Axes"), end="\n\n")
    print(markdown(tabulate([matrix_errors(seed, timer) for seed in seeds]), "Noise"), end="\n\n")
    print(markdown(timer.table(), "Model"))


if __name__ == "__main__":
    main()
