"""`evaluate`: score one or two models, or saved predictions, against a manifest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.core.output_directory import open_output_directory, read_owned_names
from mammoseg.core.parallel import map_capturing_errors
from mammoseg.core.types import PathLike
from mammoseg.datasets.manifest import Case, read_manifest
from mammoseg.evaluation.aggregation import estimate_metrics, find_subgroups, flag_lesion_free_patients
from mammoseg.evaluation.leakage import count_training_images
from mammoseg.evaluation.paired import estimate_paired_differences
from mammoseg.evaluation.predictions import PredictionSource, make_file_source, make_model_source, make_results_source
from mammoseg.evaluation.report import DIFFERENCES_FILE, REPORT_FILES, write_metrics, write_report
from mammoseg.evaluation.result import Evaluation, ScoreAccumulator
from mammoseg.evaluation.scoring import score_case, select_scorable_cases
from mammoseg.inference.model import load_model
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.results.store import RECORDS_DIRECTORY
from mammoseg.tables.columns import parse_split
from mammoseg.tables.reader import normalize_column_name
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import get_task

_COMMAND = "evaluate"
_SECOND_MODEL_DIRECTORY = "second"


@dataclass(frozen=True)
class _TestSet:
    """The rows on which every source is scored."""

    name: str
    labelled_cases: list[Case]
    all_cases: list[Case]  # of the split, including those without a label
    subgroup_columns: list[str]
    default_spacing_mm: float | None


def evaluate(
    manifest: PathLike,
    out: PathLike,
    *,
    model: PathLike | Sequence[PathLike] | None = None,
    task: str | None = None,
    predictions: PathLike | None = None,
    split: str | None = None,
    by: Sequence[str] | None = None,
    pixel_spacing: float | None = None,
    bac_bands: tuple[float, float] | None = None,
    mass_confidence: float | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score a model or saved predictions against a manifest, as `mammoseg evaluate` does.

    Args:
        manifest: The table of images and their ground truth.
        out: The directory for the tables and plots.
        model: A model directory or a bundled model's name, or two of those to compare.
        task: The task of `predictions`. Without `model` and `predictions`, it selects that task's bundled model.
        predictions: A results directory of `analyze`, or a directory of masks that are named after the images.
        split: `train`, `val`, `test` or `all`. By default it is `test` if the manifest has such rows, else `all`.
        by: The columns that define subgroups. By default it is every column with 2 to 12 values.
        pixel_spacing: The pixel spacing in mm of images whose header and row give none.
        bac_bands: The largest mild and moderate BAC areas in mm².
        mass_confidence: The confidence threshold of a mass detection, in place of the model's.
        progress: Show progress.

    Returns:
        The metrics. An image that fails is listed in `errors`, and is in no metric.
    """
    cases, split_name = _select_split(read_manifest(Path(manifest)), split)
    subgroup_columns = [normalize_column_name(name) for name in by or ()]
    if unknown_columns := [name for name in subgroup_columns if name not in cases[0].columns]:
        raise MammosegError(f"{manifest} has no column {', '.join(unknown_columns)}")
    models = [model] if isinstance(model, str | os.PathLike) else list(model or ())
    options = AnalysisOptions.from_arguments(bac_bands, mass_confidence)
    sources = _make_sources(cases, models, task, predictions, options)
    labelled_cases = select_scorable_cases(cases, sources[0].task, progress=progress)
    if any(case.matches({"simulated": 1}) for case in labelled_cases):
        split_name += ", SIMULATED"
    test_set = _TestSet(f"{Path(manifest).name} ({split_name})", labelled_cases, cases, subgroup_columns, pixel_spacing)

    output_names, nested_names = list(REPORT_FILES), []
    # A run with one model also deletes the files that an earlier run wrote for a second model.
    if len(sources) == 2 or read_owned_names(Path(out)).get(_SECOND_MODEL_DIRECTORY) == _COMMAND:
        output_names += [DIFFERENCES_FILE, _SECOND_MODEL_DIRECTORY]
        nested_names = [f"{_SECOND_MODEL_DIRECTORY}/{name}" for name in REPORT_FILES]
    with (
        open_output_directory(Path(out), _COMMAND, output_names) as directory,
        directory.stage_files([*output_names, *nested_names]) as staging_directory,
    ):
        first = _evaluate_source(sources[0], test_set, staging_directory, progress=progress)
        if len(sources) == 1:
            return first
        second = _evaluate_source(sources[1], test_set, staging_directory / _SECOND_MODEL_DIRECTORY, progress=progress)
        differences = estimate_paired_differences(first.images, second.images)
        write_metrics(staging_directory / DIFFERENCES_FILE, differences, f"[{second.data}] minus [{first.data}]")
        errors = list(dict.fromkeys([*first.errors, *second.errors]))
        return replace(first, errors=errors, second=second, differences=differences)


def _select_split(cases: list[Case], split: str | None) -> tuple[list[Case], str]:
    """Return the cases of `split`, and its name for the report."""
    if split is None:
        split = "test" if any(case.split == "test" for case in cases) else "all"
    if split == "all":
        return cases, "all rows"
    try:
        requested_split = parse_split(split)
    except ValueError:
        raise MammosegError(f"split must be train, val, test or all, got {split!r}") from None
    if not (selected_cases := [case for case in cases if case.split == requested_split]):
        raise MammosegError(f"the manifest has no {requested_split} rows")
    return selected_cases, f"{requested_split} split"


def _make_sources(
    cases: Sequence[Case],
    models: Sequence[PathLike],
    task_name: str | None,
    predictions: PathLike | None,
    options: AnalysisOptions,
) -> list[PredictionSource]:
    task = get_task(task_name) if task_name else None
    if predictions and not models:
        if options.min_confidence:
            raise MammosegError("--mass-confidence needs a model; predictions are scored as they were written")
        directory = Path(predictions)
        if RECORDS_DIRECTORY in read_owned_names(directory):
            return [make_results_source(directory, task, options)]
        return [make_file_source(directory, cases, task, options)]
    if predictions or not (models or task):
        raise MammosegError("give one of --model, --task and --predictions")
    if len(models) > 2:
        raise MammosegError(f"give one model, or two to compare, not {len(models)}")
    first_model = load_model(models[0] if models else None, task=task_name, threads=1)
    other_models = [load_model(name, task=first_model.card.task, threads=1) for name in models[1:]]
    return [make_model_source(model, options) for model in (first_model, *other_models)]


def _evaluate_source(source: PredictionSource, test_set: _TestSet, directory: Path, *, progress: bool) -> Evaluation:
    """Score `source` on `test_set`, and write its report to `directory`."""
    outcomes = map_capturing_errors(
        lambda case: score_case(case, source.predict, source.task, source.options, test_set.default_spacing_mm),
        test_set.labelled_cases,
        "Scoring",
        progress=progress,
    )
    scores = ScoreAccumulator()
    for case, outcome in zip(test_set.labelled_cases, outcomes, strict=True):
        scores.add(case, outcome)
    images = flag_lesion_free_patients(scores.images, scores.cases, test_set.all_cases)
    if not images:
        raise MammosegError(format_error_list("no image could be scored", scores.errors))

    patient_count = len({image.patient for image in images})
    excluded_count = len(test_set.all_cases) - len(images)
    training_count = count_training_images([case.image for case in scores.cases], source.cards, source.model_directory)
    data = f"{source.name} on {test_set.name}: {len(images)} images of {patient_count} patients"
    if excluded_count:
        data += f", with {excluded_count} more left out"
    if training_count:
        data += f". THE MODEL WAS TRAINED ON {training_count} OF THEM, so these metrics are optimistic"

    values: dict[str, float] = scores.histogram.compute_curve_areas() if scores.histogram else {}
    values |= {"images_scored": len(images), "images_left_out": excluded_count, "images_trained_on": training_count}
    metrics = estimate_metrics(images) | {name: Estimate.from_value(value) for name, value in values.items()}
    subgroup_metrics, subgroup_sizes = {}, {}
    for column, groups in find_subgroups(scores.cases, images, test_set.subgroup_columns).items():
        for group, indices in groups.items():
            subgroup_metrics[column, group] = estimate_metrics([images[index] for index in indices])
            subgroup_sizes[column, group] = len(indices)
    evaluation = Evaluation(data, metrics, subgroup_metrics, images, scores.errors)
    write_report(directory, evaluation, subgroup_sizes, scores)
    return evaluation
