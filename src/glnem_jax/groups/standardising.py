"""Centring and scaling a table's columns, and laying its groups out for the sampler.

Centring n rows leaves n - 1 degrees of freedom. A complete group is therefore fitted as n - 1
orthonormal contrasts, which is exactly a flat prior on its column means. Contrasts would spread a
missing entry over its column, so an incomplete group has estimates of its means subtracted.
"""

import dataclasses
import functools

import numpy as np

from glnem_jax.data.messages import counted, quoted
from glnem_jax.groups.table import GroupedTable

_REFINEMENTS = 30
_ROUNDING = 1e-12  # Relative to a column's largest value.


@dataclasses.dataclass(frozen=True, eq=False)
class Standardised:
    """A table as the model sees it: ``(values - centres[group]) / spreads``.

    Attributes
    ----------
    centres
        Shape (group, column); zeros unless `centred`.
    spreads
        Shape (column,); ones unless `scaled`.
    """

    table: GroupedTable
    centres: np.ndarray
    spreads: np.ndarray
    centred: bool
    scaled: bool

    @functools.cached_property
    def matrices(self) -> list[np.ndarray]:
        """Each group's standardised rows."""
        pairs = zip(self.table.members, self.centres, strict=True)
        return [(self.table.values[rows] - centre) / self.spreads for rows, centre in pairs]

    @functools.cached_property
    def has_contrasts(self) -> list[bool]:
        return [self.centred and not np.isnan(matrix).any() for matrix in self.matrices]

    @functools.cached_property
    def modelled(self) -> list[np.ndarray]:
        """Each group's rows or contrasts."""
        pairs = zip(self.matrices, self.has_contrasts, strict=True)
        return [_reflect(x.T)[:, 1:].T if is_turned else x for x, is_turned in pairs]

    def outcome(self) -> np.ndarray:
        """Return the (group, padded row, column) array that the core takes."""
        longest = max(map(len, self.modelled))
        outcome = np.full((len(self.modelled), longest, len(self.spreads)), np.nan)
        for padded, matrix in zip(outcome, self.modelled, strict=True):
            padded[: len(matrix)] = matrix
        return outcome

    def to_rows(self, vectors: np.ndarray) -> np.ndarray:
        """Turn (..., group, rank, padded row) vectors into (..., rank, row of the table)."""
        shape = *vectors.shape[:-3], vectors.shape[-2], len(self.table.rows)
        found = np.empty(shape, vectors.dtype)
        for group, rows in enumerate(self.table.members):
            own = vectors[..., group, :, : len(self.modelled[group])]
            if self.has_contrasts[group]:
                own = _reflect(np.insert(own, 0, 0, axis=-1))
            found[..., rows] = own
        return found

    def noise_factors(self) -> np.ndarray:
        """Return what each group's sigma lacks because its means were estimated and subtracted."""
        seen = np.array([np.isfinite(matrix).sum() for matrix in self.matrices])
        used = len(self.spreads) * (self.centred & ~np.array(self.has_contrasts))
        return np.sqrt(seen / (seen - used))


def standardise(table: GroupedTable, centre: bool, scale: bool, rank: int) -> Standardised:
    """Centre the columns within each group, and scale them by their spread over all groups."""
    centres = np.zeros((len(table.members), len(table.columns)))
    if centre:
        centres = np.array([np.nanmean(table.values[rows], 0) for rows in table.members])
    spreads = column_spreads(table, centres)
    if not scale:
        spreads = np.ones_like(spreads)
    elif (is_flat := spreads <= _ROUNDING * np.nanmax(np.abs(table.values), 0)).any():
        raise ValueError(
            f"scale=True cannot scale {counted(is_flat.sum(), 'column')} with no spread: "
            f"{quoted(table.columns[is_flat])}. Drop them."
        )
    if centre:
        for own, rows in zip(centres, table.members, strict=True):
            own += spreads * _missing_share((table.values[rows] - own) / spreads, rank)
    return Standardised(table, centres, spreads, centre, scale)


def column_spreads(table: GroupedTable, centres: np.ndarray) -> np.ndarray:
    """Return each column's root mean square about the (group, column) `centres`."""
    return np.sqrt(np.nanmean(np.square(table.values - centres[table.codes]), 0))


def _missing_share(matrix: np.ndarray, rank: int) -> np.ndarray:
    """Return the column means of a matrix, once a shrunken low-rank fit has completed it.

    The means of the observed entries each leave out different rows' signal, and the model would
    take their errors for one more dimension.
    """
    is_missing = np.isnan(matrix)
    filled = np.nan_to_num(matrix)
    for _ in range(_REFINEMENTS if is_missing.any() else 0):
        means = filled.mean(0)
        left, values, right = np.linalg.svd(filled - means, full_matrices=False)
        floor = values[min(rank, len(values) - 1)]
        kept = values > floor
        fitted = left[:, kept] * (values[kept] - floor**2 / values[kept]) @ right[kept]
        filled = np.where(is_missing, means + fitted, matrix)
    return filled.mean(0)


def _reflect(vectors: np.ndarray) -> np.ndarray:
    """Exchange the constant direction of the last axis with its first coordinate, or undo that."""
    normal = np.full(vectors.shape[-1], vectors.shape[-1] ** -0.5, vectors.dtype)
    normal[0] += 1
    return vectors - (vectors @ normal)[..., None] * (normal / normal[0])
