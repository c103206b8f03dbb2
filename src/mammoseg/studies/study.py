"""A study: the images of one exam, each task's summary of them, and the views that are missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from mammoseg.results.record import Record, Status
from mammoseg.studies.change_reason import ChangeReason
from mammoseg.studies.completeness import (
    describe_missing_view,
    find_missing_views,
    get_image_label,
    group_views_by_breast,
)
from mammoseg.tasks.bac.burden import Burden
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.tasks.views import BreastViews, IntervalChange

_SIDE_NAMES = {"L": "left", "R": "right"}


class ImageWarning(NamedTuple):
    """A warning about one image, with that image's label, such as "L MLO"."""

    label: str
    text: str


@dataclass(frozen=True)
class Study:
    """One exam of one patient. The dictionaries are keyed by the names of the requested tasks.

    Attributes:
        key: The same in every run, so that links and readers' grades can refer to the study.
        patient_key: Shared by the studies of one patient, and by no others.
        all_records: The study's files, including those that failed or were skipped.
        breasts: The measured views of each breast.
        summaries: Each task's summary of the study.
        complete: False if a view that counts was not measured.
        warnings: Why the study is incomplete, followed by `study_warnings` and `image_warnings`, as sentences.
        changes: The change since the latest comparable study, where there is one.
        missing_views: The records of the views that count and were not measured.
        study_warnings: The warnings about the study as a whole.
        blank_change_reasons: Why there is no change, for each task that tracks one.
    """

    key: str
    patient_key: str
    all_records: tuple[Record, ...]
    breasts: dict[str, list[BreastViews]]
    summaries: dict[str, Any]
    complete: bool
    warnings: tuple[str, ...]
    changes: dict[str, IntervalChange] = field(default_factory=dict)
    missing_views: dict[str, list[Record]] = field(default_factory=dict)
    study_warnings: tuple[str, ...] = ()
    blank_change_reasons: dict[str, ChangeReason] = field(default_factory=dict)

    @classmethod
    def from_records(
        cls, records: Sequence[Record], *, key: str, patient_key: str, warnings: Sequence[str] = ()
    ) -> Self:
        """Summarise the records of one study. `add_interval_changes` adds the changes.

        Args:
            records: The study's files, of any status.
            key: The study's key.
            patient_key: The patient's key.
            warnings: Warnings about the study as a whole.
        """
        requested_names = {name for record in records for name in (*record.results, *record.unmeasured)}
        tasks = [task for name, task in TASKS.items() if name in requested_names]
        missing_views = find_missing_views(records, tasks)
        breasts = {task.name: group_views_by_breast(task, records, missing_views[task.name]) for task in tasks}
        gaps = [describe_missing_view(record, task) for task in tasks for record in missing_views[task.name]]
        if not gaps:
            gaps = _describe_unmeasurable_study(records, tasks)
        image_warnings = [f"{label}: {text}" for label, text in _collect_image_warnings(records)]
        return cls(
            key=key,
            patient_key=patient_key,
            all_records=tuple(records),
            breasts=breasts,
            summaries={task.name: task.summarize(breasts[task.name]) for task in tasks if breasts[task.name]},
            complete=not gaps,
            warnings=tuple(dict.fromkeys([*sorted(gaps), *warnings, *sorted(image_warnings)])),
            missing_views=missing_views,
            study_warnings=tuple(warnings),
        )

    def with_records(self, records: Sequence[Record]) -> Self:
        """Return the same study, summarised from other `records`, such as those with a reader's masks."""
        return self.from_records(records, key=self.key, patient_key=self.patient_key, warnings=self.study_warnings)

    @property
    def records(self) -> tuple[Record, ...]:
        """The images that were analysed."""
        return tuple(record for record in self.all_records if record.status == Status.OK)

    @property
    def patient(self) -> str:
        """The patient id."""
        return self.all_records[0].header.patient

    @property
    def issuer(self) -> str:
        """The issuer of the patient id, or blank."""
        return max(record.header.issuer for record in self.all_records)

    @property
    def study(self) -> str:
        """The study id, or blank. If the images have several, this is the last in sort order."""
        return max(record.header.study for record in self.all_records)

    @property
    def date(self) -> str:
        """The earliest study date of the images as YYYY-MM-DD, or blank."""
        return min((record.header.study_date for record in self.all_records if record.header.study_date), default="")

    @property
    def image_warnings(self) -> tuple[ImageWarning, ...]:
        """The warnings about single images."""
        return tuple(sorted(set(_collect_image_warnings(self.all_records))))

    @property
    def is_unilateral(self) -> bool:
        """Whether every view that was received, analysed or not, is of the same breast."""
        sides = {record.header.laterality for record in self.all_records if record.is_breast_view}
        return bool(self.records) and sides in ({"L"}, {"R"})

    @property
    def notes(self) -> tuple[str, ...]:
        """Facts that qualify the measurements, but are no fault."""
        if not self.is_unilateral:
            return ()
        side_name = _SIDE_NAMES[self.records[0].header.laterality]
        return (f"one-breast (unilateral) exam: only the {side_name} breast was received",)

    def get_blank_change_reason(self, task_name: str) -> str:
        """Return why the task `task_name` has no change, or "" if it has one or tracks none."""
        return self.blank_change_reasons.get(task_name, "")

    def to_row(self) -> RowFields:
        """Return every task's fields of the study's row."""
        row: RowFields = {}
        for name, summary in self.summaries.items():
            row |= TASKS[name].get_study_row(summary, self.changes.get(name))
        for name, reason in self.blank_change_reasons.items():
            row[f"{name}_change_reason"] = reason
        return row

    # The released shortcuts to the measurements of two tasks.

    @property
    def mass_count(self) -> int | None:
        """The number of mass detections on all views, or None if it is unknown."""
        return self.summaries["mass"].detection_count if "mass" in self.summaries else None

    @property
    def bac(self) -> Burden | None:
        """The calcification burden of the view that determines the study's grade, or None if it is unknown."""
        view = self.summaries["bac"].largest_view if "bac" in self.summaries else None
        return view.result.burden if view else None

    @property
    def bac_change_mm2(self) -> float | None:
        """The change in calcified area since the latest comparable study, or None."""
        return self.changes["bac"].amount if "bac" in self.changes else None


def _collect_image_warnings(records: Sequence[Record]) -> list[ImageWarning]:
    return [ImageWarning(get_image_label(record), text) for record in records for text in record.all_warnings]


def _describe_unmeasurable_study(records: Sequence[Record], tasks: Sequence[AnyTask]) -> list[str]:
    """Return why a study with no missing view has no measurement, or [] if it has one."""
    analysed = [record for record in records if record.status == Status.OK]
    if not analysed:
        reasons = {record.message.removeprefix(f"{record.image}: ") for record in records}
        return [f"nothing was measured: {reason}" for reason in reasons]
    if not any(task.is_view_counted(record.header, []) for task in tasks for record in analysed):
        return ["it has no standard view, only magnified, spot, biopsy or other supplementary views"]
    return []
