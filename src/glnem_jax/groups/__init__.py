"""Principal axes of one data matrix, or of several groups of rows that share their columns.

The models are from Hoff, "Hierarchical eigenmodels for relational data".
"""

from glnem_jax.groups.fitting import fit_groups, fit_svd
from glnem_jax.groups.result import GroupFit
from glnem_jax.groups.similarity import Similarity

__all__ = ["GroupFit", "Similarity", "fit_groups", "fit_svd"]
