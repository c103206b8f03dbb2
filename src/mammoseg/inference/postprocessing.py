"""Post-processing: finding the candidate regions of a probability map, and accepting or rejecting each."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import make_disk_kernel
from mammoseg.core.types import FloatArray, Mask
from mammoseg.inference.model_card import LogisticCalibration, PostprocessingConfig
from mammoseg.metrics.calibration import compute_sigmoid

_MAX_PROBABILITY = 0.999  # probabilities are clipped to this, so that their logits are finite


@dataclass(frozen=True)
class CandidateRegions:
    """The candidate regions of a probability map. Every array but `labels` is indexed by label.

    Attributes:
        labels: The label image. 0 is the background.
        area: The area of each region, in pixels.
        confidence: The confidence of each region.
        features: The three inputs of a `LogisticCalibration` for each region.
    """

    labels: NDArray[np.int32]
    area: NDArray[np.int64]
    confidence: NDArray[np.float64]
    features: NDArray[np.float64]

    def apply_calibration(self, calibration: LogisticCalibration | None) -> "CandidateRegions":
        """Return the regions with the confidence that `calibration` gives them, or unchanged if it is None."""
        if calibration is None:
            return self
        logits = calibration.intercept + self.features @ (calibration.mean, calibration.peak, calibration.area)
        return replace(self, confidence=compute_sigmoid(logits) * (self.area > 0))

    def select_accepted(self, config: PostprocessingConfig) -> Mask:
        """Return whether each region passes the area and confidence thresholds of `config`."""
        is_large = self.area >= max(1, config.min_area_px)
        accepted = is_large & (self.confidence >= config.min_confidence)
        if accepted.any():
            accepted |= is_large & (self.confidence >= config.companion_confidence)
        return accepted

    def compute_retained_fractions(self, config: PostprocessingConfig) -> NDArray[np.float64]:
        """Return the fraction of each region's pixels to retain under `config`. Without `fade` it is 0 or 1."""
        accepted = self.select_accepted(config)
        full_confidence = config.min_confidence + config.fade * (1 - config.min_confidence)
        if full_confidence == config.min_confidence or not accepted.any():
            return accepted.astype(np.float64)
        primary = np.interp(self.confidence, (config.min_confidence, full_confidence), (0, 1)) * accepted
        secondary_threshold = min(config.companion_confidence, config.min_confidence)
        secondary = np.interp(self.confidence, (secondary_threshold, full_confidence), (0, 1)) * accepted
        return np.maximum(primary, primary.max() * secondary)

    def count_overlap(self, mask: Mask) -> NDArray[np.float64]:
        """Return the number of pixels of `mask` in each region."""
        foreground = self.labels > 0
        return np.bincount(self.labels[foreground], mask[foreground], len(self.area)).astype(np.float64)

    def compute_centroids(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the row and the column of each region's centroid."""
        coordinates = np.nonzero(self.labels)
        sums = (np.bincount(self.labels[coordinates], axis, len(self.area)) for axis in coordinates)
        rows, columns = (np.rint(total / np.maximum(self.area, 1)).astype(np.intp) for total in sums)
        return rows, columns


def find_regions(probability: FloatArray, config: PostprocessingConfig) -> CandidateRegions:
    """Threshold a probability map, and compute the area and confidence of each region.

    Args:
        probability: The probability map on the preprocessed grid.
        config: The post-processing parameters.
    """
    foreground = probability >= config.threshold
    foreground &= _make_interior_mask(foreground.shape, config.border_px)
    label_count, labels = cv2.connectedComponents(_dilate_sparse_mask(foreground, config.link_px))
    labels *= foreground
    pixel_labels, values = labels[foreground].astype(np.intp), probability[foreground]
    area = np.bincount(pixel_labels, minlength=label_count)

    averaged_count = area
    if config.core_px:
        top_k = _select_top_k(pixel_labels, values, area, np.full(label_count, config.core_px))
        pixel_labels, values = pixel_labels[top_k], values[top_k]
        averaged_count = np.minimum(area, config.core_px)
    mean = np.bincount(pixel_labels, values, label_count) / np.maximum(averaged_count, 1)
    peak = np.zeros(label_count, values.dtype)
    np.maximum.at(peak, pixel_labels, values)

    clipped = np.clip([mean, peak], 1 - _MAX_PROBABILITY, _MAX_PROBABILITY)
    mean_logit, peak_logit = np.log(clipped / (1 - clipped))
    features = np.column_stack([mean_logit, peak_logit, np.log(np.maximum(area, 1))])
    regions = CandidateRegions(labels.astype(np.int32, copy=False), area, mean, features)
    return regions.apply_calibration(config.chance)


def compute_confidence_map(probability: FloatArray, config: PostprocessingConfig) -> FloatArray:
    """Return an image of each region's confidence, dilated by one pixel so that resampling preserves it.

    Args:
        probability: The probability map on the preprocessed grid.
        config: The post-processing parameters.
    """
    regions = find_regions(probability, config)
    confidence = regions.confidence.astype(np.float32)[regions.labels]
    return cv2.dilate(confidence, np.ones((3, 3), np.uint8)).astype(np.float32, copy=False)


def suppress_rejected_regions(probability: FloatArray, config: PostprocessingConfig) -> FloatArray:
    """Return the map with every rejected region set to 0. A partly retained region keeps its highest pixels.

    Args:
        probability: The probability map on the preprocessed grid.
        config: The post-processing parameters.
    """
    regions = find_regions(probability, config)
    indices = np.flatnonzero(regions.labels > 0)
    retained_counts = np.rint(regions.compute_retained_fractions(config) * regions.area)
    pixel_labels, values = regions.labels.ravel()[indices], probability.ravel()[indices]
    retained = _select_top_k(pixel_labels, values, regions.area, retained_counts)
    suppressed = probability * _make_interior_mask(probability.shape, config.border_px)
    suppressed.flat[np.delete(indices, retained)] = 0
    return suppressed


def _select_top_k(
    pixel_labels: NDArray[Any], values: FloatArray, area: NDArray[np.int64], counts: NDArray[Any]
) -> NDArray[np.intp]:
    """Return the indices of the `counts[label]` highest `values` of each label."""
    order = np.lexsort((-values, pixel_labels))
    sorted_labels = pixel_labels[order]
    first_index_by_label = area.cumsum() - area
    rank_in_region = np.arange(len(order)) - first_index_by_label[sorted_labels]
    return order[rank_in_region < counts[sorted_labels]]


def _dilate_sparse_mask(mask: Mask, radius: int) -> NDArray[np.uint8]:
    """Dilate `mask` by a disk. For speed, only the bands of rows near its foreground are processed."""
    dilated = np.zeros(mask.shape, np.uint8)
    is_row_near = np.convolve(mask.any(axis=1), np.ones(2 * radius + 1))[radius : radius + len(mask)] > 0
    band_limits = np.flatnonzero(np.diff(is_row_near, prepend=False, append=False)).reshape(-1, 2)
    for top, bottom in band_limits:
        cv2.dilate(mask[top:bottom].view(np.uint8), make_disk_kernel(radius), dst=dilated[top:bottom])
    return dilated


def _make_interior_mask(shape: tuple[int, ...], border: int) -> Mask:
    interior = np.zeros(shape, bool)
    interior[border : shape[0] - border, border : shape[1] - border] = True
    return interior
