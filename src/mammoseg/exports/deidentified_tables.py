"""Writing the tables and overlays of a de-identified export, in the order of their pseudonyms."""

import pickle
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import cv2

from mammoseg.cohorts.cohort_tables import PATIENTS_FILE
from mammoseg.cohorts.exams import MODEL, READER_MASK, Exam
from mammoseg.cohorts.patients import Patient, iter_patient_groups
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.cohorts.sites import ResultSet
from mammoseg.cohorts.typed_tables import (
    DATA_DICTIONARY_FILE,
    get_parquet_name,
    open_typed_table,
    write_data_dictionary,
)
from mammoseg.core.progress import track_progress
from mammoseg.exports.allowlist import WITHHELD, AllowlistFilter
from mammoseg.exports.deidentified_schema import TableSchema, get_criterion_labels
from mammoseg.exports.mask_sources import ImageMasks
from mammoseg.exports.pseudonyms import PatientPseudonym, Pseudonymizer
from mammoseg.exports.writer import ExportWriter
from mammoseg.outputs.overlays import OVERLAY_SIDE, render_breast_preview, render_overlay
from mammoseg.outputs.tables import IMAGES_TABLE, STUDIES_TABLE, build_finding_rows, build_image_row
from mammoseg.results.record import Record, Status
from mammoseg.results.source_images import reload_source_image
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS

OVERLAY_DIRECTORY = "pictures"
_JPEG_QUALITY = 90


class _SortingBuffer:
    """Named lists of objects in a private temporary database, so that sorting them does not need memory."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.execute("CREATE TABLE items (list_name TEXT, sort_key TEXT, content BLOB)")

    def add(self, list_name: str, sort_key: str, item: object) -> None:
        self._connection.execute("INSERT INTO items VALUES (?, ?, ?)", (list_name, sort_key, pickle.dumps(item)))

    def iter_sorted(self, list_name: str) -> Iterator[Any]:
        query = "SELECT content FROM items WHERE list_name = ? ORDER BY sort_key, rowid"
        return (pickle.loads(content) for (content,) in self._connection.execute(query, (list_name,)))

    def close(self) -> None:
        self._connection.close()


class DeidentifiedTableWriter:
    """Writes one export. The inputs' order follows names, ids or dates, so rows and overlays are sorted first.

    Args:
        writer: The export's directory.
        result_set: The results.
        pseudonymizer: The source of pseudonyms and date shifts.
        schemas: The tables to write.
        include_overlays: Write an overlay of each analysed image.
        allow_burned_in: Also of those whose header says BurnedInAnnotation YES.

    Attributes:
        lookup_rows: Each patient's pseudonym with the true id. They are never part of the export.
        caveats: The task name and the caveat of each model that has a result.
    """

    def __init__(
        self,
        writer: ExportWriter,
        result_set: ResultSet,
        pseudonymizer: Pseudonymizer,
        schemas: Mapping[str, TableSchema],
        *,
        include_overlays: bool,
        allow_burned_in: bool,
    ) -> None:
        self._writer = writer
        self._result_set = result_set
        self._pseudonymizer = pseudonymizer
        self._schemas = schemas
        self._include_overlays = include_overlays
        self._allow_burned_in = allow_burned_in
        self._filter = AllowlistFilter(pseudonymizer)
        self._buffer = _SortingBuffer()
        self._analysed_image_count = 0
        self.lookup_rows: list[RowFields] = []
        self.caveats: set[tuple[str, str]] = set()

    def write(self, selection: CohortSelection) -> None:
        """Write the tables of the cohort that `selection` defines, their data dictionary and the overlays."""
        criterion_labels = get_criterion_labels(selection)
        with closing(self._buffer):
            patient_groups = iter_patient_groups(self._result_set, selection)
            for patients in track_progress(patient_groups, "Patients", None, show=self._writer.progress):
                for patient, pseudonym in self._pseudonymizer.pseudonymize_patients(patients):
                    criterion = patient.exclusion_criterion
                    self._add_patient(patient, pseudonym, criterion_labels[criterion] if criterion else "")
            if self._include_overlays:
                self._write_overlays()
            else:
                self._writer.image_count = self._analysed_image_count
            for name, schema in self._schemas.items():
                self._write_table(name, schema)
        with self._writer.open_file(DATA_DICTIONARY_FILE) as path:
            write_data_dictionary(path, {name: schema.columns for name, schema in self._schemas.items()})
        for name, count in self._filter.withheld_counts.items():
            self._writer.notes.append(
                f"Values of {name} written as {WITHHELD!r}, since they were free text: {count:,}."
            )

    def _add_patient(self, patient: Patient, pseudonym: PatientPseudonym, criterion_label: str) -> None:
        self.lookup_rows.append({"pseudonym": pseudonym.name, "patient": patient.patient_id, "issuer": patient.issuer})
        index_study = (
            self._pseudonymizer.pseudonymize_study(pseudonym, patient.index_exam) if patient.index_exam else ""
        )
        row = patient.to_row() | {"exclusion": criterion_label or patient.exclusion}
        self._add_row(PATIENTS_FILE, pseudonym, [index_study], row, patient.clinical.fields if patient.clinical else {})
        for exam in patient.exams:
            self._add_exam(exam, pseudonym, is_index=exam is patient.index_exam)

    def _add_exam(self, exam: Exam, pseudonym: PatientPseudonym, *, is_index: bool) -> None:
        study = exam.study
        study_name = self._pseudonymizer.pseudonymize_study(pseudonym, exam)
        # The study's own row adds the interval changes, which an exam's fields lack.
        row = study.to_row() | {name: value for name, value in exam.fields.items() if value is not None}
        self._add_row(
            STUDIES_TABLE, pseudonym, [study_name], row | {"is_index": is_index, "images": len(study.records)}
        )

        image_names = self._pseudonymizer.pseudonymize_images(study_name, study.all_records)
        for record, automatic_record in zip(study.all_records, exam.automatic.all_records, strict=True):
            image_name = image_names[record.name]
            row = self._build_image_row(exam, record, automatic_record)
            self._add_row(IMAGES_TABLE, pseudonym, [study_name, image_name], row, record.user_overrides.columns)
            self.caveats.update((task.name, result.caveat) for task, result in automatic_record.task_results)
            if record.status == Status.OK:
                self._analysed_image_count += 1
                self._add_overlay(image_name, exam, automatic_record)

        image_names_by_path = {record.image: image_names[record.name] for record in study.records}
        for task in TASKS.values():
            if task.finding_table:
                for row in build_finding_rows(study, task.name):
                    image_name = image_names_by_path[str(row["image"])]
                    self._add_row(task.finding_table, pseudonym, [study_name, image_name], row)

    def _build_image_row(self, exam: Exam, record: Record, automatic_record: Record) -> RowFields:
        row = build_image_row(record)
        row["site"] = self._result_set.get_directory(record).site
        row["simulated"] = record.user_overrides.columns.get("simulated") == "1" or None
        for task_name, source in _get_mask_sources(exam, record).items():
            row[f"{task_name}_source"] = source
        for task_name, result in automatic_record.results.items():
            row[f"{task_name}_model"] = result.model  # a reader's mask starts from the model's
        return row

    def _add_row(
        self,
        table_name: str,
        pseudonym: PatientPseudonym,
        other_keys: Sequence[str],
        row: RowFields,
        user_fields: Mapping[str, str] | None = None,
    ) -> None:
        schema = self._schemas[table_name]
        fields = self._filter.filter_row(row, schema.builtin_columns, pseudonym)
        fields.update(zip((column.name for column in schema.key_columns), (pseudonym.name, *other_keys), strict=True))
        if user_fields:
            for name, column in schema.user_columns.items():
                fields[name] = column.deidentify(user_fields.get(column.name, ""), pseudonym)
        sort_key = " ".join([pseudonym.name, str(fields.get("study_date") or ""), *other_keys])
        self._buffer.add(table_name, sort_key, fields)

    def _write_table(self, name: str, schema: TableSchema) -> None:
        with (
            self._writer.open_file(name) as csv_path,
            self._writer.open_file(get_parquet_name(name)) as parquet_path,
            open_typed_table(csv_path, parquet_path, schema.columns) as write_row,
        ):
            for fields in self._buffer.iter_sorted(name):
                write_row(fields)

    def _add_overlay(self, image_name: str, exam: Exam, record: Record) -> None:
        if self._include_overlays:
            sources = {name: each for name, each in _get_mask_sources(exam, record).items() if TASKS[name].has_mask}
            masks = ImageMasks.from_exam(exam, record, self._result_set.get_directory(record).path, sources)
            self._buffer.add(OVERLAY_DIRECTORY, image_name, (image_name, masks))

    def _write_overlays(self) -> None:
        outcomes = self._writer.map_images(self._write_overlay, self._buffer.iter_sorted(OVERLAY_DIRECTORY))
        if omitted_count := sum(not was_written for _, was_written in outcomes):
            self._writer.notes.append(
                f"Pictures left out because their header says BurnedInAnnotation YES: {omitted_count:,}. "
                "--allow-burned-in includes them."
            )

    def _write_overlay(self, item: tuple[str, ImageMasks]) -> bool:
        """The overlay is rendered from the source image, so that text is removed and readers' masks are shown."""
        image_name, masks = item
        mammogram, breast = reload_source_image(masks.record)
        # The file's header is used, since records of earlier releases do not have this attribute.
        if mammogram.header.burned_in_annotation and not self._allow_burned_in:
            return False
        preview = render_breast_preview(mammogram, breast, OVERLAY_SIDE)
        overlay = render_overlay(preview, breast, {task_name: masks.load(task_name) for task_name in masks.sources})
        _, jpeg = cv2.imencode(".jpg", overlay[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        with self._writer.open_file(f"{OVERLAY_DIRECTORY}/{image_name}.jpg") as path:
            path.write_bytes(jpeg.tobytes())
        return True


def _get_mask_sources(exam: Exam, record: Record) -> dict[str, str]:
    """Return, by task name, whether the image's measurements are from the model or from a reader's mask."""
    reviewed_image = exam.review.images.get(record.name) if exam.review else None
    corrected_tasks = reviewed_image.corrections if reviewed_image else {}
    return {task.name: MODEL for task, _ in record.task_results} | dict.fromkeys(corrected_tasks, READER_MASK)
