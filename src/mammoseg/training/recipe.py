"""A recipe: every setting of a training run, loaded from TOML."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.images.preprocessing import PreprocessingConfig
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.inference.sliding_window import InferenceConfig
from mammoseg.tasks.registry import get_task
from mammoseg.training.recipe_sections import (
    AugmentationConfig,
    CardText,
    ComponentChoice,
    CopyPasteConfig,
    DataConfig,
    ExportConfig,
    OperatingPointSelection,
    RecipeSection,
    SamplingConfig,
    SimulationConfig,
    TrainingConfig,
)

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")

MACHINE_SETTINGS = ("max_minutes", "workers", "accelerator", "precision", "tensorboard")
"""The settings of `training` that may change when a run is resumed, perhaps on another machine."""

_MAX_EXTENDS_DEPTH = 10

Table = dict[str, Any]


class Recipe(RecipeSection):
    """Every setting of a training run."""

    name: str
    """The model's name. The default is the recipe file's."""
    task: Annotated[str, AfterValidator(lambda name: get_task(name).name)]
    """The task that the model is trained for."""
    data: DataConfig = DataConfig()
    preprocessing: PreprocessingConfig = Field(alias="preparation")
    network: ComponentChoice
    loss: ComponentChoice = ComponentChoice(name="hybrid")
    sampling: SamplingConfig = SamplingConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    copy_paste: CopyPasteConfig = Field(default=CopyPasteConfig(), alias="grafts")
    simulation: SimulationConfig = SimulationConfig()
    training: TrainingConfig = TrainingConfig()
    inference: InferenceConfig = InferenceConfig()
    postprocessing: PostprocessingConfig = Field(default=PostprocessingConfig(), alias="decision")
    operating_point: OperatingPointSelection = Field(default=OperatingPointSelection(), alias="rule")
    export: ExportConfig = ExportConfig()
    card: CardText = CardText()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        has_patches, metric = self.sampling.patch is not None, self.training.selection_metric
        if not has_patches and self.preprocessing.shape is None:
            raise ValueError("training on whole images needs preparation.shape; or set sampling.patch")
        if self.simulation.is_active and not (self.preprocessing.spacing_mm and has_patches):
            raise ValueError("simulation needs preparation.spacing_mm and sampling.patch")
        if self.is_segmentation and metric == "kappa":
            raise ValueError(f"training.keep must be a Dice or 'last' for the task {self.task}, got 'kappa'")
        if not self.is_segmentation and metric not in ("kappa", "last"):
            raise ValueError(f"training.keep must be 'kappa' or 'last' for the task {self.task}, got {metric!r}")
        if not self.is_segmentation and has_patches:
            raise ValueError(f"sampling.patch must be unset, since the task {self.task} classifies whole images")
        return self

    @property
    def is_segmentation(self) -> bool:
        """Whether the task's model predicts a probability map, rather than class probabilities."""
        return get_task(self.task).has_mask

    def dump_fixed_settings(self) -> Table:
        """Return the settings that decide what is learned. The others may change when a run is resumed."""
        excluded: dict[str, Any] = dict.fromkeys(("name", "operating_point", "export", "card"), True)
        excluded["training"] = set(MACHINE_SETTINGS)
        return self.model_dump(mode="json", exclude=excluded)

    def override(self, *settings: str) -> "Recipe":
        """Return a copy with changes.

        Args:
            settings: Changes of the form `section.key=value`.
        """
        return build_recipe(self.model_dump(exclude_none=True), settings, self.name)

    def to_toml(self) -> str:
        """Return every setting as TOML that `load_recipe` reads."""
        import tomli_w

        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


def list_recipe_names() -> list[str]:
    """Return the names of the packaged recipes."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def list_recipe_keys() -> list[str]:
    """Return the top-level keys of a recipe file."""
    return [field.alias or name for name, field in Recipe.model_fields.items()]


def load_recipe(source: str | Path, settings: Iterable[str] = ()) -> Recipe:
    """Load and validate a recipe.

    Args:
        source: A packaged recipe's name, or a TOML file. A file may contain `extends = "mass"`.
        settings: Changes of the form `section.key=value`. The value `unset` restores a default.
    """
    return build_recipe(_read_table(str(source), Path()), settings, str(source))


def read_user_settings(source: str | Path, base: Table | None = None) -> Table:
    """Read the user's own recipe files, with `base` in place of the packaged recipe that they extend.

    Args:
        source: A packaged recipe's name, or a TOML file.
        base: The settings to start from. The default is none.
    """
    return _read_table(str(source), Path(), packaged_replacement=base or {})


def build_recipe(table: Table, settings: Iterable[str], source: str) -> Recipe:
    """Apply changes to a recipe's settings, and validate them.

    Args:
        table: The settings, by their keys in a recipe file.
        settings: Changes of the form `section.key=value`.
        source: The recipe's name or path, for error messages.
    """
    for setting in settings:
        change = _copy_to_top_level_options(table, _parse_setting(setting))
        table = _merge_tables(table, change)
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise MammosegError(f"recipe {source}: {describe_error(error)}") from None


def _read_table(source: str, directory: Path, packaged_replacement: Table | None = None, depth: int = 0) -> Table:
    path = directory / source
    if source in list_recipe_names():
        if packaged_replacement is not None:
            return packaged_replacement
        path = RECIPE_DIRECTORY / f"{source}.toml"
    if not path.is_file():
        raise MammosegError(f"{source}: no such recipe; give a TOML file or one of {', '.join(list_recipe_names())}")
    try:
        table = {"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise MammosegError(f"{path}: not valid TOML: {describe_error(error)}") from None
    if "extends" not in table:
        return table
    if depth > _MAX_EXTENDS_DEPTH:
        raise MammosegError(f"{path}: the recipes' `extends` keys form a cycle")
    base = _read_table(str(table.pop("extends")), path.parent, packaged_replacement, depth + 1)
    return _merge_tables(base, table)


def _parse_setting(setting: str) -> Table:
    """Convert `section.key=value` to `{"section": {"key": value}}`."""
    dotted_key, separator, text = setting.partition("=")
    if not separator:
        raise MammosegError(f"a setting must have the form section.key=value, got {setting!r}")
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()  # an unquoted string
    for key in reversed(dotted_key.strip().split(".")):
        value = {key: value}
    return value


def _merge_tables(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        base_is_table = isinstance(base.get(key), dict)
        if isinstance(value, dict):
            merged[key] = _merge_tables(base[key] if base_is_table else {}, value)
        elif value == "unset":
            merged.pop(key, None)
        elif base_is_table:  # `network.pretrained` names both a sub-table and an option in it
            merged[key] = base[key] | {key: value}
        else:
            merged[key] = value
    return merged


def _copy_to_top_level_options(table: Table, change: Table) -> Table:
    """A top-level option overrides a sub-table's, so `network.unet.width=8` must also change `network.width`."""
    for section in change.keys() & {"network", "loss"}:
        current, requested = table.get(section), change[section]
        if not (isinstance(current, dict) and isinstance(requested, dict)):
            continue
        sub_table = requested.get(current.get("name"))
        if isinstance(sub_table, dict):
            top_level_keys = {key for key, value in current.items() if not isinstance(value, dict)}
            shadowed = {key: value for key, value in sub_table.items() if key in top_level_keys}
            return {section: shadowed | requested}
    return change
