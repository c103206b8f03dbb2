"""Preprocessing of a mammogram for a network, and the inverse transform of the network's output.

Training and analysis both call `preprocess_mammogram`, with the `PreprocessingConfig` in the model card.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mammoseg.core.array_ops import get_box_shape, resize_image, scale_shape
from mammoseg.core.errors import MammosegError
from mammoseg.core.schema import Schema
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import WHITE, Mammogram
from mammoseg.images.tissue_levels import compute_tissue_levels

_DARK_TISSUE_LEVEL = 0.15
_MEDIAN_TISSUE_LEVEL = 0.76  # That of a typical digital mammogram.
_MAX_GAMMA = 3.0
_MAX_INTENSITY = 3


class PreprocessingConfig(Schema):
    """The `preparation` section of a recipe or model card. Its field names are hashed into model IDs.

    At most one of `longest_side`, `shape` and `spacing_mm` is set. With none, the image keeps its resolution.

    Attributes:
        crop: Crop to the breast, and mirror it so that the chest wall is on the left.
        longest_side: Resize to this many pixels on the longer side.
        shape: Resize to these rows and columns.
        spacing_mm: Resample to this pixel spacing.
        intensity: The intensity normalization. `breast` maps the tissue's range linearly, `power` by a power law,
            `clahe` equalizes the histogram locally, and `display` leaves the display values unchanged.
        median: The odd side of a median filter, which is applied at 8 bits. 1 disables it.
        mean: The value that is subtracted from the network's input.
        std: The value by which the network's input is divided.
    """

    crop: bool = True
    longest_side: PositiveInt | None = None
    shape: tuple[PositiveInt, PositiveInt] | None = None
    spacing_mm: PositiveFloat | None = None
    intensity: Literal["breast", "power", "display", "clahe"] = "breast"
    median: int = Field(1, ge=1, le=15)
    mean: float = 0.0
    std: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if sum(size is not None for size in (self.longest_side, self.shape, self.spacing_mm)) > 1:
            raise ValueError("give only one of longest_side, shape and spacing_mm")
        if self.median % 2 == 0:
            raise ValueError(f"median must be odd, got {self.median}")
        return self

    def standardize(self, pixels: FloatArray) -> FloatArray:
        """Return `(pixels - mean) / std`, the last step before the network. Training augments before this step.

        Args:
            pixels: A preprocessed image.
        """
        return (pixels - np.float32(self.mean)) / np.float32(self.std)


@dataclass(frozen=True)
class SpatialTransform:
    """The geometry of preprocessing: a crop, a resize, a rotation and a horizontal flip, in that order.

    Attributes:
        source_shape: The source image's (rows, columns).
        box: The crop in the source image.
        mirrored: Whether the image is flipped horizontally.
        shape: The preprocessed image's (rows, columns).
        rot90_count: The number of counterclockwise 90° rotations.
    """

    source_shape: tuple[int, ...]
    box: Box
    mirrored: bool
    shape: tuple[int, int]
    rot90_count: int = 0

    @property
    def box_shape(self) -> tuple[int, int]:
        """The (height, width) of the crop in the source image."""
        return get_box_shape(self.box)

    @property
    def unrotated_shape(self) -> tuple[int, int]:
        """The (rows, columns) of the resized crop before its rotation."""
        return _rotate_shape(self.shape, self.rot90_count)

    def apply(self, source: NDArray[Any]) -> FloatArray:
        """Transform an image or mask to the preprocessed grid. A mask gives the covered fraction of each pixel.

        Args:
            source: An array on the source image's grid.
        """
        return self.apply_orientation(resize_image(source[self.box].astype(np.float32), self.unrotated_shape))

    def restore(self, prepared: FloatArray) -> FloatArray:
        """Transform a map back to the source image's grid. It is 0 outside the crop.

        Args:
            prepared: An array on the preprocessed grid, such as a network's probabilities.
        """
        source = np.zeros(self.source_shape, np.float32)
        source[self.box] = resize_image(self.undo_orientation(prepared), self.box_shape)
        return source

    def apply_orientation(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Apply only the rotation and the flip.

        Args:
            pixels: An array in the source image's orientation, at any resolution.
        """
        upright = np.rot90(pixels, self.rot90_count)
        return np.ascontiguousarray(upright[:, ::-1] if self.mirrored else upright)

    def undo_orientation(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Undo only the rotation and the flip.

        Args:
            pixels: An array in the preprocessed orientation, at any resolution.
        """
        upright = pixels[:, ::-1] if self.mirrored else pixels
        return np.ascontiguousarray(np.rot90(upright, -self.rot90_count))


@dataclass(frozen=True)
class PreprocessedImage:
    """A network's input.

    Attributes:
        pixels: The image, (H, W), with tissue from 0 to about 1.
        region: The area in which findings are accepted.
        placement: The transform from the source image's grid to this one.
    """

    pixels: FloatArray
    region: Mask
    placement: SpatialTransform


def preprocess_mammogram(mammogram: Mammogram, breast: BreastRegion, config: PreprocessingConfig) -> PreprocessedImage:
    """Crop, resize, orient and normalize a mammogram. `config.standardize` is not applied.

    Args:
        mammogram: The image from `loading.load_image`.
        breast: Its breast region.
        config: The model's preprocessing settings.

    Raises:
        MammosegError: If `config.spacing_mm` is set and the image has no pixel spacing.
    """
    transform = _build_transform(mammogram, breast, config)
    if config.crop:
        # Annotations are inpainted. A low-resolution model searches them too, or text would split a mass in two.
        is_low_resolution = config.longest_side or config.shape
        get_search_mask = breast.get_tissue_mask if is_low_resolution else breast.get_search_mask
        silhouette, search_mask, normalization_mask = (
            transform.apply_orientation(get_mask(transform.unrotated_shape))
            for get_mask in (breast.get_silhouette_mask, get_search_mask, breast.get_normalization_mask)
        )
    else:
        silhouette = search_mask = normalization_mask = np.ones(transform.shape, bool)

    pixels = transform.apply(mammogram.pixels) / np.float32(WHITE)
    if config.median > 1:
        pixels = _from_uint8(cv2.medianBlur(_to_uint8(pixels), config.median))
    match config.intensity:
        case "breast":
            pixels = _normalize_linearly(pixels, normalization_mask)
        case "power":
            pixels = _normalize_by_power_law(pixels, normalization_mask)
        case "clahe":
            pixels = _from_uint8(cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(_to_uint8(pixels)))
    return PreprocessedImage(pixels * silhouette, search_mask, transform)


def _build_transform(mammogram: Mammogram, breast: BreastRegion, config: PreprocessingConfig) -> SpatialTransform:
    row_count, column_count = mammogram.pixels.shape
    box = breast.box if config.crop else (slice(0, row_count), slice(0, column_count))
    shape = config.shape
    if shape is None:
        resized_shape = _compute_resized_shape(mammogram, mammogram.pixels[box].shape, config)
        shape = _rotate_shape(resized_shape, breast.rot90_count)
    mirrored = config.crop and breast.chest_on_right
    return SpatialTransform((row_count, column_count), box, mirrored, shape, breast.rot90_count)


def _rotate_shape(shape: tuple[int, int], rot90_count: int) -> tuple[int, int]:
    return (shape[1], shape[0]) if rot90_count % 2 else shape


def _compute_resized_shape(
    mammogram: Mammogram, crop_shape: tuple[int, ...], config: PreprocessingConfig
) -> tuple[int, int]:
    if config.longest_side:
        return scale_shape(crop_shape, config.longest_side / max(crop_shape))
    if config.spacing_mm:
        spacing = mammogram.header.spacing
        if spacing is None:
            raise MammosegError("this model needs a pixel spacing, and the image has none")
        row_count = scale_shape(crop_shape, spacing.row / config.spacing_mm)[0]
        column_count = scale_shape(crop_shape, spacing.column / config.spacing_mm)[1]
        return row_count, column_count
    return crop_shape[0], crop_shape[1]


def _from_uint8(values: np.ndarray) -> FloatArray:
    return values / np.float32(255)


def _to_uint8(pixels: FloatArray) -> NDArray[np.uint8]:
    return np.rint(pixels * 255).astype(np.uint8)


def _normalize_by_power_law(pixels: FloatArray, tissue_mask: Mask) -> FloatArray:
    """Map bright tissue to 1 and the median to `_MEDIAN_TISSUE_LEVEL`, which undoes any gain and gamma."""
    _, median, high = compute_tissue_levels(pixels, tissue_mask)
    if not 0 < median < high:
        return pixels
    gamma = min(math.log(_MEDIAN_TISSUE_LEVEL) / math.log(median / high), _MAX_GAMMA)
    return np.minimum((pixels / high) ** gamma, _MAX_INTENSITY)


def _normalize_linearly(pixels: FloatArray, tissue_mask: Mask) -> FloatArray:
    """Map the tissue's range to [`_DARK_TISSUE_LEVEL`, 1]. Darker values are compressed, and calcium exceeds 1."""
    low, _, high = compute_tissue_levels(pixels, tissue_mask)
    rescaled = _DARK_TISSUE_LEVEL + (pixels - low) * ((1 - _DARK_TISSUE_LEVEL) / max(high - low, 1e-6))
    compressed_shadows = np.minimum(pixels * (_DARK_TISSUE_LEVEL / max(low, 1e-6)), _DARK_TISSUE_LEVEL)
    return np.clip(rescaled, compressed_shadows, _MAX_INTENSITY)
