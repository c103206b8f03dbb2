"""The interface between the training loop and a kind of model output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mammoseg.networks import Network
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.data.dataset import HardNegative, Sample
from mammoseg.training.recipe import Recipe

ALL_IMAGES = slice(None)


class Objective(ABC):
    """A run's loss, validation and calibration.

    In the methods, `dtype` is the autocast data type, and `shard` selects this process's part of the images.

    Args:
        recipe: The run's settings.
        loss: The recipe's loss.
        training_images: The cached training images.
        validation_images: The cached validation images.
    """

    metric_labels: ClassVar[Mapping[str, str]]
    """The validation metrics that are printed and plotted, with their labels."""

    def __init__(
        self,
        recipe: Recipe,
        loss: nn.Module,
        training_images: Sequence[CachedImage],
        validation_images: Sequence[CachedImage],
    ) -> None:
        self.recipe, self.loss = recipe, loss
        self.training_images, self.validation_images = training_images, validation_images

    @abstractmethod
    def compute_loss(self, network: Network, batch: Sample) -> Tensor:
        """Run `network` on a batch, and return the scalar to minimise."""

    @abstractmethod
    def score_validation_images(self, network: Network, dtype: torch.dtype, shard: slice) -> list[list[float]]:
        """Return one row of numbers for each validation image."""

    @abstractmethod
    def summarize_scores(self, rows: NDArray[np.float64]) -> dict[str, float]:
        """Reduce the rows of all validation images to the metrics of `history.csv`."""

    @abstractmethod
    def calibrate(self, network: Network) -> dict[str, Any]:
        """Fit the operating point on the validation images, and return the model card's fields that hold it."""

    def mine_hard_negatives(self, network: Network, dtype: torch.dtype, shard: slice) -> list[HardNegative]:
        """Return the false positives of `network` in the training images. Only a segmentation has any."""
        return []
