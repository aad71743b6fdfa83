import dataclasses
import signal
import subprocess
import sys

import equinox as eqx
import numpy as np
import pytest
from results.examples import assert_same_draws, counts, short_fit
from results.full_disk import full_disk

import glnem_jax as gj
from glnem_jax.data.grids import bind
from glnem_jax.results import checkpoint, monitor

# The child waits after its first checkpoint with draws, so the kill always lands in mid-run.
CHILD = """
import sys, time
from glnem_jax.results.checkpoint import Checkpoint
from results.examples import short_fit

def write(self, run):
    self.write(run)
    if run.stored:
        print(run.stored, flush=True)
        time.sleep(600)

Checkpoint.write_if_due = write
short_fit(draws=5000, checkpoint=sys.argv[1])
"""


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Arrange for one real SIGINT, when the next run first meets a condition."""
    drive = monitor.drive

    def arrange(condition):
        def interrupted(run, posterior, plan, watch):
            def watching(run, *status):
                if condition(run):
                    signal.raise_signal(signal.SIGINT)

            monkeypatch.setattr(monitor, "drive", drive)
            drive(run, posterior, plan, watching)

        monkeypatch.setattr(monitor, "drive", interrupted)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arrange
    signal.signal(signal.SIGINT, previous)


def length(fit):
    return fit.draws.log_likelihood.shape[1]


def test_a_killed_run_resumes_to_the_same_draws(tmp_path, request):
    path = tmp_path / "run.npz"
    command, folder = [sys.executable, "-c", CHILD, path], request.path.parents[1]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as child:
        try:
            assert 0 < int(child.stdout.readline()) < 5000
        finally:
            child.kill()
    # With no seed given, only the checkpoint can supply the right one.
    assert_same_draws(short_fit(draws=5000, checkpoint=path, seed=None), short_fit(draws=5000))


def test_ctrl_c_in_warm_up_raises_and_can_be_resumed(press_ctrl_c, tmp_path):
    options = {"warmup": 4000, "checkpoint": tmp_path / "run.npz"}
    press_ctrl_c(lambda run: run.chains[0].blocks)
    with pytest.raises(KeyboardInterrupt):
        short_fit(**options)
    assert_same_draws(short_fit(**options), short_fit(warmup=4000))


def test_ctrl_c_keeps_draws_that_can_be_saved_and_continued(press_ctrl_c, tmp_path):
    press_ctrl_c(lambda run: run.stored > 10)
    with pytest.warns(gj.FitWarning, match="Interrupted"):
        short_fit(draws=200_000).save(tmp_path / "fit.nc")
    fit = gj.load(tmp_path / "fit.nc").draw_more(3, progress=False).draw_more(600, progress=False)
    assert_same_draws(fit, short_fit(draws=length(fit)))


def test_ctrl_c_keeps_more_draws(press_ctrl_c, short):
    press_ctrl_c(lambda run: run.stored > 10)
    with pytest.warns(gj.FitWarning, match="Interrupted"):
        fit = short.draw_more(200_000, progress=False)
    assert 30 < length(fit) < 200_000
    assert_same_draws(fit, short_fit(draws=length(fit)))


def test_a_checkpoint_is_not_used_for_or_overwritten_by_another_fit(tmp_path):
    path = tmp_path / "run.npz"
    short_fit(checkpoint=path)
    others = {"seed": 1, "network": counts(1), "prior": gj.Prior(alpha=1.0), "precision": "double"}
    for name, value in others.items():
        with pytest.raises(ValueError, match="other data, settings or seed"):
            short_fit(checkpoint=path, **{name: value})
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a glnem_jax checkpoint"):
        short_fit(checkpoint=path)
    assert path.read_text() == "notes"


def test_a_checkpoint_notices_the_smallest_change(short, tmp_path):
    def fingerprint(model=short.model, plan=short.plan, **changes):
        pairs = dataclasses.replace(short.design.pairs, **changes)
        posterior = bind(model, dataclasses.replace(short.design, pairs=pairs))
        return checkpoint.Checkpoint(tmp_path / "run", model, posterior, plan).fingerprint

    def with_family(table):
        class Own(gj.families.Poisson):
            def kernel(self, y, eta, values):
                return super().kernel(y, eta, values) * table

        return dataclasses.replace(short.model, family=Own())

    pairs, ones = short.design.pairs, np.ones((24, 24))
    found = [fingerprint(), fingerprint(with_family(ones)), fingerprint(with_family(2 * ones))]
    for name in ("outcome", "covariates", "offset"):
        found.append(fingerprint(**{name: getattr(pairs, name) * (1 + 1e-9)}))
    found.append(fingerprint(outcome=np.where(pairs.outcome == 0, np.nan, pairs.outcome)))
    found.append(fingerprint(dataclasses.replace(short.model, prior=gj.Prior(step_scale=0.51))))
    found.append(fingerprint(plan=dataclasses.replace(short.plan, sampler=gj.Sampler("nuts"))))
    assert len(set(found)) == len(found)
    assert fingerprint(with_family(ones.copy())) == found[1]
    longer = dataclasses.replace(short.plan, target_ess=900, max_iterations=10**6)
    assert fingerprint(plan=longer) == found[0]


def test_a_changed_default_is_a_change():
    def prior(default):
        class Prior(eqx.Module):
            scale: float = eqx.field(default=default, static=True)

        return Prior()

    assert checkpoint.fingerprint(prior(1.0)) == checkpoint.fingerprint(prior(1.0))
    assert checkpoint.fingerprint(prior(1.0)) != checkpoint.fingerprint(prior(2.0))


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(short, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "write_if_due", checkpoint.Checkpoint.write)
    (path := tmp_path / "run.npz").touch()
    with pytest.warns(gj.FitWarning, match="checkpoint is not up to date") as caught, full_disk(0):
        fit = short_fit(checkpoint=path)
    assert sum("checkpoint" in str(warning.message) for warning in caught) == 1
    assert_same_draws(fit, short)
    assert list(tmp_path.iterdir()) == [path]
