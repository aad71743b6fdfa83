"""The coefficients' covariance, by linear response.

Independent factors would report a coefficient's uncertainty with every node held still, which is
far too little for an intercept or a node term. Solving with the curvature of the whole posterior
lets the nodes give way. It takes only products with that curvature, each one pass over the pairs.

The same solution says how far the nodes' prior moves each coefficient. With few ties to a node
that shift does not fade as the network grows, and it is right only if the nodes really are normal.
So it is counted as uncertainty, enough for a 95% interval to span it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse.linalg import LinearOperator, cg

from glnem_jax.inference.variational.bound import Factors, coordinates, with_coordinates
from glnem_jax.model.posterior import Point, Posterior, Sums

_TOLERANCE = 0.02
_MOST_PRODUCTS = 100
_NORMAL_QUANTILE = 1.96


class Response(NamedTuple):
    """The law of the coefficients followed by the family's parameters."""

    root: np.ndarray
    """Maps standard normals to their deviations."""
    follow: np.ndarray
    """(coordinate, node, normal): how the nodes move with those normals."""


@jax.default_matmul_precision("highest")
def multiply(
    direction: Array, offsets: Array, factors: Factors, posterior: Posterior
) -> tuple[Array, Array]:
    """Multiply by the Gauss-Newton curvature at one draw, which is never indefinite.

    `direction` holds the coefficients, the family's parameters, and the nodes' coordinates. Also
    return the log prior's gradient in those coordinates.
    """
    structure, terms, size = posterior.structure, posterior.terms, posterior.family.size
    point = factors.point(offsets, posterior)
    coefficients, family, by_node = jnp.split(direction, [terms, terms + size])
    centred = structure.centre(by_node.reshape(-1, posterior.nodes))
    tangent = with_coordinates(jax.tree.map(jnp.zeros_like, point), centred)
    tangent = tangent._replace(coefficients=coefficients, family=family)

    def of_part(part: Posterior, point: Point, own: Any) -> Sums:
        eta, change = jax.jvp(part.predictor, (point,), (Point.from_sums((own, tangent)),))
        scores = jax.jvp(part.scores, (eta, point.family), (change, family))[1]
        return part.pull_back(point, *scores).sums()

    def log_prior(point: Point) -> Array:
        latent = jnp.square(point.vectors).sum(1) @ jnp.exp(-factors.mean.eigenvalues)
        return posterior.log_prior(point._replace(eigenvalues=jnp.zeros(0))) - latent / 2

    sums = posterior.at_turn(jnp.int32(1)).over_pairs(of_part, point, tangent.sums()[0])
    pull, stiffness = jax.jvp(jax.grad(log_prior), (point,), (tangent,))
    total = jax.tree.map(jnp.add, Point.from_sums(sums), stiffness)
    by_node = structure.centre(coordinates(total)).ravel()
    return -jnp.concatenate([total.coefficients, total.family, by_node]), coordinates(pull)


def respond(
    random: np.random.Generator,
    multiply_at: Callable[[np.ndarray, np.ndarray], Any],
    shared: int,
    factors: Factors,
) -> Response:
    """Solve for the `shared` parameters' columns of the covariance, by conjugate gradients."""
    shape = factors.root.shape[1:]
    if not shared:
        return Response(np.zeros((0, 0)), np.zeros((*shape, 0)))
    size = shared + math.prod(shape)
    somewhere = factors.colour(random.standard_normal(shape, "f"))

    def product(direction: np.ndarray) -> Any:
        return multiply_at(direction, somewhere)[0]

    def unit(k: int) -> np.ndarray:
        return np.eye(1, size, k)[0]

    own = _root(np.array([np.asarray(product(unit(k)))[:shared] for k in range(shared)]), -0.5)

    def colour(white: np.ndarray) -> np.ndarray:
        return np.append(own @ white[:shared], factors.colour(white[shared:].reshape(shape)))

    def whitened_product(white: np.ndarray) -> np.ndarray:
        result = np.asarray(product(colour(white.astype(factors.root.dtype))))
        return np.append(own.T @ result[:shared], factors.whiten(result[shared:].reshape(shape)))

    curvature = LinearOperator((size, size), whitened_product, dtype=float)
    columns = np.array(
        [cg(curvature, unit(k), rtol=_TOLERANCE, maxiter=_MOST_PRODUCTS)[0] for k in range(shared)]
    )
    covariance = columns[:, :shared]
    pull = np.asarray(multiply_at(np.zeros(size), 0 * somewhere)[1])
    shift = columns[:, shared:] @ factors.whiten(pull).ravel() / _NORMAL_QUANTILE
    root = _root(covariance + np.outer(shift, shift), 0.5)
    inverse = _root(covariance, -0.5)
    follow = (root.T @ inverse @ inverse.T @ columns[:, shared:]).reshape(shared, *shape)
    return Response(own @ root, np.stack([*map(factors.colour, follow)], -1))


def _root(matrix: np.ndarray, power: float) -> np.ndarray:
    """Return R such that R R' is the matrix (power 0.5) or its inverse (power -0.5)."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(scale, scale))
    return scale[:, None] ** (2 * power) * vectors * (np.abs(values) + 1e-9) ** power
