"""From the scores of single images to the metrics of a set and of its subgroups, with confidence intervals."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mammoseg.datasets.manifest import PATH_FIELDS, Case
from mammoseg.datasets.splits import get_patient_key
from mammoseg.evaluation.grade_metrics import add_grade_metrics
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.metric_set import MetricSet
from mammoseg.metrics.agreement import compute_determination, compute_squared_correlation
from mammoseg.metrics.bootstrap import Indices, Metrics, Statistic
from mammoseg.metrics.froc import compute_froc_curve, compute_mean_froc_sensitivity, count_at_or_above
from mammoseg.metrics.overlap import Float64Array, compute_overlap_metrics

# The released names of the lesion-level metrics.
LESION_SENSITIVITY = "lesions_found"
FALSE_POSITIVES_PER_IMAGE = "false_marks_per_image"
FALSE_POSITIVES_PER_NEGATIVE_IMAGE = "marks_per_mass_free_image"
PATIENT_FALSE_POSITIVE_RATE = "mass_free_women_marked"

_SIZE_COLUMN = "size"
_MAX_GROUPS = 12
_IDENTIFIER_COLUMNS = {*PATH_FIELDS, "patient", "study", "study_date", "pixel_spacing_mm", "accession", "issuer"}

Subgroups = dict[str, dict[str, list[int]]]
"""The indices of the images, by column and then by value."""


def estimate_metrics(images: Sequence[ImageScores]) -> Metrics:
    """Estimate every metric that applies to `images`, with intervals that allow for clustering by patient."""
    return _build_metric_set(images).estimate()


def build_metric_statistic(images: Sequence[ImageScores]) -> Statistic:
    """Build the function that computes the metrics of `estimate_metrics` on a resample of `images`."""
    return _build_metric_set(images).compute


def flag_lesion_free_patients(
    images: Sequence[ImageScores], scored_cases: Sequence[Case], all_cases: Sequence[Case]
) -> list[ImageScores]:
    """Set `is_lesion_free_patient`. It is False for a patient with an unscored row, and for an image without one.

    Args:
        images: The scores.
        scored_cases: The rows that they belong to.
        all_cases: Every row of the split, including those that are unlabelled or failed.
    """
    scored_paths = {case.image for case in scored_cases}
    unscored_cases = [case for case in all_cases if case.image not in scored_paths]
    if not all(case.patient or case.study for case in unscored_cases):
        return list(images)  # An unscored row could be any patient's.
    excluded_patients = {get_patient_key(case) for case in unscored_cases}
    excluded_patients |= {get_patient_key(Case(case.image)) for case in scored_cases}  # the keys of anonymous images
    excluded_patients |= {image.patient for image in images if not image.detections or image.detections.lesion_count}
    return [
        image.model_copy(update={"is_lesion_free_patient": image.patient not in excluded_patients}) for image in images
    ]


def build_froc_table(images: Sequence[ImageScores]) -> dict[str, Float64Array]:
    """Compute the columns of froc.csv for `images`: each confidence threshold, descending, and its metrics."""
    candidates = [image.candidates for image in images if image.candidates]
    thresholds, false_positive_rates, sensitivities = compute_froc_curve(candidates)
    table = {
        "min_confidence": thresholds,
        FALSE_POSITIVES_PER_IMAGE: false_positive_rates,
        LESION_SENSITIVITY: sensitivities,
    }
    if negative_images := [outcomes for outcomes in candidates if not outcomes.lesion_count]:
        confidences = [confidence for outcomes in negative_images for confidence in outcomes.false_positives]
        table[FALSE_POSITIVES_PER_NEGATIVE_IMAGE] = count_at_or_above(confidences, thresholds) / len(negative_images)
    max_confidence_by_patient: dict[str, float] = {}
    for image in images:
        if image.candidates and image.is_lesion_free_patient:
            previous = max_confidence_by_patient.get(image.patient, -np.inf)
            max_confidence_by_patient[image.patient] = max([previous, *image.candidates.false_positives])
    if confidences := list(max_confidence_by_patient.values()):
        table[PATIENT_FALSE_POSITIVE_RATE] = count_at_or_above(confidences, thresholds) / len(confidences)
    return table


def find_subgroups(
    cases: Sequence[Case], images: Sequence[ImageScores], columns: Sequence[str] | None = None
) -> Subgroups:
    """Group images by the size of their ground-truth mask, if the task has one, and by manifest columns.

    Args:
        cases: The manifest's row of each image.
        images: The scores.
        columns: The columns to group by. By default it is every column with 2 to `_MAX_GROUPS` values.
    """
    task = images[0].task
    subgroups: Subgroups = {_SIZE_COLUMN: _group_by_size(images)} if task.has_mask else {}
    excluded_columns = {*_IDENTIFIER_COLUMNS, task.label_column}
    all_columns = (name for case in cases for name in case.columns if name not in case.synonyms)
    for column in columns or [name for name in dict.fromkeys(all_columns) if name not in excluded_columns]:
        groups = defaultdict(list)
        for index, case in enumerate(cases):
            groups[case.get_value(column) or "(blank)"].append(index)
        if columns or 1 < len(groups) <= _MAX_GROUPS:
            subgroups[f"{column} (manifest)" if column == _SIZE_COLUMN else column] = dict(sorted(groups.items()))
    return subgroups


def _group_by_size(images: Sequence[ImageScores]) -> dict[str, list[int]]:
    """Group by tertile of the true area: in mm² if every image has a spacing, and else as a fraction of the image."""
    counts = np.array([image.counts for image in images], np.float64)
    true_positives, _, false_negatives, _ = counts.T
    area_px = true_positives + false_negatives
    if all(image.spacing_mm for image in images):
        area, unit = area_px * np.array([image.spacing_mm for image in images], np.float64) ** 2, " mm²"
    else:
        area, unit = 100 * area_px / np.maximum(counts.sum(axis=1), 1), "% of the image"
    groups = {"empty": area == 0}
    if area.any():
        lower, upper = np.percentile(area[area > 0], [100 / 3, 200 / 3])
        lower_text, upper_text = (
            np.format_float_positional(tertile, 3, fractional=False, trim="-") for tertile in (lower, upper)
        )
        groups[f"small (to {lower_text}{unit})"] = (area > 0) & (area <= lower)
        groups[f"medium (to {upper_text}{unit})"] = (area > lower) & (area <= upper)
        groups["large"] = area > upper
    return {name: np.flatnonzero(is_member).tolist() for name, is_member in groups.items() if is_member.any()}


def _build_metric_set(images: Sequence[ImageScores]) -> MetricSet:
    metric_set = MetricSet([image.patient for image in images])
    task = images[0].task
    if task.has_mask:
        _add_overlap_metrics(metric_set, images)
    if any(image.detections for image in images):
        _add_detection_metrics(metric_set, images)
    for name in dict.fromkeys(name for image in images for name in image.true):
        _add_measurement_metrics(metric_set, images, name)
    if task.grade_scale and any(image.grade for image in images):
        add_grade_metrics(metric_set, images, task.grade_scale)
    return metric_set


def _add_overlap_metrics(metric_set: MetricSet, images: Sequence[ImageScores]) -> None:
    counts = np.array([image.counts for image in images], np.float64)
    metric_set.add_statistic(lambda indices: compute_overlap_metrics(counts[indices]))
    metric_set.add_mean("hd95_px_mean", (image.hd95_px for image in images))
    if any(image.spacing_mm for image in images):
        metric_set.add_mean("hd95_mm_mean", (image.hd95_mm for image in images))


def _add_detection_metrics(metric_set: MetricSet, images: Sequence[ImageScores]) -> None:
    detections = [image.detections for image in images if image.detections]
    candidates = [image.candidates for image in images if image.candidates]
    metric_set.add_proportion(
        LESION_SENSITIVITY,
        [[index < len(each.true_positives) for index in range(each.lesion_count)] for each in detections],
    )
    metric_set.add_mean(FALSE_POSITIVES_PER_IMAGE, (len(each.false_positives) for each in detections))
    if not all(each.lesion_count for each in detections):
        metric_set.add_mean(
            FALSE_POSITIVES_PER_NEGATIVE_IMAGE,
            (None if each.lesion_count else len(each.false_positives) for each in detections),
        )
    if any(image.is_lesion_free_patient for image in images):
        flagged_patients = {image.patient for image in images if image.detections and image.detections.false_positives}
        image_counts = Counter(image.patient for image in images)
        metric_set.add_proportion(
            PATIENT_FALSE_POSITIVE_RATE,
            [[image.patient in flagged_patients] if image.is_lesion_free_patient else [] for image in images],
            weights=[1 / image_counts[image.patient] for image in images],  # so that each patient counts once
        )
    if candidates:
        metric_set.add_metric(
            "froc_mean_sensitivity",
            lambda indices: compute_mean_froc_sensitivity([candidates[index] for index in indices.tolist()]),
        )


def _add_measurement_metrics(metric_set: MetricSet, images: Sequence[ImageScores], name: str) -> None:
    measured = np.array([image.measured.get(name) for image in images], np.float64)
    true = np.array([image.true.get(name) for image in images], np.float64)

    def compute_agreement(indices: Indices) -> dict[str, float]:
        known = indices[~np.isnan(measured[indices])]
        return {
            f"{name}_r2": compute_squared_correlation(measured[known], true[known]),
            f"{name}_determination": compute_determination(measured[known], true[known]),
        }

    metric_set.add_statistic(compute_agreement)
