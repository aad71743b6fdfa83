"""Whether the model could have produced the data: predictive checks, and residuals."""

from glnem_jax.results.goodness.layered import GoodnessByLayer
from glnem_jax.results.goodness.predictive import GoodnessOfFit, goodness_of_fit
from glnem_jax.results.goodness.quantiles import describe_pairs, residuals
from glnem_jax.results.goodness.statistics import Statistic

__all__ = [
    "GoodnessByLayer",
    "GoodnessOfFit",
    "Statistic",
    "describe_pairs",
    "goodness_of_fit",
    "residuals",
]
