import signal
import subprocess
import sys

import pytest
from results.examples import assert_same_draws, counts, short_fit

import glnem_jax as gj
from glnem_jax.results import monitor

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
