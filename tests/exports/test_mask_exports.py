"""The mask formats: other tools get the right pixels at the right coordinates, with the readers' corrections."""

from xml.etree import ElementTree

import cv2
import nrrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import SHAPE, make_breast_phantom, make_dicom, make_disc_mask, read_csv_rows, run_cli, save_image

from mammoseg import MammosegError
from mammoseg.datasets.check import check_cases
from mammoseg.datasets.manifest import read_manifest
from mammoseg.exports.export import export
from mammoseg.images.io.read import read_mammogram, read_mask
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.studies.reviewed import save_grade

DISC = (100, 40, 12)
DISC_MASK = make_disc_mask(*DISC)


@pytest.fixture
def anisotropic_analysis(analyze, tmp_path):
    """The analysis of one image whose rows are 0.2 mm apart, and whose columns 0.1 mm."""
    path = make_dicom(make_breast_phantom(DISC), tmp_path / "in/a.dcm", PixelSpacing=[0.2, 0.1])
    return analyze(path, report=False)


def decode_cvat_masks(root):
    """Return the union of each label's run-length encoded shapes."""
    masks = {label.findtext("name"): np.zeros(SHAPE, bool) for label in root.iter("label")}
    for shape in root.iter("mask"):
        left, top, width, height = (int(shape.get(name)) for name in ("left", "top", "width", "height"))
        run_lengths = [int(text) for text in shape.get("rle").split(",")]
        pixels = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
        masks[shape.get("label")][top : top + height, left : left + width] |= pixels.reshape(height, width)
    return masks


def test_nrrd_files_have_the_grid_and_spacing_of_the_image(anisotropic_analysis, tmp_path):
    output = export(anisotropic_analysis.out, tmp_path / "nrrd", format="nrrd").out
    (row,) = read_csv_rows(output / "index.csv")
    image, image_header = nrrd.read(str(output / row["nrrd"]))
    mask, mask_header = nrrd.read(str(output / row["bac_mask"]))
    assert np.array_equal(image[:, :, 0].T, read_mammogram(tmp_path / "in/a.dcm").pixels)
    assert np.array_equal(mask[:, :, 0].T, DISC_MASK)
    for header in image_header, mask_header:
        assert np.array_equal(header["space directions"], np.diag([0.1, 0.2, 1]))
    assert np.array_equal(read_mask(output / row["bac_mask"], SHAPE, "bac"), DISC_MASK)

    itk = pytest.importorskip("SimpleITK")
    statistics = itk.LabelShapeStatisticsImageFilter()
    statistics.Execute(itk.ReadImage(output / row["bac_mask"]))
    assert statistics.GetCentroid(1) == pytest.approx((4, 20, 0))
    assert statistics.GetPhysicalSize(1) == pytest.approx(anisotropic_analysis.images[0].bac.burden.area_mm2)


def test_next_export_preserves_an_edited_mask_and_removes_temporary_files(anisotropic_analysis, tmp_path):
    output = export(anisotropic_analysis.out, tmp_path / "nrrd", format="nrrd").out
    mask_path = next(output.glob("nrrd/*-bac.seg.nrrd"))
    mask_path.write_bytes(b"edited")
    temporary_path = output / "nrrd/.0123456789ab.partial.nrrd"
    temporary_path.touch()
    export(anisotropic_analysis.out, output, format="nrrd")
    export(anisotropic_analysis.out, output, format="nrrd", task="mass")
    assert mask_path.read_bytes() == b"edited"
    assert not temporary_path.exists()


def test_nrrd_states_no_spacing_if_the_image_has_none(analyze, tmp_path):
    analysis = analyze(save_image(tmp_path / "a.png", make_breast_phantom(DISC) * 16), report=False)
    output = export(analysis.out, tmp_path / "nrrd", format="nrrd").out
    (row,) = read_csv_rows(output / "index.csv")
    assert row["bac_mask"] == row["pixel_spacing_mm"] == ""
    assert not any("spac" in field for field in nrrd.read_header(str(output / row["nrrd"])))


@pytest.mark.slow
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_cvat_masks_decode_to_the_same_pixels(anisotropic_analysis, tmp_path, seed):
    reader_mask = np.random.default_rng(seed).random(SHAPE) < 0.5
    reader_mask &= make_disc_mask(100, 0, 30) | make_disc_mask(170, 60, 9)
    for task in "mass", "bac":
        save_mask(ReadStore(anisotropic_analysis.out), anisotropic_analysis.images[0], task, "A", reader_mask)
    output = export(anisotropic_analysis.out, tmp_path / "cvat", format="cvat").out
    root = ElementTree.parse(output / "annotations.xml").getroot()
    (image,) = root.iter("image")
    assert cv2.imread(str(output / "images" / image.get("name"))).shape[:2] == SHAPE
    assert (image.get("height"), image.get("width"), root.findtext("version")) == ("240", "180", "1.1")
    assert [np.array_equal(mask, reader_mask) for mask in decode_cvat_masks(root).values()] == [True, True]


@pytest.mark.slow
def test_manifest_has_the_corrections_and_passes_the_check(write_exam, analyze, tmp_path):
    for patient, radius in ("drawn", 15), ("ruled out", 15), ("missed", 0), ("edited", 15), ("ANON", 9), ("ANON", 9):
        write_exam(patient, LMLO=radius)
    analysis = analyze(tmp_path / "in", report=False)
    reads = ReadStore(analysis.out)
    save_mask(reads, analysis.images[0], "bac", "A", DISC_MASK)
    save_grade(analysis.studies[1], reads, "A", 0, task="bac")
    save_grade(analysis.studies[2], reads, "A", 2, task="bac")
    save_grade(analysis.studies[4], reads, "A", 0, task="density")  # category A says nothing about BAC
    save_image(analysis.out / analysis.images[3].bac.mask, make_disc_mask(90, 30, 4))

    output = export(analysis.out, tmp_path / "set", format="manifest").out
    check = check_cases(read_manifest(output / "bac/manifest.csv"), task="bac")
    assert (check.errors, check.warnings) == ([], [])
    assert [(each.case.columns["labelled_by"], round(each.area_mm2 / 0.04)) for each in check.checked_cases] == [
        ("reader's outline", DISC_MASK.sum()),
        ("reader's grade", 0),
        ("edited mask file", make_disc_mask(90, 30, 4).sum()),
        *[("model", make_disc_mask(120, 50, 9).sum())] * 2,
    ]
    assert len({each.case.patient for each in check.checked_cases}) == 5
    assert len(read_csv_rows(output / "mass/manifest.csv")) == 6

    export(analysis.out, output, format="manifest", reviewed_only=True)
    assert [row["patient"] for row in read_csv_rows(output / "bac/manifest.csv")] == ["drawn", "ruled out", "edited"]
    assert len(list(output.glob("*/masks/*"))) == 3


def test_manifest_retains_the_users_spacing_split_and_density(analyze, tmp_path):
    save_image(tmp_path / "a.png", make_breast_phantom(DISC) * 16)
    (tmp_path / "list.csv").write_text("image,patient,spacing,split,has_mass,density\na.png,P,0.15,test,0,D\n")
    output = export(analyze(tmp_path / "list.csv", report=False).out, tmp_path / "set", format="manifest").out
    (checked,) = check_cases(read_manifest(output / "mass/manifest.csv"), task="mass").checked_cases
    assert (checked.case.pixel_spacing_mm, checked.case.split, checked.case.density) == (0.15, "test", 4)


@pytest.mark.parametrize("format", ["nrrd", "cvat", "manifest"])
@pytest.mark.slow
def test_missing_or_changed_input_fails_only_that_image(write_exam, analyze_exams, tmp_path, format):
    write_exam("A", LMLO=5, RMLO=5, LCC=5)
    results = analyze_exams()
    deleted_path, changed_path, intact_path = sorted(tmp_path.glob("in/*"))
    deleted_path.unlink()
    make_dicom(make_breast_phantom(), changed_path)
    result = export(results, tmp_path / "export", format=format)
    assert result.images == 1
    assert [failure.split(": ")[0] for failure in result.failures] == [str(deleted_path), str(changed_path)]

    expected_files = {path: path.read_bytes() for path in result.out.rglob("[!.]*.*")}
    intact_path.unlink()
    with pytest.raises(MammosegError, match="no image could be exported"):
        export(results, result.out, format=format)
    assert {path: path.read_bytes() for path in result.out.rglob("[!.]*.*")} == expected_files


def test_task_without_masks_is_refused(tmp_path):
    with pytest.raises(MammosegError, match="has no masks"):
        export(tmp_path, tmp_path / "export", format="nrrd", task="density")


@pytest.mark.slow
def test_unknown_format_lists_the_formats(tmp_path):
    process = run_cli("export", tmp_path, "--format", "coco", "--out", tmp_path / "export")
    assert process.returncode == 1
    assert "deidentified, nrrd, cvat, manifest" in process.stderr
