"""Pixel ROC and precision-recall curves from histograms, so that memory does not grow with the number of images."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.types import FloatArray, Mask
from mammoseg.metrics.overlap import Float64Array, divide_or_nan

# A probability's bin index is the float16 bit pattern of its distance to 0 or to 1. The bins are therefore ordered,
# and finest at the two ends, where most pixels are.
_LAST_BIN = 2 * int(np.float16(0.5).view(np.uint16))
_BIN_COUNT = _LAST_BIN + 1


@dataclass(frozen=True)
class ProbabilityHistogram:
    """Background and foreground pixel counts by predicted probability, of shape (2, bins). `+` merges two."""

    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros((2, _BIN_COUNT), np.int64))

    @classmethod
    def from_probability_map(cls, probability: FloatArray, truth: Mask) -> Self:
        """Count the pixels of one image.

        Args:
            probability: The predicted probability of each pixel.
            truth: The ground-truth mask, of the same shape.
        """
        bins = np.abs(np.minimum(probability, 1 - probability)).astype(np.float16).view(np.uint16)
        np.subtract(_LAST_BIN, bins, out=bins, where=probability > 0.5)
        total_counts = np.bincount(bins.ravel(), minlength=_BIN_COUNT)
        foreground_counts = np.bincount(bins[truth], minlength=_BIN_COUNT)
        return cls(np.stack([total_counts - foreground_counts, foreground_counts]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)

    def compute_curves(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Compute the false-positive rate, sensitivity and precision at each threshold, from the highest down."""
        descending_counts = self.counts[:, self.counts.any(axis=0)][:, ::-1]
        cumulative_counts = np.pad(descending_counts.cumsum(axis=1), ((0, 0), (1, 0)))
        false_positives, true_positives = cumulative_counts.astype(np.float64)
        return (
            divide_or_nan(false_positives, false_positives[-1]),
            divide_or_nan(true_positives, true_positives[-1]),
            divide_or_nan(true_positives, true_positives + false_positives),
        )

    def compute_curve_areas(self) -> dict[str, float]:
        """Compute `pixel_roc_auc` and `pixel_average_precision`."""
        false_positive_rate, sensitivity, precision = self.compute_curves()
        return {
            "pixel_roc_auc": float(np.trapezoid(sensitivity, false_positive_rate)),
            "pixel_average_precision": float(np.diff(sensitivity) @ precision[1:]),
        }
