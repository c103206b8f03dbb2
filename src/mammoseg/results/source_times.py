"""When an input was written. Of two files with one SOP Instance UID, the later one is the correction."""

import time
from pathlib import Path

from mammoseg.images.io.archive import find_member

_ZIP_EPOCH_YEAR = 1980  # written by tools that do not record times


def read_source_times(path: Path) -> tuple[float, tuple[float, int] | None]:
    """Return the values of `Source.modified_time` and `Source.archive_order`.

    Zip times have a resolution of two seconds. Ties are broken by the archive's time and then by the member's offset,
    since a member that was appended later has a larger one.

    Args:
        path: A file, or a member of a zip archive.
    """
    if path.exists():
        return path.stat().st_mtime, None
    member = find_member(path).info
    archive_path = next(parent for parent in path.parents if parent.exists())
    archive_time = archive_path.stat().st_mtime
    has_time = member.date_time[0] > _ZIP_EPOCH_YEAR
    modified_time = time.mktime((*member.date_time, 0, 0, -1)) if has_time else archive_time
    return modified_time, (archive_time, member.header_offset)
