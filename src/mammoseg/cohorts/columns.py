"""The columns of the tables with one row per patient or exam, from which their data dictionary is generated."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from mammoseg.cohorts.annual_change import INTERVAL_TOO_SHORT, get_rate_column
from mammoseg.cohorts.clinical import MatchStatus
from mammoseg.cohorts.exams import SOURCES
from mammoseg.cohorts.index_exam import ExclusionReason, IndexSelection
from mammoseg.images.manufacturers import MANUFACTURER_NAMES, OTHER_MANUFACTURER
from mammoseg.outputs.table_columns import get_image_columns, get_study_columns
from mammoseg.tasks.columns import Column
from mammoseg.tasks.registry import TASKS, AnyTask

_shareable = partial(Column, shareable=True)

SITE_COLUMN = Column("site", "Site: the name given with --site, or else that of the results directory", "category")
READER_COLUMNS = (
    Column("reader", "Reader whose grade is used"),
    Column("reviewed_by", "Readers whose masks are measured"),
)


def get_exam_columns() -> list[Column]:
    """Return the columns that describe an exam, without its measurements."""
    by_name = {column.name: column for column in (*get_image_columns(), *get_study_columns())}
    vendors = tuple(dict.fromkeys((*MANUFACTURER_NAMES, OTHER_MANUFACTURER)))
    return [
        *(by_name[name] for name in ("study", "study_date", "accession", "age")),
        _shareable("vendor", "Manufacturer of the device, under its usual name", "category", categories=vendors),
        *(by_name[name] for name in ("manufacturer", "device", "kind", "implant", "sex", "institution")),
        _shareable("compressed_thickness_mm", "Mean compressed thickness over the standard views", "float", "mm"),
        _shareable("unilateral", "Whether only one breast was imaged", "boolean"),
        by_name["complete"],
    ]


def get_source_column(task: AnyTask) -> Column:
    """Return the column that says whether the values of `task` are the model's or a reader's."""
    description = f"{task.title}: whether the values are the model's or a reader's"
    return _shareable(f"{task.name}_source", description, "category", categories=SOURCES)


def get_task_columns(task: AnyTask) -> list[Column]:
    """Return the columns of `task` for one exam. Those that identify another study are omitted."""
    columns = []
    if not task.is_covariate:
        description = f"{task.title}: whether it is present; blank if unknown or indeterminate"
        columns.append(_shareable(f"{task.name}_present", description, "boolean"))
    columns += [column for column in task.study_columns if column.shareable or column.name.startswith(task.name)]
    columns += [column for column in get_study_columns() if column.name == f"{task.name}_change_reason"]
    columns.append(get_source_column(task))
    by_name = {column.name: column for column in task.study_columns}
    for name in filter(None, (task.value_column, task.grade_column)):
        description = f"The model's own {name}, before any review"
        columns.append(replace(by_name[name], name=f"automatic_{name}", description=description))
    return columns


def get_patient_columns(*, has_clinical_table: bool, has_site_column: bool) -> list[Column]:
    """Return the built-in columns of patients.csv. Those of an exam describe the index exam.

    Args:
        has_clinical_table: Include the columns that describe the join.
        has_site_column: Include `site`.
    """
    columns = [
        Column("patient", "Patient id"),
        Column("issuer", "Issuer of the patient id"),
        *([SITE_COLUMN] if has_site_column else []),
        _shareable("included", "Whether the patient is in the cohort, and so has an index exam", "boolean"),
        _shareable("exclusion", "Why the patient is not included", "category", categories=tuple(ExclusionReason)),
        _shareable("studies", "Number of the patient's studies", "integer"),
        _shareable("index_rule", "How the index exam was selected", "category", categories=tuple(IndexSelection)),
        *get_exam_columns(),
    ]
    for task in TASKS.values():
        columns += [_describe_as_patient_column(column, task) for column in get_task_columns(task)]
        if not task.is_covariate:
            description = f"{task.title}: whether the patient is in the denominator of its prevalence"
            columns.append(_shareable(f"{task.name}_in_prevalence", description, "boolean"))
        if task.change_unit:
            columns += _get_annual_change_columns(task)
    columns += [
        *READER_COLUMNS,
        Column("warnings", "Warnings about the index exam, separated by semicolons"),
        Column("woman", "Key of the patient, which is unique even where ids are not"),
        Column("study_key", "Key of the index exam; report.html#STUDY_KEY opens it"),
    ]
    if has_clinical_table:
        statuses = tuple(MatchStatus)
        columns += [
            _shareable("clinical_match", "Whether a clinical row was joined, or why not", "category", "", statuses),
            _shareable("days_after_clinical_date", "Index exam date minus the clinical index date", "integer", "days"),
        ]
    return columns


def resolve_column_names(user_names: Iterable[str], builtin_names: Sequence[str]) -> dict[str, str]:
    """Return the output name of each user column. One with a built-in name gets the prefix `clinical_`.

    Args:
        user_names: The user's column names.
        builtin_names: The names of the table's other columns.
    """
    user_names = list(user_names)
    used_names = {*builtin_names, *user_names}
    output_names = {}
    for name in user_names:
        output_name = name
        if name in builtin_names:
            while output_name in used_names:
                output_name = f"clinical_{output_name}"
            used_names.add(output_name)
        output_names[name] = output_name
    return output_names


def _describe_as_patient_column(column: Column, task: AnyTask) -> Column:
    """In patients.csv, a change spans the whole follow-up, not the time since the previous study."""
    if column.name == f"{task.name}_change_{task.change_unit}":
        description = f"{task.title}: change in one breast from {task.name}_change_from to {task.name}_change_to"
        return replace(column, description=description)
    if column.name == f"{task.name}_change_reason":
        return replace(column, categories=(*column.categories, INTERVAL_TOO_SHORT))
    return column


def _get_annual_change_columns(task: AnyTask) -> list[Column]:
    unit = next(column.unit for column in task.study_columns if column.name == task.value_column) + "/year"
    rate_column = get_rate_column(task)
    rate_description = f"{task.title}: annual change between the earliest and latest comparable exams"
    return [
        _shareable(rate_column, rate_description, "float", unit),
        _shareable(f"{task.name}_change_years", "Time between those two exams", "float", "years"),
        _shareable(f"{task.name}_change_from", "Date of the earlier of those exams", "date"),
        _shareable(f"{task.name}_change_to", "Date of the later of those exams", "date"),
        _shareable(f"automatic_{rate_column}", f"The model's own {rate_column}, before any review", "float", unit),
    ]
