"""Runs, a study and a model that 0.2.0 wrote, on synthetic images. `settings.json` has each one's settings."""

import json
import shutil
from pathlib import Path

import pytest
from phantoms import read_csv_rows
from small_runs import run_training

import mammoseg
from mammoseg.inference.model_card import read_card


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("stored-by-0.2.0.zip"), tmp_path)
    return tmp_path, tmp_path / "data/manifest.csv", json.loads((tmp_path / "settings.json").read_bytes())


def read_losses(run):
    return [float(row["loss"]) for row in read_csv_rows(run / "history.csv")]


@pytest.mark.slow
def test_run_stopped_after_one_step_ends_with_the_stored_losses(stored, capsys):
    directory, manifest, settings = stored
    trained = mammoseg.train(manifest, recipe="mass", out=directory / "mass", settings=settings["mass"])
    assert trained.finished
    assert "Resuming from step 1." in capsys.readouterr().err
    # Intensity normalisation differs slightly from that release's, so the remaining losses do too.
    assert read_losses(trained.directory) == pytest.approx(read_losses(directory / "finished"), rel=1e-2)


@pytest.mark.slow
def test_bac_run_resumes_with_its_stored_recipe(stored):
    directory, manifest, settings = stored
    run = run_training(manifest, directory / "bac", settings["bac"], "bac")
    assert (run.finished, run.state.step, len(run.state.history)) == (True, 6, 2)


@pytest.mark.slow
def test_finished_model_is_served_and_unchanged_without_its_checkpoint(stored):
    directory, manifest, settings = stored
    model = directory / "finished"
    (model / "checkpoint.pt").unlink()
    card = read_card(model)
    assert mammoseg.train(manifest, recipe="mass", out=model, settings=settings["mass"]).card == card
    assert mammoseg.evaluate(manifest, directory / "scores", model=model).metrics["images_scored"].value == 6


@pytest.mark.slow
def test_comparison_retains_finished_runs_and_resumes_the_incomplete_one(stored, capsys):
    directory, manifest, settings = stored
    out = directory / "study"
    (stored_summary,), results = (
        read_csv_rows(out / "summary.csv"),
        {path: path.read_bytes() for path in out.rglob("result.json")},
    )
    study = mammoseg.compare(
        manifest, recipe="asp-inbreast", out=out, losses=["hybrid", "lr-asp"], folds=2, settings=settings["study"]
    )
    assert "Resuming from step 1." in capsys.readouterr().err
    assert (study.finished, len(results)) == (True, 3)
    assert all(path.read_bytes() == content for path, content in results.items())
    summary = read_csv_rows(out / "summary.csv")
    assert len(summary) == 2
    # The description is reworded, and so few patients no longer get an interval.
    values = {key: value for key, value in stored_summary.items() if not key.endswith(("_low", "_high", "data"))}
    assert len(values) > 20
    assert {key: summary[0][key] for key in values} == values
