"""Real-valued matrices, with a noise scale for each."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from glnem_jax.model.families.base import Values
from glnem_jax.model.families.gaussian import Gaussian
from glnem_jax.model.families.parameters import Parameter, Positives


class GroupedGaussian(Gaussian):
    """Normal outcomes of shape (group, row, column), where `sigma` has a value for each group."""

    groups: int = eqx.field(kw_only=True, static=True)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Positives("sigma", self.groups),)

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        return super().kernel(y, eta, _by_cell(values))

    def sample(self, key: Array, eta: Array, values: Values) -> Array:
        return super().sample(key, eta, _by_cell(values))

    def cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return super().cdf(y, eta, _by_cell(values))


def _by_cell(values: Values) -> Values:
    return {"sigma": jnp.asarray(values["sigma"])[..., None, None]}
