"""A model directory's card: how to run the model, what it was trained on and how well it performs.

The field names are the keys of card.json. Those of the preprocessing, inference and post-processing settings are
hashed into the model id, so a new field must be omitted from the JSON while it has its default value.
"""

import json
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.filesystem import write_file
from mammoseg.core.schema import Schema
from mammoseg.core.types import PathLike
from mammoseg.images.preprocessing import PreprocessingConfig
from mammoseg.inference.sliding_window import InferenceConfig

FORMAT_VERSION = 1
CARD_FILE = "card.json"
ONNX_FILE = "model.onnx"
PROPOSAL_ONNX_FILE = "scout.onnx"  # only in a model that has a proposal network
WEIGHTS_FILE = "weights.safetensors"
NETWORK_FILES = (ONNX_FILE, PROPOSAL_ONNX_FILE, WEIGHTS_FILE)
DIGEST_LENGTH = 10  # of the digests in `ModelCard.trained_on`


class OutputKind(StrEnum):
    """The kind of a network output."""

    PROBABILITY_MAP = "probability_map"  # (1, 1, H, W) logits, served after a sigmoid
    CLASS_PROBABILITIES = "class_probabilities"  # (1, classes) logits, served after a softmax


DEFAULT_OUTPUTS: Mapping[str, OutputKind] = {"mask": OutputKind.PROBABILITY_MAP}


class LogisticCalibration(Schema):
    """The coefficients of a logistic model of the probability that a region is a true positive."""

    intercept: FiniteFloat = Field(description="The intercept of the log odds.")
    mean: FiniteFloat = Field(description="The coefficient of the logit of the region's mean probability.")
    peak: FiniteFloat = Field(description="The coefficient of the logit of the region's maximum probability.")
    area: FiniteFloat = Field(description="The coefficient of the natural logarithm of the region's area in pixels.")


class PostprocessingConfig(Schema):
    """The parameters that turn a probability map into a mask. Sizes are in pixels of the preprocessed image."""

    threshold: float = Field(0.5, gt=0, lt=1, description="The probability from which a pixel is foreground.")
    min_confidence: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The confidence threshold of a region. Its confidence is its mean probability, or the output of "
        "the calibration `chance`.",
    )
    core_px: PositiveInt | None = Field(
        None, description="Take a region's mean probability over only this many of its highest pixels (top-k)."
    )
    companion_confidence: float = Field(
        1.0,
        ge=0,
        le=1,
        description="The secondary (hysteresis) threshold, which applies when any region reaches `min_confidence`.",
    )
    min_area_px: NonNegativeInt = Field(0, description="The area of the smallest region that is accepted.")
    border_px: NonNegativeInt = Field(
        0, description="The width of the image border that is ignored, since detectors leave lines there."
    )
    link_px: NonNegativeInt = Field(
        0, description="Connected components up to twice this distance apart are merged into one region."
    )
    indeterminate_below_mm2: NonNegativeFloat = Field(
        0.0, description="A smaller, nonzero area is graded indeterminate."
    )
    sure_confidence: float = Field(
        1.0,
        ge=0,
        le=1,
        description="A mask with a higher mean probability is graded even below `indeterminate_below_mm2`.",
    )
    chance: LogisticCalibration | None = Field(
        None,
        exclude_if=lambda calibration: calibration is None,
        description="The calibration of a region's confidence.",
    )
    fade: float = Field(
        0.0,
        ge=0,
        le=1,
        exclude_if=lambda fade: fade == 0,
        description="The soft-threshold range, as a fraction of the interval from `min_confidence` to 1. The retained "
        "fraction of a region rises from 0 to 1 across it.",
    )


class MinimalDetectableChange(Schema):
    """The smallest change in a measurement that exceeds its noise: the larger of an absolute and a relative limit."""

    amount: PositiveFloat = Field(description="The absolute limit, in the measurement's unit.")
    share: float = Field(ge=0, le=1, description="The relative limit, as a fraction of the larger measurement.")

    def compute_limit(self, before: float, now: float) -> float:
        """Return the minimal detectable change between the measurements `before` and `now`."""
        return round(max(self.amount, self.share * max(before, now)), 2)


class ReportedMetric(Schema):
    """One measured metric of a model."""

    data: str = Field(description="The data that it was measured on.")
    metric: str = Field(description="The name of the metric.")
    value: float = Field(description="Its value.")
    interval: tuple[float, float] | None = Field(None, description="Its 95% confidence interval.")


class ModelCard(Schema):
    """The content of card.json."""

    format_version: Literal[1] = Field(1, description="The version of the card's format.")
    name: str = Field(description="The first part of the model id.")
    task: str = Field(description="The name of the task that the model serves.")
    preparation: PreprocessingConfig = Field(description="The preprocessing of the network's input.")
    inference: InferenceConfig = Field(InferenceConfig(), description="How a probability map is computed.")
    outputs: dict[str, OutputKind] = Field(
        dict(DEFAULT_OUTPUTS),
        min_length=1,
        exclude_if=lambda outputs: outputs == DEFAULT_OUTPUTS,
        description="The name and kind of each ONNX output, in the graph's order.",
    )
    output: Literal["logits", "score"] = Field(
        "logits", description="Whether a probability map is given as logits, or as a score that is clipped to [0, 1]."
    )
    decision: PostprocessingConfig = Field(
        PostprocessingConfig(), description="The post-processing of a probability map."
    )
    bands: tuple[PositiveFloat, ...] | None = Field(
        None, description="The model's own thresholds for its task's grade scale."
    )
    least_change: MinimalDetectableChange | None = Field(
        None, description="The minimal detectable change, if it has been measured."
    )
    network: dict[str, Any] = Field(description="The architecture's name and options, for training.")
    training_data: str = Field(description="What the model was trained on.")
    terms: str = Field(description="The terms of use.")
    caveat: str = Field(description="One sentence that accompanies every result of the model.")
    limits: tuple[str, ...] = Field((), description="The known limitations.")
    results: tuple[ReportedMetric, ...] = Field((), description="The measured metrics.")
    test_scorings: NonNegativeInt = Field(0, description="How often test images were scored during development.")
    trained_on: str = Field("", description="A prefix of each training file's content digest, separated by spaces.")

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        map_count = list(self.outputs.values()).count(OutputKind.PROBABILITY_MAP)
        if map_count > 1:
            raise ValueError(f"outputs may have at most one probability_map, got {map_count}")
        return self

    @property
    def onnx_files(self) -> tuple[str, ...]:
        """The files that analysis runs."""
        return (ONNX_FILE, PROPOSAL_ONNX_FILE) if self.network.get("scout") else (ONNX_FILE,)

    def save(self, directory: Path) -> None:
        """Write the card into the model `directory`."""
        write_file(directory / CARD_FILE, self.model_dump_json(indent=2) + "\n")


def get_bundled_model_directory(task: str) -> Path:
    """Return the directory of the model for `task` that comes with the package."""
    return Path(__file__).parent.parent / "weights" / task


def resolve_model_directory(name: PathLike) -> Path:
    """Return the directory of a model. Every command resolves a model's name with this function.

    Args:
        name: The name of a bundled model, such as `"bac"`, or a path. `"./bac"` and every `Path` are paths.

    Raises:
        MammosegError: `name` is both a bundled model and a model directory in the working directory.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        return Path(name)
    bundled = get_bundled_model_directory(name)
    if not bundled.is_dir():
        return Path(name)
    if Path(name, CARD_FILE).is_file() and not bundled.samefile(name):
        raise MammosegError(
            f"the model name {name!r} is ambiguous: write ./{name} for the local directory, "
            f"or {bundled} for the bundled model"
        )
    return bundled


def read_card(directory: Path) -> ModelCard:
    """Read and validate the card in the model `directory`, or raise MammosegError."""
    path = directory / CARD_FILE
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ValueError(f"format {content['format_version']} needs a newer mammoseg")
        return ModelCard.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise MammosegError(f"{directory}: not a model directory, since it has no {CARD_FILE}") from None
    except (ValidationError, ValueError, OSError) as error:
        raise MammosegError(f"{path}: {describe_error(error)}") from None
