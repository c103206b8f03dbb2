"""Breast segmentation, and the transform to and from a network's input."""

import cv2
import numpy as np
import pytest
from phantoms import make_breast_phantom, make_disc_mask

from mammoseg.images.breast_mask import find_breast
from mammoseg.images.mammogram import Header, Mammogram, Spacing
from mammoseg.images.preprocessing import PreprocessingConfig, preprocess_mammogram

SHAPE = (720, 540)
HEADER = Header(spacing=Spacing(row=0.2, column=0.1, source="manifest"))
PHANTOM = make_breast_phantom(shape=SHAPE)


def preprocess(pixels, **settings):
    return preprocess_mammogram(Mammogram(pixels, HEADER), find_breast(pixels), PreprocessingConfig(**settings))


def test_breast_region_excludes_labels_and_film_borders():
    film = PHANTOM + np.uint16(200)
    film[:14] = film[:, -10:] = 4095
    letters = cv2.putText(np.zeros(SHAPE, np.uint8), "LMLO", (380, 90), 0, 1.5, 1, 5)
    film[letters > 0] = 4000
    preprocessed = preprocess(film, longest_side=300)
    region = preprocessed.placement.restore(preprocessed.region.astype(np.float32)) > 0.5
    assert region[PHANTOM > 0].mean() > 0.99
    assert not region[film >= 4000].any()


@pytest.mark.parametrize(
    "settings", [{"longest_side": 400}, {"shape": (256, 256)}, {"spacing_mm": 0.14}, {"crop": False}]
)
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_transform_of_a_mask_round_trips(settings, is_mirrored):
    pixels, mask = PHANTOM, make_disc_mask(300, 120, 50, SHAPE)
    if is_mirrored:
        pixels, mask = np.fliplr(pixels).copy(), np.fliplr(mask)
    transform = preprocess(pixels, **settings).placement
    restored = transform.restore(transform.apply(mask)) > 0.5
    dice = 2 * (restored & mask).sum() / (restored.sum() + mask.sum())
    assert dice > 0.99


def test_network_input_is_invariant_to_mirroring_and_bit_depth():
    pixels = make_breast_phantom((300, 120, 50), shape=SHAPE)
    expected = preprocess(pixels, longest_side=300).pixels
    mirrored_16_bit = np.fliplr(pixels) * np.uint16(16)
    assert np.abs(preprocess(mirrored_16_bit, longest_side=300).pixels - expected).mean() < 1e-3


def test_resampling_to_a_spacing_gives_square_pixels():
    preprocessed = preprocess(PHANTOM, spacing_mm=0.2)
    row_count, column_count = preprocessed.placement.box_shape
    assert preprocessed.pixels.shape == pytest.approx((row_count, column_count / 2), abs=1)


def test_dark_fat_is_inside_a_breast_that_fills_its_image():
    rows, columns = np.ogrid[:600, :400]
    radius = np.hypot((rows - 300) / 330, columns / 420)
    expected_mask = radius < 1
    fat = np.interp(radius, [0.45, 1], [1400, 350])
    pixels = (np.where(radius < 0.45, 3200, fat) * expected_mask).astype(np.uint16)
    assert find_breast(pixels).area_px == pytest.approx(expected_mask.sum(), rel=0.03)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_black_fat_at_the_chest_wall_is_inside_the_breast(is_mirrored):
    pixels = PHANTOM * ~make_disc_mask(360, 0, 130, SHAPE)
    breast = find_breast(np.fliplr(pixels).copy() if is_mirrored else pixels)
    assert breast.chest_on_right == is_mirrored
    assert breast.area_px == pytest.approx(np.count_nonzero(PHANTOM), rel=0.03)
