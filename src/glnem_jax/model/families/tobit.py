"""Normal outcomes that are censored at zero."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.gaussian import Gaussian
from glnem_jax.model.families.parameters import Parameter
from glnem_jax.model.links import Link, Probit, as_link

_UNCENSORED = Gaussian()


class Tobit(Family):
    """Y is the larger of 0 and a normal with mean eta and standard deviation `sigma`."""

    name = "tobit"
    links = ("identity",)
    support = "0 or more"

    link: Link = eqx.field(default="identity", converter=as_link)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return _UNCENSORED.parameters

    def unit_factors(self, values: Values, unit: Array) -> Values:
        return _UNCENSORED.unit_factors(values, unit)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        censored = Probit().log_inverse(-eta * (1 / values["sigma"]))
        return jnp.where(y > 0, _UNCENSORED.kernel(y, eta, values), censored)

    def mean(self, eta: Array, values: Values) -> Array:
        z = eta / values["sigma"]
        return jnp.maximum(eta * norm.cdf(z) + values["sigma"] * norm.pdf(z), 0)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return jnp.maximum(_UNCENSORED.sample(key, eta, values), 0)

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return _UNCENSORED.cdf(y, eta, values)

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return y >= 0
