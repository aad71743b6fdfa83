"""The front door: from a formula and a network to a `Fit`."""

import contextlib
import dataclasses
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax

from glnem_jax.data import Network
from glnem_jax.data.grids import bind
from glnem_jax.data.lags import check_option
from glnem_jax.inference.driver import new_run
from glnem_jax.inference.settings import Plan, Sampler, affordable_draws
from glnem_jax.inference.variational.driver import approximate
from glnem_jax.model.families import Family
from glnem_jax.model.links import Link
from glnem_jax.model.specification import Prior, check_count
from glnem_jax.modelling import build_model
from glnem_jax.planning import check_memory, check_time, choose_design, draw_size
from glnem_jax.results.checkpoint import Checkpoint
from glnem_jax.results.fit import Fit
from glnem_jax.results.monitor import complete, progress_bar

METHODS = ("mcmc", "variational", "map")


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
    draws: int | None = None,
    target_ess: float | None = Plan.target_ess,
    max_iterations: int = Plan.max_iterations,
    method: Literal["mcmc", "variational", "map"] = "mcmc",
    max_hours: float | None = 6,
    devices: Sequence[Any] | None = None,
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
        Whether each node has its own level of activity. ``"auto"`` includes them unless the data
        cannot inform them: no node has three observed pairs, or the formula has a term for each.
    feedback
        Over time, whether nodes are pulled towards their neighbours of the time before.
    persistence
        Over time, whether a pair's previous outcome is a covariate. The first time is then
        conditioned on. Like `feedback`, it needs every pair observed at every time but the last.
    prior
        The default does not depend on the data's units. See `Prior`.
    trials
        For the binomial family, the column with each pair's number of trials.
    missing
        ``"drop"`` leaves out observed pairs that lack a covariate, and counts them.
    context
        Further names that the formula may use.
    chains, warmup, draws
        The number of chains, and each one's warm-up iterations and first draws. The default is
        1,000 draws, or as few as 100 if the positions of that many would pass 270 MB.
    target_ess
        Keep drawing until every identified quantity has this effective sample size and an R-hat
        of at most 1.01. Long runs are thinned. ``None`` stops after `draws`.
    max_iterations
        The most iterations a chain may take after warm-up in pursuit of `target_ess`.
    method
        ``"mcmc"`` is exact. ``"variational"`` is an approximation for large single networks, whose
        steps cost in proportion to the edges and nodes. ``"map"`` is that approximation's mode
        alone. Of the settings above, they read `draws`, and `max_iterations` as a limit on steps.
    max_hours
        Refuse an exact fit of over 1,500 nodes that is estimated to take longer. ``None`` never
        refuses.
    devices
        The one JAX device to run on, or several that share an edge list's tiles in an exact fit.
        The default is the local ones, once the network is large. Under ``jax.distributed``, every
        process makes the same call, with ``jax.devices()``.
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
    _check_method(method, network, devices, checkpoint)
    layout, is_exact = network.layout, method == "mcmc"
    check_count("chains", chains, 1)
    check_count("max_rank", max_rank, 0)
    if rank is not None:
        check_count("rank", rank, 0)
    stored = chains * draw_size(layout, max_rank if rank is None else rank)
    plan = Plan(
        chains if is_exact else 1,
        warmup,
        affordable_draws(stored) if draws is None else draws,
        target_ess,
        max_iterations,
        _choose_seed(seed, devices),
        precision,
        Sampler() if sampler is None else sampler,
    )
    if is_exact:
        check_time(layout, plan, devices, max_hours)
    check_option(layout, "persistence", persistence)
    options = {"missing": missing, "trials": trials, "context": context, "persistence": persistence}
    design = choose_design(formula, network, family, plan, is_exact, devices, options)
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
    check_memory(layout, len(design.terms), model.slots, plan, design.edges is not None)

    posterior = bind(model, design, devices=devices, sampled=not is_exact)
    only = devices[0] if devices and len(devices) == 1 else None
    with jax.default_device(only) if only else contextlib.nullcontext():
        if method == "mcmc":
            run, saver = new_run(posterior, plan), None
            if checkpoint is not None:
                saver = Checkpoint(checkpoint, model, posterior, plan)
                run = saver.read(seed) or run
                plan = dataclasses.replace(plan, seed=saver.seed)
            complete(run, posterior, plan, progress, saver)
            result = Fit.from_run(design, model, plan, run)
        else:
            with progress_bar(progress) as show:
                found = approximate(posterior, plan, method, draws, show)
            result = Fit._from_approximation(design, model, plan, *found)
    result.warn()
    return result


def _check_method(
    method: str, network: Network, devices: Sequence[Any] | None, checkpoint: object
) -> None:
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. The methods are: {', '.join(METHODS)}.")
    if devices is not None and not (
        isinstance(devices, Sequence)
        and devices
        and all(isinstance(d, jax.Device) for d in devices)
    ):
        raise TypeError(f"devices must be a list such as jax.devices(), not {devices!r}.")
    if method == "mcmc":
        if checkpoint is not None and _spans_processes(devices):
            raise ValueError("A fit that several processes share cannot keep a checkpoint.")
        return
    if network.layers is not None:
        raise ValueError(
            f"method={method!r} fits a single network, and this one has {network.layers.name}s. "
            "Use method='mcmc', or fit one at a time."
        )
    if len(devices or ()) > 1 or checkpoint is not None:
        name = "devices" if checkpoint is None else "checkpoint"
        raise ValueError(f"{name}= is for method='mcmc'. Leave it out with method={method!r}.")


def _spans_processes(devices: Sequence[Any] | None) -> bool:
    return len({device.process_index for device in devices or ()}) > 1


def _choose_seed(seed: int | None, devices: Sequence[Any] | None) -> int:
    if seed is None and _spans_processes(devices):
        raise ValueError("Processes that share a fit must all pass the same seed=.")
    return secrets.randbits(31) if seed is None else seed
