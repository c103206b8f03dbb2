"""A method's test scores over all folds and seeds, the paired differences between methods, and the conclusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mammoseg.comparison.method import Method
from mammoseg.comparison.run import Run, RunResult
from mammoseg.comparison.seed_variance import add_seed_variance
from mammoseg.evaluation.aggregation import build_metric_statistic, estimate_metrics
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.metrics.bootstrap import Estimate, Indices, Metrics, compute_bootstrap_estimates
from mammoseg.metrics.curves import ProbabilityHistogram
from mammoseg.metrics.overlap import Float64Array, compute_metrics_from_counts, compute_nanmean, divide_or_nan

DICE_METRICS = ("dice_pooled", "dice_mean")
MIN_PATIENTS_FOR_INTERVAL = 5
_MIN_LEARNED_DICE = 0.05  # pooled


@dataclass(frozen=True)
class MethodScores:
    """The reported runs of one method, with their stored results."""

    method: Method
    runs: Sequence[Run]
    results: Sequence[RunResult]

    @classmethod
    def from_runs(cls, method: Method, runs: Sequence[Run]) -> "MethodScores":
        """Read the results of `runs`, which are those of `method`."""
        return cls(method, runs, [run.read_result() for run in runs])

    @cached_property
    def images(self) -> list[ImageScores]:
        """The test images of all runs. An image occurs once for each seed."""
        return [image for result in self.results for image in result.images]

    @cached_property
    def counts(self) -> Float64Array:
        """Each image's TP, FP, FN and TN."""
        return np.array([image.counts for image in self.images], np.float64)

    @cached_property
    def seeds(self) -> Indices:
        """Each image's seed."""
        return np.repeat([run.seed for run in self.runs], [len(result.images) for result in self.results])

    @property
    def all_indices(self) -> Indices:
        """The indices of all images."""
        return np.arange(len(self.images))

    @property
    def pooled_dice(self) -> float:
        """The pooled Dice over all images, or 0 if it is undefined."""
        return float(np.nan_to_num(self.compute_dice(self.all_indices)["dice_pooled"]))

    @cached_property
    def metrics(self) -> Metrics:
        """Every metric of `evaluate`, with intervals over patients and seeds."""
        estimates = add_seed_variance(estimate_metrics(self.images), build_metric_statistic(self.images), self.seeds)
        if self.count_patients(self.all_indices) < MIN_PATIENTS_FOR_INTERVAL:
            return {name: Estimate.from_value(estimate.value) for name, estimate in estimates.items()}
        return estimates

    @cached_property
    def _image_dice(self) -> Float64Array:
        return compute_metrics_from_counts(self.counts)["dice"]

    def compute_dice(self, indices: Indices) -> dict[str, float]:
        """Return the pooled and the mean Dice of the images at `indices`, far faster than all metrics."""
        true_positives, false_positives, false_negatives, _ = self.counts[indices].sum(axis=0)
        pooled = divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives)
        return {"dice_pooled": float(pooled), "dice_mean": compute_nanmean(self._image_dice[indices])}

    def count_patients(self, indices: Indices) -> int:
        """Return the number of distinct patients among the images at `indices`."""
        return len({self.images[index].patient for index in indices.tolist()})

    def read_histogram(self) -> ProbabilityHistogram:
        """Return the histogram of pixel probabilities over all runs."""
        return sum((run.read_histogram() for run in self.runs), ProbabilityHistogram())


def estimate_dice_differences(scores: MethodScores, reference: MethodScores, indices: Indices) -> Metrics:
    """Estimate the paired Dice differences, `scores` minus `reference`, on the images at `indices`.

    There is no interval with too few patients, or if neither method overlaps any of those masks.
    """

    def compute_differences(resample: Indices) -> dict[str, float]:
        dice, reference_dice = scores.compute_dice(indices[resample]), reference.compute_dice(indices[resample])
        return {f"{name}_difference": dice[name] - reference_dice[name] for name in DICE_METRICS}

    if scores is reference:
        return {f"{name}_difference": Estimate(0.0, 0.0, 0.0) for name in DICE_METRICS}
    has_overlap = scores.counts[indices, 0].any() or reference.counts[indices, 0].any()
    if not has_overlap or scores.count_patients(indices) < MIN_PATIENTS_FOR_INTERVAL:
        differences = compute_differences(np.arange(len(indices)))
        return {name: Estimate.from_value(value) for name, value in differences.items()}
    patients = [reference.images[index].patient for index in indices.tolist()]
    estimates = compute_bootstrap_estimates(compute_differences, patients)
    return add_seed_variance(estimates, compute_differences, reference.seeds[indices])


def describe_conclusion(all_scores: Sequence[MethodScores]) -> str:
    """Say which of `all_scores` won by pooled Dice, or that none did. The first is the baseline."""
    baseline, best = all_scores[0], max(all_scores, key=lambda scores: scores.pooled_dice)
    if best.pooled_dice < _MIN_LEARNED_DICE:
        return (
            f"Nothing was learned: the best pooled Dice is {best.pooled_dice:.2f}, so the methods cannot be compared. "
            "Train for longer, or at a higher resolution."
        )
    if len(all_scores) == 1:
        return f"Only “{best.method}” is complete, with a pooled Dice of {best.pooled_dice:.2f}, so there is no winner."
    if best.count_patients(best.all_indices) < MIN_PATIENTS_FOR_INTERVAL:
        return f"No method won: fewer than {MIN_PATIENTS_FOR_INTERVAL} test patients cannot show a difference."

    def is_better(scores: MethodScores, reference: MethodScores) -> bool:
        return estimate_dice_differences(scores, reference, scores.all_indices)["dice_pooled_difference"].low > 0

    caveat = "" if len(set(baseline.seeds)) > 1 else " This is from one seed; confirm it with three."
    if all(is_better(best, other) for other in all_scores if other is not best):
        return (
            f"“{best.method}” won: its pooled Dice of {best.pooled_dice:.2f} is measurably higher than every other "
            f"method's.{caveat}"
        )
    if improved := [f"“{scores.method}”" for scores in all_scores[1:] if is_better(scores, baseline)]:
        return f"No single method won. The baseline is measurably exceeded by {' and '.join(improved)}.{caveat}"
    return f"No method won: none has a measurably higher pooled Dice than the baseline, “{baseline.method}”."
