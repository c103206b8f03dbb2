"""The position of the nipple, and a mass's distance from it and depth."""

import math

import numpy as np
import pytest
from phantoms import SHAPE, make_breast_phantom, make_dicom, make_disc_mask, read_csv_rows, save_image

import mammoseg
from mammoseg.images.breast_mask import find_breast
from mammoseg.images.mammogram import Header, Mammogram
from mammoseg.tasks.mass.nipple import find_apex, find_nipple_line

# The half axes of the phantom's ellipse, whose center is on the left edge at row 120.
DEPTH = SHAPE[1] / 1.4
HALF_HEIGHT = SHAPE[0] / 2.3

# The apex of this deeper ellipse is distinct enough for an oblique view.
DEEP_SHAPE = (240, 240)
DEEP_BREAST = make_breast_phantom(shape=DEEP_SHAPE)


def get_skin_point(tilt_degrees, depth=DEPTH):
    """Return the x and y of the point of the phantom's ellipse that is farthest in a direction."""
    forward = depth * math.cos(math.radians(tilt_degrees))
    downward = HALF_HEIGHT * math.sin(math.radians(tilt_degrees))
    norm = math.hypot(forward, downward)
    return depth * forward / norm, 120 + HALF_HEIGHT * downward / norm


def locate(pixels, **header_fields):
    return find_nipple_line(Mammogram(pixels, Header(**header_fields)), find_breast(pixels))


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize(("view", "tilt_degrees"), [("CC", 0), ("MLO", 20)])
def test_nipple_of_a_smooth_breast_is_its_apex(view, tilt_degrees, is_mirrored):
    pixels = DEEP_BREAST
    x, y = get_skin_point(tilt_degrees, DEEP_SHAPE[1] / 1.4)
    if is_mirrored:
        pixels, x = pixels[:, ::-1], DEEP_SHAPE[1] - 1 - x
    assert find_apex(find_breast(pixels), DEEP_SHAPE, view) == pytest.approx((x, y), abs=4)
    assert locate(pixels, view=view).nipple == pytest.approx((x, y), abs=4)


@pytest.mark.parametrize("rot90_count", [1, 2, 3])
def test_nipple_line_follows_a_rotated_image(rot90_count):
    upright = DEEP_BREAST
    expected = locate(upright, view="MLO")
    rotated = np.rot90(upright, -rot90_count)
    breast = find_breast(upright).undo_rotation(rot90_count, upright.shape)
    line = find_nipple_line(Mammogram(rotated, Header(view="MLO")), breast)
    marker = np.rot90(make_disc_mask(expected.nipple[1], expected.nipple[0], 3, DEEP_SHAPE), -rot90_count)
    assert line.nipple == pytest.approx(np.argwhere(marker).mean(axis=0)[::-1], abs=1)
    assert math.dist(line.nipple, line.chest_wall) == pytest.approx(
        math.dist(expected.nipple, expected.chest_wall), 0.01
    )


def test_protruding_nipple_is_preferred_to_the_apex():
    x, y = get_skin_point(-18)
    pixels = make_breast_phantom()
    pixels[make_disc_mask(y, x, 6)] = 1500
    assert locate(pixels, view="CC").nipple == pytest.approx((x + 5, y), abs=5)


def test_unknown_view_is_oblique_only_if_it_shows_an_axilla():
    pixels = DEEP_BREAST.copy()
    assert locate(pixels) == locate(pixels, view="CC")
    pixels[:60, :75] = 1500
    assert locate(pixels) == locate(pixels, view="MLO") != locate(pixels, view="CC")


def make_flat_breast():
    pixels = np.zeros(SHAPE, np.uint16)
    pixels[20:220, :90] = 1500
    return pixels


@pytest.mark.parametrize(
    ("pixels", "header_fields"),
    [
        pytest.param(make_breast_phantom(), {"special_view": True}, id="spot view"),
        pytest.param(make_breast_phantom(), {"partial_view": True}, id="partial view"),
        pytest.param(make_breast_phantom()[:, :110], {"view": "MLO"}, id="cut off"),
        pytest.param(make_flat_breast(), {"view": "CC"}, id="flat"),
        pytest.param(make_breast_phantom(shape=(300, 180)), {"view": "MLO"}, id="evenly curved oblique view"),
    ],
)
def test_doubtful_nipple_gives_no_line(pixels, header_fields):
    assert locate(pixels, **header_fields) is None


def test_location_reaches_the_table_and_the_findings(analyze, tmp_path):
    spots = (120, 105, 7), (90, 64, 7), (120, 20, 7)
    path = make_dicom(make_breast_phantom(*spots), tmp_path / "a.dcm", ViewPosition="CC", PixelSpacing=[0.2, 0.25])
    (record,) = results = analyze(path, task="mass", report=False)
    rows = sorted(read_csv_rows(results.out / "masses.csv"), key=lambda row: -float(row["x"]))
    assert [row["depth"] for row in rows] == ["anterior", "middle", "posterior"]
    expected = [math.hypot((DEPTH - column) * 0.25, (120 - row) * 0.2) for row, column, _ in spots]
    assert [float(row["nipple_distance_mm"]) for row in rows] == pytest.approx(expected, abs=1)

    ((task, result),) = record.task_results
    for mass, finding in zip(result.masses, task.get_findings(result), strict=True):
        distance = finding.measurements[-1]
        assert (distance.name.meaning, distance.value) == ("Distance from nipple", mass.nipple_distance_mm)
        assert finding.category[1].meaning == mass.depth.capitalize()


def test_distance_needs_a_spacing_and_follows_its_correction(analyze, models, tmp_path):
    path = save_image(tmp_path / "a.png", make_breast_phantom((120, 20, 7)))
    (record,) = analyze(path, task="mass", report=False)
    assert (record.masses[0].nipple_distance_mm, record.masses[0].depth) == (None, "posterior")
    (rescaled,) = analyze(path, task="bac", pixel_spacing=0.2, report=False)
    assert rescaled.masses == mammoseg.predict(path, spacing_mm=0.2, model=models["mass_model"]).masses
    assert rescaled.masses[0].nipple_distance_mm == pytest.approx((DEPTH - 20) * 0.2, abs=1)


def test_result_without_a_location_is_serialized_as_in_release_0_4(models):
    dataset = make_dicom(make_breast_phantom((120, 50, 9)), PartialView="YES")
    stored = mammoseg.predict(dataset, model=models["mass_model"]).result.model_dump()
    assert list(stored)[-3:] == ["masses", "pixel_mm", "min_confidence"]
    assert list(stored["masses"][0]) == [
        *("x", "y", "left", "top", "width", "height", "area_px", "diameter_px", "area_mm2", "diameter_mm"),
        *("confidence", "traits"),
    ]
