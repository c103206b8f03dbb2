"""Reading zip archives without extracting them. A member's path is the archive's path joined with the member's name."""

import errno
import io
import os
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, cast

from mammoseg.core.errors import MammosegError

MAX_MEMBERS = 200_000
MAX_DIRECTORY_BYTES = 64 * 2**20
# A member is refused only if it exceeds both limits. Tomosynthesis volumes are large and empty masks compress well,
# but no file in an export does both.
MAX_MEMBER_BYTES = 512 * 2**20
MAX_COMPRESSION_RATIO = 100

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
# zipfile decompresses the other methods without a bound on memory.
_SUPPORTED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 0x1
_DOCUMENT_MEMBER_NAMES = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}


@dataclass(frozen=True)
class Archive:
    """An open zip file, and its members by sanitized name."""

    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]

    @property
    def is_document(self) -> bool:
        """Whether it is an office document or a program that uses zip as its container format."""
        return not _DOCUMENT_MEMBER_NAMES.isdisjoint(self.members)


@dataclass(frozen=True)
class Member:
    """A file in a zip archive."""

    archive: Archive
    info: zipfile.ZipInfo

    def open(self) -> BinaryIO:
        """Open the member for reading. Raises MammosegError if it is over the limits or its method is unsupported."""
        size = self.info.file_size
        if size > MAX_MEMBER_BYTES and size > MAX_COMPRESSION_RATIO * self.info.compress_size:
            raise MammosegError(
                f"it decompresses to {size >> 20:,} MB, over the limit of {MAX_MEMBER_BYTES >> 20} MB "
                f"for a member with a compression ratio above {MAX_COMPRESSION_RATIO}"
            )
        if self.info.compress_type not in _SUPPORTED_METHODS:
            raise MammosegError("it is compressed by a method other than deflate; unpack the archive first")
        return cast(BinaryIO, self.archive.file.open(self.info))


def open_archive(path: Path) -> Archive:
    """Open an archive. Its central directory is cached for as long as the file is unchanged.

    Args:
        path: The zip file.

    Raises:
        MammosegError: If it is damaged, encrypted or over a limit.
    """
    status = path.stat()
    # The process ID is in the key, since a forked process must not share its parent's file position.
    result = _open_cached(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, os.getpid()))
    if isinstance(result, str):
        raise MammosegError(result)
    return result


def find_member(path: Path) -> Member:
    """Return the archive member that a path names.

    Args:
        path: An archive's path joined with a member's name.

    Raises:
        FileNotFoundError: If there is no such member.
    """
    archive_path = next((parent for parent in path.parents if parent.exists()), None)
    if archive_path and archive_path.is_file():
        archive = open_archive(archive_path)
        if info := archive.members.get(path.relative_to(archive_path).as_posix()):
            return Member(archive, info)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


class _ArchiveFile(io.FileIO):
    """A file that refuses an oversized central directory, which ZipFile requests in one read before parsing it."""

    is_reading_directory = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.is_reading_directory and (size or 0) > MAX_DIRECTORY_BYTES:
            raise MammosegError(f"the archive's directory is over the limit of {MAX_DIRECTORY_BYTES >> 20} MB")
        return super().read(size)

    def __del__(self) -> None:
        self.close()  # `lru_cache` has no eviction callback.


@lru_cache(maxsize=4)
def _open_cached(path: Path, cache_key: tuple[int, ...]) -> Archive | str:
    """Return the archive or an error message. The message is returned, not raised, so that it is cached too."""
    file = _ArchiveFile(path)
    try:
        zip_file = zipfile.ZipFile(file)
    except MammosegError as error:
        return str(error)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError):
        return "a damaged or truncated zip archive"
    file.is_reading_directory = False
    infos = [info for info in zip_file.infolist() if not info.filename.endswith(("/", "\\"))]
    if len(infos) > MAX_MEMBERS:
        return f"the archive has {len(infos):,} files, over the limit of {MAX_MEMBERS:,}"
    if any(info.flag_bits & _ENCRYPTED_FLAG for info in infos):
        return "an encrypted zip archive; unpack it with its password first"
    if sum(info.compress_size for info in infos) > path.stat().st_size:
        return "a damaged zip archive, whose members overlap"
    return Archive(zip_file, _index_by_sanitized_name(infos))


def _index_by_sanitized_name(infos: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """Give each member a unique relative name that cannot resolve outside the archive."""
    members: dict[str, zipfile.ZipInfo] = {}
    for number, info in enumerate(infos, 1):
        parts = [part for part in info.filename.replace("\\", "/").split("/") if part not in ("", ".")]
        name = "/".join("__" if part == ".." else part.replace(":", "_") for part in parts) or "_"
        while name in members:
            name = f"copy-{number}/{name}"
        members[name] = info
    return members
