"""The one function through which every command loads an image for a network."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.io.read import SpacingMm, read_mammogram, resolve_spacing
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.mammogram import Mammogram
from mammoseg.images.quality.control import run_quality_control


class LoadedImage(NamedTuple):
    """A mammogram after quality control, on the file's pixel grid, and the breast in it."""

    mammogram: Mammogram
    breast: BreastRegion


def load_image(
    source: Any,
    *,
    header_overrides: Mapping[str, object] | None = None,
    spacing_mm: SpacingMm | None = None,
    spacing_source: Literal["manifest", "option"] = "manifest",
    default_spacing_mm: float | None = None,
    trusted: bool = False,
) -> LoadedImage:
    """Read an image, apply the user's metadata, and run quality control.

    Args:
        source: The path of a file or zip member, a pydicom data set, or an array of shape (H, W) or (H, W, 3).
        header_overrides: `Header` fields, such as `laterality` and `view`, that replace the file's.
        spacing_mm: A pixel spacing that replaces the header's: one number, or (row, column).
        spacing_source: The source to record for `spacing_mm`.
        default_spacing_mm: The pixel spacing of an image that has none.
        trusted: Whether to accept an image that quality control does not recognise as one breast.

    Raises:
        NotAMammogram: If the input is valid, but is not a 2D mammogram of one breast.
        MammosegError: If the input is damaged, or the user's spacing is impossible. Errors name a file's path.
    """

    def apply_overrides_and_check(mammogram: Mammogram) -> LoadedImage:
        mammogram = replace(mammogram, header=mammogram.header.model_copy(update=header_overrides))
        mammogram = resolve_spacing(mammogram, spacing_mm, default_spacing_mm, spacing_source)
        return LoadedImage(*run_quality_control(mammogram, trusted=trusted))

    if isinstance(source, str | os.PathLike):
        path = Path(source)
        mammogram = read_mammogram(path)
        with add_path_to_errors(path):
            return apply_overrides_and_check(mammogram)

    from mammoseg.images.io.in_memory import convert_to_mammogram  # It imports pydicom, which is slow.

    return apply_overrides_and_check(convert_to_mammogram(source))
