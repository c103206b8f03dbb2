"""Logistic calibration of scores, and its assessment by a reliability curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mammoseg.metrics.overlap import Float64Array

_L2_PENALTY = 1.0  # on the coefficients of standardised features; it keeps them finite for separable data
_NEWTON_STEP_COUNT = 25
_BIN_COUNT = 5


def compute_sigmoid(log_odds: Float64Array) -> Float64Array:
    """Convert `log_odds` to probabilities, without overflow and without the start-up time of SciPy."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def fit_logistic_regression(
    features: Float64Array, outcomes: NDArray[np.bool_], weights: Float64Array
) -> tuple[float, Float64Array]:
    """Fit a weighted logistic regression with an L2 penalty.

    Args:
        features: An array of shape (samples, features).
        outcomes: Each sample's label.
        weights: Each sample's weight.

    Returns:
        The intercept and the coefficients, on the scale of `features`.
    """
    feature_mean = features.mean(axis=0)
    feature_std = np.maximum(features.std(axis=0), 1e-6)
    design = np.column_stack([np.ones(len(features)), (features - feature_mean) / feature_std])
    weights = weights / weights.mean()
    penalty = np.diag([0.0] + [_L2_PENALTY] * features.shape[1])
    parameters = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEP_COUNT):
        probability = compute_sigmoid(design @ parameters)
        gradient = design.T @ (weights * (probability - outcomes)) + penalty @ parameters
        hessian = (design.T * (weights * probability * (1 - probability))) @ design + penalty
        parameters -= np.linalg.solve(hessian, gradient)
    coefficients = parameters[1:] / feature_std
    return float(parameters[0] - coefficients @ feature_mean), coefficients


@dataclass(frozen=True)
class ReliabilityCurve:
    """Predicted against observed frequency, in five equal probability bins. Empty bins are omitted."""

    count: NDArray[np.int64]
    mean_probability: Float64Array
    positive_fraction: Float64Array

    @classmethod
    def from_predictions(cls, probabilities: Float64Array, outcomes: NDArray[np.bool_]) -> Self:
        """Bin predictions.

        Args:
            probabilities: Each sample's predicted probability.
            outcomes: Each sample's label.
        """
        bin_indices = np.minimum((probabilities * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
        count = np.bincount(bin_indices)
        is_used = count > 0
        return cls(
            count=count[is_used],
            mean_probability=np.bincount(bin_indices, probabilities)[is_used] / count[is_used],
            positive_fraction=np.bincount(bin_indices, outcomes)[is_used] / count[is_used],
        )

    @property
    def expected_calibration_error(self) -> float:
        """The absolute difference between predicted and observed frequency, averaged over samples."""
        if not len(self.count):
            return np.nan
        return float(np.average(np.abs(self.mean_probability - self.positive_fraction), weights=self.count))
