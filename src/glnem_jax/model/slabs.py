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
    """The generalised double Pareto, tapered: P(|x| > t) = exp(-(t / cap)^2) / (1 + t).

    Up to `cap` its density is close to (1 + |x|)^-2 / 2, which has the Laplace's height at 0. The
    taper keeps an eigenvalue from running off when its dimension separates the outcomes.
    """

    cap: float = eqx.field(static=True)

    def log_density(self, x: Array) -> Array:
        size = jnp.abs(x)
        taper = jnp.log1p(2 * size * (1 + size) / self.cap**2) - jnp.square(size / self.cap)
        return taper - 2 * jnp.log1p(size) - math.log(2)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        signed, other = jax.random.laplace(key, (2, *shape))
        size = jnp.minimum(jnp.expm1(jnp.abs(signed)), self.cap * jnp.sqrt(jnp.abs(other)))
        return jnp.copysign(size, signed)

    def log_scale_curvature(self, size: Array) -> Array:
        return 1 + 4 * jnp.square(size / self.cap)

    def width(self, size: Array) -> Array:
        return jnp.minimum(1 + size / 2, self.cap / math.sqrt(2))
