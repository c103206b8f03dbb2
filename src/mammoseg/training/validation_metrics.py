"""A model's metrics on its validation rows, measured as `evaluate` measures them."""

import math
from collections.abc import Sequence

from mammoseg.core.errors import MammosegError
from mammoseg.core.parallel import map_capturing_errors
from mammoseg.datasets.manifest import Case
from mammoseg.datasets.splits import get_patient_key
from mammoseg.evaluation.aggregation import estimate_metrics
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.paired import estimate_paired_differences
from mammoseg.evaluation.scoring import make_model_predictor, score_case
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import ReportedMetric
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import get_task

DICE_METRICS = ("dice_pooled", "dice_mean")
_METRICS_WITH_FINDINGS = (*DICE_METRICS, "lesions_found", "false_marks_per_image")
_METRICS_WITHOUT_FINDINGS = ("false_marks_per_image", "specificity_pooled")
_CLASSIFICATION_METRICS = ("grade_kappa", "grade_kappa_linear", "grade_accuracy", "auc")
_MIN_PATIENTS_PER_GROUP = 10
_MIN_REPORTED_DICE_DROP = 0.005


def score_cases(model: Model, cases: Sequence[Case], *, progress: bool) -> list[ImageScores]:
    """Score `model` on `cases`. A row that cannot be scored is excluded, as `evaluate` excludes it."""
    task, options = get_task(model.card.task), AnalysisOptions()
    predictor = make_model_predictor(model, options)
    outcomes = map_capturing_errors(
        lambda case: score_case(case, predictor, task, options).scores, cases, "Validating", progress=progress
    )
    return [outcome for outcome in outcomes if not isinstance(outcome, MammosegError)]


def report_metrics(
    images: Sequence[ImageScores], data_description: str, *, has_mask: bool
) -> tuple[ReportedMetric, ...]:
    """Return the metrics for a model card. Dice is omitted if no image has a finding.

    Args:
        images: Each image's scores.
        data_description: What the images are, which is stored beside each metric.
        has_mask: Whether the model segments, rather than classifies.
    """
    if not images:
        return ()
    estimates = estimate_metrics(images)
    names: tuple[str, ...] = _METRICS_WITH_FINDINGS
    if not has_mask:
        names = _CLASSIFICATION_METRICS
    elif all(map(_is_negative, images)):
        names = _METRICS_WITHOUT_FINDINGS
    metrics = []
    for name in names:
        estimate = estimates.get(name)
        if estimate is None or math.isnan(estimate.value):
            continue
        interval = None if math.isnan(estimate.low) else (round(estimate.low, 4), round(estimate.high, 4))
        metrics.append(ReportedMetric(data=data_description, metric=name, value=estimate.value, interval=interval))
    return tuple(metrics)


def can_compare_operating_points(cases: Sequence[Case], has_finding: Sequence[bool]) -> bool:
    """Return whether enough patients with and without a finding exist to weigh sensitivity against false positives.

    Args:
        cases: The validation rows.
        has_finding: For each row, whether its mask is not empty.
    """
    positive_patients: set[str] = set()
    negative_patients: set[str] = set()
    for case, is_positive in zip(cases, has_finding, strict=True):
        patients = positive_patients if is_positive else negative_patients
        patients.add(get_patient_key(case))
    return min(len(positive_patients), len(negative_patients)) >= _MIN_PATIENTS_PER_GROUP


def is_improvement(after: Sequence[ImageScores], before: Sequence[ImageScores]) -> bool:
    """Return whether Dice per image rose significantly, with no more false positives in negative images."""
    if _count_false_positive_images(after) > _count_false_positive_images(before):
        return False
    return estimate_paired_differences(before, after)["dice_mean"].low > 0


def describe_regressions(tuned: Sequence[ImageScores], starting: Sequence[ImageScores]) -> list[str]:
    """Return sentences for a model card on what fine-tuning made worse, or what could not be checked.

    Args:
        tuned: The fine-tuned model's scores on the validation images.
        starting: The starting model's, or none if it cannot be run.
    """
    negative_count, sentences = sum(map(_is_negative, tuned)), []
    if not negative_count:
        sentences.append(
            "Every validation image had a finding, so false positives on normal breasts were not measured."
        )
    if not (tuned and starting):
        return sentences
    tuned_count, starting_count = _count_false_positive_images(tuned), _count_false_positive_images(starting)
    if tuned_count > starting_count:
        sentences.append(
            f"It has false positives in {tuned_count} of {negative_count} validation images without a finding; "
            f"its starting model has them in {starting_count}."
        )
    if negative_count < len(tuned):
        dice_drop = -estimate_paired_differences(starting, tuned)["dice_pooled"].value
        if dice_drop > _MIN_REPORTED_DICE_DROP:
            sentences.append(f"Its pooled Dice on the validation images is {dice_drop:.2f} below its starting model's.")
    return sentences


def _is_negative(image: ImageScores) -> bool:
    true_positives, _, false_negatives, _ = image.counts
    return true_positives + false_negatives == 0


def _count_false_positive_images(images: Sequence[ImageScores]) -> int:
    return sum(_is_negative(image) and image.counts[1] > 0 for image in images)
