"""Ties that are present or absent."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.links import ProbabilityLink, as_link


class Bernoulli(Family):
    """Y is 1 with probability g^-1(eta), and otherwise 0."""

    name = "bernoulli"
    links = ("logit", "probit", "cloglog")
    support = "0 or 1"
    discrete = True

    link: ProbabilityLink = eqx.field(default="logit", converter=as_link)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        return self.link.log_probability(y > 0, eta)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return jax.random.bernoulli(key, self.link.inverse(eta)).astype(float)

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return jnp.where(y > 0, 1.0, self.zero_probability(eta, values))

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)
