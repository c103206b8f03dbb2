"""The valid part of a source image's header, from which DICOM results take their patient and study attributes."""

import re
from contextlib import suppress
from datetime import date

from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from mammoseg.images.io.dicom.elements import get_text
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.results.record import Record

# Type 2 attributes are written even when empty; type 3 attributes only when the source has a valid value.
_TYPE_2_KEYWORDS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_TYPE_3_KEYWORDS = ("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod")
COPIED_KEYWORDS = (*_TYPE_2_KEYWORDS, *_TYPE_3_KEYWORDS)


def sanitize_source_header(source: Dataset, record: Record) -> Dataset:
    """Return the identifying attributes of a source image, with invalid values emptied and missing UIDs derived.

    Args:
        source: The header of the source image.
        record: The image's record, from which missing UIDs are derived.
    """
    header = Dataset()
    header.SpecificCharacterSet = "ISO_IR 192"
    for keyword in COPIED_KEYWORDS:
        value = _get_valid_value(source, keyword)
        if value or keyword in _TYPE_2_KEYWORDS:
            setattr(header, keyword, value)
    if "DeidentificationMethod" not in header:
        header.pop("PatientIdentityRemoved", None)

    # The study key of an image without ids holds the record's name, which is not assigned yet.
    study_key = (record.source.content_hash,) if record.study_key[0] == "image" else record.study_key
    header.StudyInstanceUID = _get_or_derive_uid(source, "StudyInstanceUID", *study_key)
    header.SeriesInstanceUID = _get_or_derive_uid(source, "SeriesInstanceUID", header.StudyInstanceUID)
    header.SOPInstanceUID = _get_or_derive_uid(source, "SOPInstanceUID", record.header.pixel_digest)
    header.SOPClassUID = (
        _get_valid_value(source, "SOPClassUID")
        or _get_valid_value(source.file_meta, "MediaStorageSOPClassUID")
        or uid.DigitalMammographyXRayImageStorageForPresentation
    )

    orientation = get_text(source, "PatientOrientation")
    header.PatientOrientation = orientation if re.fullmatch(r"[APRLHF]+\\[APRLHF]+", orientation) else ""
    header.LossyImageCompression = "01" if get_text(source, "LossyImageCompression") == "01" else "00"
    return header


def _get_valid_value(source: Dataset, keyword: str) -> str:
    """Return the attribute's value if the standard allows it, and an empty string otherwise."""
    with suppress(ValueError, TypeError):
        value = get_text(source, keyword)
        value_representation = dictionary_VR(keyword)
        validate_value(value_representation, value, config.RAISE)
        if value_representation == "DA":
            date.fromisoformat(value)
        if "\\" not in value and (keyword != "PatientSex" or value in ("F", "M", "O")):
            return value
    return ""


def _get_or_derive_uid(source: Dataset, keyword: str, *fallback_parts: str) -> str:
    """A UID whose only fault is a leading zero is retained, because the archive files the source under it."""
    value = get_text(source, keyword)
    if re.fullmatch(r"(?=.{3,64}$)\d+(\.\d+)+", value):
        return value
    return derive_uid(keyword, value, *fallback_parts)
