"""Deciding whether a patient id that occurs in several results directories denotes one patient or several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from mammoseg.core.errors import MammosegError
from mammoseg.results.annotations import compute_image_id
from mammoseg.results.birth_date_hash import compute_key_id, get_key_id, hash_birth_date
from mammoseg.results.record import Record, Status
from mammoseg.studies.dates import is_plausible_date
from mammoseg.tables.reader import get_column_key

_MAX_BIRTH_YEAR_DIFFERENCE = 2  # between estimates from ages in whole years, which some sites round
_MIN_CAPPED_AGE = 89  # anonymisers write 89 or 90 for every higher age
_DEFAULT_BIRTH_DATE = date(1940, 1, 1)
_BIRTH_DATE_SEARCH_DAYS = 80 * 365  # in each direction; with a known age, the search ends within a year


@dataclass(frozen=True)
class DirectoryPatient:
    """One patient's records in one results directory."""

    directory_index: int
    site: str
    records: Sequence[Record]
    hash_key: str | None  # the directory's key for birth date hashes, if this user can read it

    @property
    def patient_id(self) -> str:
        return self.records[0].header.patient

    @property
    def issuer(self) -> str:
        return max(record.header.issuer for record in self.records)

    @property
    def image_ids(self) -> set[str]:
        return {compute_image_id(record) for record in self.records if record.status == Status.OK}

    @property
    def study_ids(self) -> set[tuple[str, str]]:
        """Each Study Instance UID with its date, since a manifest's study id may be a mere counter."""
        return {(record.header.study, record.header.study_date) for record in self.records if record.header.study}

    @property
    def institutions(self) -> set[str]:
        return {get_column_key(record.header.institution) for record in self.records} - {""}

    @property
    def birth_date_hash(self) -> str:
        return max(record.birth_date_hash for record in self.records)

    @cached_property
    def estimated_birth_date(self) -> date | None:
        """The middle of the year of birth dates that a header's age and study date allow."""
        for record in self.records:
            header = record.header
            if header.age is not None and header.age < _MIN_CAPPED_AGE and is_plausible_date(header.study_date):
                return date.fromisoformat(header.study_date) - timedelta(days=(header.age + 0.5) * 365.25)
        return None


def group_directory_patients(
    patients: Sequence[DirectoryPatient], *, are_sites_declared: bool
) -> list[list[DirectoryPatient]]:
    """Group the entries that denote one person. Raises MammosegError if the evidence does not decide.

    Args:
        patients: The patients that have one id, in the order of their directories.
        are_sites_declared: Whether the user named the sites. Default names say nothing about identity.
    """
    groups: list[list[DirectoryPatient]] = []
    for patient in patients:
        matching_group = None
        undecided = None
        for group in groups:
            if any(member.directory_index == patient.directory_index for member in group):
                continue
            decisions = [_is_same_patient(member, patient, are_sites_declared) for member in group]
            if False in decisions:
                continue
            if True in decisions:
                matching_group = group
                break
            undecided = group[0]
        if matching_group is not None:
            matching_group.append(patient)
        elif undecided is not None:
            raise MammosegError(
                f"the patient id {patient.patient_id!r} is in both {undecided.site} and {patient.site}, and the "
                "headers do not show whether it is one patient. Give --site once for each results directory: the same "
                "name for directories of one hospital, and different names for different hospitals"
            )
        else:
            groups.append([patient])
    return groups


def _is_same_patient(first: DirectoryPatient, second: DirectoryPatient, are_sites_declared: bool) -> bool | None:
    """Return None if neither the headers nor the declared sites decide."""
    if first.image_ids & second.image_ids:
        return True
    if first.issuer and second.issuer and first.issuer != second.issuer:
        return False
    if are_sites_declared and first.site != second.site:
        return False
    have_same_birth_date = _compare_birth_dates(first, second)
    if have_same_birth_date is False:
        return False
    if are_sites_declared or first.study_ids & second.study_ids:
        return True
    if first.institutions and second.institutions and first.institutions.isdisjoint(second.institutions):
        return None
    if have_same_birth_date or (first.issuer and second.issuer):
        return True
    return None


def _compare_birth_dates(first: DirectoryPatient, second: DirectoryPatient) -> bool | None:
    """Return whether the birth dates are equal, or None if that is unknown."""
    if first.birth_date_hash and get_key_id(first.birth_date_hash) == get_key_id(second.birth_date_hash):
        return first.birth_date_hash == second.birth_date_hash
    # Each directory hashes with its own key. The date is searched for with one key and hashed with the other.
    # It is never stored.
    if first.hash_key and second.hash_key and _has_usable_hash(first) and _has_usable_hash(second):
        for candidate in _iter_possible_birth_dates(first):
            if hash_birth_date(first.hash_key, first.patient_id, candidate) == first.birth_date_hash:
                return hash_birth_date(second.hash_key, second.patient_id, candidate) == second.birth_date_hash
    if first.estimated_birth_date and second.estimated_birth_date:
        difference = abs(first.estimated_birth_date - second.estimated_birth_date)
        if difference.days > _MAX_BIRTH_YEAR_DIFFERENCE * 366:
            return False
    return None


def _has_usable_hash(patient: DirectoryPatient) -> bool:
    return patient.hash_key is not None and get_key_id(patient.birth_date_hash) == compute_key_id(patient.hash_key)


def _iter_possible_birth_dates(patient: DirectoryPatient) -> Iterator[str]:
    """Yield dates as YYYY-MM-DD, outwards from the most probable one."""
    center = patient.estimated_birth_date or _DEFAULT_BIRTH_DATE
    for offset_days in range(_BIRTH_DATE_SEARCH_DAYS):
        yield (center + timedelta(offset_days)).isoformat()
        yield (center - timedelta(offset_days + 1)).isoformat()
