"""Pixel confusion counts, and the overlap metrics that derive from them."""

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.types import Mask

Float64Array = NDArray[np.float64]

OVERLAP_METRICS = ("dice", "jaccard", "sensitivity", "precision", "specificity", "accuracy", "area_difference")


def count_confusion(predicted: Mask, truth: Mask) -> tuple[int, int, int, int]:
    """Count the true positives, false positives, false negatives and true negatives.

    Args:
        predicted: The predicted mask.
        truth: The ground-truth mask, of the same shape.
    """
    true_positives = int(np.count_nonzero(predicted & truth))
    false_positives = int(np.count_nonzero(predicted)) - true_positives
    false_negatives = int(np.count_nonzero(truth)) - true_positives
    true_negatives = truth.size - true_positives - false_positives - false_negatives
    return true_positives, false_positives, false_negatives, true_negatives


def divide_or_nan(numerator: Float64Array | float, denominator: Float64Array | float) -> Float64Array:
    """Divide `numerator` by `denominator` elementwise, with NaN where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator != 0)


def compute_nanmean(values: Float64Array) -> float:
    """Average the `values` that are not NaN. Unlike `np.nanmean`, it does not warn if there are none."""
    defined_values = values[~np.isnan(values)]
    return float(defined_values.mean()) if defined_values.size else float("nan")


def compute_metrics_from_counts(counts: Float64Array) -> dict[str, Float64Array]:
    """Compute each of `OVERLAP_METRICS`. A division by zero, as in the Dice of two empty masks, gives NaN.

    Args:
        counts: Confusion counts of shape (..., 4), in the order of `count_confusion`.
    """
    tp, fp, fn, tn = np.moveaxis(np.asarray(counts, np.float64), -1, 0)
    return {
        "dice": divide_or_nan(2 * tp, 2 * tp + fp + fn),
        "jaccard": divide_or_nan(tp, tp + fp + fn),
        "sensitivity": divide_or_nan(tp, tp + fn),
        "precision": divide_or_nan(tp, tp + fp),
        "specificity": divide_or_nan(tn, tn + fp),
        "accuracy": divide_or_nan(tp + tn, tp + fp + fn + tn),
        "area_difference": divide_or_nan(np.abs(fp - fn), tp + fn),
    }


def compute_overlap_metrics(counts: Float64Array) -> dict[str, float]:
    """Compute `<metric>_pooled` over all pixels and `<metric>_mean` over images.

    Args:
        counts: Confusion counts of shape (images, 4).
    """
    pooled = compute_metrics_from_counts(counts.sum(axis=0))
    per_image = compute_metrics_from_counts(counts)
    metrics = {}
    for name in OVERLAP_METRICS:
        metrics[f"{name}_pooled"] = float(pooled[name])
        metrics[f"{name}_mean"] = compute_nanmean(per_image[name])
    return metrics
