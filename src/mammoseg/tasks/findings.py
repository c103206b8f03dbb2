"""Coded findings, which the report displays and the DICOM writers encode."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mammoseg.images.io.segments import FINDING_CODES
from mammoseg.tasks.encoded_mask import Rectangle

PRIVATE_CODING_SCHEME = "99MAMMOSEG"
"""The coding scheme designator for concepts that have no standard code."""


class Code(NamedTuple):
    """A DICOM coded concept."""

    value: str
    scheme: str
    meaning: str


AREA_CODE = Code("42798000", "SCT", "Area")


def get_finding_code(task_name: str) -> Code:
    """Return the code of a segmentation task's finding. The mask reader recognizes a segment by the same code."""
    code = FINDING_CODES[task_name]
    return Code(code.value, code.scheme, code.meaning)


@dataclass(frozen=True)
class Measurement:
    """A numeric measurement with its coded name."""

    name: Code
    value: float
    unit: Literal["mm", "mm2", "pixels", "%", "count", "score"]


@dataclass(frozen=True)
class Finding:
    """A close-up in the report, a DICOM segment, or a group in a DICOM measurement report.

    Attributes:
        label: The displayed name.
        measurements: Its numeric measurements.
        category: A qualitative evaluation as (concept, value), such as a grade.
        box: The bounding box of its connected component, or None if it stands for the whole mask or has no mask.
        present: False for a finding that was searched for and not detected.
    """

    label: str
    measurements: tuple[Measurement, ...] = ()
    category: tuple[Code, Code] | None = None
    box: Rectangle | None = None
    present: bool = True
