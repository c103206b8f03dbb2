"""The metrics of predicted against true grades, on the task's own scale."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.metric_set import MetricSet
from mammoseg.metrics.agreement import compute_weighted_kappa
from mammoseg.metrics.bootstrap import Indices
from mammoseg.metrics.diagnostic_accuracy import compute_auc
from mammoseg.tasks.grade_scale import INDETERMINATE, GradeScale


def add_grade_metrics(metric_set: MetricSet, images: Sequence[ImageScores], scale: GradeScale) -> None:
    """Add the agreement of predicted with true grades. An indeterminate prediction is only in its own metric.

    Args:
        metric_set: The set to extend.
        images: The images of that set.
        scale: The scale of their grades.
    """
    predicted = np.array([scale.get_index(image.grade) for image in images], np.float64)
    true = np.array([scale.get_index(image.true_grade) for image in images], np.float64)
    is_graded = ~np.isnan(predicted + true)
    metric_set.add_metric("grade_kappa", lambda indices: compute_weighted_kappa(predicted[indices], true[indices]))
    metric_set.add_metric(
        "grade_kappa_linear",
        lambda indices: compute_weighted_kappa(predicted[indices], true[indices], weighting="linear"),
    )
    metric_set.add_proportion("grade_accuracy", _select_trials(predicted == true, is_graded))
    metric_set.add_proportion(
        "indeterminate_share", [[image.grade == INDETERMINATE] if image.grade else [] for image in images]
    )
    if images[0].task.has_mask:
        return

    scores = np.array([image.class_score for image in images], np.float64)
    is_positive, is_predicted_positive = true >= scale.positive_index, predicted >= scale.positive_index

    def compute_resampled_auc(indices: Indices) -> float:
        graded_indices = indices[is_graded[indices]]
        return compute_auc(scores[graded_indices], is_positive[graded_indices])

    metric_set.add_metric("auc", compute_resampled_auc)
    metric_set.add_proportion("sensitivity", _select_trials(is_predicted_positive, is_graded & is_positive))
    metric_set.add_proportion("specificity", _select_trials(~is_predicted_positive, is_graded & ~is_positive))
    _add_left_right_metrics(metric_set, images, scale)


def count_grade_confusion(images: Sequence[ImageScores], scale: GradeScale) -> dict[str, dict[str, int]]:
    """Count the `images` by true label and then by predicted label, for all the labels of `scale`."""
    counts = Counter((image.true_grade, image.grade) for image in images)
    predicted_labels = list(scale.labels)
    if any(image.grade == INDETERMINATE for image in images):
        predicted_labels.append(INDETERMINATE)
    return {true: {predicted: counts[true, predicted] for predicted in predicted_labels} for true in scale.labels}


def _select_trials(outcomes: np.ndarray, is_trial: np.ndarray) -> list[list[bool]]:
    return [[outcome] if selected else [] for outcome, selected in zip(outcomes, is_trial, strict=True)]


def _add_left_right_metrics(metric_set: MetricSet, images: Sequence[ImageScores], scale: GradeScale) -> None:
    """Compare the predicted grades of the two breasts of each study. A breast is graded by its views' mean score."""
    scores_by_study: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    first_indices: dict[tuple[str, str], int] = {}
    for index, image in enumerate(images):
        if image.class_score is not None:
            study = image.patient, image.study
            scores_by_study[study][image.laterality].append(image.class_score)
            first_indices.setdefault(study, index)

    # A study's two grades are stored at its first image, so resampling patients resamples them too.
    left, right = np.full((2, len(images)), np.nan)
    for study, scores in scores_by_study.items():
        if scores["L"] and scores["R"]:
            index = first_indices[study]
            thresholds = images[index].grade_thresholds
            left[index], right[index] = (
                scale.labels.index(scale.classify(fmean(scores[side]), thresholds)) for side in ("L", "R")
            )
    if not np.isnan(left).all():
        metric_set.add_proportion("left_right_agreement", _select_trials(left == right, ~np.isnan(left)))
        metric_set.add_metric("left_right_kappa", lambda indices: compute_weighted_kappa(left[indices], right[indices]))
