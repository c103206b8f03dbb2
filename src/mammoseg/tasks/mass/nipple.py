"""Estimating the position of the nipple from the breast's silhouette."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import scale_shape
from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Mammogram
from mammoseg.images.preprocessing import SpatialTransform
from mammoseg.tasks.mass.location import NippleLine, Point
from mammoseg.tasks.views import is_full_standard_view

OBLIQUE_VIEWS = ("MLO", "LMO")
_OBLIQUE_TILT = math.radians(20)  # the angle at which the nipple points below the horizontal on an oblique view
_OBLIQUE_TILT_RANGE = (math.radians(5), math.radians(35))  # between patients
_APEX_GRID_SIDE = 200
_NIPPLE_GRID_SIDE = 400

# Fractions of the breast's depth, from the chest wall to the skin.
_APEX_THICKNESS = 0.03  # the apex is the anterior cap of this thickness
_MAX_APEX_WIDTH = 0.7  # a wider cap is too flat to locate a nipple that does not protrude
_MAX_BORDER_CONTACT = 0.45  # a longer contact with the anterior image border means that the breast is cut off
_MIN_AXILLA_WIDTH = 0.3  # an oblique view is at least this wide at the top

# A fraction of the breast's height. An apex this near to the top or the bottom is the arm or the abdomen.
_MIN_END_DISTANCE = 0.08

# Fractions of the square root of the breast's area, which is typically 120 mm.
_SKIN_SAMPLE_SPACING = 1 / 150
_MAX_PROTRUSION_DISTANCE = 0.27  # from the apex
_MAX_APEX_SHIFT = 0.32  # over `_OBLIQUE_TILT_RANGE`
_MIN_PROTRUSION_HEIGHT = 0.0075

# Numbers of skin samples.
_NIPPLE_RADIUS = 7
_SKIN_FIT_RADIUS = 21

_MIN_PROTRUSION_DOMINANCE = 1.5  # the ratio to the next highest protrusion, which a ragged skin line has too


class _UprightSilhouette:
    """The breast's silhouette on a coarse grid, upright and with the chest wall on the left."""

    def __init__(self, breast: BreastRegion, image_shape: tuple[int, ...], grid_side: int) -> None:
        self._grid_shape = scale_shape(breast.box_shape, grid_side / max(breast.box_shape))
        self._transform = SpatialTransform(
            image_shape, breast.box, breast.chest_on_right, self._grid_shape, breast.rot90_count
        )
        self.mask: Mask = self._transform.apply_orientation(breast.get_silhouette_mask(self._grid_shape))
        self.occupied_rows = np.flatnonzero(self.mask.any(axis=1))
        self.occupied_columns = np.flatnonzero(self.mask.any(axis=0))
        self.depth = len(self.occupied_columns)

    def select_apex(self, tilt: float) -> Mask:
        """Return the cap of the silhouette that is farthest in the direction `tilt` radians below the horizontal."""
        rows, columns = np.indices(self.mask.shape)
        projection = (columns * math.cos(tilt) + rows * math.sin(tilt) + 1) * self.mask
        return projection >= projection.max() - _APEX_THICKNESS * self.depth

    def has_axilla(self) -> bool:
        """Return whether the silhouette is wide at the top, as that of an oblique view is."""
        top_width = self.mask[self.occupied_rows[:3]].sum(axis=1).max()
        bottom_width = self.mask[self.occupied_rows[-3:]].sum(axis=1).max()
        return bool(top_width > max(bottom_width, _MIN_AXILLA_WIDTH * self.depth))

    def to_source(self, point: NDArray[np.float64]) -> Point:
        """Map `point`, x and y on this grid, to source pixels. It may lie outside the grid."""
        x, y = point
        height, width = self.mask.shape
        if self._transform.mirrored:
            x = width - 1 - x
        for _ in range(self._transform.rot90_count % 4):
            x, y = height - 1 - y, x
            height, width = width, height
        rows, columns = self._transform.box
        box_height, box_width = self._transform.box_shape
        source_x = columns.start + (x + 0.5) * (box_width / width) - 0.5
        source_y = rows.start + (y + 0.5) * (box_height / height) - 0.5
        return float(source_x), float(source_y)


def find_apex(breast: BreastRegion, image_shape: tuple[int, ...], view: str) -> Point:
    """Return the middle of the skin that is farthest from the chest wall. It is defined for every breast.

    Args:
        breast: The breast region.
        image_shape: The shape of the image.
        view: The view, such as MLO.
    """
    silhouette = _UprightSilhouette(breast, image_shape, _APEX_GRID_SIDE)
    apex = silhouette.select_apex(_OBLIQUE_TILT if view in OBLIQUE_VIEWS else 0.0)
    return silhouette.to_source(_compute_centroid(apex))


def find_nipple_line(mammogram: Mammogram, breast: BreastRegion) -> NippleLine | None:
    """Return the posterior nipple line, or None if the position of the nipple is doubtful.

    The nipple is a distinct protrusion of the skin near the breast's apex, or else the apex itself.

    Args:
        mammogram: The image.
        breast: The breast region.
    """
    header = mammogram.header
    if breast.is_too_small or not is_full_standard_view(header):
        return None
    silhouette = _UprightSilhouette(breast, mammogram.pixels.shape, _NIPPLE_GRID_SIDE)
    # A breast's box has a margin, so only a breast that reaches the image border touches its last column.
    if silhouette.mask[:, -1].sum() > _MAX_BORDER_CONTACT * silhouette.depth:
        return None

    is_oblique = header.view in OBLIQUE_VIEWS if header.view else silhouette.has_axilla()
    tilt = _OBLIQUE_TILT if is_oblique else 0.0
    apex_cap = silhouette.select_apex(tilt)
    apex = _compute_centroid(apex_cap)
    relative_height = (apex[1] - silhouette.occupied_rows[0]) / len(silhouette.occupied_rows)
    if not _MIN_END_DISTANCE < relative_height < 1 - _MIN_END_DISTANCE:
        return None

    nipple = _find_protrusion(silhouette.mask, apex)
    if nipple is None:
        is_flat = apex_cap.any(axis=1).sum() > _MAX_APEX_WIDTH * silhouette.depth
        if is_flat or (is_oblique and _compute_apex_shift(silhouette) > _MAX_APEX_SHIFT):
            return None
        nipple = apex
    chest_wall = nipple - (nipple[0] - silhouette.occupied_columns[0]) * np.array([1, math.tan(tilt)])
    return NippleLine.from_points(silhouette.to_source(nipple), silhouette.to_source(chest_wall))


def _compute_centroid(mask: Mask) -> NDArray[np.float64]:
    rows, columns = np.nonzero(mask)
    return np.array([columns.mean(), rows.mean()])


def _compute_apex_shift(silhouette: _UprightSilhouette) -> float:
    """Return how far the apex moves over `_OBLIQUE_TILT_RANGE`, relative to the square root of the breast's area."""
    upper, lower = (_compute_centroid(silhouette.select_apex(tilt)) for tilt in _OBLIQUE_TILT_RANGE)
    return math.dist(upper, lower) / math.sqrt(silhouette.mask.sum())


def _find_protrusion(silhouette: Mask, apex: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the x and y of the one distinct protrusion of the skin near `apex`, or None if there is no such one."""
    breast_size = math.sqrt(silhouette.sum())
    skin = _sample_contour(silhouette, _SKIN_SAMPLE_SPACING * breast_size)
    heights = _compute_protrusion_heights(skin) / breast_size
    heights[np.linalg.norm(skin - apex, axis=1) > _MAX_PROTRUSION_DISTANCE * breast_size] = 0
    peak_index = heights.argmax()
    is_elsewhere = np.abs(np.arange(len(heights)) - peak_index) > _NIPPLE_RADIUS + 2
    next_height = heights[is_elsewhere].max(initial=0)
    if heights[peak_index] < max(_MIN_PROTRUSION_HEIGHT, _MIN_PROTRUSION_DOMINANCE * next_height):
        return None
    return skin[peak_index]


def _sample_contour(mask: Mask, sample_spacing: float) -> NDArray[np.float64]:
    """Return the x and y of evenly spaced points on the longest contour of `mask`, anticlockwise as displayed."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    points = max(contours, key=len)[:, 0]
    arc_lengths = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    positions = np.arange(0, arc_lengths[-1], sample_spacing)
    return np.column_stack([np.interp(positions, arc_lengths, coordinate) for coordinate in points.T])


def _compute_protrusion_heights(contour: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how far each point of a closed `contour` lies outside the parabola that fits its surroundings.

    The fit leaves out the points within a nipple's radius, so a nipple does not raise its own baseline.
    """
    offsets = np.arange(-_SKIN_FIT_RADIUS, _SKIN_FIT_RADIUS + 1)
    offsets = offsets[np.abs(offsets) > _NIPPLE_RADIUS]
    surroundings = contour[(np.arange(len(contour))[:, None] + offsets) % len(contour)]
    _, tangent_weights, baseline_weights = np.linalg.pinv(np.vander(offsets, 3))
    tangent_x, tangent_y = (tangent_weights @ surroundings).T
    smoothed = cv2.GaussianBlur(contour, (1, 0), sigmaX=0, sigmaY=1.5)
    excess_x, excess_y = (smoothed - baseline_weights @ surroundings).T
    return (excess_y * tangent_x - excess_x * tangent_y) / (np.hypot(tangent_x, tangent_y) + 1e-9)
