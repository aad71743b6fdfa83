"""Climbing the bound until it levels off, dropping the dimensions that do not earn their place."""

import dataclasses
import functools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import jax
import numpy as np

from glnem_jax.inference.driver import needs_double
from glnem_jax.inference.programs import by_shape, cast, shapes_of, start_compiling
from glnem_jax.inference.records import Draws
from glnem_jax.inference.settings import Plan
from glnem_jax.inference.variational import bound, response
from glnem_jax.inference.variational.drawing import draw
from glnem_jax.model.posterior import Posterior

HALVINGS = 3
_TOLERANCE = 0.002  # A round's gain in the bound, for each coordinate of each node.
_DRIFT = 0.03  # In a round, of a standardised coefficient.
_FADING = 0.1  # In a round, of the logarithm of an eigenvalue.


@dataclasses.dataclass(frozen=True)
class Approximation:
    """How an approximate fit ended. It takes the place of the chains' verdict."""

    method: Literal["variational", "map"]
    converged: bool
    steps: int
    timings: dict[str, float]

    def __str__(self) -> str:
        what = "a variational posterior" if self.method == "variational" else "a point estimate"
        ending = "levelled off after" if self.converged else "was still rising after"
        return (
            f"Approximate: this is {what}, whose bound {ending} {self.steps:,} steps. "
            "method='mcmc' is exact."
        )


def approximate(
    posterior: Posterior,
    plan: Plan,
    method: Literal["variational", "map"],
    draws: int | None,
    watch: Callable[[str, int, int], None],
) -> tuple[Draws, Approximation]:
    """Return one chain of independent draws from the approximation, or its mode as one draw.

    `posterior` holds NumPy arrays. `watch` is told a stage, and its work done and to do.
    """
    random, marks = np.random.default_rng(plan.seed), [time.perf_counter()]
    key = random.integers(2**32, size=2, dtype=np.uint32)
    with jax.enable_x64(needs_double(posterior, plan)):
        placed = jax.device_put(cast(posterior))
        noise = cast(random.normal(size=(2 * posterior.slots, posterior.nodes)))
        watch("starting", 0, 1)
        begin, advance, *multiply = _compile(placed, method == "variational")
        found, steps, converged = _climb(
            begin.result()(noise, placed), advance.result(), key, placed, plan, watch
        )
        factors = jax.device_get(found)
        marks.append(time.perf_counter())
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(factors)):
            raise FloatingPointError(
                "The approximation broke down: some of its parameters are not finite. Look for "
                "extreme outcomes or offsets, and try precision='double' or another family."
            )
        watch("drawing", 0, 1)
        is_used = np.append(factors.signs != 0, posterior.node_effects)
        factors, law = factors._replace(root=factors.root * is_used[:, None, None]), None
        if method == "variational":
            there = jax.device_put(factors)
            law = response.respond(
                random,
                lambda *arrays: multiply[0].result()(*cast(arrays), there, placed),
                posterior.terms + posterior.family.size,
                factors,
            )
        result = draw(random, factors, law, posterior, draws)
    watch("drawing", 1, 1)
    seconds = np.diff([*marks, time.perf_counter()]).tolist()
    timings = dict(zip(("optimise", "draws"), seconds, strict=True))
    return result, Approximation(method, converged, steps, timings)


@by_shape
def _compile(posterior: Posterior, has_intervals: bool) -> list[Future[Any]]:
    """Start compiling `begin`, `advance` and any `multiply`, which goes on while the first runs."""
    pool, programs = ThreadPoolExecutor(3), []

    def start(function: Callable[..., Any], *arguments: Any) -> Any:
        traced = jax.jit(functools.partial(function)).trace(*arguments, posterior)
        programs.append(start_compiling(pool, traced.lower()))
        return shapes_of(traced.out_info)

    state = start(bound.begin, cast(np.zeros((2 * posterior.slots, posterior.nodes))))
    start(bound.advance, state, np.zeros(2, np.uint32), cast(1.0))
    if has_intervals:
        offsets = cast(np.zeros(state.factors.root.shape[1:]))
        direction = cast(np.zeros(posterior.terms + posterior.family.size + offsets.size))
        start(response.multiply, direction, offsets, state.factors)
    pool.shutdown(wait=False)
    return programs


def _climb(
    state: bound.State,
    advance: Callable[..., tuple[bound.State, bound.Summary]],
    key: Any,
    posterior: Posterior,
    plan: Plan,
    watch: Callable[..., None],
) -> tuple[bound.Factors, int, bool]:
    """Halve the step size whenever a round changes little, and stop after `HALVINGS` of that."""
    law, unit = jax.device_get((posterior.log_indicator_prior, posterior.scales.eta_unit))
    last: Any = None
    halvings, bounds = 0, []
    while halvings <= HALVINGS and int(state.steps) < plan.max_iterations:
        state, summary = advance(state, key, cast(0.5**halvings), posterior)
        before, (last, signs) = last, jax.device_get((summary, state.factors.signs))
        bounds.append(last.bound)
        if before is None:
            continue
        is_active, growth = signs != 0, last.mean.eigenvalues - before.mean.eigenvalues
        count = posterior.nodes * (is_active.sum() + posterior.node_effects)
        drift = np.abs(last.mean.coefficients - before.mean.coefficients).max(initial=0) / unit
        # While the coefficients drift, any gain counts. A loss means that the steps are too large.
        needed = (drift < _DRIFT) * (_TOLERANCE * count + 0.5)
        lag = 2 if halvings else 1  # Later gains are small beside the bound's noise.
        is_level = len(bounds) > lag and not bounds[-1] > bounds[-1 - lag] + lag * needed
        if law is not None:
            # Large steps make a dimension look worse than it is, so it must also be fading.
            is_judged = (growth < -_FADING) | (is_level and halvings >= HALVINGS - 1)
            is_dropped = is_active & is_judged & ~_worth_keeping(last.worth, is_active, law)
            state = state._replace(factors=state.factors._replace(signs=signs * ~is_dropped))
            is_level &= not is_dropped.any()
        if is_level:
            halvings, bounds = halvings + 1, []
        watch("fitting", halvings, HALVINGS + 1)
    return state.factors._replace(mean=summary.mean), int(state.steps), halvings > HALVINGS


def _worth_keeping(worth: np.ndarray, is_active: np.ndarray, law: np.ndarray) -> np.ndarray:
    """Return the set of dimensions whose worth best outweighs the SS-IBP's prior against them."""
    order = np.argsort(np.where(is_active, -worth, np.inf))[: is_active.sum()]
    count = np.argmax(np.cumulative_sum(worth[order], include_initial=True) + law[: len(order) + 1])
    return np.isin(np.arange(len(worth)), order[:count])
