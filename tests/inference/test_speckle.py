"""Detections on smooth structures lose confidence, and those on speckled ones keep it."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

from mammoseg.inference.sliding_window import InferenceConfig, predict_sliding_window
from mammoseg.inference.speckle import compute_speckle_ratio

REGION = np.ones((200, 200), bool)
UNCALCIFIED = np.s_[45:55, 20:180]
CALCIFIED = np.s_[145:155, 20:180]


def make_two_vessels(seed):
    """Return an image of an uncalcified and a calcified vessel, and a probability map that detects both."""
    rng = np.random.default_rng(seed)
    vessels = np.zeros(REGION.shape, np.float32)
    vessels[UNCALCIFIED] = vessels[CALCIFIED] = 0.08
    pixels = 0.4 + cv2.GaussianBlur(vessels, (0, 0), 1.5) + rng.normal(0, 0.01, REGION.shape).astype(np.float32)
    pixels[CALCIFIED] += 0.1 * (rng.random(pixels[CALCIFIED].shape) < 0.1)
    return pixels, np.where(vessels > 0, 0.99, 0.2).astype(np.float32)


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_uncalcified_vessel_loses_confidence_and_keeps_its_shape(seed):
    pixels, network_output = make_two_vessels(seed)
    probability = predict_sliding_window(lambda _: network_output, pixels, REGION, InferenceConfig(full_speckle=3.5))
    expected = expit(logit(0.99) * compute_speckle_ratio(pixels, REGION)[UNCALCIFIED] / 3.5)
    np.testing.assert_allclose(probability[UNCALCIFIED], expected, rtol=1e-5)
    assert 0.5 < probability[UNCALCIFIED].min() < probability[UNCALCIFIED].max() < 0.95
    assert np.median(probability[CALCIFIED]) == pytest.approx(0.99)
    background = network_output < 0.5
    assert np.array_equal(probability[background], network_output[background])
    unchanged = predict_sliding_window(lambda _: network_output, pixels, REGION, InferenceConfig())
    assert np.array_equal(unchanged, network_output)


def test_speckle_ratio_ignores_gain_and_pixels_outside_the_region():
    pixels, _ = make_two_vessels(0)
    expected = compute_speckle_ratio(pixels, REGION)
    np.testing.assert_allclose(compute_speckle_ratio(3 * pixels + 1, REGION), expected, rtol=0.01)
    region = REGION.copy()
    pixels[:20] = 0
    region[:27] = False
    assert compute_speckle_ratio(pixels, region)[27:40].max() < 2
