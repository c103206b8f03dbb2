"""Application of a reader's actions to the lesions of a study."""

from collections.abc import Iterator

import cv2
import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.outputs.masks import load_model_mask
from mammoseg.results.annotations import ReadStore, compute_image_id
from mammoseg.results.corrections import ImageLoader, build_correction, get_reader_correction
from mammoseg.results.lesions import LesionSet
from mammoseg.results.mask_region import MaskRegion
from mammoseg.results.read_schema import (
    AcceptRemainingAction,
    AdoptAction,
    DecisionAction,
    LoggedAction,
    MaskAction,
    MaskCorrection,
    StrokeAction,
)
from mammoseg.results.record import Record
from mammoseg.review.action_log import ActionLog
from mammoseg.review.errors import find_record
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.registry import TASKS, AnyTask, get_task


class MaskEditor:
    """Builds the mask revisions of an action. A reader starts from the model's mask, never from another reader's.

    Args:
        log: The reader's actions on the study so far.
        reads: The stored reads.
        load_image: Returns the decoded image of a record.
    """

    def __init__(self, log: ActionLog, reads: ReadStore, load_image: ImageLoader) -> None:
        self._log = log
        self._reads = reads
        self._load_image = load_image

    def build_revisions(self, action: MaskAction, logged: LoggedAction) -> list[MaskCorrection]:
        """Return a revision for each mask that an action changes or confirms for the first time.

        An action that changes nothing still gets one revision, so that undoing it does not undo the action before it.

        Args:
            action: What the reader did.
            logged: The same action with its id and time.
        """
        changed, unchanged = [], []
        for record, task in self._find_subjects(action):
            record = self._attach_model_outline(record, task)
            previous = self._log.get_correction(record, task.name)
            lesions = self._apply(action, record, LesionSet.from_correction(task, record, previous))
            revision = build_correction(logged, record, lesions, previous, self._load_image)
            if previous and previous.lesions == revision.lesions:
                unchanged.append(revision)
            else:
                changed.append(revision)
        return changed or unchanged[:1]

    def _find_subjects(self, action: MaskAction) -> Iterator[tuple[Record, AnyTask]]:
        if isinstance(action, DecisionAction | StrokeAction):
            task = get_task(action.task)
            if not task.has_mask:
                raise MammosegError(f"task {task.name!r} has no mask")
            yield find_record(self._log.study, action.image), task
            return
        # Identical files share one log.
        records = {compute_image_id(record): record for record in self._log.study.records}
        for record in records.values():
            for task in TASKS.values():
                if task.has_mask and self._is_affected(action, record, task):
                    yield record, task

    def _is_affected(self, action: AcceptRemainingAction | AdoptAction, record: Record, task: AnyTask) -> bool:
        if isinstance(action, AcceptRemainingAction):
            return task.name in record.results
        corrections = self._reads.get_corrections(record)
        return any(each.task == task.name and each.reader in (action.reader, self._log.reader) for each in corrections)

    def _apply(self, action: MaskAction, record: Record, lesions: LesionSet) -> LesionSet:
        match action:
            case DecisionAction():
                lesions.set_decision(action.lesion, action.accepted)
            case AcceptRemainingAction():
                lesions.accept_remaining()
            case StrokeAction(erase=True):
                lesions.erase(_rasterize_stroke(action, lesions.shape))
            case StrokeAction():
                lesions.paint(_rasterize_stroke(action, lesions.shape) & self._load_breast_region(record))
            case AdoptAction():
                adopted = get_reader_correction(self._reads, record, lesions.task.name, action.reader)
                return LesionSet.from_correction(lesions.task, record, adopted)
        return lesions

    def _load_breast_region(self, record: Record) -> MaskRegion:
        """The brush adds nothing outside the breast, where the page is black."""
        _, breast = self._load_image(record)
        rows, columns = breast.box
        return MaskRegion.from_mask(breast.get_silhouette_mask(breast.box_shape), columns.start, rows.start)

    def _attach_model_outline(self, record: Record, task: AnyTask) -> Record:
        """A result that was migrated from the first format may have its mask only as a PNG file."""
        result = record.results.get(task.name)
        if result is None or result.outline is not None:
            return record
        outline = EncodedMask.from_mask(load_model_mask(self._reads.results_directory, record, result))
        results = record.results | {task.name: result.model_copy(update={"outline": outline})}
        return record.model_copy(update={"results": results})


def _rasterize_stroke(stroke: StrokeAction, shape: tuple[int, int]) -> MaskRegion:
    canvas = np.zeros(shape, np.uint8)
    points = np.rint(stroke.points).astype(np.int32)
    thickness = max(1, round(2 * stroke.radius) - 1)
    # The first point is repeated, so that a click leaves a dot.
    cv2.polylines(canvas, [np.vstack([points[:1], points])], isClosed=False, color=(1,), thickness=thickness)
    return MaskRegion.from_mask(canvas.view(bool))
