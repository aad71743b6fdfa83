"""One draw's linear predictor on part of a sparse design's grid, computed from the nodes."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from glnem_jax.data import Design
from glnem_jax.data.layout import Layout
from glnem_jax.model.density import compose_predictor
from glnem_jax.model.specification import Data, Parameters
from glnem_jax.model.structures import Bipartite, Matched, Structure

BLOCK_CELLS = 2**22


class Blocks:
    """Evaluates eta, under parameters that have no axis of draws."""

    def __init__(self, design: Design) -> None:
        assert design.edges is not None
        self.layout, self.intercept = design.network.layout, design.has_intercept
        self.terms = jax.device_put((design.edges.covariates, design.edges.offsets))

    def of_rows(self, parameters: Parameters, rows: np.ndarray) -> Array:
        """Return whole rows of the grid."""
        columns = np.arange(self.layout.shape[1])[None]
        return self._at(Bipartite(len(rows)), parameters, rows[:, None], columns)

    def of_cells(self, parameters: Parameters, row: np.ndarray, column: np.ndarray) -> Array:
        """Return a list of cells."""
        return self._at(Matched(len(row)), parameters, row[None], column[None])[0]

    def _at(self, structure: Structure, parameters: Parameters, row: Any, column: Any) -> Array:
        first_column = self.layout.sides[-1].start
        return _eta(structure, first_column, self.intercept, parameters, self.terms, row, column)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _eta(
    structure: Structure,
    first_column: int,
    intercept: bool,
    parameters: Parameters,
    terms: Any,
    row: Array,
    column: Array,
) -> Array:
    nodes = jnp.append(row, first_column + column)
    vectors, effects = jax.tree.map(
        lambda x: x[..., nodes], (parameters.vectors, parameters.node_effects)
    )
    own = dataclasses.replace(parameters, vectors=vectors, node_effects=effects)
    covariates, offsets = (part.at(row, column) for part in terms)
    return compose_predictor(structure, Data(None, covariates, offsets.sum(0)), own, intercept)


def sparse_grid(layout: Layout, keys: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Spread values over the grid, both ways round if undirected, with NaN where no pair is."""
    grid = sparse.coo_array((values, np.divmod(keys, layout.shape[1])), layout.shape)
    if not layout.two_sided:
        grid = grid + sparse.triu(grid, 1).T
    if layout.kind != "bipartite" and not layout.self_pairs:
        grid = grid + np.nan * sparse.eye_array(layout.shape[0])
    return sparse.csr_array(grid, dtype=np.float32)
