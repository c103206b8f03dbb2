"""Images and masks for CVAT, in its format "CVAT for images 1.1"."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import numpy as np

from mammoseg.cohorts.exams import MODEL
from mammoseg.core.types import Mask
from mammoseg.exports.mask_sources import SegmentedImage
from mammoseg.exports.writer import ExportWriter
from mammoseg.images.io.raster import write_png
from mammoseg.results.source_images import reload_source_image
from mammoseg.tasks.encoded_mask import iter_components
from mammoseg.tasks.registry import TASKS, AnyTask

_ANNOTATIONS_FILE = "annotations.xml"
_LABELS_FILE = "labels.json"
_INDEX_FILE = "index.csv"
_IMAGE_DIRECTORY = "images"
OUTPUT_NAMES = (_ANNOTATIONS_FILE, _LABELS_FILE, _IMAGE_DIRECTORY, _INDEX_FILE)


def write_cvat(
    writer: ExportWriter, images: Iterable[SegmentedImage], tasks: Sequence[AnyTask], extra_columns: Sequence[str]
) -> None:
    """Write 8-bit images, their annotations, the label definitions and an index.

    Args:
        writer: The export's directory.
        images: The images with their masks.
        tasks: The tasks, each of which becomes a label.
        extra_columns: Columns to append to the index.
    """
    labels = [{"name": task.name, "color": "#{:02x}{:02x}{:02x}".format(*task.color), "type": "mask"} for task in tasks]
    source_columns = [f"{task.name}_source" for task in tasks]
    columns = ["name", *source_columns, "patient", "study", "laterality", "view", "image", *extra_columns]
    with (
        writer.open_table(_INDEX_FILE, columns) as write_row,
        writer.open_file(_ANNOTATIONS_FILE) as path,
        path.open("w", encoding="utf-8") as file,
    ):
        # The elements are written one at a time, so that memory does not grow with the number of images.
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
        file.write(tostring(_build_meta_element(labels), encoding="unicode") + "\n")
        for index, (image, element) in enumerate(writer.map_images(partial(_write_image, writer), images)):
            element.set("id", str(index))
            file.write(tostring(element, encoding="unicode") + "\n")
            write_row(image.build_index_row() | {"name": element.get("name")})
            writer.mask_source_counts.update(image.masks.sources.values())
        file.write("</annotations>\n")
        writer.require_images()
    with writer.open_file(_LABELS_FILE) as path:
        path.write_text(json.dumps([label | {"attributes": []} for label in labels], indent=2))


def _build_meta_element(labels: Sequence[dict[str, str]]) -> Element:
    meta_element = Element("meta")
    task_element = SubElement(meta_element, "task")
    SubElement(task_element, "mode").text = "annotation"
    labels_element = SubElement(task_element, "labels")
    for label in labels:
        label_element = SubElement(labels_element, "label")
        for name, value in label.items():
            SubElement(label_element, name).text = value
        SubElement(label_element, "attributes")
    return meta_element


def _write_image(writer: ExportWriter, image: SegmentedImage) -> Element:
    """Write the image's PNG file, and return its XML element."""
    mammogram, _ = reload_source_image(image.record)
    height, width = mammogram.pixels.shape
    file_name = f"{image.record.name}.png"
    element = Element("image", name=file_name, width=str(width), height=str(height))
    for task_name, source in image.masks.sources.items():
        for left, top, cropped_mask in _iter_shapes(TASKS[task_name], image.masks.load(task_name)):
            attributes = {
                "label": task_name,
                "source": "auto" if source == MODEL else "manual",
                "occluded": 0,
                "z_order": 0,
                "left": left,
                "top": top,
                "width": cropped_mask.shape[1],
                "height": cropped_mask.shape[0],
                "rle": _encode_run_lengths(cropped_mask),
            }
            SubElement(element, "mask", {name: str(value) for name, value in attributes.items()})
    with writer.open_file(f"{_IMAGE_DIRECTORY}/{file_name}") as path:
        write_png(path, (mammogram.pixels >> 8).astype(np.uint8))  # a browser displays 8 bits
    return element


def _iter_shapes(task: AnyTask, mask: Mask) -> Iterator[tuple[int, int, Mask]]:
    """Yield the left, top and cropped mask of each shape: one per countable finding, or else one for the mask."""
    if task.finding_table:
        for (rows, columns), component_mask, _ in iter_components(mask):
            yield columns.start, rows.start, component_mask
    elif mask.any():
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        yield left, top, mask[top : top + height, left : left + width]


def _encode_run_lengths(mask: Mask) -> str:
    """Return the lengths of alternating runs in row-major order. The first run is background, and may be empty."""
    pixels = mask.ravel()
    run_starts = np.flatnonzero(np.diff(pixels, prepend=False))
    return ", ".join(map(str, np.diff(run_starts, prepend=0, append=pixels.size)))
