import base64
import csv
import io
import json
import plistlib
import shutil
import zlib

import cv2
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import (
    SHAPE,
    corrupt_bytes,
    make_breast_phantom,
    make_dicom,
    make_disc_mask,
    read_csv_rows,
    run_cli,
    save_image,
)
from PIL import Image

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.importers import bacseg, cbis_ddsm, directories, inbreast, supervisely
from mammoseg.datasets.importers.base import run_import
from mammoseg.datasets.manifest import read_manifest
from mammoseg.images.io.read import read_mask

FIRST_MASK, SECOND_MASK = make_disc_mask(80, 40, 20), make_disc_mask(160, 60, 15)
CROP = np.random.default_rng(0).integers(200, 230, (50, 50), np.uint8)
CBIS_HEADER = (
    "patient_id,breast_density,left or right breast,image view,abnormality id,pathology,"
    "image file path,cropped image file path,ROI mask file path"
)


def import_cases(plan, output_path):
    result = run_import(plan, output_path)
    cases = read_manifest(result.manifest_path) if result.manifest_path.exists() else []
    return cases, {entry.name: entry for entry in result.entries}


def resize_mask(mask, shape):
    return cv2.resize(mask.astype(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0


def make_cbis_download(root, layout):
    """Patient 1 has two masses, one with its mask in the crop's series. The rest have one fault each."""
    masses = [
        (1, FIRST_MASK),
        (1, SECOND_MASK),
        (2, resize_mask(FIRST_MASK, (209, 157))),
        (3, resize_mask(FIRST_MASK, (240, 140))),
        (4, FIRST_MASK),
        (5, None),
    ]
    lines = {"train": [CBIS_HEADER], "test": [CBIS_HEADER]}

    def save_series_file(series, name, pixels):
        pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
        if layout == "kaggle":
            save_image(root / "jpeg" / series / f"{name}.jpg", pixels)
        else:
            make_dicom(
                pixels, root / "CBIS-DDSM" / f"1.000000-images-{series[6:]}" / f"{name}.dcm", SeriesInstanceUID=series
            )

    for index, (patient, mask) in enumerate(masses):
        image, crops, masks = f"1.2.3.{patient}", f"1.2.3.1{index}", f"1.2.3.{2 if index == 1 else 1}{index}"
        if patient != 4:
            save_series_file(image, "1-1", (make_breast_phantom(seed=patient) // 16).astype(np.uint8))
        save_series_file(masks, "1-2", CROP)
        if mask is not None:
            save_series_file(crops, "1-1", mask)
        name = f"Mass_P_0000{patient}_LEFT_CC"
        lines["test" if patient == 2 else "train"].append(
            f"P_0000{patient},{patient % 4 + 1},LEFT,CC,{index},BENIGN,{name}/9/{image}/000000.dcm,"
            f'{name}_1/9/{crops}/000000.dcm,"{name}_1/9/{masks}/000001.dcm\n"'
        )
    for split, text in lines.items():
        (root / f"mass_case_description_{split}_set.csv").write_text("\n".join(text))
    return root


@pytest.mark.parametrize("layout", ["kaggle", "archive"])
def test_cbis_ddsm_merges_repairs_and_excludes_cases(tmp_path, layout):
    source = make_cbis_download(tmp_path / "source", layout)
    before = {path: path.read_bytes() for path in source.rglob("*") if path.is_file()}
    (two_masses, rescaled), entries = import_cases(cbis_ddsm.plan_import(source), tmp_path / "out")
    assert [(c.patient, c.split, c.density, c.laterality) for c in (two_masses, rescaled)] == [
        ("P_00001", "train", 2, "L"),
        ("P_00002", "test", 3, "L"),
    ]
    assert np.array_equal(read_mask(two_masses.mask), FIRST_MASK | SECOND_MASK)
    assert (read_mask(rescaled.mask, SHAPE) ^ FIRST_MASK).sum() < 0.06 * FIRST_MASK.sum()
    notes = ["crop's series", "rescaled", "aspect ratio", "image is not in the download", "no usable mask"]
    for patient, note in enumerate(notes, 1):
        assert note in entries[f"Mass_P_0000{patient}_LEFT_CC"].note
    assert before == {path: path.read_bytes() for path in source.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_cbis_ddsm_imports_the_real_tables(real_data, tmp_path):
    source, expected = tmp_path / "source", {}
    image, crop = (cv2.imencode(".jpg", pixels)[1].tobytes() for pixels in (CROP[:48, :32], CROP[:9, :9]))
    for path in (real_data / "formats/cbis-ddsm").glob("mass_*.csv"):
        for index, row in enumerate(csv.DictReader(io.StringIO(path.read_text()))):
            series = [
                source / row[f"{kind} file path"].split("/")[2] for kind in ("image", "cropped image", "ROI mask")
            ]
            mask = make_disc_mask(6 + 5 * int(row["abnormality id"]), 16, 4, (48, 32))
            union = expected.get(series[0], (False,))[0] | mask
            expected[series[0]] = union, int(row["breast_density"])
            for directory in series:
                directory.mkdir(parents=True, exist_ok=True)
            (series[0] / "1-1.jpg").write_bytes(image)
            (series[1 + index % 2] / f"{1 + index % 2}-2.jpg").write_bytes(crop)
            save_image(
                series[2 - index % 2] / f"{2 - index % 2}-2.jpg", resize_mask(mask, (96, 64)) if index % 7 else mask
            )
        shutil.copy(path, source)
    cases, _ = import_cases(cbis_ddsm.plan_import(source), tmp_path / "out")
    assert [sum(case.split == split for case in cases) for split in ("train", "test")] == [1231, 361]
    for case in cases:
        mask, density = expected[case.image.parent]
        assert case.density == density
        assert np.array_equal(read_mask(case.mask), mask)


def encode_annotation(*regions):
    rois = [{"Name": name, "Point_px": [f"({x}, {y})" for x, y in points]} for name, points in regions]
    return plistlib.dumps({"Images": [{"ROIs": rois}]})


@pytest.fixture
def inbreast_download(tmp_path):
    source = tmp_path / "INbreast Release 1.0"
    for name in ("1_ab12_MG_R_ML", "2_ab12_MG_L_CC", "3_cd34_MG_L_FB"):
        make_dicom(make_breast_phantom(), source / f"AllDICOMs/{name}_ANON.dcm", PixelSpacing=None)
    (source / "AllXML").mkdir()
    square = [(-5, 9.5), (29.5, 9.5), (29.5, 49.5), (-5, 49.5)]
    other_regions = ("Calcification", [(90, 90)]), ("Spiculated Region", [(60, 60), (90, 60), (90, 90)])
    (source / "AllXML/1.xml").write_bytes(encode_annotation(("Mass", square), *other_regions))
    (source / "INbreast.csv").write_text("File Name;ACR;Bi-Rads\n1;2;4a\n2; ;1\n3;4;5\n4;1;1\n")
    return source


def test_inbreast_rasterizes_only_masses(inbreast_download, tmp_path):
    (mass, normal, unknown), entries = import_cases(inbreast.plan_import(inbreast_download), tmp_path / "set.csv")
    assert (mass.patient, mass.view, mass.density, mass.pixel_spacing_mm) == ("ab12", "MLO", 2, 0.07)
    assert read_mask(mass.mask).sum() == read_mask(mass.mask)[10:50, :30].sum() == 40 * 30
    assert (normal.density, read_mask(normal.mask).any()) == (None, False)
    assert (unknown.view, unknown.mask) == ("FB", None)
    assert entries["4"].outcome == "left out"


@pytest.mark.slow
def test_real_inbreast_contour_has_its_recorded_area(real_data, tmp_path):
    shutil.copytree(real_data / "formats/inbreast", tmp_path / "source", copy_function=shutil.copyfile)
    (tmp_path / "source").chmod(0o755)
    make_dicom(np.zeros((4084, 3328), np.uint16), tmp_path / "source/20587928_ab12_MG_R_CC_ANON.dcm")
    (case,), entries = import_cases(inbreast.plan_import(tmp_path / "source"), tmp_path / "out")
    assert read_mask(case.mask).sum() * 0.007**2 == pytest.approx(18.78359, rel=0.01)
    assert len(entries) == 410


@pytest.fixture
def supervisely_export(tmp_path):
    source = tmp_path / "export"
    save_image(source / "train/img/a.png", make_breast_phantom())
    patch = Image.fromarray(np.eye(8, dtype=np.uint8)).convert("P")
    patch.putpalette([0, 0, 0, 255, 255, 255])
    patch.save(png := io.BytesIO(), "PNG", transparency=0)
    ring = {
        "exterior": [[10, 10], [49, 10], [49, 49], [10, 49]],
        "interior": [[[20, 20], [29, 20], [29, 29], [20, 29]]],
    }
    bitmap = {"data": base64.b64encode(zlib.compress(png.getvalue())).decode(), "origin": [100, 200]}
    objects = [
        {"classTitle": "BAC", "geometryType": "polygon", "points": ring},
        {"classTitle": "clip", "geometryType": "bitmap", "bitmap": bitmap},
    ]
    (source / "train/ann").mkdir()
    (source / "train/ann/a.png.json").write_text(
        json.dumps({"size": {"height": 240, "width": 180}, "objects": objects})
    )
    (source / "meta.json").write_text(json.dumps({"classes": [{"title": "BAC"}, {"title": "clip"}]}))
    return source


def test_supervisely_rasterizes_selected_classes(supervisely_export, tmp_path):
    (case,), _ = import_cases(supervisely.plan_import(supervisely_export), tmp_path / "all")
    assert (read_mask(case.mask).sum(), case.split) == (1600 - 100 + 8, "train")
    assert np.array_equal(read_mask(case.mask)[200:208, 100:108], np.eye(8))
    (case,), _ = import_cases(supervisely.plan_import(supervisely_export, ["bac"]), tmp_path / "one")
    assert read_mask(case.mask).sum() == 1500
    with pytest.raises(MammosegError, match="there are BAC, clip"):
        supervisely.plan_import(supervisely_export, ["mass"])


@pytest.mark.parametrize(
    ("importer", "source_fixture", "annotation"),
    [(inbreast, "inbreast_download", "AllXML/1.xml"), (supervisely, "supervisely_export", "train/ann/a.png.json")],
)
def test_corrupt_annotation_excludes_only_its_case(request, tmp_path, importer, source_fixture, annotation):
    source = request.getfixturevalue(source_fixture)
    plan, path = importer.plan_import(source), source / annotation
    content, error_messages = path.read_bytes(), []

    @given(st.integers(0, 2**16))
    def import_corrupt_annotation(seed):
        path.write_bytes(corrupt_bytes(content, np.random.default_rng(seed)))
        (entry,) = run_import(plan[:1], tmp_path / "out").entries
        if entry.outcome == "left out":
            error_messages.append(entry.note)

    import_corrupt_annotation()
    assert error_messages
    assert all(path.name in message for message in error_messages)


def test_directory_import_reads_nifti_masks(tmp_path):
    save_image(tmp_path / "in/imagesTr/a_0000.png", make_breast_phantom())
    (tmp_path / "in/labelsTr").mkdir()
    volume = nibabel.Nifti1Image(FIRST_MASK.T[..., None].astype(np.uint8), None)
    nibabel.save(volume, tmp_path / "in/labelsTr/a.nii.gz")
    (case,), _ = import_cases(directories.plan_import(tmp_path / "in"), tmp_path / "out")
    assert np.array_equal(read_mask(case.mask), FIRST_MASK)


def test_bacseg_reads_color_masks(tmp_path):
    save_image(tmp_path / "in/BAC-Dataset-Data/1.png", make_breast_phantom())
    save_image(tmp_path / "in/BAC-Dataset-GT/1.png", FIRST_MASK[..., None] * np.array([0, 0, 200], np.uint8))
    (case,), _ = import_cases(bacseg.plan_import(tmp_path / "in"), tmp_path / "out")
    assert np.array_equal(read_mask(case.mask), FIRST_MASK)


def test_directory_import_pairs_by_name_and_parent_directory(tmp_path):
    for name, pixels in {
        "train/images/1.png": make_breast_phantom(),
        "train/masks/1_mask.PNG": FIRST_MASK,
        "test/images/1.png": make_breast_phantom(),
        "test/masks/1_mask.PNG": SECOND_MASK,
        "test/images/2.png": make_breast_phantom(),
        "test/masks/3.png": FIRST_MASK,
    }.items():
        save_image(tmp_path / "in" / name, pixels)
    cases, entries = import_cases(directories.plan_import(tmp_path / "in"), tmp_path / "out")
    assert {case.split: read_mask(case.mask).sum() for case in cases} == {
        "train": FIRST_MASK.sum(),
        "test": SECOND_MASK.sum(),
    }
    assert entries["test/images/2.png"].outcome == entries["test/masks/3.png"].outcome == "left out"


@pytest.mark.slow
def test_import_command_logs_every_case_and_overwrites_nothing(tmp_path):
    source = make_cbis_download(tmp_path / "source", "kaggle")
    assert (
        "0 imported, 2 repaired, 3 left out" in run_cli("import", "cbis-ddsm", source, "--out", tmp_path / "a").stdout
    )
    assert len(read_csv_rows(tmp_path / "a/import.csv")) == 5
    (tmp_path / "existing.csv").write_text("existing")
    assert run_cli("import", "cbis-ddsm", source, "--out", tmp_path / "existing.csv").returncode == 1
    assert (tmp_path / "existing.csv").read_text() == "existing"
