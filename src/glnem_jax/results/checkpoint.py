"""A file from which a killed run resumes."""

import dataclasses
import os
import time
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glnem_jax.inference.records import record_size, unpack
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.families import Family
from glnem_jax.model.posterior import Posterior
from glnem_jax.model.specification import Model
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.files import UNREADABLE, check_writable, has_content, read_arrays, replacing
from glnem_jax.results.identity import fingerprint, program

FORMAT_VERSION = 1
_SECONDS_BETWEEN = 5.0
_COST_RATIO = 20  # Writing takes at most about a twentieth of the run.


class Checkpoint:
    """The checkpoint at `path` of one model, data set and plan."""

    def __init__(
        self, path: str | os.PathLike[str], model: Model, posterior: Posterior, plan: Plan
    ) -> None:
        self.path, self.posterior, self.seed = check_writable(path), posterior, plan.seed
        # `read` checks the seed. The stopping rule may change, so that a run can be extended.
        settings = dataclasses.replace(
            plan, seed=0, target_ess=None, max_iterations=Plan.max_iterations
        )
        code = _program_of(posterior.family, posterior.grid)
        self.fingerprint = fingerprint(model, posterior, settings, code)
        self.due, self.has_failed = time.monotonic() + _SECONDS_BETWEEN, False

    def read(self, seed: int | None) -> Run | None:
        """Return the saved run, if any, and adopt its seed. Never overwrite another file."""
        if not has_content(self.path):
            return None
        try:
            with self.path.open("rb") as file:
                arrays = read_arrays(file)
            version, found = int(arrays["version"]), str(arrays["fingerprint"])
        except UNREADABLE as error:
            raise ValueError(
                f"{self.path} exists and is not a glnem_jax checkpoint. Choose another path."
            ) from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer glnem_jax. Upgrade to resume.")
        self.seed = int(str(arrays["seed"]))
        if found != self.fingerprint or seed not in (None, self.seed):
            raise ValueError(
                f"{self.path} is the checkpoint of a fit with other data, settings or seed, or "
                "from another release of glnem-jax or JAX. Repeat that call to resume it, or "
                "choose another path."
            )
        empty: Any = np.zeros((0, record_size(self.posterior)))
        return Run.from_arrays(arrays, unpack(empty, self.posterior, empty.sum(), empty.sum()))

    def write(self, run: Run) -> None:
        """Save the run. If that fails, warn once and let it go on."""
        started = time.monotonic()
        arrays: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "seed": str(self.seed),
            **run.to_arrays(),
        }
        try:
            with replacing(self.path) as file:
                np.savez(file, **arrays)
        except OSError as error:
            if not self.has_failed:
                message = f"The fit goes on, but its checkpoint is not up to date. {error}"
                warnings.warn(message, FitWarning, stacklevel=2)
            self.has_failed = True
        now = time.monotonic()
        self.due = now + max(_SECONDS_BETWEEN, _COST_RATIO * (now - started))

    def write_if_due(self, run: Run) -> None:
        if time.monotonic() >= self.due:
            self.write(run)


def _program_of(family: Family, grid: tuple[int, ...]) -> Any:
    """Return what a family computes, as one of the user's own can change under the same name."""

    def log_density(family: Family, y: jax.Array, eta: jax.Array) -> Any:
        values, log_prior = family.constrain(jnp.zeros(family.size), jnp.ones(()), jnp.ones(()))
        return family.kernel(y, eta, values), family.normaliser(y, values), log_prior

    with jax.enable_x64(True):
        cells = jax.ShapeDtypeStruct(grid, float)
        return program(jax.jit(log_density).trace(family, cells, cells))
