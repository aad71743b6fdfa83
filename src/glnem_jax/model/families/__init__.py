"""Outcome distributions. A new family is one class in one file, listed in `FAMILIES`."""

from glnem_jax.model.families.base import Family, Values
from glnem_jax.model.families.bernoulli import Bernoulli
from glnem_jax.model.families.binomial import Binomial
from glnem_jax.model.families.gamma import Gamma
from glnem_jax.model.families.gaussian import Gaussian
from glnem_jax.model.families.negative_binomial import NegativeBinomial
from glnem_jax.model.families.ordinal import Ordinal
from glnem_jax.model.families.parameters import Bounded, Parameter, Positive
from glnem_jax.model.families.poisson import Poisson
from glnem_jax.model.families.tobit import Tobit
from glnem_jax.model.families.tweedie import Tweedie
from glnem_jax.model.families.zero_inflated import (
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Bernoulli,
        Binomial,
        Gaussian,
        Tobit,
        Poisson,
        ZeroInflatedPoisson,
        NegativeBinomial,
        ZeroInflatedNegativeBinomial,
        Gamma,
        Tweedie,
        Ordinal,
    )
}

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Bounded",
    "Family",
    "Gamma",
    "Gaussian",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "Poisson",
    "Positive",
    "Tobit",
    "Tweedie",
    "Values",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
