"""Shape measurements of a thumbnail's main object, for breast detection and orientation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, find_bounding_box, make_disk_kernel
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.artifacts.film_labels import find_film_labels
from mammoseg.images.breast_mask import extract_main_component, remove_thin_structures, segment_foreground
from mammoseg.images.quality.texture import compute_local_range

_CHEST_WALL_SLOPES = np.linspace(-0.1, 0.1, 9)  # A scanned film may be skewed by up to 6°.
_CHEST_WALL_PRIORS = (1.2, 1, 1.2, 1)  # Left, top, right and bottom: most images are upright.


@dataclass(frozen=True)
class SideProfile:
    """An object's profile from one of its four sides, rotated so that this side is on the left.

    Attributes:
        contact_length: The number of rows that touch a straight line along this side.
        depths: For each row, the distance in pixels from this side to the object's far boundary.
    """

    contact_length: int
    depths: NDArray[Any]

    @property
    def height(self) -> int:
        """The object's extent along this side."""
        return len(self.depths)

    @property
    def depth(self) -> int:
        """The object's extent perpendicular to this side."""
        return int(self.depths.max())

    @property
    def straightness(self) -> float:
        """The fraction of the rows that touch the line."""
        return self.contact_length / self.height

    @property
    def concavity(self) -> float:
        """The deepest valley between two peaks of `depths`, as a fraction of `depth`. Narrow skin folds are ignored."""
        kernel = np.ones((self.height // 6 | 1, 1))
        opened = cv2.morphologyEx(self.depths.astype(np.float32), cv2.MORPH_OPEN, kernel, borderValue=(0,)).ravel()
        envelope = np.minimum(np.maximum.accumulate(opened), np.maximum.accumulate(opened[::-1])[::-1])
        return float((envelope - opened).max() / self.depth)


@dataclass(frozen=True)
class Silhouette:
    """The largest thick, bright object in a thumbnail, without film labels.

    Attributes:
        thumbnail: The thumbnail.
        foreground: All bright pixels except film labels.
        inside_borders: True except in the white borders of a scanned film.
        body: The object, with its holes filled.
        includes_dark_fat: Whether the foreground's threshold was lowered to include fat that is nearly black.
    """

    thumbnail: FloatArray
    foreground: NDArray[np.uint8]
    inside_borders: Mask
    body: NDArray[np.uint8]
    includes_dark_fat: bool

    @classmethod
    def from_thumbnail(cls, thumbnail: FloatArray, *, include_dark_fat: bool = False) -> Self:
        """Segment a thumbnail's main object.

        Args:
            thumbnail: A positive thumbnail that is not constant.
            include_dark_fat: Whether to threshold just above the darkest pixel.
        """
        foreground = segment_foreground(thumbnail)
        mask = foreground.mask
        if include_dark_fat:
            is_exposed = (thumbnail > thumbnail.min() + 0.012 * np.ptp(thumbnail)).view(np.uint8)
            closed = cv2.morphologyEx(is_exposed, cv2.MORPH_CLOSE, make_disk_kernel(3))
            mask = closed.astype(np.uint8) & foreground.inside_borders
        mask[find_film_labels(thumbnail, mask)] = 0
        return cls(thumbnail, mask, foreground.inside_borders, extract_main_component(mask), include_dark_fat)

    def to_convex_hull(self, mask: NDArray[np.uint8] | None = None) -> Self:
        """Return the silhouette with its body replaced by a convex hull.

        Args:
            mask: The pixels to enclose, at least one. The default is the body.
        """
        hull = cv2.convexHull(_find_boundary_points(self.body if mask is None else mask))
        filled = np.zeros_like(self.body)
        cv2.fillConvexPoly(filled, hull, (1,))
        return replace(self, body=filled)

    @cached_property
    def area(self) -> int:
        """The body's pixel count."""
        return int(np.count_nonzero(self.body))

    @property
    def area_fraction(self) -> float:
        """The fraction of the thumbnail that the body covers."""
        return self.area / self.body.size

    @cached_property
    def sides(self) -> list[SideProfile]:
        """The profiles from the left, top, right and bottom. The index is the `np.rot90` count to the left."""
        cropped = self.body[find_bounding_box(self.body)] > 0
        return [_measure_left_side(np.rot90(cropped, rot90_count)) for rot90_count in range(4)]

    @cached_property
    def chest_wall_index(self) -> int:
        """The index in `sides` of the chest wall: the side with the longest straight boundary."""
        return int(np.argmax(np.multiply([side.contact_length for side in self.sides], _CHEST_WALL_PRIORS)))

    @property
    def chest_wall(self) -> SideProfile:
        """The profile from the chest wall."""
        return self.sides[self.chest_wall_index]

    @cached_property
    def interior(self) -> Mask:
        """The body without its periphery."""
        return cv2.erode(self.body, make_disk_kernel(6), borderValue=(0,)) > 0

    @cached_property
    def exterior(self) -> Mask:
        """The background, at a distance from the body."""
        return self.inside_borders & (dilate_mask(self.body, 4) == 0)

    @cached_property
    def tissue_level(self) -> float:
        """The 75th percentile of the body's intensity, and at least 1."""
        return max(1.0, float(np.percentile(self.thumbnail[self.body > 0], 75)))

    @cached_property
    def second_body(self) -> NDArray[np.uint8]:
        """The next largest thick object, which may be empty."""
        other_foreground = self.foreground & self.exterior
        if not other_foreground.any():
            return other_foreground
        return extract_main_component(remove_thin_structures(other_foreground))

    @property
    def hole_fraction(self) -> float:
        """The fraction of the body that is as dark as the background."""
        return np.count_nonzero(self.interior & (self.foreground == 0)) / self.area

    @property
    def flat_fraction(self) -> float:
        """The fraction of the interior that is locally constant, as in a drawing."""
        if not self.interior.any():
            return 1.0
        return float(np.mean(self._local_range[self.interior] < 0.0005 * self.tissue_level))

    @cached_property
    def background_detail_fraction(self) -> float:
        """The fraction of the exterior that has detail."""
        if not self.exterior.any():
            return 1.0
        return float(np.mean(self._local_range[self.exterior] > 0.04 * self.tissue_level))

    @property
    def background_level(self) -> float:
        """The exterior's median intensity, relative to `tissue_level`."""
        if not self.exterior.any():
            return 1.0
        return float(np.median(self.thumbnail[self.exterior])) / self.tissue_level

    @cached_property
    def background_variation(self) -> float:
        """The range from the exterior's 10th to its 75th percentile, relative to `tissue_level`."""
        return float(np.ptp(np.percentile(self.thumbnail[self.exterior], [10, 75]))) / self.tissue_level

    @cached_property
    def contour_roughness(self) -> float:
        """The body's perimeter over that of its convex hull."""
        contour = max(cv2.findContours(self.body, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
        return cv2.arcLength(contour, closed=True) / cv2.arcLength(cv2.convexHull(contour), closed=True)

    @cached_property
    def _local_range(self) -> FloatArray:
        return compute_local_range(self.thumbnail)


def compute_solidity(mask: NDArray[np.uint8]) -> float:
    """Return the fraction of its convex hull that a mask fills.

    Args:
        mask: A mask that is not empty.
    """
    return np.count_nonzero(mask) / max(1.0, cv2.contourArea(cv2.convexHull(_find_boundary_points(mask))))


def compute_rectangularity(mask: NDArray[np.uint8]) -> float:
    """Return the fraction of its minimum-area rectangle that a mask fills.

    Args:
        mask: A mask that is not empty.
    """
    width, height = cv2.minAreaRect(_find_boundary_points(mask))[1]
    return np.count_nonzero(mask) / ((width + 1) * (height + 1))


def _find_boundary_points(mask: NDArray[np.uint8]) -> NDArray[Any]:
    return np.concatenate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def _measure_left_side(body: Mask) -> SideProfile:
    """Measure a tightly cropped object from its left side, fitting a line of each slope to its left boundary."""
    left_boundary = body.argmax(axis=1)
    offsets = left_boundary - _CHEST_WALL_SLOPES[:, None] * np.arange(len(body))
    touches_line = offsets <= np.percentile(offsets, 10, axis=1, keepdims=True) + 3
    depths = body.shape[1] - body[:, ::-1].argmax(axis=1)
    return SideProfile(int(touches_line.sum(axis=1).max()), depths)
