"""Segmentation of the breast from the background, film labels and film borders, on a thumbnail."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import (
    dilate_mask,
    find_bounding_box,
    get_box_shape,
    make_disk_kernel,
    resize_image,
    scale_shape,
)
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Box, FloatArray, Mask

_THUMBNAIL_SIDE = 320  # The longer side. The two radii below are in thumbnail pixels.
_MIN_BREAST_RADIUS = 8  # A structure that cannot contain a disk of this radius is text or a border.
_SKIN_MARGIN_RADIUS = 2
_MIN_BREAST_FRACTION = 0.01  # Of the image's area.
_BOX_GRID_CELL_COUNT = 24  # Along each side.
_PLATEAU_TOLERANCE = 0.02  # Of the tissue's contrast. The pixels of a background are within it of one level.


@dataclass(frozen=True)
class BreastRegion:
    """The location and extent of the breast in an image.

    The maps have values from 0 to 1 and cover `box` at a low resolution.

    Attributes:
        box: The breast's bounding box in the image.
        silhouette_map: The area inside the skin line.
        chest_on_right: Whether the chest wall is on the right once the image is upright.
        area_px: The breast's area in image pixels.
        is_too_small: Whether the region is too small to be a breast, so that it may be burned-in text.
        rot90_count: The number of counterclockwise 90° rotations that make the image upright.
        device_map: Pacemakers, implants and paddle edges, which are never a finding.
        saturation_map: Bright, sharp-edged patches. They are excluded from normalization, but may be a finding.
        annotation_boxes: Burned-in text and rulers, relative to the top left corner of `box`.
    """

    box: Box
    silhouette_map: FloatArray
    chest_on_right: bool
    area_px: float
    is_too_small: bool
    rot90_count: int = 0
    device_map: FloatArray | None = None
    saturation_map: FloatArray | None = None
    annotation_boxes: tuple[Box, ...] = ()

    @property
    def box_shape(self) -> tuple[int, int]:
        """The (height, width) of `box`."""
        return get_box_shape(self.box)

    def get_silhouette_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the area inside the skin line.

        Args:
            shape: The mask's (rows, columns). The mask covers `box` at that resolution.
        """
        return _threshold_map(self.silhouette_map, shape)

    def get_tissue_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the silhouette without devices.

        Args:
            shape: The mask's (rows, columns). The mask covers `box` at that resolution.
        """
        mask = self.get_silhouette_mask(shape)
        return mask if self.device_map is None else mask & ~_threshold_map(self.device_map, shape)

    def get_normalization_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the tissue without saturated patches, from which the intensity normalization is computed.

        Args:
            shape: The mask's (rows, columns). The mask covers `box` at that resolution.
        """
        mask = self.get_tissue_mask(shape)
        return mask if self.saturation_map is None else mask & ~_threshold_map(self.saturation_map, shape)

    def get_search_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the tissue without burned-in annotations: the area that is searched and displayed.

        Args:
            shape: The mask's (rows, columns). The mask covers `box` at that resolution.
        """
        mask = self.get_tissue_mask(shape)
        for annotation_box in self.annotation_boxes:
            mask[_rescale_box(annotation_box, self.box_shape, shape)] = False
        return mask

    def undo_rotation(self, rot90_count: int, rotated_shape: tuple[int, ...]) -> Self:
        """Map a region that was found in a rotated image back to the unrotated image.

        Args:
            rot90_count: The number of counterclockwise 90° rotations that were applied to the image.
            rotated_shape: The rotated image's (rows, columns).
        """

        def rotate_map(values: FloatArray) -> FloatArray:
            return np.ascontiguousarray(np.rot90(values, -rot90_count))

        annotation_boxes = [_rotate_box_clockwise(box, rot90_count, self.box_shape) for box in self.annotation_boxes]
        return replace(
            self,
            rot90_count=rot90_count,
            box=_rotate_box_clockwise(self.box, rot90_count, rotated_shape),
            silhouette_map=rotate_map(self.silhouette_map),
            device_map=None if self.device_map is None else rotate_map(self.device_map),
            saturation_map=None if self.saturation_map is None else rotate_map(self.saturation_map),
            annotation_boxes=tuple(annotation_boxes),
        )

    def translate_box(self, row_offset: int, column_offset: int) -> Self:
        """Return the region with `box` shifted.

        Args:
            row_offset: The downward shift in pixels.
            column_offset: The rightward shift in pixels.
        """
        rows, columns = self.box
        rows = slice(rows.start + row_offset, rows.stop + row_offset)
        columns = slice(columns.start + column_offset, columns.stop + column_offset)
        return replace(self, box=(rows, columns))


@dataclass(frozen=True)
class Foreground:
    """The part of a thumbnail that is brighter than its background.

    Attributes:
        mask: 1 in the foreground, and 0 elsewhere.
        inside_borders: True except in the white borders of a scanned film.
    """

    mask: NDArray[np.uint8]
    inside_borders: Mask

    @classmethod
    def from_mask(cls, mask: NDArray[np.uint8]) -> Self:
        """Build the foreground of a thumbnail that has no film borders.

        Args:
            mask: 1 in the foreground, and 0 elsewhere.
        """
        return cls(mask, np.ones(mask.shape, bool))

    @cached_property
    def main_component(self) -> NDArray[np.uint8]:
        """The result of `extract_main_component`."""
        return extract_main_component(self.mask)


def make_thumbnail(pixels: NDArray[np.uint16]) -> FloatArray:
    """Resize an image to 320 pixels on its longer side, the resolution of quality control.

    Args:
        pixels: Display values. The thumbnail has the same scale.
    """
    return resize_image(pixels, scale_shape(pixels.shape, _THUMBNAIL_SIDE / max(pixels.shape))).astype(np.float32)


def find_breast(pixels: NDArray[np.uint16]) -> BreastRegion:
    """Segment the breast without quality control. For a user's image, use `loading.load_image`.

    Args:
        pixels: An upright positive image on a dark background.
    """
    return build_breast_region(segment_foreground(make_thumbnail(pixels)), pixels.shape)


def segment_foreground(thumbnail: FloatArray) -> Foreground:
    """Threshold a thumbnail just above its background, and exclude film borders.

    Args:
        thumbnail: The result of `make_thumbnail`.

    Raises:
        MammosegError: If the thumbnail is constant.
    """
    if thumbnail.min() == thumbnail.max():
        raise MammosegError("the image is blank")
    inside_borders = ~_find_film_borders(thumbnail)
    threshold = _compute_foreground_threshold(thumbnail[inside_borders])
    return Foreground(((thumbnail > threshold) & inside_borders).astype(np.uint8), inside_borders)


def remove_thin_structures(mask: NDArray[np.uint8]) -> NDArray[Any]:
    """Remove text and borders from a mask by morphological opening.

    Args:
        mask: A mask at the thumbnail's resolution.
    """
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, make_disk_kernel(_MIN_BREAST_RADIUS), borderValue=(0,))


def extract_main_component(mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the largest thick connected component of a mask, with its holes filled.

    Args:
        mask: A mask at the thumbnail's resolution.
    """
    component = _extract_thick_component(mask)
    area = np.count_nonzero(component)
    if np.count_nonzero(mask) < 1.1 * area:
        return component
    # Fat that is displayed nearly black leaves many small holes, so that the opening removes the tissue between them.
    closed_component = _extract_thick_component(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, make_disk_kernel(2)))
    added = closed_component > component
    if np.count_nonzero(added) > 0.1 * area and mask[added].mean() > 0.6:
        return closed_component
    return component


def build_breast_region(foreground: Foreground, image_shape: tuple[int, ...]) -> BreastRegion:
    """Return the breast region that a foreground's main component defines.

    Args:
        foreground: The foreground of the image's thumbnail.
        image_shape: The image's (rows, columns).

    Raises:
        MammosegError: If the foreground is empty.
    """
    body = foreground.main_component
    region = dilate_mask(body, _SKIN_MARGIN_RADIUS) & foreground.inside_borders
    if not region.any():
        raise MammosegError("no breast was found in the image")

    row_count, column_count = region.shape
    tight_rows, tight_columns = find_bounding_box(region)
    box = _snap_to_grid(tight_rows, row_count), _snap_to_grid(tight_columns, column_count)
    column_heights = region[:, tight_columns].sum(axis=0)
    offsets_from_center = np.arange(len(column_heights)) - (len(column_heights) - 1) / 2
    chest_on_right = bool(column_heights @ offsets_from_center > 0)
    dark_fat = _find_gaps_at_chest_wall(region, chest_on_right) & foreground.inside_borders
    area = float((region & (body | foreground.mask) | dark_fat).sum())
    region |= dark_fat
    return BreastRegion(
        box=_rescale_box(box, region.shape, image_shape),
        silhouette_map=cv2.blur(region[box].astype(np.float32), (3, 3), borderType=cv2.BORDER_REPLICATE),  # type: ignore[arg-type]
        chest_on_right=chest_on_right,
        area_px=area * (image_shape[0] / row_count) * (image_shape[1] / column_count),
        is_too_small=area < _MIN_BREAST_FRACTION * region.size,
    )


def _find_gaps_at_chest_wall(region: NDArray[np.uint8], chest_on_right: bool) -> NDArray[np.uint8]:
    """Return the areas that `region` and the chest-wall edge enclose: fat that is displayed as black."""
    edge_column = -1 if chest_on_right else 0
    contact_rows = np.flatnonzero(region[:, edge_column])
    if not contact_rows.size:
        return np.zeros_like(region)
    closed = region.copy()
    closed[contact_rows[0] : contact_rows[-1], edge_column] = 1
    return _fill_largest_contour(closed) & ~region


def _threshold_map(values: FloatArray, shape: tuple[int, ...]) -> Mask:
    return cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR) >= 0.5


def _rotate_box_clockwise(box: Box, rot90_count: int, image_shape: tuple[int, ...]) -> Box:
    rows, columns = box
    height, width = image_shape
    for _ in range(rot90_count):
        rows, columns = columns, slice(height - rows.stop, height - rows.start)
        height, width = width, height
    return rows, columns


def _rescale_box(box: Box, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Box:
    """Map a box to another resolution of the same image, rounding outwards."""

    def rescale_span(span: slice, scale: float) -> slice:
        return slice(int(span.start * scale + 1e-6), int(np.ceil(span.stop * scale - 1e-6)))

    return rescale_span(box[0], new_shape[0] / old_shape[0]), rescale_span(box[1], new_shape[1] / old_shape[1])


def _snap_to_grid(span: slice, axis_length: int) -> slice:
    """Expand a span to a coarse, symmetric grid, so that a one-pixel change of the skin line rarely moves the crop."""
    cell_size = axis_length / _BOX_GRID_CELL_COUNT
    leading_margin = int(span.start // cell_size * cell_size)
    trailing_margin = int((axis_length - span.stop) // cell_size * cell_size)
    return slice(leading_margin, axis_length - trailing_margin)


def _extract_thick_component(mask: NDArray[Any]) -> NDArray[np.uint8]:
    opened = remove_thin_structures(mask)
    component = _fill_largest_contour(opened if opened.any() else mask)
    # Restore the nipple and the corners, which the opening removed.
    return _fill_largest_contour(component | (dilate_mask(component, _MIN_BREAST_RADIUS // 2) & mask))


def _fill_largest_contour(mask: NDArray[Any]) -> NDArray[np.uint8]:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(filled, [max(contours, key=cv2.contourArea)], 0, (1,), cv2.FILLED)
    return filled


def _find_film_borders(thumbnail: FloatArray) -> Mask:
    """Return the white strips along the edges, where a scanner's field extended beyond the film."""
    borders = np.zeros(thumbnail.shape, bool)
    normalized = thumbnail / thumbnail.max()
    for rot90_count in range(4):
        rotated = np.rot90(normalized, rot90_count)
        top_rows = rotated[: len(rotated) // 16]
        is_white = top_rows >= 0.9
        # Unlike tissue, a border covers most of the edge, or ends in a sharp step.
        is_step = is_white & (rotated[3 : len(top_rows) + 3] < 0.8 * top_rows)
        border_rows = np.flatnonzero((is_white.mean(axis=1) > 0.6) | (is_step.mean(axis=1) > 0.2))
        if border_rows.size:
            np.rot90(borders, rot90_count)[: border_rows[-1] + 2] = True
    return borders


def _compute_foreground_threshold(values: FloatArray) -> float:
    """Return a level just above the background, or -1 if there is no background."""
    otsu_threshold = cv2.threshold(values.astype(np.uint16)[None], 0, 1, cv2.THRESH_OTSU)[0]
    dark_values = values[values < otsu_threshold + 1]
    bright_values = values[values >= otsu_threshold + 1]
    if not dark_values.size or not bright_values.size:
        return -1.0
    background_floor, background_level = np.percentile(dark_values, [2, 25])
    tissue_level = np.median(bright_values)
    if background_level > 0.6 * tissue_level:
        return -1.0
    # An image that is cropped to the breast has so little background that the 25th percentile is fat.
    tolerance = _PLATEAU_TOLERANCE * (tissue_level - background_floor)
    floor_count = np.count_nonzero(np.abs(values - background_floor) < tolerance)
    level_count = np.count_nonzero(np.abs(values - background_level) < tolerance)
    if background_level > background_floor + tolerance and floor_count > level_count:
        background_level = background_floor
    contrast = tissue_level - background_level
    noise_margin = min(2 * (background_level - background_floor), 0.1 * contrast)
    return float(background_level + noise_margin + 0.04 * contrast)
