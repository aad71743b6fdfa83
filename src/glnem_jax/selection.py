"""Choosing among models by refitting: cross-validation over pairs, and a table of fixed ranks."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glnem_jax.inference.convergence import Verdict
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import check_count
from glnem_jax.modelling import build_model
from glnem_jax.refits import Job, Result, refit_all
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.criteria import total_with_error
from glnem_jax.results.fit import Fit
from glnem_jax.results.goodness import describe_pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CRITERIA = ["aic", "bic", "dic", "waic"]
_MAX_ITERATIONS = 2000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """How well a model predicts pairs that it was not fitted to. See `cross_validate`.

    Attributes
    ----------
    log_density, standard_error
        The held-out log predictive density summed over the pairs (higher is better), and its
        standard error.
    pairs
        One row for each observed pair: `source`, `target`, any `layer` or `time`, `observed`,
        `fold` and `log_density`.
    folds
        One row for each fold: its `pairs` and `log_density`, and its fit's largest `r_hat`,
        smallest `ess`, and whether it `converged`.
    """

    log_density: float
    standard_error: float
    pairs: pd.DataFrame
    folds: pd.DataFrame

    def gain_over(self, other: CrossValidation) -> tuple[float, float]:
        """Return the gain in log density over another model, and its standard error.

        The error is of the pair-by-pair differences, and is far smaller than either model's own.
        """
        mine, theirs = (each.pairs.drop(columns="log_density") for each in (self, other))
        if not mine.equals(theirs):
            raise ValueError(
                "These cross-validations have different pairs, outcomes or folds. Fit both models "
                "to the same pairs, and give cross_validate the same folds and seed."
            )
        return total_with_error((self.pairs["log_density"] - other.pairs["log_density"]).to_numpy())

    def __repr__(self) -> str:
        return (
            f"Held-out log predictive density of {len(self.pairs):,} pairs: "
            f"{self.log_density:,.1f} (standard error {self.standard_error:,.1f})\n"
            f"{self.folds.round(3)}"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RankComparison:
    """Every criterion at every fixed rank. See `compare_ranks`.

    Attributes
    ----------
    table
        One row for each rank: the SS-IBP's `probability`; `aic`, `bic`, `dic` and `waic` (lower
        is better); the held-out log density `cv` (higher is better) and its error `cv_se`; the
        largest `r_hat` of the fit to every pair and whether it `converged`; and `cv_r_hat`, the
        largest of any fold. Columns that were not computed are left out.
    """

    table: pd.DataFrame

    @property
    def choices(self) -> pd.Series:
        """The rank that each method picks. `cv_1se` is the lowest within one error of the best."""
        table, picks = self.table, {}
        if "probability" in table:
            picks["probability"] = table["probability"].idxmax()
        picks |= {name: table[name].idxmin() for name in CRITERIA}
        if "cv" in table:
            picks["cv"] = best = table["cv"].idxmax()
            picks["cv_1se"] = (table["cv"] >= table["cv"][best] - table["cv_se"][best]).idxmax()
        return pd.Series(picks, name="rank")

    def plot(self, *, ax: Sequence[Axes] | None = None) -> np.ndarray:
        """Draw P(K), the criteria and cross-validation against the rank; return their axes."""
        from glnem_jax.results.plots.comparison import rank_comparison

        return rank_comparison(self.table, self.choices, ax)

    def _rounded(self) -> pd.DataFrame:
        return self.table.round(3).round(dict.fromkeys([*CRITERIA, "cv", "cv_se"], 1))

    def _picks(self) -> str:
        return "Chosen rank: " + ", ".join(f"{name} {k}" for name, k in self.choices.items())

    def __repr__(self) -> str:
        return f"{self._rounded().to_string()}\n{self._picks()}"

    def _repr_html_(self) -> str:
        return f"<div>{self._rounded().to_html()}<p>{self._picks()}</p></div>"


def cross_validate(
    fit: Fit,
    *,
    folds: int = 5,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_iterations: int = _MAX_ITERATIONS,
    seed: int = 0,
    client: Any = None,
    progress: bool = True,
) -> CrossValidation:
    """Score a fit's model on held-out pairs, by K-fold cross-validation.

    The observed pairs are dealt at random into folds. Each fold is scored by a fresh fit in which
    its outcomes are unobserved: a pair gets the log of its density averaged over that fit's draws.

    With layers or times, each pair in each of them is dealt on its own. A model with feedback or
    persistence cannot hide outcomes, so score it with `Fit.forecast` instead.

    Parameters
    ----------
    fit
        Supplies the data, the model and the sampler's settings. Its draws are not used.
    folds
        The number of folds.
    chains, warmup, draws
        For each refit, as in `glnem_jax.fit`. The defaults are those of `fit`.
    max_iterations
        The most iterations a refit's chain may take in pursuit of convergence.
    seed
        Decides the folds and the draws. Models of the same pairs get the same folds.
    client
        A ``dask.distributed.Client``, whose workers then run the refits.
    progress
        Whether to show a progress bar.

    Examples
    --------
    >>> gj.cross_validate(fit).gain_over(gj.cross_validate(plain))  # doctest: +SKIP
    """
    fit = _refittable(fit, "cross_validate")
    plan = _plan(fit, chains, warmup, draws, max_iterations, seed)
    fold = _deal(fit, folds, seed)
    jobs = [Job(fit.model, fold == k) for k in range(folds)]
    result = _gather(fit, fold, refit_all(fit.design, jobs, plan, client, progress))
    if stuck := int((~result.folds["converged"]).sum()):
        warnings.warn(
            f"{stuck} of the {folds} refits did not converge (largest R-hat "
            f"{result.folds['r_hat'].max():.3f}), so the score is approximate. "
            "Raise max_iterations or draws.",
            FitWarning,
            stacklevel=2,
        )
    return result


def compare_ranks(
    fit: Fit,
    *,
    max_rank: int | None = None,
    folds: int | None = 5,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_iterations: int = _MAX_ITERATIONS,
    seed: int = 0,
    client: Any = None,
    progress: bool = True,
) -> RankComparison:
    """Fit the fixed ranks 0 to `max_rank`, and tabulate their criteria beside a fit's P(K).

    This takes (`max_rank` + 1) (`folds` + 1) fits, which share one compiled program. A rank below
    the true one can have several modes, so that its chains never agree; the table reports it.

    Parameters
    ----------
    fit
        Supplies the data, the family, the prior, the sampler's settings and P(K).
    max_rank
        The highest rank to fit. The default is the highest that `fit` allows.
    folds
        The number of folds, or ``None`` to leave out cross-validation.
    chains, warmup, draws, max_iterations, seed, client, progress
        As in `cross_validate`.

    Examples
    --------
    >>> gj.compare_ranks(fit, max_rank=4).choices  # doctest: +SKIP
    """
    fit = _refittable(fit, "compare_ranks")
    plan = _plan(fit, chains, warmup, draws, max_iterations, seed)
    design, given = fit.design, fit.model
    highest = given.slots if max_rank is None else max_rank
    lowest = 0 if design.terms or given.node_effects else 1  # Rank 0 would have no parameters.
    check_count("max_rank", highest, lowest)
    kept: dict[str, Any] = {k: getattr(given, k) for k in ("family", "node_effects", "prior")}
    feedback = given.hierarchy is not None and given.hierarchy.feedback
    models = [
        build_model(design, rank=rank, feedback=feedback and rank > 0, **kept)
        for rank in range(lowest, highest + 1)
    ]
    masks: list[np.ndarray | None] = [None]
    if folds is not None:
        fold = _deal(fit, folds, seed)
        masks += [fold == k for k in range(folds)]
    jobs = [Job(model, mask) for model in models for mask in masks]
    results = refit_all(design, jobs, plan, client, progress)

    rows = []
    for start in range(0, len(results), len(masks)):
        whole, *parts = results[start : start + len(masks)]
        row, checks = dict(whole.score[CRITERIA]), _checks(whole.verdict)
        del checks["ess"]
        if parts:
            held = _gather(fit, fold, parts)
            row |= {"cv": held.log_density, "cv_se": held.standard_error}
            checks["cv_r_hat"] = held.folds["r_hat"].max()
        rows.append(row | checks)
    table = pd.DataFrame(rows, index=pd.RangeIndex(lowest, highest + 1, name="rank"))
    if given.selects_dimension:
        probabilities = fit.dimension_probabilities()
        table.insert(0, "probability", probabilities.reindex(table.index, fill_value=0.0))
        if (mode := probabilities.idxmax()) > highest:
            warnings.warn(
                f"The most probable dimension is {mode}, but the table stops at rank {highest}. "
                "Raise max_rank.",
                stacklevel=2,
            )
    return RankComparison(table)


def deal_folds(observed: np.ndarray, folds: int, seed: int | np.ndarray) -> np.ndarray:
    """Return each pair's fold, or -1 if it is not marked `observed`."""
    check_count("folds", folds, 2)
    rows = np.flatnonzero(observed)
    if folds > len(rows):
        raise ValueError(f"folds can be at most the {len(rows)} observed pairs, not {folds}.")
    fold = np.full(len(observed), -1)
    fold[np.random.default_rng(seed).permutation(rows)] = np.arange(len(rows)) % folds
    return fold


def with_lengths(plan: Plan, chains: int | None, warmup: int | None, draws: int | None) -> Plan:
    """Return `plan` with those of these settings that are not ``None``."""
    options = {"chains": chains, "warmup": warmup, "draws": draws}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    return dataclasses.replace(plan, **given)


def _refittable(fit: Fit, what: str) -> Fit:
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected the result of glnem_jax.fit, not {type(fit).__name__}.")
    fit._require_exact(what)
    return fit._with_every_pair(what)


def _plan(
    fit: Fit, chains: int | None, warmup: int | None, draws: int | None, limit: int, seed: int
) -> Plan:
    plan = dataclasses.replace(fit.plan, max_iterations=limit, seed=seed)
    return with_lengths(plan, chains, warmup, draws)


def _deal(fit: Fit, folds: int, seed: int) -> np.ndarray:
    if (hierarchy := fit.model.hierarchy) and (hierarchy.feedback or hierarchy.persistence):
        raise ValueError(
            "Cross-validation hides outcomes, but feedback and persistence need every outcome of "
            "the time before. Fit the earlier times and score fit.forecast(network) instead, or "
            "give compare_ranks folds=None."
        )
    return deal_folds(~np.isnan(fit.design.pairs.outcome), folds, seed)


def _checks(verdict: Verdict) -> dict[str, Any]:
    return {
        "r_hat": verdict.largest_rhat,
        "ess": verdict.smallest_ess,
        "converged": verdict.converged,
    }


def _gather(fit: Fit, fold: np.ndarray, results: Sequence[Result]) -> CrossValidation:
    density, rows = np.empty(len(fold)), []
    for k, (score, verdict) in enumerate(results):
        density[fold == k] = score
        rows.append({"pairs": len(score), "log_density": score.sum(), **_checks(verdict)})
    used = fold >= 0
    pairs = describe_pairs(fit, fit.design.pairs.take(used))
    return CrossValidation(
        *total_with_error(density[used]),
        pairs.assign(fold=fold[used], log_density=density[used]),
        pd.DataFrame(rows).rename_axis("fold"),
    )
