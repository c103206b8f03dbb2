"""The density task, with a phantom model."""

import numpy as np
import pytest
from onnx import helper
from phantoms import (
    make_breast_phantom,
    make_brightness_model,
    make_density_model,
    make_dicom,
    read_csv_rows,
    save_onnx_graph,
)
from pydicom.sr.codedict import codes
from scipy.special import softmax

import mammoseg
from mammoseg.images.mammogram import Header
from mammoseg.tasks.density.task import DENSITY_SCALE, DensityResult, DensityTask
from mammoseg.tasks.views import BreastViews, MeasuredView

RADIUS_BY_CATEGORY = {"A": 0, "B": 28, "C": 40, "D": 50}


def make_phantom(category):
    return make_breast_phantom((120, 55, RADIUS_BY_CATEGORY[category]))


def make_constant_model(directory, logits, **card_fields):
    """Write a density model that gives these logits for every image."""
    make_density_model(directory, **card_fields)
    nodes = [helper.make_node("Identity", ["constant"], ["logits"])]
    save_onnx_graph(directory, nodes, {"constant": [logits]}, {"logits": [1, len(logits)]})
    return directory


def test_score_is_the_expected_category_under_the_softmax(tmp_path):
    logits = [0.5, 2, 1, -1]
    prediction = mammoseg.predict(make_phantom("A"), "density", model=make_constant_model(tmp_path, logits))
    assert prediction.result.score == pytest.approx(softmax(logits) @ [1, 2, 3, 4], abs=1e-3)
    assert list(prediction.result.probabilities_by_category.values()) == pytest.approx(softmax(logits), abs=1e-4)
    assert prediction.figures["density_category"] == "B"
    assert not prediction.mask.any()
    assert "Breast density: B (score 2.15)" in repr(prediction)


def test_card_thresholds_decide_the_category(tmp_path):
    model = make_constant_model(tmp_path, [0.5, 2, 1, -1], bands=(1.2, 2.0, 3.1))
    figures = mammoseg.predict(make_phantom("A"), "density", model=model).figures
    assert (figures["density_category"], figures["density_thresholds"]) == ("C", "1.2 2 3.1")


@pytest.mark.parametrize(
    ("make_model", "reason"),
    [
        (lambda directory: make_constant_model(directory, [0, 1, 2]), "must give 4 class scores, got 3"),
        (lambda directory: make_constant_model(directory, [0, np.nan, 2, 1]), "not finite"),
        (lambda directory: make_density_model(directory, bands=(10, 25)), "must be 3 positive numbers"),
        (lambda directory: make_brightness_model(directory, "density"), "needs the outputs"),
    ],
)
def test_unsuitable_model_is_refused(tmp_path, make_model, reason):
    with pytest.raises(mammoseg.MammosegError, match=reason):
        mammoseg.predict(make_phantom("A"), "density", model=make_model(tmp_path))


def test_tables_have_each_image_and_the_study_mean(analyze, tmp_path):
    for category, side, view in zip("ABCD", "LLRR", ["CC", "MLO"] * 2, strict=True):
        path = tmp_path / f"in/{category}.dcm"
        make_dicom(make_phantom(category), path, ImageLaterality=side, ViewPosition=view, PixelSpacing=None)
    results = analyze(tmp_path / "in", task="density", report=False)
    image_rows = read_csv_rows(results.out / "images.csv")
    assert [row["density_category"] for row in image_rows] == list("ABCD")
    (study_row,) = read_csv_rows(results.out / "studies.csv")
    mean_score = np.mean([float(row["density_score"]) for row in image_rows])
    assert float(study_row["density_score"]) == pytest.approx(mean_score, abs=1e-3)
    assert (study_row["density_category"], study_row["complete"]) == (DENSITY_SCALE.classify(mean_score), "1")
    assert not (results.out / "masks").exists()


def make_view(score, thresholds=DENSITY_SCALE.thresholds, **header_fields):
    category = DENSITY_SCALE.classify(score, thresholds) if score else None
    return MeasuredView(
        "", Header(**header_fields), DensityResult(score=score, category=category, thresholds=thresholds)
    )


@pytest.mark.parametrize(
    ("views", "is_complete", "expected"),
    [
        pytest.param([make_view(2), make_view(3.2)], True, (2.6, "C"), id="mean"),
        pytest.param([make_view(2), make_view(4, special_view=True)], True, (2, "B"), id="special view"),
        pytest.param([make_view(2), make_view(4, partial_view=True)], True, (2, "B"), id="partial view"),
        pytest.param([make_view(2), make_view(4, kind="synthesized")], True, (2, "B"), id="synthesized beside FFDM"),
        pytest.param([make_view(4, kind="synthesized")], True, (4, "D"), id="only synthesized"),
        pytest.param([make_view(4, special_view=True)], True, (None, None), id="no standard view"),
        pytest.param([make_view(2)], False, (None, None), id="missing view"),
        pytest.param([make_view(2), make_view(None)], True, (None, None), id="view without a score"),
        pytest.param([make_view(2), make_view(2, (1.1, 1.2, 1.3))], True, (2, None), id="mixed thresholds"),
    ],
)
def test_study_score_is_the_mean_of_the_standard_views_or_blank(views, is_complete, expected):
    summary = DensityTask().summarize([BreastViews("L", tuple(views), is_complete)])
    assert (summary.score, summary.category) == expected


def test_results_without_density_stay_complete_and_gain_it_without_other_network_runs(analyze, network_runs, tmp_path):
    path = make_dicom(make_phantom("C"), tmp_path / "a.dcm")
    analyze(path, task="mass", report=False)
    (before,) = results = analyze(path, task="bac", report=False)
    (row,) = read_csv_rows(results.out / "studies.csv")
    assert (row["complete"], row["density_category"], row["density_score"]) == ("1", "", "")
    network_runs.clear()

    (after,) = analyze(path, report=False)

    assert network_runs == []
    assert (after.mass, after.bac) == (before.mass, before.bac)
    (row,) = read_csv_rows(results.out / "studies.csv")
    assert (row["complete"], row["density_category"]) == ("1", "C")


def test_category_codes_are_those_of_dicom_cid_6000():
    standard = {(code.value, code.scheme_designator, code.meaning) for code in codes.cid6000.concepts.values()}
    assert {DensityTask().get_grade_code(label) for label in DENSITY_SCALE.labels} == standard
