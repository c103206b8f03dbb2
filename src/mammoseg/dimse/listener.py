"""A Storage and Verification SCP."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from mammoseg.core.errors import MammosegError
from mammoseg.dimse.addresses import ListenerConfig
from mammoseg.dimse.associations import configure_socket
from mammoseg.dimse.spool import ANNOUNCED_PDU_BYTES, RefusalHandler, limit_connection
from mammoseg.images.io.dicom.codecs import READABLE_SYNTAXES

MAX_ASSOCIATIONS = 32

_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# In order of preference. Lossy syntaxes are last, so a sender that offers a choice is never asked to lose detail.
ACCEPTED_SYNTAXES = sorted(
    READABLE_SYNTAXES, key=lambda syntax: (syntax in _LOSSY_SYNTAXES, syntax != uid.ExplicitVRLittleEndian)
)

StoreHandler = Callable[[Event], int | Dataset]


@contextmanager
def open_listener(
    config: ListenerConfig,
    on_store: StoreHandler,
    on_refusal: RefusalHandler,
    *,
    spool_directory: Path,
    max_object_bytes: int,
) -> Iterator[int]:
    """Accept C-ECHO and C-STORE requests until the block ends. Yields the port.

    Args:
        config: The address to listen on, and the allowed calling AEs.
        on_store: Handles a C-STORE request, whose data set is in a `Spool`, and returns the response.
        on_refusal: Called when a connection is refused.
        spool_directory: Where data sets are written while they arrive.
        max_object_bytes: The size above which a data set is marked as oversized.
    """
    entity = AE(ae_title=config.ae_title)
    entity.maximum_pdu_size = ANNOUNCED_PDU_BYTES
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.add_supported_context(Verification)
    # Every storage class is accepted, so that a study which also holds a report or a volume is not refused half-way.
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), list(ACCEPTED_SYNTAXES))
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, configure_socket),
        (evt.EVT_CONN_OPEN, limit_connection, [spool_directory, max_object_bytes, on_refusal]),
        (evt.EVT_REQUESTED, _reject_unlisted_caller, [config, on_refusal]),
        (evt.EVT_C_STORE, on_store),
    ]
    try:
        server = entity.start_server(
            (config.host, config.port), block=False, ssl_context=config.tls_context, evt_handlers=handlers
        )
    except OSError as error:
        raise MammosegError(f"cannot listen on {config.host}:{config.port}: {error.strerror}") from None
    try:
        yield server.server_address[1] if server else config.port
    finally:
        entity.shutdown()


def _reject_unlisted_caller(event: Event, config: ListenerConfig, on_refusal: RefusalHandler) -> None:
    requestor = event.assoc.requestor
    ae_title = getattr(requestor.primitive, "calling_ae_title", "")
    if not config.is_caller_allowed(ae_title, requestor.address):
        on_refusal(f"{ae_title}@{requestor.address}", "the calling AE is not listed with --allow")
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # permanent; service user; calling AE title not recognised
        event.assoc.kill()
