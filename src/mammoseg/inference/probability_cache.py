"""The on-disk cache of probability maps, so that new thresholds or a new release need no network run."""

import hashlib
import zipfile
import zlib
from pathlib import Path

import cv2
import numpy as np

from mammoseg.core.filesystem import write_atomically
from mammoseg.core.types import FloatArray
from mammoseg.images.preprocessing import PreprocessedImage
from mammoseg.inference.model import Model

CACHE_DIRECTORY = "maps"
_MIN_CACHED_PROBABILITY = 0.05  # a cached map is valid for every threshold from this value up
_NEIGHBORHOOD = np.ones((5, 5), np.uint8)  # resampling a foreground pixel reads its neighbors too


def remove_background(probability: FloatArray, threshold: float = _MIN_CACHED_PROBABILITY) -> FloatArray:
    """Return the map with 0 away from its foreground, which makes it sparse enough to store in a few kilobytes.

    Args:
        probability: The probability map.
        threshold: The threshold that will be applied to the result.
    """
    foreground = probability >= min(threshold, _MIN_CACHED_PROBABILITY)
    return probability * cv2.dilate(foreground.view(np.uint8), _NEIGHBORHOOD).view(bool)


def read_probability_map(path: Path) -> FloatArray | None:
    """Return the cached map at `path` on the preprocessed grid, or None if the file is missing or damaged."""
    try:
        with np.load(path) as stored:
            probability = np.zeros(stored["shape"], np.float32)
            probability.ravel()[stored["steps"].cumsum()] = stored["values"]
            return probability
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        return None


def _write_probability_map(path: Path, probability: FloatArray) -> None:
    """Store the nonzero values with their delta-encoded flat indices."""
    indices = np.flatnonzero(probability > 0)
    steps = np.diff(indices, prepend=0).astype(np.int32)
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, shape=probability.shape, steps=steps, values=probability.ravel()[indices])


class CachingModel:
    """A model that caches its probability maps in a results directory, keyed by the network and its exact input.

    Args:
        model: The model to run on a cache miss.
        results_directory: The directory that contains the cache.

    Attributes:
        cache_path: The file of the last map, relative to `results_directory`.
        was_cache_hit: Whether the last map came from the cache, and therefore has no background.
    """

    def __init__(self, model: Model, results_directory: Path) -> None:
        self.model = model
        self.card = model.card
        self.results_directory = results_directory
        self.cache_path = ""
        self.was_cache_hit = False

    def predict_probability_map(self, preprocessed: PreprocessedImage) -> FloatArray:
        """Return the cached map of `preprocessed`, or compute and cache it."""
        key = hashlib.sha256(f"{self.model.network_id} {preprocessed.pixels.shape}".encode())
        key.update(np.ascontiguousarray(preprocessed.pixels).data)
        key.update(np.packbits(preprocessed.region).data)
        self.cache_path = f"{CACHE_DIRECTORY}/{key.hexdigest()[:24]}.npz"
        path = self.results_directory / self.cache_path

        is_cache_usable = self.card.decision.threshold >= _MIN_CACHED_PROBABILITY
        probability = read_probability_map(path) if is_cache_usable else None
        self.was_cache_hit = probability is not None
        if probability is None:
            probability = self.model.predict_probability_map(preprocessed)
            _write_probability_map(path, remove_background(probability))
        return probability

    def predict_class_probabilities(self, preprocessed: PreprocessedImage) -> dict[str, FloatArray]:
        """Return the class probabilities of `preprocessed`. They are cheap to compute, and are not cached."""
        return self.model.predict_class_probabilities(preprocessed)
