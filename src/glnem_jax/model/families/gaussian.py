"""Real-valued outcomes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.parameters import Parameter, Positive
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import LOG_TWO_PI


class Gaussian(Family):
    """Y is normal with mean g^-1(eta) and standard deviation `sigma`."""

    name = "gaussian"
    links = ("identity", "log")
    support = "any finite number"
    has_zeros = False

    link: Link = eqx.field(default="identity", converter=as_link)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Positive("sigma"),)

    def unit_factors(self, values: Values, unit: Array) -> Values:
        return {"sigma": unit}

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        residual = (y - self.link.inverse(eta)) * (1 / values["sigma"])
        return -0.5 * (jnp.square(residual) + LOG_TWO_PI) - jnp.log(values["sigma"])

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return self.link.inverse(eta) + values["sigma"] * jax.random.normal(key, jnp.shape(eta))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return ndtr((y - self.link.inverse(eta)) / values["sigma"])

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)
