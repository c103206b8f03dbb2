"""Confidence intervals from a cluster bootstrap over patients, whose images are not independent."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Statistic = Callable[[Indices], Mapping[str, float]]
"""Computes named metrics from the observations at the given indices, which may repeat."""

RESAMPLE_COUNT = 1000
_MAX_BATCH_ELEMENTS = 2**20


@dataclass(frozen=True)
class Estimate:
    """A metric's value and the limits of its 95% confidence interval. An undefined number is NaN."""

    value: float
    low: float
    high: float

    @classmethod
    def from_value(cls, value: float) -> Self:
        """Wrap `value`, such as a count, without an interval."""
        return cls(value, math.nan, math.nan)

    @classmethod
    def from_resamples(cls, value: float, resampled_values: Sequence[float]) -> Self:
        """Give `value` the percentile interval of those `resampled_values` that are not NaN."""
        defined_values = [resampled for resampled in resampled_values if not math.isnan(resampled)]
        low, high = np.percentile(defined_values, [2.5, 97.5]) if defined_values else (math.nan, math.nan)
        return cls(float(value), float(low), float(high))

    def __format__(self, spec: str) -> str:
        if np.isnan(self.value):
            return "undefined"
        spec = spec.replace(".", "z.")  # A value that rounds to zero gets no minus sign.
        interval = "" if np.isnan(self.low) else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{interval}"


Metrics = dict[str, Estimate]

UNDEFINED = Estimate.from_value(math.nan)


def compute_bootstrap_estimates(
    statistic: Statistic,
    patients: Sequence[str] | Indices,
    resample_count: int | None = None,
    *,
    min_patient_count: int = 2,
) -> Metrics:
    """Evaluate a statistic, with percentile intervals from resampling patients with a fixed seed.

    Args:
        statistic: The metrics to estimate. It must return the same names on every call.
        patients: Each observation's patient.
        resample_count: The number of resamples. By default it is `RESAMPLE_COUNT`.
        min_patient_count: The number of patients below which there is no interval.
    """
    all_indices = np.arange(len(patients))
    resamples = []
    if len(np.unique(patients)) >= min_patient_count:
        for batch in iter_resample_multiplicities(patients, resample_count):
            resamples += [statistic(np.repeat(all_indices, multiplicities)) for multiplicities in batch]
    return {
        name: Estimate.from_resamples(value, [resample[name] for resample in resamples])
        for name, value in statistic(all_indices).items()
    }


def iter_resample_multiplicities(
    patients: Sequence[str] | Indices, resample_count: int | None = None
) -> Iterator[Indices]:
    """Draw bootstrap resamples of patients with a fixed seed.

    Args:
        patients: Each observation's patient.
        resample_count: The number of resamples. By default it is `RESAMPLE_COUNT`.

    Yields:
        Batches of shape (resamples, observations): how often each observation is in each resample.
    """
    resample_count = resample_count or RESAMPLE_COUNT
    unique_patients, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = len(unique_patients)
    rng = np.random.default_rng(0)
    batch_size = max(1, _MAX_BATCH_ELEMENTS // len(patients))
    for start in range(0, resample_count, batch_size):
        patient_multiplicities = [
            np.bincount(rng.integers(patient_count, size=patient_count), minlength=patient_count)
            for _ in range(min(batch_size, resample_count - start))
        ]
        yield np.array(patient_multiplicities)[:, patient_indices]


def build_metric_rows(metrics: Metrics, **shared_fields: object) -> list[dict[str, object]]:
    """Convert estimates to table rows with the fields `metric`, `value`, `low` and `high`.

    Args:
        metrics: The estimates by name.
        shared_fields: Fields that begin every row.
    """
    return [
        {**shared_fields, "metric": name, "value": estimate.value, "low": estimate.low, "high": estimate.high}
        for name, estimate in metrics.items()
    ]
