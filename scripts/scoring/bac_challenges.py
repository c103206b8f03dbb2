"""Derived images that test a BAC model: the same breast with other processing, and transplanted artery segments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mammoseg.core.array_ops import expand_box, find_bounding_box, resize_image, scale_shape
from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case
from mammoseg.images.breast_mask import BreastRegion, find_breast
from mammoseg.images.io.raster import decode_raster, write_png
from mammoseg.simulation.segment_transfer import CONTEXT_MM, extract_central_segment, transfer_segment

type ByteImage = NDArray[np.uint8]

_SEGMENT_AREA_RANGE_MM2 = (3.0, 10.0)
_SEGMENT_LENGTH_RANGE_MM = (2.0, 12.0)
_MAX_ATTEMPTS = 200
_MIN_VISIBLE_CONTRAST = 2.0


def _round_to_bytes(values: NDArray[np.floating]) -> ByteImage:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _find_breast(pixels: ByteImage) -> BreastRegion:
    return find_breast(pixels.astype(np.uint16) * 257)


def _sharpen(pixels: ByteImage, spacing_mm: float) -> ByteImage:
    """Apply an unsharp mask that doubles all detail finer than about a millimetre."""
    values = pixels.astype(np.float32)
    return _round_to_bytes(2 * values - cv2.GaussianBlur(values, (0, 0), 0.3 / spacing_mm))


def _compress_as_jpeg(pixels: ByteImage, spacing_mm: float) -> ByteImage:
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)


def _burn_in_text(pixels: ByteImage, spacing_mm: float) -> ByteImage:
    """Write two white lines of text, 3 mm high, across the centre of the breast."""
    rows, columns = _find_breast(pixels).box
    font, annotated = cv2.FONT_HERSHEY_SIMPLEX, pixels.copy()
    font_scale = cv2.getFontScaleFromHeight(font, round(3 / spacing_mm))
    for line_index, text in enumerate(("W: 4096 L: 2047", "28 kV 96 mAs")):
        text_width = cv2.getTextSize(text, font, font_scale, 2)[0][0]
        left = (columns.start + columns.stop - text_width) // 2
        baseline = (rows.start + rows.stop) // 2 + round(5 * line_index / spacing_mm)
        cv2.putText(annotated, text, (left, baseline), font, font_scale, 255, 2)
    return annotated


PERTURBATIONS: dict[str, Callable[[ByteImage, float], ByteImage]] = {
    "gamma 0.7": lambda pixels, _: _round_to_bytes(255 * (pixels / 255) ** 0.7),
    "gamma 1.4": lambda pixels, _: _round_to_bytes(255 * (pixels / 255) ** 1.4),
    "1.5 times finer": lambda pixels, _: resize_image(pixels, scale_shape(pixels.shape, 1.5)),
    "1.5 times coarser": lambda pixels, _: resize_image(pixels, scale_shape(pixels.shape, 1 / 1.5)),
    "sharpened": _sharpen,
    "JPEG 75": _compress_as_jpeg,
    "text over the tissue": _burn_in_text,
}


def write_perturbed_copy(case: Case, perturbation: str, output_directory: Path) -> Case:
    """Write a processed copy of an 8-bit image, unless it exists, and return its case.

    Args:
        case: The source image.
        perturbation: A key of `PERTURBATIONS`.
        output_directory: The directory for the copy.
    """
    path = output_directory / f"{case.image.stem} {perturbation}.png"
    pixels = decode_raster(case.image)
    perturbed = PERTURBATIONS[perturbation](pixels, case.pixel_spacing_mm)
    if not path.exists():
        write_png(path, perturbed)
    return replace(case, image=path, pixel_spacing_mm=case.pixel_spacing_mm * len(pixels) / len(perturbed))


def write_transplanted_segments(
    donors: Sequence[Case], hosts: Sequence[Case], count: int, output_directory: Path
) -> list[Case]:
    """Write host images that each contain one segment from a random position on a donor's mask.

    Each returned case has the segment as its mask, and the donor as its patient, because segments of one artery are
    not independent.

    Args:
        donors: Images with a mask of their arteries.
        hosts: Images without BAC.
        count: The number of images to write.
        output_directory: The directory for the images. Images that exist there are reused.
    """
    cases = []
    for index in range(count):
        rng = np.random.default_rng(index)
        donor, host = donors[index % len(donors)], hosts[rng.integers(len(hosts))]
        stem = f"{donor.image.stem} in {host.image.stem} {index}"
        image_path, mask_path = output_directory / f"{stem}.png", output_directory / f"{stem} mask.png"
        if not mask_path.exists():
            pixels, mask = _transplant_segment(host, donor, rng)
            write_png(image_path, pixels)
            write_png(mask_path, mask)
        cases.append(replace(host, image=image_path, mask=mask_path, patient=donor.patient))
    return cases


def is_clearly_visible(case: Case) -> bool:
    """Return whether a transplanted segment's fine detail is at least twice as strong as the surrounding tissue's."""
    mask, spacing_mm = decode_raster(case.mask) > 0, case.pixel_spacing_mm
    box = expand_box(find_bounding_box(mask), round(CONTEXT_MM / spacing_mm), mask.shape)
    pixels = decode_raster(case.image)[box].astype(np.float32)
    detail = cv2.GaussianBlur(pixels, (0, 0), 0.08 / spacing_mm) - cv2.GaussianBlur(pixels, (0, 0), 0.25 / spacing_mm)
    return bool(detail[mask[box]].std() >= _MIN_VISIBLE_CONTRAST * detail[~mask[box]].std())


def _transplant_segment(host: Case, donor: Case, rng: Generator) -> tuple[ByteImage, Mask]:
    spacing_mm, pixels = host.pixel_spacing_mm, decode_raster(host.image).copy()
    side = round((_SEGMENT_LENGTH_RANGE_MM[1] + 2 * CONTEXT_MM) / spacing_mm)
    donor_pixels, donor_mask = decode_raster(donor.image), (decode_raster(donor.mask) > 0).astype(np.uint8)
    artery_points = cv2.findNonZero(donor_mask).reshape(-1, 2)
    zoom = donor.pixel_spacing_mm / spacing_mm
    breast = _find_breast(pixels)
    is_tissue = np.zeros(pixels.shape, bool)
    is_tissue[breast.box] = breast.get_tissue_mask(breast.box_shape)
    for _ in range(_MAX_ATTEMPTS):
        top, left = rng.integers(np.array(pixels.shape) - side)
        box = slice(top, top + side), slice(left, left + side)
        center = artery_points[rng.integers(len(artery_points))]
        to_host = np.column_stack([zoom * np.eye(2), side // 2 - zoom * center])
        donor_patch = cv2.warpAffine(donor_pixels, to_host, (side, side), flags=cv2.INTER_CUBIC).astype(np.float32)
        arteries = cv2.warpAffine(donor_mask, to_host, (side, side)) > 0
        if not is_tissue[box].all() or min(donor_patch.min(), pixels[box].min()) == 0:
            continue
        segment = extract_central_segment(arteries, rng.uniform(*_SEGMENT_LENGTH_RANGE_MM), spacing_mm)
        pasted, pasted_mask = transfer_segment(
            pixels[box].astype(np.float32), donor_patch, arteries, segment, spacing_mm
        )
        if _SEGMENT_AREA_RANGE_MM2[0] <= pasted_mask.sum() * spacing_mm**2 <= _SEGMENT_AREA_RANGE_MM2[1]:
            mask = np.zeros(pixels.shape, bool)
            pixels[box], mask[box] = _round_to_bytes(pasted), pasted_mask
            return pixels, mask
    raise SystemExit(f"no segment of {donor.image} fits into {host.image} in {_MAX_ATTEMPTS} attempts")
