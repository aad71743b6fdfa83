"""One chain as three pure functions: `begin`, `retune` and `advance`.

`sampling.sample` composes them under `jit`, and `driver` calls them from threads. An iteration's
noise depends only on the chain's key and the iteration's number, so the draws do not depend on
how a run is cut into calls.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import warmup
from glnem_jax.inference.gibbs import gibbs_noise, gibbs_step
from glnem_jax.inference.hmc import HMCInfo, hmc_noise, hmc_step
from glnem_jax.inference.noise import Uniform, draw_noise
from glnem_jax.inference.parts import parts_of
from glnem_jax.inference.records import Record, pack
from glnem_jax.inference.settings import Sampler
from glnem_jax.inference.start import start_point
from glnem_jax.inference.state import State, Tuning
from glnem_jax.model.posterior import Posterior
from glnem_jax.model.special import AnyArray

_PATIENCE = 1000  # Iterations. A well-tuned chain waits a few dozen at most for its next draw.


class Chain(NamedTuple):
    """Everything needed to continue a chain."""

    key: Array
    """Raw key data, so that a chain is plain numbers."""
    iteration: Array
    state: State
    tuning: Tuning
    evidence: warmup.Evidence
    since_draw: Array
    """Since the last stored draw: iterations, gradients, divergences, and draws thinned away."""


class Request(NamedTuple):
    """When `advance` stops: after `iterations`, or sooner once it has stored `draws`."""

    iterations: AnyArray
    draws: AnyArray
    thin: AnyArray
    gain: AnyArray


class StepInfo(NamedTuple):
    hmc: HMCInfo
    lift: Array
    is_draw: Array
    """Whether to keep the new state. The kept ones are draws from the posterior."""


def iterate(
    key: Array, state: State, posterior: Posterior, tuning: Tuning, sampler: Sampler
) -> tuple[State, StepInfo]:
    """Run HMC, realign any layers, and then run Gibbs."""
    key, nuts_key = jax.random.split(key) if sampler.kernel == "nuts" else (key, key)
    parts = parts_of(posterior)
    requests = (
        hmc_noise(posterior),
        parts.realign_noise(posterior),
        gibbs_noise(posterior),
        Uniform(),
    )
    continuous, signs, discrete, uniform = draw_noise(key, requests)
    state, info = hmc_step(nuts_key, continuous, state, posterior, tuning, sampler)
    state = state._replace(point=parts.realign(signs, state.point, posterior))
    lift = jnp.zeros(())
    if posterior.selects_dimension:
        state, lift = gibbs_step(discrete, state, posterior, tuning)
    # Negated so that a chain lost in NaN still fills its draws, and ends.
    return state, StepInfo(info, lift, ~(lift > -jnp.log(uniform)))


@jax.default_matmul_precision("highest")
def begin(key: Array, noise: Array, posterior: Posterior) -> tuple[Chain, Array]:
    """Start a chain from raw key data and the noise that `start_point` takes.

    Also return the constant that completes the log likelihood.
    """
    point = start_point(noise, posterior)
    tuning, evidence = warmup.initial_tuning(posterior, point)
    state = State(point, posterior.likelihood(point))
    chain = Chain(key, jnp.zeros((), jnp.int32), state, tuning, evidence, jnp.zeros(4))
    return chain, posterior.constant(point)


@jax.default_matmul_precision("highest")
def retune(chain: Chain, block: warmup.Block, posterior: Posterior, sampler: Sampler) -> Chain:
    """Prepare a chain for a block of warm-up."""
    tuning, evidence = warmup.revise(
        chain.tuning, chain.evidence, chain.state.point, block, posterior, sampler
    )
    return chain._replace(tuning=tuning, evidence=evidence, since_draw=jnp.zeros(4))


@jax.default_matmul_precision("highest")
def advance(
    chain: Chain, request: Request, records: Array, posterior: Posterior, sampler: Sampler
) -> tuple[Chain, Array, Array]:
    """Iterate. Return the chain, the packed records, and how many of them are filled.

    `records` is the buffer to fill, with a row more than `request.draws` at least.
    """
    last = chain.iteration + request.iterations
    key = jax.random.wrap_key_data(chain.key, impl="threefry2x32")

    def proceed(carry: tuple[Chain, Array, Array]) -> Array:
        return _any_in_batch((carry[0].iteration < last) & (carry[2] < request.draws))

    def step(carry: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        old, records, stored = carry
        state, (info, lift, is_draw) = iterate(
            jax.random.fold_in(key, old.iteration), old.state, posterior, old.tuning, sampler
        )
        tuning, evidence = warmup.observe(
            old.tuning, old.evidence, state.point, info, lift, request.gain, sampler
        )
        counts = old.since_draw + jnp.array([1, info.steps, info.diverging, is_draw], float)
        # A lift that warm-up set far too high could hold a chain for good without a draw.
        is_trapped = counts[0] % (_PATIENCE * request.thin) == 0
        tuning = tuning._replace(lift=jnp.where(is_trapped, 0.5, 1.0) * tuning.lift)
        record = Record(
            state.point,
            posterior.family_values(state.point.family),
            state.likelihood.total(),
            info.acceptance_rate,
            tuning.step_size,
            counts,
        )
        # Every iteration writes the next free row, but only a stored draw moves past it.
        records = jax.lax.dynamic_update_index_in_dim(records, pack(record), stored, 0)
        is_stored = counts[3] >= request.thin
        counts = jnp.where(is_stored, 0, counts)
        new = Chain(old.key, old.iteration + 1, state, tuning, evidence, counts)
        return new, records, jnp.minimum(stored + is_stored, request.draws)

    return jax.lax.while_loop(proceed, step, (chain, records, jnp.zeros((), jnp.int32)))


@jax.custom_batching.custom_vmap
def _any_in_batch(flag: Array) -> Array:
    """Return `flag`, or under `vmap` whether it holds for any member of the batch.

    A loop whose members stop separately would copy every record at every iteration. Instead,
    those that finish early keep going, and write to a spare row.
    """
    return flag


_any_in_batch.def_vmap(lambda _size, _batched, flags: (_any_in_batch(flags.any()), False))
