"""The laterality, view and acquisition type in a DICOM header."""

import re

from pydicom import Dataset, uid

from mammoseg.images.io.dicom.elements import (
    get_code_string,
    get_flag,
    get_functional_group,
    get_sequence_items,
    get_short_text,
    get_sop_class,
    get_text,
    has_value,
)
from mammoseg.images.mammogram import ImageKind, Laterality
from mammoseg.images.view_names import (
    ViewLabel,
    is_implant_displaced_view,
    is_magnified_view,
    is_special_view,
    normalize_words,
    parse_view_label,
)

# SNOMED CT codes, then the retired SRT and SNM3 codes (DICOM CID 4014).
_VIEW_CODES = {
    "CC": ("399162004", "R-10242"),
    "MLO": ("399368009", "R-10226"),
    "ML": ("399260004", "R-10224"),
    "LM": ("399352003", "R-10228"),
    "LMO": ("399099002", "R-10230"),
    "FB": ("399196006", "R-10244"),
    "SIO": ("399188001", "R-102D0"),
    "ISO": ("441555000", "R-40AAA"),
    "XCC": ("399265009", "R-102CF"),
    "XCCL": ("399192008", "R-1024A", "Y-X1770"),
    "XCCM": ("399101009", "R-1024B", "Y-X1771"),
    "SPECIMEN": ("127457009", "G-8310"),
}
# DICOM CID 4015.
_MODIFIER_CODES = {
    "MAGNIFICATION": ("399163009", "R-102D6"),
    "SPOT": ("399055006", "R-102D7"),
    "IMPLANT DISPLACED": ("399209000", "R-102D5"),
    "AXILLARY TAIL": ("399011000", "R-102D1"),
    "AXILLARY TISSUE": ("442580003", "R-40AB2"),
    "CLEAVAGE": ("399161006", "R-102D2"),
    "TANGENTIAL": ("399110001", "R-102C2"),
    "ROLLED": ("399197002", "R-102D3", "399226006", "R-102D4", "414493004", "R-102CA", "415670009", "R-102C9"),
    "NIPPLE IN PROFILE": ("442581004", "R-40AB3"),
    "ANTERIOR COMPRESSION": ("441752004", "P2-00161"),
    "INFRAMAMMARY FOLD": ("442593008", "R-40ABE"),
}
# Free text that may name the laterality and view, from the most to the least specific to one image.
DESCRIPTION_KEYWORDS = ("ViewPosition", "AcquisitionDeviceProcessingDescription", "SeriesDescription", "ProtocolName")

_LATERALITY_BY_CODE: dict[str, Laterality] = {"L": "L", "LEFT": "L", "R": "R", "RIGHT": "R", "B": ""}
_SYNTHESIZED_IMAGE_TYPES = {"GENERATED_2D", "TOMO_2D"}
_SYNTHESIZED_SERIES = re.compile(
    r"(?<![A-Z])([CS][-_ ]?VIEW|V[-_ ]?PREVIEW|(INTELLIGENT|INSIGHT|GENERATED)[-_ ]?2D|SYNTH)(?!S)"
)
_DIGITAL_SOP_CLASS = re.compile("Digital|Computed Radiography")


def read_laterality(dataset: Dataset) -> Laterality:
    """Return the laterality from the standard attributes, or else from free text. It is blank for both breasts.

    Args:
        dataset: The image's data set.
    """
    codes = (
        get_code_string(dataset, "ImageLaterality"),
        get_code_string(get_functional_group(dataset, "FrameAnatomySequence"), "FrameLaterality"),
        get_code_string(dataset, "Laterality"),
    )
    for code in codes:
        if code in _LATERALITY_BY_CODE:
            return _LATERALITY_BY_CODE[code]
    for label in _read_view_labels(dataset):
        if label.laterality:
            return label.laterality
    return ""


def read_view(dataset: Dataset) -> str:
    """Return the view's abbreviation from ViewCodeSequence, ViewPosition, PatientOrientation or free text.

    Args:
        dataset: The image's data set.
    """
    view_codes = get_sequence_items(dataset, "ViewCodeSequence")
    for item in view_codes:
        if view := _lookup_code(item, _VIEW_CODES):
            return view
    # A ViewPosition of another kind, such as PA or AT, is kept: a description must not turn it into a standard view.
    position = get_short_text(dataset, "ViewPosition")
    if not re.fullmatch("(L|R|LEFT|RIGHT|UNKNOWN|NONE|N ?A)?", normalize_words(position)):
        return parse_view_label(position).view or get_code_string(dataset, "ViewPosition")
    orientation = get_code_string(dataset, "PatientOrientation")
    if orientation in ("CC", "MLO"):  # CBIS-DDSM stores the view here.
        return orientation
    labels = [parse_view_label(get_short_text(item, "CodeMeaning")) for item in view_codes]
    return next((label.view for label in labels + _read_view_labels(dataset) if label.view), "")


def read_image_type(dataset: Dataset) -> set[str]:
    """Return the values of ImageType in upper case.

    Args:
        dataset: The image's data set.
    """
    return {value.strip() for value in get_text(dataset, "ImageType").upper().split("\\")}


def read_image_kind(dataset: Dataset) -> ImageKind:
    """Return whether a 2D image is digital, synthesized or film, or blank if the header does not say.

    Args:
        dataset: The image's data set.
    """
    sop_class = get_sop_class(dataset)
    # Slices and volumes are skipped, so any other image of the tomosynthesis class is a synthesized view.
    if is_synthesized(dataset) or sop_class == uid.BreastTomosynthesisImageStorage:
        return "synthesized"
    detector_type = get_code_string(dataset, "DetectorType")
    if (
        get_code_string(dataset, "ConversionType") in ("DF", "SI")
        or has_value(dataset, "NominalScannedPixelSpacing")
        or detector_type == "FILM"
        or get_code_string(dataset, "Modality") == "RG"
    ):
        return "film"
    return "digital" if detector_type or _DIGITAL_SOP_CLASS.search(sop_class.name) else ""


def is_synthesized(dataset: Dataset) -> bool:
    """Return whether the header declares a 2D view that was computed from tomosynthesis.

    ProtocolName is ignored, since the conventional view of the same compression has the same protocol.

    Args:
        dataset: The image's data set.
    """
    if _SYNTHESIZED_SERIES.search(get_text(dataset, "SeriesDescription").upper()):
        return True
    return bool(read_image_type(dataset) & _SYNTHESIZED_IMAGE_TYPES)


def is_partial_view(dataset: Dataset) -> bool:
    """Return whether the header declares that the image shows only part of the breast.

    Args:
        dataset: The image's data set.
    """
    flag = get_flag(dataset, "PartialView")
    if flag is not None:
        return flag
    return has_value(dataset, "PartialViewDescription") or bool(get_sequence_items(dataset, "PartialViewCodeSequence"))


def is_described_as_magnified(dataset: Dataset) -> bool:
    """Return whether a view modifier or a description names a magnified view.

    Args:
        dataset: The image's data set.
    """
    return any(map(is_magnified_view, _read_descriptions(dataset)))


def is_described_as_special(dataset: Dataset) -> bool:
    """Return whether a view modifier or a description names a supplementary view.

    Args:
        dataset: The image's data set.
    """
    return any(map(is_special_view, _read_descriptions(dataset)))


def read_implant_flag(dataset: Dataset) -> bool | None:
    """Return whether the breast has an implant, or None if the header does not say.

    Args:
        dataset: The image's data set.
    """
    if any(map(is_implant_displaced_view, _read_descriptions(dataset))):
        return True
    return get_flag(dataset, "BreastImplantPresent")


def read_series_words(dataset: Dataset) -> str:
    """Return the normalized words of SeriesDescription and ProtocolName, separated by a slash.

    Args:
        dataset: The image's data set.
    """
    return " / ".join(normalize_words(get_text(dataset, keyword)) for keyword in ("SeriesDescription", "ProtocolName"))


def _read_view_labels(dataset: Dataset) -> list[ViewLabel]:
    return [parse_view_label(get_short_text(dataset, keyword)) for keyword in DESCRIPTION_KEYWORDS]


def _read_descriptions(dataset: Dataset) -> list[str]:
    """Return the texts that describe this image. StudyDescription is excluded, since it also covers other views."""
    descriptions = [get_text(dataset, keyword) for keyword in ("ImageType", "PaddleDescription", *DESCRIPTION_KEYWORDS)]
    for acquisition in get_sequence_items(dataset, "XRay3DAcquisitionSequence"):
        descriptions.append(get_text(acquisition, "PaddleDescription"))
    view_codes = get_sequence_items(dataset, "ViewCodeSequence")
    # Some systems write a modifier's code, such as that of the cleavage view, as the view code itself.
    code_items = list(view_codes)
    for parent in (dataset, *view_codes):
        code_items += get_sequence_items(parent, "ViewModifierCodeSequence")
    return descriptions + [_lookup_code(item, _MODIFIER_CODES) or get_text(item, "CodeMeaning") for item in code_items]


def _lookup_code(item: Dataset, codes_by_name: dict[str, tuple[str, ...]]) -> str:
    """Return the name whose codes contain the item's CodeValue, or blank."""
    code_value = get_text(item, "CodeValue")
    return next((name for name, codes in codes_by_name.items() if code_value in codes), "")
