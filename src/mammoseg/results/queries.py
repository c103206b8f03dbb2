"""Read-only queries on the index of a results directory."""

import itertools
import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from mammoseg.results.record import Record

_MAX_IDENTICAL_FILES = 20  # compared per lookup, so that thousands of identical files do not cost quadratic time


class RecordQueries:
    """Looks up records. A record's position is the index of its row in the output tables.

    Args:
        connection: An index in the current format.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __len__(self) -> int:
        return self._connection.execute("SELECT count(*) FROM records").fetchone()[0]

    def get_next_position(self) -> int:
        """Return the position after the last record."""
        return self._connection.execute("SELECT coalesce(max(position), -1) + 1 FROM records").fetchone()[0]

    def iter_records(self, *, start: int = 0) -> Iterator[Record]:
        """Yield the records in order, from position `start`."""
        return self._select("position >= ? ORDER BY position", start)

    def get_first_records(self, count: int, *, stop: int) -> list[Record]:
        """Return the first `count` records whose position is below `stop`."""
        return list(self._select("position < ? ORDER BY position LIMIT ?", stop, count))

    def get_by_name(self, name: str) -> Record | None:
        """Return the record whose `Record.name` is `name`."""
        return next(self._select("name = ?", name), None)

    def get_by_path(self, image: str) -> Record | None:
        """Return the record of the file that was most recently at the path `image`."""
        return next(self._select("image = ? AND presence != 'replaced'", image), None)

    def iter_under_path(self, path: str, *, stop: int) -> Iterator[Record]:
        """Yield the records of a file, or of the files in a directory or archive. The store may change meanwhile.

        Args:
            path: The file, directory or archive.
            stop: Only records below this position are yielded.
        """
        query = "SELECT name FROM records WHERE (image = ? OR (image >= ? AND image < ?)) AND +position < ?"
        for (name,) in self._connection.execute(query, (path, *_get_path_range(path), stop)).fetchall():
            yield from self._select("name = ?", name)

    def iter_in_directory(self, directory: str, *, depth: int = 0) -> Iterator[Record]:
        """Yield the records of the files at one depth in a directory.

        Args:
            directory: The directory.
            depth: 0 for its own files, 1 for those of its subdirectories, and so on.
        """
        prefix, past_prefix = _get_path_range(directory)
        condition = "image >= ? AND image < ? AND length(image) - length(replace(image, ?, '')) = ?"
        return self._select(condition, prefix, past_prefix, os.sep, prefix.count(os.sep) + depth)

    def has_prefix_hash(self, prefix_hash: str) -> bool:
        """Return whether any record's source has this `prefix_hash`."""
        query = "SELECT 1 FROM records WHERE prefix_hash = ?"
        return self._connection.execute(query, (prefix_hash,)).fetchone() is not None

    def has_content_hash(self, content_hash: str) -> bool:
        """Return whether any record's source has this `content_hash`."""
        query = "SELECT 1 FROM records WHERE content_hash = ?"
        return self._connection.execute(query, (content_hash,)).fetchone() is not None

    def find_by_content_hash(self, content_hash: str) -> list[Record]:
        """Return the least recently processed records whose source has this `content_hash`."""
        return list(self._select("content_hash = ? ORDER BY position LIMIT ?", content_hash, _MAX_IDENTICAL_FILES))

    def find_by_instance_uid(self, uid: str) -> list[Record]:
        """Return the analysed records with the SOP Instance UID `uid`."""
        return list(self._select("instance_uid = ? ORDER BY position", uid))

    def iter_by_study_id(self, study_id: str) -> Iterator[Record]:
        """Yield the records with the Study Instance UID, or manifest study id, `study_id`."""
        return self._select("study_id = ?", study_id)

    def iter_by_accession(self, accession: str) -> Iterator[Record]:
        """Yield the records with the accession number `accession`."""
        return self._select("accession = ?", accession)

    def find_groups_by_instance_uid(self, uid: str, *, exclude_group: str) -> list[str]:
        """Return the groups, other than `exclude_group`, that have an analysed record with the instance UID `uid`."""
        query = "SELECT DISTINCT group_key FROM records WHERE instance_uid = ? AND +group_key != ?"
        return self._fetch_column(query, uid, exclude_group)

    def find_repeated_instance_uids(self) -> set[str]:
        """Return the SOP Instance UIDs that several analysed records have."""
        query = "SELECT instance_uid FROM records WHERE instance_uid != '' GROUP BY instance_uid HAVING count(*) > 1"
        return set(self._fetch_column(query))

    def has_rejection_notes(self) -> bool:
        """Return whether any record is a rejection note."""
        return self._connection.execute("SELECT 1 FROM rejections").fetchone() is not None

    def find_rejection_notes(self, uid: str) -> list[Record]:
        """Return the records of the rejection notes that reference the SOP Instance UID `uid`."""
        return list(self._select("name IN (SELECT note_name FROM rejections WHERE instance_uid = ?)", uid))

    def find_replaced(self) -> list[Record]:
        """Return the records whose path now holds another file."""
        return list(self._select("presence = 'replaced'"))

    def find_unfingerprinted_errors(self, *, stop: int) -> list[Record]:
        """Return the error records, below position `stop`, of inputs that were missing, pending or lost."""
        return list(self._select("status = 'error' AND +prefix_hash = '' AND +position < ?", stop))

    def find_earlier_copies(self, *, start: int) -> list[Record]:
        """Return the records below position `start` that share an instance UID with a record at or after it."""
        recent_uids = "SELECT instance_uid FROM records WHERE position >= ? AND +instance_uid != ''"
        return list(self._select(f"instance_uid IN ({recent_uids}) AND +position < ?", start, start))

    def iter_errors(self) -> Iterator[Record]:
        """Yield the records whose status is `error`."""
        return self._select("status = 'error'")

    def iter_errors_without_patient(self) -> Iterator[Record]:
        """Yield the error records whose patient id is blank or a placeholder."""
        return self._select("status = 'error' AND +group_key NOT LIKE 'patient %'")

    def find_with_other_hash_key(self, key_id: str, *, start: int) -> list[Record]:
        """Return the records whose birth date hash cannot be compared with a recent one of the same group.

        Args:
            key_id: The id of the current key.
            start: The first position of the recent records.
        """
        recent_groups = "SELECT group_key FROM records WHERE position >= ? AND hash_key_id = ? AND +group_key != ''"
        return list(
            self._select(f"group_key IN ({recent_groups}) AND hash_key_id NOT IN ('', ?)", start, key_id, key_id)
        )

    def get_group(self, group_key: str) -> list[Record]:
        """Return the records whose `Record.group_key` is `group_key`, in order."""
        return list(self._select("group_key = ? ORDER BY position", group_key))

    def iter_groups(self) -> Iterator[list[Record]]:
        """Yield the records of each group, ordered by each group's first position."""
        query = """
            SELECT group_key, records.rowid
            FROM (SELECT group_key, min(position) AS first FROM records WHERE group_key != '' GROUP BY group_key)
            JOIN records USING (group_key)
            ORDER BY first, position
        """
        for _, rows in itertools.groupby(self._connection.execute(query), key=lambda row: row[0]):
            yield [record for _, rowid in rows for record in self._select("rowid = ?", rowid)]

    def get_group_keys(self, *, start: int) -> list[str]:
        """Return the keys of the groups that have a record at or after position `start`."""
        query = "SELECT DISTINCT group_key FROM records WHERE position >= ? AND +group_key != '' ORDER BY position"
        return self._fetch_column(query, start)

    def get_manifest_columns(self) -> list[str]:
        """Return the names of the user's manifest columns, over all records."""
        return list(dict.fromkeys(self._iter_list_items("manifest_columns")))

    def get_model_ids(self) -> list[tuple[str, str]]:
        """Return the task name and the id of each model that has a result."""
        return list(dict.fromkeys((task, model_id) for task, model_id in self._iter_list_items("model_ids")))

    def get_grade_thresholds(self) -> dict[str, set[tuple[float, ...]]]:
        """Return, by task name, every set of thresholds that a result was graded with."""
        thresholds_by_task: dict[str, set[tuple[float, ...]]] = {}
        for task, thresholds in self._iter_list_items("grade_thresholds"):
            thresholds_by_task.setdefault(task, set()).add(tuple(thresholds))
        return thresholds_by_task

    def _select(self, condition: str, *parameters: object) -> Iterator[Record]:
        # A unary plus in a condition stops SQLite from choosing that column's index.
        rows = self._connection.execute(f"SELECT record FROM records WHERE {condition}", parameters)
        return (Record.model_validate_json(text) for (text,) in rows)

    def _fetch_column(self, query: str, *parameters: object) -> list[str]:
        return [value for (value,) in self._connection.execute(query, parameters)]

    def _iter_list_items(self, column: str) -> Iterator[Any]:
        """Yield the items of each distinct JSON list in `column`."""
        for text in self._fetch_column(f"SELECT DISTINCT {column} FROM records ORDER BY {column}"):
            yield from json.loads(text)


def _get_path_range(directory: str) -> tuple[str, str]:
    """Return the half-open range of strings that contains exactly the paths inside `directory`."""
    stem = directory.rstrip(os.sep)
    return stem + os.sep, stem + chr(ord(os.sep) + 1)
