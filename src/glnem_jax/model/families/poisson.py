"""Counts whose variance equals their mean."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaincc

from glnem_jax.model.families.base import Family, Values, is_count, or_one
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import LOG_TWO_PI, stirling_error


class Poisson(Family):
    """Y is Poisson with mean g^-1(eta)."""

    name = "poisson"
    links = ("log", "softplus")
    support = "a whole number, 0 or more"
    discrete = True

    link: Link = eqx.field(default="log", converter=as_link)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        log_ratio = self.link.log_inverse(eta) - jnp.log(or_one(y))
        return y * log_ratio + (y - self.link.inverse(eta))

    def normaliser(self, y: Array, values: Values) -> Array:
        count = or_one(y)
        return jnp.where(y > 0, -stirling_error(count) - 0.5 * (jnp.log(count) + LOG_TWO_PI), 0)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return sample_poisson(key, self.link.inverse(eta))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return gammaincc(y + 1, self.link.inverse(eta))

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return is_count(y)


def sample_poisson(key: Array, mean: Array) -> Array:
    """Draw Poisson counts as floats, for any mean.

    JAX's sampler works in float32 and loses accuracy on large means, where a normal with a
    skewness correction is within 1e-5 of the Poisson distribution function.
    """
    exact_key, normal_key = jax.random.split(key)
    is_large = mean > 5e3
    z = jax.random.normal(normal_key, jnp.shape(mean))
    large = jnp.round(mean + jnp.sqrt(mean) * z + (z * z - 1) / 6)
    return jnp.where(is_large, large, jax.random.poisson(exact_key, jnp.where(is_large, 1, mean)))
