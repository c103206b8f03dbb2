"""Reads stay with their images when files, models and ids change."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, make_disc_mask, save_image, write_dicom

from mammoseg.core.errors import MammosegError
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.studies.reviewed import load_reviewed_study, save_grade


def read_stored_files(reads):
    return {path: path.read_bytes() for path in reads.directory.rglob("*.json")}


@pytest.mark.slow
def test_reads_survive_a_move_a_new_model_a_corrected_patient_and_pruning(analyze, tmp_path):
    dataset = make_dicom(make_breast_phantom((100, 50, 15)))
    results = analyze(write_dicom(dataset, tmp_path / "in/a.dcm"))
    reads, mask = ReadStore(results.out), make_disc_mask(100, 50, 5)
    save_grade(results.studies[0], reads, "A", 2, task="bac", blind=True)
    save_mask(reads, results.images[0], "bac", "A", mask)
    stored_files = read_stored_files(reads)

    shutil.rmtree(tmp_path / "in")
    dataset.PatientID = "P2"
    model = make_brightness_model(tmp_path / "other", "bac", level=0.99)
    (study,) = analyze(write_dicom(dataset, tmp_path / "moved/b.dcm"), bac_model=model, prune=True).studies
    row = load_reviewed_study(study, ReadStore(results.out)).to_row()
    assert (study.patient, study.bac.area_mm2) == ("P2", 0)
    assert row["reviewed_bac_area_mm2"] == pytest.approx(mask.sum() * 0.2**2)
    assert (row["reader"], row["reader_grade"], row["reader_blind"], row["reviewed_by"]) == ("A", 2, True, "A")
    assert "reviewed_mass_count" not in row
    assert read_stored_files(reads) == stored_files


@pytest.mark.slow
def test_grades_follow_their_images_when_two_patient_ids_are_swapped(analyze, tmp_path):
    for seed, name in enumerate("ab"):
        save_image(tmp_path / f"{name}.png", make_breast_phantom(seed=seed))
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("image,patient\na.png,P1\nb.png,P2")
    results = analyze(manifest)
    save_grade(results.studies[0], ReadStore(results.out), "A", 3, task="bac")
    manifest.write_text("image,patient\na.png,P2\nb.png,P1")
    reads = ReadStore(results.out)
    grades = {
        study.patient: [grading.grade for grading in reads.get_gradings(study.key, study.records)]
        for study in analyze(manifest).studies
    }
    assert grades == {"P1": [], "P2": [3]}


def test_of_simultaneous_actions_on_one_revision_exactly_one_is_saved(open_tab, results_directory, analysed):
    tabs = [open_tab("Å/b") for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        responses = executor.map(lambda level: tabs[level].try_action(kind="grade", task="bac", level=level), range(4))
        statuses = [response.status_code for response in responses]
    assert sorted(statuses) == [200, 409, 409, 409]

    # A name that gives the same file name is still another reader.
    study, reads = analysed.studies[0], ReadStore(results_directory)
    save_grade(study, reads, "Ä/b", 3, task="bac", blind=True)
    changed = save_grade(study, reads, "Ä/b", 1, task="bac", blind=True)
    assert (changed.blind, changed.blind_grade) == (False, 3)
    gradings = load_reviewed_study(study, reads).gradings
    assert [(each.reader, each.grade) for each in gradings] == [("Ä/b", 1), ("Å/b", statuses.index(200))]
    assert load_reviewed_study(study, reads, "C") is None


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}', '{"format_version": 3}'])
def test_a_damaged_read_is_reported_with_its_path(results_directory, analysed, content):
    reads = ReadStore(results_directory)
    save_grade(analysed.studies[0], reads, "A", 1, task="bac")
    (path,) = read_stored_files(reads)
    path.write_text(content)
    with pytest.raises(MammosegError, match=re.escape(f"{path}: damaged")):
        list(reads.iter_gradings())
