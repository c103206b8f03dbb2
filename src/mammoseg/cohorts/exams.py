"""An exam: a study as it counts in a cohort, with readers' values where they exist and the models' elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from mammoseg.images.manufacturers import normalize_manufacturer
from mammoseg.results.annotations import ReadStore
from mammoseg.results.read_schema import Grading
from mammoseg.results.record import Record, Status
from mammoseg.studies.completeness import find_missing_views
from mammoseg.studies.dates import is_plausible_date
from mammoseg.studies.reviewed import ReviewedStudy, load_reviewed_study
from mammoseg.studies.study import Study
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

# The values of the columns `<task>_source`.
MODEL = "model"
READER_MASK = "reader's outline"
READER_GRADE = "reader's grade"
SOURCES = (MODEL, READER_MASK, READER_GRADE, f"{READER_MASK} and {READER_GRADE}")

_HEADER_FIELDS = ("accession", "age", "sex", "institution", "manufacturer", "device", "kind")


class FindingStatus(StrEnum):
    """What is known about one finding in one exam."""

    PRESENT = "present"
    ABSENT = "absent"
    INDETERMINATE = "indeterminate"
    INCOMPLETE = "a standard view was not measured"
    NOT_MEASURED = "not measured"

    @property
    def is_known(self) -> bool:
        """Whether the exam enters the denominator of a prevalence."""
        return self in (FindingStatus.PRESENT, FindingStatus.ABSENT)


@dataclass(frozen=True)
class Exam:
    """A study with its readers' work.

    Attributes:
        study: The study, measured from readers' masks where they exist.
        automatic: The study as the models measured it.
        review: The readers' work, if there is any.
        site: The site of its results directory.
    """

    study: Study
    automatic: Study
    review: ReviewedStudy | None = None
    site: str = ""

    @classmethod
    def from_study(cls, automatic: Study, reads: ReadStore | None, site: str = "") -> Self:
        """Load the readers' work on a study.

        Args:
            automatic: The study as the models measured it.
            reads: The stored reads, or None if there are none.
            site: The site of its results directory.
        """
        review = load_reviewed_study(automatic, reads) if reads is not None else None
        return cls(review.study if review and review.images else automatic, automatic, review, site)

    def replace_study(self, study: Study) -> Self:
        """Return this exam with `study`, which has other interval changes, in place of its own."""
        return replace(self, study=study)

    @cached_property
    def exam_date(self) -> date | None:
        """The study date, or None if it is missing or a placeholder."""
        return date.fromisoformat(self.study.date) if is_plausible_date(self.study.date) else None

    @property
    def ineligibility_reason(self) -> str:
        """Why this cannot be an index exam, or blank if it can."""
        records = self.study.records
        if not records:
            return "no mammogram was analysed"
        return "no standard view" if all(record.header.special_view for record in records) else ""

    def get_gradings(self, task: AnyTask) -> Sequence[Grading]:
        """Return the readers' grades for `task`. The first one counts."""
        return self.review.get_gradings(task.name) if self.review else ()

    def get_reader_grade(self, task: AnyTask) -> str:
        """Return the label of the reader's grade for `task`, or blank.

        A negative grade is not used if a standard view could not be displayed to the reader.
        """
        gradings = self.get_gradings(task)
        if not gradings or task.grade_scale is None or (index := gradings[0].grade) is None:
            return ""
        is_negative = not task.is_covariate and index < task.grade_scale.positive_index
        if is_negative and not self._are_all_views_displayable(task):
            return ""
        return task.grade_scale.labels[index]

    def has_reader_mask(self, task: AnyTask) -> bool:
        """Return whether a reader checked or corrected a mask of `task`."""
        return self.review is not None and task.name in self.review.tasks

    def get_source(self, task: AnyTask) -> str:
        """Return one of `SOURCES` for the values of `task`, or blank if it was not measured."""
        sources = []
        if self.has_reader_mask(task):
            sources.append(READER_MASK)
        if self.get_reader_grade(task):
            sources.append(READER_GRADE)
        if sources:
            return " and ".join(sources)
        return MODEL if self._is_measured(task) else ""

    def get_finding_status(self, task: AnyTask) -> FindingStatus:
        """Return the status of the finding of `task`.

        An incomplete exam is incomplete even if it shows the finding: counting only those would inflate prevalence.
        """
        if self.get_reader_grade(task):
            is_complete = self._are_all_views_displayable(task)
        elif self._is_measured(task):
            is_complete = all(breast.is_fully_examined for breast in self.study.breasts[task.name])
        else:
            return FindingStatus.NOT_MEASURED
        if not is_complete:
            return FindingStatus.INCOMPLETE
        is_present = self.fields[f"{task.name}_present"]
        if is_present is None:
            return FindingStatus.INDETERMINATE
        return FindingStatus.PRESENT if is_present else FindingStatus.ABSENT

    @cached_property
    def fields(self) -> RowFields:
        """The exam's description and measurements by column name, without any change since another exam."""
        study = self.study
        fields = {name: self._get_header_value(name) for name in _HEADER_FIELDS}
        fields |= {
            "site": self.site,
            "study": study.study,
            "study_date": study.date,
            "study_key": study.key,
            "vendor": normalize_manufacturer(fields["manufacturer"] or ""),
            "implant": self._has_implant(),
            "compressed_thickness_mm": self._compute_mean_thickness_mm(),
            "complete": study.complete,
            "unilateral": self.automatic.is_unilateral,
            "warnings": "; ".join(study.warnings),
            "reviewed_by": self.review.reviewed_by if self.review else None,
        }
        readers = []
        for task in TASKS.values():
            fields |= self._build_task_fields(task)
            readers += [grading.reader for grading in self.get_gradings(task)[:1]]
        fields["reader"] = "; ".join(dict.fromkeys(readers))
        return fields

    def _build_task_fields(self, task: AnyTask) -> RowFields:
        automatic_fields = _get_study_fields(self.automatic, task)
        fields = dict(automatic_fields)
        if self.has_reader_mask(task):
            fields = _get_study_fields(self.study, task)
            for name in f"{task.name}_model", f"{task.name}_caveat":  # a reader's mask starts from the model's
                fields[name] = fields.get(name) or automatic_fields.get(name)
        for name in filter(None, (task.value_column, task.grade_column)):
            fields[f"automatic_{name}"] = automatic_fields.get(name)
        if grade := self.get_reader_grade(task):
            fields[task.grade_column] = grade
        fields[f"{task.name}_present"] = task.is_positive(fields)
        fields[f"{task.name}_source"] = self.get_source(task)
        return fields

    def _is_measured(self, task: AnyTask) -> bool:
        return any(breast.views for breast in self.study.breasts.get(task.name, ()))

    def _are_all_views_displayable(self, task: AnyTask) -> bool:
        """A view that the task could not measure, as without a pixel spacing, can still be graded by a reader."""
        missing_views = find_missing_views(self.study.all_records, [task])[task.name]
        return all(record.status == Status.OK and not record.header.partial_view for record in missing_views)

    def _get_header_value(self, name: str) -> Any:
        values = (getattr(record.header, name) for record in self._records_by_relevance)
        return next((value for value in values if value not in (None, "")), None)

    @cached_property
    def _records_by_relevance(self) -> list[Record]:
        """Analysed, standard, conventional views first."""

        def get_rank(record: Record) -> tuple[bool, bool, bool]:
            return record.status != Status.OK, record.header.special_view, record.header.kind == "synthesized"

        return sorted(self.study.all_records, key=get_rank)

    def _has_implant(self) -> bool | None:
        flags = [record.header.implant for record in self.study.all_records if record.header.implant is not None]
        return any(flags) if flags else None

    def _compute_mean_thickness_mm(self) -> float | None:
        headers = [record.header for record in self.study.records if not record.header.special_view]
        thicknesses = [header.compressed_thickness_mm for header in headers if header.compressed_thickness_mm]
        return round(fmean(thicknesses), 1) if thicknesses else None


def _get_study_fields(study: Study, task: AnyTask) -> RowFields:
    return task.get_study_row(study.summaries[task.name], None) if task.name in study.summaries else {}
