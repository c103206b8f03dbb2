"""Selecting the operating point, from synthetic probability maps."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from mammoseg.inference.postprocessing import find_regions, suppress_rejected_regions
from mammoseg.metrics.calibration import ReliabilityCurve, compute_sigmoid, fit_logistic_regression
from mammoseg.training.objectives.validation_samples import ValidationSample
from mammoseg.training.recipe import load_recipe
from mammoseg.training.threshold_selection import select_operating_point

DETECTION_BOX, OTHER_BOX = np.s_[2:12, 2:12], np.s_[16:26, 16:26]


def make_prediction(probability_value=0.0, lesion=None, ignored=None):
    """A validation sample, and a map with one square of this probability."""
    probability, target, unscored = np.zeros((28, 28), np.float32), np.zeros((28, 28), bool), np.zeros((28, 28), bool)
    probability[DETECTION_BOX] = probability_value
    for mask, box in ((target, lesion), (unscored, ignored)):
        if box:
            mask[box] = True
    return ValidationSample(probability, target, np.ones_like(target), 1.0, unscored), probability


def select_from(images, *settings):
    return select_operating_point(iter(images), load_recipe("mass", ["rule=unset", "decision=unset", *settings]))


def is_detected(probability_value, decision):
    return bool(
        (suppress_rejected_regions(make_prediction(probability_value)[1], decision) >= decision.threshold).any()
    )


def test_logistic_regression_equals_scikit_learn():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(3, (1, 5, 0.2), (200, 3)), rng.uniform(0.2, 3, 200)
    outcomes = rng.random(200) < compute_sigmoid(features @ (1, -0.3, 0) - 2)
    intercept, coefficients = fit_logistic_regression(features, outcomes, weights)
    standard = StandardScaler().fit_transform(features)
    reference = LogisticRegression(tol=1e-9).fit(standard, outcomes, weights / weights.mean())
    np.testing.assert_allclose(
        compute_sigmoid(intercept + features @ coefficients), reference.predict_proba(standard)[:, 1], atol=1e-5
    )


def test_reliability_curve_equals_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = np.append(rng.uniform(0.45, 1, 300), 1.0)
    outcomes = rng.random(301) < probabilities**2
    curve = ReliabilityCurve.from_predictions(probabilities, outcomes)
    expected = calibration_curve(outcomes, probabilities, n_bins=5, strategy="uniform")
    np.testing.assert_allclose([curve.positive_fraction, curve.mean_probability], expected)
    assert curve.expected_calibration_error == pytest.approx(probabilities.mean() - outcomes.mean())


def test_operating_point_accepts_true_positives_and_rejects_weaker_false_positives():
    decision, scores = select_from(
        [make_prediction(0.78, DETECTION_BOX), make_prediction(0.62), make_prediction(0.62, OTHER_BOX)]
    )
    assert is_detected(0.78, decision) and not is_detected(0.62, decision)
    assert scores["dice_pooled"] == pytest.approx(2 * 100 / (100 + 200))


def test_false_positive_limit_overrides_dice():
    images = [
        *[make_prediction(0.65, DETECTION_BOX)] * 8,
        make_prediction(0.95, DETECTION_BOX),
        make_prediction(0.66),
        make_prediction(),
        make_prediction(),
        make_prediction(),
    ]
    assert is_detected(0.65, select_from(images)[0])
    assert is_detected(0.65, select_from(images, "rule.marks_per_empty_image=0.25")[0])
    strict, _ = select_from(images, "rule.marks_per_empty_image=0.2")
    assert is_detected(0.95, strict) and not is_detected(0.66, strict)


def test_detection_in_an_ignored_region_is_not_counted():
    images = [make_prediction(0.65, DETECTION_BOX), make_prediction(0.99, ignored=DETECTION_BOX), make_prediction()]
    decision, scores = select_from(images, "rule.marks_per_empty_image=0")
    assert is_detected(0.65, decision) and scores["dice_pooled"] == 1


def test_calibrated_confidence_equals_the_true_positive_fraction():
    fractions = {0.85: 0.2, 0.93: 0.5, 0.97: 0.8}
    images = [
        make_prediction(probability_value, DETECTION_BOX if n < 50 * fraction else OTHER_BOX)
        for probability_value, fraction in fractions.items()
        for n in range(50)
    ]
    decision, _ = select_from(images, "rule.chance=true")
    for probability_value, fraction in fractions.items():
        assert find_regions(make_prediction(probability_value)[1], decision).confidence[1] == pytest.approx(
            fraction, abs=0.03
        )


def test_negative_images_have_half_the_calibration_weight():
    decision, _ = select_from(
        [*[make_prediction(0.9, DETECTION_BOX)] * 40, *[make_prediction(0.9)] * 10, *[make_prediction()] * 10],
        "rule.chance=true",
    )
    assert find_regions(make_prediction(0.9)[1], decision).confidence[1] == pytest.approx(40 / (40 + 2 * 10), abs=0.01)


def test_too_few_detections_give_no_calibration():
    assert (
        select_from([make_prediction(0.9, DETECTION_BOX), make_prediction(0.6)], "rule.chance=true")[0].chance is None
    )


def test_recipe_postprocessing_is_used_without_calibration():
    decision, scores = select_from(
        [make_prediction(0.6, DETECTION_BOX)], "training.calibrate=false", "decision.min_confidence=0.7"
    )
    assert (decision.threshold, decision.min_confidence, scores["dice_pooled"]) == (0.5, 0.7, 0)
