"""The SQLite index of a results directory: its schema, its connections and its errors."""

import errno
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mammoseg.core.errors import MammosegError, is_full_disk
from mammoseg.results.birth_date_hash import get_key_id
from mammoseg.results.migration import NewerFormatError
from mammoseg.results.record import FORMAT_VERSION, Record, Status

INDEX_FILENAME = "index.sqlite"

_BUSY_TIMEOUT_S = 60
_CACHE_KIB = 32768  # the default of 2 MB holds little of a large directory's indexes
_SCHEMA = f"""
PRAGMA page_size = 16384;  -- a page of the default size holds only one record, and is half empty
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE records (
    name TEXT NOT NULL UNIQUE, position INTEGER NOT NULL, image TEXT, presence TEXT, status TEXT, prefix_hash TEXT,
    content_hash TEXT, group_key TEXT, instance_uid TEXT, study_id TEXT, accession TEXT, hash_key_id TEXT,
    manifest_columns TEXT, model_ids TEXT, grade_thresholds TEXT, record TEXT
);
CREATE INDEX by_position ON records (position);
CREATE INDEX by_image ON records (image);
CREATE INDEX by_prefix_hash ON records (prefix_hash);
CREATE INDEX by_content_hash ON records (content_hash, position);
CREATE INDEX by_group_key ON records (group_key, position);
CREATE INDEX by_instance_uid ON records (instance_uid);
CREATE INDEX by_study_id ON records (study_id);
CREATE INDEX by_accession ON records (accession);
CREATE INDEX by_manifest_columns ON records (manifest_columns);
CREATE INDEX by_model_ids ON records (model_ids);
CREATE INDEX by_grade_thresholds ON records (grade_thresholds);
CREATE INDEX errors ON records (status) WHERE status = 'error';
CREATE INDEX replaced ON records (presence) WHERE presence = 'replaced';
-- The instances that each rejection note references.
CREATE TABLE rejections (note_name TEXT, instance_uid TEXT, PRIMARY KEY (note_name, instance_uid)) WITHOUT ROWID;
CREATE INDEX by_rejected_uid ON rejections (instance_uid);
-- Several owners may share an output file. One that an owner releases is deleted after the tables are written.
CREATE TABLE files (owner TEXT, path TEXT, digest TEXT, PRIMARY KEY (owner, path)) WITHOUT ROWID;
CREATE INDEX by_path ON files (path);
CREATE TABLE released (path TEXT PRIMARY KEY, digest TEXT);
"""


def create_schema(connection: sqlite3.Connection) -> None:
    """Create the tables of the current format.

    Args:
        connection: An empty database.
    """
    connection.executescript(_SCHEMA)


def build_index_row(record: Record, position: int) -> tuple[object, ...]:
    """Return the values of the `records` table, in the order of its columns.

    Args:
        record: A named record.
        position: Its position in the output tables.
    """
    model_ids = sorted((task, result.model) for task, result in record.results.items())
    grade_thresholds = [
        (task.name, thresholds)
        for task, result in record.task_results
        if (thresholds := task.get_grade_thresholds(result))
    ]
    return (
        record.name,
        position,
        record.image,
        record.source.presence,
        record.status,
        record.source.prefix_hash,
        record.source.content_hash,
        record.group_key,
        record.header.sop_instance_uid if record.status == Status.OK else "",
        record.header.study,
        record.header.accession,
        get_key_id(record.birth_date_hash),
        json.dumps(list(record.user_overrides.columns)),
        json.dumps(model_ids),
        json.dumps(grade_thresholds),
        record.model_dump_json(exclude_defaults=True),
    )


def connect(path: Path) -> sqlite3.Connection:
    """Open an index, or raise `NewerFormatError` if a later release wrote it.

    Args:
        path: The database file.
    """
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, check_same_thread=False)
    try:
        version = get_format_version(connection)
        if version > FORMAT_VERSION:
            raise NewerFormatError(f"{path}: format {version} needs a newer mammoseg")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    except BaseException:
        connection.close()  # on Windows, a damaged index could not be deleted while it is open
        raise
    return connection


def connect_temporary() -> sqlite3.Connection:
    """Open an empty, private database, whose file SQLite deletes when it is closed."""
    connection = sqlite3.connect("", check_same_thread=False)
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    return connection


def get_format_version(connection: sqlite3.Connection) -> int:
    """Return the format version of an index.

    Args:
        connection: The open index.
    """
    return connection.execute("PRAGMA user_version").fetchone()[0]


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Raise SQLite's errors as `OSError` for a full disk, and otherwise as `MammosegError`.

    Args:
        path: The index, for the message.
    """
    try:
        yield
    except sqlite3.OperationalError as error:
        if is_full_disk(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
        raise MammosegError(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise MammosegError(f"{path}: damaged ({error}); delete it, and it is rebuilt from the records") from None
