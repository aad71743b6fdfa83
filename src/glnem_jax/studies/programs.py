"""Compiling a design's generator and its fit, and running many fits through them."""

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from glnem_jax.inference.cache import drop_truncated_programs
from glnem_jax.inference.programs import CPU_OPTIONS
from glnem_jax.inference.run import select
from glnem_jax.model.specification import Data, Parameters
from glnem_jax.results.identity import constants, fingerprint
from glnem_jax.studies.design import Blueprint, trace
from glnem_jax.studies.fits import Digest, Task, fit
from glnem_jax.studies.placement import Layout
from glnem_jax.studies.settings import Recipe

_KEPT = 8
_cache: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.Lock()  # The threads of a Dask worker would each compile the same program.


class Programs(NamedTuple):
    """A design's programs for one recipe and layout."""

    generator: Any
    fitter: Any
    layout: Layout
    is_double: bool

    def generate(self, key: np.ndarray) -> tuple[Data, Parameters]:
        """Make one replicate. It is never batched, so not even its rounding depends on a layout."""
        with jax.enable_x64(False):
            return jax.tree.map(np.asarray, self.generator(key))

    def run[T](self, tasks: Sequence[Task], reduce: Callable[[Task, Digest], T]) -> list[T]:
        """Fit every task, and keep only what `reduce` makes of each."""
        size = len(self.layout.devices) * self.layout.width

        def run_together(start: int) -> list[T]:
            some = list(tasks[start : start + size])
            # Repeats fill the last call, so that one program serves any number of tasks.
            stacked = jax.tree.map(lambda *x: np.stack(x), *some, *some[:1] * (size - len(some)))
            with jax.enable_x64(self.is_double):  # The setting is local to each thread.
                digests = jax.tree.map(np.asarray, self.fitter(stacked))
            return [reduce(task, select(digests, k)) for k, task in enumerate(some)]

        with ThreadPoolExecutor(self.layout.threads) as pool:
            parts = pool.map(run_together, range(0, len(tasks), size))
            return [result for part in parts for result in part]


def compile_programs(blueprint: Blueprint, recipe: Recipe, layout: Layout) -> Programs:
    """Return the programs, compiling those that this process has not used lately."""
    options = CPU_OPTIONS if layout.devices[0].platform == "cpu" else {}
    seedless = recipe.plan.chains, recipe.plan.warmup, recipe.plan.draws, recipe.plan.sampler
    shape = seedless, recipe.is_double, recipe.ranks[-1:], layout.devices, layout.width

    def generator() -> Any:
        with jax.enable_x64(False):
            return _compiled(blueprint.fingerprint, lambda: trace(blueprint.design))

    # XLA compiles one program while Python traces the other.
    with _lock, ThreadPoolExecutor(1) as pool:
        generating = pool.submit(generator)
        with jax.enable_x64(recipe.is_double):
            fits = functools.partial(trace_fits, blueprint, recipe, layout)
            fitting = _compiled((blueprint.fingerprint, shape), fits, options)
        programs = Programs(generating.result(), fitting, layout, recipe.is_double)
        while len(_cache) > _KEPT:
            _cache.popitem(last=False)
    return programs


def trace_fits(blueprint: Blueprint, recipe: Recipe, layout: Layout) -> Any:
    """Trace a function of stacked tasks that gives each device `width` of them."""
    vectorise_chains = layout.devices[0].platform != "cpu"
    one = functools.partial(fit, blueprint.design.model, recipe, vectorise_chains)

    def on_one_device(tasks: Task) -> Digest:
        # Even a vmap over one task would turn branches into selections, and slices into gathers.
        return jax.vmap(one)(tasks) if layout.width > 1 else jax.lax.map(one, tasks)

    mesh, spec = Mesh(np.array(layout.devices), ("fit",)), PartitionSpec("fit")
    size, sharding = len(layout.devices) * layout.width, NamedSharding(mesh, spec)
    task = Task(np.zeros(2, np.uint32), blueprint.data, blueprint.truth)
    if recipe.ranks:
        held_out = np.zeros(blueprint.data.outcome.shape, bool)
        task = task._replace(rank=np.zeros((), np.int32), held_out=held_out)
    tasks = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype, sharding=sharding), task
    )
    # Devices share nothing, and BlackJAX cannot be traced under the check that they vary.
    spread = jax.shard_map(on_one_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(spread).trace(tasks)


def _compiled(key: Any, make_trace: Callable[[], Any], options: Any = None) -> Any:
    # A program may read the user's own NumPy arrays, which can have been edited since.
    compiled, arrays, before = _cache.pop(key, (None, [], None))
    if fingerprint(arrays) != before:
        drop_truncated_programs()
        traced = make_trace()
        compiled, arrays = traced.lower().compile(options), constants(traced.jaxpr)
        before = fingerprint(arrays)
    _cache[key] = compiled, arrays, before
    return compiled
