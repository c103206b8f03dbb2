"""The patients of a result set, one id at a time, each with an index exam and a row of patients.csv."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import groupby

from mammoseg.cohorts.annual_change import (
    AnnualChange,
    add_reviewed_changes,
    compute_annual_change,
    get_blank_change_reason,
    get_rate_column,
)
from mammoseg.cohorts.clinical import ClinicalMatch, ClinicalTable, JoinCandidate, MatchStatus
from mammoseg.cohorts.exams import Exam
from mammoseg.cohorts.exclusion_criteria import ExclusionCriterion
from mammoseg.cohorts.index_exam import ExclusionReason, select_index_exam
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.cohorts.sites import ResultSet
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.studies.study import Study
from mammoseg.tables.id_matching import Identifier, get_id_match_key
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS


@dataclass(frozen=True)
class Patient:
    """One patient of the results, included in the cohort or not.

    Attributes:
        exams: All the exams by date, with the undated ones last.
        index_exam: The exam that represents the patient, or None if the patient is excluded.
        index_rule: How it was selected.
        exclusion: Why the patient is excluded, or blank.
        exclusion_criterion: The user's criterion that gave `exclusion`, if one did.
        clinical: The patient's rows of the clinical table, or None without a table.
    """

    exams: tuple[Exam, ...]
    index_exam: Exam | None
    index_rule: str = ""
    exclusion: str = ""
    exclusion_criterion: ExclusionCriterion | None = None
    clinical: ClinicalMatch | None = None

    @property
    def key(self) -> str:
        return self.exams[0].study.patient_key

    @property
    def patient_id(self) -> str:
        return self.exams[0].study.patient

    @property
    def issuer(self) -> str:
        return max(exam.study.issuer for exam in self.exams)

    @property
    def has_id(self) -> bool:
        """Without an id, each study counts as a patient."""
        return not is_placeholder_id(self.patient_id)

    @cached_property
    def sex(self) -> str:
        """The index exam's value, or else that of any exam. Blank if no header states it."""
        exams = (self.index_exam, *self.exams) if self.index_exam else self.exams
        return next(filter(None, (record.header.sex for exam in exams for record in exam.study.all_records)), "")

    @cached_property
    def annual_changes(self) -> dict[str, AnnualChange]:
        """By task name, for the tasks that have one."""
        studies = [exam.study for exam in self.exams]
        changes = {name: compute_annual_change(task, studies) for name, task in TASKS.items() if task.change_unit}
        return {name: change for name, change in changes.items() if change}

    @property
    def days_after_clinical_date(self) -> int | None:
        if self.clinical and self.clinical.index_date and self.index_exam and self.index_exam.exam_date:
            return (self.index_exam.exam_date - self.clinical.index_date).days
        return None

    def to_row(self) -> RowFields:
        """Return the fields of `get_patient_columns`."""
        row: RowFields = {"site": self.exams[0].site}
        if self.index_exam:
            row |= self.index_exam.fields | self._build_change_fields()
            for name, task in TASKS.items():
                row[f"{name}_in_prevalence"] = self.index_exam.get_finding_status(task).is_known
        return row | {
            "patient": self.patient_id,
            "issuer": self.issuer,
            "woman": self.key,
            "sex": self.sex,
            "studies": len(self.exams),
            "included": self.index_exam is not None,
            "exclusion": self.exclusion,
            "index_rule": self.index_rule,
            "clinical_match": self.clinical.status if self.clinical else None,
            "days_after_clinical_date": self.days_after_clinical_date,
        }

    def _build_change_fields(self) -> RowFields:
        fields: RowFields = {}
        for name, task in TASKS.items():
            if not task.change_unit:
                continue
            change = self.annual_changes.get(name)
            if change:
                fields |= change.to_row(task)
            else:
                fields[f"{name}_change_reason"] = get_blank_change_reason(task, [exam.study for exam in self.exams])
            if any(exam.has_reader_mask(task) for exam in self.exams):
                change = compute_annual_change(task, [exam.automatic for exam in self.exams])
            fields[f"automatic_{get_rate_column(task)}"] = change.rate if change else None
        return fields


def iter_patient_groups(result_set: ResultSet, selection: CohortSelection) -> Iterator[list[Patient]]:
    """Yield the patients of each id. That is one patient, unless the id has several issuers, birth dates or sites.

    Args:
        result_set: The results.
        selection: The clinical table and the rules that select index exams and patients.
    """
    reads = result_set.reads or None
    joiner = _ClinicalJoiner(result_set, selection.clinical) if selection.clinical else None
    all_studies = result_set.repository.iter_studies()
    for _, group in groupby(all_studies, key=lambda study: study.all_records[0].group_key):
        studies = list(group)
        matches = joiner.join(studies) if joiner else {}
        patients = []
        for patient_key, patient_studies in groupby(studies, key=lambda study: study.patient_key):
            exams = [Exam.from_study(study, reads, result_set.get_site(study)) for study in patient_studies]
            patients.append(_build_patient(_sort_exams(exams), matches.get(patient_key), selection))
        yield patients


class _ClinicalJoiner:
    """Joins each id's patients together with those of the ids that a table could confuse with it, such as 007 and 7."""

    def __init__(self, result_set: ResultSet, table: ClinicalTable) -> None:
        self._result_set = result_set
        self._table = table
        self._site_names = frozenset(directory.site for directory in result_set.directories)
        self._group_keys_by_match_key = defaultdict(list)
        for patient_id, group_key in result_set.get_group_keys_by_patient_id().items():
            self._group_keys_by_match_key[get_id_match_key(patient_id)].append(group_key)

    def join(self, studies: Sequence[Study]) -> dict[str, ClinicalMatch]:
        """Return the match of each patient of one id's `studies`, by patient key."""
        if is_placeholder_id(studies[0].patient):
            return {study.patient_key: ClinicalMatch(MatchStatus.NO_ID) for study in studies}
        similar_studies = list(studies)
        for group_key in self._group_keys_by_match_key[get_id_match_key(studies[0].patient)]:
            if group_key != studies[0].all_records[0].group_key:
                similar_studies += self._result_set.repository.get_group_studies(group_key)
        studies_by_patient = defaultdict(list)
        for study in similar_studies:
            studies_by_patient[study.patient_key].append(study)
        candidates = [self._build_candidate(each) for each in studies_by_patient.values()]
        return self._table.join_patients(candidates, self._site_names)

    def _build_candidate(self, studies: Sequence[Study]) -> JoinCandidate:
        identifier = Identifier(studies[0].patient, max(study.issuer for study in studies))
        return JoinCandidate(studies[0].patient_key, identifier, frozenset(map(self._result_set.get_site, studies)))


def _sort_exams(exams: list[Exam]) -> tuple[Exam, ...]:
    """Sort by date. If a reader's mask changed any study, compute the interval changes again."""
    if any(exam.study is not exam.automatic for exam in exams):
        studies = add_reviewed_changes([exam.study for exam in exams])
        exams = [exam.replace_study(study) for exam, study in zip(exams, studies, strict=True)]
    return tuple(sorted(exams, key=lambda exam: (exam.exam_date or date.max, not exam.study.complete, exam.study.key)))


def _build_patient(exams: tuple[Exam, ...], clinical: ClinicalMatch | None, selection: CohortSelection) -> Patient:
    index_date = clinical.index_date if clinical else None
    selected = select_index_exam(exams, index_date, selection.index_rule, selection.within_days)
    if isinstance(selected, ExclusionReason):
        return Patient(exams, None, exclusion=selected, clinical=clinical)
    index_exam, index_rule = selected
    patient = Patient(exams, index_exam, index_rule, clinical=clinical)
    row = patient.to_row() if selection.exclusion_criteria else {}
    for criterion in selection.exclusion_criteria:
        if criterion.matches(row, clinical.rows if clinical else ()):
            exclusion = criterion.reason
            return replace(patient, index_exam=None, index_rule="", exclusion=exclusion, exclusion_criterion=criterion)
    return patient
