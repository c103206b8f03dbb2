"""Reading a mammogram or a mask from a file of any supported format. The content determines the format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.core.types import Mask
from mammoseg.images.io import raster
from mammoseg.images.io.source import add_path_to_errors, detect_image_format, detect_mask_format
from mammoseg.images.mammogram import MAX_FIELD_MM, MIN_SPACING_MM, FileIdentity, Mammogram, Spacing, SpacingSource

MIN_SIDE = 8

SpacingMm = float | Sequence[float]
"""The side of a pixel in millimetres, or the distances between rows and between columns, as in DICOM."""


def read_mammogram(
    path: Path, *, spacing_mm: float | None = None, default_spacing_mm: float | None = None
) -> Mammogram:
    """Read one image without quality control. To load an image for a network, use `loading.load_image`.

    Args:
        path: A file or zip member.
        spacing_mm: A manifest's pixel spacing, which replaces the header's.
        default_spacing_mm: The pixel spacing of an image that has none.

    Raises:
        NotAMammogram: If the file is valid, but is not a 2D mammogram.
        MammosegError: If the file is damaged.
    """
    with add_path_to_errors(path):
        if detect_image_format(path) == "dicom":
            from mammoseg.images.io.dicom.reader import read_dicom

            mammogram = read_dicom(path)
        else:
            mammogram = raster.read_raster(path)
        check_minimum_size(mammogram.pixels.shape)
        return resolve_spacing(mammogram, spacing_mm, default_spacing_mm)


def check_minimum_size(shape: tuple[int, ...]) -> None:
    """Raise NotAMammogram if a side of the image is shorter than `MIN_SIDE`.

    Args:
        shape: The image's shape.
    """
    if min(shape[:2]) < MIN_SIDE:
        raise NotAMammogram(f"only {shape[1]} × {shape[0]} pixels, too small to be a mammogram")


def read_file_identity(path: Path) -> FileIdentity:
    """Read as much metadata as possible from a file. This decodes no pixels and never raises.

    Args:
        path: A file or zip member, which may be damaged or missing.
    """
    try:
        if detect_image_format(path) == "raster":
            return FileIdentity()
    except NotAMammogram:
        return FileIdentity(may_be_breast_view=False)
    except Exception:  # The signature is unreadable, but a DICOM header may be intact after it.
        pass

    from mammoseg.images.io.dicom.reader import read_dicom_identity

    try:
        return read_dicom_identity(path)
    except Exception:  # Reading the image reports the cause.
        return FileIdentity()


def read_mask(path: Path, shape: tuple[int, ...] | None = None, task: str | None = None) -> Mask:
    """Read a binary mask from a raster, DICOM, NRRD or NIfTI file.

    Args:
        path: A file or zip member.
        shape: The (rows, columns) of the mask's image. A mask of another shape is an error.
        task: The task whose segments are selected, in a file with named segments.
    """
    return raster.binarize_mask(read_mask_values(path, shape, task))


def read_mask_values(path: Path, shape: tuple[int, ...] | None = None, task: str | None = None) -> NDArray[Any]:
    """Read a mask's values, (H, W), without binarizing them. A colour pixel gives its brightest channel.

    Args:
        path: A file or zip member.
        shape: The (rows, columns) of the mask's image. A mask of another shape is an error.
        task: The task whose segments are selected, in a file with named segments.
    """
    with add_path_to_errors(path):
        mask_format = detect_mask_format(path)
        if mask_format == "nrrd":
            from mammoseg.images.io.nrrd import read_nrrd_mask

            values = read_nrrd_mask(path, shape, task)
        elif mask_format == "nifti":
            from mammoseg.images.io.nifti import read_nifti_mask

            values = read_nifti_mask(path, shape)
        elif mask_format == "dicom":
            from mammoseg.images.io.dicom.segmentation import read_dicom_mask

            values = read_dicom_mask(path, task)
        else:
            values = raster.decode_raster(path, as_mask=True)
        height, width = values.shape[:2]
        if shape is not None and (height, width) != shape:
            raise MammosegError(
                f"the mask's size is {width} × {height} pixels, but its image's is {shape[1]} × {shape[0]}"
            )
        return values if values.ndim == 2 else reduce(np.maximum, np.moveaxis(values, 2, 0))


def resolve_spacing(
    mammogram: Mammogram,
    spacing_mm: SpacingMm | None,
    default_spacing_mm: float | None,
    spacing_source: SpacingSource = "manifest",
) -> Mammogram:
    """Return the mammogram with the first available of `spacing_mm`, its header's spacing and `default_spacing_mm`.

    Args:
        mammogram: The image as read.
        spacing_mm: A pixel spacing that replaces the header's.
        default_spacing_mm: The pixel spacing of an image that has none. It does not replace a contradicted spacing.
        spacing_source: The source to record for `spacing_mm`.

    Raises:
        MammosegError: If the selected spacing is the user's and is impossible for the image.
    """
    spacing = mammogram.header.spacing
    fallback_spacing = None
    if spacing_mm is not None:
        spacing = _make_spacing(spacing_mm, spacing_source)
        mammogram = replace(mammogram, spacing_is_contradicted=False)
    elif default_spacing_mm is not None and not mammogram.spacing_is_contradicted:
        fallback_spacing = _make_spacing(default_spacing_mm, "option")
    spacing = spacing or fallback_spacing
    if spacing and not spacing.is_plausible_for(mammogram.pixels.shape):
        raise MammosegError(
            f"the {spacing.source}'s pixel spacing of {spacing.row:g} mm is impossible: it must be at least "
            f"{MIN_SPACING_MM} mm, and make the image at most {MAX_FIELD_MM} mm long"
        )
    header = mammogram.header.model_copy(update={"spacing": spacing})
    return replace(mammogram, header=header, fallback_spacing=fallback_spacing)


def _make_spacing(spacing_mm: SpacingMm, source: SpacingSource) -> Spacing:
    try:
        row_mm, column_mm = np.broadcast_to(np.asarray(spacing_mm, float), 2).tolist()
        return Spacing(row=row_mm, column=column_mm, source=source)
    except (TypeError, ValueError):
        raise MammosegError(f"a pixel spacing of {spacing_mm!r} is impossible: give one number, or two") from None
