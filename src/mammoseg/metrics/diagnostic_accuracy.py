"""The metrics of a diagnostic accuracy study: predictions against a reference standard, with intervals by patient."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from mammoseg.core.types import Mask
from mammoseg.metrics.agreement import compute_kappa_batch
from mammoseg.metrics.bootstrap import Estimate, Indices, Metrics, iter_resample_multiplicities
from mammoseg.metrics.overlap import Float64Array, divide_or_nan
from mammoseg.metrics.proportion import estimate_proportion

MIN_PATIENTS_PER_CLASS = 5  # for a bootstrap interval; resampling fewer underestimates the variance


@dataclass(frozen=True)
class RatingPairs:
    """Reference ratings and predictions as parallel arrays. Indexing selects pairs.

    Attributes:
        patient_index: Each pair's patient, numbered from 0.
        weight: Each pair's sampling weight.
        reference_positive: Whether the reference standard is positive.
        reference_grade: The reference category's index, or NaN.
        predicted_positive: Whether the prediction is positive.
        predicted_grade: The predicted category's index, or NaN.
        score: The continuous prediction, for the ROC curve.
    """

    patient_index: Indices
    weight: Float64Array
    reference_positive: Mask
    reference_grade: Float64Array
    predicted_positive: Mask
    predicted_grade: Float64Array
    score: Float64Array

    def __len__(self) -> int:
        return len(self.patient_index)

    def __getitem__(self, selection: Mask | Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))

    def count_patients_by_class(self) -> tuple[int, int]:
        """Count the patients with a positive reference, and those with a negative one."""
        is_positive = self.reference_positive
        return len(np.unique(self.patient_index[is_positive])), len(np.unique(self.patient_index[~is_positive]))


def index_patients(patient_keys: Sequence[str]) -> Indices:
    """Number the distinct `patient_keys` from 0, and return each key's number."""
    return np.unique(np.array(patient_keys, str), return_inverse=True)[1]


def define_proportions(pairs: RatingPairs) -> dict[str, tuple[Mask, Mask]]:
    """For each proportion, select the `pairs` in its numerator and those in its denominator."""
    reference, predicted = pairs.reference_positive, pairs.predicted_positive
    all_pairs = np.ones(len(pairs), bool)
    return {
        "sensitivity": (reference & predicted, reference),
        "specificity": (~reference & ~predicted, ~reference),
        "ppv": (reference & predicted, predicted),
        "npv": (~reference & ~predicted, ~predicted),
        "accuracy": (reference == predicted, all_pairs),
        "prevalence": (reference, all_pairs),
    }


def estimate_proportions(pairs: RatingPairs) -> Metrics:
    """Estimate the sensitivity, specificity, predictive values, accuracy and prevalence of `pairs`."""
    return {
        name: estimate_proportion(
            in_numerator[in_denominator],
            patients=pairs.patient_index[in_denominator],
            weights=pairs.weight[in_denominator],
        )
        for name, (in_numerator, in_denominator) in define_proportions(pairs).items()
    }


def compute_roc_curve(
    scores: Float64Array, labels: Mask, weights: Float64Array | None = None
) -> tuple[Float64Array, Float64Array]:
    """Compute the false-positive rate and the sensitivity at each threshold, from the highest down.

    Args:
        scores: Each sample's prediction. A higher score means positive.
        labels: Whether each sample is positive.
        weights: Each sample's weight. By default they are equal.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    descending_ranks = np.unique(-scores, return_inverse=True)[1]
    false_positives = np.append(0, np.bincount(descending_ranks, weights * ~labels).cumsum())
    true_positives = np.append(0, np.bincount(descending_ranks, weights * labels).cumsum())
    with np.errstate(invalid="ignore"):
        return false_positives / false_positives[-1], true_positives / true_positives[-1]


def compute_auc(scores: Float64Array, labels: Mask, weights: Float64Array | None = None) -> float:
    """Compute the area under the ROC curve, which is NaN unless both classes occur.

    Args:
        scores: Each sample's prediction. A higher score means positive.
        labels: Whether each sample is positive.
        weights: Each sample's weight. By default they are equal.
    """
    return float(_compute_auc_batch(scores, labels, np.ones(len(scores)) if weights is None else weights))


def _compute_auc_batch(scores: Float64Array, labels: Mask, weights: Float64Array) -> Float64Array:
    """Compute the Mann-Whitney statistic for `weights` of shape (..., samples). A tie counts half."""
    order = np.argsort(scores[~labels])
    negative_scores, negative_weights = scores[~labels][order], weights[..., ~labels][..., order]
    weight_below = np.cumulative_sum(negative_weights, axis=-1, include_initial=True)
    tie_starts, tie_stops = (np.searchsorted(negative_scores, scores[labels], side) for side in ("left", "right"))
    outranked_weight = (weight_below[..., tie_starts] + weight_below[..., tie_stops]) / 2
    positive_weights = weights[..., labels]
    pair_weight = positive_weights.sum(axis=-1) * negative_weights.sum(axis=-1)
    return divide_or_nan((positive_weights * outranked_weight).sum(axis=-1), pair_weight)


def compute_balanced_accuracy(pairs: RatingPairs) -> float:
    """Average the sensitivity and the specificity of `pairs`."""
    is_correct = pairs.reference_positive == pairs.predicted_positive
    class_weights = np.bincount(pairs.reference_positive, pairs.weight, minlength=2)
    correct_weights = np.bincount(pairs.reference_positive, pairs.weight * is_correct, minlength=2)
    with np.errstate(invalid="ignore"):
        return float((correct_weights / class_weights).mean())


# The metrics that are not proportions, by their names in the output tables. Each takes weights of shape (..., pairs).
_RESAMPLED_METRICS: dict[str, Callable[[RatingPairs, Float64Array], Float64Array]] = {
    "auc": lambda pairs, weights: _compute_auc_batch(pairs.score, pairs.reference_positive, weights),
    "kappa": lambda pairs, weights: compute_kappa_batch(
        pairs.predicted_positive.astype(float), pairs.reference_positive.astype(float), weights
    ),
    "grade_kappa": lambda pairs, weights: compute_kappa_batch(pairs.predicted_grade, pairs.reference_grade, weights),
    "grade_kappa_linear": lambda pairs, weights: compute_kappa_batch(
        pairs.predicted_grade, pairs.reference_grade, weights, weighting="linear"
    ),
}


def estimate_resampled_metrics(pairs: RatingPairs, names: Collection[str] = tuple(_RESAMPLED_METRICS)) -> Metrics:
    """Estimate metrics with bootstrap intervals.

    There is no interval with fewer than `MIN_PATIENTS_PER_CLASS` patients in a class, or where every resample gives
    the same value, as with perfect agreement.

    Args:
        pairs: The ratings.
        names: Any of `auc`, `kappa`, `grade_kappa` and `grade_kappa_linear`.
    """
    resampled_values: dict[str, list[float]] = {name: [] for name in names}
    if min(pairs.count_patients_by_class()) >= MIN_PATIENTS_PER_CLASS:
        for multiplicities in iter_resample_multiplicities(pairs.patient_index):
            weights = multiplicities * pairs.weight
            for name in names:
                resampled_values[name] += _RESAMPLED_METRICS[name](pairs, weights).tolist()
    estimates = {}
    for name in names:
        value = float(_RESAMPLED_METRICS[name](pairs, pairs.weight))
        estimate = Estimate.from_resamples(value, resampled_values[name])
        is_degenerate = math.isclose(estimate.low, estimate.high, abs_tol=1e-9)
        estimates[name] = Estimate.from_value(value) if is_degenerate else estimate
    return estimates
