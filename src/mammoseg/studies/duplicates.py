"""Records that another file supersedes: duplicates, corrected instances and rejected instances."""

from collections.abc import Sequence

from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.birth_date_hash import get_key_id
from mammoseg.results.reason import Reason
from mammoseg.results.record import Presence, Record, Status

_SUPERSEDED_REASONS = (Reason.DUPLICATE, Reason.CORRECTED, Reason.REJECTED)


def is_superseded(record: Record) -> bool:
    """Return whether a record belongs to no study, because it is a duplicate or was corrected or rejected.

    Args:
        record: A record from `StudyRepository`.
    """
    return record.reason in _SUPERSEDED_REASONS


def resolve_rejection(record: Record, notes: Sequence[Record]) -> Record:
    """Return the record, marked as rejected if a note applies to it.

    A note that names another patient does not apply, since the instance may have been corrected under the same UID.

    Args:
        record: A record of any status.
        notes: The rejection notes that reference its SOP Instance UID.
    """
    for note in notes:
        patients = {_get_file_patient(record), _get_file_patient(note)}
        if len(patients) == 1 or any(map(is_placeholder_id, patients)):
            return _mark_superseded(record, Reason.REJECTED, f"rejected by the rejection note {note.image}")
    return record


def resolve_duplicates(record: Record, instances: Sequence[Record]) -> Record:
    """Return the record, marked as superseded if it is a duplicate or was corrected.

    The result does not depend on the order in which the files were analysed.

    Args:
        record: An analysed record.
        instances: All analysed records with its SOP Instance UID, itself included.
    """
    copies = [other for other in instances if other.header.pixel_digest == record.header.pixel_digest]

    # A record of format 1 has no `file_identity`, so it neither corrects another nor is corrected.
    latest = max((copy for copy in copies if copy.file_identity), key=_get_write_order, default=None)
    if latest and record.file_identity and record.file_identity != latest.file_identity:
        message = f"replaced by a copy with a corrected patient or laterality, {latest.image}"
        return _mark_superseded(record, Reason.CORRECTED, message)
    if latest:
        copies = [copy for copy in copies if copy.file_identity in ((), latest.file_identity)]

    copies = [copy for copy in copies if _get_breast_identity(copy) == _get_breast_identity(record)]
    latest = max(copies, key=_get_write_order, default=record)
    if _is_correction(latest, record):
        message = f"replaced by a copy with a corrected header, {latest.image}"
        return _mark_superseded(record, Reason.CORRECTED, message)

    original = min((copy for copy in copies if not _is_correction(latest, copy)), key=_get_precedence, default=record)
    if original.name != record.name:
        return _mark_superseded(record, Reason.DUPLICATE, f"a duplicate of {original.image}")

    first = min(instances, key=_get_precedence, default=record)
    if first.header.pixel_digest != record.header.pixel_digest:
        return record.with_warning(f"has the instance UID of {first.image}, but other pixels")
    return record


def _is_correction(later: Record, earlier: Record) -> bool:
    """Return whether `later` changes a value that decides the study or the measurement. Omitting one is no change."""
    if later.source.content_hash == earlier.source.content_hash or not earlier.file_identity:
        return False
    if later.user_overrides != earlier.user_overrides:
        return False  # a difference could come from a manifest or an option
    value_pairs: list[tuple[object, object]] = [
        (getattr(later.header, field), getattr(earlier.header, field))
        for field in ("study", "study_date", "accession", "view", "special_view", "spacing")
    ]
    if get_key_id(earlier.birth_date_hash) in ("", get_key_id(later.birth_date_hash)):
        value_pairs.append((later.birth_date_hash, earlier.birth_date_hash))
    if earlier.dicom and later.request_digests == earlier.request_digests:
        value_pairs.append((later.dicom, earlier.dicom))  # their UIDs depend on the patient's name, which is not stored
    return any(new_value and new_value != old_value for new_value, old_value in value_pairs)


def _get_file_patient(record: Record) -> str:
    return record.file_identity[1] if record.file_identity else record.header.patient


def _get_write_order(record: Record) -> tuple[float, tuple[float, int], str]:
    return record.source.modified_time, record.source.archive_order or (0.0, 0), record.image


def _get_precedence(record: Record) -> tuple[bool, str]:
    """Sort key for choosing the original among duplicates: a file that is present comes first."""
    return record.source.presence != Presence.PRESENT, record.image


def _get_breast_identity(record: Record) -> tuple[str, str, str]:
    return record.header.issuer, record.header.patient, record.header.laterality


def _mark_superseded(record: Record, reason: Reason, message: str) -> Record:
    """Return the record without its results. A file that is unreadable is reported as an error even so."""
    return Record(
        name=record.name,
        image=record.image,
        source=record.source,
        user_overrides=record.user_overrides,
        status=Status.ERROR if record.failure else Status.SKIPPED,
        reason=reason,
        message=record.failure or message,
        header=record.header,
        shape=record.shape,
    )
