"""The status of a node, for a person or a monitor."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from mammoseg.dimse.spool import is_disk_nearly_full
from mammoseg.node.database import open_database_readonly
from mammoseg.node.delivery_queue import DeliveryQueue, DeliveryState, get_connection_errors
from mammoseg.node.liveness import Liveness, get_liveness
from mammoseg.node.study_log import StudyLog, StudyState
from mammoseg.results.pending import RECEIVED_IMAGES_DIRECTORY

_MAX_LISTED = 20
_RECENT_STUDY_COUNT = 3
_FINISHED_STATES = (StudyState.ANALYZED, StudyState.REMOVED, DeliveryState.SENT, DeliveryState.REJECTED)


class ProblemCode(StrEnum):
    """Why a node needs attention. Monitors match these values."""

    NOT_RUNNING = "not_running"
    DISK_FULL = "disk_full"
    REFUSING = "refusing"
    NOTHING_ANALYZED = "nothing_analysed"
    STUDY_FAILED = "study_failed"
    STUDY_BLOCKED = "study_blocked"
    SENDING_BLOCKED = "sending_blocked"
    SET_ASIDE = "set_aside"


@dataclass(frozen=True)
class Problem:
    code: ProblemCode
    message: str


@dataclass(frozen=True)
class StatusEntry:
    """One study, object or refusal."""

    time: str  # ISO 8601, with the local offset
    state: str
    name: str  # a path in the results directory, or a peer
    accession: str
    reason: str


@dataclass(frozen=True)
class StatusTable:
    """The number of studies or objects in each state, and the listed ones."""

    counts: dict[str, int]
    entries: list[StatusEntry]


@dataclass(frozen=True)
class NodeStatus:
    """The field names are the keys of `mammoseg status --json`."""

    node: Liveness
    problems: list[Problem]
    last_received: str | None
    studies: StatusTable
    destinations: dict[str, StatusTable]  # by AE title
    refusals: list[StatusEntry]

    @property
    def needs_attention(self) -> bool:
        return bool(self.problems)

    def format_json(self) -> str:
        """Return the status as one JSON object."""
        return json.dumps({"ok": not self.needs_attention, **asdict(self)}, indent=2)

    def format_text(self) -> str:
        """Return the status as lines for a terminal."""
        lines = [f"Node: {self.node}", *_format_table("Studies", self.studies)]
        for ae_title, table in self.destinations.items():
            lines.extend(_format_table(f"Results for {ae_title}", table))
        if self.refusals:
            lines += ["Refused:", *map(_format_entry, self.refusals)]
        lines.extend(f"Needs attention: {problem.message}" for problem in self.problems)
        return "\n".join(lines)


def read_node_status(results_directory: Path, *, list_all: bool = False) -> NodeStatus:
    """Read the status of a node. This needs only read access.

    Args:
        results_directory: The node's results directory.
        list_all: List every study and object. By default, only the oldest unfinished ones of each state are listed.
    """
    limit = -1 if list_all else _MAX_LISTED
    with open_database_readonly(results_directory) as database:
        liveness = get_liveness(results_directory)
        study_log = StudyLog(database)
        problems = [*_find_host_problems(results_directory, liveness), *_find_study_problems(study_log)]
        destinations = {}
        for ae_title, connection_error in get_connection_errors(database).items():
            queue = DeliveryQueue(database, results_directory, ae_title)
            destinations[ae_title] = _read_delivery_table(queue, limit, list_all=list_all)
            problems.extend(_find_delivery_problems(queue, destinations[ae_title].counts, connection_error))
        last_arrival_time = study_log.get_last_arrival_time()
        return NodeStatus(
            node=liveness,
            problems=problems,
            last_received=_format_time(last_arrival_time) if last_arrival_time else None,
            studies=_read_study_table(study_log, limit, list_all=list_all),
            destinations=destinations,
            refusals=[
                StatusEntry(_format_time(refusal.time), f"{refusal.count} refused", refusal.peer, "", refusal.reason)
                for refusal in study_log.list_refusals(limit)
            ],
        )


def _read_study_table(study_log: StudyLog, limit: int, *, list_all: bool) -> StatusTable:
    entries = []
    for state in StudyState:
        if list_all or state not in _FINISHED_STATES:
            for study in study_log.list_studies(state, limit=limit):
                path = f"{RECEIVED_IMAGES_DIRECTORY}/{study.name}"
                entries.append(
                    StatusEntry(_format_time(study.received_time), state, path, study.accession, study.reason)
                )
    return StatusTable(study_log.count_studies(), entries)


def _read_delivery_table(queue: DeliveryQueue, limit: int, *, list_all: bool) -> StatusTable:
    entries = []
    for state in DeliveryState:
        if list_all or state not in _FINISHED_STATES:
            for delivery in queue.list_deliveries(state, limit):
                time = _format_time(delivery.changed_time)
                entries.append(
                    StatusEntry(time, state, delivery.object.path, delivery.object.accession, delivery.reason)
                )
    return StatusTable(queue.count_deliveries(), entries)


def _find_host_problems(results_directory: Path, liveness: Liveness) -> Iterator[Problem]:
    if liveness != Liveness.RUNNING:
        yield Problem(ProblemCode.NOT_RUNNING, f"the node is {liveness}")
    # `incoming/` may be on a disk of its own.
    directories = [path for path in (results_directory, results_directory / RECEIVED_IMAGES_DIRECTORY) if path.exists()]
    if any(map(is_disk_nearly_full, directories)):
        yield Problem(ProblemCode.DISK_FULL, "the disk is full, so images are refused")


def _find_study_problems(study_log: StudyLog) -> Iterator[Problem]:
    for refusal in study_log.list_refusals(limit=1):
        if refusal.time >= (study_log.get_last_arrival_time() or 0):
            yield Problem(ProblemCode.REFUSING, f"nothing has been stored since the last refusal: {refusal.reason}")
    recent_studies = study_log.list_latest_finished(_RECENT_STUDY_COUNT)
    if recent_studies and all(study.reason and study.state != StudyState.FAILED for study in recent_studies):
        message = f"every image of the latest studies was skipped: {recent_studies[0].reason}"
        yield Problem(ProblemCode.NOTHING_ANALYZED, message)
    if failed_count := study_log.count_studies()[StudyState.FAILED]:
        yield Problem(ProblemCode.STUDY_FAILED, f"studies that failed: {failed_count}")
    reasons = [study.reason for study in study_log.list_studies(StudyState.WAITING) if study.reason]
    if reasons:
        yield Problem(ProblemCode.STUDY_BLOCKED, f"studies cannot be analysed: {reasons[0]}")


def _find_delivery_problems(queue: DeliveryQueue, counts: dict[str, int], connection_error: str) -> Iterator[Problem]:
    waiting = queue.list_deliveries(DeliveryState.WAITING, _MAX_LISTED)
    reasons = [reason for reason in (connection_error, *(delivery.reason for delivery in waiting)) if reason]
    if waiting and reasons:
        yield Problem(ProblemCode.SENDING_BLOCKED, f"sending to {queue.destination} has paused: {reasons[0]}")
    if set_aside_count := counts[DeliveryState.SET_ASIDE]:
        yield Problem(ProblemCode.SET_ASIDE, f"objects that {queue.destination} did not store: {set_aside_count}")


def _format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


def _format_table(title: str, table: StatusTable) -> Sequence[str]:
    summary = "; ".join(f"{count} {state}" for state, count in table.counts.items())
    lines = [f"{title}: {summary}"]
    for state, count in table.counts.items():
        entries = [entry for entry in table.entries if entry.state == state]
        lines.extend(map(_format_entry, entries))
        if entries and count > len(entries):
            lines.append(f"  and {count - len(entries)} more {state}; --all lists them")
    return lines


def _format_entry(entry: StatusEntry) -> str:
    local_time = datetime.fromisoformat(entry.time).strftime("%Y-%m-%d %H:%M:%S")
    accession = f"accession {entry.accession}" if entry.accession else ""
    return "  " + "  ".join(filter(None, (local_time, entry.state, entry.name, accession, entry.reason)))
