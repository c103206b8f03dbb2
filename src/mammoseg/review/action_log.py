"""One reader's log of actions on one study: its revision, its current state, and what an undo restores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from mammoseg.core.filesystem import compute_digest
from mammoseg.results.annotations import ReadStore, compute_image_hashes, compute_image_id
from mammoseg.results.read_schema import (
    Action,
    Grading,
    LoggedAction,
    MaskCorrection,
    RevealAction,
    UndoAction,
)
from mammoseg.results.record import Record
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS

Revision = Grading | MaskCorrection


class ActionLog:
    """A snapshot of the logs of all subjects in a study.

    Args:
        study: The automatic study.
        reads: The stored reads.
        reader: The reader's name.
    """

    def __init__(self, study: Study, reads: ReadStore, reader: str) -> None:
        self.study = study
        self.reader = reader
        self._gradings: dict[str, list[Grading]] = defaultdict(list)  # by task name
        for grading in reads.get_grading_history(study.key, study.records):
            if grading.reader == reader:
                self._gradings[grading.task].append(grading)
        self._corrections = {
            (compute_image_id(record), task.name): reads.get_correction_history(record, task.name, reader)
            for record in study.records
            for task in TASKS.values()
            if task.has_mask
        }

    # Current state

    def get_grading(self, task_name: str) -> Grading | None:
        """Return the latest revision of the grade for the task named `task_name`, even if it is withdrawn."""
        history = self._gradings.get(task_name)
        return history[-1] if history else None

    def get_correction(self, record: Record, task_name: str) -> MaskCorrection | None:
        """Return the latest revision of the mask of the image `record` for the task named `task_name`."""
        history = self._corrections[compute_image_id(record), task_name]
        return history[-1] if history else None

    @property
    def were_findings_shown(self) -> bool:
        """Whether the reader is known to have seen the model's findings in this study."""
        return any(isinstance(each, MaskCorrection) or each.findings_shown for each in self._iter_revisions())

    def is_graded(self, task_name: str) -> bool:
        """Return whether the task named `task_name` has a grade, or had one when the findings were shown."""
        history = self._gradings.get(task_name, [])
        relevant = history if self.were_findings_shown else history[-1:]
        return any(not grading.is_withdrawn for grading in relevant)

    def compute_revision(self, until: datetime | None = None) -> str:
        """Return a token for what a page shows of the study: the model's results and the reader's actions.

        Args:
            until: Count only the actions up to this time. By default, all.
        """
        results = [
            (record.name, task.name, result.model, result.outline)
            for record in self.study.records
            for task, result in record.task_results
        ]
        # A reveal is started from any of the patient's studies, and changes no grade or mask.
        revisions = [each for each in self._iter_revisions() if not isinstance(each.action, RevealAction)]
        count = sum(until is None or revision.time <= until for revision in revisions)
        return f"{compute_digest(compute_image_hashes(self.study.records), results)}-{count}"

    def find_action_time(self, action_id: str) -> datetime | None:
        """Return when the action with the id `action_id` was logged, or None if it was not."""
        return next((each.time for each in self._iter_revisions() if each.action_id == action_id), None)

    # New revisions

    def start_action(self, action: Action, action_id: str) -> LoggedAction:
        """Return `action` with `action_id` and a time after every logged one, even if the clock was set back."""
        times = [revision.time + timedelta(microseconds=1) for revision in self._iter_revisions()]
        time = max([datetime.now(UTC), *times])
        return LoggedAction(reader=self.reader, time=time, action_id=action_id, action=action)

    def build_grading(self, logged: LoggedAction, task_name: str, source: Grading | None) -> Grading:
        """Return the next revision of a grade, for a reader who can see the findings.

        Args:
            logged: The action.
            task_name: The task's name.
            source: The revision whose grade it has, or None for no grade.
        """
        latest = self.get_grading(task_name)
        return Grading(
            **dict(logged),
            task=task_name,
            study=self.study.key,
            images=compute_image_hashes(self.study.records),
            scale=source.scale if source else None,
            level=source.level if source else None,
            grade=source.grade if source else None,
            cannot_assess=source.cannot_assess if source else False,
            blind_grade=latest.blind_grade if latest else None,
        )

    def find_undoable(self) -> list[Revision]:
        """Return the revisions of the latest action that is still in effect. It may have changed several subjects."""
        latest = [active[-1] for active in map(_replay_history, self._iter_histories()) if active]
        newest = max(latest, key=lambda revision: revision.time, default=None)
        return [revision for revision in latest if newest and revision.action_id == newest.action_id]

    def build_undo(self, logged: LoggedAction) -> list[Revision]:
        """Return the revisions that restore the state before `find_undoable()`, as part of the action `logged`."""
        revisions: list[Revision] = []
        for undone in self.find_undoable():
            if isinstance(undone, Grading):
                earlier_gradings = _replay_history(self._gradings[undone.task])[:-1]
                revisions.append(
                    self.build_grading(logged, undone.task, earlier_gradings[-1] if earlier_gradings else None)
                )
            elif earlier_masks := _replay_history(self._corrections[undone.image, undone.task])[:-1]:
                revisions.append(earlier_masks[-1].model_copy(update=dict(logged)))
            else:
                revisions.append(MaskCorrection(**dict(logged), task=undone.task, image=undone.image))
        return revisions

    def _iter_histories(self) -> Iterator[Sequence[Revision]]:
        yield from self._gradings.values()
        yield from self._corrections.values()

    def _iter_revisions(self) -> Iterator[Revision]:
        for history in self._iter_histories():
            yield from history


def _replay_history[R: Revision](history: Sequence[R]) -> list[R]:
    """Return the revisions of one subject that have not been undone, oldest first."""
    active: list[R] = []
    for revision in history:
        if revision.is_withdrawn:
            active.clear()
        elif isinstance(revision.action, UndoAction):
            del active[-1:]
        elif not isinstance(revision.action, RevealAction):
            active.append(revision)
    return active
