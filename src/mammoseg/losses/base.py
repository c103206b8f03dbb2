"""The interface of every loss."""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypedDict, get_args

import torch
from torch import Tensor, nn

from mammoseg.losses.batch import Batch, Densities, Ratios
from mammoseg.losses.targets import compute_mask_ratios

Reduction = Literal["mean", "sum", "none"]


class LossOptions(TypedDict, total=False):
    """The keyword arguments that every loss takes. :class:`SampleLoss` describes them."""

    reduction: Reduction
    softmax: bool
    ignore_index: int | None


class SampleLoss(nn.Module):
    """A segmentation loss with one value for each sample, which is the mean over its classes.

    Subclasses implement :meth:`per_sample`. It runs outside autocast, in at least float32.

    Args:
        reduction: ``"mean"`` or ``"sum"`` over the samples, or ``"none"``.
        softmax: The channels are exclusive classes, of which the first is the background. By default each channel
            has its own sigmoid.
        ignore_index: A target value whose pixels contribute nothing.
    """

    needs_density: bool = False
    """Whether a call must pass ``density=``."""

    def __init__(
        self, *, reduction: Reduction = "mean", softmax: bool = False, ignore_index: int | None = None
    ) -> None:
        super().__init__()
        if reduction not in get_args(Reduction):
            raise ValueError(f"reduction must be one of {', '.join(get_args(Reduction))}, got {reduction!r}")
        self.reduction, self.softmax, self.ignore_index = reduction, softmax, ignore_index

    def per_sample(self, batch: Batch) -> Tensor:
        """Return the loss of each row of ``batch``, ``(len(batch),)``."""
        raise NotImplementedError

    def forward(
        self, logits: Tensor, target: Tensor, *, density: Densities | None = None, ratio: Ratios | None = None
    ) -> Tensor:
        """Return a scalar, or ``(N,)`` with ``reduction="none"``.

        Args:
            logits: ``(N, C, H, W)`` or ``(N, C, D, H, W)``, before any sigmoid or softmax.
            target: The same shape, from 0 to 1 and possibly soft; or a label map, with one channel or none.
            density: Each sample's breast density (1 to 4 or A to D) or other covariate, for losses that use one.
            ratio: For patches, the fraction of each sample's whole image that its mask covers, ``(N,)`` or one
                column for each class. Only losses that adapt to size use it.
        """
        with torch.autocast(logits.device.type, enabled=False):
            batch = Batch(logits, target, density, ratio, softmax=self.softmax, ignore_index=self.ignore_index)
            values = self.per_sample(batch)
        if batch.class_count > 1:
            values = values.reshape(batch.sample_count, batch.class_count).mean(dim=1)
        if self.reduction == "none":
            return values
        return values.mean() if self.reduction == "mean" else values.sum()

    def fit(self, masks: Iterable[Any], *, spatial_dims: int | None = None) -> Self:
        """Fit the size thresholds, if this loss has any, and return it.

        Args:
            masks: The whole-image training masks, as tensors or arrays of any sizes. Each is one sample's target or
                a batch of targets.
            spatial_dims: 2 for images and 3 for volumes. Without ``softmax`` it is needed for volumes that have no
                channel axis, and for batches of images with several channels.
        """
        ratios = compute_mask_ratios(
            masks, softmax=self.softmax, ignore_index=self.ignore_index, spatial_dims=spatial_dims
        )
        return self.fit_ratios(ratios.squeeze(dim=1))

    def fit_ratios(self, ratios: Ratios) -> Self:
        """Do what :meth:`fit` does, from each mask's foreground fraction: ``(masks,)`` or ``(masks, classes)``."""
        for child in self.children():
            modules = child if isinstance(child, nn.ModuleList) else [child]
            for module in modules:
                if fit_ratios := getattr(module, "fit_ratios", None):
                    fit_ratios(ratios)
        return self
