"""Results that releases 0.2.0 and 0.4.0 wrote from phantoms. `{root}` stands for the directory they were written in."""

import json
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pydicom
import pytest
from exams import truncate_file
from peers import wait_until
from phantoms import build_cli_command, make_breast_phantom, make_disc_mask, read_csv_rows, save_image

import mammoseg
from mammoseg.analysis.publish import publish_reads
from mammoseg.inference.model import load_model
from mammoseg.results.birth_date_hash import hash_birth_date, read_hash_key
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository

TABLES = "images.csv", "masses.csv", "studies.csv"
TEXT_COLUMNS = "message", "warnings"
# The patients of 0.4.0's results whose studies were wrong, and must now differ.
CORRECTED_PATIENTS = "cc-only", "empty-view", "rejected"


def extract_release(version, directory):
    with zipfile.ZipFile(Path(__file__).with_name(f"stored-by-{version}.zip")) as archive:
        archive.extractall(directory)
    for pattern in ("*.json", "*.csv", "*.folder"):
        for path in directory.rglob(pattern):
            path.write_bytes(path.read_bytes().replace(b"{root}", bytes(directory)))
    for path in directory.rglob("index.sqlite"):
        with closing(sqlite3.connect(path)) as connection, connection:
            update = "UPDATE records SET image = replace(image, :old, :new), record = replace(record, :old, :new)"
            connection.execute(update, {"old": "{root}", "new": str(directory)})
    return directory


@pytest.fixture
def release_2(tmp_path):
    return extract_release("0.2.0", tmp_path)


@pytest.fixture
def release_4(tmp_path):
    return extract_release("0.4.0", tmp_path)


def read_files(directory, *patterns):
    return {path: path.read_bytes() for pattern in patterns for path in directory.glob(pattern) if path.is_file()}


def get_model_options(root):
    return {f"{task}_model": root / "models" / task for task in ("mass", "bac")}


def read_studies(results_directory):
    with open_store_readonly(results_directory) as store:
        return list(StudyRepository(store).iter_studies())


def is_subset(old_row, new_row):
    return all(new_row[column] == value for column, value in old_row.items() if column not in TEXT_COLUMNS)


def assert_same_values(stored, loaded):
    """Assert that every key of the JSON value `stored` is in `loaded`, at any depth, with an equal value."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_same_values(value, loaded[key])
    elif isinstance(stored, list):
        for stored_item, loaded_item in zip(stored, loaded, strict=True):
            assert_same_values(stored_item, loaded_item)
    else:
        assert loaded == stored


def test_release_4_ids_are_unchanged(release_4):
    model_ids = [load_model(directory).id for directory in get_model_options(release_4).values()]
    assert model_ids == ["bright@6c0cab183c"] * 2
    keys = [[study.patient, study.date, study.key, study.patient_key] for study in read_studies(release_4 / "results")]
    assert keys == json.loads((release_4 / "study-keys.json").read_text())


@pytest.mark.parametrize("has_index", [True, False])
def test_release_4_records_open_unchanged(release_4, has_index):
    out = release_4 / "results"
    if not has_index:
        (out / "records/index.sqlite").unlink()
    files = read_files(out, "**/*")
    with open_store_readonly(out) as store:
        assert len(store) == len(read_csv_rows(out / "images.csv")) - (not has_index)  # notes.txt has no record file
        for path in out.glob("records/*.json"):
            stored = json.loads(path.read_bytes()) | {"format_version": 3}
            assert_same_values(stored, json.loads(store.get_by_name(path.stem).model_dump_json()))
        record = store.get_by_path(str(release_4 / "in/visits/2020/LMLO.dcm"))
        assert store.read_model_card("bac", record.bac.model).caveat == "A stand-in bac model."
    assert record.birth_date_hash == hash_birth_date(read_hash_key(out / "records"), "visits", "1957-04-12")
    assert read_files(out, "**/*") == files


def test_release_4_tables_and_reads_are_reproduced_without_the_images(release_4):
    out = release_4 / "results"
    old_tables = {name: read_csv_rows(out / name) for name in TABLES}
    reads = read_files(out, "reads/**/*.json")
    (release_4 / "in").rename(release_4 / "unmounted")
    publish_reads(out)
    for name, old_rows in old_tables.items():
        new_rows = read_csv_rows(out / name)
        for old_row in old_rows:
            if old_row["patient"] not in ("", *CORRECTED_PATIENTS):
                assert any(is_subset(old_row, new_row) for new_row in new_rows), old_row
    reviewed_row = read_csv_rows(out / "studies.csv")[-1]
    columns = "reader_grade", "bac_area_mm2", "bac_change_mm2", "reviewed_bac_area_mm2", "reviewed_bac_grade"
    assert [reviewed_row[column] for column in columns] == ["2", "17.64", "13.12", "12.68", "moderate"]
    assert read_files(out, "reads/**/*.json") == reads


@pytest.mark.parametrize("has_index", [True, False])
def test_release_4_studies_follow_the_current_rules(release_4, has_index):
    if not has_index:
        (release_4 / "results/records/index.sqlite").unlink()
    studies = {study.patient: study for study in read_studies(release_4 / "results")}
    states = [(studies[patient].complete, studies[patient].to_row().get("bac_grade")) for patient in CORRECTED_PATIENTS]
    assert states == [(True, "severe"), (False, None), (True, "none")]


def test_release_4_is_analysed_again_with_the_same_masks(release_4):
    out = release_4 / "results"
    masks = read_files(out, "masks/*")
    results = mammoseg.analyze(
        release_4 / "in/visits", out, task="bac", workers=0, report=False, **get_model_options(release_4)
    )
    assert [study.bac_change_mm2 for study in results.studies] == [None, 13.12]
    assert read_files(out, "masks/*") == masks


def test_release_2_retains_every_measurement_while_its_inputs_are_unavailable(release_2):
    out = release_2 / "results"
    old_tables = {name: read_csv_rows(out / name) for name in TABLES}
    patterns = "masks/*", "pictures/*", "dicom/*/[so]*"
    files = read_files(out, *patterns)
    (release_2 / "in").rename(release_2 / "unmounted")
    new_image = save_image(release_2 / "new.png", make_breast_phantom())
    mammoseg.analyze(new_image, out, workers=0, **get_model_options(release_2))
    for name, old_rows in old_tables.items():
        new_rows = read_csv_rows(out / name)
        for old_row in old_rows:
            if old_row.get("status", "ok") == "ok":
                assert any(old_row.items() <= new_row.items() for new_row in new_rows), old_row
    assert read_files(out, *patterns).items() >= files.items()
    assert any("duplicate" in row["message"] for row in read_csv_rows(out / "images.csv"))
    # That release recorded no digests, so its tables may have been edited, and are retained.
    assert read_csv_rows(next(out.glob("edited/images-*.csv"))) == old_tables["images.csv"]


def test_release_2_truncated_view_makes_its_study_incomplete(release_2):
    dataset = pydicom.dcmread(release_2 / "in/right.dcm")
    dataset.SOPInstanceUID, dataset.ViewPosition = "1.99", "CC"
    dataset.save_as(release_2 / "in/cut.dcm")  # the file of the stored error record
    truncate_file(release_2 / "in/cut.dcm")
    studies = {study.study: study for study in read_studies(release_2 / "results")}
    assert (studies["1.2.2"].complete, studies["1.2.3"].complete) == (True, False)


@pytest.mark.slow
def test_release_2_rerun_of_one_task_retains_the_other_and_the_manifest_values(release_2):
    out = release_2 / "results"
    results = mammoseg.analyze(release_2 / "in", out, task="mass", workers=0, **get_model_options(release_2))
    records = {record.path.name: record for record in results}
    assert len(read_csv_rows(out / "images.csv")) == len(records) == 8
    assert records["left.dcm"].bac.burden.am == make_disc_mask(80, 40, 12).sum()
    assert records["spaced.png"].header.patient == "007"
    assert records["spaced.png"].bac.burden.am == make_disc_mask(120, 50, 9).sum()
    report_paths = list(out.glob("dicom/*/report-*.dcm"))
    assert len(report_paths) == 2
    for path in report_paths:
        evidence = pydicom.dcmread(path).CurrentRequestedProcedureEvidenceSequence[0].to_json()
        for segmentation_path in path.parent.glob("seg-*"):
            assert segmentation_path.stem.removeprefix("seg-") in evidence


def test_release_2_mask_that_was_edited_before_the_upgrade_is_retained(quick_analyze, release_2):
    path = save_image(next(release_2.glob("results/masks/left-*-mass.png")), make_disc_mask(90, 40, 20))
    edited_bytes = path.read_bytes()
    quick_analyze(release_2 / "in/left.dcm", out=release_2 / "results", prune=True, **get_model_options(release_2))
    assert path.read_bytes() == edited_bytes


@pytest.mark.slow
def test_release_2_is_evaluated_without_being_modified(release_2):
    save_image(release_2 / "truth.png", make_disc_mask(80, 40, 12))
    (release_2 / "truth.csv").write_text("image,mask\nin/left.dcm,truth.png")
    files = read_files(release_2 / "results", "**/*")
    evaluation = mammoseg.evaluate(release_2 / "truth.csv", release_2 / "scores", predictions=release_2 / "results")
    assert evaluation.metrics["dice_pooled"].value == 1
    assert read_files(release_2 / "results", "**/*") == files


@pytest.mark.slow
def test_release_2_node_directory_is_resumed(release_2):
    out = release_2 / "node"
    mass_model, bac_model = get_model_options(release_2).values()
    (old_row,) = read_csv_rows(out / "studies.csv")
    options = "--port", 0, "--workers", 1, "--mass-model", mass_model, "--bac-model", bac_model
    with subprocess.Popen(build_cli_command("serve", "--out", out, *options)) as node:
        try:
            wait_until(lambda: list(out.glob("edited/report-*")) or node.poll() is not None)
        finally:
            node.terminate()
    (new_row,) = read_csv_rows(out / "studies.csv")
    assert new_row.items() >= old_row.items()
    assert (new_row["complete"], len(read_csv_rows(out / "images.csv"))) == ("1", 2)
