"""One batch of replicates, from their keys to their rows of the table."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glnem_jax.model.specification import Data, Model
from glnem_jax.results.criteria import total_with_error
from glnem_jax.selection import CRITERIA, RankComparison, deal_folds
from glnem_jax.studies.design import DATA, FIT, FOLDS, SCAN, Blueprint, stream
from glnem_jax.studies.fits import Task
from glnem_jax.studies.placement import Resources, lay_out
from glnem_jax.studies.programs import compile_programs
from glnem_jax.studies.scoring import Row, failure, observed, score_fit, score_fold, score_rank
from glnem_jax.studies.settings import Recipe


class Batch(NamedTuple):
    blueprint: Blueprint
    recipe: Recipe
    replicates: tuple[int, ...]
    usual_size: int
    """The size of this design's other batches, so that a short one shares their program."""

    def failed(self, message: str) -> list[Row]:
        """Return rows that mark every replicate as failed."""
        return [
            {"replicate": replicate, "method": method} | failure(message)
            for replicate in self.replicates
            for method in self.recipe.methods
        ]


def run_batch(batch: Batch, resources: Resources) -> list[Row]:
    """Return a row for each replicate and each method of the recipe."""
    runner, rows = _Runner(batch, resources), []
    for replicate, (data, _) in list(runner.networks.items()):
        if problem := _problem(runner.design.model, data, batch.recipe.folds):
            rows += batch._replace(replicates=(replicate,)).failed(problem)
            del runner.networks[replicate]
    found = runner.scan_ranks() if batch.recipe.ranks else runner.fit_model()
    for replicate, (_, truth) in runner.networks.items():
        known = {"replicate": replicate, "true_dimension": int(np.count_nonzero(truth.eigenvalues))}
        rows += [known | {"method": method} | row for method, row in found[replicate].items()]
    return rows


class _Runner:
    def __init__(self, batch: Batch, resources: Resources) -> None:
        self.design, self.recipe = batch.blueprint.design, batch.recipe
        layout = lay_out(resources, batch.blueprint, self.recipe, batch.usual_size)
        self.programs = compile_programs(batch.blueprint, self.recipe, layout)
        self.key = functools.partial(stream, self.design, self.recipe.plan.seed)
        self.networks = {r: self.programs.generate(self.key(r, DATA)) for r in batch.replicates}

    def fit_model(self) -> dict[int, dict[str, Row]]:
        tasks = {r: Task(self.key(r, FIT), *network) for r, network in self.networks.items()}
        rows, cost = self._timed(tasks, score_fit)
        return {replicate: {"ssibp": row | cost} for replicate, row in rows.items()}

    def scan_ranks(self) -> dict[int, dict[str, Row]]:
        model, ranks, folds = self.design.model, self.recipe.ranks, range(self.recipe.folds)
        whole: dict[tuple[int, ...], Task] = {}
        parts: dict[tuple[int, ...], Task] = {}
        for r, (data, truth) in self.networks.items():
            seen = observed(model, data)
            masks = [np.zeros_like(seen)]
            if folds:
                fold = deal_folds(seen.ravel(), len(folds), self.key(r, FOLDS)).reshape(seen.shape)
                masks += [fold == k for k in folds]
            for rank in ranks:
                keys = (self.key(r, SCAN, rank, k) for k in range(len(masks)))
                first, *rest = (
                    Task(key, data, truth, np.array(rank, np.int32), mask)
                    for key, mask in zip(keys, masks, strict=True)
                )
                whole[r, rank] = first
                parts |= {(r, rank, k): task for k, task in enumerate(rest)}
        fits, fit_cost = self._timed(whole, functools.partial(score_rank, model))
        scores, fold_cost = self._timed(parts, score_fold)

        def choose(r: int) -> dict[str, Row]:
            table = pd.DataFrame([fits[r, rank][1] for rank in ranks], ranks)
            if folds:
                held = [np.concatenate([scores[r, rank, k] for k in folds]) for rank in ranks]
                table[["cv", "cv_se"]] = [total_with_error(values) for values in held]
            choices, rows = RankComparison(table.fillna(0)).choices, {}
            for method in self.recipe.methods:
                column, cost = (method, fit_cost) if method in CRITERIA else ("cv", fold_cost)
                broken = table.index[~np.isfinite(table[column])]
                if len(broken):
                    rows[method] = failure(f"The {column} of rank {broken[0]} is not finite.")
                else:
                    rows[method] = fits[r, choices[method]][0] | cost
            return rows

        return {replicate: choose(replicate) for replicate in self.networks}

    def _timed(self, tasks: dict[Any, Task], reduce: Callable[..., Any]) -> tuple[dict, Row]:
        """Return each task's result, and one replicate's share of the time."""
        wall, cpu, count = time.perf_counter(), time.process_time(), max(len(self.networks), 1)
        results = self.programs.run(list(tasks.values()), reduce)
        cost = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
        return dict(zip(tasks, results, strict=True)), {k: v / count for k, v in cost.items()}


def _problem(model: Model, data: Data, folds: int) -> str:
    """Say why a network cannot be fitted, if it cannot."""
    seen, family = observed(model, data), model.family
    if seen.sum() < max(folds, 1):
        return f"Only {seen.sum()} pairs were observed."
    outcome = np.where(np.isfinite(data.outcome), data.outcome, 0)
    if not (np.isfinite(data.outcome) & family.in_support(outcome))[seen].all():
        return f"An outcome is not {family.support}, as the {family.name} family needs."
    return ""
