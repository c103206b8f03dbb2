"""Decisions, strokes and undo, as they appear on the cards and in the tables."""

import numpy as np
import pydicom
import pytest
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, make_disc_mask, read_csv_rows
from review.client import PIXEL_AREA_MM2, Tab

from mammoseg.analysis.publish import publish_reads
from mammoseg.results.annotations import ReadStore

LARGE, SMALL = make_disc_mask(80, 50, 15), make_disc_mask(160, 50, 8)


def make_ring(row, column, radius):
    angles = np.linspace(0, 2 * np.pi, 40)
    return np.column_stack([column + radius * np.cos(angles), row + radius * np.sin(angles)]).tolist()


@pytest.fixture
def load_mask(results_directory, analysed):
    def load(task="mass"):
        corrections = ReadStore(results_directory).get_corrections(analysed.images[0])
        return next(correction.outline.decode() for correction in corrections if correction.task == task)

    return load


@pytest.fixture
def read_mass_rows(results_directory):
    def read():
        publish_reads(results_directory)
        return [row for row in read_csv_rows(results_directory / "masses.csv") if row["image"].endswith("a.dcm")]

    return read


def test_decisions_strokes_and_undo_are_measured(open_tab):
    tab = open_tab()
    tab.decide(1, accepted=False)
    assert tab.get_reviewed("mass_count") == 1
    tab.decide(1, accepted=True)
    assert tab.get_reviewed("mass_count") == 2

    areas = []
    for points, radius, erase in (
        ([[50, 80]], 25, True),
        ([[10, 120], [39, 120]], 0.5, False),
        ([[170, 10]], 5, False),
    ):
        tab.draw(points, radius, task="bac", erase=erase)
        areas.append(tab.get_reviewed("bac_area_mm2"))
    # The last stroke is outside the breast, so it changes nothing.
    assert areas == pytest.approx(np.multiply([SMALL.sum(), SMALL.sum() + 30, SMALL.sum() + 30], PIXEL_AREA_MM2))
    for expected in (areas[1], areas[0], None):
        tab.submit(kind="undo")
        assert tab.get_reviewed("bac_area_mm2") == expected


def test_another_reader_starts_from_the_models_mask(open_tab):
    open_tab().draw([[50, 80]], 25, task="bac", erase=True)
    other = open_tab("B")
    assert other.study["read"] is None
    other.submit(kind="accept_remaining")
    assert other.get_reviewed("bac_area_mm2") == pytest.approx((LARGE | SMALL).sum() * PIXEL_AREA_MM2)
    assert other.get_reviewed("by") == "B"


@pytest.mark.parametrize("accept_first", [False, True])
def test_an_erased_detection_is_rejected_and_stays_erased(open_tab, load_mask, read_mass_rows, accept_first):
    tab = open_tab()
    if accept_first:
        tab.decide(0, accepted=True)
    tab.draw([[50, 80]], 25, erase=True)
    tab.submit(kind="accept_remaining")
    assert np.array_equal(load_mask(), SMALL)
    assert [row["reader_accepted"] for row in read_mass_rows()] == ["0", "1"]
    tab.decide(0, accepted=True)  # only an explicit decision restores it
    assert np.array_equal(load_mask(), LARGE | SMALL)


def test_rejecting_a_detection_keeps_the_readers_outline_around_it(open_tab, load_mask, read_mass_rows):
    tab = open_tab()
    tab.draw(make_ring(80, 50, 22), 1.5)
    outlined = load_mask()
    assert outlined[make_disc_mask(80, 50, 21)].all()
    assert [card.get("edit") for card in tab.get_cards()] == ["reshaped", None]
    tab.decide(0, accepted=False)
    assert np.array_equal(load_mask(), outlined)
    assert [card.get("edit") for card in tab.get_cards()] == ["excluded", None, "drawn"]
    rejected, _, drawn = read_mass_rows()
    assert (rejected["reader_accepted"], rejected["reviewed_area_px"]) == ("0", "")
    assert (drawn["source"], int(drawn["area_px"])) == ("reader", (outlined & ~SMALL).sum())


def test_a_drawn_mass_has_a_card_a_size_and_a_row(open_tab, load_mask, read_mass_rows):
    tab = open_tab()
    tab.draw([[90, 120]], 10)
    drawn_area = (load_mask() & ~(LARGE | SMALL)).sum() * PIXEL_AREA_MM2
    card = tab.get_cards()[2]
    sizes = {name: value for name, value, _ in card["measurements"]}
    assert (card["label"], sizes["Area"]) == ("Mass 3", pytest.approx(drawn_area))
    assert sizes["Long axis"] == pytest.approx(4, abs=0.4)
    assert "%" not in [unit for _, _, unit in card["measurements"]]
    rows = read_mass_rows()
    assert [(row["mass"], row["source"]) for row in rows] == [("1", "model"), ("2", "model"), ("3", "reader")]
    assert float(rows[2]["area_mm2"]) == float(rows[2]["reviewed_area_mm2"]) == pytest.approx(drawn_area)
    assert (rows[2]["x"], rows[2]["y"], rows[2]["confidence"], rows[2]["reviewed_by"]) == ("90", "120", "", "A")

    tab.draw([[98, 120]], 5)
    assert tab.get_cards()[2]["id"] == card["id"]
    tab.decide(2, accepted=False)
    assert np.array_equal(load_mask(), LARGE | SMALL)


def test_a_reshaped_mass_keeps_the_models_size_beside_the_readers(open_tab, load_mask, read_mass_rows):
    open_tab().draw([[30, 65], [70, 65]], 8, erase=True)
    row = read_mass_rows()[0]
    assert (int(row["area_px"]), row["reader_reshaped"]) == (LARGE.sum(), "1")
    assert int(row["reviewed_area_px"]) == (load_mask() & LARGE).sum() < LARGE.sum()


def test_joined_and_divided_masses_are_each_counted_once(open_tab, load_mask, read_mass_rows):
    tab = open_tab()
    tab.draw([[50, 80], [50, 160]], 2)
    first, second = read_mass_rows()
    assert (int(first["reviewed_area_px"]), second["reviewed_area_px"]) == (load_mask().sum(), "")
    assert second["reader_merged_into"] == "1"
    tab.submit(kind="undo")
    tab.draw([[30, 72], [70, 72]], 2, erase=True)
    rows = read_mass_rows()
    assert [row["source"] for row in rows] == ["model", "model", "reader"]
    assert sum(int(row["reviewed_area_px"]) for row in rows) == load_mask().sum()


def test_a_later_stroke_does_not_fill_an_erased_hole(open_tab, load_mask):
    tab = open_tab()
    tab.draw([[50, 80]], 4, erase=True)
    tab.draw([[90, 120]], 5)
    assert not load_mask()[80, 50]


def test_undo_follows_the_order_of_all_actions_across_reloads(open_tab):
    tab = open_tab()
    states = [tab.study["read"]]
    for action in (
        {"kind": "stroke", "task": "bac", "points": [[50, 80]], "radius": 25, "erase": True},
        {"kind": "grade", "task": "bac", "level": 1},
        {"kind": "accept_remaining"},
        {"kind": "grade", "task": "bac", "level": 2},
    ):
        states.append(tab.submit(**action)["read"])
    for expected in [*reversed(states[:-1]), None]:
        assert open_tab().submit(kind="undo")["read"] == expected


@pytest.mark.slow
def test_each_segment_of_calcification_has_its_own_area(analyze, open_client, tmp_path):
    pixels = make_breast_phantom((40, 20, 8), (70, 20, 4), (200, 20, 5))
    results = analyze(make_dicom(pixels, tmp_path / "a.dcm", PixelSpacing=[0.25, 0.25]))
    tab = Tab(open_client(), results.studies[0].key)
    pixel_counts = [(make_disc_mask(40, 20, 8) | make_disc_mask(70, 20, 4)).sum(), make_disc_mask(200, 20, 5).sum()]
    assert [card["measurements"][0][1] for card in tab.get_cards("bac")] == pytest.approx(np.divide(pixel_counts, 16))
    tab.decide(0, accepted=False, task="bac")
    assert tab.get_reviewed("bac_area_mm2") == pytest.approx(pixel_counts[1] / 16)


@pytest.mark.slow
def test_a_new_model_cannot_bring_back_a_rejected_mass(open_tab, load_mask, analyze, analysed, tmp_path):
    open_tab().decide(0, accepted=False)
    analyze(analysed.out.parent / "in", mass_model=make_brightness_model(tmp_path / "new", "mass", level=0.7))
    tab = open_tab()
    assert [card.get("accepted") for card in tab.get_cards()] == [None, None]
    tab.submit(kind="accept_remaining")
    assert np.array_equal(load_mask(), SMALL)
    assert [card.get("accepted") for card in tab.get_cards()] == [None, True]


@pytest.mark.slow
def test_reviewed_values_stand_beside_the_automatic_ones(open_tab, results_directory, analysed, analyze):
    tab = open_tab("=Dr Å")
    tab.draw([[50, 80]], 25, task="bac", erase=True)
    tab.grade(1)
    open_tab("=Dr Å", study_index=1).decide(0, accepted=False)
    publish_reads(results_directory)
    assert [row["reader_accepted"] for row in read_csv_rows(results_directory / "masses.csv")] == ["", "", "0"]
    area = SMALL.sum() * PIXEL_AREA_MM2
    for name in ("studies.csv", "images.csv"):
        first, second, _ = read_csv_rows(results_directory / name)
        assert float(first["reviewed_bac_area_mm2"]) == pytest.approx(area)
        assert (first["bac_grade"], first["reviewed_bac_grade"], first["reviewed_by"]) == ("severe", "mild", "'=Dr Å")
        assert first["reviewed_mass_count"] == second["reviewed_bac_grade"] == ""
    assert read_csv_rows(results_directory / "studies.csv")[0]["reader_grade"] == "1"

    (path,) = results_directory.glob(f"dicom/*/report-{analysed.studies[0].key}.dcm")
    report = pydicom.dcmread(path)
    keywords = ("TextValue", "NumericValue", "PersonName")
    values = {str(element.value).strip("= ") for element in report.iterall() if element.keyword in keywords}
    assert {"Dr Å", str(round(area, 4)), str(analysed.studies[0].bac.area_mm2)} <= values
    assert report.InstanceNumber == 2

    # New thresholds grade the reader's mask again, and write nothing into reads/.
    read_files = sorted((results_directory / "reads").rglob("*"))
    analyze(analysed.out.parent / "in", bac_bands=(1, 2))
    assert read_csv_rows(results_directory / "studies.csv")[0]["reviewed_bac_grade"] == "severe"
    assert sorted((results_directory / "reads").rglob("*")) == read_files
