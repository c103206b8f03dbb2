"""The confidence interval of a proportion. Every proportion in mammoseg uses it."""

import numpy as np
from numpy.typing import ArrayLike

from mammoseg.metrics.bootstrap import UNDEFINED, Estimate

_TAIL_PROBABILITY = 0.025


def estimate_proportion(
    outcomes: ArrayLike, *, patients: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Estimate:
    """Estimate the proportion of true outcomes, with Korn and Graubard's 95% interval.

    This is the Clopper-Pearson interval at the effective sample size: the number of independent observations that
    would be as precise as these. It is the exact binomial interval for independent, unweighted observations, and is
    never narrower than that.

    Args:
        outcomes: One boolean per observation.
        patients: Each observation's cluster label. By default the observations are independent.
        weights: Each observation's sampling weight. By default they are equal.

    Returns:
        The estimate, which is NaN throughout if there is no observation.
    """
    from scipy.special import betaincinv

    is_success = np.asarray(outcomes, bool)
    weight = np.ones(is_success.size) if weights is None else np.asarray(weights, np.float64)
    total_weight = weight.sum()
    if total_weight == 0:
        return UNDEFINED
    cluster = np.arange(is_success.size) if patients is None else np.unique(patients, return_inverse=True)[1]
    proportion = float(weight[is_success].sum() / total_weight)

    if 0 < proportion < 1 and cluster.max() > 0:
        cluster_residuals = np.bincount(cluster, weight * (is_success - proportion))
        clustered_variance = (cluster_residuals**2).sum() / total_weight**2
        independent_variance = proportion * (1 - proportion) * (weight**2).sum() / total_weight**2
        effective_size = proportion * (1 - proportion) / max(clustered_variance, independent_variance)
    else:
        # Equal outcomes or a single patient do not show the within-patient correlation, so it is assumed to be 1.
        effective_size = total_weight**2 / (np.bincount(cluster, weight) ** 2).sum()

    successes, failures = proportion * effective_size, (1 - proportion) * effective_size
    low = betaincinv(successes, failures + 1, _TAIL_PROBABILITY) if proportion > 0 else 0.0
    high = betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY) if proportion < 1 else 1.0
    return Estimate(proportion, float(low), float(high))


def estimate_proportion_from_counts(
    success_counts: ArrayLike, trial_counts: ArrayLike, *, patients: ArrayLike | None = None
) -> Estimate:
    """Apply `estimate_proportion` to counts.

    Args:
        success_counts: The number of successes, or one number per group, such as an image's detected lesions.
        trial_counts: The number of trials, or one number per group.
        patients: Each group's cluster label. By default all trials are independent.
    """
    successes, trials = np.atleast_1d(success_counts).astype(int), np.atleast_1d(trial_counts).astype(int)
    counts = np.concatenate([successes, trials - successes])
    outcomes = np.repeat(np.arange(counts.size) < successes.size, counts)
    if patients is None:
        return estimate_proportion(outcomes)
    return estimate_proportion(outcomes, patients=np.repeat(np.tile(patients, 2), counts))
