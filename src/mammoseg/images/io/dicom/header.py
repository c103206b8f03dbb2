"""Conversion of a DICOM header to a `Header`."""

import re
from datetime import date

from pydicom import Dataset

from mammoseg.images.io.dicom import view
from mammoseg.images.io.dicom.elements import (
    MAX_ID_LENGTH,
    get_code_string,
    get_date,
    get_file_meta,
    get_flag,
    get_numbers,
    get_sequence_items,
    get_short_text,
    get_text,
    get_uid,
)
from mammoseg.images.io.dicom.spacing import is_magnified
from mammoseg.images.mammogram import MAX_AGE_YEARS, Header, Sex
from mammoseg.images.placeholders import is_placeholder_birth_date

_SEX_BY_CODE: dict[str, Sex] = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M", "O": "O", "OTHER": "O"}
_MAX_THICKNESS_MM = 250


def read_header(dataset: Dataset) -> Header:
    """Return an image's metadata, except for `spacing` and `pixel_digest`.

    Args:
        dataset: The data set, which may be incomplete.
    """
    study_date = get_date(dataset, "StudyDate")
    return Header(
        patient=get_short_text(dataset, "PatientID", MAX_ID_LENGTH),
        issuer=get_short_text(dataset, "IssuerOfPatientID"),
        study=get_uid(dataset, "StudyInstanceUID"),
        accession=get_short_text(dataset, "AccessionNumber"),
        study_date=study_date.isoformat() if study_date else "",
        age=_read_age(dataset),
        sex=_SEX_BY_CODE.get(get_code_string(dataset, "PatientSex"), ""),
        sop_instance_uid=_read_sop_instance_uid(dataset),
        laterality=view.read_laterality(dataset),
        view=view.read_view(dataset),
        special_view=view.is_described_as_special(dataset) or is_magnified(dataset),
        partial_view=view.is_partial_view(dataset),
        kind=view.read_image_kind(dataset),
        implant=view.read_implant_flag(dataset),
        manufacturer=get_short_text(dataset, "Manufacturer"),
        device=get_short_text(dataset, "ManufacturerModelName"),
        institution=get_short_text(dataset, "InstitutionName"),
        compressed_thickness_mm=_read_compressed_thickness(dataset),
        burned_in_annotation=get_flag(dataset, "BurnedInAnnotation"),
    )


def read_birth_date(dataset: Dataset) -> date | None:
    """Return PatientBirthDate, or None if it is absent, invalid or a placeholder.

    Args:
        dataset: The data set.
    """
    birth_date = get_date(dataset, "PatientBirthDate")
    if birth_date is None or is_placeholder_birth_date(birth_date, get_date(dataset, "StudyDate")):
        return None
    return birth_date


def _read_sop_instance_uid(dataset: Dataset) -> str:
    """The file meta information has a copy, which survives an early truncation.

    It is not used for a complete header, since an anonymiser that removes the UID may leave one value in all files.
    """
    sop_instance_uid = get_uid(dataset, "SOPInstanceUID")
    if sop_instance_uid or "Rows" in dataset:
        return sop_instance_uid
    return get_uid(get_file_meta(dataset), "MediaStorageSOPInstanceUID")


def _read_age(dataset: Dataset) -> int | None:
    """Return the age in whole years, from PatientAge or else from the dates. Anonymisers write the invalid `000Y`."""
    match = re.fullmatch(r"([0-9]{1,3}) ?Y?", get_text(dataset, "PatientAge").upper())
    if match and 0 < int(match[1]) <= MAX_AGE_YEARS:
        return int(match[1])
    birth_date = read_birth_date(dataset)
    study_date = get_date(dataset, "StudyDate")
    if birth_date is None or study_date is None:
        return None
    years = study_date.year - birth_date.year
    if (study_date.month, study_date.day) < (birth_date.month, birth_date.day):
        years -= 1
    return years if 0 < years <= MAX_AGE_YEARS else None


def _read_compressed_thickness(dataset: Dataset) -> float | None:
    """Return BodyPartThickness. The tomosynthesis class has it in the acquisition sequence, and 0 means unknown."""
    for item in (dataset, *get_sequence_items(dataset, "XRay3DAcquisitionSequence")):
        for thickness_mm in get_numbers(item, "BodyPartThickness"):
            if 0 < thickness_mm <= _MAX_THICKNESS_MM:
                return thickness_mm
    return None
