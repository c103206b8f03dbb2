"""Agreement between two measurements, or two ordinal ratings, of the same subjects."""

import math
from typing import Literal

import numpy as np

from mammoseg.metrics.overlap import Float64Array, divide_or_nan

Weighting = Literal["linear", "quadratic"]


def compute_squared_correlation(measured: Float64Array, true: Float64Array) -> float:
    """Compute the RAU-Net paper's R² of `measured` and `true`, which a constant bias or gain does not lower."""
    if len(true) < 2 or not np.ptp(measured) or not np.ptp(true):
        return math.nan
    return float(np.corrcoef(measured, true)[0, 1] ** 2)


def compute_determination(measured: Float64Array, true: Float64Array) -> float:
    """Compute the coefficient of determination of `measured` as a prediction of `true`."""
    if len(true) < 2 or not np.ptp(true):
        return math.nan
    return float(1 - np.mean((measured - true) ** 2) / np.var(true))


def compute_limits_of_agreement(measured: Float64Array, true: Float64Array) -> tuple[float, float, float]:
    """Compute Bland and Altman's lower limit, bias and upper limit of `measured - true`."""
    differences = measured - true
    half_width = 1.96 * float(np.std(differences, ddof=1)) if len(differences) > 1 else math.nan
    bias = float(differences.mean())
    return bias - half_width, bias, bias + half_width


def compute_icc(first: Float64Array, second: Float64Array) -> float:
    """Compute the intraclass correlation for absolute agreement of single measurements: ICC(A,1), or ICC(2,1).

    Args:
        first: One measurement of each subject.
        second: The other measurement of each subject.
    """
    subject_count = len(first)
    if subject_count < 2:
        return math.nan
    differences = first - second
    subject_mean_square = np.var(first + second, ddof=1) / 2
    rater_mean_square = subject_count * differences.mean() ** 2 / 2
    error_mean_square = np.var(differences, ddof=1) / 2
    denominator = subject_mean_square + error_mean_square + 2 * (rater_mean_square - error_mean_square) / subject_count
    return float((subject_mean_square - error_mean_square) / denominator) if denominator > 0 else math.nan


def compute_weighted_kappa(
    first: Float64Array,
    second: Float64Array,
    weights: Float64Array | None = None,
    *,
    weighting: Weighting = "quadratic",
) -> float:
    """Compute Cohen's weighted kappa. With two categories, it is the unweighted kappa.

    Args:
        first: One rater's category indices, from 0. A pair with a NaN is omitted.
        second: The other rater's category indices.
        weights: Each pair's sampling weight. By default they are equal.
        weighting: How the cost of a disagreement grows with the distance between its categories.
    """
    weights = np.ones(len(first)) if weights is None else weights
    return float(compute_kappa_batch(first, second, weights, weighting=weighting))


def compute_kappa_batch(
    first: Float64Array, second: Float64Array, weights: Float64Array, *, weighting: Weighting = "quadratic"
) -> Float64Array:
    """Vectorised `compute_weighted_kappa`: `weights` has the shape (..., pairs), and the result the shape (...)."""
    is_known = ~np.isnan(first + second)
    first, second, weights = first[is_known], second[is_known], weights[..., is_known]
    exponent = 2 if weighting == "quadratic" else 1
    categories = np.unique([first, second])
    first_marginals = weights @ (first[:, None] == categories)
    second_marginals = weights @ (second[:, None] == categories)
    costs = np.abs(categories[:, None] - categories) ** exponent
    expected_cost = ((first_marginals @ costs) * second_marginals).sum(axis=-1)
    observed_cost = (weights @ np.abs(first - second) ** exponent) * weights.sum(axis=-1)
    return 1 - divide_or_nan(observed_cost, expected_cost)
