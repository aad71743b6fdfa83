"""Studies and refits on a real Dask cluster of two worker processes, on the loopback address."""

import json
import os
import signal
import subprocess
import sys

import jax
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from results.examples import short_fit
from studies.examples import REPLICATES, assert_same, child_environment, run

import glnem_jax as gj
from glnem_jax.studies.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")]

DRIVER = """
import os, signal, sys
from distributed import Client
from glnem_jax.studies.store import Store
from studies.examples import run

def write_then_die(store, replicates, rows, write=Store.write):
    write(store, replicates, rows)
    if len(store.read()) >= 6:
        os.kill(os.getpid(), signal.SIGKILL)

Store.write = write_then_die
run(batch_size=2, directory=sys.argv[2], client=Client(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # Dask serves health checks even with no dashboard.
        "scheduler_kwargs": {"dashboard": False},
        "local_directory": str(tmp_path_factory.mktemp("dask")),
        "env": {"JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("programs"))},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        # One worker compiles for the rest.
        c.submit(run, replicates=1).result()
        yield c


def saved_replicates(directory):
    rows = (row for path in directory.glob("*/*.json") for row in json.loads(path.read_text()))
    return sorted(row["replicate"] for row in rows)


def test_the_cluster_listens_on_loopback_alone(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    with pytest.raises(ValueError, match="devices or client, not both"):
        run(client=client, devices=jax.devices())


def test_a_killed_driver_is_restarted(client, reference, tmp_path):
    command = [sys.executable, "-c", DRIVER, client.scheduler.address, tmp_path]
    ended = subprocess.run(command, env=child_environment(), timeout=600)
    assert ended.returncode == -signal.SIGKILL
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*.json")}
    assert len(saved_replicates(tmp_path)) == 6

    assert_same(run(batch_size=3, directory=tmp_path, client=client), reference)
    assert saved_replicates(tmp_path) == list(range(REPLICATES))
    assert {path: path.stat().st_mtime_ns for path in before} == before


@pytest.mark.filterwarnings("ignore:.*refits did not converge")
def test_refits_on_a_cluster_are_the_local_ones(client):
    fit, options = short_fit(), {"folds": 2, "progress": False}
    local, remote = (gj.cross_validate(fit, client=c, **options) for c in (None, client))
    pd.testing.assert_frame_equal(remote.pairs, local.pairs)
    local, remote = (gj.compare_ranks(fit, max_rank=1, client=c, **options) for c in (None, client))
    pd.testing.assert_frame_equal(remote.table, local.table)


def test_a_worker_is_killed_in_mid_run(client, reference, tmp_path, monkeypatch):
    pids, write, killed = client.run(os.getpid), Store.write, []

    def write_then_kill(store, replicates, rows):
        write(store, replicates, rows)
        busy = [worker for worker, tasks in client.processing().items() if tasks]
        if busy and not killed:
            killed.append(pids[busy[0]])
            os.kill(killed[0], signal.SIGKILL)

    monkeypatch.setattr(Store, "write", write_then_kill)
    assert_same(run(batch_size=1, directory=tmp_path, client=client), reference)
    assert len(killed) == 1
    assert killed[0] not in client.run(os.getpid).values()
    assert saved_replicates(tmp_path) == list(range(REPLICATES))
