"""A file from which a killed run resumes."""

import dataclasses
import hashlib
import os
import time
from typing import Any

import jax
import numpy as np

from glnem_jax.inference.records import record_size, unpack
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.posterior import Posterior
from glnem_jax.results.files import UNREADABLE, check_writable, read_arrays, replacing

FORMAT_VERSION = 1
_SECONDS_BETWEEN = 5.0
_COST_RATIO = 20  # Writing takes at most about a twentieth of the run.


class Checkpoint:
    """The checkpoint at `path` of one model, data set and plan."""

    def __init__(self, path: str | os.PathLike[str], posterior: Posterior, plan: Plan) -> None:
        self.path, self.posterior, self.seed = check_writable(path), posterior, plan.seed
        # The stopping rule is left out, so that a run can resume with a larger budget.
        sampler = dataclasses.astuple(plan.sampler)
        settings = plan.chains, plan.warmup, plan.draws, plan.precision, sampler
        family = posterior.family
        names = family.name, family.link.name, posterior.slots, posterior.node_effects
        digest = hashlib.sha256(
            repr((settings, names, type(posterior.structure).__name__)).encode()
        )
        if (pooling := posterior.pooling) is not None:  # These settings are in no array.
            kind = pooling.hierarchy
            fields = [dataclasses.astuple(part) for part in (kind, pooling.prior)]
            digest.update(repr((type(kind).__name__, fields)).encode())
        for leaf in jax.tree.leaves(posterior):
            # Rounded, because another machine's arithmetic may differ in the last bits.
            digest.update(np.nan_to_num(np.frexp(leaf)[0]).astype(np.float16).tobytes())
            digest.update(np.frexp(np.nan_to_num(leaf))[1].tobytes())
        self.fingerprint, self.due = digest.hexdigest(), time.monotonic() + _SECONDS_BETWEEN

    def read(self, seed: int | None) -> Run | None:
        """Return the saved run, if any, and adopt its seed. Never overwrite another file."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file:
                arrays = read_arrays(file)
            version, fingerprint = int(arrays["version"]), str(arrays["fingerprint"])
        except UNREADABLE as error:
            raise ValueError(
                f"{self.path} exists and is not a glnem_jax checkpoint. Choose another path."
            ) from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer glnem_jax. Upgrade to resume.")
        self.seed = int(str(arrays["seed"]))
        if fingerprint != self.fingerprint or seed not in (None, self.seed):
            raise ValueError(
                f"{self.path} is the checkpoint of a fit with other data, settings or seed. "
                "Repeat that call to resume it, or choose another path."
            )
        empty: Any = np.zeros((0, record_size(self.posterior)))
        return Run.from_arrays(arrays, unpack(empty, self.posterior, empty.sum(), empty.sum()))

    def write(self, run: Run) -> None:
        started = time.monotonic()
        arrays: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "seed": str(self.seed),
            **run.to_arrays(),
        }
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
        now = time.monotonic()
        self.due = now + max(_SECONDS_BETWEEN, _COST_RATIO * (now - started))

    def write_if_due(self, run: Run) -> None:
        if time.monotonic() >= self.due:
            self.write(run)
