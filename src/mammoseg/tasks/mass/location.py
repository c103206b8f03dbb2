"""The location of a mass: its distance from the nipple, and its depth."""

import math
from typing import Literal, Self

import numpy as np

from mammoseg.core.schema import Schema
from mammoseg.images.mammogram import Spacing

Depth = Literal["anterior", "middle", "posterior"]
Point = tuple[float, float]
"""x and y, in source pixels."""


class NippleLine(Schema):
    """The posterior nipple line.

    Attributes:
        nipple: Its anterior end.
        chest_wall: Its posterior end, on the chest-wall edge of the image. The pectoral muscle is not segmented.
    """

    nipple: Point
    chest_wall: Point

    @classmethod
    def from_points(cls, nipple: Point, chest_wall: Point) -> Self:
        """Return the line from `nipple` to `chest_wall`, rounded to a tenth of a pixel."""
        return cls(nipple=np.round(nipple, 1).tolist(), chest_wall=np.round(chest_wall, 1).tolist())

    def compute_distance_mm(self, point: Point, spacing: Spacing | None) -> float | None:
        """Return the distance from the nipple to `point`, or None without a `spacing`."""
        if spacing is None:
            return None
        x_offset, y_offset = np.subtract(point, self.nipple)
        return round(math.hypot(x_offset * spacing.column, y_offset * spacing.row), 1)

    def compute_relative_depth(self, point: Point) -> float:
        """Return where `point` projects onto the line: 0 at the nipple, and 1 at the chest wall."""
        direction = np.subtract(self.chest_wall, self.nipple)
        return float(np.subtract(point, self.nipple) @ direction / (direction @ direction))

    def classify_depth(self, point: Point) -> Depth:
        """Return the third of the line onto which `point` projects."""
        relative_depth = self.compute_relative_depth(point)
        if relative_depth < 1 / 3:
            return "anterior"
        return "middle" if relative_depth < 2 / 3 else "posterior"
