"""Climbing the bound until it levels off, dropping the dimensions that do not earn their place."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from glnem_jax.inference.driver import needs_double
from glnem_jax.inference.programs import cast
from glnem_jax.inference.records import Draws
from glnem_jax.inference.settings import Plan
from glnem_jax.inference.variational import bound, response
from glnem_jax.inference.variational.drawing import draw
from glnem_jax.model.posterior import Posterior

HALVINGS = 3
_TOLERANCE = 0.002  # A round's gain in the bound, for each normal factor.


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
        state = _begin(noise, placed)
        factors, steps, converged = _climb(state, key, placed, plan, watch)
        marks.append(time.perf_counter())
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(factors)):
            raise FloatingPointError(
                "The approximation broke down: some of its parameters are not finite. Look for "
                "extreme outcomes or offsets, and try precision='double' or another family."
            )
        watch("drawing", 0, 1)
        vectors, effects = jax.device_get(_spreads(factors, placed))
        spreads = np.vstack([vectors * (factors.signs != 0)[:, None], np.zeros(posterior.nodes)])
        spreads[-1] = 0 if effects is None else effects
        law = None
        if method == "variational":
            law = response.respond(
                lambda direction: _multiply(cast(direction), factors, key, placed),
                posterior.terms + posterior.family.size,
                spreads,
            )
        result = draw(random, factors, spreads, law, posterior, draws)
    watch("drawing", 1, 1)
    seconds = np.diff([*marks, time.perf_counter()]).tolist()
    timings = dict(zip(("optimise", "draws"), seconds, strict=True))
    return result, Approximation(method, converged, steps, timings)


_begin = jax.jit(bound.begin)
_advance = jax.jit(bound.advance)
_multiply = jax.jit(response.multiply)
_spreads = jax.jit(bound.Factors.spreads)


def _climb(
    state: bound.State, key: Any, posterior: Posterior, plan: Plan, watch: Callable[..., None]
) -> tuple[bound.Factors, int, bool]:
    """Halve the step size whenever a round gains little, and stop once that has happened enough."""
    halvings, best = 0, -np.inf
    for steps in range(bound.ROUND, plan.max_iterations + bound.ROUND, bound.ROUND):
        state, summary = _advance(state, key, cast(0.5**halvings), posterior)
        factors, value, worth = jax.device_get(summary)
        is_active = factors.signs != 0
        count = posterior.nodes * (is_active.sum() + posterior.node_effects)
        is_level, best = not value > best + _TOLERANCE * count + 0.5, value
        if is_level and posterior.log_indicator_prior is not None:
            is_kept = _worth_keeping(worth, is_active, np.asarray(posterior.log_indicator_prior))
            if (is_kept != is_active).any():
                signs = np.where(is_kept, factors.signs, 0)
                state = state._replace(factors=state.factors._replace(signs=signs))
                is_level = False
        halvings += is_level
        watch("fitting", halvings, HALVINGS + 1)
        if halvings > HALVINGS:
            return factors, steps, True
    return factors, steps, False


def _worth_keeping(worth: np.ndarray, is_active: np.ndarray, law: np.ndarray) -> np.ndarray:
    """Return the set of dimensions whose worth best outweighs the SS-IBP's prior against them."""
    order = np.argsort(np.where(is_active, -worth, np.inf))[: is_active.sum()]
    count = np.argmax(np.append(0, np.cumsum(worth[order])) + law[: len(order) + 1])
    return np.isin(np.arange(len(worth)), order[:count])
