import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from filelock import FileLock
from phantoms import read_csv_rows
from small_runs import SMALL_SETTINGS, RecordingLoop, have_equal_weights, run_training

import mammoseg
from mammoseg import MammosegError
from mammoseg.core.output_directory import LOCK_FILENAME
from mammoseg.inference.model_card import read_card
from mammoseg.training.engine.checkpoint import RunState

TWO_DEVICES = [*SMALL_SETTINGS, "training.devices=2", "training.batch_size=2", "training.epochs=3"]


@pytest.fixture
def load_recordings(monkeypatch, tmp_path):
    """A function that loads what each process of the last run recorded."""
    monkeypatch.setattr("mammoseg.training.fit.TrainingLoop", RecordingLoop)
    monkeypatch.setenv("RECORDING_DIRECTORY", str(tmp_path))
    return lambda count: [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(count)]


def set_slurm_variables(monkeypatch, tasks):
    variables = {"NTASKS": tasks, "PROCID": tasks - 1, "LOCALID": tasks - 1, "NODEID": 0, "JOB_NAME": "job"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.slow
def test_two_devices_cover_every_sample_and_share_weights_under_one_slurm_task(
    manifest, tmp_path, monkeypatch, load_recordings
):
    set_slurm_variables(monkeypatch, 1)
    settings = [*TWO_DEVICES, "loss.name=lr-asp", "sampling.on_false_mark=0"]
    run_training(manifest, tmp_path / "one", [*settings, "training.devices=1", "training.batch_size=4"])
    (single_device,), environment = load_recordings(1), dict(os.environ)
    assert run_training(manifest, tmp_path / "two", settings).finished
    first, second = load_recordings(2)
    assert len(first["sample_sums"]) == len(second["sample_sums"]) == 30
    assert sorted(first["sample_sums"] + second["sample_sums"]) == sorted(single_device["sample_sums"])
    assert have_equal_weights(first["parameters"], second["parameters"])
    assert first["parameters"]["loss.signal.output"].any()  # it starts at zero
    assert [int(row["images"]) for row in read_csv_rows(tmp_path / "two/history.csv")] == [
        2
    ] * 3  # each is counted once
    assert (dict(os.environ), torch.distributed.is_initialized()) == (environment, False)


@pytest.mark.slow
def test_signal_to_one_device_stops_both_under_four_slurm_tasks(manifest, tmp_path, monkeypatch, load_recordings):
    set_slurm_variables(monkeypatch, 4)
    monkeypatch.setenv("RECORDING_SIGNAL", str(int(signal.SIGTERM)))
    received_signals = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    try:
        with pytest.raises(MammosegError, match="stopped by SIGTERM"):
            run_training(manifest, tmp_path / "run", [*TWO_DEVICES, "loss.name=cr-asp"])
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert (received_signals, RunState.load(tmp_path / "run/checkpoint.pt").step) == ([signal.SIGTERM], 2)
    first, second = load_recordings(2)
    assert have_equal_weights(first["parameters"], second["parameters"])
    assert have_equal_weights(first["loss"], second["loss"])
    assert first["loss"]
    assert all(value.isfinite().all() for value in first["loss"].values())


@pytest.mark.slow
def test_other_tasks_of_a_job_wait_for_the_training_task(trained, manifest, tmp_path, monkeypatch):
    set_slurm_variables(monkeypatch, 4)
    lock = FileLock(tmp_path / LOCK_FILENAME, thread_local=False)
    with ThreadPoolExecutor(1) as other:  # a thread may not wait for a lock that it holds itself
        other.submit(lock.acquire).result()

    def finish_other_task():
        shutil.copytree(trained, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(LOCK_FILENAME))
        lock.release()

    monkeypatch.setattr(
        "mammoseg.training.train.print_message", lambda *_, **__: threading.Thread(target=finish_other_task).start()
    )
    result = mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=SMALL_SETTINGS)
    assert (result.finished, result.card) == (True, read_card(trained))
