"""The discrete block: Metropolised Gibbs updates of the indicators Z."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import crossing
from glnem_jax.inference.noise import Uniform
from glnem_jax.inference.parts import parts_of
from glnem_jax.inference.state import State, Tuning, choose
from glnem_jax.model.posterior import Posterior


class GibbsNoise(NamedTuple):
    birth: Any
    eigenvalues: Any
    turn: Any
    screen: Any
    accept: Any


def gibbs_noise(posterior: Posterior) -> GibbsNoise:
    """Describe the noise that `gibbs_step` takes."""
    slots = posterior.slots
    return GibbsNoise(parts_of(posterior).birth_noise(posterior), *[Uniform((slots,))] * 4)


def gibbs_step(
    noise: GibbsNoise, state: State, posterior: Posterior, tuning: Tuning
) -> tuple[State, Array]:
    """Offer each slot a flip, one at a time in random order. Return the state and its lift.

    An inactive slot offers new vectors and a small eigenvalue from a pseudo-prior. A flip
    must pass on its prior odds and then on its likelihood (delayed acceptance). The first test
    is vmapped over the slots, and only those that pass cost a pass over the pairs.
    """
    law, slots = posterior.log_indicator_prior, jnp.arange(posterior.slots)
    assert law is not None
    scale = jnp.minimum(
        posterior.scales.slab,
        jnp.sqrt(2 / (tuning.metric.weight * math.prod(posterior.layer_shape))),
    )
    centred = 2 * noise.eigenvalues - 1
    offers = scale * jnp.sign(centred) * jnp.log(jnp.abs(centred))
    was_active = state.point.eigenvalues != 0
    flipped = jnp.where(was_active, 0, offers)
    present = jnp.where(was_active, state.point.eigenvalues, offers)
    log_slab_odds = posterior.log_slab(present) + jnp.abs(present) / scale + jnp.log(2 * scale)
    hurdle = jnp.log(noise.screen) + jnp.where(was_active, log_slab_odds, -log_slab_odds)

    def weigh(eigenvalues: Array) -> tuple[Array, Array]:
        lift = crossing.lift_at(eigenvalues, tuning)
        return law[jnp.count_nonzero(eigenvalues)] + lift, lift

    def visit(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        """Make the flip whose turn it is, if any, and find the next to pass the first test."""
        state, turn, _ = carry
        state = jax.lax.cond(turn >= 0, flip, lambda state, _: state, state, turn)
        # The last candidate flips nothing, and is what the others are compared with.
        is_flipped = jnp.arange(posterior.slots + 1)[:, None] == slots
        weights, lifts = jax.vmap(weigh)(jnp.where(is_flipped, flipped, state.point.eigenvalues))
        is_waiting = (weights[:-1] - weights[-1] > hurdle) & (turns > turn)
        return state, jnp.where(is_waiting, turns, 2).min(), lifts[-1]

    def flip(state: State, turn: Array) -> State:
        is_chosen = turns == turn
        point, log_ratio = parts_of(posterior).birth(noise.birth, state.point, is_chosen, posterior)
        proposal = point._replace(eigenvalues=jnp.where(is_chosen, flipped, point.eigenvalues))
        log_ratio = jnp.where((is_chosen & was_active).any(), -log_ratio, log_ratio)
        likelihood = state.likelihood._replace(rows=posterior.row_likelihoods(proposal))
        log_uniform = jnp.where(is_chosen, jnp.log(noise.accept), 0).sum()
        is_accepted = log_uniform < likelihood.gain_over(state.likelihood) + log_ratio
        return choose(is_accepted, State(proposal, likelihood), state)

    # The slot number in the low bits breaks ties between turns.
    cells = 2**22 // posterior.slots
    turns = (jnp.floor(noise.turn * cells) * posterior.slots + slots) / 2**22
    start = state, -jnp.ones(()), jnp.zeros(())
    state, _, lift = jax.lax.while_loop(lambda carry: carry[1] < 2, visit, start)
    return state, lift
