"""Spatial augmentation: extracting rotated, zoomed and flipped patches."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from mammoseg.core.types import FloatArray, Mask
from mammoseg.simulation.curves import sample_log_uniform
from mammoseg.training.data.cache import IGNORED, PIXELS, REGION, TARGET
from mammoseg.training.recipe_sections import AugmentationConfig

_MAX_ANCHOR_OFFSET = 0.33  # from the patch's center, as a fraction of its side


@dataclass(frozen=True)
class Patch:
    """Aligned maps of one shape. All but `pixels` hold the covered fraction of each pixel.

    Attributes:
        pixels: The preprocessed intensities.
        target: The finding.
        region: The breast tissue.
        ignored: Where the loss is not computed.
    """

    pixels: FloatArray
    target: FloatArray
    region: FloatArray
    ignored: FloatArray

    @property
    def target_mask(self) -> Mask:
        """The pixels that are mostly foreground."""
        return self.target >= 0.5


def sample_rotation(max_degrees: float, flips: bool, rng: Generator) -> NDArray[np.float64]:
    """Return a 2×2 matrix that rotates by up to `max_degrees` in either direction and, with `flips`, may mirror."""
    angle = math.radians(rng.uniform(-max_degrees, max_degrees))
    signs = rng.choice([-1, 1], 2) if flips else np.ones(2)
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * signs


def extract_patch(
    layers: NDArray[np.float16],
    anchor: NDArray[np.float64] | None,
    shape: tuple[int, int],
    config: AugmentationConfig,
    rng: Generator,
) -> Patch:
    """Extract a randomly rotated, zoomed and flipped patch.

    Args:
        layers: A cached image's layers.
        anchor: An (x, y) point that the patch must contain, or None to center the patch on the image.
        shape: The patch's rows and columns.
        config: The ranges of the transform.
        rng: The sample's random generator.
    """
    rotation = sample_rotation(config.rotation, config.flips, rng)
    zoom = sample_log_uniform(rng, *config.scale)
    height, width = layers.shape[1:]
    last_pixel = np.array([width, height]) - 1
    center = last_pixel / 2
    if anchor is not None:
        max_offset = _MAX_ANCHOR_OFFSET * min(shape) / zoom
        inset = np.minimum(max_offset, center)  # so that most of the patch lies inside the image
        center = np.clip(anchor + rng.uniform(-max_offset, max_offset, 2), inset, last_pixel - inset)
    return warp_layers(layers, center, shape, rotation / zoom)


def warp_layers(
    layers: NDArray[np.float16], center: NDArray[np.float64], shape: tuple[int, ...], to_source: NDArray[np.float64]
) -> Patch:
    """Resample a cached image around a point.

    Args:
        layers: A cached image's layers.
        center: The (x, y) point in `layers` that becomes the patch's center.
        shape: The patch's rows and columns.
        to_source: The 2×2 matrix from an (x, y) step in the patch to one in `layers`.
    """
    height, width = shape
    origin = center - to_source @ ((np.array([width, height]) - 1) / 2)
    corners = origin + np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ to_source.T
    left, top = np.maximum(np.floor(corners.min(axis=0)).astype(int) - 2, 0)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 3
    matrix = np.column_stack([to_source, origin - (left, top)])
    # PyTorch converts from float16 several times faster than NumPy.
    crop = torch.from_numpy(np.array(layers[:, top:bottom, left:right])).float().numpy()

    def warp_layer(index: int, interpolation: int) -> FloatArray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(crop[index], matrix, (width, height), flags=flags), np.float32)

    has_ignore_mask = len(layers) > IGNORED
    return Patch(
        pixels=warp_layer(PIXELS, cv2.INTER_CUBIC),
        target=warp_layer(TARGET, cv2.INTER_LINEAR),
        region=warp_layer(REGION, cv2.INTER_LINEAR),
        ignored=warp_layer(IGNORED, cv2.INTER_LINEAR) if has_ignore_mask else np.zeros(shape, np.float32),
    )
