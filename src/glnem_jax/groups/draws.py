"""A grouped fit's draws, with one order and one set of signs throughout."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from glnem_jax.groups.standardising import Standardised
from glnem_jax.inference.records import Draws
from glnem_jax.inference.run import name_leaves
from glnem_jax.model.specification import LayerParameters, Parameters
from glnem_jax.results.alignment import align


class GroupDraws(NamedTuple):
    """NumPy arrays that start with the axes (chain, draw). Inactive dimensions are 0."""

    singular_values: np.ndarray
    """(group, rank): D."""
    left_vectors: np.ndarray
    """(rank, row): every group's U, in the order of the table's rows."""
    axes: np.ndarray
    """(group, rank, column): V."""
    noise: np.ndarray
    """(group,): sigma."""
    shared_axes: np.ndarray | None
    """(rank, column): A, if the groups are pooled."""
    concentration: np.ndarray | None
    """(rank,): b, if it is learned."""
    parents: np.ndarray
    """(group, rank): the shared axis that each axis was drawn around, counting from 0."""
    log_likelihood: np.ndarray
    statistics: dict[str, np.ndarray]

    @property
    def dimension(self) -> np.ndarray:
        """The number of active dimensions."""
        return (self.singular_values[:, :, 0] != 0).sum(-1)

    def scalars(self) -> Draws:
        """Return the draws without their vectors, in the form that the diagnostics take."""
        by_parent = np.take_along_axis(self.singular_values, np.argsort(self.parents), -1)
        scales: Any = np.sqrt(np.square(by_parent, dtype=float).mean(2))
        sides: Any = np.zeros((*scales.shape, 2))
        if self.concentration is not None:
            sides[..., 1] = self.concentration
        own: Any = self
        layers, family = LayerParameters(scales, sides), {"sigma": own.noise}
        parameters = Parameters(
            scales[..., :0], own.singular_values, own.axes[..., :0], family, layers=layers
        )
        return Draws(parameters, own.log_likelihood, own.statistics, two_sided=True)


def pool_chains(array: np.ndarray) -> np.ndarray:
    """Merge the axes (chain, draw)."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def from_core(draws: Draws, data: Standardised, pooling: str) -> GroupDraws:
    """Return the sampler's draws without their padding, or raise if any is not finite."""
    arrays = name_leaves(draws.parameters) | {"log_likelihood": np.asarray(draws.log_likelihood)}
    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise FloatingPointError(
            f"The sampler broke down: some draws of {', '.join(broken)} are not finite. Look for "
            "extreme values, and try precision='double' or scale=True."
        )
    values, vectors, rows = arrays["eigenvalues"], arrays["vectors"], -len(data.spreads)
    is_active, shared = arrays["layers.scales"] != 0, arrays["layers.mean_vectors"][..., rows:]
    concentration = arrays["layers.concentration"][..., 1] * is_active
    return GroupDraws(
        singular_values=np.abs(values),
        left_vectors=data.to_rows(vectors[..., :rows] * np.sign(values)[..., None]),
        axes=vectors[..., rows:] * (values != 0)[..., None],
        noise=arrays["family.sigma"] * data.noise_factors(),
        shared_axes=None if pooling == "none" else shared * is_active[..., None],
        concentration=concentration if pooling == "hierarchical" else None,
        parents=np.broadcast_to(np.arange(values.shape[-1], dtype=np.int16), values.shape),
        log_likelihood=arrays["log_likelihood"],
        statistics=name_leaves(draws.statistics),
    )


def aligned(draws: GroupDraws, members: list[np.ndarray]) -> GroupDraws:
    """Permute and reflect each group's dimensions, which leaves every U D V' as it was.

    A loosely pooled group's dimensions change places from draw to draw, so each group is aligned
    on its own. It then takes the order of the shared axes that its own are most often drawn
    around, or else the order of size. Its signs face the shared axes, or else the largest group's.
    """
    draws = _with_shared_aligned(draws)
    left, found = np.empty_like(draws.left_vectors), []
    for group, rows in enumerate(members):
        values, parents = draws.singular_values[:, :, group], draws.parents[:, :, group]
        vectors = np.concatenate([draws.axes[:, :, group], draws.left_vectors[..., rows]], -1)
        if draws.shared_axes is not None and draws.concentration is None:
            order = np.argsort(parents)
            vectors = np.take_along_axis(vectors, order[..., None], 2)
            vectors = _facing(vectors, draws.shared_axes)
        else:
            order, vectors = _arranged(values, vectors, draws.log_likelihood)
        values, parents = (np.take_along_axis(x, order, -1) for x in (values, parents))
        if draws.concentration is not None:
            is_child = parents[..., None, :] == np.arange(values.shape[-1])[:, None]
            counts = (is_child & (values != 0)[..., None, :]).sum((0, 1))
            order = linear_sum_assignment(counts, maximize=True)[1]
            values, parents, vectors = (x[:, :, order] for x in (values, parents, vectors))
        found.append((values, parents, vectors[..., : draws.axes.shape[-1]]))
        left[..., rows] = vectors[..., draws.axes.shape[-1] :]

    values, parents, axes = (np.stack(parts, 2) for parts in zip(*found, strict=True))
    means = axes.mean((0, 1))
    target = means[np.argmax([len(rows) for rows in members])]
    if draws.shared_axes is not None:
        target = draws.shared_axes.mean((0, 1))
    signs = np.where((means * target).sum(-1, keepdims=True) < 0, -1, 1).astype(np.int8)
    axes *= signs
    for sign, rows in zip(signs, members, strict=True):
        left[..., rows] *= sign
    return draws._replace(singular_values=values, left_vectors=left, axes=axes, parents=parents)


def _with_shared_aligned(draws: GroupDraws) -> GroupDraws:
    if draws.shared_axes is None:
        return draws
    layers = draws.scalars().parameters.layers
    assert layers is not None
    order, shared = _arranged(np.asarray(layers.scales), draws.shared_axes, draws.log_likelihood)
    parents = np.take_along_axis(np.argsort(order)[:, :, None], draws.parents, -1)
    concentration = draws.concentration
    if concentration is not None:
        concentration = np.take_along_axis(concentration, order, -1)
    return draws._replace(
        shared_axes=shared, concentration=concentration, parents=parents.astype(np.int16)
    )


def _arranged(values: Any, vectors: Any, log_likelihood: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return where each aligned dimension came from, and the aligned vectors."""
    found = align(Draws(Parameters(values[..., :0], values, vectors), log_likelihood, {}))
    # Aligning only permutes the sizes, so their ranks trace the permutation.
    ranks = np.argsort(np.argsort(np.asarray(found.parameters.eigenvalues)))
    return np.take_along_axis(np.argsort(values), ranks, -1), np.asarray(found.parameters.vectors)


def _facing(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Reflect the vectors whose leading part points away from its target."""
    overlaps = (vectors[..., : targets.shape[-1]] * targets).sum(-1, keepdims=True)
    return np.where(overlaps < 0, -vectors, vectors)
