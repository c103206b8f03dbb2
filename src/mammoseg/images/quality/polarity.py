"""The search for the polarity and background correction under which a thumbnail shows one breast on black."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, make_disk_kernel
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.mammogram import WHITE
from mammoseg.images.quality.background import (
    ShadedBackground,
    UniformBackground,
    find_uniform_background,
    generate_shaded_backgrounds,
)
from mammoseg.images.quality.breast_detection import (
    RefusalReason,
    detect_atypical_breast,
    detect_typical_breast,
    erode_to_interior,
    find_frame_filling_tissue,
)
from mammoseg.images.quality.shape import Silhouette
from mammoseg.images.quality.texture import compute_ridge_balance

_MAX_BLACK_LEVEL = 0.06 * WHITE  # A background up to this level is not corrected.
_DECISIVE_RIDGE_BALANCE = 0.04  # A ridge balance of this magnitude determines the polarity by itself.


@dataclass(frozen=True)
class PolarityCorrection:
    """An intensity transform that makes an image a positive on a black background. The default is the identity.

    Attributes:
        white_level: For a negative, the intensity that becomes black. None for a positive.
        background: An area to set to black.
        offset: The level that is subtracted from a positive with a `background`.
    """

    white_level: float | None = None
    background: UniformBackground | ShadedBackground | None = None
    offset: float = 0.0

    @property
    def is_identity(self) -> bool:
        """Whether the transform changes nothing."""
        return self.white_level is None and self.background is None

    @property
    def inverts(self) -> bool:
        """Whether the transform treats the image as a negative."""
        return self.white_level is not None

    def apply(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
        """Return the corrected image. The identity returns `pixels` itself.

        Args:
            pixels: The full-resolution image, which is not modified.
        """
        corrected = pixels
        if self.white_level is not None:
            corrected = round(self.white_level) - np.minimum(pixels, round(self.white_level))
        elif self.background:
            corrected = np.maximum(pixels, round(self.offset)) - round(self.offset)
        if self.background:
            corrected[self.background.compute_full_resolution_mask(pixels)] = 0
        return corrected

    def apply_to_thumbnail(self, thumbnail: FloatArray) -> FloatArray:
        """Return the corrected thumbnail.

        Args:
            thumbnail: The thumbnail, which is not modified.
        """
        shifted = thumbnail - self.offset if self.white_level is None else self.white_level - thumbnail
        corrected = np.maximum(shifted, 0)
        if self.background:
            corrected = corrected * ~self.background.mask
        return corrected.astype(np.float32)


@dataclass(frozen=True)
class BreastDetection:
    """The result of breast detection under one polarity correction.

    Attributes:
        correction: The correction.
        silhouette: The main object of the corrected thumbnail.
        refusal_reason: Why the image is not one breast, or None if it is.
        is_atypical: Whether the breast was recognised only by its convex hull, which `silhouette` then is.
        frame_filling_tissue: The tissue's mask, if the breast has no visible skin line.
    """

    correction: PolarityCorrection
    silhouette: Silhouette
    refusal_reason: RefusalReason | None = None
    is_atypical: bool = False
    frame_filling_tissue: NDArray[np.uint8] | None = None

    @property
    def interior(self) -> Mask:
        """The tissue without its periphery."""
        if self.frame_filling_tissue is None:
            return self.silhouette.interior
        return erode_to_interior(self.frame_filling_tissue)


def detect_breast(thumbnail: FloatArray, *, is_expected: bool = False) -> BreastDetection:
    """Return the first detection that finds one breast, or else one with a `refusal_reason`.

    Each candidate correction is tested for a typical breast, then the removal of a shaded background is, and then each
    correction is tested for an atypical breast.

    Args:
        thumbnail: A thumbnail of either polarity.
        is_expected: Whether a header or manifest declares a mammogram. Tissue without a skin line is then accepted.

    Raises:
        MammosegError: If the thumbnail is constant.
    """
    if np.ptp(thumbnail) == 0:
        raise MammosegError("the image is blank")
    refusals = []
    for correction in _generate_corrections(thumbnail):
        corrected = correction.apply_to_thumbnail(thumbnail)
        if np.ptp(corrected) == 0:
            continue
        detection = BreastDetection(correction, *detect_typical_breast(corrected))
        if detection.refusal_reason:
            refusals.append(detection)
        elif _is_polarity_plausible(detection, thumbnail):
            return detection

    if shaded_detection := _detect_breast_on_shaded_background(thumbnail):
        return shaded_detection
    for refusal in refusals:
        if refusal.refusal_reason == RefusalReason.TWO_BREASTS and refusal.silhouette.flat_fraction < 0.3:
            return refusal
    for refusal in refusals:
        if hull := detect_atypical_breast(refusal.silhouette, is_expected=is_expected):
            detection = BreastDetection(refusal.correction, hull, is_atypical=True)
            if _is_polarity_plausible(detection, thumbnail):
                return detection

    uncorrected = next((refusal for refusal in refusals if refusal.correction.is_identity), None)
    uncorrected = uncorrected or BreastDetection(PolarityCorrection(), *detect_typical_breast(thumbnail))
    return _detect_frame_filling_breast(uncorrected) if is_expected else uncorrected


def _detect_breast_on_shaded_background(thumbnail: FloatArray) -> BreastDetection | None:
    """Return a typical breast with bright strands that remains once a shaded background is set to black, if any."""
    for background in generate_shaded_backgrounds(thumbnail):
        if np.percentile(thumbnail[background.mask], 90) <= 0.05 * thumbnail.max():
            return None  # The background is already black.
        correction = PolarityCorrection(background=background)
        silhouette, refusal_reason = detect_typical_breast(correction.apply_to_thumbnail(thumbnail))
        if not refusal_reason and compute_ridge_balance(thumbnail, silhouette.interior) > _DECISIVE_RIDGE_BALANCE:
            return BreastDetection(correction, silhouette)
    return None


def _detect_frame_filling_breast(uncorrected: BreastDetection) -> BreastDetection:
    """Accept tissue without a skin line, with its polarity from its texture. Otherwise return `uncorrected`."""
    thumbnail = uncorrected.silhouette.thumbnail
    tissue = find_frame_filling_tissue(thumbnail)
    if tissue is None:
        return uncorrected
    if compute_ridge_balance(thumbnail, erode_to_interior(tissue)) >= -_DECISIVE_RIDGE_BALANCE:
        return replace(uncorrected, refusal_reason=None, frame_filling_tissue=tissue)
    if tissue.mean() > 0.9:
        inverted = Silhouette.from_thumbnail(WHITE - thumbnail)
        return BreastDetection(PolarityCorrection(white_level=WHITE), inverted, frame_filling_tissue=tissue)
    return uncorrected


def _is_polarity_plausible(detection: BreastDetection, thumbnail: FloatArray) -> bool:
    """Return whether the texture allows an inversion. It must also support it, unless the background was white."""
    if not detection.correction.inverts:
        return True
    silhouette = detection.silhouette
    is_on_white = np.median(thumbnail[silhouette.exterior]) > np.percentile(thumbnail[silhouette.body > 0], 90)
    if is_on_white and silhouette.flat_fraction < 0.5:
        min_balance = -_DECISIVE_RIDGE_BALANCE
    else:
        min_balance = _DECISIVE_RIDGE_BALANCE / 2
    return compute_ridge_balance(silhouette.thumbnail, detection.interior) > min_balance


def _generate_corrections(thumbnail: FloatArray) -> Iterator[PolarityCorrection]:
    """Yield the candidate corrections, from the most to the least likely."""
    identity, inversion = PolarityCorrection(), PolarityCorrection(white_level=WHITE)
    background = find_uniform_background(thumbnail)
    if background is None:
        yield from (identity, inversion)
        return

    low, median, high = np.percentile(thumbnail[background.object_interior], [2, 50, 98]).tolist()
    if background.level <= _MAX_BLACK_LEVEL:
        # A header may invert the tissue, and leave its padding black.
        if _infer_polarity_from_texture(thumbnail, background) < 0:
            yield PolarityCorrection(white_level=WHITE, background=background)
        yield from (identity, inversion)
    elif background.level > high:
        if _infer_polarity_from_texture(thumbnail, background) > 0:
            yield PolarityCorrection(background=background)
        yield PolarityCorrection(white_level=background.level if _is_complete(thumbnail, background) else WHITE)
        yield identity
    else:
        if _is_complete(thumbnail, background):
            # Tissue that fades into the background has the same offset. Other tissue may not have it.
            is_low_contrast = median > 0.88 * high and background.level > 0.5 * median
            has_offset = background.level < low and (is_low_contrast or not _has_sharp_skin_line(thumbnail, background))
            yield PolarityCorrection(background=background, offset=background.level if has_offset else 0)
        yield from (identity, inversion)


def _infer_polarity_from_texture(thumbnail: FloatArray, background: UniformBackground) -> int:
    """Return 1 if the tissue is clearly positive, -1 if it is clearly negative, and 0 otherwise."""
    region = cv2.erode(background.object_interior.view(np.uint8), make_disk_kernel(3)) > 0
    balance = compute_ridge_balance(thumbnail, region)
    # A sharp skin line is further evidence that the tissue and the background have different polarities.
    is_decisive = abs(balance) > 2 * _DECISIVE_RIDGE_BALANCE or (
        abs(balance) > _DECISIVE_RIDGE_BALANCE and _has_sharp_skin_line(thumbnail, background)
    )
    return int(np.sign(balance)) if is_decisive else 0


def _has_sharp_skin_line(thumbnail: FloatArray, background: UniformBackground) -> bool:
    """Return whether the tissue meets the background in a step, and does not fade into it as on film."""
    background_mask = background.mask.view(np.uint8)
    periphery = dilate_mask(background_mask, 4) > dilate_mask(background_mask, 2)
    contrast = np.abs(thumbnail - background.level)
    if not periphery.any():
        return False
    return bool(np.median(contrast[periphery]) > 0.8 * np.median(contrast[background.object_interior]))


def _is_complete(thumbnail: FloatArray, background: UniformBackground) -> bool:
    """Return whether the uniform area is the whole background, and not one band of an unevenly fogged film."""
    intensity_range = np.ptp(thumbnail)
    is_smooth = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, make_disk_kernel(2)) < 0.006 * intensity_range
    is_near_level = np.abs(thumbnail - background.level) < 0.06 * intensity_range
    return bool(np.mean((is_smooth & is_near_level)[background.object_interior]) < 0.05)
