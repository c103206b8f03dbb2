"""The stored form of a mask, and its connected components."""

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from mammoseg.core.filesystem import compute_digest
from mammoseg.tasks.encoded_mask import EncodedMask, select_component


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)))
def test_encoding_is_lossless(mask):
    stored = EncodedMask.from_mask(mask).model_dump_json()
    assert np.array_equal(EncodedMask.model_validate_json(stored).decode(), mask)


def test_digest_that_names_mask_files_equals_that_of_release_0_4():
    encoded = EncodedMask(shape=(4, 6), box=(1, 0, 4, 4), bits="eJxrUQQAASsApg==")
    assert np.array_equal(encoded.decode(), np.eye(4, 6, 1, bool))
    assert compute_digest(encoded) == "17b566c03c92466b5c8f"


def test_selected_component_excludes_a_neighbor_inside_its_box():
    corner = np.zeros((8, 8), bool)
    corner[1:6, 1] = corner[5, 1:6] = True
    mask = corner.copy()
    mask[0:3, 4:8] = True
    assert np.array_equal(select_component(mask, (1, 1, 5, 5)), corner)
