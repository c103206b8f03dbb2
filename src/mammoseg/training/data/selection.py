"""Selecting the manifest rows that a recipe trains on, and assigning their splits."""

from collections.abc import Sequence
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.check import require_usable_cases
from mammoseg.datasets.manifest import Case, read_manifest
from mammoseg.datasets.splits import assign_validation_split
from mammoseg.evaluation.scoring import select_scorable_cases
from mammoseg.tasks.registry import get_task
from mammoseg.training.recipe import Recipe


def select_cases(manifest: Path, recipe: Recipe, *, progress: bool) -> list[Case]:
    """Read and check the rows that match `data.only` and have a label for the recipe's task.

    Args:
        manifest: The table of images and labels.
        recipe: Supplies the task and the `data` settings.
        progress: Print the check's summary and warnings.
    """
    cases = [case for case in read_manifest(manifest) if case.matches(recipe.data.only)]
    if not cases:
        raise MammosegError(f"no row of {manifest} has {recipe.data.only}")
    cases = select_scorable_cases(cases, get_task(recipe.task), progress=progress)
    return require_usable_cases(
        cases,
        manifest,
        task=recipe.task,
        preprocessing=recipe.preprocessing,
        skip_empty=recipe.data.skip_empty,
        progress=progress,
    )


def split_cases(cases: Sequence[Case], recipe: Recipe) -> list[Case]:
    """Return `cases`, with a fraction of the training patients moved to `val` if no row is in that split."""
    data = recipe.data
    return assign_validation_split(cases, data.validation_fraction, data.split_seed, by_image=data.split_by == "image")
