"""Assignment of a segmentation file's segments to tasks, by their codes and labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mammoseg.core.errors import MammosegError
from mammoseg.images.view_names import normalize_words


@dataclass(frozen=True)
class FindingCode:
    """The coded concept of a finding type.

    Attributes:
        value: The code value that mammoseg writes.
        meaning: The code meaning that mammoseg writes.
        other_values: Other code values that are recognised as this finding.
        label_pattern: A regular expression for the normalized segment labels that are recognised as this finding.
        scheme: The coding scheme of `value`.
    """

    value: str
    meaning: str
    other_values: tuple[str, ...]
    label_pattern: str
    scheme: str = "SCT"


FINDING_CODES = {
    "mass": FindingCode(
        "129788004",
        "Mammographic breast mass",
        other_values=("F-01791", "4147007", "M-03000", "108369006", "M-8FFFF"),  # Its SRT code, mass and neoplasm.
        label_pattern=r"\b(MASS(ES)?|TUMOU?RS?|NODULES?)\b",
    ),
    "bac": FindingCode(
        "237897009",
        "Vascular calcification",
        other_values=("D6-34737", "129759000", "F-0176B"),  # Its SRT code, and both codes of the radiographic finding.
        label_pattern=r"\bBACS?\b|(ARTER|VASCULAR|VESSEL).*CALCI|CALCI.*(ARTER|VASCULAR|VESSEL)",
    ),
}
_GENERIC_LABEL = re.compile(r"(SEGMENT(ATION)?|ROI|LABEL|MASK|REGION|LESION|FINDING|TISSUE)?")


@dataclass(frozen=True)
class Segment:
    """A segment's label, and the code values of its type."""

    label: str
    codes: tuple[str, ...]

    @property
    def task(self) -> str | None:
        """The task that the codes identify, or else the one that the label identifies, or else None."""
        for task, finding in FINDING_CODES.items():
            if {finding.value, *finding.other_values} & set(self.codes):
                return task
        words = normalize_words(self.label)
        matching_tasks = [task for task, finding in FINDING_CODES.items() if re.search(finding.label_pattern, words)]
        return matching_tasks[0] if len(matching_tasks) == 1 else None

    @property
    def is_unnamed(self) -> bool:
        """Whether it has no known code and only a default label, such as 3D Slicer's `Segment_2`."""
        return self.task is None and bool(_GENERIC_LABEL.fullmatch(normalize_words(self.label)))


def select_segments(segments: Sequence[Segment], task: str | None) -> list[int]:
    """Return the indices of a task's segments.

    Unnamed segments belong to the one task that the other segments name or, if no segment is named, to any task.
    Errors never quote a label, since it is free text from a header.

    Args:
        segments: The file's segments.
        task: The requested task, or None for the only task in the file.

    Raises:
        MammosegError: If the file has no segment for the task, or the assignment is ambiguous.
    """
    if all(segment.is_unnamed for segment in segments):
        return list(range(len(segments)))
    named_tasks = sorted({segment.task for segment in segments if segment.task})
    task_list = " and ".join(named_tasks)
    if task is None and len(named_tasks) > 1:
        raise MammosegError(f"it has segments for {task_list}, so the task or the recipe must be given")
    if task is None and len(segments) == 1:
        return [0]
    requested_task = task or next(iter(named_tasks), None)
    if requested_task not in named_tasks:
        advice = f", only for {task_list}" if named_tasks else "; give it that label"
        raise MammosegError(f"it has no segment for {requested_task or ' or '.join(FINDING_CODES)}{advice}")
    unnamed_numbers = [number for number, segment in enumerate(segments, 1) if segment.is_unnamed]
    if unnamed_numbers and len(named_tasks) > 1:
        raise MammosegError(
            f"segment {unnamed_numbers[0]} has a default name, and the file has segments for {task_list}; "
            f"rename it to {' or '.join(named_tasks)}"
        )
    return [index for index, segment in enumerate(segments) if segment.task == requested_task or segment.is_unnamed]
