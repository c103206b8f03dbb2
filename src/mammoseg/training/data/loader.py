"""Batching an epoch's samples for one device, from any step of the epoch."""

import math
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from lightning.fabric import Fabric
from numpy.typing import NDArray
from torch.utils.data import DataLoader, default_collate

from mammoseg.core.resource_limits import get_cpu_count
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.data.dataset import EpochDataset, HardNegative, Sample, count_epoch_samples
from mammoseg.training.engine.signal_handling import ignore_stop_signals
from mammoseg.training.recipe import Recipe
from mammoseg.training.recipe_sections import AugmentationConfig, CopyPasteConfig

_MAX_DEVICE_CACHE_BYTES = 2**32
_BYTES_PER_PIXEL = 6  # the intensity in float32, and two masks
_MAX_DEFAULT_WORKERS = 15


class BatchLoader:
    """Yields the batches of a run. Whole images without augmentation are kept in the device's memory.

    Args:
        images: The training images.
        recipe: The sampling, augmentation and batch settings.
    """

    def __init__(self, images: Sequence[CachedImage], recipe: Recipe) -> None:
        self.images, self.recipe = images, recipe
        self.samples_per_step = recipe.training.batch_size * recipe.training.devices
        self.steps_per_epoch = math.ceil(count_epoch_samples(images, recipe) / self.samples_per_step)
        self._device_cache: Sample | None = None

    def iter_batches(self, step: int, hard_negatives: Sequence[HardNegative], fabric: Fabric) -> Iterator[Sample]:
        """Yield this process's batches, on its device, until the end of an epoch.

        Args:
            step: The first step to yield, counted from the start of the run.
            hard_negatives: Mined false positives to position patches on.
            fabric: Supplies the process's rank and device.
        """
        training = self.recipe.training
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        dataset = EpochDataset(self.images, self.recipe, epoch, hard_negatives)
        all_indices = np.arange(self.steps_per_epoch * self.samples_per_step)
        batch_indices = all_indices.reshape(-1, training.devices, training.batch_size)[
            step_in_epoch:, fabric.global_rank
        ]
        if self._can_cache_on_device():
            return self._iter_cached_batches(dataset, batch_indices, fabric.device)
        return self._iter_loaded_batches(dataset, batch_indices, fabric.device)

    def _can_cache_on_device(self) -> bool:
        recipe = self.recipe
        is_augmented = recipe.augmentation != AugmentationConfig() or recipe.copy_paste != CopyPasteConfig()
        if recipe.sampling.patch or is_augmented or recipe.preprocessing.shape is None:
            return False
        return _BYTES_PER_PIXEL * len(self.images) * math.prod(recipe.preprocessing.shape) < _MAX_DEVICE_CACHE_BYTES

    def _iter_cached_batches(
        self, dataset: EpochDataset, batch_indices: NDArray[np.intp], device: torch.device
    ) -> Iterator[Sample]:
        if self._device_cache is None:
            _, first_sample_of_image = np.unique(dataset.image_indices, return_index=True)
            samples = default_collate([dataset[index] for index in first_sample_of_image.tolist()])
            self._device_cache = Sample(*(field.to(device) for field in samples))
        for image_indices in torch.as_tensor(dataset.image_indices[batch_indices % len(dataset)], device=device):
            yield Sample(*(field[image_indices] for field in self._device_cache))

    def _iter_loaded_batches(
        self, dataset: EpochDataset, batch_indices: NDArray[np.intp], device: torch.device
    ) -> Iterator[Sample]:
        worker_count = self._count_workers(device)
        loader = DataLoader(
            dataset,
            batch_sampler=batch_indices.tolist(),
            num_workers=worker_count,
            # Python's default start method would run the caller's script again in each worker, at every epoch.
            multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
            pin_memory=device.type == "cuda",
            worker_init_fn=ignore_stop_signals,  # do not set OpenCV's thread count here: a forked worker would hang
        )
        for batch in loader:
            yield Sample(*(field.to(device, non_blocking=device.type == "cuda") for field in batch))

    def _count_workers(self, device: torch.device) -> int:
        training = self.recipe.training
        if training.workers is not None:
            return training.workers
        if device.type == "cpu":
            return 0
        spare_cpu_count = get_cpu_count() // training.devices - 1
        return min(_MAX_DEFAULT_WORKERS, max(0, spare_cpu_count))
