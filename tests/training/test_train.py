import logging
import os
import random
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from phantoms import read_csv_rows
from small_runs import ONE_STEP, SMALL_SETTINGS, have_equal_weights, run_training
from typer.testing import CliRunner

import mammoseg
from mammoseg import MammosegError
from mammoseg.cli import app
from mammoseg.core.output_directory import open_output_directory, walk_input_files
from mammoseg.datasets.manifest import read_manifest, write_manifest
from mammoseg.inference.model import Model, load_model
from mammoseg.inference.model_card import read_card
from mammoseg.simulation.dataset import simulate_dataset
from mammoseg.training.builders import build_recipe_network, load_network
from mammoseg.training.engine.checkpoint import RunState
from mammoseg.training.packaging.feature_maps import draw_feature_maps
from mammoseg.training.recipe import load_recipe


@pytest.mark.slow
def test_training_produces_a_model_that_segments_the_phantoms(trained, manifest, tmp_path):
    metrics = mammoseg.evaluate(manifest, tmp_path, model=trained).metrics
    assert metrics["dice_pooled"].value > 0.7
    assert metrics["images_trained_on"].value == len(read_card(trained).trained_on.split()) == 10
    assert len(read_csv_rows(trained / "history.csv")) == 10
    assert (trained / "curves.png").exists()
    assert len({(row["patient"], row["split"]) for row in read_csv_rows(trained / "split.csv")}) == 6
    assert load_recipe(trained / "recipe.toml") == load_recipe("mass", SMALL_SETTINGS)
    assert b"site-packages" not in (trained / "model.onnx").read_bytes()


@pytest.mark.slow
def test_card_metrics_equal_evaluate_on_the_validation_rows(trained, manifest, tmp_path):
    splits = {row["image"]: row["split"] for row in read_csv_rows(trained / "split.csv")}
    write_manifest(tmp_path / "m.csv", [replace(c, split=splits[str(c.image)]) for c in read_manifest(manifest)])
    metrics = mammoseg.evaluate(tmp_path / "m.csv", tmp_path / "out", model=trained, split="val").metrics
    card_values = {result.metric: result.value for result in read_card(trained).results}
    assert {"dice_pooled", "dice_mean"} < card_values.keys()
    assert card_values == {name: metrics[name].value for name in card_values}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file() and path.name[0] != "."}


@pytest.mark.slow
def test_model_without_a_checkpoint_is_never_overwritten(trained, manifest, tmp_path):
    directory = shutil.copytree(trained, tmp_path / "model")
    (directory / "checkpoint.pt").unlink()
    before = read_files(directory)
    again = mammoseg.train(
        manifest, recipe="mass", out=directory, settings=[*SMALL_SETTINGS, "training.max_minutes=1e-9"]
    )
    assert (again.finished, again.card) == (True, read_card(trained))
    for setting in ("training.epochs=11", "training.seed=1", "export.int8=true"):
        with pytest.raises(MammosegError, match="--from"):
            mammoseg.train(manifest, recipe="mass", out=directory, settings=[*SMALL_SETTINGS, setting])
    write_manifest(tmp_path / "fewer.csv", read_manifest(manifest)[1:])
    with pytest.raises(MammosegError, match=r"other settings \(images\)"):
        mammoseg.train(tmp_path / "fewer.csv", recipe="mass", out=directory, settings=SMALL_SETTINGS)
    assert read_files(directory) == before
    (directory / "run.json").unlink()
    with pytest.raises(MammosegError, match="would be overwritten"):
        mammoseg.train(manifest, recipe="mass", out=directory, settings=SMALL_SETTINGS)


@pytest.mark.parametrize("name", ["run.json", "card.json", "history.csv"])
def test_foreign_file_is_not_overwritten(manifest, tmp_path, name):
    (tmp_path / name).write_text('{"tool": "other"}')
    with pytest.raises(MammosegError, match=f"already has {name}"):
        mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=SMALL_SETTINGS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("command", ["train", "compare", "simulate"])
def test_locked_directory_is_refused(manifest, tmp_path, command):
    with open_output_directory(tmp_path, "analyze", []), pytest.raises(MammosegError, match="in use by another run"):
        if command == "simulate":
            simulate_dataset(manifest, tmp_path)
        else:
            getattr(mammoseg, command)(manifest, recipe="mass", out=tmp_path, settings=SMALL_SETTINGS)


@pytest.mark.slow
def test_more_epochs_resume_preserve_an_edited_card_and_restore_global_state(trained, manifest, tmp_path):
    def capture_global_state():
        loggers = [logging.getLogger(name).level for name in ("", "lightning.pytorch", "torch.onnx")]
        random_states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return (
            loggers,
            random_states,
            [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
            dict(os.environ),
        )

    directory = shutil.copytree(trained, tmp_path / "model")
    read_card(directory).model_copy(update={"terms": "Mine."}).save(directory)
    before = capture_global_state()
    assert mammoseg.train(
        manifest, recipe="mass", out=directory, settings=[*SMALL_SETTINGS, "training.epochs=11"]
    ).finished
    assert capture_global_state() == before
    history = read_csv_rows(directory / "history.csv")
    assert (len(history), history[:10]) == (11, read_csv_rows(trained / "history.csv"))
    assert ["Mine." in path.read_text() for path in (directory / "edited").iterdir()] == [True]


@pytest.mark.parametrize("setting", ["training.seed=1", "training.epochs=9"])
@pytest.mark.slow
def test_changed_setting_is_refused(trained, manifest, tmp_path, setting):
    with pytest.raises(MammosegError, match=rf"other settings \({setting.partition('=')[0]}\)"):
        run_training(manifest, shutil.copytree(trained, tmp_path / "model"), [*SMALL_SETTINGS, setting])


@pytest.mark.slow
def test_settings_may_change_after_a_failure_before_the_first_checkpoint(manifest, tmp_path):
    with pytest.raises(MammosegError, match="not finite"):
        run_training(manifest, tmp_path, [*SMALL_SETTINGS, "training.learning_rate=1e30"])
    assert run_training(manifest, tmp_path, [*SMALL_SETTINGS, "training.epochs=1"]).finished


@pytest.mark.parametrize("directory", ["trained", "mass", "bac"])
@pytest.mark.slow
def test_onnx_and_safetensors_hold_the_same_network(directory, trained):
    model = load_model(trained if directory == "trained" else directory)
    image = np.random.default_rng(0).random((75, 53), np.float32)
    with torch.no_grad():
        expected = load_network(model.directory).eval()(torch.from_numpy(image)[None, None])[0, 0].numpy()
    np.testing.assert_allclose(model.session.run(image), expected, atol=0.05)


@pytest.mark.slow
def test_early_stopping_ends_one_epoch_after_the_best(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "training.epochs=30", "training.patience=1", "training.keep=dice_pooled"]
    state = run_training(manifest, tmp_path, settings).state
    assert len(state.history) == state.best_epoch + 1 < 30


@pytest.mark.slow
def test_missing_densities_are_predicted_and_labels_are_retained(manifest, density_model, tmp_path, monkeypatch):
    monkeypatch.setattr("mammoseg.training.data.density.load_model", lambda **_: load_model(density_model))
    incomplete = manifest.with_name("incomplete.csv")
    incomplete.write_text(manifest.read_text().replace(",2,", ",,").replace(",3,", ",,"))
    fit = run_training(incomplete, tmp_path, [*SMALL_SETTINGS, ONE_STEP, "loss.name=d-asp"])

    label_by_image = {str(case.image): case.density for case in read_manifest(incomplete)}
    paths = [row["image"] for row in read_csv_rows(tmp_path / "split.csv") if row["split"] == "train"]
    assert None in map(label_by_image.get, paths)
    for path, image in zip(paths, fit.objective.training_images, strict=True):
        predicted = "ABCD".index(mammoseg.predict(path, "density", model=density_model).result.category) + 1
        assert image.density == (label_by_image[path] or predicted)


@pytest.mark.slow
def test_learning_curves_are_not_input_images(trained):
    assert (trained / "curves.png").exists()
    assert not list(walk_input_files(trained))


@pytest.mark.slow
def test_frozen_parameters_are_unchanged_and_int8_export_is_close(manifest, tmp_path):
    network = ["network.pretrained=false", "network.encoder=test_convnext", "network.width=4", "network.levels=3"]
    settings = [
        *network,
        "preparation.longest_side=64",
        "sampling.patch=32",
        "training.epochs=1",
        "training.averaging=0",
        "export.int8=true",
    ]
    directory = mammoseg.train(manifest, recipe="mass-large", out=tmp_path, settings=settings).directory
    start = build_recipe_network(load_recipe("mass-large", settings), resuming=False).state_dict()
    end = RunState.load(directory / "checkpoint.pt").best_weights
    changed_keys = {key for key in start if not torch.equal(start[key], end[key])}
    assert any("mlp" in key for key in changed_keys)
    assert any("conv_dw" in key for key in start)
    assert not any("conv_dw" in key for key in changed_keys)

    image = np.random.default_rng(0).random((75, 53), np.float32)
    int8_output = Model(directory).session.run(image)
    assert b"MatMulInteger" in (directory / "model.onnx").read_bytes()
    mammoseg.train(manifest, recipe="mass-large", out=directory, settings=[*settings, "export.int8=false"])
    assert b"MatMulInteger" not in (directory / "model.onnx").read_bytes()
    np.testing.assert_allclose(int8_output, Model(directory).session.run(image), atol=0.05)
    with pytest.raises(MammosegError, match="has 'stm' in its name"):
        build_recipe_network(load_recipe("mass-large", [*settings, "network.frozen=stm"]), resuming=False)


@pytest.mark.slow
def test_feature_maps_are_drawn(trained, manifest, tmp_path):
    draw_feature_maps(manifest.parent / "images/0.png", str(trained), tmp_path / "maps.png")
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_imported_scu_net_reproduces_the_published_values(real_data, tmp_path):
    checkpoint = real_data / "scu-net/SCUNet_dice_512_512_best_nosigmoid.pt"
    assert CliRunner().invoke(app, ["import", "scu-net", str(checkpoint), "--out", str(tmp_path)]).exit_code == 0
    r, c = np.mgrid[:512, :512]
    image = 0.5 * np.sin(r / 37) * np.cos(c / 53) + 3 * np.exp(-((c - 256 - 60 * np.sin(r / 50)) ** 2) / 18)
    model = Model(tmp_path)
    raw = model.session.run(image)
    assert (raw.mean(), raw.max()) == pytest.approx((0.00333211, 0.496518), abs=1e-5)
    assert (model.card.output, model.card.decision.threshold) == ("score", 0.65)


def test_every_loss_starts_from_the_same_weights():
    first, second = (
        build_recipe_network(load_recipe("mass", [*SMALL_SETTINGS, f"loss.name={n}"]), resuming=False)
        for n in ("hybrid", "lr-asp")
    )
    assert have_equal_weights(first.state_dict(), second.state_dict())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script with workers needs a main guard")
@pytest.mark.slow
def test_script_without_a_main_guard_runs_once_with_workers(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "training.epochs=1", "training.workers=1"]
    call = f"run_training(Path({str(manifest)!r}), Path({str(tmp_path / 'run')!r}), {settings!r})"
    script = tmp_path / "script.py"
    script.write_text(f"from pathlib import Path\nfrom small_runs import run_training\nprint({call}.state.step)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.stdout == "5\n"
