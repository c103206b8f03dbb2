"""Pixel values outside the range that BitsStored and HighBit declare."""

from functools import partial

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import SMALL_PHANTOM, assert_one_warning, write_compressed_dicom, write_test_dicom
from phantoms import make_dicom
from pydicom import uid

from mammoseg.images.io.dicom.bit_depth import resolve_bit_depth
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.mammogram import WHITE

LOSSLESS_ENCODERS = {
    uid.ExplicitVRLittleEndian: None,
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
}
UNUSED_BITS = {
    "constant": np.uint16(0xC000),
    "overlay": np.uint16(0x8000) * (np.indices(SMALL_PHANTOM.shape)[1] % 40 < 3),
    "random": np.random.default_rng(0).integers(16, size=SMALL_PHANTOM.shape, dtype=np.uint16) << 12,
}
with_each_syntax = pytest.mark.parametrize("transfer_syntax", LOSSLESS_ENCODERS, ids=lambda syntax: syntax.keyword)


def read_with_12_bit_header(directory, transfer_syntax, values, **attributes):
    encode = LOSSLESS_ENCODERS[transfer_syntax]
    if encode is None:
        return read_mammogram(write_test_dicom(directory, PixelData=values.tobytes(), **attributes))
    return read_mammogram(write_compressed_dicom(directory, transfer_syntax, encode(values), **attributes))


def compute_max_error(mammogram, expected=SMALL_PHANTOM / 4095):
    return np.abs(mammogram.pixels / WHITE - expected).max()


@with_each_syntax
@pytest.mark.parametrize("pattern", UNUSED_BITS)
def test_unused_high_bits_are_ignored(tmp_path, transfer_syntax, pattern):
    mammogram = read_with_12_bit_header(tmp_path, transfer_syntax, SMALL_PHANTOM | UNUSED_BITS[pattern])
    assert compute_max_error(mammogram) < 1e-4
    assert not mammogram.warnings


@with_each_syntax
@pytest.mark.parametrize("shift", [2, 4])
def test_significant_bits_above_bits_stored_are_retained(tmp_path, transfer_syntax, shift):
    mammogram = read_with_12_bit_header(tmp_path, transfer_syntax, SMALL_PHANTOM << shift)
    assert compute_max_error(mammogram) < 1e-3
    assert_one_warning(mammogram, "BitsStored")


@with_each_syntax
@pytest.mark.parametrize("high_bit", [13, 15])
def test_values_are_shifted_down_from_high_bit(tmp_path, transfer_syntax, high_bit):
    values = SMALL_PHANTOM << (high_bit - 11)
    window = {"WindowCenter": 2048, "WindowWidth": 4096}
    mammogram = read_with_12_bit_header(tmp_path, transfer_syntax, values, HighBit=high_bit, **window)
    assert compute_max_error(mammogram) < 1e-3
    assert_one_warning(mammogram, "HighBit")


def test_high_bit_is_ignored_if_the_values_are_not_shifted(tmp_path):
    assert compute_max_error(read_mammogram(write_test_dicom(tmp_path, HighBit=15))) < 1e-4


@pytest.mark.parametrize("is_decompressed", [False, True])
def test_lossy_overshoot_is_clipped(tmp_path, is_decompressed):
    saturated = np.minimum(SMALL_PHANTOM // 3, 1023)
    codestream = imagecodecs.jpeg8_encode(saturated, level=80, bitspersample=12)
    decoded = imagecodecs.jpeg8_decode(codestream)
    assert decoded.max() > 1023
    attributes = {"BitsStored": 10, "HighBit": 9}
    if is_decompressed:
        path = write_test_dicom(tmp_path, decoded, LossyImageCompression="01", **attributes)
    else:
        path = write_compressed_dicom(tmp_path, uid.JPEGExtended12Bit, codestream, **attributes)
    assert compute_max_error(read_mammogram(path), expected=np.minimum(decoded, 1023) / 1023) < 1e-4


def test_lossy_codestream_with_more_bits_than_declared_is_not_clipped(tmp_path):
    codestream = imagecodecs.jpeg8_encode(SMALL_PHANTOM, level=100, bitspersample=12)
    path = write_compressed_dicom(tmp_path, uid.JPEGExtended12Bit, codestream, BitsStored=10, HighBit=9)
    assert compute_max_error(read_mammogram(path)) < 2e-3


@pytest.mark.parametrize("transfer_syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless], ids=["JPEG-LS", "JPEG 2000"])
def test_codestream_precision_overrides_bits_allocated(tmp_path, transfer_syntax):
    encode = LOSSLESS_ENCODERS[transfer_syntax]
    pixels_8_bit = (SMALL_PHANTOM >> 4).astype(np.uint8)
    with_16_bit_header = write_compressed_dicom(tmp_path, transfer_syntax, encode(pixels_8_bit), SMALL_PHANTOM)
    assert compute_max_error(read_mammogram(with_16_bit_header), expected=pixels_8_bit / 255) < 1e-4
    with_8_bit_header = write_compressed_dicom(tmp_path, transfer_syntax, encode(SMALL_PHANTOM), pixels_8_bit)
    assert compute_max_error(read_mammogram(with_8_bit_header)) < 1e-4


def test_signed_values_without_sign_extension_are_extended():
    signed = np.minimum(SMALL_PHANTOM, 3500).astype(np.int16) - 1500
    stored = resolve_bit_depth(signed & 0x0FFF, make_dicom(SMALL_PHANTOM))
    assert np.array_equal(stored.values, signed)


@given(bits_stored=st.integers(8, 13), extra_bits=st.integers(1, 3))
def test_understated_bit_depth_never_changes_the_values(bits_stored, extra_bits):
    fractions = cv2.GaussianBlur(SMALL_PHANTOM, (0, 0), 3) / 4095
    values = (fractions * (2 ** (bits_stored + extra_bits) - 1)).astype(np.uint16)
    dataset = make_dicom(SMALL_PHANTOM, BitsStored=bits_stored, HighBit=bits_stored - 1)
    assert np.array_equal(resolve_bit_depth(values, dataset).values, values)
