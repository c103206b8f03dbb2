"""Augmentation of training patches with real and simulated calcified arteries, and with their mimics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mammoseg.core.parallel import map_or_raise
from mammoseg.core.types import Mask
from mammoseg.simulation.curves import sample_log_uniform
from mammoseg.simulation.scene import add_simulated_structures
from mammoseg.simulation.segment_transfer import (
    CONTEXT_MM,
    detect_bright_particles,
    extract_central_segment,
    make_central_disk,
    transfer_segment,
)
from mammoseg.training.data.augmentation import Patch, sample_rotation, warp_layers
from mammoseg.training.data.cache import PIXELS, REGION, TARGET, CachedImage
from mammoseg.training.recipe_sections import SimulationConfig

_SEGMENT_LENGTH_RANGE_MM = (3.0, 13.0)
_MIMIC_DIAMETER_RANGE_MM = (4.0, 14.0)
_STRENGTH_RANGE = (0.7, 1.2)  # clipped to 1, so that many segments keep their full contrast
_ZOOM_RANGE = (0.8, 1.25)
_SECOND_ARTERY_PROBABILITY = 0.15
_SKIN_MARGIN_MM = 4.0  # the skin line is as bright as calcium
_CLUSTER_WINDOW_MM = 7.0
_MIN_PARTICLE_FRACTION = 0.012  # of the window's pixels
_CACHED_IMAGE_COUNT = 2048
_MAX_POINT_COUNT = 4000  # per image


class ArteryAugmenter:
    """Pastes real calcium from other training images into a patch, and adds simulated structures.

    Args:
        images: The training images. Those with a mask supply artery segments, and the others supply mimics.
        config: The probability of each augmentation.
        spacing_mm: The pixel spacing of the images and of the patches.
    """

    def __init__(self, images: Sequence[CachedImage], config: SimulationConfig, spacing_mm: float) -> None:
        self.config = config
        self.spacing_mm = spacing_mm
        self.artery_donors = _DonorPool([], [])
        self.mimic_donors = _DonorPool([], [])
        if config.moved_segments or config.negative_segments:
            calcified = [image for image in images if image.foreground_fraction]
            self.artery_donors = _DonorPool(calcified, [_find_artery_points(image) for image in calcified])
        if config.pasted_mimics:
            uncalcified = [image for image in images if not image.foreground_fraction]
            points = map_or_raise(lambda image: _find_mimic_points(image, spacing_mm), uncalcified, "", progress=False)
            self.mimic_donors = _DonorPool(uncalcified, points)

    def augment(self, patch: Patch, rng: Generator) -> Patch:
        """Return the patch with random structures added, and with the added arteries in its target.

        Args:
            patch: The patch, which is not modified.
            rng: The random number generator.
        """
        config = self.config
        if self.mimic_donors and rng.random() < config.pasted_mimics:
            patch = self._paste_mimic(patch, rng)
        if self.artery_donors and rng.random() < config.negative_segments:
            patch = self._paste_segment(patch, rng, is_negative=True)
        if self.artery_donors and rng.random() < config.moved_segments:
            patch = self._paste_segment(patch, rng, is_negative=False)

        artery_count = mimic_count = 0
        if rng.random() < config.arteries:
            artery_count = 2 if rng.random() < _SECOND_ARTERY_PROBABILITY else 1
        if rng.random() < config.mimics:
            mimic_count = int(rng.integers(1, 3))
        if not artery_count and not mimic_count:
            return patch
        pixels, mask = add_simulated_structures(
            patch.pixels, patch.region > 0.5, self.spacing_mm, rng, artery_count=artery_count, mimic_count=mimic_count
        )
        return replace(patch, pixels=pixels, target=np.maximum(patch.target, mask))

    def _paste_segment(self, patch: Patch, rng: Generator, *, is_negative: bool) -> Patch:
        """Paste a short artery segment.

        A negative paste has the segment's shape and contains background tissue, so that the artifacts of pasting do
        not predict the label.
        """
        length_mm = sample_log_uniform(rng, *_SEGMENT_LENGTH_RANGE_MM)
        image, center = self.artery_donors.sample_point(rng)
        donor = self._extract_donor(image, center, length_mm, patch, rng)
        segment = extract_central_segment(donor.target_mask, length_mm, self.spacing_mm)
        if is_negative:
            donor = self._extract_donor(image, image.sample_tissue_point(rng), length_mm, patch, rng)
            if donor.ignored.any():
                return patch
        return self._paste(patch, donor, donor.target_mask, segment, rng)

    def _paste_mimic(self, patch: Patch, rng: Generator) -> Patch:
        """Paste a group of non-arterial calcifications, with the same method as a segment but without a label."""
        diameter_mm = sample_log_uniform(rng, *_MIMIC_DIAMETER_RANGE_MM)
        donor = self._extract_donor(*self.mimic_donors.sample_point(rng), diameter_mm, patch, rng)
        particles = detect_bright_particles(donor.pixels, self.spacing_mm)
        calcium = cv2.morphologyEx(particles.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)) > 0
        selection = calcium & make_central_disk(calcium.shape, diameter_mm / self.spacing_mm)
        return replace(self._paste(patch, donor, calcium, selection, rng), target=patch.target)

    def _extract_donor(
        self, image: CachedImage, center: NDArray[np.float64], size_mm: float, patch: Patch, rng: Generator
    ) -> Patch:
        """Return a randomly rotated and zoomed square around `center` that fits into `patch`."""
        side = min(round((size_mm + 2 * CONTEXT_MM) / self.spacing_mm), *patch.pixels.shape)
        to_source = sample_rotation(180, True, rng) / sample_log_uniform(rng, *_ZOOM_RANGE)
        return warp_layers(image.load_layers(), center, (side, side), to_source)

    def _paste(self, patch: Patch, donor: Patch, donor_mask: Mask, selection: Mask, rng: Generator) -> Patch:
        """Paste at a random position, unless either side is not all tissue or the position is on an artery."""
        side = len(donor.pixels)
        top, left = rng.integers(np.array(patch.pixels.shape) - side + 1)
        box = slice(top, top + side), slice(left, left + side)
        if min(donor.region.min(), patch.region[box].min()) < 0.5 or patch.target[box][selection].any():
            return patch
        pixels, target = patch.pixels.copy(), patch.target.copy()
        strength = min(1.0, rng.uniform(*_STRENGTH_RANGE))
        pixels[box], pasted = transfer_segment(
            pixels[box], donor.pixels, donor_mask, selection, self.spacing_mm, strength
        )
        target[box] = np.maximum(target[box], pasted)
        return replace(patch, pixels=pixels, target=target)


class _DonorPool:
    """Images, each with the (x, y) points around which calcium may be copied."""

    def __init__(self, images: Sequence[CachedImage], points: Sequence[NDArray[np.float64]]) -> None:
        self.images = images
        self.points = points
        # The square root keeps a few heavily calcified images from supplying nearly every paste.
        self.cumulative_weights = np.cumsum(np.sqrt([len(image_points) for image_points in points]))

    def __bool__(self) -> bool:
        return bool(self.cumulative_weights.any())

    def sample_point(self, rng: Generator) -> tuple[CachedImage, NDArray[np.float64]]:
        draw = rng.random() * self.cumulative_weights[-1]
        index = int(np.searchsorted(self.cumulative_weights, draw, side="right"))
        return self.images[index], self.points[index][rng.integers(len(self.points[index]))]


@lru_cache(maxsize=_CACHED_IMAGE_COUNT)
def _find_artery_points(image: CachedImage) -> NDArray[np.float64]:
    return _list_points(image.load_layers()[TARGET].astype(np.float32) >= 0.5)


@lru_cache(maxsize=_CACHED_IMAGE_COUNT)
def _find_mimic_points(image: CachedImage, spacing_mm: float) -> NDArray[np.float64]:
    """Return the points at which bright particles are clustered, as they rarely are in normal tissue."""
    layers = image.load_layers()
    kernel = np.ones((2 * round(_SKIN_MARGIN_MM / spacing_mm) + 1,) * 2, np.uint8)
    interior = cv2.erode(layers[REGION].astype(np.uint8), kernel, borderValue=(0,)) > 0
    particles = detect_bright_particles(layers[PIXELS].astype(np.float32), spacing_mm) & interior
    window = (round(_CLUSTER_WINDOW_MM / spacing_mm),) * 2
    is_clustered = cv2.blur(particles.astype(np.float32), window) >= _MIN_PARTICLE_FRACTION
    return _list_points(particles & is_clustered)


def _list_points(mask: Mask) -> NDArray[np.float64]:
    """Return the (x, y) coordinates of the mask's pixels, evenly subsampled to at most `_MAX_POINT_COUNT`."""
    indices = np.flatnonzero(mask)
    rows, columns = np.divmod(indices[:: len(indices) // _MAX_POINT_COUNT + 1], mask.shape[1])
    return np.column_stack([columns, rows]).astype(np.float64)
