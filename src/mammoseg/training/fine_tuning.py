"""What a fine-tuning run inherits from the model that it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_file_digest
from mammoseg.inference.model_card import WEIGHTS_FILE, ModelCard, read_card, resolve_model_directory
from mammoseg.training.builders import require_trusted_network
from mammoseg.training.recipe import Recipe, read_user_settings
from mammoseg.training.recipe_sections import ComponentChoice

_WARMUP_FRACTION = 0.1
_TRAINING_ONLY_OPTIONS = ("frozen", "pretrained", "drop_path")  # network options that do not change the architecture


@dataclass(frozen=True)
class StartingModel:
    """The model that a run fine-tunes.

    Attributes:
        directory: Its model directory.
        card: Its model card.
        weights_digest: Digest of its weights. None if the run may have started from other weights than the
            directory holds now.
    """

    directory: Path
    card: ModelCard
    weights_digest: str | None


def read_starting_model(name: str, task: str) -> StartingModel:
    """Read a model's card, and check that the model can be fine-tuned.

    Args:
        name: A model directory, or a bundled model's name.
        task: The recipe's task.
    """
    directory = resolve_model_directory(name)
    card = read_card(directory)
    if card.task != task:
        raise MammosegError(f"{directory}: this is a {card.task} model, but the recipe is for {task}")
    if not (directory / WEIGHTS_FILE).is_file():
        raise MammosegError(f"{directory}: the model cannot be fine-tuned without its {WEIGHTS_FILE}")
    return StartingModel(directory, card, compute_file_digest(directory / WEIGHTS_FILE))


def inherit_from_starting_model(
    recipe: Recipe, source: str | Path, settings: Sequence[str]
) -> tuple[Recipe, StartingModel | None]:
    """Give a fine-tuning recipe its starting model's network, preprocessing, inference and post-processing.

    Args:
        recipe: The requested recipe. Without `training.start_from` it is returned as it is.
        source: Its name or file. Post-processing parameters in the user's own file override the model's.
        settings: The user's `section.key=value` changes, which override the model's too.
    """
    if not recipe.training.start_from:
        return recipe, None
    starting_model = read_starting_model(recipe.training.start_from, recipe.task)
    card = starting_model.card
    network = ComponentChoice(**card.network)
    require_trusted_network(network.name, recipe.network.name, starting_model.directory)

    inherited: dict[str, Any] = {
        # In a sub-table, an option is overridden by both `network.width` and `network.unet.width`.
        "network": ComponentChoice(name=network.name, **{network.name: network.options}),
        "preprocessing": card.preparation,
        "inference": card.inference,
    }
    if card.output == "logits":  # training produces logits, to which thresholds for raw scores do not apply
        user_keys = read_user_settings(source).get("decision", ())
        user_values = {key: getattr(recipe.postprocessing, key) for key in user_keys}
        inherited["postprocessing"] = card.decision.model_copy(update=user_values)
    if recipe.training.warmup_fraction is None:
        inherited["training"] = recipe.training.model_copy(update={"warmup_fraction": _WARMUP_FRACTION})
    recipe = recipe.model_copy(update=inherited).override(*settings)

    requested_network = recipe.network.flatten()
    original, requested = network.model_dump(), requested_network.model_dump()
    for key in original | requested:
        if original.get(key) != requested.get(key) and key not in _TRAINING_ONLY_OPTIONS:
            raise MammosegError(
                f"network.{key} cannot be set, since the weights of {starting_model.directory} fix the network"
            )
    return recipe.model_copy(update={"network": requested_network}), starting_model
