"""Confidence intervals that cover seed variance as well as the sampling of patients."""

import math

import numpy as np
from scipy import stats

from mammoseg.metrics.bootstrap import Estimate, Indices, Metrics, Statistic
from mammoseg.metrics.overlap import OVERLAP_METRICS

_FRACTION_METRICS = {"lesions_found", "indeterminate_share"} | {
    f"{name}_{average}" for name in OVERLAP_METRICS if name != "area_difference" for average in ("pooled", "mean")
}


def add_seed_variance(estimates: Metrics, statistic: Statistic, seeds: Indices) -> Metrics:
    """Widen each interval by the metric's variation between seeds. With one seed nothing changes.

    A bootstrap over three seeds would be far too narrow. Each side is therefore widened, in quadrature, by the
    half-width of Student's interval for the mean over seeds.

    Args:
        estimates: The metrics, with intervals over patients.
        statistic: Computes those metrics from the images at some indices.
        seeds: Each image's seed.
    """
    metrics_by_seed = [statistic(np.flatnonzero(seeds == seed)) for seed in np.unique(seeds)]
    widened = dict(estimates)
    for name, estimate in estimates.items():
        values = [metrics[name] for metrics in metrics_by_seed if math.isfinite(metrics.get(name, math.nan))]
        if len(values) < 2 or math.isnan(estimate.low):
            continue
        half_width = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
        low = estimate.value - math.hypot(estimate.value - estimate.low, half_width)
        high = estimate.value + math.hypot(estimate.high - estimate.value, half_width)
        if name in _FRACTION_METRICS:
            low, high = max(0.0, low), min(1.0, high)
        widened[name] = Estimate(estimate.value, low, high)
    return widened
