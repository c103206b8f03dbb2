"""After any correction, the archive's newest report is right, and wrong objects are rejected."""

import copy

import highdicom as hd
import pytest
from peers import list_dciodvfy_errors, make_study_image, requires_dciodvfy, wait_until
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, read_csv_rows
from pydicom import uid

from mammoseg.images.io.dicom.rejection import read_rejection_note
from mammoseg.outputs.dicom.common import REPORT, InstanceReference
from mammoseg.outputs.dicom.rejection_note import PATIENT_SAFETY_REASON, build_rejection_note
from mammoseg.outputs.dicom.source_header import COPIED_KEYWORDS

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.slow]


def copy_with(dataset, **changes):
    result = copy.deepcopy(dataset)
    result.update(changes)
    return result


def select_modality(datasets, modality):
    return [dataset for dataset in datasets if dataset.Modality == modality]


def get_uids(datasets):
    return {dataset.SOPInstanceUID for dataset in datasets}


def get_rejected_uids(datasets):
    return {each for note in select_modality(datasets, "KO") for each in read_rejection_note(note).sop_instance_uids}


def make_clear_view():
    return make_dicom(make_breast_phantom(), StudyInstanceUID="1.2.1", ImageLaterality="R")


def test_a_misfiled_view_is_withdrawn_and_the_newest_report_is_right(node):
    node.start()
    first = node.process(make_clear_view())
    second = node.process(misfiled := make_study_image(1, seed=1, AccessionNumber="A1"))
    third = node.process(copy_with(misfiled, PatientID="P2", StudyInstanceUID="1.2.2"))

    reports = [report for report in select_modality(node.archived, "SR") if report.PatientID == "P1"]
    assert [report.InstanceNumber for report in reports] == [1, 2, 3]
    assert ["bac-severe" in report.to_json() for report in reports] == [False, True, False]
    assert len(get_uids(node.archived)) == len(node.archived)
    assert get_rejected_uids(first + second) == set()
    assert get_rejected_uids(third) == get_uids(second)
    (note,) = select_modality(third, "KO")
    assert (note.PatientID, note.StudyInstanceUID) == ("P1", "1.2.1")
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert len(hd.ko.KeyObjectSelectionDocument.from_dataset(note).content.get_references()) == 3
    assert node.get_status().destinations["ARCHIVE"].counts["rejected in the archive"] == 3
    assert not node.get_status().needs_attention

    node.start()
    assert node.process() == []


def test_the_last_version_of_an_instance_counts_and_no_uid_is_used_twice(node, caplog):
    node.start()
    original = make_study_image(1, PatientID="WRONG")
    corrections = [
        ({}, ("WRONG", "1.2.1", "L MLO")),
        ({"PatientID": "RIGHT", "StudyInstanceUID": "1.2.2"}, ("RIGHT", "1.2.2", "L MLO")),
        ({"ImageLaterality": "R"}, ("WRONG", "1.2.1", "R MLO")),
        ({"ImageLaterality": "R", "ViewPosition": "CC"}, ("WRONG", "1.2.1", "R CC")),
        ({"ImageLaterality": "R", "ViewPosition": "CC", "PatientName": "SECRET^WED"}, ("WRONG", "1.2.1", "R CC")),
        ({}, ("WRONG", "1.2.1", "L MLO")),  # The corrections are undone, with the same bytes as at first.
        ({"PatientID": "RIGHT", "StudyInstanceUID": "1.2.2"}, ("RIGHT", "1.2.2", "L MLO")),
    ]
    for changes, expected_row in corrections:
        version = copy_with(original, **changes)
        results = [dataset for dataset in node.process(version) if dataset.Modality != "KO"]
        rows = read_csv_rows(node.directory / "studies.csv")
        assert [(row["patient"], row["study"], row["views"]) for row in rows] == [expected_row]
        assert [(each.PatientID, each.PatientName) for each in results] == [
            (version.PatientID, version.PatientName)
        ] * 3
        # Exactly the newest three objects stand in the archive, and the report refers to that Segmentation.
        standing_uids = (
            get_uids(node.archived) - get_uids(select_modality(node.archived, "KO")) - get_rejected_uids(node.archived)
        )
        assert standing_uids == get_uids(results)
        assert select_modality(results, "SEG")[0].SOPInstanceUID in select_modality(results, "SR")[0].to_json()
    assert len(get_uids(node.archived)) == len(node.archived)
    assert "is withdrawn" in caplog.text
    assert "SECRET" not in caplog.text


@requires_dciodvfy
def test_results_of_an_image_that_the_archive_rejects_are_withdrawn(node):
    node.start()
    node.process(make_clear_view())
    results = node.process(image := make_study_image(1, seed=1))
    note = build_rejection_note(image, [InstanceReference.from_dataset(image)], PATIENT_SAFETY_REASON, "Wrong patient")
    note.Manufacturer = "PACS"
    note.file_meta = image.file_meta
    update = node.process(note)
    assert get_rejected_uids(update) == get_uids(results)
    assert "bac-none" in select_modality(update, "SR")[0].to_json()
    (note_path,) = node.directory.glob("dicom/*/rejection-*")
    assert list_dciodvfy_errors(note_path) == []
    assert all(select_modality(update, "KO")[0].get(keyword) == results[0].get(keyword) for keyword in COPIED_KEYWORDS)


@pytest.mark.parametrize("resolution", ["the archive accepts notes", "the user deletes the note"])
def test_withdrawn_objects_are_listed_until_the_archive_stores_the_note(resolution, node):
    node.restart_archive(classes=[uid.SegmentationStorage, uid.SecondaryCaptureImageStorage, REPORT.sop_class_uid])
    node.start()
    (segmentation,) = select_modality(node.process(image := make_study_image(1)), "SEG")
    node.process(copy_with(image, PatientID="P2"))
    assert f"withdrawn  dicom/1.2.1/seg-{segmentation.SOPInstanceUID}.dcm" in node.get_status().format_text()
    assert node.get_problem_codes() == ["set_aside"]

    if resolution == "the archive accepts notes":
        node.restart_archive()
    else:
        next(node.directory.glob("dicom/*/rejection-*")).unlink()
    node.start()
    wait_until(lambda: node.get_problem_codes() == [])
    assert len(select_modality(node.archived, "KO")) == (resolution == "the archive accepts notes")
    assert "withdrawn  dicom" not in node.get_status().format_text()


def test_a_new_model_withdraws_nothing_unless_asked(node, tmp_path):
    node.start(options_digest="first")
    first = node.process(make_study_image(1))
    other_model = {"models": node.models | {"mass": make_brightness_model(tmp_path / "other", "mass", level=0.7)}}

    node.start(options_digest="first", settings=other_model)  # as after an upgrade of a bundled model
    assert node.process() == []
    node.start(options_digest="second", settings=other_model)
    second = node.process()
    assert {"SEG", "SR"} <= {dataset.Modality for dataset in second}
    assert select_modality(second, "KO") == []
    assert node.get_status().destinations["ARCHIVE"].entries == []

    node.start(options_digest="second", settings=other_model, delivery={"withdraw_superseded": True})
    replaced = [dataset for dataset in first if select_modality(second, dataset.Modality)]
    assert get_rejected_uids(node.process()) == get_uids(replaced)
