"""`load_image`, and the box conversions that its callers use."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import CLEAN_IMAGE, SMALL_PHANTOM
from phantoms import make_dicom, save_image

from mammoseg.core.array_ops import box_from_xywh, box_to_xywh, find_bounding_box, get_box_shape
from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.loading import load_image
from mammoseg.images.mammogram import Spacing


def test_path_dataset_and_array_give_the_same_image(tmp_path):
    expected = load_image(make_dicom(SMALL_PHANTOM, tmp_path / "a.dcm"))
    for source in (str(tmp_path / "a.dcm"), make_dicom(SMALL_PHANTOM), SMALL_PHANTOM):
        mammogram, breast = load_image(source)
        assert np.abs(mammogram.pixels.astype(int) - expected.mammogram.pixels).max() <= 1
        assert breast.box == expected.breast.box


@pytest.mark.parametrize(("laterality", "expected_rot90_count"), [("L", 3), ("R", 1)])
def test_header_overrides_are_applied_before_quality_control(laterality, expected_rot90_count):
    overrides = {"laterality": laterality, "view": "CC"}
    mammogram, breast = load_image(np.rot90(SMALL_PHANTOM), header_overrides=overrides)
    assert mammogram.header.laterality == laterality
    assert breast.rot90_count == expected_rot90_count


def test_spacing_may_have_two_values():
    mammogram, _ = load_image(make_dicom(SMALL_PHANTOM), spacing_mm=(0.3, 0.4), spacing_source="option")
    assert mammogram.header.spacing == Spacing(row=0.3, column=0.4, source="option")
    with pytest.raises(MammosegError, match="one number, or two"):
        load_image(SMALL_PHANTOM, spacing_mm=(0.3, 0.4, 0.5))


def test_refusal_names_the_file_once(tmp_path):
    path = save_image(tmp_path / "crop.png", CLEAN_IMAGE[220:420, :200])
    with pytest.raises(NotAMammogram) as raised:
        load_image(path)
    assert str(raised.value).count("crop.png") == 1


@given(st.tuples(st.integers(0, 20), st.integers(0, 20), st.integers(1, 20), st.integers(1, 20)))
def test_box_conversions_round_trip(xywh):
    mask = np.zeros((40, 40), bool)
    mask[box_from_xywh(xywh)] = True
    box = find_bounding_box(mask)
    assert box_to_xywh(box) == xywh
    assert get_box_shape(box) == mask[box].shape
