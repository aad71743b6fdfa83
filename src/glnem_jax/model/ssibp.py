"""The spike-and-slab Indian buffet prior on which dimensions are active.

From Loyal and Chen (2023), arXiv:2309.11654. For h = 1..d::

    nu_1 ~ Beta(alpha, kappa + 1),  nu_h ~ Beta(alpha, 1),  theta_h = nu_1 ... nu_h,
    Z_h ~ Bernoulli(theta_h)

and the dimension is K = Z_1 + ... + Z_d.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, xlog1py, xlogy
from scipy import special


class SSIBP(eqx.Module):
    """The prior SS-IBP_d(alpha, kappa), truncated at d = `max_rank`.

    Examples
    --------
    >>> prior = SSIBP(max_rank=4, alpha=2.0, kappa=0.0)
    >>> np.exp(prior.log_dimension_probabilities()).round(2).tolist()
    [0.16, 0.32, 0.3, 0.16, 0.04]
    """

    max_rank: int = eqx.field(static=True)
    alpha: float = eqx.field(static=True)
    kappa: float = eqx.field(static=True)

    @property
    def _second_shapes(self) -> np.ndarray:
        return 1.0 + self.kappa * (np.arange(self.max_rank) == 0)

    def log_density(self, sticks: Array, active: Array) -> Array:
        """Return the joint log density of the sticks nu and the indicators Z."""
        second = self._second_shapes
        beta = xlogy(self.alpha - 1, sticks) + xlog1py(second - 1, -sticks)
        theta = jnp.cumprod(sticks)
        indicators = jnp.log(jnp.where(active, theta, 1 - theta))
        return jnp.sum(beta - betaln(self.alpha, second) + indicators)

    def sample(self, key: Array) -> tuple[Array, Array]:
        """Draw the sticks and the indicators."""
        stick_key, indicator_key = jax.random.split(key)
        sticks = jax.random.beta(stick_key, self.alpha, self._second_shapes)
        return sticks, jax.random.bernoulli(indicator_key, jnp.cumprod(sticks))

    def log_dimension_probabilities(self) -> np.ndarray:
        """Return log P(K = k) for k = 0..max_rank, exactly."""
        return self._survivor_laws()[0]

    def log_indicator_probabilities(self) -> np.ndarray:
        """Return the log probability of one Z with k ones, once the order is summed out.

        The likelihood ignores the order of dimensions, so this exchangeable prior gives the
        same posterior for everything that is identified, and has no arrangement to get stuck in.
        """
        k = np.arange(self.max_rank + 1)
        return self.log_dimension_probabilities() - _log_choose(self.max_rank, k)

    def sample_given_dimension(self, key: Array, dimension: Array) -> tuple[Array, Array]:
        """Draw theta and Z given K. Applied to posterior draws of K, these are posterior draws."""
        laws, thinnings = self._survivor_laws(), self._log_thinnings()
        count_key, stick_key, order_key = jax.random.split(key, 3)

        def next_count(count: Array, level: Any) -> tuple[Array, Any]:
            level_key, law, thinning = level
            later = jax.random.categorical(level_key, law + thinning[:, count]).astype(int)
            return later, (count, later)

        levels: Any = jax.random.split(count_key, self.max_rank), laws[1:], thinnings
        _, (counts, later) = jax.lax.scan(next_count, jnp.asarray(dimension, int), levels)
        second = self._second_shapes + later + 1 - counts
        sticks = jax.random.beta(stick_key, self.alpha + counts, second)

        def thin(alive: Array, level: Any) -> tuple[Array, None]:
            index, count, priority = level
            ranks = jnp.argsort(jnp.argsort(jnp.where(alive.at[index].set(True), priority, 2)))
            return ranks < count, None

        priorities = jax.random.uniform(order_key, (self.max_rank, self.max_rank))
        levels = jnp.arange(self.max_rank), counts, priorities
        active, _ = jax.lax.scan(thin, jnp.zeros(self.max_rank, bool), levels, reverse=True)
        return jnp.cumprod(sticks), active

    def _log_thinnings(self) -> np.ndarray:
        """Return log P(k survive stick l | m survive the later sticks), indexed [l, m, k].

        Z_h = 1 when item h survives sticks h, h - 1, ..., 1. Item l joins the m survivors at
        stick l, which thins them beta-binomially.
        """
        k = np.arange(self.max_rank + 1)
        entering, second = k[:, None] + 1, self._second_shapes[:, None, None]
        lost = np.maximum(entering - k, 0)
        terms = special.betaln(self.alpha + k, second + lost) - special.betaln(self.alpha, second)
        return np.where(k <= entering, terms + _log_choose(k + lost, k), -np.inf)

    def _survivor_laws(self) -> np.ndarray:
        """Return the log law of the survivors of sticks d down to l, indexed [l, k]."""
        laws = [np.where(np.arange(self.max_rank + 1) == 0, 0.0, -np.inf)]
        for thinning in self._log_thinnings()[::-1]:
            laws.append(np.logaddexp.reduce(laws[-1][:, None] + thinning))
        return np.array(laws[::-1])


def _log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)
