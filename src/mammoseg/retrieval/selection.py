"""What to retrieve: the ids of a table, and a range of study dates."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from mammoseg.core.errors import MammosegError
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.tables.columns import COLUMNS
from mammoseg.tables.reader import get_column_key, read_packed_table

_MAX_ID_LENGTH = 64  # of the value representation LO


@dataclass(frozen=True)
class IdType:
    """A kind of id by which studies are found."""

    name: str  # the value of --id-type
    column: str  # the key in `COLUMNS`
    keyword: str  # the DICOM attribute

    @property
    def column_names(self) -> list[str]:
        """The column names that mean this kind of id."""
        return [self.column, *COLUMNS[self.column].names.split()]


MRN = IdType("mrn", "patient", "PatientID")
ACCESSION = IdType("accession", "accession", "AccessionNumber")
ID_TYPES = {id_type.name: id_type for id_type in (MRN, ACCESSION)}


@dataclass(frozen=True)
class IdList:
    """The ids of one column of a table."""

    id_type: IdType
    column_name: str
    ids_by_row: dict[int, str]  # by row number; a repeated id is listed once, a blank one each time


@dataclass(frozen=True)
class DateRange:
    """Study dates from `first` to `last`, inclusive."""

    first: date
    last: date

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `FIRST-LAST` or one date. Each date is YYYYMMDD or YYYY-MM-DD.

        Args:
            text: The option's value.
        """
        date_pattern = r"(\d{8}|\d{4}-\d\d-\d\d)"
        match = re.fullmatch(rf"{date_pattern}(?:\s*-\s*{date_pattern})?", text.strip())
        try:
            if not match:
                raise ValueError("expected YYYYMMDD-YYYYMMDD")
            first, last = date.fromisoformat(match[1]), date.fromisoformat(match[2] or match[1])
        except ValueError as error:
            raise MammosegError(f"--dates must be a range of dates ({error}), got {text!r}") from None
        if first > last:
            raise MammosegError(f"--dates must start with the earlier date, got {text!r}")
        return cls(first, last)


def read_id_list(path: Path, column_name: str | None = None, id_type_name: str | None = None) -> IdList:
    """Read the ids to retrieve.

    Args:
        path: A table in any format that mammoseg reads.
        column_name: The column with the ids. By default, the only one that has a known name.
        id_type_name: `mrn` or `accession`. By default, the column's name decides.
    """
    if id_type_name and id_type_name not in ID_TYPES:
        raise MammosegError(f"--id-type must be {' or '.join(ID_TYPES)}, got {id_type_name!r}")
    id_types = [ID_TYPES[id_type_name]] if id_type_name else list(ID_TYPES.values())
    types_by_key = {get_column_key(name): id_type for id_type in id_types for name in id_type.column_names}
    if column_name:
        if id_type_name:
            types_by_key[get_column_key(column_name)] = id_types[0]
        if get_column_key(column_name) not in types_by_key:
            raise MammosegError(f"--id-column {column_name} needs --id-type {' or '.join(ID_TYPES)}")
        rows = read_packed_table(path, column_name)
        candidates = [name for name in rows.column_names if get_column_key(name) == get_column_key(column_name)]
    else:
        try:
            rows = read_packed_table(path, *(id_type.name for id_type in id_types), synonyms=types_by_key)
        except MammosegError as error:
            raise MammosegError(f"{error}\nFor a column with another name, give --id-column and --id-type.") from None
        candidates = [name for name in rows.column_names if get_column_key(name) in types_by_key]
    if len(candidates) > 1:
        raise MammosegError(f"{path}: several columns hold ids ({', '.join(candidates)}); choose one with --id-column")

    ids_by_row = {}
    listed_ids = set()
    for row in rows:
        value = row.fields[candidates[0]]
        if not value or value not in listed_ids:
            ids_by_row[row.number] = value
            listed_ids.add(value)
    if not ids_by_row:
        raise MammosegError(f"{path}: the table has no rows")
    return IdList(types_by_key[get_column_key(candidates[0])], candidates[0], ids_by_row)


def get_unsafe_id_reason(value: str) -> str:
    """Return why `value` must not be sent in a query, or an empty string if it can match only itself.

    Args:
        value: An id from the user's table.
    """
    # An archive may fold full-width characters, and drops those that its character set lacks.
    normalized = unicodedata.normalize("NFKC", value)
    if not normalized.strip(' "'):
        return "the id is blank, which would match every patient"
    if re.search(r"[*?\\]", normalized):
        return "the id holds *, ? or a backslash, which would match other patients"
    if not normalized.isprintable() or len(value) > _MAX_ID_LENGTH:
        return f"the id holds an invisible character, or is longer than {_MAX_ID_LENGTH} characters"
    if re.fullmatch(r"\d[.,]\d+E\+\d+", normalized, re.IGNORECASE):
        return "a spreadsheet has rounded the id; format the column as text and enter it again"
    if is_placeholder_id(normalized):
        return "the id is a placeholder that several patients may share"
    return ""
