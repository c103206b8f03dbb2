"""The dark, median and bright intensities of breast tissue."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, make_disk_kernel
from mammoseg.core.types import Mask


def compute_tissue_levels(pixels: NDArray[Any], region: Mask) -> tuple[float, float, float]:
    """Return the 2nd, 50th and 99.5th percentiles of the tissue's intensity.

    The periphery is excluded, since the skin line is gradual on film and sharp on digital images.

    Args:
        pixels: The image.
        region: The tissue, with the shape of `pixels`.
    """
    step = max(1, round(max(pixels.shape) / 300))
    sample = pixels[::step, ::step]
    interior = cv2.erode(region[::step, ::step].astype(np.uint8), make_disk_kernel(max(sample.shape) // 40)) > 0
    if interior.any():
        sample = sample[_exclude_black_strips(sample, interior)]
    low, median, high = np.percentile(sample, [2, 50, 99.5]).tolist()
    return low, median, high


def _exclude_black_strips(pixels: NDArray[Any], interior: Mask) -> Mask:
    """Remove a thin black strip behind the chest wall, which would otherwise set the tissue's dark level."""
    is_exposed = interior & (pixels > 0.2 * np.median(pixels[interior]))
    edge_rows = slice(0, max(interior.shape) // 40 + 1)
    strips = np.zeros(interior.shape, bool)
    for rot90_count in range(4):
        is_black_row = ~np.rot90(is_exposed, rot90_count)[edge_rows].any(axis=1, keepdims=True)
        np.rot90(strips, rot90_count)[edge_rows] |= is_black_row
    strips &= interior
    # A smaller strip does not affect the 2nd percentile.
    if np.count_nonzero(strips) < 0.012 * np.count_nonzero(interior):
        return interior
    remaining = interior & (dilate_mask(strips.view(np.uint8), 1) == 0)
    return remaining if remaining.any() else interior
