"""What can be wrong with a fit, and what to do about it."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from glnem_jax.data import Design, Pairs, rank, sparse
from glnem_jax.data.messages import counted
from glnem_jax.inference.convergence import MAX_RHAT, Verdict
from glnem_jax.inference.driver import MAX_ROUNDING
from glnem_jax.model.edges import Edges
from glnem_jax.results.misfit import misfit_problems
from glnem_jax.results.separation import separation_problems

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

MOST_AT_MAX_RANK = 0.1
_MOST_DIVERGING = 0.001  # Of the iterations. Rarer ones are only counted in the report.
_NODES_PER_RANK = 4
_LEAST_APPROXIMATE_RANK = 3
_LEAST_CHANGES = 5


class FitWarning(UserWarning):
    """A fit should not be relied on as it stands. The message says what to do."""


@dataclasses.dataclass(frozen=True)
class Identifiability:
    """The rank of the (node, term) matrix of each node's mean covariates, and the term count."""

    rank: int
    terms: int

    @property
    def guaranteed(self) -> bool:
        """Whether the rank is full. That is sufficient to identify beta, but not necessary."""
        return self.rank == self.terms

    def __str__(self) -> str:
        found = f"The node-averaged covariates have rank {self.rank} of {self.terms}"
        if self.guaranteed:
            return f"{found}, so the coefficients are identified."
        return f"{found}, so the latent term may be able to stand in for some of them."


def identifiability(design: Design) -> Identifiability:
    if design.edges is None:
        # A time that is conditioned on has an intercept, but no outcomes to identify it.
        unseen = design.has_intercept and design.pairs.conditioned is not None
        return Identifiability(design.node_averaged_rank(), len(design.coefficients) - unseen)
    found = rank.node_averaged_rank(sparse.pairs_of_some_nodes(design), design.has_intercept, True)
    return Identifiability(found, len(design.coefficients))


def problems(fit: Fit) -> Iterator[str]:
    """Yield one message for each thing that is wrong."""
    if fit.approximation is None:
        yield from sampling_problems(fit, fit._chain_verdict)
    elif not fit.approximation.converged:
        yield (
            f"The approximation was still improving when it reached {fit.approximation.steps:,} "
            "steps. Raise max_iterations."
        )
    model, shape = fit.model, fit.design.network.layout.shape
    yield from _data_problems(fit.design)
    if model.selects_dimension and model.max_rank < model.structure.largest_rank(shape):
        share = np.mean(fit.draws.dimension == model.max_rank)
        if share > MOST_AT_MAX_RANK:
            yield (
                f"The dimension is at its limit of {model.max_rank} in {share:.0%} of the draws, "
                f"so the network may have more. Fit again with max_rank={2 * model.max_rank}."
            )
    if model.hierarchy is not None:
        mode = int(np.bincount(np.ravel(fit.draws.dimension)).argmax())
        if mode >= _LEAST_APPROXIMATE_RANK and min(shape) < _NODES_PER_RANK * mode:
            yield (
                f"With {min(shape)} nodes and {mode} dimensions, the normaliser of the prior that "
                "ties the positions together is approximate, which can bias the concentrations "
                f"and the dimension. It is accurate with {_NODES_PER_RANK} nodes for each "
                "dimension. Compare a fit with "
                f"{'max_rank' if model.selects_dimension else 'rank'}="
                f"{max(min(shape) // _NODES_PER_RANK, _LEAST_APPROXIMATE_RANK - 1)}."
            )
    yield from separation_problems(fit.design, model.family)
    yield from misfit_problems(fit.design, model, fit.draws)


def _data_problems(design: Design) -> Iterator[str]:
    pairs = design.pairs
    layers, symmetric, seen = pairs.layout.layers, [], set()
    for layer, _, own in pairs.by_layer():
        if pairs.layout.kind == "directed" and _is_symmetric(own, design.edges):
            symmetric.append(layer)
        if not np.isnan(own.outcome).all():
            seen.add(layer)
    if symmetric and (layers is None or len(symmetric) == len(seen)):
        yield (
            "Every pair has the same outcome in both directions, so each is counted twice and "
            "intervals are too narrow. If the network is undirected, leave out directed=True."
        )
    elif symmetric and layers is not None:
        yield (
            f"Every pair has the same outcome in both directions {layers.where(symmetric[0])} "
            f"({counted(len(symmetric), layers.name)} affected), so it is counted twice there and "
            "intervals are too narrow. Leave one direction of those pairs unobserved."
        )
    if layers is not None and layers.name == "layer" and len(seen) < len(layers):
        yield (
            f"No pair is observed {layers.where(min(set(range(len(layers))) - seen))}, so its "
            "intercept and eigenvalues, and any predictions there, come from the prior alone. "
            "Leave that layer out."
        )


def _is_symmetric(pairs: Pairs, edges: Edges | None) -> bool:
    """Whether the pairs seen in both directions agree, and vary enough for that to be no chance."""
    row, column = pairs.cells
    back = (
        pairs.matrix(pairs.outcome)[column, row] if edges is None else edges.outcome_at(column, row)
    )
    both = ~np.isnan(pairs.outcome + back) & (row != column)
    forth, back, is_upper = pairs.outcome[both], back[both], (row < column)[both]
    return (
        np.array_equal(forth, back)
        and int(np.count_nonzero(np.diff(forth[is_upper]))) >= _LEAST_CHANGES
    )


def sampling_problems(fit: Fit, verdict: Verdict) -> Iterator[str]:
    statistics = fit.draws.statistics
    if verdict.largest_rhat > MAX_RHAT:
        yield (
            f"The chains disagree: R-hat is {verdict.largest_rhat:.3f} for {verdict.least_agreed}, "
            f"and should be at most {MAX_RHAT}. Continue them with fit.draw_more(), or fit again "
            f"with warmup={2 * fit.plan.warmup}."
        )
    elif not verdict.converged:
        yield (
            f"There are too few effective draws: {verdict.smallest_ess:.0f} for {verdict.slowest}, "
            f"against a target of {verdict.target_ess:g}. Continue the chains with fit.draw_more()."
        )
    count = int(statistics["diverging"].sum())
    if count > _MOST_DIVERGING * statistics["iterations"].sum():
        higher = 1 - (1 - fit.plan.sampler.target_acceptance) / 4
        yield (
            f"The sampler diverged before {count:,} of {statistics['diverging'].size:,} draws, so "
            "it may have missed part of the posterior. Fit again with "
            f"sampler=Sampler(target_acceptance={higher:.4g})."
        )
    rounding = float(statistics["rounding_error"].max())
    if rounding > MAX_ROUNDING and not fit.run.double:
        yield (
            f"Rounding in float32 puts an error of about {rounding:.2g} into the sampler's accept "
            f"step, where {MAX_ROUNDING} is safe. Fit again with precision='double'."
        )
