"""Selecting the columns of a sheet that hold reads. A column is taken by its heading, and never by its cells alone."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress

from mammoseg.core.errors import MammosegError
from mammoseg.tables.columns import ParsedRow
from mammoseg.tables.reader import get_column_key
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.validation.reads.headings import (
    Heading,
    find_task_name,
    is_consensus,
    parse_declared_heading,
    parse_standard_heading,
    resembles_read_heading,
)
from mammoseg.validation.reads.labels import describe_labels, parse_label

ReadColumns = dict[str, Heading]
"""The headings of the columns that hold reads, by column name."""


def rank_tasks() -> list[AnyTask]:
    """List the tasks in the order in which their reads are looked for: graded findings first, covariates last."""
    return sorted(TASKS.values(), key=lambda task: (task.is_covariate, task.grade_scale is None))


def select_declared_columns(
    rows: Sequence[ParsedRow], tasks: Sequence[AnyTask], declared_headings: Sequence[str]
) -> tuple[AnyTask, ReadColumns]:
    """Look up the columns that `--columns` names, and determine their task.

    Args:
        rows: The sheet.
        tasks: The possible tasks. The first is taken unless a heading names another.
        declared_headings: The headings, in any letter case and punctuation.
    """
    headings = rows[0].headings
    names_by_key = {get_column_key(name): name for name in rows[0].fields}
    declared_headings = _rejoin_at_commas(declared_headings, names_by_key)
    if missing := [text for text in declared_headings if get_column_key(text) not in names_by_key]:
        raise MammosegError(
            f"has no column {', '.join(missing)}; its columns are {_quote_headings(rows, rows[0].fields)}"
        )
    names = [names_by_key[get_column_key(text)] for text in declared_headings]
    named_tasks = {find_task_name(headings[name]) for name in names} - {""}
    if len(named_tasks) > 1:
        raise MammosegError(f"--columns names reads of {' and '.join(sorted(named_tasks))}; give one task's")
    task = next((task for task in tasks if task.name in named_tasks), tasks[0])
    columns = {}
    for name in names:
        try:
            columns[name] = parse_declared_heading(headings[name], task, headings.values())
        except ValueError as error:
            raise MammosegError(f"the column {headings[name]!r} cannot be read, since {error}") from None
    return task, columns


def select_standard_columns(rows: Sequence[ParsedRow], tasks: Sequence[AnyTask]) -> tuple[AnyTask, ReadColumns]:
    """Find the first task that has reads under standard headings, and their columns.

    Args:
        rows: The sheet.
        tasks: The possible tasks, in order of preference.

    Raises:
        MammosegError: There is none, or the user must declare the columns. The message lists the candidates.
    """
    excluded_names = {*rows[0].canonical_names, *_find_model_columns(rows[0])}
    names = [name for name in rows[0].fields if name not in excluded_names]
    for task in tasks:
        columns = _select_task_columns(rows, names, task)
        if any(_contains_labels(rows, name, task) for name in columns):
            _refuse_model_column_beside_readers(rows, task, columns)
            _refuse_overlooked_readers(rows, names, task, columns)
            return task, columns
    reader_names = [name for name, canonical in rows[0].canonical_names.items() if canonical == "reader"]
    candidates = [name for name in (*names, *reader_names) if any(_contains_labels(rows, name, t) for t in tasks)]
    advice = (
        f"; if the reads are in {_quote_headings(rows, candidates)}, name them with --columns" if candidates else ""
    )
    raise MammosegError(
        f"no column has a standard heading for reads of {' or '.join(task.name for task in tasks)}, such as "
        f"{tasks[0].label!r}, and cells that are {describe_labels(tasks[0])}{advice}"
    )


def _rejoin_at_commas(parts: Sequence[str], column_keys: Container[str]) -> list[str]:
    """Rejoin a heading such as `BAC (1=yes, 2=no)`, which the command line has split at its commas."""
    headings = []
    start = 0
    while start < len(parts):
        stops = range(len(parts), start, -1)
        stop = next((stop for stop in stops if get_column_key("".join(parts[start:stop])) in column_keys), start + 1)
        headings.append(",".join(parts[start:stop]))
        start = stop
    return headings


def _find_model_columns(row: ParsedRow) -> set[str]:
    """If the sheet is a copy of studies.csv or images.csv, return the columns that hold the model's values."""
    model_columns = {name for task in TASKS.values() for name in (*task.study_column_names, *task.image_column_names)}
    has_graded_value = any(task.grade_scale and task.value_column in row.fields for task in TASKS.values())
    is_results_table = has_graded_value or len(model_columns & row.fields.keys()) > 2
    return model_columns if is_results_table else set()


def _select_task_columns(rows: Sequence[ParsedRow], names: Sequence[str], task: AnyTask) -> ReadColumns:
    """Select the columns whose standard heading names `task`, and those that name no task but must be its own."""
    standard = {name: heading for name in names if (heading := parse_standard_heading(rows[0].headings[name], task))}
    named = {name: heading for name, heading in standard.items() if heading.task_name == task.name}
    unnamed = {
        name: each for name, each in standard.items() if not each.task_name and _contains_labels(rows, name, task)
    }
    reader_columns = {name: heading for name, heading in unnamed.items() if heading.reader}
    # A lone `Density` is a covariate beside the reads. Any other task's reads compete for the columns without a task.
    claiming_tasks = [
        other
        for other in rank_tasks()
        for name, heading in standard.items()
        if heading.task_name == other.name
        and (heading.reader or not other.is_covariate)
        and _contains_labels(rows, name, other)
    ]
    if claiming_tasks and claiming_tasks[0] is not task:
        has_reader_names = any(heading.reader for heading in standard.values() if heading.task_name)
        if not has_reader_names and not named and not all(is_consensus(h.reader) for h in reader_columns.values()):
            raise MammosegError(
                f"{_quote_headings(rows, reader_columns)} may be reads of {task.name} or of {claiming_tasks[0].name}; "
                "name the reads with --task and --columns"
            )
        return named

    columns = named | reader_columns
    if any(heading.reader for heading in columns.values()):
        return columns
    generic = {name: each for name, each in unnamed.items() if task.grade_scale or each.content != "grade"}
    if not columns:
        return {name: heading for name, heading in generic.items() if heading.content} or generic
    # Presence and grade may have a column each, as in `BAC` and `Grade`.
    contents = {heading.content or "presence" for heading in named.values()}
    if task.is_covariate:
        return columns
    return columns | {name: each for name, each in generic.items() if each.content and each.content not in contents}


def _refuse_model_column_beside_readers(rows: Sequence[ParsedRow], task: AnyTask, columns: ReadColumns) -> None:
    """Refuse a column that is spelled exactly as the model's own, such as `bac_grade`, beside named readers."""
    model_columns = [name for name, heading in columns.items() if heading.text in task.study_column_names]
    if model_columns and any(heading.reader for heading in columns.values()):
        raise MammosegError(
            f"{_quote_headings(rows, model_columns)} may be the model's own values; "
            "name the columns of reads with --columns"
        )


def _refuse_overlooked_readers(
    rows: Sequence[ParsedRow], names: Sequence[str], task: AnyTask, columns: ReadColumns
) -> None:
    """Where the reads are split by reader or side, refuse a non-standard column that may hold more of them."""
    # A column such as `Reader 2 confidence` annotates the reads in `Reader 2`.
    annotation_prefixes = tuple(f"{name}_" for name, heading in columns.items() if heading.reader or heading.laterality)
    if not annotation_prefixes:
        return
    headings = rows[0].headings
    # A consensus that is blank in some rows was probably given only where its readers differ.
    is_partial_consensus = all(
        is_consensus(heading.reader) and not all(row.fields[name] for row in rows) for name, heading in columns.items()
    )
    candidates = [
        name
        for name in names
        if not (parse_standard_heading(headings[name], task) or name.startswith(annotation_prefixes))
        and (is_partial_consensus or resembles_read_heading(headings[name], task))
        and _contains_labels(rows, name, task)
    ]
    if candidates:
        raise MammosegError(
            f"besides {_quote_headings(rows, columns)}, there may be reads in {_quote_headings(rows, candidates)}; "
            "name every column of reads with --columns"
        )


def _contains_labels(rows: Sequence[ParsedRow], name: str, task: AnyTask) -> bool:
    """Test whether at least half of the column's non-blank cells, and at least one, are labels of `task`."""
    cell_counts = Counter(row.fields[name] for row in rows)
    label_count = blank_count = 0
    for cell, count in cell_counts.items():
        with suppress(ValueError):
            if parse_label(cell, task):
                label_count += count
            else:
                blank_count += count
    return label_count > 0 and 2 * label_count >= len(rows) - blank_count


def _quote_headings(rows: Sequence[ParsedRow], names: Iterable[str]) -> str:
    return ", ".join(repr(rows[0].headings[name]) for name in names)
