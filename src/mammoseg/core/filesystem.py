"""Atomic file writes, owner-only permissions, CSV output, digests and file names."""

import csv
import hashlib
import logging
import math
import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("mammoseg.filesystem")

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}\.partial(\..*)?")
_DIGEST_LENGTH = 20
_MAX_STEM_LENGTH = 80
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_RENAME_RETRY_DELAYS_S = (0.01, 0.05, 0.2)
# Owner Rights, Local System and Administrators: the principals that `os.mkdir(mode=0o700)` admits on Windows.
_WINDOWS_OWNER_SIDS = ("S-1-3-4", "S-1-5-18", "S-1-5-32-544")


def is_windows() -> bool:
    """Return whether this is Windows. Platform-specific code asks here, so that tests can simulate it."""
    return sys.platform == "win32"


@contextmanager
def reserve_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path, and delete any file at that path after the block.

    Args:
        path: The temporary path has this path's directory, which is created, and its suffix.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def is_temporary_file(path: Path) -> bool:
    """Return whether a file was named by `reserve_temporary_path`.

    Args:
        path: Only its name is examined.
    """
    return _TEMPORARY_NAME.fullmatch(path.name) is not None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to.

    Args:
        path: The destination, which the temporary file replaces if the block succeeds.
    """
    with reserve_temporary_path(path) as temporary_path:
        yield temporary_path
        move_file(temporary_path, path)


def move_file(source: Path, destination: Path) -> None:
    """Rename a file atomically. On Windows this is retried, since virus scanners briefly lock new files.

    Args:
        source: An existing file.
        destination: A path on the same file system. A file there is replaced.
    """
    if is_windows():
        for delay_s in _RENAME_RETRY_DELAYS_S:
            try:
                source.replace(destination)
                return
            except PermissionError:
                time.sleep(delay_s)
    source.replace(destination)


def write_file(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Write a file atomically.

    Args:
        path: The destination. Missing directories are created.
        content: Bytes, or text to encode as UTF-8.
        durable: Flush the content and the directory entry to disk, so that both survive a power failure.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    if durable:
        sync_parent_directories(path)


def sync_parent_directories(path: Path) -> None:
    """Flush the directory entries of a new file to disk. Windows cannot open a directory, and needs no flush.

    Args:
        path: The file. Its three nearest ancestors are flushed, since they may be new too.
    """
    if is_windows():
        return
    for directory in path.parents[:3]:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def restrict_to_owner(path: Path) -> None:
    """Deny other users access: by mode 0600 or 0700, and on Windows, which ignores modes, by replacing the ACL.

    A warning is logged if the file system has no access control.

    Args:
        path: An existing file or directory.
    """
    try:
        if is_windows():
            rights = "(OI)(CI)F" if path.is_dir() else "F"
            grants = [f"*{sid}:{rights}" for sid in _WINDOWS_OWNER_SIDS]
            icacls = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "icacls.exe")
            subprocess.run([icacls, path, "/inheritance:r", "/grant:r", *grants], check=True, capture_output=True)
        else:
            path.chmod(0o700 if path.is_dir() else 0o600)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("%s: access cannot be restricted to the owner: %s", path, error)


def create_private_file(path: Path) -> None:
    """Create an empty file that only its owner can read. Write the secret to it afterwards.

    Args:
        path: The file to create.
    """
    path.touch(mode=0o600)
    restrict_to_owner(path)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a CSV file atomically, formatted as by `open_csv_writer`.

    Args:
        path: The destination.
        columns: The column names, in order.
        rows: Values by column name.
    """
    with open_csv_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


@contextmanager
def open_csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, object]], None]]:
    """Yield a function that writes one row. None and NaN are blank, and text is escaped so that it is no formula.

    Args:
        path: The destination, which is replaced if the block succeeds.
        columns: The column names, in order. Other keys of a row are ignored.
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_format_csv_value, columns))

        def write_row(row: Mapping[str, object]) -> None:
            writer.writerow([_format_csv_value(row.get(name)) for name in columns])

        yield write_row


def _format_csv_value(value: object) -> object:
    if value is None:
        return None
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str) and _resembles_formula(value):
        return "'" + value
    return value


def unescape_csv_text(text: str) -> str:
    """Undo the formula escaping of `open_csv_writer`.

    Args:
        text: A value from a CSV file that mammoseg wrote.
    """
    return text[1:] if text.startswith("'") and _resembles_formula(text[1:]) else text


def _resembles_formula(text: str) -> bool:
    return text.lstrip(" ").startswith(_FORMULA_PREFIXES)


def compute_digest(*parts: object) -> str:
    """Return a short hexadecimal digest. Stored ids and file names depend on its exact value.

    Args:
        *parts: Values, of which the `str` is hashed.
    """
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:_DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return a short hexadecimal digest of a file's content.

    Args:
        path: The file.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def sanitize_filename(text: str) -> str:
    """Return a file name stem that is valid on every platform. It is not unique, so append a digest.

    Args:
        text: Any text. Only ASCII letters, digits, `_` and `-` are retained.
    """
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:_MAX_STEM_LENGTH] or "image"


def make_absolute(path: str | os.PathLike[str]) -> Path:
    """Return an absolute path. Symbolic links are resolved only where that is needed to remove `..`.

    Args:
        path: An absolute path, or one relative to the working directory.
    """
    absolute_path = Path(path).absolute()
    if ".." in absolute_path.parts and absolute_path.name != "..":
        return absolute_path.parent.resolve() / absolute_path.name
    return absolute_path
