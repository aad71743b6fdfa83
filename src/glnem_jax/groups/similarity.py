"""How alike the groups' sample axes are, against what the fitted model predicts."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from jax import Array

from glnem_jax.groups.draws import pool_chains
from glnem_jax.groups.modelling import largest_rank
from glnem_jax.model.langevin.distributions import MatrixLangevin
from glnem_jax.model.specification import check_count
from glnem_jax.results.summaries import tails

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit
    from glnem_jax.results.plots.canvas import Panels

READINGS = pd.Index(["axes", "scaled_axes"], name="statistic")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Similarity:
    """Hoff's statistic t, the sum over pairs of groups of tr|A_i'A_j|, as a predictive check.

    With a group's truncated SVD U D V', the reading ``axes`` takes A = V, so that t is at most
    the rank times the number of pairs. The reading ``scaled_axes`` takes A = V D.

    Attributes
    ----------
    observed
        The data's t under each reading.
    replicates
        A row for each posterior predictive data set, and a column for each reading.
    rank
        How many sample axes of each group were compared.
    """

    observed: pd.Series
    replicates: pd.DataFrame
    rank: int

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return each ``observed`` t, the replicates' ``mean``, ``lower`` and ``upper``, and more.

        ``above`` is the share of replicates whose t is at least the observed one. Near 0, the
        model makes the groups less alike than they are, and near 1 more alike.
        """
        lower, upper = np.quantile(self.replicates, tails(level), axis=0)
        found = {"observed": self.observed, "mean": self.replicates.mean()}
        above = self.replicates.ge(self.observed).mean()
        return pd.DataFrame(found).assign(lower=lower, upper=upper, above=above)

    def plot(self, *, ax: Panels | None = None) -> np.ndarray:
        """Draw the replicates and the observed value, with a panel for each reading."""
        from glnem_jax.groups.plots import similarity

        return similarity({"replicates": self}, ax)

    def __repr__(self) -> str:
        return self.table().to_string()

    def _repr_html_(self) -> str:
        return self.table().to_html()


def statistic(matrices: Iterable[np.ndarray], rank: int, centre: bool) -> np.ndarray:
    """Return t under each reading. Missing entries count as 0, after any centring."""
    axes, sizes = [], []
    for matrix in matrices:
        filled = np.nan_to_num(matrix - np.nanmean(matrix, 0) if centre else matrix)
        if len(filled) < filled.shape[1]:  # Several times faster than a wide matrix's whole SVD.
            filled = np.linalg.eigh(filled @ filled.T)[1][:, -rank:].T @ filled
        _, values, right = np.linalg.svd(filled, full_matrices=False)
        axes.append(right[:rank])
        sizes.append(values[:rank])
    cosines = np.triu(np.abs(np.einsum("irp,jrp->rij", axes, axes)), 1)
    return np.array([cosines.sum(), np.einsum("rij,ir,jr->", cosines, sizes, sizes)])


def similarity(
    fit: GroupFit, rank: int | None, redraw_axes: bool, draws: int, seed: int
) -> Similarity:
    if fit.table.groups is None:
        raise ValueError("The similarity statistic compares groups, and this fit has one matrix.")
    check_count("draws", draws, 1)
    if rank is None:
        rank = max(int(np.bincount(fit.draws.dimension.ravel()).argmax()), 1)
    check_count("rank", rank, 1)
    if rank > (room := largest_rank(fit.table, fit.data.centred)):
        raise ValueError(f"Some group has only {room} sample axes, so rank cannot be {rank}.")
    made = replicates(fit, draws, redraw_axes, seed)
    found = [statistic(matrices, rank, fit.data.centred) for matrices in made]
    observed = pd.Series(statistic(fit.data.matrices, rank, fit.data.centred), READINGS)
    return Similarity(observed, pd.DataFrame(found, columns=READINGS), rank)


def replicates(
    fit: GroupFit, count: int, redraw_axes: bool, seed: int
) -> Iterator[list[np.ndarray]]:
    """Yield each group's standardised matrix, missing where the data are, `count` times."""
    draws, random = fit.draws, np.random.default_rng(seed)
    parts = draws.singular_values, draws.left_vectors, draws.axes, draws.noise
    for index in np.arange(count) * draws.log_likelihood.size // count:
        values, left, axes, noise = (pool_chains(part)[index] for part in parts)
        if redraw_axes and fit.pooling != "complete":
            axes = _new_axes(fit, int(index), random)
        matrices = []
        for group, (rows, data) in enumerate(
            zip(fit.table.members, fit.data.matrices, strict=True)
        ):
            signal = (left[:, rows].T * values[group]) @ axes[group]
            matrices.append(np.where(np.isnan(data), np.nan, random.normal(signal, noise[group])))
        yield matrices


def _new_axes(fit: GroupFit, index: int, random: np.random.Generator) -> np.ndarray:
    """Draw every group's V from Lang(A diag(b)), which is uniform without pooling."""
    draws = fit.draws
    means = np.zeros(draws.axes.shape[2:], np.float32)
    if draws.concentration is not None and draws.shared_axes is not None:
        shared = pool_chains(draws.shared_axes)[index]
        shared = shared * pool_chains(draws.concentration)[index, :, None]
        means[:] = shared[pool_chains(draws.parents)[index]]
    seeds = random.integers(2**31, size=len(means), dtype=np.int32)
    return np.array([_draw_axes(*own) for own in zip(seeds, means, strict=True)])


@jax.jit
def _draw_axes(seed: Array, mean: Array) -> Array:
    return MatrixLangevin(mean.T).sample(jax.random.key(seed)).T
