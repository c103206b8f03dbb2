"""Devices and burned-in annotations. Each function draws one at the (x, y) position `center`, in millimetres."""

import math
import string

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
    sample_straight_line,
)
from mammoseg.simulation.mimics.shapes import TexturedCurves, sample_rod

_CHARACTERS = list(string.ascii_uppercase + string.digits + "acegmnprst:./- ")


def sample_burned_in_text(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw one line of random characters."""
    text = "".join(rng.choice(_CHARACTERS, rng.integers(2, 12)))
    font, font_scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, sample_log_uniform(rng, 0.6, 2.2), int(rng.integers(1, 4))
    (width, height), baseline = cv2.getTextSize(text, font, font_scale, thickness)
    bitmap = np.zeros((height + baseline + 4, width + 4), np.uint8)
    cv2.putText(bitmap, text, (2, height + 2), font, font_scale, (255,), thickness)
    texture = bitmap.T.astype(np.float32) * (sample_log_uniform(rng, 10, 90) / 255)
    yield sample_straight_line(rng, center, len(texture)), texture


def sample_ruler(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a burned-in scale: evenly spaced ticks, usually along an axis."""
    along, across = make_offsets(20).T, make_offsets(2.5)
    line_width_mm = rng.uniform(0.08, 0.3)
    is_tick_row = along % sample_log_uniform(rng, 1, 10) < line_width_mm
    is_drawn = is_tick_row & (across >= 0) & (across < rng.uniform(0.8, 2.5))
    if rng.random() < 0.7:
        is_drawn |= np.abs(across) < line_width_mm / 2
    yield sample_straight_line(rng, center, along.size), sample_log_uniform(rng, 10, 90) * is_drawn.astype(np.float32)


def sample_scar_marker(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a wire or a row of identical beads that is taped along a scar."""
    curve = sample_curve(rng, center, rng.uniform(20, 50), sample_log_uniform(rng, 0.05, 0.5))
    radius_mm = rng.uniform(0.15, 0.7)
    pitch_mm = radius_mm * rng.uniform(2.5, 6)
    along = np.arange(len(curve), dtype=np.float32)[:, None] * TEXTURE_STEP_MM % pitch_mm - pitch_mm / 2
    bead_roundness = float(rng.choice([0, 0.5, 1]))  # 0 gives a continuous wire
    distance = np.hypot(along * bead_roundness, make_offsets(1.2 * radius_mm))
    yield curve, sample_log_uniform(rng, 10, 60) * compute_chord_length(distance, radius_mm) / (2 * radius_mm)


def sample_metal_clip(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw a localisation wire, or a clip that is straight or bent into a V, a hook or a ring."""
    if rng.random() < 0.25:
        curve = sample_curve(rng, center, 50, 0.05)
    else:
        along = make_offsets(rng.uniform(1.5, 7))[0]
        bend = np.clip((along - rng.uniform(-1, 1)) / sample_log_uniform(rng, 0.5, 6), -0.5, 0.5)
        curve = Curve.from_headings(rng.uniform(0, math.tau) + rng.uniform(0, 4.5) * bend, center, along.size // 2)
    thickness = sample_rod(rng, curve, rng.uniform(0.15, 0.45))
    yield curve, rng.uniform(25, 60) * np.minimum(1.5 * thickness, 1)
