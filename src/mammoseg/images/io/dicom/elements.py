"""Tolerant access to the attributes of a DICOM header that may be wrongly encoded or damaged.

In a damaged file, an element's length can extend over its neighbours, so that its value contains the patient's name.
Anything that is displayed or stored must therefore come from `get_code_string`, `get_short_text`, `get_uid` or
`get_date`, which return only short and valid values.
"""

import re
from datetime import date
from typing import Any

from pydicom import Dataset, Sequence, uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue

from mammoseg.images.view_names import parse_decimals

MAX_ID_LENGTH = 128  # The standard allows 64 characters, but anonymisers write longer hashes.

_MAX_VALUE_BYTES = 2 * 2**20  # A parsed sequence needs about 100 times its encoded size in memory.
_UNDEFINED_LENGTH = 0xFFFFFFFF


def is_truncated_element(element: DataElement | RawDataElement | None) -> bool:
    """Return whether the file ended inside an element's value.

    Args:
        element: The result of `Dataset.get_item`.
    """
    if not isinstance(element, RawDataElement) or element.length == _UNDEFINED_LENGTH:
        return False
    return len(element.value or b"") < element.length


def has_value(dataset: Dataset, keyword: str) -> bool:
    """Return whether an attribute is present and not blank, even if its value is invalid.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    element = dataset.get_item(keyword)
    if isinstance(element, RawDataElement):
        return bool((element.value or b"").strip(b" \\\0"))
    return element is not None and not element.is_empty


def get_values(dataset: Dataset, keyword: str) -> list[Any]:
    """Return an attribute's values. The list is empty if the attribute is absent, blank or unreadable.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    element = dataset.get_item(keyword)
    if element is None:
        return []
    if isinstance(element, RawDataElement) and (is_truncated_element(element) or element.length > _MAX_VALUE_BYTES):
        return []
    try:
        value = dataset.get(keyword)
    except Exception:  # pydicom raises exceptions of every type for an invalid value.
        return []
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MultiValue | Sequence | list) else [value]


def get_sequence_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return a sequence's items. The list is empty if the sequence is absent or unreadable.

    Args:
        dataset: The data set or sequence item.
        keyword: The sequence's DICOM keyword.
    """
    return [item for item in get_values(dataset, keyword) if isinstance(item, Dataset)]


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return an attribute as unvalidated text, to compare or search. It must not be displayed or stored.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    parts = [
        value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in get_values(dataset, keyword)
    ]
    return "\\".join(parts).rstrip("\0").strip()


def get_code_string(dataset: Dataset, keyword: str) -> str:
    """Return a code string (VR CS) in upper case, or blank if it is invalid.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    value = get_text(dataset, keyword).upper()
    return value if re.fullmatch(r"[A-Z][A-Z0-9_ -]{0,15}", value) else ""


def get_flag(dataset: Dataset, keyword: str) -> bool | None:
    """Return the value of a YES or NO attribute, or None if it is neither.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    return {"YES": True, "Y": True, "NO": False, "N": False}.get(get_code_string(dataset, keyword))


def get_short_text(dataset: Dataset, keyword: str, max_length: int = 64) -> str:
    """Return one line of text, or blank if it is too long or contains control characters.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
        max_length: The largest valid number of characters.
    """
    value = get_text(dataset, keyword)
    return "" if len(value) > max_length or re.search(r"[\x00-\x1f\x7f]", value) else value


def get_uid(dataset: Dataset, keyword: str) -> str:
    """Return a UID, or blank if it is invalid. Letters are accepted, since research exports use hashes as UIDs.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    value = get_short_text(dataset, keyword, MAX_ID_LENGTH)
    return value if re.fullmatch(r"[\w.-]+", value) else ""


def get_date(dataset: Dataset, keyword: str) -> date | None:
    """Return a date, or None if it is invalid. The ACR-NEMA format 2024.03.31 is accepted.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    try:
        return date.fromisoformat(get_text(dataset, keyword).replace(".", ""))
    except ValueError:
        return None


def get_numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return an attribute's numbers, or an empty list if any is invalid. Decimal commas and a wrong VR are accepted.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
    """
    text = get_text(dataset, keyword)
    element = dataset.get_item(keyword)
    if not text and isinstance(element, RawDataElement) and not is_truncated_element(element):
        text = (element.value or b"")[:256].decode("latin-1")  # pydicom could not decode the value with its VR.
    return parse_decimals(text)


def get_integer(dataset: Dataset, keyword: str, default: int) -> int:
    """Return an integer attribute. Of several values, the largest is returned.

    Args:
        dataset: The data set or sequence item.
        keyword: The attribute's DICOM keyword.
        default: The result if the attribute is absent or invalid.
    """
    return int(max(get_numbers(dataset, keyword), default=default))


def get_image_shape(dataset: Dataset) -> tuple[int, int]:
    """Return (Rows, Columns), with 0 for one that is absent or invalid.

    Args:
        dataset: The image's data set.
    """
    return get_integer(dataset, "Rows", 0), get_integer(dataset, "Columns", 0)


def get_frame_count(dataset: Dataset) -> int:
    """Return NumberOfFrames, or 1 if it is absent, invalid or 0.

    Args:
        dataset: The image's data set.
    """
    return max(1, get_integer(dataset, "NumberOfFrames", 1))


def get_functional_group(dataset: Dataset, keyword: str, frame: int = 0) -> Dataset:
    """Return a frame's per-frame or shared functional group, or `dataset` itself if there is none.

    Args:
        dataset: The image's data set.
        keyword: The DICOM keyword of the functional group's sequence.
        frame: The frame's index.
    """
    per_frame_groups = get_sequence_items(dataset, "PerFrameFunctionalGroupsSequence")[frame : frame + 1]
    shared_groups = get_sequence_items(dataset, "SharedFunctionalGroupsSequence")
    for groups in (*per_frame_groups, *shared_groups):
        if items := get_sequence_items(groups, keyword):
            return items[0]
    return dataset


def get_file_meta(dataset: Dataset) -> Dataset:
    """Return the file meta information, which is empty for a data set that was not read from a file.

    Args:
        dataset: The data set.
    """
    return getattr(dataset, "file_meta", Dataset())


def get_sop_class(dataset: Dataset) -> uid.UID:
    """Return the SOP Class UID if the DICOM standard defines it, and a blank UID otherwise.

    Args:
        dataset: The data set.
    """
    text = get_text(dataset, "SOPClassUID") or get_text(get_file_meta(dataset), "MediaStorageSOPClassUID")
    sop_class = uid.UID(text)
    return sop_class if sop_class.type == "SOP Class" else uid.UID("")
