import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import make_breast_phantom, save_image
from scipy import ndimage

import mammoseg
from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import read_manifest
from mammoseg.images.io.raster import decode_raster
from mammoseg.images.io.read import read_mask
from mammoseg.simulation.curves import (
    TEXTURE_STEP_MM,
    compute_chord_length,
    make_offsets,
    render_texture,
    sample_curve,
    sample_smooth_noise,
)
from mammoseg.simulation.dataset import simulate_dataset
from mammoseg.simulation.mimics.registry import MIMIC_PROBABILITIES
from mammoseg.simulation.scene import add_simulated_structures

TISSUE = np.random.default_rng(0).normal(0.5, 0.01, (256, 256)).astype(np.float32)
WHOLE_IMAGE = np.ones(TISSUE.shape, bool)
SEEDS = st.integers(0, 2**32 - 1)


def simulate_scene(seed, spacing_mm=0.14, region=WHOLE_IMAGE, **counts):
    return add_simulated_structures(TISSUE, region, spacing_mm, np.random.default_rng(seed), **counts)


def write_tissue_manifest(directory, labels):
    lines = ["image,patient,pixel_spacing_mm,bac_label"]
    for index, label in enumerate(labels):
        path = save_image(directory / f"{index}.png", make_breast_phantom(seed=index))
        lines.append(f"{path},p{index},0.14,{label}")
    (directory / "tissue.csv").write_text("\n".join(lines))
    return directory / "tissue.csv"


@pytest.mark.parametrize("spacing_mm", [0.1, 0.14, 0.25])
def test_rendered_cylinder_has_its_analytic_volume_at_any_spacing(spacing_mm):
    curve = sample_curve(np.random.default_rng(1), np.array([15, 15], np.float32), 20, 0.5)
    canvas = np.zeros((500, 500), np.float32)
    texture = compute_chord_length(make_offsets(1), 0.8) * np.ones((len(curve), 1))
    render_texture(canvas, spacing_mm, curve, texture)
    assert canvas.sum() * spacing_mm**2 == pytest.approx(np.pi * 0.8**2 * 20, rel=0.01)


@pytest.mark.parametrize(("shape", "size_mm"), [((600, 400), 0.3), ((200_000, 1), 3)])
def test_smooth_noise_has_unit_variance_and_the_requested_correlation_length(shape, size_mm):
    noise = sample_smooth_noise(np.random.default_rng(0), shape, size_mm)
    lag = round(size_mm / TEXTURE_STEP_MM)
    assert noise.shape == shape
    assert noise.std() == pytest.approx(1, abs=0.1)
    assert np.mean(noise[lag // 4 :] * noise[: -(lag // 4)]) > 0.8
    assert abs(np.mean(noise[3 * lag :] * noise[: -3 * lag])) < 0.1


@settings(max_examples=15)
@given(seed=SEEDS, spacing_mm=st.sampled_from([0.07, 0.14]))
def test_artery_mask_covers_the_added_signal_and_is_reproducible(seed, spacing_mm):
    pixels, mask = simulate_scene(seed, spacing_mm, artery_count=3, mimic_count=0)
    added = pixels - TISSUE
    assert pixels.dtype == np.float32
    assert added[mask].mean() > max(0.005, 3 * abs(added[~mask].mean()))
    assert np.array_equal(pixels, simulate_scene(seed, spacing_mm, artery_count=3, mimic_count=0)[0])


@settings(max_examples=15)
@given(seed=SEEDS)
def test_mimics_are_visible_and_have_no_mask(seed):
    pixels, mask = simulate_scene(seed, artery_count=0, mimic_count=8)
    assert np.isfinite(pixels).all()
    assert (pixels - TISSUE).max() > 0.02
    assert not mask.any()


@settings(max_examples=10)
@given(seed=SEEDS)
def test_arteries_stay_inside_the_breast_and_clear_of_the_skin(seed):
    region = WHOLE_IMAGE.copy()
    region[:, 150:] = False
    pixels, mask = simulate_scene(seed, region=region, artery_count=3, mimic_count=0)
    near_skin = ndimage.distance_transform_edt(region) * 0.14 < 1.4
    assert np.array_equal(pixels[near_skin], TISSUE[near_skin])
    assert not mask[near_skin].any()


@pytest.mark.parametrize("sample_kind", MIMIC_PROBABILITIES, ids=lambda function: function.__name__)
@settings(max_examples=8)
@given(seed=SEEDS)
def test_every_kind_of_mimic_renders_with_bounded_contrast(sample_kind, seed):
    canvas = np.zeros((300, 300), np.float32)
    for curve, texture in sample_kind(np.random.default_rng(seed), np.array([21, 21], np.float32)):
        assert len(texture) == len(curve)
        render_texture(canvas, 0.14, curve, texture)
    assert 0.5 < canvas.max() < 300


def test_simulate_corrects_inverted_polarity_as_analysis_does(tmp_path):
    phantom = make_breast_phantom()
    save_image(tmp_path / "inverted.png", phantom.max() - phantom)
    (tmp_path / "tissue.csv").write_text("image,pixel_spacing_mm\ninverted.png,0.14")
    (case,) = read_manifest(simulate_dataset(tmp_path / "tissue.csv", tmp_path / "simulated"))
    assert np.corrcoef(decode_raster(case.image).ravel(), phantom.ravel())[0, 1] > 0.9


def test_simulate_names_the_image_that_has_no_pixel_spacing(tmp_path):
    save_image(tmp_path / "unscaled.png", make_breast_phantom())
    (tmp_path / "tissue.csv").write_text("image\nunscaled.png")
    with pytest.raises(MammosegError, match=r"unscaled\.png.*pixel_spacing_mm"):
        simulate_dataset(tmp_path / "tissue.csv", tmp_path / "simulated")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("rau-net", ["preparation.shape=[64,64]", "network.width=4", "network.levels=2"]),
        ("bac", ["network.width=4", "sampling={patch=64,per_image=4}", "simulation.validation_patches=4"]),
    ],
)
def test_simulated_dataset_trains_a_model_that_analyze_can_use(tmp_path, recipe, overrides):
    source = write_tissue_manifest(tmp_path, ["none", "none", "none", "present"])
    manifest = simulate_dataset(source, tmp_path / "simulated", per_image=2)
    cases = read_manifest(manifest)
    assert [case.patient for case in cases] == ["p0", "p0", "p1", "p1", "p2", "p2"]
    assert any(read_mask(case.mask).any() for case in cases)
    mammoseg.train(manifest, recipe=recipe, out=tmp_path / "model", settings=[*overrides, "training.epochs=1"])
    results = mammoseg.analyze(manifest, tmp_path / "results", task="bac", bac_model=tmp_path / "model", workers=0)
    assert all(record.bac.model.startswith(recipe) for record in results)
