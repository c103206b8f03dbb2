"""Linear soft-tissue structures. Each function draws one at the (x, y) position `center`, in millimetres."""

import numpy as np
from numpy.random import Generator

from mammoseg.core.types import FloatArray
from mammoseg.simulation.arteries import sample_radius_profile
from mammoseg.simulation.curves import (
    compute_chord_length,
    make_offsets,
    sample_curve,
    sample_log_uniform,
    sample_smooth_noise,
)
from mammoseg.simulation.mimics.shapes import TexturedCurves, make_taper, sample_rod


def sample_uncalcified_vessel(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw an artery or a vein without calcium, sometimes beside or across a companion vessel."""
    curve = sample_curve(rng, center, rng.uniform(28, 50), sample_log_uniform(rng, 0.1, 1.1))
    for index in range(1 + int(rng.random() < 0.3)):
        radius_mm = sample_log_uniform(rng, 0.2, 1.5)
        offsets = make_offsets(1.3 * radius_mm + 1.5 * index)
        displacement = index * np.clip(0.8 * sample_smooth_noise(rng, (len(curve), 1), 10), -1.5, 1.5)
        thickness = compute_chord_length(offsets - displacement, sample_radius_profile(rng, curve, radius_mm))
        yield curve, thickness * make_taper(curve, 0.3) * (rng.uniform(1.5, 12) / (2 * radius_mm**0.6))


def sample_vessel_stub(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw the short, bright part of an uncalcified vessel that runs nearly along the beam."""
    curve = sample_curve(rng, center, rng.uniform(3, 12), sample_log_uniform(rng, 0.1, 1.0))
    yield curve, rng.uniform(2, 10) * sample_rod(rng, curve, sample_log_uniform(rng, 0.3, 1.1))


def sample_fibrous_strands(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw smooth fibres that run in parallel, like a tram track, and then diverge."""
    curve = sample_curve(rng, center, rng.uniform(8, 30), sample_log_uniform(rng, 0.05, 0.5))
    offsets, column_shape = make_offsets(2.2), (len(curve), 1)
    texture = np.zeros((len(curve), offsets.size), np.float32)
    for _ in range(rng.integers(2, 5)):
        path = rng.uniform(-1.1, 1.1) + 0.4 * sample_smooth_noise(rng, column_shape, rng.uniform(3, 8))
        contrast = rng.uniform(1.5, 6) * np.exp(0.3 * sample_smooth_noise(rng, column_shape, 4))
        texture += contrast * np.maximum(1 - ((offsets - path) / rng.uniform(0.15, 0.45)) ** 2, 0) ** 2
    yield curve, texture * make_taper(curve, 1)


def sample_ligament(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a Cooper's ligament or a skin line: thin, smooth, and fading to one side."""
    curve = sample_curve(rng, center, rng.uniform(10, 40), sample_log_uniform(rng, 0.05, 0.4))
    offsets = make_offsets(1.5)
    width = np.where(offsets < 0, rng.uniform(0.08, 0.25), rng.uniform(0.1, 0.7)).astype(np.float32)
    profile = np.exp(-np.minimum((offsets / width) ** 2, 20))
    yield curve, rng.uniform(2, 12) * make_taper(curve, 1) * profile


def sample_skin_fold(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a skin fold: a bright band beside a dark band of trapped air."""
    curve = sample_curve(rng, center, rng.uniform(25, 45), 0.08)
    width_mm = rng.uniform(0.3, 1.2)
    offsets = make_offsets(2.5 * width_mm) / width_mm
    yield curve, rng.uniform(2.5, 11) * make_taper(curve, 1) * (np.tanh(4 * offsets) * np.exp(-(offsets**2)))
