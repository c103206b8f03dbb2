"""Texture measurements on a thumbnail, which distinguish breast tissue from other images and from its negative."""

import itertools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import make_disk_kernel
from mammoseg.core.types import FloatArray, Mask

_WINDOW_SIZE = (15, 15)
_NOISE_FLOOR = 10  # In gray levels out of 65,535.
_MIN_TEXTURE_PIXELS = 2000
_OCTAVE_SIGMAS = (0.7, 1.4, 2.8, 5.6, 11.2)
# Limits on the ratio of each octave's amplitude to the next finer octave's.
_MIN_OCTAVE_RATIOS = (1.0, 0.9, 0.8)
_MAX_OCTAVE_RATIOS = (2.2, 1.8, 1.9)


def compute_ridge_balance(thumbnail: FloatArray, region: Mask) -> float:
    """Return the mean contrast between local ridge and valley energy, from -1 to 1.

    Ligaments and vessels are bright lines, so tissue gives about 0.14 and its negative about -0.14. The contrast is
    normalized at each pixel, so a label or an edge cannot dominate the mean.

    Args:
        thumbnail: The thumbnail.
        region: The pixels to average over. An empty region gives 0.
    """
    if not region.any():
        return 0.0

    def compute_energy(operation: int) -> NDArray[Any]:
        response = cv2.morphologyEx(thumbnail, operation, make_disk_kernel(2))
        return cv2.blur(response**2, (11, 11))[region] + _NOISE_FLOOR**2

    ridge_energy = compute_energy(cv2.MORPH_TOPHAT)
    valley_energy = compute_energy(cv2.MORPH_BLACKHAT)
    return float(np.mean((ridge_energy - valley_energy) / (ridge_energy + valley_energy)))


def compute_local_range(thumbnail: FloatArray) -> NDArray[Any]:
    """Return the intensity range in each pixel's 3 × 3 neighbourhood: the morphological gradient.

    Args:
        thumbnail: The thumbnail.
    """
    return cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def compute_edge_ratio(thumbnail: FloatArray, region: Mask) -> float:
    """Return the 97th percentile of the local range over its median: 1 in a ramp, 2.7 in tissue, more in a photograph.

    Args:
        thumbnail: The thumbnail.
        region: The pixels to measure, at least one.
    """
    median_range, high_range = np.percentile(compute_local_range(thumbnail)[region], [50, 97])
    return float(high_range / (median_range + 2 * _NOISE_FLOOR))


def compute_contour_fraction(thumbnail: FloatArray, region: Mask, tissue_level: float) -> float:
    """Return the fraction of pixels on a strong, smooth contour, such as that of an organ or a bone.

    Args:
        thumbnail: The thumbnail.
        region: The pixels to measure, at least one.
        tissue_level: The intensity of bright tissue.
    """
    is_strong = compute_local_range(thumbnail) > 0.1 * tissue_level
    is_coherent = _compute_coherence(cv2.GaussianBlur(thumbnail, (0, 0), 1)) > 0.8
    return float(np.mean((is_strong & is_coherent)[region]))


def has_tissue_texture(thumbnail: FloatArray, region: Mask) -> bool:
    """Return whether a region has evenly distributed detail at every scale, and no hard edges or long straight lines.

    The limits include nearly all crops of real mammograms from four sources. The result is independent of polarity.

    Args:
        thumbnail: The thumbnail.
        region: The pixels to measure.
    """
    if np.count_nonzero(region) < _MIN_TEXTURE_PIXELS:
        return False
    blurred = [cv2.GaussianBlur(thumbnail, (0, 0), sigma) for sigma in _OCTAVE_SIGMAS]
    octaves = [np.abs(finer - coarser)[region] for finer, coarser in itertools.pairwise(blurred)]
    amplitudes = np.array([np.median(octave) + 0.5 for octave in octaves])
    ratios = amplitudes[1:] / amplitudes[:-1]
    is_multiscale = (ratios > _MIN_OCTAVE_RATIOS).all() and (ratios < _MAX_OCTAVE_RATIOS).all()
    has_hard_edges = any(np.percentile(octaves[index], 98) > 7.5 * amplitudes[index] for index in (0, 1))
    local_detail = cv2.blur(np.abs(blurred[0] - blurred[2]), _WINDOW_SIZE)[region]
    low_detail, high_detail = np.percentile(local_detail, [10, 90])
    is_homogeneous = high_detail < 4.5 * low_detail
    is_isotropic = _compute_coherence(blurred[1])[region].mean() < 0.6
    return bool(is_multiscale and not has_hard_edges and is_homogeneous and is_isotropic)


def _compute_coherence(image: NDArray[Any]) -> FloatArray:
    """Return the structure tensor's coherence: 0 where nearby edges have every direction, and 1 where parallel."""
    gradient_x = cv2.Sobel(image, -1, 1, 0)
    gradient_y = cv2.Sobel(image, -1, 0, 1)
    tensor_xx = cv2.blur(gradient_x**2, _WINDOW_SIZE)
    tensor_yy = cv2.blur(gradient_y**2, _WINDOW_SIZE)
    tensor_xy = cv2.blur(gradient_x * gradient_y, _WINDOW_SIZE)
    return np.hypot(tensor_xx - tensor_yy, 2 * tensor_xy) / (tensor_xx + tensor_yy + 1)
