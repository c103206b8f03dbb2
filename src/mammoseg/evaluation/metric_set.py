"""A set of metrics over images, defined so that it can be recomputed quickly on a bootstrap resample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mammoseg.core.types import Mask
from mammoseg.metrics.bootstrap import Indices, Metrics, Statistic, compute_bootstrap_estimates
from mammoseg.metrics.overlap import Float64Array, compute_nanmean, divide_or_nan
from mammoseg.metrics.proportion import estimate_proportion


@dataclass(frozen=True)
class _Trials:
    """The trials of one proportion: each one's image, outcome and weight."""

    image_indices: Indices
    outcomes: Mask
    weights: Float64Array


class MetricSet:
    """Named metrics of a sequence of images.

    Args:
        patients: Each image's patient.
    """

    def __init__(self, patients: Sequence[str]) -> None:
        self._patients = patients
        self._statistics: list[Statistic] = []
        self._trials: dict[str, _Trials] = {}

    def add_statistic(self, statistic: Statistic) -> None:
        """Add the metrics that `statistic` computes from image indices."""
        self._statistics.append(statistic)

    def add_metric(self, name: str, compute: Callable[[Indices], float]) -> None:
        """Add the metric `name`, which `compute` computes from image indices."""
        self.add_statistic(lambda indices: {name: compute(indices)})

    def add_mean(self, name: str, values: Iterable[float | None]) -> None:
        """Add the metric `name`: the mean of `values`, which has one per image. None is omitted."""
        array = np.array(list(values), np.float64)
        self.add_metric(name, lambda indices: compute_nanmean(array[indices]))

    def add_proportion(
        self, name: str, outcomes_by_image: Sequence[Sequence[bool]], weights: ArrayLike | None = None
    ) -> None:
        """Add a proportion.

        Args:
            name: The metric's name.
            outcomes_by_image: For each image, the outcome of each of its trials. An image may have none.
            weights: For each image, the weight of its trials. By default it is 1.
        """
        image_count = len(outcomes_by_image)
        image_indices = np.repeat(np.arange(image_count), [len(outcomes) for outcomes in outcomes_by_image])
        outcomes = np.array([outcome for outcomes in outcomes_by_image for outcome in outcomes], bool)
        trial_weights = np.ones(len(outcomes)) if weights is None else np.asarray(weights, np.float64)[image_indices]
        self._trials[name] = _Trials(image_indices, outcomes, trial_weights)
        numerators = np.bincount(image_indices, trial_weights * outcomes, image_count)
        denominators = np.bincount(image_indices, trial_weights, image_count)
        self.add_metric(
            name, lambda indices: float(divide_or_nan(numerators[indices].sum(), denominators[indices].sum()))
        )

    def compute(self, indices: Indices) -> dict[str, float]:
        """Compute every metric on the images at `indices`, which may repeat."""
        return {name: value for statistic in self._statistics for name, value in statistic(indices).items()}

    def estimate(self) -> Metrics:
        """Estimate every metric. A proportion gets Korn and Graubard's interval, and any other a bootstrap interval."""
        estimates = compute_bootstrap_estimates(self.compute, self._patients)
        for name, trials in self._trials.items():
            patients = np.array(self._patients)[trials.image_indices]
            estimates[name] = estimate_proportion(trials.outcomes, patients=patients, weights=trials.weights)
        return estimates
