"""Removal of devices, film labels and burned-in annotations."""

import cv2
import numpy as np
import pytest
from image_helpers import (
    BREAST_MASK,
    CLEAN_IMAGE,
    COLUMNS,
    LESION_MASK,
    ROWS,
    SHAPE,
    assert_one_warning,
    check_image,
    compute_input_error,
    compute_network_input,
    compute_search_mask,
    draw_mask,
    draw_text_mask,
)
from phantoms import make_disc_mask

from mammoseg.images.mammogram import WHITE
from mammoseg.outputs.overlays import render_breast_preview

PACEMAKER = make_disc_mask(170, 80, 45, SHAPE)
FILM_LABEL = draw_mask(cv2.rectangle, (245, 110), (440, 170), 255, -1)
TEXT = draw_text_mask("XXXX YYYY 0000-00-00", (40, 250))
RULER_TICKS = (ROWS % 20 == 0) & (COLUMNS > 60) & (COLUMNS < 72)
RULER = (np.abs(ROWS - 320) <= 120) & ((COLUMNS == 60) | RULER_TICKS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("artifact", "level", "warning"),
    [
        (PACEMAKER, WHITE, "pacemaker"),
        (PACEMAKER | draw_mask(cv2.line, (80, 170), (20, 290), 255, 5), WHITE, "pacemaker"),
        (np.hypot((ROWS - 320) / 150, COLUMNS / 120) < 1, 60000, "implant"),
        (np.abs(ROWS - 200) < 5, 55000, "paddle"),
        (FILM_LABEL, 30000, "label"),
        (FILM_LABEL & ~draw_text_mask("XXXX 0000", (300, 150), 0.7, 2), WHITE, "label"),
    ],
    ids=["pacemaker", "pacemaker with lead", "implant", "paddle edge", "blank label", "label with text"],
)
def test_artifact_is_excluded_from_normalization_and_search(artifact, level, warning):
    mammogram, breast = check_image(np.where(artifact, level, CLEAN_IMAGE))
    assert compute_input_error(compute_network_input(mammogram, breast), excluded=artifact) < 0.025
    search_mask = compute_search_mask(mammogram, breast)
    assert search_mask[artifact].mean() < 0.02
    assert search_mask[LESION_MASK].all()
    assert_one_warning(mammogram, warning)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("annotation", "level", "backdrop"),
    [
        (TEXT, WHITE, None),
        (TEXT, 45000, None),
        (TEXT, 0, None),
        (TEXT, WHITE, draw_mask(cv2.rectangle, (30, 225), (260, 262), 255, -1)),
        (draw_text_mask("R", (80, 270), 3, 7), WHITE, None),
        (RULER, WHITE, None),
        (draw_mask(cv2.line, (50, 200), (150, 300), 255, 2), WHITE, None),
    ],
    ids=["white text", "gray text", "black text", "text on black", "side marker", "ruler", "calliper"],
)
def test_annotation_is_neither_searched_nor_displayed(annotation, level, backdrop):
    pixels = CLEAN_IMAGE if backdrop is None else CLEAN_IMAGE * ~backdrop
    mammogram, breast = check_image(np.where(annotation, level, pixels))
    search_mask = compute_search_mask(mammogram, breast)
    assert not search_mask[annotation].any()
    assert search_mask[LESION_MASK].all()
    assert not render_breast_preview(mammogram, breast, 2000)[annotation[breast.box]].any()
    assert compute_input_error(compute_network_input(mammogram, breast), excluded=~search_mask) < 0.025


def test_calcified_artery_and_dense_mass_are_not_removed():
    artery = (np.abs(np.abs(ROWS - 250 - 25 * np.sin(COLUMNS / 30)) - 4) < 1.2) & (COLUMNS < 250)
    mass = make_disc_mask(420, 110, 40, SHAPE)
    findings = 9000 * cv2.GaussianBlur(artery * 1.0, (0, 0), 0.8) + 20000 * cv2.GaussianBlur(mass * 1.0, (0, 0), 5)
    mammogram, breast = check_image(CLEAN_IMAGE + findings * BREAST_MASK)
    assert compute_search_mask(mammogram, breast)[artery | mass].all()
    assert not mammogram.warnings
