"""A reader's label for one study, breast or image, and its accepted spellings."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mammoseg.tasks.grade_scale import GradeScale
from mammoseg.tasks.registry import AnyTask


@dataclass(frozen=True)
class Label:
    """A reader's answer.

    Attributes:
        name: The word for it in reports.
        is_positive: Whether the finding is present, or None if the reader could not tell.
        grade: The index on the task's scale, or None if the reader gave no grade.
    """

    name: str
    is_positive: bool | None
    grade: int | None = None

    @classmethod
    def from_grade(cls, scale: GradeScale, grade: int) -> Self:
        """Make the label for the index `grade` on `scale`."""
        return cls(scale.labels[grade], grade >= scale.positive_index, grade)

    def conflicts_with(self, other: "Label") -> bool:
        """Test whether `other` differs in presence, or in grade if both have one."""
        have_grades = self.grade is not None and other.grade is not None
        return self.is_positive != other.is_positive or (have_grades and self.grade != other.grade)

    def __str__(self) -> str:
        return self.name


PRESENT, ABSENT, UNSURE = Label("present", True), Label("absent", False), Label("unsure", None)

_ABSENT_WORDS = ("0", "no", "n", "none", "nil", "false", "absent", "negative", "neg", "normal", "nein", "non", "✗", "✘")
_PRESENT_WORDS = ("yes", "y", "true", "present", "positive", "pos", "seen", "ja", "oui", "si", "+", "x", "✓", "✔")
_PRESENCE_WORDS = dict.fromkeys(_ABSENT_WORDS, ABSENT) | dict.fromkeys(_PRESENT_WORDS, PRESENT)
_UNSURE_WORDS = {
    *("?", "uncertain", "unsure", "equivocal", "indeterminate", "possible", "possibly", "maybe", "unclear"),
    *("unreadable", "unknown"),
}
_IGNORED_WORDS = {"grade", "g", "category", "acr"}
_BLANK_CELLS = {"", "-", "–", "na", "n/a", "#n/a", "nan", "null", "not read", "not done"}
_TOKEN = re.compile(r"^-\d|\d+(?:[.,]\d+)?|[^\W\d_]+|[?+✓✔✗✘]")
_MAX_FINDING_COUNT = 20  # A larger number under `Mass` is more likely a body mass or a size.


def parse_label(cell: str, task: AnyTask) -> Label | None:
    """Parse one cell. A blank gives None, and is never negative.

    Args:
        cell: The cell's text.
        task: The task whose scale applies.

    Raises:
        ValueError: The cell is invalid. The message continues "the cell is X, but".
    """
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removeprefix("'")
    if text in _BLANK_CELLS:
        return None
    text = re.sub(r"(?<=\d)[.,]0+$", "", text)
    if task.grade_scale is None and text.isdecimal() and float(text) <= _MAX_FINDING_COUNT:
        return PRESENT if int(text) else ABSENT

    words = [word for word in _TOKEN.findall(_replace_phrases(text, task)) if word not in _IGNORED_WORDS]
    task_words = set(f"{task.name} {task.label} {task.title}".casefold().split())
    # The finding's name alone means yes. Beside another word, as in "no BAC", that word decides.
    words = [word for word in words if word not in task_words] or ["yes" for _ in words]
    if words and _PRESENCE_WORDS.get(words[0]) == ABSENT:
        words = [word for word in words if word not in ("seen", "present")]
    labels = [label for word in words if (label := _parse_word(word, task))]
    if not labels or len(labels) < len(words):
        raise ValueError(f"must be {describe_labels(task)}, unsure or blank")
    return UNSURE if UNSURE in labels else merge_labels(labels)


def merge_labels(labels: Sequence[Label]) -> Label:
    """Merge `labels` that complement each other, such as `yes` and `mild`. Raises ValueError if they conflict."""
    presences = {label.is_positive for label in labels}
    graded_labels = {label for label in labels if label.grade is not None}
    if presences == {None, True}:  # a grade of which the reader is unsure
        return UNSURE
    if len(presences) > 1 or len(graded_labels) > 1:
        raise ValueError(f"that says {' and '.join(dict.fromkeys(map(str, labels)))}")
    return graded_labels.pop() if graded_labels else labels[0]


def describe_labels(task: AnyTask) -> str:
    """List the labels that a reader may give for `task`, for an error message."""
    descriptions = [] if task.is_covariate else ["yes", "no"]
    if scale := task.grade_scale:
        descriptions += [f"a grade from {scale.first_number} to {get_last_number(scale)}", *scale.labels]
    else:
        descriptions.append(f"a count up to {_MAX_FINDING_COUNT}")
    return ", ".join(descriptions)


def get_last_number(scale: GradeScale) -> int:
    """Return the number by which a reader writes the highest label of `scale`."""
    return scale.first_number + len(scale.labels) - 1


def _replace_phrases(text: str, task: AnyTask) -> str:
    """Replace each label that has several words by one word."""
    text = re.sub(r"\bnot (present|seen|visible)\b", "no", text)
    text = re.sub(r"\b(cannot assess|not assessable)\b", "unsure", text)
    text = re.sub(r"\bbi.?rads\b", "category", text) if task.is_covariate else text
    if scale := task.grade_scale:
        for number, synonyms in enumerate(scale.synonyms, scale.first_number):
            for phrase in sorted((synonym for synonym in synonyms if " " in synonym), key=len, reverse=True):
                text = text.replace(phrase, f" {number} ")
    return text


def _parse_word(word: str, task: AnyTask) -> Label | None:
    if word in _UNSURE_WORDS:
        return UNSURE
    if word in _PRESENCE_WORDS and not task.is_covariate:
        return _PRESENCE_WORDS[word]
    if task.grade_scale and (grade := task.grade_scale.parse(word)) is not None:
        return Label.from_grade(task.grade_scale, grade)
    return None
