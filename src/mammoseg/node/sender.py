"""The Storage SCU. An object that the archive does not store is set aside, and never blocks the others."""

import logging
import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import pydicom
from pydicom import uid
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from mammoseg.dimse.addresses import RemoteAE
from mammoseg.dimse.associations import create_requestor, describe_association_failure, request_association
from mammoseg.dimse.statuses import is_out_of_resources
from mammoseg.node.delivery_queue import Delivery, DeliveryQueue, DeliveryState
from mammoseg.outputs.dicom.common import OBJECT_KINDS

log = logging.getLogger("mammoseg.node")

PROPOSED_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

_POLL_INTERVAL_SECONDS = 0.2
_MIN_RECONNECT_DELAY_SECONDS = 1.0
_MAX_RECONNECT_DELAY_SECONDS = 30.0
_BUSY_RETRY_DELAY_SECONDS = 15.0
_MAX_CONSECUTIVE_BUSY = 10  # An archive that is full is not offered the whole queue.
# A failure may be the fault of the object or of the archive. After the quick retries the object is set aside, and
# gets the remaining retries over the next day and a half.
_RETRY_DELAYS_SECONDS = (1, 4, 60, 300, 1800, 7200, 21600, 86400)
_QUICK_RETRY_COUNT = 2

# Success, the general warnings, and "duplicate SOP instance", which means that the archive has the object.
_STORED_STATUSES = (0x0000, 0x0001, 0x0107, 0x0116, 0x0111)
# Invalid object instance, SOP class not supported, and not authorised.
_PERMANENT_FAILURE_STATUSES = (0x0117, 0x0122, 0x0124)


class _Outcome(Enum):
    STORED = auto()
    BUSY = auto()  # retried indefinitely
    FAILED = auto()  # retried a few times
    REFUSED = auto()  # retried after a restart


@dataclass(frozen=True)
class _AttemptResult:
    outcome: _Outcome
    reason: str = ""


class Sender:
    """Sends the objects of a `DeliveryQueue`. Creating one makes every unsent object due.

    Args:
        ae_title: The local AE title.
        destination: The archive.
        results_directory: The node's results directory.
        queue: The destination's delivery queue.
    """

    def __init__(self, ae_title: str, destination: RemoteAE, results_directory: Path, queue: DeliveryQueue) -> None:
        self._destination = destination
        self._results_directory = results_directory
        self._queue = queue
        self._entity = create_requestor(ae_title)
        for kind in OBJECT_KINDS:
            self._entity.add_requested_context(kind.sop_class_uid, list(PROPOSED_SYNTAXES))
        queue.set_connection_error("")
        queue.retry_all()
        for note in queue.list_unsent_notes():
            if not (results_directory / note.object.path).exists():
                queue.mark_sent(note)  # By deleting a note, the user confirms that its objects were deleted by hand.

    def run(self, stop_event: threading.Event) -> None:
        """Send whatever is due, until `stop_event` is set.

        Args:
            stop_event: Set by another thread to end the loop.
        """
        delay = _MIN_RECONNECT_DELAY_SECONDS
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            try:
                if not self._queue.get_next_due():
                    continue
                error_message = self._send_due_objects(stop_event)
                self._queue.set_connection_error(error_message)
            except sqlite3.Error as error:
                error_message = f"the database cannot be written: {error}"
            except OSError as error:
                error_message = error.strerror or str(error)
            except Exception as error:  # The thread must survive any failure, and a message could quote a header.
                error_message = type(error).__name__
            if error_message:
                log.warning(
                    "sending to %s failed (%s); trying again in %.0f s", self._destination, error_message, delay
                )
                stop_event.wait(delay)
                delay = min(2 * delay, _MAX_RECONNECT_DELAY_SECONDS)
            else:
                delay = _MIN_RECONNECT_DELAY_SECONDS

    def _send_due_objects(self, stop_event: threading.Event) -> str:
        """Send over one association until nothing is due or it ends. Returns why sending must pause, if it must."""
        association = request_association(self._entity, self._destination)
        # If the archive rejects every presentation context, each object is refused without being sent.
        has_contexts = bool(association.accepted_contexts)
        if not has_contexts and not association.rejected_contexts:
            return describe_association_failure(association, self._destination)
        if has_contexts and not association.is_established:
            return "it closed the association immediately after accepting it"
        sent_counts: Counter[str] = Counter()
        busy_count = 0
        try:
            while not stop_event.is_set() and (association.is_established or not has_contexts):
                delivery = self._queue.get_next_due()
                if delivery is None:
                    break
                result = self._send_object(association, delivery)
                self._record_result(delivery, result)
                if result.outcome == _Outcome.STORED:
                    sent_counts[delivery.object.accession] += 1
                elif result.outcome == _Outcome.FAILED:
                    break  # The association may be in any state, so the other objects get a new one.
                busy_count = busy_count + 1 if result.outcome == _Outcome.BUSY else 0
                if busy_count == _MAX_CONSECUTIVE_BUSY:
                    return "it is out of resources"
        finally:
            association.release()
            for accession, count in sent_counts.items():
                log.info("sent %d objects to %s (accession %s)", count, self._destination, accession or "unknown")
        return ""

    def _send_object(self, association: Association, delivery: Delivery) -> _AttemptResult:
        try:
            dataset = pydicom.dcmread(self._results_directory / delivery.object.path)
            sop_instance_uid, sop_class_uid = dataset.SOPInstanceUID, dataset.SOPClassUID
        except Exception as error:  # The parser's message could quote the header.
            reason = getattr(error, "strerror", None) or "it is damaged"
            return _AttemptResult(_Outcome.FAILED, f"its file cannot be read: {reason}")
        if all(context.abstract_syntax != sop_class_uid for context in association.accepted_contexts):
            return _AttemptResult(_Outcome.REFUSED, f"the archive does not accept {sop_class_uid.name}")
        if sop_instance_uid != delivery.object.sop_instance_uid or not self._queue.begin_attempt(delivery):
            return _AttemptResult(_Outcome.FAILED, "a newer version has replaced it")
        try:
            status = association.send_c_store(dataset).get("Status")
        except RuntimeError:  # The association has ended meanwhile.
            status = None
        except ValueError:
            return _AttemptResult(_Outcome.REFUSED, "it cannot be encoded in the archive's transfer syntax")
        result = _interpret_status(status)
        if status is not None and result.outcome != _Outcome.STORED:
            self._queue.mark_not_stored(delivery)
        return result

    def _record_result(self, delivery: Delivery, result: _AttemptResult) -> None:
        path = delivery.object.path
        if result.outcome == _Outcome.STORED:
            self._queue.mark_sent(delivery)
            log.debug("sent %s", path)
            return
        state = DeliveryState.SET_ASIDE
        retry_delay: float | None = None
        if result.outcome == _Outcome.BUSY:
            state, retry_delay = DeliveryState.WAITING, _BUSY_RETRY_DELAY_SECONDS
        elif result.outcome == _Outcome.FAILED and delivery.failure_count < len(_RETRY_DELAYS_SECONDS):
            retry_delay = _RETRY_DELAYS_SECONDS[delivery.failure_count]
            if delivery.failure_count < _QUICK_RETRY_COUNT:
                state = DeliveryState.WAITING
            delivery = replace(delivery, failure_count=delivery.failure_count + 1)
        self._queue.mark_failed(delivery, state, result.reason, retry_delay)

        is_set_aside = state == DeliveryState.SET_ASIDE
        log.log(
            logging.ERROR if is_set_aside else logging.WARNING,
            "%s %s (accession %s): %s; %s",
            path,
            "is set aside" if is_set_aside else "was not sent",
            delivery.object.accession or "unknown",
            result.reason,
            "it is tried again after a restart" if retry_delay is None else f"trying again in {retry_delay:.0f} s",
        )


def _interpret_status(status: int | None) -> _AttemptResult:
    """The archive's Error Comment is omitted, because it could quote a name."""
    if status is None:
        return _AttemptResult(_Outcome.FAILED, "the archive aborted the association, or did not respond")
    if status in _STORED_STATUSES or status >> 12 == 0xB:  # 0xBxxx are warnings
        return _AttemptResult(_Outcome.STORED)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "unknown"
    reason = f"status 0x{status:04X} ({meaning})"
    if is_out_of_resources(status):
        return _AttemptResult(_Outcome.BUSY, reason)
    if status in _PERMANENT_FAILURE_STATUSES or status >> 8 == 0xA9:  # 0xA9xx: the data set does not match its class
        return _AttemptResult(_Outcome.REFUSED, reason)
    return _AttemptResult(_Outcome.FAILED, reason)
