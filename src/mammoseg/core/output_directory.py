"""Output directories. A command locks its directory through `open_output_directory`, which protects users' files.

A marker file lists the names that mammoseg wrote, so that they are never read as input and no other file is
overwritten. A digest of each written file is recorded, so that a version that the user edited is never lost.
"""

import itertools
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mammoseg.core.errors import MammosegError, is_full_disk
from mammoseg.core.filesystem import (
    compute_file_digest,
    is_temporary_file,
    move_file,
    reserve_temporary_path,
    write_file,
)

MARKER_FILENAME = ".mammoseg.json"
LOCK_FILENAME = ".mammoseg.lock"
DIGESTS_FILENAME = ".mammoseg.digests"
STAGING_DIRECTORY = ".mammoseg.stage"
EDITED_DIRECTORY = "edited"

log = logging.getLogger("mammoseg.output_directory")


class DirectoryLockedError(MammosegError):
    """Another process has locked the output directory."""


class OutputDirectory:
    """Writes one command's files. The handling of an edited or locked file is logged as a warning.

    Args:
        path: An existing directory.
        command: The name of the command that owns the files.

    Attributes:
        locked_files: Files that could not be replaced or removed because another program has them open.
    """

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self.command = command
        self.locked_files: list[Path] = []
        self._lock = threading.Lock()  # several threads may write files
        # A digest is recorded before its file is replaced, so after a kill the file matches one of the last two.
        self._digests: dict[str, list[str]] = {}
        with suppress(FileNotFoundError):
            self._load_and_compact_digests()

    def reserve_names(self, names: Collection[str]) -> None:
        """Register names as this command's output, or raise if one exists and has another origin.

        Args:
            names: Top-level file or directory names.
        """
        _check_not_overwriting(self.path, self.command, names)
        self.register_names(names)

    def register_names(self, names: Collection[str]) -> None:
        """Register names as this command's output, whether or not they exist.

        Args:
            names: Top-level file or directory names.
        """
        owners = {name: command for name, command in read_owned_names(self.path).items() if command}
        owners |= dict.fromkeys(names, self.command)
        write_file(self.path / MARKER_FILENAME, json.dumps({"format_version": 1, "names": owners}))

    @contextmanager
    def replace_file(self, name: str, *, preserve_user_edits: bool = False) -> Iterator[Path]:
        """Yield a temporary path, which replaces the file if the block succeeds.

        Args:
            name: The file's path, relative to the directory.
            preserve_user_edits: If the user has edited the file, leave it and write NAME.new.SUFFIX. By default
                the edited version moves to `edited/`. Set this for files that are the input of later commands.
        """
        with reserve_temporary_path(self.path / name) as temporary_path:
            yield temporary_path
            with self._lock:
                self._publish_file(temporary_path, name, preserve_user_edits=preserve_user_edits)

    @contextmanager
    def stage_files(self, names: Collection[str]) -> Iterator[Path]:
        """Yield an empty staging directory, whose files are moved into the output directory if the block succeeds.

        Args:
            names: Every file that the command can write. Those that were not staged are removed.
        """
        staging_directory = self.path / STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            for name in names:
                if not (staging_directory / name).exists():
                    self.remove_file(name)
            for path in sorted(staging_directory.rglob("*")):
                if path.is_file():
                    self._publish_file(path, path.relative_to(staging_directory).as_posix())
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def remove_file(self, name: str) -> None:
        """Delete a file if it exists, or move it to `edited/` if the user has edited it.

        Args:
            name: The file's path, relative to the directory.
        """
        path = self.path / name
        try:
            if self.is_edited(name):
                self._move_to_edited_directory(name)
            elif path.is_file():
                path.unlink()
        except PermissionError:
            self.locked_files.append(path)
            log.warning("%s is outdated, but is open in another program. Close it and run the command again.", path)

    def is_edited(self, name: str) -> bool:
        """Return whether a file exists and does not match a recorded digest.

        Args:
            name: The file's path, relative to the directory.
        """
        path = self.path / name
        return path.is_file() and compute_file_digest(path) not in self._digests.get(name, ())

    def _publish_file(self, source: Path, name: str, *, preserve_user_edits: bool = False) -> None:
        target = self.path / name
        alternate_name = Path(name).with_suffix(f".new{target.suffix}").as_posix()
        alternate_path = self.path / alternate_name
        try:
            if preserve_user_edits and self._has_conflicting_edits(name, compute_file_digest(source)):
                log.warning("%s was edited, so it is kept. The new version is %s.", target, alternate_path)
            else:
                self._move_into_place(source, name)
                if alternate_name in self._digests and not self.is_edited(alternate_name):
                    self.remove_file(alternate_name)
                return
        except PermissionError:
            # Windows refuses to replace a file that is open, as a table is in Excel.
            if not target.is_file():
                raise
            self.locked_files.append(target)
            log.warning(
                "%s is open in another program, so its new version is %s. Close it and run the command again.",
                target,
                alternate_path,
            )
        self.reserve_names([Path(alternate_name).parts[0]])
        self._publish_file(source, alternate_name)

    def _has_conflicting_edits(self, name: str, new_digest: str) -> bool:
        return self.is_edited(name) and compute_file_digest(self.path / name) != new_digest

    def _move_into_place(self, source: Path, name: str) -> None:
        target = self.path / name
        new_digest = compute_file_digest(source)
        if self._has_conflicting_edits(name, new_digest):
            self._move_to_edited_directory(name)
        self._record_digest(name, new_digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            move_file(source, target)
        except PermissionError:
            if not target.is_file():
                raise
            current_digest = compute_file_digest(target)
            if current_digest != new_digest:  # otherwise the locked file is up to date
                self._record_digest(name, current_digest)
                raise

    def _move_to_edited_directory(self, name: str) -> None:
        path = self.path / name
        edited_directory = self.path / EDITED_DIRECTORY
        if not edited_directory.exists():
            self.reserve_names([EDITED_DIRECTORY])
            edited_directory.mkdir()
        today = time.strftime("%Y-%m-%d")
        for number in itertools.count(1):
            destination = edited_directory / f"{path.stem}-{today}-{number}{path.suffix}"
            if not destination.exists():
                break
        path.rename(destination)
        state = "was edited" if name in self._digests else "may have been edited"
        log.warning("%s %s, so that version is kept as %s.", path, state, destination)

    def _load_and_compact_digests(self) -> None:
        path = self.path / DIGESTS_FILENAME
        for line in path.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            digest, _, name = line.partition(" ")
            self._cache_digest(name, digest)
        lines = [f"{digest} {name}\n" for name, digests in self._digests.items() for digest in digests]
        write_file(path, "".join(lines).encode(errors="surrogateescape"))

    def _record_digest(self, name: str, digest: str) -> None:
        if self._cache_digest(name, digest):
            with (self.path / DIGESTS_FILENAME).open("a", encoding="utf-8", errors="surrogateescape") as file:
                file.write(f"{digest} {name}\n")

    def _cache_digest(self, name: str, digest: str) -> bool:
        """Make `digest` the file's latest, and return whether it was not already."""
        latest = self._digests.get(name, [])[-1:]
        if latest == [digest]:
            return False
        self._digests[name] = [*latest, digest]
        return True


@contextmanager
def open_output_directory(path: Path, command: str, names: Collection[str]) -> Iterator[OutputDirectory]:
    """Create and lock an output directory, and delete the temporary files that a killed run left in it.

    Args:
        path: The directory.
        command: The name of the calling command.
        names: The top-level files and directories that the command will write.

    Raises:
        DirectoryLockedError: If another process is using the directory.
        MammosegError: If one of `names` would overwrite a file of another origin, or the disk is full.
    """
    from filelock import FileLock, Timeout

    _check_not_overwriting(path, command, names)  # before a lock file is created
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK_FILENAME, timeout=0).acquire()
    except Timeout:
        raise DirectoryLockedError(f"{path} is in use by another run") from None
    except OSError as error:
        raise MammosegError(f"{path}: cannot be used for output: {error.strerror}") from None
    with lock, _translate_full_disk_errors(path):
        for child in path.glob(".*.partial*"):
            if is_temporary_file(child):
                child.unlink()
        output_directory = OutputDirectory(path, command)
        output_directory.reserve_names(names)
        yield output_directory


@contextmanager
def _translate_full_disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_full_disk(error):
            raise
        raise MammosegError(
            f"{path}: the disk is full, or its quota is used up. "
            "Nothing is left half-written; free some space and run the same command again"
        ) from None


def _check_not_overwriting(path: Path, command: str, names: Collection[str]) -> None:
    owners = read_owned_names(path)
    conflicts = sorted(name for name in names if owners.get(name) != command and (path / name).exists())
    if conflicts:
        raise MammosegError(
            f"{path} already has {', '.join(conflicts)}, which would be overwritten; choose another --out"
        )


def read_owned_names(directory: Path) -> dict[str, str]:
    """Return mammoseg's top-level names in a directory, each with the command that wrote it ("" for bookkeeping).

    Args:
        directory: Any directory. The result is empty if it is no output directory.
    """
    marker_path = directory / MARKER_FILENAME
    bookkeeping = dict.fromkeys((MARKER_FILENAME, LOCK_FILENAME, DIGESTS_FILENAME, STAGING_DIRECTORY), "")
    try:
        return bookkeeping | json.loads(marker_path.read_bytes())["names"]
    except OSError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise MammosegError(f"{marker_path}: damaged, so results cannot be distinguished from input") from None


def find_owner_command(path: Path, *, input_names: Collection[str] = ()) -> str | None:
    """Return the command that wrote a file or directory, or None if mammoseg did not write it.

    Args:
        path: Any path. It need not exist.
        input_names: Top-level names in an output directory that count as the user's input.
    """
    real_path = Path(os.path.realpath(path))  # unlike `resolve`, this accepts a symbolic link to itself
    for ancestor in (real_path, *real_path.parents):
        command = read_owned_names(ancestor.parent).get(ancestor.name)
        if command and ancestor.name not in input_names:
            return command
    return None


def walk_input_files(directory: Path, *, input_names: Collection[str] = ()) -> Iterator[Path]:
    """Yield the files at any depth in sorted order, without mammoseg's output, and then any unlistable directories.

    Args:
        directory: The root of the search. Symbolic links are followed.
        input_names: Top-level names in an output directory that count as the user's input.
    """
    visited: set[Path] = set()
    listing_errors: list[OSError] = []
    for parent_name, directory_names, file_names in os.walk(directory, onerror=listing_errors.append, followlinks=True):
        parent = Path(parent_name)
        real_parent = parent.resolve()
        if real_parent in visited:
            directory_names.clear()
            continue
        visited.add(real_parent)
        output_names: set[str] = set()
        if MARKER_FILENAME in file_names:
            output_names = set(read_owned_names(parent)) - set(input_names)
        directory_names[:] = sorted(set(directory_names) - output_names)
        for name in sorted(set(file_names) - output_names):
            path = parent / name
            if not is_temporary_file(path):
                yield path
    for error in listing_errors:
        yield Path(error.filename)
