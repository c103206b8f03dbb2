"""Reading of users' tables as text: CSV with any common delimiter, TSV and workbooks."""

import csv
import io
import marshal
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.tables.workbooks import NumberedRows, read_sheets

TEXT_SUFFIXES = frozenset({".csv", ".tsv"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xls", ".ods"})
MAX_TABLE_BYTES = 512 * 2**20  # A manifest of a million images is about 150 MB.
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class TableRow:
    """One row: its number as an editor shows it, and the text of each field by column name."""

    number: int
    fields: dict[str, str]


class PackedRows:
    """The rows of a table, which can be iterated repeatedly. Each is held as bytes, in a fifth of the memory.

    Args:
        headings: The heading as written in the file, by normalized column name.
        delimiter: The field delimiter, or blank for a workbook.
    """

    def __init__(self, headings: Mapping[str, str], delimiter: str) -> None:
        self.headings = dict(headings)
        self.column_names = list(headings)
        self.delimiter = delimiter
        self._packed_rows: list[bytes] = []

    def append(self, number: int, fields: list[str]) -> None:
        """Add a row.

        Args:
            number: The row number as an editor shows it.
            fields: One text for each column.
        """
        self._packed_rows.append(marshal.dumps((number, fields)))

    def __len__(self) -> int:
        return len(self._packed_rows)

    def __iter__(self) -> Iterator[TableRow]:
        for number, fields in map(marshal.loads, self._packed_rows):
            yield TableRow(number, dict(zip(self.column_names, fields, strict=True)))


@dataclass(frozen=True)
class _TableCandidate:
    """A sheet, or a text file under one delimiter, in which a header row was found."""

    headings: list[str]
    column_names: list[str]
    delimiter: str
    body: NumberedRows


def normalize_column_name(heading: str) -> str:
    """Return a heading in snake case: `Pixel Spacing (mm)` becomes `pixel_spacing_mm`.

    Args:
        heading: The heading as written in the file.
    """
    return re.sub(r"[\W_]+", "_", heading.strip().lower()).strip("_")


def get_column_key(heading: str) -> str:
    """Return a comparison key that is equal for `PatientID`, `Patient ID` and `patient_id`.

    Args:
        heading: A heading or a column name.
    """
    return normalize_column_name(heading).replace("_", "")


def read_table(path: Path, *keys: str, synonyms: Collection[str] = ()) -> list[TableRow]:
    """Return the rows below the header. Rows above the header and empty rows are skipped.

    Args:
        path: A CSV, TSV or workbook file.
        keys: Column names, of which the header row must contain at least one.
        synonyms: Other names that identify the header row. Error messages do not list them.
    """
    return list(read_packed_table(path, *keys, synonyms=synonyms))


def read_packed_table(path: Path, *keys: str, synonyms: Collection[str] = ()) -> PackedRows:
    """Like `read_table`, but return the rows in a compact form, with the table's headings.

    Args:
        path: A CSV, TSV or workbook file.
        keys: Column names, of which the header row must contain at least one.
        synonyms: Other names that identify the header row. Error messages do not list them.
    """
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise MammosegError(f"over the limit of {MAX_TABLE_BYTES >> 20} MB for a table")
        return _read_body(_select_candidate(path, keys, synonyms))
    except IsADirectoryError:
        raise MammosegError(f"{path}: a directory, not a table; `mammoseg import` makes a manifest from one") from None
    except OSError as error:
        raise MammosegError(f"{path}: cannot be read: {error.strerror or describe_error(error)}") from None
    except (MammosegError, csv.Error) as error:
        raise MammosegError(f"{path}: {error}") from None


def _select_candidate(path: Path, keys: Sequence[str], synonyms: Collection[str]) -> _TableCandidate:
    """Return the only sheet with a key column, or the text under the delimiter that gives the most columns."""
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    sources = [("", rows) for rows in read_sheets(path)] if is_workbook else _split_with_each_delimiter(path)
    candidates = []
    for delimiter, rows in sources:
        if candidate := _find_header(rows, delimiter, keys, synonyms):
            candidates.append(candidate)
    key_names = " or ".join(map(repr, keys))
    if not candidates:
        raise MammosegError(f"no column is named {key_names} in the first {_HEADER_SEARCH_ROWS} rows")
    if is_workbook and len(candidates) > 1:
        with_exact_key = [candidate for candidate in candidates if set(keys) & set(candidate.column_names)]
        candidates = with_exact_key or candidates
        if len(candidates) > 1:
            raise MammosegError(f"{len(candidates)} sheets have a column named {key_names}; keep one")
    return max(candidates, key=lambda candidate: len(candidate.column_names))


def _split_with_each_delimiter(path: Path) -> list[tuple[str, NumberedRows]]:
    from bs4 import UnicodeDammit

    # A byte-order mark decides, as in Excel's UTF-16. Without one, the first encoding that fits is used.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    has_unbalanced_quote = text.count('"') % 2 == 1
    content = text.encode(errors="surrogatepass")

    def iter_rows(delimiter: str) -> NumberedRows:
        # The iterators share `content`. A StringIO would copy the text, at four bytes a character.
        file = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", errors="surrogatepass")
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for fields in reader:
            if has_unbalanced_quote and any("\n" in field for field in fields):
                raise MammosegError(f"a quote is left open, so the rows up to {reader.line_num} form one field")
            is_markdown_fence = len(fields) == 1 and fields[0].startswith("```")
            if not is_markdown_fence:
                yield reader.line_num, [field.strip() for field in fields]

    return [(delimiter, iter_rows(delimiter)) for delimiter in _DELIMITERS]


def _find_header(
    rows: NumberedRows, delimiter: str, keys: Sequence[str], synonyms: Collection[str]
) -> _TableCandidate | None:
    """Find the header row. A title may contain a key too, so the row with the most non-empty fields is used."""
    accepted_keys = {get_column_key(name) for name in (*keys, *synonyms)}
    first_rows = list(islice(rows, _HEADER_SEARCH_ROWS))
    field_counts_by_index = {
        index: sum(map(bool, fields))
        for index, (_, fields) in enumerate(first_rows)
        if not accepted_keys.isdisjoint(map(get_column_key, fields))
    }
    if not field_counts_by_index:
        return None
    header_index = max(field_counts_by_index, key=lambda index: field_counts_by_index[index])
    headings = first_rows[header_index][1]
    key_spellings = {get_column_key(key): key for key in keys}
    column_names = [key_spellings.get(get_column_key(heading), normalize_column_name(heading)) for heading in headings]
    return _TableCandidate(headings, column_names, delimiter, chain(first_rows[header_index + 1 :], rows))


def _read_body(candidate: _TableCandidate) -> PackedRows:
    """Pack the rows below the header, without unnamed columns, empty rows and repeats of the header."""
    names = candidate.column_names
    headings: dict[str, str] = {}
    for name, heading in zip(names, candidate.headings, strict=True):
        if name in headings:
            raise MammosegError(f"two columns are named {name!r}")
        if name:
            headings[name] = heading
    width = max(index for index, name in enumerate(names) if name) + 1
    header_keys = [get_column_key(name) for name in names]
    table = PackedRows(headings, candidate.delimiter)
    for number, fields in candidate.body:
        if any(fields[len(names) :]):
            raise MammosegError(f"row {number} has more cells than the header; quote text that contains a separator")
        fields = fields[:width] + [""] * (width - len(fields))
        repeats_header = all(get_column_key(field) == key for field, key in zip(fields, header_keys, strict=False))
        if any(fields) and not repeats_header:
            table.append(number, [field for name, field in zip(names, fields, strict=False) if name])
    return table
