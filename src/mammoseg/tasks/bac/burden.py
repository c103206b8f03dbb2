"""The burden of arterial calcification in one image, and its grade."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mammoseg.core.schema import Schema
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.mammogram import WHITE, Mammogram, Spacing
from mammoseg.tasks.bac.grades import BAC_SCALE, BacGrade
from mammoseg.tasks.bac.vessels import compute_density_weighted_area, compute_longest_segment, count_vessels
from mammoseg.tasks.base import MeasurementInput
from mammoseg.tasks.encoded_mask import iter_components

BAC_SCORE_NAMES = ("pm", "am", "sim", "tamx", "tsimx")
INTENSITY_THRESHOLD = 100  # the X of TAMx and TSIMx, on a scale of 0 to 255
MAX_GRADABLE_SPACING_MM = 0.25  # larger pixels do not resolve an artery wall
_MIN_CONTOUR_TOLERANCE_MM = 0.15


class Burden(Schema):
    """The BAC measurements of one image. `bac.columns` describes each, under its name with the prefix `bac_`."""

    area_mm2: float
    grade: BacGrade
    breast_percent: float
    length_mm: float
    pm: float
    am: int
    sim: float
    tamx: int
    tsimx: float
    # These are None in a result that was stored without them.
    vessels: int | None = None
    longest_mm: float | None = None
    density_mm2: float | None = None


def measure_burden(inputs: MeasurementInput, spacing: Spacing, thresholds: Sequence[float]) -> Burden:
    """Measure and grade a BAC mask.

    Args:
        inputs: The image with its mask and probability map.
        spacing: The image's pixel spacing.
        thresholds: The largest mild and moderate areas, in mm².
    """
    mask, mammogram, breast = inputs.mask, inputs.mammogram, inputs.breast
    scores = compute_bac_scores(mask, inputs.probability, mammogram)
    area_px = scores["am"]
    area_mm2 = round(area_px * spacing.mm**2, 4)
    grade = BacGrade.INDETERMINATE
    if _is_gradable(inputs, spacing, area_mm2):
        grade = BacGrade(BAC_SCALE.classify(area_mm2, thresholds))
    return Burden(
        area_mm2=area_mm2,
        grade=grade,
        breast_percent=round(100 * area_px / max(breast.area_px, area_px, 1), 5),
        length_mm=round(compute_calcified_length(mask, spacing), 2),
        pm=scores["pm"],
        am=int(area_px),
        sim=scores["sim"],
        tamx=int(scores["tamx"]),
        tsimx=scores["tsimx"],
        vessels=count_vessels(mask, spacing),
        longest_mm=round(compute_longest_segment(mask, spacing), 1),
        density_mm2=round(compute_density_weighted_area(mask, mammogram, spacing, breast), 2),
    )


def _is_gradable(inputs: MeasurementInput, spacing: Spacing, area_mm2: float) -> bool:
    if is_spacing_too_coarse(spacing) or inputs.breast.is_too_small:
        return False
    if area_mm2 == 0:
        # The rest of the breast may be calcified.
        return not inputs.mammogram.header.partial_view
    if area_mm2 >= inputs.postprocessing.indeterminate_below_mm2:
        return True
    return bool(inputs.probability[inputs.mask].mean() > inputs.postprocessing.sure_confidence)


def compute_bac_scores(mask: Mask, probability: FloatArray | Mask, mammogram: Mammogram) -> dict[str, float]:
    """Return the five scores of Guo et al. 2021, which depend on the image's pixel size and window.

    PM sums the probabilities inside the mask only. Over a whole image, the low probabilities of millions of
    background pixels would outweigh any artery.

    Args:
        mask: The BAC mask on the source grid.
        probability: The probability map on the same grid.
        mammogram: The image.
    """
    foreground = np.unravel_index(np.flatnonzero(mask), mask.shape)  # faster than indexing twice by a sparse mask
    intensities = mammogram.pixels[foreground] / (WHITE / 255)
    bright_intensities = intensities[intensities >= INTENSITY_THRESHOLD]
    scores = {
        "pm": probability[foreground].sum(dtype=np.float64),
        "am": intensities.size,
        "sim": intensities.sum(),
        "tamx": bright_intensities.size,
        "tsimx": bright_intensities.sum(),
    }
    return {name: round(float(value), 2) for name, value in scores.items()}


def is_spacing_too_coarse(spacing: Spacing) -> bool:
    """Return whether pixels of this `spacing` are too large to grade BAC."""
    return max(spacing.row, spacing.column) > MAX_GRADABLE_SPACING_MM


def compute_calcified_length(mask: Mask, spacing: Spacing) -> float:
    """Return the total length of the connected components, in mm.

    A component's length is that of the rectangle with the same area and the same smoothed perimeter.

    Args:
        mask: The BAC mask.
        spacing: Its pixel spacing.
    """
    if not mask.any():
        return 0.0
    tolerance_mm = max(_MIN_CONTOUR_TOLERANCE_MM, spacing.mm)
    total_length = 0.0
    for _, component, _ in iter_components(mask):
        perimeter = math.pi * spacing.mm  # contours run through pixel centers, half a pixel inside the edge
        contours, _ = cv2.findContours(component.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            points_mm = (contour * (spacing.column, spacing.row)).astype(np.float32)
            perimeter += cv2.arcLength(cv2.approxPolyDP(points_mm, tolerance_mm, closed=True), closed=True)
        area = np.count_nonzero(component) * spacing.mm**2
        total_length += (perimeter + math.sqrt(max(0.0, perimeter**2 - 16 * area))) / 4
    return total_length
