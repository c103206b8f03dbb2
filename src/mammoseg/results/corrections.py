"""Readers' masks, measured by the function that measures the models' masks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_file
from mammoseg.core.types import Mask
from mammoseg.images.loading import LoadedImage
from mammoseg.results.annotations import ReadStore, compute_image_id, compute_measurement_basis
from mammoseg.results.lesions import LesionSet
from mammoseg.results.mask_region import MaskRegion
from mammoseg.results.read_schema import ImportAction, LoggedAction, MaskCorrection
from mammoseg.results.record import Record
from mammoseg.results.source_images import reload_source_image
from mammoseg.tasks.measurement import measure_mask
from mammoseg.tasks.registry import TASKS, get_stored_options

ImageLoader = Callable[[Record], LoadedImage]


def get_reader_correction(reads: ReadStore, record: Record, task: str, reader: str) -> MaskCorrection | None:
    """Return one reader's latest revision of a mask, even if every edit was undone.

    Args:
        reads: The stored reads.
        record: The image's record.
        task: The task's name.
        reader: The reader's name.
    """
    corrections = reads.get_corrections(record, include_undone=True)
    return next((each for each in corrections if (each.task, each.reader) == (task, reader)), None)


def build_correction(
    logged: LoggedAction,
    record: Record,
    lesions: LesionSet,
    previous: MaskCorrection | None = None,
    load_image: ImageLoader = reload_source_image,
) -> MaskCorrection:
    """Return the revision that stores `lesions`, with the mask and the measurements that derive from them.

    Args:
        logged: The action that produced the lesions.
        record: The image's record.
        lesions: The lesions after the action.
        previous: The preceding revision. If it has the same mask, its measurements are reused.
        load_image: Returns the decoded image of a record.
    """
    outline = lesions.compose_mask().encode(lesions.shape)
    basis = compute_measurement_basis(record)
    if previous and (previous.outline, previous.basis) == (outline, basis):
        measured = previous.measured
    else:
        measured = _measure(record, lesions.task.name, outline.decode(), load_image(record))
    return MaskCorrection(
        **dict(logged),
        task=lesions.task.name,
        image=compute_image_id(record),
        model=lesions.model,
        lesions=lesions.serialize(),
        outline=outline,
        basis=basis,
        measured=measured,
    )


def save_mask(reads: ReadStore, record: Record, task: str, reader: str, mask: Mask, *, file_name: str = "") -> None:
    """Measure and store a complete mask as a reader's latest revision.

    Args:
        reads: The stored reads.
        record: The image's record.
        task: The task's name.
        reader: The reader's name.
        mask: The mask, on the image's own grid.
        file_name: The name of the file that the mask was imported from.
    """
    lesions = LesionSet(TASKS[task], record)
    lesions.replace_mask(MaskRegion.from_mask(mask))
    correction = build_correction(
        LoggedAction(reader=reader, action=ImportAction(file_name=file_name)), record, lesions
    )
    with reads.lock():
        reads.append([correction])


def remeasure_corrections(reads: ReadStore, record: Record) -> None:
    """Measure an image's reader masks again if its spacing or the grade thresholds have changed.

    Args:
        reads: The stored reads.
        record: The image's record. While its file is unavailable, the masks have no measurements.
    """
    for correction in reads.get_corrections(record):
        basis = compute_measurement_basis(record)
        if correction.outline is None or correction.basis == basis:
            continue
        path = reads.get_remeasured_path(correction, record)
        if not path.exists():
            with suppress(MammosegError):
                measured = _measure(record, correction.task, correction.outline.decode(), reload_source_image(record))
                remeasured = correction.model_copy(update={"basis": basis, "measured": measured})
                write_file(path, remeasured.model_dump_json(), durable=True)


def _measure(record: Record, task: str, mask: Mask, image: LoadedImage) -> dict[str, Any] | None:
    result = measure_mask(TASKS[task], *image, mask, get_stored_options(record.results)).result
    return result.model_dump(mode="json") if result else None
