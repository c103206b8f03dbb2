"""Images and masks with the same names, in one directory or in two."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute
from mammoseg.datasets.importers.base import (
    BuiltCase,
    CaseBuilder,
    ImportPlan,
    make_failing_builder,
    read_image_shape,
    resize_mask_to_image,
)
from mammoseg.datasets.manifest import Case, Split
from mammoseg.datasets.mask_matching import FileNameIndex, has_mask_affix, has_mask_format, list_image_files
from mammoseg.images.io.raster import binarize_mask, is_mask_like
from mammoseg.images.io.read import read_mask_values
from mammoseg.tables.columns import parse_split

_MASK_DIRECTORY_NAME = re.compile(
    r"(.*[-_ ])?(masks?|labels?(tr|ts)?|gt|ground.?truths?|annotations?|seg(mentation)?s?)([-_ ](train|val|test))?"
)


def plan_import(source: Path, mask_directory: Path | None = None) -> ImportPlan:
    """List the cases in a directory.

    Args:
        source: The directory of the images.
        mask_directory: The directory of the masks. By default they are recognised under `source` by their paths.
    """
    source = make_absolute(source)
    paths = list_image_files(source)
    if mask_directory:
        masks = list_image_files(make_absolute(mask_directory))
    else:
        masks = [path for path in paths if _is_mask_path(path.relative_to(source))]
    images = sorted({path for path in paths if not has_mask_format(path)} - set(masks))
    if not images or not masks:
        raise MammosegError(
            f"{source}: expected images, and masks of the same names in a directory called masks or labels, or ending "
            "in _mask; or name their directory with --masks"
        )
    return pair_images_with_masks(source, images, masks)


def pair_images_with_masks(source: Path, images: Sequence[Path], masks: Sequence[Path]) -> ImportPlan:
    """Pair files by name. An image or a mask without exactly one partner is excluded.

    Args:
        source: The directory that the cases' names are relative to.
        images: The image files.
        masks: The mask files.
    """
    mask_index = FileNameIndex(masks)
    mask_by_image: dict[Path, Path] = {}
    builders: dict[Path, CaseBuilder] = {}
    for image in images:
        try:
            mask = mask_index.find_match(image)
        except MammosegError as error:
            builders[image] = make_failing_builder(str(error))
            continue
        if mask:
            mask_by_image[image] = mask
            builders[image] = partial(_build_case, image, mask, infer_split(image.relative_to(source)))
        else:
            builders[image] = make_failing_builder("no mask has its name")
    image_counts = Counter(mask_by_image.values())
    for image, mask in mask_by_image.items():
        if image_counts[mask] > 1:
            builders[image] = make_failing_builder(f"{mask} could belong to another image")
    for mask in masks:
        if mask not in image_counts:
            builders[mask] = make_failing_builder("a mask with no image")
    return [
        ((path.relative_to(source) if path.is_relative_to(source) else path).as_posix(), builder)
        for path, builder in builders.items()
    ]


def infer_split(relative_path: Path) -> Split | None:
    """Return the split that a directory in `relative_path` is named after, if any."""
    for directory_name in relative_path.parent.parts:
        with suppress(ValueError):
            return parse_split(directory_name)
    return None


def _is_mask_path(relative_path: Path) -> bool:
    in_mask_directory = any(_MASK_DIRECTORY_NAME.fullmatch(name.lower()) for name in relative_path.parent.parts)
    return in_mask_directory or has_mask_affix(relative_path) or has_mask_format(relative_path)


def _build_case(image: Path, mask_path: Path, split: Split | None) -> BuiltCase:
    values = read_mask_values(mask_path)
    if not is_mask_like(values):
        raise MammosegError(f"{mask_path}: not a binary mask, since it has many grey levels")
    repairs: list[str] = []
    mask = resize_mask_to_image(binarize_mask(values), read_image_shape(image), mask_path, repairs)
    return BuiltCase(Case(image, split=split), mask, repairs)
