"""Reading PNG, TIFF, JPEG, PGM and BMP files, binarizing mask values, and writing PNG files."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.core.filesystem import write_file
from mammoseg.core.types import Mask
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.source import open_input
from mammoseg.images.mammogram import MAX_PIXELS, Mammogram, check_pixel_count, infer_white_level, scale_to_uint16

# TIFF is last, since trying it makes Pillow import all its plugins.
_PILLOW_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "TIFF")
_MAX_LABEL_COUNT = 16
_TIFF_WHITE_IS_ZERO = 0  # A value of the PhotometricInterpretation tag.


def decode_raster(path: Path, *, as_mask: bool = False) -> NDArray[Any]:
    """Decode a file to an array of shape (H, W), or (H, W, 3) for colour.

    The EXIF orientation is applied, as viewers and annotation tools apply it.

    Args:
        path: A file or zip member.
        as_mask: Whether transparency and palette indices are interpreted as labels.
    """
    try:
        with suppress_library_warnings(), open_input(path) as file, Image.open(file, formats=_PILLOW_FORMATS) as image:
            check_pixel_count(image.height, image.width)
            if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
                raise NotAMammogram("a TIFF with several pages, not one image")
            ImageOps.exif_transpose(image, in_place=True)
            if as_mask and (labels := _decode_labels(image)) is not None:
                return labels
            if (gray := _decode_grayscale(image)) is not None:
                return gray
            rgb = np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise MammosegError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise MammosegError("not a readable PNG, TIFF, JPEG or PGM image") from None
    # Pillow retains only the high byte of 16-bit colour, which leaves 16 gray levels of a 12-bit image.
    if rgb.max() < 64:
        with open_input(path) as file:
            bgr = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if bgr is not None and bgr.dtype == np.uint16:
            return bgr[..., ::-1]
    return rgb


def _decode_labels(image: Image.Image) -> NDArray[Any] | None:
    """Return a mask that is encoded in the transparency or the palette, or None if there is none."""
    if image.has_transparency_data:
        rgba = np.asarray(image.convert("RGBA"))
        alpha = rgba[..., 3]
        if alpha.min() == 0 < alpha.max():
            visible_rgb = rgba[..., :3] * (alpha[..., None] > 0)
            return visible_rgb if visible_rgb.any() else alpha
    if image.mode == "P" and (indices := np.asarray(image)).max() < _MAX_LABEL_COUNT:
        rgb = np.asarray(image.convert("RGB"))
        has_black_background = rgb.any() and not rgb.max(axis=2).all()
        return rgb if has_black_background else indices
    return None


def _decode_grayscale(image: Image.Image) -> NDArray[Any] | None:
    """Return a grayscale image's values, or None for a colour image."""
    if image.mode in ("1", "LA"):
        return np.asarray(image.convert("L"))
    if image.mode in ("L", "I", "F"):
        return np.asarray(image)
    if not image.mode.startswith("I;16"):
        return None
    values = np.asarray(image).astype(np.uint16)
    # Pillow inverts a white-is-zero TIFF only if it has 8 bits.
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        return int(infer_white_level(int(values.max()))) - values
    return values


def read_raster(path: Path) -> Mammogram:
    """Read an image that has no DICOM header.

    Args:
        path: A file or zip member.
    """
    return convert_array_to_mammogram(decode_raster(path))


def convert_array_to_mammogram(values: NDArray[Any]) -> Mammogram:
    """Scale an array to display values.

    Args:
        values: A grayscale (H, W) or RGB (H, W, 3) array.
    """
    if values.ndim == 2:
        return Mammogram(_scale_to_display(values))
    gray = cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)
    return Mammogram(_scale_to_display(gray), is_color=_is_color_image(values))


def _is_color_image(rgb: NDArray[Any]) -> bool:
    """Return whether over 20% of the pixels deviate from the mean tint. Film tints and annotations do not."""
    sample = rgb[::8, ::8].reshape(-1, 3).astype(np.float64)
    tint = sample.sum(axis=0) / max(sample.sum(), 1)
    deviation = np.abs(sample - sample.sum(axis=1, keepdims=True) * tint).max(axis=1)
    return bool(np.mean(deviation > 0.04 * sample.max()) > 0.2)


def _scale_to_display(values: NDArray[Any]) -> NDArray[np.uint16]:
    if values.dtype == np.uint8:
        return np.multiply(values, 257, dtype=np.uint16)
    if values.dtype == np.uint16:
        # A lookup table gives the same result as the general case, several times faster.
        levels = np.arange(2**16, dtype=np.float32)
        table = scale_to_uint16(levels / infer_white_level(float(values.max())))
        return cv2.LUT(values, table)  # type: ignore[return-value]
    if not np.isfinite(values).all():
        raise MammosegError("the image contains values that are not numbers (NaN or infinity)")
    non_negative = values.astype(np.float32) - min(0.0, float(values.min()))
    return scale_to_uint16(non_negative / infer_white_level(float(non_negative.max())))


def is_label_map(values: NDArray[Any]) -> bool:
    """Return whether an array has a few integer labels, as opposed to JPEG noise, soft edges or probabilities.

    Args:
        values: A mask's values.
    """
    if values.dtype.kind == "f":
        return False
    return values.max() < _MAX_LABEL_COUNT or len(np.unique(values[values > 0])) < _MAX_LABEL_COUNT // 2


def binarize_mask(values: NDArray[Any]) -> Mask:
    """Return a mask's foreground: every label above the lowest, or else the values above half the maximum.

    Args:
        values: A mask's values: 0 and 1, 0 and 255, labels, or any of those with JPEG noise or soft edges.
    """
    min_value, max_value = values.min(), values.max()
    if min_value != max_value and is_label_map(values):
        return values > min_value
    return values > max_value / 2


def is_mask_like(values: NDArray[Any]) -> bool:
    """Return whether an array could be a mask: a label map, or two levels with few pixels between them.

    Args:
        values: An image's or a mask's values.
    """
    if is_label_map(values):
        return True
    max_value = float(values.max())
    foreground_count = np.count_nonzero(values > 0.15 * max_value)
    saturated_count = np.count_nonzero(values > 0.85 * max_value)
    return bool(foreground_count < values.size and saturated_count >= 0.4 * foreground_count)


def write_png(path: Path, pixels: NDArray[Any]) -> None:
    """Write a PNG file atomically.

    Args:
        path: The output file.
        pixels: 8-bit or 16-bit grayscale values, or a boolean mask, which is written as 0 and 255.
    """
    encoder_options: tuple[int, ...] = ()
    if pixels.dtype == np.bool_:
        pixels = pixels.view(np.uint8) * np.uint8(255)
        encoder_options = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
    write_file(path, cv2.imencode(".png", pixels, encoder_options)[1].tobytes())
