"""Grade scales, and the options that set their thresholds."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mammoseg import MammosegError
from mammoseg.tasks.bac.grades import BAC_SCALE
from mammoseg.tasks.density.task import DENSITY_SCALE
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import format_mask_thresholds


def test_bac_thresholds_are_inclusive_upper_bounds():
    grades = [BAC_SCALE.classify(area) for area in (0, 0.01, 10, 10.01, 25, 25.01)]
    assert grades == ["none", "mild", "mild", "moderate", "moderate", "severe"]


@given(score=st.floats(1, 4), thresholds=st.lists(st.floats(1, 4), min_size=3, max_size=3, unique=True).map(sorted))
def test_density_categories_agree_with_numpy(score, thresholds):
    assert DENSITY_SCALE.classify(score, thresholds) == "ABCD"[np.digitize(score, thresholds, right=True)]


def test_each_scale_parses_only_its_own_spellings():
    texts = ["0", "1", "4", " MILD ", "c", "Extremely  dense", "indeterminate", ""]
    assert [BAC_SCALE.parse(text) for text in texts] == [0, 1, None, 1, None, None, None, None]
    assert [DENSITY_SCALE.parse(text) for text in texts] == [None, 0, 3, None, 2, 3, None, None]


@pytest.mark.parametrize("thresholds", [(25, 10), (0, 10), (10, 10), (10,), (1, 2, 3), (10, math.inf), (math.nan, 5)])
def test_invalid_thresholds_are_refused(thresholds):
    with pytest.raises(MammosegError, match="BAC grade thresholds must be 2 positive numbers in ascending order"):
        AnalysisOptions.from_arguments(bac_bands=thresholds)


def test_threshold_text_that_readers_masks_hash_equals_that_of_release_0_4():
    assert format_mask_thresholds(AnalysisOptions()) == "mild=10.0 moderate=25.0"
    options = AnalysisOptions(grade_thresholds={"bac": (2, 8.5), "density": (1.2, 2, 3)})
    assert format_mask_thresholds(options) == "mild=2.0 moderate=8.5"
