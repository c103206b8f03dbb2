"""A run keeps the settings that it started with, also when a release changes the packaged recipe."""

import json

import pytest

from mammoseg import MammosegError
from mammoseg.training.recipe import load_recipe
from mammoseg.training.resume import plan_run, record_run_config

SETTINGS = ["training.epochs=3"]
EARLIER_PACKAGED_SETTINGS = ["loss.name=hybrid", "loss.hybrid.bce_weight=8", "grafts=unset", "sampling.repeat=unset"]


def write_earlier_run_config(path, recipe, **invariants):
    """Write `run.json` as a release did that recorded no version, and lacked some of today's settings."""
    config = recipe.dump_fixed_settings()
    del config["training"]["peak_weight"], config["simulation"]["pasted_mimics"], config["data"]["density_source"]
    path.write_text(json.dumps(config | {"format_version": 1, **invariants}))


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "run.json"


def test_run_of_an_earlier_release_resumes_with_its_stored_recipe(config_path):
    assert plan_run("mass", SETTINGS, config_path)[0].loss.name == "pooled-hybrid"
    write_earlier_run_config(config_path, load_recipe("mass", [*EARLIER_PACKAGED_SETTINGS, *SETTINGS]), images="abc")
    recipe, _ = plan_run("mass", SETTINGS, config_path)
    assert (recipe.loss.name, recipe.loss.options["bce_weight"], recipe.copy_paste.erase_probability) == (
        "hybrid",
        8,
        0,
    )
    record_run_config(config_path, recipe, None, {"images": "abc"})
    with pytest.raises(MammosegError, match=r"other settings \(images\)"):
        record_run_config(config_path, recipe, None, {"images": "other"})
    with pytest.raises(MammosegError, match=r"other settings \(grafts.erase\)"):
        record_run_config(config_path, *plan_run("mass", ["grafts.erase=0.5"], config_path), {"images": "abc"})


def test_stored_recipe_still_applies_after_epochs_are_raised(config_path):
    write_earlier_run_config(config_path, load_recipe("mass", [*EARLIER_PACKAGED_SETTINGS, *SETTINGS]))
    for _ in range(2):
        recipe, _ = plan_run("mass", ["training.epochs=5"], config_path)
        record_run_config(config_path, recipe, None, {}, allow_more_epochs=True)
        assert (recipe.loss.name, recipe.training.epochs) == ("hybrid", 5)


def test_another_recipe_is_refused_for_a_run_of_an_earlier_release(config_path):
    stored = load_recipe("mass", EARLIER_PACKAGED_SETTINGS)
    write_earlier_run_config(config_path, stored)
    config_path.with_name("recipe.toml").write_text(stored.to_toml())
    with pytest.raises(MammosegError, match="other settings"):
        record_run_config(config_path, *plan_run("mass-large", [], config_path), {})


def test_omitted_setting_is_refused_for_a_run_of_this_release(config_path):
    record_run_config(config_path, *plan_run("mass", ["training.seed=3"], config_path), {})
    with pytest.raises(MammosegError, match=r"other settings \(training.seed\)"):
        record_run_config(config_path, *plan_run("mass", [], config_path), {})


@pytest.mark.parametrize("invariants", [{}, {"starting_weights": "digest of an earlier bundled model"}])
def test_fine_tuning_resumes_after_the_bundled_model_is_replaced(config_path, invariants):
    settings = ["training.start_from=mass", "decision.link_px=3"]
    stored = load_recipe("mass", [*settings, "training.warmup_share=0.1", "decision.min_confidence=0.6"])
    stored = stored.override("network=unset", "network={name='unet',width=8}")
    write_earlier_run_config(config_path, stored, **invariants)
    recipe, starting_model = plan_run("mass", settings, config_path)
    assert (recipe, starting_model.weights_digest) == (stored, None)
    record_run_config(config_path, recipe, starting_model, {})
    with pytest.raises(MammosegError, match="other settings"):
        record_run_config(config_path, *plan_run("mass", [*settings, "decision.link_px=4"], config_path), {})
