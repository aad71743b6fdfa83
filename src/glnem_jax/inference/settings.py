"""The sampler's settings."""

import dataclasses
import math
from typing import Any, Literal

import equinox as eqx

from glnem_jax.model.specification import check_count

MIN_WARMUP = 50
_STORED_NUMBERS = 2**26
_LIMITS = {
    "chains": 10**4,
    "warmup": 10**6,
    "draws": 10**7,
    "max_iterations": 10**8,
    "replicates": 10**6,
}


def check_limits(**settings: Any) -> None:
    """Refuse a count so large that it must be a slip. A `Plan` does not, so any saved one loads."""
    for name, most in _LIMITS.items():
        if settings.get(name, 0) > most:
            raise ValueError(f"{name} must be at most {most:,}, not {settings[name]:,}.")


def affordable_draws(size: int) -> int:
    """Return the default number of draws of `size` numbers: 1,000, or down to 100 if large."""
    return max(100, min(Plan.draws, _STORED_NUMBERS // int(size)))


class Sampler(eqx.Module):
    """How to sample. Every choice leaves the posterior unchanged.

    Parameters
    ----------
    kernel
        The BlackJAX kernel for the continuous parameters. NUTS needs no trajectory length, but
        evaluates the density at every step and is several times slower.
    crossing
        Whether to lift the barriers between dimensions: where warm-up finds that it pays,
        always, or never.
    target_acceptance
        The acceptance rate that warm-up tunes the step size to.
    max_steps
        The most gradient evaluations in one trajectory.
    """

    kernel: Literal["hmc", "nuts"] = eqx.field(default="hmc", static=True)
    crossing: Literal["auto", "on", "off"] = eqx.field(default="auto", static=True)
    target_acceptance: float = eqx.field(default=0.88, static=True)
    max_steps: int = eqx.field(default=256, static=True)

    def __check_init__(self) -> None:
        if self.kernel not in ("hmc", "nuts"):
            raise ValueError(f"kernel must be 'hmc' or 'nuts', not {self.kernel!r}.")
        if self.crossing not in ("auto", "on", "off"):
            raise ValueError(f"crossing must be 'auto', 'on' or 'off', not {self.crossing!r}.")
        if not 0 < self.target_acceptance < 1:
            raise ValueError(
                f"target_acceptance must be between 0 and 1, not {self.target_acceptance!r}."
            )
        check_count("max_steps", self.max_steps, 4)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long to sample, and in what precision. `gj.fit` describes the fields."""

    chains: int = 4
    warmup: int = 1000
    draws: int = 1000
    target_ess: float | None = 400
    max_iterations: int = 50_000
    seed: int = 0
    precision: Literal["auto", "single", "double"] = "auto"
    sampler: Sampler = dataclasses.field(default_factory=Sampler)

    def __post_init__(self) -> None:
        least = {"chains": 1, "warmup": MIN_WARMUP, "draws": 4, "max_iterations": 4, "seed": 0}
        for name, value in least.items():
            check_count(name, getattr(self, name), value)
        if self.target_ess is not None and not 0 < self.target_ess < math.inf:
            raise ValueError(f"target_ess must be positive or None, not {self.target_ess!r}.")
        if self.precision not in ("auto", "single", "double"):
            raise ValueError(
                f"precision must be 'auto', 'single' or 'double', not {self.precision!r}."
            )
        if not isinstance(self.sampler, Sampler):
            raise TypeError(
                f"sampler must be a Sampler, such as Sampler(kernel='nuts'), not {self.sampler!r}."
            )
