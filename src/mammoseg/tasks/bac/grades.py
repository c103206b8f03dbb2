"""The BAC grade scale."""

from enum import StrEnum

from mammoseg.core.schema import Schema
from mammoseg.tasks.grade_scale import INDETERMINATE, GradeScale

# The default thresholds, in mm², are those of Dapamede et al. 2026, who measured with another model.
BAC_SCALE = GradeScale(
    name="BAC",
    labels=("none", "mild", "moderate", "severe"),
    thresholds=(10.0, 25.0),
    criteria=(
        "No arterial calcification on any view.",
        "A few punctate or short linear calcifications in an artery wall.",
        "Coarse or tram-track calcification along a longer segment, in one or two arteries.",
        "Extensive coarse or tram-track calcification, in long segments or in three or more arteries.",
    ),
    synonyms=((), ("i", "minimal", "slight"), ("ii", "mod"), ("iii", "sev", "marked", "extensive")),
    first_is_zero=True,
)


class BacGrade(StrEnum):
    """The grade in a result: a label of `BAC_SCALE`, or indeterminate."""

    NONE = "none"
    MILD = "mild"
    MODERATE = "moderate"
    SEVERE = "severe"
    INDETERMINATE = INDETERMINATE


class BacThresholds(Schema):
    """The stored form of the thresholds: the largest mild and moderate areas, in mm²."""

    mild: float = BAC_SCALE.thresholds[0]
    moderate: float = BAC_SCALE.thresholds[1]
