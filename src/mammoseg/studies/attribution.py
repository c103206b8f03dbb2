"""Attributing unreadable files to studies, so that a study with such a view is not taken for complete."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.queries import RecordQueries
from mammoseg.results.record import Record, Status
from mammoseg.studies.duplicates import is_superseded

_STUDY_FIELDS = ("study", "study_date", "accession")
_MAX_FRAGMENTS = 16


def is_unattributed(record: Record) -> bool:
    """Return whether a failed file may be a view of a breast, and belongs to no study.

    Args:
        record: A record from `StudyRepository`.
    """
    is_failed_view = record.status == Status.ERROR and record.is_breast_view and not is_superseded(record)
    return is_failed_view and not record.group_key


def attribute_failed_files(store: RecordQueries) -> dict[str, Record]:
    """Find the study of each failed file that has no patient id, by its other ids or else by its directory.

    Args:
        store: The records.

    Returns:
        By record name, the records that were attributed, with their study's ids and a warning.
    """
    finder = _StudyFinder(store)
    attributed = {}
    for record in store.iter_errors_without_patient():
        if not record.is_breast_view:
            continue
        member, evidence = finder.find_member(record)
        if member and (member.group_key, member.study_key) != (record.group_key, record.study_key):
            warning = f"attributed to this study by its {evidence}"
            attributed[record.name] = _join_study(record, member).with_warning(warning)
    return attributed


def find_anonymous_fragments(store: RecordQueries, records: Sequence[Record]) -> list[Record]:
    """Return every view of an exam that has no patient id and one study UID per file, or [] for any other group.

    Such files are in different groups. They are one exam if they share an accession number and a date, and no view
    is repeated, which also rules out an accession number that an anonymiser gave to every exam.

    Args:
        store: All the records.
        records: The stored records of one group.
    """
    header = records[0].header
    if len(records) > 1 or not header.study or not is_placeholder_id(header.patient):
        return []
    if is_placeholder_id(header.accession):
        return []
    fragments = list(islice(store.iter_by_accession(header.accession), _MAX_FRAGMENTS + 1))
    exam_ids = {(other.header.patient, other.header.study_date) for other in fragments}
    study_ids = {other.header.study for other in fragments}
    view_names = {(other.header.laterality, other.header.view, other.header.kind) for other in fragments}
    is_one_exam = len(exam_ids) == 1 and len(study_ids) == len(view_names) == len(fragments)
    if not is_one_exam or not 1 < len(fragments) <= _MAX_FRAGMENTS:
        return []
    if any(len(store.get_group(fragment.group_key)) != 1 for fragment in fragments):
        return []
    return sorted(fragments, key=lambda fragment: fragment.group_key)


def assign_missing_study_ids(records: Sequence[Record]) -> list[Record]:
    """Give a study to each unanalysed file that has a patient id and no study id.

    Its date, accession number and directory narrow the candidates. If several studies remain, the record is repeated
    for each, since any of them may be the one that lacks the view.

    Args:
        records: The records of one patient id.
    """
    members = [record for record in records if record.status == Status.OK]
    assigned = []
    for record in records:
        if record.status == Status.OK or record.header.study or not record.is_breast_view:
            assigned.append(record)
            continue
        candidates = [member for member in members if not _has_conflicting_ids(record, member)]
        directory = Path(record.image).parent
        candidates = [member for member in candidates if Path(member.image).parent == directory] or candidates
        member_by_study = {(member.study_key, member.header.study_date): member for member in candidates}
        assigned += [_join_study(record, member) for member in member_by_study.values()] or [record]
    return assigned


class _StudyFinder:
    """Finds a *member* of a failed file's study. Lookups are cached, since thousands of files may share one."""

    def __init__(self, store: RecordQueries) -> None:
        self._store = store
        self._find_by_study_id = cache(lambda study_id: _get_sole_study_member(store.iter_by_study_id(study_id)))
        self._find_by_accession = cache(lambda accession: _get_sole_study_member(store.iter_by_accession(accession)))
        self._find_in_directory = cache(self._search_directory)
        self._find_in_series_directories = cache(self._search_series_directories)

    def find_member(self, record: Record) -> tuple[Record | None, str]:
        """Return a record of the study that `record` belongs to, or None, and the name of the evidence."""
        for member, evidence in self._iter_candidates(record):
            if member and not _has_conflicting_ids(record, member):
                return member, evidence
        return None, ""

    def _iter_candidates(self, record: Record) -> Iterator[tuple[Record | None, str]]:
        header = record.header
        if header.study:
            yield self._find_by_study_id(header.study), "study id"
        if header.sop_instance_uid:
            yield _get_sole_study_member(self._store.find_by_instance_uid(header.sop_instance_uid)), "SOP Instance UID"
        if not is_placeholder_id(header.accession):
            yield self._find_by_accession(header.accession), "accession number"
        yield self._find_in_directory(Path(record.image).parent), "directory"

    def _search_directory(self, directory: Path) -> Record | None:
        if any(_iter_identified(self._store.iter_in_directory(str(directory)))):
            return _get_sole_study_member(self._store.iter_in_directory(str(directory)))
        return self._find_in_series_directories(directory.parent)

    def _search_series_directories(self, parent: Path) -> Record | None:
        """Return a member of the one study under `parent`, if each subdirectory holds one view."""
        member = _get_sole_study_member(self._store.iter_in_directory(str(parent), depth=1))
        if member is None:
            return None
        views = [record for record in self._store.iter_in_directory(str(parent), depth=1) if record.is_breast_view]
        directories = {Path(view.image).parent for view in views}
        return member if len(directories) == len(views) else None


def _iter_identified(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the views whose own ids say which study they belong to."""
    for record in records:
        has_patient = not is_placeholder_id(record.header.patient)
        if record.is_breast_view and (has_patient or (record.header.study and record.status != Status.ERROR)):
            yield record


def _get_sole_study_member(records: Iterable[Record]) -> Record | None:
    """Return an identified record if all are of one patient and date, and otherwise None."""
    member = None
    for record in _iter_identified(records):
        if member and _get_visit_key(record) != _get_visit_key(member):
            return None
        if member is None or member.status != Status.OK:
            member = record
    return member


def _get_visit_key(record: Record) -> tuple[str, str, str]:
    # The date is preferred to the study id, which an anonymiser may have made different in every file.
    return record.group_key, record.header.issuer, record.header.study_date or record.header.study


def _has_conflicting_ids(record: Record, member: Record) -> bool:
    for field in ("issuer", *_STUDY_FIELDS):
        value, member_value = getattr(record.header, field), getattr(member.header, field)
        if value and member_value and value != member_value:
            return True
    return False


def _join_study(record: Record, member: Record) -> Record:
    ids = {field: getattr(member.header, field) for field in ("patient", "issuer", *_STUDY_FIELDS)}
    return record.with_header(**ids)
