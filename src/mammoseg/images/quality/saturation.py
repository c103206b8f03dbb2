"""Detection of a VOI window or table that clips the tissue, or compresses it to a narrow range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mammoseg.images.artifacts.implants import find_devices
from mammoseg.images.breast_mask import make_thumbnail
from mammoseg.images.mammogram import WHITE
from mammoseg.images.quality.polarity import detect_breast

_BLACK_LEVEL = 0.01 * WHITE
_WHITE_LEVEL = 0.99 * WHITE
_MAX_BLACK_FRACTION = 0.25  # Vendors' default windows display some fat as black.
_MAX_WHITE_FRACTION = 0.1
_MIN_DYNAMIC_RANGE = 0.15 * WHITE


def may_clip_tissue(windowed: NDArray[np.uint16], stored: NDArray[Any]) -> bool:
    """Return whether `clips_tissue` could be true. This test is much faster, and most images pass it.

    Args:
        windowed: A subsample of the display values after the VOI transform.
        stored: The same subsample of the stored values.
    """
    nonconstant = windowed[:, 1:][stored[:, 1:] != stored[:, :-1]]
    if not nonconstant.size:
        return False
    clipped_fraction = np.mean((nonconstant < _BLACK_LEVEL) | (nonconstant > _WHITE_LEVEL))
    return bool(clipped_fraction > _MAX_WHITE_FRACTION / 2 or _has_narrow_range(windowed))


def clips_tissue(windowed: NDArray[np.uint16], unwindowed: NDArray[np.uint16]) -> bool:
    """Return whether tissue that has detail without the VOI transform loses it with the transform.

    Args:
        windowed: A subsample of the display values after the VOI transform.
        unwindowed: The same subsample of the display values without it.
    """
    if np.ptp(unwindowed) == 0:
        return False
    unwindowed_thumbnail, windowed_thumbnail = make_thumbnail(unwindowed), make_thumbnail(windowed)
    gain = WHITE / max(float(np.ptp(unwindowed_thumbnail)), 1)
    detection = detect_breast((unwindowed_thumbnail - unwindowed_thumbnail.min()) * gain)
    if detection.refusal_reason or not detection.interior.any():
        # The tissue's location is unknown, so only a transform that loses nearly all contrast is rejected.
        return _has_narrow_range(windowed) and float(np.ptp(unwindowed)) > 2 * float(np.ptp(windowed))
    if _has_narrow_range(windowed) and np.ptp(unwindowed) > 1.5 * np.ptp(windowed):
        return True

    # A correct window may saturate an implant.
    devices, saturated = find_devices(detection.silhouette.thumbnail, detection.silhouette.body, None)
    is_in_range = (unwindowed_thumbnail > _BLACK_LEVEL / 4) & (unwindowed_thumbnail < _WHITE_LEVEL)
    tissue = detection.interior & ~devices & ~saturated & is_in_range
    if not tissue.any():
        return False
    tissue_values = windowed_thumbnail[tissue]
    black_fraction, white_fraction = np.mean(tissue_values < _BLACK_LEVEL), np.mean(tissue_values > _WHITE_LEVEL)
    if detection.correction.inverts:
        black_fraction, white_fraction = white_fraction, black_fraction
    is_compressed = np.ptp(tissue_values) < 0.1 * np.ptp(unwindowed_thumbnail[tissue])
    return bool(black_fraction > _MAX_BLACK_FRACTION or white_fraction > _MAX_WHITE_FRACTION or is_compressed)


def _has_narrow_range(pixels: NDArray[np.uint16]) -> bool:
    return bool(np.ptp(np.percentile(pixels, [0.5, 99.5])) < _MIN_DYNAMIC_RANGE)
