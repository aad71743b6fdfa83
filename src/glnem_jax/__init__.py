"""Bayesian regression for network data, with the latent dimension inferred."""

from importlib.metadata import version

from glnem_jax import core, datasets, distributions, groups, studies
from glnem_jax.data import Network
from glnem_jax.fitting import fit
from glnem_jax.groups import GroupFit, fit_groups, fit_svd
from glnem_jax.inference.settings import Sampler
from glnem_jax.loading import load
from glnem_jax.model import families, links
from glnem_jax.model.specification import Prior
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.export import to_arviz
from glnem_jax.results.fit import Fit
from glnem_jax.selection import compare_ranks, cross_validate
from glnem_jax.studies import study

__version__ = version("glnem-jax")

__all__ = [
    "Fit",
    "FitWarning",
    "GroupFit",
    "Network",
    "Prior",
    "Sampler",
    "compare_ranks",
    "core",
    "cross_validate",
    "datasets",
    "distributions",
    "families",
    "fit",
    "fit_groups",
    "fit_svd",
    "groups",
    "links",
    "load",
    "studies",
    "study",
    "to_arviz",
]
