"""Recomputing the prediction for each read under several post-processing configurations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, product
from pathlib import Path

import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.core.parallel import map_capturing_errors
from mammoseg.images.preprocessing import preprocess_mammogram
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.inference.postprocessing import suppress_rejected_regions
from mammoseg.inference.probability_cache import read_probability_map, remove_background
from mammoseg.results.record import Record
from mammoseg.results.source_images import reload_source_image
from mammoseg.studies.repository import StudyRepository
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.measurement import NetworkOutput, measure_network_output, run_task
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import AnyTask, get_task
from mammoseg.tasks.views import BreastViews
from mammoseg.validation.reads.predictions import (
    group_reads_by_study,
    select_breasts,
    select_counted_views,
    summarize_prediction,
)
from mammoseg.validation.reads.read import Read, Subject, SubjectPrediction

_BATCH_SIZE = 2000  # subjects whose records are in memory together


@dataclass(frozen=True)
class _SubjectViews:
    """A subject's views, and the records of those on which its prediction depends, by image path."""

    subject: Subject
    breasts: list[BreastViews]
    records: dict[str, Record]


def list_candidates(task: AnyTask, initial: PostprocessingConfig, *, only_stricter: bool) -> list[PostprocessingConfig]:
    """List the configurations of a task's search grid by distance from the initial one, so that a tie changes least.

    Args:
        task: The task.
        initial: The starting model's configuration, which is the first candidate.
        only_stricter: Omit the values below the initial ones.
    """
    initial_values = {name: getattr(initial, name) for name in task.search_grid}
    axes = [
        sorted(
            {initial_values[name], *(value for value in values if value > initial_values[name] or not only_stricter)}
        )
        for name, values in task.search_grid.items()
    ]
    candidates = [initial.model_copy(update=dict(zip(initial_values, point, strict=True))) for point in product(*axes)]

    def compute_distance(candidate: PostprocessingConfig) -> float:
        return sum(
            abs(getattr(candidate, name) - value) / max(task.search_grid[name])
            for name, value in initial_values.items()
        )

    return sorted(candidates, key=compute_distance)


def sweep_postprocessing(
    repository: StudyRepository,
    reads: Sequence[Read],
    model: Model,
    candidates: Sequence[PostprocessingConfig],
    options: AnalysisOptions,
    *,
    progress: bool,
) -> tuple[dict[Subject, list[SubjectPrediction]], list[str]]:
    """Predict each subject under each candidate.

    Args:
        repository: The results.
        reads: Reads of complete studies.
        model: The model. Its network runs only on images whose stored output is another model's.
        candidates: The post-processing configurations.
        options: The grade thresholds.
        progress: Show a progress bar.

    Returns:
        Each subject's predictions in the order of `candidates`, and an error message for each subject without any.
    """
    task, results_directory = get_task(model.card.task), repository.store.results_directory

    def predict_subject(views: _SubjectViews) -> list[SubjectPrediction]:
        results = {
            image: _measure_image(results_directory, record, model, candidates, options)
            for image, record in views.records.items()
        }
        subject_predictions = []
        for index in range(len(candidates)):
            breasts = _replace_results(views.breasts, {image: each[index] for image, each in results.items()})
            if not (prediction := summarize_prediction(task, breasts)):
                raise MammosegError(f"{', '.join(views.records)}: {model.id} gives no value for this case")
            subject_predictions.append(prediction)
        return subject_predictions

    predictions, errors = {}, []
    for batch in batched(_iter_subject_views(repository, reads, task), _BATCH_SIZE):
        outcomes = map_capturing_errors(predict_subject, batch, "Sweeping thresholds", progress=progress)
        for views, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, MammosegError):
                errors.append(str(outcome))
            else:
                predictions[views.subject] = outcome
    return predictions, errors


def _iter_subject_views(repository: StudyRepository, reads: Sequence[Read], task: AnyTask) -> Iterator[_SubjectViews]:
    for study, study_reads, _ in group_reads_by_study(repository, reads):
        records = {record.image: record for record in study.records}
        for subject in dict.fromkeys(read.subject for read in study_reads if read.subject):
            breasts = select_breasts(study, subject, task)
            counted_records = {view.image: records[view.image] for view in select_counted_views(task, breasts)}
            yield _SubjectViews(subject, breasts, counted_records)


def _replace_results(breasts: Sequence[BreastViews], results: dict[str, TaskResult]) -> list[BreastViews]:
    return [
        replace(
            breast, views=tuple(replace(view, result=results.get(view.image, view.result)) for view in breast.views)
        )
        for breast in breasts
    ]


def _measure_image(
    results_directory: Path,
    record: Record,
    model: Model,
    candidates: Sequence[PostprocessingConfig],
    options: AnalysisOptions,
) -> list[TaskResult]:
    """Return the image's result under each candidate."""
    task = get_task(model.card.task)
    stored = record.results[task.name]
    if not task.has_mask:
        is_current = stored.model == model.id and task.get_grade_thresholds(stored) == task.resolve_grade_thresholds(
            options
        )
        result = stored if is_current else run_task(*reload_source_image(record), model, options).result
        return [result or stored] * len(candidates)

    probability = None
    if stored.model == model.id and stored.probabilities:
        probability = read_probability_map(results_directory / stored.probabilities)
    # Most images have no detection under any candidate, and need not be decoded.
    is_empty = not any(finding.present for finding in task.get_findings(stored))
    if probability is not None and is_empty and probability.max() < min(each.threshold for each in candidates):
        return [stored] * len(candidates)

    mammogram, breast = reload_source_image(record)
    preprocessed = preprocess_mammogram(mammogram, breast, model.card.preparation)
    if probability is None or probability.shape != preprocessed.pixels.shape:
        probability = model.predict_probability_map(preprocessed)
    output = NetworkOutput(probability, preprocessed.placement)
    # Measuring on the source grid is the slow part, and most candidates give the same mask.
    indices_by_mask = defaultdict(list)
    for index, candidate in enumerate(candidates):
        retained = suppress_rejected_regions(remove_background(probability, candidate.threshold), candidate)
        indices_by_mask[np.packbits(retained >= candidate.threshold).tobytes()].append(index)
    results = [stored] * len(candidates)
    for indices in indices_by_mask.values():
        result = measure_network_output(task, mammogram, breast, output, candidates[indices[0]], options).result
        for index in indices:
            results[index] = result or stored
    return results
