"""The continuous block: one BlackJAX HMC or NUTS transition, with the dimension held fixed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glnem_jax.inference import crossing
from glnem_jax.inference.chart import Displacement
from glnem_jax.inference.noise import Uniform
from glnem_jax.inference.parts import parts_of
from glnem_jax.inference.settings import Sampler
from glnem_jax.inference.state import State, Tuning, choose
from glnem_jax.model.posterior import Point, Posterior

# Jitter keeps trajectories from resonating with the posterior's oscillations.
_STEP_JITTER = 0.1
_LENGTH_JITTER = 0.4
_EDGE = 0.21178  # The outer drifts of Blanes, Casas and Sanz-Serna's (2014) two-stage integrator.


class HMCNoise(NamedTuple):
    chart: Any
    step_size: Any
    length: Any
    accept: Any


class HMCInfo(NamedTuple):
    acceptance_rate: Array
    diverging: Array
    steps: Array
    jump: Array
    """The expected squared distance that the scalar parameters moved."""
    jump_growth: Array
    """Its derivative in the logarithm of the trajectory's length."""


def hmc_noise(posterior: Posterior) -> HMCNoise:
    """Describe the noise that `hmc_step` takes."""
    return HMCNoise(parts_of(posterior).chart_noise(posterior), Uniform(), Uniform(), Uniform())


def hmc_step(
    key: Array,
    noise: HMCNoise,
    state: State,
    posterior: Posterior,
    tuning: Tuning,
    sampler: Sampler,
) -> tuple[State, HMCInfo]:
    """Update the active vectors and eigenvalues, beta, and the family's and nodes' parameters.

    Only NUTS uses `key`, as the amount of noise that it needs is not known in advance.
    """
    point, momentum, locate = parts_of(posterior).chart(
        noise.chart, state.point, posterior, tuning.metric
    )
    active = point.eigenvalues != 0

    def log_rest(point: Point) -> Array:
        total = posterior.log_prior(point)
        if posterior.selects_dimension and sampler.crossing != "off":
            total += crossing.lift_at(point.eigenvalues, tuning)
        return total

    @jax.grad
    def force(position: Displacement) -> Array:
        moved, log_extras = locate(position)
        gradient = posterior.gradient(jax.lax.stop_gradient(moved.by_layer()))
        return _dot(gradient, moved.by_layer()) + log_rest(moved) + log_extras

    origin = jax.tree.map(jnp.zeros_like, momentum)
    start = state._replace(point=point)
    log_start = log_rest(point) + locate(origin)[1]

    def evaluate(position: Displacement) -> tuple[Array, State]:
        """Return the exact log density, relative to the start's, and the state behind it."""
        moved, log_extras = locate(position)
        likelihood = posterior.likelihood(moved)
        gain = likelihood.gain_over(state.likelihood) + (log_rest(moved) + log_extras - log_start)
        # An active eigenvalue that lands on exactly 0 would change the dimension unnoticed.
        is_valid = jnp.isfinite(gain) & jnp.all((moved.eigenvalues != 0) == active)
        return jnp.where(is_valid, gain, -jnp.inf), State(moved, likelihood)

    step_size = tuning.step_size * (1 + _STEP_JITTER * (2 * noise.step_size - 1))
    dynamics = _Dynamics(origin, momentum, start, force, evaluate)
    if sampler.kernel == "nuts":
        return _nuts(key, dynamics, step_size, sampler.max_steps)
    length = tuning.length * (1 + _LENGTH_JITTER * (2 * noise.length - 1))
    steps = jnp.clip(jnp.round(length / tuning.step_size), 1, sampler.max_steps // 2).astype(
        jnp.int32
    )
    return _hmc(noise.accept, dynamics, step_size, steps)


class _Dynamics(NamedTuple):
    origin: Displacement
    momentum: Displacement
    start: State
    force: Callable[[Displacement], Displacement]
    evaluate: Callable[[Displacement], tuple[Array, State]]

    def integrate(self, phase: Any, step_size: Array, steps: Array | int) -> Any:
        """Advance a BlackJAX integrator state, whose gradient's place carries our `State`.

        A step takes two gradients. It begins and ends with a drift, so the ends need no gradient,
        and only the end needs the density.
        """

        def kick_and_drift(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            position, momentum = carry
            momentum = _advance(momentum, step_size / 2, self.force(position))
            drift = jnp.where(index % 2 == 0, 1 - 2 * _EDGE, 2 * _EDGE)
            return _advance(position, drift * step_size, momentum), momentum

        start = _advance(phase.position, _EDGE * step_size, phase.momentum), phase.momentum
        position, momentum = jax.lax.fori_loop(0, 2 * steps, kick_and_drift, start)
        position = _advance(position, -_EDGE * step_size, momentum)
        return type(phase)(position, momentum, *self.evaluate(position))


def _hmc(
    uniform: Array, dynamics: _Dynamics, step_size: Array, steps: Array
) -> tuple[State, HMCInfo]:
    # Importing BlackJAX starts the JAX backend, which importing this package must not do.
    from blackjax.mcmc import hmc, integrators

    def metropolis(uniform: Array, log_ratio: Array, old: Any, new: Any) -> tuple[Any, tuple]:
        probability = jnp.exp(jnp.minimum(log_ratio, 0))
        return choose(uniform < probability, new, old), (uniform < probability, probability, None)

    def kinetic_energy(momentum: Displacement, position: Any = None) -> Array:
        # Relative to the start's, which keeps the energy small enough for float32.
        change = _advance(momentum, -1, dynamics.momentum)
        return 0.5 * _dot(change, _advance(momentum, 1, dynamics.momentum))

    def whole_trajectory(phase: Any, step_size: Array) -> Any:
        return dynamics.integrate(phase, step_size, steps)

    propose = hmc.hmc_proposal(
        whole_trajectory, kinetic_energy, step_size, 1, sample_proposal=metropolis
    )
    start = dynamics.origin, dynamics.momentum, jnp.zeros(()), dynamics.start
    phase, info, _ = propose(uniform, integrators.IntegratorState(*start))
    move, backward = info.proposal.position.scalars, info.proposal.momentum.scalars
    jumps = jnp.stack([move * move, -2 * steps * step_size * move * backward]).sum(1)
    jumps = jnp.where(info.acceptance_rate > 0, info.acceptance_rate * jumps, 0)
    return phase.logdensity_grad, HMCInfo(
        info.acceptance_rate, info.is_divergent, 2 * steps, *jumps
    )


def _nuts(
    key: Array, dynamics: _Dynamics, step_size: Array, max_steps: int
) -> tuple[State, HMCInfo]:
    from blackjax.mcmc import hmc, metrics, nuts

    size = sum(leaf.size for leaf in jax.tree.leaves(dynamics.origin))
    metric = metrics.default_metric(jnp.ones(size))
    metric = metric._replace(sample_momentum=lambda *_: dynamics.momentum)
    kernel = nuts.build_kernel(lambda *_: lambda phase, size: dynamics.integrate(phase, size, 1))
    start = hmc.HMCState(dynamics.origin, jnp.zeros(()), dynamics.start)
    end, info = kernel(key, start, None, step_size, metric, int(math.log2(max_steps // 2)))
    steps, zero = info.num_integration_steps.astype(jnp.int32), jnp.zeros(())
    return end.logdensity_grad, HMCInfo(
        info.acceptance_rate, info.is_divergent, 2 * steps, zero, zero
    )


def _advance(tree: Any, step: Array | float, velocity: Any) -> Any:
    return jax.tree.map(lambda x, v: x + step * v, tree, velocity)


def _dot(left: Any, right: Any) -> Array:
    products = jax.tree.map(jnp.vdot, left, right)
    return sum(jax.tree.leaves(products), jnp.zeros(()))
