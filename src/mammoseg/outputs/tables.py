"""Writing images.csv, studies.csv and the tables of findings. A blank field means "not measured", never zero."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mammoseg.core.filesystem import open_csv_writer
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.outputs.table_columns import get_finding_columns, get_image_columns, get_study_columns
from mammoseg.results.record import Record, Status
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.reviewed import (
    ReviewedImage,
    ReviewedStudy,
    get_reviewed_image_columns,
    get_reviewed_study_columns,
)
from mammoseg.studies.reviewed_findings import add_reviewed_findings, get_reviewed_finding_columns
from mammoseg.studies.study import Study
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS
from mammoseg.tasks.views import format_view_name

IMAGES_TABLE = "images.csv"
STUDIES_TABLE = "studies.csv"

# A manifest's value for one of these replaces the header's. Any other clash of names gets the prefix `manifest_`.
_OVERRIDABLE_COLUMNS = ("sex", "institution", "compressed_thickness_mm")


def get_table_names() -> list[str]:
    """Return the file names of all the tables."""
    return [IMAGES_TABLE, *(task.finding_table for task in TASKS.values() if task.finding_table), STUDIES_TABLE]


def get_image_column_names() -> list[str]:
    """Return the names of `get_image_columns`."""
    return [column.name for column in get_image_columns()]


def get_study_column_names() -> list[str]:
    """Return the names of `get_study_columns`."""
    return [column.name for column in get_study_columns()]


@contextmanager
def _open_table(
    output_directory: OutputDirectory, name: str, column_names: list[str]
) -> Iterator[Callable[[RowFields], object]]:
    with output_directory.replace_file(name) as temporary_path, open_csv_writer(temporary_path, column_names) as write:
        yield write


@contextmanager
def open_study_tables(output_directory: OutputDirectory) -> Iterator[Callable[[Study, ReviewedStudy | None], None]]:
    """Open studies.csv and the tables of findings in `output_directory`, and yield a function that writes a study.

    Rows are written at once, so memory does not grow with the number of studies.
    """
    with ExitStack() as stack:
        study_column_names = [*get_study_column_names(), *get_reviewed_study_columns()]
        write_study_row = stack.enter_context(_open_table(output_directory, STUDIES_TABLE, study_column_names))
        finding_writers = {}
        for task in TASKS.values():
            if task.finding_table:
                column_names = [column.name for column in get_finding_columns(task)]
                column_names += get_reviewed_finding_columns(task)
                table = _open_table(output_directory, task.finding_table, column_names)
                finding_writers[task.name] = stack.enter_context(table)

        def write_study(study: Study, review: ReviewedStudy | None) -> None:
            write_study_row(build_study_row(study) | (review.to_row() if review else {}))
            for task_name, write_finding_row in finding_writers.items():
                for row in build_finding_rows(study, task_name, review):
                    write_finding_row(row)

        yield write_study


@contextmanager
def open_image_table(
    output_directory: OutputDirectory, repository: StudyRepository
) -> Iterator[Callable[[Record, ReviewedImage | None], None]]:
    """Open images.csv, and yield a function that writes an image's row.

    Args:
        output_directory: The directory to write into.
        repository: The results, whose manifest columns are appended to the built-in ones.
    """
    builtin_names = [*get_image_column_names(), *get_reviewed_image_columns()]
    reserved_names = set(builtin_names).difference(_OVERRIDABLE_COLUMNS)
    user_names = {
        name: f"manifest_{name}" if name in reserved_names else name for name in repository.store.get_manifest_columns()
    }
    column_names = list(dict.fromkeys([*builtin_names, *user_names.values()]))
    with _open_table(output_directory, IMAGES_TABLE, column_names) as write_row:

        def write_image(record: Record, review: ReviewedImage | None) -> None:
            row = build_image_row(record) | (review.to_row() if review else {})
            for name, text in record.user_overrides.columns.items():
                if text:
                    row[user_names[name]] = text
            write_row(row)

        yield write_image


def build_image_row(record: Record) -> RowFields:
    """Return the fields of `get_image_columns` for `record`."""
    header = record.header
    row = _build_image_key_fields(record) | {
        "status": record.status,
        "message": record.full_message,
        "warnings": "; ".join(record.all_warnings),
        "study_date": header.study_date,
        "sop_instance_uid": header.sop_instance_uid,
        "overlay": record.previews.overlay if record.previews else None,
        "dicom_seg": record.dicom.segmentation if record.dicom else None,
        "issuer": header.issuer,
        "accession": header.accession,
        "age": header.age,
        "manufacturer": header.manufacturer,
        "device": header.device,
        "kind": header.kind,
        "implant": header.implant,
        "compressed_thickness_mm": header.compressed_thickness_mm,
        "burned_in_annotation": header.burned_in_annotation,
        "sex": header.sex,
        "institution": header.institution,
    }
    if record.status == Status.OK and record.shape:
        row["special_view"] = header.special_view
        row["partial_view"] = header.partial_view
        row["height"], row["width"] = record.shape
    if header.spacing:
        row["pixel_spacing_mm"] = header.spacing.mm
        row["spacing_source"] = header.spacing.source
        if record.breast_area_px is not None:
            row["breast_area_mm2"] = round(record.breast_area_px * header.spacing.mm**2)
    for task, result in record.task_results:
        row[f"{task.name}_model"] = result.model
        if task.has_mask:
            row[f"{task.name}_mask"] = result.mask
            row[f"{task.name}_probabilities"] = result.probability_png
        row |= task.get_image_row(result)
    return row


def build_study_row(study: Study) -> RowFields:
    """Return the fields of `get_study_columns` for `study`."""
    view_names = (format_view_name(record.header) for record in study.records)
    return study.to_row() | {
        "patient": study.patient,
        "study": study.study,
        "study_date": study.date,
        "images": len(study.records),
        "views": ", ".join(sorted(filter(None, view_names))),
        "complete": study.complete,
        "warnings": "; ".join(study.warnings),
        "issuer": study.issuer,
        "notes": "; ".join(study.notes),
    }


def build_finding_rows(study: Study, task_name: str, review: ReviewedStudy | None = None) -> list[RowFields]:
    """Return a study's rows of one table of findings.

    Args:
        study: The study.
        task_name: The task whose table it is.
        review: The readers' work on the study, whose decisions and drawn findings are added.
    """
    task = TASKS[task_name]
    rows = []
    for record in study.records:
        result = record.results.get(task_name)
        model_rows = task.get_finding_rows(study.summaries[task_name], record.image, result) if result else []
        for row in add_reviewed_findings(model_rows, task, record, review):
            rows.append(_build_image_key_fields(record) | row)
    return rows


def _build_image_key_fields(record: Record) -> RowFields:
    header = record.header
    return {
        "image": record.image,
        "patient": header.patient,
        "study": header.study,
        "laterality": header.laterality,
        "view": header.view,
    }
