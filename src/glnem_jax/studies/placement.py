"""How many fits run at once, and where."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from glnem_jax import machine
from glnem_jax.model.specification import check_count
from glnem_jax.studies.design import Blueprint
from glnem_jax.studies.fits import fitted_model
from glnem_jax.studies.settings import Recipe

_WIDEST = 256  # Every member of a vmap waits for the slowest, so more would gain little.
_CPU_ROUNDS = 8  # Fits for each core in a batch, so that cores seldom wait for the last one.


@dataclasses.dataclass(frozen=True)
class Resources:
    """What the caller asked for, with ``None`` for the default. `study` describes the fields."""

    memory: float | None = None
    batch_size: int | None = None
    devices: Sequence[Any] | None = None
    width: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for name in ("batch_size", "width", "threads"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        memory = self.memory
        if memory is not None and not (isinstance(memory, numbers.Real) and memory > 0):
            raise ValueError(f"memory must be a number of bytes, such as 4e9, not {memory!r}.")
        if self.devices is not None and not (
            isinstance(self.devices, Sequence)
            and all(isinstance(device, jax.Device) for device in self.devices)
            and len({device.platform for device in self.devices}) == 1
        ):
            raise ValueError(
                "devices must list JAX devices of one kind, such as jax.devices('cpu'), "
                f"not {self.devices!r}."
            )


class Layout(NamedTuple):
    """Each of `threads` calls a program that runs `width` fits on every one of `devices`."""

    devices: tuple[Any, ...]
    width: int
    threads: int
    batch_size: int


def fit_bytes(blueprint: Blueprint, recipe: Recipe) -> int:
    """Return an upper estimate of the memory that one fit takes, its data included."""
    model, plan = fitted_model(blueprint.design.model, recipe), recipe.plan
    shape, terms = blueprint.data.outcome.shape, blueprint.truth.beta.size
    series = 64 * bool(recipe.ranks and model.family.normaliser_varies)
    grids = 16 + 4 * terms + series + plan.chains * (8 + 2 * terms + 2 * model.slots)
    rank = max(model.slots, blueprint.truth.eigenvalues.size)
    record = (rank + 1) * (model.structure.nodes(shape) + 2 * rank) + terms + 16
    floats = grids * math.prod(shape) + 5 * plan.chains * (plan.draws + 1) * record
    return floats * (8 if recipe.is_double else 4)


def lay_out(resources: Resources, blueprint: Blueprint, recipe: Recipe, replicates: int) -> Layout:
    """Fill this process's devices, as far as the memory budget allows."""
    devices = tuple(resources.devices or jax.local_devices())
    is_cpu = devices[0].platform == "cpu"
    budget, needed = resources.memory or _free_memory(devices) / 2, fit_bytes(blueprint, recipe)
    if needed > budget:
        raise MemoryError(
            f"One fit of {blueprint.design.name!r} needs about {needed / 1e6:,.1f} MB, and the "
            f"budget is {budget / 1e6:,.1f} MB. Raise memory, or use fewer draws or chains."
        )
    most, each = int(min(budget / needed, 2**30)), max(len(recipe.ranks), 1)
    fits = each * min(replicates, resources.batch_size or replicates)
    devices = devices[: min(most, fits)]
    # On a CPU, vmap is slower than a loop: its members run in lockstep and overflow the cache.
    width = resources.width or (1 if is_cpu else _WIDEST)
    width = min(width, math.ceil(fits / len(devices)), most // len(devices))
    threads = resources.threads or (math.ceil(machine.cores() / len(devices)) if is_cpu else 1)
    threads = min(threads, most // (len(devices) * width))
    filling = len(devices) * width * threads * (_CPU_ROUNDS if is_cpu else 1)
    batch_size = min(resources.batch_size or math.ceil(filling / each), most)
    return Layout(devices, width, threads, batch_size)


def _free_memory(devices: Sequence[Any]) -> int:
    if devices[0].platform == "cpu":
        return machine.free_memory()
    return sum(device.memory_stats()["bytes_limit"] for device in devices)
