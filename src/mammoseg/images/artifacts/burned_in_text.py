"""Detection of burned-in annotations: text, side markers, rulers and callipers.

Annotations are glyphs that are aligned with the image's rows and columns, or are pure white. Lengths are in pixels of
the full-resolution image.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_from_xywh, expand_box, get_box_shape, resize_image
from mammoseg.core.types import Box, Mask
from mammoseg.images.artifacts.glyphs import (
    MIN_GLYPH_SIZE,
    SQUARE_KERNEL,
    Glyphs,
    find_glyphs,
    select_contiguous_group,
)
from mammoseg.images.artifacts.rulers import find_vertical_rulers
from mammoseg.images.mammogram import WHITE

_MAX_LETTER_SIZE = 160
_BOX_MARGIN = 3
_STROKE_CELL_SIZE = 8


def find_annotations(pixels: NDArray[np.uint16], region: Mask, bright_level: float) -> list[Box]:
    """Return boxes around the burned-in annotations that overlap a region.

    Args:
        pixels: The full-resolution image, cropped to the breast.
        region: The breast's silhouette, which covers `pixels` at a lower resolution.
        bright_level: The intensity of bright tissue.
    """
    if min(pixels.shape) < 4 * MIN_GLYPH_SIZE:
        return []
    max_value = max(float(pixels.max()), 1.0)
    gray = cv2.convertScaleAbs(pixels, alpha=255 / max_value)
    min_contrast = 0.14 * 255 * bright_level / max_value
    min_glyph_contrast = min_contrast + 2 * _estimate_noise(gray)
    glyphs = find_glyphs(gray, min_glyph_contrast)

    boxes = _find_text(glyphs)
    boxes += [backdrop for box in boxes if (backdrop := _find_black_backdrop(gray, box))]
    if _may_have_black_text(gray, region):
        boxes += _find_text(find_glyphs(255 - gray, min_glyph_contrast, min_level=230))
    boxes += find_vertical_rulers(gray, min_contrast, glyphs)
    boxes += _transpose_boxes(find_vertical_rulers(cv2.transpose(gray), min_contrast, glyphs.transpose()))
    boxes += _find_single_letters(glyphs)
    boxes += _find_white_strokes(glyphs, min_level=0.97 * 255 * WHITE / max_value)
    boxes = [expand_box(box, _BOX_MARGIN, pixels.shape) for box in boxes]
    return [box for box in boxes if _is_overlapping(box, region, pixels.shape)]


def _transpose_boxes(boxes: list[Box]) -> list[Box]:
    return [(columns, rows) for rows, columns in boxes]


def _estimate_noise(gray: NDArray[Any]) -> float:
    """Return the median absolute difference between tissue pixels that are two columns apart."""
    rows = gray[:: max(1, len(gray) // 64)].astype(np.int16)
    differences = np.abs(rows[:, 2:] - rows[:, :-2])[rows[:, 2:] > rows.mean()]
    return float(np.median(differences)) if differences.size else 0.0


def _may_have_black_text(gray: NDArray[Any], region: Mask) -> bool:
    """Return whether black pixels are adjacent to bright ones, well inside the skin line."""
    sample = np.ascontiguousarray(gray[::2, ::2])
    interior = resize_image(cv2.erode(region.view(np.uint8), np.ones((11, 11)), borderValue=(0,)), sample.shape) > 0
    is_black_beside_bright = (sample < 12) & (cv2.dilate(sample, SQUARE_KERNEL) > 70)
    return bool(np.count_nonzero(is_black_beside_bright & interior) >= 10)


def _find_black_backdrop(gray: NDArray[Any], text_box: Box) -> Box | None:
    """Return the black rectangle that a viewer may draw behind a line of text, if tissue surrounds it."""
    context_box = expand_box(text_box, 3 * min(get_box_shape(text_box)), gray.shape)
    is_black = (gray[context_box] < 4).view(np.uint8)
    left, top, width, height = cv2.boundingRect(is_black)
    is_enclosed = 0 < top < top + height < is_black.shape[0] and 0 < left < left + width < is_black.shape[1]
    if not is_enclosed or np.count_nonzero(is_black) < 0.5 * width * height:
        return None
    context_rows, context_columns = context_box
    return box_from_xywh((left + context_columns.start, top + context_rows.start, width, height))


def _is_overlapping(box: Box, region: Mask, image_shape: tuple[int, ...]) -> bool:
    """Return whether a box of the image overlaps `region`, a mask of the image at a lower resolution."""
    rows, columns = (
        slice(span.start * region_side // image_side, span.stop * region_side // image_side + 1)
        for span, region_side, image_side in zip(box, region.shape, image_shape, strict=True)
    )
    return bool(region[rows, columns].any())


def _find_text(glyphs: Glyphs) -> list[Box]:
    return _find_horizontal_text(glyphs) + _transpose_boxes(_find_horizontal_text(glyphs.transpose()))


def _find_horizontal_text(glyphs: Glyphs) -> list[Box]:
    """Return the lines of text: adjacent glyphs of one intensity on one baseline."""
    lefts, tops, widths, heights = glyphs.xywh.T
    rights, bottoms = lefts + widths, tops + heights
    is_assigned = np.zeros(len(lefts), bool)
    boxes = []
    for seed in np.argsort(-heights):
        font_size = heights[seed]
        if is_assigned[seed] or not MIN_GLYPH_SIZE <= font_size <= _MAX_LETTER_SIZE:
            continue
        is_aligned = (tops >= tops[seed] - 0.45 * font_size) & (bottoms <= bottoms[seed] + 0.45 * font_size)
        line = select_contiguous_group(np.flatnonzero(is_aligned), seed, lefts, rights, max_gap=2.5 * font_size)
        has_same_level = np.abs(glyphs.levels[line] - glyphs.levels[seed]) < 0.2 * glyphs.contrasts[seed]
        letters = line[has_same_level & (heights[line] >= max(MIN_GLYPH_SIZE, 0.55 * font_size))]
        if widths[letters].sum() < 1.2 * font_size:
            continue
        is_uniform = np.median(glyphs.variations[letters]) < 0.04 or glyphs.levels[letters].min() > 230
        if _is_text_line(glyphs.mask[glyphs.get_enclosing_box(letters)], min_stroke_count=3 if is_uniform else 8):
            is_assigned[line] = True
            rows, columns = glyphs.get_enclosing_box(line)
            # Bright tissue may have hidden the first or last letter.
            boxes.append((rows, slice(columns.start - font_size, columns.stop + font_size)))
    return boxes


def _count_strokes_per_row(mask: NDArray[Any]) -> NDArray[Any]:
    return (mask[:, 1:] > mask[:, :-1]).sum(axis=1) + mask[:, 0]


def _is_text_line(mask: NDArray[Any], min_stroke_count: int) -> bool:
    """Return whether many thin strokes fill a horizontal band with a sharp top and bottom."""
    stroke_counts = _count_strokes_per_row(mask).astype(int)
    dense_rows = np.flatnonzero(stroke_counts >= 0.4 * stroke_counts.max())
    top, bottom = dense_rows[0], dense_rows[-1] + 1
    height = bottom - top
    stroke_count = np.median(stroke_counts[top:bottom])
    if height < MIN_GLYPH_SIZE or stroke_count < min_stroke_count:
        return False

    padding = 2
    row_sums = np.pad(mask.sum(axis=1, dtype=int), padding)
    top, bottom = top + padding, bottom + padding
    median_row_sum = np.median(row_sums[top:bottom])
    has_thin_strokes = median_row_sum / stroke_count < 0.4 * height
    tolerance = max(1, int(height) // 12)

    def is_sharp_boundary(inner_sums: NDArray[Any], outer_sum: int) -> bool:
        return bool(inner_sums.max() > 0.8 * median_row_sum and outer_sum < 0.35 * inner_sums.max())

    has_sharp_top = is_sharp_boundary(row_sums[top : top + 1 + tolerance], row_sums[top - 2])
    has_sharp_bottom = is_sharp_boundary(row_sums[bottom - 1 - tolerance : bottom], row_sums[bottom + 1])
    if stroke_count >= 2 * min_stroke_count:
        return bool(has_thin_strokes and (has_sharp_top or has_sharp_bottom))
    return bool(has_thin_strokes and has_sharp_top and has_sharp_bottom)


def _find_single_letters(glyphs: Glyphs) -> list[Box]:
    """Return the very uniform glyphs that have a straight stem or bar and another stroke, such as L, R and P."""
    longer_sides, shorter_sides = glyphs.longer_sides, glyphs.xywh[:, 2:].min(axis=1)
    has_letter_size = (longer_sides >= 9) & (longer_sides <= _MAX_LETTER_SIZE)
    has_letter_aspect = shorter_sides >= np.maximum(6, 0.4 * longer_sides)
    boxes = []
    for xywh in glyphs.xywh[(glyphs.variations < 0.05) & has_letter_size & has_letter_aspect]:
        box = box_from_xywh(xywh)
        mask = glyphs.mask[box]
        has_stem, has_bar = _has_full_edge_row(mask.T), _has_full_edge_row(mask)
        has_gap = max(_count_strokes_per_row(mask).max(), _count_strokes_per_row(mask.T).max()) > 1
        is_like_r = (has_stem or has_bar) and has_gap and mask.mean() < 0.8
        is_like_l = has_stem and has_bar and mask.mean() < 0.55
        if is_like_r or is_like_l:
            boxes.append(box)
    return boxes


def _has_full_edge_row(mask: NDArray[Any]) -> bool:
    """Return whether two or more rows are full, of which one is at the top or the bottom."""
    is_full_row = np.asarray(mask.all(axis=1))
    return bool(is_full_row.sum() >= 2 and is_full_row[[0, 1, -2, -1]].any())


def _find_white_strokes(glyphs: Glyphs, min_level: float) -> list[Box]:
    """Return grid cells along pure white lines of any direction: callipers, arrows, slanted text and leads."""
    is_stroke = (glyphs.levels > min_level) & (glyphs.variations < 0.03)
    is_stroke &= glyphs.longer_sides >= 2 * _STROKE_CELL_SIZE
    # Film borders are white lines too, but lie along the image's edge.
    edge_distances = np.minimum(glyphs.centers, glyphs.mask.shape[::-1] - glyphs.centers).min(axis=1)
    is_stroke &= edge_distances > max(glyphs.mask.shape) / 32
    boxes = []
    for xywh, variation in zip(glyphs.xywh[is_stroke], glyphs.variations[is_stroke], strict=True):
        mask = np.ascontiguousarray(glyphs.mask[box_from_xywh(xywh)])
        thickness = 2 * cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L1, 3).max()
        elongation = np.count_nonzero(mask) / thickness**2
        is_thin_line = thickness <= _STROKE_CELL_SIZE and elongation > 2
        # Calcium is never as uniform as this.
        is_bold_line = thickness <= 3 * _STROKE_CELL_SIZE and elongation > 3 and variation < 0.002
        if is_thin_line or is_bold_line:
            cell_offsets = np.unique(np.argwhere(mask) // _STROKE_CELL_SIZE, axis=0) * _STROKE_CELL_SIZE
            for row_offset, column_offset in cell_offsets:
                left, top = xywh[0] + column_offset, xywh[1] + row_offset
                boxes.append(box_from_xywh((left, top, _STROKE_CELL_SIZE, _STROKE_CELL_SIZE)))
    return boxes
