"""Receiving objects of any size in bounded memory.

pynetdicom reads a PDU of any declared length, and buffers a whole object in memory before it calls a handler. Its own
option for files has no size limit, leaves the file behind after an abort, and cannot respond when the disk is full.
"""

import errno
import os
import shutil
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from pynetdicom import evt
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.events import Event

from mammoseg.core.filesystem import reserve_temporary_path
from mammoseg.dimse.tls import describe_tls_error

ANNOUNCED_PDU_BYTES = 2**20
MAX_PDU_BYTES = 64 * 2**20  # Some senders ignore the announced length, and send an image in one PDU.

# Called with the peer and the reason when a connection or an object is refused.
RefusalHandler = Callable[[str, str], None]

_MAX_COMMAND_BYTES = 2**16
_OVERSIZED_PREFIX_BYTES = 2**20
_FILE_PREAMBLE = bytes(128) + b"DICM"
_RESERVED_DISK_FRACTION = 0.02
_MAX_RESERVED_BYTES = 2**29


class Spool(BytesIO):
    """Replaces pynetdicom's buffer, and writes one data set to an anonymous temporary file.

    After a write error the rest is discarded, so that the sender can still get a response. Of an oversized data set,
    only a prefix is retained, from which its header can be read.

    Args:
        directory: Where the temporary file is created.
        max_bytes: The size above which the data set is oversized.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self.received_bytes = 0
        self._write_error: OSError | None = None
        self._file: IO[bytes] | None = None

    @property
    def is_oversized(self) -> bool:
        return self.received_bytes > self.max_bytes

    def write(self, fragment: Any) -> int:
        offset = self.received_bytes
        self.received_bytes += len(fragment)
        if self._write_error:
            return len(fragment)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
            if not self.is_oversized:
                self._file.write(fragment)
            elif offset < _OVERSIZED_PREFIX_BYTES:
                self._file.write(fragment[: _OVERSIZED_PREFIX_BYTES - offset])
            else:
                self._file.truncate(_OVERSIZED_PREFIX_BYTES)
        except OSError as error:
            self._write_error = error
            self.discard()
        return len(fragment)

    def open_content(self) -> IO[bytes]:
        """Return the data set from its start, or raise the OSError that prevented it from being written."""
        if self._write_error:
            raise self._write_error
        if not self._file:
            return BytesIO()
        self._file.seek(0)
        return self._file

    def discard(self) -> None:
        """Delete the temporary file."""
        if self._file:
            with suppress(OSError):
                self._file.close()


def limit_connection(event: Event, directory: Path, max_object_bytes: int, on_refusal: RefusalHandler) -> None:
    """Handle `EVT_CONN_OPEN`: bound the connection's PDUs, and give each of its data sets a `Spool`.

    Args:
        event: pynetdicom's event.
        directory: Where the spools are created.
        max_object_bytes: The size above which a spool is oversized.
        on_refusal: Called when the connection is closed because of an oversized PDU or a TLS error.
    """
    association: Any = event.assoc
    transport = association.dul.socket
    dimse = association.dimse
    address = event.address[0]  # type: ignore[attr-defined]
    receive = transport.recv

    def receive_within_limits(size: int) -> bytearray:
        command_bytes = dimse.message.encoded_command_set.tell() if dimse.message else 0
        if size > MAX_PDU_BYTES or command_bytes > _MAX_COMMAND_BYTES:
            on_refusal(address, f"a PDU is over the limit of {MAX_PDU_BYTES >> 20} MB, or the peer does not send DICOM")
            raise ConnectionAbortedError  # pynetdicom closes the connection.
        try:
            return receive(size)
        except ssl.SSLError as error:
            on_refusal(address, f"TLS failed: {describe_tls_error(error)}")
            raise

    def attach_spool(_: Event) -> None:
        if dimse.message is None:
            dimse.message = DIMSEMessage()
            dimse.message.data_set = Spool(directory, max_object_bytes)

    transport.recv = receive_within_limits
    association.bind(evt.EVT_PDU_RECV, attach_spool)


def get_spool(event: Event) -> Spool:
    """Return the spool of a C-STORE request on a connection that `limit_connection` has handled.

    Args:
        event: pynetdicom's event.
    """
    request: Any = event.request
    return request.DataSet


@contextmanager
def open_received_file(event: Event) -> Iterator[Path]:
    """Yield a private DICOM file with the data set of a C-STORE request. It is deleted unless the block moves it.

    Args:
        event: pynetdicom's event.
    """
    spool = get_spool(event)
    try:
        if is_disk_nearly_full(spool.directory):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with reserve_temporary_path(spool.directory / "object") as path:
            path.touch(mode=0o600)
            with path.open("wb") as file:
                file.write(_FILE_PREAMBLE + encode_file_meta(event.file_meta))
                shutil.copyfileobj(spool.open_content(), file, ANNOUNCED_PDU_BYTES)
                file.flush()
                os.fsync(file.fileno())
            yield path
    finally:
        spool.discard()


def is_disk_nearly_full(directory: Path) -> bool:
    """Return whether the disk is down to the reserve for results. A disk full of unanalysed images would stay full.

    Args:
        directory: Any directory on the disk.
    """
    usage = shutil.disk_usage(directory)
    return usage.free < min(_RESERVED_DISK_FRACTION * usage.total, _MAX_RESERVED_BYTES)
