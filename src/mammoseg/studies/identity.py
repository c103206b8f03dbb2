"""Splitting the records of one patient id into patients. One id may have been given to several people."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

from mammoseg.results.birth_date_hash import get_key_id
from mammoseg.results.record import Record
from mammoseg.studies.dates import is_plausible_date

_DAYS_PER_YEAR = 365.25
_MAX_AGE_DISCREPANCY_YEARS = 2  # whole years differ by up to one, and rounding adds another
_AGE_BIN_YEARS = 5  # some anonymisers round ages to this
_MIN_CAPPED_AGE = 89  # anonymisers write 89 or 90 for every age from there up

_SEVERAL_IDENTITIES = "this patient id has several issuers or birth dates, so it is treated as several patients"
_INCOMPARABLE_HASHES = (
    "this patient id's birth dates cannot be compared, because records/.birth-key was missing or unreadable, so it is "
    "treated as several patients; analyse all its images in one run to compare them"
)
_IMPOSSIBLE_AGES = "this patient id has ages that one person cannot have, so it is treated as several patients"

Labeller = Callable[[Record], str]


@dataclass(frozen=True)
class Partition:
    """The records of one patient or one study.

    Attributes:
        key: The values that the patient's or study's stable key is derived from.
        records: The members.
        warnings: Why the records were split from, or merged with, others.
    """

    key: tuple[str, ...]
    records: list[Record]
    warnings: tuple[str, ...] = ()


def split_patients(records: Sequence[Record]) -> list[Partition]:
    """Split records by issuer, birth date and age. The key is empty if they are all of one patient.

    Args:
        records: The records of one patient id.
    """
    patients = []
    by_issuer = _partition_by_label(records, lambda record: record.header.issuer)
    for issuer, issuer_records in by_issuer.items():
        by_birth_date = _partition_by_label(issuer_records, _make_birth_date_labeller(issuer_records))
        key_ids = {get_key_id(label) for label in by_birth_date if label}
        for birth_date_label, birth_date_records in by_birth_date.items():
            if len(by_issuer) > 1 or len(by_birth_date) > 1:
                warning = _INCOMPARABLE_HASHES if len(key_ids) > 1 else _SEVERAL_IDENTITIES
                patient = Partition((issuer, birth_date_label), birth_date_records, (warning,))
            else:
                patient = Partition((), birth_date_records)
            patients += _split_by_age(patient)
    return patients


def _partition_by_label(records: Sequence[Record], get_label: Labeller) -> dict[str, list[Record]]:
    """Group records by a label. One with a blank label takes the only label overall, or the only one in its study."""
    labels = set(map(get_label, records)) - {""}
    if len(labels) <= 1:
        return {min(labels, default=""): list(records)}
    labels_by_study = defaultdict(set)
    for record in records:
        if label := get_label(record):
            labels_by_study[record.study_key].add(label)
    partitions = defaultdict(list)
    for record in records:
        label = get_label(record)
        study_labels = labels_by_study[record.study_key]
        if not label and len(study_labels) == 1:
            label = min(study_labels)
        partitions[label].append(record)
    return partitions


def _make_birth_date_labeller(records: Sequence[Record]) -> Labeller:
    """Label records by birth date hash. Hashes under different keys are equal only if one study has both."""
    labels = {record.birth_date_hash: record.birth_date_hash for record in records}
    if len({get_key_id(birth_date_hash) for birth_date_hash in labels if birth_date_hash}) > 1:
        hashes_by_study = defaultdict(set)
        for record in records:
            if record.birth_date_hash:
                hashes_by_study[record.study_key, record.header.study_date].add(record.birth_date_hash)
        for study_hashes in hashes_by_study.values():
            if len(set(map(get_key_id, study_hashes))) == len(study_hashes):
                equal_labels = {labels[birth_date_hash] for birth_date_hash in study_hashes}
                labels = {key: min(equal_labels) if label in equal_labels else label for key, label in labels.items()}
    return lambda record: labels[record.birth_date_hash]


def _split_by_age(patient: Partition) -> list[Partition]:
    """Split a patient whose studies have ages that contradict their dates."""
    ages_by_visit: dict[tuple[str, ...], int] = {}
    has_header_age = False
    for record in patient.records:
        if record.header.age is not None and is_plausible_date(record.header.study_date):
            ages_by_visit.setdefault(_get_visit_key(record), record.header.age)
            has_header_age |= "age" not in record.user_overrides.header
    ages = set(ages_by_visit.values())
    if len(ages) == 1 and not has_header_age:
        return [patient]  # a manifest that repeats the age at enrolment
    is_binned = all(age % _AGE_BIN_YEARS == 0 for age in ages)
    tolerance_years = _AGE_BIN_YEARS if is_binned else _MAX_AGE_DISCREPANCY_YEARS

    # Each person is labelled by the first visit, so that later visits do not change the key.
    first_visits: list[tuple[str, ...]] = []
    label_by_visit = {}
    for visit in sorted(ages_by_visit):
        for first_visit in first_visits:
            elapsed_years = (date.fromisoformat(visit[0]) - date.fromisoformat(first_visit[0])).days / _DAYS_PER_YEAR
            if _is_age_possible(ages_by_visit[first_visit], elapsed_years, ages_by_visit[visit], tolerance_years):
                break
        else:
            first_visit = visit
            first_visits.append(visit)
        label_by_visit[visit] = " ".join(first_visit)
    if len(first_visits) <= 1:
        return [patient]
    by_person = _partition_by_label(patient.records, lambda record: label_by_visit.get(_get_visit_key(record), ""))
    warnings = (*patient.warnings, _IMPOSSIBLE_AGES)
    return [Partition((*patient.key, label), records, warnings) for label, records in by_person.items()]


def _get_visit_key(record: Record) -> tuple[str, ...]:
    return record.header.study_date, *record.study_key


def _is_age_possible(first_age: int, elapsed_years: float, later_age: int, tolerance_years: float) -> bool:
    expected_age = first_age + elapsed_years
    if later_age >= _MIN_CAPPED_AGE:
        return expected_age >= _MIN_CAPPED_AGE - tolerance_years
    return abs(later_age - expected_age) <= tolerance_years
