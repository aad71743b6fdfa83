"""What can be wrong with a grouped fit, and what to do about it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glnem_jax.groups.modelling import largest_rank
from glnem_jax.groups.standardising import column_spreads
from glnem_jax.results.checks import MOST_AT_MAX_RANK, sampling_problems

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

_COLUMNS_PER_RANK = 4
_EXACT_ENOUGH_RANK = 2
_MOST_SPREAD = 10.0  # Over the median column's.


def problems(fit: GroupFit) -> Iterator[str]:
    """Yield one message for each thing that is wrong."""
    yield from sampling_problems(cast(Any, fit), fit.verdict)  # It reads only what both have.
    table, slots, dimension = fit.table, fit.model.slots, fit.draws.dimension
    columns, room = len(table.columns), largest_rank(table, fit.data.centred)
    if fit.model.selects_dimension and (share := np.mean(dimension == slots)) > MOST_AT_MAX_RANK:
        found = f"The dimension is at its limit of {slots} in {share:.0%} of the draws"
        if slots < room - 1:
            higher = min(2 * slots, room - 1)
            yield f"{found}, so the data may have more. Fit again with max_rank={higher}."
        elif room < columns and table.groups is not None:
            smallest = table.describe(int(np.argmin([len(rows) for rows in table.members])))
            yield f"{found}, and the size of {smallest} sets that limit. Drop or merge it."

    rank = int(np.bincount(dimension.ravel()).argmax())
    safe = max(columns // _COLUMNS_PER_RANK, _EXACT_ENOUGH_RANK)
    if fit.pooling == "hierarchical" and rank > safe:
        yield (
            f"With {columns} columns and {rank} dimensions, the normaliser of the prior that pools "
            "the axes is approximate, which can bias the concentrations. Compare a fit with "
            f"rank={safe}."
        )

    spreads = column_spreads(table, fit.data.centres)
    ratio = spreads.max() / np.median(spreads[spreads > 0])
    if not fit.data.scaled and ratio > _MOST_SPREAD:
        yield (
            f"The column {str(table.columns[spreads.argmax()])!r} is {ratio:,.0f} times as large "
            "as the typical one, so it dominates the axes, while the model gives every column the "
            "same noise. If the columns have different units, fit again with scale=True."
        )
