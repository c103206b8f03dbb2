"""Selection of a patient's index exam."""

from collections.abc import Sequence
from datetime import date
from enum import StrEnum

from mammoseg.cohorts.exams import Exam


class IndexRule(StrEnum):
    """The values of `--index-rule`."""

    NEAREST = "nearest"
    BEFORE = "before"


class IndexSelection(StrEnum):
    """The values of the column `index_rule`."""

    FIRST = "first"
    NEAREST = "nearest to the clinical date"
    BEFORE = "last on or before the clinical date"


class ExclusionReason(StrEnum):
    """The values of the column `exclusion`, besides the user's criteria."""

    NO_ELIGIBLE_EXAM = "no standard mammogram was analysed"
    NO_EARLIER_EXAM = "no exam on or before the clinical date"
    OUTSIDE_WINDOW = "no exam near enough to the clinical date"


def select_index_exam(
    exams: Sequence[Exam], index_date: date | None, rule: IndexRule, within_days: int | None
) -> tuple[Exam, IndexSelection] | ExclusionReason:
    """Return the index exam and how it was selected, or the reason why there is none.

    Args:
        exams: One patient's exams in order of preference: by date, then complete ones first, and undated ones last.
        index_date: The patient's date in the clinical table. Without one, the first eligible exam is selected.
        rule: Whether the exam may be after `index_date`.
        within_days: The largest allowed interval between the exam and `index_date`, or None for any.
    """
    eligible_exams = [exam for exam in exams if not exam.ineligibility_reason]
    if not eligible_exams:
        return ExclusionReason.NO_ELIGIBLE_EXAM
    if index_date is None:
        return eligible_exams[0], IndexSelection.FIRST

    offsets = [((exam.exam_date - index_date).days, exam) for exam in eligible_exams if exam.exam_date]
    if rule == IndexRule.BEFORE:
        offsets = [(offset_days, exam) for offset_days, exam in offsets if offset_days <= 0]
        if not offsets:
            return ExclusionReason.NO_EARLIER_EXAM
    if not offsets:
        return (eligible_exams[0], IndexSelection.FIRST) if within_days is None else ExclusionReason.OUTSIDE_WINDOW
    offset_days, nearest_exam = min(offsets, key=lambda item: abs(item[0]))  # of two equally near, the earlier
    if within_days is not None and abs(offset_days) > within_days:
        return ExclusionReason.OUTSIDE_WINDOW
    return nearest_exam, IndexSelection.BEFORE if rule == IndexRule.BEFORE else IndexSelection.NEAREST
