"""Choosing how a fit holds its pairs, and refusing at once one that is too large."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from glnem_jax import machine
from glnem_jax.data import Design, Network, build_design
from glnem_jax.data.layout import Layout
from glnem_jax.data.sparse import LARGE, NeedsEveryPair, build_sparse_design
from glnem_jax.inference.settings import Plan

_SAMPLED = 256**2  # Beyond this many cells, an approximate fit samples an edge list's zeros.
_SECONDS_PER_PAIR = 1e-7  # For one iteration of a sparse Bernoulli model on one core.
_CORES_PER_ACCELERATOR = 100  # An assumption, which errs towards letting a fit start.


def choose_design(
    formula: str,
    network: Network,
    family: Any,
    plan: Plan,
    is_exact: bool,
    devices: Sequence[Any] | None,
    options: dict[str, Any],
) -> Design:
    """Return a sparse design if the network is large and allows one, and otherwise a full one."""
    layout, because = network.layout, ""
    if (is_exact and devices is not None) or math.prod(layout.shape) > (
        LARGE if is_exact else _SAMPLED
    ):
        try:
            has_grid = any(np.ndim(leaf) > 1 for leaf in jax.tree.leaves(family))
            if has_grid or options["trials"] is not None:
                raise NeedsEveryPair("each pair has its own number of trials")
            return build_sparse_design(
                formula, network, missing=options["missing"], context=options["context"]
            )
        except NeedsEveryPair as error:
            because = f" This fit has to list every pair, because {error}."
        if devices is not None and len(devices) > 1:
            raise ValueError(f"Several devices= share out the tiles of an edge list.{because}")
    try:
        check_memory(layout, 1, 0, plan)  # Before every pair is listed.
    except MemoryError as error:
        raise MemoryError(f"{error}{because}") from None
    return build_design(formula, network, **options)


def draw_size(layout: Layout, slots: int) -> int:
    """Return how many numbers one draw holds for the nodes."""
    frames = layout.n_layers + (layout.layers is not None)  # With the shared mean vectors.
    return (min(slots, *layout.shape) * frames + 1) * layout.n_roles


def check_memory(layout: Layout, terms: int, slots: int, plan: Plan, sparse: bool = False) -> None:
    """Refuse a fit that would not fit in the memory that this process may use."""
    cells = 0 if sparse else math.prod(layout.grid)
    preparing = 8 * cells * (6 + 4 * terms)
    sampling = 4 * cells * plan.chains * (6 + 2 * terms)
    draws = 4 * 4 * plan.chains * 2 * plan.draws * draw_size(layout, slots)
    needed, total = preparing + sampling + draws, machine.total_memory()
    if needed > total:
        remedy = "fewer draws" if draws > needed / 2 else "a subset of the nodes or fewer terms"
        raise MemoryError(
            f"This fit of {layout} would need about {needed / 1e9:,.1f} GB of memory, and "
            f"this process may use {total / 1e9:,.1f} GB. Use {remedy}, or fewer chains."
        )


def check_time(
    layout: Layout, plan: Plan, devices: Sequence[Any] | None, max_hours: float | None
) -> None:
    """Refuse an exact fit of a large network that would take more than `max_hours`."""
    if max_hours is not None and not max_hours > 0:
        raise ValueError(f"max_hours must be positive or None, not {max_hours!r}.")
    if max_hours is None or math.prod(layout.shape) <= LARGE:
        return
    devices = jax.local_devices() if devices is None else devices
    if devices[0].platform != "cpu":
        cores = _CORES_PER_ACCELERATOR * len(devices)
    elif len(devices) > 1:
        cores = min(len(devices), machine.cores() * len({d.process_index for d in devices}))
    else:
        cores = min(machine.cores(), plan.chains)
    iterations = plan.chains * (plan.warmup + plan.draws)
    if (hours := layout.n_pairs * iterations * _SECONDS_PER_PAIR / cores / 3600) > max_hours:
        instead = (
            "Use method='variational', which is approximate and takes minutes"
            if layout.layers is None
            else "Use a subset of the nodes"
        )
        raise ValueError(
            f"An exact fit of {layout} passes over {layout.n_pairs:,} pairs in each of "
            f"{iterations:,} iterations, which would take about {float(f'{hours:.2g}'):,g} hours "
            f"here. {instead}, or raise max_hours from {max_hours:g}."
        )
