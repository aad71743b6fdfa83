"""From the digest of one fit to its entries in the table."""

from typing import Any

import jax
import numpy as np

from glnem_jax.inference.convergence import bulk_ess, identified, judge
from glnem_jax.inference.driver import MAX_ROUNDING
from glnem_jax.model.specification import Data, Model
from glnem_jax.studies.definitions import count_parameters, point_criteria
from glnem_jax.studies.fits import Digest, Task

Row = dict[str, Any]

_INTERVAL = 0.025, 0.975


def failure(message: str) -> Row:
    return {"status": "failed", "message": message}


def observed(model: Model, data: Data) -> np.ndarray:
    """Return a grid that marks one cell for each observed pair."""
    return np.asarray(model.structure.is_pair(data.outcome)) & ~np.isnan(data.outcome)


def score_fit(task: Task, digest: Digest) -> Row:
    """Return the chosen dimension, the errors, the coverage and the diagnostics."""
    draws, truth = digest.draws, task.truth
    if not _is_finite(digest):
        return failure("The draws are not finite.")
    dimension, verdict = np.ravel(draws.dimension), judge(draws, 0)
    lower, upper = np.quantile(draws.parameters.beta, _INTERVAL, axis=(0, 1))
    covered = np.asarray((lower <= truth.beta) & (truth.beta <= upper), float)
    row: Row = {"status": "ok", "message": "", "dimension": int(np.bincount(dimension).argmax())}
    if not np.max(draws.statistics["rounding_error"]) <= MAX_ROUNDING:
        row |= {"status": "imprecise", "message": "Rounding matters. Use precision='double'."}
    if task.rank is None:
        row["true_probability"] = float(np.mean(dimension == np.count_nonzero(truth.eigenvalues)))
    row |= {name: float(error) for name, error in digest.errors.items()}
    row |= {f"covered_{k}": float(value) for k, value in enumerate(covered)}
    parameters = [x for name, x in identified(draws).items() if name != "log_likelihood"]
    return row | {
        "coverage": float(covered.mean()) if len(covered) else np.nan,
        "r_hat": verdict.largest_rhat,
        "ess": verdict.smallest_ess,
        "parameter_ess": min(map(bulk_ess, parameters)),
        "divergences": int(np.sum(draws.statistics["diverging"])),
    }


def score_rank(model: Model, task: Task, digest: Digest) -> tuple[Row, dict[str, float]]:
    """Return `score_fit` of a fixed-rank fit to every pair, and its information criteria."""
    assert digest.densities is not None
    assert task.rank is not None
    seen = observed(model, task.data)
    predictive, variance, average, best = (
        np.sum(grid[seen], dtype=float) if _is_finite(digest) else np.nan
        for grid in digest.densities
    )
    count = count_parameters(model, seen.shape, len(task.truth.beta), int(task.rank))
    criteria = point_criteria(best, average, count, seen.sum())
    return score_fit(task, digest), criteria | {"waic": -2 * (predictive - variance)}


def score_fold(task: Task, digest: Digest) -> np.ndarray:
    """Return the log predictive densities of the held-out pairs."""
    assert digest.densities is not None
    held = np.asarray(digest.densities.predictive[task.held_out], float)
    return held if _is_finite(digest) else held * np.nan


def _is_finite(digest: Digest) -> bool:
    parts = jax.tree.leaves((digest.draws.parameters, digest.draws.log_likelihood))
    return all(np.isfinite(part).all() for part in parts)
