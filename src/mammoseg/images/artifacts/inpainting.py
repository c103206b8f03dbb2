"""Inpainting of artifacts, so that a network's input has neither the artifact nor a hole.

Noise is added to the inpainted area, because the boundary of a smooth patch resembles calcification.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import expand_box, find_bounding_box, resize_image
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.images.mammogram import WHITE

_CONTEXT_MARGIN = 16  # In pixels.


def fill_holes(values: FloatArray, holes: Mask) -> FloatArray:
    """Return an image with its holes smoothly interpolated from their surroundings, by a recursive image pyramid.

    Args:
        values: The image, which is not modified.
        holes: The pixels to replace. If it is empty or full, `values` is returned.
    """
    if holes.all() or not holes.any():
        return values
    half_shape = (values.shape[0] + 1) // 2, (values.shape[1] + 1) // 2
    is_known = (~holes).astype(np.float32)
    coarse_weights = resize_image(is_known, half_shape)
    coarse_values = resize_image(values * is_known, half_shape) / np.maximum(coarse_weights, 1e-6)
    coarse_result = fill_holes(coarse_values, coarse_weights < 1e-4)
    result = np.where(holes, resize_image(coarse_result, values.shape), values)
    for _ in range(3):
        np.copyto(result, cv2.blur(result, (3, 3)), where=holes)
    return result


def paste_thumbnail_region(pixels: NDArray[np.uint16], region: Mask, thumbnail: FloatArray, *, add_noise: bool) -> None:
    """Upsample a region of a thumbnail into an image, in place.

    Args:
        pixels: The full-resolution image.
        region: The pixels of the thumbnail to paste.
        thumbnail: The replacement values.
        add_noise: Whether to add noise that matches the surrounding tissue's.
    """
    full_region = resize_image(region.view(np.uint8) * np.uint8(255), pixels.shape) > 127
    box = expand_box(find_bounding_box(full_region), _CONTEXT_MARGIN, pixels.shape)
    replacement = resize_image(np.rint(thumbnail).astype(np.uint16), pixels.shape)[box]
    if add_noise:
        replacement = _add_matching_noise(replacement, pixels[box], full_region[box])
    np.copyto(pixels[box], replacement, where=full_region[box])


def inpaint_boxes(pixels: NDArray[np.uint16], boxes: Sequence[Box]) -> None:
    """Fill boxes from their surroundings, in place.

    Args:
        pixels: The image.
        boxes: The boxes to fill, which may overlap.
    """
    holes = np.zeros(pixels.shape, bool)
    for box in boxes:
        holes[box] = True
    for box in boxes:
        if not holes[box].any():
            continue
        context_box = expand_box(box, _CONTEXT_MARGIN, pixels.shape)
        context, context_holes = pixels[context_box], holes[context_box]
        filled = fill_holes(context.astype(np.float32), context_holes)
        np.copyto(context, _add_matching_noise(filled, context, context_holes), where=context_holes)
        holes[box] = False


def _add_matching_noise(filled: NDArray[Any], original: NDArray[np.uint16], holes: Mask) -> NDArray[np.uint16]:
    """Add deterministic noise to `filled`, with the amplitude that `original` has in a ring around the holes."""
    values = original.astype(np.float32)
    ring_inner = cv2.dilate(holes.view(np.uint8), np.ones((7, 7)))
    ring_outer = cv2.dilate(holes.view(np.uint8), np.ones((2 * _CONTEXT_MARGIN, 2 * _CONTEXT_MARGIN)))
    ring_tissue = (ring_outer > ring_inner) & (original > 0)
    amplitude = np.median(np.abs(values - cv2.blur(values, (5, 5)))[ring_tissue]) if ring_tissue.any() else 0
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal(holes.shape, np.float32), (3, 3), 0.6)
    noise *= amplitude / np.median(np.abs(noise - cv2.blur(noise, (5, 5)))[::3, ::3])
    is_tissue = filled > 4 * amplitude
    return np.clip(np.rint(filled + noise * is_tissue), 0, WHITE).astype(np.uint16)
