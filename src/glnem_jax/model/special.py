"""Special functions that keep their accuracy in float32 and vectorise well."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special as jax_special
from scipy.special import erfcx

type AnyArray = Any
"""A NumPy or a JAX array, in code that serves both; see `namespace`."""

LOG_TWO_PI = math.log(2 * math.pi)


def namespace(*arrays: Any) -> Any:
    """Return `jax.numpy` if any argument is a JAX array, and NumPy otherwise.

    One-off preparation of NumPy data then runs in float64 and compiles nothing, while the
    same code still traces under `jit` and `vmap`.
    """
    return jnp if any(isinstance(a, jax.Array) for a in jax.tree.leaves(arrays)) else np


def log1p(x: Array) -> Array:
    """Return log(1 + x). In float32 on a CPU this is up to four times as fast as JAX's own."""
    x = jnp.asarray(x, float)
    if x.dtype != jnp.float32:
        return jnp.log1p(x)
    s = x / (2 + x)
    series = 2 * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s / 7)))
    return jnp.where(jnp.abs(x) < 0.25, series, jnp.log(1 + x))


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """Return log(1 + exp(x)). Unlike `jax.nn.softplus`, its derivative needs no logarithm."""
    return jnp.maximum(x, 0) + log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


@jax.custom_jvp
def log_any_event(x: Array) -> Array:
    """Return log(1 - exp(-exp(x))). Its derivative avoids the slow `expm1`."""
    return jnp.where(x < -36, x, jnp.log(-jnp.expm1(-jnp.exp(jnp.clip(x, -36, 36)))))


@log_any_event.defjvp
def _log_any_event_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), rate = primals, jnp.exp(jnp.minimum(*primals, 60))
    is_small = rate < (0.4 if x.dtype == jnp.float32 else 0.01)
    small, large = jnp.where(is_small, rate, 0), jnp.where(is_small, 1, rate)
    series = 1 - small / 2 + small**2 / 12 - small**4 / 720
    none = jnp.exp(-large)
    return log_any_event(x), jnp.where(is_small, series, large * none / (1 - none)) * tangents[0]


def log_ndtr(x: Array) -> Array:
    """Return the log of the normal distribution function. In float32 it beats JAX's for speed."""
    x = jnp.asarray(x, float)
    return _log_ndtr(x) if x.dtype == jnp.float32 else jax_special.log_ndtr(x, series_order=7)


def _fit_scaled_tail() -> list[float]:
    """Fit Phi(-x) exp(x^2 / 2) / t, where t = 3 / (3 + x), as a polynomial in 2 t - 1."""

    def exact(u: Any) -> Any:
        return erfcx((6 / (u + 1) - 3) / math.sqrt(2)) / (u + 1)

    series = np.polynomial.chebyshev.chebinterpolate(exact, 10)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()[::-1]


_SCALED_TAIL = _fit_scaled_tail()


def _scaled_tail(x: Array) -> Array:
    t = 3 / (3 + jnp.where(x < 0, -x, x))
    return t * functools.reduce(lambda total, c: total * (2 * t - 1) + c, _SCALED_TAIL, 0 * t)


@jax.custom_jvp
def _log_ndtr(x: Array) -> Array:
    scaled, exponent = _scaled_tail(x), -0.5 * x * x
    return jnp.where(x < 0, jnp.log(scaled) + exponent, log1p(-scaled * jnp.exp(exponent)))


@_log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), scaled = primals, _scaled_tail(*primals)
    bell = jnp.exp(-0.5 * x * x)
    slope = jnp.where(x < 0, 1, bell) / jnp.where(x < 0, scaled, 1 - scaled * bell)
    return _log_ndtr(x), slope * (2 * math.pi) ** -0.5 * tangents[0]


@jax.custom_jvp
def stirling_error(x: Array) -> Array:
    """Return log(x!) minus Stirling's approximation to it, for x > 0.

    Densities written with it have no large terms that cancel (Loader 2000, "Fast and accurate
    computation of binomial probabilities").
    """
    return _stirling_error(x)[0]


@stirling_error.defjvp
def _stirling_error_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = _stirling_error(*primals)
    return value, slope * tangents[0]


def _stirling_error(x: Array) -> tuple[Array, Array]:
    # The asymptotic series needs a large argument, so small ones climb by the recurrence.
    x = jnp.asarray(x, float)
    shift = 4 if x.dtype == jnp.float32 else 16
    is_small = x < shift
    small = jnp.where(is_small, x, 1.0)
    top = jnp.where(is_small, x + shift, x)
    inverse = 1 / top
    s = inverse * inverse
    series = inverse * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))
    series_slope = -s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    rungs = [small + k for k in range(1, shift)]
    log_ratio = jnp.log(top / small)
    product = math.prod(rung * inverse for rung in rungs)
    climb = (small + 0.5) * log_ratio - jnp.log(product) - shift
    climb_slope = log_ratio - 0.5 * inverse - 0.5 / small - sum(1 / rung for rung in rungs)
    return (
        series + jnp.where(is_small, climb, 0),
        series_slope + jnp.where(is_small, climb_slope, 0),
    )


def row_sums(array: Array) -> Array:
    """Sum over the last axis. On a CPU this product is one kernel, where `sum` would be three."""
    return array @ jnp.ones(array.shape[-1])
