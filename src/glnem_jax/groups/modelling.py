"""From a table to a checked `Model`, and to its posterior."""

import dataclasses

import numpy as np

from glnem_jax import machine
from glnem_jax.data.messages import counted, quoted
from glnem_jax.groups.standardising import Standardised
from glnem_jax.groups.table import GroupedTable
from glnem_jax.inference.settings import Plan
from glnem_jax.model.families.grouped_gaussian import GroupedGaussian
from glnem_jax.model.layers.hierarchies import POOLINGS, Groups
from glnem_jax.model.posterior import Posterior, condition
from glnem_jax.model.specification import Data, Model, Prior, check_count
from glnem_jax.model.structures import Rectangular

_ROUNDING = 1e-12  # Relative to the size of the data before centring.


def largest_rank(table: GroupedTable, centre: bool) -> int:
    """Return the rank at which some group's signal could be any matrix, and leave no noise."""
    return min(len(table.columns), min(map(len, table.members)) - centre)


def count_slots(table: GroupedTable, centre: bool, rank: int | None, max_rank: int) -> int:
    """Return how many dimensions a draw holds, or raise if the table has no room for them."""
    check_count("max_rank", max_rank, 1)
    sizes = [len(rows) for rows in table.members]
    smallest, room = int(np.argmin(sizes)), largest_rank(table, centre)
    has = f"{table.describe(smallest)} has {counted(sizes[smallest], 'row')}"
    if room < 2:
        raise ValueError(
            f"Telling signal from noise takes at least {2 + centre} rows"
            f"{' with centring' * centre}, and {has}."
            f"{' Drop or merge such groups.' * (table.groups is not None)}"
        )
    if rank is None:
        return min(max_rank, room - 1)
    check_count("rank", rank, 1)
    if rank > room:
        reason = f"{has}{', less one for centring' * centre}"
        if room == len(table.columns):
            reason = f"there are {room} columns"
        raise ValueError(f"The rank can be at most {room}, not {rank}, as {reason}.")
    return rank


def check_coverage(table: GroupedTable, centre: bool, pooling: str) -> None:
    """Refuse a group that lacks a column, unless the other groups can stand in for it."""
    if pooling not in POOLINGS:
        raise ValueError(f"pooling must be one of {quoted(POOLINGS)}, not {pooling!r}.")
    for group, rows in enumerate(table.members):
        is_empty = np.isnan(table.values[rows]).all(0)
        if is_empty.any() and (centre or pooling == "none"):
            raise ValueError(
                f"In {table.describe(group)}, every entry of {quoted(table.columns[is_empty])} is "
                "missing. Drop these columns, or pool with centre=False, which lets the other "
                "groups predict them."
            )


def check_memory(table: GroupedTable, slots: int, plan: Plan) -> None:
    """Refuse a fit that would not fit in the memory that this process may use."""
    groups, rows, columns = len(table.members), max(map(len, table.members)), len(table.columns)
    working = groups * rows * columns * (8 * 8 + 4 * 6 * plan.chains)
    draws = 4 * 4 * plan.chains * 2 * plan.draws * (groups + 1) * slots * (rows + columns)
    needed, total = working + draws, machine.total_memory()
    if needed > total:
        remedy = "a lower rank or fewer draws" if draws > working else "fewer rows or columns"
        raise MemoryError(
            f"This fit of {len(table.rows):,} rows by {columns:,} columns would need about "
            f"{needed / 1e9:,.1f} GB of memory, and this process may use {total / 1e9:,.1f} GB. "
            f"Use {remedy}, or fewer chains."
        )


def check_noise(data: Standardised, slots: int) -> None:
    """Refuse a group that the signal can fit exactly, as its noise would shrink without end."""
    for group, (matrix, rows) in enumerate(zip(data.modelled, data.table.members, strict=True)):
        size = np.linalg.norm(np.nan_to_num(data.table.values[rows] / data.spreads))
        values = np.linalg.svd(np.nan_to_num(matrix), compute_uv=False)
        found = int((values > _ROUNDING * size).sum())
        if not found or np.nanmin(matrix) == np.nanmax(matrix):
            raise ValueError(f"Nothing varies in {data.table.describe(group)}.")
        if found <= slots and found < min(matrix.shape) and not np.isnan(matrix).any():
            remedy = f"Use a rank below {found}" if found > 1 else "An ordinary SVD is exact"
            raise ValueError(
                f"The rank of {data.table.describe(group)} is exactly {found}, which leaves no "
                f"noise to estimate. {remedy}. Repeated rows or columns are the usual cause."
            )


def build_model(
    data: Standardised, pooling: str, slots: int, is_fixed: bool, prior: Prior
) -> Model:
    sizes = tuple(map(len, data.modelled))
    return Model(
        GroupedGaussian(groups=len(sizes)),
        max_rank=slots,
        rank=slots if is_fixed else None,
        intercept=False,
        prior=prior,
        structure=Rectangular(max(sizes)),
        hierarchy=Groups(sizes=sizes, pooling=pooling),
    )


def bind(model: Model, data: Standardised) -> Posterior:
    outcome = data.outcome()
    posterior = condition(model, Data(outcome))
    if not model.prior.autoscale:
        return posterior
    # With no intercept the signal must reach the data's level, and not only cover their spread.
    reach = np.sqrt(np.nanmean(np.square(outcome))) / posterior.scales.eta_unit
    scales = posterior.scales._replace(slab=np.asarray(posterior.scales.slab * reach))
    return dataclasses.replace(posterior, scales=scales)
