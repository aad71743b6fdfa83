"""Projections, and coordinates for centred vectors, without forming a basis for either."""

import math

import jax.numpy as jnp
from jax import Array


def drop_constant(matrix: Array) -> Array:
    """Return Q'M, where Q is a fixed n x (n - 1) orthonormal basis of the centred vectors.

    Q is all but the first column of the reflection that swaps the first axis with the constant.
    """
    root = math.sqrt(len(matrix))
    return matrix[1:] - (matrix[0] + matrix.sum(0) / root) / (root + 1)


def restore_constant(matrix: Array) -> Array:
    """Return Q W, whose columns sum to zero. It undoes `drop_constant` on centred matrices."""
    root = math.sqrt(len(matrix) + 1)
    total = matrix.sum(0, keepdims=True) / root
    return jnp.concatenate([-total, matrix - total / (root + 1)])


def normal_direction(vector: Array, rows: Array) -> tuple[Array, Array]:
    """Return the direction and length of the part of `vector` that is normal to `rows`.

    Each row is a unit vector or zero. If no part is left, the direction is zero.
    """
    # One pass leaves a short residual far from orthogonal.
    for _ in range(2):
        vector -= (rows @ vector) @ rows
    length = jnp.sqrt(vector @ vector)
    return vector / jnp.where(length == 0, 1, length), length


def tidy(rows: Array) -> Array:
    """Remove the rounding error from nearly orthonormal rows, by one Newton step."""
    return 1.5 * rows - 0.5 * (rows @ rows.T) @ rows
