"""The metrics of a validation: the model against the reference standard, by subgroup, and between readers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mammoseg.metrics.bootstrap import Estimate, Metrics
from mammoseg.metrics.diagnostic_accuracy import (
    RatingPairs,
    define_proportions,
    estimate_proportions,
    estimate_resampled_metrics,
)
from mammoseg.tasks.registry import AnyTask
from mammoseg.validation.reads.headings import is_consensus
from mammoseg.validation.reads.read import (
    VALID_STATUSES,
    Read,
    ReadStatus,
    SubjectPrediction,
    build_rating_pairs,
    compute_case_weights,
    compute_cohort_weights,
)
from mammoseg.validation.reads.reference_standard import pair_readers

COHORT_PREFIX = "cohort_"  # of a metric that is weighted to the cohort
_MAX_MANUFACTURERS = 12


@dataclass(frozen=True)
class CountedEstimate(Estimate):
    """A proportion with its counts of cases, which are fractional where readers disagree without a consensus."""

    numerator: float
    denominator: float


def estimate_accuracy(reads: Sequence[Read], task: AnyTask) -> Metrics:
    """Compare the model with reads. A stratified sample also gets each metric weighted to the cohort.

    Args:
        reads: Reads that have a label and a prediction. Those of one subject share its weight.
        task: The task that was read.
    """
    names = ["auc", *_list_kappas(task)]
    pairs = build_rating_pairs(reads, compute_case_weights(reads))
    metrics = _estimate_counted_proportions(pairs) | estimate_resampled_metrics(pairs, names)
    if sampled_reads := [read for read in reads if read.sampling_weight]:
        weighted_pairs = build_rating_pairs(sampled_reads, compute_cohort_weights(sampled_reads))
        weighted_metrics = estimate_proportions(weighted_pairs) | estimate_resampled_metrics(weighted_pairs, names)
        metrics |= {COHORT_PREFIX + name: estimate for name, estimate in weighted_metrics.items()}
    return metrics


def estimate_indeterminate_alternatives(reads: Sequence[Read]) -> Metrics:
    """Estimate sensitivity and specificity on `reads` without indeterminate predictions, and with them as negative."""
    is_indeterminate = np.array([bool(read.prediction and read.prediction.is_indeterminate) for read in reads])
    if not is_indeterminate.any():
        return {}
    pairs = build_rating_pairs(reads, compute_case_weights(reads))
    alternatives = {
        "without_indeterminate": pairs[~is_indeterminate],
        "indeterminate_as_absent": replace(pairs, predicted_positive=pairs.predicted_positive & ~is_indeterminate),
    }
    metrics: Metrics = {}
    for suffix, alternative in alternatives.items():
        proportions = _estimate_counted_proportions(alternative)
        metrics |= {f"{name}_{suffix}": proportions[name] for name in ("sensitivity", "specificity")}
    return metrics


def group_reads(reads: Sequence[Read]) -> dict[tuple[str, str], list[Read]]:
    """Divide `reads` into subgroups, by (column, value).

    A reader's subgroup has all that reader's valid reads. Every other subgroup is a part of the reference standard.
    """
    reference_reads = [read for read in reads if read.status == ReadStatus.COMPARED]
    manufacturer_counts = Counter(read.details.manufacturer.casefold() for read in reference_reads)
    common_manufacturers = dict(manufacturer_counts.most_common(_MAX_MANUFACTURERS))
    spellings = {read.details.manufacturer.casefold(): read.details.manufacturer for read in reference_reads}
    is_partly_in_training_set = len({read.details.in_training_set for read in reference_reads}) > 1
    groups = defaultdict(list)
    for read in reference_reads:
        details = read.details
        key = details.manufacturer.casefold()
        manufacturer = spellings[key] if key in common_manufacturers else "(others)"
        groups["manufacturer", manufacturer or "(not stated)"].append(read)
        if details.site:
            groups["site", details.site].append(read)
        for task_name, grade in details.covariates.items():
            groups[task_name, grade or "(not measured)"].append(read)
        if is_partly_in_training_set:
            groups["women", "trained or adapted on" if details.in_training_set else "new to the model"].append(read)

    valid_reads = [read for read in reads if read.status in VALID_STATUSES and read.prediction]
    if len({read.reader for read in valid_reads}) > 1:
        for read in valid_reads:
            if not is_consensus(read.reader):
                groups["reader", read.reader or "(not named)"].append(read)
    return dict(sorted(groups.items()))


def estimate_reader_agreement(reads: Sequence[Read], task: AnyTask) -> tuple[Metrics, dict[tuple[str, str], Metrics]]:
    """Estimate the inter-reader agreement. It includes subjects for which the model has no value.

    Args:
        reads: All the reads.
        task: The task that was read.

    Returns:
        The agreement over all pairs of reads, and that of each two readers by their names.
    """
    read_pairs = list(pair_readers(reads))
    pairs_by_readers = defaultdict(list)
    for first, second in read_pairs:
        pairs_by_readers[first.reader, second.reader].append((first, second))
    by_readers = {names: _estimate_agreement(pairs, task) for names, pairs in sorted(pairs_by_readers.items())}
    if len(by_readers) > 1:
        return _estimate_agreement(read_pairs, task), by_readers
    return next(iter(by_readers.values()), {}), by_readers


def _estimate_agreement(read_pairs: Sequence[tuple[Read, Read]], task: AnyTask) -> Metrics:
    second_labels = [SubjectPrediction(second.label) for _, second in read_pairs if second.label]
    pairs = build_rating_pairs([first for first, _ in read_pairs], [1.0] * len(read_pairs), second_labels)
    return {
        "pairs": Estimate.from_value(len(pairs)),
        "agreement": _estimate_counted_proportions(pairs)["accuracy"],
        **estimate_resampled_metrics(pairs, _list_kappas(task)),
    }


def _list_kappas(task: AnyTask) -> list[str]:
    return ["kappa", "grade_kappa", "grade_kappa_linear"] if task.grade_scale else ["kappa"]


def _estimate_counted_proportions(pairs: RatingPairs) -> Metrics:
    selections = define_proportions(pairs)
    metrics: Metrics = {}
    for name, estimate in estimate_proportions(pairs).items():
        numerator, denominator = (round(float(pairs.weight[selection].sum()), 4) for selection in selections[name])
        metrics[name] = CountedEstimate(estimate.value, estimate.low, estimate.high, numerator, denominator)
    return metrics
