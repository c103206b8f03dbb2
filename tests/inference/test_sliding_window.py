"""Sliding-window inference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import make_disc_mask
from scipy import ndimage

from mammoseg.inference.sliding_window import InferenceAugmentation, InferenceConfig, predict_sliding_window


@settings(max_examples=6)
@given(
    shape=st.tuples(st.integers(70, 500), st.integers(70, 500)),
    disc=st.tuples(st.integers(0, 70), st.integers(0, 70), st.integers(100, 500)),
)
def test_tiled_prediction_equals_whole_image_prediction(shape, disc):
    pixels = np.random.default_rng(0).random(shape, np.float32)
    region = make_disc_mask(*disc, shape)

    def blur(tile):
        return ndimage.uniform_filter(tile, 31, mode="constant")

    augmentations = (InferenceAugmentation(), InferenceAugmentation(upside_down=True))
    config = InferenceConfig(tile=96, overlap=16, views=augmentations)
    np.testing.assert_allclose(predict_sliding_window(blur, pixels, region, config), blur(pixels) * region, atol=1e-5)


def test_max_merged_tiles_cover_the_image_at_their_stride():
    tile_shapes = []

    def record_tile(tile):
        tile_shapes.append(tile.shape)
        return tile

    pixels = np.random.default_rng(0).random((1100, 600), np.float32)
    config = InferenceConfig(tile=512, overlap=32, merge="max")
    assert np.array_equal(predict_sliding_window(record_tile, pixels, pixels >= 0, config), pixels)
    assert tile_shapes == [(512, 512)] * 6
