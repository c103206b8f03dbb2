"""The node's handling of C-STORE requests."""

import logging
import sqlite3
from contextlib import suppress

from pydicom import Dataset
from pynetdicom.events import Event

from mammoseg.dimse.spool import get_spool, open_received_file
from mammoseg.dimse.statuses import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, SUCCESS, make_failure_response
from mammoseg.images.io.dicom.elements import get_short_text, get_text
from mammoseg.images.io.dicom.filter import RESULT_MANUFACTURER
from mammoseg.images.io.dicom.parser import salvage_header
from mammoseg.node.storage import ReceivedImages

log = logging.getLogger("mammoseg.node")


class Receiver:
    """The handlers of the node's listener.

    Args:
        images: The storage of received images.
    """

    def __init__(self, images: ReceivedImages) -> None:
        self._images = images

    def handle_store(self, event: Event) -> int | Dataset:
        """Store the object of a C-STORE request, and return the response.

        Args:
            event: pynetdicom's event.
        """
        spool = get_spool(event)
        oversized_reason = f"the object is over the limit of {spool.max_bytes / 10**6:g} MB"
        try:
            self._store_object(event)
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            return self._refuse_object(event, OUT_OF_RESOURCES, f"the object cannot be stored: {reason}")
        except Exception:  # The parser's message could quote the header.
            reason = oversized_reason if spool.is_oversized else "the object cannot be parsed"
            return self._refuse_object(event, CANNOT_UNDERSTAND, reason)
        if spool.is_oversized:
            # "Out of resources" would ask the sender to try the same object again.
            return self._refuse_object(event, CANNOT_UNDERSTAND, oversized_reason)
        return SUCCESS

    def _store_object(self, event: Event) -> None:
        with open_received_file(event) as temporary_path:
            header = salvage_header(temporary_path)
            if get_text(header, "Manufacturer") == RESULT_MANUFACTURER:
                return  # The archive has forwarded one of our results back.
            if get_spool(event).is_oversized:
                self._images.add_refused_header(temporary_path, header)
                return
            path = self._images.add_image(temporary_path, header)
        accession = get_short_text(header, "AccessionNumber") or "unknown"
        log.debug("received %s/%s (accession %s)", path.parent.name, path.name, accession)

    def _refuse_object(self, event: Event, status: int, reason: str) -> Dataset:
        requestor = event.assoc.requestor
        self.record_refusal(f"{requestor.ae_title}@{requestor.address}", reason)
        return make_failure_response(status, reason)

    def record_refusal(self, peer: str, reason: str) -> None:
        """Log that a connection or an object of `peer` was refused, and count it for `mammoseg status`.

        Args:
            peer: The peer's address, with its AE title if that is known.
            reason: Why it was refused.
        """
        log.warning("refused %r: %s", peer, reason)
        with suppress(sqlite3.Error):  # On a full disk, which `mammoseg status` detects by itself.
            self._images.study_log.record_refusal(peer, reason)
