"""The slab: the prior of an active eigenvalue, in multiples of its scale b."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Slab(eqx.Module):
    """A symmetric distribution on the real line."""

    @abc.abstractmethod
    def log_density(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def sample(self, key: Array, shape: tuple[int, ...]) -> Array: ...

    @abc.abstractmethod
    def log_scale_curvature(self, size: Array) -> Array:
        """Return a generous estimate of the curvature in log |x|, near |x| = `size`."""

    def width(self, size: Array) -> Array | float:
        """Return how far x can move from |x| = `size` before the density changes much."""
        return math.sqrt(2)


class Laplace(Slab):
    """Loyal and Chen's slab."""

    def log_density(self, x: Array) -> Array:
        return -jnp.abs(x) - math.log(2)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.laplace(key, shape)

    def log_scale_curvature(self, size: Array) -> Array:
        return 3 * size


class Normal(Slab):
    """Loyal and Chen's prior at a fixed rank, which has the variance of their slab."""

    def log_density(self, x: Array) -> Array:
        return -jnp.square(x / 2) - math.log(2 * math.sqrt(math.pi))

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return math.sqrt(2) * jax.random.normal(key, shape)

    def log_scale_curvature(self, size: Array) -> Array:
        return 2 * jnp.square(size)


class Pareto(Slab):
    """The generalised double Pareto, with a tapered tail: P(|x| > t) = exp(-t / cap) / (1 + t).

    Well below `cap` its density is (1 + |x|)^-2 / 2, which has the Laplace's height at 0. The
    taper gives it a mean, so that an eigenvalue stays finite when it separates the outcomes.
    """

    cap: float = eqx.field(static=True)

    def log_density(self, x: Array) -> Array:
        size = jnp.abs(x)
        taper = jnp.log1p((1 + size) / self.cap) - size / self.cap
        return taper - 2 * jnp.log1p(size) - math.log(2)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        laplace_key, rate_key = jax.random.split(key)
        rate = 1 / self.cap + jax.random.exponential(rate_key, shape)
        return jax.random.laplace(laplace_key, shape) / rate

    def log_scale_curvature(self, size: Array) -> Array:
        return 1 + 3 * size / self.cap

    def width(self, size: Array) -> Array:
        return jnp.minimum(1 + size / 2, self.cap)
