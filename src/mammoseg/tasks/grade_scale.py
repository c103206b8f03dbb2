"""The ordinal scale on which a task grades a measurement, and on which a reader grades a study."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mammoseg.core.errors import MammosegError

INDETERMINATE = "indeterminate"
"""The grade of a measurement that is too unreliable to classify. It is on no scale."""


@dataclass(frozen=True)
class GradeScale:
    """Ordered categories, and the thresholds that map a measurement to them.

    Attributes:
        name: What is graded, for error messages.
        labels: The categories in ascending order. A reader's stored grade is an index into them.
        thresholds: The default inclusive upper bound of each of `bounded_labels`.
        criteria: For each label, one sentence that tells a reader when to use it.
        synonyms: For each label, other lower-case spellings that `parse` accepts.
        positive_index: The index of the lowest label that counts as positive.
        first_number: The number by which a reader or a manifest writes the first label.
        first_is_zero: Whether the first label means a measurement of exactly 0, and so has no threshold.
    """

    name: str
    labels: tuple[str, ...]
    thresholds: tuple[float, ...]
    criteria: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...] = ()
    positive_index: int = 1
    first_number: int = 0
    first_is_zero: bool = False

    @property
    def bounded_labels(self) -> tuple[str, ...]:
        """The labels that have a threshold as their upper bound."""
        return self.labels[1:-1] if self.first_is_zero else self.labels[:-1]

    def classify(self, value: float, thresholds: Sequence[float] | None = None) -> str:
        """Return the label of a measurement.

        Args:
            value: The measurement. One that equals a threshold gets the lower label.
            thresholds: Thresholds to use in place of the defaults.
        """
        index = bisect_left(thresholds or self.thresholds, value)
        if self.first_is_zero and value > 0:
            index += 1
        return self.labels[index]

    def get_index(self, label: object) -> int | None:
        """Return the index of `label`, or None if it is blank, indeterminate or not on this scale."""
        return self.labels.index(label) if label in self.labels else None

    def parse(self, text: str) -> int | None:
        """Return the index that `text` names by label, number or synonym, in any case. None if it names none."""
        normalized = " ".join(text.casefold().split())
        for index, label in enumerate(self.labels):
            synonyms = self.synonyms[index] if self.synonyms else ()
            if normalized in (label.casefold(), str(self.first_number + index), *synonyms):
                return index
        return None

    def validate_thresholds(self, thresholds: Sequence[float]) -> tuple[float, ...]:
        """Return `thresholds` as floats.

        Raises:
            MammosegError: Their count is wrong, or they are not positive, finite and strictly ascending.
        """
        expected_count = len(self.thresholds)
        is_ascending = all(lower < upper for lower, upper in pairwise((0, *thresholds, math.inf)))
        if len(thresholds) != expected_count or not is_ascending:
            raise MammosegError(
                f"the {self.name} grade thresholds must be {expected_count} positive numbers in ascending order, "
                f"got {tuple(thresholds)}"
            )
        return tuple(float(threshold) for threshold in thresholds)


def format_thresholds(thresholds: Sequence[float]) -> str:
    """Return `thresholds` as a table field, such as `10 25`."""
    return " ".join(f"{threshold:g}" for threshold in thresholds)
