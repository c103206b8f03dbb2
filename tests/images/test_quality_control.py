"""Correction of polarity, orientation and frames, and refusal of images that do not show one breast."""

from contextlib import suppress
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from image_helpers import (
    BREAST_MASK,
    CLEAN_IMAGE,
    COLUMNS,
    HEADER,
    LESION_MASK,
    ROWS,
    SHAPE,
    TISSUE_TEXTURE,
    assert_one_warning,
    check_image,
    compute_input_error,
    compute_network_input,
    compute_search_mask,
    draw_text_mask,
)
from phantoms import make_breast_phantom, make_disc_mask, read_csv_rows, save_image

from mammoseg.core.array_ops import find_bounding_box
from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.loading import load_image
from mammoseg.images.mammogram import WHITE, Header
from mammoseg.images.preprocessing import PreprocessingConfig, preprocess_mammogram
from mammoseg.images.quality.control import run_quality_control
from mammoseg.outputs.overlays import render_breast_preview

PADDING_WIDTHS = [((0, 0), (0, 200)), ((0, 0), (150, 0)), ((40, 40), (40, 40))]
MLO_MASK = BREAST_MASK | ((COLUMNS < 190 + 0.3 * ROWS) & (ROWS < 320))
MLO_IMAGE = 16 * (TISSUE_TEXTURE * MLO_MASK + 600 * (COLUMNS < 150 - 0.45 * ROWS))


def make_non_mammograms():
    rng = np.random.default_rng(0)
    noise = rng.normal(30000, 600, SHAPE)
    lines = [draw_text_mask("NAME: XXXX XXXX  BORN: 0000", (30, row), 0.8, 2) for row in range(60, 600, 50)]
    form = np.any(lines, axis=0)
    lungs = sum(np.hypot((ROWS - 300) / 200, (COLUMNS - column) / 75) < 1 for column in (140, 340))
    ribs = 4000 * (np.sin((ROWS + 0.002 * (COLUMNS - 240) ** 2) / 9) > 0.3)
    tower_mask = 330 - 0.6 * np.abs(ROWS - 320) - 40 * (ROWS // 25 % 2) > COLUMNS
    tower = tower_mask * (30000 + 20000 * (COLUMNS // 30 % 2))
    return {
        "form": 62000 - 60000 * form,
        "form on black": 62000 * form,
        "noise": rng.integers(0, WHITE, SHAPE),
        "flat field": noise,
        "chessboard": (ROWS // 40 + COLUMNS // 40) % 2 * WHITE,
        "step wedge": COLUMNS // 48 * 6000,
        "radial gradient": WHITE - 110 * np.hypot(ROWS - 320, COLUMNS),
        "mask": BREAST_MASK * WHITE,
        "slab phantom": ((COLUMNS < 300) & (np.abs(ROWS - 320) < 160)) * noise + 3000 * LESION_MASK,
        "specimen": make_disc_mask(320, 240, 150, SHAPE) * TISSUE_TEXTURE * 16,
        "chest": (np.abs(COLUMNS - 240) < 215) * (noise + 12000 - 28000 * lungs + ribs),
        "building against the sky": np.maximum(tower + noise - 30000, 15 * ROWS),
        "back to back": np.hstack([CLEAN_IMAGE[:, ::-1], CLEAN_IMAGE[::-1]]),
        "face to face": np.hstack([CLEAN_IMAGE, CLEAN_IMAGE[::-1, ::-1]]),
        "beside a darker breast": np.hstack([CLEAN_IMAGE, CLEAN_IMAGE[::-1, ::-1] * 0.6]),
        "one above the other": np.vstack([CLEAN_IMAGE, CLEAN_IMAGE]),
        "icon": CLEAN_IMAGE[::20, ::20],
    }


def make_atypical_breasts():
    """Return each image, and the mask of its breast."""
    skin_distance = cv2.distanceTransform(BREAST_MASK.view(np.uint8), cv2.DIST_L2, 5)
    has_no_strands = (2 * np.median(TISSUE_TEXTURE) - TISSUE_TEXTURE + np.flipud(TISSUE_TEXTURE)) * 8 * BREAST_MASK
    mass_weight = 0.7 * cv2.GaussianBlur((skin_distance > 60) * 1.0, (0, 0), 16) * BREAST_MASK
    is_black_fat = (150 - 0.002 * (ROWS - 320) ** 2 + 30 * np.sin(ROWS / 15) > COLUMNS) & (skin_distance > 8)
    flat_mask = (COLUMNS < 130) & (ROWS < 600 - 0.8 * COLUMNS)
    with_mass = has_no_strands * (1 - mass_weight) + 40000 * mass_weight
    with_mass[LESION_MASK] = 50000
    tight_box = find_bounding_box(BREAST_MASK)
    return {
        "uniformly dense": (has_no_strands[tight_box], BREAST_MASK[tight_box]),
        "filled by a mass": (with_mass[tight_box], BREAST_MASK[tight_box]),
        "black retromammary fat": (CLEAN_IMAGE * ~is_black_fat, BREAST_MASK),
        "flat": (TISSUE_TEXTURE * 16 * flat_mask, flat_mask),
    }


NON_MAMMOGRAMS = make_non_mammograms()
ATYPICAL_BREASTS = make_atypical_breasts()


@pytest.mark.parametrize(
    "pixels", [CLEAN_IMAGE, CLEAN_IMAGE[:, ::-1], CLEAN_IMAGE // 8, make_breast_phantom((100, 50, 20)) * 16]
)
def test_valid_image_is_unchanged(pixels):
    mammogram, breast = check_image(pixels)
    assert np.array_equal(mammogram.pixels, pixels)
    assert (mammogram.warnings, mammogram.header, breast.rot90_count) == ((), HEADER, 0)


@pytest.mark.parametrize(
    ("pixels", "warning"),
    [
        (WHITE - CLEAN_IMAGE, "negative"),
        (0.8 * (WHITE - CLEAN_IMAGE), "negative"),
        (np.where(BREAST_MASK, WHITE - CLEAN_IMAGE, 0), "negative"),
        (np.where(BREAST_MASK, CLEAN_IMAGE, 12000), "background"),
        (np.where(BREAST_MASK, CLEAN_IMAGE, WHITE), "background"),
        (CLEAN_IMAGE / 3 + 40000, "background"),
    ],
)
def test_polarity_and_background_are_corrected(pixels, warning):
    mammogram, breast = check_image(pixels)
    assert compute_input_error(compute_network_input(mammogram, breast)) < 0.01
    assert not mammogram.pixels[:, -50:].any()
    assert_one_warning(mammogram, warning)


@pytest.mark.slow
@pytest.mark.parametrize("gradient", [ROWS / SHAPE[0], 1 - ROWS / SHAPE[0]], ids=["downwards", "upwards"])
def test_shaded_background_is_set_to_black(gradient):
    skin_distance = cv2.distanceTransform((~BREAST_MASK).view(np.uint8), cv2.DIST_L2, 5)
    scatter = np.random.default_rng(0).normal(16000, 2000, SHAPE) * (0.3 + 0.7 * gradient)
    mammogram, breast = check_image(CLEAN_IMAGE + scatter * np.clip(skin_distance / 60, 0, 1))
    assert compute_input_error(compute_network_input(mammogram, breast)) < 0.01
    assert breast.area_px == pytest.approx(BREAST_MASK.sum(), rel=0.03)
    assert_one_warning(mammogram, "background")


@pytest.mark.slow
@pytest.mark.parametrize("rot90_count", [1, 3])
@pytest.mark.parametrize("is_negative", [False, True])
def test_rotated_image_is_upright_for_the_network_and_masks_are_on_the_file_grid(rot90_count, is_negative):
    mammogram, breast = check_image(np.rot90(WHITE - CLEAN_IMAGE if is_negative else CLEAN_IMAGE, rot90_count))
    from_rotated = preprocess_mammogram(mammogram, breast, PreprocessingConfig())
    from_upright = preprocess_mammogram(*check_image(CLEAN_IMAGE), PreprocessingConfig())
    assert np.array_equal(from_rotated.pixels, from_upright.pixels)
    restored_lesion = from_rotated.placement.restore(from_upright.placement.apply(LESION_MASK)) > 0.5
    assert np.array_equal(restored_lesion, np.rot90(LESION_MASK, rot90_count))
    assert "quarter turn" in mammogram.warnings[-1]


@pytest.mark.parametrize("rot90_count", range(4))
def test_mlo_view_is_rotated_so_that_the_pectoral_muscle_is_at_the_top(rot90_count):
    _, breast = check_image(np.rot90(MLO_IMAGE, rot90_count), Header(view="MLO"))
    assert breast.rot90_count == -rot90_count % 4


@pytest.mark.parametrize(("laterality", "expected_rot90_count"), [("L", 0), ("", 0), ("R", 2)])
def test_weak_evidence_gives_a_half_turn_only_if_the_laterality_agrees(laterality, expected_rot90_count):
    brighter_at_bottom = CLEAN_IMAGE * (0.45 + 1.1 * ROWS / len(ROWS)) ** 2
    _, breast = check_image(brighter_at_bottom, Header(laterality=laterality, view="MLO"))
    assert breast.rot90_count == expected_rot90_count


@pytest.mark.slow
@pytest.mark.parametrize(("widths", "level"), [*product(PADDING_WIDTHS, [WHITE, 30000, 0]), (((5, 5), (5, 5)), WHITE)])
def test_frame_does_not_affect_the_network_input(widths, level):
    mammogram, breast = check_image(np.pad(CLEAN_IMAGE, widths, constant_values=level))
    (top, _), (left, _) = widths
    network_input = compute_network_input(mammogram, breast)[top : top + SHAPE[0], left : left + SHAPE[1]]
    assert compute_input_error(network_input) < 0.015
    assert breast.area_px == pytest.approx(BREAST_MASK.sum(), rel=0.03)
    if level:
        assert_one_warning(mammogram, "frame")
    else:
        assert not mammogram.warnings


@pytest.mark.slow
@pytest.mark.parametrize(("width", "level"), [*product([4, 6, 8], [0, 600])])
def test_dark_strip_behind_the_chest_wall_does_not_affect_normalization(width, level):
    padded = np.pad(CLEAN_IMAGE, ((0, 0), (width, 0)), constant_values=level)
    assert compute_input_error(compute_network_input(*check_image(padded))[:, width:]) < 0.015


def test_black_spots_of_fat_are_part_of_the_breast():
    spots = (ROWS % 24 < 6) & (COLUMNS % 24 < 6) & (ROWS < 260) & (COLUMNS > 12)
    _, breast = check_image(CLEAN_IMAGE * ~spots)
    assert breast.area_px == pytest.approx(BREAST_MASK.sum(), rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATYPICAL_BREASTS)
@pytest.mark.parametrize("is_negative", [False, True])
def test_atypical_breast_is_accepted_without_a_header(name, is_negative):
    pixels, breast_mask = ATYPICAL_BREASTS[name]
    mammogram, breast = check_image(WHITE - pixels if is_negative else pixels, Header())
    assert (breast.rot90_count, breast.chest_on_right) == (0, False)
    assert np.abs(mammogram.pixels - pixels).mean() < 0.01 * WHITE
    assert compute_search_mask(mammogram, breast)[breast_mask].mean() > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("name", ["P23_R_DM_CC", "P26_L_DM_CC", "P48_L_DM_CC", "P192_R_DM_CC", "P252_R_DM_MLO"])
def test_dense_and_high_contrast_real_breasts_are_accepted(real_data, name):
    mammogram, breast = load_image(real_data / f"cdd-cesm/images/{name}.jpg")
    assert (breast.rot90_count, breast.chest_on_right) == (0, "_R_" in name)
    assert breast.area_px > 0.7 * mammogram.pixels.size


@pytest.mark.slow
@pytest.mark.parametrize("name", NON_MAMMOGRAMS)
def test_non_mammogram_is_refused_even_with_a_mammogram_header(name):
    with pytest.raises(NotAMammogram, match=r"not a mammogram of one breast: .+; --trust-images"):
        check_image(NON_MAMMOGRAMS[name])


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pydicom", "skimage"])
def test_sample_images_of_libraries_are_refused(library):
    spec = find_spec(library) or pytest.skip(f"{library} is not installed")
    paths = [path for path in (Path(spec.origin).parent / "data").rglob("*") if path.is_file()]
    readable_count, accepted_names = 0, []
    for path in paths:
        with suppress(MammosegError):
            mammogram = read_mammogram(path)
            readable_count += 1
            run_quality_control(mammogram)
            accepted_names.append(path.name)
    assert readable_count > 5
    assert accepted_names == []


def test_two_breasts_are_named_as_the_reason():
    with pytest.raises(NotAMammogram, match="two breasts"):
        check_image(NON_MAMMOGRAMS["face to face"])


def test_color_image_is_refused_but_a_tint_or_annotation_is_not(tmp_path):
    gray = np.dstack([CLEAN_IMAGE // 257] * 3).astype(np.uint8)
    tinted = (gray * [1, 0.85, 0.7]).astype(np.uint8)
    annotated = np.where(draw_text_mask("12 mm", (380, 60))[..., None], np.uint8([0, 255, 255]), gray)
    for pixels in (tinted, annotated):
        assert not load_image(save_image(tmp_path / "a.png", pixels)).mammogram.warnings
    with pytest.raises(NotAMammogram, match="colour"):
        load_image(save_image(tmp_path / "a.png", cv2.applyColorMap(gray, cv2.COLORMAP_JET)))


def test_crop_is_refused_unless_trusted_and_then_searched_entirely():
    crop = CLEAN_IMAGE[220:420, :200]
    with pytest.raises(NotAMammogram):
        check_image(crop, Header())
    mammogram, breast = check_image(crop, trusted=True)
    assert np.array_equal(mammogram.pixels, crop)
    assert compute_search_mask(mammogram, breast).all()
    assert mammogram.header == HEADER


def test_trusted_text_is_too_small_to_be_displayed():
    mammogram, breast = check_image(WHITE * draw_text_mask("A NAME", (100, 300), 1, 2), trusted=True)
    assert breast.is_too_small
    assert not render_breast_preview(mammogram, breast, 2000).any()


@pytest.mark.slow
def test_refused_image_has_no_measurement_or_overlay_until_trusted(analyze, tmp_path):
    form_path = save_image(tmp_path / "in/form.png", NON_MAMMOGRAMS["form"].astype(np.uint16))
    breast_path = save_image(tmp_path / "in/breast.png", make_breast_phantom((100, 50, 20)))

    def analyze_form(**options):
        analyze([form_path, breast_path], pixel_spacing=0.2, **options)
        return next(row for row in read_csv_rows(tmp_path / "out/images.csv") if row["image"] == str(form_path))

    row = analyze_form()
    assert (row["status"], row["bac_grade"], row["overlay"]) == ("skipped", "", "")
    row = analyze_form(trust_images=True)
    assert row["status"] == "ok"
    assert "trusted" in row["warnings"]
