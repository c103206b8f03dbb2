"""Reading images and masks from PNG, TIFF, JPEG and PGM files."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from image_helpers import RANDOM_GENERATORS, SMALL_PHANTOM
from phantoms import corrupt_bytes, make_disc_mask, save_image
from PIL import ExifTags, Image

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.io.raster import convert_array_to_mammogram
from mammoseg.images.io.read import read_mammogram, read_mask
from mammoseg.images.mammogram import WHITE

PHANTOM_8_BIT = np.rint(SMALL_PHANTOM / 4095 * 255).astype(np.uint8)
PIXELS_BY_FILE_NAME = {
    "8.png": PHANTOM_8_BIT,
    "16.png": SMALL_PHANTOM * np.uint16(16),
    "12.tif": SMALL_PHANTOM,
    "12.pgm": SMALL_PHANTOM,
    "8.pgm": PHANTOM_8_BIT,
    "rgb.png": np.dstack([PHANTOM_8_BIT] * 3),
    "rgb12.png": np.dstack([SMALL_PHANTOM] * 3),
    "float.tif": (SMALL_PHANTOM / 4095).astype(np.float32),
    "8.jpg": PHANTOM_8_BIT,
}
MASK = make_disc_mask(100, 60, 30)
MASK_0_1 = MASK.astype(np.uint8)
MASK_VALUES_BY_FILE_NAME = {
    "ones.png": MASK_0_1,
    "8-bit.png": MASK_0_1 * 255,
    "16-bit.png": MASK_0_1 * np.uint16(65535),
    "red.png": np.dstack([0 * MASK_0_1, 0 * MASK_0_1, 128 * MASK_0_1]),
    "labels.png": MASK_0_1 * np.where(make_disc_mask(100, 60, 10), 255, 85).astype(np.uint8),
    "transparent.png": np.dstack([*[np.full_like(MASK_0_1, 255)] * 3, 255 * MASK_0_1]),
    "noisy.jpg": MASK_0_1 * 255,
}


@pytest.mark.parametrize("name", PIXELS_BY_FILE_NAME)
def test_every_format_gives_the_same_intensities(name, tmp_path):
    pixels = read_mammogram(save_image(tmp_path / name, PIXELS_BY_FILE_NAME[name])).pixels
    assert np.abs(pixels / WHITE - SMALL_PHANTOM / 4095).mean() < (0.005 if name.endswith("jpg") else 0.001)


def test_integer_and_float_arrays_give_identical_display_values():
    from_integers = convert_array_to_mammogram(SMALL_PHANTOM).pixels
    assert np.array_equal(from_integers, convert_array_to_mammogram(SMALL_PHANTOM.astype(np.float32)).pixels)


@pytest.mark.parametrize("name", ["16.png", "12.tif", "12.pgm", "8.jpg"])
def test_truncation_is_an_error_and_corruption_never_crashes(name, tmp_path):
    path = save_image(tmp_path / name, PIXELS_BY_FILE_NAME[name])
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(MammosegError, match=name):
        read_mammogram(path)

    @given(RANDOM_GENERATORS)
    def read_corrupt_file(rng):
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            assert read_mammogram(path).pixels.ndim == 2
        except MammosegError as error:
            assert name in str(error)

    read_corrupt_file()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied_as_opencv_applies_it(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(MASK_0_1 * 255).save(tmp_path / name, exif=exif)
    Image.fromarray(MASK_0_1 * 255).save(tmp_path / "reference.jpg", exif=exif)
    expected = cv2.imread(str(tmp_path / "reference.jpg"), cv2.IMREAD_GRAYSCALE) > 127
    assert np.array_equal(read_mammogram(tmp_path / name).pixels > WHITE / 2, expected)
    assert np.array_equal(read_mask(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("name", "is_skipped"), [("a.txt", True), ("README", True), ("a.dcm", False), ("a.png", False)]
)
def test_text_file_is_skipped_unless_it_is_named_as_an_image(tmp_path, name, is_skipped):
    (tmp_path / name).write_text("hello")
    with pytest.raises(MammosegError) as raised:
        read_mammogram(tmp_path / name)
    assert isinstance(raised.value, NotAMammogram) == is_skipped


@pytest.mark.parametrize("name", MASK_VALUES_BY_FILE_NAME)
def test_mask_is_binarized(tmp_path, name):
    assert np.array_equal(read_mask(save_image(tmp_path / name, MASK_VALUES_BY_FILE_NAME[name])), MASK)


def test_palette_mask_with_a_colored_background_is_binarized(tmp_path):
    image = Image.fromarray(MASK_0_1).convert("P")
    image.putpalette([68, 1, 84, 253, 231, 36])
    image.save(tmp_path / "palette.png")
    assert np.array_equal(read_mask(tmp_path / "palette.png"), MASK)


def test_empty_mask_has_no_foreground(tmp_path):
    assert not read_mask(save_image(tmp_path / "empty.png", 0 * MASK_0_1)).any()


def test_mask_of_another_size_is_an_error(tmp_path):
    with pytest.raises(MammosegError, match="size"):
        read_mask(save_image(tmp_path / "small.png", cv2.resize(MASK_0_1, (90, 120))), MASK.shape)
