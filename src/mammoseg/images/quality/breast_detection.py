"""Tests of whether a positive thumbnail shows one breast.

A typical breast is recognised by its outline. One that fails that test, as a very dense, oedematous, flat or
high-contrast breast may, is recognised by its convex hull and its texture. The thresholds leave a margin around the
measurements of real mammograms. docs/quality-control.md gives the refusal rates.
"""

from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, find_bounding_box, get_box_shape, make_disk_kernel
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.artifacts.implants import find_devices
from mammoseg.images.breast_mask import extract_main_component
from mammoseg.images.quality.shape import Silhouette, compute_rectangularity, compute_solidity
from mammoseg.images.quality.texture import (
    compute_contour_fraction,
    compute_edge_ratio,
    compute_ridge_balance,
    has_tissue_texture,
)

_MIN_AREA_FRACTION = 0.012
_MAX_FLAT_FRACTION = 0.85
_MIN_WALL_STRAIGHTNESS = 0.6
_SEAM_HALF_WIDTH = 12  # A candidate seam is compared with this many columns on each side.


class RefusalReason(StrEnum):
    """Why an image is not one breast. The values are displayed to the user."""

    COLOR = "it is in colour"
    TOO_FEW_PIXELS = "it has too few pixels"
    TOO_SMALL = "no object in it is large enough to be a breast"
    NO_BACKGROUND = "it has neither the uniform background nor the texture of a mammogram"
    FLAT = "it has constant intensities, like a drawing, a mask or a test pattern"
    TWO_BREASTS = "it appears to show two breasts, or other objects side by side"
    NO_CHEST_WALL = "its main object has no chest wall"
    OUTLINE = "its main object does not have the outline of a breast"
    TEXTURE = "its main object does not have the texture of a breast"


def detect_typical_breast(thumbnail: FloatArray) -> tuple[Silhouette, RefusalReason | None]:
    """Return a thumbnail's main object, and the reason why it is not a breast of typical outline, if any.

    Args:
        thumbnail: A positive thumbnail that is not constant.
    """
    silhouette = Silhouette.from_thumbnail(thumbnail)
    reason = _check_typical_breast(silhouette)
    if reason and reason != RefusalReason.TWO_BREASTS:
        with_dark_fat = Silhouette.from_thumbnail(thumbnail, include_dark_fat=True)
        if not _check_typical_breast(with_dark_fat):
            return with_dark_fat, None
    return silhouette, reason


def detect_atypical_breast(silhouette: Silhouette, *, is_expected: bool) -> Silhouette | None:
    """Return a convex hull of the main object if it has a chest wall, tissue and a black background, or None.

    Args:
        silhouette: An object that `detect_typical_breast` has refused.
        is_expected: Whether a header or manifest declares a mammogram. The texture test is then more lenient.
    """
    if silhouette.area_fraction < _MIN_AREA_FRACTION or silhouette.flat_fraction > _MAX_FLAT_FRACTION:
        return None
    for enclosed in (_find_exposed_area(silhouette), silhouette.body):
        hull = silhouette.to_convex_hull(enclosed)
        is_on_black = hull.background_level <= 0.08 and hull.background_detail_fraction <= 0.15
        if not is_on_black or _check_object_on_background(hull) or not _has_breast_proportions(hull):
            continue
        tissue = _exclude_devices(silhouette)
        if has_tissue_texture(silhouette.thumbnail, tissue):
            return hull
        # A large mass has no tissue texture, so the hull or the header has to be the evidence.
        has_other_evidence = is_expected or _is_upright_breast_hull(hull)
        if has_other_evidence and _has_soft_edges(silhouette, tissue, max_edge_ratio=10):
            return hull
    return None


def find_frame_filling_tissue(thumbnail: FloatArray) -> NDArray[np.uint8] | None:
    """Return the tissue of a breast without a visible skin line, as in a spot view, or None if there is none.

    Args:
        thumbnail: A thumbnail of either polarity.
    """
    has_detail = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, make_disk_kernel(2)) > 0.001 * np.ptp(thumbnail)
    foreground = has_detail & (thumbnail > 0.03 * np.percentile(thumbnail, 90))
    body = extract_main_component(foreground.view(np.uint8))
    if body.mean() < max(0.25, 0.75 * foreground.mean()) or compute_solidity(body) < 0.85:
        return None
    reaches_edge = max(edge.mean() for edge in (body[2], body[-3], body[:, 2], body[:, -3])) > 0.6
    if not (reaches_edge or compute_rectangularity(body) > 0.93):
        return None
    return body if has_tissue_texture(thumbnail, erode_to_interior(body & has_detail)) else None


def erode_to_interior(body: NDArray[np.uint8]) -> Mask:
    """Return the part of an object whose texture measurements are unaffected by its boundary.

    Args:
        body: The object's mask on the thumbnail.
    """
    return cv2.erode(body, make_disk_kernel(10), borderValue=(0,)) > 0


def excludes_dark_fat(silhouette: Silhouette) -> bool:
    """Return whether so much fat is displayed nearly black that the breast's boundary is found inside the skin line.

    Args:
        silhouette: An accepted result of `detect_typical_breast`.
    """
    if not silhouette.includes_dark_fat and _count_anomalies(silhouette) == 0:
        return False
    without_dark_fat = Silhouette.from_thumbnail(silhouette.thumbnail)
    with_dark_fat = Silhouette.from_thumbnail(silhouette.thumbnail, include_dark_fat=True)
    # A gray background is as dark as such fat, but fills the frame.
    return with_dark_fat.area > 1.25 * without_dark_fat.area and with_dark_fat.area_fraction < 0.85


def _check_typical_breast(silhouette: Silhouette) -> RefusalReason | None:
    if reason := _check_object_on_background(silhouette):
        return reason
    if _shows_two_objects(silhouette):
        return RefusalReason.TWO_BREASTS
    if silhouette.chest_wall.straightness < _MIN_WALL_STRAIGHTNESS:
        return RefusalReason.NO_CHEST_WALL
    if not _has_typical_outline(silhouette):
        return RefusalReason.OUTLINE
    if anomaly_count := _count_anomalies(silhouette):
        tissue = _exclude_devices(silhouette)
        has_bright_strands = compute_ridge_balance(silhouette.thumbnail, tissue) >= 0.02
        max_edge_ratio = 5.5 if anomaly_count == 1 else 4.2
        if not (has_bright_strands and _has_soft_edges(silhouette, tissue, max_edge_ratio)):
            return RefusalReason.TEXTURE
    return None


def _check_object_on_background(silhouette: Silhouette) -> RefusalReason | None:
    """Check for one large object with detail in it, on a dark and uniform background."""
    if silhouette.area_fraction < _MIN_AREA_FRACTION:
        return RefusalReason.TOO_SMALL
    has_background = silhouette.exterior.mean() >= 0.02 and silhouette.background_level <= 0.5
    if not has_background or silhouette.background_detail_fraction > 0.3:
        return RefusalReason.NO_BACKGROUND
    if silhouette.flat_fraction > _MAX_FLAT_FRACTION:
        return RefusalReason.FLAT
    return None


def _has_typical_outline(silhouette: Silhouette) -> bool:
    """Return whether the object is compact, is not a rectangle, and tapers away from its chest wall."""
    return (
        _has_breast_proportions(silhouette)
        and _has_typical_taper(silhouette)
        and compute_solidity(silhouette.body) > 0.7
        and silhouette.hole_fraction < 0.08
    )


def _is_upright_breast_hull(hull: Silhouette) -> bool:
    """Return whether a convex hull has the outline of a rounded or flat breast at the image's left or right edge."""
    wall = hull.chest_wall
    wall_columns = np.rot90(hull.body, hull.chest_wall_index)[:, :3]
    is_wall_at_edge = hull.chest_wall_index % 2 == 0 and wall_columns.any()
    is_flat = wall.depth < 0.4 * wall.height
    return bool(
        is_wall_at_edge
        and wall.straightness > 0.75
        and (is_flat or _has_typical_taper(hull))
        and hull.background_variation <= 0.04
    )


def _find_exposed_area(silhouette: Silhouette) -> NDArray[np.uint8]:
    """Return the body with all faint structures that are connected to it, such as the skin line around black fat."""
    thumbnail = silhouette.thumbnail
    is_exposed = (thumbnail > thumbnail.min() + 0.005 * np.ptp(thumbnail)) & silhouette.inside_borders
    exposed = is_exposed.view(np.uint8) | silhouette.body
    labels = cv2.connectedComponents(dilate_mask(exposed, 3))[1]
    return exposed & (labels == labels[silhouette.body > 0][0])


def _has_typical_taper(silhouette: Silhouette) -> bool:
    """Return whether the side opposite the chest wall is curved, or much shorter than the chest wall."""
    wall = silhouette.chest_wall
    opposite_side = silhouette.sides[(silhouette.chest_wall_index + 2) % 4]
    return opposite_side.contact_length < (0.8 if wall.straightness > 0.75 else 0.65) * wall.contact_length


def _has_breast_proportions(silhouette: Silhouette) -> bool:
    """Return whether the object has a chest wall and a plausible depth, and is not a rectangle."""
    wall = silhouette.chest_wall
    adjacent_sides = [silhouette.sides[(silhouette.chest_wall_index + step) % 4] for step in (1, 3)]
    return (
        wall.straightness >= _MIN_WALL_STRAIGHTNESS
        and 0.12 < wall.depth / wall.height < 1.3
        and min(side.contact_length for side in adjacent_sides) < 0.75 * wall.depth
        and compute_rectangularity(silhouette.body) < 0.95
    )


def _count_anomalies(silhouette: Silhouette) -> int:
    """Count the unusual properties of the outline and the background. 97% of mammograms have none."""
    anomalies = (
        silhouette.area_fraction > 0.76,
        silhouette.chest_wall.straightness < 0.85,
        silhouette.background_variation > 0.04,
        silhouette.background_detail_fraction > 0.15,
        silhouette.contour_roughness > 1.23,
    )
    return sum(anomalies)


def _exclude_devices(silhouette: Silhouette) -> Mask:
    """Return the interior without devices and saturated patches."""
    devices, saturated = find_devices(silhouette.thumbnail, silhouette.body, None)
    return silhouette.interior & ~(devices | saturated)


def _has_soft_edges(silhouette: Silhouette, tissue: Mask, max_edge_ratio: float) -> bool:
    """Return whether the edges in `tissue` are stronger than those of noise, and weaker than those of solid objects."""
    if not tissue.any():
        return False
    edge_ratio = compute_edge_ratio(silhouette.thumbnail, tissue)
    if edge_ratio > 3.7 and compute_contour_fraction(silhouette.thumbnail, tissue, silhouette.tissue_level) > 0.18:
        return False
    return 1.8 < edge_ratio < max_edge_ratio


def _shows_two_objects(silhouette: Silhouette) -> bool:
    """Return whether there are two objects: separate, one above the other, or back to back."""
    wall = silhouette.chest_wall
    second_body = silhouette.second_body
    if np.count_nonzero(second_body) > 0.2 * silhouette.area and compute_rectangularity(second_body) < 0.93:
        # Fog along a film's edge can be as large, but it is dark.
        is_bright = np.percentile(silhouette.thumbnail[second_body > 0], 75) > 0.3 * silhouette.tissue_level
        if is_bright and max(get_box_shape(find_bounding_box(second_body))) > 0.45 * wall.height:
            return True
    if wall.concavity > 0.45:
        return True
    # Back-to-back breasts hide their chest walls, and their joined top edges can resemble one.
    is_wall_uncertain = silhouette.chest_wall_index % 2 == 1 or wall.straightness < 0.8
    return is_wall_uncertain and any(
        _has_vertical_seam(np.rot90(silhouette.thumbnail, rot90_count), np.rot90(silhouette.interior, rot90_count))
        for rot90_count in (0, 1)
    )


def _has_vertical_seam(thumbnail: FloatArray, interior: Mask) -> bool:
    """Return whether the image is discontinuous, or mirror-symmetric, at a column near the object's center."""
    column_heights = interior.sum(axis=0)
    cumulative_fraction = np.cumsum(column_heights) / max(1, column_heights.sum())
    is_central = (cumulative_fraction > 0.2) & (cumulative_fraction < 0.8)
    is_tall = column_heights > 0.7 * column_heights.max()
    gradient = np.abs(np.gradient(thumbnail, axis=1))
    for column in np.flatnonzero(is_central & is_tall):
        if not _SEAM_HALF_WIDTH <= column < thumbnail.shape[1] - _SEAM_HALF_WIDTH:
            continue
        window = interior[:, column], slice(column - _SEAM_HALF_WIDTH, column + _SEAM_HALF_WIDTH + 1)
        strip, strip_gradient = thumbnail[window], gradient[window]
        is_row_discontinuous = strip_gradient[:, _SEAM_HALF_WIDTH] > np.percentile(strip_gradient, 85, axis=1)
        # The axis of symmetry may lie on the column, or between it and the next.
        asymmetry = min(np.abs(part - part[:, ::-1]).mean() for part in (strip, strip[:, 1:]))
        if is_row_discontinuous.mean() > 0.6 or asymmetry < 0.6 * strip_gradient.mean():
            return True
    return False
