import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mammoseg.simulation.segment_transfer import detect_bright_particles, extract_central_segment, transfer_segment
from mammoseg.training.data.artery_augmentation import ArteryAugmenter
from mammoseg.training.data.augmentation import Patch
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.objectives.auxiliary_losses import compute_disagreement, run_on_both_copies
from mammoseg.training.recipe_sections import SimulationConfig

ARTERY = np.zeros((200, 200), bool)
ARTERY[95:105] = True
DONOR_SHAPE = (900, 900)
SEEDS = st.integers(0, 2**32 - 1)


def make_tissue(seed, level, noise, shape=ARTERY.shape):
    return np.random.default_rng(seed).normal(level, noise, shape).astype(np.float32)


def make_empty_patch(seed):
    pixels = make_tissue(seed, 0.3, 0.01)
    return Patch(pixels, np.zeros_like(pixels), np.ones_like(pixels), np.zeros_like(pixels))


def make_cluster_mask():
    mask = np.zeros(DONOR_SHAPE, bool)
    mask[420:480:8, 420:480:8] = True
    return ndimage.binary_dilation(mask)


def write_cached_image(path, calcium, target):
    pixels = make_tissue(9, 0.6, 0.01, DONOR_SHAPE) + 0.2 * calcium
    np.save(path, np.array([pixels, target, np.ones_like(pixels)], np.float16))
    return CachedImage(path, 1, target.mean(), 0)


@pytest.fixture(scope="module")
def donors(tmp_path_factory):
    """Three cached images: one with an artery, one with a cluster, and one with neither."""
    directory = tmp_path_factory.mktemp("donors")
    empty = np.zeros(DONOR_SHAPE, bool)
    artery = empty.copy()
    artery[445:455, 350:550] = True
    return [
        write_cached_image(directory / "artery.npy", artery, artery),
        write_cached_image(directory / "cluster.npy", make_cluster_mask(), empty),
        write_cached_image(directory / "normal.npy", empty, empty),
    ]


def augment_empty_patch(donors, seed, **probabilities):
    augmenter = ArteryAugmenter(donors, SimulationConfig(**probabilities), 0.14)
    return augmenter.augment(make_empty_patch(seed), np.random.default_rng(seed))


def test_central_segment_belongs_to_one_artery_and_has_the_requested_length():
    two_arteries = ARTERY | np.roll(ARTERY, 20, axis=0)
    segment = extract_central_segment(two_arteries, 8, 0.1)
    assert not (segment & ~ARTERY).any()
    assert segment.sum() * 0.01 == pytest.approx(8 * 1, rel=0.02)


@pytest.mark.parametrize("strength", [0.6, 1.0])
def test_transferred_segment_retains_its_contrast_to_noise_ratio_and_adds_no_noise(strength):
    host, donor = make_tissue(0, 0.3, 0.01), make_tissue(1, 0.6, 0.02) + 0.1 * ARTERY
    segment = extract_central_segment(ARTERY, 12, 0.1)
    pixels, mask = transfer_segment(host, donor, ARTERY, segment, 0.1, strength)
    assert pixels[segment].mean() == pytest.approx(0.3 + strength * 0.05, abs=0.003)
    assert pixels[segment].std() == pytest.approx(0.01, rel=0.1)
    assert mask[segment].all()
    is_distant = ndimage.distance_transform_edt(~segment) > 8
    assert not mask[is_distant].any()
    assert np.array_equal(pixels[is_distant], host[is_distant])


def test_particle_detection_finds_a_cluster_and_ignores_noise():
    cluster = make_cluster_mask()
    particles = detect_bright_particles(make_tissue(0, 0.6, 0.01, DONOR_SHAPE) + np.float32(0.2) * cluster, 0.14)
    assert particles[cluster].mean() > 0.2
    assert particles[~cluster].mean() < 1e-4


@settings(max_examples=8)
@given(seed=SEEDS)
def test_pasted_segment_is_in_the_target(donors, seed):
    patch = augment_empty_patch(donors, seed, stretches=1)
    assert patch.pixels[patch.target_mask].mean() > 0.38
    assert (patch.pixels > 0.42)[~patch.target_mask].sum() <= 0.05 * patch.target_mask.sum()


def test_negative_paste_changes_pixels_without_adding_calcium_or_a_target(donors):
    # A paste is skipped if its source crosses the donor's border, so several are drawn.
    patches = [augment_empty_patch(donors, seed, decoys=1) for seed in range(5)]
    assert any(not np.array_equal(patch.pixels, make_empty_patch(seed).pixels) for seed, patch in enumerate(patches))
    assert all(patch.pixels.max() < 0.42 and not patch.target.any() for patch in patches)


@settings(max_examples=8)
@given(seed=SEEDS)
def test_pasted_mimic_adds_calcium_without_a_target(donors, seed):
    patch = augment_empty_patch(donors, seed, pasted_mimics=1)
    assert patch.pixels.max() > 0.37
    assert not patch.target.any()


def test_nothing_is_pasted_if_no_image_has_calcium(donors):
    patch = augment_empty_patch(donors[2:], 0, stretches=1, decoys=1, pasted_mimics=1)
    assert np.array_equal(patch.pixels, make_empty_patch(0).pixels)


def test_consistency_loss_compares_the_two_copies_pixel_by_pixel():
    pixels = torch.full((1, 2, 20, 30), -20.0)
    pixels[0, 0, :10, :10] = pixels[0, 1, :10, 5:15] = 20
    first, second = run_on_both_copies(torch.nn.Identity(), pixels)
    assert torch.equal(torch.cat([first, second], 1), pixels)
    assert compute_disagreement(first, first) == 0
    assert float(compute_disagreement(first, second)) == pytest.approx(100 / 210)
