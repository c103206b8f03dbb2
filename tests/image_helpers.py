"""Phantoms and helpers that the tests of `mammoseg.images` share."""

import cv2
import numpy as np
from hypothesis import strategies as st
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, make_tissue_texture, write_dicom
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from mammoseg.images.mammogram import WHITE, Header, Mammogram, Spacing
from mammoseg.images.preprocessing import PreprocessingConfig, preprocess_mammogram
from mammoseg.images.quality.control import run_quality_control

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)

SMALL_PHANTOM = make_breast_phantom((120, 50, 15))

# A larger phantom with the texture of tissue, for quality control.
SHAPE = (640, 480)
ROWS, COLUMNS = np.indices(SHAPE)
BREAST_MASK = make_breast_phantom(shape=SHAPE) > 0
LESION_MASK = make_disc_mask(400, 170, 7, SHAPE)
TISSUE_TEXTURE = make_tissue_texture(SHAPE)
STORED_VALUES = ((TISSUE_TEXTURE + 500 * LESION_MASK) * BREAST_MASK).astype(np.uint16)
CLEAN_IMAGE = STORED_VALUES * np.uint16(16)
HEADER = Header(laterality="L", view="CC", spacing=Spacing(row=0.25, column=0.25, source="manifest"))


def write_test_dicom(directory, pixels=SMALL_PHANTOM, raw_elements=(), **attributes):
    """Write `a.dcm`. `raw_elements` are (keyword or tag, VR, bytes), and are written without validation."""
    dataset = make_dicom(pixels, **attributes)
    for keyword, vr, value in raw_elements:
        dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, dataset._character_set)
    return write_dicom(dataset, directory / "a.dcm")


def write_compressed_dicom(directory, transfer_syntax, codestream, pixels=SMALL_PHANTOM, **attributes):
    """Write `a.dcm` with `codestream` as its only frame. `pixels` determines the header's size and bit depth."""
    dataset = make_dicom(pixels, PixelData=encapsulate([bytes(codestream)]), **attributes)
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return write_dicom(dataset, directory / "a.dcm")


def check_image(pixels, header=HEADER, **options):
    """Run quality control on display values."""
    pixels = np.ascontiguousarray(np.clip(pixels, 0, WHITE), np.uint16)
    return run_quality_control(Mammogram(pixels, header), **options)


def compute_network_input(mammogram, breast):
    """Return the preprocessed image, transformed back to the file's pixel grid."""
    preprocessed = preprocess_mammogram(mammogram, breast, PreprocessingConfig())
    return preprocessed.placement.restore(preprocessed.pixels)


def compute_search_mask(mammogram, breast):
    """Return the searched area on the file's pixel grid."""
    mask = np.zeros(mammogram.pixels.shape, bool)
    mask[breast.box] = breast.get_search_mask(breast.box_shape)
    return mask


CLEAN_NETWORK_INPUT = compute_network_input(*check_image(CLEAN_IMAGE))


def compute_input_error(network_input, excluded=None):
    """Return the mean absolute difference from the clean phantom's network input, in the breast's interior."""
    region = BREAST_MASK if excluded is None else BREAST_MASK & ~excluded
    interior = cv2.erode(region.view(np.uint8), np.ones((25, 25))) > 0
    return np.abs(network_input - CLEAN_NETWORK_INPUT)[interior].mean()


def draw_mask(draw_function, *arguments):
    return draw_function(np.zeros(SHAPE, np.uint8), *arguments) > 127


def draw_text_mask(text, origin, font_scale=0.6, thickness=1):
    return draw_mask(cv2.putText, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 255, thickness)


def assert_one_warning(mammogram, expected_text):
    assert len(mammogram.warnings) == 1
    assert expected_text in mammogram.warnings[0]
