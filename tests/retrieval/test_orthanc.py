"""`mammoseg retrieve` against a real Orthanc."""

import stat
import subprocess
import threading

import numpy as np
import pydicom
import pytest
from peers import Orthanc, requires_orthanc, send_datasets, wait_until
from phantoms import build_cli_command, make_dicom, read_csv_rows
from pydicom import uid

from mammoseg import MammosegError

pytestmark = [requires_orthanc, pytest.mark.slow]

PIXELS = np.arange(64, dtype=np.uint16).reshape(8, 8)
RAW = {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}
VOLUME = {"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 50}
SYNTHESIZED = {**VOLUME, "NumberOfFrames": 1, "ImageType": ["DERIVED", "PRIMARY", "", "GENERATED_2D"]}
RADIOGRAPH = {"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR"}


def make_instance(patient, study, series, number, date="20240131", time="090000", **attributes):
    identity = {
        "PatientID": patient,
        "AccessionNumber": f"A{study}",
        "StudyInstanceUID": f"1.{study}",
        "SeriesInstanceUID": f"1.{study}.{series}",
        "SOPInstanceUID": f"1.{study}.{series}.{number}",
        "SeriesNumber": series,
        "InstanceNumber": number,
    }
    return make_dicom(PIXELS, **identity, StudyDate=date, StudyTime=time, **attributes)


def make_archive_content():
    compressed = make_instance("P1", 1, 1, 3)
    compressed.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
    return [
        make_instance("P1", 1, 1, 1),
        make_instance("P1", 1, 1, 2),
        compressed,
        make_instance("P1", 1, 2, 1, **RAW),
        make_instance("P1", 1, 3, 1, **VOLUME),
        make_instance("P1", 1, 3, 2, **SYNTHESIZED),
        make_instance("P1", 2, 1, 1, date="20220505", BodyPartExamined="BREAST", **RADIOGRAPH),
        make_instance("P1", 3, 1, 1, date="20230505", BodyPartExamined="CHEST", **RADIOGRAPH),
        make_instance("P10", 4, 1, 1, time="0800"),
        make_instance("P2", 5, 1, 1, time="101500.25"),
        make_instance("P3", 6, 1, 1, date="20240201", **RAW),
        *(make_instance("P4", study, 1, 1, date="20190101", time="") for study in (7, 8, 9)),
    ]


FIRST_PATIENT_UIDS = {"1.1.1.1", "1.1.1.2", "1.1.1.3", "1.1.3.2", "1.2.1.1"}


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    orthanc = Orthanc(directory := tmp_path_factory.mktemp("orthanc"))
    try:
        orthanc.start()
        assert send_datasets(orthanc.port, make_archive_content()) == {0}
    finally:
        orthanc.kill()
    return directory


@pytest.fixture
def orthanc(archive_directory, stack):
    stack.callback((orthanc := Orthanc(archive_directory)).kill)
    return orthanc


def get_statuses(rows):
    return [(row["id"], row["status"]) for row in rows]


@pytest.mark.parametrize("method", ["get", "move"])
def test_only_the_requested_mammograms_are_fetched(method, orthanc, run_retrieve, list_fetched, tmp_path):
    orthanc.start()
    options = "--method", method, "--port", orthanc.client_port
    exit_code, rows = run_retrieve(orthanc.address, *options, ids=["P1", "P3", "P9", "P*", "", "P1"])
    assert exit_code == 1
    assert get_statuses(rows) == [
        ("P1", "fetched"),
        ("P3", "not found"),
        ("P9", "not found"),
        ("P*", "failed"),
        ("", "failed"),
    ]
    assert (rows[0]["studies"], rows[0]["files"], rows[0]["left_in_archive"]) == ("2", "5", "2")
    assert list_fetched() == FIRST_PATIENT_UIDS
    compressed = pydicom.dcmread(tmp_path / "out/images/1.1/1.1.1.3.dcm")
    assert np.array_equal(compressed.pixel_array, PIXELS)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (tmp_path / "out").rglob("*")} == {0}


def test_accessions_and_dates_select_studies(orthanc, run_retrieve, list_fetched):
    orthanc.start()
    exit_code, rows = run_retrieve(orthanc.address, ids=["A5", "A50"], column="Accession Number")
    assert (exit_code, get_statuses(rows)) == (0, [("A5", "fetched"), ("A50", "not found")])
    assert list_fetched() == {"1.5.1.1"}
    run_retrieve(orthanc.address, "--dates", "2022-01-01-2022-12-31", ids=["P1"])
    assert list_fetched() == {"1.5.1.1", "1.2.1.1"}


def test_truncated_replies_are_split_or_reported(orthanc, run_retrieve, list_fetched):
    orthanc.start(LimitFindResults=2, LimitFindInstances=2)
    exit_code, rows = run_retrieve(orthanc.address, "--dates", "20240101-20241231")
    assert exit_code == 0
    assert sorted(get_statuses(rows)) == [
        ("1.1", "fetched"),
        ("1.4", "fetched"),
        ("1.5", "fetched"),
        ("1.6", "not found"),
    ]
    assert list_fetched() == FIRST_PATIENT_UIDS - {"1.2.1.1"} | {"1.4.1.1", "1.5.1.1"}
    # Three studies on one day, without a time, cannot be separated.
    exit_code, (row,) = run_retrieve(orthanc.address, ids=["P4"])
    assert (exit_code, row["status"], "truncated" in row["message"]) == (1, "failed", True)


def test_a_study_with_a_lost_file_fails_and_a_rerun_completes_it(
    orthanc, archive_directory, run_retrieve, list_fetched, stack, tmp_path
):
    stored_files = archive_directory.glob("??/??/*")
    lost_file = next(path for path in stored_files if pydicom.dcmread(path).SOPInstanceUID == "1.1.1.2")
    stack.callback(lost_file.write_bytes, content := lost_file.read_bytes())
    lost_file.unlink()
    orthanc.start(StorageAccessOnFind="Never")
    exit_code, rows = run_retrieve(orthanc.address, ids=["P1", "P2"])
    assert (exit_code, get_statuses(rows)) == (1, [("P1", "failed"), ("P2", "fetched")])
    # No view of the incomplete study can be analysed as if it were the whole study.
    assert list_fetched() == {"1.2.1.1", "1.5.1.1"}
    inode = (tmp_path / "out/incomplete/1.1/1.1.1.1.dcm").stat().st_ino

    lost_file.write_bytes(content)
    orthanc.kill()
    orthanc.start()
    assert run_retrieve(orthanc.address, ids=["P1", "P2"])[0] == 0
    assert list_fetched() == FIRST_PATIENT_UIDS | {"1.5.1.1"}
    assert (tmp_path / "out/images/1.1/1.1.1.1.dcm").stat().st_ino == inode


def test_a_run_outlasts_a_restart_of_the_archive(orthanc, run_retrieve, list_fetched, tmp_path, caplog):
    orthanc.start()

    def restart_archive():
        wait_until(lambda: list((tmp_path / "out").rglob("*.dcm")))
        orthanc.kill()
        wait_until(lambda: "cannot be reached" in caplog.text)
        orthanc.start()

    (thread := threading.Thread(target=restart_archive)).start()
    exit_code, _ = run_retrieve(orthanc.address, "--max-mb-per-second", 5, ids=["P1", "P2"])
    thread.join()
    assert (exit_code, list_fetched()) == (0, FIRST_PATIENT_UIDS | {"1.5.1.1"})


def test_a_killed_run_resumes(orthanc, run_retrieve, list_fetched, tmp_path):
    orthanc.start()
    (tmp_path / "ids.csv").write_text("mrn\nP2\nP1\n")
    options = "--ids", tmp_path / "ids.csv", "--out", tmp_path / "out", "--max-mb-per-second", 2
    with subprocess.Popen(build_cli_command("retrieve", "--from", orthanc.address, *options)) as process:
        try:
            wait_until(lambda: list((tmp_path / "out/incomplete").glob("1.1/*.dcm")))
        finally:
            process.kill()
    assert "1.1.1.1" not in list_fetched()
    exit_code, rows = run_retrieve(orthanc.address, ids=["P2", "P1"])
    assert (exit_code, [row["files"] for row in rows]) == (0, ["1", "5"])
    assert list_fetched() == FIRST_PATIENT_UIDS | {"1.5.1.1"}


def test_an_unreachable_archive_fails_every_id_at_once(orthanc, run_retrieve, tmp_path):
    with pytest.raises(MammosegError, match="cannot be reached: Connection refused"):
        run_retrieve(orthanc.address, ids=["P1", "P2"])
    assert get_statuses(read_csv_rows(tmp_path / "out/retrieval.csv")) == [("P1", "failed"), ("P2", "failed")]


def test_an_archive_that_does_not_know_the_ae_title_stops_the_run(orthanc, run_retrieve):
    orthanc.start(DicomAlwaysAllowEcho=True)  # It accepts the association, and aborts at the first query.
    with pytest.raises(MammosegError, match="is this AE title registered"):
        run_retrieve(orthanc.address, "--ae-title", "UNKNOWN", ids=[f"P{number}" for number in range(100)])
