"""Decoded pixel values outside the range that BitsStored and HighBit declare.

The standard says to ignore the bits above BitsStored. That is right only if they are unused: where they are
significant, masking them wraps the brightest tissue and calcium to black. The pixels show which case applies.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from mammoseg.images.io.dicom.elements import get_file_meta, get_integer, get_text

_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# These two are fractions of the declared range.
_MAX_MEDIAN_OVERSHOOT = 0.06
_MAX_CONTINUOUS_STEP = 0.125
_SAMPLED_ROW_COUNT = 512


@dataclass(frozen=True)
class StoredPixels:
    """An image's stored values.

    Attributes:
        values: The values, (H, W), before the modality transform.
        bit_depth: The number of bits that `values` may occupy.
        warnings: A message if the header's BitsStored or HighBit could not be followed as the standard requires.
    """

    values: NDArray[Any]
    bit_depth: int
    warnings: tuple[str, ...] = ()


def resolve_bit_depth(decoded: NDArray[Any], dataset: Dataset) -> StoredPixels:
    """Return the stored values, after masking, clipping, shifting or retaining the bits above BitsStored.

    Args:
        decoded: A decoded frame, (H, W), with all the bits of its container.
        dataset: The image's data set.
    """
    container_bits = 8 * decoded.itemsize
    bits_stored = min(get_integer(dataset, "BitsStored", container_bits), container_bits)
    if decoded.dtype.kind not in "iu" or bits_stored == container_bits:
        return StoredPixels(decoded, bits_stored)
    min_value = -(2 ** (bits_stored - 1)) if decoded.dtype.kind == "i" else 0
    max_value = min_value + 2**bits_stored - 1
    if decoded.max() <= max_value and (decoded.dtype.kind == "u" or decoded.min() >= min_value):
        return StoredPixels(decoded, bits_stored)

    clipped = np.clip(decoded, min_value, max_value)
    excess = np.abs(decoded - clipped)[decoded != clipped]
    if _is_lossy(dataset) and np.median(excess) <= _MAX_MEDIAN_OVERSHOOT * 2**bits_stored:
        return StoredPixels(clipped, bits_stored)

    unused_bit_count = container_bits - bits_stored
    masked = (decoded << unused_bit_count) >> unused_bit_count  # The right shift extends a sign.
    if not _has_wraparound(decoded, masked, bits_stored):
        return StoredPixels(masked, bits_stored)
    if np.ptp(excess) == 0:  # One saturated value, such as that of padding or burned-in text.
        return StoredPixels(clipped, bits_stored)

    high_bit = get_integer(dataset, "HighBit", bits_stored - 1)
    shift = high_bit + 1 - bits_stored
    if 0 < shift <= unused_bit_count and int(decoded.max()) >> shift <= max_value:
        warning = f"HighBit is {high_bit} and BitsStored is {bits_stored}, so the values were shifted by {shift} bits"
        return StoredPixels(decoded >> shift, bits_stored, (warning,))
    warning = f"the pixel values reach {decoded.max()}, which contradicts BitsStored {bits_stored}; all bits were used"
    return StoredPixels(decoded, container_bits, (warning,))


def _is_lossy(dataset: Dataset) -> bool:
    """Return whether the pixels are or have been lossily compressed."""
    transfer_syntax = get_text(get_file_meta(dataset), "TransferSyntaxUID")
    return transfer_syntax in _LOSSY_SYNTAXES or get_text(dataset, "LossyImageCompression") == "01"


def _has_wraparound(decoded: NDArray[Any], masked: NDArray[Any], bits_stored: int) -> bool:
    """Return whether the masked image is discontinuous where the masked-off bits change.

    Unused bits, whether constant, random or an overlay, are independent of the image. Significant bits change where
    the low bits overflow.
    """
    row_step = max(1, len(decoded) // _SAMPLED_ROW_COUNT)
    low_bits = masked[::row_step].astype(np.int64)
    high_bits = decoded[::row_step] - low_bits
    is_high_bit_edge = np.diff(high_bits, axis=1) != 0
    if not is_high_bit_edge.any():
        return False
    low_bit_steps = np.abs(np.diff(low_bits, axis=1))[is_high_bit_edge]
    return bool(np.median(low_bit_steps) > _MAX_CONTINUOUS_STEP * 2**bits_stored)
