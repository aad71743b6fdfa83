"""Over-dispersed counts."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc

from glnem_jax.model.families.base import Family, Values, is_count, or_one
from glnem_jax.model.families.parameters import Parameter, Positive
from glnem_jax.model.families.poisson import sample_poisson
from glnem_jax.model.links import Link, as_link
from glnem_jax.model.special import LOG_TWO_PI, log1p, softplus, stirling_error


class NegativeBinomial(Family):
    """Y is a count with mean mu = g^-1(eta) and variance mu + `dispersion` mu^2."""

    name = "negative_binomial"
    links = ("log", "softplus")
    support = "a whole number, 0 or more"
    discrete = True
    normaliser_varies = True

    link: Link = eqx.field(default="log", converter=as_link)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Positive("dispersion"),)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        return _kernel(y, self.link.log_inverse(eta), 1 / values["dispersion"])

    def normaliser(self, y: Array, values: Values) -> Array:
        count, size = or_one(y), 1 / values["dispersion"]
        # One call on a stack compiles faster than three.
        both, first, second = stirling_error(
            jnp.stack(jnp.broadcast_arrays(count + size, size, count))
        )
        errors = both - first - second
        log_variance = jnp.log(count) + jnp.log1p(count * values["dispersion"])
        return jnp.where(y > 0, errors - 0.5 * (log_variance + LOG_TWO_PI), 0)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        mixing_key, count_key = jax.random.split(key)
        phi = values["dispersion"]
        mixing = phi * jax.random.gamma(mixing_key, 1 / phi, jnp.shape(eta))
        return sample_poisson(count_key, mixing * self.link.inverse(eta))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        phi = values["dispersion"]
        return betainc(1 / phi, y + 1, 1 / (1 + phi * self.link.inverse(eta)))

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return is_count(y)


def _log_ratio(y: Array, mean: Array, size: Array) -> Array:
    """Return log((y + size) / (mean + size)), accurately at both extremes."""
    magnitude = log1p(jnp.abs(y - mean) / (jnp.minimum(y, mean) + size))
    return jnp.where(y >= mean, magnitude, -magnitude)


@jax.custom_jvp
def _kernel(y: Array, log_mean: Array, size: Array) -> Array:
    """Return minus half the deviance."""
    mean, count = jnp.exp(log_mean), or_one(y)
    odds = log1p(size / count) - softplus(jnp.log(size) - log_mean)
    return y * odds + size * _log_ratio(y, mean, size)


@_kernel.defjvp
def _kernel_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # Written out, the derivative takes one logarithm a pair instead of three.
    (y, log_mean, size), (_, d_log_mean, d_size) = primals, tangents
    mean = jnp.exp(log_mean)
    residual = (y - mean) / (mean + size)
    slope = size * residual * d_log_mean + (_log_ratio(y, mean, size) - residual) * d_size
    return _kernel(*primals), slope
