"""Expanding the files, directories, archives and manifests that the user names into a list of input files."""

import marshal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute
from mammoseg.core.output_directory import find_owner_command, walk_input_files
from mammoseg.core.types import PathLike
from mammoseg.datasets.manifest import MANIFEST_SUFFIXES, stream_manifest
from mammoseg.images.io.source import expand_input
from mammoseg.results.pending import RECEIVED_IMAGES_DIRECTORY

_INPUT_PRODUCING_COMMANDS = ("import", "demo", "simulate", "retrieve")
_RECEIVED_IMAGE_DIRECTORIES = (RECEIVED_IMAGES_DIRECTORY,)  # source images, although mammoseg wrote them


class ManifestRow(NamedTuple):
    """What a manifest specifies for one image.

    Attributes:
        header: `Header` fields that override the file's.
        spacing_mm: The pixel spacing.
        columns: The other cells.
        blank_fields: The header fields, and `pixel_spacing_mm`, that have a column and no value.
    """

    header: dict[str, Any]
    spacing_mm: float | None
    columns: dict[str, str]
    blank_fields: tuple[str, ...]


@dataclass
class Inputs:
    """The input files of a run.

    Attributes:
        requested_paths: The paths that the user named.
        files: Each file's path, in order, with its marshalled `ManifestRow` if it has one. As objects, half a million
            paths and rows would take many times the memory.
        empty_directories: Requested directories without files, such as the mount point of an unmounted drive.
        archive_errors: The error message of each archive that cannot be listed.
    """

    requested_paths: list[Path]
    files: dict[str, bytes | None] = field(default_factory=dict)
    empty_directories: list[Path] = field(default_factory=list)
    archive_errors: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[str, ManifestRow | None]]:
        for name, packed_row in self.files.items():
            yield name, _unpack_row(packed_row) if packed_row else None

    def __len__(self) -> int:
        return len(self.files)


def collect_inputs(paths: Iterable[PathLike]) -> Inputs:
    """List the input files. A file that is reached twice is one input, to which its manifest row applies.

    Args:
        paths: Files, directories, zip archives, DICOMDIRs and manifests.
    """
    inputs = Inputs([make_absolute(path) for path in paths])
    for path in inputs.requested_paths:
        owner_command = find_owner_command(path, input_names=_RECEIVED_IMAGE_DIRECTORIES)
        if owner_command and owner_command not in _INPUT_PRODUCING_COMMANDS:
            raise MammosegError(f"{path}: this is one of mammoseg's results, which are never read as input")
        if path.is_dir():
            _add_directory(inputs, path)
        elif path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
            _add_manifest(inputs, path)
        else:
            _add_file(inputs, path)
    return inputs


def _add_directory(inputs: Inputs, directory: Path) -> None:
    is_empty = True
    for path in walk_input_files(directory, input_names=_RECEIVED_IMAGE_DIRECTORIES):
        is_empty = False
        if path.name.upper() == "DICOMDIR":  # the walk finds the files that it lists
            inputs.files.setdefault(str(path), None)
        else:
            _add_file(inputs, path)
    if is_empty:
        inputs.empty_directories.append(directory)


def _add_manifest(inputs: Inputs, path: Path) -> None:
    for case in stream_manifest(path):
        row = ManifestRow(
            case.get_header_overrides(), case.pixel_spacing_mm, case.get_extra_columns(), tuple(case.get_blank_fields())
        )
        if packed_row := inputs.files.get(str(case.image)):
            earlier_row = _unpack_row(packed_row)
            if (earlier_row.header, earlier_row.spacing_mm) != (row.header, row.spacing_mm):
                raise MammosegError(f"{path}: {case.image} is listed twice, with different values")
        inputs.files[str(case.image)] = marshal.dumps(tuple(row))


def _unpack_row(packed_row: bytes) -> ManifestRow:
    return ManifestRow(*marshal.loads(packed_row))


def _add_file(inputs: Inputs, path: Path) -> None:
    """Add a file, or the members of an archive, or the files that a DICOMDIR lists."""
    try:
        members = expand_input(path)
    except MammosegError as error:
        inputs.archive_errors[str(path)] = str(error)
        members = [path]
    for member in members:
        inputs.files.setdefault(str(member), None)
