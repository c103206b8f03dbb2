"""Fitting the operating point and the grade thresholds to reads, each assessed by cross-validation over patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mammoseg.adaptation.step_result import GRADE_THRESHOLDS_STEP, OPERATING_POINT_STEP, StepResult, decide_adoption
from mammoseg.core.types import Mask
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.metrics.agreement import compute_weighted_kappa
from mammoseg.metrics.bootstrap import Indices, Metrics, compute_bootstrap_estimates
from mammoseg.metrics.diagnostic_accuracy import (
    RatingPairs,
    compute_balanced_accuracy,
    estimate_proportions,
    estimate_resampled_metrics,
)
from mammoseg.metrics.overlap import Float64Array
from mammoseg.tasks.grade_scale import GradeScale, format_thresholds

FOLD_COUNT = 5
MIN_PATIENTS_FOR_OPERATING_POINT = 10  # positive patients, and as many negative ones
MIN_PATIENTS_FOR_THRESHOLD = 5  # patients whom the reader graded below the threshold, and as many above
_MIN_THRESHOLD_RATIO = 1.1  # between two fitted thresholds that would otherwise cross

# The metrics that decide a step, under their names in adaptation.csv.
_OBJECTIVES: dict[str, Callable[[RatingPairs], float]] = {
    "balanced_accuracy": compute_balanced_accuracy,
    "grade_kappa": lambda pairs: compute_weighted_kappa(pairs.predicted_grade, pairs.reference_grade, pairs.weight),
}

Thresholds = tuple[float, ...]


@dataclass(frozen=True)
class Trial:
    """The predictions under one post-processing configuration, and the measurement that each grade is from."""

    postprocessing: PostprocessingConfig
    pairs: RatingPairs
    values: Float64Array


def fit_operating_point(trials: Sequence[Trial]) -> tuple[StepResult, Trial, Trial]:
    """Select the trial with the highest balanced accuracy.

    Args:
        trials: The candidates. The first is the starting model's, and of equal ones the earliest is selected.

    Returns:
        The step, the trial to use, and the out-of-fold predictions of that selection.
    """
    initial = trials[0]

    def select_best(rows: Mask) -> Trial:
        accuracies = np.array([compute_balanced_accuracy(trial.pairs[rows]) for trial in trials])
        return trials[int(np.nan_to_num(accuracies).round(9).argmax())]

    out_of_fold = initial
    for in_fold in _iter_folds(initial.pairs):
        out_of_fold = _replace_predictions(out_of_fold, select_best(~in_fold), in_fold)
    selected = select_best(np.ones(len(initial.pairs), bool))
    old_values, new_values = dict(initial.postprocessing), dict(selected.postprocessing)
    change = ", ".join(
        f"{name} from {old_values[name]:g} to {value:g}"
        for name, value in new_values.items()
        if value != old_values[name]
    )
    step = _assess_change(OPERATING_POINT_STEP, initial.pairs, out_of_fold.pairs, "balanced_accuracy", change)
    positive_count, negative_count = initial.pairs.count_patients_by_class()
    if min(positive_count, negative_count) < MIN_PATIENTS_FOR_OPERATING_POINT:
        message = (
            f"too few reads; it needs {MIN_PATIENTS_FOR_OPERATING_POINT} positive patients and as many negative ones, "
            f"and there are {positive_count} and {negative_count}"
        )
        step = replace(step, adopted=False, message=message)
    return (step, selected, out_of_fold) if step.adopted else (step, initial, initial)


def fit_grade_thresholds(
    trial: Trial, out_of_fold: Trial, scale: GradeScale, initial: Thresholds
) -> tuple[StepResult, Thresholds]:
    """Put each threshold where the least weight of reads is on its wrong side. One with too few reads is not fitted.

    Args:
        trial: The predictions at the operating point to use.
        out_of_fold: The predictions on which the gain is assessed.
        scale: The task's scale.
        initial: The thresholds that those predictions were graded with.

    Returns:
        The step, and the thresholds to use.
    """
    is_fitted = [_has_enough_reads(trial.pairs, scale, label) for label in scale.bounded_labels]
    if not any(is_fitted):
        message = (
            f"too few reads; it needs {MIN_PATIENTS_FOR_THRESHOLD} patients whom the model graded and the reader put "
            "below a threshold, and as many above"
        )
        return StepResult(GRADE_THRESHOLDS_STEP, False, message), initial

    before = out_of_fold.pairs
    grades = before.predicted_grade.copy()
    depends_on_thresholds = _select_thresholded(before, scale)
    for in_fold in _iter_folds(before):
        thresholds = _fit_thresholds(before[~in_fold], out_of_fold.values[~in_fold], scale, initial, is_fitted)
        rows = in_fold & depends_on_thresholds
        grades[rows] = [scale.labels.index(scale.classify(value, thresholds)) for value in out_of_fold.values[rows]]
    is_positive = np.where(depends_on_thresholds, grades >= scale.positive_index, before.predicted_positive)
    after = replace(before, predicted_grade=grades, predicted_positive=is_positive)

    thresholds = _fit_thresholds(trial.pairs, trial.values, scale, initial, is_fitted)
    change = "" if thresholds == initial else f"from {format_thresholds(initial)} to {format_thresholds(thresholds)}"
    step = _assess_change(GRADE_THRESHOLDS_STEP, before, after, "grade_kappa", change)
    return step, thresholds if step.adopted else initial


def _iter_folds(pairs: RatingPairs) -> Iterator[Mask]:
    """Yield the rows of each fold. Folds are of whole patients, stratified by each patient's highest grade."""
    highest_grades = np.zeros(pairs.patient_index.max() + 1)
    np.maximum.at(highest_grades, pairs.patient_index, np.fmax(pairs.reference_positive, pairs.reference_grade))
    order = np.lexsort((np.random.default_rng(0).random(len(highest_grades)), highest_grades))
    fold_by_patient = np.argsort(order) % FOLD_COUNT
    for fold in range(FOLD_COUNT):
        yield fold_by_patient[pairs.patient_index] == fold


def _replace_predictions(trial: Trial, source: Trial, rows: Mask) -> Trial:
    """Return `trial` with the predictions of `source` in `rows`."""
    pairs = replace(
        trial.pairs,
        predicted_positive=np.where(rows, source.pairs.predicted_positive, trial.pairs.predicted_positive),
        predicted_grade=np.where(rows, source.pairs.predicted_grade, trial.pairs.predicted_grade),
        score=np.where(rows, source.pairs.score, trial.pairs.score),
    )
    return Trial(trial.postprocessing, pairs, np.where(rows, source.values, trial.values))


def _assess_change(step_name: str, before: RatingPairs, after: RatingPairs, objective: str, change: str) -> StepResult:
    compute_objective = _OBJECTIVES[objective]

    def compute_gain(indices: Indices) -> dict[str, float]:
        return {objective: compute_objective(after[indices]) - compute_objective(before[indices])}

    gain = compute_bootstrap_estimates(compute_gain, before.patient_index)
    adopted, message = decide_adoption(gain[objective], change)
    patient_count = len(np.unique(before.patient_index))
    before_metrics, after_metrics = _estimate_reported_metrics(before), _estimate_reported_metrics(after)
    names = [name for name in before_metrics if not np.isnan(before_metrics[name].value + after_metrics[name].value)]
    return StepResult(
        step_name,
        adopted,
        message,
        patient_count,
        before={name: before_metrics[name] for name in names},
        after={name: after_metrics[name] for name in names},
        gain=gain,
    )


def _estimate_reported_metrics(pairs: RatingPairs) -> Metrics:
    proportions = estimate_proportions(pairs)
    metrics = {name: proportions[name] for name in ("sensitivity", "specificity")}
    return metrics | estimate_resampled_metrics(pairs, ["grade_kappa"])


def _select_thresholded(pairs: RatingPairs, scale: GradeScale) -> Mask:
    """Select the predictions whose grade depends on the thresholds: not an indeterminate one, nor a zero."""
    return pairs.predicted_grade >= int(scale.first_is_zero)


def _has_enough_reads(pairs: RatingPairs, scale: GradeScale, label: str) -> bool:
    """Test whether enough patients are on each side of the upper bound of `label`."""
    graded = pairs[_select_thresholded(pairs, scale) & (pairs.reference_grade >= int(scale.first_is_zero))]
    split_at_threshold = replace(graded, reference_positive=graded.reference_grade > scale.labels.index(label))
    return min(split_at_threshold.count_patients_by_class()) >= MIN_PATIENTS_FOR_THRESHOLD


def _fit_thresholds(
    pairs: RatingPairs, values: Float64Array, scale: GradeScale, initial: Thresholds, is_fitted: Sequence[bool]
) -> Thresholds:
    rows = _select_thresholded(pairs, scale) & ~np.isnan(pairs.reference_grade)
    thresholds = list(initial)
    for index, label in enumerate(scale.bounded_labels):
        if is_fitted[index]:
            is_above = pairs.reference_grade[rows] > scale.labels.index(label)
            thresholds[index] = _fit_threshold(values[rows], is_above, pairs.weight[rows], initial[index])

    # A threshold that was not fitted moves only if a fitted one passes it, and then keeps its initial ratio to it.
    for index in range(1, len(thresholds)):
        if thresholds[index] <= thresholds[index - 1] and any(is_fitted[:index]):
            ratio = _MIN_THRESHOLD_RATIO if is_fitted[index] else initial[index] / initial[index - 1]
            thresholds[index] = _round_significant(thresholds[index - 1] * ratio, 5)
    for index in reversed(range(len(thresholds) - 1)):
        if thresholds[index] >= thresholds[index + 1]:
            thresholds[index] = _round_significant(thresholds[index + 1] * initial[index] / initial[index + 1], 5)
    return tuple(thresholds)


def _fit_threshold(values: Float64Array, is_above: Mask, weights: Float64Array, initial: float) -> float:
    """Minimise the weight on the wrong side of the threshold. Of equal minima, take the nearest to `initial`."""
    unique_values, value_indices = np.unique(values, return_inverse=True)
    midpoints = np.sqrt(unique_values[:-1] * unique_values[1:])
    candidates = np.append(midpoints[midpoints > 0], initial)
    # Up to a constant, the cost is the weight below the threshold that belongs above, minus the rest below it.
    cumulative_costs = np.append(0, np.bincount(value_indices, np.where(is_above, weights, -weights)).cumsum())
    costs = cumulative_costs[np.searchsorted(unique_values, candidates, side="right")].round(9)
    threshold = float(candidates[np.lexsort((np.abs(np.log(candidates / initial)), costs))[0]])
    rounded = _round_significant(threshold, 3)
    changes_grades = ((unique_values <= rounded) != (unique_values <= threshold)).any()
    return threshold if threshold == initial or changes_grades else rounded


def _round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
