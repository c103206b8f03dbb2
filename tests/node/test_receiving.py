"""What the node stores and refuses, and how `mammoseg status` reports it."""

import errno
import json
import os
import shutil
import socket
import stat
import subprocess
import tempfile
import tracemalloc

import pydicom
import pytest
from peers import HOST, make_study_image, send_datasets
from phantoms import build_cli_command, make_breast_phantom, make_dicom, read_csv_rows
from pydicom import uid
from typer.testing import CliRunner

from mammoseg.cli import app
from mammoseg.dimse.spool import Spool
from mammoseg.node import processor
from mammoseg.outputs.dicom.common import OVERLAY, REPORT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MEBIBYTE = 2**20


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def run_status(node, *options):
    return CliRunner().invoke(app, ["status", str(node.directory), *options], catch_exceptions=False)


def test_only_the_chosen_kinds_are_sent(node):
    node.start(delivery={"object_kinds": [REPORT]})
    assert [dataset.Modality for dataset in node.process(make_study_image(1))] == ["SR"]
    node.start(delivery={"object_kinds": [REPORT, OVERLAY]})
    assert [dataset.Modality for dataset in node.process()] == ["OT"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "padding", [{"EncapsulatedDocument": bytes(300_000)}, {"DataSetTrailingPadding": bytes(3 * MEBIBYTE)}]
)
def test_an_oversized_view_makes_its_study_incomplete_until_it_is_received(padding, node):
    node.start(max_object_bytes=200_000)
    oversized = make_study_image(1, **padding)
    assert send_datasets(node.port, [oversized]) == {0, 0xC000}
    assert node.get_problem_codes() == ["refusing"]
    results = node.process(make_dicom(make_breast_phantom(), StudyInstanceUID="1.2.1", ImageLaterality="R"))
    (row,) = read_csv_rows(node.directory / "studies.csv")
    assert (row["complete"], row["bac_grade"], "--max-object-mb" in row["warnings"]) == ("0", "", True)
    assert "Incomplete" in results[-1].to_json()
    assert node.get_problem_codes() == ["study_failed"]

    node.start()
    node.process(oversized)
    (row,) = read_csv_rows(node.directory / "studies.csv")
    assert (row["complete"], row["bac_grade"]) == ("1", "severe")
    assert (len(read_csv_rows(node.directory / "images.csv")), node.get_problem_codes()) == (2, [])


def test_an_oversized_volume_leaves_its_study_complete(node):
    node.start(max_object_bytes=200_000)
    volume = {"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 9, "PixelData": bytes(900_000)}
    assert send_datasets(node.port, [make_study_image(1, **volume)]) == {0, 0xC000}
    node.process(make_study_image(1))
    assert read_csv_rows(node.directory / "studies.csv")[0]["complete"] == "1"
    assert node.get_problem_codes() == []


def test_an_oversized_pdu_closes_the_connection(node):
    node.start()
    with socket.create_connection((HOST, node.port), timeout=60) as connection:
        connection.sendall(b"\x01\x00\xff\xff\xff\xff")  # The PDU declares a length of 4 GB.
        assert connection.recv(1) == b""
    assert node.get_problem_codes() == ["refusing"]


@pytest.mark.slow
def test_images_are_private_and_expire_unless_their_study_failed(node):
    node.start(retention_days=0)
    assert send_datasets(node.port, [make_study_image(1), make_study_image(3, Rows=9000)]) == {0}
    private_paths = [*(node.directory / "incoming").rglob("*"), node.directory / "incoming", node.directory / "dicom"]
    assert len(private_paths) == 6
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private_paths} == {0}
    assert "Studies: 2 waiting; 0 failed; 0 analysed" in node.get_status().format_text()

    node.process()
    assert "0 waiting; 1 failed; 0 analysed; 1 analysed and removed" in node.get_status().format_text()
    assert [pydicom.dcmread(path).Rows for path in node.directory.glob("incoming/*/*")] == [9000]
    result = run_status(node)
    assert (result.exit_code, "truncated" in result.stdout) == (1, True)
    assert run_status(node, "--liveness").exit_code == 0
    # A late image joins the results of the deleted ones.
    node.process(make_study_image(1, seed=1, ImageLaterality="R"))
    assert "L MLO, R MLO" in [row["views"] for row in read_csv_rows(node.directory / "studies.csv")]


@pytest.mark.slow
def test_status_fails_when_every_image_is_skipped(node):
    node.start()
    node.process(make_study_image(1, PresentationIntentType="FOR PROCESSING"))
    assert node.get_problem_codes() == ["nothing_analysed"]
    node.process(make_study_image(2))
    assert node.get_problem_codes() == []


@pytest.mark.slow
def test_status_fails_on_a_full_disk_and_for_a_stopped_node(node, monkeypatch):
    node.start()
    assert json.loads(run_status(node, "--json").stdout)["ok"] is True
    with monkeypatch.context() as patch:
        full_disk = shutil.disk_usage(node.directory)._replace(free=0)
        patch.setattr(shutil, "disk_usage", lambda path: full_disk)
        assert node.get_problem_codes() == ["disk_full"]
        assert send_datasets(node.port, [make_study_image(1)]) == {0, 0xA700}
    node.process(make_study_image(1))
    assert run_status(node).exit_code == 0

    os.utime(node.directory / "sent/running.sqlite", (0, 0))
    assert node.get_status().node == "not responding"
    node.stop()
    result = run_status(node, "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["node"], document["problems"][0]["code"]) == (1, "not running", "not_running")
    assert document["destinations"]["ARCHIVE"]["counts"]["sent"] == 3


@pytest.mark.slow
def test_status_needs_only_read_access(node):
    command = build_cli_command("status", node.directory, "--json")
    if os.geteuid() == 0:
        # File permissions apply to root only without this capability.
        command = ["setpriv", "--bounding-set=-dac_override", *command]

    def read_status_without_write_access():
        directory = node.directory / "sent"
        modes = {path: path.stat().st_mode for path in (directory, *directory.iterdir())}
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        result = subprocess.run(command, capture_output=True, text=True)
        for path, mode in modes.items():
            path.chmod(mode)
        assert result.stderr == ""
        document = json.loads(result.stdout)
        return document["node"], document["studies"]["counts"]["analysed"]

    node.start()
    node.process(make_study_image(1))
    assert read_status_without_write_access() == ("running", 1)
    node.stop()
    assert read_status_without_write_access() == ("not running", 1)


@pytest.mark.parametrize(
    "writer", ["outputs.masks.write_png", "results.store.write_file", "node.outbox.write_dicom_reports"]
)
@pytest.mark.slow
def test_a_study_outlasts_any_number_of_attempts_on_a_full_disk(writer, node, monkeypatch):
    monkeypatch.setattr(processor, "_DISK_RETRY_DELAY_SECONDS", 0)
    monkeypatch.setattr(processor, "_EXPIRY_INTERVAL_SECONDS", 0)
    node.start(retention_days=0, settings={"task": "mass"})
    assert send_datasets(node.port, [make_study_image(1)]) == {0}
    with monkeypatch.context() as patch:
        patch.setattr(f"mammoseg.{writer}", raise_disk_full)
        assert all(node.processor.run_step() for _ in range(6))
        assert node.get_problem_codes() == ["study_blocked"]
        assert "1 waiting; 0 failed" in node.get_status().format_text()
    assert len(node.process()) == 3
    assert [row["mass_count"] for row in read_csv_rows(node.directory / "images.csv")] == ["1"]
    assert node.get_problem_codes() == []


def test_an_object_is_never_in_memory_and_a_full_disk_is_reported_at_its_end(tmp_path, monkeypatch):
    spool = Spool(tmp_path, max_bytes=20 * MEBIBYTE)
    fragment = bytes(MEBIBYTE)
    tracemalloc.start()
    for _ in range(20):
        spool.write(fragment)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < MEBIBYTE
    assert (len(spool.open_content().read()), spool.is_oversized) == (20 * MEBIBYTE, False)
    spool.write(b"1")
    assert (len(spool.open_content().read()), spool.is_oversized) == (MEBIBYTE, True)

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    spool = Spool(tmp_path, max_bytes=100)
    spool.write(b"1")
    with pytest.raises(OSError, match="No space"):
        spool.open_content()
