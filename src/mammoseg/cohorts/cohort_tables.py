"""Writing the tables of `mammoseg cohort`, in the single pass that also accumulates the summary."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from mammoseg.cohorts.clinical import ClinicalTable, MatchStatus
from mammoseg.cohorts.columns import get_patient_columns, resolve_column_names
from mammoseg.cohorts.participant_flow import EXCLUSION_COLUMNS, FLOW_COLUMNS
from mammoseg.cohorts.patients import Patient, iter_patient_groups
from mammoseg.cohorts.prevalence import PREVALENCE_COLUMNS
from mammoseg.cohorts.sites import ResultSet
from mammoseg.cohorts.summary import CohortSummary
from mammoseg.cohorts.typed_tables import (
    DATA_DICTIONARY_FILE,
    get_parquet_name,
    open_typed_table,
    write_data_dictionary,
)
from mammoseg.core.filesystem import open_csv_writer, write_csv
from mammoseg.core.progress import track_progress
from mammoseg.tables.column_types import TypedColumn, infer_column_type
from mammoseg.tasks.columns import Column, RowFields

PATIENTS_FILE = "patients.csv"
UNMATCHED_FILE = "unmatched.csv"
_EXCLUSIONS_FILE = "exclusions.csv"
_FLOW_FILE = "flow.csv"
_PREVALENCE_FILE = "prevalence.csv"
TABLE_FILES = (
    PATIENTS_FILE,
    get_parquet_name(PATIENTS_FILE),
    DATA_DICTIONARY_FILE,
    _EXCLUSIONS_FILE,
    UNMATCHED_FILE,
    _FLOW_FILE,
    _PREVALENCE_FILE,
)
_UNMATCHED_COLUMNS = ("only_in", "patient", "row", "reason")


class _ClinicalColumns:
    """The clinical table's columns as they appear in patients.csv."""

    def __init__(self, table: ClinicalTable | None, builtin_columns: list[Column]) -> None:
        self.columns: list[Column] = []
        self.warnings: list[str] = []
        self._types_by_name: dict[str, TypedColumn] = {}
        self._output_names: dict[str, str] = {}
        if table is None:
            return
        self._output_names = resolve_column_names(table.columns, [column.name for column in builtin_columns])
        for name, output_name in self._output_names.items():
            if name == table.date_column:
                typed_column = TypedColumn("date", table.index_dates)
            else:
                typed_column = infer_column_type(table.get_column_values(name), table.delimiter)
            self._types_by_name[name] = typed_column
            heading = table.headings[name]
            self.columns.append(
                Column(output_name, f"Column {heading!r} of the clinical table", typed_column.data_type)
            )
            if typed_column.warning:
                self.warnings.append(f"The column {heading!r} was copied as text: {typed_column.warning}.")

    def build_fields(self, patient: Patient) -> RowFields:
        """Every column gets a field, so that it never shows an exam's field of the same name, such as `site`."""
        fields = patient.clinical.fields if patient.clinical else {}
        return {
            output_name: self._types_by_name[name].convert(fields.get(name, ""))
            for name, output_name in self._output_names.items()
        }


def write_tables(directory: Path, result_set: ResultSet, summary: CohortSummary, *, progress: bool) -> None:
    """Write `TABLE_FILES`, and fill in `summary`.

    Args:
        directory: The staging directory.
        result_set: The results.
        summary: An empty summary, which holds the selection.
        progress: Show progress bars.
    """
    clinical = summary.selection.clinical
    builtin_columns = get_patient_columns(
        has_clinical_table=clinical is not None, has_site_column=result_set.has_site_column
    )
    clinical_columns = _ClinicalColumns(clinical, builtin_columns)
    summary.notes += clinical_columns.warnings
    columns = [*builtin_columns, *clinical_columns.columns]
    with ExitStack() as stack:
        patient_paths = directory / PATIENTS_FILE, directory / get_parquet_name(PATIENTS_FILE)
        write_patient = stack.enter_context(open_typed_table(*patient_paths, columns))
        write_exclusion = stack.enter_context(open_csv_writer(directory / _EXCLUSIONS_FILE, EXCLUSION_COLUMNS))
        write_unmatched: Callable[[RowFields], None] | None = None
        if clinical:
            write_unmatched = stack.enter_context(open_csv_writer(directory / UNMATCHED_FILE, _UNMATCHED_COLUMNS))

        records = result_set.repository.iter_records()
        for record in track_progress(records, "Files", len(result_set.store), show=progress):
            for row in summary.flow.add_file(record):
                write_exclusion(row)
        patient_groups = iter_patient_groups(result_set, summary.selection)
        for patients in track_progress(patient_groups, "Patients", None, show=progress):
            for patient in patients:
                summary.add_patient(patient)
                for row in summary.flow.add_patient(patient):
                    write_exclusion(row)
                write_patient(patient.to_row() | clinical_columns.build_fields(patient))
                if write_unmatched and patient.clinical and patient.clinical.status != MatchStatus.JOINED:
                    status = patient.clinical.status
                    write_unmatched({"only_in": "results", "patient": patient.patient_id, "reason": status})
        if write_unmatched and clinical:
            for number, patient_id, reason in clinical.iter_unmatched_rows():
                write_unmatched({"only_in": "clinical table", "patient": patient_id, "row": number, "reason": reason})
                summary.unmatched_row_count += 1

    write_data_dictionary(directory / DATA_DICTIONARY_FILE, {PATIENTS_FILE: columns})
    write_csv(directory / _FLOW_FILE, FLOW_COLUMNS, summary.flow.iter_rows())
    prevalence_rows = (row for finding in summary.measured_findings for row in finding.prevalence.iter_rows())
    write_csv(directory / _PREVALENCE_FILE, PREVALENCE_COLUMNS, prevalence_rows)
