"""Scoring one image. The prediction and the ground truth are both measured by the task, as in `analyze`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.progress import print_message
from mammoseg.core.types import FloatArray, Mask
from mammoseg.datasets.manifest import Case
from mammoseg.datasets.splits import get_patient_key
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.images.io.read import read_mask
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.loading import LoadedImage
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.metrics.boundary import compute_hd95
from mammoseg.metrics.curves import ProbabilityHistogram
from mammoseg.metrics.froc import DetectionOutcomes
from mammoseg.metrics.overlap import count_confusion
from mammoseg.outputs.overlays import BLUE, ORANGE, draw_contours, render_breast_preview
from mammoseg.tasks.base import MeasurementInput, TaskResult
from mammoseg.tasks.grade_scale import INDETERMINATE
from mammoseg.tasks.measurement import TaskModel, TaskOutput, measure_mask, measure_network_output, run_task
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import AnyTask

OVERLAY_LEGEND = "blue: ground truth; orange: prediction"
_THUMBNAIL_SIZE_PX = 420
_DETECTIONS_KEY = "marks"  # in the fields that a task's `compute_evaluation_fields` returns


@dataclass(frozen=True)
class Prediction:
    """A task's output for one image, and its probability map before post-processing if there is one."""

    output: TaskOutput
    probability: FloatArray | None = None


Predictor = Callable[[Case, LoadedImage], Prediction]


@dataclass(frozen=True)
class ScoredCase:
    """An image's scores, with its pixel histogram and its overlay if the task has a mask."""

    scores: ImageScores
    histogram: ProbabilityHistogram | None = None
    thumbnail: NDArray[np.uint8] | None = None


def make_model_predictor(model: TaskModel, options: AnalysisOptions) -> Predictor:
    """Make a predictor that runs `model` with the thresholds in `options`."""

    def predict(case: Case, image: LoadedImage) -> Prediction:
        with add_path_to_errors(case.image):
            output = run_task(image.mammogram, image.breast, model, options)
        return Prediction(output, output.network_probability if output.network_output else None)

    return predict


def select_scorable_cases(cases: Sequence[Case], task: AnyTask, *, progress: bool) -> list[Case]:
    """Select the cases that have a ground truth.

    Args:
        cases: The manifest's rows.
        task: The task, which names the label column.
        progress: Print how many rows are excluded.
    """
    if task.has_mask:
        column, value = task.negative_label
        labelled_cases = [case for case in cases if case.mask or case.matches({column: value})]
        requirement = f"each needs a mask, or {column} = {value} to label it as negative"
    else:
        labelled_cases = [case for case in cases if get_true_grade(case, task)]
        requirement = f"each needs a value in the column {task.label_column}"
    if not labelled_cases:
        raise MammosegError(f"no row of the manifest is labelled: {requirement}")
    if excluded_count := len(cases) - len(labelled_cases):
        print_message(f"{excluded_count} rows are left out: {requirement}.", show=progress)
    return labelled_cases


def get_true_grade(case: Case, task: AnyTask) -> str | None:
    """Return the label on the scale of `task` that the row `case` specifies, or None if it has none."""
    scale = task.grade_scale
    if scale is None or (index := scale.parse(case.get_value(task.label_column))) is None:
        return None
    return scale.labels[index]


def score_case(
    case: Case, predict: Predictor, task: AnyTask, options: AnalysisOptions, default_spacing_mm: float | None = None
) -> ScoredCase:
    """Load one image, predict, and compare the prediction with the ground truth.

    Args:
        case: The manifest's row.
        predict: The source of the prediction.
        task: The task to score.
        options: The thresholds with which the ground truth is graded.
        default_spacing_mm: The pixel spacing to use if neither the row nor the header has one.
    """
    image = case.load_image(default_spacing_mm)
    header = image.mammogram.header
    identity: dict[str, Any] = {
        "image": str(case.image),
        "patient": get_patient_key(case) if case.patient or is_placeholder_id(header.patient) else header.patient,
        "task_name": task.name,
        "study": header.study or header.study_date,
        "laterality": header.laterality,
        "spacing_mm": header.spacing.mm if header.spacing else None,
    }
    prediction = predict(case, image)
    if task.has_mask:
        return _score_segmentation(case, image, prediction, task, options, identity)
    return ScoredCase(ImageScores(**identity, **_score_classification(case, prediction.output.result, task)))


def _score_classification(case: Case, result: TaskResult | None, task: AnyTask) -> dict[str, Any]:
    if result is None or task.grade_scale is None:
        raise MammosegError(f"{case.image}: {task.name} cannot be measured without a pixel spacing")
    grade_index, score = task.get_graded_value(result)
    return {
        "grade": INDETERMINATE if grade_index is None else task.grade_scale.labels[grade_index],
        "true_grade": get_true_grade(case, task),
        "class_score": score,
        "grade_thresholds": task.get_grade_thresholds(result) or (),
    }


def _score_segmentation(
    case: Case,
    image: LoadedImage,
    prediction: Prediction,
    task: AnyTask,
    options: AnalysisOptions,
    identity: dict[str, Any],
) -> ScoredCase:
    mammogram, breast = image
    shape, spacing = mammogram.pixels.shape, mammogram.header.spacing
    true_mask = read_mask(case.mask, shape, task.name) if case.mask else np.zeros(shape, bool)
    predicted_mask = prediction.output.measurement_input.mask
    probability = prediction.probability
    ignored = read_mask(case.ignore_mask, shape) & ~true_mask if case.ignore_mask else None
    is_scored = Ellipsis if ignored is None else ~ignored
    scored_mask = predicted_mask if ignored is None else predicted_mask & ~ignored

    fields = identity | _compute_task_fields(task, prediction.output, true_mask, ignored, options)
    fields["counts"] = count_confusion(predicted_mask[is_scored], true_mask[is_scored])
    if scored_mask.any() and true_mask.any():
        fields["hd95_px"] = compute_hd95(scored_mask, true_mask)
        fields["hd95_mm"] = compute_hd95(scored_mask, true_mask, (spacing.row, spacing.column)) if spacing else None
    histogram = None
    if probability is not None:
        histogram = ProbabilityHistogram.from_probability_map(probability[is_scored], true_mask[is_scored])
    layers = [(true_mask[breast.box], BLUE), (scored_mask[breast.box], ORANGE)]
    thumbnail = draw_contours(render_breast_preview(mammogram, breast, _THUMBNAIL_SIZE_PX), layers)
    return ScoredCase(ImageScores(**fields), histogram, thumbnail)


def _compute_task_fields(
    task: AnyTask, output: TaskOutput, true_mask: Mask, ignored: Mask | None, options: AnalysisOptions
) -> dict[str, Any]:
    """Compute the task's own fields of `ImageScores`: its detections, or its measurements and grades."""
    inputs = output.measurement_input

    def compute_fields(predicted: TaskOutput, reference_mask: Mask) -> dict[str, Any]:
        reference = MeasurementInput(inputs.mammogram, inputs.breast, reference_mask, reference_mask.astype(np.float32))
        return task.compute_evaluation_fields(predicted.measurement_input, predicted.result, reference, options)

    def match_detections(predicted: TaskOutput) -> DetectionOutcomes:
        outcomes = compute_fields(predicted, true_mask)[_DETECTIONS_KEY]
        if ignored is None:
            return outcomes
        false_positives = compute_fields(predicted, true_mask | ignored)[_DETECTIONS_KEY].false_positives
        return outcomes.model_copy(update={"false_positives": false_positives})

    fields = compute_fields(output, true_mask)
    if _DETECTIONS_KEY in fields:
        unthresholded = output
        if output.network_output:
            postprocessing = inputs.postprocessing.model_copy(update={"min_confidence": 0.0})
            unthresholded = measure_network_output(
                task, inputs.mammogram, inputs.breast, output.network_output, postprocessing, options
            )
        return fields | {_DETECTIONS_KEY: match_detections(output), "candidates": match_detections(unthresholded)}
    if ignored is not None and (inputs.mask & ignored).any():
        mask, probability = inputs.mask & ~ignored, inputs.probability * ~ignored
        return compute_fields(
            measure_mask(task, inputs.mammogram, inputs.breast, mask, options, probability), true_mask
        )
    return fields
