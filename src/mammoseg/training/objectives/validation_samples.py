"""Whole preprocessed images with their masks, as validation scores them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.types import FloatArray, Mask
from mammoseg.metrics.overlap import compute_overlap_metrics
from mammoseg.training.data.cache import IGNORED, PIXELS, REGION, TARGET, CachedImage
from mammoseg.training.recipe import Recipe


@dataclass(frozen=True)
class ValidationSample:
    """An image on the network's grid.

    Attributes:
        pixels: Standardised intensities.
        target: The true mask.
        region: The tissue that is searched.
        source_pixel_count: Source pixels per pixel of this grid.
        ignored: The pixels that are not scored.
        repeats: The image's weight, which is its oversampling factor.
    """

    pixels: FloatArray
    target: Mask
    region: Mask
    source_pixel_count: float
    ignored: Mask
    repeats: int = 1

    def count_confusion(self, predicted: Mask) -> list[float]:
        """Return the TP, FP, FN and TN of the mask `predicted`, in source pixels."""
        predicted = predicted & ~self.ignored
        true_positives = np.count_nonzero(predicted & self.target)
        false_positives = np.count_nonzero(predicted) - true_positives
        false_negatives = np.count_nonzero(self.target) - true_positives
        true_negatives = self.target.size - true_positives - false_positives - false_negatives
        counts = true_positives, false_positives, false_negatives, true_negatives
        return [float(count * self.source_pixel_count) for count in counts]


def load_validation_sample(image: CachedImage, recipe: Recipe) -> ValidationSample:
    """Load a cached image without augmentation, standardised as `recipe` specifies."""
    layers = image.load_layers().astype(np.float32)
    return ValidationSample(
        pixels=recipe.preprocessing.standardize(layers[PIXELS]),
        target=layers[TARGET] >= 0.5,
        region=layers[REGION] > 0,
        source_pixel_count=image.source_pixel_count,
        ignored=layers[IGNORED] > 0 if len(layers) > IGNORED else np.zeros(layers.shape[1:], bool),
        repeats=image.repeats,
    )


def compute_selection_metrics(confusion_counts: NDArray[np.float64]) -> dict[str, float]:
    """Return the metrics that `training.keep` can select by, from each image's TP, FP, FN and TN."""
    metrics = {name: float(np.nan_to_num(value)) for name, value in compute_overlap_metrics(confusion_counts).items()}
    return {
        "dice_pooled": metrics["dice_pooled"],
        "dice_mean": metrics["dice_mean"],
        "dice+jaccard": metrics["dice_mean"] + metrics["jaccard_mean"],
    }
