"""A study on four virtual CPU devices, which only a fresh process can have."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies.examples import REPLICATES, TINY, assert_alike, child_environment

from glnem_jax.studies.design import DATA, stream

SCRIPT = """
import sys
import jax
import numpy as np
from glnem_jax.studies import batches
from studies.examples import run

def watched(*arguments, compile_programs=batches.compile_programs):
    programs = compile_programs(*arguments)

    def fitter(tasks):
        digests = programs.fitter(tasks)
        shards = digests.draws.log_likelihood.addressable_shards
        assert {shard.device for shard in shards} == set(jax.devices()), shards
        assert [len(shard.data) for shard in shards] == [width] * 4, shards
        outcomes.extend(tasks.data.outcome)
        return digests

    return programs._replace(fitter=fitter)

width, outcomes, batches.compile_programs = int(sys.argv[1]), [], watched
run(batch_size=10, width=width).to_parquet("table.parquet")
np.save("outcomes.npy", outcomes)
"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_four_devices_share_each_batch_and_fit_the_same_data(width, reference, programs, tmp_path):
    environment = child_environment(JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    command = [sys.executable, "-c", SCRIPT, str(width)]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=600)
    assert_alike(pd.read_parquet(tmp_path / "table.parquet"), reference)
    here = [programs.generate(stream(TINY, 0, r, DATA))[0].outcome for r in range(REPLICATES)]
    fitted = {outcome.tobytes() for outcome in np.load(tmp_path / "outcomes.npy")}
    assert fitted == {outcome.tobytes() for outcome in here if np.isfinite(outcome).all()}
