"""Stored form of a reader's work: actions, and the grade or the lesions that each action left.

A subject is one task's grade of a study, or one task's mask of an image. Each reader has an append-only log of
revisions per subject. An action that changes several subjects writes one revision to each, with the same `action_id`.
"""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field

from mammoseg.core.errors import MammosegError
from mammoseg.core.schema import Schema
from mammoseg.tasks.encoded_mask import EncodedMask, Rectangle
from mammoseg.tasks.grade_scale import GradeScale
from mammoseg.tasks.registry import AnyTask, get_task

CANNOT_ASSESS: Final = "cannot_assess"
CONSENSUS_KEYWORD = "consensus"
DEFAULT_SCALE_NAME = "default"
_MAX_COORDINATE = 100_000

Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE, le=_MAX_COORDINATE)]


class GradeAction(Schema):
    """Grade the study. `level` is an index into the levels of the reader's scale."""

    kind: Literal["grade"] = "grade"
    task: str
    level: Annotated[int, Field(ge=0, strict=True)] | Literal["cannot_assess"]


class DecisionAction(Schema):
    """Accept or reject the lesion with the id `lesion`, on the image with the record name `image`."""

    kind: Literal["decide"] = "decide"
    image: str
    task: str
    lesion: str
    accepted: bool


class AcceptRemainingAction(Schema):
    """Accept every undecided detection in the reader's masks, and confirm the views that have none."""

    kind: Literal["accept_remaining"] = "accept_remaining"


class StrokeAction(Schema):
    """A brush or eraser stroke in source pixels, with (0, 0) at the center of the first pixel."""

    kind: Literal["stroke"] = "stroke"
    image: str
    task: str
    points: tuple[tuple[Coordinate, Coordinate], ...] = Field(min_length=1, max_length=20_000)
    radius: float = Field(gt=0, le=2000)
    erase: bool


class AdoptAction(Schema):
    """In a consensus round, replace the study's masks with those of the reader named `reader`."""

    kind: Literal["adopt"] = "adopt"
    reader: str


class UndoAction(Schema):
    """Undo the reader's latest action on the study that is still in effect."""

    kind: Literal["undo"] = "undo"


class RevealAction(Schema):
    """Show a patient's findings in a blind session, which makes the blind grades final."""

    kind: Literal["reveal"] = "reveal"


class ImportAction(Schema):
    """Replace the mask with one that was made in another program."""

    kind: Literal["import"] = "import"
    file_name: str


class UnrecordedAction(Schema):
    """Format 1 stored the outcome of an action, but not the action."""

    kind: Literal["unrecorded"] = "unrecorded"


MaskAction = DecisionAction | AcceptRemainingAction | StrokeAction | AdoptAction
PageAction = GradeAction | MaskAction | UndoAction | RevealAction
Action = PageAction | ImportAction | UnrecordedAction


class LoggedAction(Schema):
    """An action with its author, id and time."""

    reader: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action_id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    action: Action = Field(discriminator="kind")


class ReadRevision(LoggedAction):
    """One entry of a subject's log."""

    format_version: Literal[2] = 2
    task: str
    revision: int = Field(default=1, ge=1)

    @property
    def is_consensus(self) -> bool:
        """Whether this is a consensus read, which takes precedence over individual reads."""
        return is_consensus_reader(self.reader)


class ScaleLevel(Schema):
    """One grade of a reader's scale."""

    label: str
    criteria: str
    category: str  # the label in the task's own scale that this level is compared with


class ReaderScale(Schema):
    """The scale and the criteria that a reader was shown."""

    name: str
    task: str
    first_number: int  # the number, and the key, of the lowest level
    levels: tuple[ScaleLevel, ...]

    @classmethod
    def from_task(cls, task: AnyTask) -> Self:
        """Return the default scale of `task`, whose levels are the task's own grades."""
        grade_scale = get_grade_scale(task.name)
        levels = tuple(
            ScaleLevel(label=label, criteria=criteria, category=label)
            for label, criteria in zip(grade_scale.labels, grade_scale.criteria, strict=True)
        )
        return cls(name=DEFAULT_SCALE_NAME, task=task.name, first_number=grade_scale.first_number, levels=levels)


class Grading(ReadRevision):
    """One reader's grade of one study for one task."""

    study: str  # `Study.key` at the time of grading
    images: tuple[str, ...]  # `compute_image_hashes`; identifies the study after its key has changed
    scale: ReaderScale | None = None  # None in format 1, which showed no criteria
    level: int | None = None  # index into `scale.levels`
    grade: int | None = None  # index into the task's `grade_scale.labels`; None if withdrawn or not assessable
    cannot_assess: bool = False
    blind_grade: int | None = None  # the last `grade` that was entered before the findings were shown
    findings_shown: bool = True

    @property
    def is_withdrawn(self) -> bool:
        return self.grade is None and not self.cannot_assess

    @property
    def blind(self) -> bool:
        """Whether the current grade is the one that was given blind."""
        return self.grade is not None and self.grade == self.blind_grade

    @property
    def label(self) -> str:
        """The grade's label in the task's own scale, or "" if there is no grade."""
        return "" if self.grade is None else get_grade_scale(self.task).labels[self.grade]

    @property
    def scale_name(self) -> str:
        return self.scale.name if self.scale else ""

    def with_level(self, scale: ReaderScale, level: int | Literal["cannot_assess"]) -> Self:
        """Return a copy that has another grade.

        Args:
            scale: The scale that the reader was shown.
            level: Index into `scale.levels`, or `CANNOT_ASSESS`.
        """
        if isinstance(level, str):
            return self.model_copy(update={"scale": scale, "level": None, "grade": None, "cannot_assess": True})
        if level >= len(scale.levels):
            raise MammosegError(f"level must be below {len(scale.levels)} on the scale {scale.name!r}, got {level}")
        grade = get_grade_scale(self.task).labels.index(scale.levels[level].category)
        return self.model_copy(update={"scale": scale, "level": level, "grade": grade, "cannot_assess": False})


class Lesion(Schema):
    """A model's detection, or a region that the reader drew. The two kinds may overlap."""

    id: str
    mask: EncodedMask  # without the erased pixels; a rejected detection retains them, so it can be accepted again
    detection: Rectangle | None = None  # bounding box of the model's detection; None for the reader's own region
    accepted: bool | None = None  # None while undecided


class DetectionDecision(Schema):
    """Format 1's decision on the detection of `model` with the bounding box `box`."""

    box: Rectangle
    accepted: bool
    model: str = ""


class MaskCorrection(ReadRevision):
    """One reader's lesions on one image for one task, with the mask and the measurements that derive from them."""

    image: str  # `compute_image_id`
    study: str = ""  # `Study.key` at the time, if known
    model: str = ""  # id of the model whose detections are in `lesions`
    lesions: tuple[Lesion, ...] | None = None  # None in format 1, which has only `outline` and `decisions`
    decisions: tuple[DetectionDecision, ...] = ()
    outline: EncodedMask | None = None  # union of the lesions that are not rejected; None after undoing every edit
    basis: str = ""  # `compute_measurement_basis`
    measured: dict[str, Any] | None = None  # the task's result on that basis; None without a pixel spacing

    @property
    def is_withdrawn(self) -> bool:
        return self.outline is None


def is_consensus_reader(reader: str) -> bool:
    """Return whether a reader name denotes a consensus.

    Args:
        reader: The reader's name.
    """
    return CONSENSUS_KEYWORD in reader.casefold().split()


def get_grade_scale(task_name: str) -> GradeScale:
    """Return the grade scale of a task that readers can grade.

    Args:
        task_name: The task's name.
    """
    grade_scale = get_task(task_name).grade_scale
    if grade_scale is None:
        raise MammosegError(f"task {task_name!r} has no grade")
    return grade_scale
