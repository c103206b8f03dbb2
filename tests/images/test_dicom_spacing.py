"""The pixel spacing from a DICOM header, a manifest or the default."""

import struct

import pytest
from image_helpers import STORED_VALUES, assert_one_warning, write_test_dicom

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.loading import load_image

# The phantom has 240 × 180 pixels, which is 216 × 162 mm at this spacing.
AT_DETECTOR = {"PixelSpacing": None, "ImagerPixelSpacing": [0.9, 0.9]}
FACTOR = "EstimatedRadiographicMagnificationFactor"


def make_distances(source_to_detector, source_to_patient):
    return {"DistanceSourceToDetector": source_to_detector, "DistanceSourceToPatient": source_to_patient}


def test_manifest_precedes_header_which_precedes_default(tmp_path):
    def read_spacing(spacing_mm=None, **attributes):
        path = write_test_dicom(tmp_path, **attributes)
        spacing = read_mammogram(path, spacing_mm=spacing_mm, default_spacing_mm=0.3).header.spacing
        return spacing.source, round(spacing.mm, 6)

    magnified = {"ImagerPixelSpacing": [0.15, 0.15], FACTOR: 1.5}
    assert read_spacing(0.05, **magnified) == ("manifest", 0.05)
    assert read_spacing(**magnified) == ("PixelSpacing", 0.2)
    assert read_spacing(PixelSpacing=None, **magnified) == ("ImagerPixelSpacing", 0.1)
    assert read_spacing(PixelSpacing=[0, 0]) == ("option", 0.3)
    assert read_spacing(PixelSpacing=[70, 70]) == ("option", 0.3)
    with pytest.raises(MammosegError, match="impossible"):
        read_spacing(70)


@pytest.mark.parametrize(
    ("attributes", "expected_source", "expected_mm", "is_special"),
    [
        (AT_DETECTOR, "ImagerPixelSpacing", 0.9, False),
        (AT_DETECTOR | make_distances(648, 360), "ImagerPixelSpacing", 0.5, True),
        (AT_DETECTOR | make_distances(648, 0), "ImagerPixelSpacing", 0.9, False),
        (AT_DETECTOR | make_distances(648, 360) | {FACTOR: 0}, "ImagerPixelSpacing", 0.5, True),
        (AT_DETECTOR | make_distances(648, 360) | {FACTOR: 1.875}, "ImagerPixelSpacing", 0.48, True),
        (AT_DETECTOR | make_distances(650, 590) | {FACTOR: 1}, "ImagerPixelSpacing", 0.9, False),
        (AT_DETECTOR | {"PixelSpacing": [0.9, 0.9], FACTOR: 1.8}, "ImagerPixelSpacing", 0.5, True),
        (AT_DETECTOR | {"PixelSpacing": [0.84, 0.84], FACTOR: 1.07}, "PixelSpacing", 0.84, False),
        (AT_DETECTOR | {"PixelSpacing": [0.5, 0.5]}, "PixelSpacing", 0.5, True),
        (AT_DETECTOR | {"PixelSpacing": [70, 70]}, "ImagerPixelSpacing", 0.9, False),
        ({"PixelSpacing": [0.5, 0.5], FACTOR: 1.8}, "PixelSpacing", 0.5, True),
        ({"PixelSpacing": None, "NominalScannedPixelSpacing": [0.5, 0.5]}, "NominalScannedPixelSpacing", 0.5, False),
    ],
)
def test_spacing_is_corrected_for_magnification(tmp_path, attributes, expected_source, expected_mm, is_special):
    header = read_mammogram(write_test_dicom(tmp_path, **attributes)).header
    assert (header.spacing.source, header.spacing.mm) == (expected_source, pytest.approx(expected_mm))
    assert header.special_view == is_special


@pytest.mark.parametrize(
    ("vr", "value"),
    [
        *[("DS", value) for value in (b"0,75\\0,75 ", b"0.75,0.75 ", b"0.75", b"0.75\\0.75\0", b"7.5e-1\\.75")],
        *[(vr, b"0.75\\0.75 ") for vr in ("LO", "UN", "OB", "ST", "FD")],
        ("FD", struct.pack("<2d", 0.75, 0.75)),
        ("FL", struct.pack("<2f", 0.75, 0.75)),
    ],
)
def test_spacing_is_read_in_nonstandard_encodings(tmp_path, vr, value):
    raw_elements = [("ImagerPixelSpacing", vr, value), (FACTOR, "DS", b"1,5 ")]
    path = write_test_dicom(tmp_path, raw_elements=raw_elements, PixelSpacing=None)
    assert read_mammogram(path).header.spacing.mm == pytest.approx(0.5)


@pytest.mark.parametrize(
    "attributes",
    [
        {"PixelSpacing": None, "raw_elements": [("ImagerPixelSpacing", "DS", b"SECRET")]},
        AT_DETECTOR | {"raw_elements": [(FACTOR, "DS", b"SECRET")]},
        AT_DETECTOR | make_distances(650, 62),
    ],
)
def test_invalid_spacing_is_discarded_with_a_warning(tmp_path, attributes):
    mammogram = read_mammogram(write_test_dicom(tmp_path, **attributes))
    assert mammogram.header.spacing is None
    assert_one_warning(mammogram, "ImagerPixelSpacing")
    assert "SECRET" not in mammogram.warnings[0]


@pytest.mark.parametrize(
    ("attributes", "keyword"),
    [
        (AT_DETECTOR | {"FieldOfViewDimensions": [432, 324]}, "FieldOfViewDimensions"),
        (AT_DETECTOR | {"FieldOfViewDimensions": [108, 81]}, "FieldOfViewDimensions"),
        (AT_DETECTOR | {"FieldOfViewDimensions": [288, 216]}, "FieldOfViewDimensions"),
        (AT_DETECTOR | {"FieldOfViewDimensions": [300, 300]}, "FieldOfViewDimensions"),
        (AT_DETECTOR | make_distances(648, 360) | {FACTOR: 1}, FACTOR),
        (AT_DETECTOR | make_distances(648, 648) | {FACTOR: 1.5}, FACTOR),
        (AT_DETECTOR | {"PaddleDescription": "10CM MAG"}, "ImagerPixelSpacing"),
        (AT_DETECTOR | {"PixelAspectRatio": [2, 3]}, "PixelAspectRatio"),
        ({"PixelSpacing": None, "PixelAspectRatio": [3, 2]}, "PixelAspectRatio"),
    ],
)
def test_contradicted_spacing_is_replaced_only_by_a_manifest(tmp_path, attributes, keyword):
    path = write_test_dicom(tmp_path, **attributes)
    mammogram = read_mammogram(path, default_spacing_mm=0.3)
    assert mammogram.header.spacing is None
    assert_one_warning(mammogram, keyword)
    assert read_mammogram(path, spacing_mm=0.4).header.spacing.mm == pytest.approx(0.4)


@pytest.mark.parametrize(
    "attributes",
    [
        {"FieldOfViewDimensions": [216, 162]},
        {"FieldOfViewDimensions": [162, 216]},
        {"FieldOfViewDimensions": [229, 172]},
        {"FieldOfViewDimensions": [216, 240]},
        {"FieldOfViewDimensions": [0, 0]},
        {"FieldOfViewDimensions": [216, 162], FACTOR: 1.8},
        {"FieldOfViewDimensions": [432, 324], "PixelSpacing": [1.8, 1.8]},
        {"PixelAspectRatio": [1, 1]},
        {"PixelAspectRatio": [2, 3], "ImagerPixelSpacing": [0.6, 0.9]},
    ],
    ids=["exact", "swapped", "nominal", "cropped", "zero", "magnified", "resampled", "square", "anisotropic"],
)
def test_consistent_attributes_retain_the_spacing(tmp_path, attributes):
    mammogram = read_mammogram(write_test_dicom(tmp_path, **AT_DETECTOR | attributes))
    assert mammogram.header.spacing is not None
    assert not mammogram.warnings


@pytest.mark.parametrize(
    ("header_mm", "default_mm", "expected_mm"),
    [(0.025, None, None), (0.9, None, None), (0.025, 0.2, 0.2), (0.025, 0.03, None), (0.1, 0.2, 0.1)],
)
def test_spacing_that_gives_an_impossible_breast_size_is_discarded(tmp_path, header_mm, default_mm, expected_mm):
    path = write_test_dicom(tmp_path, STORED_VALUES, PixelSpacing=[header_mm, header_mm])
    mammogram, _ = load_image(path, default_spacing_mm=default_mm)
    assert (mammogram.header.spacing and mammogram.header.spacing.row) == expected_mm
    if expected_mm == header_mm:
        assert not mammogram.warnings
    else:
        assert_one_warning(mammogram, "impossible")
