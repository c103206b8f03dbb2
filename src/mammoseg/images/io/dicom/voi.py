"""Conversion of stored DICOM values to display values: the modality transform, the VOI transform, then inversion.

The transforms are applied once to each possible stored value, and the pixels are then looked up in the result.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.dicom.bit_depth import StoredPixels
from mammoseg.images.io.dicom.elements import get_functional_group, get_numbers, get_text, get_values
from mammoseg.images.mammogram import infer_white_level, scale_to_uint16
from mammoseg.images.quality.saturation import clips_tissue, may_clip_tissue

_Levels = NDArray[np.float64]
_LookupTable = NDArray[np.uint16]

_MAX_VOI_COUNT = 8
_MAX_LEVEL_COUNT = 2**24
_SAMPLE_SIDE = 320
_CLIPPING_WARNING = "the header's VOI window or table crushes the tissue's contrast, so another was used"


def apply_display_transforms(stored: StoredPixels, dataset: Dataset) -> tuple[NDArray[np.uint16], tuple[str, ...]]:
    """Return the display values, and a warning if the header's first VOI window or table could not be used.

    Args:
        stored: The stored values.
        dataset: The image's data set.
    """
    values = stored.values
    min_value, max_value = int(values.min()), int(values.max())
    if values.dtype.kind not in "iu" or max_value - min_value > _MAX_LEVEL_COUNT:
        raise MammosegError("only integer pixels of up to 24 bits are supported")
    first_level = min(min_value, 0)
    levels = np.arange(first_level, max_value + 1, dtype=np.float64)
    level_indices = values.astype(np.int32) - first_level if first_level else values
    is_padding = _find_padding_levels(levels, dataset)
    is_inverted = (
        get_text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or get_text(dataset, "PresentationLUTShape") == "INVERSE"
    )

    def build_table(brightness: _Levels) -> _LookupTable:
        return scale_to_uint16(np.where(is_padding, 0, 1 - brightness if is_inverted else brightness))

    @cache
    def build_unwindowed_table() -> _LookupTable:
        low, high = first_level, max_value
        if is_padding[0] or is_padding[-1]:
            unpadded = values[~is_padding[level_indices]]
            if unpadded.size:
                low, high = min(int(unpadded.min()), 0), int(unpadded.max())
        return build_table(_scale_bit_range(levels, low, high, stored.bit_depth, dataset))

    voi_tables = map(build_table, _apply_each_voi(_apply_modality_transform(levels, dataset), dataset))
    table, warnings = _select_table(voi_tables, build_unwindowed_table, level_indices)
    if level_indices.dtype == np.uint16:  # Nearly every mammogram. `cv2.LUT` is four times as fast as indexing.
        return cv2.LUT(level_indices, np.resize(table, 2**16)), warnings  # type: ignore[return-value]
    return table[level_indices], warnings


def _select_table(
    voi_tables: Iterable[_LookupTable], build_unwindowed_table: Callable[[], _LookupTable], level_indices: NDArray[Any]
) -> tuple[_LookupTable, tuple[str, ...]]:
    """Return the first VOI table that preserves the tissue's detail, or else the unwindowed table."""
    step = max(1, max(level_indices.shape) // _SAMPLE_SIDE)
    sample = level_indices[::step, ::step]
    warnings: tuple[str, ...] = ()
    for table in islice(voi_tables, _MAX_VOI_COUNT):
        windowed = table[sample]
        if not (may_clip_tissue(windowed, sample) and clips_tissue(windowed, build_unwindowed_table()[sample])):
            return table, warnings
        warnings = (_CLIPPING_WARNING,)
    return build_unwindowed_table(), warnings


def _find_padding_levels(levels: _Levels, dataset: Dataset) -> NDArray[np.bool_]:
    limits = get_numbers(dataset, "PixelPaddingValue")
    if not limits:
        return np.zeros(levels.shape, bool)
    limits += get_numbers(dataset, "PixelPaddingRangeLimit")
    return (levels >= min(limits)) & (levels <= max(limits))


def _read_lut_data(lut_item: Dataset) -> _Levels:
    data = lut_item.LUTData
    if isinstance(data, bytes):
        is_big_endian = lut_item.original_encoding[1] is False
        has_8_bit_entries = len(data) == int(lut_item.LUTDescriptor[0])
        word_dtype = ">u2" if is_big_endian else "<u2"
        data = np.frombuffer(data, "u1" if has_8_bit_entries else word_dtype)
    return np.atleast_1d(np.asarray(data, np.float64))


def _apply_lut(levels: _Levels, lut_item: Dataset) -> _Levels:
    entries = _read_lut_data(lut_item)
    first_mapped_level = int(lut_item.LUTDescriptor[1])
    return entries[np.clip(np.rint(levels - first_mapped_level), 0, len(entries) - 1).astype(np.intp)]


def _apply_modality_transform(levels: _Levels, dataset: Dataset) -> _Levels:
    if lut_items := get_values(dataset, "ModalityLUTSequence"):
        return _apply_lut(levels, lut_items[0])
    group = get_functional_group(dataset, "PixelValueTransformationSequence")
    slopes = get_numbers(group, "RescaleSlope")
    intercepts = get_numbers(group, "RescaleIntercept")
    slope = slopes[0] if slopes and slopes[0] else 1
    intercept = intercepts[0] if intercepts else 0
    return levels * slope + intercept


def _apply_each_voi(levels: _Levels, dataset: Dataset) -> Iterator[_Levels]:
    """Yield the levels mapped to [0, 1] by each VOI table, and then by each VOI window."""
    group = get_functional_group(dataset, "FrameVOILUTSequence")
    for lut_item in get_values(group, "VOILUTSequence"):
        if lut_item.get("LUTData") is None:
            continue
        max_entry = _read_lut_data(lut_item).max()
        declared_white = max(2 ** int(lut_item.LUTDescriptor[2]) - 1, max_entry)
        mapped = _apply_lut(levels, lut_item)
        yield mapped / declared_white
        if infer_white_level(max_entry) < declared_white:  # The entries may have fewer bits than the table declares.
            yield mapped / infer_white_level(max_entry)
    function = get_text(group, "VOILUTFunction").upper()
    for center, width in zip(get_numbers(group, "WindowCenter"), get_numbers(group, "WindowWidth"), strict=False):
        if width > 0:
            yield _apply_window(levels, center, width, function)


def _apply_window(levels: _Levels, center: float, width: float, function: str) -> _Levels:
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (levels - center) / width)
    if function != "LINEAR_EXACT" and width > 1:
        center, width = center - 0.5, width - 1
    return np.clip((levels - center) / width + 0.5, 0, 1)


def _scale_bit_range(levels: _Levels, low: int, high: int, bit_depth: int, dataset: Dataset) -> _Levels:
    """Map the bit depth's range, starting at `low`, to [0, 1].

    A bit depth above 12 is often only the container's, so the range then follows the values from `low` to `high`.
    """
    span = 2.0**bit_depth - 1
    if bit_depth > 12:
        span = min(span, infer_white_level(max(high - low, 2)))
    limits = _apply_modality_transform(np.array([low, low + span]), dataset)
    return np.clip((_apply_modality_transform(levels, dataset) - limits.min()) / (np.ptp(limits) or 1), 0, 1)
