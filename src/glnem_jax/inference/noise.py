"""Random numbers for one iteration, from a single call to the generator.

Each call to the generator adds a tenth of a second or more to compiling, so kernels declare the
noise they need and take it as an argument.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfinv


class Normal(NamedTuple):
    """A request for standard normal numbers."""

    shape: tuple[int, ...] = ()


class Uniform(NamedTuple):
    """A request for numbers uniform on the open interval (0, 1)."""

    shape: tuple[int, ...] = ()


def draw_noise(key: Array, requests: Any) -> Any:
    """Replace every `Normal` and `Uniform` in a pytree by independent draws."""
    leaves, tree = jax.tree.flatten(requests, lambda leaf: isinstance(leaf, Normal | Uniform))
    sizes = [math.prod(leaf.shape) for leaf in leaves]
    bits = jax.random.bits(key, (sum(sizes),), jnp.uint32)
    # The centres of 2^23 (in float64, 2^32) equal cells are exact, symmetric and never 0 or 1.
    precision = min(jnp.finfo(jnp.result_type(float)).nmant, 32)
    uniform = ((bits >> (32 - precision)).astype(float) + 0.5) * 2.0**-precision
    is_normal = np.repeat([isinstance(leaf, Normal) for leaf in leaves], sizes)

    def transform() -> Array:
        return jnp.where(is_normal, math.sqrt(2) * erfinv(2 * uniform - 1), uniform)

    # The condition always holds. It stops XLA from compiling erfinv again for every slice.
    noise = jax.lax.cond(uniform[0] > 0, transform, lambda: uniform)
    pieces = jnp.split(noise, np.cumsum(sizes)[:-1])
    shaped = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    return jax.tree.unflatten(tree, shaped)
