"""Giving the latent dimensions one order and one set of signs in every draw.

The likelihood ignores both, so draws can be compared or averaged only after this. With two
sides, a dimension's vector is u beside v, so whatever is done to one is done to the other.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from glnem_jax.inference.records import Draws
from glnem_jax.results.predictor import evenly

_REFERENCE_DRAWS = 200
_PASSES = 4
_BLOCK = 2**22
_KINSHIP = 0.01  # Lets size and sign decide between dimensions that resemble no reference.
_TIE_WIDTH = 3.0  # In posterior standard deviations of the gap between two eigenvalues.


class _Terms(NamedTuple):
    """The latent terms of some draws. A single network is one layer."""

    values: np.ndarray
    """(draw, layer, rank)."""
    vectors: np.ndarray
    """(draw, layer, rank, node)."""
    slots: np.ndarray
    """(draw, rank): where the sampler had each dimension."""

    def take(self, draws: np.ndarray) -> _Terms:
        return _Terms(*(array[draws] for array in self))

    def permute(self, order: np.ndarray) -> None:
        """Reorder each draw's dimensions, a few draws at a time so that no copy is large."""
        layer = np.arange(self.values.shape[1])[:, None]
        for draw in np.array_split(np.arange(len(order)), self.vectors.size // _BLOCK + 1):
            cells = draw[:, None, None], layer, order[draw, None]
            self.values[draw], self.vectors[draw] = self.values[cells], self.vectors[cells]
            self.slots[draw] = self.slots[draw[:, None], order[draw]]

    def reflect(self, flips: list[np.ndarray], sides: list[slice]) -> None:
        """Turn round the (draw, rank) vectors marked on each side, without changing the terms."""
        signs = [np.where(flip, -1, 1).astype(np.int8)[:, None] for flip in flips]
        for side, sign in zip(sides, signs, strict=True):
            self.vectors[..., side] *= sign[..., None]
        self.values[...] *= signs[0] * signs[-1]


def align(draws: Draws, rows: int | None = None, *, overwrite: bool = False) -> Draws:
    """Return draws with axes (chain, draw) whose dimensions all match one reference.

    Each draw is only permuted and reflected, so U Lambda U' is exactly what it was. Inactive
    vectors become 0. Dimensions are ordered by how often they are active, and then by size.

    All the layers of a draw move together. Two-sided layers need the number of `rows`, as their
    eigenvalues have signs, which lets U turn round without V. With `overwrite`, the arrays of
    `draws` are reused, and it must not be read again.
    """
    parameters, layers = draws.parameters, draws.parameters.layers
    shape, total = parameters.vectors.shape, draws.log_likelihood.size
    if not shape[-2]:
        return draws
    values = np.array(parameters.eigenvalues).reshape(total, -1, shape[-2])
    vectors = np.array(parameters.vectors, copy=None if overwrite else True).reshape(
        total, -1, *shape[-2:]
    )
    count, sides = values.shape[1], [slice(None)]
    if layers is not None and draws.two_sided:
        if rows is None:
            raise ValueError("Aligning two-sided layers needs the number of rows.")
        sides = [slice(rows), slice(rows, None)]
    if layers is not None and layers.mean_vectors is not None:  # A last layer, of no weight.
        values = np.pad(values, [(0, 0), (0, 1), (0, 0)])
        vectors = np.concatenate(
            [vectors, np.reshape(layers.mean_vectors, vectors[:, :1].shape)], 1
        )
    slots = np.tile(np.arange(shape[-2]), (total, 1))
    _arrange(_Terms(values, vectors, slots), np.asarray(draws.log_likelihood).ravel(), sides)

    found: dict[str, Any] = {
        "eigenvalues": values[:, :count].reshape(shape[:-1]) + 0.0,  # Not -0.
        "vectors": vectors[:, :count].reshape(shape),
    }
    if layers is not None:
        slots = slots.reshape(layers.scales.shape)
        scales = np.take_along_axis(np.asarray(layers.scales), slots, -1)
        concentration = np.take_along_axis(np.asarray(layers.concentration), slots[..., None], -2)
        own: dict[str, Any] = {
            "scales": scales,
            "concentration": concentration * (scales != 0)[..., None],
        }
        if layers.mean_vectors is not None:
            own["mean_vectors"] = vectors[:, -1].reshape(layers.mean_vectors.shape)
        found["layers"] = dataclasses.replace(layers, **own)
    return dataclasses.replace(draws, parameters=dataclasses.replace(parameters, **found))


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


def _arrange(terms: _Terms, log_likelihood: np.ndarray, sides: list[slice]) -> None:
    # A canonical start makes the result the same however the draws were arranged before.
    terms.permute(np.argsort(-np.abs(terms.values).sum(1), axis=1, kind="stable"))
    terms.vectors[...] *= np.expand_dims(terms.values.any(1), (1, 3))
    terms.reflect([terms.vectors[:, 0, :, side][..., 0] < 0 for side in sides], sides)

    few = evenly(len(log_likelihood), _REFERENCE_DRAWS)
    reference = terms.take(few[[np.argmax(log_likelihood[few])]])
    some = terms.take(few)
    for _ in range(_PASSES):
        _match(some, reference, sides)
        directions = np.concatenate([_unit(some.vectors[..., side].sum(0)) for side in sides], -1)
        reference = reference._replace(values=some.values.mean(0)[None], vectors=directions[None])
    # The largest entry of each vector is positive, and so is the sum of two-sided eigenvalues.
    first = reference.vectors[..., sides[0]].sum(1)
    flip = np.take_along_axis(first, np.abs(first).argmax(-1)[..., None], -1)[..., 0] < 0
    reference.reflect([flip, flip ^ (reference.values.sum(1) < 0)][: len(sides)], sides)
    _match(terms, reference, sides)

    order = np.lexsort((-np.abs(terms.values).sum((0, 1)), -terms.values.any(1).sum(0)))
    terms.permute(np.broadcast_to(order, terms.slots.shape))


def _match(terms: _Terms, reference: _Terms, sides: list[slice]) -> None:
    """Arrange each draw so that its terms lambda u u' are closest to the reference's."""
    overlaps = [terms.vectors[..., s] @ reference.vectors[..., s].swapaxes(2, 3) for s in sides]
    sizes = terms.values[..., None].astype(float) * reference.values[:, :, None]
    kinship = _KINSHIP * (sizes if len(sides) == 1 else np.abs(sizes))
    scores = (sizes * overlaps[0] * overlaps[-1] + kinship).sum(1)
    scores = np.nan_to_num(scores, posinf=0, neginf=0)  # One broken replicate must not end a batch.
    order = np.array([linear_sum_assignment(cost)[1] for cost in -scores.swapaxes(1, 2)])
    terms.permute(order)
    matched = [np.take_along_axis(x.sum(1), order[:, None], 1)[:, 0] for x in overlaps]
    terms.reflect([overlap < 0 for overlap in matched], sides)


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
