"""When a stored record may be replaced or deleted. A valid result is replaced only by another valid result."""

from contextlib import suppress

from mammoseg.results.record import Record, Status


def is_different_instance(stored: Record, new: Record) -> bool:
    """Return whether a path now holds another exam's image, as when a second disc is put in the same drive.

    Args:
        stored: The earlier record for the path.
        new: The latest record for the path.
    """
    if stored.is_same_image(new):
        return False
    old_header, new_header = stored.header, new.header
    if new.status != Status.OK:  # an id that a damaged header lacks proves nothing
        return new_header.sop_instance_uid not in ("", old_header.sop_instance_uid)
    if old_header.pixel_digest and old_header.pixel_digest == new_header.pixel_digest:
        return False
    return (old_header.sop_instance_uid, old_header.patient) != (new_header.sop_instance_uid, new_header.patient)


def is_reclassified(stored: Record, new: Record) -> bool:
    """Return whether an unchanged file is now skipped, which means that its earlier result was not valid.

    Args:
        stored: The earlier, analysed record for the path.
        new: The latest record for the path.
    """
    if new.status != Status.SKIPPED or not new.source.content_hash:
        return False
    return stored.source.content_hash in ("", new.source.content_hash)


def is_obsolete_when_unavailable(record: Record) -> bool:
    """Return whether a record can be deleted, now that its input is gone.

    Args:
        record: A record whose input is unavailable.
    """
    if record.status == Status.OK or record.group_key or record.rejected_instance_uids:
        return False
    if record.status == Status.SKIPPED or not record.source.stat_signature:
        return True  # an unrelated file, or a path that never existed
    # An unreadable view may make a study incomplete. If its whole directory is gone or empty, it is only unmounted.
    with suppress(OSError):
        return any(record.path.parent.iterdir())
    return False
