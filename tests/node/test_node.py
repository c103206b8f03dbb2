"""`mammoseg serve` as a process."""

import socket
import ssl

import pytest
from peers import (
    HOST,
    find_free_port,
    make_study_image,
    send_datasets,
    start_archive,
    wait_until,
)
from phantoms import read_csv_rows
from pydicom import uid

from mammoseg.node.status import read_node_status

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.slow]


def test_retries_late_and_repeated_images_and_forwarded_results(start_node_process, stack, tmp_path):
    def count_rows():
        return len(read_csv_rows(tmp_path / "out/images.csv"))

    archive_port = find_free_port()
    process, port = start_node_process("--destination", f"ARCHIVE@{HOST}:{archive_port}")
    first = make_study_image(1, AccessionNumber="A123")
    late = make_study_image(1, seed=1, ImageLaterality="R", AccessionNumber="A123")
    late.compress(uid.RLELossless, encoding_plugin="pydicom")
    assert send_datasets(port, [first]) == {0}
    wait_until(lambda: "WARNING sending to ARCHIVE" in (tmp_path / "log").read_text())
    received = start_archive(stack, archive_port)
    wait_until(lambda: len(received) == 3)

    assert send_datasets(port, [first, late, *received]) == {0}
    wait_until(lambda: len(received) == 6 and count_rows() == 2)
    assert send_datasets(port, [make_study_image(2, seed=2, StudyInstanceUID="../../outside")]) == {0}
    wait_until(lambda: len(received) == 9 and count_rows() == 3)
    process.terminate()
    assert process.wait(60) == 0

    assert len({dataset.SOPInstanceUID for dataset in received}) == len(received) == 9
    assert [dataset.InstanceNumber for dataset in received if dataset.Modality == "SR"] == [1, 2, 1]
    assert [row["images"] for row in read_csv_rows(tmp_path / "out/studies.csv")] == ["2", "1"]
    assert {path.name for path in tmp_path.iterdir()} == {"out", "log"}
    assert not list(tmp_path.rglob("*outside*"))
    log = (tmp_path / "log").read_text()
    assert "(accession A123): 2 analysed" in log
    assert ("SECRET" in log, "DEBUG" in log) == (False, False)


def test_after_a_kill_every_acknowledged_image_has_its_result(start_node_process, tmp_path):
    images = [make_study_image(study, seed=study) for study in range(1, 7)]
    # The first node never starts an analysis, and the second is killed at some point of it.
    process, port = start_node_process(idle_timeout=600)
    assert send_datasets(port, images) == {0}
    assert not read_node_status(tmp_path / "out").needs_attention
    process.kill()
    process.wait()
    assert [problem.code for problem in read_node_status(tmp_path / "out").problems] == ["not_running"]
    assert not list((tmp_path / "out/records").glob("*.json"))

    process, _ = start_node_process()
    wait_until(lambda: list((tmp_path / "out/records").glob("*.json")))
    process.kill()
    process.wait()

    start_node_process()

    def list_analyzed_uids():
        return {
            row["sop_instance_uid"] for row in read_csv_rows(tmp_path / "out/images.csv") if row["mass_count"] == "1"
        }

    wait_until(lambda: list_analyzed_uids() == {image.SOPInstanceUID for image in images})
    wait_until(lambda: len(list((tmp_path / "out/dicom").glob("*/report-*"))) == len(images))


def test_mutual_tls_with_an_intermediate_ca_and_listed_callers(start_node_process, stack, certificates):
    def make_context(protocol, name):
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(certificates["root"])
        context.load_verify_locations(certificates["intermediate"])
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(certificates[name])
        return context

    archive_port = find_free_port()
    received = start_archive(stack, archive_port, tls=make_context(ssl.PROTOCOL_TLS_SERVER, "leaf"))
    _, port = start_node_process(
        *("--destination", f"ARCHIVE@{HOST}:{archive_port}", "--tls-certificate", certificates["leaf"]),
        *("--caller-ca", certificates["intermediate"], "--destination-ca", certificates["intermediate"]),
        *("--allow", f"PACS@{HOST}", "--allow", "ELSEWHERE@127.0.0.2"),
    )
    stack.enter_context(socket.create_connection((HOST, port)))  # A silent client blocks nobody.
    trusted = make_context(ssl.PROTOCOL_TLS_CLIENT, "leaf")
    assert send_datasets(port, [make_study_image(2)]) is None
    for name in ("stranger", "sibling"):
        assert send_datasets(port, [make_study_image(3)], tls=make_context(ssl.PROTOCOL_TLS_CLIENT, name)) is None
    for ae_title in ("STRANGER", "ELSEWHERE"):
        assert send_datasets(port, [make_study_image(4)], ae_title, tls=trusted) is None
    assert send_datasets(port, [make_study_image(1)], tls=trusted) == {0}
    wait_until(lambda: len(received) == 3)
    assert {dataset.StudyInstanceUID for dataset in received} == {"1.2.1"}
