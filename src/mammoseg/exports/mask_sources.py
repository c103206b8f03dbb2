"""Each analysed image with its best masks: a reader's where there is one, and otherwise the model's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mammoseg.cohorts.exams import MODEL, READER_GRADE, READER_MASK, Exam
from mammoseg.cohorts.patients import iter_patient_groups
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.cohorts.sites import ResultSet
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Mask
from mammoseg.images.io.read import read_mask
from mammoseg.outputs.masks import find_edited_masks, is_nonempty_file, load_model_mask
from mammoseg.results.record import Record
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.registry import TASKS, AnyTask

EDITED_FILE = "edited mask file"


@dataclass(frozen=True)
class ImageMasks:
    """Where to find the masks of one image.

    Attributes:
        record: The image's record, with the models' results.
        results_directory: The directory that holds its mask files.
        sources: The source of each mask, by task name.
        reader_masks: The readers' masks, by task name.
    """

    record: Record
    results_directory: Path
    sources: dict[str, str]
    reader_masks: dict[str, EncodedMask]

    @classmethod
    def from_exam(cls, exam: Exam, record: Record, results_directory: Path, sources: dict[str, str]) -> Self:
        """Take the readers' masks of `record` from `exam`. The other arguments are the attributes."""
        reviewed_image = exam.review.images.get(record.name) if exam.review else None
        corrections = reviewed_image.corrections if reviewed_image else {}
        reader_masks = {name: correction.outline for name, correction in corrections.items() if correction.outline}
        return cls(record, results_directory, sources, reader_masks)

    def load(self, task_name: str) -> Mask:
        """Return the mask of the task `task_name`, on the grid of the input file."""
        record, source = self.record, self.sources[task_name]
        if source == READER_GRADE:
            return np.zeros(record.shape or (0, 0), bool)
        if source == READER_MASK:
            return self.reader_masks[task_name].decode()
        result = record.results[task_name]
        if source == EDITED_FILE:
            return read_mask(self.results_directory / result.mask, record.shape)
        if not (result.outline or is_nonempty_file(self.results_directory / result.mask)):
            raise MammosegError(f"{record.image}: its {task_name} mask is lost; analyse it again")
        return load_model_mask(self.results_directory, record, result)


@dataclass(frozen=True)
class SegmentedImage:
    """An image to export with its masks."""

    masks: ImageMasks
    exam: Exam
    unique_patient_id: str  # the id, followed by the patient's key where the id alone is ambiguous

    @property
    def record(self) -> Record:
        return self.masks.record

    def build_index_row(self) -> RowFields:
        """Return the header's fields, the input's path, the site and the source of each mask."""
        sources = {f"{task_name}_source": source for task_name, source in self.masks.sources.items()}
        return {**vars(self.record.header), **sources, "image": self.record.image, "site": self.exam.site}

    def is_contradicted_by_reader(self, task_name: str) -> bool:
        """Return whether the model's masks of the task `task_name` are all empty in a study graded as positive."""
        task = TASKS[task_name]
        is_empty = not self.exam.fields.get(task.value_column)
        is_graded_positive = bool(self.exam.get_reader_grade(task) and self.exam.fields[f"{task_name}_present"])
        return self.masks.sources[task_name] == MODEL and is_empty and is_graded_positive


def iter_segmented_images(
    result_set: ResultSet, tasks: Sequence[AnyTask], *, reviewed_only: bool
) -> Iterator[SegmentedImage]:
    """Yield the images that have a mask for at least one task.

    Args:
        result_set: The results.
        tasks: The tasks whose masks are exported.
        reviewed_only: Ignore the masks that no reader has checked.
    """
    for patients in iter_patient_groups(result_set, CohortSelection()):
        for patient in patients:
            is_id_unique = patient.has_id and len(patients) == 1
            unique_id = patient.patient_id if is_id_unique else f"{patient.patient_id} {patient.key}".strip()
            for exam in patient.exams:
                for record in exam.automatic.records:
                    results_directory = result_set.get_directory(record).path
                    sources = _select_mask_sources(results_directory, exam, record, tasks)
                    if reviewed_only:
                        sources = {name: source for name, source in sources.items() if source != MODEL}
                    if sources:
                        masks = ImageMasks.from_exam(exam, record, results_directory, sources)
                        yield SegmentedImage(masks, exam, unique_id)


def _select_mask_sources(
    results_directory: Path, exam: Exam, record: Record, tasks: Sequence[AnyTask]
) -> dict[str, str]:
    reviewed_image = exam.review.images.get(record.name) if exam.review else None
    edited_files = find_edited_masks(results_directory, record)
    sources = {}
    for task in tasks:
        result = record.results.get(task.name)
        if reviewed_image and task.name in reviewed_image.corrections:
            sources[task.name] = READER_MASK
        elif result and result.mask in edited_files:
            sources[task.name] = EDITED_FILE
        elif _do_readers_agree_on_absence(exam, task):
            sources[task.name] = READER_GRADE
        elif result:
            sources[task.name] = MODEL
    return sources


def _do_readers_agree_on_absence(exam: Exam, task: AnyTask) -> bool:
    """Return whether the consensus, or else every reader, gave the lowest grade."""
    if not exam.get_reader_grade(task):
        return False
    gradings = exam.get_gradings(task)
    deciding_gradings = gradings[:1] if gradings[0].is_consensus else gradings
    return all(grading.grade == 0 for grading in deciding_gradings)
