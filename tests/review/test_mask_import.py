import nibabel
import nrrd
import numpy as np
import pytest
from phantoms import make_disc_mask, read_csv_rows, save_image
from review.client import PIXEL_AREA_MM2
from typer.testing import CliRunner

from mammoseg.cli import app

MASK = make_disc_mask(100, 40, 6)
MASK_AREA = pytest.approx(MASK.sum() * PIXEL_AREA_MM2)


@pytest.fixture
def run_import(results_directory):
    def run(*arguments):
        return CliRunner().invoke(
            app, ["import", "masks", str(results_directory), *map(str, arguments), "--reader", "A"]
        )

    return run


@pytest.fixture
def read_reviewed(results_directory):
    def read(column="bac_area_mm2"):
        values = [row[f"reviewed_{column}"] for row in read_csv_rows(results_directory / "images.csv")]
        return [float(value) if value else None for value in values]

    return read


@pytest.mark.slow
def test_a_mask_that_was_edited_in_place_is_imported_once(run_import, read_reviewed, results_directory, analysed):
    assert "has been edited" in str(run_import().exception)
    save_image(results_directory / analysed.images[0].bac.mask, MASK)
    assert "1 saved, 0 unchanged" in run_import().output
    assert "0 saved, 1 unchanged" in run_import().output
    assert read_reviewed() == [MASK_AREA, None, None]


@pytest.mark.slow
def test_masks_are_matched_by_name_and_by_table(run_import, read_reviewed, tmp_path):
    (tmp_path / "masks").mkdir()
    volume = MASK.T[..., None].astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([-1, -1, 1, 1])), tmp_path / "masks/a_bac.nii.gz")
    segment_names = {"Segment0_Name": "BAC", "Segment0_LabelValue": "1", "Segment0_Layer": "0"}
    nrrd.write(str(tmp_path / "masks/b.seg.nrrd"), volume, segment_names)
    save_image(tmp_path / "any.png", MASK)
    (tmp_path / "list.csv").write_text("Image;Mask\nc.dcm;any.png\n")
    assert run_import(tmp_path / "masks").exit_code == 0
    assert run_import(tmp_path / "list.csv", "--task", "bac").exit_code == 0
    assert read_reviewed() == [MASK_AREA] * 3
    assert read_reviewed("mass_count") == [None] * 3


@pytest.mark.slow
def test_a_dicom_segmentation_names_its_image_and_its_tasks(run_import, read_reviewed, results_directory, analysed):
    record = analysed.images[0]
    assert "2 saved" in run_import(results_directory / record.dicom.segmentation).output
    assert (read_reviewed()[0], read_reviewed("mass_count")[0]) == (record.bac.burden.area_mm2, 2)


def test_an_imported_mask_decides_the_detections_and_can_be_undone(run_import, open_tab, tmp_path):
    run_import(save_image(tmp_path / "a-mass.png", make_disc_mask(80, 50, 18) | make_disc_mask(120, 90, 5)))
    tab = open_tab()
    cards = [(card["accepted"], card["edit"]) for card in tab.get_cards()]
    assert cards == [(True, "reshaped"), (False, "excluded"), (True, "drawn")]
    assert tab.submit(kind="undo")["read"] is None


def test_each_invalid_mask_is_named_and_the_others_are_imported(run_import, read_reviewed, tmp_path):
    masks = {"a": MASK, "b-bac": ~MASK, "b-mass": MASK[1:], "c-bac": MASK, "unknown": MASK}
    paths = [save_image(tmp_path / f"{name}.png", mask) for name, mask in masks.items()]
    result = run_import(*paths, tmp_path / "missing.png")
    for cause in ("give --task", "invert it", "b-mass.png: ", "no analysed image", "missing.png: cannot be read"):
        assert cause in str(result.exception)
    assert read_reviewed() == [None, None, MASK_AREA]
