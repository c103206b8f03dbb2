"""Detection of the rulers that a viewer burns into an exported image. Lengths are in full-resolution pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_from_xywh, box_to_xywh, resize_image
from mammoseg.core.types import Box
from mammoseg.images.artifacts.glyphs import MIN_GLYPH_SIZE, Glyphs, select_contiguous_group

_BAND_HEIGHT = 8  # This many rows are averaged, which suppresses everything but vertical lines.
_MIN_RULER_LENGTH = 96
_MAX_LINE_WIDTH = 4
_FLANK_WIDTH = 3
_MAX_TICK_LENGTH = 40
_END_MARGIN = 16  # The unit is written beyond a ruler's end.


def find_vertical_rulers(gray: NDArray[Any], min_contrast: float, glyphs: Glyphs) -> list[Box]:
    """Return boxes around thin vertical lines with evenly spaced ticks, and around their numbers.

    Args:
        gray: An 8-bit image.
        min_contrast: The smallest contrast of an annotation.
        glyphs: The image's glyphs.
    """
    min_line_contrast = 0.6 * min_contrast
    band_count = len(gray) // _BAND_HEIGHT
    bands = resize_image(gray[: band_count * _BAND_HEIGHT], (band_count, gray.shape[1]))
    ridges = cv2.morphologyEx(bands, cv2.MORPH_TOPHAT, np.ones((1, 5), np.uint8)) > min_line_contrast
    line_kernel = np.ones((_MIN_RULER_LENGTH // _BAND_HEIGHT + 1, 1))
    lines = cv2.morphologyEx(ridges.view(np.uint8), cv2.MORPH_OPEN, line_kernel, borderValue=(0,))

    boxes = []
    for contour in cv2.findContours(lines, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        right = left + width
        if width > _MAX_LINE_WIDTH or left <= _FLANK_WIDTH or right >= gray.shape[1] - _FLANK_WIDTH:
            continue
        profile = bands[top : top + height, left - _FLANK_WIDTH : right + _FLANK_WIDTH].mean(axis=0)
        if profile.max() - max(profile[0], profile[-1]) < min_line_contrast:
            continue
        rows = _trace_line(np.asarray(ridges[:, left:right].any(axis=1)), top)
        left_tick_length = _measure_tick_length(gray[rows, left - 1 :: -1], min_line_contrast)
        right_tick_length = _measure_tick_length(gray[rows, right:], min_line_contrast)
        if left_tick_length or right_tick_length:
            ruler_box = (
                slice(rows.start - _END_MARGIN, rows.stop + _END_MARGIN),
                slice(left - left_tick_length, right + right_tick_length),
            )
            boxes += [ruler_box, *_find_ruler_numbers(glyphs, ruler_box)]
    # A line that bright tissue interrupts is found once for each of its parts.
    return [box_from_xywh(xywh) for xywh in dict.fromkeys(map(box_to_xywh, boxes))]


def _trace_line(is_ridge: NDArray[np.bool_], first_band: int) -> slice:
    """Return a line's rows, following it from `first_band` across the gaps where bright tissue hides it."""
    band_indices = np.flatnonzero(cv2.morphologyEx(is_ridge.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 1))))
    seed_index = int(np.searchsorted(band_indices, first_band))
    group = select_contiguous_group(np.arange(len(band_indices)), seed_index, band_indices, band_indices + 1, 16)
    line_bands = band_indices[group]
    return slice(max(0, (line_bands[0] - 1) * _BAND_HEIGHT), (line_bands[-1] + 2) * _BAND_HEIGHT)


def _measure_tick_length(beside_line: NDArray[Any], min_contrast: float) -> int:
    """Return the length of the ticks that start at the first column, or 0 unless they are evenly spaced."""
    strip = np.ascontiguousarray(beside_line[:, :_MAX_TICK_LENGTH])
    if strip.shape[1] < 5:
        return 0
    ridge_heights = cv2.morphologyEx(strip, cv2.MORPH_TOPHAT, np.ones((5, 1), np.uint8))[:, 1:]
    lengths = np.logical_and.accumulate(ridge_heights > min_contrast, axis=1).sum(axis=1)
    strengths = ridge_heights[:, :4].min(axis=1)
    is_tick = (lengths >= 4) & (strengths > 0.45 * np.sort(strengths)[-8])
    intervals = np.diff(np.flatnonzero(np.diff(is_tick.astype(int)) > 0))
    if len(intervals) < 4:
        return 0
    equal_interval_count = ((np.abs(intervals - intervals[:, None]) <= 1) & (intervals >= 5)).sum(axis=1).max()
    if equal_interval_count < max(4, 0.5 * len(intervals)):
        return 0
    return int(np.percentile(lengths[is_tick], 95)) + 2


def _find_ruler_numbers(glyphs: Glyphs, ruler_box: Box) -> list[Box]:
    """Return the small glyphs near a ruler's ends, which give its length and unit."""
    rows, columns = ruler_box
    is_beside = np.abs(glyphs.centers[:, 0] - (columns.start + columns.stop) / 2) < _MAX_TICK_LENGTH
    is_near_end = np.abs(glyphs.centers[:, 1:] - (rows.start, rows.stop)).min(axis=1) < _MAX_TICK_LENGTH
    is_small = (glyphs.longer_sides > MIN_GLYPH_SIZE) & (glyphs.longer_sides < _MAX_TICK_LENGTH)
    return [box_from_xywh(xywh) for xywh in glyphs.xywh[is_beside & is_near_end & is_small]]
