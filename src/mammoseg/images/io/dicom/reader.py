"""Reading a mammogram, or only its metadata, from a DICOM file."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import pixel_array

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.io.dicom import codecs
from mammoseg.images.io.dicom.bit_depth import resolve_bit_depth
from mammoseg.images.io.dicom.elements import get_image_shape, get_text, is_truncated_element
from mammoseg.images.io.dicom.filter import check_is_2d_mammogram, get_non_mammogram_reason, is_tomosynthesis
from mammoseg.images.io.dicom.header import read_birth_date, read_header
from mammoseg.images.io.dicom.parser import open_dicom, salvage_header, sanitize_pydicom_errors
from mammoseg.images.io.dicom.rejection import read_rejection_note
from mammoseg.images.io.dicom.spacing import read_spacing
from mammoseg.images.io.dicom.voi import apply_display_transforms
from mammoseg.images.mammogram import FileIdentity, Mammogram

IMPLANT_WARNING = "a breast implant is present; the models were not trained on implants"
PARTIAL_VIEW_WARNING = "a partial view (PartialView), which shows only part of the breast"


def read_dicom(path: Path) -> Mammogram:
    """Read a DICOM mammogram. An object that is skipped is recognised before its pixel data are read.

    Args:
        path: A file or zip member.

    Raises:
        NotAMammogram: If the object is not a 2D mammogram.
        MammosegError: If the file is damaged.
    """
    with sanitize_pydicom_errors("the header is"):
        check_is_2d_mammogram(salvage_header(path))
        return convert_dataset_to_mammogram(open_dicom(path))


def convert_dataset_to_mammogram(dataset: Dataset) -> Mammogram:
    """Decode a data set's pixels, apply its display transforms and read its metadata.

    Args:
        dataset: A data set with file meta information and PixelData.
    """
    with sanitize_pydicom_errors("the header is"):
        stored = resolve_bit_depth(decode_stored_values(dataset), dataset)
        pixels, display_warnings = apply_display_transforms(stored, dataset)
        header_spacing = read_spacing(dataset)
        pixel_digest = hashlib.sha256(np.ascontiguousarray(stored.values).data).hexdigest()[:20]
        header = read_header(dataset)
    header = header.model_copy(update={"spacing": header_spacing.spacing, "pixel_digest": pixel_digest})
    warnings = list(header_spacing.warnings)
    if header.implant:
        warnings.append(IMPLANT_WARNING)
    if header.partial_view:
        warnings.append(PARTIAL_VIEW_WARNING)
    warnings += [*stored.warnings, *display_warnings]
    return Mammogram(pixels, header, tuple(warnings), spacing_is_contradicted=header_spacing.is_contradicted)


def read_dicom_identity(path: Path) -> FileIdentity:
    """Read the metadata of a DICOM object of any class, as far as the file is intact.

    Args:
        path: A file or zip member.

    Raises:
        MammosegError: If no part of the header can be parsed.
    """
    with sanitize_pydicom_errors("the header is"):
        dataset = salvage_header(path)
        header = read_header(dataset)
        if is_tomosynthesis(dataset):
            header = header.model_copy(update={"kind": ""})
        birth_date = read_birth_date(dataset)
        identity = FileIdentity(header, birth_date.isoformat() if birth_date else "")
        try:
            rejection_note = read_rejection_note(dataset)
        except MammosegError:
            return identity  # It is unknown which views a damaged note rejects, so its study must be incomplete.
        may_be_breast_view = get_non_mammogram_reason(dataset) is None
        return replace(identity, may_be_breast_view=may_be_breast_view, rejection_note=rejection_note)


def decode_stored_values(dataset: Dataset, frame: int = 0) -> NDArray[Any]:
    """Decode one frame to an array of shape (H, W). Bits above BitsStored are retained for `resolve_bit_depth`.

    Args:
        dataset: A data set with file meta information and PixelData.
        frame: The frame's index.
    """
    if "PixelData" not in dataset or 0 in get_image_shape(dataset):
        raise MammosegError("no pixel data: the file is truncated, or is not a DICOM image")
    transfer_syntax = uid.UID(get_text(dataset.file_meta, "TransferSyntaxUID"))
    if transfer_syntax not in codecs.READABLE_SYNTAXES:
        syntax_name = f" {transfer_syntax.name}" if transfer_syntax.is_valid else ""
        raise MammosegError(f"the transfer syntax{syntax_name} is not supported")
    if get_text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        raise NotAMammogram("a palette-colour image, not a mammogram")
    is_truncated = is_truncated_element(dataset.get_item("PixelData"))
    error_subject = "the file is" if is_truncated else "the pixel data, or the elements that describe them, are"
    with sanitize_pydicom_errors(error_subject):
        options = codecs.get_decoder_options(dataset, frame) if transfer_syntax.is_compressed else {}
        values = pixel_array(dataset, index=frame, correct_unused_bits=False, **options)
        return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY) if values.ndim == 3 else values
