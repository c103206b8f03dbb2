"""Blind reading. Findings are hidden per patient, since one visit's findings give away another's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mammoseg.outputs.report.messages import group_by_message
from mammoseg.outputs.report.payload import Json
from mammoseg.results.record import Status
from mammoseg.review.action_log import ActionLog
from mammoseg.studies.completeness import get_image_label
from mammoseg.studies.study import Study

# Only these fields leave the server while findings are hidden, so that a field which is added later cannot leak.
_STUDY_FIELDS = ("key", "study", "accession", "notes", "revision", "undo", "other_gradings")
_IMAGE_FIELDS = ("name", "path", "status", "side", "view", "special", "kind", "spacing", "pictures", "lost")


@dataclass(frozen=True)
class BlindingState:
    task_name: str  # the task that must be graded
    is_hidden: bool = False
    ungraded_keys: tuple[str, ...] = ()  # the patient's studies to grade before the findings can be shown


def compute_blinding_state(logs: Sequence[ActionLog], listed_keys: Collection[str], task_name: str) -> BlindingState:
    """Return whether a patient's findings are hidden from a reader.

    They are shown once every listed study of the patient is graded and the reader has asked for them. Until then, a
    grade can be corrected and is still blind.

    Args:
        logs: The reader's log of each of the patient's studies.
        listed_keys: The studies to read. If the patient has none of them, all of the patient's studies count.
        task_name: The task that is graded.
    """
    gradable = [log for log in logs if log.study.records]
    required = [log for log in gradable if log.study.key in listed_keys] or gradable
    ungraded_keys = tuple(log.study.key for log in required if not log.is_graded(task_name))
    is_hidden = bool(ungraded_keys) or not all(log.were_findings_shown for log in required)
    return BlindingState(task_name, is_hidden, ungraded_keys)


def remove_findings(study: Study, payload: Json, state: BlindingState) -> Json:
    """Return a study's payload without anything that a model predicted. Warnings on the images themselves remain.

    Args:
        study: The automatic study.
        payload: Its full payload.
        state: The patient's blinding state.
    """
    images, warnings = [], []
    for record, image in zip(study.all_records, payload["images"], strict=True):
        notes = list(record.warnings) if record.status == Status.OK else [*record.warnings, record.message]
        warnings += [(get_image_label(record), note) for note in notes]
        allowed = {field: image[field] for field in _IMAGE_FIELDS}
        images.append(allowed | {"notes": notes, "cells": {}, "findings": [], "outlines": {}})
    return {field: payload[field] for field in _STUDY_FIELDS if field in payload} | {
        "hidden": True,
        "ungraded_keys": state.ungraded_keys,
        "alerts": group_by_message(warnings),
        "read": remove_reviewed_measurements(payload["read"]),
        "images": images,
    }


def remove_reviewed_measurements(read: Json | None) -> Json | None:
    """Return a reader's grades without the reviewed measurements, which derive from the model's masks.

    Args:
        read: The result of `serialize_reviewed_study`, or None.
    """
    return read and {"gradings": read["gradings"], "cells": {}}
