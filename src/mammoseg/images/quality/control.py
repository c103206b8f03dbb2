"""Quality control: checks that an image shows one breast, and corrects its polarity, orientation and artifacts."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import NotAMammogram
from mammoseg.core.types import Box, FloatArray
from mammoseg.images.artifacts.removal import ArtifactRemover
from mammoseg.images.breast_mask import (
    BreastRegion,
    Foreground,
    build_breast_region,
    make_thumbnail,
    segment_foreground,
)
from mammoseg.images.mammogram import WHITE, Header, Mammogram, Spacing
from mammoseg.images.quality.background import find_content_box, find_uniform_background
from mammoseg.images.quality.breast_detection import RefusalReason, excludes_dark_fat
from mammoseg.images.quality.orientation import estimate_rot90_count
from mammoseg.images.quality.polarity import BreastDetection, detect_breast

_MIN_LONGER_SIDE = 64
_MIN_BREAST_LENGTH_MM, _MAX_BREAST_LENGTH_MM = 40, 400
# An object of at most this many pixels is a synthetic phantom, which may be smaller than a breast.
_MAX_PHANTOM_LENGTH_PX, _MIN_PHANTOM_LENGTH_MM = 400, 12

_NO_SKIN_LINE_WARNING = "no breast outline is visible, so the image may show only part of a breast"
_ROTATION_NAMES = {1: "a quarter turn anticlockwise", 2: "a half turn", 3: "a quarter turn clockwise"}


def run_quality_control(mammogram: Mammogram, *, trusted: bool = False) -> tuple[Mammogram, BreastRegion]:
    """Return the corrected mammogram, on the file's pixel grid, and its breast region.

    Args:
        mammogram: The image as read. It is not modified.
        trusted: Whether to accept an image that is not recognised as one breast. Such an image, for example a crop,
            is returned uncorrected with a warning. A trusted image also retains an implausible pixel spacing.

    Raises:
        NotAMammogram: If the image does not show one breast, and is not trusted.
    """
    content_box, detection, thumbnail = _detect_breast_in_content(mammogram.pixels, mammogram.header)
    reason = detection.refusal_reason
    has_skin_line = detection.frame_filling_tissue is None
    if trusted and (reason or not has_skin_line):
        warning = f"the image was trusted, although {reason}" if reason else _NO_SKIN_LINE_WARNING
        return _add_warnings(mammogram, [warning]), _segment_trusted_crop(mammogram.pixels)
    if mammogram.is_color:
        reason = RefusalReason.COLOR
    if reason and not trusted:
        raise NotAMammogram(f"not a mammogram of one breast: {reason}; --trust-images overrules this")

    content = mammogram.pixels[content_box]
    rot90_count = estimate_rot90_count(detection.silhouette, mammogram.header) if has_skin_line else 0
    mammogram = _add_warnings(mammogram, _describe_corrections(mammogram.pixels, content_box, detection, rot90_count))
    if not trusted:
        mammogram = _replace_implausible_spacing(mammogram, detection, content.shape)

    upright = detection.correction.apply(content)
    if rot90_count:
        upright = np.ascontiguousarray(np.rot90(upright, rot90_count))
    if upright is not content:
        thumbnail = make_thumbnail(upright)
    tissue_mask = _select_tissue_mask(detection)
    if tissue_mask is not None:
        tissue_mask = np.ascontiguousarray(np.rot90(tissue_mask, rot90_count))
    remover = ArtifactRemover(upright, thumbnail, tissue_mask)
    breast = remover.remove_artifacts(mammogram.header.spacing)

    rows, columns = content_box
    breast = breast.undo_rotation(rot90_count, upright.shape).translate_box(rows.start, columns.start)
    pixels = _restore_frame(np.rot90(remover.pixels, -rot90_count), content_box, mammogram.pixels.shape)
    return _add_warnings(replace(mammogram, pixels=pixels), remover.warnings), breast


def _add_warnings(mammogram: Mammogram, warnings: list[str]) -> Mammogram:
    return replace(mammogram, warnings=(*mammogram.warnings, *warnings))


def _detect_breast_in_content(pixels: NDArray[np.uint16], header: Header) -> tuple[Box, BreastDetection, FloatArray]:
    """Detect the breast inside any frame, or else in the whole image. Return that box, the result and the thumbnail."""
    is_expected = bool(
        header.view or header.laterality or header.special_view or header.kind in ("digital", "synthesized")
    )
    candidate_boxes = [(slice(0, pixels.shape[0]), slice(0, pixels.shape[1]))]
    if content_box := find_content_box(pixels):
        candidate_boxes.insert(0, content_box)
    for box in candidate_boxes:
        thumbnail = make_thumbnail(pixels[box])
        detection = detect_breast(thumbnail, is_expected=is_expected)
        if max(pixels[box].shape) < _MIN_LONGER_SIDE:
            detection = replace(detection, refusal_reason=RefusalReason.TOO_FEW_PIXELS)
        if not detection.refusal_reason:
            break
    return box, detection, thumbnail


def _select_tissue_mask(detection: BreastDetection) -> NDArray[np.uint8] | None:
    """Return the breast's mask on the thumbnail if thresholding cannot find it, and None otherwise."""
    if detection.is_atypical:
        hull = detection.silhouette
        thresholded_area = np.count_nonzero(segment_foreground(hull.thumbnail).main_component)
        return hull.body if hull.area > 1.1 * thresholded_area else None
    return detection.frame_filling_tissue


def _restore_frame(content: NDArray[np.uint16], content_box: Box, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """Return an image of the file's shape, with `content` in its box and black elsewhere."""
    if content.shape == shape:
        return np.ascontiguousarray(content)
    pixels = np.zeros(shape, np.uint16)
    pixels[content_box] = content
    return pixels


def _segment_trusted_crop(pixels: NDArray[np.uint16]) -> BreastRegion:
    """Return the whole image as the breast, except for any black background."""
    thumbnail = make_thumbnail(pixels)
    background = find_uniform_background(thumbnail)
    is_mostly_black = np.median(thumbnail) < 0.02 * thumbnail.max()  # Such as text, which must get `is_too_small`.
    has_dark_background = background and background.level < 0.25 * np.median(thumbnail[background.object_interior])
    if is_mostly_black or has_dark_background:
        return build_breast_region(segment_foreground(thumbnail), pixels.shape)
    return build_breast_region(Foreground.from_mask(np.ones(thumbnail.shape, np.uint8)), pixels.shape)


def _has_bright_frame(pixels: NDArray[np.uint16], content_box: Box) -> bool:
    """Return whether the frame is bright enough to resemble tissue. Black padding is routine."""
    rows, columns = content_box
    margins = pixels[: rows.start], pixels[rows.stop :], pixels[:, : columns.start], pixels[:, columns.stop :]
    return any(margin.size and np.median(margin[::8, ::8]) > 0.1 * WHITE for margin in margins)


def _describe_corrections(
    pixels: NDArray[np.uint16], content_box: Box, detection: BreastDetection, rot90_count: int
) -> list[str]:
    """Return a warning for each correction, and for each doubt about the breast's extent."""
    warnings = []
    if _has_bright_frame(pixels, content_box):
        warnings.append("a frame or padding around the image was excluded")
    if detection.correction.inverts:
        warnings.append("the image is a negative, and was inverted")
    elif detection.correction.background:
        warnings.append("the background is not black, and was set to black")
    if rot90_count:
        warnings.append(f"the image is not upright, and was rotated by {_ROTATION_NAMES[rot90_count]} for the analysis")
    if detection.frame_filling_tissue is not None:
        warnings.append(_NO_SKIN_LINE_WARNING)
    elif not detection.is_atypical and excludes_dark_fat(detection.silhouette):
        warnings.append("part of the breast is displayed nearly black, and was treated as background")
    return warnings


def _replace_implausible_spacing(
    mammogram: Mammogram, detection: BreastDetection, content_shape: tuple[int, ...]
) -> Mammogram:
    """Replace a spacing that gives the breast an impossible size with the fallback spacing, or else with None."""
    body = detection.silhouette.body if detection.frame_filling_tissue is None else detection.frame_filling_tissue
    height_px = body.any(axis=1).mean() * content_shape[0]
    width_px = body.any(axis=0).mean() * content_shape[1]
    is_phantom = max(height_px, width_px) <= _MAX_PHANTOM_LENGTH_PX
    min_length_mm = _MIN_PHANTOM_LENGTH_MM if is_phantom else _MIN_BREAST_LENGTH_MM

    def compute_length_mm(spacing: Spacing) -> float:
        return max(height_px * spacing.row, width_px * spacing.column)

    def is_plausible(spacing: Spacing) -> bool:
        return min_length_mm <= compute_length_mm(spacing) <= _MAX_BREAST_LENGTH_MM

    spacing = mammogram.header.spacing
    if spacing is None or is_plausible(spacing):
        return mammogram
    fallback = mammogram.fallback_spacing
    if fallback and not is_plausible(fallback):
        fallback = None
    consequence = "--pixel-spacing was used" if fallback else "nothing is given in millimetres"
    warning = (
        f"a spacing of {spacing.mm:.4g} mm ({spacing.source}) gives the breast an impossible length of "
        f"{compute_length_mm(spacing):.0f} mm, so {consequence}"
    )
    header = mammogram.header.model_copy(update={"spacing": fallback})
    return _add_warnings(replace(mammogram, header=header), [warning])
