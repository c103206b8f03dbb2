"""Previews of the breast alone, without labels or burned-in annotation, and the contours drawn over them."""

import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_to_xywh, resize_image, scale_shape
from mammoseg.core.filesystem import write_file
from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import WHITE, Mammogram
from mammoseg.images.tissue_levels import compute_tissue_levels
from mammoseg.outputs.masks import build_result_stem
from mammoseg.results.record import PreviewFiles, Record
from mammoseg.tasks.base import RgbColor
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.registry import TASKS

# These two are distinct under every common color vision deficiency.
ORANGE: RgbColor = (255, 176, 0)
BLUE: RgbColor = (64, 196, 255)

OVERLAY_SIDE = 1200
_PREVIEW_SIDE = 2048
_JPEG_QUALITY = 88
_MIN_BRIGHT_TISSUE_GRAY = 180  # the brightest tissue is displayed at least this bright
_SUBPIXEL_BITS = 4
_CONTOUR_TOLERANCE_PX = 0.8


def render_breast_preview(mammogram: Mammogram, breast: BreastRegion, side: int) -> NDArray[np.uint8]:
    """Return the breast's bounding box as an 8-bit image, windowed for viewing and black outside the breast.

    Args:
        mammogram: The image.
        breast: The breast region.
        side: The maximum length of the preview's longer side.
    """
    crop = mask_outside_breast(_downscale(mammogram.pixels[breast.box], side), breast)
    values, grays = compute_tone_curve(crop, breast, int(crop.max()))
    lookup_table = np.interp(np.arange(WHITE + 1), values, grays).round().astype(np.uint8)
    return lookup_table[crop]


def mask_outside_breast(crop: NDArray[np.uint16], breast: BreastRegion) -> NDArray[np.uint16]:
    """Return `crop`, the box of `breast` at any resolution, with 0 wherever there may be burned-in annotation."""
    if breast.is_too_small:  # the region may itself be a word of text
        return np.zeros_like(crop)
    return crop * breast.get_search_mask(crop.shape)


def compute_tone_curve(
    crop: NDArray[np.uint16], breast: BreastRegion, max_value: int
) -> tuple[list[float], list[float]]:
    """Return the knots of a piecewise linear display curve: pixel values, and their gray levels from 0 to 255.

    Tissue is mapped linearly to most of the range. Brighter pixels get the rest, so that only the maximum saturates
    and the walls of a densely calcified artery stay distinct.

    Args:
        crop: The breast's box, at any resolution.
        breast: The breast region.
        max_value: The largest pixel value to display.
    """
    dark, _, bright = compute_tissue_levels(crop, breast.get_normalization_mask(crop.shape))
    black = max(0.0, dark - 0.3 * (bright - dark))
    bright = max(bright, black + 1)
    white = max(float(max_value), bright + 0.12 * (bright - dark), bright + 1)
    if 255 * (bright - black) / (white - black) >= _MIN_BRIGHT_TISSUE_GRAY:
        return [black, white], [0, 255]
    # The slope decreases above the tissue, so that a metal clip does not compress calcium into a few gray levels.
    values = [bright + fraction * (white - bright) for fraction in (0, 1 / 8, 3 / 8, 1)]
    gray_range = 255 - _MIN_BRIGHT_TISSUE_GRAY
    grays = [_MIN_BRIGHT_TISSUE_GRAY + fraction * gray_range for fraction in (0, 1 / 4, 3 / 5, 1)]
    return [black, *values], [0, *grays]


def draw_contours(preview: NDArray[np.uint8], layers: Sequence[tuple[Mask, RgbColor]]) -> NDArray[np.uint8]:
    """Return a grayscale preview as RGB, with the contours of some masks.

    Args:
        preview: The grayscale image.
        layers: Each mask with its color. A mask covers the same box as `preview`, at any resolution.
    """
    canvas = cv2.cvtColor(preview, cv2.COLOR_GRAY2RGB).astype(np.uint8, copy=False)
    thickness = 1 if max(preview.shape) < 700 else 2
    for mask, color in layers:
        scale_xy = np.divide(preview.shape, mask.shape)[::-1]
        scaled_contours = ((contour + 0.5) * scale_xy - 0.5 for contour in _find_contours(mask))
        fixed_point = [np.rint(contour * 2**_SUBPIXEL_BITS).astype(np.int32) for contour in scaled_contours]
        cv2.polylines(canvas, fixed_point, True, color, thickness, cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    return canvas


def render_overlay(preview: NDArray[np.uint8], breast: BreastRegion, masks: Mapping[str, Mask]) -> NDArray[np.uint8]:
    """Return a preview as RGB, at most `OVERLAY_SIDE` pixels long, with each task's contours in its color.

    Args:
        preview: The output of `render_breast_preview`.
        breast: The breast region.
        masks: The masks on the source grid, by task name.
    """
    layers = [(mask[breast.box], TASKS[task_name].color) for task_name, mask in masks.items()]
    return draw_contours(_downscale(preview, OVERLAY_SIDE), layers)


def get_preview_geometry(breast: BreastRegion) -> dict[str, Any]:
    """Return the fields of `PreviewFiles` that give the box and the orientation of `breast`."""
    return {"box": box_to_xywh(breast.box), "chest_on_right": breast.chest_on_right, "rot90_count": breast.rot90_count}


def write_previews(
    results_directory: Path, record: Record, mammogram: Mammogram, breast: BreastRegion, masks: Mapping[str, Mask]
) -> PreviewFiles:
    """Write an image's preview, its overlay and its contours.

    The file names are derived from the content, so the previews of a result that is being replaced stay valid.

    Args:
        results_directory: The directory to write into.
        record: The image's record.
        mammogram: The image.
        breast: The breast region.
        masks: The masks on the source grid, by task name.
    """
    preview = render_breast_preview(mammogram, breast, _PREVIEW_SIDE)
    checksum = zlib.crc32(np.ascontiguousarray(preview).data)
    encoded_masks = (result.outline for task, result in record.task_results if task.has_mask)
    stem = build_result_stem(record, breast.box, checksum, *encoded_masks)
    files = PreviewFiles(
        **get_preview_geometry(breast),
        without_overlay=f"pictures/{stem}.jpg",
        overlay=f"pictures/{stem}-overlay.jpg",
        contours=f"pictures/{stem}.js",
    )
    _write_jpeg(results_directory / files.without_overlay, preview)
    _write_jpeg(results_directory / files.overlay, render_overlay(preview, breast, masks)[..., ::-1])
    # A script is the only kind of data file that a page opened from disk may load.
    contours = {task_name: _extract_simplified_contours(mask) for task_name, mask in masks.items()}
    script = f"outlinesLoaded({json.dumps(files.contours)},{json.dumps(contours)})\n"
    write_file(results_directory / files.contours, script)
    return files


def extract_exact_contours(encoded_mask: EncodedMask) -> list[Any]:
    """Return each contour of `encoded_mask` as x, y, x, y, ... through the centers of its edge pixels."""
    left, top, width, _ = encoded_mask.box
    if width == 0:
        return []
    return [np.add(contour, (left, top)).ravel().tolist() for contour in _find_contours(encoded_mask.decode_crop())]


def _extract_simplified_contours(mask: Mask) -> list[Any]:
    simplified = (cv2.approxPolyDP(contour, _CONTOUR_TOLERANCE_PX, closed=True) for contour in _find_contours(mask))
    return [contour.ravel().tolist() for contour in simplified]


def _find_contours(mask: Mask) -> Sequence[NDArray[Any]]:
    contours, _ = cv2.findContours(np.ascontiguousarray(mask).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return contours


def _downscale(pixels: NDArray[Any], max_side: int) -> NDArray[Any]:
    return resize_image(pixels, scale_shape(pixels.shape, min(1, max_side / max(pixels.shape))))


def _write_jpeg(path: Path, pixels: NDArray[np.uint8]) -> None:
    """Write a grayscale or BGR image."""
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    write_file(path, encoded.tobytes())
