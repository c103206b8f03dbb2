"""The registered tasks, in the order of their columns, and the operations that span all of them."""

from collections.abc import Mapping
from typing import Any

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import PathLike
from mammoseg.inference.model import Model, load_model
from mammoseg.inference.model_card import get_bundled_model_directory
from mammoseg.tasks.bac.task import BacTask
from mammoseg.tasks.base import Task, TaskResult
from mammoseg.tasks.density.task import DensityTask
from mammoseg.tasks.mass.task import MassTask
from mammoseg.tasks.options import AnalysisOptions

AnyTask = Task[Any, Any]

TASKS: dict[str, AnyTask] = {task.name: task for task in (MassTask(), BacTask(), DensityTask())}


def get_task(name: str) -> AnyTask:
    """Return the task called `name`, or raise MammosegError."""
    if name not in TASKS:
        raise MammosegError(f"task must be one of {', '.join(TASKS)}, got {name!r}")
    return TASKS[name]


def load_task_models(
    task_name: str | None, model_names: Mapping[str, PathLike | None], threads: int = 0
) -> dict[str, Model]:
    """Load the model of each task that is to run, and check that its card suits the task.

    Args:
        task_name: The only task to run. None selects every task that has a bundled or a specified model.
        model_names: By task name, the model to use in place of the bundled one.
        threads: The thread count of each model. 0 means every available core.

    Returns:
        The models by task name, in the order of the registry.
    """
    specified = {get_task(name).name: model_name for name, model_name in model_names.items() if model_name}
    if task_name:
        selected = [get_task(task_name).name]
    else:
        selected = [name for name in TASKS if name in specified or get_bundled_model_directory(name).is_dir()]
    models = {name: load_model(specified.get(name), task=name, threads=threads) for name in selected}
    for name, model in models.items():
        _check_card(TASKS[name], model)
    return models


def _check_card(task: AnyTask, model: Model) -> None:
    card = model.card
    if any(card.outputs.get(name) != kind for name, kind in task.outputs.items()):
        expected, actual = ({name: str(kind) for name, kind in each.outputs.items()} for each in (task, card))
        raise MammosegError(f"{model.directory}: a {task.name} model needs the outputs {expected}, got {actual}")
    if card.bands and task.grade_scale:
        try:
            task.grade_scale.validate_thresholds(card.bands)
        except MammosegError as error:
            raise MammosegError(f"{model.directory}: {error}") from None


def get_stored_options(results: Mapping[str, TaskResult]) -> AnalysisOptions:
    """Return the grade thresholds that an image's `results`, by task name, were graded with."""
    grade_thresholds = {}
    for name, result in results.items():
        if name in TASKS and (thresholds := TASKS[name].get_grade_thresholds(result)):
            grade_thresholds[name] = thresholds
    return AnalysisOptions(grade_thresholds=grade_thresholds)


def format_mask_thresholds(options: AnalysisOptions) -> str:
    """Return the thresholds in `options` that grade a mask, such as `mild=10.0 moderate=25.0`.

    Readers' stored masks contain a digest of this text, so its format must not change.
    """
    assignments: list[str] = []
    for task in TASKS.values():
        if task.has_mask and task.grade_scale:
            bounds = zip(task.grade_scale.bounded_labels, task.resolve_grade_thresholds(options), strict=True)
            assignments += (f"{label}={float(threshold)}" for label, threshold in bounds)
    return " ".join(assignments)
