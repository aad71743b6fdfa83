"""The front door of a simulation study."""

import contextlib
import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Literal

import pandas as pd
from tqdm import tqdm

from glnem_jax.cluster import as_finished, check_client
from glnem_jax.inference.settings import Plan, Sampler, check_limits
from glnem_jax.model.scaling import check_shapes
from glnem_jax.model.specification import check_count
from glnem_jax.results.checks import FitWarning
from glnem_jax.studies.batches import Batch, run_batch
from glnem_jax.studies.design import Design, inspect
from glnem_jax.studies.fits import fitted_model
from glnem_jax.studies.placement import Resources, lay_out
from glnem_jax.studies.scoring import Row
from glnem_jax.studies.settings import RankScan, check_methods, distinct_counts, recipes
from glnem_jax.studies.store import Store
from glnem_jax.studies.table import check_labels, tabulate


def study(
    designs: Design | Iterable[Design],
    replicates: int | Iterable[int],
    *,
    methods: str | Iterable[str] = "ssibp",
    chains: int = 2,
    warmup: int = 500,
    draws: int = 500,
    scan: RankScan = RankScan(),  # noqa: B008
    sampler: Sampler = Sampler(),  # noqa: B008
    precision: Literal["single", "double"] = "single",
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    memory: float | None = None,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
    width: int | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Simulate and fit many networks, and return a row for each design, replicate and method.

    Parameters
    ----------
    designs
        One `studies.Design`, or several with different names.
    replicates
        How many for each design, or a list of their numbers.
    methods
        Any of `studies.METHODS`. ``"ssibp"`` fits each design's model as it is; the others
        choose among fits of fixed rank.
    chains, warmup, draws, sampler, precision
        As in `glnem_jax.fit`, but no fit runs longer or changes precision by itself.
    scan
        The ranks, folds and lengths of the fixed-rank fits. See `studies.RankScan`.
    seed
        With a design's name and a replicate's number, it decides that replicate's keys.
    directory
        Finished batches are saved here, and a call with the same design and settings skips them.
        `studies.load` reads them.
    memory
        Bytes for the fits in progress, over all devices or on each worker. The default is half
        of what is free.
    batch_size
        The most replicates that run, and are saved, together.
    devices
        The JAX devices to spread each batch over: by default all the local ones.
    width
        How many fits a device runs together under `vmap`: by default 1 on a CPU, and as many as
        fit in memory on an accelerator.
    threads
        How many such groups run at once: by default enough to fill a CPU's cores, or 1 with a
        `client`.
    client
        A ``dask.distributed.Client``, whose workers then run the batches.
    progress
        Whether to show a progress bar.

    Returns
    -------
    pandas.DataFrame
        The chosen `dimension`, recovery errors, `coverage`, diagnostics and time. A replicate
        that went wrong has the `status` ``"failed"`` and a `message`. See `studies.summarise`.

    Examples
    --------
    >>> design = gj.studies.published_design("poisson", 100)  # doctest: +SKIP
    >>> gj.studies.summarise(gj.study(design, 50, directory="results"))  # doctest: +SKIP
    """
    designs, methods = _check_designs(designs), check_methods(methods)
    if not isinstance(replicates, Iterable):
        check_count("replicates", replicates, 1)
        check_limits(replicates=replicates)
        replicates = range(replicates)
    numbers = distinct_counts("replicates", replicates)
    if precision not in ("single", "double"):
        raise ValueError(f"precision must be 'single' or 'double', not {precision!r}.")
    if not isinstance(scan, RankScan):
        raise TypeError(f"scan must be a RankScan, such as RankScan(folds=3), not {scan!r}.")
    plan = Plan(chains, warmup, draws, None, seed=seed, precision=precision, sampler=sampler)
    check_client(client)
    resources = sizing = Resources(memory, batch_size, devices, width, threads)
    if client is not None:
        if devices is not None:
            raise ValueError("Give devices or client, not both. Each worker uses its own devices.")
        resources = dataclasses.replace(resources, threads=threads or 1)
        sizing = dataclasses.replace(resources, memory=memory or math.inf)

    blueprints = [inspect(design) for design in designs]
    rows: dict[str, list[Row]] = {design.name: [] for design in designs}
    batches: list[Batch] = []
    stores: list[Store | None] = []
    for blueprint in blueprints:
        model = blueprint.design.model
        for recipe in recipes(methods, plan, scan, model.slots):
            check_limits(**vars(recipe.plan))
            check_shapes(fitted_model(model, recipe), blueprint.data)
            size = min(lay_out(sizing, blueprint, recipe, len(numbers)).batch_size, len(numbers))
            store = None if directory is None else Store(directory, blueprint, recipe)
            saved = store.read() if store else {}
            rows[blueprint.design.name] += [row for r in numbers for row in saved.get(r, [])]
            left = tuple(r for r in numbers if r not in saved)
            for start in range(0, len(left), size):
                batches.append(Batch(blueprint, recipe, left[start : start + size], size))
                stores.append(store)

    bar = tqdm(total=len(batches), disable=not (progress and batches), desc="study", unit="batch")
    with bar, contextlib.closing(_run(batches, resources, client)) as finished:
        for index, result in finished:
            batch, store = batches[index], stores[index]
            try:
                made = result()
            except Exception as error:
                # Not saved: a lost worker or a lack of memory may not happen again.
                made, store = batch.failed(f"{type(error).__name__}: {error}"), None
            if store:
                store.write(batch.replicates, made)
            rows[batch.blueprint.design.name] += made
            bar.update()
    labels = {design.name: design.labels for design in designs}
    table = tabulate(rows, labels, methods, max(b.truth.beta.size for b in blueprints))
    _warn(table)
    return table


def _run(
    batches: Sequence[Batch], resources: Resources, client: Any
) -> Generator[tuple[int, Callable[[], list[Row]]]]:
    if client is not None:
        yield from as_finished(client, run_batch, batches, resources)
    else:
        yield from enumerate(functools.partial(run_batch, batch, resources) for batch in batches)


def _check_designs(designs: Design | Iterable[Design]) -> list[Design]:
    listed = list(designs) if isinstance(designs, Iterable) else [designs]
    if not listed or not all(isinstance(design, Design) for design in listed):
        raise TypeError(
            "designs must be one or more of studies.Design, such as "
            "studies.published_design('poisson', 100)."
        )
    names = [design.name for design in listed]
    for design in listed:
        check_labels(design)
        if names.count(design.name) > 1:
            raise ValueError(f"Two designs are named {design.name!r}. Give each its own name.")
    return listed


def _warn(table: pd.DataFrame) -> None:
    for status, group in table[table["status"] != "ok"].groupby("status"):
        first = group.iloc[0]
        warnings.warn(
            f"{len(group)} of the {len(table)} rows have the status {status!r}. The first is "
            f"replicate {first['replicate']} of {first['design']!r}: {first['message']}",
            FitWarning,
            stacklevel=3,
        )
