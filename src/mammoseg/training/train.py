"""`train`: from a manifest and a recipe to a model directory."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from mammoseg.core.errors import MammosegError
from mammoseg.core.output_directory import (
    LOCK_FILENAME,
    DirectoryLockedError,
    OutputDirectory,
    open_output_directory,
    read_owned_names,
)
from mammoseg.core.progress import print_message
from mammoseg.core.types import PathLike
from mammoseg.datasets.manifest import Case
from mammoseg.inference.model_card import CARD_FILE, ModelCard, ReportedMetric, read_card
from mammoseg.training.builders import build_recipe_loss
from mammoseg.training.data.selection import select_cases, split_cases
from mammoseg.training.engine.distributed import is_multi_task_job
from mammoseg.training.engine.global_state import preserve_global_state
from mammoseg.training.engine.hardware import choose_hardware
from mammoseg.training.fine_tuning import StartingModel
from mammoseg.training.fit import (
    CHECKPOINT_FILE,
    MODEL_FILES,
    RUN_CONFIG_FILE,
    RUN_FILES,
    fit_network,
    has_checkpoint_or_model,
    initialize_run,
)
from mammoseg.training.packaging.finalize import publish_model
from mammoseg.training.packaging.learning_curves import plot_history
from mammoseg.training.packaging.model_card import is_unfinished, make_card
from mammoseg.training.recipe import MACHINE_SETTINGS, Recipe, load_recipe
from mammoseg.training.resume import RECIPE_FILE, is_run_config, plan_run

_CURVES_FILE, _CACHE_DIRECTORY = "curves.png", ".prepared-images"
_OWNED_NAMES = (*MODEL_FILES, *RUN_FILES, _CURVES_FILE, _CACHE_DIRECTORY)


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`.

    Attributes:
        directory: The model directory.
        card: The model's card, with its validation metrics.
        finished: False if the time budget ran out. The same call then resumes the run.
        starting_metrics: After fine-tuning, the starting model's metrics on the same validation rows.
    """

    directory: Path
    card: ModelCard
    finished: bool
    starting_metrics: tuple[ReportedMetric, ...] = ()


def train(
    manifest: PathLike,
    *,
    recipe: str | Path,
    out: PathLike,
    settings: Iterable[str] = (),
    start_from: PathLike | None = None,
    progress: bool = True,
) -> TrainingResult:
    """Train a model, as `mammoseg train` does. The same call resumes a run that was stopped.

    Args:
        manifest: The table of images and labels.
        recipe: A packaged recipe's name, or a TOML file.
        out: The output directory, which becomes a model directory.
        settings: Changes to the recipe, such as `"training.epochs=5"`.
        start_from: A model directory, or a bundled model's name, to fine-tune.
        progress: Print progress to standard error.
    """
    directory, manifest_path = Path(out), Path(manifest)
    if start_from:
        settings = [*settings, _format_start_from_setting(start_from)]
    with preserve_global_state():
        run_recipe, starting_model = plan_run(recipe, settings, directory / RUN_CONFIG_FILE)
        # Both raise on a wrong setting, before any image is read.
        choose_hardware(run_recipe.training)
        build_recipe_loss(run_recipe)
        cases = split_cases(select_cases(manifest_path, run_recipe, progress=progress), run_recipe)
        if is_run_config(directory / RUN_CONFIG_FILE) and RUN_CONFIG_FILE not in read_owned_names(directory):
            OutputDirectory(directory, "train").register_names(_OWNED_NAMES)  # 0.2.0 registered only some files
        try:
            with open_output_directory(directory, "train", _OWNED_NAMES) as output_directory:
                if has_checkpoint_or_model(directory) and not _can_resume(directory):
                    return _reuse_finished_model(directory, run_recipe, starting_model, cases, progress=progress)
                return _fit_and_publish(
                    output_directory, run_recipe, starting_model, cases, manifest_path, progress=progress
                )
        except DirectoryLockedError:
            if not is_multi_task_job():
                raise
            return _wait_for_training_task(directory, run_recipe, progress=progress)


def _format_start_from_setting(start_from: PathLike) -> str:
    name = os.fspath(start_from)
    if not isinstance(start_from, str) and name.isidentifier():
        name = f"./{name}"  # a `Path` is always a directory, also where a bundled model has its name
    return f"training.start_from={json.dumps(name, ensure_ascii=False)}"


def _can_resume(directory: Path) -> bool:
    return (directory / RUN_CONFIG_FILE).exists() and (directory / CHECKPOINT_FILE).exists()


def _fit_and_publish(
    output_directory: OutputDirectory,
    recipe: Recipe,
    starting_model: StartingModel | None,
    cases: Sequence[Case],
    manifest_path: Path,
    *,
    progress: bool,
) -> TrainingResult:
    cache_directory = output_directory.path / _CACHE_DIRECTORY
    fit = fit_network(cases, recipe, starting_model, output_directory, cache_directory, progress=progress)
    print_message("Selecting the operating point, and exporting.", show=progress)
    starting_card = starting_model.card if starting_model else None
    card = make_card(recipe, starting_card, cases, manifest_path, finished=fit.finished)
    card, starting_metrics = publish_model(fit, card, starting_model, cases, output_directory, progress=progress)
    with output_directory.replace_file(_CURVES_FILE) as temporary_path:
        plot_history(fit.state.history, fit.objective.metric_labels, temporary_path)
    if fit.finished:
        shutil.rmtree(cache_directory, ignore_errors=True)
    return TrainingResult(output_directory.path, card, fit.finished, starting_metrics)


def _reuse_finished_model(
    directory: Path, recipe: Recipe, starting_model: StartingModel | None, cases: Sequence[Case], *, progress: bool
) -> TrainingResult:
    """Return the model of a run without a checkpoint if it is this run's finished model, and otherwise raise."""
    result = _read_result(directory, recipe)
    if not (result and result.finished and (directory / RUN_CONFIG_FILE).exists()):
        raise MammosegError(
            f"{directory} already has a model, which would be overwritten: its run cannot be resumed without "
            f"{CHECKPOINT_FILE} and {RUN_CONFIG_FILE}. Choose another --out, with --from {directory} to fine-tune it"
        )
    cache_directory = directory / _CACHE_DIRECTORY
    try:
        # This raises if the images are not those of the run.
        initialize_run(cases, recipe, starting_model, directory, cache_directory, progress=progress)
    finally:
        shutil.rmtree(cache_directory, ignore_errors=True)
    print_message(f"{directory} already holds the finished model of this run. It is unchanged.", show=progress)
    return result


def _read_result(directory: Path, recipe: Recipe) -> TrainingResult | None:
    """Return the model in `directory` if it was trained with `recipe`."""
    try:
        stored_recipe, card = load_recipe(directory / RECIPE_FILE), read_card(directory)
    except MammosegError:
        return None
    excluded = {"training": {*MACHINE_SETTINGS, "start_from"}}
    if stored_recipe.model_dump(mode="json", exclude=excluded) != recipe.model_dump(mode="json", exclude=excluded):
        return None
    return TrainingResult(directory, card, finished=not is_unfinished(card))


def _wait_for_training_task(directory: Path, recipe: Recipe, *, progress: bool) -> TrainingResult:
    message = f"Another task of this job trains into {directory}, on all of training.devices. This task waits."
    print_message(message, show=progress)
    with FileLock(directory / LOCK_FILENAME):
        if result := _read_result(directory, recipe):
            return result
    raise MammosegError(f"the task that locked {directory} left no {CARD_FILE} for these settings")
