"""Decoding DICOM pixel data, and the display transforms."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from image_helpers import (
    RANDOM_GENERATORS,
    SMALL_PHANTOM,
    STORED_VALUES,
    assert_one_warning,
    compute_input_error,
    compute_network_input,
    write_compressed_dicom,
    write_test_dicom,
)
from phantoms import corrupt_bytes, make_dicom, make_sequence_item, write_dicom
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.loading import load_image
from mammoseg.images.mammogram import WHITE

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
CODESTREAMS = {
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(SMALL_PHANTOM, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_encode(SMALL_PHANTOM, level=100, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(SMALL_PHANTOM),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(SMALL_PHANTOM, codecformat="j2k", reversible=True),
}
TRANSFER_SYNTAXES = [*CODESTREAMS, uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]


def write_with_syntax(directory, transfer_syntax):
    if transfer_syntax in CODESTREAMS:
        codestream = CODESTREAMS[transfer_syntax]
        return write_compressed_dicom(directory, transfer_syntax, codestream, SOPInstanceUID="1.2.3.4.5")
    dataset = make_dicom(SMALL_PHANTOM, SOPInstanceUID="1.2.3.4.5")
    if transfer_syntax == uid.RLELossless:
        dataset.compress(transfer_syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return write_dicom(dataset, directory / "a.dcm")


def read_display_values(directory, pixels=SMALL_PHANTOM, **attributes):
    return read_mammogram(make_dicom(pixels, directory / "a.dcm", **attributes)).pixels


def make_voi_lut(entries, bit_depth):
    item = make_sequence_item(LUTDescriptor=[4096, 0, bit_depth], LUTData=entries.astype("<u2").tobytes())
    return {"VOILUTSequence": [item]}


@pytest.mark.parametrize("transfer_syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_transfer_syntax_is_decoded_and_truncation_is_an_error(transfer_syntax, tmp_path):
    path = write_with_syntax(tmp_path, transfer_syntax)
    max_error = np.abs(read_mammogram(path).pixels / WHITE * 4095 - SMALL_PHANTOM).max()
    assert max_error < (4 if transfer_syntax == uid.JPEGExtended12Bit else 0.1)

    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(MammosegError, match=r"a\.dcm") as raised:
        read_mammogram(path)
    assert not isinstance(raised.value, NotAMammogram)


@pytest.mark.slow
@pytest.mark.parametrize("transfer_syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_corrupt_file_gives_an_image_or_an_error_without_identifiers(transfer_syntax, tmp_path):
    path = write_with_syntax(tmp_path, transfer_syntax)
    content = path.read_bytes()
    error_messages = []

    @given(RANDOM_GENERATORS)
    def read_corrupt_file(rng):
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            assert read_mammogram(path).pixels.ndim == 2
        except MammosegError as error:
            error_messages.append(str(error))

    read_corrupt_file()
    assert error_messages
    for message in error_messages:
        assert "a.dcm" in message
        assert "SECRET" not in message and "19570412" not in message


def test_file_without_preamble_or_extension_is_read(tmp_path):
    dataset = make_dicom(SMALL_PHANTOM)
    del dataset.file_meta
    dataset.save_as(tmp_path / "IM1", implicit_vr=True, little_endian=True)
    assert read_mammogram(tmp_path / "IM1").header.patient == "P1"


def test_big_endian_file_with_trailing_padding_is_read(tmp_path):
    dataset = make_dicom(SMALL_PHANTOM, PixelData=SMALL_PHANTOM.astype(">u2").tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    path = write_dicom(dataset, tmp_path / "big.dcm")
    path.write_bytes(path.read_bytes() + bytes(4_000_000))
    assert np.array_equal(read_mammogram(path).pixels, read_display_values(tmp_path))


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_rescale_and_window_match_pydicom(tmp_path, function):
    attributes = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [3000, 10], "WindowWidth": [2500, 20]}
    attributes["VOILUTFunction"] = function
    dataset = make_dicom(RAMP, **attributes)
    expected = (apply_voi_lut(apply_modality_lut(RAMP, dataset), dataset) + 100) / 8190
    assert np.abs(read_display_values(tmp_path, RAMP, **attributes) / WHITE - expected).max() < 1e-4


def test_voi_table_takes_precedence_over_window(tmp_path):
    lut = make_sequence_item(LUTDescriptor=[1000, 500, 10])
    lut.add_new("LUTData", "OW", np.arange(1000, dtype="<u2").tobytes())
    pixels = read_display_values(tmp_path, RAMP, VOILUTSequence=[lut], WindowCenter=1, WindowWidth=2)
    expected = np.clip(RAMP.astype(int) - 500, 0, 999) / 1023
    assert np.abs(pixels / WHITE - expected).max() < 1e-4


@pytest.mark.parametrize(
    "attributes",
    [
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"PresentationLUTShape": "INVERSE"},
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    ],
)
def test_inversion_is_applied_once(tmp_path, attributes):
    pixels = read_display_values(tmp_path, 4095 - SMALL_PHANTOM, **attributes)
    assert np.abs(pixels.astype(int) - read_display_values(tmp_path)).max() <= 1


def test_pixel_padding_is_black(tmp_path):
    padded = np.where(SMALL_PHANTOM == 0, 4095, SMALL_PHANTOM).astype(np.uint16)
    assert np.array_equal(read_display_values(tmp_path, padded, PixelPaddingValue=4095), read_display_values(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "attributes",
    [
        {"WindowCenter": 128, "WindowWidth": 256},
        {"WindowCenter": 30000, "WindowWidth": 2000},
        {"WindowCenter": 1500, "WindowWidth": 60},
        {"WindowCenter": 32768, "WindowWidth": 65536},
        {"WindowCenter": [128, 2048], "WindowWidth": [256, 4096]},
        {"WindowCenter": -2000, "WindowWidth": 2000, "VOILUTFunction": "SIGMOID"},
        {"WindowCenter": 2048, "WindowWidth": 4096, "RescaleSlope": 10, "RescaleIntercept": 0},
        make_voi_lut(np.arange(4096), 16),
        make_voi_lut(np.minimum(np.arange(4096) * 16, 4095), 12),
    ],
)
def test_voi_that_clips_the_tissue_is_replaced(attributes, tmp_path):
    mammogram, breast = load_image(make_dicom(STORED_VALUES, tmp_path / "a.dcm", **attributes))
    assert compute_input_error(compute_network_input(mammogram, breast)) < 0.01
    assert_one_warning(mammogram, "VOI window or table")


def test_narrow_window_that_contains_the_tissue_is_used(tmp_path):
    mammogram = read_mammogram(write_test_dicom(tmp_path, STORED_VALUES, WindowCenter=1700, WindowWidth=1400))
    expected = np.clip((STORED_VALUES - 1699.5) / 1399 + 0.5, 0, 1) * WHITE
    assert np.abs(mammogram.pixels - expected).max() <= 1
    assert not mammogram.warnings


@pytest.mark.slow
def test_public_sample_files_are_read(real_data):
    directory = real_data / "dicom"
    assert read_mammogram(directory / "film_jpeg_12bit").pixels.shape == (4664, 3064)
    assert read_mammogram(directory / "stripped_header_jpeg2000.dcm").pixels.shape == (2776, 2082)
    ge_mammogram = read_mammogram(directory / "ge_jpeg_lossless_voi_lut.dcm")
    assert ge_mammogram.pixels.shape == (3062, 2394)
    assert ge_mammogram.header.spacing.mm == pytest.approx(0.0941, abs=1e-4)
    assert read_mammogram(directory / "spacing_test_pattern.dcm").header.spacing.mm == 0.25
    with pytest.raises(NotAMammogram, match="volume"):
        read_mammogram(directory / "tomosynthesis_header_noise_pixels.dcm")
