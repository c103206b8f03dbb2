"""Lowering the confidence of detections that lack the fine, bright speckle of calcium, such as uncalcified vessels."""

import cv2
import numpy as np

from mammoseg.core.types import FloatArray, Mask

# All sizes are in pixels of the preprocessed image.
_FINE_SIGMA, _COARSE_SIGMA = 0.5, 0.9  # of the difference of Gaussians that extracts the speckle
_POOLING_SIGMA = 8.0
_NOISE_WINDOW = 49, 49
_MAX_PROBABILITY = 1 - 1e-6


def compute_speckle_ratio(pixels: FloatArray, region: Mask) -> FloatArray:
    """Return the ratio of the brightest speckle near each pixel to the local noise. Pure noise gives about 1.6.

    Args:
        pixels: The preprocessed image.
        region: The pixels to take into account.
    """
    weight = region.astype(np.float32)
    fine = cv2.GaussianBlur(pixels, (0, 0), _FINE_SIGMA)
    coarse = cv2.GaussianBlur(pixels, (0, 0), _COARSE_SIGMA)
    detail = (fine - coarse) * weight
    # A mean of square roots is robust to the speckle itself, and a mean of fourth powers is dominated by it.
    root_noise = cv2.blur(np.sqrt(np.abs(detail)), _NOISE_WINDOW) / (cv2.blur(weight, _NOISE_WINDOW) + 1e-6)
    ratio = np.maximum(detail, 0) / (np.square(root_noise) + 1e-6)
    pooled_fourth_power = cv2.GaussianBlur(np.square(np.square(ratio)), (0, 0), _POOLING_SIGMA)
    return np.sqrt(np.sqrt(pooled_fourth_power))


def downweight_smooth_regions(
    probability: FloatArray, pixels: FloatArray, region: Mask, full_speckle: float
) -> FloatArray:
    """Scale the positive logits of a probability map by the local speckle ratio.

    A probability above 0.5 stays above it, so a region keeps its shape and only loses confidence.

    Args:
        probability: The probability map.
        pixels: The preprocessed image.
        region: The pixels to take into account.
        full_speckle: The speckle ratio from which a logit is unchanged. 0 disables the step.
    """
    foreground = probability > 0.5
    if not full_speckle or not foreground.any():
        return probability
    logit_scale = np.minimum(compute_speckle_ratio(pixels, region)[foreground] / full_speckle, 1)
    clipped = np.minimum(probability[foreground], _MAX_PROBABILITY)
    downweighted = probability.copy()
    downweighted[foreground] = 1 / (1 + ((1 - clipped) / clipped) ** logit_scale)
    return downweighted
