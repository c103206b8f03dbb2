import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import LocalCluster
from peers import HOST, find_free_port, wait_until
from phantoms import make_breast_phantom, save_image

from mammoseg import MammosegError
from mammoseg.analysis.executors import dask as dask_executor

pytestmark = pytest.mark.slow


def test_cluster_that_loses_a_worker_gives_the_local_tables(analyze, tmp_path):
    for index in range(6):
        save_image(tmp_path / f"in/{index}.png", make_breast_phantom((80 + index, 40, 12), seed=index))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host=HOST, dashboard_address=None) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        # A stopped worker cannot finish the jobs that it is assigned, so the run cannot end before it is killed.
        nanny = cluster.workers[0]
        worker_pid, worker_state = nanny.pid, cluster.scheduler.workers[nanny.worker_address]
        os.kill(worker_pid, signal.SIGSTOP)

        def kill_when_assigned():
            try:
                return wait_until(lambda: len(worker_state.processing))
            finally:
                os.kill(worker_pid, signal.SIGKILL)

        lost_job_count = pool.submit(kill_when_assigned)
        out = analyze(tmp_path / "in", out=tmp_path / "cluster", scheduler=cluster.scheduler_address).out
        assert lost_job_count.result() > 0
    assert (out / "images.csv").read_text() == (analyze(tmp_path / "in").out / "images.csv").read_text()


def test_missing_workers_and_a_lost_scheduler_are_reported(analyze, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(dask_executor, "_POLL_INTERVAL_S", 0.1)
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT_S", 3)
    port = find_free_port()
    image = save_image(tmp_path / "a.png", make_breast_phantom())
    options = f"--host {HOST} --port {port} --no-dashboard --dashboard-address {HOST}:0 --scheduler-file ready".split()
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *options]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as scheduler, ThreadPoolExecutor(1) as pool:

        def kill_after_warning():
            try:
                wait_until(lambda: "has no workers" in caplog.text)
            finally:
                scheduler.kill()

        try:
            wait_until((tmp_path / "ready").exists)
            pool.submit(kill_after_warning)
            with pytest.raises(MammosegError, match=f"the Dask scheduler at tcp://{HOST}:{port} was lost"):
                analyze(image, scheduler=f"tcp://{HOST}:{port}")
        finally:
            scheduler.kill()
    assert caplog.text.count("has no workers") == 1
    assert not analyze(image).errors
