"""Reading a mask from a DICOM Segmentation, or from a DICOM image as in CBIS-DDSM."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Mask
from mammoseg.images.io.dicom.bit_depth import resolve_bit_depth
from mammoseg.images.io.dicom.elements import (
    get_code_string,
    get_frame_count,
    get_functional_group,
    get_integer,
    get_sequence_items,
    get_text,
)
from mammoseg.images.io.dicom.parser import open_dicom, sanitize_pydicom_errors
from mammoseg.images.io.dicom.reader import decode_stored_values
from mammoseg.images.io.segments import Segment, select_segments

_SEVERAL_IMAGES_MESSAGE = "it segments several images or slices, and a mask belongs to one image"


def read_dicom_mask(path: Path, task: str | None) -> NDArray[Any]:
    """Read a mask's values, (H, W).

    Args:
        path: A file or zip member.
        task: The task whose segments are selected from a Segmentation.
    """
    with sanitize_pydicom_errors("the mask is"):
        dataset = open_dicom(path)
        if "SegmentSequence" in dataset:
            return _decode_segmentation(dataset, task).view(np.uint8)
        if get_frame_count(dataset) > 1:
            raise MammosegError("it has several frames, and no attribute identifies the mask among them")
        return resolve_bit_depth(decode_stored_values(dataset), dataset).values


def _decode_segmentation(dataset: Dataset, task: str | None) -> Mask:
    """Return the union of the task's segments."""
    # A label map may describe its background as segment 0.
    segment_items = [item for item in get_sequence_items(dataset, "SegmentSequence") if item.SegmentNumber]
    segments = [Segment(get_text(item, "SegmentLabel"), _read_type_codes(item)) for item in segment_items]
    selected_numbers = [segment_items[index].SegmentNumber for index in select_segments(segments, task)]
    frames = range(get_frame_count(dataset))

    if get_code_string(dataset, "SegmentationType") == "LABELMAP":
        if len(frames) > 1:
            raise MammosegError(_SEVERAL_IMAGES_MESSAGE)
        dataset.PhotometricInterpretation = "MONOCHROME2"  # A palette only assigns display colours to the labels.
        return np.isin(decode_stored_values(dataset), selected_numbers)

    segment_numbers = [
        get_functional_group(dataset, "SegmentIdentificationSequence", frame).ReferencedSegmentNumber
        for frame in frames
    ]
    has_repeated_segment = len(set(segment_numbers)) < len(segment_numbers)
    has_several_sources = len({_read_source_uids(dataset, frame) for frame in frames}) > 1
    if has_repeated_segment or has_several_sources:
        raise MammosegError(_SEVERAL_IMAGES_MESSAGE)
    mask = np.zeros((dataset.Rows, dataset.Columns), bool)
    for frame, segment_number in enumerate(segment_numbers):
        if segment_number in selected_numbers:
            mask |= _decode_frame_mask(dataset, frame)
    return mask


def _read_type_codes(segment_item: Dataset) -> tuple[str, ...]:
    code_items = get_sequence_items(segment_item, "SegmentedPropertyTypeCodeSequence")
    return tuple(get_text(item, "CodeValue") for item in code_items)


def _read_source_uids(dataset: Dataset, frame: int) -> tuple[str, ...]:
    derivation = get_functional_group(dataset, "DerivationImageSequence", frame)
    source_items = get_sequence_items(derivation, "SourceImageSequence")
    return tuple(get_text(item, "ReferencedSOPInstanceUID") for item in source_items)


def _decode_frame_mask(dataset: Dataset, frame: int) -> Mask:
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        return decode_stored_values(dataset, frame) > get_integer(dataset, "MaximumFractionalValue", 1) / 2
    # One-bit frames are not padded to whole bytes, so a frame may start inside a byte.
    pixel_count = dataset.Rows * dataset.Columns
    first_byte, first_bit = divmod(frame * pixel_count, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8)[first_byte : first_byte + pixel_count // 8 + 2]
    bits = np.unpackbits(packed, bitorder="little")[first_bit : first_bit + pixel_count]
    return bits.reshape(dataset.Rows, dataset.Columns).view(bool)
