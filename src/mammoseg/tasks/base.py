"""The task interface. Analysis, studies, tables, the report, DICOM output and evaluation use only this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict

from mammoseg.core.schema import Schema
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Header, Mammogram, Spacing
from mammoseg.inference.model_card import (
    DEFAULT_OUTPUTS,
    MinimalDetectableChange,
    ModelCard,
    OutputKind,
    PostprocessingConfig,
)
from mammoseg.tasks.columns import Column, ReportColumn, RowFields
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.findings import PRIVATE_CODING_SCHEME, Code, Finding
from mammoseg.tasks.grade_scale import GradeScale
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.views import BreastViews, IntervalChange, MeasuredView, is_standard_view_counted

RgbColor = tuple[int, int, int]

_MAX_CODE_LENGTH = 16  # of a DICOM Code Value


class TaskResult(Schema):
    """One task's stored result for one image. A task adds its measurements, and analysis fills in these fields.

    Attributes:
        model: The model id.
        caveat: The caveat in the model's card.
        least_change: The minimal detectable change in the model's card.
        warnings: Warnings about this measurement.
        mask: The mask's PNG file, relative to the results directory.
        mask_digest: The digest of that file as it was written, by which a user's edit is detected.
        outline: The model's mask.
        probabilities: The cached probability map, from which the image can be measured again.
        probability_png: The exported probability map on the source grid, if one was requested.
    """

    model: str = ""
    caveat: str = ""
    least_change: MinimalDetectableChange | None = None
    warnings: tuple[str, ...] = ()
    mask: str = ""
    mask_digest: str = ""
    outline: EncodedMask | None = None
    probabilities: str = ""
    probability_png: str = ""


class UnregisteredTaskResult(TaskResult):
    """The stored result of a task that is not in the registry. All its fields are preserved."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class MeasurementInput:
    """Everything that a task measures from.

    Attributes:
        mammogram: The image after quality control.
        breast: The breast region in that image.
        mask: The mask on the source grid. It is empty if the model has no probability map.
        probability: The probability map on the source grid, zero in rejected regions.
        postprocessing: The post-processing parameters that produced the mask.
        calibrated_confidence: Each region's calibrated confidence on the source grid, if the model has a calibration.
        class_probabilities: The model's class probabilities, by output name.
    """

    mammogram: Mammogram
    breast: BreastRegion
    mask: Mask
    probability: FloatArray
    postprocessing: PostprocessingConfig = field(default_factory=PostprocessingConfig)
    calibrated_confidence: FloatArray | None = None
    class_probabilities: Mapping[str, FloatArray] = field(default_factory=dict)


class Task[R: TaskResult, S](ABC):
    """A measurement that is made on each image and summarized for each study.

    `R` is the type of the task's result for an image, and `S` the type of its summary of a study.

    Attributes:
        name: The identifier in options, model cards, file names and column names.
        label: A short name for messages and buttons.
        title: The full name.
        result_type: The class `R`.
        code: The DICOM code of what is measured.
        color: The color of its contours.
        outputs: The outputs that its model must have, by name.
        needs_spacing: Whether it can be measured only with a pixel spacing.
        is_covariate: Whether it describes the breast and is no finding. Its grade is then a stratum of a cohort.
        grade_scale: The scale of `grade_column`, or None if the task has no grade.
        value_column: The image and study column with the main measurement.
        grade_column: The image and study column with the grade, or blank.
        positive_label: What `is_positive` means, in words.
        image_columns: Its columns of images.csv, besides `<name>_model` and the mask files.
        study_columns: Its columns of studies.csv.
        finding_table: The file name of its table with a row for each finding, or blank.
        finding_columns: The columns of that table.
        image_report_columns: The image columns that the report displays.
        study_report_columns: The study columns that the report displays.
        change_unit: The unit of `get_tracked_views`, as it appears in a column name.
        label_column: The manifest column with the reference label, for training and evaluation.
        negative_label: The manifest column and value that declare an image without a mask negative.
        search_grid: The post-processing parameters that `adapt` may fit, each with its candidate values.
    """

    name: str
    label: str
    title: str
    result_type: type[R]
    code: Code
    color: RgbColor = (255, 255, 255)
    outputs: Mapping[str, OutputKind] = DEFAULT_OUTPUTS
    needs_spacing: bool = False
    is_covariate: bool = False

    grade_scale: GradeScale | None = None
    value_column: str = ""
    grade_column: str = ""
    positive_label: str = "present"

    image_columns: tuple[Column, ...]
    study_columns: tuple[Column, ...]
    finding_table: str = ""
    finding_columns: tuple[Column, ...] = ()
    image_report_columns: tuple[ReportColumn, ...] = ()
    study_report_columns: tuple[ReportColumn, ...] = ()
    change_unit: str = ""

    label_column: str = "mask"
    negative_label: tuple[str, str] = ("", "")
    search_grid: Mapping[str, tuple[float, ...]] = {}

    @property
    def has_mask(self) -> bool:
        """Whether the task segments the image."""
        return OutputKind.PROBABILITY_MAP in self.outputs.values()

    @property
    def image_column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.image_columns)

    @property
    def study_column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.study_columns)

    @property
    def finding_column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.finding_columns)

    @property
    def shareable(self) -> tuple[str, ...]:
        """The names of the columns that a de-identified export may contain."""
        columns = (*self.image_columns, *self.study_columns, *self.finding_columns)
        return tuple(dict.fromkeys(column.name for column in columns if column.shareable))

    # From model outputs to a result.

    def get_postprocessing(self, card: ModelCard, options: AnalysisOptions) -> PostprocessingConfig:
        """Return the post-processing parameters of `card`, with the confidence threshold of `options` if it has one."""
        if self.name not in options.min_confidence:
            return card.decision
        return card.decision.model_copy(update={"min_confidence": options.min_confidence[self.name]})

    def postprocess_mask(self, mask: Mask) -> Mask:
        """Apply the task's last change to a thresholded mask, possibly in place."""
        return mask

    @abstractmethod
    def measure(self, inputs: MeasurementInput, options: AnalysisOptions) -> R:
        """Return the result for one image.

        Args:
            inputs: The image with the model's outputs, or with a reader's mask.
            options: The grade thresholds.
        """

    def rescale_result(self, result: R, old_spacing: Spacing | None, new_spacing: Spacing | None) -> R | None:
        """Return a stored result after its image's pixel spacing was corrected, or None if it is no longer valid."""
        return result

    def format_options(self, options: AnalysisOptions) -> str:
        """Return the part of `options` on which this task's result depends, as text to hash."""
        return f"{self.resolve_grade_thresholds(options)} {options.min_confidence.get(self.name)}"

    # Grades.

    def resolve_grade_thresholds(self, options: AnalysisOptions) -> tuple[float, ...]:
        """Return the grade thresholds in `options`, or else the scale's defaults. Empty without a grade scale."""
        defaults = self.grade_scale.thresholds if self.grade_scale else ()
        return options.grade_thresholds.get(self.name, defaults)

    def get_grade_thresholds(self, result: R) -> tuple[float, ...] | None:
        """Return the thresholds that `result` was graded with, or None if it has none."""
        return None

    def get_graded_value(self, result: R) -> tuple[int | None, float | None]:
        """Return the index of an image's grade and its main measurement. Each is None if it is unknown."""
        row = self.get_image_row(result)
        value = row.get(self.value_column)
        index = self.grade_scale.get_index(row.get(self.grade_column)) if self.grade_scale else None
        return index, float(value) if isinstance(value, int | float) else None

    def get_grade_code(self, label: str) -> Code:
        """Return the DICOM code of the grade `label`."""
        return Code(f"{self.name}-{label}"[:_MAX_CODE_LENGTH], PRIVATE_CODING_SCHEME, label.capitalize())

    @property
    def reader_grade_concept(self) -> Code:
        """The DICOM concept name of a reader's grade."""
        value = f"reader-{self.name}"[:_MAX_CODE_LENGTH]
        return Code(value, PRIVATE_CODING_SCHEME, f"Reader's grade of {self.title.lower()}")

    def is_positive(self, row: RowFields) -> bool | None:
        """Return whether the image or study with these fields is positive, or None if that is unknown."""
        if self.grade_scale is None:
            value = row.get(self.value_column)
            return None if value is None else bool(value)
        index = self.grade_scale.get_index(row.get(self.grade_column))
        return None if index is None else index >= self.grade_scale.positive_index

    # From results to a study.

    def is_view_counted(self, header: Header, measured_headers: Sequence[Header]) -> bool:
        """Return whether the study's value would depend on a view.

        Args:
            header: The view in question.
            measured_headers: The views of the same breast that have a result.
        """
        return is_standard_view_counted(header, measured_headers)

    def select_counted_views(self, views: Sequence[MeasuredView[R]]) -> list[MeasuredView[R]]:
        """Return those of one breast's `views` on which the study's value depends."""
        headers = [view.header for view in views]
        return [view for view in views if self.is_view_counted(view.header, headers)]

    @abstractmethod
    def summarize(self, breasts: Sequence[BreastViews[R]]) -> S:
        """Return the summary of a study. It must not be negative if one of `breasts` was not fully examined."""

    def get_tracked_views(self, breast: BreastViews[R]) -> list[tuple[MeasuredView[R], float]]:
        """Return the views whose value is compared between studies, each with that value, in order of preference."""
        return []

    # From results to outputs.

    @abstractmethod
    def get_image_row(self, result: R) -> RowFields:
        """Return the fields of `image_columns` for `result`."""

    @abstractmethod
    def get_study_row(self, summary: S, change: IntervalChange | None) -> RowFields:
        """Return the fields of `study_columns` for `summary`, and for the `change` since an earlier study."""

    def get_finding_rows(self, summary: S, image: str, result: R) -> list[RowFields]:
        """Return the rows of `finding_table` for the `result` of one `image`, in a study with this `summary`."""
        return []

    def get_findings(self, result: R) -> list[Finding]:
        """Return the coded findings of an image."""
        return []

    def get_study_finding(self, summary: S) -> Finding:
        """Return the coded summary of a study."""
        return Finding(self.title)

    def format_caption(self, result: R) -> str:
        """Return one line of ASCII text to draw under an overlay."""
        return self.title

    def describe_study_value(self) -> str:
        """Return the report's explanation of the study's value."""
        return ""

    def describe_method(self, result: R) -> str:
        """Return a methods sentence on the settings of `result`. It must not depend on the image."""
        return ""

    def get_references(self, result: R) -> tuple[str, ...]:
        """Return the literature references for `describe_method`."""
        return ()

    # Evaluation.

    def compute_case_score(self, results: Sequence[R]) -> float | None:
        """Return the score that ranks a set of images on an ROC curve, or None to rank by `value_column`."""
        return None

    def compute_evaluation_fields(
        self, predicted: MeasurementInput, result: R | None, reference: MeasurementInput, options: AnalysisOptions
    ) -> dict[str, Any]:
        """Return the task's fields of an image's evaluation scores, besides the overlap metrics.

        Args:
            predicted: The predicted mask.
            result: Its measurement, or None if the image lacks a required pixel spacing.
            reference: The reference mask.
            options: The grade thresholds.
        """
        return {}
