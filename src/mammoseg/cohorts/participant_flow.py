"""The participant flow. Every file, study and patient is counted under exactly one heading."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mammoseg.cohorts.exams import Exam, FindingStatus
from mammoseg.cohorts.patients import Patient
from mammoseg.results.reason import Reason
from mammoseg.results.record import Presence, Record, Status
from mammoseg.studies.attribution import is_unattributed
from mammoseg.studies.repository import StudyRepository
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS

ANALYSED = "analysed"
INDEX_EXAM = "taken as index exams"
INCLUDED = "included"
OTHER_EXAM = "another exam of an included patient"
EXAM_OF_EXCLUDED_PATIENT = "an exam of an excluded patient"
PENDING = "not yet analysed"
UNATTRIBUTED = "unreadable and unattributed to any study"

EXCLUSION_COLUMNS = ("level", "reason", "patient", "study", "study_date", "image", "detail")
FLOW_COLUMNS = ("level", "heading", "count")
_PATIENT_LEVEL = "woman"  # the released value of the column `level`


@dataclass
class ParticipantFlow:
    """Counts by heading.

    Attributes:
        files: All the input files.
        studies: All the studies.
        patients: All the patients.
        outcomes: By task name, the included patients by the status of the finding.
        clinical: All the patients by the result of the join with the clinical table.
        missing_input_count: Analysed files that have since been moved or changed.
        simulated_file_count: Analysed files that a manifest declares to be simulated.
        unattributed_file_count: Files without a result that may be a view, and belong to no study.
        patient_without_id_count: Included patients who have a blank or placeholder id.
    """

    files: Counter[str] = field(default_factory=Counter)
    studies: Counter[str] = field(default_factory=Counter)
    patients: Counter[str] = field(default_factory=Counter)
    outcomes: dict[str, Counter[FindingStatus]] = field(default_factory=lambda: defaultdict(Counter))
    clinical: Counter[str] = field(default_factory=Counter)
    missing_input_count: int = 0
    simulated_file_count: int = 0
    unattributed_file_count: int = 0
    patient_without_id_count: int = 0

    def add_file(self, record: Record) -> list[RowFields]:
        """Count the file of a resolved `record`, and return its rows of exclusions.csv."""
        if record.status == Status.OK:
            self.files[ANALYSED] += 1
            self.missing_input_count += record.source.presence != Presence.PRESENT
            self.simulated_file_count += record.user_overrides.columns.get("simulated") == "1"
            return []
        if record.reason == Reason.PENDING:
            heading = PENDING
        elif is_unattributed(record):
            heading = UNATTRIBUTED
        else:
            heading = record.reason.description if record.reason else str(record.status)
        self.unattributed_file_count += is_unattributed(record)
        self.files[heading] += 1
        header = record.header
        location = {"patient": header.patient, "study": header.study, "study_date": header.study_date}
        return [{"level": "file", "reason": heading, "image": record.image, "detail": record.full_message, **location}]

    def add_patient(self, patient: Patient) -> list[RowFields]:
        """Count a `patient` with all the studies, and return their rows of exclusions.csv."""
        self.patients[patient.exclusion or INCLUDED] += 1
        if patient.clinical:
            self.clinical[patient.clinical.status] += 1
        exclusions: list[RowFields] = []
        for exam in patient.exams:
            heading = _get_study_heading(patient, exam)
            self.studies[heading] += 1
            if heading not in (INDEX_EXAM, OTHER_EXAM):
                exclusions.append(_build_exclusion_row("study", heading, exam))
        if patient.index_exam is None:
            exclusions.append({"level": _PATIENT_LEVEL, "reason": patient.exclusion, "patient": patient.patient_id})
            return exclusions
        self.patient_without_id_count += not patient.has_id
        for name, task in TASKS.items():
            if not task.is_covariate:
                status = patient.index_exam.get_finding_status(task)
                self.outcomes[name][status] += 1
                if not status.is_known and name in patient.index_exam.study.breasts:
                    exclusions.append(_build_exclusion_row(f"{name} prevalence", status, patient.index_exam))
        return exclusions

    def iter_rows(self) -> Iterator[RowFields]:
        """Yield the rows of flow.csv."""
        levels: list[tuple[str, Counter[Any]]] = [
            ("file", self.files),
            ("study", self.studies),
            ("patient", self.patients),
            ("clinical table", self.clinical),
            *self.outcomes.items(),
        ]
        for level, counts in levels:
            for heading, count in counts.most_common():
                yield {"level": level, "heading": heading, "count": count}

    def get_warnings(self) -> list[str]:
        """Return sentences on the counts that weaken the cohort's results."""
        warnings = _describe_file_counts(self.files[PENDING], self.unattributed_file_count)
        if self.simulated_file_count:
            warnings.append(
                f"Simulated images are among those analysed ({self.simulated_file_count:,}), so this is not a real "
                "cohort."
            )
        if self.patient_without_id_count:
            warnings.append(
                f"Studies with a blank or placeholder patient id ({self.patient_without_id_count:,}) were each counted "
                "as one patient, so a patient may be counted more than once."
            )
        return warnings


def describe_unanalysed_files(repository: StudyRepository) -> list[str]:
    """Return warnings about the pending and the unattributed files of `repository`, if it has any."""
    pending_count = sum(record.reason == Reason.PENDING for record in repository.store.iter_errors())
    return _describe_file_counts(pending_count, repository.count_unattributed())


def _describe_file_counts(pending_count: int, unattributed_count: int) -> list[str]:
    warnings = []
    if pending_count:
        warnings.append(
            f"Files not yet analysed, because `analyze` is running or was interrupted: {pending_count:,}. "
            "Their studies count as incomplete."
        )
    if unattributed_count:
        warnings.append(
            f"Unattributed files, which could not be read or assigned to a study: {unattributed_count:,}. "
            "Any study may lack a view."
        )
    return warnings


def _get_study_heading(patient: Patient, exam: Exam) -> str:
    if exam is patient.index_exam:
        return INDEX_EXAM
    return exam.ineligibility_reason or (OTHER_EXAM if patient.index_exam else EXAM_OF_EXCLUDED_PATIENT)


def _build_exclusion_row(level: str, reason: str, exam: Exam) -> RowFields:
    study = exam.study
    return {
        "level": level,
        "reason": reason,
        "patient": study.patient,
        "study": study.study,
        "study_date": study.date,
        "detail": "; ".join(study.warnings),
    }
