"""The tasks and one study as JSON for the pages' scripts. The report and `review` use the same format."""

from dataclasses import asdict
from typing import Any

from mammoseg.outputs.overlays import extract_exact_contours
from mammoseg.outputs.report.finding_cards import build_finding_cards
from mammoseg.outputs.report.messages import get_incomplete_reasons, get_study_warnings, get_unmeasured_reasons
from mammoseg.results.read_schema import Grading, MaskCorrection, get_grade_scale
from mammoseg.results.record import PreviewFiles, Record, Status
from mammoseg.studies.reviewed import ReviewedImage, ReviewedStudy
from mammoseg.studies.study import Study
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

Json = dict[str, Any]


def serialize_task(task: AnyTask) -> Json:
    """Return how the pages display a task.

    Args:
        task: The task.
    """
    return {
        "name": task.name,
        "label": task.label,
        "title": task.title,
        "colour": "#{:02x}{:02x}{:02x}".format(*task.color),
        "outlined": task.has_mask,
        "grades": task.grade_scale.labels if task.grade_scale else [],
        "image": [asdict(column) for column in task.image_report_columns],
        "study": [asdict(column) for column in task.study_report_columns],
    }


def select_displayed_fields(row: RowFields) -> RowFields:
    """Return the values of the tasks' report columns, in the order of the columns.

    Args:
        row: A study's row.
    """
    return {column.column: row.get(column.column) for task in TASKS.values() for column in task.study_report_columns}


def get_source_views(row: RowFields) -> dict[str, str]:
    """Return, for each task whose study value is one view's, the name of that view, such as "L MLO".

    Args:
        row: A study's row.
    """
    return {name: str(row[f"{name}_view"]) for name in TASKS if row.get(f"{name}_view")}


def is_within_noise(row: RowFields, task_name: str) -> bool:
    """Return whether a study's interval change is below the minimal detectable change.

    Args:
        row: The study's row.
        task_name: The task's name.
    """
    return bool(row.get(f"{task_name}_change_within_noise"))


def serialize_grading(grading: Grading) -> Json:
    """Return one reader's grade.

    Args:
        grading: A revision that has a grade or says "cannot assess".
    """
    grade_scale = get_grade_scale(grading.task)
    content: Json = {
        "task": grading.task,
        "reader": grading.reader,
        "category": grading.label,
        "blind": grading.blind,
        "blind_category": None if grading.blind_grade is None else grade_scale.labels[grading.blind_grade],
        "scale": grading.scale_name,
        "level": grading.level,
        "label": grading.label,
        "number": None if grading.grade is None else grade_scale.first_number + grading.grade,
    }
    if grading.scale and grading.level is not None:
        content["label"] = grading.scale.levels[grading.level].label
        content["number"] = grading.scale.first_number + grading.level
    return content


def serialize_reviewed_study(review: ReviewedStudy) -> Json:
    """Return a study's reviewed values and grades. Of each task's grades, the first counts.

    Args:
        review: The reviewed study.
    """
    gradings = sorted((*review.gradings, *review.unassessable), key=lambda grading: not grading.is_consensus)
    return {
        "cells": {name: value for name, value in review.to_row().items() if name.startswith("reviewed_")},
        "source_views": get_source_views(review.study.to_row()),
        "gradings": [serialize_grading(grading) for grading in gradings],
    }


def serialize_study(study: Study, review: ReviewedStudy | None, *, include_outlines: bool = False) -> Json:
    """Return everything that a study's page shows.

    Args:
        study: The automatic study.
        review: The reviewed study, if a reader has worked on it.
        include_outlines: Include the model's exact outlines for every image. By default, only for reviewed images;
            the report loads the others from `pictures/`.
    """
    row = study.to_row()
    missing_names = {record.name for records in study.missing_views.values() for record in records}
    images = []
    for record, findings in zip(study.all_records, build_finding_cards(study, review), strict=True):
        image = _serialize_image(record, review.images.get(record.name) if review else None, include_outlines)
        images.append(
            image | {"findings": findings, "lost": record.status != Status.OK and record.name in missing_names}
        )
    return {
        "key": study.key,
        "study": study.study,
        "accession": max(record.header.accession for record in study.all_records),
        "alerts": get_study_warnings(study),
        "gaps": get_incomplete_reasons(study),
        "notes": study.notes,
        "reasons": {name: reasons for name in TASKS if (reasons := get_unmeasured_reasons(study, name))},
        "cells": select_displayed_fields(row),
        "source_views": get_source_views(row),
        "changes": {
            name: asdict(change) | {"within_noise": is_within_noise(row, name)}
            for name, change in study.changes.items()
        },
        "change_reasons": {name: reason for name in study.breasts if (reason := study.get_blank_change_reason(name))},
        "read": serialize_reviewed_study(review) if review else None,
        "images": images,
    }


def serialize_preview_geometry(previews: PreviewFiles) -> Json:
    """Return which part of an image its previews show, and how they are set upright.

    Args:
        previews: The image's preview files.
    """
    return {"box": previews.box, "chest_on_right": previews.chest_on_right, "turns": previews.rot90_count}


def _serialize_image(record: Record, reviewed: ReviewedImage | None, include_outlines: bool) -> Json:
    header = record.header
    content: Json = {
        "path": record.image,
        "status": record.status,
        "side": header.laterality,
        "view": header.view,
        "special": header.special_view,
        "kind": header.kind,
        "spacing": header.spacing and [header.spacing.column, header.spacing.row],
        "notes": list(filter(None, [record.full_message, *record.all_warnings])),
        "cells": {},
        "pictures": None,
    }
    if previews := record.previews:
        files = {"plain": previews.without_overlay, "outlines": previews.contours}
        content["pictures"] = serialize_preview_geometry(previews) | files
    for task, result in record.task_results:
        row = task.get_image_row(result)
        content["cells"] |= {column.column: row.get(column.column) for column in task.image_report_columns}
    if reviewed:
        content["cells"] |= reviewed.to_row()
        content["corrections"] = {name: _serialize_correction(each) for name, each in reviewed.corrections.items()}
    if reviewed or include_outlines:
        content["outlines"] = {
            task.name: extract_exact_contours(result.outline) for task, result in record.task_results if result.outline
        }
    return content


def _serialize_correction(correction: MaskCorrection) -> Json:
    rings = extract_exact_contours(correction.outline) if correction.outline else []
    return {"reader": correction.reader, "rings": rings}
