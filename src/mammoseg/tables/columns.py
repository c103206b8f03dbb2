"""The columns that mammoseg recognizes in any table: their accepted names, and the parsers of their values."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.images.mammogram import MAX_AGE_YEARS
from mammoseg.images.view_names import normalize_view, parse_decimals
from mammoseg.tables.dates import infer_date_order, parse_date, parse_date_or_serial
from mammoseg.tables.reader import PackedRows, get_column_key, read_packed_table

Parser = Callable[[str], Any]  # Raises ValueError with a message that continues "NAME is VALUE, but".

_MISSING_VALUE_MARKERS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
_NO_SPELLINGS = "0 no n false none absent negative"
_YES_SPELLINGS = "1 yes y true present positive"


def make_choice_parser(spellings_by_value: Mapping[Any, str]) -> Parser:
    """Return a case-insensitive parser for a fixed set of values.

    Args:
        spellings_by_value: For each value, its lower-case spellings, separated by spaces.
    """
    values_by_spelling = {
        spelling: value for value, spellings in spellings_by_value.items() for spelling in spellings.split()
    }

    def parse_choice(text: str) -> Any:
        spelling = re.sub(r"[.,]0+$", "", text.lower())
        if spelling not in values_by_spelling:
            raise ValueError(f"must be one of {', '.join(values_by_spelling)}")
        return values_by_spelling[spelling]

    return parse_choice


parse_density = make_choice_parser({1: "1 a", 2: "2 b", 3: "3 c", 4: "4 d"})
parse_split = make_choice_parser({"train": "train training", "val": "val valid validation", "test": "test testing"})
parse_laterality = make_choice_parser({"L": "l left lt", "R": "r right rt"})
parse_yes_no = make_choice_parser({False: _NO_SPELLINGS, True: _YES_SPELLINGS})
parse_sex = make_choice_parser({"F": "f female woman", "M": "m male man", "O": "o other"})
_parse_flag = make_choice_parser({"0": _NO_SPELLINGS, "1": _YES_SPELLINGS})
_parse_image_kind = make_choice_parser(
    {
        "digital": "digital ffdm dm",
        "synthesized": "synthesized synthesised synthetic s2d c-view",
        "film": "film sfm analog analogue",
    }
)


def _parse_path(text: str) -> str:
    if "\0" in text or "\n" in text:
        raise ValueError("a path is one line of text; is a quote left open?")
    return text.replace("\\", "/")


def _parse_identifier(text: str) -> str:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", text, re.IGNORECASE):
        raise ValueError("a spreadsheet has rounded that id; format the column as text and enter it again")
    return text


def _parse_spacing_mm(text: str) -> float:
    without_unit, is_micrometres = re.subn(r"[uμ]m$", "", text.lower().removesuffix("mm"))
    spacings = parse_decimals(without_unit)
    if len(spacings) not in (1, 2) or min(spacings) <= 0:
        raise ValueError("must be a positive number of millimetres")
    if not math.isclose(spacings[0], spacings[-1], rel_tol=1e-3):
        raise ValueError("must be one number, since only a DICOM header can state pixels that are not square")
    return spacings[0] / 1000 if is_micrometres else spacings[0]


def _parse_age(text: str) -> int:
    numbers = parse_decimals(re.sub(r"y(ears?|rs?)?$", "", text.lower()))
    if len(numbers) != 1 or not 1 <= numbers[0] <= MAX_AGE_YEARS:
        raise ValueError("must be a number of years")
    return int(numbers[0])


@dataclass(frozen=True)
class ColumnSpec:
    """How one column is recognized and parsed.

    Args:
        parse: The parser of a non-blank value.
        names: Space-separated names that always denote this column, besides its canonical name.
        ambiguous_names: Space-separated names that could denote something else. One of them is used only if the
            table has none of `names` and all its values can be parsed.
        ignore_invalid: Treat a value that cannot be parsed as blank.
    """

    parse: Parser
    names: str = ""
    ambiguous_names: str = ""
    ignore_invalid: bool = False


COLUMNS = {
    "image": ColumnSpec(_parse_path, ambiguous_names="image_path image_file file_path path file file_name image_name"),
    "mask": ColumnSpec(_parse_path, ambiguous_names="mask_path mask_file mask_file_path mask_name"),
    "ignore_mask": ColumnSpec(_parse_path),
    "patient": ColumnSpec(
        _parse_identifier,
        "patient_id pat_id patient_number patient_no mrn patient_mrn medical_record_number",
        "pid subject subject_id participant participant_id",
    ),
    "issuer": ColumnSpec(str, "issuer_of_patient_id assigning_authority"),
    "study": ColumnSpec(_parse_identifier, "study_uid study_instance_uid", "study_id exam_id"),
    "accession": ColumnSpec(_parse_identifier, "accession_number accession_no accession_num acc_no acc_num"),
    "study_date": ColumnSpec(
        parse_date, "date exam_date examination_date date_of_exam date_of_study", "acquisition_date"
    ),
    "split": ColumnSpec(parse_split, "data_split", "set subset partition"),
    "laterality": ColumnSpec(parse_laterality, "side image_laterality breast_side left_or_right_breast", "breast lat"),
    "view": ColumnSpec(normalize_view, "view_position image_view", "projection"),
    "density": ColumnSpec(parse_density, ambiguous_names="breast_density acr_density birads_density acr"),
    "pixel_spacing_mm": ColumnSpec(
        _parse_spacing_mm,
        "pixel_spacing spacing spacing_mm pixel_size pixel_size_mm mm_per_pixel",
        "imager_pixel_spacing",
    ),
    "age": ColumnSpec(_parse_age, "patient_age patient_s_age age_years age_at_exam age_at_study", ignore_invalid=True),
    "manufacturer": ColumnSpec(str, ambiguous_names="vendor"),
    "device": ColumnSpec(str, "manufacturer_model_name manufacturer_s_model_name", "device_model scanner machine"),
    "kind": ColumnSpec(_parse_image_kind, "image_kind", ignore_invalid=True),
    "implant": ColumnSpec(
        parse_yes_no, "implants has_implant breast_implant breast_implant_present", ignore_invalid=True
    ),
    "has_mass": ColumnSpec(_parse_flag, "mass_present", ignore_invalid=True),
    "bac_label": ColumnSpec(make_choice_parser({"none": _NO_SPELLINGS}), ignore_invalid=True),
    "simulated": ColumnSpec(_parse_flag, ignore_invalid=True),
}


@dataclass(frozen=True)
class ParsedRow:
    """One row of a table, as text and parsed."""

    number: int  # as an editor shows it
    fields: dict[str, str]  # the text of every field, by the table's column name
    values: dict[str, Any]  # the parsed, non-blank values of the recognized columns, by canonical name
    canonical_names: Mapping[str, str]  # by the table's column name, for the recognized columns
    headings: Mapping[str, str]  # as written in the file, by the table's column name


def read_rows(path: Path, *keys: str, columns: Mapping[str, ColumnSpec] = COLUMNS) -> list[ParsedRow]:
    """Read and parse a table. One error lists all the values that are invalid or contradict another column.

    Args:
        path: A CSV, TSV or workbook file.
        keys: Canonical names, of which the table must have at least one, under any accepted name.
        columns: The columns to recognize, by canonical name.
    """
    return list(stream_rows(path, *keys, columns=columns))


def stream_rows(path: Path, *keys: str, columns: Mapping[str, ColumnSpec] = COLUMNS) -> Iterator[ParsedRow]:
    """Like `read_rows`, but yield one row at a time. An error is raised after the last row.

    Args:
        path: A CSV, TSV or workbook file.
        keys: Canonical names, of which the table must have at least one, under any accepted name.
        columns: The columns to recognize, by canonical name.
    """
    table = read_packed_table(path, *keys, synonyms=get_accepted_names(keys, columns))
    yield from parse_rows(path, table, columns, find_canonical_names(table, columns, keys))


def get_accepted_names(keys: Iterable[str], columns: Mapping[str, ColumnSpec]) -> list[str]:
    """Return the other names under which these columns are recognized.

    Args:
        keys: Canonical names.
        columns: The columns to recognize, by canonical name.
    """
    return [name for key in keys for name in f"{columns[key].names} {columns[key].ambiguous_names}".split()]


def find_canonical_names(table: PackedRows, columns: Mapping[str, ColumnSpec], keys: Sequence[str]) -> dict[str, str]:
    """Return the canonical name of each of the table's columns that is recognized.

    Args:
        table: The table.
        columns: The columns to recognize, by canonical name.
        keys: Canonical names for which an ambiguous name is used even if some of its values are invalid.
    """
    canonical_names: dict[str, str] = {}
    for canonical_name, spec in columns.items():
        names = find_columns(table, f"{canonical_name} {spec.names}")
        if not names:
            candidates = find_columns(table, spec.ambiguous_names)
            names = [name for name in candidates if canonical_name in keys or _can_parse(table, name, spec)][:1]
        canonical_names |= dict.fromkeys(names, canonical_name)
    return canonical_names


def find_columns(table: PackedRows, names: str) -> list[str]:
    """Return the table's columns that have one of these names, ignoring case and separators, in the order of `names`.

    Args:
        table: The table.
        names: Space-separated names.
    """
    keys = dict.fromkeys(map(get_column_key, names.split()))
    return [name for key in keys for name in table.column_names if get_column_key(name) == key]


def parse_rows(
    path: Path, table: PackedRows, columns: Mapping[str, ColumnSpec], canonical_names: Mapping[str, str]
) -> Iterator[ParsedRow]:
    """Yield each row with its recognized columns parsed. An error for all invalid values is raised after the last.

    Args:
        path: The table's file, for the error message.
        table: The table.
        columns: The columns to recognize, by canonical name.
        canonical_names: The canonical name of each of the table's columns that is to be parsed.
    """
    parsers = {name: _make_column_parser(table, name, columns[key]) for name, key in canonical_names.items()}
    errors = []
    for row in table:
        values: dict[str, Any] = {}
        source_names: dict[str, str] = {}
        for name, canonical_name in canonical_names.items():
            text = row.fields[name]
            try:
                value = parsers[name](text)
            except ValueError as error:
                if not columns[canonical_name].ignore_invalid:
                    errors.append(f"row {row.number}: {name} is {text[:80]!r}, but {error}")
                continue
            if value is None:
                continue
            if canonical_name not in values:
                values[canonical_name] = value
                source_names[canonical_name] = name
            elif values[canonical_name] != value:
                both_names = f"{source_names[canonical_name]} and {name}"
                errors.append(f"row {row.number}: {both_names} both mean {canonical_name}, and disagree; rename one")
        yield ParsedRow(row.number, row.fields, values, canonical_names, table.headings)
    if errors:
        raise MammosegError(format_error_list(str(path), errors))


def is_missing(text: str) -> bool:
    """Return whether a field is blank or a marker of a missing value, such as `NA`.

    Args:
        text: The field.
    """
    return text.lower() in _MISSING_VALUE_MARKERS


def parse_cell(column: ColumnSpec, text: str) -> Any:
    """Return a field's value, or None if it is missing. Raises ValueError if it is invalid.

    Args:
        column: The field's column.
        text: The field.
    """
    if is_missing(text) or (text.lower() == "none" and not column.ignore_invalid):
        return None
    if column.parse is not _parse_path:
        text = unicodedata.normalize("NFKC", text)
    return column.parse(text)


def parse_dates(values: Iterable[str], context: str, *, allow_serial: bool = False) -> dict[str, date]:
    """Return the date for each non-missing value of one column, or raise one error that lists the invalid values.

    Args:
        values: The text of every field of the column.
        context: The start of the error message, which names the column.
        allow_serial: Read five-digit numbers as spreadsheet serial dates.
    """
    distinct_values = list(dict.fromkeys(values))
    parse = parse_date_or_serial if allow_serial else parse_date
    column = ColumnSpec(partial(parse, order=infer_date_order(distinct_values)))
    dates = {}
    errors = []
    for value in distinct_values:
        try:
            if iso_date := parse_cell(column, value):
                dates[value] = date.fromisoformat(iso_date)
        except ValueError as error:
            errors.append(f"a cell is {value[:80]!r}, but {error}")
    if errors:
        raise MammosegError(format_error_list(context, errors))
    return dates


def _make_column_parser(table: PackedRows, name: str, spec: ColumnSpec) -> Parser:
    """Return a cached parser for one column. A date parser is bound to the field order that the column shows."""
    if spec.parse is parse_date:
        order = infer_date_order(row.fields[name] for row in table)
        spec = ColumnSpec(partial(parse_date, order=order))
    return lru_cache(maxsize=2**14)(partial(parse_cell, spec))


def _can_parse(table: PackedRows, name: str, spec: ColumnSpec) -> bool:
    parse = _make_column_parser(table, name, spec)
    try:
        for row in table:
            parse(row.fields[name])
    except ValueError:
        return False
    return True
