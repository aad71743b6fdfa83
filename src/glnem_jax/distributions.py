"""Distributions on matrices with orthonormal columns, for use under `jit` and `vmap`."""

from glnem_jax.model.langevin.distributions import BinghamLangevin, MatrixLangevin
from glnem_jax.model.langevin.normaliser import langevin_log_normaliser

__all__ = ["BinghamLangevin", "MatrixLangevin", "langevin_log_normaliser"]
