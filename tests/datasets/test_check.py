import shutil

import numpy as np
import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, make_labelled_dataset, run_cli, save_image

from mammoseg.datasets.check import check_cases
from mammoseg.datasets.manifest import Case
from mammoseg.images.preprocessing import PreprocessingConfig


@pytest.mark.slow
def test_valid_manifest_is_summarised_and_plotted(tmp_path):
    result = run_cli("check", make_labelled_dataset(tmp_path), "--out", tmp_path / "check")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[1].split()[:5] == ["unsplit", "12", "6", "12", "100%"]
    assert {path.name for path in (tmp_path / "check").glob("*.png")} == {"distributions.png", "contact_sheet.png"}


def test_every_fault_is_listed_at_once(tmp_path):
    images = [save_image(tmp_path / f"{index}.png", make_breast_phantom(seed=index)) for index in range(5)]
    copy = shutil.copy(images[4], tmp_path / "copy.png")
    grey_image = save_image(tmp_path / "grey_image.png", make_breast_phantom((100, 50, 5)))
    errors = check_cases(
        [
            Case(tmp_path / "missing.png"),
            Case(images[0], save_image(tmp_path / "small.png", make_disc_mask(5, 5, 3, (20, 20)))),
            Case(images[1], grey_image),
            Case(images[2], patient="twice", split="train"),
            Case(images[3], patient="twice", split="test"),
            Case(images[4], patient="a", split="train"),
            Case(copy, patient="b", split="val"),
        ]
    ).errors
    reasons = ["No such file", "size", "not a binary mask", "twice is in more than one split", "duplicate images"]
    assert [reason in error for reason, error in zip(reasons, errors, strict=True)] == [True] * 5


def test_patients_are_taken_from_headers_and_merged_by_duplicates(tmp_path):
    paths = [
        make_dicom(make_breast_phantom(seed=seed), tmp_path / f"{n}.dcm", PatientID=p)
        for n, (seed, p) in enumerate([(1, "a"), (2, "a"), (3, "b"), (3, "c")])
    ]
    result = check_cases([Case(path) for path in paths])
    assert [checked.case.patient for checked in result.checked_cases] == ["a", "a", "b", "b"]
    assert "duplicate" in result.warnings[0]


@pytest.mark.parametrize(
    ("mask", "columns", "task", "reason"),
    [
        (~make_disc_mask(100, 50, 20), {}, None, "inverted"),
        (~make_disc_mask(100, 0, 40), {}, "bac", "inverted"),
        (make_disc_mask(120, 90, 100), {}, None, None),  # a mass that fills its crop
        (make_disc_mask(100, 50, 20), {"has_mass": "no"}, None, "has_mass = 0"),
        (make_disc_mask(100, 50, 20), {"has_mass": "0", "bac_label": "present"}, "mass", "has_mass = 0"),
        (make_disc_mask(100, 50, 20), {"has_mass": "0"}, "bac", None),
        (make_disc_mask(100, 50, 20), {"bac_label": "absent"}, "bac", "bac_label = none"),
        (make_disc_mask(100, 50, 20), {"bac_label": "none"}, "mass", None),
        (make_disc_mask(100, 30, 12)[:, ::-1], {}, None, "outside the breast"),  # mirrored
        (np.zeros((240, 180), bool), {"has_mass": "1"}, "mass", "has_mass = 1"),
    ],
)
def test_implausible_mask_is_an_error(tmp_path, mask, columns, task, reason):
    case = Case(
        save_image(tmp_path / "a.png", make_breast_phantom()), save_image(tmp_path / "m.png", mask), columns=columns
    )
    errors = check_cases([case], task=task).errors
    assert [reason in error and "m.png" in error for error in errors] == ([True] if reason else [])


def test_lesion_lost_in_resampling_is_a_warning(tmp_path):
    mask = save_image(tmp_path / "m.png", make_disc_mask(100, 50, 20) | make_disc_mask(160, 40, 1))
    cases = [Case(save_image(tmp_path / "a.png", make_breast_phantom()), mask, patient="a")]
    assert (
        "1 of its 2 lesions vanish" in check_cases(cases, preprocessing=PreprocessingConfig(shape=(32, 32))).warnings[0]
    )
    assert not check_cases(cases, preprocessing=PreprocessingConfig(shape=(256, 256))).warnings


def test_mask_mostly_outside_the_breast_is_a_warning(tmp_path):
    mask = save_image(tmp_path / "m.png", make_disc_mask(120, 150, 25))
    result = check_cases([Case(save_image(tmp_path / "a.png", make_breast_phantom()), mask, patient="a")])
    assert not result.errors
    assert "of the mask lies outside the breast" in result.warnings[0]


def test_ignore_mask_of_another_size_is_an_error(tmp_path):
    ignore_mask = save_image(tmp_path / "ignore.png", make_disc_mask(5, 5, 3, (20, 20)))
    (error,) = check_cases(
        [Case(save_image(tmp_path / "a.png", make_breast_phantom()), ignore_mask=ignore_mask)]
    ).errors
    assert "ignore.png" in error
