import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import make_disc_mask
from scipy import ndimage, stats
from sklearn import metrics as sklearn_metrics

from mammoseg.metrics import agreement
from mammoseg.metrics.bootstrap import compute_bootstrap_estimates
from mammoseg.metrics.boundary import compute_hd95
from mammoseg.metrics.curves import ProbabilityHistogram
from mammoseg.metrics.froc import DetectionOutcomes, compute_froc_curve, compute_mean_froc_sensitivity
from mammoseg.metrics.overlap import compute_overlap_metrics, count_confusion
from mammoseg.tasks.mass.measurements import measure_masses

SEEDS = st.integers(0, 2**16)


def make_probability_and_truth(seed):
    rng = np.random.default_rng(seed)
    truth, noise = (ndimage.gaussian_filter(rng.standard_normal((70, 90)), 4) for _ in range(2))
    return (1 / (1 + np.exp(-40 * (truth + noise - 0.05)))).astype(np.float32), truth > 0.05


@pytest.mark.parametrize(
    ("name", "reference"),
    {
        "dice": sklearn_metrics.f1_score,
        "jaccard": sklearn_metrics.jaccard_score,
        "sensitivity": sklearn_metrics.recall_score,
        "precision": sklearn_metrics.precision_score,
        "accuracy": sklearn_metrics.accuracy_score,
        "specificity": lambda true, predicted: sklearn_metrics.recall_score(~true, ~predicted),
        "area_difference": lambda true, predicted: abs(predicted.sum() / true.sum() - 1),
    }.items(),
)
def test_overlap_equals_scikit_learn(name, reference):
    images = map(make_probability_and_truth, range(4))
    pairs = [(truth.ravel(), probability.ravel() > 0.5) for probability, truth in images]
    metrics = compute_overlap_metrics(np.array([count_confusion(predicted, true) for true, predicted in pairs]))
    assert metrics[f"{name}_pooled"] == pytest.approx(reference(*np.concatenate(pairs, axis=1)))
    assert metrics[f"{name}_mean"] == pytest.approx(np.mean([reference(*pair) for pair in pairs]))


def test_mean_dice_omits_two_empty_masks_and_counts_a_false_positive():
    half, empty, false_positive = (1, 1, 1, 7), (0, 0, 0, 10), (0, 2, 0, 8)
    assert compute_overlap_metrics(np.array([half, empty]))["dice_mean"] == 0.5
    assert compute_overlap_metrics(np.array([half, false_positive]))["dice_mean"] == 0.25
    assert np.isnan(compute_overlap_metrics(np.array([empty]))["dice_pooled"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_hd95_equals_monai(seed):
    import torch
    from references import monai

    probability, truth = make_probability_and_truth(seed)
    tensors = (torch.from_numpy(mask)[None, None] for mask in (probability > 0.5, truth))
    expected = monai.metrics.compute_hausdorff_distance(
        *tensors, include_background=True, percentile=95, spacing=[0.3, 0.1]
    )
    assert compute_hd95(probability > 0.5, truth, (0.3, 0.1)) == pytest.approx(expected.item(), rel=1e-5)
    assert np.isnan(compute_hd95(truth & False, truth))


def test_histogram_curves_equal_scikit_learn():
    images = [make_probability_and_truth(seed) for seed in range(4)]
    probability, truth = (np.concatenate(arrays, axis=None) for arrays in zip(*images, strict=True))
    histogram = sum((ProbabilityHistogram.from_probability_map(*image) for image in images), ProbabilityHistogram())
    assert histogram.compute_curve_areas() == pytest.approx(
        {
            "pixel_roc_auc": sklearn_metrics.roc_auc_score(truth, probability),
            "pixel_average_precision": sklearn_metrics.average_precision_score(truth, probability),
        },
        abs=1e-4,
    )


def test_froc_curve_equals_worked_example():
    truth = make_disc_mask(50, 50, 20) | make_disc_mask(150, 50, 10)
    probability = 0.9 * make_disc_mask(42, 50, 4) + 0.6 * make_disc_mask(60, 50, 3) + 0.7 * make_disc_mask(100, 120, 5)
    detections = measure_masses(probability > 0, probability, None)
    image = DetectionOutcomes.from_detections(detections, truth)
    assert image == DetectionOutcomes(lesion_count=2, true_positives=(0.9,), false_positives=(0.7,))

    other_image = DetectionOutcomes(lesion_count=2, true_positives=(0.5,), false_positives=())
    curve = [column.tolist() for column in compute_froc_curve([image, other_image])]
    assert curve == [[0.9, 0.7, 0.5], [0, 0.5, 0.5], [0.25, 0.25, 0.5]]


def test_detection_outcomes_keep_their_stored_keys():
    stored = '{"lesions":2,"finds":[0.9],"false_marks":[0.7]}'
    assert DetectionOutcomes.model_validate_json(stored).model_dump_json() == stored


@given(SEEDS)
def test_mean_froc_sensitivity_equals_numerical_integration(seed):
    rng = np.random.default_rng(seed)
    images = [
        DetectionOutcomes(
            lesion_count=2,
            true_positives=rng.uniform(0.3, 1, rng.integers(3)).round(1).tolist(),
            false_positives=rng.uniform(0, 0.9, rng.poisson(0.6)).round(1).tolist(),
        )
        for _ in range(20)
    ]
    operating_points = [
        (
            sum(confidence >= threshold for image in images for confidence in image.false_positives) / 20,
            sum(confidence >= threshold for image in images for confidence in image.true_positives) / 40,
        )
        for threshold in np.arange(12) / 10
    ]
    sensitivities = [
        max(sensitivity for rate, sensitivity in operating_points if rate <= max_rate)
        for max_rate in np.arange(0.055, 0.5, 0.01)
    ]
    assert compute_mean_froc_sensitivity(images) == pytest.approx(np.mean(sensitivities))


@pytest.mark.parametrize("weighting", ["linear", "quadratic"])
@given(SEEDS)
def test_agreement_equals_scipy_and_scikit_learn(weighting, seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 4, 60)
    measured = np.clip(0.8 * true + rng.normal(0, 0.6, 60), 0, 3.9)
    expected_r2 = stats.pearsonr(measured, true)[0] ** 2
    assert agreement.compute_squared_correlation(measured, true) == pytest.approx(expected_r2)
    assert agreement.compute_determination(measured, true) == pytest.approx(sklearn_metrics.r2_score(true, measured))
    expected = sklearn_metrics.cohen_kappa_score(true // 1, measured // 1, labels=range(4), weights=weighting)
    with_missing_pair = np.append(true // 1, 3), np.append(measured // 1, np.nan)
    assert agreement.compute_weighted_kappa(*with_missing_pair, weighting=weighting) == pytest.approx(expected)


@given(SEEDS)
def test_icc_equals_two_way_analysis_of_variance(seed):
    rng = np.random.default_rng(seed)
    ratings = rng.uniform(0, 50, (12, 1)) + rng.normal([0, 4], 5, (12, 2))
    subject_means, rater_means, grand_mean = ratings.mean(1, keepdims=True), ratings.mean(0), ratings.mean()
    subjects = 2 * ((subject_means - grand_mean) ** 2).sum() / 11
    raters = 12 * ((rater_means - grand_mean) ** 2).sum()
    error = ((ratings - subject_means - rater_means + grand_mean) ** 2).sum() / 11
    expected = (subjects - error) / (subjects + error + 2 * (raters - error) / 12)
    assert agreement.compute_icc(*ratings.T) == pytest.approx(expected)


def test_bootstrap_resamples_patients_not_images():
    values = np.random.default_rng(0).standard_normal(100)
    repeated_values = np.repeat(values, 5)
    patients = [str(index // 5) for index in range(500)]
    estimate = compute_bootstrap_estimates(lambda indices: {"mean": repeated_values[indices].mean()}, patients)["mean"]
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)
    assert np.isnan(compute_bootstrap_estimates(lambda indices: {"mean": 1.0}, ["only"] * 3)["mean"].low)
