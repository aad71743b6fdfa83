"""What a family must supply, and what it gets for free."""

import abc
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.families.parameters import Parameter
from glnem_jax.model.links import LINKS, Link

Values = dict[str, Array]


class Family(eqx.Module):
    """The distribution of one pair's outcome y, given its linear predictor eta.

    Methods are elementwise and broadcast `y`, `eta` and `values`, the family's own parameters
    by name. The log density is split as `kernel(y, eta) + normaliser(y)`, because the part
    that is free of eta needs no pass over the pairs.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The names of the links that make sense, the default first."""
    support: ClassVar[str]
    """The possible outcomes, in words."""
    discrete: ClassVar[bool] = False
    has_zeros: ClassVar[bool] = True
    """Whether an outcome of exactly zero has positive probability."""
    normaliser_varies: ClassVar[bool] = False
    """Whether the normaliser depends on the family's parameters. It must then be 0 at y = 0."""

    link: eqx.AbstractVar[Link]

    def __check_init__(self) -> None:
        if self.link.name in LINKS and self.link.name not in self.links:
            raise ValueError(
                f"The {self.name} family cannot use the {self.link.name} link. "
                f"Its links are: {', '.join(self.links)}."
            )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The family's parameters beyond the mean."""
        return ()

    @abc.abstractmethod
    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        """Return the part of the log density that involves eta.

        Keep it of order one near a good fit (minus half the deviance, say), so that its sum
        over many pairs stays accurate in float32.
        """

    def normaliser(self, y: Array, values: Values) -> Array:
        """Return the rest of the log density."""
        return jnp.zeros(jnp.shape(y))

    @abc.abstractmethod
    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        """Draw outcomes, as floats with the shape of `eta`."""

    @abc.abstractmethod
    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        """Return P(Y <= y) for y in the support."""

    @abc.abstractmethod
    def in_support(self, y: np.ndarray) -> np.ndarray:
        """Return which finite outcomes are possible."""

    def mean(self, eta: Array, values: Values) -> Array:
        """Return E[Y]."""
        return self.link.inverse(eta)

    def unit_factors(self, values: Values, unit: Array) -> Values:
        """Return the factors by which parameters grow when outcomes are multiplied by `unit`."""
        return {}

    def suited_to(self, outcomes: np.ndarray) -> Self:
        """Return the family with any defaults that depend on the outcomes filled in."""
        return self

    def with_trials(self, trials: Array | np.ndarray | None) -> Self:
        """Return the family for pairs with these numbers of trials, if it has such a thing."""
        return self

    def log_density(self, y: Array, eta: Array, values: Values) -> Array:
        """Return the log probability, or log density, of each outcome."""
        y, eta = jnp.asarray(y, float), jnp.asarray(eta, float)
        return self.kernel(y, eta, values) + self.normaliser(y, values)

    def zero_probability(self, eta: Array, values: Values) -> Array:
        """Return P(Y = 0)."""
        if not self.has_zeros:
            return jnp.zeros(jnp.shape(eta))
        return jnp.exp(self.log_density(jnp.zeros(()), eta, values))

    @property
    def size(self) -> int:
        """How many unconstrained numbers stand for the family's parameters."""
        return sum(parameter.size for parameter in self.parameters)

    def constrain(self, free: Array, scale: Array, unit: Array) -> tuple[Values, Array]:
        """Return the parameters that `free` stands for, and the prior log density of `free`."""
        values, log_prior, start = {}, jnp.zeros(()), 0
        for parameter in self.parameters:
            value, log_jacobian = parameter.constrain(free[start : start + parameter.size])
            values[parameter.name] = value
            log_prior += parameter.log_prior(value, scale) + log_jacobian
            start += parameter.size
        return self._in_units(values, unit), log_prior

    def start(self, unit: Array) -> Array:
        """Return unconstrained parameters that suit outcomes of size `unit`."""
        values, _ = self.constrain(jnp.zeros(self.size), jnp.ones(()), unit)
        factors = self.unit_factors(values, unit)
        shifts = [jnp.full(p.size, jnp.log(factors.get(p.name, 1.0))) for p in self.parameters]
        return jnp.concatenate([jnp.zeros(0), *shifts])

    def log_prior(self, values: Values, scale: Array, unit: Array) -> Array:
        """Return the prior log density of the parameters, for outcomes of size `unit`."""
        factors, total = self.unit_factors(values, unit), jnp.zeros(())
        for parameter in self.parameters:
            factor = factors.get(parameter.name, 1.0)
            total += parameter.log_prior(values[parameter.name] / factor, scale)
            total -= parameter.size * jnp.log(factor)
        return total

    def sample_prior(self, key: Array, scale: Array, unit: Array) -> Values:
        """Draw the parameters from their prior."""
        values = {
            parameter.name: parameter.sample_prior(jax.random.fold_in(key, index), scale)
            for index, parameter in enumerate(self.parameters)
        }
        return self._in_units(values, unit)

    def _in_units(self, values: Values, unit: Array) -> Values:
        factors = self.unit_factors(values, unit)
        return values | {name: values[name] * factor for name, factor in factors.items()}


def is_count(y: np.ndarray) -> np.ndarray:
    """Return which values are non-negative whole numbers."""
    return (y >= 0) & (y == np.floor(y))


def or_one(y: Array) -> Array:
    """Replace zeros by one, so that a branch that they do not take stays finite."""
    return jnp.where(y > 0, y, 1.0)
