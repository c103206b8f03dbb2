"""DICOM peers for the tests of the node and of `retrieve`. All connections are over loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest
from phantoms import make_breast_phantom, make_dicom, make_sequence_item
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind, Verification

from mammoseg.dimse.associations import configure_socket

HOST = "127.0.0.1"
ORTHANC_PATH = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
requires_orthanc = pytest.mark.skipif(not ORTHANC_PATH, reason="Orthanc is not installed")
requires_dciodvfy = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy (dicom3tools) is not installed")


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=120):
    """Poll `condition` until it returns a true value, and return that. An OSError counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError(f"the condition was not met within {timeout} s")


def make_study_image(study_number, seed=0, **attributes):
    """Return a mammogram of the study `1.2.<study_number>`, with one bright disc."""
    pixels = make_breast_phantom((100, 50, 15), seed=seed)
    return make_dicom(pixels, **{"StudyInstanceUID": f"1.2.{study_number}", **attributes})


def request_association(entity, port, tls=None):
    handlers = [(evt.EVT_CONN_OPEN, configure_socket)]
    return entity.associate(HOST, port, tls_args=tls and (tls, HOST), evt_handlers=handlers)


def send_datasets(port, datasets, ae_title="PACS", tls=None):
    """Send a C-ECHO and then `datasets`. Returns the set of statuses, or None if the association is refused."""
    entity = AE(ae_title=ae_title)
    entity.add_requested_context(Verification)
    for sop_class, syntax in {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}:
        entity.add_requested_context(sop_class, syntax)
    association = request_association(entity, port, tls)
    if not association.is_established:
        return None
    statuses = {association.send_c_echo().get("Status")}
    statuses.update(association.send_c_store(dataset).get("Status") for dataset in datasets)
    association.release()
    return statuses


def start_archive(stack, port, get_status=lambda event: 0, classes=None, tls=None):
    """Start a Storage SCP, and return the list of what it stores. `get_status` gives the response to each object."""
    received = []

    def handle_store(event):
        status = get_status(event)
        if status == 0:
            event.dataset.file_meta = event.file_meta
            received.append(event.dataset)
        return status

    entity = AE(ae_title="ARCHIVE")
    for sop_class in classes or [context.abstract_syntax for context in AllStoragePresentationContexts]:
        entity.add_supported_context(sop_class)
    entity.start_server((HOST, port), block=False, ssl_context=tls, evt_handlers=[(evt.EVT_C_STORE, handle_store)])
    stack.callback(entity.shutdown)
    return received


class Orthanc:
    """A real archive, without its HTTP server. It serves only the AEs `PACS` and `MAMMOSEG` on loopback."""

    def __init__(self, directory, **settings):
        self.port = find_free_port()
        self.client_port = find_free_port()  # where it expects MAMMOSEG to listen
        self.address = f"ORTHANC@{HOST}:{self.port}"
        self._config_path = directory / "orthanc.json"
        self._process = None
        self._settings = {
            **settings,
            "StorageDirectory": str(directory),
            "IndexDirectory": str(directory),
            "SyncStorageArea": False,
            "HttpServerEnabled": False,
            "DicomPort": self.port,
            "DicomCheckModalityHost": True,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomModalities": {"mammoseg": ["MAMMOSEG", HOST, self.client_port], "test": ["PACS", HOST, self.port]},
        }
        directory.mkdir(parents=True, exist_ok=True)

    def start(self, **settings):
        self._config_path.write_text(json.dumps(self._settings | settings))
        self._process = subprocess.Popen([ORTHANC_PATH, self._config_path], stderr=subprocess.DEVNULL)
        wait_until(lambda: send_datasets(self.port, []) == {0})

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def list_series(self, study_uid):
        """Return the modality and the number of instances of each series of a study."""
        entity = AE(ae_title="PACS")
        entity.add_requested_context(StudyRootQueryRetrieveInformationModelFind)
        association = request_association(entity, self.port)
        query = make_sequence_item(
            QueryRetrieveLevel="SERIES", StudyInstanceUID=study_uid, Modality="", NumberOfSeriesRelatedInstances=None
        )
        matches = [match for _, match in association.send_c_find(query, StudyRootQueryRetrieveInformationModelFind)]
        association.release()
        return sorted((match.Modality, match.NumberOfSeriesRelatedInstances) for match in matches if match)


def list_dciodvfy_errors(path):
    """Return the errors that the validator of dicom3tools finds in a file."""
    output = subprocess.run(["dciodvfy", path], capture_output=True).stderr.decode(errors="replace")
    return [line for line in output.splitlines() if line.startswith("Error")]
