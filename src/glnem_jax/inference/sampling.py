"""The whole sampler as one pure function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import warmup as warming
from glnem_jax.inference.chain import Chain, Request, advance, begin, retune
from glnem_jax.inference.records import Draws, record_size, unpack
from glnem_jax.inference.settings import Plan, Sampler, check_limits
from glnem_jax.model.posterior import Posterior, condition
from glnem_jax.model.specification import Data, Model

_MOST_ITERATIONS = 2**30
_SETTINGS = "chains", "warmup", "draws", "thin", "sampler", "vectorise_chains"


@functools.partial(jax.jit, static_argnames=_SETTINGS)
def sample(
    key: Array,
    model: Model,
    data: Data,
    *,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    thin: int = 1,
    sampler: Sampler = Sampler(),  # noqa: B008
    vectorise_chains: bool | None = None,
) -> Draws:
    """Draw from the posterior, start and warm-up included. Works under `jit` and `vmap`.

    It computes in JAX's default float type: float32, or float64 within `jax.enable_x64(True)`.
    Numerical trouble comes back in `Draws.statistics`, not as an exception.

    Parameters
    ----------
    vectorise_chains
        Whether the chains advance together under `vmap`, or take turns. By default they take
        turns if JAX's default device is a CPU, where that is faster.

    Returns
    -------
    Draws
        Arrays with leading axes (chain, draw).

    Examples
    --------
    One compilation fits a batch of networks whose arrays are stacked on the first axis::

        jax.vmap(lambda key, data: sample(key, model, data))(keys, stacked_data)
    """
    plan = Plan(chains, warmup, draws, sampler=sampler)
    check_limits(**vars(plan))
    return sample_posterior(key, condition(model, data), plan, thin, vectorise_chains)


def sample_posterior(
    key: Array, posterior: Posterior, plan: Plan, thin: int, vectorise_chains: bool | None
) -> Draws:
    """Do the work of `sample`, with the lengths and the sampler of `plan`."""
    chains, draws, sampler = plan.chains, plan.draws, plan.sampler
    if vectorise_chains is None:
        vectorise_chains = jax.default_backend() != "cpu"

    def each_chain(function: Callable[..., Any], *stacked: Any) -> Any:
        if vectorise_chains:
            return jax.vmap(function)(*stacked)
        return jax.lax.map(lambda one: function(*one), stacked)

    shape = chains, 2 * posterior.slots, posterior.nodes
    chain_key, noise_key = jax.random.split(key)
    keys, noise = (
        jax.random.bits(chain_key, (chains, 2), jnp.uint32),
        jax.random.normal(noise_key, shape),
    )
    every, constants = each_chain(functools.partial(begin, posterior=posterior), keys, noise)

    # The last block of the schedule, which has no iterations of its own, makes the draws. One
    # loop over all the blocks then compiles the iteration once.
    blocks = warming.schedule(plan.warmup)
    is_last = jnp.arange(len(blocks.gain)) == len(blocks.gain) - 1

    def run_block(carry: tuple[Chain, Array], step: tuple[warming.Block, Array]) -> tuple:
        (every, records), (block, is_last) = carry, step
        histogram = jnp.where(
            is_last, warming.pool(every.evidence).histogram, every.evidence.histogram
        )
        every = every._replace(evidence=every.evidence._replace(histogram=histogram))
        request = Request(
            iterations=jnp.where(is_last, _MOST_ITERATIONS, block.iterations),
            draws=jnp.int32(draws),
            thin=jnp.where(is_last, thin, jnp.inf),
            gain=block.gain,
        )

        def run(chain: Chain, records: Array) -> tuple[Chain, Array]:
            chain = retune(chain, block, posterior, sampler)
            return advance(chain, request, records, posterior, sampler)[:2]

        return each_chain(run, every, records), None

    records = jnp.zeros((chains, draws + 1, record_size(posterior)))
    (every, records), _ = jax.lax.scan(run_block, (every, records), (blocks, is_last))
    return unpack(records[:, :draws], posterior, constants[0], every.evidence.rounding[:, None])
