"""Labelled tables from a grouped fit. `GroupFit` documents each one."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.groups.draws import pool_chains
from glnem_jax.results import summaries
from glnem_jax.results.alignment import position_draws
from glnem_jax.results.summaries import ESTIMATES, estimates, rank_labels

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit


def name_quantity(name: str, groups: pd.Index | None) -> str:
    """Return the name of an identified quantity, with its group's label in place of a number."""
    if found := re.fullmatch(r"sigma\[(\d+)\]", name):
        return "noise" if groups is None else f"noise[{groups[int(found[1])]}]"
    if found := re.fullmatch(r"(singular_value\[\d+), (\d+)\]", name):
        return f"{found[1]}]" if groups is None else f"{found[1]}, {groups[int(found[2]) - 1]}]"
    return name.removeprefix("column_")


def summary(fit: GroupFit, level: float) -> pd.DataFrame:
    table = summaries.summary(fit.draws.scalars(), (), level)
    if not fit.model.selects_dimension:
        table = table.drop(index="dimension")
    return table.rename(index=lambda name: name_quantity(name, fit.table.groups))


def singular_values(fit: GroupFit, level: float) -> pd.DataFrame:
    values = pool_chains(fit.draws.singular_values)
    return _by_group(fit, [_if_active(own, level) for own in values.swapaxes(0, 1)])


def concentrations(fit: GroupFit, level: float) -> pd.DataFrame:
    if fit.draws.concentration is None:
        raise ValueError("Only a fit with pooling='hierarchical' has concentrations to estimate.")
    values, columns = pool_chains(fit.draws.concentration), len(fit.table.columns)
    cosines = 2 * values / (columns + np.hypot(columns, 2 * values))
    return _if_active(values, level).assign(cosine=_if_active(cosines, level)["mean"])


def noise(fit: GroupFit, level: float) -> pd.DataFrame:
    rows = [estimates(values, level) for values in pool_chains(fit.draws.noise).T]
    return pd.DataFrame(
        rows, ["noise"] if fit.table.groups is None else fit.table.groups, ESTIMATES
    )


def axes(fit: GroupFit, sd: bool, min_inclusion: float) -> pd.DataFrame:
    labels, kept = fit.table.columns, _usual(fit, min_inclusion)
    parts = (_turned(fit, group, kept) for group in range(len(fit.table.members)))
    return _by_group(fit, [_average(v[..., : len(labels)], d, labels, sd) for d, v in parts])


def shared_axes(fit: GroupFit, sd: bool, min_inclusion: float) -> pd.DataFrame:
    if fit.draws.shared_axes is None:
        raise ValueError("Without pooling there are no shared axes. Use axes().")
    vectors = pool_chains(fit.draws.shared_axes)[:, : _usual(fit, min_inclusion)]
    return _average(vectors, np.abs(vectors).sum(-1), fit.table.columns, sd)


def scores(fit: GroupFit, sd: bool, min_inclusion: float) -> pd.DataFrame:
    table, kept = fit.table, _usual(fit, min_inclusion)
    found = np.empty((len(table.rows), kept))
    for group, rows in enumerate(table.members):
        values, vectors = _turned(fit, group, kept)
        own = vectors[..., len(table.columns) :] * values[..., None]
        found[rows] = _average(own, values, table.rows[rows], sd)
    return pd.DataFrame(found, table.rows, rank_labels(kept))


def _usual(fit: GroupFit, min_inclusion: float) -> int:
    """Return how many dimensions are active in at least this share of the draws."""
    if not 0 <= min_inclusion <= 1:
        raise ValueError(f"min_inclusion must be from 0 to 1, not {min_inclusion!r}.")
    shares = (fit.draws.dimension[..., None] > np.arange(fit.model.slots)).mean((0, 1))
    return int(((shares >= min_inclusion) & (shares > 0)).sum())


def _turned(fit: GroupFit, group: int, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a group's singular values, and V beside U in a form that is fit to average."""
    draws, rows = fit.draws, fit.table.members[group]
    values = pool_chains(draws.singular_values[:, :, group, :kept])
    parts = draws.axes[:, :, group, :kept], draws.left_vectors[:, :, :kept][..., rows]
    vectors = pool_chains(np.concatenate(parts, -1))
    # Axes that all groups share cannot rotate with one group's ties.
    return values, vectors if fit.pooling == "complete" else position_draws(values, vectors)


def _average(vectors: np.ndarray, sizes: np.ndarray, labels: pd.Index, sd: bool) -> pd.DataFrame:
    """Average each dimension of (draw, rank, label) vectors over the draws that have it."""
    found = np.full((len(labels), vectors.shape[1]), np.nan)
    for k in np.flatnonzero(sizes.any(0)):
        present = vectors[sizes[:, k] != 0, k]
        found[:, k] = present.std(0, float) if sd else present.mean(0, float)
    return pd.DataFrame(found, labels, rank_labels(vectors.shape[1]))


def _if_active(values: np.ndarray, level: float) -> pd.DataFrame:
    rows = [[np.mean(own != 0), *estimates(own[own != 0], level)] for own in values.T]
    return pd.DataFrame(rows, rank_labels(len(rows)), ["inclusion", *ESTIMATES], float)


def _by_group(fit: GroupFit, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return tables[0] if fit.table.groups is None else pd.concat(tables, keys=fit.table.groups)
