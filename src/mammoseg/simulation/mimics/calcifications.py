"""Non-arterial calcifications. Each function draws one group at the (x, y) position `center`, in millimetres."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.types import FloatArray
from mammoseg.simulation.curves import (
    TEXTURE_STEP_MM,
    compute_chord_length,
    make_offsets,
    sample_curve,
    sample_log_uniform,
    sample_smooth_noise,
    sample_straight_line,
)
from mammoseg.simulation.mimics.shapes import TexturedCurves, sample_radial_distance, sample_rod


def sample_secretory_rods(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw secretory calcification: solid, smooth rods that all point in about the same direction."""
    heading = rng.uniform(0, math.tau)
    for index in range(rng.integers(1, 6)):
        start = center + min(index, 1) * rng.normal(0, 5, 2).astype(np.float32)
        curve = sample_curve(rng, start, rng.uniform(1.5, 9), 0.1, heading=heading + rng.normal(0, 0.25))
        yield curve, sample_log_uniform(rng, 6, 35) * sample_rod(rng, curve, rng.uniform(0.12, 0.45))


def sample_coarse_calcifications(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw round, popcorn and rim calcifications. The densest saturate the display range."""
    for index in range(rng.integers(1, 4)):
        radius_mm = sample_log_uniform(rng, 0.3, 2.5 if index else 6)
        distance = sample_radial_distance(rng, radius_mm, rng.uniform(1, 1.6), rng.uniform(0, 0.18))
        thickness = compute_chord_length(distance, 1.0)
        if rng.random() < 0.5:
            thickness -= compute_chord_length(distance, rng.uniform(0.6, 0.95))
        mottle = sample_smooth_noise(rng, distance.shape, sample_log_uniform(rng, 0.25, 0.8))
        density = thickness / max(float(thickness.max()), 1e-6) * np.exp(rng.uniform(0, 0.5) * mottle)
        contrast = sample_log_uniform(rng, 8, 70)
        texture = contrast * np.minimum(density * sample_log_uniform(rng, 0.7, 3), 1.3)
        position = center + index * rng.normal(0, 4, 2).astype(np.float32)
        yield sample_straight_line(rng, position, len(texture)), texture


def sample_dystrophic_calcifications(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw irregular, lace-like deposits with dense edges, as in fat necrosis or an involuting fibroadenoma."""
    contrast = sample_log_uniform(rng, 7, 45)
    for index in range(rng.integers(1, 5)):
        radius_mm = sample_log_uniform(rng, 1.2, 3.5 if index else 5.5)
        distance = sample_radial_distance(rng, radius_mm, rng.uniform(1, 3), rng.uniform(0.15, 0.35))
        interior = np.clip((1 - distance) * 8, 0, 1)
        rim = np.clip(1 - (1 - distance) * rng.uniform(2, 6), 0, 1)
        grain_mm = sample_log_uniform(rng, 0.25, 1.0)
        noise = sample_smooth_noise(rng, distance.shape, grain_mm * rng.uniform(1, 2.5), grain_mm)
        if rng.random() < 0.5:
            filling = np.clip(1 - np.abs(noise) * rng.uniform(0.8, 2), 0.15, 1)  # ridges
        else:
            filling = np.clip(2 * (noise + rng.uniform(-0.6, 1)), 0, 1)  # fragments
        texture = contrast * interior * (filling + rng.uniform(0, 0.8) * rim * (noise > -0.5))
        position = center + min(index, 1) * rng.normal(0, 6, 2).astype(np.float32)
        yield sample_straight_line(rng, position, len(texture)), texture


def sample_microcalcification_cluster(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a grouped or segmental cluster of punctate and amorphous particles, often within a faint density."""
    length_mm = sample_log_uniform(rng, 1.2, 5)
    width_mm = max(0.7, length_mm * rng.uniform(0.25, 1))
    particle_count = round(sample_log_uniform(rng, 8, 70) * max(1.0, length_mm * width_mm / 4))
    max_radius_mm = sample_log_uniform(rng, 0.08, 0.32)
    particles = _sample_particles(
        rng, length_mm, width_mm, particle_count, max_radius_mm=max_radius_mm, max_length_mm=0.35
    )
    contrast = sample_log_uniform(rng, 7, 30)
    yield sample_straight_line(rng, center, len(particles)), contrast * particles
    if rng.random() < 0.4:
        distance = sample_radial_distance(rng, 1.3 * length_mm, length_mm / width_mm, 0.15)
        density = rng.uniform(2, 8) * np.maximum(1 - distance**2, 0) ** 2
        yield sample_straight_line(rng, center, len(density)), density


def sample_ductal_casts(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw pleomorphic and fine linear branching calcification: solid fragments of uneven width along a duct."""
    length_mm, width_mm = rng.uniform(1.5, 5), sample_log_uniform(rng, 0.6, 4)
    particle_count = round(sample_log_uniform(rng, 7, 30) * max(1.0, width_mm))
    particles = _sample_particles(
        rng,
        length_mm,
        width_mm,
        particle_count,
        max_radius_mm=rng.uniform(0.2, 0.55),
        max_length_mm=sample_log_uniform(rng, 0.8, 3),
    )
    mottle = np.exp(0.35 * sample_smooth_noise(rng, particles.shape, 0.3))
    curve = sample_curve(rng, center, (len(particles) + 0.5) * TEXTURE_STEP_MM, 0.15)
    yield curve, sample_log_uniform(rng, 9, 55) * particles * mottle


def _sample_particles(
    rng: Generator, length_mm: float, width_mm: float, count: int, *, max_radius_mm: float, max_length_mm: float
) -> FloatArray:
    """Return a texture of particles whose positions have the standard deviations `length_mm` and `width_mm`."""
    shape = make_offsets(2 * length_mm + 1).size, make_offsets(2 * width_mm + 1).size
    texture = np.zeros(shape, np.float32)
    starts = rng.normal(0, (width_mm, length_mm), (count, 2))
    starts[0] = 0
    angles = rng.normal(0, 0.7, count)
    ends = starts + max_length_mm * rng.random((count, 1)) ** 1.5 * np.column_stack([np.sin(angles), np.cos(angles)])
    midpoint = np.array(shape[::-1]) // 2
    starts_px, ends_px = (
        np.rint(points / TEXTURE_STEP_MM + midpoint).astype(int).tolist() for points in (starts, ends)
    )
    # Most particles are small, and the small ones are faint.
    sizes = rng.random(count) ** 2
    thicknesses_px = np.rint(1.3 + sizes * (2 * max_radius_mm / TEXTURE_STEP_MM - 1)).astype(int).tolist()
    densities = ((0.5 + 0.6 * sizes) * rng.uniform(0.6, 1.3, count)).tolist()
    for start, end, density, thickness in zip(starts_px, ends_px, densities, thicknesses_px, strict=True):
        cv2.line(texture, start, end, (density,), thickness)
    return texture
