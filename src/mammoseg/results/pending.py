"""The list of a run's inputs, which exists from the start of the run until every input has a record.

While `analyze` runs, or after it was killed, a study may have records for only some of its views. The list lets every
other command see the remaining views as pending, instead of taking the study for complete. It is a file, not a table
in the index, so that it survives an index rebuild.
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_atomically
from mammoseg.images.io.source import get_stat_signature
from mammoseg.results.identification import identify_input
from mammoseg.results.queries import RecordQueries
from mammoseg.results.reason import Reason
from mammoseg.results.record import UNKNOWN_SIGNATURE, Record, UserOverrides

RECEIVED_IMAGES_DIRECTORY = "incoming"  # in the results directory of a DICOM node
_FILENAME = "pending.jsonl"

PendingInput = tuple[str, dict[str, object]]  # a path, and the header fields that its manifest row specifies


def write_pending_inputs(records_directory: Path, inputs: Iterable[PendingInput]) -> None:
    """Store the inputs of the run that is starting.

    Args:
        records_directory: The `records` directory of a results directory.
        inputs: Every input of the run.
    """
    with write_atomically(records_directory / _FILENAME) as temporary_path, temporary_path.open("w") as file:
        for pending_input in inputs:
            file.write(json.dumps(pending_input) + "\n")
        file.flush()
        os.fsync(file.fileno())


def read_pending_inputs(records_directory: Path) -> Iterator[tuple[Path, UserOverrides]]:
    """Read the list of an unfinished run now, and return an iterator over it. It is empty if no run is unfinished.

    Args:
        records_directory: The `records` directory of a results directory.
    """
    path = records_directory / _FILENAME
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        lines = []
    return (_parse_line(line, path) for line in lines)


def iter_unanalysed_received_images(
    results_directory: Path, store: RecordQueries
) -> Iterator[tuple[Path, UserOverrides]]:
    """Yield the images that a DICOM node has stored and may not have analysed yet, such as a late view of a study.

    Args:
        results_directory: Any results directory.
        store: Its records.
    """
    for path in results_directory.absolute().glob(f"{RECEIVED_IMAGES_DIRECTORY}/*/[!.]*.dcm"):
        # A node names each file by its content hash, which still matches after the directory has moved.
        if not store.has_content_hash(path.stem):
            yield path, UserOverrides()


def clear_pending_inputs(records_directory: Path) -> None:
    """Delete the list, once every input has a committed record.

    Args:
        records_directory: The `records` directory of a results directory.
    """
    (records_directory / _FILENAME).unlink(missing_ok=True)


def make_pending_record(
    path: Path, user_overrides: UserOverrides, stored: Record | None, hash_key: str | None
) -> Record | None:
    """Return an error record for a listed input, or None if the store already has a record of that file.

    Args:
        path: The input.
        user_overrides: The header fields that its manifest row specifies.
        stored: The store's record for this path. It may be of an earlier file, as from another disc in one drive.
        hash_key: The key for the birth date's hash.
    """
    if stored and (stored.reason == Reason.PENDING or not _has_file_changed(stored)):
        return None
    record = identify_input(path, user_overrides, hash_key, Reason.PENDING)
    if stored and record.header.sop_instance_uid in ("", stored.header.sop_instance_uid):
        return None
    return record.with_source(stat_signature=UNKNOWN_SIGNATURE) if record.group_key else record


def _has_file_changed(record: Record) -> bool:
    try:
        return get_stat_signature(record.path) != record.source.stat_signature
    except (OSError, MammosegError):
        return False


def _parse_line(line: bytes, list_path: Path) -> tuple[Path, UserOverrides]:
    try:
        name, header = json.loads(line)
        return Path(name), UserOverrides(header=header)
    except (ValueError, TypeError):
        raise MammosegError(f"{list_path}: damaged; delete it, and run `analyze` on all the inputs again") from None
