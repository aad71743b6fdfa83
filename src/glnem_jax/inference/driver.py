"""Running chains from threads until they converge, with progress and clean interruption."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import jax
import numpy as np

from glnem_jax.inference import warmup
from glnem_jax.inference.chain import Chain
from glnem_jax.inference.convergence import judge
from glnem_jax.inference.programs import cast, compile_programs, place, request
from glnem_jax.inference.records import Draws, unpack
from glnem_jax.inference.run import Progress, Run, fill_leaves, name_leaves, select
from glnem_jax.inference.settings import Plan, check_limits
from glnem_jax.model.posterior import Posterior

MAX_ROUNDING = 0.03
_SECONDS_PER_CALL = 0.25  # A call cannot be interrupted.

Watcher = Callable[[Run, str, int, int], None]
"""Called a few times a second with the run, the stage's name, and its work done and to do."""


def needs_double(posterior: Posterior, plan: Plan) -> bool:
    """Return whether to start in float64."""
    # Second derivatives take the outcome's unit to the fourth power, which must fit in float32.
    is_extreme = not 1e-7 < posterior.scales.outcome_unit < 1e7
    return bool(plan.precision == "double" or (plan.precision == "auto" and is_extreme))


def new_run(posterior: Posterior, plan: Plan) -> Run:
    """Return a run that has not started."""
    check_limits(**vars(plan))
    return Run.fresh(plan.chains, plan.draws, needs_double(posterior, plan))


def drive(run: Run, posterior: Posterior, plan: Plan, watch: Watcher = lambda *_: None) -> None:
    """Advance `run`, in place, until `plan` is met. It stays valid if this is interrupted.

    `posterior` holds NumPy arrays. Chains run in float32 unless warm-up finds that too coarse,
    and then start again in float64.
    """
    with jax.enable_x64(run.double):
        driver = _Driver(run, posterior, plan, watch)
        if driver.warm_up():
            driver.draw()
            return
    run.chains, run.double = Run.fresh(plan.chains, plan.draws, True).chains, True
    drive(run, posterior, plan, watch)


class _Driver:
    def __init__(self, run: Run, posterior: Posterior, plan: Plan, watch: Watcher) -> None:
        self.run, self.host, self.plan, self.watch = run, posterior, plan, watch
        self.stopping = threading.Event()
        # Devices that share the pairs must all make the same calls in the same order, even from
        # other processes. So their chains take turns, and the clock decides nothing.
        self.threads = len(run.chains) if posterior.mesh is None else 1
        self.seconds_per_call = _SECONDS_PER_CALL if posterior.mesh is None else 0
        watch(run, "compiling", 0, 1)
        with self._timed("compile"):
            self.posterior = place(posterior)
            self.programs = compile_programs(self.posterior, plan.sampler)
        schedule = cast(warmup.schedule(plan.warmup))
        self.blocks = [select(schedule, index) for index in range(len(schedule.gain))]

    def warm_up(self) -> bool:
        """Finish warm-up, or return False on finding that it needs more precision."""
        run, last = self.run, len(self.blocks) - 1
        if run.chains[0].blocks > last:
            return True

        def status() -> tuple[str, int, int]:
            return "warm-up", sum(chain.blocks for chain in run.chains), last * len(run.chains)

        with self._timed("warmup"):
            self._in_threads(self._warm_up_chain, status)
            if any(map(self._is_too_coarse, run.chains)):
                return False
            run.chains = [chain._replace(blocks=last + 1) for chain in self._pooled()]
        return True

    def draw(self) -> None:
        run, plan = self.run, self.plan

        def status() -> tuple[str, int, int]:
            return "drawing", sum(c.stored for c in run.chains), run.wanted * len(run.chains)

        while True:
            with self._timed("draws"):
                self._in_threads(self._draw_chain, status)
            if plan.target_ess is None or run.stored < run.wanted:
                return
            verdict = judge(run.draws(positions=False), plan.target_ess)
            if verdict.converged or min(map(self._budget, run.chains)) <= 0:
                return
            shortfall = plan.target_ess / max(verdict.smallest_ess, 1)
            wanted = math.ceil(run.wanted * np.clip(1.1 * shortfall, 1.25, 2))
            # Every chain stands at a draw, where the lift can change without biasing the next.
            chains, thin = self._pooled(), run.thin
            if wanted > max(2 * plan.draws, 4 * plan.target_ess / plan.chains):
                # Halving bounds the memory, and draws this correlated lose little by it.
                kept = slice((run.wanted - 1) % 2, None, 2)
                chains = [c._replace(pieces=(_thinned(c, kept),)) for c in chains]
                wanted, thin = math.ceil(wanted / 2) + 1, 2 * thin
            vars(run).update(chains=chains, wanted=wanted, thin=thin)

    def _warm_up_chain(self, index: int) -> None:
        run, programs = self.run, self.programs
        progress = run.chains[index]
        if progress.state:
            chain = self._restore(progress)
        else:
            random = np.random.default_rng([self.plan.seed, index])
            noise = cast(random.normal(size=(2 * self.host.slots, self.host.nodes)))
            key = random.integers(2**32, size=2, dtype=np.uint32)
            chain, constant = programs.begin(key, noise, self.posterior)
            run.constant = float(constant)
        reported = time.perf_counter()
        for done in range(progress.blocks + 1, len(self.blocks)):
            block = self.blocks[done - 1]
            chain = programs.retune(chain, block, self.posterior)
            asked = request(int(block.iterations), 1, math.inf, float(block.gain))
            chain = jax.block_until_ready(programs.advance(chain, asked, self.posterior))[0]
            is_due = time.perf_counter() >= reported + self.seconds_per_call
            if is_due or done == len(self.blocks) - 1:
                run.chains[index] = Progress(name_leaves(chain), done, ())
                reported = time.perf_counter()
                is_measured = not block.renewal
                if self.stopping.is_set() or (
                    is_measured and self._is_too_coarse(run.chains[index])
                ):
                    return

    def _draw_chain(self, index: int) -> None:
        run, programs = self.run, self.programs
        progress, iterations = run.chains[index], 1
        chain = self._restore(progress)
        is_extra = self.plan.target_ess and (run.wanted, run.thin) != (self.plan.draws, 1)
        while progress.stored < run.wanted and not self.stopping.is_set():
            if is_extra:
                iterations = min(iterations, self._budget(progress))
            if iterations <= 0:
                return
            asked = request(
                iterations, min(run.wanted - progress.stored, programs.capacity), run.thin, 0
            )
            started, before = time.perf_counter(), int(progress.state["iteration"])
            chain, records, count = programs.advance(chain, asked, self.posterior)
            state, rows = name_leaves(chain), np.asarray(records)[: int(count)]
            piece = unpack(rows, self.host, run.constant, state["evidence.rounding"])
            piece = jax.tree.map(np.array, piece)  # A view would keep the whole buffer alive.
            run.chains[index] = progress = Progress(
                state, progress.blocks, (*progress.pieces, piece)
            )
            rate = (int(state["iteration"]) - before) / (time.perf_counter() - started)
            iterations = max(math.ceil(rate * self.seconds_per_call), 1)

    def _budget(self, progress: Progress) -> int:
        """Return how many more iterations the chain may take in pursuit of `target_ess`."""
        return self.plan.warmup + self.plan.max_iterations - int(progress.state["iteration"])

    def _pooled(self) -> list[Progress]:
        """Return the chains with one lift, designed from what all of them have seen."""
        chains = [self._restore(progress) for progress in self.run.chains]
        pooled = warmup.pool(jax.tree.map(lambda *x: np.stack(x), *(c.evidence for c in chains)))
        revised = (
            self.programs.retune(
                c._replace(evidence=select(pooled, k)), self.blocks[-1], self.posterior
            )
            for k, c in enumerate(chains)
        )
        return [
            p._replace(state=name_leaves(c)) for p, c in zip(self.run.chains, revised, strict=True)
        ]

    def _is_too_coarse(self, progress: Progress) -> bool:
        if self.run.double or self.plan.precision == "single":
            return False
        state = progress.state
        is_finite = np.isfinite(state["state.likelihood.rows"]).all()
        return not (is_finite and state["evidence.rounding"] <= MAX_ROUNDING)

    def _restore(self, progress: Progress) -> Chain:
        return fill_leaves(self.programs.template, progress.state)

    def _in_threads(
        self, work: Callable[[int], None], status: Callable[[], tuple[str, int, int]]
    ) -> None:
        device = jax.config.jax_default_device  # type: ignore[attr-defined]

        def in_thread(index: int) -> None:
            if self.stopping.is_set():
                return
            # These settings are local to each thread.
            with jax.enable_x64(self.run.double), jax.default_device(device):
                work(index)

        with ThreadPoolExecutor(self.threads) as pool:
            try:
                waiting = {pool.submit(in_thread, k) for k in range(len(self.run.chains))}
                while waiting:
                    finished, waiting = wait(waiting, 0.2, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    self.watch(self.run, *status())
            except BaseException:
                self.stopping.set()
                raise

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.run.timings[stage] += time.perf_counter() - started


def _thinned(progress: Progress, kept: slice) -> Draws:
    """Keep every other draw, and credit it with the work and divergences of the one dropped."""
    draws = progress.joined()
    thinned = jax.tree.map(lambda leaf: leaf[kept].copy(), draws)
    starts = np.maximum(np.arange(len(draws.log_likelihood))[kept] - 1, 0)
    for name in ("iterations", "n_steps", "diverging"):
        counts = draws.statistics[name]
        thinned.statistics[name] = np.add.reduceat(counts, starts).astype(counts.dtype)
    return thinned
