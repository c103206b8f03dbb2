"""Building the network and the loss that a recipe or a model card names."""

import pkgutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.types import PathLike
from mammoseg.inference.model_card import WEIGHTS_FILE, read_card, resolve_model_directory
from mammoseg.losses import build_loss
from mammoseg.networks import Network, build_network
from mammoseg.networks.external import ExternalNetwork
from mammoseg.training.engine.global_state import preserve_global_state
from mammoseg.training.recipe import Recipe
from mammoseg.training.recipe_sections import ComponentChoice

_NETWORKS_WITH_IMAGENET_WEIGHTS = ("pretrained", "classifier")
_CLASSIFICATION_LOSS = "cross-entropy"


def load_network(model: PathLike, *, network_class: str | None = None) -> Network:
    """Load a model's network into PyTorch, in evaluation mode.

    Args:
        model: A model directory, or a bundled model's name such as `"mass"`.
        network_class: For a model that was trained with your own network class, that class's import path.
            Code that only the model card names is never imported.
    """
    directory = resolve_model_directory(model)
    choice = ComponentChoice(**read_card(directory).network)
    require_trusted_network(choice.name, network_class, directory)
    with preserve_global_state():  # building a network draws random weights
        return _build_network_with_weights(choice, directory).eval()


def require_trusted_network(card_name: str, requested_name: str | None, directory: Path) -> None:
    """Raise `MammosegError` if a model card names an import path that the user did not name too.

    Args:
        card_name: The network's name in the card.
        requested_name: The network's name in the user's recipe or call.
        directory: The model directory, for the message.
    """
    if _is_import_path(card_name) and card_name != requested_name:
        raise MammosegError(
            f"{directory}: its card names the class {card_name!r}, which is imported only if you name it too: "
            f"--set network.name={card_name}, or network_class={card_name!r} from Python"
        )


def build_recipe_network(recipe: Recipe, *, resuming: bool) -> Network:
    """Build the recipe's network with its initial weights.

    Args:
        recipe: The run's recipe. Its seed decides the random weights.
        resuming: A checkpoint will replace the weights, so none are loaded or downloaded.
    """
    torch.manual_seed(recipe.training.seed)
    if recipe.training.start_from and not resuming:
        return _build_network_with_weights(recipe.network, resolve_model_directory(recipe.training.start_from))
    return _build_network(recipe.network, download=not resuming)


def build_recipe_loss(recipe: Recipe) -> nn.Module:
    """Build the loss that `recipe` names."""
    torch.manual_seed(recipe.training.seed)
    name, options = recipe.loss.name, recipe.loss.options
    try:
        if _is_import_path(name):
            return _instantiate_module(name, options)
        if recipe.is_segmentation:
            return build_loss(name, **options)
        if name != _CLASSIFICATION_LOSS:
            raise ValueError(f"name must be {_CLASSIFICATION_LOSS!r} for the task {recipe.task}, got {name!r}")
        return nn.CrossEntropyLoss(**options)
    except (ValueError, TypeError) as error:
        raise MammosegError(f"loss: {describe_error(error)}") from None


def _is_import_path(name: str) -> bool:
    return "." in name


def _instantiate_module(import_path: str, options: dict[str, Any]) -> nn.Module:
    try:
        factory = pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{import_path} cannot be imported ({error}); is its directory on PYTHONPATH?") from None
    module = factory(**options)
    if not isinstance(module, nn.Module):
        raise TypeError(f"{import_path} must return a torch.nn.Module, got {type(module).__name__}")
    return module


def _build_network(choice: ComponentChoice, *, download: bool) -> Network:
    options = choice.options
    if choice.name in _NETWORKS_WITH_IMAGENET_WEIGHTS and not download:
        options["pretrained"] = False
    try:
        if _is_import_path(choice.name):
            module = _instantiate_module(choice.name, options)
            return module if isinstance(module, Network) else ExternalNetwork(module)
        return build_network(choice.name, **options)
    except (ValueError, TypeError, RuntimeError) as error:
        raise MammosegError(f"network: {describe_error(error)}") from None
    except OSError as error:
        raise MammosegError(
            f"the encoder's ImageNet weights cannot be downloaded ({describe_error(error)[:120]}); start from a "
            "bundled model with --from, or from random weights with --set network.pretrained=false"
        ) from None


def _build_network_with_weights(choice: ComponentChoice, directory: Path) -> Network:
    network = _build_network(choice, download=False)
    try:
        network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise MammosegError(f"{directory / WEIGHTS_FILE}: cannot be loaded: {describe_error(error)[:200]}") from None
    return network
