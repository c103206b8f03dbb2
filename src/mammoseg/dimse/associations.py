"""Requesting associations, and explaining why one failed."""

import socket
import ssl
import threading
from collections.abc import Sequence
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event

from mammoseg.dimse.addresses import RemoteAE
from mammoseg.dimse.spool import ANNOUNCED_PDU_BYTES
from mammoseg.dimse.tls import describe_tls_error

CONNECTION_TIMEOUT_SECONDS = 10
RESPONSE_TIMEOUT_SECONDS = 60


def create_requestor(ae_title: str) -> AE:
    """Return an AE that calls with `ae_title`, and whose waits are all bounded.

    Args:
        ae_title: The local AE title.
    """
    entity = AE(ae_title=ae_title)
    entity.connection_timeout = CONNECTION_TIMEOUT_SECONDS
    entity.dimse_timeout = RESPONSE_TIMEOUT_SECONDS
    return entity


def request_association(entity: AE, remote: RemoteAE, handlers: Sequence[Any] = (), **options: Any) -> Association:
    """Request an association. The caller checks whether it was established.

    Args:
        entity: The local AE.
        remote: The AE to connect to.
        handlers: pynetdicom event handlers.
        options: Further arguments of `AE.associate`.
    """
    association = entity.associate(
        remote.host,
        remote.port,
        ae_title=remote.ae_title,
        max_pdu=ANNOUNCED_PDU_BYTES,
        tls_args=(remote.tls_context, remote.host) if remote.tls_context else None,
        evt_handlers=[(evt.EVT_CONN_OPEN, configure_socket), *handlers],
        **options,
    )
    if association.is_established:
        threading.Thread(target=_end_waits_after_disconnect, args=(association,), daemon=True).start()
    return association


def _end_waits_after_disconnect(association: Association) -> None:
    """A request that is sent just as the connection breaks would wait for the whole response timeout.

    pynetdicom queues one empty message to end such a wait, but its own thread may take that message first.
    """
    association.dul.join()
    association.dimse_timeout = 0
    association.dimse.msg_queue.put((None, None))


def configure_socket(event: Event) -> None:
    """Handle `EVT_CONN_OPEN`. Without a timeout, a write to a peer that has stopped reading would never return.

    Args:
        event: pynetdicom's event.
    """
    transport: Any = event.assoc.dul.socket
    transport.socket.settimeout(RESPONSE_TIMEOUT_SECONDS)
    # A message is several small writes, each of which Nagle's algorithm would delay by a round trip.
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def describe_association_failure(association: Association, remote: RemoteAE) -> str:
    """Return why `association` was not established. pynetdicom only logs that, so this connects to `remote` again.

    Args:
        association: The result of `request_association`.
        remote: The AE that was called.
    """
    if association.is_rejected:
        reason = getattr(association.acceptor.primitive, "reason_str", "")
        return f"it rejected the association: {reason.lower()}"
    try:
        with socket.create_connection((remote.host, remote.port), CONNECTION_TIMEOUT_SECONDS) as connection:
            if remote.tls_context:
                remote.tls_context.wrap_socket(connection, server_hostname=remote.host).close()
    except ssl.SSLError as error:
        return f"TLS failed: {describe_tls_error(error)}"
    except OSError as error:
        return error.strerror or "the connection timed out"
    requirement = "a client certificate" if remote.tls_context else "TLS"
    return f"it closed the connection or did not respond; does it require {requirement}?"
