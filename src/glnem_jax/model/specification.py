"""What a user states: the prior, the model, the data and a set of parameters."""

import math
import numbers
from typing import Literal

import equinox as eqx
from jax import Array

from glnem_jax.model.families import Family, Values
from glnem_jax.model.layers.hierarchies import Groups, Hierarchy
from glnem_jax.model.special import AnyArray
from glnem_jax.model.ssibp import SSIBP
from glnem_jax.model.structures import Structure, Symmetric


def check_count(name: str, value: object, least: int) -> None:
    """Raise unless `value` is a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")


class Prior(eqx.Module):
    """The prior. The default is Loyal and Chen's, made free of units and given heavy tails.

    Parameters
    ----------
    alpha, kappa
        The SS-IBP's parameters: by default 1 / d and d^1.1, where d is `max_rank`.
    slab
        The prior of an active eigenvalue. ``"pareto"`` has heavy tails. ``"laplace"`` is the
        published one, which at a fixed rank is normal with the same variance, 2 b^2.
    slab_scale
        The slab's scale b: by default sqrt(n / 2).
    coef
        The prior of each coefficient. ``"t"`` is Student's t with 3 degrees of freedom, for
        covariates standardised by their medians. ``"normal"`` is the published one, for
        covariates standardised by their means and standard deviations.
    coef_scale
        Its scale: by default 10, or 2.5 for the slopes under ``"t"``.
    dispersion_scale
        The scale of the half-Cauchy prior on `sigma` or `dispersion`.
    node_scale
        The scale of the half-normal prior on the standard deviation of node effects.
    concentration_scale
        With layers, the scale of the half-normal prior on a concentration, in multiples of n.
    step_scale
        Over time, the scale of the half-normal prior on the size of an eigenvalue's step, as a
        share of its dimension's scale.
    feedback_scale
        The standard deviation of the feedback alpha: by default `concentration_scale` times n,
        over the mean spectral norm of the outcomes.
    autoscale
        Whether the scales apply to standardised covariates and outcomes, so that the answer
        does not depend on their units. `False` applies them literally, and makes the published
        `slab` and `coef` the defaults.
    """

    alpha: float | None = eqx.field(default=None, static=True)
    kappa: float | None = eqx.field(default=None, static=True)
    slab_scale: float | None = eqx.field(default=None, static=True)
    coef_scale: float | None = eqx.field(default=None, static=True)
    dispersion_scale: float = eqx.field(default=1.0, static=True)
    node_scale: float = eqx.field(default=2.0, static=True)
    autoscale: bool = eqx.field(default=True, static=True)
    concentration_scale: float = eqx.field(default=10.0, static=True)
    step_scale: float = eqx.field(default=0.5, static=True)
    feedback_scale: float | None = eqx.field(default=None, static=True)
    slab: Literal["pareto", "laplace"] | None = eqx.field(default=None, static=True)
    coef: Literal["t", "normal"] | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if self.slab not in (None, "pareto", "laplace"):
            raise ValueError(f"The prior's slab must be 'pareto' or 'laplace', not {self.slab!r}.")
        if self.coef not in (None, "t", "normal"):
            raise ValueError(f"The prior's coef must be 't' or 'normal', not {self.coef!r}.")
        scales = "slab", "coef", "dispersion", "node", "concentration", "step", "feedback"
        for name in ("alpha", *(f"{kind}_scale" for kind in scales)):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"The prior's {name} must be a positive number, not {value!r}.")
        if self.kappa is not None and not 0 <= self.kappa < math.inf:
            raise ValueError(f"The prior's kappa must be 0 or more, not {self.kappa!r}.")

    @property
    def has_heavy_slab(self) -> bool:
        return self.autoscale if self.slab is None else self.slab == "pareto"

    @property
    def has_heavy_coefficients(self) -> bool:
        return self.autoscale if self.coef is None else self.coef == "t"

    def ssibp(self, max_rank: int) -> SSIBP:
        """Return the prior on which of `max_rank` dimensions are active."""
        alpha = 1 / max(max_rank, 1) if self.alpha is None else self.alpha
        return SSIBP(max_rank, alpha, max_rank**1.1 if self.kappa is None else self.kappa)


class Model(eqx.Module):
    """A generalised linear network eigenmodel: g(E[Y_ij]) = beta'x_ij + u_i' Lambda u_j.

    Parameters
    ----------
    family
        The distribution of the outcomes, with its link.
    max_rank
        The most latent dimensions. It must be below the number of nodes.
    rank
        If given, the dimension is fixed at this and `max_rank` is ignored.
    intercept
        Whether beta starts with an intercept.
    node_effects
        Whether to add a_i + a_j (a_i + b_j if two-sided), normal with a learned scale and
        summing to zero.
    structure
        `Symmetric()`, `Directed()` or `Bipartite(rows)`.
    hierarchy
        For an outcome with layers: `Multilayer()`, `Longitudinal()` or `Groups(sizes)`. Each
        layer then has an intercept of its own, and all share the node effects.
    """

    family: Family
    max_rank: int = eqx.field(default=10, static=True, kw_only=True)
    rank: int | None = eqx.field(default=None, static=True, kw_only=True)
    intercept: bool = eqx.field(default=True, static=True, kw_only=True)
    node_effects: bool = eqx.field(default=False, static=True, kw_only=True)
    prior: Prior = eqx.field(default_factory=Prior, kw_only=True)
    structure: Structure = eqx.field(default_factory=Symmetric, kw_only=True)
    hierarchy: Hierarchy | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise TypeError(f"family must be a Family, such as Poisson(), not {self.family!r}.")
        if not isinstance(self.prior, Prior):
            raise TypeError(f"prior must be a Prior, not {self.prior!r}.")
        check_count("max_rank", self.max_rank, 0)
        if self.rank is not None:
            check_count("rank", self.rank, 0)
        structure = self.structure
        if isinstance(self.hierarchy, Groups) == structure.centred:
            raise ValueError("The Groups hierarchy and the Rectangular structure go together.")
        if self.node_effects and not structure.centred:
            raise ValueError("Groups have different rows, so they cannot share node effects.")
        is_bipartite = structure.two_sided and not structure.paired_sides
        if is_bipartite and self.hierarchy is not None and self.hierarchy.feedback:
            raise ValueError(
                "A bipartite network has no feedback, as a node's neighbours are on the other "
                "side. Use persistence alone."
            )

    @property
    def slots(self) -> int:
        """How many dimensions, active or not, a draw holds."""
        return self.max_rank if self.rank is None else self.rank

    @property
    def selects_dimension(self) -> bool:
        return self.rank is None and self.max_rank > 0


class Data(eqx.Module):
    """One network, as arrays. With layers, (row, column) becomes (layer, row, column).

    Parameters
    ----------
    outcome
        Shape (row, column), with NaN where a pair is unobserved.
    covariates
        Shape (covariate, row, column), without the intercept.
    offset
        Shape (row, column): added to the linear predictor.
    """

    outcome: AnyArray
    covariates: AnyArray | None = None
    offset: AnyArray | None = None


class LayerParameters(eqx.Module):
    """The parameters that tie layers together.

    Parameters
    ----------
    scales
        Shape (rank,): tau, the size of a dimension's eigenvalues; exactly 0 if it is inactive.
    concentration
        Shape (rank, side): b, how closely a dimension's vectors follow their parent's.
    mean_vectors
        Shape (rank, node): the parent of exchangeable layers.
    step
        Over time, the standard deviation of an eigenvalue's step, as a share of its scale.
    feedback
        Over time, alpha, if the model has it.
    """

    scales: Array
    concentration: Array
    mean_vectors: Array | None = None
    step: Array | None = None
    feedback: Array | None = None


class Parameters(eqx.Module):
    """One value of every parameter, in the data's own units.

    Parameters
    ----------
    beta
        Shape (term,), the intercept first.
    eigenvalues
        Shape (rank,), exactly 0 where a dimension is inactive. Singular values if two-sided.
    vectors
        Shape (rank, node): U transposed, so its rows are orthonormal and sum to zero. If
        two-sided, (rank, row + column): U transposed beside V transposed.
    family
        The family's parameters by name.
    node_effects, node_scale
        Shapes (node,) and (), if the model has node effects. If two-sided, (row + column,)
        and (2,).
    node_correlation
        The correlation of a node's sender and receiver effects, if it has both.
    layers
        With layers, their own parameters. `eigenvalues` and `vectors` then have a first axis for
        the layers, and beta starts with an intercept for each. Two-sided eigenvalues keep their
        signs, so that vectors agree between layers.
    """

    beta: Array
    eigenvalues: Array
    vectors: Array
    family: Values = eqx.field(default_factory=dict)
    node_effects: Array | None = None
    node_scale: Array | None = None
    node_correlation: Array | None = None
    layers: LayerParameters | None = None
