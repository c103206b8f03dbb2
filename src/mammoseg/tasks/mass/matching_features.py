"""The features by which a mass is matched between views: its distance from the nipple, its size and its contrast."""

import math

import numpy as np

from mammoseg.core.array_ops import box_from_xywh, dilate_mask, expand_box, resize_image, scale_shape
from mammoseg.core.schema import Schema
from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Mammogram
from mammoseg.tasks.encoded_mask import Rectangle
from mammoseg.tasks.mass.nipple import OBLIQUE_VIEWS, find_apex

_OBLIQUE_AREA_RATIO = 1.27  # an oblique view shows this much more area than a CC view, since it includes the axilla
_CONTRAST_PATCH_SIDE = 24  # a mass is downsampled to this many pixels before its contrast is measured


class MatchingFeatures(Schema):
    """Lengths are relative to the square root of the breast's area, so they need no pixel spacing.

    Attributes:
        from_nipple: The distance to the centroid from the breast's apex, which approximates the nipple.
        size: The square root of the area.
        contrast: The Michelson contrast between the mass and its surroundings.
    """

    from_nipple: float
    size: float
    contrast: float


def compute_matching_features(
    mammogram: Mammogram,
    breast: BreastRegion,
    mask: Mask,
    box: Rectangle,
    centroid: tuple[float, float],
    area_px: int,
) -> MatchingFeatures:
    """Return the matching features of one mass.

    Args:
        mammogram: The image.
        breast: The breast region.
        mask: The mask of all the image's masses.
        box: The bounding box of this mass.
        centroid: Its centroid, as x and y.
        area_px: Its area.
    """
    view = mammogram.header.view
    area_ratio = _OBLIQUE_AREA_RATIO if view in OBLIQUE_VIEWS else 1
    unit_length = math.sqrt(max(1.0, breast.area_px) / area_ratio)
    return MatchingFeatures(
        from_nipple=round(math.dist(centroid, find_apex(breast, mask.shape, view)) / unit_length, 4),
        size=round(math.sqrt(area_px) / unit_length, 5),
        contrast=round(_compute_contrast(mammogram, mask, box), 4),
    )


def _compute_contrast(mammogram: Mammogram, mask: Mask, box: Rectangle) -> float:
    _, _, width, height = box
    side = max(width, height)
    window = expand_box(box_from_xywh(box), side // 2 + 1, mask.shape)
    shape = scale_shape(mask[window].shape, min(1.0, _CONTRAST_PATCH_SIDE / side))
    pixels = resize_image(mammogram.pixels[window], shape)
    coverage = resize_image(mask[window].astype(np.float32), shape)
    inside = coverage >= coverage.max() / 2
    ring_width = max(1, min(side, _CONTRAST_PATCH_SIDE) // 3)
    ring = (dilate_mask(inside.view(np.uint8), ring_width) > 0) & ~inside & (pixels > 0)
    if not ring.any():
        return 0.0
    mass_mean, ring_mean = pixels[inside].mean(), pixels[ring].mean()
    return float((mass_mean - ring_mean) / (mass_mean + ring_mean))
