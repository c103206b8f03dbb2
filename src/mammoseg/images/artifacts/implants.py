"""Detection of pacemakers, implants and paddle edges on a thumbnail. Lengths are in thumbnail pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, make_disk_kernel
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.mammogram import WHITE

_SKIN_THICKNESS = 4  # The skin line is bright and sharp too, so it is excluded.
# These two are fractions of the breast's area.
_MIN_PATCH_FRACTION = 0.004
_MIN_IMPLANT_FRACTION = 0.1
_MIN_PACEMAKER_AREA_MM2 = 450
_OPAQUE_LEVEL = 0.94 * WHITE
_MAX_PADDLE_EDGE_RADIUS = 7
_SQUARE_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class _BrightPatch:
    """A convex region that is brighter than the rest of the breast.

    Attributes:
        mask: Its pixels.
        area_fraction: Its area over the breast's.
        level: Its median intensity.
        sharpness: The fraction of the edge's intensity step that occurs within two pixels, as the 20th percentile
            along the boundary.
        roughness: Its interquartile range over its contrast with the surroundings.
        is_elliptical: Whether its boundary is an arc of an ellipse.
        is_truncated: Whether the breast's boundary cuts it, as the chest wall cuts an implant.
    """

    mask: Mask
    area_fraction: float
    level: float
    sharpness: float
    roughness: float
    is_elliptical: bool
    is_truncated: bool


def find_devices(thumbnail: FloatArray, body: NDArray[np.uint8], pixel_area_mm2: float | None) -> tuple[Mask, Mask]:
    """Return the mask of devices, and the mask of saturated patches, which may be devices or dense masses.

    A mass that is classified as a device is hidden, so a device must be sharper and more uniform than any mass.

    Args:
        thumbnail: A positive thumbnail.
        body: The breast's silhouette.
        pixel_area_mm2: The area of a thumbnail pixel, or None if the spacing is unknown.
    """
    devices = np.zeros(thumbnail.shape, bool)
    saturated = np.zeros(thumbnail.shape, bool)
    for patch in _find_bright_patches(thumbnail, body):
        is_large = np.count_nonzero(patch.mask) * (pixel_area_mm2 or 0) > _MIN_PACEMAKER_AREA_MM2
        # The densest cancers measured have a sharpness of 0.86 and a roughness of 0.06.
        is_metal = patch.sharpness > 0.92 and patch.roughness < 0.1 and (is_large or patch.level > _OPAQUE_LEVEL)
        is_casing = patch.sharpness > 0.8 and patch.roughness < 0.045 and is_large and patch.is_elliptical
        is_distinct = patch.sharpness > (0.58 if patch.roughness < 0.1 else 0.7) and patch.roughness < 0.5
        has_implant_shape = patch.is_elliptical and patch.is_truncated and patch.area_fraction > _MIN_IMPLANT_FRACTION
        if is_distinct and has_implant_shape:
            devices |= patch.mask
        elif is_metal or is_casing:
            devices |= patch.mask | _find_leads(thumbnail, patch)
        elif is_distinct and patch.roughness < 0.25 and (patch.area_fraction > 0.015 or patch.sharpness > 0.88):
            saturated |= patch.mask
    return _dilate_boolean(devices, 2), _dilate_boolean(saturated & ~devices, 2)


def _find_leads(thumbnail: FloatArray, device: _BrightPatch) -> Mask:
    """Return the thin, bright lines that start at a device. A network would segment them as calcified arteries."""
    is_thin = cv2.morphologyEx(thumbnail, cv2.MORPH_TOPHAT, make_disk_kernel(3)) > 0.08 * device.level
    wires = _dilate_boolean(is_thin & (thumbnail > 0.85 * device.level) & ~device.mask, 1)
    components = cv2.connectedComponents(wires.view(np.uint8))[1]
    return np.isin(components, components[wires & _dilate_boolean(device.mask, 3)])


def _dilate_boolean(mask: Mask, radius: int) -> Mask:
    return dilate_mask(mask.view(np.uint8), radius) > 0


def _find_bright_patches(thumbnail: FloatArray, body: NDArray[np.uint8]) -> Iterator[_BrightPatch]:
    """Yield the thick, convex components at nine thresholds that are brighter than the rest of the breast."""
    inside_skin = cv2.erode(body, make_disk_kernel(_SKIN_THICKNESS)) > 0
    if not inside_skin.any():
        return
    # Unlike `inside_skin`, this also excludes the band along the image's edges.
    interior = cv2.erode(body, make_disk_kernel(_SKIN_THICKNESS), borderValue=(0,)) > 0
    breast_area = np.count_nonzero(body)
    narrow_range = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, _SQUARE_KERNEL)
    wide_range = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, make_disk_kernel(3))
    edge_sharpness = cv2.dilate(narrow_range, _SQUARE_KERNEL) / np.maximum(wide_range, 1)

    tissue_values = thumbnail[inside_skin]
    for threshold in np.linspace(np.percentile(tissue_values, 10), tissue_values.max(), 12)[2:-1]:
        above_threshold = cv2.morphologyEx((thumbnail > threshold) & body, cv2.MORPH_OPEN, make_disk_kernel(3))
        for contour in cv2.findContours(above_threshold, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            area = cv2.contourArea(contour)
            if area < _MIN_PATCH_FRACTION * breast_area or area < 0.9 * cv2.contourArea(cv2.convexHull(contour)):
                continue
            mask = cv2.drawContours(np.zeros_like(body), [contour], 0, (1,), cv2.FILLED)
            boundary = mask > cv2.erode(mask, _SQUARE_KERNEL, borderValue=(0,))
            interior_boundary = boundary & interior
            interior_fraction = np.count_nonzero(interior_boundary) / np.count_nonzero(boundary)
            other_tissue = inside_skin & (dilate_mask(mask, 2) == 0)
            surroundings = other_tissue & (dilate_mask(mask, 4) > 0)
            if interior_fraction < 0.35 or not surroundings.any():
                continue
            lower_quartile, level, upper_quartile = np.percentile(thumbnail[mask > 0], [25, 50, 75]).tolist()
            contrast = level - float(np.median(thumbnail[surroundings]))
            if contrast <= 0.15 * level:
                continue
            if level > max(0.5 * thumbnail.max(), np.percentile(thumbnail[other_tissue], 97)):
                yield _BrightPatch(
                    mask=mask > 0,
                    area_fraction=area / breast_area,
                    level=level,
                    sharpness=float(np.percentile(edge_sharpness[interior_boundary], 20)),
                    roughness=(upper_quartile - lower_quartile) / contrast,
                    is_elliptical=_is_elliptical_arc(interior_boundary),
                    is_truncated=bool(interior_fraction < 0.85),
                )


def _is_elliptical_arc(boundary: Mask) -> bool:
    """Return whether the pixels form a long arc of an ellipse, unlike the nearly straight edge of the pectoralis."""
    points = np.argwhere(boundary).astype(np.float32)
    if len(points) < 30:
        return False
    extents = cv2.minAreaRect(points)[1]
    if min(extents) < 0.22 * max(extents):
        return False
    center, diameters, angle = cv2.fitEllipse(points)
    axis_aligned = (points - center) @ cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2].T
    normalized_radii = np.hypot(*(2 * axis_aligned / np.maximum(diameters, 1)).T)
    return bool(np.percentile(np.abs(normalized_radii - 1), 90) < 0.04)


def find_paddle_edges(thumbnail: FloatArray, body: NDArray[np.uint8]) -> Mask:
    """Return the bright bands that cross the skin line, and so cannot be tissue.

    Args:
        thumbnail: A positive thumbnail.
        body: The breast's silhouette.
    """
    edges = np.zeros(thumbnail.shape, bool)
    inside = cv2.erode(body, make_disk_kernel(_SKIN_THICKNESS)) > 0
    outside = dilate_mask(body, _SKIN_THICKNESS) == 0
    margin = max(thumbnail.shape) // 32  # Film borders are bright bands too.
    for mask in (inside, outside):
        mask[:margin] = mask[-margin:] = mask[:, :margin] = mask[:, -margin:] = False
    if not inside.any():
        return edges
    min_contrast = 0.08 * float(np.median(thumbnail[inside]))
    ridges = cv2.morphologyEx(thumbnail, cv2.MORPH_TOPHAT, make_disk_kernel(_MAX_PADDLE_EDGE_RADIUS)) > min_contrast

    # A straight edge is detected against the background, and extrapolated into the breast.
    for contour in cv2.findContours((ridges & outside).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        width, length = sorted(cv2.minAreaRect(contour)[1])
        if length < max(16, 4 * width):
            continue
        distances = _compute_line_distances(contour, thumbnail.shape)
        half_width = width / 2 + 0.5
        if _is_bright_band(thumbnail[inside], distances[inside], half_width, min_contrast):
            edges |= np.abs(distances) <= half_width

    # A spot paddle's rim is curved, so it is detected as an opaque component on both sides of the skin line.
    component_count, components = cv2.connectedComponents((ridges & (thumbnail > 0.85 * WHITE)).view(np.uint8))
    inside_areas = np.bincount(components[inside], minlength=component_count)[1:]
    outside_areas = np.bincount(components[outside], minlength=component_count)[1:]
    edges |= np.isin(components, np.flatnonzero((inside_areas >= 60) & (outside_areas >= 60)) + 1)
    return _dilate_boolean(edges, 2)


def _compute_line_distances(contour: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return each pixel's signed distance from the least-squares line through a contour."""
    direction_x, direction_y, point_x, point_y = cv2.fitLine(contour, cv2.DIST_L2, 0, 0.01, 0.01).ravel()
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return (rows - point_y) * direction_x - (columns - point_x) * direction_y


def _is_bright_band(values: FloatArray, distances: FloatArray, half_width: float, min_contrast: float) -> bool:
    """Return whether the pixels within `half_width` of a line are brighter than those on both sides of it."""
    band = values[np.abs(distances) <= max(half_width - 1, 0.5)]
    flanks = [values[np.abs(distances - sign * (half_width + 2)) <= 1] for sign in (-1, 1)]
    if min(band.size, *(flank.size for flank in flanks)) < 12:
        return False
    return all(np.median(band) > np.median(flank) + min_contrast for flank in flanks)
