"""The columns of images.csv, studies.csv and the tables of findings, with their descriptions."""

from typing import get_args

from mammoseg.images.mammogram import ImageKind, SpacingSource
from mammoseg.results.record import Status
from mammoseg.studies.change_reason import ChangeReason
from mammoseg.tasks.columns import Column
from mammoseg.tasks.registry import TASKS, AnyTask

_IMAGE = Column("image", "Path of the input file")
_PATIENT = Column("patient", "Patient id")
_ISSUER = Column("issuer", "Issuer of the patient id")
_STUDY = Column("study", "Study Instance UID, or the manifest's study id")
_STUDY_DATE = Column("study_date", "Date of the study", "date")
_LATERALITY = Column("laterality", "Side of the breast", "category", categories=("L", "R"))
_VIEW = Column("view", "Mammographic view, such as CC or MLO", "category")
_WARNINGS = Column("warnings", "Warnings, separated by semicolons")

_IMAGE_COLUMNS_BEFORE_TASKS = (
    _IMAGE,
    Column("status", "Whether the image was analysed", "category", categories=tuple(map(str, Status))),
    Column("message", "Why the image, or one task, was not analysed"),
    _WARNINGS,
    _PATIENT,
    _STUDY,
    _STUDY_DATE,
    Column("sop_instance_uid", "SOP Instance UID"),
    _LATERALITY,
    _VIEW,
    Column("special_view", "Whether it is not a standard view, such as a magnified, spot or biopsy view", "boolean"),
    Column("width", "Width of the image", "integer", "pixels"),
    Column("height", "Height of the image", "integer", "pixels"),
    Column("pixel_spacing_mm", "Side of a square pixel of the same area", "float", "mm"),
    Column("spacing_source", "Source of the pixel spacing", "category", categories=get_args(SpacingSource)),
    Column("breast_area_mm2", "Projected area of the breast", "integer", "mm²"),
)
_IMAGE_COLUMNS_AFTER_TASKS = (
    Column("overlay", "Preview with the contours, relative to the results directory"),
    Column("dicom_seg", "DICOM Segmentation, relative to the results directory"),
    _ISSUER,
    Column("accession", "Accession number"),
    Column("age", "Age of the patient at the study", "integer", "years"),
    Column("manufacturer", "Manufacturer of the device"),
    Column("device", "Model name of the device"),
    Column("kind", "Kind of image", "category", categories=tuple(filter(None, get_args(ImageKind)))),
    Column("implant", "Whether the header reports a breast implant", "boolean"),
)
_LAST_IMAGE_COLUMNS = (
    Column("partial_view", "Whether the image shows only part of the breast", "boolean"),
    Column("compressed_thickness_mm", "Thickness of the compressed breast", "float", "mm"),
    Column("burned_in_annotation", "Whether the header reports burned-in annotation", "boolean"),
    Column("sex", "Sex of the patient", "category", categories=("F", "M", "O")),
    Column("institution", "Name of the institution"),
)


def get_image_columns() -> list[Column]:
    """Return the columns of images.csv, without those of readers and of the manifest."""
    task_columns: list[Column] = []
    probability_columns: list[Column] = []
    for name, task in TASKS.items():
        task_columns.append(Column(f"{name}_model", f"Id of the {name} model"))
        if task.has_mask:
            task_columns.append(Column(f"{name}_mask", f"The {name} mask, relative to the results directory"))
            probability_columns.append(Column(f"{name}_probabilities", f"The exported {name} probability map"))
        task_columns += task.image_columns
    return [
        *_IMAGE_COLUMNS_BEFORE_TASKS,
        *task_columns,
        *_IMAGE_COLUMNS_AFTER_TASKS,
        *probability_columns,
        *_LAST_IMAGE_COLUMNS,
    ]


def get_study_columns() -> list[Column]:
    """Return the columns of studies.csv, without those of readers."""
    task_columns: list[Column] = []
    for task in TASKS.values():
        task_columns += task.study_columns
        if task.change_unit:
            description = f"Why the change in {task.label} is blank"
            reasons = tuple(map(str, ChangeReason))
            task_columns.append(
                Column(f"{task.name}_change_reason", description, "category", categories=reasons, shareable=True)
            )
    return [
        _PATIENT,
        _STUDY,
        _STUDY_DATE,
        Column("images", "Number of analysed images", "integer"),
        Column("views", "Laterality and view of each analysed image"),
        *task_columns,
        Column("complete", "Whether every standard view that was received was analysed", "boolean"),
        _WARNINGS,
        _ISSUER,
        Column("notes", "Facts about the study that are no fault, such as a unilateral examination"),
    ]


def get_finding_columns(task: AnyTask) -> list[Column]:
    """Return the columns of the table of findings of `task`, without those of readers."""
    return [_IMAGE, _PATIENT, _STUDY, _LATERALITY, _VIEW, *task.finding_columns]
