"""Parsing a DICOM file within resource limits. The header is parsed first, and determines how much more is read."""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_has_tag
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag, Tag

from mammoseg.core.errors import MammosegError
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.dicom.elements import (
    get_file_meta,
    get_frame_count,
    get_image_shape,
    get_integer,
    get_text,
    get_uid,
)
from mammoseg.images.io.source import open_input
from mammoseg.images.mammogram import MAX_PIXELS, check_pixel_count

MAX_HEADER_BYTES = 32 * 2**20
MAX_PIXEL_BYTES = 4 * MAX_PIXELS
HOLOGIC_VOLUME_TAG = Tag(0x7E01, 0x1010)  # This private element contains a whole volume, and precedes its preview.

_PIXEL_DATA_TAG = Tag("PixelData")
_MAX_READ_COUNT = 100_000  # An element takes two or three reads, and a mammogram has a few hundred elements.
_BLOCK_BYTES = 2**16
_SALVAGE_BYTES = 4 * 2**20  # The part of a damaged file that is searched for identifiers.
_PREAMBLE_BYTES = 128
_ZERO_FILL = bytes(12)  # Longer than the zeros that tags, lengths and text padding can form.
# The tag of PatientID in little endian, then its VR and length (explicit VR) or its length alone (implicit VR).
_PATIENT_ID_ELEMENT = re.compile(rb"\x10\x00\x20\x00(?:(?P<vr>LO)[\x00-\x80]\x00|[\x00-\x80]\x00\x00\x00)")

_StopCondition = Callable[[BaseTag, str | None, int], bool]


@contextmanager
def sanitize_pydicom_errors(subject: str) -> Iterator[None]:
    """Suppress pydicom's warnings and replace its exceptions, since both can quote the header's bytes.

    Args:
        subject: The start of the error message, before "damaged or truncated", such as "the header is".
    """
    with suppress_library_warnings():
        try:
            yield
        except (MammosegError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise MammosegError(f"cannot be read: {subject} damaged or truncated") from None


def open_dicom(path: Path, *, pixels: bool = True) -> Dataset:
    """Parse a DICOM file.

    Args:
        path: A file or zip member.
        pixels: Whether to read PixelData too.

    Raises:
        MammosegError: If the file is damaged or over a limit.
    """
    with sanitize_pydicom_errors("the header is"), open_input(path) as file:
        dataset, stream = _parse_header(file, _is_end_of_header)
        if _has_zero_fill(dataset):
            raise MammosegError("cannot be read: the header is damaged, with zeros in place of its elements")
        if pixels:
            _read_pixel_data(dataset, stream)
        return dataset


def salvage_header(path: Path) -> Dataset:
    """Parse as much of a header as possible: all of a valid one, and the intact elements of a damaged one.

    Args:
        path: A file or zip member.

    Raises:
        MammosegError: If no part of the header can be parsed.
    """
    with sanitize_pydicom_errors("the header is"), open_input(path) as file:
        dataset = Dataset()
        with suppress(Exception):
            dataset = _parse_until_damage(file)
        is_parsed_beyond_identifiers = "Rows" in dataset or "ContentSequence" in dataset
        if is_parsed_beyond_identifiers and not _has_zero_fill(dataset):
            return dataset

        file.seek(0)
        content = file.read(_SALVAGE_BYTES)
        # An interrupted copy leaves zeros in place of data, which would pass for the padding of a cut identifier.
        with suppress(Exception):
            dataset = _parse_until_damage(io.BytesIO(_truncate_at_zero_fill(content, _PREAMBLE_BYTES)))
        if not get_uid(dataset, "StudyInstanceUID"):
            with suppress(Exception):
                dataset.update(_parse_from_patient_id(content))
        if not dataset and not get_file_meta(dataset):
            raise MammosegError("cannot be read: the header is damaged or truncated")
        return dataset


def _has_zero_fill(dataset: Dataset) -> bool:
    """Return whether zeros have replaced part of the header. pydicom parses them as an empty element (0000,0000)."""
    element = dataset.get_item(0)
    return element is not None and not element.value


def _truncate_at_zero_fill(content: bytes, search_start: int) -> bytes:
    """Return the content before the first zero-filled block after `search_start`, or before trailing zeros."""
    zero_fill_start = content.find(_ZERO_FILL, search_start)
    if zero_fill_start >= 0:
        return content[:zero_fill_start]
    return content.rstrip(b"\0") if content.endswith(b"\0\0") else content


def _parse_from_patient_id(content: bytes) -> Dataset:
    """Resume parsing at PatientID, after damage to an earlier part of the file.

    The result is empty unless it reaches StudyInstanceUID, which confirms that the match was a real element.
    """
    match = _PATIENT_ID_ELEMENT.search(content)
    if match is None:
        return Dataset()
    stream: Any = _LimitedReader(io.BytesIO(_truncate_at_zero_fill(content[match.start() :], 0)))
    is_implicit_vr = match["vr"] is None
    dataset = read_dataset(stream, is_implicit_vr, True, stop_when=lambda tag, vr, length: tag.group > 0x0020)
    return dataset if get_uid(dataset, "StudyInstanceUID") else Dataset()


def _parse_until_damage(file: BinaryIO) -> Dataset:
    """Parse the header up to the first element that cannot be parsed."""
    visited_tags: list[BaseTag] = []

    def record_tag(tag: BaseTag, vr: str | None, length: int) -> bool:
        visited_tags.append(tag)
        return _is_end_of_header(tag, vr, length)

    try:
        dataset, _ = _parse_header(file, record_tag)
    except Exception:
        # Unknown tags at the end are misread bytes, so the damage starts in the last known element.
        damaged_tag = [tag for tag in visited_tags if dictionary_has_tag(tag)][-1]
        file.seek(0)
        dataset, _ = _parse_header(file, lambda tag, vr, length: tag == damaged_tag)
    if HOLOGIC_VOLUME_TAG in visited_tags:
        dataset.add_new(HOLOGIC_VOLUME_TAG, "OB", b"")
    return dataset


def _is_end_of_header(tag: BaseTag, vr: str | None, length: int) -> bool:
    return tag in (HOLOGIC_VOLUME_TAG, _PIXEL_DATA_TAG)


def _parse_header(file: BinaryIO, stop_when: _StopCondition) -> tuple[Dataset, "_LimitedReader"]:
    """Return the elements before `stop_when` is true, and the stream, positioned after them."""
    stream: Any = _LimitedReader(file)
    read_preamble(stream, force=True)
    file_meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    dataset: Dataset
    if get_text(file_meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        # pydicom would inflate the whole file before parsing any of it.
        stream = _LimitedReader(_InflatingReader(file))
        dataset = read_dataset(stream, False, True, stop_when=stop_when)
        dataset.file_meta = FileMetaDataset(file_meta)
        return dataset, stream
    stream.seek(0)
    dataset = read_partial(stream, stop_when, force=True)
    dataset.buffer = None  # No read is deferred, and the file is about to be closed.
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _infer_transfer_syntax(dataset)
    return dataset, stream


def _infer_transfer_syntax(dataset: Dataset) -> uid.UID:
    is_implicit_vr, is_little_endian = dataset.original_encoding
    if is_implicit_vr:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian


def _read_pixel_data(dataset: Dataset, stream: Any) -> None:
    """Add PixelData to `dataset`, reading little more from `stream` than the size that the header declares."""
    rows, columns = get_image_shape(dataset)
    check_pixel_count(rows, columns)
    sample_count = rows * columns * get_integer(dataset, "SamplesPerPixel", 1) * get_frame_count(dataset)
    byte_count = sample_count * get_integer(dataset, "BitsAllocated", 16) // 8
    if byte_count > MAX_PIXEL_BYTES:
        raise MammosegError(f"the pixel data are over the limit of {MAX_PIXEL_BYTES // 10**6} MB")
    stream.max_position += byte_count + byte_count // 4  # Compression can expand noise slightly.
    stream.limit_message = "the file contains far more data than its header declares, which is over the limit"
    has_pixel_data = False

    def is_after_pixel_data(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal has_pixel_data
        if tag == _PIXEL_DATA_TAG:
            has_pixel_data = True
            return False
        return has_pixel_data

    is_implicit_vr, is_little_endian = dataset.original_encoding
    remainder = read_dataset(stream, bool(is_implicit_vr), bool(is_little_endian), stop_when=is_after_pixel_data)
    if _PIXEL_DATA_TAG in remainder:
        dataset[_PIXEL_DATA_TAG] = remainder.get_item(_PIXEL_DATA_TAG)
    stream.read(_BLOCK_BYTES)  # zipfile verifies a member's CRC when its end is read.


class _LimitedReader:
    """A file wrapper that raises MammosegError beyond `max_position`, or after `_MAX_READ_COUNT` reads."""

    def __init__(self, file: "BinaryIO | _InflatingReader") -> None:
        self.file = file
        self.read_count = 0
        self.max_position = MAX_HEADER_BYTES
        self.limit_message = f"the header is damaged, or over the limit of {MAX_HEADER_BYTES >> 20} MB"

    def read(self, size: int = -1) -> bytes:
        self.read_count += 1
        if self.read_count > _MAX_READ_COUNT:
            raise MammosegError("the header is damaged, or has more elements than the limit")
        if size < 0 or self.tell() + size > self.max_position:
            raise MammosegError(self.limit_message)
        return self.file.read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + self.tell() if whence == os.SEEK_CUR else offset
        if position > self.max_position:
            raise MammosegError(self.limit_message)
        return self.file.seek(position)

    def tell(self) -> int:
        return self.file.tell()


class _InflatingReader:
    """A seekable view of the deflated remainder of a file, which is inflated only as far as it is read."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        self.buffer = bytearray()
        self.position = 0

    def read(self, size: int) -> bytes:
        end = self.position + size
        while len(self.buffer) < end and not self.decompressor.eof:
            compressed = self.decompressor.unconsumed_tail or self.file.read(_BLOCK_BYTES)
            inflated = self.decompressor.decompress(compressed, 16 * _BLOCK_BYTES)
            if not compressed and not inflated:
                break
            self.buffer += inflated
        chunk = bytes(memoryview(self.buffer)[self.position : end])
        self.position += len(chunk)
        return chunk

    def seek(self, position: int) -> int:
        self.position = position
        return position

    def tell(self) -> int:
        return self.position
