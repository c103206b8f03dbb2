"""Selection of the column that holds the patient ids, in a table that is joined to results.

A table may have several id columns, such as a participant number beside a hospital number. Their values can overlap,
so the wrong one would join rows to the wrong patients. Where the choice could matter, the user must declare it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from mammoseg.core.errors import MammosegError
from mammoseg.tables.columns import (
    COLUMNS,
    ColumnSpec,
    ParsedRow,
    find_canonical_names,
    find_columns,
    get_accepted_names,
    parse_rows,
)
from mammoseg.tables.id_matching import get_id_match_key
from mammoseg.tables.reader import PackedRows, get_column_key, read_packed_table

_PATIENT = "patient"
_MIN_DISTINCT_FRACTION = 0.5  # of the selected column's distinct values; a column with fewer holds categories
_GENERIC_NAMES = {"id", "no", "nr", "number", "row", "rowid", "rowno", "rownumber"}  # usually a row counter
ID_LIKE_NAME = re.compile(
    r"(^|_)(no|nr|num|ref|code|key|urn|chi)$|(^|_)mrn|number$|nummer$|identifier$|(^|_)(id|pid)(_|$)"
    r"|^(patient|pat|pt|subject|participant|hospital|hosp|chart|record|case|pacs)(id|no|nr|num)?$|^study(id|no)$"
)


def read_patient_rows(
    path: Path, *keys: str, columns: Mapping[str, ColumnSpec] = COLUMNS, id_column: str | None = None
) -> tuple[PackedRows, list[ParsedRow]]:
    """Like `read_rows`, but refuse a table in which several columns could hold the patient id.

    Returns the table as text and its parsed rows. Call `check_id_column` once the results are open.

    Args:
        path: A CSV, TSV or workbook file.
        keys: Canonical names, of which the table must have at least one, under any accepted name.
        columns: The columns to recognize, by canonical name. They include `patient`.
        id_column: The heading of the patient id column, as declared with `--id-column`.
    """
    if id_column:
        table = read_packed_table(path, id_column)
        id_names = [id_column]
    else:
        try:
            table = read_packed_table(path, *keys, synonyms=get_accepted_names(keys, columns))
        except MammosegError as error:
            hint = "; name the column of patient ids with --id-column" if "no column is named" in str(error) else ""
            raise MammosegError(f"{error}{hint}") from None
        id_names = _find_id_columns(path, table, columns[_PATIENT])
    other_columns = {name: spec for name, spec in columns.items() if name != _PATIENT}
    canonical_names = find_canonical_names(table, other_columns, keys) | dict.fromkeys(id_names, _PATIENT)
    return table, list(parse_rows(path, table, columns, canonical_names))


def check_id_column(path: Path, rows: Sequence[ParsedRow], get_known_ids: Callable[[], Iterable[str]]) -> None:
    """Refuse a table in which another id-like column matches the results' patient ids too.

    Skip this call if the user declared the column.

    Args:
        path: The table's file, for the error message.
        rows: The rows from `read_patient_rows`.
        get_known_ids: Returns the patient ids of the results. It is called only if the table has another id column.
    """
    if not rows:
        return
    canonical_names = rows[0].canonical_names
    id_names = [name for name, canonical_name in canonical_names.items() if canonical_name == _PATIENT]
    other_names = [
        name
        for name in rows[0].fields
        if name not in canonical_names and ID_LIKE_NAME.search(name) and get_column_key(name) not in _GENERIC_NAMES
    ]
    if not (id_names and other_names):
        return
    known_keys = set(map(get_id_match_key, get_known_ids())) - {""}
    selected_keys = [get_id_match_key(row.values.get(_PATIENT, "")) for row in rows]
    selected_match_count = len(known_keys.intersection(selected_keys))
    for name in other_names:
        other_keys = [get_id_match_key(row.fields[name]) for row in rows]
        match_count = len(known_keys.intersection(other_keys))
        is_nearly_unique = len(set(other_keys)) >= _MIN_DISTINCT_FRACTION * len(set(selected_keys))
        matches_comparably = match_count > 0 and 2 * match_count >= selected_match_count
        if other_keys != selected_keys and is_nearly_unique and matches_comparably:
            _refuse_candidates(path, [rows[0].headings[candidate] for candidate in (id_names[0], name)])


def _find_id_columns(path: Path, table: PackedRows, spec: ColumnSpec) -> list[str]:
    """Return the columns with an exact name, or else with an ambiguous one. Several must agree in every row."""
    names = find_columns(table, f"{_PATIENT} {spec.names}")
    if not names:
        names = find_columns(table, spec.ambiguous_names)
        names = [name for name in names if get_column_key(name) not in _GENERIC_NAMES] or names
    if len(names) > 1:
        for row in table:
            if len({row.fields[name] for name in names} - {""}) > 1:
                _refuse_candidates(path, [table.headings[name] for name in names])
    return names


def _refuse_candidates(path: Path, headings: Sequence[str]) -> NoReturn:
    candidates = " and ".join(map(repr, headings))
    raise MammosegError(
        f"{path}: the columns {candidates} could each hold the patient id, and they differ; "
        "name the one that has the ids of the images with --id-column"
    )
