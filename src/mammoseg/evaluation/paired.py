"""The paired difference between two sets of predictions for the same images."""

from collections.abc import Sequence

from mammoseg.core.errors import MammosegError
from mammoseg.evaluation.aggregation import build_metric_statistic
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.metrics.bootstrap import Indices, Metrics, compute_bootstrap_estimates


def estimate_paired_differences(first: Sequence[ImageScores], second: Sequence[ImageScores]) -> Metrics:
    """Estimate each metric's difference on the images that both sets have, resampling the same patients in both.

    Args:
        first: The baseline's scores.
        second: The scores from which the baseline's are subtracted.
    """
    second_by_image = {scores.image: scores for scores in second}
    shared = [scores for scores in first if scores.image in second_by_image]
    if not shared:
        raise MammosegError("no image could be scored with both models")
    compute_first = build_metric_statistic(shared)
    compute_second = build_metric_statistic([second_by_image[scores.image] for scores in shared])

    def compute_differences(indices: Indices) -> dict[str, float]:
        first_values, second_values = compute_first(indices), compute_second(indices)
        return {name: second_values[name] - value for name, value in first_values.items() if name in second_values}

    return compute_bootstrap_estimates(compute_differences, [scores.patient for scores in shared])
