"""Model ids, model names, the model cache, and named outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from phantoms import make_breast_phantom, make_brightness_model, make_density_model, save_onnx_graph, save_phantom_card
from scipy.special import expit, softmax

import mammoseg
from mammoseg import MammosegError
from mammoseg.inference.model import Model, load_model
from mammoseg.inference.model_card import (
    LogisticCalibration,
    PostprocessingConfig,
    get_bundled_model_directory,
    read_card,
    resolve_model_directory,
)
from mammoseg.inference.sliding_window import InferenceConfig

# The settings of the two models of 0.4.0. The expected ids are those that 0.4.0 computes with the stub networks below.
RELEASED_MASS_SETTINGS = {
    "preparation": {"longest_side": 576},
    "inference": {"views": [{"scale": 1.0}, {"scale": 0.7, "upside_down": True}]},
    "decision": {
        "threshold": 0.3,
        "min_confidence": 0.35,
        "min_area_px": 40,
        "chance": {"intercept": -5.5565, "mean": 0.8299, "peak": 0.1952, "area": 0.6766},
    },
    "network": {},
}
RELEASED_BAC_SETTINGS = {
    "preparation": {"spacing_mm": 0.14, "intensity": "power"},
    "inference": {"tile": 1280, "margin": 7, "scout_above": 0.96, "full_speckle": 3.5},
    "decision": {
        "min_confidence": 0.95,
        "core_px": 50,
        "companion_confidence": 0.8,
        "link_px": 7,
        "indeterminate_below_mm2": 2.0,
        "fade": 0.8,
    },
    "least_change": {"amount": 10.0, "share": 0.4},
    "network": {"scout": 16},
}


@pytest.mark.parametrize(
    ("task", "settings", "expected_id", "expected_network_id"),
    [
        ("mass", RELEASED_MASS_SETTINGS, "mammoseg-mass@c31b25de84", "5d94622c3f4ec3cab691"),
        ("bac", RELEASED_BAC_SETTINGS, "mammoseg-bac@2edae3f1fd", "13f901a0fe9e29b8009f"),
    ],
)
def test_released_cards_keep_their_model_ids(tmp_path, task, settings, expected_id, expected_network_id):
    card = {"name": f"mammoseg-{task}", "task": task, "training_data": "", "terms": "", "caveat": "", **settings}
    (tmp_path / "card.json").write_text(json.dumps(card))
    (tmp_path / "model.onnx").write_bytes(b"network")
    (tmp_path / "scout.onnx").write_bytes(b"proposal network")
    model = Model(tmp_path)
    assert (model.id, model.network_id) == (expected_id, expected_network_id)
    model.card.save(tmp_path)
    assert Model(tmp_path).id == expected_id
    assert "outputs" not in json.loads((tmp_path / "card.json").read_text())


def test_optional_settings_are_serialized_only_when_set():
    assert not {"chance", "fade"} & PostprocessingConfig().model_dump().keys()
    assert not {"margin", "scout_above", "full_speckle"} & InferenceConfig().model_dump().keys()
    config = PostprocessingConfig(fade=0.5, chance=LogisticCalibration(intercept=-5, mean=0, peak=0, area=1))
    assert PostprocessingConfig.model_validate_json(config.model_dump_json()) == config


def test_only_a_bare_string_names_a_bundled_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bac").mkdir()  # a directory without a card is no model
    assert resolve_model_directory("bac") == get_bundled_model_directory("bac")
    for name in ("./bac", "bac/", Path("bac")):
        assert resolve_model_directory(name) == Path("bac")
    assert resolve_model_directory("my_model") == Path("my_model")


def test_name_of_both_a_bundled_and_a_local_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_brightness_model(tmp_path / "bac", "bac")
    with pytest.raises(MammosegError, match=r"ambiguous: write \./bac"):
        load_model("bac")
    assert load_model("./bac").card.name == "bright"
    assert load_model(task="bac").directory == get_bundled_model_directory("bac")


def test_model_is_cached_until_its_files_change(tmp_path):
    first = load_model(make_brightness_model(tmp_path, "mass"))
    first_id = first.id
    assert load_model(str(tmp_path), task="mass") is first
    assert load_model(make_brightness_model(tmp_path, "mass", level=0.9)).id != first_id
    with pytest.raises(MammosegError, match="a mass model, not a bac model"):
        load_model(tmp_path, task="bac")


def test_model_may_have_class_probabilities_and_a_probability_map(tmp_path):
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["mean"]),
        helper.make_node("Mul", ["mean", "weights"], ["classes"]),
        helper.make_node("Neg", ["image"], ["map"]),
    ]
    save_onnx_graph(tmp_path, nodes, {"weights": [[1, 5, -3]]}, {"classes": [1, 3], "map": [1, 1, "h", "w"]})
    save_phantom_card(tmp_path, "mass", outputs={"shape": "class_probabilities", "mask": "probability_map"})
    preprocessed = mammoseg.network_input(make_breast_phantom(), tmp_path)
    model = Model(tmp_path)
    expected_classes = softmax(preprocessed.pixels.mean() * np.array([1, 5, -3]))
    assert model.predict_class_probabilities(preprocessed) == {"shape": pytest.approx(expected_classes, abs=1e-4)}
    expected_map = expit(-preprocessed.pixels) * preprocessed.region
    np.testing.assert_allclose(model.predict_probability_map(preprocessed), expected_map, atol=1e-6)


def test_network_that_contradicts_its_card_is_refused(tmp_path):
    save_phantom_card(make_density_model(tmp_path), "mass")
    with pytest.raises(MammosegError, match=r"declares output 0 as probability_map.*shapes \(1, 4\)"):
        mammoseg.predict(make_breast_phantom(), model=tmp_path)


def test_card_with_two_probability_maps_is_refused(tmp_path):
    card = json.loads((make_brightness_model(tmp_path, "mass") / "card.json").read_text())
    card["outputs"] = {"first": "probability_map", "second": "probability_map"}
    (tmp_path / "card.json").write_text(json.dumps(card))
    with pytest.raises(MammosegError, match="at most one probability_map"):
        read_card(tmp_path)
