"""Positive, skewed outcomes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammainc

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.parameters import Parameter, Positive
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import LOG_TWO_PI, stirling_error


class Gamma(Family):
    """Y is gamma with mean mu = exp(eta) and variance `dispersion` mu^2."""

    name = "gamma"
    links = ("log",)
    support = "more than 0"
    has_zeros = False

    link: Link = eqx.field(default="log", converter=as_link)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Positive("dispersion"),)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        shape = 1 / values["dispersion"]
        log_ratio = jnp.log(y) - self.link.log_inverse(eta)
        peak = 0.5 * (jnp.log(shape) - LOG_TWO_PI) - stirling_error(shape)
        return shape * (log_ratio - jnp.expm1(log_ratio)) + peak

    def normaliser(self, y: Array, values: Values) -> Array:
        return -jnp.log(y)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        phi = values["dispersion"]
        draws = phi * self.link.inverse(eta) * jax.random.gamma(key, 1 / phi, jnp.shape(eta))
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        phi = values["dispersion"]
        return gammainc(1 / phi, y / (phi * self.link.inverse(eta)))

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return y > 0
