"""Computing the probability map of an image of any size in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from mammoseg.core.array_ops import resize_image, scale_shape
from mammoseg.core.parallel import map_in_threads
from mammoseg.core.schema import Schema
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.inference.region_proposals import find_proposal_windows
from mammoseg.inference.speckle import downweight_smooth_regions

Predictor = Callable[[FloatArray], FloatArray]
"""A function from standardized pixels to probabilities, both (H, W)."""

# Tiles start on the networks' coarsest grid, so that a tile's output equals that of the whole image.
_TILE_ALIGNMENT = 32


@dataclass(frozen=True)
class Cascade:
    """A segmentation network, and a much cheaper proposal network that selects the windows on which it runs.

    Attributes:
        threads: The number of windows that are processed at a time.
    """

    segmentation_network: Predictor
    proposal_network: Predictor
    threads: int = 1


class InferenceAugmentation(Schema):
    """One pass of test-time augmentation."""

    scale: PositiveFloat = Field(1.0, description="The factor by which the input is resized.")
    upside_down: bool = Field(False, description="Whether the input is flipped vertically.")


class InferenceConfig(Schema):
    """How a network is applied to a whole image. Sizes are in pixels of the preprocessed image."""

    tile: int | None = Field(None, ge=64, description="The side of a tile. Without it, the image is not tiled.")
    overlap: NonNegativeInt = Field(64, description="The overlap of tiles; see `merge`.")
    merge: Literal["centre", "max"] = Field(
        "centre",
        description="`centre`: a tile has `overlap` pixels of context on each side, whose output is discarded. "
        "`max`: tiles of one size share `overlap` pixels and are merged by the maximum, as in SCU-Net.",
    )
    views: tuple[InferenceAugmentation, ...] = Field(
        (InferenceAugmentation(),),
        min_length=1,
        description="The test-time augmentations, whose probabilities are averaged.",
    )
    margin: NonNegativeInt = Field(
        0,
        exclude_if=lambda margin: margin == 0,
        description="The ignored margin inside the search region, where detectors and inpainting leave lines.",
    )
    scout_above: float = Field(
        0.5,
        ge=0,
        le=1,
        exclude_if=lambda threshold: threshold == 0.5,
        description="The probability from which the proposal network flags a pixel.",
    )
    full_speckle: NonNegativeFloat = Field(
        0.0,
        exclude_if=lambda ratio: ratio == 0,
        description="The speckle ratio below which a detection loses confidence. 0 disables the step.",
    )

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if self.tile and self.overlap >= self.tile:
            raise ValueError(f"overlap must be smaller than tile, got {self.overlap} and {self.tile}")
        return self


def predict_sliding_window(
    network: Predictor | Cascade, pixels: FloatArray, region: Mask, config: InferenceConfig
) -> FloatArray:
    """Return the probability of each pixel. It is 0 outside `region`, and outside a cascade's proposal windows.

    Args:
        network: The network, or a cascade of two.
        pixels: The standardized image, (H, W).
        region: The pixels to search.
        config: The tiling and test-time augmentation.
    """
    if config.margin:
        kernel = np.ones((2 * config.margin + 1, 2 * config.margin + 1), np.uint8)
        region = cv2.erode(region.astype(np.uint8), kernel, borderValue=(0,)) > 0
    if isinstance(network, Cascade):
        return _predict_cascade(network, pixels, region, config)
    return _predict_augmented(network, pixels, region, config)


def _predict_cascade(cascade: Cascade, pixels: FloatArray, region: Mask, config: InferenceConfig) -> FloatArray:
    proposal_probability = _predict_tiled(cascade.proposal_network, pixels, region, config)
    windows = find_proposal_windows((proposal_probability >= config.scout_above) & region)

    def predict_window(window: tuple[Box, Box]) -> FloatArray:
        input_box, output_box = window
        output = _predict_augmented(cascade.segmentation_network, pixels[input_box], region[input_box], config)
        return output[_make_relative(output_box, input_box)]

    outputs: Iterator[FloatArray] = map(predict_window, windows)
    if cascade.threads > 1:
        outputs = map_in_threads(predict_window, windows, cascade.threads)
    probability = np.zeros(pixels.shape, np.float32)
    for (_, output_box), output in zip(windows, outputs, strict=True):
        probability[output_box] = output
    return probability


def _make_relative(inner: Box, outer: Box) -> tuple[slice, ...]:
    """Return the box `inner` in the coordinates of the box `outer`."""
    return tuple(
        slice(inner_span.start - outer_span.start, inner_span.stop - outer_span.start)
        for inner_span, outer_span in zip(inner, outer, strict=True)
    )


def _predict_augmented(network: Predictor, pixels: FloatArray, region: Mask, config: InferenceConfig) -> FloatArray:
    """Return the mean probability map over the test-time augmentations."""
    total = np.zeros(pixels.shape, np.float32)
    for augmentation in config.views:
        scaled_pixels, scaled_region = pixels, region
        if augmentation.scale != 1:
            scaled_pixels = resize_image(pixels, scale_shape(pixels.shape, augmentation.scale))
            scaled_region = np.ones(scaled_pixels.shape, bool)
        row_order = slice(None, None, -1 if augmentation.upside_down else 1)
        probability = _predict_tiled(network, scaled_pixels[row_order], scaled_region[row_order], config)
        total += resize_image(probability[row_order], pixels.shape)
    total *= region
    return downweight_smooth_regions(total / np.float32(len(config.views)), pixels, region, config.full_speckle)


def _predict_tiled(network: Predictor, pixels: FloatArray, region: Mask, config: InferenceConfig) -> FloatArray:
    if config.tile is None:
        return network(pixels)
    iter_tiles = _iter_context_tiles if config.merge == "centre" else _iter_overlapping_tiles
    merged = np.zeros(pixels.shape, np.float32)
    for input_box, output_box in iter_tiles(region, config.tile, config.overlap):
        probability = network(pixels[input_box])[_make_relative(output_box, input_box)]
        np.maximum(merged[output_box], probability, out=merged[output_box])
    return merged


def _iter_context_tiles(region: Mask, tile: int, overlap: int) -> Iterator[tuple[Box, Box]]:
    """Yield the input and output boxes of disjoint tiles that cover `region`."""
    for input_rows, output_rows in _iter_context_spans(region.any(axis=1), tile, overlap):
        for input_columns, output_columns in _iter_context_spans(region[output_rows].any(axis=0), tile, overlap):
            yield (input_rows, input_columns), (output_rows, output_columns)


def _iter_context_spans(occupied: Any, tile: int, overlap: int) -> Iterator[tuple[slice, slice]]:
    """Split the occupied part of one axis into aligned spans of similar length. Yield each with and without context."""
    indices = np.flatnonzero(occupied)
    if not indices.size:
        return
    first_cell, end_cell = indices[0] // _TILE_ALIGNMENT, indices[-1] // _TILE_ALIGNMENT + 1
    span_count = math.ceil((end_cell - first_cell) * _TILE_ALIGNMENT / tile)
    boundaries = np.linspace(first_cell, end_cell, span_count + 1).astype(int) * _TILE_ALIGNMENT
    for start, stop in pairwise(boundaries):
        context_start = max(0, (start - overlap) // _TILE_ALIGNMENT * _TILE_ALIGNMENT)
        yield slice(context_start, min(len(occupied), stop + overlap)), slice(start, min(len(occupied), stop))


def _iter_overlapping_tiles(region: Mask, tile: int, overlap: int) -> Iterator[tuple[Box, Box]]:
    """Yield the tiles of a fixed grid that intersect `region`. The input and output boxes are equal."""
    for rows in _get_overlapping_spans(region.shape[0], tile, overlap):
        for columns in _get_overlapping_spans(region.shape[1], tile, overlap):
            if region[rows, columns].any():
                yield (rows, columns), (rows, columns)


def _get_overlapping_spans(length: int, tile: int, overlap: int) -> list[slice]:
    starts = [*range(0, length - tile, tile - overlap), max(0, length - tile)]
    return [slice(start, min(length, start + tile)) for start in starts]
