"""Selecting a segmentation model's operating point on the validation images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.types import FloatArray, Mask
from mammoseg.inference.model_card import LogisticCalibration, PostprocessingConfig
from mammoseg.inference.postprocessing import CandidateRegions, find_regions
from mammoseg.metrics.calibration import fit_logistic_regression
from mammoseg.training.objectives.validation_samples import ValidationSample, compute_selection_metrics
from mammoseg.training.recipe import Recipe

# The search grid. Of equally good values the first is selected.
_PIXEL_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
_RAW_CONFIDENCE_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9)
_CALIBRATED_CONFIDENCE_THRESHOLDS = tuple(step / 20 for step in range(1, 20))
_MIN_CALIBRATION_DETECTIONS = 10  # true positives, and as many false positives


@dataclass(frozen=True)
class _ImageCandidates:
    """One image's candidate regions at one pixel threshold. The arrays are indexed by region label.

    Attributes:
        regions: The regions, without their label image.
        is_scored: The region is large enough, and touches no ignored pixel.
        is_true_positive: Its centroid lies in the true mask.
        baseline_counts: The image's TP, FP, FN and TN with no region accepted.
        count_changes: What accepting each region adds to those counts.
        is_negative_image: The image has neither a finding nor an ignore mask.
        repeats: The image's weight.
    """

    regions: CandidateRegions
    is_scored: Mask
    is_true_positive: Mask
    baseline_counts: NDArray[np.float64]
    count_changes: NDArray[np.float64]
    is_negative_image: bool
    repeats: int

    @classmethod
    def from_prediction(
        cls, sample: ValidationSample, probability: FloatArray, config: PostprocessingConfig
    ) -> "_ImageCandidates":
        regions = find_regions(probability, config)
        inside = regions.count_overlap(sample.target)
        outside = regions.area - inside
        is_true_positive = sample.target[regions.compute_centroids()]
        is_ignored = (regions.count_overlap(sample.ignored) > 0) & ~is_true_positive
        return cls(
            regions=replace(regions, labels=np.empty(0, np.int32)),  # every image's labels would fill the memory
            is_scored=(regions.area >= max(1, config.min_area_px)) & ~is_ignored,
            is_true_positive=is_true_positive,
            baseline_counts=np.array(sample.count_confusion(np.zeros_like(sample.target))),
            count_changes=sample.source_pixel_count * np.column_stack([inside, outside, -inside, -outside]),
            is_negative_image=not (sample.target.any() or sample.ignored.any()),
            repeats=sample.repeats,
        )

    def select_detections(self, config: PostprocessingConfig) -> Mask:
        return self.regions.apply_calibration(config.chance).select_accepted(config) & self.is_scored


@dataclass(frozen=True)
class _Trial:
    config: PostprocessingConfig
    metrics: dict[str, float]
    excess_false_positives: float  # per negative image, above the recipe's limit
    weighted_dice_sum: float


def select_operating_point(
    predictions: Iterable[tuple[ValidationSample, FloatArray]], recipe: Recipe
) -> tuple[PostprocessingConfig, dict[str, float]]:
    """Return the post-processing with the best sum of pooled and per-image Dice, and its metrics.

    Only operating points within the recipe's false-positive limit compete. If there is none, the one with the fewest
    false positives is selected. Images are weighted by their oversampling factor.

    Args:
        predictions: Each validation image with its probability map.
        recipe: Supplies the other post-processing parameters and the constraints. Without `training.calibrate`, its
            own post-processing is returned.
    """
    uncalibrated = recipe.postprocessing.model_copy(update={"chance": None})
    thresholds = _PIXEL_THRESHOLDS if recipe.training.calibrate else (uncalibrated.threshold,)
    candidates_by_config: dict[PostprocessingConfig, list[_ImageCandidates]] = {
        uncalibrated.model_copy(update={"threshold": threshold}): [] for threshold in thresholds
    }
    for sample, probability in predictions:
        for config, images in candidates_by_config.items():
            images.append(_ImageCandidates.from_prediction(sample, probability, config))

    trials = []
    for base_config, images in candidates_by_config.items():
        trials += [_evaluate_config(config, images, recipe) for config in _list_configs(base_config, images, recipe)]
    best = max(trials, key=lambda trial: (-trial.excess_false_positives, trial.weighted_dice_sum))
    return best.config, best.metrics


def _list_configs(
    base_config: PostprocessingConfig, images: Sequence[_ImageCandidates], recipe: Recipe
) -> list[PostprocessingConfig]:
    if not recipe.training.calibrate:
        return [recipe.postprocessing]
    calibration = _fit_calibration(images) if recipe.operating_point.calibrate_confidence else None
    thresholds = _CALIBRATED_CONFIDENCE_THRESHOLDS if calibration else _RAW_CONFIDENCE_THRESHOLDS
    return [base_config.model_copy(update={"chance": calibration, "min_confidence": value}) for value in thresholds]


def _fit_calibration(images: Sequence[_ImageCandidates]) -> LogisticCalibration | None:
    """Returns None with too few detections. Negative images get at least half the weight, as in a real cohort."""
    is_true_positive = np.concatenate([image.is_true_positive[image.is_scored] for image in images])
    if min(is_true_positive.sum(), (~is_true_positive).sum()) < _MIN_CALIBRATION_DETECTIONS:
        return None
    weights = np.array([image.repeats for image in images], np.float64)
    is_negative = np.array([image.is_negative_image for image in images])
    if is_negative.any():
        weights[is_negative] *= max(1.0, weights[~is_negative].sum() / weights[is_negative].sum())
    intercept, (mean, peak, area) = fit_logistic_regression(
        np.concatenate([image.regions.features[image.is_scored] for image in images]),
        is_true_positive,
        np.repeat(weights, [image.is_scored.sum() for image in images]),
    )
    return LogisticCalibration(
        intercept=round(intercept, 4), mean=round(mean, 4), peak=round(peak, 4), area=round(area, 4)
    )


def _evaluate_config(config: PostprocessingConfig, images: Sequence[_ImageCandidates], recipe: Recipe) -> _Trial:
    confusion_counts, false_positive_counts = [], []
    for image in images:
        is_detected = image.select_detections(config)
        confusion_counts.append(image.baseline_counts + image.count_changes[is_detected].sum(axis=0))
        if image.is_negative_image:
            false_positive_counts.append(is_detected.sum())

    excess, limit = 0.0, recipe.operating_point.max_false_positives
    if false_positive_counts and limit is not None:
        excess = max(0.0, float(np.mean(false_positive_counts)) - limit)
    counts = np.array(confusion_counts)
    weighted = compute_selection_metrics(np.repeat(counts, [image.repeats for image in images], axis=0))
    return _Trial(config, compute_selection_metrics(counts), excess, weighted["dice_pooled"] + weighted["dice_mean"])
