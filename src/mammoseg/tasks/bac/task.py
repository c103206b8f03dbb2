"""The breast arterial calcification (BAC) task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mammoseg.images.mammogram import Spacing
from mammoseg.tasks.bac import columns
from mammoseg.tasks.bac.burden import (
    BAC_SCORE_NAMES,
    MAX_GRADABLE_SPACING_MM,
    Burden,
    compute_bac_scores,
    is_spacing_too_coarse,
    measure_burden,
)
from mammoseg.tasks.bac.grades import BAC_SCALE, BacGrade, BacThresholds
from mammoseg.tasks.base import MeasurementInput, Task, TaskResult
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.findings import AREA_CODE, PRIVATE_CODING_SCHEME, Code, Finding, Measurement, get_finding_code
from mammoseg.tasks.grade_scale import format_thresholds
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.views import BreastViews, IntervalChange, MeasuredView, format_view_name, is_full_standard_view

_LENGTH_CODE = Code("410668003", "SCT", "Length")
_GRADE_CODE = Code("bac-grade", PRIVATE_CODING_SCHEME, "Breast arterial calcification grade")
_STUDY_AREA_CODE = Code("bac-area", PRIVATE_CODING_SCHEME, "Study's arterial calcification area")
_BREAST_AREA_CODES = {
    "L": Code("bac-area-left", PRIVATE_CODING_SCHEME, "Left breast's arterial calcification area"),
    "R": Code("bac-area-right", PRIVATE_CODING_SCHEME, "Right breast's arterial calcification area"),
}
_THRESHOLD_REFERENCE = (
    "Dapamede T, Urooj A, Joshi V, et al. Artificial intelligence-based quantification of breast arterial "
    "calcifications to predict cardiovascular morbidity and mortality. European Heart Journal 2026;47(18):2206-2220. "
    "doi:10.1093/eurheartj/ehag128"
)


class BacResult(TaskResult):
    """The BAC in one image.

    Attributes:
        burden: The measurements and the grade.
        bands: The grade thresholds, or None in a result that was stored without them.
    """

    burden: Burden
    bands: BacThresholds | None = None


BacView = MeasuredView[BacResult]


@dataclass(frozen=True)
class BacSummary:
    """The BAC in one study. An area of 0 is reported only if nothing that could contradict it is missing.

    Attributes:
        largest_view: The view that gives the study's area and grade, or None if they are unknown.
        largest_view_by_side: The view that gives each breast's area, for the breasts whose area is known.
        mlo_area_mm2: The largest area on an MLO view, or None if it is unknown.
    """

    largest_view: BacView | None
    largest_view_by_side: dict[str, BacView]
    mlo_area_mm2: float | None

    def get_breast_area(self, side: str) -> float | None:
        """Return the area of the breast on `side` in mm², or None if it is unknown."""
        view = self.largest_view_by_side.get(side)
        return view.result.burden.area_mm2 if view else None

    def get_minimal_detectable_change(self, change: IntervalChange) -> float | None:
        """Return the minimal detectable change for `change` in mm², or None if the model's card has none."""
        side, _, _ = change.view.partition(" ")
        view = self.largest_view_by_side.get(side)
        if view is None or view.result.least_change is None:
            return None
        return view.result.least_change.compute_limit(change.before, change.now)


class BacTask(Task[BacResult, BacSummary]):
    """Segments, measures and grades arterial calcification."""

    name = "bac"
    label = "BAC"
    title = "Breast arterial calcification"
    result_type = BacResult
    code = get_finding_code(name)
    color = (64, 196, 255)  # distinct from the orange of masses under every common color vision deficiency
    needs_spacing = True

    grade_scale = BAC_SCALE
    value_column = "bac_area_mm2"
    grade_column = "bac_grade"

    image_columns = columns.IMAGE_COLUMNS
    study_columns = columns.STUDY_COLUMNS
    image_report_columns = columns.IMAGE_REPORT_COLUMNS
    study_report_columns = columns.STUDY_REPORT_COLUMNS
    change_unit = "mm2"

    negative_label = ("bac_label", "none")
    # The confidence of most BAC detections is close to 1, so the grid is finest there.
    search_grid = {
        "min_confidence": (
            *(0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85),
            *(0.9, 0.93, 0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995),
        )
    }

    def measure(self, inputs: MeasurementInput, options: AnalysisOptions) -> BacResult:
        spacing = inputs.mammogram.header.spacing
        if spacing is None:
            raise ValueError("BAC cannot be measured without a pixel spacing")
        mild, moderate = self.resolve_grade_thresholds(options)
        warnings: tuple[str, ...] = ()
        if is_spacing_too_coarse(spacing):
            warnings = (f"pixels over {MAX_GRADABLE_SPACING_MM} mm are too coarse to grade BAC",)
        return BacResult(
            burden=measure_burden(inputs, spacing, (mild, moderate)),
            bands=BacThresholds(mild=mild, moderate=moderate),
            warnings=warnings,
        )

    def rescale_result(
        self, result: BacResult, old_spacing: Spacing | None, new_spacing: Spacing | None
    ) -> BacResult | None:
        """The network's input had the wrong scale, so the grade is indeterminate until the task runs again."""
        if old_spacing is None or new_spacing is None:
            return None
        rescaled = {
            "area_mm2": round(result.burden.am * new_spacing.mm**2, 4),
            "length_mm": round(result.burden.length_mm * (new_spacing.mm / old_spacing.mm), 2),
            "grade": BacGrade.INDETERMINATE,
            # These cannot be rescaled without the pixels.
            "vessels": None,
            "longest_mm": None,
            "density_mm2": None,
        }
        warning = "BAC was segmented at another pixel spacing; run that task again to grade it"
        return result.model_copy(update={"burden": result.burden.model_copy(update=rescaled), "warnings": (warning,)})

    @property
    def reader_grade_concept(self) -> Code:
        return Code("reader-grade", PRIVATE_CODING_SCHEME, "Reader's grade of arterial calcification")

    def get_grade_thresholds(self, result: BacResult) -> tuple[float, ...] | None:
        return (result.bands.mild, result.bands.moderate) if result.bands else None

    def get_tracked_views(self, breast: BreastViews[BacResult]) -> list[tuple[BacView, float]]:
        """Return the full standard views by descending area, with synthesized views last."""
        views = [view for view in breast.views if is_full_standard_view(view.header)]
        views.sort(key=lambda view: (view.header.kind != "synthesized", *_rank_within_breast(view)), reverse=True)
        return [(view, view.result.burden.area_mm2) for view in views]

    def summarize(self, breasts: Sequence[BreastViews[BacResult]]) -> BacSummary:
        """Take the largest area of any view. Areas are never summed, since two views show the same artery."""
        largest_view, largest_view_by_side = self._find_largest_views(breasts)
        mlo_only = [
            BreastViews(breast.side, tuple(view for view in breast.views if view.header.view == "MLO"), breast.complete)
            for breast in breasts
        ]
        largest_mlo_view, _ = self._find_largest_views(mlo_only)
        mlo_area_mm2 = largest_mlo_view.result.burden.area_mm2 if largest_mlo_view else None
        return BacSummary(largest_view, largest_view_by_side, mlo_area_mm2)

    def _find_largest_views(
        self, breasts: Sequence[BreastViews[BacResult]]
    ) -> tuple[BacView | None, dict[str, BacView]]:
        """Return the view with the largest area in the study, and in each breast by side, where that is known."""
        by_side = {}
        for breast in breasts:
            # A partial view can show calcification, but cannot show its absence.
            views = [
                view
                for view in self.select_counted_views(breast.views)
                if view.result.burden.area_mm2 > 0 or (breast.complete and not view.header.partial_view)
            ]
            if views:
                by_side[breast.side] = max(views, key=_rank_within_breast)
        largest = max(by_side.values(), key=_rank_by_area, default=None)
        is_absent = largest is not None and largest.result.burden.area_mm2 == 0
        if is_absent and not all(breast.is_fully_examined for breast in breasts):
            return None, by_side
        return largest, by_side

    def get_image_row(self, result: BacResult) -> RowFields:
        burden, thresholds = result.burden, self.get_grade_thresholds(result)
        return {
            "bac_area_mm2": burden.area_mm2,
            "bac_grade": burden.grade,
            "bac_breast_percent": burden.breast_percent,
            "bac_length_mm": burden.length_mm,
            "bac_pm": burden.pm,
            "bac_am": burden.am,
            "bac_sim": burden.sim,
            "bac_tamx": burden.tamx,
            "bac_tsimx": burden.tsimx,
            "bac_vessels": burden.vessels,
            "bac_longest_mm": burden.longest_mm,
            "bac_density_mm2": burden.density_mm2,
            "bac_bands": format_thresholds(thresholds) if thresholds else None,
        }

    def get_study_row(self, summary: BacSummary, change: IntervalChange | None) -> RowFields:
        row: RowFields = {
            "bac_left_mm2": summary.get_breast_area("L"),
            "bac_right_mm2": summary.get_breast_area("R"),
            "bac_mlo_mm2": summary.mlo_area_mm2,
        }
        if view := summary.largest_view:
            row |= self.get_image_row(view.result)
            row["bac_view"] = format_view_name(view.header)
            row["bac_image"] = view.image
            row["bac_model"] = view.result.model
            row["bac_caveat"] = view.result.caveat
        if change:
            row["previous_study"] = change.previous_study
            row["previous_study_date"] = change.previous_date
            row["bac_change_mm2"] = change.amount
            row["bac_change_view"] = change.view
            if limit := summary.get_minimal_detectable_change(change):
                row["bac_least_change_mm2"] = limit
                row["bac_change_within_noise"] = int(abs(change.amount) < limit)
        return row

    def get_findings(self, result: BacResult) -> list[Finding]:
        burden = result.burden
        area = Measurement(AREA_CODE, burden.area_mm2, "mm2")
        length = Measurement(_LENGTH_CODE, burden.length_mm, "mm")
        grade = _GRADE_CODE, self.get_grade_code(burden.grade)
        return [Finding(self.title, (area, length), grade, present=burden.am > 0)]

    def get_study_finding(self, summary: BacSummary) -> Finding:
        breast_areas = tuple(
            Measurement(code, area, "mm2")
            for side, code in _BREAST_AREA_CODES.items()
            if (area := summary.get_breast_area(side)) is not None
        )
        if summary.largest_view is None:
            return Finding(self.title, breast_areas)
        burden = summary.largest_view.result.burden
        study_area = Measurement(_STUDY_AREA_CODE, burden.area_mm2, "mm2")
        return Finding(self.title, (study_area, *breast_areas), (_GRADE_CODE, self.get_grade_code(burden.grade)))

    def format_caption(self, result: BacResult) -> str:
        return f"Arterial calcification: {result.burden.area_mm2:.1f} mm2, {result.burden.grade}"

    def describe_study_value(self) -> str:
        mild, moderate = BAC_SCALE.thresholds
        return (
            "A breast's area is the largest on any of its standard views, and a study's is that of the breast with "
            f"the larger area. Unless images.csv gives other thresholds, mild is up to {mild:g} mm² and moderate up "
            f"to {moderate:g} mm²; these were set with another model's segmentations. Indeterminate means that the "
            "detection is too small, or the image unsuitable, to grade. A change within noise is below the minimal "
            "detectable change."
        )

    def describe_method(self, result: BacResult) -> str:
        area_rule = (
            "The BAC area of a breast was the largest segmented area on any of its standard views, and that of an "
            "examination was the larger of its two breasts' areas."
        )
        thresholds = self.get_grade_thresholds(result)
        if thresholds is None:
            return f"{area_rule} The grade thresholds were not recorded."
        mild, moderate = thresholds
        grades = (
            f"It was graded none (0 mm²), mild (up to {mild:g} mm²), moderate (up to {moderate:g} mm²) or severe, or "
            "indeterminate if the detection was too small or the image unsuitable to grade. BAC was considered "
            "present from mild upwards."
        )
        if thresholds != BAC_SCALE.thresholds:
            return f"{area_rule} {grades}"
        source = "The thresholds are those of Dapamede et al., who used MLO views and another segmentation model."
        return f"{area_rule} {grades} {source}"

    def get_references(self, result: BacResult) -> tuple[str, ...]:
        return (_THRESHOLD_REFERENCE,) if self.get_grade_thresholds(result) == BAC_SCALE.thresholds else ()

    def compute_evaluation_fields(
        self,
        predicted: MeasurementInput,
        result: BacResult | None,
        reference: MeasurementInput,
        options: AnalysisOptions,
    ) -> dict[str, Any]:
        if result is None or reference.mammogram.header.spacing is None:
            return {
                "measured": compute_bac_scores(predicted.mask, predicted.probability, predicted.mammogram),
                "true": compute_bac_scores(reference.mask, reference.probability, reference.mammogram),
            }
        predicted_burden, reference_burden = result.burden, self.measure(reference, options).burden
        # A stored result may have been graded with other thresholds, so both areas are graded again.
        thresholds = self.resolve_grade_thresholds(options)
        grade = str(predicted_burden.grade)
        if grade != BacGrade.INDETERMINATE:
            grade = BAC_SCALE.classify(predicted_burden.area_mm2, thresholds)
        names = (*BAC_SCORE_NAMES, "area_mm2")
        return {
            "measured": {name: getattr(predicted_burden, name) for name in names},
            "true": {name: getattr(reference_burden, name) for name in names},
            "grade": grade,
            "true_grade": BAC_SCALE.classify(reference_burden.area_mm2, thresholds),
        }


def _rank_by_area(view: BacView) -> tuple[float, bool]:
    """Of two equal areas, an indeterminate one ranks higher, so that a grade of none cannot hide it."""
    return view.result.burden.area_mm2, view.result.burden.grade == BacGrade.INDETERMINATE


def _rank_within_breast(view: BacView) -> tuple[float, bool, bool, str]:
    """Ties go to an MLO view, and then by path, so that the order of the images does not matter."""
    return *_rank_by_area(view), view.header.view == "MLO", view.image
