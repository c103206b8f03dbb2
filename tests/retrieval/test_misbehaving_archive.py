"""`mammoseg retrieve` against a mock archive, for behaviour that Orthanc does not have."""

import copy
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from peers import HOST, find_free_port, wait_until
from phantoms import make_dicom, make_sequence_item
from pydicom import uid
from pynetdicom import AE, evt

from mammoseg import MammosegError
from mammoseg.dimse.addresses import RemoteAE
from mammoseg.dimse.associations import configure_socket, create_requestor, request_association
from mammoseg.retrieval import throttle
from mammoseg.retrieval.archive import FIND_CLASS, GET_CLASS, IMAGE_CLASSES, MOVE_CLASS

LEVEL_KEYWORDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


def make_instance(patient, study, number=1, **attributes):
    uids = {
        "StudyInstanceUID": f"1.{study}",
        "SeriesInstanceUID": f"1.{study}.1",
        "SOPInstanceUID": f"1.{study}.1.{number}",
    }
    return make_dicom(np.ones((8, 8), np.uint16), PatientID=patient, **uids, **attributes)


class MockArchive:
    """Ignores every study-level matching key, and returns only the attributes that identify an entity."""

    def __init__(self, stack, instances, *, select_instances=None, retrieve_classes=(GET_CLASS, MOVE_CLASS)):
        self.instances = instances
        self.queries = []
        self.client_port = find_free_port()
        self._select_instances = select_instances or (lambda requested: [requested])
        entity = AE(ae_title="ARCHIVE")
        for sop_class in (FIND_CLASS, *retrieve_classes):
            entity.add_supported_context(sop_class)
        for sop_class in IMAGE_CLASSES:
            entity.add_supported_context(sop_class, uid.ExplicitVRLittleEndian, scu_role=True, scp_role=True)
            entity.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
        handlers = [
            (evt.EVT_CONN_OPEN, configure_socket),
            (evt.EVT_C_FIND, self._handle_find),
            (evt.EVT_C_GET, self._handle_get),
            (evt.EVT_C_MOVE, self._handle_move),
        ]
        server = entity.start_server((HOST, 0), block=False, evt_handlers=handlers)
        stack.callback(entity.shutdown)
        self.address = f"ARCHIVE@{HOST}:{server.server_address[1]}"

    def _handle_find(self, event):
        query = event.identifier
        self.queries.append(query)
        level_keyword = LEVEL_KEYWORDS[query.QueryRetrieveLevel]
        matches = {
            instance.get(level_keyword): instance
            for instance in self.instances
            if query.StudyInstanceUID in ("", None, instance.StudyInstanceUID)
        }
        keywords = (level_keyword, "PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyDate", "Modality")
        for instance in matches.values():
            yield 0xFF00, make_sequence_item(**{keyword: instance.get(keyword, "") for keyword in keywords})

    def _handle_get(self, event):
        requested_uid = event.identifier.SOPInstanceUID
        selected = self._select_instances(next(each for each in self.instances if each.SOPInstanceUID == requested_uid))
        yield len(selected)
        for instance in selected:
            yield 0xFF00, instance

    def _handle_move(self, event):
        yield HOST, self.client_port
        yield from self._handle_get(event)


def test_unsafe_ids_are_never_sent(stack, run_retrieve):
    archive = MockArchive(stack, [make_instance("P1", 1)])
    exit_code, rows = run_retrieve(archive.address, ids=["", "*", "P?", "P1\\P2", "P\uff0a", "0000000", "1.23E+10"])
    assert (exit_code, [row["status"] for row in rows]) == (1, ["failed"] * 7)
    assert archive.queries == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["get", "move"])
def test_other_patients_and_raw_images_are_not_stored(method, stack, run_retrieve, tmp_path):
    other_patient = make_instance("P10", 2)
    raw = make_instance("P1", 1, 2, SOPClassUID=uid.DigitalMammographyXRayImageStorageForProcessing)
    instances = [make_instance("P1", 1), raw, other_patient]
    archive = MockArchive(stack, instances, select_instances=lambda requested: [other_patient, requested])
    exit_code, rows = run_retrieve(archive.address, "--method", method, "--port", archive.client_port, ids=["P1", "p1"])
    assert (exit_code, [row["status"] for row in rows]) == (0, ["fetched", "not found"])
    assert (rows[0]["files"], rows[0]["left_in_archive"]) == ("1", "1")
    assert [path.stem for path in (tmp_path / "out").rglob("*.dcm")] == ["1.1.1.1"]


def send_with_other_patient(requested):
    instance = copy.deepcopy(requested)
    instance.PatientID = "P2"
    return [instance]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("select_instances", "expected_message"),
    [
        (send_with_other_patient, "belongs to another patient"),
        (lambda requested: [], "reported success without sending"),
    ],
)
def test_an_image_counts_only_if_it_arrives(select_instances, expected_message, stack, run_retrieve, tmp_path):
    archive = MockArchive(stack, [make_instance("P1", 1)], select_instances=select_instances)
    exit_code, (row,) = run_retrieve(archive.address, ids=["P1"])
    assert (exit_code, row["status"]) == (1, "failed")
    assert expected_message in row["message"]
    assert not list((tmp_path / "out").rglob("*.dcm"))


@pytest.mark.slow
def test_an_id_of_several_patients_is_not_fetched(stack, run_retrieve, list_fetched):
    instances = [
        make_instance("P1", 1, IssuerOfPatientID="NORTH"),
        make_instance("P1", 2, IssuerOfPatientID="SOUTH", AccessionNumber="A1"),
        make_instance("P2", 3, AccessionNumber="A1"),
    ]
    archive = MockArchive(stack, instances)
    assert "--issuer" in run_retrieve(archive.address, ids=["P1"])[1][0]["message"]
    assert "several patients" in run_retrieve(archive.address, ids=["A1"], column="accession")[1][0]["message"]
    assert list_fetched() == set()
    run_retrieve(archive.address, "--issuer", "SOUTH", ids=["P1"])
    assert list_fetched() == {"1.2.1.1"}


def test_an_archive_without_c_get_is_reported(stack, run_retrieve):
    archive = MockArchive(stack, [make_instance("P1", 1)], retrieve_classes=[MOVE_CLASS])
    with pytest.raises(MammosegError, match="try the other --method"):
        run_retrieve(archive.address, ids=["P1"])


def test_no_request_is_made_outside_the_hours(stack, run_retrieve, list_fetched, monkeypatch):
    archive = MockArchive(stack, [make_instance("P1", 1)])
    query_counts = []  # at each reading of the clock

    def read_clock():
        query_counts.append(len(archive.queries))
        return datetime(2024, 1, 31, 18 if len(query_counts) < 5 else 19)

    monkeypatch.setattr(throttle, "datetime", SimpleNamespace(now=read_clock))
    monkeypatch.setattr(throttle, "_CLOCK_POLL_INTERVAL_SECONDS", 0)
    run_retrieve(archive.address, "--hours", "19:00-07:00", ids=["P1"])
    assert (query_counts[:6], list_fetched()) == ([0, 0, 0, 0, 0, 1], {"1.1.1.1"})


def test_no_response_is_awaited_on_a_closed_connection(stack):
    entity = create_requestor("MAMMOSEG")
    entity.add_requested_context(FIND_CLASS)
    entity.dimse_timeout = None
    association = request_association(entity, RemoteAE.parse(MockArchive(stack, []).address, "--from"))
    stack.close()
    wait_until(lambda: association.dimse_timeout == 0, timeout=30)
    assert [association.dimse.get_msg(block=True) for _ in range(3)] == [(None, None)] * 3
