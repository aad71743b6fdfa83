"""The front door: from a formula and a network to a `Fit`."""

import dataclasses
import os
import secrets
from collections.abc import Mapping
from typing import Any, Literal

from glnem_jax.data import Network, build_design
from glnem_jax.data.grids import bind
from glnem_jax.inference.driver import new_run
from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.families import Family
from glnem_jax.model.links import Link
from glnem_jax.model.specification import Prior
from glnem_jax.modelling import build_model, check_memory
from glnem_jax.results.checkpoint import Checkpoint
from glnem_jax.results.fit import Fit
from glnem_jax.results.monitor import complete


def fit(
    formula: str,
    network: Network,
    *,
    family: str | Family,
    link: str | Link | None = None,
    max_rank: int = 10,
    rank: int | None = None,
    node_effects: bool | Literal["auto"] = "auto",
    feedback: bool = False,
    persistence: bool = False,
    prior: Prior | None = None,
    trials: str | None = None,
    missing: Literal["error", "drop"] = "error",
    context: Mapping[str, Any] | None = None,
    chains: int = Plan.chains,
    warmup: int = Plan.warmup,
    draws: int = Plan.draws,
    target_ess: float | None = Plan.target_ess,
    max_iterations: int = Plan.max_iterations,
    method: Literal["mcmc"] = "mcmc",
    sampler: Sampler | None = None,
    precision: Literal["auto", "single", "double"] = "auto",
    seed: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit g(E[Y_ij]) = beta'x_ij + u_i' Lambda u_j, inferring the latent dimension.

    A directed or bipartite network has u_i' S v_j instead, with a position for each node as a
    sender and as a receiver. Its pairs too are independent given the parameters.

    With layers or times, each has its own intercept, positions and eigenvalues. The positions are
    drawn around a shared mean, or around those of the time before.

    Parameters
    ----------
    formula
        A formulaic formula, such as ``"trade ~ log_distance + nodesum(log_gdp)"``. It may use
        ``offset`` and the node terms ``nodesum``, ``absdiff``, ``match``, ``product``,
        ``sender`` and ``receiver``.
    family, link
        The outcome's distribution and link, by name or as objects.
    max_rank
        The most latent dimensions to consider; capped at one less than the number of nodes (on
        the smaller side, if bipartite).
    rank
        Fix the dimension instead of inferring it. 0 gives an ordinary GLM.
    node_effects
        Whether each node has its own level of activity. ``"auto"`` includes them if the formula
        has a node term, whose intervals would otherwise be too narrow, if a pair is unobserved,
        or if the network is directed or bipartite.
    feedback
        Over time, whether nodes are pulled towards their neighbours of the time before.
    persistence
        Over time, whether a pair's previous outcome is a covariate. Like `feedback`, it needs
        every pair observed at every time but the last.
    prior
        The default does not depend on the data's units. See `Prior`.
    trials
        For the binomial family, the column with each pair's number of trials.
    missing
        ``"drop"`` leaves out observed pairs that lack a covariate, and counts them.
    context
        Further names that the formula may use.
    chains, warmup, draws
        The number of chains, and each one's warm-up iterations and first draws.
    target_ess
        Keep drawing until every identified quantity has this effective sample size and an R-hat
        of at most 1.01. Long runs are thinned. ``None`` stops after `draws`.
    max_iterations
        The most iterations a chain may take after warm-up in pursuit of `target_ess`.
    sampler
        The choice of kernel, and its settings. See `Sampler`.
    precision
        ``"auto"`` uses float32 unless its rounding error would matter, and then float64.
    seed
        Makes the draws repeatable. If it is left out, one is chosen and kept as ``fit.plan.seed``.
    progress
        Whether to show a progress bar.
    checkpoint
        A file that is kept up to date while sampling. Repeating the call resumes from it.

    Examples
    --------
    >>> import glnem_jax as gj
    >>> network = gj.datasets.load_les_miserables()
    >>> fit = gj.fit("weight ~ 1", network, family="poisson", seed=0)  # doctest: +SKIP
    >>> fit.dimension_probabilities()  # doctest: +SKIP
    """
    if not isinstance(network, Network):
        raise TypeError(
            f"network must be a Network, not {type(network).__name__}. Build one with "
            "Network.from_dyads, from_edges, from_adjacency or from_networkx."
        )
    if method != "mcmc":
        raise ValueError(f"Unknown method {method!r}. The only method is 'mcmc'.")
    chosen_seed = secrets.randbits(31) if seed is None else seed
    sampler = Sampler() if sampler is None else sampler
    plan = Plan(chains, warmup, draws, target_ess, max_iterations, chosen_seed, precision, sampler)
    check_memory(network.layout, 1, 0, plan)  # Before every pair is listed.
    design = build_design(
        formula, network, missing=missing, trials=trials, context=context, persistence=persistence
    )
    model = build_model(
        design,
        family=family,
        link=link,
        max_rank=max_rank,
        rank=rank,
        node_effects=node_effects,
        feedback=feedback,
        prior=prior,
    )
    check_memory(network.layout, len(design.terms), model.slots, plan)

    posterior = bind(model, design.pairs)
    run, saver = new_run(posterior, plan), None
    if checkpoint is not None:
        saver = Checkpoint(checkpoint, posterior, plan)
        run = saver.read(seed) or run
        plan = dataclasses.replace(plan, seed=saver.seed)
    complete(run, posterior, plan, progress, saver)
    result = Fit.from_run(design, model, plan, run)
    result.warn()
    return result
