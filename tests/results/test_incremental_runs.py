"""Repeated runs into one results directory lose no result and no user's work."""

import os
import shutil
import zipfile
from pathlib import Path

import highdicom as hd
import pytest
from exams import truncate_file
from phantoms import (
    make_breast_phantom,
    make_brightness_model,
    make_dicom,
    make_disc_mask,
    read_csv_rows,
    save_image,
)

from mammoseg import MammosegError
from mammoseg.inference.model_card import PostprocessingConfig, read_card

DISC = 80, 40, 12


def read_output_files(out):
    return {path: path.read_bytes() for pattern in ("masks/*", "pictures/*", "dicom/*/*") for path in out.glob(pattern)}


def read_rows_by_filename(out):
    return {Path(row["image"]).name: row for row in read_csv_rows(out / "images.csv")}


@pytest.fixture
def input_directory(tmp_path):
    make_dicom(make_breast_phantom(DISC), tmp_path / "in/left.dcm")
    make_dicom(make_breast_phantom(seed=1), tmp_path / "in/right.dcm", ImageLaterality="R")
    return tmp_path / "in"


@pytest.mark.parametrize("input_name", ["in", "in/left.dcm", "cases.csv"])
@pytest.mark.parametrize("has_mount_point", [True, False])
def test_results_are_retained_while_inputs_are_unmounted(
    quick_analyze, input_directory, tmp_path, input_name, has_mount_point
):
    (tmp_path / "cases.csv").write_text("image\nin/left.dcm\nin/right.dcm")
    out = quick_analyze(input_directory, dicom=True, report=True).out
    files, studies = read_output_files(out), read_csv_rows(out / "studies.csv")
    input_directory.rename(tmp_path / "elsewhere")
    if has_mount_point:
        input_directory.mkdir()
    results = quick_analyze(tmp_path / input_name, report=True)
    assert "unavailable" in results.notes[0]
    assert (read_output_files(out), read_csv_rows(out / "studies.csv")) == (files, studies)
    assert [row["status"] for row in read_rows_by_filename(out).values()] == ["ok", "ok"]
    assert "unavailable" in read_rows_by_filename(out)["left.dcm"]["message"]
    if input_name != "cases.csv":
        with pytest.raises(MammosegError, match="--prune is refused"):
            quick_analyze(tmp_path / input_name, prune=True)


def test_tables_cover_every_run_until_pruned(quick_analyze, input_directory, tmp_path):
    out = quick_analyze(input_directory / "left.dcm", dicom=True).out
    assert len(quick_analyze(tmp_path / "mistyped").errors) == 1
    assert len(quick_analyze(input_directory / "right.dcm", dicom=True)) == 1
    assert list(read_rows_by_filename(out)) == ["left.dcm", "right.dcm"]
    (report_path,) = out.glob("dicom/*/report-*")
    assert "Moderate" in hd.sr.srread(report_path).to_json()

    notes = quick_analyze(input_directory / "right.dcm", prune=True).notes
    assert notes == ("Rows pruned: 1, of which 1 had results.",)
    assert list(read_rows_by_filename(out)) == ["right.dcm"]
    assert not list(out.rglob("left-*"))
    (report_path,) = out.glob("dicom/*/report-*")
    assert "Moderate" not in hd.sr.srread(report_path).to_json()


def test_omitted_manifest_and_options_still_apply(quick_analyze, tmp_path, network_runs):
    image = save_image(tmp_path / "a.png", make_breast_phantom(DISC))
    (tmp_path / "cases.csv").write_text("image,patient,site\na.png,007,Leeds")
    out = quick_analyze(tmp_path / "cases.csv", pixel_spacing=0.2, report=True).out
    rows, files = read_csv_rows(out / "images.csv"), read_output_files(out)
    assert (rows[0]["patient"], rows[0]["site"]) == ("007", "Leeds")
    for options in ({"task": "bac", "report": True}, {"task": "mass"}, {"report": True}):
        quick_analyze(image, **options)
        assert (read_csv_rows(out / "images.csv"), read_output_files(out)) == (rows, files)
    assert len(network_runs) == 1  # the phantom mass and BAC models are one network


def test_blank_manifest_cell_withdraws_its_value(quick_analyze, tmp_path):
    make_dicom(make_breast_phantom(DISC), tmp_path / "a.dcm")
    save_image(tmp_path / "b.png", make_breast_phantom(DISC, seed=1))
    manifest = tmp_path / "cases.csv"
    manifest.write_text("image,patient,view,pixel_spacing_mm,site\na.dcm,WRONG,AT,0.1,X\nb.png,WRONG,CC,0.1,X")
    quick_analyze(manifest)
    manifest.write_text("image,patient,view,pixel_spacing_mm\na.dcm,,,\nb.png,,,")
    results = quick_analyze(manifest)
    columns = "patient", "view", "special_view", "pixel_spacing_mm", "bac_area_mm2", "site"
    rows = [tuple(row[column] for column in columns) for row in read_csv_rows(results.out / "images.csv")]
    assert rows == [("P1", "MLO", "0", "0.2", "17.64", "X"), ("", "", "0", "", "", "X")]
    assert not results.errors


def test_new_spacing_applies_to_the_task_that_was_not_run(quick_analyze, tmp_path):
    image = save_image(tmp_path / "a.png", make_breast_phantom(DISC))
    quick_analyze(image, pixel_spacing=0.2)
    (record,) = quick_analyze(image, task="bac", pixel_spacing=0.15)
    expected_area = pytest.approx(make_disc_mask(*DISC).sum() * 0.15**2)
    assert record.masses[0].area_mm2 == record.bac.burden.area_mm2 == expected_area
    (record,) = quick_analyze(image, pixel_spacing=15)
    assert "impossible" in record.failure
    assert record.header.spacing.mm == pytest.approx(0.15)


def test_damaged_file_retains_its_result_and_damaged_duplicate_is_an_error(quick_analyze, input_directory):
    duplicate = shutil.copy(input_directory / "left.dcm", input_directory / "second.dcm")
    out = quick_analyze(input_directory, dicom=True).out
    files = read_output_files(out)
    truncate_file(duplicate)
    truncate_file(input_directory / "right.dcm")
    assert len(quick_analyze(input_directory, dicom=True).errors) == 2
    assert read_output_files(out) == files
    assert [row["status"] for row in read_rows_by_filename(out).values()] == ["ok", "ok", "error"]
    assert "from an earlier run" in read_rows_by_filename(out)["right.dcm"]["message"]


def test_moved_renamed_zipped_or_touched_image_is_not_decoded_again(
    quick_analyze, input_directory, tmp_path, images_read
):
    out = quick_analyze(input_directory, dicom=True).out
    files = read_output_files(out)
    images_read.clear()
    os.utime(input_directory / "left.dcm")
    quick_analyze(input_directory)

    moved = input_directory.rename(tmp_path / "moved")
    for old_name, new_name in (("left.dcm", "x"), ("right.dcm", "left.dcm"), ("x", "right.dcm")):
        (moved / old_name).rename(moved / new_name)
    quick_analyze(moved)
    mass_counts = {name: row["mass_count"] for name, row in read_rows_by_filename(out).items()}
    assert mass_counts == {"left.dcm": "0", "right.dcm": "1"}

    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for path in moved.iterdir():
            archive.write(path, f"DICOM/{path.name}")
    shutil.rmtree(moved)
    quick_analyze(tmp_path / "export.zip")
    assert read_rows_by_filename(out)["left.dcm"]["image"] == str(tmp_path / "export.zip/DICOM/left.dcm")
    assert (images_read, read_output_files(out), len(read_csv_rows(out / "images.csv"))) == ([], files, 2)


def test_copied_project_counts_each_image_once(quick_analyze, tmp_path, images_read):
    original, copy = tmp_path / "a-original", tmp_path / "b-copy"
    make_dicom(make_breast_phantom(DISC), original / "in/a.dcm")
    save_image(original / "in/b.png", make_breast_phantom(DISC, seed=1))
    quick_analyze(original / "in", out=original / "results")
    shutil.copytree(original, copy, copy_function=shutil.copy)
    images_read.clear()
    rows = read_csv_rows(quick_analyze(copy / "in", out=copy / "results").out / "images.csv")
    assert [(row["image"], row["status"]) for row in rows] == [
        (str(copy / "in" / name), "ok") for name in ("a.dcm", "b.png")
    ]
    assert images_read == []


def test_file_stops_being_a_duplicate_when_the_original_is_deleted(quick_analyze, tmp_path):
    original = make_dicom(make_breast_phantom(DISC), tmp_path / "a.dcm")
    duplicate = shutil.copy(original, tmp_path / "b.dcm")
    assert [record.status for record in quick_analyze([original, duplicate])] == ["ok", "skipped"]
    original.unlink()
    assert [record.status for record in quick_analyze(duplicate)] == ["ok"]


def test_another_patients_image_at_the_same_path_is_added(quick_analyze, tmp_path):
    for patient in "AB":
        pixels = make_breast_phantom(DISC, seed=ord(patient))
        out = quick_analyze(make_dicom(pixels, tmp_path / "disc/IM1", PatientID=patient)).out
    rows = read_csv_rows(out / "studies.csv")
    assert [(row["patient"], row["mass_count"]) for row in rows] == [("A", "1"), ("B", "1")]


def test_new_thresholds_postprocessing_or_version_run_no_network(
    quick_analyze, models, input_directory, tmp_path, network_runs, monkeypatch
):
    assert quick_analyze(input_directory).images[0].bac.burden.grade == "moderate"
    network_runs.clear()
    assert quick_analyze(input_directory, bac_bands=(5, 10)).images[0].bac.burden.grade == "severe"
    strict_model = shutil.copytree(models["mass_model"], tmp_path / "strict")
    read_card(strict_model).model_copy(update={"decision": PostprocessingConfig(min_area_px=1000)}).save(strict_model)
    assert quick_analyze(input_directory, mass_model=strict_model).images[0].masses == ()
    monkeypatch.setattr("mammoseg.analysis.job.__version__", "99")
    assert len(quick_analyze(input_directory).images[0].masses) == 1
    assert network_runs == []


def test_mixed_grade_thresholds_are_reported_until_they_agree(quick_analyze, input_directory):
    quick_analyze(input_directory)
    mixed = quick_analyze(input_directory / "left.dcm", bac_bands=(5, 10))
    assert "different thresholds: (5 10) and (10 25)" in mixed.notes[0]
    assert "thresholds 5 10" in read_csv_rows(mixed.out / "studies.csv")[0]["warnings"]
    uniform = quick_analyze(input_directory, bac_bands=(5, 10))
    assert (uniform.notes, uniform.studies[0].warnings) == ((), ())


def test_edited_mask_and_edited_table_are_retained(quick_analyze, input_directory, tmp_path, caplog):
    first = quick_analyze(input_directory, dicom=True)
    mask_path = save_image(first.out / first.images[0].mass.mask, make_disc_mask(90, 40, 20))
    edited_bytes = mask_path.read_bytes()
    (first.out / "studies.csv").write_text("my own notes")
    second = quick_analyze(input_directory, bac_bands=(5, 10))
    assert second.images[0].masses == first.images[0].masses
    assert "was edited" in read_rows_by_filename(first.out)["left.dcm"]["message"]
    assert [path.read_text() for path in first.out.glob("edited/*")] == ["my own notes"]
    assert "studies.csv was edited" in caplog.text
    quick_analyze(input_directory, mass_model=make_brightness_model(tmp_path / "other", "mass", 0.99))
    quick_analyze(input_directory / "right.dcm", prune=True)
    assert mask_path.read_bytes() == edited_bytes
    assert len(list(first.out.glob("edited/*"))) == 1
