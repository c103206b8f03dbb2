"""Loading of the grading scale that a research study states for its readers."""

import tomllib
from importlib.resources import files
from pathlib import Path

from pydantic import Field, ValidationError

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.schema import Schema
from mammoseg.results.read_schema import DEFAULT_SCALE_NAME, ReaderScale, ScaleLevel, get_grade_scale
from mammoseg.tasks.registry import AnyTask

_HIGHEST_NUMBER = 9  # each grade has a digit key


class _GradeEntry(Schema):
    label: str = Field(min_length=1, max_length=40)
    criteria: str = Field(min_length=1, max_length=1000)
    category: str | None = None


class _ScaleFile(Schema):
    name: str = Field(min_length=1, max_length=64)
    task: str | None = None
    first_number: int | None = Field(default=None, ge=0)
    grades: tuple[_GradeEntry, ...] = Field(min_length=2)


def load_scale(name_or_path: str, task: AnyTask) -> ReaderScale:
    """Return the default scale, a bundled scale, or the scale in a TOML file.

    Args:
        name_or_path: "default", the name of a bundled scale such as "csbi", or a path.
        task: The task that is graded. Every grade of the scale is mapped to one of its categories.
    """
    if name_or_path.casefold() == DEFAULT_SCALE_NAME:
        return ReaderScale.from_task(task)
    bundled = {file.name.removesuffix(".toml"): file for file in files("mammoseg.review").joinpath("scales").iterdir()}
    source = bundled.get(name_or_path.casefold(), Path(name_or_path))
    if not source.is_file():
        choices = ", ".join([DEFAULT_SCALE_NAME, *sorted(bundled)])
        raise MammosegError(f"scale must be {choices} or a TOML file, got {name_or_path!r}")
    try:
        scale_file = _ScaleFile.model_validate(tomllib.loads(source.read_text(encoding="utf-8-sig")))
        if name_or_path.casefold() not in bundled and scale_file.name in (DEFAULT_SCALE_NAME, *bundled):
            raise MammosegError(f"name {scale_file.name!r} belongs to a bundled scale; choose another")
        return _map_to_task(scale_file, task)
    except (MammosegError, ValidationError, tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise MammosegError(f"{name_or_path}: {describe_error(error)}") from None


def _map_to_task(scale_file: _ScaleFile, task: AnyTask) -> ReaderScale:
    if scale_file.task not in (None, task.name):
        raise MammosegError(f"the scale is for task {scale_file.task!r}, but the graded task is {task.name!r}")
    grade_scale = get_grade_scale(task.name)
    grades = scale_file.grades
    if len({grade.label for grade in grades}) < len(grades):
        raise MammosegError("two grades have the same label")

    categories = [grade.category for grade in grades]
    if not any(categories) and len(grades) == len(grade_scale.labels):
        categories = list(grade_scale.labels)
    indexes = [grade_scale.labels.index(each) if each in grade_scale.labels else -1 for each in categories]
    if indexes != sorted(indexes) or set(indexes) != set(range(len(grade_scale.labels))):
        raise MammosegError(
            f"every grade needs a category, in ascending order, and each of {', '.join(grade_scale.labels)} must "
            f"occur at least once, got {categories}"
        )

    first_number = grade_scale.first_number if scale_file.first_number is None else scale_file.first_number
    if first_number + len(grades) - 1 > _HIGHEST_NUMBER:
        raise MammosegError(f"{len(grades)} grades from first_number {first_number} exceed the key {_HIGHEST_NUMBER}")
    levels = tuple(
        ScaleLevel(label=grade.label, criteria=grade.criteria, category=grade_scale.labels[index])
        for grade, index in zip(grades, indexes, strict=True)
    )
    return ReaderScale(name=scale_file.name, task=task.name, first_number=first_number, levels=levels)
