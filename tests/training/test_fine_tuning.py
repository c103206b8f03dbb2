import shutil

import pytest
import torch
from phantoms import make_breast_phantom, make_labelled_dataset, save_image
from safetensors.torch import load_file, save_file
from small_runs import ONE_STEP, run_training

import mammoseg
from mammoseg import MammosegError
from mammoseg.inference.model_card import PostprocessingConfig, get_bundled_model_directory, read_card
from mammoseg.training.builders import build_recipe_network, load_network
from mammoseg.training.engine.optimization import compute_learning_rate_factor
from mammoseg.training.resume import plan_run

MINIMAL_SETTINGS = ["sampling.patch=32", "training.epochs=1", "training.learning_rate=1e-9", "augmentation.enhance=0"]
# No confidence threshold: the small model's confidence varies with the number of threads that trained it.
STARTING_POSTPROCESSING = PostprocessingConfig(threshold=0.35, min_confidence=0.0, min_area_px=4)


def copy_model_with_fields(model, directory, **fields):
    shutil.copytree(model, directory)
    read_card(directory).model_copy(update=fields).save(directory)
    return directory


def plan_fine_tuning(*settings, recipe="mass", starting="mass", directory):
    return plan_run(recipe, [*settings, f"training.start_from='{starting}'"], directory / "run.json")[0]


@pytest.mark.slow
def test_few_images_retain_the_operating_point_and_the_card_inherits_terms(trained, manifest, tmp_path):
    text = {"caveat": "Films only.", "limits": ("No implants.",), "terms": "Theirs.", "trained_on": "0123456789"}
    start = copy_model_with_fields(trained, tmp_path / "start", decision=STARTING_POSTPROCESSING, **text)
    settings = [*MINIMAL_SETTINGS, "card.terms=Mine."]
    tuned = mammoseg.train(manifest, recipe="mass", out=tmp_path / "out", settings=settings, start_from=start)
    card, starting = tuned.card, read_card(start)
    assert (card.network, card.preparation, card.decision) == (
        starting.network,
        starting.preparation,
        STARTING_POSTPROCESSING,
    )
    assert ("Mine." in card.terms, "Theirs." in card.terms, "Films only." in card.caveat) == (True, True, True)
    assert "No implants." in card.limits
    assert any("false positives on normal breasts were not measured" in limit for limit in card.limits)
    assert set(card.trained_on.split()) == {"0123456789", *read_card(trained).trained_on.split()}
    assert [result.metric for result in tuned.starting_metrics] == [result.metric for result in card.results]
    assert tuned.starting_metrics[0].value == pytest.approx(card.results[0].value, abs=0.2)
    for before, after in zip(load_network(start).parameters(), load_network(tuned.directory).parameters(), strict=True):
        torch.testing.assert_close(before, after, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_enough_validation_patients_replace_an_operating_point_that_detects_nothing(trained, tmp_path):
    manifest = make_labelled_dataset(tmp_path / "data", patients=12, views=1)
    head, *rows = manifest.read_text().splitlines()
    lines = [f"{head},has_mass,split", *(f"{row},1,{'val' if i > 1 else 'train'}" for i, row in enumerate(rows))]
    lines += [
        f"{save_image(tmp_path / f'{i}.png', make_breast_phantom(seed=100 + i))},,n{i},1,0.14,0,val" for i in range(10)
    ]
    manifest.write_text("\n".join(lines))
    rejects_everything = STARTING_POSTPROCESSING.model_copy(update={"min_confidence": 1.0})
    # On the display's scale, a breast without a mass is not rescaled until its noise looks like one.
    start = copy_model_with_fields(trained, tmp_path / "start", decision=rejects_everything)
    settings = [*MINIMAL_SETTINGS, "preparation.intensity=display", "training.learning_rate=0.01", "training.epochs=15"]
    settings += ["grafts=unset", "augmentation=unset", "sampling.per_image=16", "sampling.on_false_mark=0"]
    tuned = mammoseg.train(manifest, recipe="mass", out=tmp_path / "out", settings=settings, start_from=start)
    assert tuned.card.decision.min_confidence < 1
    assert tuned.starting_metrics[0].value == 0 < tuned.card.results[0].value


def test_setting_is_applied_or_refused(tmp_path):
    starting = read_card(get_bundled_model_directory("mass"))
    default = plan_fine_tuning(directory=tmp_path)
    assert (default.postprocessing, default.inference, default.preprocessing) == (
        starting.decision,
        starting.inference,
        starting.preparation,
    )
    overrides = "inference.tile=256", "preparation.longest_side=400", "decision.threshold=0.45"
    recipe = plan_fine_tuning(*overrides, "network.pretrained.frozen=['stem']", directory=tmp_path)
    assert (recipe.inference.tile, recipe.preprocessing.longest_side, recipe.postprocessing.threshold) == (
        256,
        400,
        0.45,
    )
    assert (recipe.network.options["frozen"], recipe.postprocessing.min_confidence) == (
        ["stem"],
        default.postprocessing.min_confidence,
    )
    for setting in (
        "network.width=8",
        "network.pretrained.width=8",
        "network.name=unet",
        "network.local_contrast=true",
    ):
        with pytest.raises(MammosegError, match="fix the network"):
            plan_fine_tuning(setting, directory=tmp_path)
    (tmp_path / "mine.toml").write_text('extends = "mass"\n[decision]\nmin_area_px = 7')
    from_user_file = plan_fine_tuning(recipe=tmp_path / "mine.toml", directory=tmp_path)
    assert from_user_file.postprocessing == starting.decision.model_copy(update={"min_area_px": 7})


def test_warmup_ends_within_a_tenth_of_a_short_run(tmp_path):
    training = plan_fine_tuning(
        "training={epochs=30,warmup_steps=150,schedule='constant'}", directory=tmp_path
    ).training
    assert [compute_learning_rate_factor(training, step, 2) for step in (0, 5, 6)] == [1 / 7, 6 / 7, 1]
    assert compute_learning_rate_factor(training, 149, 1000) == 150 / 151


@pytest.mark.slow
def test_run_depends_on_its_starting_weights_and_not_on_their_path(trained, manifest, tmp_path):
    def step(start):
        return run_training(
            manifest, tmp_path / "run", [*MINIMAL_SETTINGS, ONE_STEP, f"training.start_from='{start}'"]
        ).state.step

    moved = shutil.copytree(trained, tmp_path / "moved")
    assert (step(trained), step(moved)) == (1, 2)
    weights = load_file(trained / "weights.safetensors")
    save_file({key: value + 1 for key, value in weights.items()}, moved / "weights.safetensors")
    with pytest.raises(MammosegError, match=r"other settings \(starting_weights\)"):
        step(moved)


@pytest.mark.parametrize("task", ["mass", "bac"])
@pytest.mark.slow
def test_bundled_model_starts_a_run_without_a_download(task, tmp_path, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("a download"))
    started = build_recipe_network(
        plan_fine_tuning(recipe=task, starting=task, directory=tmp_path), resuming=False
    ).state_dict()
    stored = load_file(get_bundled_model_directory(task) / "weights.safetensors")
    assert all(torch.equal(value, stored[key].to(value.dtype)) for key, value in started.items())


def test_recipe_incompatible_with_the_starting_model_is_refused(tmp_path):
    with pytest.raises(MammosegError, match=r"sampling\.patch"):
        plan_fine_tuning(recipe="rau-net", starting="bac", directory=tmp_path)
    with pytest.raises(MammosegError, match="is a bac model"):
        plan_fine_tuning(starting="bac", directory=tmp_path)
