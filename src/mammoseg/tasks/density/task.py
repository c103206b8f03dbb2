"""The breast density task. Its model gives the probabilities of the BI-RADS categories A to D."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import FloatArray
from mammoseg.images.mammogram import Header
from mammoseg.inference.model_card import OutputKind
from mammoseg.tasks.base import MeasurementInput, Task, TaskResult
from mammoseg.tasks.columns import Column, ReportColumn, RowFields
from mammoseg.tasks.findings import PRIVATE_CODING_SCHEME, Code, Finding, Measurement
from mammoseg.tasks.grade_scale import GradeScale, format_thresholds
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.views import BreastViews, IntervalChange

DENSITY_SCALE = GradeScale(
    name="density",
    labels=("A", "B", "C", "D"),
    thresholds=(1.5, 2.5, 3.5),
    criteria=(
        "The breasts are almost entirely fatty.",
        "There are scattered areas of fibroglandular density.",
        "The breasts are heterogeneously dense, which may obscure small masses.",
        "The breasts are extremely dense, which lowers the sensitivity of mammography.",
    ),
    synonyms=(
        ("i", "fatty", "almost entirely fat", "almost entirely fatty"),
        ("ii", "scattered", "scattered fibroglandular", "scattered fibroglandular densities"),
        ("iii", "heterogeneous", "heterogeneously dense"),
        ("iv", "extreme", "extremely dense"),
    ),
    positive_index=2,
    first_number=1,
)

_OUTPUT_NAME = "density"
_SCORE_CODE = Code("density-score", PRIVATE_CODING_SCHEME, "Breast density score, from 1 (A) to 4 (D)")
_CATEGORY_CODES = {  # DICOM CID 6000, Overall Breast Composition
    "A": Code("129716005", "SCT", "Almost entirely fat"),
    "B": Code("129717001", "SCT", "Scattered fibroglandular densities"),
    "C": Code("129718006", "SCT", "Heterogeneously dense"),
    "D": Code("129719003", "SCT", "Extremely dense"),
}
_CATEGORY_COLUMN = Column(
    "density_category",
    "Predicted BI-RADS density category, from density_score and the density thresholds",
    "category",
    categories=DENSITY_SCALE.labels,
    shareable=True,
)
_THRESHOLDS_COLUMN = Column("density_thresholds", "The largest scores of categories A, B and C", shareable=True)
_REPORT_COLUMNS = (
    ReportColumn("density_score", "Density score", digits=2),
    ReportColumn("density_category", "Density category", categories=DENSITY_SCALE.labels),
)


class DensityResult(TaskResult):
    """The density of one image.

    Attributes:
        score: The expected category, from 1 (A) to 4 (D). None if no plausible breast was detected.
        category: The category of `score` under `thresholds`, or None without a score.
        probabilities_by_category: The model's probability of each category. Empty without a score.
        thresholds: The largest scores of A, B and C.
    """

    score: float | None
    category: str | None
    probabilities_by_category: dict[str, float] = {}
    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class DensitySummary:
    """The density of a study. Each field is None if it is unknown."""

    score: float | None = None
    category: str | None = None
    thresholds: tuple[float, ...] | None = None


def compute_density_score(probabilities: FloatArray) -> float:
    """Return the expected category, from 1 to 4, given the `probabilities` of A, B, C and D."""
    category_count = len(DENSITY_SCALE.labels)
    if probabilities.shape != (category_count,):
        raise MammosegError(f"a density model must give {category_count} class scores, got {probabilities.size}")
    return round(float(probabilities @ np.arange(1, category_count + 1)), 3)


class DensityTask(Task[DensityResult, DensitySummary]):
    """Classifies the composition of the breast."""

    name = "density"
    label = "Density"
    title = "Breast density"
    result_type = DensityResult
    code = Code("129715009", "SCT", "Breast composition")
    outputs = {_OUTPUT_NAME: OutputKind.CLASS_PROBABILITIES}
    is_covariate = True

    grade_scale = DENSITY_SCALE
    value_column = "density_score"
    grade_column = "density_category"
    positive_label = "dense (C or D)"

    image_columns = (
        _CATEGORY_COLUMN,
        Column("density_score", "Expected density category, from 1 (A) to 4 (D)", "float", shareable=True),
        _THRESHOLDS_COLUMN,
    )
    study_columns = (
        _CATEGORY_COLUMN,
        Column("density_score", "Mean density score of the standard views, from 1 to 4", "float", shareable=True),
        _THRESHOLDS_COLUMN,
    )
    image_report_columns = _REPORT_COLUMNS
    study_report_columns = _REPORT_COLUMNS

    label_column = "density"

    def measure(self, inputs: MeasurementInput, options: AnalysisOptions) -> DensityResult:
        thresholds = self.resolve_grade_thresholds(options)
        if inputs.breast.is_too_small:
            return DensityResult(score=None, category=None, thresholds=thresholds)
        probabilities = inputs.class_probabilities[_OUTPUT_NAME]
        score = compute_density_score(probabilities)
        rounded = (round(probability, 4) for probability in probabilities.tolist())
        return DensityResult(
            score=score,
            category=DENSITY_SCALE.classify(score, thresholds),
            probabilities_by_category=dict(zip(DENSITY_SCALE.labels, rounded, strict=True)),
            thresholds=thresholds,
        )

    def get_grade_thresholds(self, result: DensityResult) -> tuple[float, ...]:
        return result.thresholds

    def get_grade_code(self, label: str) -> Code:
        return _CATEGORY_CODES[label]

    def is_view_counted(self, header: Header, measured_headers: Sequence[Header]) -> bool:
        """A partial view does not count, since fibroglandular tissue is unevenly distributed."""
        return not header.partial_view and super().is_view_counted(header, measured_headers)

    def summarize(self, breasts: Sequence[BreastViews[DensityResult]]) -> DensitySummary:
        """Return the mean over the counted views. It is unknown if any of them is missing or has no score."""
        results = [view.result for breast in breasts for view in self.select_counted_views(breast.views)]
        scores = [result.score for result in results if result.score is not None]
        if not scores or len(scores) < len(results) or not all(breast.complete for breast in breasts):
            return DensitySummary()
        score = round(fmean(scores), 3)
        if len({result.thresholds for result in results}) > 1:
            return DensitySummary(score)
        thresholds = results[0].thresholds
        return DensitySummary(score, DENSITY_SCALE.classify(score, thresholds), thresholds)

    def get_image_row(self, result: DensityResult) -> RowFields:
        return self.get_study_row(DensitySummary(result.score, result.category, result.thresholds), None)

    def get_study_row(self, summary: DensitySummary, change: IntervalChange | None) -> RowFields:
        return {
            "density_category": summary.category,
            "density_score": summary.score,
            "density_thresholds": format_thresholds(summary.thresholds) if summary.thresholds else None,
        }

    def get_findings(self, result: DensityResult) -> list[Finding]:
        if result.score is None:
            return []
        return [self.get_study_finding(DensitySummary(result.score, result.category))]

    def get_study_finding(self, summary: DensitySummary) -> Finding:
        if summary.score is None:
            return Finding(self.title)
        category = (self.code, self.get_grade_code(summary.category)) if summary.category else None
        return Finding(self.title, (Measurement(_SCORE_CODE, summary.score, "score"),), category)

    def format_caption(self, result: DensityResult) -> str:
        if result.score is None:
            return f"{self.title}: not measured"
        return f"{self.title}: {result.category} (score {result.score:.2f})"

    def describe_study_value(self) -> str:
        return (
            "The density score runs from 1 (A, almost entirely fatty) to 4 (D, extremely dense). A study's score is "
            "the mean over its standard views, and is blank if one of them was not measured. The BI-RADS category "
            "follows from the score and the thresholds in images.csv."
        )

    def describe_method(self, result: DensityResult) -> str:
        bounds = zip(DENSITY_SCALE.bounded_labels, result.thresholds, strict=True)
        categories = ", ".join(f"{label} (up to {threshold:g})" for label, threshold in bounds)
        return (
            "The density score of an image was the expected BI-RADS category under the model's class probabilities, "
            "from 1 (A) to 4 (D), and that of an examination was the mean over its standard views. "
            f"Scores were classified as {categories} or D."
        )
