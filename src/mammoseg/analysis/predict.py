"""The Python API for one image, without a results directory."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import FloatArray, Mask, PathLike
from mammoseg.images.io.read import SpacingMm
from mammoseg.images.loading import LoadedImage, load_image
from mammoseg.images.preprocessing import PreprocessedImage, preprocess_mammogram
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import read_card, resolve_model_directory
from mammoseg.outputs.overlays import render_breast_preview, render_overlay
from mammoseg.tasks.bac.burden import Burden
from mammoseg.tasks.bac.task import BacResult
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.findings import Finding
from mammoseg.tasks.mass.measurements import Mass
from mammoseg.tasks.mass.task import MassResult
from mammoseg.tasks.measurement import TaskOutput, explain_missing_spacing, is_spacing_missing, run_task
from mammoseg.tasks.options import AnalysisOptions, apply_model_thresholds
from mammoseg.tasks.registry import TASKS, AnyTask, get_task, load_task_models

_OVERLAY_SIDE = 800


@dataclass(frozen=True, repr=False)
class Prediction:
    """The output of one task for one image. A notebook displays it as an overlay with a caption.

    Attributes:
        task: The task that ran.
        result: Its result, as in a record of `analyze`.
    """

    task: AnyTask
    result: TaskResult
    _output: TaskOutput

    @property
    def mask(self) -> Mask:
        """The mask on the input's grid. It is empty for a task that does not segment."""
        return self._output.measurement_input.mask

    @cached_property
    def probability(self) -> FloatArray:
        """The probability map on the input's grid, before post-processing."""
        return self._output.network_probability

    @property
    def findings(self) -> list[Finding]:
        """Each finding, with its label and measurements."""
        return [finding for finding in self.task.get_findings(self.result) if finding.present]

    @property
    def figures(self) -> RowFields:
        """The task's fields of `images.csv`."""
        return self.task.get_image_row(self.result)

    @property
    def masses(self) -> tuple[Mass, ...] | None:
        """The rows of `masses.csv`, or None for another task."""
        return self.result.masses if isinstance(self.result, MassResult) else None

    @property
    def burden(self) -> Burden | None:
        """The BAC area, grade and scores, or None for another task."""
        return self.result.burden if isinstance(self.result, BacResult) else None

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings about the image and about the measurement."""
        return (*self._output.measurement_input.mammogram.warnings, *self.result.warnings)

    def picture(self, side: int = _OVERLAY_SIDE) -> NDArray[np.uint8]:
        """Return the breast with its contours as an RGB array, at most `side` pixels long."""
        inputs = self._output.measurement_input
        return _render_predictions(LoadedImage(inputs.mammogram, inputs.breast), [self], side)

    def _format_summary(self) -> list[str]:
        lines = [self.task.format_caption(self.result), f"task run: {self.task.name}"]
        other_tasks = ", ".join(name for name in TASKS if name != self.task.name)
        return [*lines, f"not run: {other_tasks} (see predict_all)", *self.warnings]

    def _repr_png_(self) -> bytes:
        return _encode_captioned_png(self.picture(), self._format_summary())

    def __repr__(self) -> str:
        return f"<Prediction {'; '.join(self._format_summary())}>"


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(Mapping[str, Prediction]):
    """The outputs of every task for one image, as a mapping from a task's name to its `Prediction`.

    Attributes:
        unmeasured: The reason for each task that could not run, such as BAC without a pixel spacing.
    """

    _predictions: dict[str, Prediction]
    unmeasured: dict[str, str]
    _image: LoadedImage

    def __getitem__(self, task_name: str) -> Prediction:
        if task_name in self.unmeasured:
            raise KeyError(f"{task_name} was not measured: {self.unmeasured[task_name]}")
        return self._predictions[task_name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._predictions)

    def __len__(self) -> int:
        return len(self._predictions)

    @property
    def figures(self) -> RowFields:
        """The fields of `images.csv` of every task that ran."""
        return {name: value for prediction in self.values() for name, value in prediction.figures.items()}

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings about the image and about each measurement."""
        result_warnings = (warning for prediction in self.values() for warning in prediction.result.warnings)
        return (*self._image.mammogram.warnings, *result_warnings)

    def picture(self, side: int = _OVERLAY_SIDE) -> NDArray[np.uint8]:
        """Return the breast with every task's contours as an RGB array, at most `side` pixels long."""
        return _render_predictions(self._image, self.values(), side)

    def _format_summary(self) -> list[str]:
        captions = [prediction.task.format_caption(prediction.result) for prediction in self.values()]
        reasons = [f"{TASKS[name].label} not measured: {reason}" for name, reason in self.unmeasured.items()]
        return [*captions, f"tasks run: {', '.join(self)}", *reasons, *self.warnings]

    def _repr_png_(self) -> bytes:
        return _encode_captioned_png(self.picture(), self._format_summary())

    def __repr__(self) -> str:
        return f"<Predictions {'; '.join(self._format_summary())}>"


def predict(
    image: Any,
    task: str = "mass",
    spacing_mm: SpacingMm | None = None,
    *,
    model: PathLike | None = None,
    bac_bands: tuple[float, float] | None = None,
    mass_confidence: float | None = None,
    trust_image: bool = False,
) -> Prediction:
    """Run one task on one image, with the result that `analyze` would give. `predict_all` runs every task.

    Args:
        image: An array of the pixels as a viewer displays them, a pydicom data set, or a file's path.
        task: `mass`, `bac` or `density`.
        spacing_mm: The side of a pixel, or its height and width. It overrides the header's. BAC needs one.
        model: A model directory to use in place of the bundled model.
        bac_bands: The largest mild and moderate BAC areas, in mm².
        mass_confidence: The confidence threshold of a mass detection, in [0, 1], in place of the model's.
        trust_image: Analyse the image even if quality control does not recognize one breast in it.

    Raises:
        MammosegError: `analyze` would skip the image, fail on it, or leave the task unmeasured.
    """
    models = load_task_models(get_task(task).name, {task: model})
    options = AnalysisOptions.from_arguments(bac_bands, mass_confidence)
    predictions = _run_models(_load_input(image, spacing_mm, trust_image), models, options)
    if task in predictions.unmeasured:
        reasons = "; ".join([*predictions.warnings, predictions.unmeasured[task]])
        raise MammosegError(f"{TASKS[task].label} not measured: {reasons}")
    return predictions[task]


def predict_all(
    image: Any,
    spacing_mm: SpacingMm | None = None,
    *,
    models: Mapping[str, PathLike] | None = None,
    bac_bands: tuple[float, float] | None = None,
    mass_confidence: float | None = None,
    trust_image: bool = False,
) -> Predictions:
    """Run every task on one image, with the results that `analyze` would give.

    A task that needs a pixel spacing, on an image without one, is listed in `Predictions.unmeasured`.

    Args:
        image: An array of the pixels as a viewer displays them, a pydicom data set, or a file's path.
        spacing_mm: The side of a pixel, or its height and width. It overrides the header's. BAC needs one.
        models: By task name, model directories to use in place of the bundled models.
        bac_bands: The largest mild and moderate BAC areas, in mm².
        mass_confidence: The confidence threshold of a mass detection, in [0, 1], in place of the model's.
        trust_image: Analyse the image even if quality control does not recognize one breast in it.

    Raises:
        MammosegError: `analyze` would skip the image or fail on it.
    """
    loaded_models = load_task_models(None, models or {})
    options = AnalysisOptions.from_arguments(bac_bands, mass_confidence)
    return _run_models(_load_input(image, spacing_mm, trust_image), loaded_models, options)


def network_input(
    image: Any, model: PathLike = "mass", spacing_mm: SpacingMm | None = None, *, trust_image: bool = False
) -> PreprocessedImage:
    """Preprocess an image exactly as a model's network receives it.

    Args:
        image: An array of the pixels as a viewer displays them, a pydicom data set, or a file's path.
        model: The name of a bundled model, or a model directory.
        spacing_mm: The side of a pixel, or its height and width. It overrides the header's.
        trust_image: Use the image even if quality control does not recognize one breast in it.

    Returns:
        The input `pixels`, (H, W). `placement.apply` maps a mask to that grid, and `placement.restore` maps back.
    """
    config = read_card(resolve_model_directory(model)).preparation
    mammogram, breast = _load_input(image, spacing_mm, trust_image)
    preprocessed = preprocess_mammogram(mammogram, breast, config)
    return replace(preprocessed, pixels=config.standardize(preprocessed.pixels))


def _load_input(image: Any, spacing_mm: SpacingMm | None, trust_image: bool) -> LoadedImage:
    return load_image(image, spacing_mm=spacing_mm, spacing_source="option", trusted=trust_image)


def _run_models(image: LoadedImage, models: Mapping[str, Model], options: AnalysisOptions) -> Predictions:
    mammogram, breast = image
    options = apply_model_thresholds(options, [model.card for model in models.values()])
    predictions, unmeasured = {}, {}
    for name, model in models.items():
        output = None if is_spacing_missing(model.card, mammogram) else run_task(mammogram, breast, model, options)
        if output is None or output.result is None:
            unmeasured[name] = explain_missing_spacing(mammogram, "spacing_mm")
        else:
            predictions[name] = Prediction(TASKS[name], model.stamp_result(output.result), output)
    return Predictions(predictions, unmeasured, image)


def _render_predictions(image: LoadedImage, predictions: Iterable[Prediction], side: int) -> NDArray[np.uint8]:
    masks = {prediction.task.name: prediction.mask for prediction in predictions if prediction.task.has_mask}
    return render_overlay(render_breast_preview(image.mammogram, image.breast, side), image.breast, masks)


def _encode_captioned_png(overlay: NDArray[np.uint8], lines: list[str]) -> bytes:
    """Return an RGB `overlay` as a PNG, with `lines` of text under it."""
    min_width, line_height, line_length = 480, 20, 58
    wrapped = [part for line in lines for part in textwrap.wrap(line, line_length)]
    height, width, _ = overlay.shape
    canvas = np.zeros((height + line_height * len(wrapped) + line_height // 2, max(width, min_width), 3), np.uint8)
    canvas[:height, :width] = overlay[..., ::-1]
    for index, text in enumerate(wrapped, 1):
        origin = 6, height + line_height * index
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
    _, encoded = cv2.imencode(".png", canvas)
    return encoded.tobytes()
