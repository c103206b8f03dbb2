"""A pydicom decoder plugin that uses imagecodecs, which is fast and permissively licensed.

pydicom's plugin interface requires the names `is_available` and `DECODER_DEPENDENCIES`.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.dicom.elements import get_frame_count

_PLUGIN_NAME = "mammoseg"
_JPEG_2000_SYNTAXES = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
# imagecodecs loads a codec on first access, so the functions are looked up by name when they are needed.
_DECODER_NAME_BY_SYNTAX: dict[str, str] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(_JPEG_2000_SYNTAXES, "jpeg2k_decode"),
    uid.RLELossless: "dicomrle_decode",
}
DECODER_DEPENDENCIES = dict.fromkeys(_DECODER_NAME_BY_SYNTAX, ("imagecodecs",))
READABLE_SYNTAXES = (*uid.UncompressedTransferSyntaxes, *_DECODER_NAME_BY_SYNTAX)

# The SOF markers of JPEG, and 0xF7 of JPEG-LS. 0xC4, 0xC8 and 0xCC are other markers.
_START_OF_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_END_OF_IMAGE_MARKER = b"\xff\xd9"
_JPEG_2000_SOC_SIZ_MARKERS = b"\xff\x4f\xff\x51"


class _FrameHeader(NamedTuple):
    precision: int
    rows: int
    columns: int
    sample_count: int


def get_decoder_options(dataset: Dataset, frame: int) -> dict[str, Any]:
    """Validate a compressed frame's size, and return the keyword arguments for pydicom's `pixel_array`.

    Args:
        dataset: A data set with encapsulated PixelData.
        frame: The frame's index.

    Raises:
        MammosegError: If the codestream declares another size than the header. A decoder would allocate that size.
    """
    options: dict[str, Any] = {"decoding_plugin": _PLUGIN_NAME}
    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if transfer_syntax == uid.RLELossless:
        return options  # RLE declares no size, so `decode_frame` limits its output.
    codestream = get_frame(dataset.PixelData, frame, number_of_frames=get_frame_count(dataset))
    is_jpeg_2000 = transfer_syntax in _JPEG_2000_SYNTAXES
    precision, *size = _parse_jpeg_2000_header(codestream) if is_jpeg_2000 else _parse_jpeg_header(codestream)
    if size != [dataset.Rows, dataset.Columns, dataset.SamplesPerPixel]:
        raise MammosegError("the compressed image's size differs from the header's")
    # The codestream's precision determines the decoded type, whatever BitsAllocated says.
    if precision <= 16:
        options["bits_allocated"] = 8 if precision <= 8 else 16
        options["bits_stored"] = precision
    return options


def _parse_jpeg_header(codestream: bytes) -> _FrameHeader:
    """Parse the first frame header of a JPEG or JPEG-LS codestream."""
    offset = 2
    while True:
        offset = codestream.index(b"\xff", offset)
        marker, segment_length = struct.unpack_from(">BH", codestream, offset + 1)
        if marker in _START_OF_FRAME_MARKERS:
            return _FrameHeader(*struct.unpack_from(">BHHB", codestream, offset + 4))
        offset += 1 if marker == 0xFF else 2 + segment_length  # Any number of 0xFF bytes may precede a marker.


def _parse_jpeg_2000_header(codestream: bytes) -> _FrameHeader:
    """Parse the SIZ segment of a JPEG 2000 codestream."""
    offset = codestream.index(_JPEG_2000_SOC_SIZ_MARKERS) + 8
    right, bottom, left, top, sample_count, sample_format = struct.unpack_from(">4I16xHB", codestream, offset)
    return _FrameHeader((sample_format & 0x7F) + 1, bottom - top, right - left, sample_count)


def is_available(syntax: str) -> bool:
    """Return whether this plugin decodes a transfer syntax.

    Args:
        syntax: The Transfer Syntax UID.
    """
    return syntax in _DECODER_NAME_BY_SYNTAX


def decode_frame(source: bytes, runner: DecodeRunner) -> bytearray:
    """Decode one compressed frame for pydicom.

    Args:
        source: The frame's codestream.
        runner: pydicom's decoding state, whose options are updated to describe the result.
    """
    transfer_syntax = runner.transfer_syntax
    decode: Callable[..., Any] = getattr(imagecodecs, _DECODER_NAME_BY_SYNTAX[transfer_syntax])
    if transfer_syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        sample_bytes = runner.bits_allocated // 8
        # Some encoders pad each segment by one byte.
        max_bytes = int(runner.frame_length(unit="bytes")) + runner.samples_per_pixel * sample_bytes
        return bytearray(decode(source, f"<u{sample_bytes}", out=max_bytes))
    # A JPEG decoder fills the missing part of a truncated image with gray, and reports no error.
    if transfer_syntax in uid.JPEGTransferSyntaxes and _END_OF_IMAGE_MARKER not in source[-64:]:
        raise ValueError("the JPEG codestream is truncated")
    # Only the JPEG 2000 decoder is multithreaded. OpenCV's thread count is this process's CPU allowance.
    is_jpeg_2000 = transfer_syntax in _JPEG_2000_SYNTAXES
    frame = decode(source, numthreads=cv2.getNumThreads()) if is_jpeg_2000 else decode(source)
    if frame.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the compressed image's size differs from the header's")
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    if frame.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if transfer_syntax not in uid.JPEGLSTransferSyntaxes:
            runner.set_option("photometric_interpretation", "RGB")
    return bytearray(np.ascontiguousarray(frame).data)


for _transfer_syntax in _DECODER_NAME_BY_SYNTAX:
    get_decoder(_transfer_syntax).add_plugin(_PLUGIN_NAME, (__name__, "decode_frame"))
