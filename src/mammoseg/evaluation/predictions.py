"""The sources of predictions: a model, the results of `analyze`, or another tool's mask files."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import FloatArray
from mammoseg.datasets.manifest import Case
from mammoseg.datasets.mask_matching import FileNameIndex, list_image_files
from mammoseg.evaluation.scoring import Prediction, Predictor, make_model_predictor
from mammoseg.images.io.raster import is_label_map
from mammoseg.images.io.read import read_mask_values
from mammoseg.images.io.source import add_path_to_errors, compute_content_digest
from mammoseg.images.loading import LoadedImage
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import ModelCard
from mammoseg.outputs.masks import load_model_mask
from mammoseg.results.record import Record, Status
from mammoseg.results.store import open_store_readonly
from mammoseg.tasks.base import MeasurementInput
from mammoseg.tasks.measurement import TaskOutput, measure_mask
from mammoseg.tasks.options import AnalysisOptions, apply_model_thresholds
from mammoseg.tasks.registry import TASKS, AnyTask, get_task

_MIN_BACKGROUND_AROUND_LABEL = 0.6  # the fraction of the pixels adjacent to the maximum


@dataclass(frozen=True)
class PredictionSource:
    """A predictor, with what the report and the leakage check need to know about it."""

    name: str
    task: AnyTask
    predict: Predictor
    options: AnalysisOptions
    cards: Sequence[ModelCard] = ()
    model_directory: Path | None = None


def make_model_source(model: Model, options: AnalysisOptions) -> PredictionSource:
    """Predict by running a model.

    Args:
        model: The model.
        options: The user's thresholds. The model's own apply where there are none.
    """
    options = apply_model_thresholds(options, [model.card])
    predict = make_model_predictor(model, options)
    return PredictionSource(model.id, get_task(model.card.task), predict, options, [model.card], model.directory)


def make_results_source(results_directory: Path, task: AnyTask | None, options: AnalysisOptions) -> PredictionSource:
    """Look up predictions in the results of `analyze`, by the content of each image.

    Args:
        results_directory: The results.
        task: The task to score. By default it is the first that was run.
        options: The thresholds with which both masks are graded.
    """
    with open_store_readonly(results_directory) as store:
        records = [record for record in store.iter_records() if record.status == Status.OK]
        analysed_tasks = [each for each in TASKS.values() if any(each.name in record.results for record in records)]
        if not (task or analysed_tasks):
            raise MammosegError(f"{results_directory}: this results directory has no results")
        selected_task = task or analysed_tasks[0]
        model_ids = [model_id for name, model_id in store.get_model_ids() if name == selected_task.name]
        cards = [card for model_id in model_ids if (card := store.read_model_card(selected_task.name, model_id))]
    records_by_content = defaultdict(list)
    for record in records:
        if selected_task.name in record.results:
            records_by_content[record.source.content_hash].append(record)
    # A record that was stored without a content digest can be identified only by its path.
    records_by_path = {record.path.resolve(): record for record in records_by_content.pop("", [])}

    def predict(case: Case, image: LoadedImage) -> Prediction:
        with add_path_to_errors(case.image):
            duplicates = records_by_content.get(compute_content_digest(case.image), [])
        record = max(duplicates, key=lambda duplicate: duplicate.path == case.image, default=None)
        record = record or records_by_path.get(case.image.resolve())
        if record is None:
            raise MammosegError(f"{case.image}: {results_directory} has no {selected_task.name} result for this image")
        if record.shape != image.mammogram.pixels.shape:
            raise MammosegError(f"{case.image}: the result in {results_directory} is for an image of another size")
        return _load_stored_prediction(results_directory, record, selected_task, image, options)

    return PredictionSource(f"The results in {results_directory.name}", selected_task, predict, options, cards)


def make_file_source(
    directory: Path, cases: Sequence[Case], task: AnyTask | None, options: AnalysisOptions
) -> PredictionSource:
    """Read predictions from mask files, or from probability maps that are thresholded at 0.5.

    Args:
        directory: The files, each named after its image or its ground-truth mask.
        cases: The manifest's rows, to detect a file that matches several.
        task: The task to score. By default it is the first registered one.
        options: The thresholds with which both masks are graded.
    """
    selected_task = task or next(iter(TASKS.values()))
    if not selected_task.has_mask:
        raise MammosegError(f"{directory}: {selected_task.name} has no masks; give a model or the results of analyze")
    file_index = FileNameIndex(list_image_files(directory))

    def find_prediction_file(case: Case) -> Path | None:
        return file_index.find_match(case.image) or (file_index.find_match(case.mask) if case.mask else None)

    images_by_file = defaultdict(set)
    for case in cases:
        with suppress(MammosegError):  # `predict` raises it again for this case.
            images_by_file[find_prediction_file(case)].add(case.image)

    def predict(case: Case, image: LoadedImage) -> Prediction:
        if (path := find_prediction_file(case)) is None:
            raise MammosegError(f"{case.image}: {directory} has no prediction for it")
        if len(images_by_file[path]) > 1:
            raise MammosegError(f"{case.image}: {path} could be the prediction for another image of that name")
        values = read_mask_values(path, image.mammogram.pixels.shape, selected_task.name)
        if _is_hard_mask(values):
            return Prediction(measure_mask(selected_task, *image, values > 0, options))
        probability = _scale_to_probability(values, path)
        return Prediction(measure_mask(selected_task, *image, probability >= 0.5, options, probability), probability)

    return PredictionSource(f"The masks in {directory.name}", selected_task, predict, options)


def _load_stored_prediction(
    results_directory: Path, record: Record, task: AnyTask, image: LoadedImage, options: AnalysisOptions
) -> Prediction:
    result, shape = record.results[task.name], image.mammogram.pixels.shape
    if not task.has_mask:
        return Prediction(
            TaskOutput(MeasurementInput(*image, np.zeros(shape, bool), np.zeros(shape, np.float32)), result)
        )
    output = measure_mask(task, *image, load_model_mask(results_directory, record, result), options)
    # The mask alone has no confidences, so the stored measurements are used if their pixel spacing is the manifest's.
    stored_spacing, spacing = record.header.spacing, image.mammogram.header.spacing
    if not stored_spacing or not spacing or np.isclose(stored_spacing.mm, spacing.mm):
        output = replace(output, result=result)
    probability_path = results_directory / result.probability_png
    if not probability_path.is_file():
        return Prediction(output)
    return Prediction(output, _scale_to_probability(read_mask_values(probability_path, shape), probability_path))


def _is_hard_mask(values: NDArray[Any]) -> bool:
    """Tell a label map from a faint probability map, which also has few values but rises gradually to its maximum."""
    if values.dtype == np.bool_ or not values.any():
        return True
    if values.min() != 0 or not is_label_map(values):
        return False
    at_maximum = (values == values.max()).view(np.uint8)
    adjacent_values = values[cv2.dilate(at_maximum, np.ones((3, 3), np.uint8)) > at_maximum]
    return bool(np.mean(adjacent_values == 0) > _MIN_BACKGROUND_AROUND_LABEL)


def _scale_to_probability(values: NDArray[Any], path: Path) -> FloatArray:
    """Divide by the full scale of the data type: 255, 65535, or 1 for floating point."""
    integer_full_scale = 255 if values.itemsize == 1 else 65535
    full_scale = 1 if values.dtype.kind == "f" else integer_full_scale
    if not (values.min() >= 0 and values.max() <= full_scale):
        raise MammosegError(f"{path}: a probability map of type {values.dtype} must have values from 0 to {full_scale}")
    return (values / full_scale).astype(np.float32)
