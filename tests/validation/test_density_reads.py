"""`validate` and `adapt` for a task with class outputs and its own scale."""

import numpy as np
import pytest
from phantoms import make_breast_phantom, make_dicom, read_csv_rows
from sklearn import metrics as sklearn_metrics

import mammoseg

pytestmark = pytest.mark.slow

# The reader's category for each disc radius. The model's thresholds are at larger radii.
READER_CATEGORIES = {0: "A", 10: "A", 18: "B", 28: "B", 33: "C", 38: "C", 43: "D", 50: "D"}


@pytest.fixture(scope="module")
def density_site(tmp_path_factory, density_model):
    """A directory with `images`, their `results` and `reads.csv`."""
    directory = tmp_path_factory.mktemp("density_site")
    rows = ["MRN,Density"]
    for index, (radius, category) in enumerate([*READER_CATEGORIES.items()] * 5):
        pixels = make_breast_phantom((120, 55, radius), seed=index)
        make_dicom(pixels, directory / f"images/{index}.dcm", PatientID=f"P{index}", StudyInstanceUID=f"1.2.{index}")
        rows.append(f"P{index},{category}")
    (directory / "reads.csv").write_text("\n".join(rows))
    analyze_density(directory, directory / "results", density_model)
    return directory


def analyze_density(directory, results, model):
    mammoseg.analyze(directory / "images", results, task="density", density_model=model, workers=0, report=False)


def read_categories(directory, results):
    """Return the reader's and the model's category indices, and the model's scores."""
    reads = {row["MRN"]: row["Density"] for row in read_csv_rows(directory / "reads.csv")}
    studies = read_csv_rows(results / "studies.csv")
    reference = np.array(["ABCD".index(reads[row["patient"]]) for row in studies])
    predicted = np.array(["ABCD".index(row["density_category"]) for row in studies])
    return reference, predicted, [float(row["density_score"]) for row in studies]


def test_density_validation_equals_scikit_learn(density_site, tmp_path):
    validation = mammoseg.validate(density_site / "results", tmp_path, reads=density_site / "reads.csv")
    reference, predicted, scores = read_categories(density_site, density_site / "results")
    expected = {
        "grade_kappa": sklearn_metrics.cohen_kappa_score(reference, predicted, weights="quadratic"),
        "grade_kappa_linear": sklearn_metrics.cohen_kappa_score(reference, predicted, weights="linear"),
        "sensitivity": sklearn_metrics.recall_score(reference >= 2, predicted >= 2),
        "auc": sklearn_metrics.roc_auc_score(reference >= 2, scores),
    }
    assert expected["grade_kappa"] < 1
    assert {name: validation.metrics[name].value for name in expected} == pytest.approx(expected)
    confusion = read_csv_rows(tmp_path / "confusion.csv")
    assert [row["model"] for row in confusion[:4]] == list("ABCD")
    assert [int(row["reads"]) for row in confusion] == sklearn_metrics.confusion_matrix(
        reference, predicted
    ).ravel().tolist()


def test_adapt_fits_three_density_thresholds(density_site, tmp_path):
    adaptation = mammoseg.adapt(
        density_site / "results", tmp_path / "model", task="density", reads=density_site / "reads.csv"
    )
    assert [(step.name, step.adopted) for step in adaptation.steps] == [("bands", True)]
    assert all(fitted < default for fitted, default in zip(adaptation.card.bands, (1.5, 2.5, 3.5), strict=True))
    analyze_density(density_site, tmp_path / "results", tmp_path / "model")
    reference, predicted, _ = read_categories(density_site, tmp_path / "results")
    assert predicted.tolist() == reference.tolist()
