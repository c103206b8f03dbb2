"""From a model's outputs to a task's result. Analysis, evaluation, training and readers' masks all use this path."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mammoseg.core.types import FloatArray, Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Mammogram
from mammoseg.images.preprocessing import PreprocessedImage, SpatialTransform, preprocess_mammogram
from mammoseg.inference.model_card import ModelCard, OutputKind, PostprocessingConfig
from mammoseg.inference.postprocessing import compute_confidence_map, suppress_rejected_regions
from mammoseg.inference.probability_cache import remove_background
from mammoseg.tasks.base import MeasurementInput, TaskResult
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import AnyTask, get_task


class TaskModel(Protocol):
    """An ONNX model, or a network that is still in PyTorch. A method is called only if the card has such an output."""

    card: ModelCard

    def predict_probability_map(self, preprocessed: PreprocessedImage) -> FloatArray: ...

    def predict_class_probabilities(self, preprocessed: PreprocessedImage) -> Mapping[str, FloatArray]: ...


@dataclass(frozen=True)
class NetworkOutput:
    """A network's probability map on the preprocessed grid, before post-processing."""

    probability: FloatArray
    transform: SpatialTransform

    def to_source_grid(self) -> FloatArray:
        """Return the probability map on the mammogram's grid."""
        return self.transform.restore(self.probability)


@dataclass(frozen=True)
class TaskOutput:
    """One task's output for one image.

    Attributes:
        measurement_input: What was measured.
        result: The measurements, or None if the task needs a pixel spacing and the image has none.
        network_output: The probability map, or None if the mask was supplied or the model has no such output.
    """

    measurement_input: MeasurementInput
    result: TaskResult | None
    network_output: NetworkOutput | None = None

    @property
    def network_probability(self) -> FloatArray:
        """The probability map on the mammogram's grid, before post-processing."""
        if self.network_output is None:
            return self.measurement_input.probability
        return self.network_output.to_source_grid()


def is_spacing_missing(card: ModelCard, mammogram: Mammogram) -> bool:
    """Return whether the model of `card`, or its task, needs a pixel spacing that `mammogram` does not have."""
    needs_spacing = get_task(card.task).needs_spacing or card.preparation.spacing_mm is not None
    return needs_spacing and mammogram.header.spacing is None


def explain_missing_spacing(mammogram: Mammogram, option_name: str) -> str:
    """Return why a task was not measured on `mammogram`. `option_name` is how the user can specify a spacing."""
    if mammogram.spacing_is_contradicted:
        return "the image has no pixel spacing that can be trusted; see the warnings"
    return f"the image has no pixel spacing; give it with {option_name}"


def run_task(mammogram: Mammogram, breast: BreastRegion, model: TaskModel, options: AnalysisOptions) -> TaskOutput:
    """Run a model on one image, and measure its outputs.

    Args:
        mammogram: The image after quality control.
        breast: The breast region in that image.
        model: The model, whose card names the task.
        options: The confidence and grade thresholds.
    """
    task = get_task(model.card.task)
    preprocessed = preprocess_mammogram(mammogram, breast, model.card.preparation)
    class_probabilities: Mapping[str, FloatArray] = {}
    if OutputKind.CLASS_PROBABILITIES in model.card.outputs.values():
        class_probabilities = model.predict_class_probabilities(preprocessed)
    if task.has_mask:
        output = NetworkOutput(model.predict_probability_map(preprocessed), preprocessed.placement)
        postprocessing = task.get_postprocessing(model.card, options)
        return measure_network_output(task, mammogram, breast, output, postprocessing, options, class_probabilities)
    # Broadcast views allocate no memory.
    empty_mask = np.broadcast_to(np.False_, mammogram.pixels.shape)
    empty_map = np.broadcast_to(np.float32(0), mammogram.pixels.shape)
    inputs = MeasurementInput(mammogram, breast, empty_mask, empty_map, class_probabilities=class_probabilities)
    return _measure(task, inputs, options)


def measure_network_output(
    task: AnyTask,
    mammogram: Mammogram,
    breast: BreastRegion,
    output: NetworkOutput,
    postprocessing: PostprocessingConfig,
    options: AnalysisOptions,
    class_probabilities: Mapping[str, FloatArray] | None = None,
) -> TaskOutput:
    """Post-process a probability map, and measure the resulting mask.

    Args:
        task: The task that measures.
        mammogram: The image after quality control.
        breast: The breast region in that image.
        output: The network's probability map.
        postprocessing: The parameters that turn the map into a mask.
        options: The grade thresholds.
        class_probabilities: The model's other outputs, by name.
    """
    transform = output.transform
    mask = np.zeros(transform.source_shape, bool)
    probability: FloatArray = np.zeros(transform.source_shape, np.float32)
    confidence = None
    # Most images have no detection, and need no work on the large source grid.
    if (accepted := _find_accepted_regions(output.probability, postprocessing)) is not None:
        probability = transform.restore(accepted)
        mask[transform.box] = task.postprocess_mask(probability[transform.box] >= postprocessing.threshold)
        if postprocessing.chance:
            confidence = transform.restore(compute_confidence_map(accepted, postprocessing))
    inputs = MeasurementInput(
        mammogram, breast, mask, probability, postprocessing, confidence, class_probabilities or {}
    )
    return replace(_measure(task, inputs, options), network_output=output)


def _find_accepted_regions(probability: FloatArray, postprocessing: PostprocessingConfig) -> FloatArray | None:
    """Return the map without its background and its rejected regions, or None if no foreground remains."""
    if probability.max() < postprocessing.threshold:
        return None
    # A cached map has no background, so it is removed from a new map too, and both give the same measurements.
    accepted = suppress_rejected_regions(remove_background(probability, postprocessing.threshold), postprocessing)
    return accepted if accepted.max() >= postprocessing.threshold else None


def measure_mask(
    task: AnyTask,
    mammogram: Mammogram,
    breast: BreastRegion,
    mask: Mask,
    options: AnalysisOptions,
    probability: FloatArray | None = None,
) -> TaskOutput:
    """Measure a mask from a reader or from another program, exactly as a model's mask is measured.

    Args:
        task: The task that measures.
        mammogram: The image after quality control.
        breast: The breast region in that image.
        mask: The mask on the mammogram's grid.
        options: The grade thresholds.
        probability: The probability map on the same grid. By default it is 1 inside the mask.
    """
    if probability is None:
        probability = mask.astype(np.float32)
    return _measure(task, MeasurementInput(mammogram, breast, mask, probability), options)


def _measure(task: AnyTask, inputs: MeasurementInput, options: AnalysisOptions) -> TaskOutput:
    if task.needs_spacing and inputs.mammogram.header.spacing is None:
        return TaskOutput(inputs, None)
    return TaskOutput(inputs, task.measure(inputs, options))
