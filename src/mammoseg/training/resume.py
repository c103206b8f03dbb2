"""The run configuration: the settings that a run started with, which hold until it ends, also across releases."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mammoseg import __version__
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_file
from mammoseg.inference.model_card import get_bundled_model_directory
from mammoseg.training.fine_tuning import StartingModel, inherit_from_starting_model, read_starting_model
from mammoseg.training.recipe import (
    Recipe,
    Table,
    build_recipe,
    list_recipe_keys,
    load_recipe,
    read_user_settings,
)

RECIPE_FILE = "recipe.toml"

_STARTING_WEIGHTS_KEY = "starting_weights"
_RELEASE_KEY = "release"


def plan_run(source: str | Path, settings: Iterable[str], config_path: Path) -> tuple[Recipe, StartingModel | None]:
    """Return the recipe to follow, and the model to fine-tune, if any.

    A release may change a packaged recipe or a bundled model. A run that another release started therefore takes its
    stored settings in place of both.

    Args:
        source: A packaged recipe's name, or a TOML file.
        settings: Changes of the form `section.key=value`.
        config_path: The run configuration. It need not exist.
    """
    settings = list(settings)
    config = _read_run_config(config_path)
    if config and config.get(_RELEASE_KEY) != __version__:
        recipe = _restore_recipe(config, config_path.with_name(RECIPE_FILE), source, settings)
        if recipe:
            return recipe, _restore_starting_model(config, recipe)
    return inherit_from_starting_model(load_recipe(source, settings), source, settings)


def _restore_recipe(config: Table, recipe_path: Path, source: str | Path, settings: Sequence[str]) -> Recipe | None:
    """Apply the user's settings to the stored ones. Returns None if the run is not one of the recipe `source`."""
    unmodified = load_recipe(source)
    stored = _parse_stored_recipe(config, unmodified)
    if stored is None:
        return None
    # The run configuration lacks the sections that may change, which `recipe.toml` has. A comparison has no such file.
    complete = load_recipe(recipe_path) if recipe_path.is_file() else unmodified
    table = complete.model_dump(exclude_none=True) | stored.dump_fixed_settings()
    table = read_user_settings(source, table) | {"name": unmodified.name}
    recipe = build_recipe(table, settings, str(source))
    if (recipe.name, recipe.task) != (complete.name, unmodified.task) and recipe_path.is_file():
        return None
    if not recipe.training.start_from:
        return recipe
    # The starting model replaced these sections of the user's file, and only `settings` applied on top.
    inherited = {name: getattr(stored, name) for name in ("network", "preprocessing", "inference")}
    recipe = recipe.model_copy(update=inherited).override(*settings)
    return recipe.model_copy(update={"network": recipe.network.flatten()})


def _restore_starting_model(config: Table, recipe: Recipe) -> StartingModel | None:
    if not recipe.training.start_from:
        return None
    starting_model = read_starting_model(recipe.training.start_from, recipe.task)
    stored_digest = config.get(_STARTING_WEIGHTS_KEY)  # 0.2.0 stored none
    is_bundled = starting_model.directory == get_bundled_model_directory(recipe.task)
    if stored_digest is None or (is_bundled and stored_digest != starting_model.weights_digest):
        return replace(starting_model, weights_digest=None)
    return starting_model


def is_run_config(path: Path) -> bool:
    """Return whether the file at `path` holds the settings of a training run."""
    return {"format_version", "images", "preparation", "training"} <= _read_run_config(path).keys()


def record_run_config(
    path: Path,
    recipe: Recipe,
    starting_model: StartingModel | None,
    invariants: Table,
    *,
    allow_more_epochs: bool = False,
    allow_any_method: bool = False,
) -> None:
    """Write a run's configuration, or raise `MammosegError` if `path` holds another.

    Args:
        path: The configuration file.
        recipe: The run's recipe.
        starting_model: The model that is fine-tuned, if any.
        invariants: Values beside the recipe that must not change, such as a digest of the images.
        allow_more_epochs: Accept a higher `training.epochs`.
        allow_any_method: Do not record the names of the network and the loss, which a comparison varies.
    """
    invariants = {"format_version": 1, _RELEASE_KEY: __version__, **invariants}
    if starting_model and starting_model.weights_digest:
        invariants[_STARTING_WEIGHTS_KEY] = starting_model.weights_digest
    if path.exists():
        config = _read_run_config(path)
        invariants[_RELEASE_KEY] = config.get(_RELEASE_KEY)
        if starting_model and _STARTING_WEIGHTS_KEY in config:  # a release may have replaced the bundled model
            invariants.setdefault(_STARTING_WEIGHTS_KEY, config[_STARTING_WEIGHTS_KEY])
        if not _check_changes(path, config, recipe, invariants, allow_more_epochs):
            return
    settings = recipe.dump_fixed_settings()
    if allow_any_method:
        del settings["network"]["name"], settings["loss"]["name"]
    write_file(path, json.dumps(invariants | settings, indent=2))


def _check_changes(path: Path, config: Table, recipe: Recipe, invariants: Table, allow_more_epochs: bool) -> list[str]:
    """Return the keys that differ from the stored configuration, or raise if one of them must not."""
    stored = _parse_stored_recipe(config, recipe)
    if stored is None:
        raise MammosegError(f"{path}: not the settings of a run that can be resumed; choose another --out")
    # Compared as recipes, a setting that did not exist when the run started has its default.
    changed_keys = _find_changed_keys(stored.dump_fixed_settings(), recipe.dump_fixed_settings())
    recipe_keys = list_recipe_keys()
    stored_invariants = {key: value for key, value in config.items() if key not in recipe_keys}
    changed_keys += _find_changed_keys(stored_invariants, invariants)

    allowed_keys = set()
    if _STARTING_WEIGHTS_KEY in config:  # the same weights may have another path
        allowed_keys.add("training.start_from")
    if allow_more_epochs and recipe.training.epochs > stored.training.epochs:
        allowed_keys.add("training.epochs")
    if refused_keys := [key for key in changed_keys if key not in allowed_keys]:
        raise MammosegError(
            f"{path.parent} holds a run with other settings ({', '.join(refused_keys)}); choose another --out"
        )
    return changed_keys


def _read_run_config(path: Path) -> Table:
    """Returns an empty table if the file is missing or is no JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _parse_stored_recipe(config: Table, requested: Recipe) -> Recipe | None:
    """Returns None if `config` holds no recipe. A comparison stores no method names, so those are `requested`'s."""
    recipe_keys = list_recipe_keys()
    table = {key: value for key, value in config.items() if key in recipe_keys}
    try:
        table["network"] = {"name": requested.network.name} | table["network"]
        table["loss"] = {"name": requested.loss.name} | table["loss"]
        return Recipe.model_validate({"name": requested.name} | table)
    except (KeyError, TypeError, ValidationError):
        return None


def _find_changed_keys(old: Any, new: Any, dotted_key: str = "") -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [dotted_key.lstrip(".")]
    changed_keys = []
    for key in old | new:
        changed_keys += _find_changed_keys(old.get(key), new.get(key), f"{dotted_key}.{key}")
    return changed_keys
