"""Non-negative outcomes with exact zeros, such as trade."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammainc

from glnem_jax.model.families.base import Family, Values, or_one
from glnem_jax.model.families.parameters import Bounded, Parameter, Positive
from glnem_jax.model.families.poisson import sample_poisson
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import LOG_TWO_PI, log1p, stirling_error

_LOWEST_POWER, _HIGHEST_POWER = 1.01, 1.99
# From here up, a gamma term as large as the rounding step has a density under one over the step.
_LOWEST_IF_ROUNDED = 1.14


class Tweedie(Family):
    """Y has mean mu = exp(eta) and variance `dispersion` mu^`power`, with 1 < power < 2.

    With phi the dispersion and p the power, Y is the sum of N gamma variables of shape
    (2 - p) / (p - 1) and scale phi (p - 1) mu^(p - 1), where N is Poisson with mean
    mu^(2 - p) / (phi (2 - p)).

    The power is uniform from `min_power` to 1.99. Near 1 the density is a row of spikes, which
    coarsely rounded outcomes would sit on. So `min_power` defaults to 1.01, except that `gj.fit`
    makes it 1.14 if over 1% of the positive outcomes, and three or more, tie at the smallest.
    """

    name = "tweedie"
    links = ("log",)
    support = "0 or more"
    normaliser_varies = True

    link: Link = eqx.field(default="log", converter=as_link)
    min_power: float | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if self.min_power is not None and not _LOWEST_POWER <= self.min_power < _HIGHEST_POWER:
            raise ValueError(
                f"min_power must be from {_LOWEST_POWER} to under {_HIGHEST_POWER}, "
                f"not {self.min_power!r}."
            )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        lowest = self.min_power or _LOWEST_POWER
        return Positive("dispersion"), Bounded("power", lowest, _HIGHEST_POWER)

    def suited_to(self, outcomes: np.ndarray) -> Self:
        positive = outcomes[outcomes > 0]
        ties = np.isclose(positive, positive.min(initial=np.inf), atol=0).sum()
        if self.min_power is None and ties > max(2, 0.01 * len(positive)):
            return dataclasses.replace(self, min_power=_LOWEST_IF_ROUNDED)
        return self

    def unit_factors(self, values: Values, unit: Array) -> Values:
        return {"dispersion": unit ** (2 - values["power"])}

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        log_phi, power = jnp.log(values["dispersion"]), jnp.asarray(values["power"], float)
        return _kernel(y, self.link.log_inverse(eta), log_phi, power)

    def normaliser(self, y: Array, values: Values) -> Array:
        """Return the log density at mu = y, by summing over N around the largest term."""
        log_y = jnp.log(or_one(y))
        peak, shape = _rate_and_shape(log_y, values)
        terms = 24 if peak.dtype == jnp.float32 else 64
        counts, stride = _grid(peak, jnp.sqrt(peak / (1 + shape)), terms)
        log_terms = (
            -(1 + shape) * _poisson_deviance(counts, peak)
            - stirling_error(counts)
            - stirling_error(counts * shape)
        )
        largest = jax.lax.stop_gradient(log_terms.max(0))
        series = largest + jnp.log(stride * jnp.exp(log_terms - largest).sum(0))
        return jnp.where(y > 0, series + 0.5 * jnp.log(shape) - LOG_TWO_PI - log_y, 0)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        count_key, size_key = jax.random.split(key)
        rate, shape = _rate_and_shape(self.link.log_inverse(eta), values)
        count = sample_poisson(count_key, rate)
        total = jax.random.gamma(size_key, shape * or_one(count)) / (rate * shape)
        size = jnp.maximum(self.link.inverse(eta) * total, jnp.finfo(total.dtype).tiny)
        return jnp.where(count > 0, size, 0)

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        rate, shape = _rate_and_shape(self.link.log_inverse(eta), values)
        rate, y = jnp.broadcast_arrays(rate, y)
        # Many terms, as the gamma distribution function falls steeply in N when p is near 1.
        counts, stride = _grid(rate, jnp.sqrt(rate), 96)
        log_weights = -_poisson_deviance(counts, rate) - stirling_error(counts)
        weights = stride * jnp.exp(log_weights - 0.5 * (jnp.log(counts) + LOG_TWO_PI))
        below = gammainc(counts * shape, y * rate * shape / self.link.inverse(eta))
        return jnp.minimum(jnp.exp(-rate) + (weights * below).sum(0), 1.0)

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return y >= 0


@jax.custom_jvp
def _kernel(y: Array, log_mean: Array, log_phi: Array, power: Array) -> Array:
    return _kernel_and_slopes(y, log_mean, log_phi, power)[0]


@_kernel.defjvp
def _kernel_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # Written out, the derivative takes two sums over the pairs instead of five.
    value, by_log_mean, by_power = _kernel_and_slopes(*primals)
    return value, by_log_mean * tangents[1] - value * tangents[2] + by_power * tangents[3]


def _kernel_and_slopes(
    y: Array, log_mean: Array, log_phi: Array, power: Array
) -> tuple[Array, ...]:
    """Return minus half the scaled deviance, and its derivatives in log mu and in the power."""
    rise, fall = 2 - power, power - 1
    log_y = jnp.where(y > 0, jnp.log(or_one(y)), log_mean)
    gap, size = log_mean - log_y, jnp.exp(rise * log_y - log_phi)
    up = (jnp.exp(rise * gap) - (y > 0)) * (1 / rise)
    down = (jnp.exp(-fall * gap) - 1) * (1 / fall)
    value = -size * (up + down)
    by_power = up * (gap - 1 / rise) + down * (gap + 1 / fall) + gap * (1 / (rise * fall))
    return value, size * (fall * down - rise * up), size * by_power - log_y * value


def _rate_and_shape(log_mean: Array, values: Values) -> tuple[Array, Array]:
    rise = 2 - values["power"]
    rate = jnp.exp(rise * log_mean - jnp.log(values["dispersion"] * rise))
    return rate, jnp.asarray(rise / (values["power"] - 1))


def _poisson_deviance(count: Array, rate: Array) -> Array:
    gap = count - rate
    return count * log1p(gap / rate) - gap


def _grid(peak: Array, width: Array, terms: int) -> tuple[Array, Array]:
    """Return `terms` evenly spaced positive counts around `peak`, on a new first axis.

    Summing every h-th term of a bell of standard deviation `width`, and multiplying by h, errs
    by about exp(-2 pi^2 width^2 / h^2). The stride shrinks as more terms allow.
    """
    peak, width = jax.lax.stop_gradient((peak, width))
    span = min(8 + terms / 6, 19)  # In standard deviations.
    stride = jnp.maximum(jnp.ceil(span * width / terms), 1)
    first = jnp.maximum(jnp.round(peak) - stride * int(0.45 * terms), 1)
    steps = jnp.arange(terms, dtype=float).reshape(-1, *[1] * jnp.ndim(first))
    return first + stride * steps, stride
