"""A study as its readers left it, beside the automatic one."""

from collections.abc import Iterable
from dataclasses import dataclass

from mammoseg.results.annotations import ReadStore, compute_image_hashes
from mammoseg.results.read_schema import (
    CANNOT_ASSESS,
    GradeAction,
    Grading,
    MaskCorrection,
    ReaderScale,
    get_grade_scale,
)
from mammoseg.results.record import Record
from mammoseg.studies.study import Study
from mammoseg.tasks.columns import ReportColumn, RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

_UNMEASURED_MESSAGE = "the reader's mask cannot be measured without the image and its pixel spacing"
_GRADING_COLUMNS = ("reader", "reader_grade", "reader_blind")
_SCALE_COLUMNS = ("reader_cannot_assess", "reader_scale", "reader_scale_grade")


@dataclass(frozen=True)
class ReviewedImage:
    record: Record  # with the reader's result instead of the model's, for each task in `corrections`
    corrections: dict[str, MaskCorrection]  # by task name

    def to_row(self) -> RowFields:
        """Return the image's values for `get_reviewed_image_columns`."""
        row: RowFields = {"reviewed_by": _join_readers(self.corrections.values())}
        for task, result in self.record.task_results:
            if task.name in self.corrections:
                row |= _select_reviewed_fields(task.get_image_row(result), task.image_report_columns)
        return row


@dataclass(frozen=True)
class ReviewedStudy:
    study: Study  # summarized again from the reviewed images; an unedited view counts as the model drew it
    images: dict[str, ReviewedImage]  # by `Record.name`, for the images that have a reader's mask
    gradings: tuple[Grading, ...]  # one per reader and task: a consensus first, then the newest first
    unassessable: tuple[Grading, ...] = ()  # the readers' "cannot assess" entries, in the same order

    @property
    def tasks(self) -> list[str]:
        """Names of the tasks for which a reader has a mask."""
        return [name for name in TASKS if any(name in image.corrections for image in self.images.values())]

    @property
    def reviewed_by(self) -> str:
        """The readers whose masks the measurements are from."""
        return _join_readers(each for image in self.images.values() for each in image.corrections.values())

    def get_gradings(self, task_name: str) -> list[Grading]:
        """Return one task's grades, of which the first counts.

        Args:
            task_name: The task's name. There are no grades if the consensus is that it cannot be assessed.
        """
        if any(grading.task == task_name and grading.is_consensus for grading in self.unassessable):
            return []
        return [grading for grading in self.gradings if grading.task == task_name]

    def to_row(self) -> RowFields:
        """Return the study's values for `get_reviewed_study_columns`. A task that no reader worked on has none."""
        row: RowFields = {"reviewed_by": self.reviewed_by}
        for name in self.tasks:
            row |= _select_reviewed_fields(self.study.to_row(), TASKS[name].study_report_columns)
        for task in get_graded_tasks():
            gradings = self.get_gradings(task.name) or [each for each in self.unassessable if each.task == task.name]
            if gradings:
                row |= _build_grading_fields(gradings[0])
        return row


def get_graded_tasks() -> list[AnyTask]:
    """Return the tasks that readers can grade, in the order of the registry."""
    return [task for task in TASKS.values() if task.grade_scale]


def get_reviewed_image_columns() -> list[str]:
    """Return the columns that readers' work adds to images.csv."""
    columns = [column for task in TASKS.values() if task.has_mask for column in task.image_report_columns]
    return ["reviewed_by", *_select_reviewed_fields({}, columns)]


def get_reviewed_study_columns() -> list[str]:
    """Return the columns that readers' work adds to studies.csv."""
    mask_columns = [column for task in TASKS.values() if task.has_mask for column in task.study_report_columns]
    grading_columns = [
        _get_column_prefix(task.name) + column
        for task in get_graded_tasks()
        for column in (*_GRADING_COLUMNS, *_SCALE_COLUMNS)
    ]
    columns = [*_GRADING_COLUMNS, "reviewed_by", *_select_reviewed_fields({}, mask_columns), *grading_columns]
    return list(dict.fromkeys(columns))


def load_reviewed_image(record: Record, reads: ReadStore, reader: str | None = None) -> ReviewedImage | None:
    """Return an image with its readers' masks, or None if it has none.

    Args:
        record: The image's record.
        reads: The stored reads.
        reader: Use this reader's masks only. By default, a consensus counts for each task, or else the newest mask.
    """
    corrections: dict[str, MaskCorrection] = {}
    for correction in reads.get_corrections(record):
        if reader in (None, correction.reader):
            corrections.setdefault(correction.task, correction)
    if not corrections:
        return None
    results, unmeasured = dict(record.results), dict(record.unmeasured)
    for task_name, correction in corrections.items():
        if result := reads.get_result(correction, record):
            results[task_name] = result
            unmeasured.pop(task_name, None)
        else:
            results.pop(task_name, None)
            unmeasured[task_name] = _UNMEASURED_MESSAGE
    return ReviewedImage(record.model_copy(update={"results": results, "unmeasured": unmeasured}), corrections)


def load_reviewed_study(study: Study, reads: ReadStore, reader: str | None = None) -> ReviewedStudy | None:
    """Return a study's grades and reviewed measurements, or None if it has neither.

    Args:
        study: The automatic study.
        reads: The stored reads.
        reader: Use this reader's work only. By default, every reader's.
    """
    entries = [
        grading
        for grading in reads.get_gradings(study.key, study.records, include_unassessable=True)
        if reader in (None, grading.reader)
    ]
    images = {record.name: image for record in study.records if (image := load_reviewed_image(record, reads, reader))}
    if not (entries or images):
        return None
    if images:
        study = study.with_records([images[r.name].record if r.name in images else r for r in study.all_records])
    gradings = tuple(grading for grading in entries if not grading.cannot_assess)
    return ReviewedStudy(study, images, gradings, tuple(grading for grading in entries if grading.cannot_assess))


def has_reader_activity(study: Study, reads: ReadStore) -> bool:
    """Return whether a reader has entered anything for a study, even if it was undone.

    Args:
        study: The automatic study.
        reads: The stored reads.
    """
    if reads.get_grading_history(study.key, study.records):
        return True
    return any(reads.get_corrections(record, include_undone=True) for record in study.records)


def save_grade(
    study: Study,
    reads: ReadStore,
    reader: str,
    grade: int,
    *,
    task: str = "",
    blind: bool = False,
    cannot_assess: bool = False,
) -> Grading:
    """Store a grade that was given outside the review page, on the task's default scale.

    Args:
        study: The graded study.
        reads: The stored reads.
        reader: The reader's name.
        grade: Index into the labels of the task's grade scale.
        task: The task's name. By default, the first task that has a grade.
        blind: Whether the reader had not seen the findings. It applies to the reader's first grade only.
        cannot_assess: Store "cannot assess" instead of `grade`.
    """
    scale = ReaderScale.from_task(TASKS[task] if task else get_graded_tasks()[0])
    action = GradeAction(task=scale.task, level=CANNOT_ASSESS if cannot_assess else grade)
    images = compute_image_hashes(study.records)
    with reads.lock():
        grading = Grading(reader=reader, task=scale.task, action=action, study=study.key, images=images)
        grading = grading.with_level(scale, action.level)
        history = reads.get_grading_history(study.key, study.records)
        if earlier := [each for each in history if (each.reader, each.task) == (reader, scale.task)]:
            grading = grading.model_copy(update={"blind_grade": earlier[-1].blind_grade})
        elif blind:
            grading = grading.model_copy(update={"blind_grade": grading.grade})
        reads.append([grading])
    return grading


def _get_column_prefix(task_name: str) -> str:
    """The first graded task has the plain column names, such as `reader_grade`."""
    return "" if task_name == get_graded_tasks()[0].name else f"{task_name}_"


def _build_grading_fields(grading: Grading) -> RowFields:
    fields: RowFields = {
        "reader": grading.reader,
        "reader_cannot_assess": grading.cannot_assess,
        "reader_scale": grading.scale_name,
    }
    if grading.grade is not None:
        fields["reader_grade"] = get_grade_scale(grading.task).first_number + grading.grade
        fields["reader_blind"] = grading.blind
    if grading.scale and grading.level is not None:
        fields["reader_scale_grade"] = grading.scale.levels[grading.level].label
    return {_get_column_prefix(grading.task) + column: value for column, value in fields.items()}


def _select_reviewed_fields(row: RowFields, columns: Iterable[ReportColumn]) -> RowFields:
    """An interval change is left out, since only one of the two studies may have been reviewed."""
    return {f"reviewed_{column.column}": row.get(column.column) for column in columns if not column.signed}


def _join_readers(corrections: Iterable[MaskCorrection]) -> str:
    return "; ".join(sorted({correction.reader for correction in corrections}))
