"""Fitting a network in a run directory, from the start or from its checkpoint."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, write_csv, write_file
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.core.progress import print_message
from mammoseg.datasets.manifest import Case
from mammoseg.inference.model_card import CARD_FILE, NETWORK_FILES
from mammoseg.losses import SampleLoss
from mammoseg.networks import Network
from mammoseg.training.builders import build_recipe_loss, build_recipe_network
from mammoseg.training.data.cache import CachedImage, cache_images
from mammoseg.training.data.density import assign_densities
from mammoseg.training.engine.checkpoint import Checkpointer, RunState
from mammoseg.training.engine.distributed import launch_training
from mammoseg.training.engine.hardware import choose_hardware
from mammoseg.training.engine.loop import TrainingLoop
from mammoseg.training.engine.progress import HISTORY_FILE, TENSORBOARD_DIRECTORY, ProgressReporter
from mammoseg.training.fine_tuning import StartingModel
from mammoseg.training.objectives.base import Objective
from mammoseg.training.objectives.classification import ClassificationObjective
from mammoseg.training.objectives.segmentation import SegmentationObjective
from mammoseg.training.recipe import Recipe
from mammoseg.training.resume import RECIPE_FILE, record_run_config

RUN_CONFIG_FILE, CHECKPOINT_FILE, SPLIT_FILE = "run.json", "checkpoint.pt", "split.csv"
RUN_FILES = (RUN_CONFIG_FILE, CHECKPOINT_FILE, RECIPE_FILE, SPLIT_FILE, HISTORY_FILE, TENSORBOARD_DIRECTORY)
MODEL_FILES = (CARD_FILE, *NETWORK_FILES)


@dataclass(frozen=True)
class FitResult:
    """A fitted network.

    Attributes:
        network: The network with the best weights so far, in evaluation mode.
        state: The run's step, history and checkpoint content.
        objective: The objective that it was trained with, which holds the recipe and the validation images.
        finished: False if the time budget stopped the run.
    """

    network: Network
    state: RunState
    objective: Objective
    finished: bool


def has_checkpoint_or_model(directory: Path) -> bool:
    """Return whether `directory` holds trained weights, which must not be overwritten."""
    return any((directory / name).exists() for name in (CHECKPOINT_FILE, *MODEL_FILES))


def initialize_run(
    cases: Sequence[Case],
    recipe: Recipe,
    starting_model: StartingModel | None,
    run_directory: Path,
    cache_directory: Path,
    *,
    progress: bool,
) -> tuple[list[CachedImage], list[CachedImage]]:
    """Cache the images and record the run's configuration. Returns the training and the validation images.

    The arguments are those of `fit_network`. Raises `MammosegError` if `run_directory` holds another run.
    """
    training_images, validation_images = (
        cache_images([case for case in cases if case.split == split], recipe, cache_directory, progress=progress)
        for split in ("train", "val")
    )
    has_foreground = recipe.simulation.arteries or any(image.foreground_fraction for image in training_images)
    if recipe.is_segmentation and not has_foreground:
        raise MammosegError("every training mask is empty, so there is nothing to learn")
    if not has_checkpoint_or_model(run_directory):
        # No checkpoint or model exists, so delete the configuration and allow different settings.
        (run_directory / RUN_CONFIG_FILE).unlink(missing_ok=True)
    # Stored runs hold this digest, so its input must not change.
    images_digest = compute_digest(
        *(f"{image.fingerprint}.npy{image.density}" for image in training_images),
        "val",
        *(f"{image.fingerprint}.npy" for image in validation_images),
    )
    invariants = {"images": images_digest}
    record_run_config(run_directory / RUN_CONFIG_FILE, recipe, starting_model, invariants, allow_more_epochs=True)
    return training_images, validation_images


def fit_network(
    cases: Sequence[Case],
    recipe: Recipe,
    starting_model: StartingModel | None,
    output_directory: OutputDirectory,
    cache_directory: Path,
    *,
    progress: bool,
) -> FitResult:
    """Train on the `train` cases and validate on the `val` cases. Test images are not opened.

    Args:
        cases: The manifest's rows, each with its split.
        recipe: The run's settings.
        starting_model: The model that is fine-tuned, if any.
        output_directory: The run directory. A checkpoint in it is resumed.
        cache_directory: Where preprocessed images are cached.
        progress: Print progress to standard error.
    """
    checkpoint_path = output_directory.path / CHECKPOINT_FILE
    hardware = choose_hardware(recipe.training)
    network = build_recipe_network(recipe, resuming=checkpoint_path.exists())
    training_images, validation_images = initialize_run(
        cases, recipe, starting_model, output_directory.path, cache_directory, progress=progress
    )
    with output_directory.replace_file(RECIPE_FILE) as temporary_path:
        write_file(temporary_path, recipe.to_toml())
    with output_directory.replace_file(SPLIT_FILE) as temporary_path:
        write_csv(temporary_path, ("image", "patient", "split"), (vars(case) for case in cases))

    loss = build_recipe_loss(recipe)
    if isinstance(loss, SampleLoss) and loss.needs_density:
        training_cases = [case for case in cases if case.split == "train"]
        training_images = assign_densities(training_images, training_cases, recipe, progress=progress)
    objective_class = SegmentationObjective if recipe.is_segmentation else ClassificationObjective
    objective = objective_class(recipe, loss, training_images, validation_images)
    state = RunState.load(checkpoint_path) if checkpoint_path.exists() else RunState()
    loop = TrainingLoop(network, objective, state, hardware)
    if not loop.is_finished:
        print_message(f"Training on {hardware}.", show=progress)
        print_message(f"Resuming from step {state.step}.", show=progress and state.step > 0)
        with ProgressReporter(loop, output_directory, show=progress) as reporter:
            received_signal = launch_training(loop, [reporter, Checkpointer(checkpoint_path)])
        if received_signal:
            print_message(f"Stopped at step {state.step}. The same command resumes the run.", show=progress)
            # The signal now has its usual effect: the process ends, or the caller's handler runs.
            signal.raise_signal(received_signal)
            raise MammosegError(f"training was stopped by {signal.Signals(received_signal).name}")
    best_network = loop.module.served_network.to(hardware.accelerator).eval()
    if state.best_weights:
        best_network.load_state_dict(state.best_weights)
    return FitResult(best_network, state, objective, loop.is_finished)
