"""Copy-paste augmentation: erasing masses, pasting masses, and pasting background tissue.

Most data sets hold exactly one mass in every image, which teaches a network to detect one in every breast. An erased
mass gives it the same breast without one. A negative paste puts background tissue on background tissue, so that a seam
is no evidence of a mass. An operation that finds no suitable position leaves the patch unchanged.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.array_ops import make_disk_kernel
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.simulation.curves import sample_log_uniform
from mammoseg.training.data.augmentation import Patch, sample_rotation, warp_layers
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.data.intensity_augmentation import blur_image, compute_local_mean

_MAX_ATTEMPTS = 10
_MAX_PASTED_DIAMETER = 0.6  # as a fraction of the patch's side
_VISIBLE_OPACITY = 0.1


def erase_masses(patch: Patch, image: CachedImage, rng: Generator) -> Patch:
    """Cover each mass in `patch` with background tissue from `image`, the breast that the patch is from."""
    component_count, labels = cv2.connectedComponents(patch.target_mask.view(np.uint8))
    for label in range(1, component_count):
        patch = _cover_with_background(patch, labels == label, image, 1.0, rng)
    return patch


def paste_negative(patch: Patch, donor: CachedImage, zoom: float, rng: Generator) -> Patch:
    """Cover a disk of background tissue in `patch` with background tissue from `donor`, scaled by `zoom`."""
    radius = max(1, round(sample_log_uniform(rng, 0.03, 0.2) * len(patch.pixels)))
    disk = np.pad(make_disk_kernel(radius), 2 * radius // 3 + 6)  # with room for the blended margin
    box = _find_free_box(patch, disk > 0, rng)
    if box is None:
        return patch
    mask = np.zeros(patch.pixels.shape, bool)
    mask[box] = disk
    return _cover_with_background(patch, mask, donor, zoom, rng)


def paste_mass(patch: Patch, donor: CachedImage, zoom: float, rng: Generator) -> Patch:
    """Paste one of `donor`'s masses, rotated and scaled by at most `zoom`, on background tissue in `patch`."""
    x, y, diameter = donor.lesions[rng.integers(len(donor.lesions))]
    patch_side = min(patch.pixels.shape)
    zoom = min(zoom, _MAX_PASTED_DIAMETER * patch_side / diameter)
    side = min(patch_side, round(2 * diameter * zoom) + 16)
    source = warp_layers(donor.load_layers(), np.array([x, y]), (side, side), sample_rotation(180, True, rng) / zoom)
    mask = source.target_mask
    if not mask.any():
        return patch
    # A mass at the skin or the chest wall would bring that edge with it.
    if (_compute_opacity(mask)[source.region < 0.5] > _VISIBLE_OPACITY).any():
        return patch
    box = _find_free_box(patch, mask, rng)
    return patch if box is None else _blend_patches(patch, box, source, mask)


def _cover_with_background(patch: Patch, mask: Mask, donor: CachedImage, zoom: float, rng: Generator) -> Patch:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    margin = max(width, height) // 2 + 8
    box = slice(max(0, top - margin), top + height + margin), slice(max(0, left - margin), left + width + margin)
    covered = (_compute_opacity(mask[box]) > _VISIBLE_OPACITY) & (patch.region[box] > 0.5)
    layers = donor.load_layers()
    for _ in range(_MAX_ATTEMPTS):
        center = donor.sample_tissue_point(rng)
        source = warp_layers(layers, center, covered.shape, sample_rotation(180, True, rng) / zoom)
        is_inside_breast = (source.region[covered] > 0.5).all()
        if is_inside_breast and not source.target_mask.any() and not source.ignored.any():
            return _blend_patches(patch, box, source, mask[box])
    return patch


def _find_free_box(patch: Patch, mask: Mask, rng: Generator) -> Box | None:
    """Find a box of `mask`'s shape, in which `mask` and its margin cover background tissue only."""
    covered = _compute_opacity(mask) > _VISIBLE_OPACITY
    position_counts = np.array(patch.pixels.shape) - mask.shape + 1
    if position_counts.min() < 1:
        return None
    for _ in range(_MAX_ATTEMPTS):
        top, left = rng.integers(position_counts)
        box = slice(top, top + mask.shape[0]), slice(left, left + mask.shape[1])
        is_inside_breast = (patch.region[box][covered] > 0.5).all()
        if is_inside_breast and not (patch.target[box] + patch.ignored[box])[covered].any():
            return box
    return None


def _compute_equivalent_radius(mask: Mask) -> float:
    return math.sqrt(np.count_nonzero(mask) / math.pi)


def _compute_opacity(mask: Mask) -> FloatArray:
    """1 on the mask and on a margin that contains a mass's halo, falling to 0 beyond."""
    margin = 0.25 * _compute_equivalent_radius(mask) + 2
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    return np.clip(2.5 - distance / margin, 0, 1).astype(np.float32)


def _blend_patches(patch: Patch, box: Box, source: Patch, mask: Mask) -> Patch:
    """Blend `source` into `patch[box]` over `mask`, matching the brightness and contrast of the surrounding tissue."""
    opacity, original = _compute_opacity(mask), patch.pixels[box]
    surround = ((opacity < 0.99) * patch.region[box] * source.region).astype(np.float32)
    if not surround.any():
        return patch
    gain = np.clip(_measure_contrast(original, surround) / _measure_contrast(source.pixels, surround), 0.6, 2.5)
    pasted = gain * source.pixels
    pasted += compute_local_mean(original - pasted, surround, 0.6 * _compute_equivalent_radius(mask) + 3)
    pixels, target = patch.pixels.copy(), patch.target.copy()
    pixels[box] += opacity * (pasted - original) * patch.region[box]
    target[box] = np.where(opacity >= 1, source.target, target[box])
    return replace(patch, pixels=pixels, target=target)


def _measure_contrast(pixels: FloatArray, weights: FloatArray) -> float:
    return float(np.average(np.abs(pixels - blur_image(pixels, 3)), weights=weights)) + 1e-4
