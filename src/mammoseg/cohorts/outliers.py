"""Outlier lists: the exams and devices whose measurements are most likely to be wrong."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import NormalDist

from mammoseg.cohorts.exams import Exam, FindingStatus
from mammoseg.cohorts.patients import Patient
from mammoseg.cohorts.prevalence import get_age_group, get_report_column, get_vendor_label
from mammoseg.results.record import Record
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import AnyTask
from mammoseg.tasks.views import BreastViews

MIN_VIEW_RATIO = 4  # two views of one breast disagree if one value is more than this many times the other
_MIN_DEVICE_RATE_RATIO = 1.5  # in a large cohort, even a negligible difference is statistically significant
_FAMILYWISE_ERROR_RATE = 0.05
_EXAMPLES_PER_DEVICE = 3


@dataclass(frozen=True, order=True)
class Outlier:
    """A study in an outlier list. A higher `score` ranks first."""

    score: float
    study_key: str
    patient_id: str
    study_date: str
    description: str
    record: Record = field(compare=False)  # one of its images, which locates its results directory


@dataclass
class TopOutliers:
    """The `max_length` outliers with the highest scores, and the number of all that were added."""

    max_length: int = 10
    total_count: int = 0
    _heap: list[Outlier] = field(default_factory=list)

    def add(self, score: float, study: Study, description: str) -> None:
        """Add a study, which displaces the one with the lowest score once the list is full.

        Args:
            score: Its rank.
            study: The study.
            description: The text beside its link.
        """
        self.total_count += 1
        record = (study.records or study.all_records)[0]
        outlier = Outlier(score, study.key, study.patient, study.date, description, record)
        if len(self._heap) < self.max_length:
            heapq.heappush(self._heap, outlier)
        else:
            heapq.heappushpop(self._heap, outlier)

    def __iter__(self) -> Iterator[Outlier]:
        return iter(sorted(self._heap, reverse=True))


@dataclass(frozen=True)
class DeviceOutlier:
    """A device whose rate of the finding differs from that of the others."""

    name: str
    patient_count: int  # in the age groups that other devices have too
    present_count: int
    expected_count: float  # at the other devices' rates in those age groups
    examples: TopOutliers


class OutlierDetector:
    """Collects the outlier lists of one task.

    Args:
        task: The task.
    """

    def __init__(self, task: AnyTask) -> None:
        self.task = task
        self.largest_values = TopOutliers()
        self.view_disagreements = TopOutliers()
        self.fastest_changes = TopOutliers()
        self.grade_conflicts = TopOutliers()
        self.view_pair_count = 0
        self._value_column = get_report_column(task, task.value_column)
        # By device, and then by age group.
        self._patient_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._present_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._device_examples: dict[str, TopOutliers] = defaultdict(lambda: TopOutliers(_EXAMPLES_PER_DEVICE))

    @property
    def device_count(self) -> int:
        return len(self._patient_counts)

    def add_patient(self, patient: Patient, exam: Exam) -> None:
        """Examine an included patient.

        Args:
            patient: The patient.
            exam: The patient's index exam.
        """
        task, study = self.task, exam.study
        field_value = exam.fields.get(task.value_column)
        value = float(field_value) if isinstance(field_value, int | float) else None
        description = ""
        if self._value_column and value is not None:
            description = f"{self._value_column.title}: {value:.{self._value_column.digits}f}"
        if value:
            self.largest_values.add(value, study, description)
        for breast in study.breasts.get(task.name, ()):
            self._compare_views(study, breast)
        change = patient.annual_changes.get(task.name)
        if change and change.rate:
            change_text = f"{change.rate:+.1f} a year since {change.change.previous_date}"
            self.fastest_changes.add(abs(change.rate), change.last_study, change_text)
        if exam.get_reader_grade(task):
            self._compare_grades(exam, value, description)
        status = exam.get_finding_status(task)
        device = f"{get_vendor_label(exam)} {exam.fields['device'] or ''}".strip()
        if device and status.is_known:
            age_group = get_age_group(exam.fields["age"])
            self._patient_counts[device][age_group] += 1
            self._present_counts[device][age_group] += status == FindingStatus.PRESENT
            self._device_examples[device].add(value or 0.0, study, description)

    def find_device_outliers(self) -> list[DeviceOutlier]:
        """Compare each device with the others by the Cochran-Mantel-Haenszel test, stratified by age group."""
        all_patient_counts = sum(self._patient_counts.values(), Counter[str]())
        all_present_counts = sum(self._present_counts.values(), Counter[str]())
        outliers = []
        for device in self._patient_counts:
            outlier, z_score = self._compare_device(device, all_patient_counts, all_present_counts)
            critical_z = NormalDist().inv_cdf(1 - _FAMILYWISE_ERROR_RATE / 2 / self.device_count)  # Bonferroni
            smaller_count, larger_count = sorted((outlier.present_count, outlier.expected_count))
            if z_score > critical_z and larger_count >= _MIN_DEVICE_RATE_RATIO * smaller_count:
                outliers.append(outlier)
        return sorted(outliers, key=lambda each: abs(each.present_count - each.expected_count), reverse=True)

    def _compare_device(
        self, device: str, all_patient_counts: Counter[str], all_present_counts: Counter[str]
    ) -> tuple[DeviceOutlier, float]:
        """Return the device's counts, and its continuity-corrected z score."""
        patient_count = present_count = 0
        expected_count = excess = variance = 0.0
        for age_group, device_total in self._patient_counts[device].items():
            total, present = all_patient_counts[age_group], all_present_counts[age_group]
            device_present = self._present_counts[device][age_group]
            other_total = total - device_total
            if other_total == 0:
                continue
            patient_count += device_total
            present_count += device_present
            expected_count += device_total * (present - device_present) / other_total
            excess += device_present - device_total * present / total
            variance += device_total * other_total * present * (total - present) / (total**2 * (total - 1))
        z_score = (abs(excess) - 0.5) / math.sqrt(variance) if variance > 0 else 0.0
        examples = self._device_examples[device]
        return DeviceOutlier(device, patient_count, present_count, expected_count, examples), z_score

    def _compare_views(self, study: Study, breast: BreastViews) -> None:
        tracked_views = self.task.get_tracked_views(breast)
        preferred_by_name = {view.header.view: (view, value) for view, value in reversed(tracked_views)}
        if not (breast.side and {"CC", "MLO"} <= preferred_by_name.keys()):
            return
        self.view_pair_count += 1
        (cc_view, cc_value), (mlo_view, mlo_value) = preferred_by_name["CC"], preferred_by_name["MLO"]
        larger_view = cc_view if cc_value > mlo_value else mlo_view
        is_discordant = max(cc_value, mlo_value) > MIN_VIEW_RATIO * min(cc_value, mlo_value)
        if is_discordant and self.task.is_positive(self.task.get_image_row(larger_view.result)):
            side = "left" if breast.side == "L" else "right"
            description = f"{side} breast: CC {cc_value:.1f}, MLO {mlo_value:.1f}"
            self.view_disagreements.add(abs(cc_value - mlo_value), study, description)

    def _compare_grades(self, exam: Exam, value: float | None, value_description: str) -> None:
        gradings = exam.get_gradings(self.task)
        labels = [grading.label for grading in sorted(gradings, key=lambda grading: grading.grade or 0)]
        distinct_labels = list(dict.fromkeys(map(str, labels)))
        if len(distinct_labels) > 1 and not gradings[0].is_consensus:
            self.grade_conflicts.add(math.inf, exam.study, f"readers gave {' and '.join(distinct_labels)}")
        elif value is not None and exam.fields[f"{self.task.name}_present"] != (value > 0):
            description = f"graded {exam.get_reader_grade(self.task)}, but the mask gives {value_description}"
            self.grade_conflicts.add(value, exam.study, description)
