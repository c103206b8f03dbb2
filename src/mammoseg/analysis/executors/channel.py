"""The connection between a worker process and its parent."""

import pickle
from contextlib import suppress
from typing import IO, Any


class Channel:
    """One end of the connection. Both ends are processes of one run, so messages are pickled.

    Args:
        reader: The stream from the other end.
        writer: The stream to the other end.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: object) -> None:
        """Send `message`, or raise EOFError if the other end is closed."""
        try:
            pickle.dump(message, self._writer, pickle.HIGHEST_PROTOCOL)
            self._writer.flush()
        except (OSError, ValueError):
            raise EOFError from None

    def receive(self) -> Any:
        """Return the next message, or raise EOFError if the other end is closed."""
        try:
            return pickle.load(self._reader)
        except (OSError, ValueError, pickle.UnpicklingError):
            raise EOFError from None

    def close(self) -> None:
        """Close both streams."""
        for stream in (self._reader, self._writer):
            with suppress(OSError):
                stream.close()
