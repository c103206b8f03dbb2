"""Listing the files that a DICOMDIR references."""

from functools import cache
from pathlib import Path

import pydicom

from mammoseg.core.errors import MammosegError
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.dicom.elements import get_values, is_truncated_element

MAX_DICOMDIR_BYTES = 64 * 2**20  # About 200,000 images.
_DAMAGED_MESSAGE = "a damaged or truncated DICOMDIR; name its directory instead"


def list_dicomdir_files(path: Path) -> list[Path]:
    """Return every referenced file, in its letter case on disk. Missing files are included, so that they are reported.

    Args:
        path: The DICOMDIR file.

    Raises:
        MammosegError: If the DICOMDIR is damaged, empty or over the size limit.
    """
    if path.stat().st_size > MAX_DICOMDIR_BYTES:
        raise MammosegError(
            f"over the limit of {MAX_DICOMDIR_BYTES >> 20} MB for a DICOMDIR; name its directory instead"
        )

    @cache
    def index_directory(directory: Path) -> dict[str, Path]:
        try:
            return {_normalize_name(entry.name): entry for entry in sorted(directory.iterdir())}
        except OSError:
            return {}

    def resolve_child(directory: Path, name: str) -> Path:
        child = directory / name
        return child if child.exists() else index_directory(directory).get(_normalize_name(name), child)

    file_paths = []
    for components in _read_file_ids(path):
        file_path = path.parent
        for component in components:
            file_path = resolve_child(file_path, component)
        file_paths.append(file_path)
    if not file_paths:
        raise MammosegError("the DICOMDIR lists no files")
    return list(dict.fromkeys(file_paths))


def _normalize_name(name: str) -> str:
    """A mounted ISO 9660 disc may present `IM1` as `im1` or as `IM1.;1`."""
    return name.lower().removesuffix(";1").removesuffix(".")


def _read_file_ids(path: Path) -> list[list[str]]:
    """Return the path components of each ReferencedFileID."""
    with path.open("rb") as file, suppress_library_warnings():
        try:
            dataset = pydicom.dcmread(file)
            is_truncated = is_truncated_element(dataset.get_item("DirectoryRecordSequence"))
            records = dataset.DirectoryRecordSequence
            relative_paths = ["/".join(get_values(record, "ReferencedFileID")) for record in records]
        except Exception:  # pydicom raises exceptions of every type, whose text may quote the header.
            raise MammosegError(_DAMAGED_MESSAGE) from None
    file_ids = [relative_path.split("/") for relative_path in relative_paths if relative_path]
    if is_truncated or not all(_is_valid_component(component) for file_id in file_ids for component in file_id):
        raise MammosegError(_DAMAGED_MESSAGE)
    return file_ids


def _is_valid_component(name: str) -> bool:
    return name not in ("", "..") and name.isprintable() and len(name) < 256 and not set(name) & set(":^")
