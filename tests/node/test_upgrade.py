"""The directory of a node of version 0.4.0, which had received three phantoms and sent their results."""

import zipfile
from pathlib import Path

import pydicom
import pytest
from phantoms import read_csv_rows

from mammoseg.outputs.dicom.uids import derive_uid

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEFT_SEGMENTATION_UID = "2.25.240105520548170616519567373863653472560"
LEFT_OVERLAY_UID = "2.25.301712799471628373397231118807754643544"
SEGMENTATION_UIDS = {
    LEFT_SEGMENTATION_UID,
    "2.25.294498351979676938814399553903436862227",
    "2.25.101069868318151455131978304209778158660",
}
OVERLAY_UIDS = {
    LEFT_OVERLAY_UID,
    "2.25.30663851160791471343212184107833272116",
    "2.25.5277054323227991282524017044408290549",
}
SUPERSEDED_REPORT_UID = "2.25.17087418782382605565317220383249664870"
FIRST_REPORT_UID = "2.25.98419078670777519053452707842440002114"
REPORT_UIDS = {FIRST_REPORT_UID, "2.25.65168139451415901545495341861684966543"}


@pytest.fixture
def old_node(node, tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "data/node-0.4.0.zip") as archive:
        archive.extractall(tmp_path / "old")
    node.directory = tmp_path / "old/node"
    return node


def read_received_images(node):
    return {image.SOPInstanceUID: image for image in map(pydicom.dcmread, node.directory.glob("incoming/*/*.dcm"))}


def read_result_uids(node):
    return {pydicom.dcmread(path).SOPInstanceUID for path in node.directory.glob("dicom/*/*.dcm")}


def test_derived_uids_are_those_of_the_release():
    assert derive_uid("device") == "2.25.198687049556900006682811351833738148979"
    series_uid = derive_uid("report series", "1.2.1", "report-365e7677aa90.dcm")
    assert series_uid == "2.25.73367492306705675612406253229629852832"


def test_status_reads_the_old_database_without_changing_it(old_node):
    database_path = old_node.directory / "sent/ledger.sqlite"
    content = database_path.read_bytes()
    status = old_node.get_status()
    assert (status.studies.counts["analysed"], status.destinations["ARCHIVE"].counts["sent"]) == (2, 9)
    assert database_path.read_bytes() == content


def test_an_upgraded_node_sends_nothing_again(old_node):
    old_node.start()
    assert old_node.process() == []
    assert old_node.process(*read_received_images(old_node).values()) == []
    assert read_result_uids(old_node) == SEGMENTATION_UIDS | OVERLAY_UIDS | REPORT_UIDS
    rows = read_csv_rows(old_node.directory / "studies.csv")
    assert sorted((row["study"], row["images"]) for row in rows) == [("1.2.1", "2"), ("1.2.2", "1")]


@pytest.mark.slow
def test_reanalysis_with_the_same_models_retains_the_segmentations(old_node, tmp_path):
    old_node.models |= {task: tmp_path / "old/models" / task for task in ("mass", "bac")}
    old_node.start(reanalyze=True)
    assert {dataset.Modality for dataset in old_node.process()} == {"OT", "SR"}
    assert read_result_uids(old_node) >= SEGMENTATION_UIDS


@pytest.mark.slow
def test_objects_that_the_release_sent_can_be_withdrawn(old_node):
    released = {
        dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, old_node.directory.glob("dicom/*/*"))
    }
    released[SUPERSEDED_REPORT_UID] = released[FIRST_REPORT_UID]
    corrected = read_received_images(old_node)["1.2.1.1.1"]
    corrected.update({"PatientID": "P3", "StudyInstanceUID": "1.2.3"})
    old_node.start()
    (note,) = [dataset for dataset in old_node.process(corrected) if dataset.Modality == "KO"]
    series_uids_by_instance = {
        instance.ReferencedSOPInstanceUID: series.SeriesInstanceUID
        for series in note.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }
    expected_uids = (LEFT_SEGMENTATION_UID, LEFT_OVERLAY_UID, SUPERSEDED_REPORT_UID, FIRST_REPORT_UID)
    assert series_uids_by_instance == {each: released[each].SeriesInstanceUID for each in expected_uids}
