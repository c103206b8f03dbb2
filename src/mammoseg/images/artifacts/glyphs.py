"""Detection of glyphs: the connected components from which burned-in text, rulers and callipers are made.

Unlike calcium, a rendered glyph has edges that are one pixel wide, and a constant intensity. Lengths are in pixels of
the full-resolution image.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_from_xywh, resize_image, scale_shape
from mammoseg.core.types import Box

MIN_GLYPH_SIZE = 5
SQUARE_KERNEL = np.ones((3, 3), np.uint8)

_MAX_GLYPH_COUNT = 3000  # More components than this are noise.


@dataclass(frozen=True)
class Glyphs:
    """The sharp, uniform, bright components of an 8-bit image. Each array but `mask` has one row for each glyph.

    Attributes:
        mask: 1 on the glyphs' pixels.
        xywh: Left, top, width and height.
        levels: The mean of the local maximum intensity.
        contrasts: The mean height above the local background.
        variations: The mean absolute deviation of the intensity, over the contrast.
    """

    mask: NDArray[Any]
    xywh: NDArray[np.int32]
    levels: NDArray[np.float64]
    contrasts: NDArray[np.float64]
    variations: NDArray[np.float64]

    @property
    def centers(self) -> NDArray[np.float64]:
        """The (x, y) center of each glyph's box."""
        return self.xywh[:, :2] + self.xywh[:, 2:] / 2

    @property
    def longer_sides(self) -> NDArray[np.int32]:
        """The longer side of each glyph's box."""
        return self.xywh[:, 2:].max(axis=1)

    def transpose(self) -> "Glyphs":
        """Return the glyphs of the transposed image."""
        return Glyphs(self.mask.T, self.xywh[:, [1, 0, 3, 2]], self.levels, self.contrasts, self.variations)

    def get_enclosing_box(self, indices: NDArray[Any]) -> Box:
        """Return the bounding box of several glyphs.

        Args:
            indices: The glyphs' indices, at least one.
        """
        xywh = self.xywh[indices]
        top_left = xywh[:, :2].min(axis=0)
        bottom_right = (xywh[:, :2] + xywh[:, 2:]).max(axis=0)
        return box_from_xywh([*top_left, *(bottom_right - top_left)])


def find_glyphs(gray: NDArray[Any], min_contrast: float, min_level: float = 0) -> Glyphs:
    """Segment bright structures at half their local height, and select the sharp and uniform ones.

    Args:
        gray: An 8-bit image.
        min_contrast: The smallest height above the local background.
        min_level: The smallest intensity.
    """
    downsampled = resize_image(gray, scale_shape(gray.shape, 1 / 4))
    background = resize_image(cv2.medianBlur(downsampled, 15), gray.shape)
    height = cv2.subtract(gray, background)
    peak_height = np.asarray(cv2.dilate(height, np.ones((5, 5), np.uint8)), np.uint8)
    candidates = ((height > peak_height >> 1) & (peak_height > int(min_contrast))).view(np.uint8)

    # Few pixels are candidates, so the components are measured on flat lists of those pixels.
    pixel_indices = np.flatnonzero(candidates.view(bool))
    label_count, pixel_labels = _label_components(candidates, pixel_indices)
    areas = np.bincount(pixel_labels, minlength=label_count)
    is_large_enough = areas[pixel_labels] >= MIN_GLYPH_SIZE
    pixel_indices, pixel_labels = pixel_indices[is_large_enough], pixel_labels[is_large_enough]

    def gather(image: NDArray[Any]) -> NDArray[np.float32]:
        return image.ravel()[pixel_indices].astype(np.float32)

    def average_by_label(values: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(pixel_labels, values, minlength=label_count) / np.maximum(areas, 1)

    local_max = gather(cv2.dilate(gray, SQUARE_KERNEL))
    local_min = gather(cv2.erode(gray, SQUARE_KERNEL))
    is_boundary = gather(cv2.erode(candidates, SQUARE_KERNEL)) == 0
    contrasts = average_by_label(gather(peak_height))
    levels = average_by_label(local_max)
    boundary_fractions = np.maximum(average_by_label(is_boundary), 1e-6)
    edge_steps = average_by_label((local_max - local_min) * is_boundary) / boundary_fractions
    variations = average_by_label(np.abs(local_max - levels[pixel_labels])) / np.maximum(contrasts, 1)

    is_glyph = (areas >= MIN_GLYPH_SIZE) & (edge_steps > 0.72 * contrasts) & (variations < 0.15) & (levels >= min_level)
    is_glyph[0] = False  # The background.
    labels = np.flatnonzero(is_glyph)
    labels = np.sort(labels[np.argsort(-contrasts[labels])[:_MAX_GLYPH_COUNT]])

    is_glyph_pixel = np.isin(pixel_labels, labels)
    rows, columns = np.divmod(pixel_indices[is_glyph_pixel], gray.shape[1])
    mask = np.zeros(gray.shape, np.uint8)
    mask[rows, columns] = 1
    glyph_indices = np.searchsorted(labels, pixel_labels[is_glyph_pixel])
    xywh = _compute_bounding_boxes(np.column_stack([columns, rows]), glyph_indices, len(labels))
    return Glyphs(mask, xywh, levels[labels], contrasts[labels], variations[labels])


def select_contiguous_group(
    indices: NDArray[Any], seed_index: int, starts: NDArray[Any], stops: NDArray[Any], max_gap: float
) -> NDArray[Any]:
    """Return the intervals that are connected to one interval through small gaps, ordered by their starts.

    Args:
        indices: The candidate intervals, as indices into `starts` and `stops`.
        seed_index: The member of `indices` whose group is returned.
        starts: Each interval's start.
        stops: Each interval's stop.
        max_gap: The largest gap within a group.
    """
    indices = indices[np.argsort(starts[indices])]
    starts_new_group = starts[indices][1:] - np.maximum.accumulate(stops[indices])[:-1] > max_gap
    group_numbers = np.concatenate([[0], np.cumsum(starts_new_group)])
    return indices[group_numbers == group_numbers[indices == seed_index]]


def _label_components(mask: NDArray[Any], pixel_indices: NDArray[np.intp]) -> tuple[int, NDArray[Any]]:
    """Return the number of labels, and the label at each of the mask's flat `pixel_indices`."""
    # 16-bit labels halve the time. Only a pixel with no neighbour above or to its left can need a new label.
    flat_mask = mask.ravel()
    has_predecessor = flat_mask[pixel_indices - 1] | flat_mask[pixel_indices - mask.shape[1]]
    max_label_count = np.count_nonzero(has_predecessor == 0) + sum(mask.shape)
    label_type = cv2.CV_16U if max_label_count < 2**16 - 1 else cv2.CV_32S
    label_count, labels = cv2.connectedComponents(mask, ltype=label_type)
    return label_count, labels.ravel()[pixel_indices]


def _compute_bounding_boxes(points: NDArray[Any], group_indices: NDArray[Any], group_count: int) -> NDArray[np.int32]:
    """Return the left, top, width and height of each group of (x, y) points."""
    starts = np.full((group_count, 2), np.iinfo(np.int32).max)
    stops = np.zeros((group_count, 2), int)
    np.minimum.at(starts, group_indices, points)
    np.maximum.at(stops, group_indices, points + 1)
    return np.hstack([starts, stops - starts]).astype(np.int32)
