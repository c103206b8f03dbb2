"""The database tables of what the node has to send, has sent, and has withdrawn."""

import sqlite3
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from mammoseg.core.filesystem import compute_digest
from mammoseg.node.database import DATABASE_DIRECTORY, Database

_NOTE_OWNER = "rejection note"
_KEY = "destination = ? AND instance = ?"


class DeliveryState(StrEnum):
    """The values are stored, and displayed by `mammoseg status`."""

    WAITING = "waiting"
    SET_ASIDE = "set aside"
    SENT = "sent"
    WITHDRAWN = "sent, then withdrawn"  # the archive has the object, and has not stored a rejection note for it
    REJECTED = "rejected in the archive"


_UNSENT_STATES = (DeliveryState.WAITING, DeliveryState.SET_ASIDE)


@dataclass(frozen=True)
class OutgoingObject:
    """A DICOM result. Version 0.4 did not store the fields that have defaults."""

    sop_instance_uid: str
    path: str  # relative to the results directory; all versions of a report have one path
    series_uid: str = ""
    accession: str = ""
    source_names: tuple[str, ...] = ()  # of the records that it derives from


@dataclass(frozen=True)
class Delivery:
    """The state of one object at one destination."""

    object: OutgoingObject
    state: str
    changed_time: float
    failure_count: int
    reason: str  # why the last attempt failed


class DeliveryQueue:
    """The deliveries to one destination, which is known by its AE title. Threads can share it.

    Args:
        database: The node's database.
        results_directory: The node's results directory.
        destination: The destination's AE title.
    """

    def __init__(self, database: Database, results_directory: Path, destination: str) -> None:
        self.destination = destination
        self._database = database
        self._marker_directory = results_directory / DATABASE_DIRECTORY / compute_digest(destination)

    def set_current_objects(
        self, owner: str, current_objects: Sequence[OutgoingObject], uids_to_send: Collection[str]
    ) -> None:
        """Replace the objects of `owner`. Earlier objects that are still unsent are never sent.

        Args:
            owner: Identifies a group of records.
            current_objects: All objects that the group has now.
            uids_to_send: The SOP Instance UIDs of those that the destination is to have.
        """
        current_uids = {outgoing.sop_instance_uid for outgoing in current_objects}
        with self._database.open_transaction() as connection:
            query = "SELECT instance, state, may_be_stored FROM deliveries WHERE owner = ? AND destination = ?"
            for instance, state, may_be_stored in connection.execute(query, (owner, self.destination)).fetchall():
                key = (self.destination, instance)
                if state in _UNSENT_STATES and instance not in uids_to_send:
                    if may_be_stored:
                        # No response has arrived, so the object may have to be withdrawn like one that was sent.
                        statement = f"UPDATE deliveries SET state = ?, due = NULL WHERE {_KEY}"
                        connection.execute(statement, (DeliveryState.SENT, *key))
                    else:
                        connection.execute(f"DELETE FROM deliveries WHERE {_KEY}", key)
                if instance not in current_uids:
                    connection.execute(f"UPDATE deliveries SET is_superseded = 1 WHERE {_KEY}", key)
            for outgoing in current_objects:
                if outgoing.sop_instance_uid in uids_to_send:
                    self._enqueue_object(connection, owner, outgoing)

    def _enqueue_object(self, connection: sqlite3.Connection, owner: str, outgoing: OutgoingObject) -> None:
        now = time.time()
        # Versions without a database recorded each delivery as an empty file.
        was_sent = (self._marker_directory / compute_digest(outgoing.sop_instance_uid)).exists()
        state, due_time = (DeliveryState.SENT, None) if was_sent else (DeliveryState.WAITING, now)
        connection.execute(
            "INSERT INTO deliveries (destination, instance, owner, path, state, changed, due, series, accession, "
            "sources) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "series = excluded.series, accession = excluded.accession, sources = excluded.sources",
            (
                *(self.destination, outgoing.sop_instance_uid, owner, outgoing.path, state, now, due_time),
                *(outgoing.series_uid, outgoing.accession, " ".join(outgoing.source_names)),
            ),
        )

    def is_uid_retired(self, sop_instance_uid: str) -> bool:
        """Return whether the destination has this instance, and it has since been superseded or withdrawn.

        Args:
            sop_instance_uid: The object's SOP Instance UID.
        """
        condition = f"{_KEY} AND (is_superseded OR state IN (?, ?))"
        withdrawn_states = (DeliveryState.WITHDRAWN, DeliveryState.REJECTED)
        return bool(self._select_rows(condition, self.destination, sop_instance_uid, *withdrawn_states))

    def count_versions(self, owner: str, path: str) -> int:
        """Return how many instances of `owner` have been queued from `path`.

        Args:
            owner: The digest of a group key.
            path: A path relative to the results directory.
        """
        return len(self._select_rows("owner = ? AND destination = ? AND path = ?", owner, self.destination, path))

    def list_retired_objects(self, owner: str) -> list[OutgoingObject]:
        """Return the objects of `owner` that the destination has, that are not current, and that no note rejects.

        Args:
            owner: The digest of a group key.
        """
        condition = "owner = ? AND destination = ? AND rejection_note IS NULL AND (is_superseded OR state = ?)"
        deliveries = self._select_rows(condition, owner, self.destination, DeliveryState.WITHDRAWN)
        return [delivery.object for delivery in deliveries]

    def withdraw_objects(self, objects: Sequence[OutgoingObject], note: OutgoingObject | None) -> None:
        """Mark `objects` as withdrawn, and queue the rejection `note` that names them, if there is one.

        Args:
            objects: Objects that the destination has.
            note: The rejection note, or None if none could be written.
        """
        note_uid = note.sop_instance_uid if note else None
        with self._database.open_transaction() as connection:
            for outgoing in objects:
                connection.execute(
                    f"UPDATE deliveries SET state = ?, changed = ?, rejection_note = ? WHERE {_KEY}",
                    (DeliveryState.WITHDRAWN, time.time(), note_uid, self.destination, outgoing.sop_instance_uid),
                )
            if note:
                self._enqueue_object(connection, _NOTE_OWNER, note)

    def list_unsent_notes(self) -> list[Delivery]:
        """Return the rejection notes that the destination has not stored."""
        condition = "owner = ? AND destination = ? AND state IN (?, ?)"
        return self._select_rows(condition, _NOTE_OWNER, self.destination, *_UNSENT_STATES)

    def get_next_due(self) -> Delivery | None:
        """Return the delivery whose attempt has been due the longest."""
        deliveries = self._select_rows(
            "destination = ? AND due <= ? ORDER BY due LIMIT 1", self.destination, time.time()
        )
        return deliveries[0] if deliveries else None

    def begin_attempt(self, delivery: Delivery) -> bool:
        """Record that the destination may store the object from now on. Returns False if it is no longer queued.

        Args:
            delivery: A delivery that this queue returned.
        """
        statement = f"UPDATE deliveries SET may_be_stored = 1 WHERE {_KEY} AND due IS NOT NULL RETURNING 1"
        return bool(self._database.execute(statement, self.destination, delivery.object.sop_instance_uid))

    def mark_sent(self, delivery: Delivery) -> None:
        """Record that the destination has stored the object. For a note, what it names is now rejected.

        Args:
            delivery: A delivery that this queue returned.
        """
        key = (self.destination, delivery.object.sop_instance_uid)
        now = time.time()
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE deliveries SET state = ?, changed = ?, due = NULL, reason = '' "
                f"WHERE {_KEY} AND state IN (?, ?)",
                (DeliveryState.SENT, now, *key, *_UNSENT_STATES),
            )
            connection.execute(
                "UPDATE deliveries SET state = ?, changed = ? WHERE destination = ? AND rejection_note = ?",
                (DeliveryState.REJECTED, now, *key),
            )

    def mark_failed(self, delivery: Delivery, state: DeliveryState, reason: str, retry_delay: float | None) -> None:
        """Record a failed attempt.

        Args:
            delivery: The delivery, with its new `failure_count`.
            state: `WAITING` or `SET_ASIDE`.
            reason: Why the attempt failed.
            retry_delay: The seconds until the next attempt, or None for no attempt before a restart.
        """
        now = time.time()
        due_time = None if retry_delay is None else now + retry_delay
        self._database.execute(
            f"UPDATE deliveries SET state = ?, changed = ?, due = ?, failures = ?, reason = ? WHERE {_KEY} "
            "AND state IN (?, ?)",
            *(state, now, due_time, delivery.failure_count, reason),
            *(self.destination, delivery.object.sop_instance_uid, *_UNSENT_STATES),
        )

    def mark_not_stored(self, delivery: Delivery) -> None:
        """Record that the destination answered the attempt with a failure status.

        Args:
            delivery: A delivery that this queue returned.
        """
        statement = f"UPDATE deliveries SET may_be_stored = 0 WHERE {_KEY}"
        self._database.execute(statement, self.destination, delivery.object.sop_instance_uid)

    def retry_all(self) -> None:
        """Make every unsent object due now."""
        statement = "UPDATE deliveries SET due = ?, failures = 0 WHERE destination = ? AND state IN (?, ?)"
        self._database.execute(statement, time.time(), self.destination, *_UNSENT_STATES)

    def list_deliveries(self, state: DeliveryState, limit: int = -1) -> list[Delivery]:
        """Return the deliveries in `state`, oldest first.

        Args:
            state: The state to select.
            limit: The maximum number of entries, or -1 for all.
        """
        return self._select_rows("destination = ? AND state = ? ORDER BY rowid LIMIT ?", self.destination, state, limit)

    def count_deliveries(self) -> dict[str, int]:
        """Return the number of deliveries in each state."""
        query = "SELECT state, count(*) FROM deliveries WHERE destination = ? GROUP BY state"
        counts = dict(self._database.execute(query, self.destination))
        return {state.value: counts.get(state, 0) for state in DeliveryState}

    def set_connection_error(self, error_message: str) -> None:
        """Record why sending has paused, or an empty string if it has not.

        Args:
            error_message: The reason, or an empty string.
        """
        self._database.execute("INSERT OR REPLACE INTO destinations VALUES (?, ?)", self.destination, error_message)

    def _select_rows(self, condition: str, *values: object) -> list[Delivery]:
        return [
            Delivery(
                OutgoingObject(
                    row["instance"], row["path"], row["series"], row["accession"], tuple(row["sources"].split())
                ),
                state=row["state"],
                changed_time=row["changed"],
                failure_count=row["failures"],
                reason=row["reason"],
            )
            for row in self._database.execute(f"SELECT * FROM deliveries WHERE {condition}", *values)
        ]


def get_connection_errors(database: Database) -> dict[str, str]:
    """Return why sending has paused, or an empty string, for each destination's AE title.

    Args:
        database: The node's database.
    """
    return dict(database.execute("SELECT title, error FROM destinations ORDER BY title"))
