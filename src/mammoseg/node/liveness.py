"""Whether a node is running, as seen by another process that may have only read access.

The node holds an exclusive lock on an empty SQLite database, which the system releases however the process ends.
Unlike a lock file, that can be tested without write access, on every platform, and from outside a container. The
file's modification time is a heartbeat, which reveals a process that is suspended.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from mammoseg.node.database import DATABASE_DIRECTORY, format_sqlite_uri

_FILENAME = "running.sqlite"
_HEARTBEAT_INTERVAL_SECONDS = 10
_MAX_HEARTBEAT_AGE_SECONDS = 120


class Liveness(StrEnum):
    """The values are displayed by `mammoseg status`."""

    RUNNING = "running"
    NOT_RESPONDING = "not responding"
    NOT_RUNNING = "not running"


@contextmanager
def signal_liveness(results_directory: Path) -> Iterator[None]:
    """Make `get_liveness` report a running node in `results_directory` until the block ends.

    Args:
        results_directory: The node's results directory.
    """
    path = results_directory / DATABASE_DIRECTORY / _FILENAME
    stop_event = threading.Event()

    def send_heartbeats() -> None:
        while not stop_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):
                os.utime(path)

    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        os.utime(path)
        threading.Thread(target=send_heartbeats, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()


def get_liveness(results_directory: Path) -> Liveness:
    """Return whether a node is running in `results_directory`.

    Args:
        results_directory: The node's results directory.
    """
    path = results_directory / DATABASE_DIRECTORY / _FILENAME
    if not path.exists():
        return Liveness.NOT_RUNNING
    try:
        with closing(sqlite3.connect(format_sqlite_uri(path, "mode=ro"), uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise OSError(f"{path}: {error}") from None
        heartbeat_age = time.time() - path.stat().st_mtime
        return Liveness.RUNNING if heartbeat_age < _MAX_HEARTBEAT_AGE_SECONDS else Liveness.NOT_RESPONDING
    return Liveness.NOT_RUNNING
