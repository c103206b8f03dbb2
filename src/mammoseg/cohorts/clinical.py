"""The user's clinical table, joined to patients by id. Every row is either joined or reported with a reason."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from mammoseg.core.errors import MammosegError
from mammoseg.tables.columns import COLUMNS, ParsedRow, find_columns, parse_dates
from mammoseg.tables.id_columns import check_id_column, read_patient_rows
from mammoseg.tables.id_matching import NOT_FOUND, Identifier, get_id_match_key, match_ids
from mammoseg.tables.reader import get_column_key

_ID_COLUMNS = {
    "patient": replace(
        COLUMNS["patient"], ambiguous_names=f"{COLUMNS['patient'].ambiguous_names} hospital_number hospital_no id"
    ),
    "issuer": COLUMNS["issuer"],
}
# A column of any other date, such as that of a birth or an event, must be declared with --index-date.
_INDEX_DATE_NAMES = "index_date date_of_index"
_FALLBACK_DATE_NAMES = "reference_date baseline_date study_date exam_date date_of_exam visit_date date"
_SITE_COLUMN = "site"


class MatchStatus(StrEnum):
    """The values of the column `clinical_match`."""

    JOINED = "joined"
    NO_ROW = "no row has this id"
    AMBIGUOUS = "the row could belong to another patient"
    CONFLICTING_ROWS = "several rows that differ"
    NO_ID = "no patient id"


@dataclass(frozen=True)
class ClinicalMatch:
    """One patient's rows of the clinical table. Only a joined patient has `fields` and an `index_date`."""

    status: MatchStatus
    rows: Sequence[Mapping[str, str]] = ()  # the text of each row that has the patient's id, by column name
    index_date: date | None = None

    @property
    def fields(self) -> Mapping[str, str]:
        """The text of the joined row by column name, or nothing if no row was joined."""
        return self.rows[0] if self.status == MatchStatus.JOINED else {}


class JoinCandidate(NamedTuple):
    """A patient of the results, as far as the join needs to know."""

    key: str
    identifier: Identifier
    sites: frozenset[str]


class UnmatchedRow(NamedTuple):
    """A row of the clinical table that was not joined."""

    number: int
    patient_id: str
    reason: str


class ClinicalTable:
    """A table with one row per patient. `columns` are all its columns except the id and the issuer.

    Args:
        path: A CSV, TSV or workbook file.
        id_column: The heading of the patient ids. By default it is recognized by its name.
        date_column: The heading of the index dates. By default it is recognized by its name, and may be absent.
    """

    def __init__(self, path: Path, *, id_column: str | None = None, date_column: str | None = None) -> None:
        self.path = path
        self._table, self.rows = read_patient_rows(path, "patient", columns=_ID_COLUMNS, id_column=id_column)
        if not self.rows:
            raise MammosegError(f"{path}: the table has no rows")
        self.headings = self._table.headings
        self.delimiter = self._table.delimiter
        canonical_names = self.rows[0].canonical_names
        self.id_column = next(name for name, canonical in canonical_names.items() if canonical == "patient")
        self._is_id_column_declared = bool(id_column)
        self.columns = [name for name in self.headings if name not in canonical_names]
        self.date_column = self.find_column(date_column) if date_column else self._find_default_date_column()
        self.index_dates: dict[str, date] = {}  # by the field's text
        if self.date_column:
            context = f"{path}: the column {self.headings[self.date_column]}"
            self.index_dates = parse_dates(self.get_column_values(self.date_column), context)
        self._rows_by_match_key: dict[str, list[ParsedRow]] = defaultdict(list)
        self._reasons_by_row_number: dict[int, str] = {}  # blank once a row is joined
        for row in self.rows:
            patient_id = _get_identifier(row).text
            self._rows_by_match_key[get_id_match_key(patient_id)].append(row)
            self._reasons_by_row_number[row.number] = NOT_FOUND if patient_id else "it has no id"

    def get_column_values(self, name: str) -> list[str]:
        """Return the text of every field of a column.

        Args:
            name: A normalized column name.
        """
        return [row.fields[name] for row in self.rows]

    def find_column(self, heading: str) -> str:
        """Return the name of the column with this heading, ignoring case and separators.

        Args:
            heading: The heading as the user specified it.
        """
        for name in self.columns:
            if get_column_key(name) == get_column_key(heading):
                return name
        raise MammosegError(f"{self.path}: no column is named {heading!r}; it has {', '.join(self.columns)}")

    def check_id_column(self, get_known_ids: Callable[[], Iterable[str]]) -> None:
        """Raise if the id column was not declared, and another column matches the results' ids too.

        Args:
            get_known_ids: Returns the patient ids of the results.
        """
        if not self._is_id_column_declared:
            check_id_column(self.path, self.rows, get_known_ids)

    def join_patients(self, patients: Sequence[JoinCandidate], site_names: frozenset[str]) -> dict[str, ClinicalMatch]:
        """Return each patient's match, by patient key.

        Args:
            patients: All the patients whose ids have one `get_id_match_key`.
            site_names: The sites of the results. A row whose `site` column names one matches only its patients.
        """
        site_names_by_key = {get_column_key(name): name for name in site_names}
        rows_by_site = defaultdict(list)
        for row in self._rows_by_match_key.get(get_id_match_key(patients[0].identifier.text), ()):
            rows_by_site[site_names_by_key.get(get_column_key(row.fields.get(_SITE_COLUMN, "")))].append(row)

        rows_by_patient = defaultdict(list)
        ambiguous_keys: set[str] = set()
        for site, rows in rows_by_site.items():
            known_ids = [(each.identifier, each.key) for each in patients if site is None or site in each.sites]
            matches = match_ids(map(_get_identifier, rows), known_ids)
            for row in rows:
                match = matches[_get_identifier(row)]
                self._reasons_by_row_number[row.number] = match.error_message
                ambiguous_keys.update(match.candidates)
                if match.key:
                    rows_by_patient[match.key].append(row)
        return {
            patient.key: self._build_match(rows_by_patient[patient.key], is_ambiguous=patient.key in ambiguous_keys)
            for patient in patients
        }

    def iter_unmatched_rows(self) -> Iterator[UnmatchedRow]:
        """Yield the rows that were not joined. Call it after `join_patients` has seen every patient."""
        for row in self.rows:
            if reason := self._reasons_by_row_number[row.number]:
                yield UnmatchedRow(row.number, _get_identifier(row).text, reason)

    def _build_match(self, rows: Sequence[ParsedRow], *, is_ambiguous: bool) -> ClinicalMatch:
        if not rows:
            return ClinicalMatch(MatchStatus.AMBIGUOUS if is_ambiguous else MatchStatus.NO_ROW)
        all_fields = [{name: row.fields[name] for name in self.columns} for row in rows]
        if any(fields != all_fields[0] for fields in all_fields):
            for row in rows:
                self._reasons_by_row_number[row.number] = f"this patient has {len(rows)} rows that differ; keep one"
            return ClinicalMatch(MatchStatus.CONFLICTING_ROWS, all_fields)
        index_date = self.index_dates.get(all_fields[0].get(self.date_column, ""))
        return ClinicalMatch(MatchStatus.JOINED, all_fields, index_date)

    def _find_default_date_column(self) -> str:
        names = find_columns(self._table, _INDEX_DATE_NAMES) or find_columns(self._table, _FALLBACK_DATE_NAMES)
        if len(names) > 1:
            candidates = " and ".join(repr(self.headings[name]) for name in names)
            raise MammosegError(
                f"{self.path}: the columns {candidates} could each hold the index date; name one with --index-date"
            )
        return names[0] if names else ""


def _get_identifier(row: ParsedRow) -> Identifier:
    return Identifier(row.values.get("patient", ""), row.values.get("issuer", ""))
