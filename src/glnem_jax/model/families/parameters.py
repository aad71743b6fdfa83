"""The kinds of extra parameter that a family can have, each with its prior.

The sampler moves `size` unconstrained numbers for each; `constrain` turns them into the value.
`scale` is the prior's `dispersion_scale`.
"""

import abc
import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.special import LOG_TWO_PI, softplus


@dataclasses.dataclass(frozen=True)
class Parameter(abc.ABC):
    """A named parameter of a family."""

    name: str

    @property
    def size(self) -> int:
        return 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        return ()

    @abc.abstractmethod
    def constrain(self, free: Array) -> tuple[Array, Array]:
        """Return the value, and the log Jacobian of the map to it."""

    @abc.abstractmethod
    def log_prior(self, value: Array, scale: Array) -> Array:
        """Return the prior's log density at the value."""

    @abc.abstractmethod
    def sample_prior(self, key: Array, scale: Array) -> Array:
        """Draw a value from the prior."""


class Positive(Parameter):
    """A positive number with a half-Cauchy prior."""

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return jnp.exp(free).reshape(self.shape), free.sum()

    def log_prior(self, value: Array, scale: Array) -> Array:
        return jnp.sum(jnp.log(2 / (math.pi * scale)) - jnp.log1p(jnp.square(value / scale)))

    def sample_prior(self, key: Array, scale: Array) -> Array:
        return scale * jnp.abs(jax.random.cauchy(key, self.shape))


@dataclasses.dataclass(frozen=True)
class Positives(Positive):
    """`count` independent positive numbers."""

    count: int

    @property
    def size(self) -> int:
        return self.count

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,)


@dataclasses.dataclass(frozen=True)
class Bounded(Parameter):
    """A number with a uniform prior on (lower, upper)."""

    lower: float
    upper: float

    def constrain(self, free: Array) -> tuple[Array, Array]:
        width, x = self.upper - self.lower, free[0]
        return self.lower + width * jax.nn.sigmoid(x), math.log(width) + x - 2 * softplus(x)

    def log_prior(self, value: Array, scale: Array) -> Array:
        inside = (value >= self.lower) & (value <= self.upper)
        return jnp.where(inside, -math.log(self.upper - self.lower), -jnp.inf)

    def sample_prior(self, key: Array, scale: Array) -> Array:
        return jax.random.uniform(key, minval=self.lower, maxval=self.upper)


@dataclasses.dataclass(frozen=True)
class Cutpoints(Parameter):
    """`count` increasing numbers: 0, then ordered half-normals of standard deviation 5 scale."""

    count: int

    @property
    def size(self) -> int:
        return self.count - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return jnp.tri(self.count, self.size, -1) @ jnp.exp(free), free.sum()

    def log_prior(self, value: Array, scale: Array) -> Array:
        terms = -0.5 * (jnp.square(value[1:] / (5 * scale)) + LOG_TWO_PI) - jnp.log(2.5 * scale)
        return terms.sum() + math.lgamma(self.count)

    def sample_prior(self, key: Array, scale: Array) -> Array:
        draws = 5 * scale * jnp.abs(jax.random.normal(key, (self.size,)))
        return jnp.sort(jnp.append(draws, 0.0))
