"""Giving the latent dimensions one order and one set of signs in every draw.

The likelihood ignores both, so draws can be compared or averaged only after this. With two
sides, a dimension's vector is u beside v, so whatever is done to one is done to the other.
"""

import dataclasses

import numpy as np
from scipy.optimize import linear_sum_assignment

from glnem_jax.inference.records import Draws
from glnem_jax.results.predictor import evenly

_REFERENCE_DRAWS = 200
_PASSES = 4
_KINSHIP = 0.01  # Lets size and sign decide between dimensions that resemble no reference.
_TIE_WIDTH = 3.0  # In posterior standard deviations of the gap between two eigenvalues.


def align(draws: Draws) -> Draws:
    """Return draws with axes (chain, draw) whose dimensions all match one reference.

    Each draw is only permuted and reflected, so U Lambda U' is exactly what it was. Inactive
    vectors become 0. Dimensions are ordered by how often they are active, and then by size.
    """
    parameters = draws.parameters
    shape = parameters.vectors.shape
    if not shape[-2]:
        return draws
    values = np.asarray(parameters.eigenvalues).reshape(-1, shape[-2])
    vectors = np.asarray(parameters.vectors).reshape(-1, *shape[-2:])
    # A canonical start makes the result the same however the draws were arranged before.
    order = np.argsort(-np.abs(values), axis=1, kind="stable")
    values, vectors = _permuted(values, vectors, order)
    vectors *= (np.where(vectors[..., 0] < 0, -1, 1) * (values != 0)).astype(np.int8)[..., None]

    few = evenly(len(values), _REFERENCE_DRAWS)
    start = few[np.argmax(np.asarray(draws.log_likelihood).ravel()[few])]
    sizes, directions = values[start], vectors[start]
    for _ in range(_PASSES):
        some_values, some_vectors = _match(values[few], vectors[few], sizes, directions)
        sizes, directions = some_values.mean(0), _unit(some_vectors.sum(0))
    peaks = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], 1)
    values, vectors = _match(values, vectors, sizes, directions * np.sign(peaks))

    order = np.lexsort((-np.abs(values).sum(0), -(values != 0).sum(0)))
    aligned = dataclasses.replace(
        parameters,
        eigenvalues=values[:, order].reshape(shape[:-1]),  # type: ignore[arg-type]
        vectors=vectors.take(order, axis=1).reshape(shape),  # type: ignore[arg-type]
    )
    return dataclasses.replace(draws, parameters=aligned)


def near_ties(eigenvalues: np.ndarray) -> list[list[int]]:
    """Return the groups of dimensions that the aligned (draw, rank) eigenvalues cannot tell apart.

    Only dimensions that are active in most draws are grouped.
    """
    usual = np.flatnonzero((eigenvalues != 0).mean(0) > 0.5)
    active = {int(k): eigenvalues[eigenvalues[:, k] != 0, k].astype(float) for k in usual}
    groups: list[list[int]] = []
    for k in sorted(active, key=lambda k: active[k].mean()):
        if groups:
            lower, upper = active[groups[-1][-1]], active[k]
            spread = np.hypot(lower.std(), upper.std())
            is_close = upper.mean() - lower.mean() < _TIE_WIDTH * spread
            if is_close and lower.mean() * upper.mean() > 0:
                groups[-1].append(k)
                continue
        groups.append([k])
    return [sorted(group) for group in groups if len(group) > 1]


def position_draws(
    eigenvalues: np.ndarray, vectors: np.ndarray, scaled: bool = False
) -> np.ndarray:
    """Return (draw, rank, node) positions that are fit to average, from aligned flat draws.

    Dimensions with nearly equal eigenvalues rotate freely, which would shrink their mean and
    inflate their spread, so each such group is turned to face its mean (Procrustes). The result
    is therefore for display, and no longer an exact draw. Inactive dimensions are 0. If `scaled`,
    each vector is multiplied by the root of its eigenvalue's size.
    """
    positions = np.array(vectors, float)
    if scaled:
        positions *= np.sqrt(np.abs(eigenvalues))[..., None]
    for group in near_ties(eigenvalues):
        cells = np.ix_(np.flatnonzero((eigenvalues[:, group] != 0).all(1)), np.array(group))
        block = positions[cells]
        for _ in range(2 if len(block) else 0):
            left, _, right = np.linalg.svd(block.mean(0) @ block.swapaxes(1, 2))
            block = left @ right @ block
        positions[cells] = block
    return positions


def _match(
    values: np.ndarray, vectors: np.ndarray, sizes: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Arrange each draw so that its terms lambda u u' are closest to the reference's."""
    overlaps = (vectors.reshape(-1, vectors.shape[-1]) @ directions.T).reshape(*values.shape, -1)
    scores = values[:, :, None].astype(float) * sizes * (np.square(overlaps) + _KINSHIP)
    scores = np.nan_to_num(scores, posinf=0, neginf=0)  # One broken replicate must not end a batch.
    order = np.array([linear_sum_assignment(cost)[1] for cost in -scores.swapaxes(1, 2)])
    values, vectors = _permuted(values, vectors, order)
    matched = np.take_along_axis(overlaps, order[:, None], 1)[:, 0]
    vectors *= np.where(matched < 0, -1, 1).astype(np.int8)[..., None]
    return values, vectors


def _permuted(
    values: np.ndarray, vectors: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    draw = np.arange(len(values))[:, None]
    return values[draw, order], vectors[draw, order]


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
