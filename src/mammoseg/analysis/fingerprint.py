"""Recognising an image by its content after it was moved, renamed or copied."""

import hashlib
from collections.abc import Container
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.source import compute_content_digest, get_stat_signature, open_input
from mammoseg.results.record import Presence, Record, Source
from mammoseg.results.source_times import read_source_times
from mammoseg.results.store import RecordStore

_PREFIX_BYTES = 2**16


def match_stored_record(
    store: RecordStore, path: Path, stored: Record | None, manifest_patient: str, input_paths: Container[str]
) -> tuple[Source, Record | None]:
    """Return a file's fingerprint, and the stored record of the same image if there is one.

    The whole file is read only if its first bytes match a stored file's. Otherwise a worker hashes it later.

    Args:
        store: The records.
        path: The input.
        stored: The record of the file that was most recently at this path.
        manifest_patient: The patient id in the input's manifest row, or blank.
        input_paths: All the inputs of this run.

    Raises:
        OSError, MammosegError: If the file is unavailable or unreadable.
    """
    signature = get_stat_signature(path)
    if stored and stored.source.stat_signature == signature:
        return stored.source, stored
    modified_time, archive_order = read_source_times(path)
    source = Source(
        stat_signature=signature,
        prefix_hash=_compute_prefix_hash(path),
        modified_time=modified_time,
        archive_order=archive_order,
    )
    if not store.has_prefix_hash(source.prefix_hash):
        return source, None

    content_hash = compute_content_digest(path)
    if stored and stored.source.content_hash == content_hash:
        return stored.source.model_copy(update={"stat_signature": signature}), stored
    candidates = store.find_by_content_hash(content_hash)
    candidates.sort(key=lambda candidate: not _has_same_name(candidate, path))
    for candidate in candidates:
        if manifest_patient and candidate.user_overrides.header.get("patient", manifest_patient) != manifest_patient:
            continue
        # After a directory tree is copied, the original still exists, but the copy's file takes over its record.
        is_copied_tree = _has_same_name(candidate, path) and str(candidate.path) not in input_paths
        if is_copied_tree or not _is_at_recorded_path(candidate):
            return candidate.source.model_copy(update={"stat_signature": signature}), candidate
    return source.model_copy(update={"content_hash": content_hash}), None


def is_source_unavailable(record: Record) -> bool:
    """Return whether nothing can be found at a record's input path.

    Args:
        record: Any record.
    """
    try:
        get_stat_signature(record.path)
    except (OSError, MammosegError):
        return True
    return False


def _compute_prefix_hash(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.sha256(file.read(_PREFIX_BYTES)).hexdigest()[:12]


def _has_same_name(record: Record, path: Path) -> bool:
    return record.path.name.casefold() == path.name.casefold()  # Windows and macOS ignore case


def _is_at_recorded_path(record: Record) -> bool:
    if record.source.presence == Presence.REPLACED:
        return False
    try:
        return (
            get_stat_signature(record.path) == record.source.stat_signature
            or compute_content_digest(record.path) == record.source.content_hash
        )
    except (OSError, MammosegError):
        return False
