"""The distance between the boundaries of two masks."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from mammoseg.core.types import Mask
from mammoseg.metrics.overlap import Float64Array

_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compute_hd95(predicted: Mask, truth: Mask, spacing: tuple[float, float] = (1.0, 1.0)) -> float:
    """Compute the 95th-percentile Hausdorff distance, which is NaN if either mask is empty.

    Args:
        predicted: The predicted mask.
        truth: The ground-truth mask.
        spacing: The row and column spacing, in the unit of the result.
    """
    predicted_points = _find_boundary_points(predicted) * spacing
    true_points = _find_boundary_points(truth) * spacing
    if not len(predicted_points) or not len(true_points):
        return float("nan")
    distances_to_predicted, _ = KDTree(predicted_points).query(true_points)
    distances_to_truth, _ = KDTree(true_points).query(predicted_points)
    return float(max(np.percentile(distances_to_predicted, 95), np.percentile(distances_to_truth, 95)))


def _find_boundary_points(mask: Mask) -> Float64Array:
    """Return the (row, column) of each foreground pixel that has a background 4-neighbour."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return np.empty((0, 2))
    crop = mask[top : top + height, left : left + width].astype(np.uint8)
    interior = cv2.erode(crop, _CROSS_KERNEL, borderValue=(0,))
    return np.argwhere(crop > interior) + np.array([top, left], float)
