"""Classification of DICOM objects by their header: a 2D mammogram to analyse, or an object to skip."""

import re

from pydicom import Dataset, uid

from mammoseg.core.errors import NotAMammogram, UnsupportedViewError
from mammoseg.images.io.dicom.elements import (
    get_code_string,
    get_flag,
    get_frame_count,
    get_functional_group,
    get_integer,
    get_sequence_items,
    get_sop_class,
    get_text,
)
from mammoseg.images.io.dicom.parser import HOLOGIC_VOLUME_TAG
from mammoseg.images.io.dicom.rejection import read_rejection_note
from mammoseg.images.io.dicom.view import (
    DESCRIPTION_KEYWORDS,
    is_synthesized,
    read_image_kind,
    read_image_type,
    read_series_words,
    read_view,
)
from mammoseg.images.view_names import normalize_words

RESULT_MANUFACTURER = "mammoseg"  # The Manufacturer of the DICOM objects that mammoseg writes.

_ACCEPTED_MODALITIES = {"", "MG", "OT", "RG", "SC", "CR", "DX"}
_GENERAL_RADIOGRAPHY_MODALITIES = {"CR", "DX"}
_FOR_PROCESSING_SOP_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_IMAGE_SOP_CLASS = re.compile(r"Mammography X-Ray|Breast|Secondary Capture|Computed Radiography|Digital X-Ray")
_BREAST_WORD = re.compile(r"BREAST|MAMM|BRUST|\bMAMA|\bSEIN")
_BREAST_VIEWS = {"CC", "MLO", "XCCL", "XCCM", "LMO"}
_CONTRAST_IMAGE_TYPE = re.compile(r"SUBTRACT|\bADDITION\b|RECOMBINED|HIGH_ENERGY|\bDES\b")
_SCREENSHOT = re.compile(r"\bSCREEN ?(SAVE|SHOT|CAP)|\bSNAPSHOT")
_WORKSTATION_CAPTURE = re.compile(r"SECURVIEW|SECONDARY CAPTURE|KEY IMAGE|\bCAD\b")
_QUALITY_CONTROL = re.compile(r"\b(PHANTOM|QC|QUALITY CONTROL|FLAT ?FIELD|CALIBRATION|TEST PATTERN)\b")
_TOMOSYNTHESIS_SERIES = re.compile(r"\b(TOMO\w*|DBT) (RECON\w*|PROJ\w*|SLICES?|SLABS?|PLANES?|VOLUME)\b")
_TOMOSYNTHESIS_IMAGE_TYPES = {"TOMO", "TOMOSYNTHESIS", "VOLUME"}
_MAX_PREVIEW_ROWS = 1023


def check_is_2d_mammogram(dataset: Dataset) -> None:
    """Raise an error with the reason for skipping an object, unless it may be a 2D mammogram.

    Args:
        dataset: The object's header.

    Raises:
        NotAMammogram: If the object is not a view of a breast.
        UnsupportedViewError: If it is a raw or tomosynthesis view of a breast.
        MammosegError: If it is a damaged rejection note.
    """
    if rejection_note := read_rejection_note(dataset):
        raise NotAMammogram(f"a rejection note ({rejection_note.reason}), not an image")
    if reason := get_non_mammogram_reason(dataset):
        raise NotAMammogram(reason)
    if reason := _get_unsupported_view_reason(dataset):
        raise UnsupportedViewError(reason)


def get_non_mammogram_reason(dataset: Dataset) -> str | None:
    """Return what an object is if it is not a view of a breast, and None otherwise.

    Args:
        dataset: The object's header.
    """
    sop_class = get_sop_class(dataset)
    modality = get_code_string(dataset, "Modality")
    view = read_view(dataset)
    description = f"{normalize_words(get_text(dataset, 'ImageType'))} / {read_series_words(dataset)}"
    body_part = get_text(dataset, "BodyPartExamined").upper()
    has_image_class = bool(_IMAGE_SOP_CLASS.search(sop_class.name))
    # An image without Rows is damaged. It must be reported as an error, whatever its Modality now reads.
    is_damaged_image = has_image_class and "Rows" not in dataset

    if get_text(dataset, "Manufacturer") == RESULT_MANUFACTURER:
        return "a result written by mammoseg"
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "a DICOMDIR index, not an image"
    if modality not in _ACCEPTED_MODALITIES and not is_damaged_image:
        return f"modality {modality}, not a mammogram"
    if sop_class and not has_image_class:
        return f"{sop_class.name}, not a mammogram"
    if "SPECIMEN" in (view, body_part) or "SPECIMEN" in description:
        return "a specimen, not a breast"
    has_quality_control_flag = get_flag(dataset, "QualityControlImage") or get_flag(dataset, "QualityControlSubject")
    if has_quality_control_flag or _QUALITY_CONTROL.search(f"{description} / {body_part} / {view}"):
        return "a quality-control image, not a breast"
    if modality != "MG" and not _is_described_as_breast(dataset):
        if body_part:
            return f"body part {get_code_string(dataset, 'BodyPartExamined') or 'unknown'}, not a breast"
        if modality in _GENERAL_RADIOGRAPHY_MODALITIES and not is_damaged_image:
            return f"a radiograph (modality {modality}) whose header does not indicate a breast"
    if _CONTRAST_IMAGE_TYPE.search(get_text(dataset, "ImageType").upper()):
        return "a contrast-subtracted, recombined or high-energy view"
    if _SCREENSHOT.search(description):
        return "a screenshot"
    if _is_secondary_capture(dataset) and not is_tomosynthesis(dataset):
        return _get_secondary_capture_reason(dataset)
    return None


def is_tomosynthesis(dataset: Dataset) -> bool:
    """Return whether an object is a tomosynthesis volume, slice, projection or preview, and not a 2D view.

    Args:
        dataset: The object's header.
    """
    return _get_tomosynthesis_reason(dataset) is not None


def _get_unsupported_view_reason(dataset: Dataset) -> str | None:
    """Return why the models cannot analyse this view of a breast, or None if they can."""
    intent = normalize_words(get_text(dataset, "PresentationIntentType"))
    if get_sop_class(dataset) in _FOR_PROCESSING_SOP_CLASSES or intent == "FOR PROCESSING":
        return "a raw FOR PROCESSING image; use the corresponding FOR PRESENTATION image"
    return _get_tomosynthesis_reason(dataset)


def _get_tomosynthesis_reason(dataset: Dataset) -> str | None:
    frame_count = get_frame_count(dataset)
    if frame_count > 1:
        return f"a tomosynthesis or other multi-frame volume ({frame_count:.4g} frames); only 2D images are read"

    is_capture = _is_secondary_capture(dataset)
    is_preview_size = get_integer(dataset, "Rows", 0) <= _MAX_PREVIEW_ROWS
    has_tomosynthesis_name = _TOMOSYNTHESIS_SERIES.search(normalize_words(get_text(dataset, "SeriesDescription")))
    is_hologic_preview = HOLOGIC_VOLUME_TAG in dataset and (is_capture or is_preview_size)
    if is_hologic_preview or (has_tomosynthesis_name and is_capture):
        return "the preview of a tomosynthesis volume; only 2D images are read"
    if is_synthesized(dataset):
        return None

    image_type = read_image_type(dataset)
    if image_type & {"TOMO_PROJ", "PROJECTION"} or get_sop_class(dataset).name.startswith("Breast Projection"):
        return "one projection of a tomosynthesis sweep"
    frame_type = get_functional_group(dataset, "XRay3DFrameTypeSequence")
    is_volume = any(get_code_string(item, "VolumetricProperties") == "VOLUME" for item in (dataset, frame_type))
    is_slice = image_type & _TOMOSYNTHESIS_IMAGE_TYPES or (is_volume and "TOMO_SCOUT" not in image_type)
    if has_tomosynthesis_name or is_slice:
        return "one slice of a tomosynthesis volume; only 2D images are read"
    return None


def _is_secondary_capture(dataset: Dataset) -> bool:
    return "Secondary Capture" in get_sop_class(dataset).name


def _get_secondary_capture_reason(dataset: Dataset) -> str | None:
    """Return why a Secondary Capture is skipped. Digitised film and CBIS-DDSM have this SOP class too."""
    if get_integer(dataset, "SamplesPerPixel", 1) != 1:
        return "a colour screenshot"
    if get_code_string(dataset, "ConversionType") == "SD":
        return "a scanned document, not a mammogram"
    descriptions = [
        read_series_words(dataset),
        get_text(dataset, "ManufacturerModelName"),
        get_text(dataset, "SecondaryCaptureDeviceManufacturerModelName"),
    ]
    if read_image_kind(dataset) != "film" and _WORKSTATION_CAPTURE.search(normalize_words(" ".join(descriptions))):
        return "a workstation's screenshot"
    return None


def _is_described_as_breast(dataset: Dataset) -> bool:
    """Return whether the anatomy is a breast or, if no anatomy is given, the view or a description implies one."""
    regions = [get_text(item, "CodeMeaning") for item in get_sequence_items(dataset, "AnatomicRegionSequence")]
    anatomy = " ".join([get_text(dataset, "BodyPartExamined"), *regions]).strip()
    if anatomy:
        return bool(_BREAST_WORD.search(anatomy.upper()))
    description = " ".join(get_text(dataset, keyword) for keyword in ("StudyDescription", *DESCRIPTION_KEYWORDS))
    return read_view(dataset) in _BREAST_VIEWS or bool(_BREAST_WORD.search(description.upper()))
