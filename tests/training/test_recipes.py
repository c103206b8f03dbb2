import pytest

from mammoseg import MammosegError
from mammoseg.losses import LOSS_NAMES
from mammoseg.training.builders import build_recipe_loss
from mammoseg.training.engine.optimization import compute_learning_rate_factor
from mammoseg.training.recipe import list_recipe_names, load_recipe
from mammoseg.training.recipe_sections import AugmentationConfig


@pytest.mark.parametrize("name", [name for name in list_recipe_names() if load_recipe(name).is_segmentation])
def test_every_segmentation_recipe_accepts_every_loss(name):
    built = {type(build_recipe_loss(load_recipe(name, [f"loss.name={loss}"]))) for loss in LOSS_NAMES}
    assert len(built) > 10


def test_asp_recipes_have_the_papers_settings():
    for name, alpha, theta, initial in (("asp-inbreast", 2, 0.5, 0.125), ("asp-cbis", 2.5, 0.25, 0.25)):
        recipe = load_recipe(name, ["loss.name=d-asp"])
        assert (recipe.preprocessing.shape, recipe.training.batch_size, recipe.training.learning_rate) == (
            (256, 256),
            4,
            1e-4,
        )
        assert (recipe.network.name, recipe.augmentation) == ("au-net", AugmentationConfig())
        assert (recipe.loss.options["dice_weight"], recipe.loss.options["theta"]) == (alpha, [theta, theta, 0.85, 0.95])
        assert recipe.override("loss.name=cr-asp").loss.options["bce_weight"] == initial


def test_rau_net_recipe_has_the_papers_settings():
    recipe = load_recipe("rau-net")
    preparation, training = recipe.preprocessing, recipe.training
    assert (preparation.shape, preparation.mean, preparation.std) == ((640, 640), 0.3, 0.2)
    assert (training.betas, training.batch_size, training.epochs, training.selection_metric) == (
        (0.5, 0.999),
        1,
        70,
        "dice+jaccard",
    )
    assert [compute_learning_rate_factor(training, epoch * 10, 10) for epoch in (0, 20, 45, 70)] == [1, 1, 0.5, 0]


def test_file_extends_a_recipe_and_settings_override_both(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "mass"\n[training]\nepochs = 3\nseed = 4')
    recipe = load_recipe(
        tmp_path / "mine.toml", ["training.epochs=5", "network.width=16", "training.clip_gradient=unset"]
    )
    assert (recipe.name, recipe.training.epochs, recipe.training.seed) == ("mine", 5, 4)
    assert (recipe.network.options["width"], recipe.training.clip_gradient) == (16, None)
    assert recipe.override("network.pretrained=false").network.options == recipe.network.options | {"pretrained": False}
    assert recipe.override("network.pretrained.width=8").network.options["width"] == 8
    assert recipe.override("network.unet.width=8").network.options["width"] == 16
    without_sub_table = load_recipe("asp-inbreast", ["network.name=pretrained", "network.pretrained=false"])
    assert without_sub_table.network.options["pretrained"] is False


@pytest.mark.parametrize(
    ("recipe", "setting", "expected_message"),
    [
        ("masses", "name=a", "one of asp-cbis"),
        ("mass", "training.epoch=5", "training.epoch"),
        ("mass", "training.epochs=0", "greater than 0"),
        ("mass", "training.epochs", "section.key=value"),
        ("density", "training.keep=dice_mean", "'kappa' or 'last'"),
        ("mass", "simulation.arteries=0.5", "spacing_mm"),
    ],
)
def test_invalid_setting_is_named(recipe, setting, expected_message):
    with pytest.raises(MammosegError, match=expected_message):
        load_recipe(recipe, [setting])
