"""Link functions g, with g(mean) = eta."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from glnem_jax.model.special import log_any_event, log_ndtr, namespace, softplus

Average = Callable[[Array], Array]
"""The mean of some values over the observed pairs."""


def spread_of(values: Array, mean: Average) -> Array:
    """Return the standard deviation over the observed pairs."""
    return mean((values - mean(values)) ** 2) ** 0.5


class Link(eqx.Module):
    """A map between the linear predictor eta and a family's mean parameter."""

    name: ClassVar[str]
    strong_effect: ClassVar[float] = 4.0
    """The root mean square on eta's scale beyond which a single latent dimension is implausible."""

    @abc.abstractmethod
    def inverse(self, eta: Array) -> Array:
        """Return the mean parameter."""

    def log_inverse(self, eta: Array) -> Array:
        """Return the logarithm of the mean parameter."""
        return jnp.log(self.inverse(eta))

    def locate(
        self, outcome: Array, offset: Array, mean: Average
    ) -> tuple[Array | float, Array | float]:
        """Return a typical intercept, and the unit of eta, for outcomes that are NaN if unseen."""
        return -mean(offset), 1.0

    def rarity(self, share: Array) -> Array | float:
        """Return the intercept's rough distance from `locate`'s, if only `share` of y are not 0."""
        return 0.0


class ProbabilityLink(Link):
    """A link whose inverse is a distribution function."""

    strong_effect = 2.0

    def log_probability(self, success: Array | bool, eta: Array) -> Array:
        """Return log(mean) where `success`, and log(1 - mean) elsewhere."""
        return self.log_inverse(jnp.where(success, eta, -eta))

    def rarity(self, share: Array) -> Array:
        return namespace(share).log(2 * share)


class Identity(Link):
    """mean = eta."""

    name = "identity"

    def inverse(self, eta: Array) -> Array:
        return eta

    def locate(self, outcome: Array, offset: Array, mean: Average) -> tuple[Array, Array]:
        spread = spread_of(outcome - offset, mean)
        return mean(outcome - offset), namespace(spread).where(spread > 0, spread, 1.0)


class Log(Link):
    """mean = exp(eta)."""

    name = "log"

    def inverse(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def log_inverse(self, eta: Array) -> Array:
        return eta

    def locate(self, outcome: Array, offset: Array, mean: Average) -> tuple[Array, float]:
        xp = namespace(outcome, offset)
        largest, size = xp.nanmax(offset), mean(xp.abs(outcome))
        exposure = mean(xp.exp(offset - largest))
        return xp.log(xp.where(size > 0, size, 1.0) / exposure) - largest, 1.0


class Softplus(Link):
    """mean = log(1 + exp(eta)): effects multiply small means and add to large ones."""

    name = "softplus"

    def inverse(self, eta: Array) -> Array:
        return softplus(eta)

    def log_inverse(self, eta: Array) -> Array:
        # Below the cut softplus equals exp to rounding, and would go on to underflow.
        return jnp.where(eta < -36, eta, jnp.log(softplus(jnp.maximum(eta, -36))))

    def locate(self, outcome: Array, offset: Array, mean: Average) -> tuple[Array, Array]:
        xp = namespace(outcome, offset)
        size = xp.maximum(mean(outcome), 1e-6)
        centre = size + xp.log(-xp.expm1(-size)) - mean(offset)
        return centre, xp.maximum(spread_of(outcome, mean), 1.0)


class Logit(ProbabilityLink):
    """mean = 1 / (1 + exp(-eta))."""

    name = "logit"

    def inverse(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def log_inverse(self, eta: Array) -> Array:
        return -softplus(-eta)


class Probit(ProbabilityLink):
    """mean = Phi(eta), the standard normal distribution function."""

    name = "probit"
    strong_effect = 1.2

    def inverse(self, eta: Array) -> Array:
        return ndtr(eta)

    def log_inverse(self, eta: Array) -> Array:
        return log_ndtr(eta)

    def rarity(self, share: Array) -> Array:
        return -((-1.3 * super().rarity(share)) ** 0.5)


class CLogLog(ProbabilityLink):
    """mean = 1 - exp(-exp(eta)): the chance that a Poisson count is not zero."""

    name = "cloglog"
    strong_effect = 1.6

    def inverse(self, eta: Array) -> Array:
        return -jnp.expm1(-jnp.exp(eta))

    def log_inverse(self, eta: Array) -> Array:
        return log_any_event(jnp.asarray(eta, float))

    def log_probability(self, success: Array | bool, eta: Array) -> Array:
        return jnp.where(success, self.log_inverse(eta), -jnp.exp(jnp.minimum(eta, 60)))


LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Softplus(), Logit(), Probit(), CLogLog())
}


def as_link(link: str | Link) -> Link:
    """Return the link of that name, or the link itself."""
    if isinstance(link, Link):
        return link
    if link not in LINKS:
        raise ValueError(f"Unknown link {link!r}. The links are: {', '.join(LINKS)}.")
    return LINKS[link]
