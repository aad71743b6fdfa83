"""Successes out of a known number of trials."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc

from glnem_jax.model.families.base import Family, Values, is_count, or_one
from glnem_jax.model.links import ProbabilityLink, as_link
from glnem_jax.model.special import LOG_TWO_PI, stirling_error


class Binomial(Family):
    """Y counts successes in `trials` tries, each with probability g^-1(eta).

    `trials` is one number, or an array with the shape of the outcomes.
    """

    name = "binomial"
    links = ("logit", "probit", "cloglog")
    support = "a whole number from 0 to the number of trials"
    discrete = True

    link: ProbabilityLink = eqx.field(default="logit", converter=as_link)
    trials: Array | np.ndarray | float = eqx.field(kw_only=True)

    def with_trials(self, trials: Array | np.ndarray | None) -> Self:
        return self if trials is None else dataclasses.replace(self, trials=trials)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        trials = or_one(jnp.asarray(self.trials, float))
        wins, losses = (
            count * (self.link.log_probability(success, eta) - jnp.log(or_one(count) / trials))
            for success, count in ((True, y), (False, self.trials - y))
        )
        return wins + losses

    def normaliser(self, y: Array, values: Values) -> Array:
        mixed = (y > 0) & (y < self.trials)
        wins, losses = or_one(y), or_one(self.trials - y)
        errors = stirling_error(wins + losses) - stirling_error(wins) - stirling_error(losses)
        return jnp.where(mixed, errors + 0.5 * (jnp.log(1 / wins + 1 / losses) - LOG_TWO_PI), 0)

    def mean(self, eta: Array, values: Values) -> Array:
        return self.trials * self.link.inverse(eta)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return jax.random.binomial(key, self.trials, self.link.inverse(eta))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        failure = jnp.exp(self.link.log_probability(False, eta))
        return jnp.where(y < self.trials, betainc(or_one(self.trials - y), y + 1, failure), 1.0)

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return is_count(y) & (y <= np.asarray(self.trials))
