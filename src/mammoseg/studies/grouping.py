"""Grouping one patient's records into studies, where study ids are reused or were randomised for each file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.record import Record, Status
from mammoseg.studies.dates import is_plausible_date
from mammoseg.studies.identity import Partition

_MAX_STUDY_DURATION_DAYS = 7  # additional views may be added to a study a few days later

_REUSED_STUDY_ID = "this study id is used on distant dates, so it is treated as several studies"
_MERGED_BY_ACCESSION = "images with different study UIDs share an accession number, so they are treated as one study"
_MERGED_BY_DATE = "each image has its own study UID, so the images of this date are treated as one study"
_POSSIBLY_SPLIT = "this patient has other single-view studies with the same date, which may be parts of one exam"


def split_studies(records: Sequence[Record]) -> list[Partition]:
    """Group records into studies.

    Args:
        records: The records of one patient.
    """
    by_study_key = defaultdict(list)
    for record in records:
        by_study_key[record.study_key].append(record)
    studies = []
    for study_key, members in by_study_key.items():
        visits = _split_visits(members)
        if len(visits) == 1:
            studies.append(Partition(study_key, members))
        else:
            studies += [Partition((*study_key, day), visit, (_REUSED_STUDY_ID,)) for day, visit in visits.items()]
    return _warn_of_possible_fragments(_merge_fragments(studies)) if len(studies) > 1 else studies


def _split_visits(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Group the records of one study id by the first date of their visit."""
    first_date_by_date: dict[str, str] = {}
    first_date = ""
    for study_date in sorted({record.header.study_date for record in records} - {""}):
        if not first_date or _count_days(first_date, study_date) > _MAX_STUDY_DURATION_DAYS:
            first_date = study_date
        first_date_by_date[study_date] = first_date
    if len(set(first_date_by_date.values())) <= 1:
        return {"": list(records)}
    visits = defaultdict(list)
    for record in records:
        visits[first_date_by_date.get(record.header.study_date, "")].append(record)
    return visits


def _count_days(start: str, end: str) -> int:
    return (date.fromisoformat(end) - date.fromisoformat(start)).days


def _merge_fragments(studies: Sequence[Partition]) -> list[Partition]:
    """Merge studies of one date that share an accession number, or that have none and hold one view each."""
    candidates_by_exam: dict[tuple[str, ...], list[Partition]] = defaultdict(list)
    for study in studies:
        accession = _get_accession(study)
        if not _has_manifest_id(study) and (accession or _has_single_view(study)):
            candidates_by_exam["exam", _get_date(study), accession].append(study)
        else:
            candidates_by_exam[study.key].append(study)

    merged = []
    for candidates in candidates_by_exam.values():
        accession = _get_accession(candidates[0])
        records = [record for study in candidates for record in study.records]
        # With weaker evidence than an accession number and a real date, a repeated view suggests separate exams.
        is_one_exam = (accession and is_plausible_date(_get_date(candidates[0]))) or not _has_repeated_view(records)
        if len(candidates) > 1 and is_one_exam:
            warning = _MERGED_BY_ACCESSION if accession else _MERGED_BY_DATE
            merged.append(Partition(max(study.key for study in candidates), records, (warning,)))
        else:
            merged += candidates
    return merged


def _warn_of_possible_fragments(studies: Sequence[Partition]) -> list[Partition]:
    study_count_by_date = Counter(_get_date(study) for study in studies if _has_single_view(study))
    warned = []
    for study in studies:
        if _has_single_view(study) and not _has_manifest_id(study) and study_count_by_date[_get_date(study)] > 1:
            study = replace(study, warnings=(*study.warnings, _POSSIBLY_SPLIT))
        warned.append(study)
    return warned


def _has_single_view(study: Partition) -> bool:
    return sum(record.is_breast_view for record in study.records) == 1


def _has_manifest_id(study: Partition) -> bool:
    return any("study" in record.user_overrides.header for record in study.records)


def _get_date(study: Partition) -> str:
    return max(record.header.study_date for record in study.records)


def _get_accession(study: Partition) -> str:
    accession = max(record.header.accession for record in study.records)
    return "" if is_placeholder_id(accession) else accession


def _has_repeated_view(records: Sequence[Record]) -> bool:
    views = [
        (record.header.laterality, record.header.view, record.header.kind)
        for record in records
        if record.status == Status.OK and not record.header.special_view
    ]
    return len(set(views)) < len(views)
