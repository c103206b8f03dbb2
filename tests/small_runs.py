"""Training runs that take seconds."""

import os
from pathlib import Path

import torch

from mammoseg.core.output_directory import OutputDirectory
from mammoseg.training.data.selection import select_cases, split_cases
from mammoseg.training.engine.global_state import preserve_global_state
from mammoseg.training.engine.loop import TrainingLoop
from mammoseg.training.fit import RUN_CONFIG_FILE, fit_network
from mammoseg.training.resume import plan_run

SMALL_SETTINGS = [
    *("network.name=unet", "network.width=4", "network.levels=3", "preparation.longest_side=64", "sampling.patch=32"),
    *("sampling.mine_every=2", "training.batch_size=4", "training.learning_rate=0.02", "training.warmup_steps=2"),
    *("training.epochs=10", "training.precision=fp32", "training.accelerator=cpu", "decision.min_area_px=4"),
    *("augmentation.equalize=0", "augmentation.enhance=0", "inference.views=unset", "sampling.per_image=2"),
]
ONE_STEP = "training.max_minutes=1e-9"


def to_set_options(settings):
    return [argument for setting in settings for argument in ("--set", setting)]


def run_training(manifest, directory, settings, recipe="mass"):
    """Fit a network without exporting it, since the export takes longer than the training."""
    run_recipe, starting_model = plan_run(recipe, settings, directory / RUN_CONFIG_FILE)
    cases = split_cases(select_cases(manifest, run_recipe, progress=False), run_recipe)
    output_directory = OutputDirectory(directory, "train")
    with preserve_global_state():
        return fit_network(cases, run_recipe, starting_model, output_directory, directory / "cache", progress=False)


def have_equal_weights(first, second):
    return all(torch.equal(first[key], second[key]) for key in first | second)


def call_before_each_step(monkeypatch, callback):
    """Call `callback(loop, batch)` before each training step of this process."""
    run_step = TrainingLoop._run_step

    def run_step_after_callback(loop, module, batch):
        callback(loop, batch)
        run_step(loop, module, batch)

    monkeypatch.setattr(TrainingLoop, "_run_step", run_step_after_callback)


class RecordingLoop(TrainingLoop):
    """Each process saves its weights and samples in the directory `$RECORDING_DIRECTORY`.

    The last process sends itself `$RECORDING_SIGNAL`, if that is set, during its second step.
    """

    def run(self, fabric, signals):
        self.sample_sums = []
        super().run(fabric, signals)
        recording = {
            "parameters": dict(self.module.named_parameters()),
            "loss": self.module.loss.state_dict(),
            "sample_sums": self.sample_sums,
        }
        torch.save(recording, Path(os.environ["RECORDING_DIRECTORY"], f"rank-{fabric.global_rank}.pt"))

    def _run_step(self, wrapped_module, batch):
        self.sample_sums += [float(pixels.sum()) for pixels in batch.pixels]
        is_last_process = self.fabric.global_rank == self.fabric.world_size - 1
        if self.state.step == 1 and is_last_process and "RECORDING_SIGNAL" in os.environ:
            os.kill(os.getpid(), int(os.environ["RECORDING_SIGNAL"]))
        super()._run_step(wrapped_module, batch)
