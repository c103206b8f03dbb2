"""Operations on image arrays and boxes that several packages share."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.types import Box, FloatArray


def resize_image(pixels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Resample an image: by area averaging when downsampling, which avoids aliasing, and bilinearly otherwise.

    Args:
        pixels: The image.
        shape: The output's (rows, columns).
    """
    is_downsampling = shape[0] * shape[1] < pixels.size
    interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_LINEAR
    return cv2.resize(pixels, (shape[1], shape[0]), interpolation=interpolation)


def scale_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    """Return a scaled (rows, columns), rounded, with each side at least 1.

    Args:
        shape: The shape to scale. Axes after the first two are ignored.
        factor: The scale factor.
    """
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def make_disk_kernel(radius: int) -> NDArray[np.uint8]:
    """Return a disk-shaped structuring element of side `2 * radius + 1`.

    Args:
        radius: The disk's radius in pixels.
    """
    return _build_disk_kernel(radius).copy()


@cache
def _build_disk_kernel(radius: int) -> NDArray[np.uint8]:
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (rows**2 + columns**2 <= radius * (radius + 1)).astype(np.uint8)


def dilate_mask(mask: NDArray[Any], radius: int) -> NDArray[Any]:
    """Dilate a mask with a disk.

    Args:
        mask: An array of a type that OpenCV accepts, such as uint8. Boolean arrays are not accepted.
        radius: The disk's radius in pixels.
    """
    return cv2.dilate(mask, make_disk_kernel(radius))


def expand_box(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    """Return a box with a margin added on every side, clipped to the image.

    Args:
        box: The box to expand.
        margin: The margin in pixels.
        shape: The image's (rows, columns).
    """
    rows, columns = box
    row_count, column_count = shape
    return (
        slice(max(0, int(rows.start) - margin), min(row_count, int(rows.stop) + margin)),
        slice(max(0, int(columns.start) - margin), min(column_count, int(columns.stop) + margin)),
    )


def get_box_shape(box: Box) -> tuple[int, int]:
    """Return a box's (height, width).

    Args:
        box: A box whose slices have a start and a stop.
    """
    rows, columns = box
    return int(rows.stop - rows.start), int(columns.stop - columns.start)


def box_from_xywh(xywh: Sequence[int]) -> Box:
    """Convert the box format of OpenCV and of stored results to a `Box`.

    Args:
        xywh: Left, top, width and height.
    """
    left, top, width, height = xywh
    return slice(top, top + height), slice(left, left + width)


def box_to_xywh(box: Box) -> tuple[int, int, int, int]:
    """Convert a `Box` to left, top, width and height, the format of OpenCV and of stored results.

    Args:
        box: A box whose slices have a start and a stop.
    """
    rows, columns = box
    height, width = get_box_shape(box)
    return int(columns.start), int(rows.start), width, height


def find_bounding_box(mask_or_contour: NDArray[Any]) -> Box:
    """Return the bounding box of a mask's foreground or of a contour. An empty mask gives an empty box.

    Args:
        mask_or_contour: A boolean or uint8 mask, or an OpenCV contour.
    """
    if mask_or_contour.dtype == np.bool_:
        mask_or_contour = np.ascontiguousarray(mask_or_contour).view(np.uint8)
    return box_from_xywh(cv2.boundingRect(mask_or_contour))


def estimate_mode(values: FloatArray) -> float:
    """Estimate the mode of continuous values, as the median of the shortest interval that contains a third of them.

    Args:
        values: A non-empty, one-dimensional array.
    """
    sorted_values = np.sort(values)
    interval_length = len(values) // 3
    interval_widths = sorted_values[interval_length:] - sorted_values[: len(values) - interval_length]
    start = int(np.argmin(interval_widths))
    return float(sorted_values[start + interval_length // 2])
