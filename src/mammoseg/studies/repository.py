"""The resolved records and the studies of a results directory. Every table, page and report is built from these."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

from mammoseg.core.filesystem import compute_digest
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status
from mammoseg.results.store import RecordStore
from mammoseg.studies.attribution import (
    assign_missing_study_ids,
    attribute_failed_files,
    find_anonymous_fragments,
    is_unattributed,
)
from mammoseg.studies.completeness import get_image_label
from mammoseg.studies.duplicates import is_superseded, resolve_duplicates, resolve_rejection
from mammoseg.studies.grouping import split_studies
from mammoseg.studies.identity import split_patients
from mammoseg.studies.interval_change import add_interval_changes
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS

_KEY_LENGTH = 12
_CACHED_INSTANCE_LOOKUPS = 1024


class StudyRepository:
    """A view of a store that holds one patient id in memory at a time. Create a new one after the store changes.

    A *resolved* record is marked if another file supersedes it, and has its study's ids if it was attributed.

    Args:
        store: The records.
    """

    def __init__(self, store: RecordStore) -> None:
        self.store = store
        self._find_instances = lru_cache(maxsize=_CACHED_INSTANCE_LOOKUPS)(store.find_by_instance_uid)

    def iter_records(self, *, start: int = 0) -> Iterator[Record]:
        """Yield every resolved record, from position `start`."""
        for record in self.store.iter_records(start=start):
            yield self._resolve(record, is_full_scan=start == 0)

    def iter_studies(self) -> Iterator[Study]:
        """Yield every study. Those of one patient are consecutive."""
        for stored_records in self.store.iter_groups():
            group_key = stored_records[0].group_key
            yield from self._assemble_studies(self._resolve_group(group_key, stored_records, is_full_scan=True))

    def get_group_records(self, group_key: str) -> list[Record]:
        """Return the resolved records whose `Record.group_key` is `group_key`, including superseded ones."""
        return self._resolve_group(group_key, self.store.get_group(group_key), is_full_scan=False)

    def get_group_studies(self, group_key: str) -> list[Study]:
        """Return the studies of the group `group_key`, without scanning the other groups."""
        return self._assemble_studies(self.get_group_records(group_key))

    def get_attributed_groups(self) -> dict[str, str]:
        """Return, by record name, the group that each failed file without a patient id was attributed to."""
        return {name: record.group_key for name, record in self._attributed_records.items()}

    def count_unattributed(self) -> int:
        """Return the number of failed files that may be a missing view of any study."""
        records = self.store.iter_errors_without_patient()
        return sum(is_unattributed(self._resolve(record, is_full_scan=False)) for record in records)

    def get_mixed_settings(self) -> list[str]:
        """Return a sentence for each task whose results were not all graded with the same thresholds."""
        sentences = []
        for name, threshold_sets in self._mixed_thresholds.items():
            listed = " and ".join(f"({_format_thresholds(thresholds)})" for thresholds in sorted(threshold_sets))
            sentences.append(
                f"The tables mix {TASKS[name].label} grades from different thresholds: {listed}. "
                "Run `analyze` on all the inputs to grade them alike; this runs no network again."
            )
        return sentences

    @cached_property
    def _repeated_instance_uids(self) -> set[str]:
        return self.store.find_repeated_instance_uids()

    @cached_property
    def _has_rejection_notes(self) -> bool:
        return self.store.has_rejection_notes()

    @cached_property
    def _attributed_records(self) -> dict[str, Record]:
        return attribute_failed_files(self.store)

    @cached_property
    def _attributed_records_by_group(self) -> dict[str, list[Record]]:
        records_by_group = defaultdict(list)
        for record in self._attributed_records.values():
            records_by_group[record.group_key].append(record)
        return records_by_group

    @cached_property
    def _mixed_thresholds(self) -> dict[str, set[tuple[float, ...]]]:
        thresholds_by_task = self.store.get_grade_thresholds()
        return {name: sets for name, sets in thresholds_by_task.items() if len(sets) > 1 and name in TASKS}

    def _resolve_group(self, group_key: str, stored_records: Sequence[Record], *, is_full_scan: bool) -> list[Record]:
        group_keys = [group_key]
        if stored_records and (fragments := find_anonymous_fragments(self.store, stored_records)):
            if group_key != fragments[0].group_key:
                return []  # the exam is assembled in the group of its first fragment
            stored_records = fragments
            group_keys = [fragment.group_key for fragment in fragments]
        records = [record for record in stored_records if record.name not in self._attributed_records]
        for key in group_keys:
            records += self._attributed_records_by_group.get(key, [])
        return [self._resolve(record, is_full_scan=is_full_scan) for record in records]

    def _resolve(self, record: Record, *, is_full_scan: bool) -> Record:
        """Resolve a record. A full scan finds all repeated UIDs at once, and anything less looks each one up."""
        if record.status == Status.ERROR:
            record = self._attributed_records.get(record.name, record)
        record = self._apply_rejection_notes(record)
        uid = record.header.sop_instance_uid
        if record.status != Status.OK or not uid or (is_full_scan and uid not in self._repeated_instance_uids):
            return record
        instances = [self._apply_rejection_notes(instance) for instance in self._find_instances(uid)]
        return resolve_duplicates(record, [instance for instance in instances if not is_superseded(instance)])

    def _apply_rejection_notes(self, record: Record) -> Record:
        if not self._has_rejection_notes:
            return record
        return resolve_rejection(record, self.store.find_rejection_notes(record.header.sop_instance_uid))

    def _assemble_studies(self, records: Sequence[Record]) -> list[Study]:
        return assemble_studies(records, self._warn_of_mixed_thresholds)

    def _warn_of_mixed_thresholds(self, records: Sequence[Record]) -> list[str]:
        warnings = set()
        for name in self._mixed_thresholds:
            task = TASKS[name]
            for record in records:
                if name in record.results and (thresholds := task.get_grade_thresholds(record.results[name])):
                    warnings.add(
                        f"{task.label} was graded with the thresholds {_format_thresholds(thresholds)}, "
                        "and other images in these results with different ones"
                    )
        return sorted(warnings)


def assemble_studies(
    records: Sequence[Record], get_warnings: Callable[[Sequence[Record]], list[str]] = lambda records: []
) -> list[Study]:
    """Group records into patients and studies, and compute the changes between visits.

    Args:
        records: The resolved records of one `Record.group_key`.
        get_warnings: Returns further warnings for the records of a study.
    """
    current_records = assign_missing_study_ids([record for record in records if not is_superseded(record)])
    if not current_records:
        return []
    rejected_records = [record for record in records if record.reason == Reason.REJECTED]
    studies = []
    for patient in split_patients(current_records):
        patient_key = compute_digest(records[0].group_key, *patient.key)[:_KEY_LENGTH]
        patient_studies = []
        for study in split_studies(patient.records):
            study_keys = {record.study_key for record in study.records}
            warnings = [*patient.warnings, *study.warnings, *get_warnings(study.records)]
            for rejected in rejected_records:
                if rejected.study_key in study_keys:
                    warnings.append(f"an image ({get_image_label(rejected)}) was excluded by a rejection note")
            key = compute_digest(*study.key, *patient.key)[:_KEY_LENGTH]
            patient_studies.append(
                Study.from_records(study.records, key=key, patient_key=patient_key, warnings=warnings)
            )
        studies += add_interval_changes(patient_studies)
    return studies


def _format_thresholds(thresholds: tuple[float, ...]) -> str:
    return " ".join(f"{threshold:g}" for threshold in thresholds)
