"""A manifest with masks for each task, in the form that `train` and `evaluate` read."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial

from mammoseg.cohorts.exams import MODEL
from mammoseg.core.errors import MammosegError
from mammoseg.exports.mask_sources import SegmentedImage
from mammoseg.exports.writer import ExportWriter
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.source import compute_content_digest
from mammoseg.results.record import Record
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

_COLUMNS = (
    *("image", "mask", "labelled_by", "patient", "study", "study_date", "laterality", "view", "pixel_spacing_mm"),
    *("age", "manufacturer", "device", "kind"),
)


def write_manifests(
    writer: ExportWriter, images: Iterable[SegmentedImage], tasks: Sequence[AnyTask], extra_columns: Sequence[str]
) -> None:
    """Write `TASK/manifest.csv` and `TASK/masks/` for each task that has a mask.

    Args:
        writer: The export's directory.
        images: The images with their masks.
        tasks: The tasks whose masks are exported.
        extra_columns: Columns to append to each manifest.
    """
    columns = [*_COLUMNS, *_get_copied_columns(), *extra_columns]
    row_writers = {}
    contradicted_count = 0
    with ExitStack() as stack:
        for image, mask_paths in writer.map_images(partial(_write_masks, writer), images):
            contradicted_count += len(image.masks.sources) - len(mask_paths)
            for task_name, mask_path in mask_paths.items():
                if task_name not in row_writers:
                    table = writer.open_table(f"{task_name}/manifest.csv", columns, preserve_user_edits=True)
                    row_writers[task_name] = stack.enter_context(table)
                source = image.masks.sources[task_name]
                row_writers[task_name](_build_row(image) | {"mask": mask_path, "labelled_by": source})
                writer.mask_source_counts[source] += 1
        writer.require_images()
    if contradicted_count:
        writer.notes.append(f"Empty masks omitted, since a reader graded their study positive: {contradicted_count:,}.")
    if writer.mask_source_counts[MODEL]:
        writer.notes.append("Training on a model's own masks reinforces its errors. --reviewed-only omits them.")


def _get_copied_columns() -> list[str]:
    """Return the columns that are copied from the analysed manifest. They include the user's own class labels."""
    return ["split", *(task.label_column for task in TASKS.values() if not task.has_mask), "simulated"]


def _write_masks(writer: ExportWriter, image: SegmentedImage) -> dict[str, str]:
    """Return the path of each written mask, relative to its manifest, by task name."""
    _check_input(image.record)
    task_names = [name for name in image.masks.sources if not image.is_contradicted_by_reader(name)]
    masks = {name: image.masks.load(name) for name in task_names}
    relative_path = f"masks/{image.record.name}.png"
    for task_name, mask in masks.items():
        with writer.open_file(f"{task_name}/{relative_path}", preserve_user_edits=True) as path:
            write_png(path, mask)
    return dict.fromkeys(masks, relative_path)


def _check_input(record: Record) -> None:
    """The manifest refers to the input file, which must be unchanged and have a path that a table can hold."""
    if str(record.path) != record.image or "\\" in record.path.as_posix() or "\n" in record.image:
        raise MammosegError(f"{record.image}: a manifest cannot name this path; rename the file and analyse it again")
    if record.source.content_hash not in ("", compute_content_digest(record.path)):
        raise MammosegError(f"{record.image}: the file has changed since it was analysed")


def _build_row(image: SegmentedImage) -> RowFields:
    record = image.record
    row = image.build_index_row()
    row |= {name: record.user_overrides.columns.get(name) for name in _get_copied_columns()}
    row["patient"] = image.unique_patient_id
    # A header's spacing is left to be read from the header, where it need not be square.
    spacing = record.header.spacing
    row["pixel_spacing_mm"] = spacing.mm if spacing and spacing.source in ("manifest", "option") else None
    return row
