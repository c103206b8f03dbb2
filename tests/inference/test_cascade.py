"""A model whose segmentation network runs only where its proposal network flags pixels."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import make_breast_phantom, make_brightness_model

import mammoseg
from mammoseg.inference.model import Model
from mammoseg.inference.region_proposals import find_proposal_windows
from mammoseg.inference.sliding_window import Cascade, InferenceAugmentation, InferenceConfig, predict_sliding_window

sides = st.integers(20, 700)


def count_coverage(proposals):
    """Return how many output windows contain each pixel."""
    coverage = np.zeros(proposals.shape, int)
    for _, output_box in find_proposal_windows(proposals):
        coverage[output_box] += 1
    return coverage


def dilate(mask, radius):
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1))) > 0


@given(height=sides, width=sides, density=st.sampled_from([1e-5, 1e-4, 1e-3, 0.1]), seed=st.integers(0, 1000))
def test_windows_cover_each_proposal_and_its_margin_exactly_once(height, width, density, seed):
    proposals = np.random.default_rng(seed).random((height, width)) < density
    coverage = count_coverage(proposals)
    assert coverage.max() <= 1
    assert coverage[dilate(proposals, 16)].all()


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=6), st.integers(0, 99))
def test_windows_of_isolated_proposals_extend_less_than_two_cells(grid_positions, offset):
    proposals = np.zeros((500, 500), bool)
    for row, column in grid_positions:
        proposals[100 * row + offset, 100 * column + offset] = True
    is_far = ~dilate(proposals, 31)
    assert is_far.mean() > 0.9
    assert not count_coverage(proposals)[is_far].any()


@pytest.mark.parametrize("flips", [[False], [False, True]])
def test_cascade_equals_whole_image_inference_near_proposals_and_skips_the_rest(flips):
    pixels = np.random.default_rng(0).random((600, 400), np.float32) / 2
    pixels[100, 390] = pixels[400, 200] = 1
    input_sizes = []

    def blur(image):
        input_sizes.append(image.size)
        return cv2.blur(image, (41, 41))

    config = InferenceConfig(views=[InferenceAugmentation(upside_down=flip) for flip in flips], scout_above=0.9)
    probability = predict_sliding_window(Cascade(blur, lambda image: image), pixels, pixels >= 0, config)
    assert sum(input_sizes) < 0.15 * pixels.size * len(flips)
    assert probability[84:117, 374:].all()
    assert probability[384:417, 184:217].all()
    assert not probability[200:300].any()
    computed = probability > 0
    np.testing.assert_allclose(probability[computed], cv2.blur(pixels, (41, 41))[computed], atol=1e-6)


def make_cascade_model(directory, proposal_level):
    make_brightness_model(directory, "mass", network={"scout": 1})
    proposal_model = make_brightness_model(directory / "proposal", "mass", proposal_level)
    shutil.copyfile(proposal_model / "model.onnx", directory / "scout.onnx")
    return directory


def test_proposal_network_gates_the_mask_and_is_part_of_the_model_id(tmp_path):
    image = make_breast_phantom((120, 50, 15))
    expected = mammoseg.predict(image, model=make_brightness_model(tmp_path / "single", "mass")).mask
    sensitive = make_cascade_model(tmp_path / "sensitive", 0.5)
    insensitive = make_cascade_model(tmp_path / "insensitive", 2)
    assert expected.any()
    assert np.array_equal(mammoseg.predict(image, model=sensitive).mask, expected)
    assert not mammoseg.predict(image, model=insensitive).mask.any()
    assert Model(sensitive).id != Model(insensitive).id


def test_thread_count_does_not_change_the_probability_map(tmp_path):
    directory = make_cascade_model(tmp_path, 0.5)
    image = make_breast_phantom((150, 60, 8), (400, 60, 8), (700, 200, 150), (1000, 50, 8), shape=(1200, 600))
    preprocessed = mammoseg.network_input(image, directory)
    serial, parallel = (Model(directory, threads).predict_probability_map(preprocessed) for threads in (1, 3))
    assert len(find_proposal_windows(serial > 0.5)) == 4
    assert np.array_equal(parallel, serial)


def test_model_without_its_proposal_network_is_refused(tmp_path):
    (make_cascade_model(tmp_path, 0.5) / "scout.onnx").unlink()
    with pytest.raises(mammoseg.MammosegError, match=r"has no scout\.onnx"):
        Model(tmp_path)


def test_probability_is_zero_within_the_margin_of_the_search_region():
    region = np.ones((40, 40), bool)
    region[20:] = False
    expected = np.zeros((40, 40))
    expected[3:17, 3:37] = 1
    pixels = np.zeros((40, 40), np.float32)
    assert np.array_equal(predict_sliding_window(np.ones_like, pixels, region, InferenceConfig(margin=3)), expected)
