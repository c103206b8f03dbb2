"""Adding simulated structures to real tissue, with a contrast that is relative to that tissue's noise."""

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.array_ops import resize_image, scale_shape
from mammoseg.core.types import FloatArray, Mask
from mammoseg.simulation.arteries import DETAIL_SIGMA_MM, sample_artery
from mammoseg.simulation.curves import render_texture, sample_log_uniform
from mammoseg.simulation.mimics.registry import sample_mimic

CONTRAST_RANGE = (0.8, 9.0)  # the calcium's fine detail over the tissue's: from barely visible to dense
_MAX_SOFT_TISSUE_CONTRAST = 11.0
_SKIN_MARGIN_MM = 2.0
_MIN_TISSUE_PIXELS = 256
_MIN_CANVAS_SPACING_MM = 0.1  # finer images get an enlarged canvas, on which the textures' grid is invisible
_EDGE_LINE_PROBABILITY = 0.1


def add_simulated_structures(
    pixels: FloatArray, region: Mask, spacing_mm: float, rng: Generator, *, artery_count: int, mimic_count: int
) -> tuple[FloatArray, Mask]:
    """Add calcified arteries and mimics to an image.

    Args:
        pixels: The tissue, with brightness from 0 to about 1.
        region: The pixels that belong to the breast. Nothing is added near its boundary or outside it.
        spacing_mm: The pixel spacing.
        rng: The random number generator.
        artery_count: The number of arterial trunks.
        mimic_count: The number of structures that are no arterial calcification.

    Returns:
        The new pixels, and the mask of the calcified segments.
    """
    skin_distance_px = cv2.distanceTransform(region.astype(np.uint8), cv2.DIST_L2, 3)
    interior = skin_distance_px > _SKIN_MARGIN_MM / spacing_mm
    interior_indices = np.flatnonzero(interior)
    if interior_indices.size < _MIN_TISSUE_PIXELS:
        return pixels, np.zeros(pixels.shape, bool)

    def sample_position() -> FloatArray:
        row, column = divmod(int(interior_indices[rng.integers(interior_indices.size)]), pixels.shape[1])
        return np.array([column, row], np.float32) * spacing_mm

    canvas_spacing_mm = max(spacing_mm, _MIN_CANVAS_SPACING_MM)
    signal, coverage = np.zeros((2, *scale_shape(pixels.shape, spacing_mm / canvas_spacing_mm)), np.float32)
    max_length_mm = 1.6 * max(pixels.shape) * spacing_mm
    for _ in range(artery_count):
        calcium_contrast = _sample_calcium_contrast(rng)
        soft_tissue_contrast = _MAX_SOFT_TISSUE_CONTRAST * rng.random() * rng.random() ** 0.5
        for vessel in sample_artery(rng, sample_position(), min(max_length_mm, rng.uniform(25, 120))):
            texture = soft_tissue_contrast * vessel.soft_tissue + calcium_contrast * vessel.calcium
            render_texture(signal, canvas_spacing_mm, vessel.curve, texture)
            render_texture(coverage, canvas_spacing_mm, vessel.curve, vessel.mask)
    for _ in range(mimic_count):
        for curve, texture in sample_mimic(rng, sample_position()):
            render_texture(signal, canvas_spacing_mm, curve, texture)

    signal = resize_image(_apply_system_response(signal, canvas_spacing_mm, rng), pixels.shape)
    signal *= cv2.blur(interior.astype(np.float32), (5, 5))
    if mimic_count and rng.random() < _EDGE_LINE_PROBABILITY:
        # A detector's outermost rows are often brighter or darker than the others.
        rotated_view = np.rot90(signal, int(rng.integers(4)))
        rotated_view[: rng.integers(1, 4)] += rng.uniform(-8, 14)
    mask = (resize_image(coverage, pixels.shape) >= 0.5) & interior
    return pixels + _estimate_noise(pixels, interior, spacing_mm) * signal, mask


def _sample_calcium_contrast(rng: Generator) -> float:
    """Draw from `CONTRAST_RANGE`. The product of two uniform numbers favours faint arteries, which are common."""
    low, high = CONTRAST_RANGE
    return float(low * (high / low) ** (rng.random() * rng.random() ** 0.4))


def _apply_system_response(signal: FloatArray, spacing_mm: float, rng: Generator) -> FloatArray:
    """Blur as the focal spot and the detector do, and subtract the halo that edge enhancement leaves."""
    blurred = cv2.GaussianBlur(signal, (0, 0), sample_log_uniform(rng, 0.035, 0.11) / spacing_mm)
    box_size = (2 * round(1.2 / spacing_mm) + 1,) * 2
    halo = cv2.blur(cv2.blur(blurred, box_size), box_size)
    return np.asarray(blurred - rng.uniform(0, 0.5) * halo, np.float32)


def _estimate_noise(pixels: FloatArray, interior: Mask, spacing_mm: float) -> float:
    """Return the standard deviation of the tissue's fine detail, estimated from its mean absolute value."""
    detail = pixels - cv2.GaussianBlur(pixels, (0, 0), DETAIL_SIGMA_MM / spacing_mm)
    return max(1.25 * float(np.abs(detail[interior]).mean()), 0.001)
