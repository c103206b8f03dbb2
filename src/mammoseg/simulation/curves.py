"""Random curves, and rendering of textures along them. Lengths are in millimetres.

A texture has one row per point of its curve and one column per offset from the curve, both `TEXTURE_STEP_MM` apart.
"""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.types import FloatArray

TEXTURE_STEP_MM = 0.07
_CUBIC_INTERPOLATION_STD = 0.87  # of unit-variance noise after cubic interpolation


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniformly distributed.

    Args:
        rng: The random number generator.
        low: The lower bound, which must be positive.
        high: The upper bound.
    """
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_smooth_noise(
    rng: Generator, shape: tuple[int, ...], along_mm: float, across_mm: float | None = None
) -> FloatArray:
    """Draw spatially correlated Gaussian noise of unit variance on a texture's grid.

    Args:
        rng: The random number generator.
        shape: The row and column counts. A single column gives one value per point of a curve.
        along_mm: The correlation length along the curve.
        across_mm: The correlation length across the curve. The default is `along_mm`.
    """
    row_count, column_count = shape
    row_zoom = along_mm / TEXTURE_STEP_MM
    column_zoom = (across_mm or along_mm) / TEXTURE_STEP_MM
    knot_shape = int(row_count / row_zoom) + 3, int(column_count / column_zoom) + 3
    if column_count == 1:
        knot_shape, column_zoom = (knot_shape[0], 1), 1.0
    knots = rng.standard_normal(knot_shape, np.float32) / _CUBIC_INTERPOLATION_STD
    noise = cv2.resize(knots, None, fx=column_zoom, fy=row_zoom, interpolation=cv2.INTER_CUBIC)
    top, left = (noise.shape[0] - row_count) // 2, (noise.shape[1] - column_count) // 2
    return np.asarray(noise[top : top + row_count, left : left + column_count], np.float32)


def compute_chord_length(offset: FloatArray, radius: FloatArray | float) -> FloatArray:
    """Return the path length of an X-ray through a cylinder or a sphere.

    Args:
        offset: The ray's distance from the axis or the centre.
        radius: The radius of the cylinder or the sphere.
    """
    return 2 * np.sqrt(np.maximum(radius**2 - offset**2, 0))


def make_offsets(half_width_mm: float) -> FloatArray:
    """Return the signed offset of each texture column from the curve, as an array of one row.

    Args:
        half_width_mm: The minimum extent of the texture on each side of the curve.
    """
    step_count = math.ceil(half_width_mm / TEXTURE_STEP_MM)
    return TEXTURE_STEP_MM * np.arange(-step_count, step_count + 1, dtype=np.float32)[None]


@dataclass(frozen=True)
class Curve:
    """A plane curve, sampled every `TEXTURE_STEP_MM`.

    Attributes:
        points: The (N, 2) x and y coordinates.
        headings: The direction at each point, in radians.
    """

    points: FloatArray
    headings: FloatArray

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def from_headings(cls, headings: FloatArray, anchor: FloatArray, anchor_index: int) -> Self:
        """Integrate the headings into a curve.

        Args:
            headings: The direction at each point, in radians.
            anchor: The (x, y) position of the point at `anchor_index`.
            anchor_index: The index of the point that lies at `anchor`.
        """
        steps = TEXTURE_STEP_MM * np.column_stack([np.cos(headings), np.sin(headings)])
        points = np.cumsum(steps, axis=0)
        return cls((points - points[anchor_index] + anchor).astype(np.float32), headings.astype(np.float32))


def sample_curve(
    rng: Generator, anchor: FloatArray, length_mm: float, tortuosity: float, *, heading: float | None = None
) -> Curve:
    """Draw a smooth random curve.

    Args:
        rng: The random number generator.
        anchor: The (x, y) position of the curve's midpoint or, if `heading` is specified, of its start.
        length_mm: The arc length.
        tortuosity: The typical deviation from a straight line, in radians.
        heading: The direction at the start, in radians. The default is a random direction.
    """
    shape = max(3, int(length_mm / TEXTURE_STEP_MM)), 1
    short_bends = sample_smooth_noise(rng, shape, sample_log_uniform(rng, 2.5, 9))
    deviation = (short_bends + 0.7 * sample_smooth_noise(rng, shape, 25))[:, 0]
    anchor_index = 0
    if heading is None:
        anchor_index, heading = shape[0] // 2, rng.uniform(0, math.tau)
    return Curve.from_headings(heading + tortuosity * (deviation - deviation[anchor_index]), anchor, anchor_index)


def sample_straight_line(rng: Generator, center: FloatArray, point_count: int) -> Curve:
    """Draw a straight curve with a random direction. A texture rendered along it is rotated without distortion.

    Args:
        rng: The random number generator.
        center: The (x, y) position of the midpoint.
        point_count: The number of points, which is the texture's row count.
    """
    return Curve.from_headings(np.full(point_count, rng.uniform(0, math.tau), np.float32), center, point_count // 2)


def render_texture(canvas: FloatArray, spacing_mm: float, curve: Curve, texture: FloatArray) -> None:
    """Add a texture along a curve to the canvas, by bilinear splatting, which conserves the texture's integral.

    Args:
        canvas: The C-contiguous image that is modified in place.
        spacing_mm: The canvas's pixel spacing. Below about 0.1 mm, the texture's own grid becomes visible.
        curve: The centre line.
        texture: The values, with `len(curve)` rows. The middle column lies on the curve.
    """
    height, width = canvas.shape
    offsets = (np.arange(texture.shape[1], dtype=np.float32) - texture.shape[1] // 2) * (TEXTURE_STEP_MM / spacing_mm)
    x = curve.points[:, :1] / spacing_mm - np.sin(curve.headings)[:, None] * offsets
    y = curve.points[:, 1:] / spacing_mm + np.cos(curve.headings)[:, None] * offsets
    is_visible = (texture != 0) & (x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1)
    x, y = x[is_visible], y[is_visible]
    values = texture[is_visible].astype(np.float32) * (TEXTURE_STEP_MM / spacing_mm) ** 2

    left, top = np.floor(x), np.floor(y)
    indices = top.astype(np.intp) * width + left.astype(np.intp)
    right_weights = x - left
    lower_values = values * (y - top)
    for row_start, row_values in ((0, values - lower_values), (width, lower_values)):
        right_values = row_values * right_weights
        np.add.at(canvas.ravel()[row_start:], indices, row_values - right_values)
        np.add.at(canvas.ravel()[row_start + 1 :], indices, right_values)
