import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import make_brightness_model, read_csv_rows

from mammoseg import MammosegError, adapt, validate
from mammoseg.adaptation import fine_tuning
from mammoseg.adaptation.threshold_fitting import Trial, fit_grade_thresholds, fit_operating_point
from mammoseg.adaptation.threshold_sweep import list_candidates
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import PostprocessingConfig, read_card
from mammoseg.metrics.diagnostic_accuracy import RatingPairs
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.results.record import Record
from mammoseg.tasks.registry import TASKS


@pytest.mark.slow
def test_adapted_model_grades_as_the_reader_does(site, tmp_path, network_runs):
    sheet = site.write_sheet(tmp_path / "Dr Secret.csv")
    results, _ = site.copy_results(tmp_path)
    adaptation = adapt(results, tmp_path / "model", task="bac", reads=sheet)
    assert {step.name: step.adopted for step in adaptation.steps} == {"network": False, "rule": True, "bands": True}
    step = adaptation.steps[1]
    assert (step.before["specificity"].value, step.after["specificity"].value) == (0.5, 1)
    assert 15 < adaptation.card.bands[0] < 28 < 36 < adaptation.card.bands[1] < 56
    gains = [row for row in read_csv_rows(tmp_path / "model/adaptation.csv") if row["when"] == "gain"]
    assert [(row["step"], row["metric"]) for row in gains] == [("rule", "balanced_accuracy"), ("bands", "grade_kappa")]

    studies = site.analyze(results, bac_model=tmp_path / "model", task="bac").studies
    labels = ["none", "mild", "moderate", "severe"]
    assert {study.patient: labels.index(study.bac.grade) for study in studies} == site.grades
    assert network_runs == []
    assert "TRAINED OR ADAPTED ON 48 OF THEM" in validate(results, tmp_path / "validation", reads=sheet).data
    assert adaptation.card.caveat == read_card(site.models["bac_model"]).caveat
    for name in ("card.json", "adaptation.csv"):
        text = (tmp_path / "model" / name).read_text()
        assert not any(word in text for word in ("Secret", str(tmp_path), "MLO.dcm", '"00001', ",00001"))


@pytest.mark.slow
def test_user_thresholds_override_the_models(analyze, site, tmp_path):
    model = make_brightness_model(tmp_path / "model", "bac", bands=(100, 200))
    runs = [analyze(site.images / "00015", bac_model=model, bac_bands=bands) for bands in (None, (10, 25))]
    assert [run.studies[0].bac.grade for run in runs] == ["mild", "severe"]


@pytest.mark.slow
def test_too_few_reads_retain_a_local_starting_model_without_pytorch(site, tmp_path):
    local_model = shutil.copytree(site.models["bac_model"], tmp_path / "bac")  # named like the bundled model
    (local_model / "LICENSE").write_text("Research only.")
    (local_model / "split.csv").write_text("image,patient")
    sheet = site.write_sheet(tmp_path / "reads.csv", dict(list(site.grades.items())[:12]))
    program = "import sys; sys.modules['torch'] = None; from mammoseg.cli import main; main()"
    arguments = ["adapt", site.results, "--reads", sheet, "--task", "bac", "--from", "./bac", "--out", "model"]
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert "Operating point: unchanged: too few reads" in process.stdout, process.stderr
    assert Model(tmp_path / "model").id == Model(local_model).id
    names = {path.name for path in (tmp_path / "model").glob("[!.]*")}
    assert names == {"card.json", "model.onnx", "LICENSE", "adaptation.csv"}
    with pytest.raises(MammosegError, match="this is the starting model"):
        adapt(site.results, tmp_path / "model", task="bac", reads=sheet, start_from=tmp_path / "model")


@pytest.mark.parametrize(("initial_confidence", "adopted"), [(0.5, False), (0.05, True)])
def test_operating_point_changes_only_for_a_better_one(initial_confidence, adopted):
    rng = np.random.default_rng(0)
    is_positive, no_grades = rng.random(80) < 0.4, np.full(80, np.nan)
    confidence = rng.normal(0.3 + 0.4 * is_positive, 0.2)  # so the best threshold is 0.5
    pairs = RatingPairs(np.arange(80), np.ones(80), is_positive, no_grades, is_positive, no_grades, confidence)
    initial = PostprocessingConfig(min_confidence=initial_confidence)
    trials = [
        Trial(candidate, replace(pairs, predicted_positive=confidence > candidate.min_confidence), no_grades)
        for candidate in list_candidates(TASKS["mass"], initial, only_stricter=False)
    ]
    step, selected, _ = fit_operating_point(trials)
    assert step.adopted == adopted
    assert selected.postprocessing.min_confidence == pytest.approx(0.5, abs=0.11)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.sampled_from(["bac", "density"]), st.lists(st.floats(0.02, 0.98), min_size=3, max_size=3), st.floats(0.2, 5))
def test_fitted_thresholds_ascend_for_any_readers_thresholds(task, quantiles, gain):
    scale = TASKS[task].grade_scale
    values = gain * np.random.default_rng(0).uniform(0.1, 1.2, 60) * scale.thresholds[-1]
    reference = np.digitize(values, np.quantile(values, sorted(quantiles))).astype(float)
    predicted = np.array([scale.labels.index(scale.classify(value)) for value in values], float)
    is_positive, is_predicted_positive = reference >= scale.positive_index, predicted >= scale.positive_index
    pairs = RatingPairs(np.arange(60), np.ones(60), is_positive, reference, is_predicted_positive, predicted, values)
    trial = Trial(PostprocessingConfig(), pairs, values)
    _, thresholds = fit_grade_thresholds(trial, trial, scale, scale.thresholds)
    assert len(thresholds) == len(scale.thresholds)
    assert all(lower < upper for lower, upper in pairwise((0, *thresholds)))


@pytest.mark.slow
@pytest.mark.parametrize(("level", "adopted"), [(0.75, True), (0.2, False)])
def test_fine_tuned_network_is_adopted_only_with_better_held_out_dice(site, tmp_path, monkeypatch, level, adopted):
    results, studies = site.copy_results(tmp_path)
    for study in studies:
        save_mask(ReadStore(results), study.records[0], "mass", "A", site.masks[study.patient])
    tuned_model = make_brightness_model(tmp_path / "tuned", "mass", level)
    training_rows = []

    def fake_train(manifest, **_):
        training_rows.extend(read_csv_rows(manifest))
        return SimpleNamespace(directory=tuned_model)

    monkeypatch.setitem(sys.modules, "mammoseg.training.train", SimpleNamespace(train=fake_train))
    monkeypatch.setattr(fine_tuning, "_find_unmet_requirement", lambda *_: "")
    step = adapt(results, tmp_path / "model", task="mass").steps[0]
    assert (step.adopted, step.patient_count, len(training_rows)) == (adopted, 16, 32)
    expected_model = tuned_model if adopted else site.models["mass_model"]
    assert (tmp_path / "model/model.onnx").read_bytes() == (expected_model / "model.onnx").read_bytes()


@pytest.mark.slow
def test_without_the_images_only_grade_thresholds_are_fitted(site, tmp_path, monkeypatch):
    monkeypatch.setattr(Record, "path", tmp_path / "missing.dcm")
    sheet = site.write_sheet(tmp_path / "reads.csv")
    adaptation = adapt(site.results, tmp_path / "model", task="bac", reads=sheet)
    assert [step.name for step in adaptation.steps if step.adopted] == ["bands"]
    assert "it needs the images, and 36 cannot be read" in adaptation.summary()
    other_model = make_brightness_model(tmp_path / "other", "bac", 0.7)
    with pytest.raises(MammosegError, match="images must be where they were analysed"):
        adapt(site.results, tmp_path / "model", task="bac", reads=sheet, start_from=other_model)
    assert read_card(tmp_path / "model") == adaptation.card
