"""The cache of preprocessed training images, stored on disk and memory-mapped."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mammoseg import __version__
from mammoseg.core.array_ops import dilate_mask
from mammoseg.core.filesystem import compute_digest, write_atomically, write_file
from mammoseg.core.parallel import map_or_raise
from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.read import read_mask
from mammoseg.images.io.source import add_path_to_errors, compute_content_digest
from mammoseg.images.preprocessing import preprocess_mammogram
from mammoseg.tasks.registry import get_task
from mammoseg.training.recipe import Recipe

PIXELS, TARGET, REGION, IGNORED = range(4)
"""Indices of a cached image's layers. Only an image with an ignore mask has the last."""

_IGNORE_MARGIN_PX = 4  # on the network's grid; ignore masks are drawn roughly
_OUTSIDE_TISSUE_ACCEPTANCE = 0.01  # ends the rejection sampling even if the region is empty


@dataclass(frozen=True)
class CachedImage:
    """A preprocessed image with its labels.

    Attributes:
        path: The NumPy file with its layers.
        source_pixel_count: Source pixels per preprocessed pixel.
        foreground_fraction: The fraction of the source image that its mask covers.
        density: The density passed to the loss, from 1 to 4, or 0 if it is unknown.
        repeats: Its sampling frequency relative to other images.
        class_index: The index of its label, for a task that classifies images.
        fingerprint: A digest of its files and the preprocessing, by which a run recognises its data.
    """

    path: Path
    source_pixel_count: float
    foreground_fraction: float
    density: float = 0
    repeats: int = 1
    class_index: int = 0
    fingerprint: str = ""

    def load_layers(self) -> NDArray[np.float16]:
        """Return an array (layers, H, W), indexed by `PIXELS`, `TARGET`, `REGION` and `IGNORED`."""
        return np.load(self.path, mmap_mode="r")

    @cached_property
    def foreground_indices(self) -> NDArray[np.intp]:
        """The flat indices of the pixels that the mask covers at least in part."""
        return np.flatnonzero(self.load_layers()[TARGET].view(np.uint16) != 0)  # float16 comparisons are slow

    @cached_property
    def lesions(self) -> list[tuple[float, float, int]]:
        """For each connected component of the mask: the x and y of its box's center, and the box's longer side."""
        if not self.foreground_fraction:
            return []
        mask = self.load_layers()[TARGET] >= 0.5
        _, _, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        boxes = statistics[1:, :4].tolist()
        return [(x + (width - 1) / 2, y + (height - 1) / 2, max(width, height)) for x, y, width, height in boxes]

    def sample_tissue_point(self, rng: Generator) -> NDArray[np.float64]:
        """Return a random (x, y) point, nearly always inside the breast."""
        region = self.load_layers()[REGION]
        while True:
            point = rng.integers(region.shape)
            if region[tuple(point)] or rng.random() < _OUTSIDE_TISSUE_ACCEPTANCE:
                return point[::-1].astype(np.float64)


def cache_images(cases: Sequence[Case], recipe: Recipe, directory: Path, *, progress: bool) -> list[CachedImage]:
    """Preprocess the images that are not cached yet, and return all of them in order.

    Args:
        cases: The manifest's rows.
        recipe: Supplies the task, the preprocessing and the oversampling rules.
        directory: The cache directory.
        progress: Show a progress bar.
    """
    cache = partial(cache_image, recipe=recipe, directory=directory)
    return map_or_raise(cache, cases, "Preprocessing", progress=progress)


def cache_image(case: Case, recipe: Recipe, directory: Path) -> CachedImage:
    """Do what `cache_images` does, for one case."""
    mask_path, ignore_paths = case.mask, [case.ignore_mask] if case.ignore_mask else []
    if mask_path and recipe.data.ignore and case.matches(recipe.data.ignore):
        ignore_paths.append(mask_path)
        mask_path = None

    # Stored runs hold a digest of the fingerprints, so their input must not change.
    file_digests = [compute_content_digest(path) for path in (case.image, case.mask, case.ignore_mask) if path]
    fingerprint = compute_digest(*file_digests, case.pixel_spacing_mm, recipe.preprocessing.model_dump_json())
    key = compute_digest(fingerprint, case.laterality, case.view, case.kind, len(ignore_paths))
    path = directory / f"{recipe.task}-{__version__}" / f"{key}.npy"
    if not path.exists():
        _write_layers(case, mask_path, ignore_paths, recipe, path)

    source_pixel_count, foreground_fraction = json.loads(path.with_suffix(".json").read_bytes())
    return CachedImage(
        path,
        source_pixel_count,
        foreground_fraction,
        density=case.density or 0,
        repeats=next((rule.times for rule in recipe.sampling.repeat if case.matches(rule.where)), 1),
        class_index=_get_class_index(case, recipe.task),
        fingerprint=fingerprint,
    )


def _get_class_index(case: Case, task_name: str) -> int:
    task = get_task(task_name)
    if task.has_mask or task.grade_scale is None:
        return 0
    return task.grade_scale.parse(case.get_value(task.label_column)) or 0


def _write_layers(case: Case, mask_path: Path | None, ignore_paths: Sequence[Path], recipe: Recipe, path: Path) -> None:
    mammogram, breast = case.load_image()
    with add_path_to_errors(case.image):
        preprocessed = preprocess_mammogram(mammogram, breast, recipe.preprocessing)
    transform, shape = preprocessed.placement, mammogram.pixels.shape

    mask: Mask = read_mask(mask_path, shape, recipe.task) if mask_path else np.zeros(shape, bool)
    target = transform.apply(mask)
    layers = [preprocessed.pixels, target, preprocessed.region]
    if ignore_paths:
        ignore_mask = np.any([read_mask(each, shape, recipe.task) for each in ignore_paths], axis=0)
        ignored = dilate_mask((transform.apply(ignore_mask) > 0).astype(np.uint8), _IGNORE_MARGIN_PX)
        layers.append(ignored * (target < 0.5))

    source_pixel_count = np.prod(transform.box_shape) / preprocessed.pixels.size
    write_file(path.with_suffix(".json"), json.dumps([source_pixel_count, mask.mean()]))
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, np.array(layers, np.float16))
