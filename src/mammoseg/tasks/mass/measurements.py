"""The masses in a mask, and their measurements."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mammoseg.core.schema import Schema
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.mammogram import Spacing
from mammoseg.tasks.encoded_mask import Rectangle, iter_components
from mammoseg.tasks.mass.location import Depth
from mammoseg.tasks.mass.matching_features import MatchingFeatures


class Mass(Schema):
    """One connected component of a mass mask. `mass.columns` describes the fields that are columns of masses.csv.

    Attributes:
        traits: The features by which it is matched with a detection on another view.
    """

    x: float
    y: float
    left: int
    top: int
    width: int
    height: int
    area_px: int
    diameter_px: float
    area_mm2: float | None
    diameter_mm: float | None
    confidence: float
    traits: MatchingFeatures | None = None
    # These are omitted from the JSON if unknown, so a result that was stored without them keeps its DICOM UIDs.
    nipple_distance_mm: float | None = Field(default=None, exclude_if=lambda distance: distance is None)
    depth: Depth | None = Field(default=None, exclude_if=lambda depth: depth is None)

    @property
    def box(self) -> Rectangle:
        """The bounding box."""
        return self.left, self.top, self.width, self.height


def measure_masses(
    mask: Mask, probability: FloatArray, spacing: Spacing | None, calibrated_confidence: FloatArray | None = None
) -> tuple[Mass, ...]:
    """Return the position, size and confidence of each mass, by descending confidence.

    Args:
        mask: The mass mask.
        probability: The probability map on the same grid.
        spacing: The pixel spacing. Without it, sizes are in pixels only.
        calibrated_confidence: An image of each region's confidence. By default, it is the mean probability.
    """
    masses = []
    for box, component, contour in iter_components(mask):
        rows, columns = box
        y, x = np.nonzero(component)
        hull = cv2.convexHull(contour)[:, 0]
        probabilities = probability[box][component]
        if calibrated_confidence is None:
            confidence = probabilities.mean()
        else:
            confidence = calibrated_confidence[box][component][probabilities.argmax()]
        masses.append(
            Mass(
                x=round(columns.start + x.mean(), 1),
                y=round(rows.start + y.mean(), 1),
                left=columns.start,
                top=rows.start,
                width=component.shape[1],
                height=component.shape[0],
                area_px=len(x),
                diameter_px=_compute_diameter(hull, 1, 1),
                area_mm2=round(len(x) * spacing.mm**2, 4) if spacing else None,
                diameter_mm=_compute_diameter(hull, spacing.column, spacing.row) if spacing else None,
                confidence=round(float(confidence), 4),
            )
        )
    return tuple(sorted(masses, key=lambda mass: (-mass.confidence, mass.top, mass.left)))


def _compute_diameter(hull: NDArray[Any], pixel_width: float, pixel_height: float) -> float:
    """Return the maximum Feret diameter of a convex `hull`, between the outer edges of its pixels."""
    points = hull * (pixel_width, pixel_height)
    center_distance = np.linalg.norm(points[:, None] - points, axis=2).max()
    return round(float(center_distance + (pixel_width + pixel_height) / 2), 2)
