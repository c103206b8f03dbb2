"""Evaluation of a task whose model outputs class probabilities."""

import numpy as np
import pytest
from phantoms import make_breast_phantom, read_csv_rows, save_image
from sklearn import metrics as sklearn_metrics

import mammoseg
from mammoseg import MammosegError

RADIUS_BY_CATEGORY = {"A": 0, "B": 28, "C": 40, "D": 50}
# Each patient's label, and the categories that the phantom model gives to the left and to the right breast.
PATIENTS = ["A AA", "A AB", "B BB", "B CB", "C CC", "C BB", "D DD", "D CD", "A AA", "D DD", "B BB", "C CD"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("density")
    lines = ["image,patient,laterality,density"]
    for patient, (label, _, *categories) in enumerate(PATIENTS):
        for laterality, category in zip("LR", categories, strict=True):
            name = f"{patient}{laterality}.png"
            pixels = make_breast_phantom((120, 60, RADIUS_BY_CATEGORY[category]), seed=len(lines))
            save_image(directory / name, pixels)
            lines.append(f"{name},p{patient},{laterality},{label if patient % 2 else 'ABCD'.index(label) + 1}")
    (directory / "manifest.csv").write_text("\n".join([*lines, "unlabelled.png,other,L,"]))
    return directory / "manifest.csv"


@pytest.mark.slow
def test_density_metrics_equal_scikit_learn(manifest, density_model, tmp_path):
    result = mammoseg.evaluate(manifest, tmp_path, model=density_model)
    true = np.repeat(["ABCD".index(patient[0]) for patient in PATIENTS], 2)
    predicted = np.array(["ABCD".index(category) for patient in PATIENTS for category in patient[2:]])
    scores = [float(row["score"]) for row in read_csv_rows(tmp_path / "per_image.csv")]
    expected = {
        "grade_kappa": sklearn_metrics.cohen_kappa_score(true, predicted, weights="quadratic"),
        "grade_kappa_linear": sklearn_metrics.cohen_kappa_score(true, predicted, weights="linear"),
        "grade_accuracy": sklearn_metrics.accuracy_score(true, predicted),
        "auc": sklearn_metrics.roc_auc_score(true >= 2, scores),
        "sensitivity": sklearn_metrics.recall_score(true >= 2, predicted >= 2),
        "specificity": sklearn_metrics.recall_score(true < 2, predicted < 2),
        "left_right_agreement": np.mean(predicted[::2] == predicted[1::2]),
        "left_right_kappa": sklearn_metrics.cohen_kappa_score(predicted[::2], predicted[1::2], weights="quadratic"),
    }
    assert {name: result.metrics[name].value for name in expected} == pytest.approx(expected)
    assert all(result.metrics[name].low < value for name, value in expected.items())
    confusion = [int(row["images"]) for row in read_csv_rows(tmp_path / "confusion.csv")]
    assert confusion == sklearn_metrics.confusion_matrix(true, predicted).ravel().tolist()
    assert result.metrics["images_left_out"].value == 1
    assert "dice_pooled" not in result.metrics
    assert {path.name for path in tmp_path.glob("*.png")} == {"confusion.png", "subgroups.png"}


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plots")
def test_stored_density_results_score_as_the_model_does(manifest, density_model, analyze, tmp_path):
    results = analyze(manifest, task="density", density_model=density_model, report=False)
    from_results = mammoseg.evaluate(manifest, tmp_path / "scores", predictions=results.out, by=["density"])
    from_model = mammoseg.evaluate(manifest, tmp_path / "scores", model=density_model, by=["density"])
    assert from_results.images == from_model.images


def test_mask_files_are_refused_as_density_predictions(manifest, tmp_path):
    with pytest.raises(MammosegError, match="density has no masks"):
        mammoseg.evaluate(manifest, tmp_path / "scores", predictions=manifest.parent, task="density")
