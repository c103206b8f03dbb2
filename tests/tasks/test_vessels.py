"""The vessel measurements of a BAC mask."""

import cv2
import numpy as np
import pytest

from mammoseg.images.breast_mask import find_breast
from mammoseg.images.mammogram import Mammogram, Spacing
from mammoseg.tasks.bac.burden import compute_calcified_length
from mammoseg.tasks.bac.vessels import compute_density_weighted_area, compute_longest_segment, count_vessels


def make_square_spacing(spacing_mm):
    return Spacing(row=spacing_mm, column=spacing_mm, source="option")


def draw_lines(spacing_mm, *lines, width_mm=1.0):
    """Return a mask of 80 mm square, with a line for each (x, y, x, y) in mm."""
    side = round(80 / spacing_mm)
    mask = np.zeros((side, side), np.uint8)
    for line in lines:
        start, end = np.rint(np.reshape(line, (2, 2)) / spacing_mm).astype(int).tolist()
        cv2.line(mask, start, end, 1, round(width_mm / spacing_mm))
    return mask > 0


@pytest.mark.parametrize("spacing_mm", [0.065, 0.14])
@pytest.mark.parametrize(
    ("lines", "expected_count", "expected_length"),
    [
        ([], 0, 0),
        ([(10, 10, 40, 50)], 1, 51),
        ([(10, 10, 50, 10), (30, 10, 30, 20)], 1, 41),  # a side branch
        ([(10, 10, 20, 10), (21.5, 10, 40, 10)], 1, 31),  # a gap of 0.5 mm
        ([(10, 10, 20, 10), (28, 10, 48, 10)], 1, 21),  # a gap of 7 mm
        ([(10, 10, 20, 10), (34, 10, 54, 10), (10, 60, 15, 60)], 3, 21),
    ],
)
def test_vessel_count_and_longest_segment(spacing_mm, lines, expected_count, expected_length):
    mask, spacing = draw_lines(spacing_mm, *lines), make_square_spacing(spacing_mm)
    assert count_vessels(mask, spacing) == expected_count
    assert compute_longest_segment(mask, spacing) == pytest.approx(expected_length, abs=0.8)


def test_longest_segment_follows_a_curve_in_anisotropic_pixels():
    mask = np.zeros((300, 600), np.uint8)
    cv2.ellipse(mask, (300, 150), (200, 100), 0, 0, 270, 1, 4)
    spacing = Spacing(row=0.2, column=0.1, source="option")
    assert compute_longest_segment(mask > 0, spacing) == pytest.approx(1.5 * np.pi * 20, rel=0.02)


@pytest.mark.parametrize("spacing_mm", [0.07, 0.14])
@pytest.mark.parametrize("degrees", [90, 200, 360])
def test_calcified_length_of_an_arc(spacing_mm, degrees):
    mask = np.zeros((700, 700), np.uint8)
    radius = round(20 / spacing_mm)
    cv2.ellipse(mask, (350, 350), (radius, radius), 10, 0, degrees, 1, round(1.2 / spacing_mm))
    length = compute_calcified_length(mask > 0, make_square_spacing(spacing_mm))
    assert length == pytest.approx(20 * np.radians(degrees), rel=0.06)


@pytest.mark.parametrize(
    ("gamma", "gain", "mask_width_mm"), [(1, 1, 1), (0.7, 1, 1), (1.4, 0.5, 1), (1, 1, 0.6), (1, 1, 2)]
)
def test_density_weighted_area_is_invariant_to_gamma_gain_and_mask_width(gamma, gain, mask_width_mm):
    artery = draw_lines(0.1, (10, 20, 40, 30))
    tissue = np.full((800, 800), 0.3)
    tissue[500:600, 100:200] = 0.6
    tissue[:, 600:] = 0
    pixels = np.rint(65535 * gain * (tissue * np.where(artery, 2**0.25, 1)) ** gamma).astype(np.uint16)
    mask = draw_lines(0.1, (10, 20, 40, 30), width_mm=mask_width_mm)
    area = compute_density_weighted_area(mask, Mammogram(pixels), make_square_spacing(0.1), find_breast(pixels))
    assert area == pytest.approx(0.25 * artery.sum() * 0.01, rel=0.03)
