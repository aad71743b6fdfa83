"""Ordered categories."""

from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.parameters import Cutpoints, Parameter
from glnem_jax.model.links import ProbabilityLink, as_link

MAX_CATEGORIES = 30


def _as_floats(levels: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, levels))


class Ordinal(Family):
    """Y is one of the increasing `levels`, with P(Y <= levels[k]) = g^-1(cutpoints[k] - eta).

    The first cutpoint is 0, which identifies the intercept. `cutpoints` has its own last axis.
    """

    name = "ordinal"
    links = ("probit", "logit")
    support = "one of its levels"
    discrete = True

    link: ProbabilityLink = eqx.field(default="probit", converter=as_link)
    levels: tuple[float, ...] = eqx.field(kw_only=True, static=True, converter=_as_floats)

    def __check_init__(self) -> None:
        if not 2 <= self.categories <= MAX_CATEGORIES:
            raise ValueError(
                f"The ordinal family takes 2 to {MAX_CATEGORIES} categories, not "
                f"{self.categories}. Merge categories, or use a family for numbers."
            )
        if not np.all(np.diff(self.levels) > 0):
            raise ValueError(f"The ordinal family's levels must increase, unlike {self.levels}.")

    @property
    def categories(self) -> int:
        return len(self.levels)

    @property
    def has_zeros(self) -> bool:  # type: ignore[override]
        return 0 in self.levels

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Cutpoints("cutpoints", self.categories - 1),)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        k = self._category(y)
        lower, upper = _cutpoint(k - 1, values) - eta, _cutpoint(k, values) - eta
        is_first, is_last = k == 0, k == self.categories - 1
        # Both links are symmetric, so work in whichever tail keeps the difference accurate.
        mirrored = is_last | (~is_first & (lower + upper > 0))
        near = self.link.log_inverse(jnp.where(mirrored, -lower, upper))
        far = self.link.log_inverse(jnp.where(mirrored, -upper, lower))
        is_end = is_first | is_last
        return near + jnp.where(is_end, 0, jnp.log(-jnp.expm1(jnp.where(is_end, -1, far - near))))

    def mean(self, eta: Array, values: Values) -> Array:
        """Return the expected level."""
        return self.levels[0] + (self._exceedance(eta, values) * np.diff(self.levels)).sum(-1)

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        uniform = jax.random.uniform(key, (*jnp.shape(eta), 1))
        return jnp.array(self.levels)[(uniform < self._exceedance(eta, values)).sum(-1)]

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        k = self._category(y)
        return jnp.where(k < self.categories - 1, self.link.inverse(_cutpoint(k, values) - eta), 1)

    def in_support(self, y: np.ndarray) -> np.ndarray:
        return np.isin(y, self.levels)

    def _category(self, y: Array) -> Array:
        midpoints = np.convolve(self.levels, [0.5, 0.5], "valid").tolist()
        return sum((y > midpoint for midpoint in midpoints), jnp.zeros((), int))

    def _exceedance(self, eta: Array, values: Values) -> Array:
        return self.link.inverse(jnp.asarray(eta)[..., None] - jnp.asarray(values["cutpoints"]))


def _cutpoint(index: Array, values: Values) -> Array:
    # Selecting, unlike indexing, has a gradient that is not a scatter.
    cutpoints = jnp.asarray(values["cutpoints"])
    chosen = (jnp.where(index == k, cutpoints[..., k], 0) for k in range(cutpoints.shape[-1]))
    return sum(chosen, jnp.zeros(()))
