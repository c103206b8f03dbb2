"""The node's SQLite database: its schema, its migration, and a connection that threads can share."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mammoseg.core.errors import MammosegError

DATABASE_DIRECTORY = "sent"

_FILENAME = "ledger.sqlite"
_BUSY_TIMEOUT_SECONDS = 60

# The script at index N takes a database from `user_version` N to N + 1. A new database runs them all. Version 0.4
# did not set `user_version`, so the first script finds its tables in place.
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS studies (name TEXT PRIMARY KEY, received REAL, state TEXT, cause TEXT DEFAULT '');
    CREATE INDEX IF NOT EXISTS by_age ON studies (state, received);
    CREATE TABLE IF NOT EXISTS arrivals (study TEXT, file TEXT, time REAL, PRIMARY KEY (study, file)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS deliveries (
        destination TEXT, instance TEXT, owner TEXT, path TEXT, state TEXT, changed REAL, due REAL,
        failures INTEGER DEFAULT 0, cause TEXT DEFAULT '', UNIQUE (destination, instance)
    );
    CREATE INDEX IF NOT EXISTS by_owner ON deliveries (owner, destination);
    CREATE INDEX IF NOT EXISTS by_due ON deliveries (destination, due) WHERE due IS NOT NULL;
    CREATE TABLE IF NOT EXISTS destinations (title TEXT PRIMARY KEY, trouble TEXT);
    """,
    """
    ALTER TABLE studies RENAME COLUMN cause TO reason;
    ALTER TABLE studies ADD COLUMN accession TEXT DEFAULT '';
    ALTER TABLE studies ADD COLUMN is_outdated INTEGER DEFAULT 0;
    CREATE INDEX by_received ON studies (received);
    ALTER TABLE destinations RENAME COLUMN trouble TO error;
    ALTER TABLE deliveries RENAME COLUMN cause TO reason;
    ALTER TABLE deliveries ADD COLUMN accession TEXT DEFAULT '';
    ALTER TABLE deliveries ADD COLUMN series TEXT DEFAULT '';
    ALTER TABLE deliveries ADD COLUMN sources TEXT DEFAULT '';
    ALTER TABLE deliveries ADD COLUMN may_be_stored INTEGER DEFAULT 0;
    ALTER TABLE deliveries ADD COLUMN is_superseded INTEGER DEFAULT 0;
    ALTER TABLE deliveries ADD COLUMN rejection_note TEXT;
    CREATE INDEX by_rejection_note ON deliveries (rejection_note) WHERE rejection_note IS NOT NULL;
    UPDATE deliveries SET is_superseded = 1
        WHERE state = 'sent' AND rowid NOT IN (SELECT max(rowid) FROM deliveries GROUP BY destination, path);
    CREATE TABLE refusals (peer TEXT, reason TEXT, count INTEGER, time REAL, PRIMARY KEY (peer, reason));
    CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT);
    """,
)


class Database:
    """A connection that threads can share. Open one with `open_database` or `open_database_readonly`.

    Args:
        connection: An open connection with the current schema.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.row_factory = sqlite3.Row
        self._connection = connection
        self._lock = threading.RLock()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection to one thread at a time, and commit when the block ends."""
        with self._lock, self._connection:
            yield self._connection

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Run `statement` with the parameters `values` as one transaction, and return its rows.

        Args:
            statement: One SQL statement.
            values: The values of its placeholders.
        """
        with self.open_transaction() as connection:
            return connection.execute(statement, values).fetchall()


@contextmanager
def open_database(results_directory: Path) -> Iterator[Database]:
    """Create or migrate the database of `results_directory`, which the caller has locked.

    Args:
        results_directory: The node's results directory.
    """
    path = results_directory / DATABASE_DIRECTORY / _FILENAME
    path.parent.mkdir(exist_ok=True)
    with _add_path_to_errors(path):
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        _migrate_schema(connection)
    with closing(connection):
        yield Database(connection)


@contextmanager
def open_database_readonly(results_directory: Path) -> Iterator[Database]:
    """Open the database of `results_directory`, with or without a running node. It needs no write access.

    Args:
        results_directory: The node's results directory.
    """
    path = results_directory / DATABASE_DIRECTORY / _FILENAME
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise MammosegError(f"{results_directory}: `mammoseg serve` has not run in this directory") from None
    # Without a write-ahead log the file is complete, and `immutable` prevents SQLite from creating one.
    mode = "mode=ro" if path.with_name(f"{_FILENAME}-wal").exists() else "immutable=1"
    uri = format_sqlite_uri(path, mode)
    with _add_path_to_errors(path), closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS)) as source:
        if _get_schema_version(source) == len(_MIGRATIONS):
            yield Database(source)
            return
        with closing(sqlite3.connect(":memory:")) as copy:
            source.backup(copy)
            _migrate_schema(copy)
            yield Database(copy)


def format_sqlite_uri(path: Path, query: str) -> str:
    """Return the URI of the database at `path`. SQLite needs an empty authority, also for a Windows network path.

    Args:
        path: The database file.
        query: SQLite's URI parameters, such as `mode=ro`.
    """
    uri_path = path.absolute().as_posix()
    if not uri_path.startswith("/"):
        uri_path = f"/{uri_path}"  # a drive letter
    return f"file://{quote(os.fsencode(uri_path))}?{query}"


def _get_schema_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _migrate_schema(connection: sqlite3.Connection) -> None:
    version = _get_schema_version(connection)
    if version > len(_MIGRATIONS):
        raise sqlite3.DatabaseError(f"schema version {version} needs a newer mammoseg")
    for new_version, script in enumerate(_MIGRATIONS[version:], version + 1):
        connection.executescript(f"BEGIN; {script} PRAGMA user_version = {new_version}; COMMIT;")


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise MammosegError(f"{path}: {error}") from None
