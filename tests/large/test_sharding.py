"""Tiles on one device, on four virtual ones, and in two processes, against the plain grid."""

import functools
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from large_examples import density_and_gradient, short_fit
from studies.examples import child_environment

SCRIPT = """
import sys
import jax
import numpy as np

index, count, address = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
if count > 1:
    jax.distributed.initialize(address, count, index, coordinator_bind_address=address)
from large_examples import density_and_gradient, short_fit

assert len(jax.devices()) == int(sys.argv[4])
np.save(f"{index}.npy", density_and_gradient(jax.devices()))
short_fit(jax.devices()).summary().to_parquet(f"{index}.parquet")
"""


@functools.cache
def on_the_grid():
    return density_and_gradient(None), short_fit(None).summary()


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "devices"), [(1, 1), (1, 4), (2, 1)])
def test_sharing_the_tiles_changes_nothing(processes, devices, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = child_environment(
        JAX_NUM_CPU_DEVICES=str(devices), JAX_PLATFORMS="cpu", GLOO_SOCKET_IFNAME="lo"
    )
    arguments = str(processes), address, str(processes * devices)
    children = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, str(k), *arguments], env=environment, cwd=tmp_path
        )
        for k in range(processes)
    ]
    try:
        numbers, expected = on_the_grid()
        assert [child.wait(600) for child in children] == [0] * processes
    finally:
        for child in children:
            child.kill()
    for k in range(processes):
        np.testing.assert_allclose(np.load(tmp_path / f"{k}.npy"), numbers, rtol=1e-9, atol=1e-9)
        found = pd.read_parquet(tmp_path / f"{k}.parquet")
        assert list(found.index) == list(expected.index)
        error = np.hypot(found["mcse"], expected["mcse"])
        assert (abs(found["mean"] - expected["mean"]) <= 4 * error + 0.01).all()
        np.testing.assert_allclose(found["sd"][:3], expected["sd"][:3], rtol=0.25)
