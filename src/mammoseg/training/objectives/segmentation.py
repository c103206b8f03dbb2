"""The objective of a model that predicts a probability map."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mammoseg.core.errors import MammosegError
from mammoseg.core.parallel import map_in_threads
from mammoseg.core.types import FloatArray
from mammoseg.inference.model_card import PostprocessingConfig, read_card, resolve_model_directory
from mammoseg.inference.postprocessing import find_regions
from mammoseg.inference.sliding_window import Cascade, InferenceAugmentation, Predictor, predict_sliding_window
from mammoseg.losses import SampleLoss
from mammoseg.networks import Network
from mammoseg.training.builders import load_network
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.data.dataset import EpochDataset, HardNegative, Sample
from mammoseg.training.objectives import auxiliary_losses
from mammoseg.training.objectives.base import Objective
from mammoseg.training.objectives.predictor import make_predictor, make_single_predictor
from mammoseg.training.objectives.validation_samples import (
    ValidationSample,
    compute_selection_metrics,
    load_validation_sample,
)
from mammoseg.training.recipe import Recipe
from mammoseg.training.recipe_sections import AugmentationConfig
from mammoseg.training.threshold_selection import select_operating_point

_IGNORED_LOGIT = -20.0  # correct for the empty target of an ignored pixel, and without a gradient
_SIMULATION_EPOCH = 2**31  # seeds the simulated validation patches; training never reaches it
_MAX_HARD_NEGATIVES_PER_IMAGE = 8
_GPU_SIZE_MULTIPLE = 128  # cuDNN builds a plan for each new input shape
_GPU_THREAD_COUNT = 4  # overlaps the array work on the CPU with the network


class SegmentationObjective(Objective):
    """The recipe's loss with its auxiliary terms, validated by Dice on whole images."""

    metric_labels = {"dice_pooled": "pooled Dice", "dice_mean": "Dice per image"}

    def __init__(
        self,
        recipe: Recipe,
        loss: nn.Module,
        training_images: Sequence[CachedImage],
        validation_images: Sequence[CachedImage],
    ) -> None:
        super().__init__(recipe, loss, training_images, validation_images)
        if isinstance(loss, SampleLoss):
            loss.fit_ratios([image.foreground_fraction for image in training_images])
        self.teacher = _load_teacher(recipe.training.teacher, recipe) if recipe.training.teacher else None
        self.simulated_patch_count = recipe.simulation.validation_patches if recipe.simulation.arteries else 0
        self.single_pass_inference = recipe.inference.model_copy(update={"views": (InferenceAugmentation(),)})

    def compute_loss(self, network: Network, batch: Sample) -> Tensor:
        training, target, first_copy = self.recipe.training, batch.target.float(), batch.pixels[:, :1]
        if training.consistency:
            logits, second_logits = auxiliary_losses.run_on_both_copies(network, batch.pixels)
            loss = (
                self._compute_supervised_loss(logits, batch) + self._compute_supervised_loss(second_logits, batch)
            ) / 2
            loss = loss + training.consistency * auxiliary_losses.compute_disagreement(logits, second_logits)
        else:
            logits = network(batch.pixels)
            loss = self._compute_supervised_loss(logits, batch)
        if self.teacher:
            if next(self.teacher.parameters()).device != logits.device:
                self.teacher.to(logits.device)
            distillation = auxiliary_losses.compute_distillation_loss(logits, self.teacher, first_copy)
            loss = loss + training.teacher_weight * distillation
        if network.scout:
            loss = loss + auxiliary_losses.compute_proposal_loss(network.scout(first_copy), logits, target)
        return loss

    def _compute_supervised_loss(self, logits: Tensor, batch: Sample) -> Tensor:
        logits, target = logits.masked_fill(batch.ignored, _IGNORED_LOGIT), batch.target.float()
        if isinstance(self.loss, SampleLoss):
            loss = self.loss(logits, target, density=batch.density, ratio=batch.foreground_fraction)
        else:
            loss = self.loss(logits.float(), target)
        if weight := self.recipe.training.peak_weight:
            loss = loss + weight * auxiliary_losses.compute_peak_loss(logits, target, batch.ignored)
        return loss

    def score_validation_images(self, network: Network, dtype: torch.dtype, shard: slice) -> list[list[float]]:
        """Return the TP, FP, FN and TN of each image, then of each simulated patch, from one pass at the threshold."""
        predictor = _make_training_predictor(network, dtype)

        def count_confusion(index: int) -> list[float]:
            sample = self._load_sample(index)
            probability = predict_sliding_window(predictor, sample.pixels, sample.region, self.single_pass_inference)
            return sample.count_confusion(probability >= self.recipe.postprocessing.threshold)

        return list(_map_on_device(count_confusion, self._sample_indices[shard], network))

    def summarize_scores(self, rows: NDArray[np.float64]) -> dict[str, float]:
        return compute_selection_metrics(rows)

    def calibrate(self, network: Network) -> dict[str, Any]:
        predictor = make_predictor(network)

        def predict_sample(index: int) -> tuple[ValidationSample, FloatArray]:
            sample = self._load_sample(index)
            return sample, predict_sliding_window(predictor, sample.pixels, sample.region, self.recipe.inference)

        predictions = _map_on_device(predict_sample, self._sample_indices, network)
        postprocessing, _ = select_operating_point(predictions, self.recipe)
        return {"decision": postprocessing}

    def mine_hard_negatives(self, network: Network, dtype: torch.dtype, shard: slice) -> list[HardNegative]:
        predictor = _make_training_predictor(network, dtype)
        indices = range(len(self.training_images))[shard]
        by_image = _map_on_device(lambda index: self.find_false_positives(predictor, index), indices, network)
        return [hard_negative for hard_negatives in by_image for hard_negative in hard_negatives]

    def find_false_positives(self, predictor: Predictor | Cascade, image_index: int) -> list[HardNegative]:
        """Return the strongest detections of `predictor` in one training image that touch neither of its masks."""
        image, sampling, postprocessing = (
            self.training_images[image_index],
            self.recipe.sampling,
            self.recipe.postprocessing,
        )
        if image.foreground_fraction and not sampling.mine_positive_images:
            return []
        sample = load_validation_sample(image, self.recipe)
        probability = predict_sliding_window(predictor, sample.pixels, sample.region, self.single_pass_inference)
        regions = find_regions(
            probability, PostprocessingConfig(threshold=sampling.mine_above, link_px=postprocessing.link_px)
        )
        is_false_positive = regions.count_overlap(sample.target | sample.ignored) == 0
        strengths = regions.area * regions.confidence * is_false_positive
        rows, columns = regions.compute_centroids()
        hard_negatives = []
        for label in np.argsort(-strengths, kind="stable")[:_MAX_HARD_NEGATIVES_PER_IMAGE]:
            if strengths[label] > 0.25 * postprocessing.min_area_px:
                hard_negatives += [(image_index, float(columns[label]), float(rows[label]))] * image.repeats
        return hard_negatives

    @property
    def _sample_indices(self) -> range:
        return range(len(self.validation_images) + self.simulated_patch_count)

    @cached_property
    def _simulated_patches(self) -> EpochDataset:
        recipe = self.recipe.override("training.seed=0").model_copy(update={"augmentation": AugmentationConfig()})
        return EpochDataset(self.validation_images, recipe, _SIMULATION_EPOCH)

    def _load_sample(self, index: int) -> ValidationSample:
        """The validation images come first, and then the simulated patches."""
        if index < len(self.validation_images):
            return load_validation_sample(self.validation_images[index], self.recipe)
        patch = self._simulated_patches[index]
        target = patch.target[0].numpy()
        return ValidationSample(
            pixels=patch.pixels[0].numpy(),
            target=target,
            region=np.ones_like(target),
            source_pixel_count=self.validation_images[0].source_pixel_count,
            ignored=patch.ignored[0].numpy(),
        )


def _load_teacher(name: str, recipe: Recipe) -> Network:
    card = read_card(resolve_model_directory(name))
    if (card.task, card.preparation) != (recipe.task, recipe.preprocessing):
        raise MammosegError(f"training.teacher must have the recipe's task and preparation, and {name} does not")
    teacher = load_network(name).requires_grad_(False)
    return teacher.to(memory_format=torch.channels_last)


def _is_on_gpu(network: Network) -> bool:
    return next(network.parameters()).is_cuda


def _make_training_predictor(network: Network, dtype: torch.dtype) -> Predictor | Cascade:
    """The fastest way to run `network` between epochs. A proposal network saves time on a CPU only."""
    if _is_on_gpu(network):
        return make_single_predictor(network, dtype, _GPU_SIZE_MULTIPLE)
    predictor = make_single_predictor(network, dtype)
    return Cascade(predictor, make_single_predictor(network.scout, dtype)) if network.scout else predictor


def _map_on_device[R](function: Callable[[int], R], indices: Iterable[int], network: Network) -> Iterator[R]:
    if _is_on_gpu(network):
        return map_in_threads(function, indices, _GPU_THREAD_COUNT)
    return map(function, indices)
