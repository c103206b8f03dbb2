"""Lesion-level metrics. A detection is a true positive if its centroid lies inside a ground-truth lesion."""

from collections.abc import Sequence
from typing import Protocol, Self

import cv2
import numpy as np
from pydantic import ConfigDict, Field

from mammoseg.core.schema import Schema
from mammoseg.core.types import Mask
from mammoseg.metrics.overlap import Float64Array

FALSE_POSITIVE_RANGE = (0.05, 0.5)  # per image; `compute_mean_froc_sensitivity` averages over it


class Detection(Protocol):
    """A predicted region's centroid in pixels, and its confidence."""

    @property
    def x(self) -> float: ...
    @property
    def y(self) -> float: ...
    @property
    def confidence(self) -> float: ...


class DetectionOutcomes(Schema):
    """The true and false positives of one image. The aliases are the keys in stored comparison runs."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    lesion_count: int = Field(validation_alias="lesions", serialization_alias="lesions")
    # The highest confidence on each detected lesion. Its other detections are neither true nor false positives.
    true_positives: tuple[float, ...] = Field(validation_alias="finds", serialization_alias="finds")
    false_positives: tuple[float, ...] = Field(validation_alias="false_marks", serialization_alias="false_marks")

    @classmethod
    def from_detections(cls, detections: Sequence[Detection], truth: Mask) -> Self:
        """Match detections to lesions.

        Args:
            detections: The predicted regions.
            truth: The ground-truth mask. Each connected component is a lesion.
        """
        label_count, labels = cv2.connectedComponents(truth.view(np.uint8))
        confidence_by_lesion: dict[int, float] = {}
        false_positives = []
        for detection in detections:
            centroid = round(detection.y), round(detection.x)
            if lesion := int(labels[centroid]):
                confidence_by_lesion[lesion] = max(confidence_by_lesion.get(lesion, 0.0), detection.confidence)
            else:
                false_positives.append(detection.confidence)
        return cls(
            lesion_count=label_count - 1,
            true_positives=tuple(confidence_by_lesion.values()),
            false_positives=tuple(false_positives),
        )


def compute_froc_curve(images: Sequence[DetectionOutcomes]) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Compute the free-response ROC curve.

    Args:
        images: The outcomes of each image.

    Returns:
        The confidence thresholds in descending order, and at each the false positives per image and the sensitivity.
    """
    confidences, is_true_positive = collect_detection_outcomes(images)
    thresholds = np.unique(confidences)[::-1]
    lesion_count = sum(image.lesion_count for image in images) or np.nan
    return (
        thresholds,
        count_at_or_above(confidences[~is_true_positive], thresholds) / len(images),
        count_at_or_above(confidences[is_true_positive], thresholds) / lesion_count,
    )


def compute_mean_froc_sensitivity(images: Sequence[DetectionOutcomes]) -> float:
    """Average the FROC step curve over `FALSE_POSITIVE_RANGE`. It is NaN without a lesion.

    Args:
        images: The outcomes of each image, including detections below the model's operating point.
    """
    if not any(image.lesion_count for image in images):
        return float("nan")
    _, false_positive_rates, sensitivities = compute_froc_curve(images)
    lowest_rate, highest_rate = FALSE_POSITIVE_RANGE
    # Each point's sensitivity holds from its false-positive rate up to the next point's.
    step_edges = np.append(false_positive_rates, np.inf).clip(lowest_rate, highest_rate)
    return float(np.diff(step_edges) @ sensitivities / (highest_rate - lowest_rate))


def count_at_or_above(confidences: Sequence[float] | Float64Array, thresholds: Float64Array) -> Float64Array:
    """Count the `confidences` that are at least each of the `thresholds`."""
    return (len(confidences) - np.searchsorted(np.sort(confidences), thresholds)).astype(np.float64)


def collect_detection_outcomes(images: Sequence[DetectionOutcomes]) -> tuple[Float64Array, Mask]:
    """Return the confidence of each detection in `images`, and whether it is a true positive."""
    true_positives = [confidence for image in images for confidence in image.true_positives]
    false_positives = [confidence for image in images for confidence in image.false_positives]
    confidences = np.array(true_positives + false_positives)
    return confidences, np.arange(len(confidences)) < len(true_positives)
