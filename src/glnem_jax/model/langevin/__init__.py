"""The matrix Langevin and Bingham-Langevin distributions on matrices with orthonormal columns."""
