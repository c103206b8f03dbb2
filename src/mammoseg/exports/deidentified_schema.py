"""The tables and columns of a de-identified export."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mammoseg.cohorts.cohort_tables import PATIENTS_FILE
from mammoseg.cohorts.columns import (
    READER_COLUMNS,
    SITE_COLUMN,
    get_exam_columns,
    get_patient_columns,
    get_source_column,
    get_task_columns,
    resolve_column_names,
)
from mammoseg.cohorts.exclusion_criteria import ExclusionCriterion
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.exports.allowlist import select_columns
from mammoseg.exports.user_columns import UserColumn, UserColumns
from mammoseg.outputs.table_columns import get_finding_columns, get_image_columns, get_study_columns
from mammoseg.outputs.tables import IMAGES_TABLE, STUDIES_TABLE
from mammoseg.tasks.columns import Column
from mammoseg.tasks.registry import TASKS

_PATIENT_KEY = Column("patient", "Pseudonym of the patient")
_STUDY_KEY = Column("study", "Pseudonym of the study")
_INDEX_STUDY_KEY = Column("study", "Pseudonym of the index exam, which the other columns describe")
_IMAGE_KEYS = (_PATIENT_KEY, _STUDY_KEY, Column("image", "Pseudonym of the image"))
_IS_INDEX = Column("is_index", "Whether this is the index exam of an included patient", "boolean", shareable=True)
_SIMULATED = Column("simulated", "Whether a manifest declares the image to be simulated", "boolean", shareable=True)


@dataclass(frozen=True)
class TableSchema:
    """The columns of one exported table.

    Attributes:
        key_columns: The pseudonyms that identify a row.
        builtin_columns: The built-in columns that passed the allowlist.
        user_columns: The user's columns, by their name in this table.
    """

    key_columns: Sequence[Column]
    builtin_columns: Sequence[Column]
    user_columns: dict[str, UserColumn]

    @property
    def columns(self) -> list[Column]:
        """All the columns, in order."""
        user_columns = [
            Column(name, f"Sender's column: {column.description}", column.data_type)
            for name, column in self.user_columns.items()
        ]
        return [*self.key_columns, *self.builtin_columns, *user_columns]


def get_criterion_labels(selection: CohortSelection) -> dict[ExclusionCriterion, str]:
    """Return the exported text of each criterion of `selection`. Its column and value may be confidential."""
    return {each: f"sender's criterion {number}" for number, each in enumerate(selection.exclusion_criteria, 1)}


def build_schemas(
    selection: CohortSelection, user_columns: UserColumns, has_site_column: bool
) -> dict[str, TableSchema]:
    """Return the schema of each table, by its CSV file name.

    Args:
        selection: The cohort's definition.
        user_columns: The columns that `--keep` selected.
        has_site_column: Whether the tables have a site column.
    """
    patient_columns = []
    has_clinical_table = selection.clinical is not None
    for column in get_patient_columns(has_clinical_table=has_clinical_table, has_site_column=has_site_column):
        if column.name == "exclusion":
            column = replace(column, categories=(*column.categories, *get_criterion_labels(selection).values()))
        patient_columns.append(column)

    site_columns = [SITE_COLUMN] if has_site_column else []
    image_count_column = next(column for column in get_study_columns() if column.name == "images")
    study_columns = [*site_columns, _IS_INDEX, *get_exam_columns(), image_count_column]
    for task in TASKS.values():
        study_columns += get_task_columns(task)
    study_columns += READER_COLUMNS
    image_columns = [*site_columns, *get_image_columns(), *map(get_source_column, TASKS.values()), _SIMULATED]

    schemas = {
        PATIENTS_FILE: _build_schema((_PATIENT_KEY, _INDEX_STUDY_KEY), patient_columns, user_columns.clinical),
        STUDIES_TABLE: _build_schema((_PATIENT_KEY, _STUDY_KEY), study_columns),
        IMAGES_TABLE: _build_schema(_IMAGE_KEYS, image_columns, user_columns.manifest),
    }
    for task in TASKS.values():
        if task.finding_table:
            schemas[task.finding_table] = _build_schema(_IMAGE_KEYS, get_finding_columns(task))
    return schemas


def _build_schema(
    key_columns: Sequence[Column], columns: Iterable[Column], user_columns: Sequence[UserColumn] = ()
) -> TableSchema:
    builtin_columns = select_columns(columns)
    builtin_names = [column.name for column in (*key_columns, *builtin_columns)]
    output_names = resolve_column_names((column.name for column in user_columns), builtin_names)
    return TableSchema(key_columns, builtin_columns, {output_names[column.name]: column for column in user_columns})
