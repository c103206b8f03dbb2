"""Detection of a frame or padding around an image, and of a background that is not black."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import (
    dilate_mask,
    estimate_mode,
    find_bounding_box,
    get_box_shape,
    make_disk_kernel,
    resize_image,
)
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.images.breast_mask import extract_main_component, remove_thin_structures
from mammoseg.images.mammogram import WHITE
from mammoseg.images.quality.texture import compute_local_range

_LEVEL_TOLERANCE = 0.012 * WHITE  # The variation that JPEG compression leaves in a constant area.
_SHADING_THRESHOLDS = (0.04, 0.08, 0.14, 0.22, 0.32, 0.44)  # Fractions of the intensity range.
_SQUARE_KERNEL = np.ones((3, 3), np.uint8)


def find_content_box(pixels: NDArray[np.uint16]) -> Box | None:
    """Return the rectangle inside a frame or padding of constant intensity, or None if there is none.

    Args:
        pixels: The full-resolution image.
    """
    edges = pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]
    frame_levels = {
        float(np.median(edge)) for edge in edges if np.ptp(np.percentile(edge, [2, 98])) <= _LEVEL_TOLERANCE
    }
    for frame_level in sorted(frame_levels, reverse=True):
        box = _find_rectangle(pixels, frame_level)
        if box and not _is_film_border(pixels, box, frame_level):
            return box
    return None


def _find_rectangle(pixels: NDArray[np.uint16], frame_level: float) -> Box | None:
    """Return the largest object whose intensity is not `frame_level`, if it is a rectangle with detail in it."""
    step = max(1, max(pixels.shape) // 400)
    sample = pixels[::step, ::step]
    content = cv2.morphologyEx(_is_different(sample, frame_level).view(np.uint8), cv2.MORPH_OPEN, _SQUARE_KERNEL)
    contours = cv2.findContours(content, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return None
    sample_rows, sample_columns = box = find_bounding_box(max(contours, key=cv2.contourArea))
    height, width = get_box_shape(box)
    if min(width, height) < 16 or width * height < 0.1 * sample.size:
        return None
    has_detail = np.ptp(sample[box][2:-2, 2:-2]) > 4 * _LEVEL_TOLERANCE
    cropped = content[box]
    is_rectangle = min(edge.mean() for edge in (cropped[1], cropped[-2], cropped[:, 1], cropped[:, -2])) >= 0.75
    has_content_outside = content.sum() - cropped.sum() > 0.15 * (content.size - width * height)
    if not has_detail or not is_rectangle or has_content_outside:
        return None

    sampled_rows = slice(sample_rows.start * step, sample_rows.stop * step, step)
    sampled_columns = slice(sample_columns.start * step, sample_columns.stop * step, step)
    rows = _refine_span(pixels[:, sampled_columns], frame_level, sample_rows, step)
    columns = _refine_span(pixels[sampled_rows].T, frame_level, sample_columns, step)
    return (rows, columns) if pixels[rows, columns].size < pixels.size else None


def _is_film_border(pixels: NDArray[np.uint16], box: Box, frame_level: float) -> bool:
    """Return whether all margins are thin and soft-edged, as on scanned film. Breast segmentation removes those."""
    rows, columns = box
    for lines, span, cross_span in ((pixels, rows, columns), (pixels.T, columns, rows)):
        for lines_from_edge, margin in ((lines, span.start), (lines[::-1], len(lines) - span.stop)):
            if margin == 0:
                continue
            contrast = np.median(np.abs(lines_from_edge[margin : margin + 3, cross_span] - frame_level), axis=1)
            has_sharp_edge = contrast[0] > max(0.9 * contrast[-1], 0.1 * WHITE)
            is_synthetic = has_sharp_edge and (lines_from_edge[:margin] == frame_level).all()
            if is_synthetic or margin >= len(lines) / 16:
                return False
    return True


def _is_different(pixels: NDArray[np.uint16], level: float) -> Mask:
    return (pixels > level + _LEVEL_TOLERANCE) | (pixels < level - _LEVEL_TOLERANCE)


def _refine_span(lines: NDArray[np.uint16], frame_level: float, sample_span: slice, step: int) -> slice:
    """Return the exact span of the lines that are not frame, given that span among every `step`th line."""
    start = max(0, (sample_span.start - 1) * step)
    stop = (sample_span.stop + 1) * step
    content_indices = np.flatnonzero(_is_different(lines[start:stop], frame_level).mean(axis=1) > 0.5)
    if not content_indices.size:
        return slice(0, len(lines))
    return slice(start + int(content_indices[0]), start + int(content_indices[-1]) + 1)


@dataclass(frozen=True)
class UniformBackground:
    """A large area of constant intensity that reaches a thumbnail's edge.

    Attributes:
        level: Its intensity.
        mask: Its pixels on the thumbnail.
        object_interior: The thick parts of the remainder, without their periphery.
    """

    level: float
    mask: Mask
    object_interior: Mask

    def compute_full_resolution_mask(self, pixels: NDArray[np.uint16]) -> Mask:
        """Return the background in the full image, extended to the skin line by its intensity.

        Args:
            pixels: The image from which the thumbnail was made.
        """
        mask_image = self.mask.view(np.uint8) * np.uint8(255)
        is_background = resize_image(mask_image, pixels.shape) > 127
        is_near_background = resize_image(dilate_mask(mask_image, 6), pixels.shape) > 127
        background_sample = pixels[::4, ::4][is_background[::4, ::4]]
        tolerance = 1 + 1.5 * np.percentile(np.abs(background_sample - self.level), 98)
        low, high = max(0, round(self.level - tolerance)), min(WHITE, round(self.level + tolerance))
        return is_background | (is_near_background & (pixels >= low) & (pixels <= high))


@dataclass(frozen=True)
class ShadedBackground:
    """A smooth background of varying intensity, such as scatter, the heel effect or fog produces.

    Attributes:
        mask: Its pixels on the thumbnail.
    """

    mask: Mask

    def compute_full_resolution_mask(self, pixels: NDArray[np.uint16]) -> Mask:
        """Return the background in the full image.

        Args:
            pixels: The image from which the thumbnail was made.
        """
        return resize_image(self.mask.view(np.uint8) * np.uint8(255), pixels.shape) > 127


def generate_shaded_backgrounds(thumbnail: FloatArray) -> Iterator[ShadedBackground]:
    """Yield the complement of the brightest object at rising thresholds, where that complement is smooth and darker.

    Args:
        thumbnail: A positive thumbnail.
    """
    denoised = cv2.GaussianBlur(thumbnail, (0, 0), 2)
    detail = np.abs(denoised - cv2.GaussianBlur(denoised, (0, 0), 3))
    low, high = np.percentile(denoised, [1, 99])
    core = extract_main_component((denoised > low + 0.7 * (high - low)).view(np.uint8)) > 0
    for fraction in _SHADING_THRESHOLDS:
        above_threshold = (thumbnail > low + fraction * (high - low)).view(np.uint8)
        labels = cv2.connectedComponents(remove_thin_structures(above_threshold))[1]
        core_labels = labels[core & (labels > 0)]
        if not core_labels.size:
            return
        component = (labels == np.bincount(core_labels).argmax()).view(np.uint8)
        body = extract_main_component(dilate_mask(component, 4) & above_threshold)
        far_background = dilate_mask(body, 10) == 0
        if far_background.mean() < 0.05:
            continue
        # The skin line of a second breast would exceed this limit, but a small label does not.
        is_smooth = np.percentile(detail[far_background], 98) < 0.025 * (high - low)
        is_darker = np.percentile(denoised[far_background], 90) < np.percentile(denoised[body > 0], 75)
        if is_smooth and is_darker:
            yield ShadedBackground(dilate_mask(body, 2) == 0)


def find_uniform_background(thumbnail: FloatArray) -> UniformBackground | None:
    """Return the area with the most frequent constant intensity along the edges, if it covers over 4% of the image.

    Args:
        thumbnail: A thumbnail of either polarity.
    """
    intensity_range = np.ptp(thumbnail)
    is_smooth = compute_local_range(thumbnail) < 0.01 * intensity_range
    is_near_edge = np.ones(thumbnail.shape, bool)
    is_near_edge[8:-8, 8:-8] = False
    if not (is_smooth & is_near_edge).any():
        return None
    level = estimate_mode(thumbnail[is_smooth & is_near_edge])
    is_at_level = is_smooth & (np.abs(thumbnail - level) < 0.008 * intensity_range)
    opened = cv2.morphologyEx(is_at_level.view(np.uint8), cv2.MORPH_OPEN, make_disk_kernel(3))
    labels = cv2.connectedComponents(opened)[1]
    mask = np.isin(labels, labels[is_near_edge]) & (labels > 0)
    object_interior = cv2.erode(remove_thin_structures((~mask).view(np.uint8)), make_disk_kernel(4)) > 0
    object_interior &= ~is_near_edge  # A dark strip along the chest wall would dominate the texture measurements.
    if mask.mean() <= 0.04 or not object_interior.any():
        return None
    return UniformBackground(level, mask, object_interior)
