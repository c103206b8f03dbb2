"""Images and masks as NRRD files, for 3D Slicer, ITK-SNAP and napari."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from mammoseg.exports.mask_sources import SegmentedImage
from mammoseg.exports.writer import ExportWriter
from mammoseg.images.mammogram import Spacing
from mammoseg.results.source_images import reload_source_image
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask

_INDEX_FILE = "index.csv"
_NRRD_DIRECTORY = "nrrd"
OUTPUT_NAMES = (_INDEX_FILE, _NRRD_DIRECTORY)
_IMAGE_COLUMNS = ("patient", "study", "study_date", "laterality", "view", "pixel_spacing_mm", "image")


def write_nrrd(
    writer: ExportWriter, images: Iterable[SegmentedImage], tasks: Sequence[AnyTask], extra_columns: Sequence[str]
) -> None:
    """Write each image and each of its masks as a volume of one slice, and an index.

    Args:
        writer: The export's directory.
        images: The images with their masks.
        tasks: The tasks whose masks are exported.
        extra_columns: Columns to append to the index.
    """
    mask_columns = [f"{task.name}_{suffix}" for task in tasks for suffix in ("mask", "source")]
    without_spacing_count = 0
    with writer.open_table(_INDEX_FILE, ["nrrd", *mask_columns, *_IMAGE_COLUMNS, *extra_columns]) as write_row:
        for image, file_names in writer.map_images(partial(_write_image, writer), images):
            spacing = image.record.header.spacing
            write_row(image.build_index_row() | file_names | {"pixel_spacing_mm": spacing.mm if spacing else None})
            writer.mask_source_counts.update(image.masks.sources.values())
            without_spacing_count += spacing is None
        writer.require_images()
    if without_spacing_count:
        writer.notes.append(
            f"Images without a pixel spacing: {without_spacing_count:,}. A viewer's millimetres are pixels there."
        )


def _write_image(writer: ExportWriter, image: SegmentedImage) -> RowFields:
    """Return the names of the written files, by index column."""
    mammogram, _ = reload_source_image(image.record)
    masks = {task_name: image.masks.load(task_name) for task_name in image.masks.sources}
    geometry = _build_geometry_fields(image.record.header.spacing)
    stem = f"{_NRRD_DIRECTORY}/{image.record.name}"
    _write_volume(writer, f"{stem}.nrrd", mammogram.pixels, geometry)
    file_names: RowFields = {"nrrd": f"{stem}.nrrd"}
    for task_name, mask in masks.items():
        file_name = f"{stem}-{task_name}.seg.nrrd"
        _write_volume(writer, file_name, mask.view(np.uint8), geometry | _build_segment_fields(TASKS[task_name]))
        file_names[f"{task_name}_mask"] = file_name
    return file_names


def _write_volume(writer: ExportWriter, name: str, pixels: NDArray[Any], header: dict[str, Any]) -> None:
    with writer.open_file(name, preserve_user_edits=True) as path:
        nrrd.write(str(path), pixels[np.newaxis], dict(header), compression_level=1, index_order="C")


def _build_geometry_fields(spacing: Spacing | None) -> dict[str, Any]:
    """Describe one axial slice whose fastest axis runs along a row, which Slicer displays upright."""
    fields: dict[str, Any] = {"kinds": ["domain"] * 3}
    if spacing is not None:
        fields |= {
            "space": "left-posterior-superior",
            "space directions": np.diag([spacing.column, spacing.row, 1.0]),
            "space origin": np.zeros(3),
            "space units": ["mm"] * 3,
        }
    return fields


def _build_segment_fields(task: AnyTask) -> dict[str, str]:
    """With these, Slicer opens a mask as a named, colored segment, and `import masks` recognizes its task."""
    return {
        "Segment0_ID": task.name,
        "Segment0_Name": task.title,
        "Segment0_Color": " ".join(f"{channel / 255:.3f}" for channel in task.color),
        "Segment0_LabelValue": "1",
        "Segment0_Layer": "0",
    }
