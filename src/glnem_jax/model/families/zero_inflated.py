"""Counts with more zeros than their distribution explains."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.negative_binomial import NegativeBinomial
from glnem_jax.model.families.parameters import Bounded, Parameter
from glnem_jax.model.families.poisson import Poisson
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import softplus


class ZeroInflated(Family):
    """Y is 0 with probability `zero_probability`, and otherwise a count with mean g^-1(eta)."""

    links = ("log", "softplus")
    support = "a whole number, 0 or more"
    discrete = True

    link: Link = eqx.field(default="log", converter=as_link)

    @property
    @abc.abstractmethod
    def counts(self) -> Family:
        """The family of the outcomes that are not forced to zero."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.counts.parameters, Bounded("zero_probability", 0.0, 1.0))

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        forced = values["zero_probability"]
        counted = jnp.log1p(-forced) + self.counts.kernel(y, eta, values)
        return jnp.where(y > 0, counted, jnp.log(forced) + softplus(counted - jnp.log(forced)))

    def normaliser(self, y: Array, values: Values) -> Array:
        return self.counts.normaliser(y, values)

    def mean(self, eta: Array, values: Values) -> Array:
        return (1 - values["zero_probability"]) * self.counts.mean(eta, values)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        zero_key, count_key = jax.random.split(key)
        is_forced = jax.random.bernoulli(zero_key, values["zero_probability"], jnp.shape(eta))
        return jnp.where(is_forced, 0, self.counts.sample(count_key, eta, values))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        forced = values["zero_probability"]
        return forced + (1 - forced) * self.counts.cdf(y, eta, values)

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return self.counts.in_support(y)


class ZeroInflatedPoisson(ZeroInflated):
    """A Poisson count, or with probability `zero_probability` a zero."""

    name = "zero_inflated_poisson"

    @property
    def counts(self) -> Family:
        return Poisson(self.link)


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """A negative binomial count, or with probability `zero_probability` a zero."""

    name = "zero_inflated_negative_binomial"
    normaliser_varies = True

    @property
    def counts(self) -> Family:
        return NegativeBinomial(self.link)
