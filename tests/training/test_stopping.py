"""However a run is stopped, the same call ends with the weights of an uninterrupted run."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from small_runs import ONE_STEP, SMALL_SETTINGS, call_before_each_step, have_equal_weights, run_training, to_set_options

from mammoseg.training.engine.checkpoint import RunState

# The command, with a signal for all its processes in step 13, which is inside the third epoch.
SIGNALLED_COMMAND = """
import os, sys
from mammoseg.cli import main
from mammoseg.training.engine import checkpoint
from mammoseg.training.engine.loop import TrainingLoop

signal_number, checkpoint._EPOCH_END_SAVE_INTERVAL_SECONDS = int(sys.argv.pop(1)), 0
run_step = TrainingLoop._run_step

def run_step_with_signal(loop, *arguments):
    if loop.state.step == 12:
        os.killpg(0, signal_number)
    run_step(loop, *arguments)

TrainingLoop._run_step = run_step_with_signal
main()
"""


def assert_resumed_run_equals(reference_directory, manifest, directory):
    assert run_training(manifest, directory, SMALL_SETTINGS).finished
    resumed, uninterrupted = (RunState.load(each / "checkpoint.pt") for each in (directory, reference_directory))
    assert [row["loss"] for row in resumed.history] == [row["loss"] for row in uninterrupted.history]
    assert have_equal_weights(resumed.state_dicts["module"], uninterrupted.state_dicts["module"])


@pytest.mark.slow
def test_resumption_is_exact_after_a_time_budget_and_ctrl_c(trained, manifest, tmp_path, monkeypatch):
    for step in range(1, 8):  # so it stops inside an epoch and at its end
        result = run_training(manifest, tmp_path, [*SMALL_SETTINGS, ONE_STEP])
        assert (result.finished, result.state.step) == (False, step)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        call_before_each_step(patch, lambda *_: signal.raise_signal(signal.SIGINT))
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        try:
            run_training(manifest, tmp_path, SMALL_SETTINGS)
        finally:
            signal.signal(signal.SIGINT, previous_handler)
    assert RunState.load(tmp_path / "checkpoint.pt").step == 8
    assert_resumed_run_equals(trained, manifest, tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups")
@pytest.mark.parametrize(("name", "workers", "saved_step"), [("SIGKILL", 0, 10), ("SIGTERM", 1, 13)])
@pytest.mark.slow
def test_signal_ends_the_command_with_a_checkpoint(trained, manifest, tmp_path, name, workers, saved_step):
    number, settings = signal.Signals[name], to_set_options([*SMALL_SETTINGS, f"training.workers={workers}"])
    arguments = [int(number), "train", manifest, "--recipe", "mass", "--out", tmp_path, *settings]
    command = [sys.executable, "-c", SIGNALLED_COMMAND, *map(str, arguments)]
    # Sums depend on the number of threads, and starting a Dask cluster changes these variables for this process.
    env = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    process = subprocess.run(command, capture_output=True, text=True, start_new_session=True, timeout=500, env=env)
    assert process.returncode == -number, process.stderr
    assert "Training on the CPU, in fp32." in process.stderr
    assert "Traceback" not in process.stderr
    assert RunState.load(tmp_path / "checkpoint.pt").step == saved_step
    assert not (tmp_path / "card.json").exists()
    assert_resumed_run_equals(trained, manifest, tmp_path)
