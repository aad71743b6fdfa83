"""Independent draws from the approximation, in the form that the sampler's draws have."""

from typing import Any

import jax
import numpy as np

from glnem_jax.inference.records import Draws
from glnem_jax.inference.settings import affordable_draws
from glnem_jax.inference.variational.bound import Factors
from glnem_jax.inference.variational.response import Response
from glnem_jax.model.posterior import Posterior
from glnem_jax.model.specification import Parameters


def draw(
    random: np.random.Generator,
    factors: Factors,
    law: Response | None,
    posterior: Posterior,
    count: int | None,
) -> Draws:
    """Return `count` draws with only the dimensions that were kept, or without `law` the mode."""
    mean, structure, dtype = factors.mean, posterior.structure, factors.mean.vectors.dtype
    rows, signs = np.append(factors.signs != 0, True), factors.signs[factors.signs != 0]
    shared = np.append(mean.coefficients, mean.family)
    if law is None:
        count, width = 1, 0
        law = Response(
            np.zeros((len(shared),) * 2), np.zeros((*factors.root.shape[1:], len(shared)))
        )
    else:
        count, width = count or affordable_draws(2 * rows.sum() * posterior.nodes), 1
    normals = width * _matched_normals(random, count, len(shared) + 3)
    shared = shared + normals[:, 3:] @ law.root.T

    effects = np.zeros(posterior.nodes) if mean.node_effects is None else mean.node_effects
    centre, follow = np.vstack([mean.vectors, effects])[rows], law.follow[rows]
    kept = factors._replace(root=width * factors.root[np.ix_(rows, rows)])
    by_node: Any = np.empty((count, *centre.shape), dtype)
    eigenvalues: Any = np.empty((count, len(signs)), dtype)
    for k in range(count):
        offset = follow @ normals[k, 3:]
        # The latent term is quadratic in w, and has to follow the coefficients in proportion.
        stretch = (offset * centre)[:-1].sum(1) / np.square(centre[:-1]).sum(1)
        offset[:-1] -= centre[:-1] * np.square(stretch)[:, None] / 2
        offset += kept.colour(random.standard_normal(centre.shape, "f"))
        by_node[k] = drawn = structure.centre(centre + offset)
        if len(signs):
            by_node[k, :-1], eigenvalues[k] = structure.decompose(drawn[:-1], signs)

    own = shared[:, posterior.terms :].astype(dtype)
    family = jax.device_get(_family_values(posterior.family, own, posterior.scales))
    parameters = Parameters(
        (shared[:, : posterior.terms] @ posterior.scales.to_beta.T).astype(dtype),
        eigenvalues,
        by_node[:, :-1],
        family,
        *(
            (by_node[:, -1], *_effect_law(normals, factors, posterior))
            if posterior.node_effects
            else ()
        ),
    )
    one_chain = jax.tree.map(lambda leaf: np.asarray(leaf, dtype)[None], parameters)
    not_computed: Any = np.full((1, count), np.nan)
    return Draws(one_chain, not_computed, {}, structure.two_sided)


@jax.jit
def _family_values(family: Any, free: Any, scales: Any) -> Any:
    return jax.vmap(lambda x: family.constrain(x, scales.dispersion, scales.prior_unit)[0])(free)


def _matched_normals(random: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Return standard normals whose sample mean and covariance are exact, if there are enough."""
    normals = random.standard_normal((count, size))
    if count <= size:
        return normals
    basis, triangle = np.linalg.qr(normals - normals.mean(0))
    return basis * np.sign(np.diag(triangle)) * np.sqrt(count - 1)


def _effect_law(normals: np.ndarray, factors: Factors, posterior: Posterior) -> tuple[Any, Any]:
    """Draw the node effects' scales and correlation, with the errors of variance components."""
    log_scale: Any = factors.mean.log_node_scale
    sides = zip(posterior.structure.split(factors.variances[-1]), np.ravel(log_scale), strict=True)
    reliability = [np.maximum(1 - variances * np.exp(-2 * log), 0) for variances, log in sides]
    errors = [(2 * share @ share + 1) ** -0.5 for share in reliability]
    shifts = (normals[:, : len(errors)] * errors).reshape(-1, *np.shape(log_scale))
    if (angle := factors.mean.node_correlation) is None:
        return np.exp(log_scale + shifts), None
    error = (reliability[0] @ reliability[1] + 1) ** -0.5
    return np.exp(log_scale + shifts), np.tanh(angle + error * normals[:, 2])
