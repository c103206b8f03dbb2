"""Small files that declare, or decompress to, a huge image."""

import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from image_helpers import SMALL_PHANTOM, write_compressed_dicom, write_test_dicom
from phantoms import make_dicom, write_dicom
from pydicom import uid

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.read import read_mammogram

PIXEL_DATA_TAG = (0x7FE0, 0x0010)


def measure_refusal(path):
    """Return the error message of reading a file, and the peak memory in MB until the error."""
    tracemalloc.start()
    try:
        with pytest.raises(MammosegError, match=path.name) as raised:
            read_mammogram(path)
        return str(raised.value), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def write_deflated_dicom(path, tag, megabytes, **attributes):
    """Write a deflated file whose last element, `tag`, has that many megabytes of zeros."""
    dataset = make_dicom(SMALL_PHANTOM, **attributes)
    del dataset.PixelData
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    content = write_dicom(dataset, path).read_bytes()
    file_meta_end = 144 + struct.unpack_from("<I", content, 140)[0]
    header = zlib.decompress(content[file_meta_end:], -15) + struct.pack("<HH2s2xI", *tag, b"OB", megabytes << 20)
    compressor = zlib.compressobj(wbits=-15)
    deflated_header = compressor.compress(header) + compressor.flush(zlib.Z_FULL_FLUSH)
    deflated_megabyte = compressor.compress(bytes(2**20)) + compressor.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(content[:file_meta_end] + deflated_header + deflated_megabyte * megabytes + compressor.flush())
    return path


def overwrite_after_marker(codestream, marker, offset, replacement):
    codestream = bytearray(codestream)
    start = codestream.index(marker) + offset
    codestream[start : start + len(replacement)] = replacement
    return bytes(codestream)


HUGE_SIZE_16_BIT, HUGE_SIZE_32_BIT = struct.pack(">2H", 20000, 20000), struct.pack(">2I", 20000, 20000)
OVERSIZED_CODESTREAMS = {
    uid.JPEGLSLossless: overwrite_after_marker(
        imagecodecs.jpegls_encode(SMALL_PHANTOM), b"\xff\xf7", 5, HUGE_SIZE_16_BIT
    ),
    uid.JPEGBaseline8Bit: overwrite_after_marker(
        imagecodecs.jpeg8_encode(np.uint8(SMALL_PHANTOM >> 4)), b"\xff\xc0", 5, HUGE_SIZE_16_BIT
    ),
    uid.JPEG2000: overwrite_after_marker(
        imagecodecs.jpeg2k_encode(SMALL_PHANTOM, codecformat="j2k"), b"\xff\x51", 6, HUGE_SIZE_32_BIT
    ),
    uid.RLELossless: struct.pack("<16I", 2, 64, 1_000_064, *[0] * 13) + b"\x81\0" * 1_000_000,
}


@pytest.mark.parametrize(
    ("tag", "attributes"),
    [
        (PIXEL_DATA_TAG, {"Rows": 22000, "Columns": 22000}),
        (PIXEL_DATA_TAG, {}),
        (PIXEL_DATA_TAG, {"Rows": 9000, "Columns": 9000, "BitsAllocated": 64}),
        ((0x0029, 0x1010), {}),
    ],
    ids=["declared", "undeclared", "64-bit", "private element"],
)
def test_deflated_file_is_refused_before_it_is_inflated(tmp_path, tag, attributes):
    read_mammogram(write_test_dicom(tmp_path))  # The first read imports modules, which would count as memory.
    message, peak_megabytes = measure_refusal(write_deflated_dicom(tmp_path / "a.dcm", tag, 1000, **attributes))
    assert "limit" in message
    assert peak_megabytes < 20


@pytest.mark.parametrize("transfer_syntax", OVERSIZED_CODESTREAMS, ids=lambda syntax: syntax.keyword)
def test_codestream_larger_than_its_header_is_not_decoded(tmp_path, transfer_syntax):
    path = write_compressed_dicom(tmp_path, transfer_syntax, OVERSIZED_CODESTREAMS[transfer_syntax])
    message, peak_megabytes = measure_refusal(path)
    assert ("damaged" if transfer_syntax == uid.RLELossless else "size differs") in message
    assert peak_megabytes < 20


def test_huge_dicom_is_refused_from_its_header(tmp_path):
    with pytest.raises(MammosegError, match="limit"):
        read_mammogram(write_test_dicom(tmp_path, Rows=60000, Columns=60000))


@pytest.mark.parametrize("side", [12000, 90000])
def test_huge_raster_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.pgm").write_bytes(b"P5\n%d %d\n255\n" % (side, side))
    with pytest.raises(MammosegError, match="limit"):
        read_mammogram(tmp_path / "a.pgm")


@pytest.mark.slow
def test_zero_filled_download_is_refused(tmp_path):
    path = write_test_dicom(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"\x28\0\2\0")] + bytes(20_000_000))
    with pytest.raises(MammosegError, match="damaged"):
        read_mammogram(path)
