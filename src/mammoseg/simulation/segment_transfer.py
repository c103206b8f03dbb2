"""Copy-paste of real calcium into other tissue. All arrays of one call have the same shape."""

import cv2
import numpy as np

from mammoseg.core.types import FloatArray, Mask

CONTEXT_MM = 2.5  # of tissue that is needed around a segment to estimate its background
_RIM_MM = 0.2
_FEATHER_MM = 0.5
_NOISE_SIGMA_MM = 0.2
_BACKGROUND_SIGMA_MM = 0.8
_MIN_PARTICLE_CONTRAST = 6.0  # in units of the local noise


def make_central_disk(shape: tuple[int, ...], diameter_px: float) -> Mask:
    """Return the mask of a disk around the central pixel.

    Args:
        shape: The mask's shape.
        diameter_px: The disk's diameter.
    """
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.asarray((rows - shape[0] // 2) ** 2 + (columns - shape[1] // 2) ** 2 <= (diameter_px / 2) ** 2)


def extract_central_segment(mask: Mask, length_mm: float, spacing_mm: float) -> Mask:
    """Return the connected part of an artery's mask around the central pixel.

    Args:
        mask: The calcified arteries.
        length_mm: The diameter of the disk that bounds the segment.
        spacing_mm: The pixel spacing.
    """
    nearby = mask & make_central_disk(mask.shape, length_mm / spacing_mm)
    labels = cv2.connectedComponents(nearby.view(np.uint8))[1]
    return nearby & (labels == labels[mask.shape[0] // 2, mask.shape[1] // 2])


def transfer_segment(
    host: FloatArray, donor: FloatArray, donor_mask: Mask, segment: Mask, spacing_mm: float, strength: float = 1.0
) -> tuple[FloatArray, Mask]:
    """Add the donor's signal over `segment` to the host, at the donor's contrast-to-noise ratio.

    The segment carries the donor's noise, so the host's noise is attenuated there and the total stays constant.

    Args:
        host: The pixels that receive the segment.
        donor: The pixels that contain it.
        donor_mask: All calcium in the donor, which is excluded from the estimate of its background.
        segment: The pixels to transfer.
        spacing_mm: The pixel spacing of both images.
        strength: A factor of the contrast, in (0, 1].

    Returns:
        The new pixels, and the part of `donor_mask` that was transferred.
    """
    is_background = _compute_distance_mm(donor_mask | segment, spacing_mm) > _RIM_MM
    if not segment.any() or not is_background.any():
        return host, np.zeros_like(segment)
    weights = is_background.astype(np.float32)
    background_sigma = _BACKGROUND_SIGMA_MM / spacing_mm
    donor_background = _blur(donor * weights, background_sigma) / (_blur(weights, background_sigma) + 1e-9)

    host_noise = host - _blur(host, _NOISE_SIGMA_MM / spacing_mm)
    donor_noise = donor - _blur(donor, _NOISE_SIGMA_MM / spacing_mm)
    gain = np.abs(host_noise[is_background]).mean() / np.maximum(np.abs(donor_noise[is_background]).mean(), 1e-6)

    opacity = np.clip(1 - (_compute_distance_mm(segment, spacing_mm) - _RIM_MM) / _FEATHER_MM, 0, 1)
    donor_weight = np.float32(strength) * opacity
    noise_attenuation = 1 - np.sqrt(1 - donor_weight**2)
    pixels = host + donor_weight * gain * (donor - donor_background) - noise_attenuation * host_noise
    return pixels, donor_mask & (opacity >= 0.5)


def detect_bright_particles(pixels: FloatArray, spacing_mm: float) -> Mask:
    """Return the pixels whose fine detail is far brighter than the local noise: mostly calcium, and some fibres.

    Args:
        pixels: The image.
        spacing_mm: Its pixel spacing.
    """
    detail = _blur(pixels, 0.08 / spacing_mm) - _blur(pixels, 0.35 / spacing_mm)
    window = (2 * round(5 / spacing_mm) + 1,) * 2
    # The particles themselves hardly raise a mean of square roots.
    noise = np.square(cv2.blur(np.sqrt(np.abs(detail)), window))
    return np.asarray(detail > _MIN_PARTICLE_CONTRAST * noise + 1e-4)


def _compute_distance_mm(mask: Mask, spacing_mm: float) -> FloatArray:
    distance_px = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(distance_px, np.float32) * np.float32(spacing_mm)


def _blur(pixels: FloatArray, sigma_px: float) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma_px), np.float32)
