"""The measurement of masses, their confidence threshold, and their matching between views."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import SHAPE, make_breast_phantom, make_brightness_model, make_dicom, read_csv_rows
from scipy import ndimage
from scipy.special import expit, logit
from skimage.measure import label, regionprops

import mammoseg
from mammoseg.images.mammogram import Spacing
from mammoseg.images.preprocessing import PreprocessingConfig
from mammoseg.inference.model_card import LogisticCalibration, PostprocessingConfig
from mammoseg.tasks.mass.matching_features import MatchingFeatures
from mammoseg.tasks.mass.measurements import measure_masses
from mammoseg.tasks.mass.view_matching import MassDetection, group_into_lesions

ANTERIOR = (120, 100, 8)
POSTERIOR = (120, 25, 8)


def write_study(directory, **spots_by_view):
    """Write a file for each keyword, such as `L_CC`, with its list of bright discs."""
    for name, spots in spots_by_view.items():
        side, view = name.split("_")[:2]
        pixels = make_breast_phantom(*spots, seed=len(name) + ord(name[0]))
        if side == "R":
            pixels = pixels[:, ::-1]
        make_dicom(pixels, directory / f"{name}.dcm", ImageLaterality=side, ViewPosition=view)
    return directory


def read_study_counts(results):
    (row,) = read_csv_rows(results.out / "studies.csv")
    return row["mass_count"], row["mass_lesions"], row["mass_lesions_both_views"]


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_measurements_agree_with_scikit_image(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((200, 150)), 5)
    mask = ndimage.binary_fill_holes(noise > noise.std())
    spacing = Spacing(row=0.1, column=0.1, source="option")
    masses_by_box = {mass.box: mass for mass in measure_masses(mask, noise, spacing)}
    regions = regionprops(label(mask))
    assert len(masses_by_box) == len(regions) > 3
    for region in regions:
        top, left, bottom, right = region.bbox
        mass = masses_by_box[left, top, right - left, bottom - top]
        assert (mass.area_px, mass.y, mass.x) == pytest.approx((region.area, *region.centroid), abs=0.051)
        assert mass.diameter_px == pytest.approx(region.feret_diameter_max, abs=1)


def test_confidence_threshold_is_applied_without_a_new_network_run(tmp_path, analyze, network_runs):
    half_size = PreprocessingConfig(intensity="display", longest_side=SHAPE[0] // 2)
    by_area = PostprocessingConfig(chance=LogisticCalibration(intercept=-5, mean=0, peak=0, area=1))
    model = make_brightness_model(tmp_path / "model", "mass", preparation=half_size, decision=by_area)
    directory = write_study(tmp_path / "in", L_CC=[(80, 40, 20), (160, 40, 10)])

    def get_confidences(**options):
        (record,) = analyze(directory, task="mass", mass_model=model, report=False, **options)
        return [mass.confidence for mass in record.masses]

    large, small = get_confidences()
    assert large == pytest.approx(expit(-5 + math.log(math.pi * 10**2)), abs=0.05)
    assert logit(large) - logit(small) == pytest.approx(math.log(4), abs=0.1)
    assert get_confidences(mass_confidence=small + 0.001) == [large]
    assert get_confidences(mass_confidence=small - 0.001) == [large, small]
    assert get_confidences(mass_confidence=1) == []
    assert len(network_runs) == 1
    assert len(mammoseg.predict(directory / "L_CC.dcm", model=model, mass_confidence=0.5).masses) == 1


@pytest.mark.parametrize("threshold", [-0.1, 50, math.nan])
def test_confidence_threshold_outside_the_unit_interval_is_refused(tmp_path, analyze, threshold):
    with pytest.raises(mammoseg.MammosegError, match=r"mass_confidence must be in \[0, 1\]"):
        analyze(tmp_path, mass_confidence=threshold)


def test_detections_are_paired_by_distance_from_the_nipple(tmp_path, analyze):
    directory = write_study(tmp_path / "in", L_CC=[ANTERIOR, POSTERIOR], L_MLO=[(100, 35, 7), (135, 100, 7)])
    results = analyze(directory, task="mass", report=False)
    assert read_study_counts(results) == ("4", "2", "2")
    rows = {(row["image"], row["mass"]): row for row in read_csv_rows(results.out / "masses.csv")}
    for row in rows.values():
        partner = rows[row["paired_image"], row["paired_mass"]]
        assert (partner["lesion"], {row["view"], partner["view"]}) == (row["lesion"], {"CC", "MLO"})
        assert abs(float(partner["x"]) - float(row["x"])) <= 10


@pytest.mark.parametrize(
    ("spots_by_view", "expected"),
    [
        pytest.param({"L_CC": [], "L_MLO": []}, ("0", "0", "0"), id="none"),
        pytest.param({"L_CC": [ANTERIOR], "L_MLO": []}, ("1", "1", "0"), id="one view"),
        pytest.param({"L_CC": [ANTERIOR], "L_MLO": [POSTERIOR]}, ("2", "2", "0"), id="different depths"),
        pytest.param({"L_CC": [(120, 60, 6)], "L_MLO": [(120, 60, 22)]}, ("2", "2", "0"), id="different sizes"),
        pytest.param(
            {"L_CC": [POSTERIOR], "L_MLO": [], "R_CC": [], "R_MLO": [POSTERIOR]}, ("2", "2", "0"), id="two breasts"
        ),
        pytest.param(
            {"R_CC": [POSTERIOR], "R_CC_again": [POSTERIOR], "R_MLO": [POSTERIOR]}, ("3", "1", "1"), id="repeated view"
        ),
        pytest.param({"L_CC": [POSTERIOR], "L_CC_again": [POSTERIOR]}, ("2", "1", ""), id="no MLO"),
        pytest.param({"_CC": [POSTERIOR], "_MLO": [POSTERIOR]}, ("2", "", ""), id="no laterality"),
    ],
)
def test_study_counts_lesions_and_leaves_unknown_counts_blank(tmp_path, analyze, spots_by_view, expected):
    results = analyze(write_study(tmp_path / "in", **spots_by_view), task="mass", report=False)
    assert read_study_counts(results) == expected


def test_detections_without_matching_features_are_not_paired():
    detections = [MassDetection("a", 1, "L", "CC", None), MassDetection("b", 1, "L", "MLO", None)]
    assert group_into_lesions(detections) is None
    assert len(group_into_lesions(detections[:1])) == 1


@st.composite
def draw_detections(draw):
    features = st.builds(MatchingFeatures, from_nipple=st.floats(0, 1), size=st.floats(0.05, 0.2), contrast=st.just(0))
    return [
        MassDetection(side + image, number, side, view, draw(features))
        for side in "LR"
        for image, view in (("a", "CC"), ("b", "MLO"), ("c", "MLO"))
        for number in range(draw(st.integers(0, 4)))
    ]


@given(detections=draw_detections(), data=st.data())
def test_lesions_partition_the_detections_in_any_order(detections, data):
    lesions = group_into_lesions(detections)
    assert group_into_lesions(data.draw(st.permutations(detections))) == lesions
    grouped = sorted((detection.image, detection.number) for lesion in lesions for detection in lesion.detections)
    assert grouped == [(detection.image, detection.number) for detection in detections]
    for lesion in lesions:
        assert len({detection.image for detection in lesion.detections}) == len(lesion.detections)
        assert len({detection.side for detection in lesion.detections}) == 1
