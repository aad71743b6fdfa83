"""The front doors: from a data frame or a matrix to a `GroupFit`."""

import secrets
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from glnem_jax.groups import modelling
from glnem_jax.groups.draws import aligned, from_core
from glnem_jax.groups.result import GroupFit
from glnem_jax.groups.standardising import standardise
from glnem_jax.groups.table import GroupedTable, read_groups, read_matrix
from glnem_jax.inference.driver import new_run
from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.specification import Prior
from glnem_jax.results.monitor import complete


def fit_groups(
    frame: Any,
    group: Hashable,
    *,
    columns: Sequence[Hashable] | None = None,
    pooling: Literal["hierarchical", "none", "complete"] = "hierarchical",
    max_rank: int = 10,
    rank: int | None = None,
    centre: bool = True,
    scale: bool = False,
    prior: Prior | None = None,
    chains: int = Plan.chains,
    warmup: int = Plan.warmup,
    draws: int = Plan.draws,
    target_ess: float | None = Plan.target_ess,
    max_iterations: int = Plan.max_iterations,
    sampler: Sampler | None = None,
    precision: Literal["auto", "single", "double"] = "auto",
    seed: int | None = None,
    progress: bool = True,
) -> GroupFit:
    """Fit Y_k = U_k D_k V_k' + noise to each group k, pooling the principal axes V_k.

    Parameters
    ----------
    frame
        A pandas, Polars or Arrow table with a row for each subject. NaN marks a missing entry,
        which is left out of the likelihood and can be predicted.
    group
        The name of the column that gives each row's group.
    columns
        The numeric columns to analyse. The default is all but `group`.
    pooling
        ``"hierarchical"`` draws each V_k around shared axes A, as V_k ~ Lang(A diag(b)), and learns
        the concentrations b. ``"none"`` leaves the groups' axes unrelated, and ``"complete"``
        makes them the same. Each group always has its own singular values and noise.
    max_rank
        The most dimensions to consider; capped at one less than the largest possible `rank`.
    rank
        Fix the dimension instead of inferring it. It is the same in every group, and at most the
        number of columns and the size of the smallest group (less one if centred).
    centre
        Whether each group has its own column means, so that the axes describe variation within it.
    scale
        Whether to divide each column by its root mean square over all groups, after any centring.
        All columns have the same noise, so use it if they have different units.
    prior
        The default does not depend on the data's units. See `Prior`.
    chains, warmup, draws, target_ess, max_iterations, sampler, precision, seed, progress
        As in `glnem_jax.fit`.

    Examples
    --------
    >>> import glnem_jax as gj
    >>> fit = gj.fit_groups(gj.datasets.load_leukemia(), "group", rank=2)  # doctest: +SKIP
    >>> fit.concentrations()  # doctest: +SKIP
    """
    plan = _plan(chains, warmup, draws, target_ess, max_iterations, seed, precision, sampler)
    table = read_groups(frame, group, columns)
    result = _fit(table, pooling, max_rank, rank, centre, scale, prior, plan, progress)
    result.warn()
    return result


def fit_svd(
    matrix: Any,
    *,
    max_rank: int = 10,
    rank: int | None = None,
    centre: bool = False,
    scale: bool = False,
    prior: Prior | None = None,
    chains: int = Plan.chains,
    warmup: int = Plan.warmup,
    draws: int = Plan.draws,
    target_ess: float | None = Plan.target_ess,
    max_iterations: int = Plan.max_iterations,
    sampler: Sampler | None = None,
    precision: Literal["auto", "single", "double"] = "auto",
    seed: int | None = None,
    progress: bool = True,
) -> GroupFit:
    """Fit Y = U D V' + noise to one matrix.

    Unlike the truncated SVD, this shrinks the signal, gives intervals and allows missing entries.

    Parameters
    ----------
    matrix
        An array or a data frame of numbers, with NaN where an entry is missing.
    centre
        Whether each column has its own mean, as in a principal component analysis. The default
        decomposes the matrix as it is.
    max_rank, rank, scale, prior
        As in `fit_groups`.
    chains, warmup, draws, target_ess, max_iterations, sampler, precision, seed, progress
        As in `glnem_jax.fit`.

    Examples
    --------
    >>> import glnem_jax as gj
    >>> gj.fit_svd(ratings, seed=0).impute()  # doctest: +SKIP
    """
    plan = _plan(chains, warmup, draws, target_ess, max_iterations, seed, precision, sampler)
    result = _fit(read_matrix(matrix), "none", max_rank, rank, centre, scale, prior, plan, progress)
    result.warn()
    return result


def _plan(
    chains: int,
    warmup: int,
    draws: int,
    target_ess: float | None,
    max_iterations: int,
    seed: int | None,
    precision: Literal["auto", "single", "double"],
    sampler: Sampler | None,
) -> Plan:
    seed = secrets.randbits(31) if seed is None else seed
    sampler = Sampler() if sampler is None else sampler
    return Plan(chains, warmup, draws, target_ess, max_iterations, seed, precision, sampler)


def _fit(
    table: GroupedTable,
    pooling: str,
    max_rank: int,
    rank: int | None,
    centre: bool,
    scale: bool,
    prior: Prior | None,
    plan: Plan,
    progress: bool,
) -> GroupFit:
    for name, flag in {"centre": centre, "scale": scale}.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")
    centre, scale = bool(centre), bool(scale)
    slots = int(modelling.count_slots(table, centre, rank, max_rank))
    modelling.check_coverage(table, centre, pooling)
    modelling.check_memory(table, slots, plan)
    data = standardise(table, centre, scale, slots)
    modelling.check_noise(data, slots)
    prior = Prior() if prior is None else prior
    model = modelling.build_model(data, pooling, slots, rank is not None, prior)

    posterior = modelling.bind(model, data)
    run = new_run(posterior, plan)
    complete(run, posterior, plan, progress)
    found = run.take()
    return GroupFit(data, model, plan, aligned(from_core(found, data, pooling), table.members), run)
