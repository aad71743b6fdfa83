"""The warm-up schedule, and how each block of iterations revises the tuning.

Warm-up has three stages. The first measures the metric, the second freezes it and explores the
neighbouring dimensions, and the third settles the step size under the final lift.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.inference import crossing, metric
from glnem_jax.inference.hmc import HMCInfo
from glnem_jax.inference.settings import Sampler
from glnem_jax.inference.state import Tuning
from glnem_jax.model.posterior import Point, Posterior
from glnem_jax.model.special import AnyArray

BLOCK = 10
_GROWTH = 0.35
_LARGEST_STEP = 1.25  # Beyond it a trajectory is one step, whose length cannot be jittered.


class Block(NamedTuple):
    """The instructions for one block of iterations."""

    iterations: AnyArray
    gain: AnyArray
    """How strongly the step size responds to each iteration."""
    length_gain: AnyArray
    """How strongly the trajectory's length responds to the last block."""
    renewal: AnyArray
    """The weight of this block's curvature in the average; 0 freezes the metric."""
    memory: AnyArray
    """The share of the histogram that is kept."""
    ceiling: AnyArray
    """The highest lift allowed."""
    exploring: AnyArray


class Evidence(NamedTuple):
    """What the iterations so far say about the tuning."""

    curvature: metric.Curvature
    rounding: Array
    """The estimated rounding error of a change in the log likelihood."""
    histogram: Array
    """Posterior mass in each cell of the lift's table."""
    jumps: Array
    """Recent sums of `HMCInfo.jump` and `HMCInfo.jump_growth`."""


def schedule(warmup: int) -> Block:
    """Return every block of a warm-up, stacked. The last has no iterations and fixes the lift."""
    first = np.append(np.arange(0, warmup, BLOCK), warmup)
    index, blocks = np.arange(len(first)), len(first) - 1
    settled, measured, explored = (round(share * blocks) for share in (0.15, 0.3, 0.85))
    is_first, is_third = index < measured, (index >= explored) & (index < blocks)
    return Block(
        iterations=np.diff(first, append=warmup).astype(np.int32),
        gain=np.maximum(0.03, 2.0 / (index + 4)) * (is_first | is_third),
        # A chain that is still falling towards the posterior would ask for ever longer paths.
        length_gain=0.3 * (is_first & (index >= 0.1 * blocks)) + 0.08 * is_third,
        renewal=np.where(index <= measured, 1 / np.maximum(index - settled + 2, 1), 0.0),
        memory=np.where(index < measured, 0.0, 0.99),
        # Raised slowly, so that a cell is first visited at about the lift that it needs. The
        # histogram is slow to correct a lift that is far too high.
        ceiling=np.clip(0.35 * (np.minimum(index, explored) - measured), 0, 12),
        exploring=index < explored,
    )


def pool(evidence: Evidence) -> Evidence:
    """Share the histograms of chains stacked on the first axis, so that all know every basin."""
    return evidence._replace(histogram=0 * evidence.histogram + evidence.histogram.mean(0))


def initial_tuning(posterior: Posterior, point: Point) -> tuple[Tuning, Evidence]:
    """Return placeholders, which the first block's `revise` fills in."""
    one = jnp.ones(())
    curvature = jax.eval_shape(lambda: metric.measure(posterior, point, one)[0])
    shapes = jax.eval_shape(lambda c: (c, metric.build_metric(posterior, c)), curvature)
    curvature, blank = jax.tree.map(lambda leaf: jnp.ones(leaf.shape), shapes)
    table = jnp.zeros((posterior.slots + 1, crossing.KNOTS))
    return Tuning(blank, 0.3 * one, 2.5 * one, table), Evidence(curvature, one, table, jnp.zeros(2))


def observe(
    tuning: Tuning,
    evidence: Evidence,
    point: Point,
    info: HMCInfo,
    lift: Array,
    gain: Array,
    sampler: Sampler,
) -> tuple[Tuning, Evidence]:
    """Learn from one iteration. With no gain, the tuning stays as it is."""
    step_size = tuning.step_size * jnp.exp(
        gain * (info.acceptance_rate - sampler.target_acceptance)
    )
    histogram = evidence.histogram
    if len(point.eigenvalues):
        cell = crossing.visited_cell(point.eigenvalues, tuning.metric.threshold)
        histogram += cell * jnp.exp(-lift)
    step_size = jnp.minimum(step_size, _LARGEST_STEP)
    return tuning._replace(step_size=step_size), evidence._replace(
        histogram=histogram,
        jumps=evidence.jumps + jnp.stack([info.jump, info.jump_growth]),
    )


def revise(
    tuning: Tuning,
    evidence: Evidence,
    point: Point,
    block: Block,
    posterior: Posterior,
    sampler: Sampler,
) -> tuple[Tuning, Evidence]:
    """Revise the metric, the trajectory length and the lift before a block."""

    def remeasure() -> tuple[metric.Metric, metric.Curvature, Array]:
        fresh, rounding = metric.measure(posterior, point, tuning.metric.threshold)
        average = jax.tree.map(
            lambda old, new: (1 - block.renewal) * old + block.renewal * new,
            evidence.curvature,
            fresh,
        )
        return metric.build_metric(posterior, average), average, rounding

    unchanged = tuning.metric, evidence.curvature, evidence.rounding
    measured, curvature, rounding = jax.lax.cond(block.renewal > 0, remeasure, lambda: unchanged)

    # The squared jump grows like length^2 at first and then levels off. Stop where it has begun
    # to grow more slowly than the cost.
    jump, growth = evidence.jumps
    surplus = jnp.where(jump > 0, jnp.clip(growth / jump - _GROWTH, -1, 1), 0)
    length = tuning.length * jnp.exp(block.length_gain * surplus)
    length = jnp.clip(length, 1.0, 30.0)

    lift, histogram = tuning.lift, evidence.histogram
    if posterior.selects_dimension and sampler.crossing != "off":
        # Once V is frozen nothing corrects it, so a chain could sink in a cell lifted too high.
        forced = jnp.minimum(block.ceiling, 3.0 * (sampler.crossing == "on"))
        flattening = jnp.where(block.exploring, block.ceiling, forced)
        lift = crossing.design_lift(posterior.structure.fold(histogram), block.ceiling, flattening)
    evidence = Evidence(curvature, rounding, block.memory * histogram, 0.5 * evidence.jumps)
    return Tuning(measured, tuning.step_size, length, lift), evidence
