"""One cell of a study: how its networks arise, and the model that is fitted to them."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.model.density import linear_predictor, log_density
from glnem_jax.model.scaling import check_shapes
from glnem_jax.model.simulation import sample_prior
from glnem_jax.model.specification import Data, Model, Parameters, check_count
from glnem_jax.results.identity import fingerprint, program

DATA, FIT, FOLDS, SCAN = range(4)
"""A replicate's independent streams of random numbers."""


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """A model, and a source of networks to fit it to.

    Parameters
    ----------
    name
        Names the design in the table. With the seed and a replicate's number, it decides that
        replicate's key.
    model
        The model to fit. It need not be the one that made the data.
    generate
        A pure JAX function from a key to the `Data` and the true `Parameters`. It always runs
        in float32, so that the data do not depend on the precision of the fits.
    labels
        Further columns for the table, such as ``{"nodes": 100}``.
    """

    name: str
    model: Model
    generate: Callable[[Array], tuple[Data, Parameters]]
    labels: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A design's name must be some text, not {self.name!r}.")
        if not isinstance(self.model, Model):
            raise TypeError(f"model must be a core.Model, not {type(self.model).__name__}.")
        if not callable(self.generate):
            raise TypeError("generate must be a function from a key to (Data, Parameters).")

    def replicate(self, number: int, seed: int = 0) -> tuple[Data, Parameters]:
        """Return the data and the true parameters of one replicate of a study."""
        check_count("number", number, 0)
        check_count("seed", seed, 0)
        with jax.enable_x64(False):
            return trace(self).lower().compile()(stream(self, seed, number, DATA))


class Blueprint(NamedTuple):
    """What tracing a design reveals, before anything is compiled."""

    design: Design
    data: Data
    truth: Parameters
    """Like `data`, it holds shapes."""
    fingerprint: str
    """Changes with anything that the generator or the model computes from."""


def stream(design: Design, seed: int, replicate: int, *path: int) -> np.ndarray:
    """Return the raw key of one of a replicate's streams."""
    name = np.frombuffer(hashlib.sha256(design.name.encode()).digest(), "<u4").tolist()
    sequence = np.random.SeedSequence(int(seed), spawn_key=(*name, replicate, *path))
    return sequence.generate_state(2)


def wrap(raw: Array) -> Array:
    return jax.random.wrap_key_data(raw, impl="threefry2x32")


def trace(design: Design) -> Any:
    """Trace the generator as a function of a raw key. Call it in float32."""

    def generate(raw: Array) -> tuple[Data, Parameters]:
        with jax.default_matmul_precision("highest"):
            made = design.generate(wrap(raw))
        kinds = [type(part) for part in made] if isinstance(made, tuple | list) else [type(made)]
        if kinds != [Data, Parameters]:
            raise TypeError(
                f"The generator of {design.name!r} must return (core.Data, core.Parameters), "
                f"not ({', '.join(kind.__name__ for kind in kinds)})."
            )
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tuple(made))

    return jax.jit(generate).trace(np.zeros(2, np.uint32))


def inspect(design: Design) -> Blueprint:
    """Return a design's blueprint, or raise if its model does not suit its networks."""
    model = design.model

    def density(raw: Array, data: Data) -> Array:
        return log_density(model, data, sample_prior(wrap(raw), model, data))

    with jax.enable_x64(False):
        generator = trace(design)
        data, truth = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), generator.out_info
        )
        try:
            _check_fit(model, data, truth)
        except ValueError as error:
            raise ValueError(f"In the design {design.name!r}: {error}") from None
        # Programs hold whatever a closure or a custom family reads, which no repr does.
        traced = generator, jax.jit(density).trace(np.zeros(2, np.uint32), data)
        programs = [program(part) for part in traced]
    if re.search(r"custom_call @\w*callback", programs[0][0]):
        raise ValueError(f"The generator of {design.name!r} calls back to Python. Use JAX alone.")
    return Blueprint(design, data, truth, fingerprint(design.name, model, programs))


def _check_fit(model: Model, data: Data, truth: Parameters) -> None:
    nodes = model.structure.nodes(check_shapes(model, data))
    if truth.eigenvalues.ndim != 1 or truth.vectors.shape != (*truth.eigenvalues.shape, nodes):
        raise ValueError(
            f"The true eigenvalues and vectors must have shapes (rank,) and (rank, {nodes}), "
            f"not {truth.eigenvalues.shape} and {truth.vectors.shape}."
        )
    jax.eval_shape(linear_predictor, model, data, truth)
