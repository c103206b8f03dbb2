"""Saving of a reader's action: the checks against stale and repeated requests, and the revisions that it writes."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from mammoseg.core.errors import MammosegError
from mammoseg.core.schema import Schema
from mammoseg.results.annotations import ReadStore, RevisionConflictError
from mammoseg.results.corrections import ImageLoader, remeasure_corrections
from mammoseg.results.read_schema import (
    GradeAction,
    Grading,
    LoggedAction,
    MaskCorrection,
    PageAction,
    ReaderScale,
    RevealAction,
    UndoAction,
)
from mammoseg.review.action_log import ActionLog, Revision
from mammoseg.review.blinding import BlindingState
from mammoseg.review.mask_editing import MaskEditor
from mammoseg.tasks.registry import TASKS

_HIDDEN_MESSAGE = "masks cannot be changed while the findings are hidden"
_MASK_ACTION_DESCRIPTIONS = {
    "decide": "your last decision on a finding",
    "accept_remaining": "accepting the remaining findings",
    "stroke": "your last stroke",
    "adopt": "adopting a reader's outlines",
    "import": "the import of a mask",
}


class ActionRequest(Schema):
    id: str = Field(min_length=8, max_length=64)  # chosen by the page, and the same in every retry
    revision: str  # `ActionLog.compute_revision` of the study as it was on screen
    action: PageAction = Field(discriminator="kind")


def save_action(
    request: ActionRequest,
    log: ActionLog,
    patient_logs: Sequence[ActionLog],
    blinding: BlindingState,
    *,
    reads: ReadStore,
    scales: Mapping[str, ReaderScale],
    load_image: ImageLoader,
) -> str:
    """Save an action at most once, and return the study's revision right after it. The caller holds the lock.

    Args:
        request: The action, its id, and the revision that was on screen.
        log: The reader's log of the study.
        patient_logs: In a blind session, the reader's logs of all the patient's studies.
        blinding: Whether the patient's findings are hidden.
        reads: The stored reads.
        scales: The reader's scale for each graded task, by task name.
        load_image: Returns the decoded image of a record.
    """
    if saved_time := log.find_action_time(request.id):
        return log.compute_revision(until=saved_time)  # a retry, after the response was lost
    if request.revision != log.compute_revision():
        raise RevisionConflictError("the study has changed since it was displayed, in another tab or by a new analysis")

    action = request.action
    logged = log.start_action(action, request.id)
    revisions: Sequence[Revision]
    if isinstance(action, GradeAction):
        revisions = _build_grade(action, logged, log, scales)
    elif isinstance(action, RevealAction):
        revisions = _build_reveal(request, patient_logs, blinding)
    elif isinstance(action, UndoAction):
        revisions = log.build_undo(logged)
    elif blinding.is_hidden:
        raise MammosegError(_HIDDEN_MESSAGE)
    else:
        revisions = MaskEditor(log, reads, load_image).build_revisions(action, logged)

    if blinding.is_hidden and not isinstance(action, RevealAction):
        revisions = [_apply_blinding(revision, log) for revision in revisions]
    reads.append(revisions)
    if isinstance(action, UndoAction):
        for record in log.study.records:
            remeasure_corrections(reads, record)  # the restored mask may predate a change of spacing or thresholds
    return ActionLog(log.study, reads, log.reader).compute_revision()


def describe_undo(log: ActionLog, *, is_hidden: bool) -> str | None:
    """Return what an undo would take back, such as "your last stroke", or None if there is nothing.

    Args:
        log: The reader's log of the study.
        is_hidden: Whether the findings are hidden, in which case masks cannot be changed.
    """
    revisions = log.find_undoable()
    if not revisions or (is_hidden and isinstance(revisions[0], MaskCorrection)):
        return None
    revision = revisions[0]
    if isinstance(revision, Grading):
        return f"your grade ({TASKS[revision.task].label})"
    return _MASK_ACTION_DESCRIPTIONS.get(revision.action.kind, "your last mask edit")


def _build_grade(
    action: GradeAction, logged: LoggedAction, log: ActionLog, scales: Mapping[str, ReaderScale]
) -> list[Grading]:
    if action.task not in scales:
        raise MammosegError(f"task must be {' or '.join(scales)}, got {action.task!r}")
    if not log.study.records:
        raise MammosegError("the study has no analysed image to grade")
    return [log.build_grading(logged, action.task, None).with_level(scales[action.task], action.level)]


def _build_reveal(request: ActionRequest, patient_logs: Sequence[ActionLog], blinding: BlindingState) -> list[Grading]:
    """Record in each of the patient's studies that its findings were shown."""
    if blinding.ungraded_keys:
        raise MammosegError("the findings stay hidden until all of this patient's listed studies are graded")
    task_name = blinding.task_name
    return [
        log.build_grading(log.start_action(request.action, request.id), task_name, log.get_grading(task_name))
        for log in patient_logs
        if log.study.records and not log.were_findings_shown
    ]


def _apply_blinding(revision: Revision, log: ActionLog) -> Grading:
    """A grade is blind, and replaces an earlier blind one, as long as the study's findings were never shown."""
    if isinstance(revision, MaskCorrection):
        raise MammosegError(_HIDDEN_MESSAGE)
    if log.were_findings_shown:
        return revision
    return revision.model_copy(update={"blind_grade": revision.grade, "findings_shown": False})
