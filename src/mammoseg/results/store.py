"""The record store of a results directory.

Each image has a JSON file in `records/`. An SQLite index holds a copy of them all, so that a run can look one up, or
stream half a million, without opening files. A missing index is rebuilt from the files.
"""

import itertools
import os
import shutil
import sqlite3
from collections.abc import Container, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, compute_file_digest, write_atomically, write_file
from mammoseg.inference.model_card import ModelCard
from mammoseg.results import database
from mammoseg.results.birth_date_hash import read_hash_key
from mammoseg.results.migration import upgrade_version_2
from mammoseg.results.pending import iter_unanalysed_received_images, make_pending_record, read_pending_inputs
from mammoseg.results.queries import RecordQueries
from mammoseg.results.reason import Reason
from mammoseg.results.record import (
    FORMAT_VERSION,
    Presence,
    Record,
    Status,
    UserOverrides,
    derive_record_name,
    escape_surrogates,
)
from mammoseg.results.recovery import iter_stored_records

RECORDS_DIRECTORY = "records"
_MODELS_DIRECTORY = "models"


class RecordStore(RecordQueries):
    """Reads and writes records. Get one from `open_store` or `open_store_readonly`. Changes need a `commit`.

    Args:
        results_directory: The directory that the records' output paths are relative to.
        connection: An index in the current format.
        writes_files: False if records go to the index only, as in a snapshot.
    """

    def __init__(self, results_directory: Path, connection: sqlite3.Connection, *, writes_files: bool = True) -> None:
        super().__init__(connection)
        self.results_directory = results_directory
        self.records_directory = results_directory / RECORDS_DIRECTORY
        self._writes_files = writes_files

    def save_record(self, record: Record, position: int | None = None) -> Record:
        """Write a record to its file and to the index, and return it with its name.

        Args:
            record: It gets a name if it has none.
            position: By default its current position, or else the next one.
        """
        if not record.name:
            record = record.model_copy(update={"name": self._find_free_name(record.image)})
        is_unrelated_file = record.status == Status.SKIPPED and not (record.group_key or record.rejected_instance_uids)
        if self._writes_files and not is_unrelated_file:
            path = self._get_record_path(record.name)
            backup_path = path.with_suffix(".damaged")
            if record.reason == Reason.RECORD_LOST and path.exists() and not backup_path.exists():
                shutil.copyfile(path, backup_path)
            write_file(path, record.model_dump_json())
        self.update_index(record, position)
        return record

    def update_index(self, record: Record, position: int | None = None) -> None:
        """Write a record to the index only.

        Args:
            record: A record that has a name.
            position: By default its current position, or else the next one.
        """
        if position is None:
            row = self._connection.execute("SELECT position FROM records WHERE name = ?", (record.name,)).fetchone()
            position = int(row[0]) if row else self.get_next_position()
        values = database.build_index_row(record, position)
        self._connection.execute(f"INSERT OR REPLACE INTO records VALUES ({', '.join('?' * len(values))})", values)
        self._set_rejections(record.name, record.rejected_instance_uids)
        self.set_owned_files(record.name, record.output_files)

    def set_position(self, record: Record, position: int) -> None:
        """Move the stored `record` to `position`."""
        self._connection.execute("UPDATE records SET position = ? WHERE name = ?", (position, record.name))

    def delete_record(self, record: Record) -> None:
        """Delete `record`, and release its output files."""
        self._get_record_path(record.name).unlink(missing_ok=True)
        self._connection.execute("DELETE FROM records WHERE name = ?", (record.name,))
        self._set_rejections(record.name, ())
        self.set_owned_files(record.name, {})

    def add_pending_records(
        self, inputs: Iterable[tuple[Path, UserOverrides]], *, exclude_paths: Container[str] = ()
    ) -> list[Record]:
        """Add an error record for each input that an unfinished run has not reached, and return those records.

        Args:
            inputs: The result of `read_pending_inputs`.
            exclude_paths: Inputs to leave out, since they are about to be processed.
        """
        hash_key = read_hash_key(self.records_directory)
        added_records = []
        for path, user_overrides in inputs:
            if str(path) in exclude_paths:
                continue
            stored = self.get_by_path(escape_surrogates(str(path)))
            if record := make_pending_record(path, user_overrides, stored, hash_key):
                if stored:
                    self.save_record(stored.with_source(presence=Presence.REPLACED))
                added_records.append(self.save_record(record))
        return added_records

    def set_owned_files(self, owner: str, files: dict[str, str]) -> None:
        """Replace the set of output files that an owner needs.

        Args:
            owner: A record's name, or any other unique key.
            files: Relative paths, each with its digest as written if the user may edit it, and otherwise "".
        """
        previous_files = dict(self._connection.execute("SELECT path, digest FROM files WHERE owner = ?", (owner,)))
        if previous_files == files:
            return
        released = [(path, digest) for path, digest in previous_files.items() if path not in files]
        self._connection.executemany("INSERT OR REPLACE INTO released VALUES (?, ?)", released)
        self._connection.execute("DELETE FROM files WHERE owner = ?", (owner,))
        rows = [(owner, path, digest) for path, digest in files.items()]
        self._connection.executemany("INSERT INTO files VALUES (?, ?, ?)", rows)

    def delete_unreferenced_files(self) -> list[str]:
        """Delete the output files that no owner needs. Return those that were retained because they were edited."""
        self.commit()
        query = "SELECT path, digest FROM released WHERE path NOT IN (SELECT path FROM files)"
        edited_names = []
        locked_files = []
        for name, digest in self._connection.execute(query).fetchall():
            path = self.results_directory / name
            if Path(name).anchor or ".." in Path(name).parts or not path.is_file():
                continue
            try:
                if digest and compute_file_digest(path) != digest:
                    edited_names.append(name)
                else:
                    path.unlink()
            except PermissionError:  # open in another program on Windows, so the next run tries again
                locked_files.append((name, digest))
        self._connection.execute("DELETE FROM released")
        self._connection.executemany("INSERT INTO released VALUES (?, ?)", locked_files)
        self.commit()
        return edited_names

    def save_model_card(self, model_id: str, card: ModelCard, model_directory: Path) -> None:
        """Store the `card` and the `model_directory` of the model `model_id`."""
        write_file(self._get_model_path(card.task, model_id, ".folder"), os.fsencode(model_directory))
        write_file(self._get_model_path(card.task, model_id, ".json"), card.model_dump_json(indent=2))

    def read_model_card(self, task: str, model_id: str) -> ModelCard | None:
        """Return the card of the model `model_id` of `task`. Results of format 1 have none."""
        path = self._get_model_path(task, model_id, ".json")
        return ModelCard.model_validate_json(path.read_bytes()) if path.exists() else None

    def get_model_directory(self, task: str, model_id: str) -> Path | None:
        """Return where the model `model_id` of `task` was when it last ran. Another model may be there now."""
        path = self._get_model_path(task, model_id, ".folder")
        return Path(os.fsdecode(path.read_bytes())) if path.exists() else None

    def commit(self) -> None:
        """Commit the changes to the index."""
        self._connection.commit()

    def rollback(self) -> None:
        """Discard the uncommitted changes to the index."""
        self._connection.rollback()

    def _set_rejections(self, note_name: str, instance_uids: Iterable[str]) -> None:
        self._connection.execute("DELETE FROM rejections WHERE note_name = ?", (note_name,))
        for uid in instance_uids:
            self._connection.execute("INSERT OR IGNORE INTO rejections VALUES (?, ?)", (note_name, uid))

    def _get_record_path(self, name: str) -> Path:
        return self.records_directory / f"{name}.json"

    def _get_model_path(self, task: str, model_id: str, suffix: str) -> Path:
        return self.records_directory / _MODELS_DIRECTORY / f"{compute_digest(task, model_id)}{suffix}"

    def _find_free_name(self, image: str) -> str:
        # A record that stands in for an unidentifiable record file gives way to the new record of that name.
        query = "SELECT 1 FROM records WHERE name = ? AND image != ?"
        for attempt in itertools.count():
            name = derive_record_name(image, attempt)
            record_path = escape_surrogates(str(self._get_record_path(name)))
            if not self._connection.execute(query, (name, record_path)).fetchone():
                break
        return name


@contextmanager
def open_store(results_directory: Path) -> Iterator[RecordStore]:
    """Open a store for writing. An index that is missing or of an earlier format is rebuilt.

    Args:
        results_directory: A directory that the caller has locked with `open_output_directory`.
    """
    index_path = results_directory / RECORDS_DIRECTORY / database.INDEX_FILENAME
    with database.translate_sqlite_errors(index_path):
        if _read_index_version(index_path) != FORMAT_VERSION:
            with write_atomically(index_path) as temporary_path, closing(sqlite3.connect(temporary_path)) as connection:
                _build_index(RecordStore(results_directory, connection), connection, index_path)
                for log_path in index_path.parent.glob(f"{index_path.name}-*"):
                    log_path.unlink()  # an old write-ahead log would be replayed into the new index
        with closing(database.connect(index_path)) as connection:
            # With a write-ahead log, readers do not block a run, and a commit needs no flush to disk.
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            yield RecordStore(results_directory, connection)
            connection.commit()
            # Without the log, the index can be read on a read-only file system. An active reader prevents this.
            with suppress(sqlite3.OperationalError):
                connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")


@contextmanager
def open_store_readonly(results_directory: Path) -> Iterator[RecordStore]:
    """Open a private snapshot of a store. It holds no lock, so it never blocks `analyze`, and changes no file.

    Inputs that a running or interrupted `analyze` or node has not reached are included as `Reason.PENDING` errors.

    Args:
        results_directory: A results directory of any released format.
    """
    records_directory = results_directory / RECORDS_DIRECTORY
    index_path = records_directory / database.INDEX_FILENAME
    if not records_directory.is_dir():
        raise MammosegError(f"{results_directory}: not a results directory, since it has no {RECORDS_DIRECTORY}")
    with database.translate_sqlite_errors(index_path), closing(database.connect_temporary()) as snapshot:
        store = RecordStore(results_directory, snapshot, writes_files=False)
        # A run may end or start while the index is copied, so its list is read both before and after.
        pending_inputs = read_pending_inputs(records_directory)
        if _read_index_version(index_path) == FORMAT_VERSION:
            with closing(database.connect(index_path)) as connection:
                connection.backup(snapshot)
        else:
            _build_index(store, snapshot, index_path)
        store.add_pending_records(itertools.chain(pending_inputs, read_pending_inputs(records_directory)))
        store.add_pending_records(iter_unanalysed_received_images(results_directory, store))
        store.commit()
        snapshot.execute("PRAGMA query_only = ON")
        yield store


@contextmanager
def open_temporary_store(results_directory: Path) -> Iterator[RecordStore]:
    """Open an empty store that writes no record files, and is discarded after the block.

    Args:
        results_directory: The directory that the records' output paths are relative to.
    """
    with closing(database.connect_temporary()) as connection:
        database.create_schema(connection)
        yield RecordStore(results_directory, connection, writes_files=False)


def _read_index_version(index_path: Path) -> int:
    """Return the format version of an index, or 0 if it is missing or empty."""
    if not index_path.exists():
        return 0
    with closing(database.connect(index_path)) as connection:
        return database.get_format_version(connection)


def _build_index(store: RecordStore, connection: sqlite3.Connection, old_index_path: Path) -> None:
    """Fill the empty database of `store` from an index of format 2 or, failing that, from the record files."""
    database.create_schema(connection)
    if _read_index_version(old_index_path) == 2:
        with closing(database.connect(old_index_path)) as old:
            _copy_version_2_index(store, connection, old)
    else:
        _index_record_files(store, connection)
    connection.commit()


def _copy_version_2_index(store: RecordStore, connection: sqlite3.Connection, old: sqlite3.Connection) -> None:
    old.execute("BEGIN")  # one consistent read
    connection.executemany("INSERT INTO files VALUES (?, ?, ?)", old.execute("SELECT * FROM files"))
    connection.executemany("INSERT INTO released VALUES (?, ?)", old.execute("SELECT * FROM released"))
    for position, text in old.execute("SELECT position, record FROM records"):
        record = Record.model_validate_json(text)
        upgraded = upgrade_version_2(record)
        if upgraded is record:
            store.update_index(record, position)
        else:
            store.save_record(upgraded, position)


def _index_record_files(store: RecordStore, connection: sqlite3.Connection) -> None:
    for position, record in enumerate(iter_stored_records(store.records_directory)):
        if record.source.presence != Presence.REPLACED and store.get_by_path(record.image):
            record = record.with_source(presence=Presence.REPLACED)
        store.save_record(record, position)
    # The files do not store positions, so the rows are ordered by input path.
    ordered = "SELECT name, row_number() OVER (ORDER BY image) - 1 AS rank FROM records"
    connection.execute(f"UPDATE records SET position = rank FROM ({ordered}) AS ranks WHERE ranks.name = records.name")
