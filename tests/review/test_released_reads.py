"""Reads that mammoseg 0.4.0 wrote open whole.

reads-0.4.0.zip has three phantoms, two phantom models and their results directory, with that release's tables. Reader A
drew a sample and graded blind, changing one grade and withdrawing another. On a.dcm, A accepted and rejected a mass and
a segment of calcification, drew a mass, and erased another and undid that. Reader B graded two studies, accepted and
then erased a mass on b.dcm, and imported a mask for c.dcm.
"""

import zipfile
from pathlib import Path

import pydicom
import pytest
from phantoms import read_csv_rows
from review.client import Tab

from mammoseg.analysis.publish import publish_reads
from mammoseg.results.annotations import ReadStore, compute_measurement_basis
from mammoseg.results.store import open_store_readonly

KEYS = ["80fbbd7e79d3", "d5f0e1d00b80", "166b6c0f888e"]  # of a.dcm, b.dcm and c.dcm


@pytest.fixture
def released(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("reads-0.4.0.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path / "out"


def select_reader_fields(rows, columns):
    return [{name: row[name] for name in columns if name.startswith(("reader", "reviewed"))} for row in rows]


def test_the_tables_have_the_released_values_and_no_read_is_rewritten(released):
    stored_files = {path: path.read_bytes() for path in (released / "reads").rglob("*.json")}
    expected = {name: read_csv_rows(released / name) for name in ("studies.csv", "images.csv", "masses.csv")}
    expected["masses.csv"][3]["reader_accepted"] = "0"  # 0.4.0 listed the erased mass as accepted
    publish_reads(released)
    for name, rows in expected.items():
        actual = [row for row in read_csv_rows(released / name) if row.get("source") != "reader"]
        assert select_reader_fields(actual, rows[0]) == select_reader_fields(rows, rows[0]), name
    (drawn,) = (row for row in read_csv_rows(released / "masses.csv") if row["source"] == "reader")
    assert (drawn["x"], drawn["y"], drawn["area_px"], drawn["reviewed_by"]) == ("80", "130", "113", "Reader A")
    assert {path: path.read_bytes() for path in stored_files} == stored_files


def test_grades_the_sample_and_the_measurement_basis_are_unchanged(released):
    reads = ReadStore(released)
    assert {(each.study, each.reader, each.task, each.grade, each.blind_grade) for each in reads.iter_gradings()} == {
        (KEYS[0], "Reader A", "bac", 2, 3),
        (KEYS[0], "Reader B", "bac", 1, None),
        (KEYS[1], "Reader A", "bac", 1, 1),
        (KEYS[2], "Reader B", "bac", 0, None),
    }
    (sample,) = reads.list_samples()
    assert (sample.task, sample.compute_weights(KEYS)) == ("bac", dict.fromkeys(KEYS, 1))
    with open_store_readonly(released) as store:
        assert {compute_measurement_basis(record) for record in store.iter_records()} == {"50f4cbbd2b2d05b142ab"}


@pytest.mark.slow
def test_a_reader_continues_and_undoes_released_edits(released, analyze, open_client):
    models = {f"{task}_model": released.parent / "models" / task for task in ("mass", "bac")}
    analyze(released.parent / "in", **models)  # finds the images at their new path
    tab = Tab(open_client("Reader A", blind=True, sample_size=3), KEYS[0])
    assert [card.get("accepted") for card in tab.get_cards("mass")] == [True, False, None, True]
    assert [card["accepted"] for card in tab.get_cards("bac")] == [True, False]
    tab.decide(3, accepted=False)
    assert tab.get_reviewed("mass_count") == 2

    states = []
    while tab.study["undo"]:
        tab.submit(kind="undo")
        states.append((tab.get_reviewed("mass_count"), (tab.get_grading() or {}).get("number")))
    assert states == [(3, 2), (3, 2), (3, 2), (2, 2), (3, 2), (None, 2), (None, 3), (None, None)]


@pytest.mark.slow
def test_a_released_sample_and_link_follow_a_corrected_patient_id(released, analyze):
    dataset = pydicom.dcmread(released.parent / "in/c.dcm")
    dataset.PatientID = "P3"
    dataset.save_as(released.parent / "in/c.dcm")
    (corrected,) = (study for study in analyze(released.parent / "in").studies if study.patient == "P3")
    assert set(ReadStore(released).list_samples()[0].studies) == {*KEYS[:2], corrected.key}
    assert f'"{KEYS[2]}":"{corrected.key}"' in (released / "report.html").read_text(encoding="utf-8")
