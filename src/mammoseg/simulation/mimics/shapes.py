"""Geometric primitives of the mimics. Lengths are in millimetres, and contrast is in units of the tissue's noise."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from mammoseg.core.types import FloatArray
from mammoseg.simulation.curves import Curve, compute_chord_length, make_offsets, sample_smooth_noise

type TexturedCurves = Iterator[tuple[Curve, FloatArray]]
"""The parts of one mimic, each as a centre line and the texture to render along it."""


def make_taper(curve: Curve, exponent: float) -> FloatArray:
    """Return a column of weights that is 1 at the curve's midpoint and near 0 at its ends.

    Args:
        curve: The centre line.
        exponent: The power of the sine window. Smaller values give blunter ends.
    """
    return np.sin(np.linspace(0.05, np.pi - 0.05, len(curve), dtype=np.float32))[:, None] ** exponent


def sample_rod(rng: Generator, curve: Curve, radius_mm: float) -> FloatArray:
    """Draw the texture of a solid cylinder with tapered ends, with a maximum of about 1.

    Args:
        rng: The random number generator.
        curve: The centre line.
        radius_mm: The radius at the midpoint.
    """
    radii = radius_mm * make_taper(curve, 0.3) * (1 + 0.05 * sample_smooth_noise(rng, (len(curve), 1), 3))
    return compute_chord_length(make_offsets(1.2 * radius_mm), radii) / (2 * radius_mm)


def sample_radial_distance(rng: Generator, radius_mm: float, elongation: float, irregularity: float) -> FloatArray:
    """Draw a texture of the distance from the centre of an irregular ellipse, which is 1 on its boundary.

    Args:
        rng: The random number generator.
        radius_mm: The longer semi-axis.
        elongation: The ratio of the longer semi-axis to the shorter one.
        irregularity: The standard deviation of the boundary's displacement, as a fraction of the radius.
    """
    extent = 1.1 + 2 * irregularity
    along = make_offsets(extent * radius_mm).T / radius_mm
    across = make_offsets(extent * radius_mm / elongation) * (elongation / radius_mm)
    distance = np.sqrt(along**2 + across**2)
    lobe_mm = max(0.15, radius_mm * rng.uniform(0.4, 1) / elongation**0.5)
    displacement = np.clip(sample_smooth_noise(rng, distance.shape, lobe_mm), -2, 2)
    return np.abs(distance + irregularity * displacement)
