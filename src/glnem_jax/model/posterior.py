"""The posterior of one model on one network, in the form that a sampler needs."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from glnem_jax.model import density, effects
from glnem_jax.model.families import Family, Values
from glnem_jax.model.layers.pooling import LayerPoint, Pooling, bind_pooling
from glnem_jax.model.normaliser import OutcomeTable, tabulate
from glnem_jax.model.scaling import Scales, intercept_steps, slab_of, standardise
from glnem_jax.model.slabs import Slab
from glnem_jax.model.special import namespace, row_sums
from glnem_jax.model.specification import Data, Model, Parameters
from glnem_jax.model.structures import Structure

Sums = tuple[Any, Any]
"""Sums over pairs: a pytree of arrays whose last axis is the nodes, and one of totals."""
Visitor = Callable[["Posterior", "Point", Any], Sums]


class Point(NamedTuple):
    """The parameters in the sampler's coordinates. A dimension is active if its value is not 0."""

    coefficients: Array
    """Standardised: see `Scales`."""
    eigenvalues: Array
    vectors: Array
    family: Array
    """Unconstrained: see `Family.constrain`."""
    node_effects: Array | None
    log_node_scale: Array | None
    node_correlation: Array | None = None
    """Its inverse hyperbolic tangent."""
    layers: LayerPoint | None = None
    """If set, `eigenvalues` are the dimensions' scales and `vectors` are `Pooling`'s frames."""

    def by_layer(self) -> Point:
        """Return the point as the likelihood sees it, with each layer's own latent term."""
        if self.layers is None:
            return self
        weights = self.layers.weights
        vectors = self.vectors[-len(weights) :]
        return self._replace(eigenvalues=self.eigenvalues * weights, vectors=vectors, layers=None)

    def sums(self) -> Sums:
        """Set the arrays over nodes apart from the rest."""
        rest: dict[str, Any] = {"vectors": None, "node_effects": None}
        return (self.vectors, self.node_effects), self._replace(**rest)

    @staticmethod
    def from_sums(sums: Sums) -> Point:
        (vectors, node_effects), rest = sums
        return rest._replace(vectors=vectors, node_effects=node_effects)


class Likelihood(NamedTuple):
    """The log likelihood, up to a constant, as partial sums.

    Subtracting these before adding them up keeps a change accurate in float32, however large
    the total is.
    """

    rows: Array
    normaliser: Array

    def total(self) -> Array:
        return row_sums(jnp.append(self.rows, self.normaliser))

    def gain_over(self, other: Likelihood) -> Array:
        return row_sums(jnp.append(self.rows - other.rows, self.normaliser - other.normaliser))


class Posterior(eqx.Module):
    """A model bound to data by `condition`. Its priors' scales are arrays, so need no compiling."""

    family: Family
    structure: Structure
    data: Data
    scales: Scales
    outcomes: OutcomeTable | None
    log_indicator_prior: Array | None
    """Indexed by the dimension; `None` at a fixed rank."""
    rank: Array
    """How many of the slots start active. Fixed ranks with equal `slots` share one program."""
    slots: int = eqx.field(static=True)
    intercept: bool = eqx.field(static=True)
    node_effects: bool = eqx.field(static=True)
    slab: Slab
    has_heavy_coefficients: bool = eqx.field(static=True)
    pooling: Pooling | None = None
    intercept_steps: int = eqx.field(default=0, static=True)

    @property
    def grid(self) -> tuple[int, ...]:
        return self.data.outcome.shape

    @property
    def mesh(self) -> Mesh | None:
        """The devices that share the pairs, if there are several."""
        return None

    @property
    def layer_shape(self) -> tuple[int, ...]:
        """The grid's leading axes: one if it has layers, and otherwise none."""
        return self.grid[:-2]

    @property
    def is_intercept(self) -> np.ndarray:
        return np.arange(self.terms) < self.intercept * math.prod(self.layer_shape)

    @property
    def nodes(self) -> int:
        return sum(self.sides)

    @property
    def sides(self) -> tuple[int, ...]:
        return self.structure.sides(self.grid[-2:])

    @property
    def terms(self) -> int:
        return len(self.scales.prior_mean)

    @property
    def selects_dimension(self) -> bool:
        return self.log_indicator_prior is not None

    def family_values(self, free: Array) -> Values:
        return self.family.constrain(free, self.scales.dispersion, self.scales.prior_unit)[0]

    def over_pairs(self, visit: Visitor, point: Point, by_node: Any = None) -> Sums:
        """Add up `visit` over parts that hold each pair once. Here the whole grid is one part.

        `visit` takes a part, with its own nodes' share of `point` and of the arrays `by_node`.
        """
        return visit(self, point, by_node)

    def total(self, function: Callable[[Posterior], Array], point: Point) -> Array:
        """Add up a function of the data alone. The point only lends its shapes."""
        return function(self)

    def at_turn(self, turn: Array) -> Posterior:
        """Return the posterior for one step of an optimiser, which may see a sample of pairs."""
        return self

    def predictor(self, point: Point) -> Array:
        """Return the grid of eta."""
        parameters = Parameters(*point.by_layer()[:3], node_effects=point.node_effects)
        return density.compose_predictor(self.structure, self.data, parameters, self.intercept)

    def observed(self, grid: Array | float) -> Array:
        """Weight a grid so that its sum runs once over the observed pairs."""
        share = self.structure.share(self.data.outcome.shape)
        return jnp.where(jnp.isnan(self.data.outcome), 0, share * grid)

    def kernels(self, eta: Array, free: Array) -> Array:
        """Return each cell's part of the log likelihood, without the normaliser."""
        unseen = jnp.isnan(self.data.outcome)
        # Harmless stand-ins keep the derivatives of unobserved cells finite.
        y = jnp.where(unseen, self.scales.outcome_unit, self.data.outcome)
        eta = jnp.where(unseen, self.scales.eta_centre, eta)
        return self.observed(self.family.kernel(y, eta, self.family_values(free)))

    def row_likelihoods(self, point: Point) -> Array:
        return self._line_sums(self.kernels(self.predictor(point), point.family)).ravel()

    def _line_sums(self, grid: Array) -> Array:
        """Sum each column; or with layers each row, as their columns would need transposing."""
        return row_sums(grid) if self.layer_shape else jnp.ones(len(grid)) @ grid

    def likelihood(self, point: Point) -> Likelihood:
        """Return the exact log likelihood, less any normaliser that no parameter changes."""
        normaliser = jnp.zeros(0)
        if self.outcomes is not None:
            normaliser = self.outcomes.exact(self.family, self.family_values(point.family))
        return Likelihood(self.row_likelihoods(point), normaliser)

    def scores(self, eta: Array, free: Array) -> tuple[Array, Array]:
        """Return the gradient of the log likelihood in eta and in the family's parameters.

        The second is approximate where the normaliser varies, so it may only steer proposals.
        """

        def total(eta: Array, free: Array) -> Array:
            value = self.kernels(eta, free).sum()
            if self.outcomes is not None:
                value += self.outcomes.approximate(self.family, self.family_values(free))
            return value

        return jax.grad(total, (0, 1))(eta, free)

    def weights(self, eta: Array, free: Array) -> Array:
        """Return each cell's curvature in eta, or 0 where the log likelihood is convex."""
        slope = jax.jvp(lambda eta: self.scores(eta, free)[0], (eta,), (-jnp.ones_like(eta),))[1]
        return jnp.maximum(slope, 0)

    def term_sums(self, grid: Array) -> Array:
        """Return the sum of a grid times each standardised term."""
        assert self.data.covariates is not None
        covariates = self.data.covariates.reshape(len(self.data.covariates), grid.size)
        sums = covariates @ grid.ravel()
        if not self.intercept:
            return sums
        return jnp.append(row_sums(self._line_sums(grid)), sums)

    def node_sums(self, grids: Array) -> Array:
        """Return the gradient of `sum(grid * eta)` in the node effects, for each grid."""
        sums = self.structure.node_sums(grids)
        return sums.sum(-2) if self.layer_shape else sums

    def gradient(self, point: Point) -> Point:
        """Return the log likelihood's gradient, from one pass over the pairs; see `scores`.

        With layers, it takes and returns points `by_layer`.
        """
        return self.pull_back(point, *self.scores(self.predictor(point), point.family))

    def pull_back(self, point: Point, residuals: Array, family: Array) -> Point:
        """Turn the two `scores` into a gradient."""
        pull = self.structure.multiply(point.vectors, residuals)
        return Point(
            coefficients=self.term_sums(residuals),
            eigenvalues=0.5 * row_sums(pull * point.vectors),
            vectors=pull * point.eigenvalues[..., None],
            family=family,
            node_effects=self.node_sums(residuals) if self.node_effects else None,
            log_node_scale=jax.tree.map(jnp.zeros_like, point.log_node_scale),
            node_correlation=jax.tree.map(jnp.zeros_like, point.node_correlation),
        )

    def log_slab(self, eigenvalues: Array) -> Array:
        return self.slab.log_density(eigenvalues / self.scales.slab) - jnp.log(self.scales.slab)

    def log_prior(self, point: Point) -> Array:
        """Return the log prior of the continuous parameters, up to a constant given K."""
        scales = self.scales
        total = density.log_coefficient_prior(
            point.coefficients, scales, self.intercept_steps, self.has_heavy_coefficients
        )
        total += self.log_slab(point.eigenvalues).sum()
        total += self.family.constrain(point.family, scales.dispersion, scales.prior_unit)[1]
        if point.node_effects is not None and point.log_node_scale is not None:
            covariance = self.effect_covariance(point)
            total += effects.log_prior(point.node_effects, covariance, scales.node)
            total += point.log_node_scale.sum()
            if covariance.correlation is not None:
                total += 2 * jnp.log(covariance.residual)
        if self.pooling is not None and point.layers is not None:
            total += self.pooling.log_prior(point.vectors, point.layers, point.eigenvalues != 0)
        return total

    def effect_covariance(self, point: Point) -> effects.Covariance:
        assert point.log_node_scale is not None
        correlation = jax.tree.map(jnp.tanh, point.node_correlation)
        return effects.Covariance(self.structure, jnp.exp(point.log_node_scale), correlation)

    def constant(self, point: Point) -> Array:
        """Return the part of the log likelihood that `likelihood` leaves out."""
        if self.outcomes is not None:
            return jnp.zeros(())
        return self.total(
            lambda part: part.observed(part.family.normaliser(part.data.outcome, {})).sum(), point
        )


def condition(model: Model, data: Data, slots: int | None = None) -> Posterior:
    """Bind a model to data. NumPy arrays are prepared on the host, and JAX arrays by JAX.

    At a fixed rank, `slots` pads the draws with dimensions that stay inactive.
    """
    given = data
    data, scales = standardise(model, data)
    pooling = None if model.hierarchy is None else bind_pooling(model, given.outcome)
    family, outcomes = model.family, None
    # A family's own grids, such as binomial trials, are read like the data's.
    family = jax.tree.map(lambda leaf: _complete(model.structure, leaf, data.outcome), family)
    if family.normaliser_varies:
        cells = np.nonzero(model.structure.is_pair(np.empty(data.outcome.shape, bool)))
        outcomes = tabulate(data.outcome[..., *cells].ravel())
    model = dataclasses.replace(model, family=family)
    return assemble(Posterior, model, data.outcome.shape, data, scales, outcomes, slots, pooling)


def assemble[P: Posterior](
    build: Callable[..., P],
    model: Model,
    shape: tuple[int, ...],
    data: Data,
    scales: Scales,
    outcomes: OutcomeTable | None,
    slots: int | None = None,
    pooling: Pooling | None = None,
) -> P:
    """Call a posterior's constructor, given the data as they are to be read."""
    xp, law = namespace(scales), None
    if model.selects_dimension:
        law = xp.asarray(model.prior.ssibp(model.max_rank).log_indicator_probabilities())
    flags = (
        xp.asarray(model.slots, "int32"),
        slots or model.slots,
        model.intercept,
        model.node_effects,
        slab_of(model, shape),
        model.prior.has_heavy_coefficients,
        pooling,
        intercept_steps(model, shape),
    )
    return build(model.family, model.structure, data, scales, outcomes, law, *flags)


def _complete(structure: Structure, leaf: Array, outcome: Array) -> Array:
    if np.ndim(leaf) < 2:
        return leaf
    xp = namespace(leaf, outcome)
    return xp.where(xp.isnan(outcome), 1.0, structure.complete(xp.asarray(leaf, float)))
