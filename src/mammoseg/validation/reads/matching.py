"""Matching a sheet's rows to the studies, breasts and images that they identify. An ambiguous row is not matched."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.studies.study import Study
from mammoseg.tables.id_matching import Identifier, match_ids
from mammoseg.validation.reads.read import Subject
from mammoseg.validation.reads.spreadsheet import ID_COLUMNS

RowValues = dict[str, Any]

# The kinds of id that each column may hold, in order. Users put an accession or a research id under `study`.
_ID_KINDS = {
    "patient": ("patient",),
    "accession": ("accession",),
    "study": ("study", "accession", "patient"),
    "id": ("patient", "accession", "study", "image"),
    "image": ("image",),
    "sop_instance_uid": ("sop_instance_uid",),
}
_MAX_CANDIDATES = 1000  # A file name such as L_MLO.dcm may be in every study.


class MatchFailure(NamedTuple):
    """Why a row identifies no subject."""

    reason: str
    is_ambiguous: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class _IndexedStudy:
    subject: Subject
    patient_key: str
    site: str
    dates: frozenset[str]
    id_kinds: frozenset[str]  # the kinds of id that the study has


class _Lookup(NamedTuple):
    """The studies that one id matches."""

    id_kind: str
    images_by_study: dict[_IndexedStudy, set[str]]  # A set is empty unless the id names images.
    error_message: str = ""


def match_rows(
    rows: Sequence[RowValues], studies: Iterable[Study], get_site: Callable[[Study], str]
) -> list[Subject | MatchFailure]:
    """Find the subject of each row.

    Args:
        rows: Each row's ids, date, laterality, view and site, by canonical name.
        studies: The analysed studies. They are iterated once, and not retained.
        get_site: Returns a study's site.
    """
    identifiers = {(column, _get_identifier(column, row)) for row in rows for column in _get_id_columns(row)}
    index = _StudyIndex(studies, {_normalize_path(identifier.text) for _, identifier in identifiers}, get_site)
    has_clinical_id = any(column in ("patient", "accession") for column, _ in identifiers)
    id_kinds = _ID_KINDS | {"study": ("study",)} if has_clinical_id else _ID_KINDS
    lookups_by_column = {}
    for column, kinds in id_kinds.items():
        column_ids = [identifier for id_column, identifier in identifiers if id_column == column]
        # A column holds one kind of id: the one that most of its cells match.
        lookups_by_column[column] = max(
            (index.look_up(kind, column_ids) for kind in kinds),
            key=lambda lookups: sum(bool(lookup.images_by_study) for lookup in lookups.values()),
        )
    subjects = []
    for row in rows:
        lookups = {column: lookups_by_column[column][_get_identifier(column, row)] for column in _get_id_columns(row)}
        subjects.append(_match_row(row, lookups))
    return subjects


def _get_id_columns(row: RowValues) -> list[str]:
    """Return the row's id columns. Beside another id, a column headed `id` or `case` is probably a row counter."""
    columns = [column for column in ID_COLUMNS if column in row]
    return [column for column in columns if column != "id"] or columns


def _get_identifier(column: str, row: RowValues) -> Identifier:
    return Identifier(row[column], row.get("issuer", "") if column in ("patient", "id") else "")


def _normalize_path(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/").casefold()).as_posix().lstrip("./")


class _StudyIndex:
    """The ids of all studies, and those of their files that the sheet may name."""

    def __init__(self, studies: Iterable[Study], requested_files: set[str], get_site: Callable[[Study], str]) -> None:
        self._ids_by_kind: dict[str, list[tuple[Identifier, Hashable]]] = defaultdict(list)
        self._studies_by_key: dict[Hashable, list[_IndexedStudy]] = defaultdict(list)  # a patient's or a study's key
        self._images: dict[tuple[str, str], dict[_IndexedStudy, set[str]]] = defaultdict(lambda: defaultdict(set))
        for study in studies:
            indexed_study = self._add_ids(study, get_site(study))
            self._add_images(study, indexed_study, requested_files)

    def look_up(self, kind: str, identifiers: Sequence[Identifier]) -> dict[Identifier, _Lookup]:
        """Look up each of `identifiers` among the ids of this `kind`."""
        if kind in ("image", "sop_instance_uid"):
            return {
                identifier: _Lookup(kind, self._images.get((kind, _normalize_path(identifier.text)), {}))
                for identifier in identifiers
            }
        lookups = {}
        for identifier, match in match_ids(identifiers, self._ids_by_kind[kind] if identifiers else ()).items():
            keys = [match.key] if match.key else match.candidates
            studies = [study for key in keys for study in self._studies_by_key[key]]
            lookups[identifier] = _Lookup(kind, {study: set() for study in studies}, match.error_message)
        return lookups

    def _add_ids(self, study: Study, site: str) -> _IndexedStudy:
        headers = [record.header for record in study.all_records]
        ids = {("accession", Identifier(header.accession), study.key) for header in headers if header.accession}
        ids |= {("study", Identifier(header.study), study.key) for header in headers if header.study}
        if not is_placeholder_id(study.patient):
            ids.add(("patient", Identifier(study.patient, study.issuer), study.patient_key))
        for kind, identifier, key in ids:
            self._ids_by_kind[kind].append((identifier, key))
        id_kinds = {kind for kind, _, _ in ids} | {"image"}
        if any(header.sop_instance_uid for header in headers):
            id_kinds.add("sop_instance_uid")
        dates = frozenset(header.study_date for header in headers if header.study_date)
        indexed_study = _IndexedStudy(Subject.from_study(study), study.patient_key, site, dates, frozenset(id_kinds))
        for key in (study.key, study.patient_key):
            self._studies_by_key[key].append(indexed_study)
        return indexed_study

    def _add_images(self, study: Study, indexed_study: _IndexedStudy, requested_files: set[str]) -> None:
        for record in study.all_records:
            # A file may be named by any suffix of its path, with or without its extension.
            parts = _normalize_path(record.image).split("/")
            names = {"/".join(parts[start:]) for start in range(len(parts))}
            if "." in parts[-1]:
                names |= {name.rpartition(".")[0] for name in names}
            for name in names & requested_files:
                self._images["image", name][indexed_study].add(record.name)
            if record.header.sop_instance_uid in requested_files:
                for kind in ("image", "sop_instance_uid"):
                    self._images[kind, record.header.sop_instance_uid][indexed_study].add(record.name)


def _match_row(row: RowValues, lookups: dict[str, _Lookup]) -> Subject | MatchFailure:
    if not lookups:
        return MatchFailure("the row has no id")
    matched = [lookup for lookup in lookups.values() if lookup.images_by_study]
    unmatched = {column: lookup for column, lookup in lookups.items() if not lookup.images_by_study}
    for column, lookup in unmatched.items():
        if not matched or lookup.id_kind == "image":
            return MatchFailure(f"{column}: {lookup.error_message or 'no such image is in the results'}")
    candidates = min((lookup.images_by_study for lookup in matched), key=len)
    if len(candidates) > _MAX_CANDIDATES:
        return MatchFailure(f"{len(candidates)} studies match; add a column that distinguishes them", is_ambiguous=True)

    # Every id that matches must agree. One that matches nothing is tolerated if the study has no id of that kind.
    conflicting_kinds = {lookup.id_kind for column, lookup in unmatched.items() if not _is_research_id(column, row)}
    studies = [
        study
        for study in candidates
        if all(study in lookup.images_by_study for lookup in matched)
        and conflicting_kinds.isdisjoint(study.id_kinds)
        and row.get("site", study.site) == study.site
    ]
    if not studies:
        return MatchFailure(f"no study has this {' and this '.join([*lookups, *row.keys() & {'site'}])}")
    study = _select_one_study(studies, row.get("study_date"), matched)
    if isinstance(study, MatchFailure):
        return study

    if image_sets := [images for lookup in matched if (images := lookup.images_by_study.get(study))]:
        images = set.intersection(*image_sets)
        if len(images) != 1:
            return MatchFailure(f"{len(images)} images match; give more of the path", is_ambiguous=bool(images))
        return study.subject._replace(record_name=images.pop())
    return study.subject._replace(laterality=row.get("laterality", ""), view=row.get("view", ""))


def _select_one_study(
    studies: list[_IndexedStudy], date: str | None, lookups: Sequence[_Lookup]
) -> _IndexedStudy | MatchFailure:
    # Beside an id of the study, the date may be that of the reading, so it only distinguishes studies.
    has_only_patient_id = all(lookup.id_kind == "patient" for lookup in lookups)
    if date and (len(studies) > 1 or has_only_patient_id):
        studies_on_date = [study for study in studies if date in study.dates]
        if not studies_on_date and any(study.dates for study in studies):
            return MatchFailure("the patient has no study on this date")
        studies = studies_on_date or studies
    if len({study.patient_key for study in studies}) > 1:
        reasons = [lookup.error_message for lookup in lookups if lookup.error_message]
        reasons.append("several patients match; add a column that distinguishes them")
        return MatchFailure(reasons[0], is_ambiguous=True)
    if len(studies) > 1:
        reason = f"{len(studies)} of the patient's studies match; add a column with the date or the accession"
        return MatchFailure(reason, is_ambiguous=True)
    return studies[0]


def _is_research_id(column: str, row: RowValues) -> bool:
    """Test whether the cell is under `study` but is no UID, like a participant's number in a research study."""
    return column == "study" and row[column].count(".") < 2
