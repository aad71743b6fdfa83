"""Convergence of the identified quantities.

R-hat and the bulk effective sample size follow Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021), and agree with ArviZ. They are computed here because importing ArviZ takes longer than a
small network takes to sample.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from glnem_jax.inference.records import Draws

MAX_RHAT = 1.01


def identified(draws: Draws, terms: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """Return the (chain, draw) arrays that do not depend on the order or signs of dimensions.

    They are the coefficients, the family's parameters, the node effects' covariance, the
    dimension, the k-th largest positive and negative eigenvalues or singular values (0 when
    absent; listed if present in over a fifth of the draws), and the log likelihood. With layers,
    eigenvalues are named [k, layer], counting from 1, and the k-th largest concentrations, the
    step and the feedback join them.
    """
    parameters = draws.parameters
    beta, eigenvalues = np.asarray(parameters.beta), np.asarray(parameters.eigenvalues)
    names = range(beta.shape[-1]) if terms is None else terms
    found: dict[str, Any] = {f"beta[{name}]": beta[..., k] for k, name in enumerate(names)}
    for name, value in parameters.family.items():
        if value.ndim == 2:
            found[name] = value
        else:
            found |= {f"{name}[{k}]": value[..., k] for k in range(value.shape[-1])}
    if (scale := parameters.node_scale) is not None and draws.two_sided:
        found |= {"sender_scale": scale[..., 0], "receiver_scale": scale[..., 1]}
    elif scale is not None:
        found["node_scale"] = scale
    if parameters.node_correlation is not None:
        found["node_correlation"] = parameters.node_correlation
    found["dimension"] = draws.dimension
    if (layers := parameters.layers) is None:
        found |= _ranked_eigenvalues(eigenvalues, draws.two_sided, "")
    else:
        for layer in range(eigenvalues.shape[2]):
            found |= _ranked_eigenvalues(
                eigenvalues[:, :, layer], draws.two_sided, f", {layer + 1}"
            )
        sides = ("row_", "column_") if draws.two_sided else ("",)
        for side, name in enumerate(sides):
            values = np.asarray(layers.concentration)[..., side]
            if values.size and np.ptp(values):
                found |= _ranked(
                    values * (np.asarray(layers.scales) != 0), f"{name}concentration[{{}}]"
                )
        optional = {"step": layers.step, "feedback": layers.feedback}
        found |= {name: value for name, value in optional.items() if value is not None}
    found["log_likelihood"] = draws.log_likelihood
    return {name: np.asarray(value, float) for name, value in found.items()}


def _ranked(values: np.ndarray, pattern: str, sign: int = 1) -> dict[str, np.ndarray]:
    sizes = np.sort(np.maximum(sign * values, 0))[..., ::-1]
    common = np.flatnonzero((sizes > 0).mean((0, 1)) > 0.2)
    return {pattern.format(k + 1): sign * sizes[..., k] + 0.0 for k in common}  # Not -0.


def _ranked_eigenvalues(values: np.ndarray, two_sided: bool, layer: str) -> dict[str, np.ndarray]:
    if two_sided:
        return _ranked(np.abs(values), f"singular_value[{{}}{layer}]")
    positive = _ranked(values, f"positive_eigenvalue[{{}}{layer}]")
    return positive | _ranked(values, f"negative_eigenvalue[{{}}{layer}]", -1)


def rhat(values: np.ndarray) -> float:
    """Return the rank-normalised split R-hat of a (chain, draw) array; 1 if it never varies."""
    if not np.isfinite(values).all():
        return np.inf
    halves = _split(values)
    return max(_rhat(_normal_scores(x)) for x in (halves, np.abs(halves - np.median(halves))))


def bulk_ess(values: np.ndarray) -> float:
    """Return the bulk effective sample size; the number of draws if they never vary."""
    return mean_ess(_normal_scores(_split(values)), False) if np.isfinite(values).all() else 0.0


def mean_ess(values: np.ndarray, split: bool = True) -> float:
    """Return the effective sample size for the mean of a (chain, draw) array."""
    values = _split(values) if split else values
    if np.ptp(values) == 0:
        return float(values.size)
    length = values.shape[1]
    spectrum = np.fft.rfft(values - values.mean(1, keepdims=True), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(0) / length
    within = covariance[0] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[0] + values.mean(1).var(ddof=1))
    correlation[0] = 1
    # Geyer's initial monotone sequence, over sums of neighbouring lags.
    pairs = correlation[: max((length - 1) // 2, 1) * 2].reshape(-1, 2).sum(1)
    stop = int(np.argmax(np.append(pairs[:-1] <= 0, True)))
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + max(correlation[2 * stop], 0)
    return float(values.size / max(time, 1 / np.log10(values.size)))


def standard_error(values: np.ndarray) -> float:
    """Return the Monte Carlo standard error of the mean of a (chain, draw) array."""
    values = np.asarray(values, float)
    return float(values.std(ddof=1) / np.sqrt(mean_ess(values)))


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether every identified quantity has R-hat <= 1.01 and enough effective draws."""

    target_ess: float
    largest_rhat: float
    least_agreed: str
    smallest_ess: float
    slowest: str

    @property
    def converged(self) -> bool:
        return self.largest_rhat <= MAX_RHAT and self.smallest_ess >= self.target_ess

    def __str__(self) -> str:
        return (
            f"{'Converged' if self.converged else 'Not converged'}: the largest R-hat is "
            f"{self.largest_rhat:.3f} ({self.least_agreed}; target {MAX_RHAT}) and the smallest "
            f"effective sample size is {self.smallest_ess:.0f} ({self.slowest}; "
            f"target {self.target_ess:g})."
        )


def judge(draws: Draws, target_ess: float, terms: Sequence[str] | None = None) -> Verdict:
    """Return the verdict on draws with axes (chain, draw)."""
    quantities = identified(draws, terms)
    largest = max((rhat(values), name) for name, values in quantities.items())
    smallest = min((bulk_ess(values), name) for name, values in quantities.items())
    return Verdict(target_ess, *largest, *smallest)


def _split(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[group].reshape(values.shape)


def _rhat(values: np.ndarray) -> float:
    if not np.ptp(values, axis=1).any():
        return np.inf if np.ptp(values) else 1.0
    ratio = values.mean(1).var(ddof=1) / values.var(1, ddof=1).mean()
    return float(np.sqrt(ratio + 1 - 1 / values.shape[1]))
