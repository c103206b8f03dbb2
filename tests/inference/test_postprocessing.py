"""Accepting and rejecting the regions of a probability map."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import expit, logit

from mammoseg.core.array_ops import make_disk_kernel
from mammoseg.inference.model_card import LogisticCalibration, PostprocessingConfig
from mammoseg.inference.postprocessing import find_regions, suppress_rejected_regions


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, [True, False, False, False]),
        ({"link_px": 2}, [True, True, False, False]),
        ({"border_px": 1}, [False, False, False, False]),
        ({"companion_confidence": 0.6}, [True, False, False, True]),
        ({"core_px": 3}, [True, False, False, True]),
    ],
)
def test_regions_are_accepted_by_area_confidence_and_neighbors(parameters, expected):
    probability = np.zeros((20, 100), np.float32)
    probability[5, 0:10] = 0.95
    probability[5, 12:14] = 0.6
    probability[5, 40:42] = 0.95
    probability[5, 70:90] = 0.6
    probability[5, 70:73] = 0.99
    config = PostprocessingConfig(min_area_px=5, min_confidence=0.8, **parameters)
    assert (suppress_rejected_regions(probability, config)[5, [0, 12, 40, 80]] > 0).tolist() == expected


@given(height=st.integers(5, 300), radius=st.integers(0, 8), seed=st.integers(0, 1000))
def test_merged_regions_agree_with_scipy(height, radius, seed):
    foreground = np.random.default_rng(seed).random((height, 40)) < 0.004
    expected, _ = ndimage.label(ndimage.binary_dilation(foreground, make_disk_kernel(radius)), np.ones((3, 3)))
    actual = find_regions(foreground.astype(np.float32), PostprocessingConfig(link_px=radius)).labels
    actual, expected = actual[foreground], expected[foreground]
    assert np.array_equal(actual[:, None] == actual, expected[:, None] == expected)


def test_calibrated_confidence_is_logistic_in_mean_peak_and_area():
    probability = np.zeros((20, 20), np.float32)
    probability[2:6, 2:7] = 0.6
    probability[3, 3] = 0.9
    config = PostprocessingConfig(chance=LogisticCalibration(intercept=-3, mean=1.5, peak=0.4, area=0.7))
    expected = expit(-3 + 1.5 * logit((19 * 0.6 + 0.9) / 20) + 0.4 * logit(0.9) + 0.7 * math.log(20))
    assert find_regions(probability, config).confidence.tolist() == pytest.approx([0, expected])


@pytest.mark.parametrize(
    ("peak", "secondary_threshold", "retained_counts"),
    [(0.79, 1, (0, 0)), (0.85, 1, (50, 0)), (0.95, 1, (100, 0)), (0.85, 0.5, (50, 25)), (0.95, 0.5, (100, 50))],
)
def test_retained_fraction_rises_with_confidence(peak, secondary_threshold, retained_counts):
    probability = np.zeros((9, 100), np.float32)
    probability[2] = np.linspace(peak, 0.6, 100)
    probability[6] = np.linspace(0.7, 0.6, 100)
    config = PostprocessingConfig(min_confidence=0.8, fade=0.5, core_px=1, companion_confidence=secondary_threshold)
    mask = suppress_rejected_regions(probability, config) > 0
    assert np.array_equal(mask[[2, 6]], np.arange(100) < np.array(retained_counts)[:, None])
