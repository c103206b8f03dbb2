"""Training samples: patches, copy-paste augmentation, ignore masks and hard negatives."""

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from phantoms import make_breast_phantom, make_disc_mask, save_image
from scipy import ndimage

from mammoseg.datasets.manifest import Case
from mammoseg.training.builders import build_recipe_loss
from mammoseg.training.data.augmentation import extract_patch
from mammoseg.training.data.cache import IGNORED, TARGET, CachedImage, cache_image
from mammoseg.training.data.copy_paste import erase_masses, paste_mass, paste_negative
from mammoseg.training.data.dataset import EpochDataset
from mammoseg.training.data.intensity_augmentation import augment_intensity
from mammoseg.training.objectives.segmentation import SegmentationObjective
from mammoseg.training.recipe import load_recipe
from mammoseg.training.recipe_sections import AugmentationConfig

ROWS, COLUMNS = np.mgrid[:200, :160]
TISSUE, MASS = 0.4, 0.9
for_any_seed = given(seed=st.integers(0, 2**32 - 1))


def make_shape_mask(x, y):
    """An L shape, which has no rotational or mirror symmetry."""
    dx, dy = COLUMNS - x, ROWS - y
    return (abs(dx) < 10) & (abs(dy) < 13) & ~((dx > 2) & (dy > 0))


def make_cached_image(directory, name, labelled=None, unlabelled=None, ignored=None, **fields):
    """Uniform tissue, with a find_bright_pixels shape at each (x, y) that is given."""
    pixels = TISSUE + np.random.default_rng(0).normal(0, 0.01, ROWS.shape)
    for center in filter(None, (labelled, unlabelled, ignored)):
        pixels[make_shape_mask(*center)] = MASS
    target = make_shape_mask(*labelled) if labelled else np.zeros(ROWS.shape, bool)
    layers = [pixels, target, np.ones_like(pixels)]
    if ignored:
        layers.append(ndimage.binary_dilation(make_shape_mask(*ignored), iterations=4))
    np.save(directory / f"{name}.npy", np.array(layers, np.float16))
    return CachedImage(directory / f"{name}.npy", 1.0, float(target.mean()), 1, **fields)


def extract_center_patch(source, rng):
    return extract_patch(source.load_layers(), None, (96, 96), AugmentationConfig(), rng)


def make_recipe(*settings):
    return load_recipe("mass", ["augmentation=unset", "grafts=unset", "sampling.patch=96", *settings])


def find_bright_pixels(pixels):
    return pixels > (TISSUE + MASS) / 2


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@for_any_seed
def test_mask_stays_aligned_under_rotation_zoom_and_flips(tmp_path, seed):
    settings = AugmentationConfig(flips=True, rotation=180, scale=(0.6, 2))
    layers = make_cached_image(tmp_path, "a", (70, 110)).load_layers()
    patch = extract_patch(layers, np.array([70.0, 110.0]), (96, 96), settings, np.random.default_rng(seed))
    assert compute_dice(find_bright_pixels(patch.pixels), patch.target_mask) > 0.97
    centroids = [ndimage.center_of_mass(mask) for mask in (find_bright_pixels(patch.pixels), patch.target_mask)]
    np.testing.assert_allclose(*centroids, atol=0.3)


@for_any_seed
def test_intensity_augmentation_preserves_the_mass_and_the_background(tmp_path, seed):
    patch = extract_center_patch(make_cached_image(tmp_path, "a", (80, 100)), np.random.default_rng(0))
    region = patch.region * (np.arange(96) < 90)
    settings = load_recipe("mass", ["augmentation.enhance=0.5"]).augmentation
    pixels = augment_intensity(patch.pixels, region.astype(np.float32), settings, np.random.default_rng(seed))
    inner = pixels[:, :75]
    brightest = inner >= np.sort(inner, axis=None)[-patch.target_mask.sum()]
    assert compute_dice(brightest, patch.target_mask[:, :75]) > 0.9
    assert pixels.dtype == np.float32 and not pixels[:, 90:].any()


@for_any_seed
def test_erased_mass_leaves_background_tissue_and_no_target(tmp_path, seed):
    rng, source = np.random.default_rng(seed), make_cached_image(tmp_path, "a", (80, 100))
    before = extract_center_patch(source, rng)
    after = erase_masses(before, source, rng)
    assume(after is not before)  # a few seeds find no background tissue in the allowed attempts
    assert before.target_mask.any() and not after.target_mask.any()
    assert after.pixels[before.target_mask].mean() == pytest.approx(TISSUE, abs=0.01)
    assert after.pixels[before.target_mask].std() > 0.003  # tissue, not paint
    far = ndimage.distance_transform_edt(~before.target_mask) > 15
    np.testing.assert_array_equal(after.pixels[far], before.pixels[far])


def test_mass_is_retained_without_background_tissue_to_cover_it(tmp_path):
    rng, source = np.random.default_rng(0), make_cached_image(tmp_path, "a", (80, 100))
    layers = np.array(source.load_layers())
    layers[2] = cv2.dilate(make_shape_mask(80, 100).view(np.uint8), np.ones((9, 9)))
    np.save(source.path, layers)
    before = extract_center_patch(source, rng)
    np.testing.assert_array_equal(erase_masses(before, source, rng).target_mask, before.target_mask)


def test_pasted_masses_are_labelled_and_negative_pastes_are_not(tmp_path):
    source, added = make_cached_image(tmp_path, "a", (50, 70)), 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        before = extract_center_patch(source, rng)
        after = paste_mass(before, source, 0.8, rng)
        new = after.target_mask & ~before.target_mask
        added += new.any()
        if new.any():
            assert new.sum() == pytest.approx(0.8**2 * make_shape_mask(50, 70).sum(), rel=0.1)
            assert compute_dice((after.pixels > 0.57) & ~before.target_mask, new) > 0.85
        negative_paste = paste_negative(before, source, 1.0, rng)
        np.testing.assert_array_equal(negative_paste.target_mask, before.target_mask)
        np.testing.assert_array_equal(find_bright_pixels(negative_paste.pixels), find_bright_pixels(before.pixels))
    assert added >= 8


def test_images_are_oversampled_by_their_repeat_count(tmp_path):
    images = [make_cached_image(tmp_path, "a", (80, 100), repeats=3), make_cached_image(tmp_path, "b")]
    assert np.bincount(EpochDataset(images, make_recipe("sampling.per_image=2"), 0).image_indices).tolist() == [6, 2]


def test_ignored_region_is_masked_and_is_no_target(tmp_path):
    samples = EpochDataset(
        [make_cached_image(tmp_path, "a", ignored=(80, 100))], make_recipe("sampling.per_image=20"), 0
    )
    samples_with_shape = [
        sample for sample in map(samples.__getitem__, range(20)) if find_bright_pixels(sample.pixels).any()
    ]
    assert len(samples_with_shape) > 5
    for sample in samples_with_shape:
        assert not sample.target.any()
        assert sample.ignored[find_bright_pixels(sample.pixels)].all() and sample.ignored.float().mean() < 0.15


def test_mining_finds_unlabelled_detections_and_patches_contain_them(tmp_path):
    images = [
        make_cached_image(tmp_path, "right", (80, 100)),
        make_cached_image(tmp_path, "wrong", (120, 160), unlabelled=(40, 50)),
        make_cached_image(tmp_path, "ignored", ignored=(80, 100)),
    ]
    recipe = make_recipe("sampling.on_false_mark=1")
    objective = SegmentationObjective(recipe, build_recipe_loss(recipe), images, [])
    hard_negatives = []
    for index in range(len(images)):
        hard_negatives += objective.find_false_positives(
            lambda pixels: find_bright_pixels(pixels).astype(np.float32), index
        )
    y, x = ndimage.center_of_mass(make_shape_mask(40, 50))
    assert hard_negatives == [(1, pytest.approx(x, abs=0.5), pytest.approx(y, abs=0.5))]
    samples = EpochDataset(images, recipe, 0, hard_negatives)
    for sample in map(samples.__getitem__, range(len(samples))):
        assert (find_bright_pixels(sample.pixels) & ~sample.target).sum() > 0.8 * make_shape_mask(40, 50).sum()


def test_cache_separates_the_mask_from_the_ignore_mask(tmp_path):
    lesion, other = (80, 40, 12), (160, 50, 12)
    case = Case(
        image=save_image(tmp_path / "image.png", make_breast_phantom(lesion, other)),
        mask=save_image(tmp_path / "mask.png", make_disc_mask(*lesion)),
        ignore_mask=save_image(tmp_path / "ignore.png", make_disc_mask(*other)),
        columns={"quality": "rough"},
    )
    settings = ["preparation=unset", "preparation.crop=false"]
    layers = cache_image(case, make_recipe(*settings), tmp_path).load_layers()
    np.testing.assert_array_equal(layers[TARGET] > 0, make_disc_mask(*lesion))
    assert layers[IGNORED][make_disc_mask(*other)].all() and not layers[IGNORED][make_disc_mask(*lesion)].any()

    image = cache_image(case, make_recipe(*settings, "data.ignore.quality=rough"), tmp_path)
    assert image.foreground_fraction == 0
    assert image.load_layers()[IGNORED][make_disc_mask(*lesion) | make_disc_mask(*other)].all()
