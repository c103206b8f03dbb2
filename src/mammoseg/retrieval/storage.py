"""Retrieved files on disk. A study appears in `images/` only when all its images have been received."""

import re
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset
from pynetdicom.events import Event

from mammoseg.core.errors import NotAMammogram
from mammoseg.core.filesystem import compute_digest, restrict_to_owner, sync_parent_directories
from mammoseg.dimse import statuses
from mammoseg.dimse.spool import get_spool, open_received_file
from mammoseg.images.io.dicom.elements import get_text
from mammoseg.images.io.dicom.filter import check_is_2d_mammogram
from mammoseg.images.io.dicom.parser import salvage_header
from mammoseg.images.io.dicom.rejection import read_rejection_note

IMAGES_DIRECTORY = "images"
INCOMPLETE_DIRECTORY = "incomplete"
MAX_OBJECT_BYTES = 10**9


class RetrievedFiles:
    """Stores the expected instances of one study at a time, and refuses everything else.

    Args:
        output_directory: The directory in which `images/` and `incomplete/` are created.
    """

    def __init__(self, output_directory: Path) -> None:
        self.spool_directory = output_directory / INCOMPLETE_DIRECTORY
        self._images_directory = output_directory / IMAGES_DIRECTORY
        for directory in (self.spool_directory, self._images_directory):
            directory.mkdir(mode=0o700, exist_ok=True)
            restrict_to_owner(directory)
        for temporary_file in self.spool_directory.glob(".*.partial*"):
            temporary_file.unlink()
        self._lock = threading.RLock()  # The listener of C-MOVE stores in its own threads.
        self._study_uid = self._patient_id = ""
        self._expected_uids: Collection[str] = ()
        self._discarded_uids: set[str] = set()
        self._refusal_reasons: dict[str, str] = {}
        self._received_byte_count = 0
        self._write_error: OSError | None = None

    def expect_study(self, study_uid: str, patient_id: str, sop_instance_uids: Collection[str]) -> None:
        """From now on store only the instances `sop_instance_uids`, and only with this study and patient.

        Args:
            study_uid: The Study Instance UID.
            patient_id: The Patient ID in the study's query reply.
            sop_instance_uids: The instances that will be requested.
        """
        with self._lock:
            self._study_uid, self._patient_id = study_uid, patient_id
            self._expected_uids = sop_instance_uids
            self._discarded_uids = set()
            self._refusal_reasons = {}

    def handle_store(self, event: Event) -> int | Dataset:
        """Handle a C-STORE request, and return the response.

        Args:
            event: pynetdicom's event.
        """
        spool = get_spool(event)
        sop_instance_uid = str(event.file_meta.MediaStorageSOPInstanceUID)
        with self._lock:
            self._received_byte_count += spool.received_bytes
            if sop_instance_uid not in self._expected_uids:
                spool.discard()
                return statuses.make_failure_response(statuses.NOT_AUTHORIZED, "this instance was not requested")
            try:
                refusal_reason = self._store_object(event, sop_instance_uid)
            except OSError as error:
                self._write_error = error
                return statuses.make_failure_response(statuses.OUT_OF_RESOURCES, "the object cannot be stored")
            except Exception:  # The parser's message could quote the header.
                refusal_reason = "it cannot be parsed"
            if refusal_reason:
                self._refusal_reasons[sop_instance_uid] = refusal_reason
                return statuses.make_failure_response(statuses.CANNOT_UNDERSTAND, refusal_reason)
            return statuses.SUCCESS

    def _store_object(self, event: Event, sop_instance_uid: str) -> str:
        """Return why the object is refused, or an empty string."""
        with open_received_file(event) as temporary_path:
            header = salvage_header(temporary_path)
            if get_text(header, "StudyInstanceUID") != self._study_uid:
                return "it belongs to another study"
            if get_text(header, "PatientID") != self._patient_id:
                return "it belongs to another patient"
            # The header may show what the query replies did not.
            if not is_2d_mammogram(header) and not read_rejection_note(header):
                self._discarded_uids.add(sop_instance_uid)
                return ""
            if get_spool(event).is_oversized:
                return f"it is over the limit of {MAX_OBJECT_BYTES // 10**6} MB"
            path = self.spool_directory / self._get_relative_path(sop_instance_uid)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            temporary_path.replace(path)
        return ""

    def is_settled(self, sop_instance_uid: str) -> bool:
        """Return whether an expected instance is on disk, or was received and found to be no mammogram.

        Args:
            sop_instance_uid: The object's SOP Instance UID.
        """
        return sop_instance_uid in self._discarded_uids or self.is_stored(sop_instance_uid)

    def is_stored(self, sop_instance_uid: str) -> bool:
        """Return whether an expected instance is on disk, from this run or an earlier one.

        Args:
            sop_instance_uid: The object's SOP Instance UID.
        """
        relative_path = self._get_relative_path(sop_instance_uid)
        return any((directory / relative_path).exists() for directory in (self.spool_directory, self._images_directory))

    def get_refusal_reason(self, sop_instance_uid: str) -> str:
        """Return why an expected instance was refused, or an empty string.

        Args:
            sop_instance_uid: The object's SOP Instance UID.
        """
        return self._refusal_reasons.get(sop_instance_uid, "")

    def pop_received_byte_count(self) -> int:
        """Return the number of bytes received since the last call."""
        with self._lock:
            byte_count, self._received_byte_count = self._received_byte_count, 0
        return byte_count

    def raise_write_error(self) -> None:
        """Raise the error with which storing an object failed, if there was one. It would recur for every object."""
        if self._write_error:
            raise self._write_error

    def publish_study(self) -> None:
        """Move the received files of the expected study to `images/`."""
        with self._lock:
            self._expected_uids = ()
            source = self.spool_directory / _format_filename(self._study_uid)
            target = self._images_directory / source.name
            if not source.exists():
                return
            if target.exists():
                for path in list(source.iterdir()):
                    path.replace(target / path.name)
                with suppress(OSError):
                    source.rmdir()
            else:
                source.rename(target)
            sync_parent_directories(target)

    def has_study(self, study_uid: str) -> bool:
        """Return whether a study is in `images/`.

        Args:
            study_uid: The Study Instance UID.
        """
        return (self._images_directory / _format_filename(study_uid)).is_dir()

    def _get_relative_path(self, sop_instance_uid: str) -> Path:
        return Path(_format_filename(self._study_uid), f"{_format_filename(sop_instance_uid)}.dcm")


def is_2d_mammogram(header: Dataset) -> bool:
    """Return whether `header` may be that of an image that mammoseg analyses.

    Args:
        header: An object's header, or the attributes of query replies.
    """
    try:
        check_is_2d_mammogram(header)
    except NotAMammogram:
        return False
    return True


def _format_filename(uid_text: str) -> str:
    """Text from the network that is not a well-formed UID never becomes a path."""
    return uid_text if re.fullmatch(r"(?=.{1,64}$)[0-9]+(\.[0-9]+)*", uid_text) else compute_digest(uid_text)
