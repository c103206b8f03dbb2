import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from phantoms import (
    make_breast_phantom,
    make_brightness_model,
    make_dicom,
    make_disc_mask,
    read_csv_rows,
    run_cli,
    save_image,
)
from typer.testing import CliRunner

from mammoseg import MammosegError
from mammoseg.cli import app
from mammoseg.core.output_directory import open_output_directory
from mammoseg.tasks.registry import TASKS

DISCS = (80, 40, 12), (160, 60, 20)


@pytest.fixture
def model_options(models, density_model):
    return "--mass-model", models["mass_model"], "--bac-model", models["bac_model"], "--density-model", density_model


def test_masks_and_measurements_match_the_phantom(analyze, tmp_path):
    out = analyze(make_dicom(make_breast_phantom(*DISCS), tmp_path / "a.dcm")).out
    (row,) = read_csv_rows(out / "images.csv")
    expected_mask = make_disc_mask(*DISCS[0]) | make_disc_mask(*DISCS[1])
    for column in ("mass_mask", "bac_mask"):
        assert np.array_equal(cv2.imread(str(out / row[column]), cv2.IMREAD_UNCHANGED), expected_mask * 255)
    columns = "status", "mass_count", "study_date", "bac_grade"
    assert [row[column] for column in columns] == ["ok", "2", "2024-01-31", "severe"]
    assert float(row["bac_area_mm2"]) == pytest.approx(expected_mask.sum() * 0.04)
    masses = sorted(read_csv_rows(out / "masses.csv"), key=lambda mass: float(mass["y"]))
    for mass, (y, x, radius) in zip(masses, DISCS, strict=True):
        assert (float(mass["x"]), float(mass["y"]), int(mass["area_px"])) == (x, y, make_disc_mask(y, x, radius).sum())
        assert float(mass["diameter_mm"]) == pytest.approx((2 * radius + 1) * 0.2, abs=0.01)


def test_image_without_spacing_has_no_measurement_in_millimetres(quick_analyze, tmp_path):
    out = quick_analyze(save_image(tmp_path / "a.png", make_breast_phantom(*DISCS))).out
    (row,) = read_csv_rows(out / "images.csv")
    mass, _ = read_csv_rows(out / "masses.csv")
    assert row["status"] == "ok"
    assert "--pixel-spacing" in row["message"]
    assert {row[name] for name in row if name.startswith("bac_")} == {mass["area_mm2"], mass["diameter_mm"]} == {""}


@pytest.mark.slow
def test_command_handles_a_mixed_hospital_export(model_options, tmp_path):
    source, out = tmp_path / "export", tmp_path / "export/results"
    first = make_dicom(make_breast_phantom(DISCS[0]), source / "a/IM1", SOPInstanceUID="1.1")
    make_dicom(make_breast_phantom(*DISCS), source / "b/IM1", SOPInstanceUID="1.1", PatientID="=1+1")
    shutil.copy(first, source / "b/copy.dcm")
    (source / "b/cut.dcm").write_bytes(first.read_bytes()[:5000])
    (source / "notes.txt").write_text("notes")
    make_dicom(make_breast_phantom(), source / "ct.dcm", Modality="CT")
    save_image(source / "blank.png", 0 * make_breast_phantom())
    for _ in range(2):  # the second run must not read the first one's results
        result = run_cli("analyze", source, tmp_path / "gone.dcm", "--out", out, *model_options)
        rows = {os.path.relpath(row["image"], source): row for row in read_csv_rows(out / "images.csv")}
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        assert "Unattributed files: 2." in result.stdout
        assert {name: row["status"] for name, row in rows.items()} == {
            **dict.fromkeys(["a/IM1", "b/IM1"], "ok"),
            **dict.fromkeys(["b/copy.dcm", "notes.txt", "ct.dcm"], "skipped"),
            **dict.fromkeys(["b/cut.dcm", "blank.png", "../gone.dcm"], "error"),
        }
    assert (rows["a/IM1"]["mass_count"], rows["b/IM1"]["mass_count"]) == ("1", "2")
    assert rows["a/IM1"]["mass_mask"] != rows["b/IM1"]["mass_mask"]
    assert "other pixels" in rows["b/IM1"]["warnings"]
    assert "duplicate" in rows["b/copy.dcm"]["message"]
    assert "cut.dcm" in rows["b/cut.dcm"]["message"]
    assert rows["b/IM1"]["patient"] == "'=1+1"
    output_bytes = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file()) + result.stderr.encode()
    assert b"SECRET" not in output_bytes
    assert b"19570412" not in output_bytes


@pytest.mark.slow
def test_unusual_file_names_and_special_files_are_handled(analyze, tmp_path):
    content = save_image(tmp_path / "a.png", make_breast_phantom()).read_bytes()
    directory = tmp_path / "in"
    directory.mkdir()
    for name in (os.fsdecode(b"caf\xe9.png"), "乳房 #1?.PNG", "two\nlines.png", "x" * 250 + ".png"):
        (directory / name).write_bytes(content)
    (directory / "loop").symlink_to(directory)
    (directory / "itself").symlink_to(directory / "itself")
    os.mkfifo(directory / "pipe")
    rows = read_csv_rows(analyze([directory, directory / "itself"], workers=1).out / "images.csv")
    assert sorted(row["status"] for row in rows) == ["error", "ok", "ok", "ok", "ok", "skipped"]


def test_manifest_overrides_the_header(quick_analyze, tmp_path):
    make_dicom(make_breast_phantom(), tmp_path / "a.dcm")
    (tmp_path / "m.csv").write_text("image,patient,view,pixel_spacing_mm\na.dcm,007,cc,0.1")
    header = quick_analyze(tmp_path / "m.csv", pixel_spacing=0.05).images[0].header
    assert (header.patient, header.view, header.laterality, header.spacing.mm) == ("007", "CC", "L", 0.1)


def test_user_files_are_not_overwritten_and_results_are_not_read(quick_analyze, tmp_path):
    image = save_image(tmp_path / "data/masks/a.png", make_breast_phantom())
    with pytest.raises(MammosegError, match="already has masks"):
        quick_analyze(image, out=tmp_path / "data")
    for _ in range(2):
        assert len(quick_analyze(image.parent, out=image.parent)) == 1
    with pytest.raises(MammosegError, match="never read as input"):
        quick_analyze(image.parent / "masks")


@pytest.mark.parametrize("input_name", ["node", "node/incoming", "node/incoming/study/a.dcm"])
def test_received_images_of_a_node_are_input(quick_analyze, tmp_path, input_name):
    with open_output_directory(tmp_path / "node", "serve", ["incoming", "masks"]):
        image = make_dicom(make_breast_phantom(), tmp_path / "node/incoming/study/a.dcm")
        save_image(tmp_path / "node/masks/a.png", make_disc_mask(*DISCS[0]))
        shutil.copy(image, tmp_path / "node/incoming/.0123456789ab.partial")  # still being received
        assert [record.path for record in quick_analyze(tmp_path / input_name)] == [image]


def test_previews_are_written_only_with_the_report(quick_analyze, tmp_path):
    image = save_image(tmp_path / "a.png", make_breast_phantom())
    out = quick_analyze(image, report=False).out
    assert not [*out.rglob("*.jpg"), *out.glob("*.html")]
    assert (quick_analyze(image, report=True).out / "report.html").exists()
    assert len(list(out.rglob("*.jpg"))) == 2


def test_only_changed_images_are_analysed_again(quick_analyze, tmp_path, images_read):
    images = [save_image(tmp_path / f"in/{index}.pgm", make_breast_phantom(DISCS[0], seed=index)) for index in range(3)]

    def run_again(**options):
        images_read.clear()
        results = quick_analyze(tmp_path / "in", **options)
        return "".join(images_read), [len(record.masses) for record in results]

    assert run_again() == ("012", [1, 1, 1])
    assert run_again() == ("", [1, 1, 1])
    status = images[1].stat()
    save_image(images[1], make_breast_phantom(*DISCS))
    os.utime(images[1], ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and date, as after `cp -p`
    next((tmp_path / "out/masks").glob("2-*")).unlink()
    assert run_again() == ("12", [1, 2, 1])
    assert run_again(pixel_spacing=0.1)[0] == "012"
    other_model = make_brightness_model(tmp_path / "other", "mass", 0.99)
    assert run_again(pixel_spacing=0.1, mass_model=other_model) == ("012", [0, 0, 0])


@pytest.mark.slow
def test_killed_run_resumes_to_the_tables_of_a_clean_run(analyze, model_options, images_read, tmp_path):
    for index in range(4):
        save_image(tmp_path / f"in/{index}.png", make_breast_phantom(DISCS[index % 2], seed=index))
    kill_at_third_image = """
import os
from mammoseg import cli
from mammoseg.images import loading
read_mammogram = loading.read_mammogram
loading.read_mammogram = lambda path: os.kill(os.getpid(), 9) if path.stem == "2" else read_mammogram(path)
cli.main()
"""
    out = tmp_path / "killed"
    arguments = map(str, ["analyze", tmp_path / "in", "--out", out, "--workers", 0, *model_options])
    assert subprocess.run([sys.executable, "-c", kill_at_third_image, *arguments]).returncode == -9
    assert not (out / "images.csv").exists()
    analyze(tmp_path / "in", out=out)
    assert images_read == ["2", "3"]
    clean_out = analyze(tmp_path / "in").out
    for name in ("images.csv", "masses.csv", "studies.csv"):
        assert (out / name).read_text() == (clean_out / name).read_text()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"task": "lungs"}, "mass, bac, density"),
        ({"pixel_spacing": 0}, "pixel_spacing"),
        ({"bac_bands": (5, 2)}, "thresholds"),
        ({"workers": -1}, "workers"),
    ],
)
def test_invalid_settings_are_refused_before_any_work(analyze, tmp_path, options, expected_message):
    with pytest.raises(MammosegError, match=expected_message):
        analyze(save_image(tmp_path / "a.png", make_breast_phantom()), **options)
    assert not (tmp_path / "out").exists()


def test_model_of_another_task_is_refused(analyze, models, tmp_path):
    with pytest.raises(MammosegError, match="is a bac model"):
        analyze(tmp_path, mass_model=models["bac_model"])


@pytest.mark.parametrize("task_name", TASKS)
def test_every_registered_task_can_run_alone(quick_analyze, write_view, task_name):
    assert task_name in CliRunner().invoke(app, ["analyze", "--help"]).stdout.split("--task")[1].split()[0]
    results = quick_analyze(write_view("LMLO", 10), task=task_name, dicom=True, report=True)
    assert list(results.images[0].results) == [task_name]
    assert results.studies[0].complete
    assert len(list(results.out.glob("dicom/*/report-*"))) == 1


@pytest.mark.slow
def test_analysis_does_not_import_pytorch(tmp_path):
    code = "import sys, mammoseg; mammoseg.analyze(*sys.argv[1:], workers=0, dicom=True); print(*sys.modules)"
    arguments = make_dicom(make_breast_phantom(), tmp_path / "a.dcm"), tmp_path / "out"
    modules = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    assert "onnxruntime" in modules
    assert "torch" not in modules


@pytest.mark.slow
def test_command_prints_why_files_were_skipped(tmp_path):
    (tmp_path / "notes.txt").write_text("no image")
    result = run_cli("analyze", tmp_path / "notes.txt", "--out", tmp_path / "out")
    assert "1 skipped: not a DICOM" in result.stdout
    assert (result.returncode, result.stderr) == (1, "error: no mammogram was analysed\n")
