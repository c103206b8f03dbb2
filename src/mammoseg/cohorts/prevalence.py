"""The prevalence and size of a finding at the index exams, overall and by stratum."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from mammoseg.cohorts.exams import Exam, FindingStatus
from mammoseg.cohorts.patients import Patient
from mammoseg.images.manufacturers import OTHER_MANUFACTURER
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.metrics.proportion import estimate_proportion_from_counts
from mammoseg.tasks.columns import ReportColumn, RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

UNKNOWN_LEVEL = "not stated"
SEX_LABELS = {"F": "female", "M": "male", "O": "other"}
PREVALENCE_COLUMNS = ("task", "factor", "level", "present", "known", "unknown", "prevalence", "low", "high")
_OTHER_LEVEL = "other"
_MAX_LEVELS = 80  # per factor; some levels are free text from headers


@dataclass
class Stratum:
    """Counts for a subset of the included patients. `values` are the measurements of those with the finding."""

    status_counts: Counter[FindingStatus] = field(default_factory=Counter)
    grade_counts: Counter[str] = field(default_factory=Counter)
    values: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def present_count(self) -> int:
        return self.status_counts[FindingStatus.PRESENT]

    @property
    def known_count(self) -> int:
        return self.present_count + self.status_counts[FindingStatus.ABSENT]

    @property
    def unknown_count(self) -> int:
        return self.status_counts.total() - self.known_count

    def estimate_prevalence(self) -> Estimate:
        """Return the prevalence. Each patient counts once, so its interval is the exact binomial one."""
        return estimate_proportion_from_counts(self.present_count, self.known_count)

    def compute_quartiles(self) -> list[float]:
        """Return the lower quartile, the median and the upper quartile of `values`, or nothing without any."""
        return np.percentile(self.values, [25, 50, 75]).tolist() if self.values else []


class PrevalenceTable:
    """The strata of one task. Every included patient is in `overall`, and in one level of each factor.

    Args:
        task: The task.
    """

    def __init__(self, task: AnyTask) -> None:
        self.task = task
        self.value_column = get_report_column(task, task.value_column)
        grade_column = get_report_column(task, task.grade_column)
        self.grades = grade_column.categories if grade_column else ()
        self.overall = Stratum()
        self._strata_by_factor: dict[str, dict[str, Stratum]] = defaultdict(lambda: defaultdict(Stratum))

    def add_exam(self, exam: Exam, levels: Mapping[str, str]) -> None:
        """Count an index exam.

        Args:
            exam: The index exam.
            levels: Its level of each factor, from `get_stratum_levels`.
        """
        strata = [self.overall]
        for factor, level in levels.items():
            strata_by_level = self._strata_by_factor[factor]
            is_over_limit = level not in strata_by_level and len(strata_by_level) >= _MAX_LEVELS
            strata.append(strata_by_level[_OTHER_LEVEL if is_over_limit else level])
        status = exam.get_finding_status(self.task)
        grade = exam.fields.get(self.task.grade_column)
        is_graded = self.task.is_covariate or status.is_known or status == FindingStatus.INDETERMINATE
        value = exam.fields.get(self.task.value_column)
        for stratum in strata:
            stratum.status_counts[status] += 1
            if grade and is_graded:
                stratum.grade_counts[str(grade)] += 1
            # A reader may grade a finding that the model did not segment, and which therefore has no size.
            if status == FindingStatus.PRESENT and isinstance(value, int | float) and value > 0:
                stratum.values.append(value)

    def get_strata(self) -> dict[str, dict[str, Stratum]]:
        """Return the strata by factor and level, in display order. A factor that no exam states is omitted."""

        def get_sort_key(level: str) -> tuple[bool, bool, bool, str]:
            return level == UNKNOWN_LEVEL, level == _OTHER_LEVEL, not level.startswith("under"), level

        return {
            factor: {level: strata[level] for level in sorted(strata, key=get_sort_key)}
            for factor, strata in self._strata_by_factor.items()
            if set(strata) != {UNKNOWN_LEVEL}
        }

    def iter_rows(self) -> Iterator[RowFields]:
        """Yield the rows of prevalence.csv."""
        for factor, strata in ({"All": {"all": self.overall}} | self.get_strata()).items():
            for level, stratum in strata.items():
                estimate = stratum.estimate_prevalence()
                yield {
                    "task": self.task.name,
                    "factor": factor,
                    "level": level,
                    "present": stratum.present_count,
                    "known": stratum.known_count,
                    "unknown": stratum.unknown_count,
                    "prevalence": estimate.value,
                    "low": estimate.low,
                    "high": estimate.high,
                }


def get_report_column(task: AnyTask, name: str) -> ReportColumn | None:
    """Return the title and format of a study column.

    Args:
        task: The column's task.
        name: The column's name.
    """
    return next((column for column in task.study_report_columns if column.column == name), None)


def get_stratum_levels(patient: Patient, exam: Exam, *, has_site_column: bool) -> dict[str, str]:
    """Return the patient's level of each factor. The grade of every covariate task is a factor.

    Args:
        patient: An included patient.
        exam: The patient's index exam.
        has_site_column: Include the site as a factor.
    """
    levels = {"Age": get_age_group(exam.fields["age"]), "Sex": SEX_LABELS.get(patient.sex)}
    for task in TASKS.values():
        if task.is_covariate and task.grade_column:
            levels[task.title] = str(exam.fields.get(task.grade_column) or "")
    if has_site_column:
        levels["Site"] = exam.site
    levels["Vendor"] = get_vendor_label(exam)
    levels["Year"] = str(exam.exam_date.year) if exam.exam_date else None
    levels["Kind of image"] = str(exam.fields["kind"] or "")
    return {factor: level or UNKNOWN_LEVEL for factor, level in levels.items()}


def get_age_group(age: object) -> str:
    """Return the label of the decade that contains `age`, which is in years or None."""
    if not isinstance(age, int):
        return UNKNOWN_LEVEL
    if age < 40:
        return "under 40"
    if age >= 80:
        return "80 or over"
    decade_start = age - age % 10
    return f"{decade_start} to {decade_start + 9}"


def get_vendor_label(exam: Exam) -> str:
    """Return the usual name of the vendor of `exam`, or else the header's text."""
    vendor = exam.fields["vendor"]
    return str(exam.fields["manufacturer"] if vendor == OTHER_MANUFACTURER else vendor)
