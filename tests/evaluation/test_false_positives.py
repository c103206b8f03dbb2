"""False positives on images and patients without a mass."""

from dataclasses import astuple

import pytest
from phantoms import make_breast_phantom, make_brightness_model, make_disc_mask, read_csv_rows, save_image
from scipy.stats import binomtest

import mammoseg
from mammoseg.core.errors import MammosegError
from mammoseg.inference.model_card import LogisticCalibration, PostprocessingConfig

SMALL, LARGE = (80, 40, 6), (160, 40, 16)
# The patient, the view, the bright spots, and whether there is a mass. By default only a large spot is detected.
IMAGES = [
    ("with mass", "CC", [LARGE], 1),
    ("with mass", "MLO", [SMALL], 0),
    ("false positive", "CC", [SMALL, LARGE], 0),
    ("false positive", "MLO", [], 0),
    ("false positive", "MLO", [], 0),
    ("low confidence", "CC", [SMALL], 0),
    ("true negative", "MLO", [], 0),
    ("partly labelled", "CC", [], 0),
    ("partly labelled", "MLO", [LARGE], ""),
]


@pytest.fixture
def evaluate(tmp_path, skip_plots):
    postprocessing = PostprocessingConfig(
        chance=LogisticCalibration(intercept=-5.5, mean=0, peak=0, area=1), min_confidence=0.5
    )
    model = make_brightness_model(tmp_path / "model", "mass", decision=postprocessing)
    save_image(tmp_path / "mask.png", make_disc_mask(*LARGE))

    def run_evaluation(with_patient_ids=True, **options):
        lines = ["image,mask,patient,view,has_mass"]
        for index, (patient, view, spots, has_mass) in enumerate(IMAGES):
            save_image(tmp_path / f"{index}.png", make_breast_phantom(*spots, seed=index))
            lines.append(
                f"{index}.png,{'mask.png' if has_mass else ''},{patient if with_patient_ids else ''},{view},{has_mass}"
            )
        (tmp_path / "set.csv").write_text("\n".join(lines))
        return mammoseg.evaluate(
            tmp_path / "set.csv", tmp_path / "scores", **{"model": model, "by": ["view"]} | options
        )

    return run_evaluation


def test_patient_rate_counts_only_patients_with_all_images_negative(evaluate, tmp_path):
    result = evaluate()
    assert result.metrics["marks_per_mass_free_image"].value == pytest.approx(1 / 7)
    assert result.subgroups["view", "CC"]["mass_free_women_marked"].value == pytest.approx(1 / 2)
    exact = binomtest(1, 3).proportion_ci()
    assert astuple(result.metrics["mass_free_women_marked"]) == pytest.approx((1 / 3, exact.low, exact.high))
    curve = [[float(cell) for cell in row.values()] for row in read_csv_rows(tmp_path / "scores/froc.csv")]
    assert [point[1:] for point in curve] == [
        pytest.approx([1 / 8, 1, 1 / 7, 1 / 3], abs=1e-4),
        pytest.approx([4 / 8, 1, 4 / 7, 2 / 3], abs=1e-4),
    ]


def test_lower_threshold_moves_operating_point_and_anonymous_images_give_no_patient_rate(evaluate):
    result = evaluate(with_patient_ids=False, mass_confidence=0.1)
    assert result.metrics["marks_per_mass_free_image"].value == pytest.approx(4 / 7)
    assert "mass_free_women_marked" not in result.metrics


def test_confidence_threshold_is_refused_for_saved_predictions(evaluate, tmp_path):
    with pytest.raises(MammosegError, match="needs a model"):
        evaluate(model=None, predictions=tmp_path, mass_confidence=0.1)
