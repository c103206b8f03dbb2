"""Training samples. Each depends only on the seed, the epoch and its index, so that a run resumes exactly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, as_tensor
from torch.utils.data import Dataset

from mammoseg.simulation.curves import sample_log_uniform
from mammoseg.training.data.artery_augmentation import ArteryAugmenter
from mammoseg.training.data.augmentation import Patch, extract_patch
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.data.copy_paste import erase_masses, paste_mass, paste_negative
from mammoseg.training.data.intensity_augmentation import augment_intensity
from mammoseg.training.recipe import Recipe
from mammoseg.training.recipe_sections import CopyPasteConfig

HardNegative = tuple[int, float, float]
"""A mined false positive: the index of its training image, and its x and y."""


class Sample(NamedTuple):
    """One sample or, with a leading batch dimension, a batch.

    Attributes:
        pixels: Standardised intensities (1, H, W). With `training.consistency`, two augmented copies (2, H, W).
        target: The mask (1, H, W).
        ignored: The pixels (1, H, W) at which the loss is not computed.
        density: The image's density from 1 to 4, or 0 if it is unknown.
        foreground_fraction: The fraction of the whole source image that its mask covers.
        class_index: The image's label, for a task that classifies images.
    """

    pixels: Tensor
    target: Tensor
    ignored: Tensor
    density: Tensor
    foreground_fraction: Tensor
    class_index: Tensor


def count_epoch_samples(images: Sequence[CachedImage], recipe: Recipe) -> int:
    """Return the number of samples that `recipe` draws from `images` in one epoch."""
    return sum(image.repeats for image in images) * recipe.sampling.per_image


class EpochDataset(Dataset[Sample]):
    """The samples of one epoch, shuffled. An index past the end wraps around, with new augmentation.

    Args:
        images: The training images.
        recipe: The sampling and augmentation settings, and the seed.
        epoch: The epoch, from 0.
        hard_negatives: Mined false positives to position patches on.
    """

    def __init__(
        self, images: Sequence[CachedImage], recipe: Recipe, epoch: int, hard_negatives: Sequence[HardNegative] = ()
    ) -> None:
        self.images, self.recipe, self.epoch, self.hard_negatives = images, recipe, epoch, hard_negatives
        rng = np.random.default_rng([recipe.training.seed, epoch])
        oversampled = np.repeat(np.arange(len(images)), [image.repeats for image in images])
        self.image_indices = oversampled[rng.permutation(count_epoch_samples(images, recipe)) % len(oversampled)]
        self.positive_images = [images[index] for index in oversampled.tolist() if images[index].foreground_fraction]
        self.artery_augmenter = None
        if recipe.simulation.is_active and recipe.preprocessing.spacing_mm:
            self.artery_augmenter = ArteryAugmenter(images, recipe.simulation, recipe.preprocessing.spacing_mm)

    def __len__(self) -> int:
        return len(self.image_indices)

    def __getitem__(self, index: int) -> Sample:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.training.seed, self.epoch, index + 1])
        image, patch = self._sample_patch(self._get_image(index), rng)
        if recipe.copy_paste != CopyPasteConfig():
            patch = self._apply_copy_paste(patch, image, rng)
        if self.artery_augmenter:
            patch = self.artery_augmenter.augment(patch, rng)
        copy_count = 2 if recipe.training.consistency else 1
        copies = [augment_intensity(patch.pixels, patch.region, recipe.augmentation, rng) for _ in range(copy_count)]
        target = patch.target_mask
        return Sample(
            pixels=as_tensor(recipe.preprocessing.standardize(np.stack(copies))),
            target=as_tensor(target[None]),
            ignored=as_tensor(((patch.ignored > 0) & ~target)[None]),
            density=as_tensor(np.float32(image.density)),
            foreground_fraction=as_tensor(np.float32(image.foreground_fraction)),
            class_index=as_tensor(image.class_index),
        )

    def _get_image(self, index: int) -> CachedImage:
        return self.images[int(self.image_indices[index % len(self)])]

    def _sample_patch(self, image: CachedImage, rng: Generator) -> tuple[CachedImage, Patch]:
        """Returns the image too, since a hard negative may be in another one."""
        side = self.recipe.sampling.patch
        if side is None:
            layers = image.load_layers()
            return image, extract_patch(layers, None, layers.shape[1:], self.recipe.augmentation, rng)
        image, anchor = self._sample_anchor(image, rng)
        return image, extract_patch(image.load_layers(), anchor, (side, side), self.recipe.augmentation, rng)

    def _sample_anchor(self, image: CachedImage, rng: Generator) -> tuple[CachedImage, NDArray[np.float64]]:
        """Choose the (x, y) point that the patch must contain: a hard negative, foreground, or any tissue."""
        sampling, uniform = self.recipe.sampling, rng.random()
        if uniform >= 1 - sampling.hard_negative_fraction and self.hard_negatives:
            image_index, x, y = self.hard_negatives[int(rng.integers(len(self.hard_negatives)))]
            return self.images[image_index], np.array([x, y])
        if uniform < sampling.foreground_fraction and image.foreground_fraction and len(image.foreground_indices):
            flat_index = image.foreground_indices[rng.integers(len(image.foreground_indices))]
            y, x = divmod(flat_index, image.load_layers().shape[2])
            return image, np.array([x, y], np.float64)
        return image, image.sample_tissue_point(rng)

    def _apply_copy_paste(self, patch: Patch, image: CachedImage, rng: Generator) -> Patch:
        config = self.recipe.copy_paste
        if rng.random() < config.erase_probability:
            patch = erase_masses(patch, image, rng)
        if rng.random() < config.negative_paste_probability:
            # It must resemble both an erased mass (tissue of this breast) and a pasted one (tissue of another).
            if rng.random() < 0.5:
                patch = paste_negative(patch, image, 1.0, rng)
            else:
                donor = self._get_image(int(rng.integers(len(self))))
                patch = paste_negative(patch, donor, sample_log_uniform(rng, *config.scale), rng)
        if rng.random() < config.paste_probability and self.positive_images:
            donor = self.positive_images[rng.integers(len(self.positive_images))]
            if donor.lesions:
                patch = paste_mass(patch, donor, sample_log_uniform(rng, *config.scale), rng)
        return patch
