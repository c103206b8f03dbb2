"""The X-ray projection of an artery: a soft-tissue tube whose wall is calcified in some segments."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.types import FloatArray
from mammoseg.simulation.curves import (
    TEXTURE_STEP_MM,
    Curve,
    compute_chord_length,
    make_offsets,
    sample_curve,
    sample_log_uniform,
    sample_smooth_noise,
)

DIAMETER_RANGE_MM = (0.55, 2.2)
DETAIL_SIGMA_MM = 0.2  # detail finer than a Gaussian blur of this width distinguishes calcium from soft tissue
_DETECTOR_SIGMA_MM = 0.08
_SHORT_SEGMENT_PROBABILITY = 0.35
_SHORT_SEGMENT_RANGE_MM = (3, 12)
_ECCENTRIC_PROBABILITY = 0.35  # of calcium that favours one side of the wall


@dataclass(frozen=True)
class Vessel:
    """One trunk or branch, as textures along its centre line.

    Attributes:
        curve: The centre line.
        soft_tissue: The projected thickness of the vessel, with a maximum of about 1.
        calcium: The projected calcium, scaled so that its fine detail has a root mean square of 1.
        mask: 1 over the whole width of the calcified segments, and 0 elsewhere.
    """

    curve: Curve
    soft_tissue: FloatArray
    calcium: FloatArray
    mask: FloatArray


def sample_artery(rng: Generator, center: FloatArray, length_mm: float) -> Iterator[Vessel]:
    """Draw a calcified trunk and its branches, whose diameters follow Murray's law.

    Args:
        rng: The random number generator.
        center: The (x, y) position of the trunk's midpoint, in millimetres.
        length_mm: The trunk's arc length.
    """
    radius_mm = sample_log_uniform(rng, *DIAMETER_RANGE_MM) / 2
    tortuosity = sample_log_uniform(rng, 0.12, 1.1)
    trunk = sample_curve(rng, center, length_mm, tortuosity)
    if rng.random() < _SHORT_SEGMENT_PROBABILITY:
        yield _sample_vessel(rng, trunk, radius_mm, _sample_short_segment(rng, trunk))
        return
    yield _sample_vessel(rng, trunk, radius_mm, _sample_segments(rng, trunk))
    for _ in range(rng.poisson(length_mm / 100)):
        index = rng.integers(len(trunk))
        heading = float(trunk.headings[index] + rng.choice([-1, 1]) * rng.uniform(0.5, 1.4))
        branch = sample_curve(rng, trunk.points[index], length_mm * rng.uniform(0.2, 0.5), tortuosity, heading=heading)
        branch_radius_mm = max(DIAMETER_RANGE_MM[0] / 2, radius_mm * rng.uniform(0.15, 0.5) ** (1 / 3))
        yield _sample_vessel(rng, branch, branch_radius_mm, _sample_segments(rng, branch))


def sample_radius_profile(rng: Generator, curve: Curve, radius_mm: float) -> FloatArray:
    """Draw a vessel's radius at each point of its centre line, as an array of one column.

    Args:
        rng: The random number generator.
        curve: The centre line.
        radius_mm: The mean radius.
    """
    shape = len(curve), 1
    roughness = rng.uniform(0, 0.05) * sample_smooth_noise(rng, shape, 0.6)
    return radius_mm * (1 + 0.07 * sample_smooth_noise(rng, shape, 6) + roughness)


def _sample_segments(rng: Generator, curve: Curve) -> FloatArray:
    """Return one value per point of the curve, which is positive where the wall is calcified."""
    return sample_smooth_noise(rng, (len(curve), 1), sample_log_uniform(rng, 4, 16)) + rng.uniform(-0.2, 2.0)


def _sample_short_segment(rng: Generator, curve: Curve) -> FloatArray:
    """Return the same for early disease: one short calcified segment at the midpoint."""
    indices = np.arange(len(curve), dtype=np.float32)[:, None]
    distance_mm = np.abs(indices - len(curve) / 2) * TEXTURE_STEP_MM
    return 0.3 * (sample_log_uniform(rng, *_SHORT_SEGMENT_RANGE_MM) / 2 - distance_mm)


def _sample_vessel(rng: Generator, curve: Curve, radius_mm: float, segments: FloatArray) -> Vessel:
    offsets = make_offsets(1.3 * radius_mm + 0.1)
    column_shape, shape = (len(curve), 1), (len(curve), offsets.size)
    outer_radius = sample_radius_profile(rng, curve, radius_mm)
    inner_radius = np.maximum(outer_radius - rng.uniform(0.08, 0.3), 0.25 * outer_radius)
    # The path through the wall is longest near its edges, which gives the tram-track sign.
    wall = compute_chord_length(offsets, outer_radius) - compute_chord_length(offsets, inner_radius)

    ragged_segments = segments + 0.08 * sample_smooth_noise(rng, shape, 0.4)
    coverage = np.clip(ragged_segments / 0.1 + 0.5, 0, 1)
    variation = sample_smooth_noise(rng, column_shape, sample_log_uniform(rng, 1.5, 6))
    calcium = wall * _sample_deposit(rng, shape) * coverage * np.exp(rng.uniform(0.1, 0.55) * variation)
    if rng.random() < _ECCENTRIC_PROBABILITY:
        side = rng.uniform(1, 3) * sample_smooth_noise(rng, column_shape, sample_log_uniform(rng, 4, 15))
        calcium *= 1 + np.tanh(side * offsets / radius_mm)

    mask = (np.abs(offsets) <= outer_radius + TEXTURE_STEP_MM) & (segments > 0)
    soft_tissue = compute_chord_length(offsets, outer_radius + 0.08) / (2 * radius_mm**0.6)
    detail_level = _measure_detail(calcium, mask)
    if detail_level < 1e-4:
        return Vessel(curve, soft_tissue, np.zeros_like(calcium), np.zeros_like(calcium))
    return Vessel(curve, soft_tissue, calcium / detail_level, mask.astype(np.float32))


def _measure_detail(calcium: FloatArray, mask: np.ndarray) -> float:
    """Return the root mean square, inside the mask, of the fine detail that a detector records."""
    if not mask.any():
        return 0.0
    recorded = cv2.GaussianBlur(calcium, (0, 0), _DETECTOR_SIGMA_MM / TEXTURE_STEP_MM)
    detail = recorded - cv2.GaussianBlur(recorded, (0, 0), DETAIL_SIGMA_MM / TEXTURE_STEP_MM)
    return float(np.sqrt(np.mean(np.square(detail[mask]))))


def _sample_deposit(rng: Generator, shape: tuple[int, int]) -> FloatArray:
    """Return the calcium density of the near and the far wall together."""

    def sample_patches(bias: float, along_mm: float, across_mm: float) -> FloatArray:
        near, far = (sample_smooth_noise(rng, shape, along_mm, across_mm) + bias for _ in range(2))
        return np.clip(1.5 * near, 0, 1) + np.clip(1.5 * far, 0, 1)

    grain_mm = rng.uniform(0.12, 0.32)
    pattern = rng.choice(["sheet", "granules", "plaques", "rings"], p=[0.25, 0.35, 0.28, 0.12])
    if pattern == "sheet":
        return 1 + rng.uniform(0.2, 0.9) * sample_patches(0.3, 2 * grain_mm, 1.5 * grain_mm)
    if pattern == "granules":
        return rng.uniform(0, 0.25) + sample_patches(rng.uniform(-0.9, 0.2), grain_mm * rng.uniform(1, 2.2), grain_mm)
    if pattern == "plaques":
        plaques = sample_patches(rng.uniform(-0.3, 0.9), sample_log_uniform(rng, 0.5, 2), rng.uniform(0.3, 0.9))
        return plaques * (0.4 + 0.5 * sample_patches(0.3, grain_mm, grain_mm))
    rings = 0.2 + sample_patches(0.2, rng.uniform(1.3, 2.5) * grain_mm, 1.2)
    return rings * (0.5 + 0.5 * sample_patches(0.5, grain_mm, grain_mm))
