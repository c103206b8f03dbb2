"""The database tables of what the node has received and refused."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from mammoseg.node.database import Database

_REFUSAL_RETENTION_SECONDS = 86400


class StudyState(StrEnum):
    """The values are stored, and displayed by `mammoseg status`."""

    WAITING = "waiting"
    FAILED = "failed"
    ANALYZED = "analysed"
    REMOVED = "analysed and removed"


@dataclass(frozen=True)
class ReceivedStudy:
    """One directory in `incoming/`."""

    name: str
    received_time: float  # of its last image
    state: str
    reason: str  # why it failed or waits, or why none of its images was analysed
    accession: str


@dataclass(frozen=True)
class Refusal:
    """The connections or objects of one peer that were refused for one reason."""

    peer: str
    reason: str
    count: int
    time: float  # of the latest


class StudyLog:
    """Threads can share it, and every change is committed at once.

    Args:
        database: The node's database.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def record_arrival(self, image_path: Path, accession: str) -> None:
        """Record that `image_path` was received now, and set its study to waiting.

        Args:
            image_path: The stored file.
            accession: Its accession number, or an empty string.
        """
        study_name = image_path.parent.name
        now = time.time()
        with self._database.open_transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO arrivals VALUES (?, ?, ?)", (study_name, image_path.name, now))
            connection.execute(
                "INSERT INTO studies (name, received, state, accession) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "received = excluded.received, state = excluded.state, reason = '', "
                "accession = coalesce(nullif(excluded.accession, ''), accession)",
                (study_name, now, StudyState.WAITING, accession),
            )

    def reconcile_with_disk(self, received_times: Mapping[str, float]) -> None:
        """Make the table agree with the disk.

        Args:
            received_times: The modification time of each study directory, by name.
        """
        with self._database.open_transaction() as connection:
            rows = connection.execute("SELECT name FROM studies WHERE state != ?", (StudyState.REMOVED,))
            listed_names = {name for (name,) in rows}
            connection.executemany(
                "INSERT OR REPLACE INTO studies (name, received, state) VALUES (?, ?, ?)",
                [(name, received_times[name], StudyState.WAITING) for name in received_times.keys() - listed_names],
            )
            connection.executemany(
                "DELETE FROM studies WHERE name = ?", [(name,) for name in listed_names - received_times.keys()]
            )

    def get_arrival_times(self, study_name: str) -> dict[str, float]:
        """Return when each file of the study was last received, by file name.

        Args:
            study_name: The name of the study's directory.
        """
        return dict(self._database.execute("SELECT file, time FROM arrivals WHERE study = ?", study_name))

    def set_state(self, study_name: str, state: StudyState, reason: str = "") -> None:
        """Record how the analysis of a study ended.

        Args:
            study_name: The name of the study's directory.
            state: The study's new state.
            reason: Why it failed or waits, or why none of its images was analysed.
        """
        self._database.execute(
            "UPDATE studies SET state = ?, reason = ?, is_outdated = is_outdated AND ? WHERE name = ?",
            *(state, reason, state != StudyState.ANALYZED, study_name),
        )

    def mark_removed(self, study_name: str) -> None:
        """Record that the images of a study were deleted.

        Args:
            study_name: The name of the study's directory.
        """
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE studies SET state = ? WHERE name = ?", (StudyState.REMOVED, study_name))
            connection.execute("DELETE FROM arrivals WHERE study = ?", (study_name,))

    def update_options(self, options_digest: str, *, reanalyze: bool) -> None:
        """Store `options_digest`. If it has changed, or with `reanalyze`, mark all stored studies as outdated.

        Args:
            options_digest: Identifies the analysis options that the user specified.
            reanalyze: Mark the studies even if the options are unchanged.
        """
        with self._database.open_transaction() as connection:
            previous = connection.execute("SELECT value FROM properties WHERE name = 'options'").fetchone()
            if reanalyze or (previous and previous["value"] != options_digest):
                connection.execute("UPDATE studies SET is_outdated = 1 WHERE state != ?", (StudyState.REMOVED,))
            connection.execute("INSERT OR REPLACE INTO properties VALUES ('options', ?)", (options_digest,))

    def is_outdated(self, study_name: str) -> bool:
        """Return whether the study is to be analysed again, although it has results.

        Args:
            study_name: The name of the study's directory.
        """
        return bool(self._database.execute("SELECT 1 FROM studies WHERE name = ? AND is_outdated", study_name))

    def get_accession(self, study_name: str) -> str:
        """Return the study's accession number, or an empty string.

        Args:
            study_name: The name of the study's directory.
        """
        rows = self._database.execute("SELECT accession FROM studies WHERE name = ?", study_name)
        return rows[0]["accession"] if rows else ""

    def list_studies(
        self, state: StudyState, *, received_before: float = float("inf"), limit: int = -1
    ) -> list[ReceivedStudy]:
        """Return the studies in `state`, oldest first.

        Args:
            state: The state to select.
            received_before: Select only studies whose last image arrived before this Unix time.
            limit: The maximum number of entries, or -1 for all.
        """
        return self._select_rows("state = ? AND received < ? ORDER BY received LIMIT ?", state, received_before, limit)

    def list_latest_finished(self, limit: int) -> list[ReceivedStudy]:
        """Return up to `limit` studies that are not waiting, newest first.

        Args:
            limit: The maximum number of entries, or -1 for all.
        """
        return self._select_rows("+state != ? ORDER BY received DESC LIMIT ?", StudyState.WAITING, limit)

    def count_studies(self) -> dict[str, int]:
        """Return the number of studies in each state."""
        counts = dict(self._database.execute("SELECT state, count(*) FROM studies GROUP BY state"))
        return {state.value: counts.get(state, 0) for state in StudyState}

    def get_last_arrival_time(self) -> float | None:
        """Return when the last image was received."""
        return self._database.execute("SELECT max(received) FROM studies")[0][0]

    def record_refusal(self, peer: str, reason: str) -> None:
        """Count a refused connection or object, and forget those of more than a day ago.

        Args:
            peer: The peer's address, with its AE title if that is known.
            reason: Why it was refused.
        """
        now = time.time()
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM refusals WHERE time < ?", (now - _REFUSAL_RETENTION_SECONDS,))
            connection.execute(
                "INSERT INTO refusals VALUES (?, ?, 1, ?) "
                "ON CONFLICT DO UPDATE SET count = count + 1, time = excluded.time",
                (peer, reason, now),
            )

    def list_refusals(self, limit: int = -1) -> list[Refusal]:
        """Return up to `limit` refusals, newest first.

        Args:
            limit: The maximum number of entries, or -1 for all.
        """
        query = "SELECT peer, reason, count, time FROM refusals ORDER BY time DESC LIMIT ?"
        return [Refusal(*row) for row in self._database.execute(query, limit)]

    def clear_refusals(self) -> None:
        """Forget all refusals."""
        self._database.execute("DELETE FROM refusals")

    def _select_rows(self, condition: str, *values: object) -> list[ReceivedStudy]:
        query = f"SELECT name, received, state, reason, accession FROM studies WHERE {condition}"
        return [ReceivedStudy(*row) for row in self._database.execute(query, *values)]
