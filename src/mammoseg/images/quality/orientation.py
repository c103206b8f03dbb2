"""Estimation of the rotation that makes a breast upright."""

import numpy as np

from mammoseg.images.mammogram import Header
from mammoseg.images.quality.shape import Silhouette

# Magnitudes of the axilla score. Among 2,811 upright real images, the lowest score is -0.38 for an MLO view and
# -0.58 for a CC view.
_WEAK_EVIDENCE = 0.3
_STRONG_EVIDENCE_FOR_MLO = 0.55
_STRONG_EVIDENCE = 0.7


def estimate_rot90_count(silhouette: Silhouette, header: Header) -> int:
    """Return the counterclockwise 90° rotations that put the chest wall at a side, and the axilla at the top.

    Args:
        silhouette: The breast.
        header: The image's metadata, of which the laterality and the view are used.
    """
    if silhouette.chest_wall_index % 2 == 1:
        # Dark fat can make the true chest wall look irregular, so the convex hull has to confirm a 90° rotation.
        hull = silhouette.to_convex_hull()
        if hull.chest_wall_index % 2 == 0:
            silhouette = hull
    wall_index = silhouette.chest_wall_index
    if wall_index % 2 == 0:
        return 2 if _is_upside_down(silhouette, header) else 0
    axilla_score = _compute_axilla_score(silhouette)
    # A CC view is nearly symmetric, so the display convention decides: a right breast has its chest wall on the right.
    if header.laterality and (header.view == "CC" or abs(axilla_score) < _WEAK_EVIDENCE):
        is_wall_on_right = header.laterality == "R"
    else:
        is_wall_on_right = axilla_score < 0
    # `wall_index` rotations put the chest wall on the left, and two more put it on the right.
    return (wall_index + 2) % 4 if is_wall_on_right else wall_index


def _is_upside_down(silhouette: Silhouette, header: Header) -> bool:
    """Return whether a breast whose chest wall is on the left or right has its axilla at the bottom."""
    if header.view == "CC":
        return False
    is_wall_on_right = silhouette.chest_wall_index == 2
    # A 180° rotation also moves the chest wall to the side opposite the display convention.
    is_wall_side_unconventional = header.laterality == ("L" if is_wall_on_right else "R")
    if header.view != "MLO":
        min_evidence = _STRONG_EVIDENCE
    elif is_wall_side_unconventional:
        min_evidence = _WEAK_EVIDENCE
    else:
        min_evidence = _STRONG_EVIDENCE_FOR_MLO
    axilla_score = _compute_axilla_score(silhouette)
    return (axilla_score if is_wall_on_right else -axilla_score) > min_evidence


def _compute_axilla_score(silhouette: Silhouette) -> float:
    """Return a score that is positive if the axilla is at the top, once the chest wall is rotated to the left.

    It adds three cues: the nipple is below the center, the top is wider than the bottom, and the pectoral muscle makes
    the upper part of the chest wall brighter than the lower part.
    """
    wall = silhouette.chest_wall
    body = np.rot90(silhouette.body, silhouette.chest_wall_index) > 0
    is_body_row = body.any(axis=1)
    body = body[is_body_row]
    thumbnail = np.rot90(silhouette.thumbnail, silhouette.chest_wall_index)[is_body_row]
    relative_depths = wall.depths / wall.depth
    row_positions = np.linspace(-1, 1, wall.height)
    is_near_wall = body & (body.cumsum(axis=1) <= max(1, wall.depth / 4))

    def compute_wall_intensity(position: float) -> np.floating:
        return np.median(thumbnail[is_near_wall & (np.abs(row_positions - position) < 0.25)[:, None]])

    nipple_position = np.average(row_positions, weights=relative_depths**8)
    width_difference = relative_depths[3] - relative_depths[-4]
    muscle_contrast = (compute_wall_intensity(-0.55) - compute_wall_intensity(0.55)) / silhouette.tissue_level
    return float(nipple_position + width_difference + 0.5 * muscle_contrast)
