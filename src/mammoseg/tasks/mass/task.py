"""The mass task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from pydantic import Field

from mammoseg.core.types import Mask
from mammoseg.images.mammogram import Spacing
from mammoseg.metrics.froc import DetectionOutcomes
from mammoseg.tasks.base import MeasurementInput, Task, TaskResult
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.findings import AREA_CODE, PRIVATE_CODING_SCHEME, Code, Finding, Measurement, get_finding_code
from mammoseg.tasks.mass import columns
from mammoseg.tasks.mass.location import NippleLine
from mammoseg.tasks.mass.matching_features import compute_matching_features
from mammoseg.tasks.mass.measurements import Mass, measure_masses
from mammoseg.tasks.mass.nipple import find_nipple_line
from mammoseg.tasks.mass.view_matching import Lesion, MassDetection, group_into_lesions
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.views import BreastViews, IntervalChange

_LONG_AXIS_CODE = Code("103339001", "SCT", "Long axis")
_CERTAINTY_CODE = Code("111012", "DCM", "Certainty of Finding")
_NIPPLE_DISTANCE_CODE = Code("121242", "DCM", "Distance from nipple")
_DEPTH_CODE = Code("111020", "DCM", "Depth")
_DEPTH_VALUE_CODES = {  # DICOM CID 6024
    "anterior": Code("255549009", "SCT", "Anterior"),
    "middle": Code("C25569", "NCIt", "Middle"),
    "posterior": Code("255551008", "SCT", "Posterior"),
}
# A code's meaning is hashed into the UID of a measurement report, so rewording it would resend every report.
_DETECTION_COUNT_CODE = Code("mass-marks", PRIVATE_CODING_SCHEME, "Mass marks on all views")


class MassResult(TaskResult):
    """The masses in one image.

    Attributes:
        masses: The detections, by descending confidence.
        pixel_mm: The side of a square pixel of the same area, or None without a pixel spacing.
        min_confidence: The confidence threshold that was applied, or None if there was none.
        nipple_line: The line on which the masses were located. None if it is doubtful, or if there is no mass.
    """

    masses: tuple[Mass, ...]
    pixel_mm: float | None = None
    min_confidence: float | None = None
    nipple_line: NippleLine | None = Field(default=None, exclude_if=lambda line: line is None)


@dataclass(frozen=True)
class MassSummary:
    """The masses in one study.

    Attributes:
        detection_count: The detections on all views. None if there are none and a breast was not fully examined.
        lesions: The detections grouped by lesion, or None if their number is unknown.
        paired_lesion_count: The lesions on both CC and MLO. None if there are none and a breast lacks either view.
    """

    detection_count: int | None
    lesions: tuple[Lesion, ...] | None
    paired_lesion_count: int | None


class MassTask(Task[MassResult, MassSummary]):
    """Detects, segments and measures masses, and matches them between views."""

    name = "mass"
    label = "Masses"
    title = "Masses"
    result_type = MassResult
    code = get_finding_code(name)
    color = (255, 176, 0)
    value_column = "mass_count"

    image_columns = columns.IMAGE_COLUMNS
    study_columns = columns.STUDY_COLUMNS
    finding_table = "masses.csv"
    finding_columns = columns.FINDING_COLUMNS
    image_report_columns = columns.IMAGE_REPORT_COLUMNS
    study_report_columns = columns.STUDY_REPORT_COLUMNS

    negative_label = ("has_mass", "0")
    search_grid = {
        "min_confidence": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96, 0.99)
    }

    def postprocess_mask(self, mask: Mask) -> Mask:
        """Fill the holes of `mask`, in place."""
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(mask.view(np.uint8), contours, -1, (1,), cv2.FILLED)
        return mask

    def measure(self, inputs: MeasurementInput, options: AnalysisOptions) -> MassResult:
        spacing = inputs.mammogram.header.spacing
        masses = measure_masses(inputs.mask, inputs.probability, spacing, inputs.calibrated_confidence)
        nipple_line = find_nipple_line(inputs.mammogram, inputs.breast) if masses else None
        return MassResult(
            masses=tuple(_add_location(_add_matching_features(mass, inputs), nipple_line, spacing) for mass in masses),
            nipple_line=nipple_line,
            pixel_mm=spacing.mm if spacing else None,
            min_confidence=inputs.postprocessing.min_confidence or None,
        )

    def rescale_result(
        self, result: MassResult, old_spacing: Spacing | None, new_spacing: Spacing | None
    ) -> MassResult | None:
        if result.outline is None:
            return None
        mask = result.outline.decode()
        sizes_by_box = {
            mass.box: {"area_mm2": mass.area_mm2, "diameter_mm": mass.diameter_mm}
            for mass in measure_masses(mask, mask.astype(np.float32), new_spacing)
        }
        resized = (mass.model_copy(update=sizes_by_box[mass.box]) for mass in result.masses)
        masses = tuple(_add_location(mass, result.nipple_line, new_spacing) for mass in resized)
        return result.model_copy(update={"masses": masses, "pixel_mm": new_spacing.mm if new_spacing else None})

    def summarize(self, breasts: Sequence[BreastViews[MassResult]]) -> MassSummary:
        detection_count = sum(len(view.result.masses) for breast in breasts for view in breast.views)
        is_fully_examined = all(breast.is_fully_examined for breast in breasts)
        if detection_count == 0 and not is_fully_examined:
            return MassSummary(None, None, None)
        lesions = group_into_lesions([detection for breast in breasts for detection in _list_detections(breast)])
        # If only special views have a detection, the lesion count is unknown and not 0.
        if lesions is None or (detection_count > 0 and not lesions):
            return MassSummary(detection_count, None, None)
        paired_count = sum(lesion.is_on_both_views for lesion in lesions)
        has_views_to_pair = all(_has_both_views(breast) for breast in breasts if _list_detections(breast))
        if paired_count == 0 and not (is_fully_examined and has_views_to_pair):
            return MassSummary(detection_count, tuple(lesions), None)
        return MassSummary(detection_count, tuple(lesions), paired_count)

    def get_image_row(self, result: MassResult) -> RowFields:
        area_px = sum(mass.area_px for mass in result.masses)
        area_mm2 = round(area_px * result.pixel_mm**2, 4) if result.pixel_mm else None
        return {"mass_count": len(result.masses), "mass_area_px": area_px, "mass_area_mm2": area_mm2}

    def get_study_row(self, summary: MassSummary, change: IntervalChange | None) -> RowFields:
        return {
            "mass_count": summary.detection_count,
            "mass_lesions": None if summary.lesions is None else len(summary.lesions),
            "mass_lesions_both_views": summary.paired_lesion_count,
        }

    def get_finding_rows(self, summary: MassSummary, image: str, result: MassResult) -> list[RowFields]:
        rows = [_build_mass_row(number, mass) for number, mass in enumerate(result.masses, 1)]
        for lesion_number, lesion in enumerate(summary.lesions or (), 1):
            for detection in lesion.detections:
                if detection.image != image:
                    continue
                row = rows[detection.number - 1]
                row["lesion"] = lesion_number
                if partner := lesion.find_partner(detection):
                    row["paired_image"] = partner.image
                    row["paired_mass"] = partner.number
        return rows

    def get_findings(self, result: MassResult) -> list[Finding]:
        return [_build_finding(number, mass) for number, mass in enumerate(result.masses, 1)]

    def get_study_finding(self, summary: MassSummary) -> Finding:
        if summary.detection_count is None:
            return Finding(self.title)
        return Finding(self.title, (Measurement(_DETECTION_COUNT_CODE, summary.detection_count, "count"),))

    def format_caption(self, result: MassResult) -> str:
        return f"Masses detected: {len(result.masses)}"

    def describe_study_value(self) -> str:
        return (
            "A study's detections are those on all its views, so one mass usually counts twice. A mass is on both "
            "views if a CC and an MLO detection agree in distance from the nipple, size and contrast."
        )

    def describe_method(self, result: MassResult) -> str:
        if result.min_confidence is None:
            return ""
        return f"Masses were detected at a confidence threshold of {result.min_confidence:g}."

    def compute_case_score(self, results: Sequence[MassResult]) -> float:
        return max((mass.confidence for result in results for mass in result.masses), default=0.0)

    def compute_evaluation_fields(
        self,
        predicted: MeasurementInput,
        result: MassResult | None,
        reference: MeasurementInput,
        options: AnalysisOptions,
    ) -> dict[str, Any]:
        return {"marks": DetectionOutcomes.from_detections(result.masses if result else (), reference.mask)}


def _add_matching_features(mass: Mass, inputs: MeasurementInput) -> Mass:
    features = compute_matching_features(
        inputs.mammogram, inputs.breast, inputs.mask, mass.box, (mass.x, mass.y), mass.area_px
    )
    return mass.model_copy(update={"traits": features})


def _add_location(mass: Mass, nipple_line: NippleLine | None, spacing: Spacing | None) -> Mass:
    if nipple_line is None:
        return mass
    centroid = mass.x, mass.y
    distance_mm = nipple_line.compute_distance_mm(centroid, spacing)
    return mass.model_copy(update={"nipple_distance_mm": distance_mm, "depth": nipple_line.classify_depth(centroid)})


def _list_detections(breast: BreastViews[MassResult]) -> list[MassDetection]:
    """Return the detections on standard views. A special view has another scale, and may not show the nipple."""
    return [
        MassDetection(view.image, number, breast.side, view.header.view, mass.traits)
        for view in breast.views
        if not view.header.special_view
        for number, mass in enumerate(view.result.masses, 1)
    ]


def _has_both_views(breast: BreastViews[MassResult]) -> bool:
    views = {view.header.view for view in breast.views if not view.header.special_view}
    return bool(breast.side) and {"CC", "MLO"} <= views


def _build_mass_row(number: int, mass: Mass) -> RowFields:
    return {
        "mass": number,
        "x": mass.x,
        "y": mass.y,
        "left": mass.left,
        "top": mass.top,
        "width": mass.width,
        "height": mass.height,
        "area_px": mass.area_px,
        "diameter_px": mass.diameter_px,
        "area_mm2": mass.area_mm2,
        "diameter_mm": mass.diameter_mm,
        "confidence": mass.confidence,
        "nipple_distance_mm": mass.nipple_distance_mm,
        "depth": mass.depth,
    }


def _build_finding(number: int, mass: Mass) -> Finding:
    if mass.area_mm2 is None or mass.diameter_mm is None:
        area = Measurement(AREA_CODE, mass.area_px, "pixels")
        diameter = Measurement(_LONG_AXIS_CODE, mass.diameter_px, "pixels")
    else:
        area = Measurement(AREA_CODE, mass.area_mm2, "mm2")
        diameter = Measurement(_LONG_AXIS_CODE, mass.diameter_mm, "mm")
    measurements = [area, diameter, Measurement(_CERTAINTY_CODE, round(100 * mass.confidence, 1), "%")]
    if mass.nipple_distance_mm is not None:
        measurements.append(Measurement(_NIPPLE_DISTANCE_CODE, mass.nipple_distance_mm, "mm"))
    depth = (_DEPTH_CODE, _DEPTH_VALUE_CODES[mass.depth]) if mass.depth else None
    return Finding(f"Mass {number}", tuple(measurements), depth, mass.box)
