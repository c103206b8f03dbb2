"""The output directory of a de-identified export. It is sent as a whole, so nothing in it may identify a patient."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import is_temporary_file, restrict_to_owner, write_file
from mammoseg.core.output_directory import (
    DIGESTS_FILENAME,
    EDITED_DIRECTORY,
    open_output_directory,
    read_owned_names,
)
from mammoseg.exports.writer import ExportWriter

DEIDENTIFIED_COMMAND = "export deidentified"
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def check_shared_directory(output_directory: Path, private_files: dict[str, Path]) -> None:
    """Raise if the directory holds anything but an earlier de-identified export, or would hold a private file.

    Args:
        output_directory: The export's directory, which need not exist.
        private_files: Files that must stay outside it, by their description.
    """
    for description, path in private_files.items():
        is_inside = path.absolute().is_relative_to(output_directory.absolute())
        if is_inside or path.resolve().is_relative_to(output_directory.resolve()):
            raise MammosegError(f"{path}: the {description} must lie outside the export, {output_directory}")
    if not output_directory.is_dir():
        return
    owned_names = {
        name for name, command in read_owned_names(output_directory).items() if command in (DEIDENTIFIED_COMMAND, "")
    }
    present_names = {path.name for path in output_directory.iterdir() if not is_temporary_file(path)}
    if other_names := sorted(present_names - owned_names - _SYSTEM_FILES):
        raise MammosegError(
            f"{output_directory} also holds {', '.join(other_names[:5])}; "
            "a de-identified export needs a directory of its own"
        )


@contextmanager
def open_shared_directory(output_directory: Path, names: Collection[str], *, progress: bool) -> Iterator[ExportWriter]:
    """Yield a writer. Afterwards the directory holds only its files, and their metadata shows no order of patients.

    Args:
        output_directory: The export's directory.
        names: The files and subdirectories that an export may write.
        progress: Show a progress bar.
    """
    with open_output_directory(output_directory, DEIDENTIFIED_COMMAND, names) as directory:
        writer = ExportWriter(directory, progress=progress)
        owned_names = [
            name for name, command in read_owned_names(output_directory).items() if command == DEIDENTIFIED_COMMAND
        ]
        writer.remove_temporary_files(owned_names)
        _move_edited_files_outside(writer, owned_names)
        yield writer
        writer.remove_stale_files(owned_names)
        _sort_digests(output_directory)
        timestamp = int(time.time())
        for path in output_directory.rglob("*"):
            os.utime(path, (timestamp, timestamp))


def _move_edited_files_outside(writer: ExportWriter, names: Collection[str]) -> None:
    """A user may have added names or ids to a table. That version is neither deleted nor sent."""
    root = writer.directory.path.resolve()
    destination = root.with_name(f"{root.name}-{EDITED_DIRECTORY}")
    for name in list(writer.iter_files(names)):
        if not writer.directory.is_edited(name):
            continue
        path = root / name
        candidates = (destination / f"{path.stem}-{number}{path.suffix}" for number in count(1))
        try:
            destination.mkdir(exist_ok=True)
            restrict_to_owner(destination)
            moved_path = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
        except OSError as error:
            raise MammosegError(
                f"{path} was edited, and cannot be moved to {destination}: {error.strerror}; move it out of the export"
            ) from None
        writer.notes.append(f"{name} was edited, so that version was moved out of the export, to {moved_path}.")
    if EDITED_DIRECTORY in names and (root / EDITED_DIRECTORY).is_dir():
        (root / EDITED_DIRECTORY).rmdir()


def _sort_digests(output_directory: Path) -> None:
    """The file lists names in the order of writing, which in an earlier export was that of the input files."""
    path = output_directory / DIGESTS_FILENAME
    lines_by_name = {line.partition(" ")[2]: line for line in path.read_text(encoding="utf-8").splitlines()}
    existing_names = sorted(name for name in lines_by_name if (output_directory / name).is_file())
    write_file(path, "".join(f"{lines_by_name[name]}\n" for name in existing_names))
