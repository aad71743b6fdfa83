"""What the process may use, and what it refuses to start."""

import os
import subprocess
import sys
import zlib
from compression import zstd

import jax
import numpy as np
import pytest
from results.examples import short_fit
from studies.examples import child_environment

import glnem_jax as gj
from glnem_jax import core, machine
from glnem_jax.inference.cache import drop_truncated_programs

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")

ON_THE_SECOND_DEVICE = """
import jax
from glnem_jax.inference import driver
from large_examples import short_fit as tiled_fit
from results.examples import short_fit

def watched(self, *arguments, warm_up=driver._Driver.warm_up):
    devices = [leaf.devices() for leaf in jax.tree.leaves(self.posterior)]
    devices += [s.device_set for s in jax.tree.leaves(self.programs.advance.output_shardings)]
    seen.append(set().union(*devices))
    return warm_up(self)

seen, driver._Driver.warm_up, second = [], watched, jax.devices()[1]
short_fit(devices=[second])
tiled_fit([second])
assert seen == [{second}] * 2, seen
assert jax.config.jax_default_device is None
"""


@pytest.mark.parametrize("name", ["warmup", "max_iterations", "chains", "draws"])
def test_an_absurd_count_is_refused(name, monkeypatch):
    monkeypatch.setattr(machine, "total_memory", lambda: 1e30)
    with pytest.raises(ValueError, match=f"{name} must be at most"):
        short_fit(**{name: 10**9})
    with pytest.raises(ValueError, match=f"{name} must be at most"):
        gj.fit_svd(np.random.default_rng(0).normal(size=(5, 4)), **{name: 10**9})


def test_the_other_ways_to_sample_have_the_same_limits(short):
    with pytest.raises(ValueError, match="draws must be at most"):
        short.draw_more(10**12)
    with pytest.raises(ValueError, match="warmup must be at most"):
        gj.cross_validate(short, warmup=10**9, progress=False)
    with pytest.raises(ValueError, match="warmup must be at most"):
        core.sample(jax.random.key(0), short.model, core.Data(np.eye(24)), warmup=10**9)


@on_linux
def test_cores_follow_the_affinity():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert machine.cores() == 1
    finally:
        os.sched_setaffinity(0, before)


@on_linux
@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "1000000"}),
        ("0::/job/step", {"job/memory.max": "1000000", "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
)
def test_memory_follows_a_container_or_a_job(membership, limits, tmp_path, monkeypatch):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    assert (machine.total_memory(), machine.free_memory()) == (1_000_000, 0)
    with pytest.raises(MemoryError, match="this process may use"):
        short_fit(draws=1000)


@pytest.mark.slow
def test_a_fit_runs_on_the_one_device_that_is_named():
    environment = child_environment(JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    subprocess.run([sys.executable, "-c", ON_THE_SECOND_DEVICE], env=environment, check=True)


def test_only_truncated_programs_are_dropped_from_the_cache(tmp_path, monkeypatch):
    content = np.random.default_rng(0).bytes(300_000)
    whole = zstd.compress(content)
    kept = {"jit_a-1-cache": whole, "jit_b-1-cache": zlib.compress(content), "my-cache": b""}
    cut = {f"jit_a-{size}-cache": whole[:size] for size in (0, 3, 150_000, len(whole) - 1)}
    for name, data in (kept | cut).items():
        (tmp_path / name).write_bytes(data)
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", str(tmp_path))
    drop_truncated_programs()
    assert {path.name for path in tmp_path.iterdir()} == set(kept)
