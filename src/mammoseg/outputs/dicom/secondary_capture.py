"""The overlay of one image as a Secondary Capture, for viewers that cannot display a Segmentation."""

import textwrap
from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.valuerep import DS

from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Header, Mammogram
from mammoseg.outputs.dicom.common import (
    OVERLAY,
    RESEARCH_NOTICE,
    InstanceReference,
    add_source_reference,
    assign_instance_uid,
    compute_content_digest,
    create_dataset,
    get_instance_number,
    set_attributes,
)
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.outputs.overlays import OVERLAY_SIDE, render_breast_preview, render_overlay
from mammoseg.results.record import Record
from mammoseg.tasks.base import RgbColor
from mammoseg.tasks.registry import TASKS

_WHITE = (255, 255, 255)
# The layout of the caption below the image, in pixels.
_MIN_WIDTH = 620
_MARGIN = 8
_TITLE_HEIGHT = 52
_LINE_HEIGHT = 26
_MAX_SCALE_BAR_WIDTH = 200
_CHARACTERS_PER_LINE = 66
_SCALE_BAR_LENGTHS_MM = (100, 50, 20, 10, 5, 2, 1)


def build_overlay_header(header: Dataset, record: Record, masks_digest: str) -> Dataset:
    """Build the Secondary Capture without its pixels, so that an existing file need not be rendered again.

    Args:
        header: The sanitized header of the source image.
        record: The image's record.
        masks_digest: Identifies the masks that will be drawn. The SOP Instance UID derives from it.
    """
    dataset = create_dataset(
        OVERLAY,
        header,
        series_uid=derive_uid("overlay series", header.StudyInstanceUID),
        series_description="mammoseg overlays (research)",
    )
    add_source_reference(dataset, InstanceReference.from_dataset(header))
    caption_lines = [_format_title(record.header), *(text for text, _ in _list_caption_lines(record))]
    set_attributes(
        dataset,
        {
            "InstanceNumber": get_instance_number(record.header),
            "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
            "ConversionType": "WSD",
            "BodyPartExamined": "BREAST",
            "PatientOrientation": header.PatientOrientation,
            # Laterality is an attribute of the series, which holds both breasts.
            "ImageLaterality": record.header.laterality,
            "LossyImageCompression": header.LossyImageCompression,
            "ImageComments": "\r\n".join(caption_lines)[:10240],
        },
    )
    spacing = record.header.spacing
    instance_uid = derive_uid(
        "overlay",
        compute_content_digest(dataset),
        record.header.pixel_digest,
        f"{spacing.row} {spacing.column}" if spacing else "",
        masks_digest,
    )
    assign_instance_uid(dataset, instance_uid)
    return dataset


def add_overlay_pixels(
    dataset: Dataset, record: Record, mammogram: Mammogram, breast: BreastRegion, masks: Mapping[str, Mask]
) -> None:
    """Render the breast with its contours, side, view, scale bar and results into `dataset`.

    Args:
        dataset: The result of `build_overlay_header`.
        record: The image's record.
        mammogram: The source image.
        breast: The breast's region, to which the image is cropped.
        masks: The mask of each task that has one.
    """
    image = render_overlay(render_breast_preview(mammogram, breast, OVERLAY_SIDE), breast, masks)
    height, width = image.shape[:2]
    caption_lines = _list_caption_lines(record)
    caption_height = _TITLE_HEIGHT + _LINE_HEIGHT * len(caption_lines) + 12
    canvas = np.pad(image, ((0, caption_height), (0, max(0, _MIN_WIDTH - width)), (0, 0)))

    title_baseline = height + _TITLE_HEIGHT - 14
    _draw_text(canvas, _format_title(record.header), (_MARGIN, title_baseline), font_scale=0.8)
    if spacing := record.header.spacing:
        crop_height, crop_width = mammogram.pixels[breast.box].shape
        row_mm = spacing.row * crop_height / height
        column_mm = spacing.column * crop_width / width
        dataset.PixelSpacing = [DS(round(step, 6), auto_format=True) for step in (row_mm, column_mm)]
        _draw_scale_bar(canvas, title_baseline, column_mm)
    for number, (text, color) in enumerate(caption_lines, 1):
        _draw_text(canvas, text, (_MARGIN, height + _TITLE_HEIGHT + _LINE_HEIGHT * number), color=color)
    dataset.set_pixel_data(canvas, "RGB", 8, generate_instance_uid=False)


def _format_title(header: Header) -> str:
    side = {"L": "Left", "R": "Right"}.get(header.laterality, "Unknown side,")
    return f"{side} {header.view or 'unknown view'}"


def _list_caption_lines(record: Record) -> list[tuple[str, RgbColor]]:
    paragraphs: list[tuple[str, RgbColor]] = [(RESEARCH_NOTICE, _WHITE)]
    if not record.header.spacing:
        paragraphs.append(("No scale: the image has no pixel spacing.", _WHITE))
    for task, result in record.task_results:
        paragraphs.append((task.format_caption(result), task.color))
        paragraphs.append((result.caveat, _WHITE))
    for name in record.unmeasured:
        if name in TASKS:
            paragraphs.append((f"{TASKS[name].label}: not measured", _WHITE))
    if record.header.kind == "synthesized":
        paragraphs.append(("Synthesized 2D view: the models' accuracy on it is unmeasured.", _WHITE))
    return [(line, color) for text, color in paragraphs for line in textwrap.wrap(text, _CHARACTERS_PER_LINE)]


def _draw_scale_bar(canvas: NDArray[np.uint8], baseline: int, column_mm: float) -> None:
    """Draw the longest round length that fits, at the right edge."""
    fitting_lengths = [length for length in _SCALE_BAR_LENGTHS_MM if length / column_mm <= _MAX_SCALE_BAR_WIDTH]
    length_mm = max(fitting_lengths, default=_SCALE_BAR_LENGTHS_MM[-1])
    right = canvas.shape[1] - _MARGIN
    left = right - round(length_mm / column_mm)
    canvas[baseline - 8 : baseline - 4, left:right] = _WHITE
    _draw_text(canvas, f"{length_mm} mm", (left - 72, baseline))


def _draw_text(
    canvas: NDArray[np.uint8], text: str, origin: tuple[int, int], *, color: RgbColor = _WHITE, font_scale: float = 0.52
) -> None:
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, 1, cv2.LINE_AA)
