from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from mammoseg.metrics.agreement import compute_weighted_kappa
from mammoseg.metrics.bootstrap import compute_bootstrap_estimates
from mammoseg.metrics.diagnostic_accuracy import RatingPairs, estimate_proportions, estimate_resampled_metrics


@pytest.fixture(autouse=True)
def shorten_bootstrap(monkeypatch):
    monkeypatch.setattr("mammoseg.metrics.bootstrap.RESAMPLE_COUNT", 100)


def make_pairs(seed, size=60, *, weighted=False):
    rng = np.random.default_rng(seed)
    reference = rng.choice(4, size, p=[0.5, 0.25, 0.15, 0.1]).astype(float)
    score = np.maximum(0, reference * 10 + rng.normal(0, 8, size)).round()  # with ties
    predicted = np.digitize(score, [0, 10, 25], right=True).astype(float)
    weight = rng.choice([1, 2.5, 40], size) if weighted else np.ones(size)
    return RatingPairs(np.arange(size), weight, reference > 0, reference, score > 0, predicted, score)


def estimate_all_metrics(pairs):
    return estimate_proportions(pairs) | estimate_resampled_metrics(pairs)


@pytest.mark.parametrize(("seed", "weighted"), [(0, False), (1, True), (2, True)])
def test_metrics_equal_scikit_learn(seed, weighted):
    pairs = make_pairs(seed, weighted=weighted)
    reference, predicted, weights = pairs.reference_positive, pairs.predicted_positive, {"sample_weight": pairs.weight}
    grades = pairs.reference_grade, pairs.predicted_grade
    assert {name: estimate.value for name, estimate in estimate_all_metrics(pairs).items()} == pytest.approx(
        {
            "sensitivity": sklearn_metrics.recall_score(reference, predicted, **weights),
            "specificity": sklearn_metrics.recall_score(~reference, ~predicted, **weights),
            "ppv": sklearn_metrics.precision_score(reference, predicted, **weights),
            "npv": sklearn_metrics.precision_score(~reference, ~predicted, **weights),
            "accuracy": sklearn_metrics.accuracy_score(reference, predicted, **weights),
            "prevalence": np.average(reference, weights=pairs.weight),
            "auc": sklearn_metrics.roc_auc_score(reference, pairs.score, **weights),
            "kappa": sklearn_metrics.cohen_kappa_score(reference, predicted, **weights),
            "grade_kappa": sklearn_metrics.cohen_kappa_score(*grades, labels=range(4), weights="quadratic", **weights),
            "grade_kappa_linear": sklearn_metrics.cohen_kappa_score(
                *grades, labels=range(4), weights="linear", **weights
            ),
        }
    )


@pytest.mark.parametrize("size", [60, 4])
def test_independent_reads_get_the_exact_binomial_interval(size):
    pairs = make_pairs(3)[np.arange(size)]
    true_positive_count = int((pairs.predicted_positive & pairs.reference_positive).sum())
    exact = binomtest(true_positive_count, int(pairs.reference_positive.sum())).proportion_ci()
    sensitivity = estimate_proportions(pairs)["sensitivity"]
    assert (sensitivity.low, sensitivity.high) == pytest.approx((exact.low, exact.high))


def test_repeating_each_patients_read_does_not_narrow_intervals():
    pairs = make_pairs(4)
    repeated_metrics = estimate_all_metrics(pairs[np.repeat(np.arange(len(pairs)), 3)])
    for name, estimate in estimate_all_metrics(pairs).items():
        assert astuple(repeated_metrics[name]) == pytest.approx(astuple(estimate)), name


def test_metrics_without_positives_are_undefined():
    pairs = make_pairs(5)
    metrics = estimate_all_metrics(pairs[~pairs.reference_positive])
    assert np.isnan([metrics["sensitivity"].value, metrics["auc"].value, metrics["kappa"].low]).all()


@pytest.mark.slow
def test_vectorised_bootstrap_equals_resampling_rows():
    pairs = replace(make_pairs(6, weighted=True), patient_index=np.arange(60) // 2)

    def compute_reference(indices):
        resample = pairs[indices]
        auc = sklearn_metrics.roc_auc_score(resample.reference_positive, resample.score, sample_weight=resample.weight)
        kappa = compute_weighted_kappa(resample.predicted_grade, resample.reference_grade, resample.weight)
        return {"auc": auc, "grade_kappa": kappa}

    estimates = estimate_resampled_metrics(pairs)
    for name, expected in compute_bootstrap_estimates(compute_reference, pairs.patient_index).items():
        assert astuple(estimates[name]) == pytest.approx(astuple(expected))
