"""Compiling a chain's three functions, once for each shape of problem."""

import ctypes
import functools
import math
import platform
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from glnem_jax.inference import chain, warmup
from glnem_jax.inference.cache import drop_truncated_programs
from glnem_jax.inference.records import record_size
from glnem_jax.inference.settings import Sampler
from glnem_jax.model.posterior import Posterior

# Chains already fill the cores, so threads inside one operation would only cost time.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
}
_SMALL = 80**2  # Up to this many cells, optimising `begin` and `retune` costs more than it saves.
# A fit's programs take up to 3,000 memory maps, and Linux ends a process that has 65,530.
_KEPT = 8


class Programs(NamedTuple):
    """The functions of `chain`, compiled. `advance` supplies its own buffer of records."""

    begin: Callable[..., tuple[chain.Chain, Array]]
    retune: Callable[..., chain.Chain]
    advance: Callable[..., tuple[chain.Chain, Array, Array]]
    capacity: int
    template: chain.Chain


def cast(tree: Any) -> Any:
    """Give NumPy arrays and numbers the types that JAX would give them."""

    def convert(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(jnp.result_type(float)) if array.dtype.kind == "f" else array

    return jax.tree.map(convert, tree)


def place(posterior: Posterior) -> Posterior:
    """Put a posterior of NumPy arrays on its device, or a copy on each device that shares it."""
    if posterior.mesh is None:
        return jax.device_put(cast(posterior))
    everywhere = NamedSharding(posterior.mesh, PartitionSpec())
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, everywhere, x.__getitem__), cast(posterior)
    )


def request(iterations: int, draws: int, thin: float, gain: float) -> chain.Request:
    return cast(chain.Request(np.int32(iterations), np.int32(draws), float(thin), float(gain)))


def shapes_of(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def start_compiling(
    pool: ThreadPoolExecutor, lowered: Any, options: dict[str, Any] | None = None
) -> Future[Any]:
    """Compile in another thread, in this one's precision, which is a setting of each thread."""
    is_double = jnp.result_type(float) == np.float64

    def finish() -> Any:
        with jax.enable_x64(is_double):
            return lowered.compile(options)

    return pool.submit(finish)


def by_shape[T](build: Callable[[Posterior, Any], T]) -> Callable[[Posterior, Any], T]:
    """Let recent posteriors of one structure, shapes and types share what `build` compiles.

    `build` must jit new function objects, as JAX keeps a program as long as its function lives.
    """

    @functools.lru_cache(maxsize=_KEPT)
    def cached(tree: Any, shapes: tuple[Any, ...], option: Any, _device: Any) -> T:
        drop_truncated_programs()
        return build(tree.unflatten(shapes), option)

    def find(posterior: Posterior, option: Any) -> T:
        shapes, tree = jax.tree.flatten(shapes_of(posterior))
        return cached(tree, tuple(shapes), option, jax.config.jax_default_device)  # type: ignore[attr-defined]

    return find


@by_shape
def compile_programs(posterior: Posterior, sampler: Sampler) -> Programs:
    size = record_size(posterior)
    capacity = int(np.clip(2**18 // size, 8, 256))

    def retune(state: chain.Chain, block: warmup.Block, posterior: Posterior) -> chain.Chain:
        return chain.retune(state, block, posterior, sampler)

    def advance(state: chain.Chain, asked: chain.Request, posterior: Posterior) -> Any:
        return chain.advance(state, asked, jnp.zeros((capacity + 1, size)), posterior, sampler)

    options = rough = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    if options and math.prod(posterior.grid) <= _SMALL:
        rough = options | {"xla_backend_optimization_level": 0}
    noise = cast(np.zeros((2 * posterior.slots, posterior.nodes)))
    block = cast(jax.tree.map(lambda column: column[0], warmup.schedule(0)))

    jit: Any = jax.jit
    if posterior.mesh is not None:
        everywhere = NamedSharding(posterior.mesh, PartitionSpec())
        jit = functools.partial(jax.jit, in_shardings=everywhere, out_shardings=everywhere)

    # XLA compiles one program while Python traces the next.
    with ThreadPoolExecutor(3) as pool:
        traced = jit(functools.partial(chain.begin)).trace(np.zeros(2, np.uint32), noise, posterior)
        begin = start_compiling(pool, traced.lower(), rough)
        state = shapes_of(traced.out_info[0])
        lowered = jit(advance).lower(state, request(0, 0, 1, 0), posterior)
        advancing = start_compiling(pool, lowered, options)
        retuning = start_compiling(pool, jit(retune).lower(state, block, posterior), rough)
    if platform.libc_ver()[0] == "glibc":  # It would hold on to the compiler's freed 700 MB.
        ctypes.CDLL(None).malloc_trim(0)
    return Programs(begin.result(), retuning.result(), advancing.result(), capacity, state)
