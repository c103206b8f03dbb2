"""The masks' PNG files. A file's name is derived from its image and content, so it never overwrites another mask."""

from pathlib import Path

import numpy as np

from mammoseg.core.filesystem import compute_digest, compute_file_digest, reserve_temporary_path, sanitize_filename
from mammoseg.core.types import Mask
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.read import read_mask
from mammoseg.results.record import Record
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.encoded_mask import EncodedMask


def build_result_stem(record: Record, *content: object) -> str:
    """Return the stem of a file that is derived from the image of `record` and from `content`."""
    image_stem = sanitize_filename(Path(record.image).stem)
    return f"{image_stem}-{compute_digest(record.source.content_hash, *content)[:12]}"


def write_mask(
    results_directory: Path,
    record: Record,
    task_name: str,
    result: TaskResult,
    mask: Mask,
    previous_result: TaskResult | None,
) -> TaskResult:
    """Write a mask as a PNG file. An existing file is not replaced, since the user may have edited it.

    Args:
        results_directory: The directory to write into.
        record: The image's record.
        task_name: The task that produced the mask.
        result: The task's new result.
        mask: Its mask, on the source grid.
        previous_result: The result that is being replaced, whose file is reused if it has the same mask.

    Returns:
        `result` with the encoded mask, and with the name and digest of its file.
    """
    encoded_mask = EncodedMask.from_mask(mask)
    if (
        previous_result
        and previous_result.outline == encoded_mask
        and is_nonempty_file(results_directory / previous_result.mask)
    ):
        name, file_digest = previous_result.mask, previous_result.mask_digest
    else:
        name = f"masks/{build_result_stem(record, encoded_mask)}-{task_name}.png"
        with reserve_temporary_path(results_directory / name) as temporary_path:
            write_png(temporary_path, mask)
            file_digest = compute_file_digest(temporary_path)
            if not is_nonempty_file(results_directory / name):
                temporary_path.replace(results_directory / name)
    return result.model_copy(update={"outline": encoded_mask, "mask": name, "mask_digest": file_digest})


def load_model_mask(results_directory: Path, record: Record, result: TaskResult) -> Mask:
    """Return the model's mask. For a migrated result without an encoded mask, return what its file contains.

    Args:
        results_directory: The directory that contains the mask's file.
        record: The image's record.
        result: One of its results.
    """
    if result.outline:
        return result.outline.decode()
    if is_nonempty_file(results_directory / result.mask):
        return read_mask(results_directory / result.mask, record.shape)
    return np.zeros(record.shape or (0, 0), bool)


def find_edited_masks(results_directory: Path, record: Record) -> list[str]:
    """Return the mask files of `record`, relative to `results_directory`, that changed after they were written."""
    edited = []
    for result in record.results.values():
        path = results_directory / result.mask
        if result.mask and is_nonempty_file(path) and compute_file_digest(path) != result.mask_digest:
            edited.append(result.mask)
    return edited


def is_nonempty_file(path: Path) -> bool:
    """Return whether `path` exists and has content. A power failure can leave an empty file."""
    try:
        return path.stat().st_size > 0
    except OSError:
        return False
