"""Crashes, timeouts, a full disk and a locked table each cost as little as possible."""

import errno
import os
import pickle
import signal
from pathlib import Path

import psutil
import pytest
from peers import wait_until
from phantoms import make_breast_phantom, read_csv_rows, save_image
from typer.testing import CliRunner

from mammoseg import MammosegError
from mammoseg.analysis.executors import launcher, process_pool
from mammoseg.cli import app
from mammoseg.core import disk_sequence
from mammoseg.results.reason import Reason


def write_images(directory, count):
    return [save_image(directory / f"{index:02}.png", make_breast_phantom(seed=index)) for index in range(count)]


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.slow
@pytest.mark.parametrize("can_fork", [True, False])
def test_worker_that_crashes_or_hangs_fails_one_image(analyze, tmp_path, monkeypatch, can_fork):
    exchange_messages = process_pool._RestartingWorker._exchange_messages
    signal_by_stem = {"01": signal.SIGKILL, "03": signal.SIGSTOP}

    def exchange_with_fault(worker, job):
        if job.path.stem in signal_by_stem:
            os.kill(worker.process.pid, signal_by_stem[job.path.stem])
        monkeypatch.setattr(process_pool, "_JOB_TIMEOUT_S", 0.1 if job.path.stem == "02" else 900)  # for the next job
        return exchange_messages(worker, job)

    monkeypatch.setattr(launcher, "_CAN_FORK", can_fork and launcher._CAN_FORK)
    monkeypatch.setattr(process_pool._RestartingWorker, "_exchange_messages", exchange_with_fault)
    children = psutil.Process().children(recursive=True)
    results = analyze(write_images(tmp_path, 5), workers=1, task="mass", report=False)
    assert [record.reason for record in results] == [None, Reason.ANALYSIS_FAILED, None, Reason.ANALYSIS_FAILED, None]
    assert set(psutil.Process().children(recursive=True)) <= set(children)


@pytest.mark.slow
def test_launcher_detects_a_dead_worker_and_survives_its_fork_server():
    with launcher.WorkerLauncher() as worker_launcher:
        worker = worker_launcher.launch_worker(1)
        assert worker.is_alive()
        worker.kill()
        wait_until(lambda: not worker.is_alive())
        worker.close()
        if worker_launcher._fork_server:
            worker_launcher._fork_server._process.kill()
        replacement = worker_launcher.launch_worker(1)
        assert replacement.is_alive()
        replacement.close()


@pytest.mark.slow
def test_full_disk_stops_the_run_and_loses_nothing(quick_analyze, tmp_path, monkeypatch, images_read):
    images = write_images(tmp_path / "in", 24)
    quick_analyze(images[0], task="mass")
    with monkeypatch.context() as patch, pytest.raises(MammosegError, match=r"No space left(.|\n)*20 images in a row"):
        patch.setattr("mammoseg.outputs.masks.write_png", raise_disk_full)
        quick_analyze(images, task="mass")
    assert len(images_read) == 21
    with monkeypatch.context() as patch, pytest.raises(MammosegError, match="out: the disk is full"):
        patch.setattr("mammoseg.results.store.write_file", raise_disk_full)
        quick_analyze(images, task="mass")
    out = quick_analyze(images, task="mass").out
    assert [row["status"] for row in read_csv_rows(out / "images.csv")] == ["ok"] * 24
    assert images_read.count("00") == 1


def test_write_failure_is_an_error_that_a_later_run_repairs(quick_analyze, tmp_path, monkeypatch):
    images = write_images(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr("mammoseg.outputs.masks.write_png", raise_disk_full)
        (record,) = quick_analyze(images).errors
    assert "No space left" in record.message
    assert record.failure_reason == Reason.WRITE_FAILED
    assert not quick_analyze(images).errors


def test_table_that_is_open_in_excel_does_not_stop_the_run(quick_analyze, models, tmp_path, monkeypatch, images_read):
    images = write_images(tmp_path / "in", 2)
    out = quick_analyze(images[0], task="mass").out
    replace = Path.replace

    def replace_unless_locked(source, target):
        if target == out / "studies.csv":
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    arguments = ["analyze", *images, "--out", out, "--task", "mass", "--mass-model", models["mass_model"]]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        result = CliRunner().invoke(app, [*map(str, arguments), "--workers", "0", "--no-report"])
    assert result.exit_code == 1
    assert f"{out / 'studies.csv'} is outdated, since another program has it open. Close it" in result.stdout
    row_counts = [len(read_csv_rows(out / name)) for name in ("images.csv", "studies.csv", "studies.new.csv")]
    assert row_counts == [2, 1, 2]
    images_read.clear()
    assert quick_analyze(images, task="mass").notes == ()
    assert (len(read_csv_rows(out / "studies.csv")), images_read) == (2, [])


def test_results_that_spill_to_disk_equal_those_in_memory(quick_analyze, tmp_path, monkeypatch):
    images = write_images(tmp_path, 3)
    in_memory = quick_analyze(images, task="mass")
    monkeypatch.setattr(disk_sequence, "_MAX_ITEMS_IN_MEMORY", 2)
    on_disk = quick_analyze(images, task="mass")
    assert not isinstance(on_disk.images, tuple)
    assert (tuple(on_disk), len(on_disk), on_disk.images[-1]) == (in_memory.images, 3, in_memory.images[-1])
    assert on_disk.studies[1:] == in_memory.studies[1:]
    assert pickle.loads(pickle.dumps(on_disk)) == in_memory
