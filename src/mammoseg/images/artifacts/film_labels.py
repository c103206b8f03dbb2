"""Detection of film labels that touch the skin line. Breast segmentation removes most labels that do not."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, estimate_mode, find_bounding_box, make_disk_kernel
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.breast_mask import remove_thin_structures

_MIN_LABEL_SIDE = 7  # In thumbnail pixels.
_MAX_LABEL_FRACTION = 0.2  # Of the image's area.
_MAX_CANDIDATE_COUNT = 100  # An image with more right angles is a test pattern.
_SQUARE_KERNEL = np.ones((3, 3), np.uint8)


def find_film_labels(thumbnail: FloatArray, foreground: NDArray[np.uint8]) -> Mask:
    """Return the uniform rectangles with a right-angled corner that protrudes from the foreground.

    Args:
        thumbnail: A positive thumbnail.
        foreground: Its foreground mask.
    """
    labels = np.zeros(thumbnail.shape, np.uint8)
    # The closing fills dark letters, and the opening removes isolated bright ones.
    closed = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, _SQUARE_KERNEL)
    solid_foreground = cv2.morphologyEx(closed, cv2.MORPH_OPEN, _SQUARE_KERNEL)
    contours = cv2.findContours(solid_foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    candidates = [corners for contour in contours for corners in _generate_candidate_rectangles(contour)]
    if len(candidates) > _MAX_CANDIDATE_COUNT:
        return np.zeros(thumbnail.shape, bool)
    for corners in candidates:
        rectangle = cv2.fillConvexPoly(np.zeros_like(labels), np.rint(corners).astype(np.int32), (1,))
        if _is_label(thumbnail, rectangle, solid_foreground):
            labels |= _extend_over_breast(thumbnail, rectangle)
    labels = dilate_mask(labels, 2)
    # A rectangle without a breast beside it is not a label. Breast detection refuses such an image.
    if labels.any() and remove_thin_structures(foreground & ~labels).any():
        return labels > 0
    return np.zeros(thumbnail.shape, bool)


def _generate_candidate_rectangles(contour: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the corners of the rectangle at each convex right angle that is near a concave corner with the skin line.

    A quadrilateral needs no concave corner: it is a separate label, which may be larger than a small breast.
    """
    vertices = cv2.approxPolyDP(contour, 1.5, closed=True)[:, 0].astype(np.float64)
    if len(vertices) < 4:
        return
    to_previous = np.roll(vertices, 1, axis=0) - vertices
    to_next = np.roll(vertices, -1, axis=0) - vertices
    cross_products = to_previous[:, 0] * to_next[:, 1] - to_previous[:, 1] * to_next[:, 0]
    # The exterior angles, which are positive at convex corners. OpenCV traces contours counterclockwise.
    angles = np.degrees(np.arctan2(cross_products, -(to_previous * to_next).sum(axis=1)))
    shorter_edges = np.minimum(np.hypot(*to_previous.T), np.hypot(*to_next.T))
    for index in np.flatnonzero((np.abs(angles - 90) < 12) & (shorter_edges >= _MIN_LABEL_SIDE)):
        nearby_angles = angles.take(range(index - 3, index + 4), mode="wrap")
        if len(vertices) == 4 or nearby_angles.min() < -30:
            offsets = [(0, 0), to_previous[index], to_previous[index] + to_next[index], to_next[index]]
            yield vertices[index] + np.array(offsets)


def _is_label(thumbnail: FloatArray, rectangle: NDArray[Any], foreground: NDArray[Any]) -> bool:
    """Return whether a rectangle is uniform between its letters, and has sharp edges against the background."""
    values = thumbnail[cv2.erode(rectangle, make_disk_kernel(1)) > 0]
    if not values.size or values.size > _MAX_LABEL_FRACTION * thumbnail.size:
        return False
    ring = dilate_mask(rectangle, 3) > dilate_mask(rectangle, 2)
    background_ring = ring & (foreground == 0)
    if background_ring.sum() < 0.3 * ring.sum():
        return False
    level = estimate_mode(values)
    contrast = level - np.median(thumbnail[background_ring])
    boundary = rectangle > cv2.erode(rectangle, make_disk_kernel(1), borderValue=(1,))
    outer_boundary = boundary & (cv2.erode(foreground, make_disk_kernel(2)) == 0)
    if not outer_boundary.any() or contrast <= 0 or _is_chest_wall(rectangle, foreground):
        return False

    # A fold of abdominal skin in the image's corner is also uniform and rectangular, but it has no letters.
    is_in_corner = dilate_mask(rectangle, 4)[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    center_values = thumbnail[cv2.erode(rectangle, make_disk_kernel(3)) > 0]
    letter_pixel_count = np.count_nonzero(np.abs(center_values - level) > 0.3 * contrast)
    if is_in_corner and letter_pixel_count <= 20 + 0.03 * center_values.size:
        return False
    has_sharp_edges = np.mean(level - dilate_mask(thumbnail, 1)[outer_boundary] < 0.15 * contrast) > 0.8
    is_uniform = np.mean(np.abs(values - level) < 0.05 * contrast) > 0.35
    return bool(has_sharp_edges and is_uniform)


def _is_chest_wall(rectangle: NDArray[Any], foreground: NDArray[Any]) -> bool:
    """Return whether a rectangle spans most of one long side of the foreground, as a padded chest wall does."""
    cropped = rectangle[find_bounding_box(foreground)]
    if cropped.shape[0] <= cropped.shape[1]:
        cropped = cropped.T
    return any(edge.any(axis=1).mean() > 0.6 for edge in (cropped[:, :3], cropped[:, -3:]))


def _extend_over_breast(thumbnail: FloatArray, rectangle: NDArray[Any]) -> NDArray[Any]:
    """Extend a label over the connected pixels of the same intensity, if the result is still a rectangle."""
    level = estimate_mode(thumbnail[rectangle > 0])
    is_at_level = (np.abs(thumbnail - level) < 0.01 * level).view(np.uint8)
    components = cv2.connectedComponents(cv2.morphologyEx(is_at_level, cv2.MORPH_OPEN, _SQUARE_KERNEL) | rectangle)[1]
    extended = (components == components[rectangle > 0][0]).view(np.uint8)
    bounding_rectangle = cv2.minAreaRect(cv2.findNonZero(extended))
    if np.count_nonzero(extended) < 0.75 * np.prod(bounding_rectangle[1]):
        return rectangle
    return cv2.fillConvexPoly(rectangle, np.rint(cv2.boxPoints(bounding_rectangle)).astype(np.int32), (1,))
