"""Parsing a reader's spreadsheet into one read per row, reader and laterality."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.images.view_names import parse_decimals
from mammoseg.tables.columns import COLUMNS, ColumnSpec, ParsedRow, make_choice_parser
from mammoseg.tables.id_columns import read_patient_rows
from mammoseg.tables.reader import get_column_key
from mammoseg.tasks.registry import AnyTask
from mammoseg.validation.reads.column_selection import ReadColumns, select_declared_columns, select_standard_columns
from mammoseg.validation.reads.headings import Heading, is_consensus, parse_standard_heading
from mammoseg.validation.reads.labels import ABSENT, PRESENT, Label, merge_labels, parse_label

ID_COLUMNS = ("patient", "accession", "study", "image", "sop_instance_uid", "id")
_SUMMARY_ROW_TITLES = ("total", "totals", "sum", "mean", "average")
_MIN_ROWS_TO_EXPECT_ZERO = 10

CellLabels = dict[str, Label | ValueError | None]
"""The meaning of each distinct cell of a column: a label, a parse error, or None for a blank."""


def _parse_sampling_weight(cell: str) -> float:
    numbers = parse_decimals(cell)
    if len(numbers) != 1 or numbers[0] <= 0 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ValueError("must be a positive number without a thousands separator")
    return numbers[0]


def _parse_site(cell: str, sites: Sequence[str]) -> str | None:
    return next((site for site in sites if site.casefold() == cell.casefold()), None)


_SHEET_COLUMNS = {
    **{name: COLUMNS[name] for name in ("patient", "issuer", "accession", "study", "image", "study_date", "view")},
    "sop_instance_uid": ColumnSpec(str, "sop_uid image_uid instance_uid"),
    "id": ColumnSpec(COLUMNS["patient"].parse, ambiguous_names="case case_id case_no case_number image_id"),
    "laterality": replace(
        COLUMNS["laterality"],
        parse=make_choice_parser({"L": "l left lt", "R": "r right rt", "": "b both bilateral l/r r/l"}),
    ),
    "reader": ColumnSpec(str, ambiguous_names="reader_name reader_id reader_no read_by radiologist observer rater"),
    "sampling_weight": ColumnSpec(_parse_sampling_weight, "sample_weight"),
}


@dataclass(frozen=True)
class SheetRead:
    """One reader's label in one row.

    Attributes:
        row_number: The row as an editor shows it.
        values: The row's ids, date, laterality, view and weight, by canonical name.
        reader: The reader's name, or blank.
        label: None if the row has no read at all.
    """

    row_number: int
    values: dict[str, Any]
    reader: str
    label: Label | None


@dataclass(frozen=True)
class Sheet:
    """The reads of one task, the rows that they came from, and sentences that say which columns were used."""

    task: AnyTask
    reads: list[SheetRead]
    rows: list[ParsedRow]
    column_notes: list[str]


def read_sheet(
    path: Path,
    tasks: Sequence[AnyTask],
    columns: Sequence[str] = (),
    id_column: str | None = None,
    sites: Sequence[str] = (),
) -> Sheet:
    """Read a sheet of reads.

    Args:
        path: A CSV, TSV or workbook file.
        tasks: The possible tasks. The first that the sheet has reads of is taken.
        columns: The headings of the columns that hold reads. By default they are those with a standard heading.
        id_column: The heading of the column that holds the patient ids. By default it is recognised by its name.
        sites: The names of the results' sites. A column `site` restricts a row to the site that it names.
    """
    column_specs = dict(_SHEET_COLUMNS)
    if sites:
        column_specs["site"] = ColumnSpec(partial(_parse_site, sites=sites), ignore_invalid=True)
    _, rows = read_patient_rows(path, *ID_COLUMNS, columns=column_specs, id_column=id_column)
    rows = [row for row in rows if not _is_summary_row(row)]
    if not rows:
        raise MammosegError(f"{path}: has no rows")
    try:
        if columns:
            task, read_columns = select_declared_columns(rows, tasks, columns)
        else:
            task, read_columns = select_standard_columns(rows, tasks)
        canonical_names = {name: value for name, value in rows[0].canonical_names.items() if name not in read_columns}
        has_reader_column = "reader" in canonical_names.values()
        if has_reader_column:  # The other words of a non-standard heading are then no reader's name.
            read_columns = {
                name: heading if parse_standard_heading(heading.text, task) else replace(heading, reader="")
                for name, heading in read_columns.items()
            }
        reads = _build_reads(rows, task, read_columns, has_reader_column=has_reader_column)
    except MammosegError as error:
        raise MammosegError(f"{path}: {error}") from None
    return Sheet(task, reads, rows, _describe_columns(rows[0], task, read_columns, canonical_names))


def _is_summary_row(row: ParsedRow) -> bool:
    first_cell = next(filter(None, row.fields.values()), "")
    return get_column_key(first_cell) in _SUMMARY_ROW_TITLES


def _build_reads(
    rows: Sequence[ParsedRow], task: AnyTask, columns: ReadColumns, *, has_reader_column: bool
) -> list[SheetRead]:
    groups = defaultdict(list)  # The presence and the grade of one read may have a column each.
    for name, heading in columns.items():
        groups[heading.reader, heading.laterality].append(name)
    labels = {name: _parse_column(rows, name, heading, task) for name, heading in columns.items()}
    _resolve_ones(labels, columns, list(groups.values()), task)

    reader_spellings: dict[str, str] = {}
    reads, errors = [], []
    for row in rows:
        row_reader = " ".join(row.values.get("reader", "").split()) if has_reader_column else ""
        row_reader = reader_spellings.setdefault(get_column_key(row_reader), row_reader)
        row_reads = []
        for (reader, laterality), names in groups.items():
            try:
                label = _merge_cells({columns[name].text: (row.fields[name], labels[name]) for name in names})
            except ValueError as error:
                errors.append(f"row {row.number}: {error}")
                continue
            if label:
                values = row.values | {"laterality": laterality} if laterality else row.values
                row_reads.append(SheetRead(row.number, values, reader or row_reader, label))
        reads += row_reads or [SheetRead(row.number, row.values, row_reader, None)]
    if errors:
        raise MammosegError(format_error_list("these cells cannot be read", errors))
    return _grade_negative_reads(reads, task)


def _parse_column(rows: Sequence[ParsedRow], name: str, heading: Heading, task: AnyTask) -> CellLabels:
    cells = [row.fields[name] for row in rows]
    legend = {float(code): meaning for code, meaning in heading.legend}
    labels: CellLabels = {}
    for cell in set(cells):
        numbers = parse_decimals(cell)
        try:
            if legend and len(numbers) == 1 and numbers[0] not in legend:
                raise ValueError("the heading does not define that code")
            labels[cell] = parse_label(legend[numbers[0]] if legend and len(numbers) == 1 else cell, task)
        except ValueError as error:
            labels[cell] = error
    if labels.keys() & {"+", "'+"}:  # Only beside a plus sign does a dash mean no.
        labels |= dict.fromkeys(labels.keys() & {"-", "'-", "–"}, ABSENT)

    codes = [tuple(parse_decimals(cell)) for cell in cells if labels[cell]]
    has_stated_scale = legend or heading.content == "grade" or task.is_covariate or is_consensus(heading.reader)
    if set(codes) == {(1,), (2,)} and len(codes) >= _MIN_ROWS_TO_EXPECT_ZERO and not has_stated_scale:
        raise MammosegError(
            f"the column {heading.text!r} has only 1 and 2, which may mean yes and no; write the labels as words, "
            "or put 'grade' in its heading"
        )
    return labels


def _resolve_ones(
    labels: dict[str, CellLabels], columns: ReadColumns, groups: Sequence[Sequence[str]], task: AnyTask
) -> None:
    """On a scale that starts at 0, change `1` from a grade to a yes in each column that shows no grades."""
    if task.grade_scale is None or task.grade_scale.first_number != 0:
        return

    def has_grades(name: str) -> bool:
        return columns[name].content == "grade" or any(
            isinstance(label, Label) and label.grade and (columns[name].legend or parse_decimals(cell) != [1])
            for cell, label in labels[name].items()
        )

    # One reader may have seen nothing above grade 1, while another reader's column shows the scale.
    single_columns = [names[0] for names in groups if len(names) == 1]
    sheet_has_grades = any(map(has_grades, single_columns))
    for name, heading in columns.items():
        shares_scale = sheet_has_grades and name in single_columns and heading.content != "presence"
        if not (shares_scale or has_grades(name)):
            labels[name] |= {cell: PRESENT for cell, label in labels[name].items() if getattr(label, "grade", None)}


def _merge_cells(cells: dict[str, tuple[str, CellLabels]]) -> Label | None:
    """Merge one reader's cells in one row. `cells` has each one's text and its column's labels, by heading."""
    labels = []
    for heading_text, (cell, column_labels) in cells.items():
        label = column_labels[cell]
        if isinstance(label, ValueError):
            raise ValueError(f"{heading_text} is {cell[:80]!r}, but {label}")
        if label:
            labels.append(label)
    try:
        return merge_labels(labels) if labels else None
    except ValueError as error:
        raise ValueError(f"{' and '.join(cells)} disagree: {error}; select one with --columns") from None


def _grade_negative_reads(reads: list[SheetRead], task: AnyTask) -> list[SheetRead]:
    """Give `no` the lowest grade, if the sheet has grades and that is the scale's only negative one."""
    scale = task.grade_scale
    if scale is None or scale.positive_index != 1:
        return reads
    positive_reads = [read for read in reads if read.label and read.label.is_positive]
    grading_readers = {read.reader for read in positive_reads if read.label != PRESENT}
    if grading_readers:  # A reader with no positive read, such as a partial consensus, is on the same scale.
        grading_readers |= {read.reader for read in reads} - {read.reader for read in positive_reads}
    lowest_grade = Label.from_grade(scale, 0)
    return [
        replace(read, label=lowest_grade) if read.label == ABSENT and read.reader in grading_readers else read
        for read in reads
    ]


def _describe_columns(
    row: ParsedRow, task: AnyTask, read_columns: ReadColumns, canonical_names: dict[str, str]
) -> list[str]:
    read_descriptions = []
    for heading in read_columns.values():
        laterality = {"L": "left breast", "R": "right breast"}.get(heading.laterality)
        reader = "consensus" if is_consensus(heading.reader) else heading.reader and f"by {heading.reader}"
        details = ", ".join(filter(None, (reader, laterality)))
        read_descriptions.append(f"{heading.text!r} ({details})" if details else repr(heading.text))
    other_descriptions = [f"{row.headings[name]!r} as {canonical}" for name, canonical in canonical_names.items()]
    unused = [repr(row.headings[name]) for name in row.fields if name not in read_columns | canonical_names]
    notes = [
        f"Columns used as reads of {task.name}: {', '.join(read_descriptions)}.",
        f"Other columns used: {', '.join(other_descriptions)}.",
    ]
    return [*notes, f"Columns not used: {', '.join(unused)}."] if unused else notes
