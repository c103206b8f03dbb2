"""A Query/Retrieve SCU (study root) that reconnects, retries, and keeps to a `Throttle`."""

import ipaddress
import logging
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import _config, build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from mammoseg.core.errors import MammosegError
from mammoseg.dimse import statuses
from mammoseg.dimse.addresses import AllowedCaller, ListenerConfig, RemoteAE
from mammoseg.dimse.associations import create_requestor, describe_association_failure, request_association
from mammoseg.dimse.listener import ACCEPTED_SYNTAXES, open_listener
from mammoseg.dimse.spool import limit_connection
from mammoseg.retrieval.storage import MAX_OBJECT_BYTES, RetrievedFiles
from mammoseg.retrieval.throttle import Throttle

log = logging.getLogger("mammoseg.retrieval")

FIND_CLASS = uid.UID("1.2.840.10008.5.1.4.1.2.2.1")
MOVE_CLASS = uid.UID("1.2.840.10008.5.1.4.1.2.2.2")
GET_CLASS = uid.UID("1.2.840.10008.5.1.4.1.2.2.3")
# C-GET proposes each class in each transfer syntax, so that the archive need not transcode.
IMAGE_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.BreastTomosynthesisImageStorage,  # of synthesized 2D views
    uid.SecondaryCaptureImageStorage,
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    # An archive whose query replies omit the SOP class sends raw images too. They are discarded, not failed.
    uid.DigitalMammographyXRayImageStorageForProcessing,
)
NOTE_CLASS = uid.KeyObjectSelectionDocumentStorage

_MAX_ATTEMPTS = 3
_MAX_INITIAL_QUERY_FAILURES = 3
_RETRY_DELAY_SECONDS = 1.0
_MAX_RECONNECT_DELAY_SECONDS = 30.0
RETRIEVE_TIMEOUT_SECONDS = 600  # An old study may come from tape.
_MOVE_DESTINATION_UNKNOWN = 0xA801


class RetrieveMethod(StrEnum):
    GET = "get"
    MOVE = "move"


class ArchiveError(MammosegError):
    """No request can succeed: the archive is unreachable, or is not configured for this client."""


class RequestError(MammosegError):
    """One request failed. Others may succeed."""


@dataclass(frozen=True)
class ArchiveConfig:
    """How to reach the archive and, for C-MOVE, how it reaches the local listener."""

    remote: RemoteAE
    ae_title: str = "MAMMOSEG"
    method: RetrieveMethod = RetrieveMethod.GET
    reconnect_timeout_seconds: float = 600
    listener_host: str | None = None  # None for the local address of the connection to the archive
    listener_port: int = 11112
    allowed_callers: tuple[AllowedCaller, ...] = ()  # besides the archive's own address
    listener_tls_context: ssl.SSLContext | None = None


@dataclass(frozen=True)
class FindReply:
    """The matches of one C-FIND, and whether the archive said that there are more."""

    matches: list[Dataset]
    is_truncated: bool


class ArchiveClient:
    """Makes one request at a time. Call `close` when finished.

    Args:
        config: How to reach the archive.
        files: Stores what the archive sends.
        throttle: Limits the rate and the hours of requests.
    """

    def __init__(self, config: ArchiveConfig, files: RetrievedFiles, throttle: Throttle) -> None:
        # pynetdicom would format every identifier for its log, which is slow and quotes patient ids.
        _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
        self._config = config
        self._files = files
        self._throttle = throttle
        self._entity = create_requestor(config.ae_title)
        self._entity.dimse_timeout = RETRIEVE_TIMEOUT_SECONDS
        self._entity.network_timeout = None
        # Queries have their own association, because that of C-GET spools every data set to disk.
        self._associations: dict[str, Association] = {}
        self._listener_stack = ExitStack()
        self._is_listening = False
        self._has_connected = False
        self._has_answered_query = False
        self._failed_query_count = 0

    def close(self) -> None:
        """Release the associations and stop the listener."""
        self._release_associations()
        self._listener_stack.close()

    def find(self, level: str, keys: Mapping[str, str]) -> FindReply:
        """Query the archive.

        Args:
            level: `STUDY`, `SERIES` or `IMAGE`.
            keys: Values by attribute keyword. An empty value requests that attribute.

        Raises:
            RequestError: If every attempt failed.
        """
        identifier = _make_identifier(level, keys)

        def send_request(association: Association) -> FindReply:
            matches = []
            status = None
            has_unreadable_match = False
            for response, match in association.send_c_find(identifier, FIND_CLASS):
                status = response.get("Status")
                if status in statuses.PENDING:
                    if match is None:
                        has_unreadable_match = True
                    else:
                        matches.append(match)
            if status is None or (status != statuses.SUCCESS and not matches):
                raise RequestError(f"a query failed: {_describe_status(status)}")
            # Archives end a reply that is over their limit with a cancel, warning or failure status.
            return FindReply(matches, is_truncated=status != statuses.SUCCESS or has_unreadable_match)

        try:
            reply = self._request_with_retries(FIND_CLASS, send_request)
        except RequestError as error:
            self._failed_query_count += 1
            if not self._has_answered_query and self._failed_query_count == _MAX_INITIAL_QUERY_FAILURES:
                raise ArchiveError(f"{self._config.remote} answers no query; {error}") from None
            raise
        self._has_answered_query = True
        return reply

    def fetch_instance(self, study_uid: str, series_uid: str, sop_instance_uid: str) -> None:
        """Have the archive send one instance to `RetrievedFiles`, which must expect it.

        Args:
            study_uid: The Study Instance UID.
            series_uid: The Series Instance UID.
            sop_instance_uid: The object's SOP Instance UID.

        Raises:
            RequestError: If it was not received in any attempt. The archive's own status is not trusted.
        """
        keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": sop_instance_uid}
        identifier = _make_identifier("IMAGE", keys)
        is_move = self._config.method == RetrieveMethod.MOVE

        def send_request(association: Association) -> None:
            if is_move:
                self._start_listener(association)
                responses = association.send_c_move(identifier, self._config.ae_title, MOVE_CLASS)
            else:
                responses = association.send_c_get(identifier, GET_CLASS)
            status = _get_final_status(responses)
            self._throttle.charge(self._files.pop_received_byte_count())
            self._files.raise_write_error()
            if status == _MOVE_DESTINATION_UNKNOWN:
                raise ArchiveError(f"the archive does not know the C-MOVE destination {self._config.ae_title}")
            if not self._files.is_settled(sop_instance_uid):
                reason = self._files.get_refusal_reason(sop_instance_uid) or _describe_status(status)
                raise RequestError(f"an image was not received: {reason}")

        self._request_with_retries(MOVE_CLASS if is_move else GET_CLASS, send_request)

    def _request_with_retries[T](self, sop_class: uid.UID, send_request: Callable[[Association], T]) -> T:
        attempt_count = 0
        while True:
            self._wait_for_turn()
            association = self._get_association(sop_class)
            try:
                return send_request(association)
            except (RequestError, RuntimeError) as error:  # pynetdicom raises the latter on an ended association.
                attempt_count += 1
                if attempt_count == _MAX_ATTEMPTS:
                    raise RequestError(str(error)) from None
            self._release_associations()
            time.sleep(_RETRY_DELAY_SECONDS)

    def _wait_for_turn(self) -> None:
        self._throttle.wait_for_request()
        if not self._throttle.is_active():
            self._release_associations()
            log.info("Waiting for the hours given with --hours.")
            self._throttle.wait_until_active()

    def _get_association(self, sop_class: uid.UID) -> Association:
        """Return an established association. An archive that has answered before is given time to come back."""
        association = self._associations.get(sop_class)
        deadline = time.monotonic() + (self._config.reconnect_timeout_seconds if self._has_connected else 0)
        delay = _RETRY_DELAY_SECONDS
        while association is None or not association.is_established:
            association = self._request_association(sop_class)
            is_supported = any(context.abstract_syntax == sop_class for context in association.accepted_contexts)
            if association.is_established and is_supported:
                break
            remote = self._config.remote
            if not is_supported and association.rejected_contexts:
                association.release()
                hint = "" if sop_class == FIND_CLASS else "; try the other --method"
                raise ArchiveError(f"{remote} does not support {sop_class.name}{hint}")
            reason = describe_association_failure(association, remote)
            if time.monotonic() >= deadline:
                raise ArchiveError(f"{remote} cannot be reached: {reason}")
            log.warning("%s cannot be reached (%s); trying again in %.0f s.", remote, reason, delay)
            time.sleep(delay)
            delay = min(2 * delay, _MAX_RECONNECT_DELAY_SECONDS)
        self._has_connected = True
        self._associations[sop_class] = association
        return association

    def _request_association(self, sop_class: uid.UID) -> Association:
        contexts = [build_context(sop_class)]
        if sop_class != GET_CLASS:
            return request_association(self._entity, self._config.remote, contexts=contexts)
        handlers = [
            (evt.EVT_CONN_OPEN, limit_connection, [self._files.spool_directory, MAX_OBJECT_BYTES, _log_refusal]),
            (evt.EVT_C_STORE, self._files.handle_store),
        ]
        return request_association(
            self._entity,
            self._config.remote,
            handlers,
            contexts=[*contexts, *_build_storage_contexts()],
            ext_neg=[build_role(storage_class, scp_role=True) for storage_class in (*IMAGE_CLASSES, NOTE_CLASS)],
        )

    def _start_listener(self, association: Association) -> None:
        if self._is_listening:
            return
        transport: Any = association.dul.socket
        local_address = transport.socket.getsockname()[0]
        archive_address = transport.socket.getpeername()[0]
        config = self._config
        listener_config = ListenerConfig(
            config.ae_title,
            config.listener_host or local_address,
            config.listener_port,
            (AllowedCaller(None, ipaddress.ip_network(archive_address)), *config.allowed_callers),
            config.listener_tls_context,
        )
        self._listener_stack.enter_context(
            open_listener(
                listener_config,
                self._files.handle_store,
                _log_refusal,
                spool_directory=self._files.spool_directory,
                max_object_bytes=MAX_OBJECT_BYTES,
            )
        )
        self._is_listening = True

    def _release_associations(self) -> None:
        while self._associations:
            _, association = self._associations.popitem()
            association.release()


def _build_storage_contexts() -> list[PresentationContext]:
    contexts = [build_context(storage_class, syntax) for storage_class in IMAGE_CLASSES for syntax in ACCEPTED_SYNTAXES]
    return [*contexts, build_context(NOTE_CLASS)]


def _make_identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(identifier, keyword, value or None)
    return identifier


def _get_final_status(responses: Iterable[tuple[Dataset, Dataset | None]]) -> int | None:
    status = None
    for response, _ in responses:
        status = response.get("Status")
    return status


def _describe_status(status: int | None) -> str:
    """The archive's Error Comment is omitted, because it could quote a name."""
    if status is None:
        return "the archive closed the connection or did not respond; is this AE title registered there?"
    if status == statuses.SUCCESS:
        return "the archive reported success without sending it"
    return f"the archive responded with status 0x{status:04X}"


def _log_refusal(peer: str, reason: str) -> None:
    log.warning("Refused %r: %s.", peer, reason)
