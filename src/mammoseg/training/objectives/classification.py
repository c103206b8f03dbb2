"""The objective of a model that predicts an ordered category for the whole image."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mammoseg.metrics.agreement import compute_weighted_kappa
from mammoseg.networks import Network
from mammoseg.tasks.registry import get_task
from mammoseg.training.data.dataset import Sample
from mammoseg.training.objectives.base import ALL_IMAGES, Objective
from mammoseg.training.objectives.validation_samples import load_validation_sample

_VALIDATION_BATCH_SIZE = 32


class ClassificationObjective(Objective):
    """Cross-entropy on class logits. An image's score is its expected class index under the softmax."""

    metric_labels = {"kappa": "quadratic weighted kappa", "accuracy": "accuracy"}

    def compute_loss(self, network: Network, batch: Sample) -> Tensor:
        weight = self.recipe.training.consistency
        if not weight:
            return self.loss(network(batch.pixels).float(), batch.class_index)
        first, second = network(batch.pixels.transpose(0, 1).flatten(0, 1)[:, None]).float().chunk(2)
        supervised = (self.loss(first, batch.class_index) + self.loss(second, batch.class_index)) / 2
        return supervised + weight * (_compute_expected_index(first) - _compute_expected_index(second)).square().mean()

    def score_validation_images(self, network: Network, dtype: torch.dtype, shard: slice) -> list[list[float]]:
        """Return each image's true class index and its score."""
        images, device = self.validation_images[shard], next(network.parameters()).device
        scores: list[float] = []
        for start in range(0, len(images), _VALIDATION_BATCH_SIZE):
            batch = images[start : start + _VALIDATION_BATCH_SIZE]
            pixels = np.stack([load_validation_sample(image, self.recipe).pixels for image in batch])
            with torch.no_grad(), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                logits = network(torch.from_numpy(pixels)[:, None].to(device))
            scores += _compute_expected_index(logits.float()).tolist()
        return [[image.class_index, score] for image, score in zip(images, scores, strict=True)]

    def summarize_scores(self, rows: NDArray[np.float64]) -> dict[str, float]:
        true_indices, predicted_indices = rows[:, 0], np.rint(rows[:, 1])
        return {
            "kappa": float(np.nan_to_num(compute_weighted_kappa(true_indices, predicted_indices))),
            "accuracy": float(np.mean(true_indices == predicted_indices)),
        }

    def calibrate(self, network: Network) -> dict[str, Any]:
        """Fit thresholds under which each category is predicted as often as it is labelled.

        This has less variance than maximising kappa. If validation lacks a category, the defaults stay.
        """
        scale = get_task(self.recipe.task).grade_scale
        if scale is None:
            return {}
        true_indices, scores = np.array(self.score_validation_images(network, torch.float32, ALL_IMAGES)).T
        class_counts = np.bincount(true_indices.astype(int), minlength=len(scale.labels))
        cumulative_fractions = class_counts.cumsum()[:-1] / len(scores)
        thresholds = np.round(np.quantile(scores, cumulative_fractions) + scale.first_number, 3)
        if not class_counts.all() or not (np.diff(thresholds) > 0).all():
            return {}
        return {"bands": tuple(thresholds.tolist())}


def _compute_expected_index(logits: Tensor) -> Tensor:
    indices = torch.arange(logits.shape[1], device=logits.device)
    return (logits.softmax(dim=1) * indices).sum(dim=1)
