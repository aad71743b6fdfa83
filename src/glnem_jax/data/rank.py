"""Whether the coefficients are identified, in whatever units the covariates come."""

from collections.abc import Sequence

import numpy as np

from .messages import quoted
from .pairs import Pairs

# R's lm() takes a column for collinear when less than this share of it is new.
_TOLERANCE = 1e-7
_ROUNDING = 16 * np.finfo(float).eps
_BLOCK = 65_536


def require_full_rank(
    pairs: Pairs, used: np.ndarray, terms: Sequence[str], has_intercept: bool
) -> None:
    """Refuse covariates that are constant or collinear on the `used` rows, naming the terms."""
    first = int(has_intercept)
    covariates, terms = pairs.covariates[:, first:], terms[first:]
    if not terms:
        return
    centre, scale, noise = np.transpose([_units(x[used], has_intercept) for x in covariates.T])
    refuse_constant([term for term, share in zip(terms, noise, strict=True) if share >= 1])
    if has_intercept and pairs.layer is not None:
        covariates, centre = _within_layers(pairs, covariates, used), np.zeros(len(terms))
        is_flat = np.abs(covariates[used]).max(0) / scale < _TOLERANCE + noise
        if is_flat.any() and (layers := pairs.layout.layers):
            raise ValueError(
                f"Constant within each {layers.name}: {quoted(np.array(terms)[is_flat])}. Each "
                f"{layers.name} has its own intercept, so remove such a term from the formula."
            )

    # The R of a QR decomposition, built up in blocks to avoid a second copy of the covariates.
    triangle = np.zeros((len(terms), len(terms)))
    for start in range(0, len(used), _BLOCK):
        block = covariates[start : start + _BLOCK][used[start : start + _BLOCK]]
        stacked = np.vstack([triangle, (block - centre) / scale])
        triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
    triangle /= np.linalg.norm(triangle, axis=0)
    for j in range(1, len(terms)):
        weights = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j]))
        if abs(triangle[j, j]) < _TOLERANCE + noise[j] + weights @ noise[:j]:
            others = [terms[i] for i in np.flatnonzero(weights > 1e-5 * weights.max()).tolist()]
            raise ValueError(
                f"The terms are collinear on the {used.sum():,} pairs used: {terms[j]!r} is a "
                f"linear function of {quoted(others, 20)}. Remove one of them from the formula."
            )


def _within_layers(pairs: Pairs, covariates: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The covariates less their mean in each layer, which that layer's intercept takes up."""
    centred = covariates.copy()
    for k in np.unique(np.asarray(pairs.layer)[used]):
        rows = used & (pairs.layer == k)
        centred[rows] -= centred[rows].mean(0)
    return centred


def refuse_constant(terms: Sequence[str]) -> None:
    """Stop if there are any constant `terms`."""
    if terms:
        raise ValueError(
            f"Constant on the pairs used: {quoted(terms)}. The effect of a term that never varies "
            "cannot be estimated, so remove it from the formula."
        )


def node_averaged_rank(pairs: Pairs, has_intercept: bool, by_source: bool = False) -> int:
    """The rank of the (node, term) matrix of each node's mean covariates.

    With two sides, a node has one mean as a sender and another as a receiver. If
    `by_source`, only the sources have all their pairs here, and the result is a lower bound.
    """
    known, layout = ~np.isnan(pairs.offset), pairs.layout
    # Each layer has a latent term of its own, so a node has a mean in each.
    start = 0 if pairs.layer is None else pairs.layer[known] * layout.n_roles
    source, target = (role[known] + start for role in pairs.roles)
    size = layout.n_roles * layout.n_layers

    def totals(values: np.ndarray) -> np.ndarray:
        once = np.where(by_source | (source == target), 0, values)
        return np.bincount(source, values, size) + np.bincount(target, once, size)

    counts = totals(np.ones(len(source)))
    means = np.ones((np.count_nonzero(counts), pairs.covariates.shape[1]))
    if not means.size:
        return 0
    for j in range(int(has_intercept), means.shape[1]):
        values = pairs.covariates[known, j]
        # Scaled over pairs, not nodes: means that differ only by rounding must stay negligible.
        centre, scale, _ = _units(values, has_intercept)
        means[:, j] = totals((values - centre) / scale)[counts > 0] / counts[counts > 0]
    if has_intercept and pairs.layer is not None:
        layer = np.flatnonzero(counts) // layout.n_roles
        means = np.hstack([np.eye(layout.n_layers)[layer], means[:, 1:]])
    return int(np.linalg.matrix_rank(means, tol=_TOLERANCE * np.sqrt(len(means))))


def _units(values: np.ndarray, centred: bool) -> tuple[float, float, float]:
    """A centre and a scale for a column, and the share of its range that rounding could explain."""
    low, high = values.min(), values.max()
    size = max(abs(low), abs(high))
    noise = _ROUNDING * size / (high - low) if high > low else 1.0
    return (values.mean(), high - low, noise) if centred else (0.0, size, noise)
