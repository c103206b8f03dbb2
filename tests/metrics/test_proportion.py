from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from mammoseg.metrics.proportion import estimate_proportion, estimate_proportion_from_counts

OUTCOMES = st.lists(st.booleans(), min_size=1, max_size=60)


def test_three_of_ten_has_the_exact_interval():
    assert format(estimate_proportion_from_counts(3, 10), ".0%") == "30% (7% to 65%)"


@given(OUTCOMES)
def test_independent_outcomes_get_the_clopper_pearson_interval(outcomes):
    exact = binomtest(sum(outcomes), len(outcomes)).proportion_ci()
    assert astuple(estimate_proportion(outcomes)) == pytest.approx((np.mean(outcomes), exact.low, exact.high))


@given(OUTCOMES, st.integers(2, 4))
def test_repeating_each_patients_outcome_does_not_narrow_the_interval(outcomes, repeat_count):
    patients = range(len(outcomes))
    trial_counts = [repeat_count] * len(outcomes)
    clustered = estimate_proportion_from_counts(np.multiply(outcomes, repeat_count), trial_counts, patients=patients)
    assert astuple(clustered) == pytest.approx(astuple(estimate_proportion(outcomes)))


def test_interval_covers_the_true_proportion_of_clustered_outcomes():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        success_counts = rng.binomial(4, rng.beta(0.3, 0.7, 40))
        estimate = estimate_proportion_from_counts(success_counts, [4] * 40, patients=range(40))
        covered.append(estimate.low <= 0.3 <= estimate.high)
    assert 0.93 <= np.mean(covered) <= 0.99


def test_proportion_without_observations_is_undefined():
    assert np.isnan(astuple(estimate_proportion_from_counts(0, 0))).all()


def test_outcomes_of_one_patient_count_as_one_observation():
    few, many = (estimate_proportion([True, False] * count, patients=["p"] * 2 * count) for count in (1, 50))
    assert astuple(many) == pytest.approx(astuple(few))
    assert many.low < 0.01 and many.high > 0.99
