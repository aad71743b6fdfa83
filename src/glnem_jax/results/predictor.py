"""The linear predictor of many draws and many pairs, a bounded chunk at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from glnem_jax.data import Pairs
from glnem_jax.inference.records import Draws
from glnem_jax.model.families import Family
from glnem_jax.model.specification import Parameters, check_count

_CELLS = 2**21  # Draws times rows in a chunk: 16 MB.
_MOST_ROWS = 2**15  # A family may sum a series of a hundred terms for each row of one draw.
_ROW_MULTIPLE = 128  # Tables of similar length share one compiled program.


def evenly(total: int, count: int | None) -> np.ndarray:
    """Return `count` evenly spaced positions below `total`, or all if there are no more."""
    if count is None:
        return np.arange(total)
    check_count("draws", count, 1)
    count = min(count, total)
    return np.arange(count) * total // count


def flatten(draws: Draws, count: int | None = None) -> Parameters:
    """Return the parameters with one leading `draw` axis, evenly thinned to at most `count`."""
    total = draws.log_likelihood.size
    kept = slice(None) if count is None else evenly(total, count)
    return jax.tree.map(lambda x: x.reshape(total, *x.shape[2:])[kept], draws.parameters)


def in_layer(parameters: Parameters, layer: int) -> Parameters:
    """Return the parameters with one layer's latent term, if they have layers. Beta stays whole."""
    if parameters.layers is None:
        return parameters
    values, vectors = parameters.eigenvalues[..., layer, :], parameters.vectors[..., layer, :, :]
    return dataclasses.replace(parameters, eigenvalues=values, vectors=vectors, layers=None)


@dataclasses.dataclass(frozen=True, eq=False)
class Chunk:
    """Some consecutive pairs under every draw.

    The methods apply the family in float64 and return NumPy arrays of shape (draw, row), which
    are NaN wherever `eta` or `y` is. All the chunks of one pass share one compiled program.

    Attributes
    ----------
    rows
        Which of the pairs these are.
    eta
        Shape (draw, row). NaN for a pair whose covariates or number of trials are unknown.
    family
        The family, with these rows' trials.
    values
        The family's parameters, shaped (draw, 1), or (draw, 1, cutpoint), to broadcast.
    width
        The number of rows that the chunk is padded to for JAX.
    """

    rows: slice
    eta: np.ndarray
    family: Family
    values: dict[str, np.ndarray]
    width: int

    def mean(self) -> np.ndarray:
        """Return E[Y]."""
        return self._apply("mean")

    def zero_probability(self) -> np.ndarray:
        """Return P(Y = 0)."""
        return self._apply("zero_probability")

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Return the log density of these rows' outcomes `y`, of shape (row,)."""
        return self._apply("log_density", y)

    def kernel(self, y: np.ndarray) -> np.ndarray:
        """Return the log density without the family's normaliser."""
        return self._apply("kernel", y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Return P(Y <= y), for `y` of shape (row,) in the family's support."""
        return self._apply("cdf", y)

    def sample(self, random: np.random.Generator) -> np.ndarray:
        """Draw one outcome for each draw and row."""
        return self._apply("sample", keys=random.integers(2**32, size=(len(self.eta), 2)))

    def _apply(
        self, method: str, y: np.ndarray | None = None, keys: np.ndarray | None = None
    ) -> np.ndarray:
        count = self.eta.shape[1]
        unknown = np.isnan(self.eta[0] if y is None else self.eta[0] + y)

        def padded(array: Any) -> Any:
            if np.ndim(array) == 0:
                return array
            # A rejection sampler that is given NaN may never stop.
            filled = np.empty((*array.shape[:-1], self.width))
            filled[..., :count], filled[..., count:] = array, 1
            filled[..., np.flatnonzero(unknown)] = 1
            return filled

        family, y, eta = jax.tree.map(padded, (self.family, y, self.eta))
        keys = None if keys is None else keys.astype(np.uint32)
        with jax.enable_x64(True):
            result = np.asarray(_by_draw(method, family, y, keys, eta, self.values))[:, :count]
        return np.where(unknown, np.nan, result)


@functools.partial(jax.jit, static_argnums=0)
def _by_draw(method: str, family: Family, y: Any, keys: Any, eta: Any, values: Any) -> Array:
    def one(draw: tuple[Array | None, Array, dict[str, Array]]) -> Array:
        key, eta, values = draw
        first = [] if y is None else [y]
        if key is not None:
            first = [jax.random.wrap_key_data(key, impl="threefry2x32")]
        return getattr(family, method)(*first, eta, {name: v[0] for name, v in values.items()})

    return jax.lax.map(one, (keys, eta, values))


def chunks(family: Family, parameters: Parameters, pairs: Pairs) -> Iterator[Chunk]:
    """Yield the linear predictor of `pairs`, in order, under draws from `flatten`.

    Examples
    --------
    The posterior mean of each pair's expected outcome::

        parts = chunks(fit.model.family, flatten(fit.draws, 1000), fit.design.pairs)
        means = np.concatenate([chunk.mean().mean(0) for chunk in parts])
    """
    beta = np.asarray(parameters.beta, float)
    extra = beta.shape[1] - pairs.covariates.shape[1]  # The intercepts of all layers but one.

    @functools.lru_cache(maxsize=1)
    def terms(layer: int) -> _NodeTerms:
        return _NodeTerms(in_layer(parameters, layer))

    def predictor(rows: slice) -> np.ndarray:
        part = pairs.take(rows)
        eta = beta[:, extra:] @ part.covariates.T
        for layer, own, single in part.by_layer():
            eta[:, own] += terms(layer).of(*single.roles)
        if extra:  # Swap the last layer's intercept for each row's own.
            eta += beta[:, part.layer] - beta[:, [extra]]
        eta += part.offset
        return eta

    return chunks_of(family, parameters.family, pairs, len(beta), predictor)


def chunks_of(
    family: Family,
    values: dict[str, Any],
    pairs: Pairs,
    draws: int,
    predictor: Callable[[slice], np.ndarray],
) -> Iterator[Chunk]:
    """Yield the chunks of `pairs`, given a function from rows to a new (draw, row) array of eta."""
    if not len(pairs):
        return
    values = {name: np.asarray(value, float)[:, None] for name, value in values.items()}
    pieces = math.ceil(len(pairs) / np.clip(_CELLS // draws, 1, _MOST_ROWS))
    width = _ROW_MULTIPLE * math.ceil(len(pairs) / pieces / _ROW_MULTIPLE)
    for start in range(0, len(pairs), width):
        rows = slice(start, min(start + width, len(pairs)))
        part, eta = pairs.take(rows), predictor(rows)
        if part.trials is not None:
            eta[:, np.isnan(part.trials)] = np.nan
        yield Chunk(rows, eta, family_of(family, part), values, width)


def family_of(family: Family, pairs: Pairs) -> Family:
    """Return the family with the trials of `pairs`, whether they came as a column or a grid."""
    layout = pairs.layout

    def by_row(leaf: Any) -> Any:
        if np.ndim(leaf) < 2:
            return leaf
        if np.shape(leaf) not in (layout.shape, layout.grid):
            raise ValueError(
                f"The {family.name} family holds a matrix of shape {np.shape(leaf)}, but the "
                f"network's is {layout.grid}."
            )
        return np.broadcast_to(np.asarray(leaf, float), layout.grid)[pairs.cells]

    return jax.tree.map(by_row, family).with_trials(pairs.trials)


class _NodeTerms:
    """u_i' Lambda u_j + a_i + a_j, as one inner product of [lambda u_i, 1, a_i], [u_j, a_j, 1].

    Here i and j are roles, so that with two sides u_j is the receiver's v and a_j its b.
    """

    def __init__(self, parameters: Parameters) -> None:
        eigenvalues, vectors = np.asarray(parameters.eigenvalues), np.asarray(parameters.vectors)
        draws, _, nodes = vectors.shape
        active = np.flatnonzero(eigenvalues.any(0))
        count, extra = len(active), 0 if parameters.node_effects is None else 2
        self.right = np.ones((draws, count + extra, nodes))
        self.weights = np.ones((draws, count + extra, 1))
        self.order = np.arange(count + extra)
        self.right[:, :count], self.weights[:, :count, 0] = (
            vectors[:, active],
            eigenvalues[:, active],
        )
        if extra:
            self.right[:, count], self.order[count:] = parameters.node_effects, (count + 1, count)

    def of(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        sources, row = np.unique(source, return_inverse=True)
        left = self.right[:, :, sources][:, self.order] * self.weights
        first, span = target.min(), int(np.ptp(target)) + 1
        if len(sources) * span > 8 * len(source):  # Scattered pairs would waste most of a block.
            total = np.zeros((len(left), len(source)))
            for k in range(left.shape[1]):
                total += left[:, k, row] * self.right[:, k, target]
            return total
        block = np.ascontiguousarray(left.swapaxes(1, 2)) @ self.right[:, :, first : first + span]
        return block.reshape(len(block), -1).take(row * span + (target - first), axis=1)
