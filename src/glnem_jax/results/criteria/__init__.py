"""Information criteria, and the log densities of single pairs that they rest on."""

from glnem_jax.results.criteria.information import criteria, total_with_error
from glnem_jax.results.criteria.pointwise import log_likelihood, predictive_density

__all__ = ["criteria", "log_likelihood", "predictive_density", "total_with_error"]
