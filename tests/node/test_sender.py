import ssl
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
from peers import HOST, find_free_port, start_archive, wait_until
from phantoms import make_breast_phantom, make_dicom
from pydicom import uid

from mammoseg import MammosegError
from mammoseg.core.filesystem import compute_digest, write_file
from mammoseg.dimse.addresses import RemoteAE
from mammoseg.dimse.tls import TlsFiles
from mammoseg.node import sender
from mammoseg.node.database import open_database
from mammoseg.node.delivery_queue import DeliveryQueue, OutgoingObject
from mammoseg.node.status import read_node_status

CAPTURE_CLASS = uid.SecondaryCaptureImageStorage


@pytest.fixture
def objects(tmp_path):
    """A Segmentation with the UID 1.0, then five Secondary Captures."""
    objects = [OutgoingObject(f"1.{number}", f"dicom/{number}.dcm") for number in range(6)]
    for outgoing in objects:
        sop_class = uid.SegmentationStorage if outgoing is objects[0] else CAPTURE_CLASS
        pixels = make_breast_phantom(shape=(16, 16))
        make_dicom(pixels, tmp_path / outgoing.path, SOPInstanceUID=outgoing.sop_instance_uid, SOPClassUID=sop_class)
    return objects


@pytest.fixture
def queue(stack, tmp_path):
    return DeliveryQueue(stack.enter_context(open_database(tmp_path)), tmp_path, "ARCHIVE")


@pytest.fixture
def start_sender(stack, queue, tmp_path, monkeypatch):
    """Start a sender in a thread, after stopping the previous one."""
    monkeypatch.setattr(sender, "_RETRY_DELAYS_SECONDS", (0, 0, 600))
    for name in ("_POLL_INTERVAL", "_BUSY_RETRY_DELAY", "_MIN_RECONNECT_DELAY", "_MAX_RECONNECT_DELAY"):
        monkeypatch.setattr(sender, f"{name}_SECONDS", 0.02)
    sender_stack = stack.enter_context(ExitStack())

    def start_sender(port, tls=None):
        sender_stack.close()
        stop_event = threading.Event()
        instance = sender.Sender("NODE", RemoteAE("ARCHIVE", HOST, port, tls), tmp_path, queue)
        thread = threading.Thread(target=instance.run, args=(stop_event,))
        thread.start()
        sender_stack.callback(thread.join)
        sender_stack.callback(stop_event.set)

    return start_sender


@pytest.fixture
def wait_for_status(tmp_path):
    """Wait until the status contains a text, and return the whole status."""

    def wait_for_status(text):
        wait_until(lambda: text in read_node_status(tmp_path).format_text())
        return read_node_status(tmp_path)

    return wait_for_status


def enqueue_objects(queue, objects):
    queue.set_current_objects("owner", objects, [outgoing.sop_instance_uid for outgoing in objects])


def get_uids(datasets):
    return [dataset.SOPInstanceUID for dataset in datasets]


@pytest.mark.parametrize(
    ("fault", "expected_attempts", "is_set_aside"),
    [
        ("abort", 3, True),
        (0xC000, 3, True),
        (0xA900, 1, True),
        (0x0111, 1, False),
        (0xB000, 1, False),
        (0xA700, 13, False),  # The archive has space again at the thirteenth attempt.
    ],
)
def test_a_fault_of_one_object_blocks_no_other(
    fault, expected_attempts, is_set_aside, start_sender, queue, objects, wait_for_status, stack, caplog
):
    attempt_counts = Counter()

    def get_status(event):
        instance_uid = event.request.AffectedSOPInstanceUID
        attempt_counts[instance_uid] += 1
        if instance_uid != "1.0" or attempt_counts[instance_uid] > 12:
            return 0
        if fault == "abort":
            event.assoc.abort()
            return 0xC000
        return fault

    received = start_archive(stack, port := find_free_port(), get_status)
    enqueue_objects(queue, objects)
    start_sender(port)
    status = wait_for_status("0 waiting; 1 set aside; 5 sent" if is_set_aside else "0 waiting; 0 set aside; 6 sent")
    assert get_uids(received)[:5] == ["1.1", "1.2", "1.3", "1.4", "1.5"]
    assert (attempt_counts["1.0"], attempt_counts.total()) == (expected_attempts, expected_attempts + 5)
    assert ("set_aside" in [problem.code for problem in status.problems]) == is_set_aside
    assert ("set aside  dicom/0.dcm" in status.format_text()) == is_set_aside
    wait_until(lambda: ("dicom/0.dcm is set aside" in caplog.text) == is_set_aside)


@pytest.mark.parametrize(("classes", "refused_count"), [([CAPTURE_CLASS], 1), ([uid.CTImageStorage], 6)])
def test_a_class_that_is_not_accepted_waits_for_a_restart(
    classes, refused_count, start_sender, queue, objects, wait_for_status, stack
):
    start_archive(stack, port := find_free_port(), classes=classes)
    enqueue_objects(queue, objects)
    start_sender(port)
    status = wait_for_status(f"0 waiting; {refused_count} set aside")
    assert "does not accept Segmentation Storage" in status.format_text()
    received = start_archive(stack, port := find_free_port())
    start_sender(port)
    wait_for_status("6 sent")
    assert len(received) == refused_count


def test_obsolete_objects_and_those_with_a_marker_file_are_not_sent(
    start_sender, queue, objects, wait_for_status, stack, tmp_path
):
    write_file(tmp_path / "sent" / compute_digest("ARCHIVE") / compute_digest("1.5"), b"")
    enqueue_objects(queue, objects)
    start_sender(port := find_free_port())
    wait_for_status("has paused: Connection refused")
    enqueue_objects(queue, objects[3:])
    received = start_archive(stack, port)
    wait_for_status("0 waiting; 0 set aside; 3 sent")
    assert get_uids(received) == ["1.3", "1.4"]


def test_an_object_that_becomes_obsolete_in_transit_can_be_withdrawn(queue, objects):
    enqueue_objects(queue, objects[:2])
    assert queue.begin_attempt(queue.get_next_due())
    enqueue_objects(queue, [])
    assert queue.list_retired_objects("owner") == objects[:1]
    assert queue.get_next_due() is None


def test_an_archive_with_an_untrusted_certificate_gets_nothing(
    start_sender, queue, objects, wait_for_status, stack, certificates
):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates["stranger"])
    received = start_archive(stack, port := find_free_port(), tls=context)
    enqueue_objects(queue, objects)
    start_sender(port, TlsFiles(server_ca=certificates["root"]).create_client_context())
    wait_for_status("TLS failed: self")
    assert not received


def test_unusable_tls_files_are_named(certificates, tmp_path):
    with pytest.raises(MammosegError, match=r"stranger.pem: not a certificate and its unencrypted key.*mismatch"):
        TlsFiles(certificates["leaf"], certificates["stranger"]).create_server_context()
    with pytest.raises(MammosegError, match=r"missing.pem: cannot be read"):
        TlsFiles(server_ca=tmp_path / "missing.pem").create_client_context()
    with pytest.raises(MammosegError, match="need --tls-certificate"):
        TlsFiles(client_ca=certificates["root"])
