"""Intensity augmentation, within the range of what scanners and vendors' post-processing do."""

import cv2
import numpy as np
from numpy.random import Generator

from mammoseg.core.array_ops import resize_image, scale_shape
from mammoseg.core.types import FloatArray
from mammoseg.simulation.curves import sample_log_uniform
from mammoseg.training.recipe_sections import AugmentationConfig

_MAX_DIRECT_SIGMA = 6  # pixels; a wider blur runs on a coarser grid
_COARSE_SIGMA = 3
_JPEG_QUALITIES = (55, 95)
_SKIN_DEPTH_PX = 12


def augment_intensity(pixels: FloatArray, region: FloatArray, config: AugmentationConfig, rng: Generator) -> FloatArray:
    """Return the same tissue as another system might display it.

    Args:
        pixels: Preprocessed intensities, from 0 to about 1.
        region: The covered fraction of each pixel by tissue. The background stays 0.
        config: The probabilities and ranges of the transforms.
        rng: The sample's random generator.
    """
    pixels = np.maximum(pixels, 0) ** sample_log_uniform(rng, *config.gamma)
    if config.enhance and rng.random() < config.enhance:
        pixels = _enhance_local_contrast(pixels, region, rng)
    elif rng.random() < config.equalize:
        pixels = _equalize_brightness(pixels, region, rng)
    if rng.random() < config.blur:
        pixels = blur_image(pixels, rng.uniform(0.4, 1.0))
    if config.resample and rng.random() < config.resample:
        coarse_shape = scale_shape(pixels.shape, 1 / rng.uniform(1.1, 1.7))
        pixels = resize_image(resize_image(pixels, coarse_shape), pixels.shape)
    if config.noise and rng.random() < 0.5:
        noise = blur_image(rng.standard_normal(pixels.shape, np.float32), rng.uniform(0.3, 0.8))
        pixels = pixels + noise * (rng.uniform(0, config.noise) / float(noise.std()))
    if rng.random() < config.sharpen:
        detail = pixels - blur_image(pixels, sample_log_uniform(rng, 0.8, 5))
        pixels = pixels + detail * rng.uniform(0.3, 1.5)
    if config.jpeg and rng.random() < config.jpeg:
        pixels = _compress_as_jpeg(pixels, rng)
    return _apply_gain(pixels, config, rng) * region


def blur_image(pixels: FloatArray, sigma: float) -> FloatArray:
    """Apply a Gaussian blur whose standard deviation is `sigma` pixels."""
    if sigma < _MAX_DIRECT_SIGMA:
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.float32)
    coarse = resize_image(pixels, scale_shape(pixels.shape, _COARSE_SIGMA / sigma))
    return resize_image(cv2.GaussianBlur(coarse, (0, 0), _COARSE_SIGMA), pixels.shape)


def compute_local_mean(pixels: FloatArray, weights: FloatArray, sigma: float) -> FloatArray:
    """Return the Gaussian-weighted mean around each pixel, which also fills in where `weights` is 0."""
    return blur_image(pixels * weights, sigma) / np.maximum(blur_image(weights, sigma), 1e-3)


def _apply_gain(pixels: FloatArray, config: AugmentationConfig, rng: Generator) -> FloatArray:
    """Scale the contrast about a random gray level. Dark tissue is compressed instead of clipped."""
    gain = sample_log_uniform(rng, *config.gain)
    pivot = rng.uniform(0, 0.7)
    return np.maximum((pixels - pivot) * gain + pivot, np.maximum(0.3 * pixels, 0))


def _equalize_brightness(pixels: FloatArray, region: FloatArray, rng: Generator) -> FloatArray:
    background = compute_local_mean(pixels, region, sample_log_uniform(rng, 15, 70))
    flattened = background + rng.uniform(0.2, 0.7) * (rng.uniform(0.3, 0.6) - background)
    return flattened + (pixels - background) * rng.uniform(1.0, 2.0)


def _compress_as_jpeg(pixels: FloatArray, rng: Generator) -> FloatArray:
    levels_per_unit = rng.uniform(160, 255) / max(1.0, float(pixels.max()))
    gray = np.clip(np.rint(pixels * levels_per_unit), 0, 255).astype(np.uint8)
    quality = int(rng.integers(*_JPEG_QUALITIES, endpoint=True))
    _, encoded = cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.float32) / np.float32(levels_per_unit)


def _enhance_local_contrast(pixels: FloatArray, region: FloatArray, rng: Generator) -> FloatArray:
    """Imitate the strongest digital post-processing: dark fat, bright and sharp strands, and a skin line."""
    skin_distance = cv2.distanceTransform((region > 0.5).view(np.uint8), cv2.DIST_L2, 3)
    skin_distance = np.minimum(skin_distance, _SKIN_DEPTH_PX + 1)
    interior = skin_distance > _SKIN_DEPTH_PX
    if not interior.any():
        return pixels
    background = compute_local_mean(pixels, region, sample_log_uniform(rng, 20, 60))
    smoothed = compute_local_mean(pixels, region, rng.uniform(2, 5))
    detail = smoothed - background + (pixels - smoothed) * rng.uniform(1, 2.5)
    detail *= np.clip(rng.uniform(0.1, 0.2) / (detail[interior].std() + 1e-4), 1, 4)
    linear = rng.uniform(0.3, 0.5) + rng.uniform(0.2, 0.7) * (background - background[interior].mean()) + detail
    skin_brightness, skin_center, skin_width = rng.uniform(0, 0.6), rng.uniform(3, 6), rng.uniform(1, 2.5)
    skin_line = skin_brightness * np.exp(-np.square((skin_distance - skin_center) / skin_width))
    return (0.6 + 0.52 * np.tanh((linear - 0.6) / 0.45) + skin_line).astype(np.float32)
