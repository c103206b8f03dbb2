"""From a fitted network to a model directory: calibration, export, and validation of the exported model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mammoseg.core.output_directory import OutputDirectory
from mammoseg.core.progress import print_message
from mammoseg.datasets.manifest import Case
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.leakage import count_training_images
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import CARD_FILE, NETWORK_FILES, ONNX_FILE, ModelCard, ReportedMetric
from mammoseg.tasks.registry import get_task
from mammoseg.training.fine_tuning import StartingModel
from mammoseg.training.fit import FitResult
from mammoseg.training.objectives.segmentation import SegmentationObjective
from mammoseg.training.objectives.validation_samples import load_validation_sample
from mammoseg.training.packaging.model_card import describe_cases
from mammoseg.training.packaging.onnx_export import write_model
from mammoseg.training.validation_metrics import (
    DICE_METRICS,
    can_compare_operating_points,
    describe_regressions,
    is_improvement,
    report_metrics,
    score_cases,
)

_MAX_CHECK_SIDE = 320  # of the image on which the export is compared with PyTorch


def publish_model(
    fit: FitResult,
    card: ModelCard,
    starting_model: StartingModel | None,
    cases: Sequence[Case],
    output_directory: OutputDirectory,
    *,
    progress: bool,
) -> tuple[ModelCard, tuple[ReportedMetric, ...]]:
    """Write the model. Returns its complete card, and the starting model's metrics on the same validation rows.

    Args:
        fit: The fitted network.
        card: Its card, without metrics and with the recipe's operating point.
        starting_model: The model that was fine-tuned, if any. Its operating point is replaced only by a better one.
        cases: The run's rows, of all splits.
        output_directory: The model directory.
        progress: Print progress to standard error.
    """
    recipe, validation_cases = fit.objective.recipe, _select_validation_cases(cases)
    baseline = _get_baseline(starting_model)
    simulated_metrics = _report_simulated_metrics(fit)
    uncalibrated_card = card
    calibrated_card = card.model_copy(update=calibrate_model(fit, starting_model, cases))
    if not (baseline and recipe.is_segmentation):
        card = calibrated_card
    check_pixels = load_validation_sample(fit.objective.validation_images[0], recipe).pixels
    starting_metrics: tuple[ReportedMetric, ...] = ()
    regressions: list[str] = []

    with output_directory.stage_files(NETWORK_FILES) as staging_directory:
        check_pixels = check_pixels[:_MAX_CHECK_SIDE, :_MAX_CHECK_SIDE]
        write_model(fit.network, card, check_pixels, staging_directory, int8=recipe.export.int8)
        model = Model(staging_directory, threads=1)
        scores = score_cases(model, validation_cases, progress=progress)
        if calibrated_card != card:
            model.card = calibrated_card
            calibrated_scores = score_cases(model, validation_cases, progress=progress)
            if is_improvement(calibrated_scores, scores):
                card, scores = calibrated_card, calibrated_scores
        if baseline:
            outcome = "unchanged" if card == uncalibrated_card else "refitted on the validation images"
            print_message(f"The operating point is {outcome}.", show=progress)
            starting_metrics, regressions = _compare_with_baseline(baseline, scores, validation_cases, progress)
        # The old card is removed first and the new one written last, so no card is ever beside another's network.
        (staging_directory / CARD_FILE).unlink()
        output_directory.remove_file(CARD_FILE)

    data_description = f"validation, {describe_cases(validation_cases)}; used to choose the model"
    metrics = (*simulated_metrics, *report_metrics(scores, data_description, has_mask=recipe.is_segmentation))
    card = card.model_copy(update={"results": metrics, "limits": tuple(dict.fromkeys([*card.limits, *regressions]))})
    with output_directory.stage_files((CARD_FILE,)) as staging_directory:
        card.save(staging_directory)
    return card, starting_metrics


def calibrate_model(fit: FitResult, starting_model: StartingModel | None, cases: Sequence[Case]) -> dict[str, Any]:
    """Return the card fields of the operating point that the validation images favour, or none to keep the recipe's.

    The arguments are those of `publish_model`. A starting model's is questioned only with enough patients.
    """
    objective = fit.objective
    if not objective.recipe.training.calibrate:
        return {}
    if _get_baseline(starting_model) and objective.recipe.is_segmentation:
        has_finding = [image.foreground_fraction > 0 for image in objective.validation_images]
        if not can_compare_operating_points(_select_validation_cases(cases), has_finding):
            return {}
    return objective.calibrate(fit.network)


def _select_validation_cases(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.split == "val"]


def _get_baseline(starting_model: StartingModel | None) -> StartingModel | None:
    """Return the starting model if its directory is known to hold the weights that the run started from."""
    return starting_model if starting_model and starting_model.weights_digest else None


def _compare_with_baseline(
    baseline: StartingModel, scores: Sequence[ImageScores], cases: Sequence[Case], progress: bool
) -> tuple[tuple[ReportedMetric, ...], list[str]]:
    """Return the starting model's metrics, and the regressions that the new card must state."""
    baseline_scores = []
    if (baseline.directory / ONNX_FILE).is_file():
        baseline_scores = score_cases(Model(baseline.directory, threads=1), cases, progress=progress)
    data_description = f"the starting model {baseline.card.name}, on the same images"
    if leaked_count := count_training_images([case.image for case in cases], [baseline.card], baseline.directory):
        data_description += f", {leaked_count} OF WHICH IT WAS TRAINED ON"
    has_mask = get_task(baseline.card.task).has_mask
    regressions = describe_regressions(scores, baseline_scores) if has_mask else []
    for sentence in regressions:
        print_message(f"Warning: {sentence}", show=progress)
    return report_metrics(baseline_scores, data_description, has_mask=has_mask), regressions


def _report_simulated_metrics(fit: FitResult) -> tuple[ReportedMetric, ...]:
    """Patches are not mammograms, so these metrics are on the network's grid, at the pixel threshold alone."""
    objective = fit.objective
    if not (isinstance(objective, SegmentationObjective) and objective.simulated_patch_count):
        return ()
    simulated_patches = slice(len(objective.validation_images), None)
    rows = objective.score_validation_images(fit.network, torch.float32, simulated_patches)
    metrics = objective.summarize_scores(np.array(rows))
    data = f"SIMULATED arteries in {len(rows)} patches of the validation images, at the threshold alone"
    return tuple(ReportedMetric(data=data, metric=name, value=round(metrics[name], 4)) for name in DICE_METRICS)
