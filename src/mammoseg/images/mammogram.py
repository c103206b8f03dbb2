"""The data types that every image reader returns.

The field names of `Spacing` and `Header` are stored in records, are CSV columns, and are hashed into DICOM UIDs.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.schema import Schema

WHITE = 65535
MAX_PIXELS = 100_000_000  # A 24 × 30 cm film scanned at 42 µm has 41 million.
MAX_FIELD_MM = 600  # Twice the side of the largest detector.
MIN_SPACING_MM = 0.005
MAX_AGE_YEARS = 120

ImageKind = Literal["digital", "synthesized", "film", ""]
Laterality = Literal["L", "R", ""]
Sex = Literal["F", "M", "O", ""]
SpacingSource = Literal["manifest", "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "option"]


class Spacing(Schema):
    """Pixel spacing in the plane of the breast.

    Attributes:
        row: Millimetres between the centres of adjacent rows.
        column: Millimetres between the centres of adjacent columns.
        source: The DICOM attribute or user input that gave the values.
    """

    row: float
    column: float
    source: SpacingSource

    @property
    def mm(self) -> float:
        """The side of a square pixel of the same area."""
        return math.sqrt(self.row * self.column)

    def is_plausible_for(self, shape: tuple[int, ...]) -> bool:
        """Return whether the spacing is at least `MIN_SPACING_MM`, and the image at most `MAX_FIELD_MM` long.

        Args:
            shape: The image's (rows, columns).
        """
        field_mm = max(shape[0] * self.row, shape[1] * self.column)
        return min(self.row, self.column) >= MIN_SPACING_MM and field_mm <= MAX_FIELD_MM


class Header(Schema):
    """An image's metadata. It never contains a patient's name or birth date. Unknown values are blank or None.

    Attributes:
        patient: PatientID.
        study: StudyInstanceUID.
        study_date: StudyDate, as YYYY-MM-DD.
        sop_instance_uid: SOPInstanceUID.
        laterality: The side of the breast.
        view: The projection, such as CC or MLO.
        special_view: Whether it is a supplementary view: magnified, spot, biopsy, axillary tail, cleavage and so on.
        spacing: The pixel spacing.
        pixel_digest: A hash of a DICOM file's stored values. It is blank for other formats.
        issuer: IssuerOfPatientID.
        accession: AccessionNumber.
        age: The patient's age in years at the study.
        manufacturer: Manufacturer.
        device: ManufacturerModelName.
        kind: How the image was acquired.
        implant: Whether the breast has an implant.
        sex: PatientSex.
        institution: InstitutionName.
        compressed_thickness_mm: BodyPartThickness, the thickness of the compressed breast.
        burned_in_annotation: BurnedInAnnotation, which declares identifying text in the pixels.
        partial_view: Whether the header declares that the image shows only part of the breast.
    """

    patient: str = ""
    study: str = ""
    study_date: str = ""
    sop_instance_uid: str = ""
    laterality: Laterality = ""
    view: str = ""
    special_view: bool = False
    spacing: Spacing | None = None
    pixel_digest: str = ""
    issuer: str = ""
    accession: str = ""
    age: int | None = None
    manufacturer: str = ""
    device: str = ""
    kind: ImageKind = ""
    implant: bool | None = None
    sex: Sex = ""
    institution: str = ""
    compressed_thickness_mm: float | None = None
    burned_in_annotation: bool | None = None
    partial_view: bool = False


@dataclass(frozen=True)
class Mammogram:
    """An image with its metadata.

    Attributes:
        pixels: Display values on the file's pixel grid, from 0 (black) to `WHITE`.
        header: The metadata.
        warnings: Messages for the user from reading and quality control.
        fallback_spacing: The user's default spacing, for use if quality control rejects the header's.
        is_color: Whether much of the source image was in colour before its conversion to grayscale.
        spacing_is_contradicted: Whether header attributes contradict each other about the pixel spacing.
            A default spacing is not applied to such an image, since it may have been resampled or magnified.
    """

    pixels: NDArray[np.uint16]
    header: Header = field(default_factory=Header)
    warnings: tuple[str, ...] = ()
    fallback_spacing: Spacing | None = None
    is_color: bool = False
    spacing_is_contradicted: bool = False


class RejectionNote(Schema):
    """A DICOM Key Object Selection document that withdraws instances from use (IHE IOCM).

    Attributes:
        reason: The standard meaning of the document's title code.
        sop_instance_uids: The rejected instances.
    """

    reason: str
    sop_instance_uids: tuple[str, ...]


@dataclass(frozen=True)
class FileIdentity:
    """The metadata that can be read from a file without decoding pixels, even if the file is damaged or skipped.

    Attributes:
        header: The readable metadata, without spacing and pixel digest.
        birth_date: PatientBirthDate, as YYYY-MM-DD. It must never be stored or displayed.
        may_be_breast_view: False if the file is known not to be a view of a breast.
        rejection_note: The file's content, if it is a rejection note.
    """

    header: Header = field(default_factory=Header)
    birth_date: str = field(default="", repr=False)
    may_be_breast_view: bool = True
    rejection_note: RejectionNote | None = None


def check_pixel_count(rows: int, columns: int) -> None:
    """Raise MammosegError if an image has more than `MAX_PIXELS` pixels. Call it before decoding.

    Args:
        rows: The image's height.
        columns: The image's width.
    """
    if rows * columns > MAX_PIXELS:
        raise MammosegError(f"{columns} × {rows} pixels is over the limit of {MAX_PIXELS:,}")


def infer_white_level(max_value: float) -> float:
    """Return the white level of pixels of unknown bit depth.

    It is 1 for values up to 1, and otherwise the maximum of the smallest even bit depth, from 8, that contains them.

    Args:
        max_value: The largest pixel value.
    """
    if max_value <= 1:
        return 1.0
    bit_pair_count = max(4, math.ceil(math.log2(max_value + 1) / 2))
    return 4.0**bit_pair_count - 1


def scale_to_uint16(fraction: NDArray[np.floating]) -> NDArray[np.uint16]:
    """Map [0, 1] to [0, `WHITE`], with rounding.

    Args:
        fraction: The values. Those outside [0, 1] are clipped.
    """
    return np.rint(np.clip(fraction, 0, 1) * WHITE).astype(np.uint16)
