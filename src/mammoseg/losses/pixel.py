"""Terms that compare pixels one by one. ``options`` are always those of :class:`SampleLoss`."""

from typing import Unpack

import torch
from torch import Tensor
from torch.nn import functional as F

from mammoseg.losses.base import LossOptions, SampleLoss
from mammoseg.losses.batch import Batch
from mammoseg.losses.checks import parse_non_negative

_SMOOTHING = 1e-5
_MIN_LOG_ARGUMENT = 1e-30


class BCELoss(SampleLoss):
    """Cross-entropy, averaged over pixels: binary for each channel, or over the classes with ``softmax``.

    Args:
        pos_weight: The weight of foreground pixels.
    """

    def __init__(self, *, pos_weight: float = 1.0, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        self.pos_weight = parse_non_negative("pos_weight", pos_weight)

    def per_sample(self, batch: Batch) -> Tensor:
        if batch.softmax:
            (foreground, log_foreground), (background, log_background) = batch.compute_cross_entropy_parts()
            return -batch.average_pixels(self.pos_weight * foreground * log_foreground + background * log_background)
        weight = None if self.pos_weight == 1 else batch.target.new_full((1,), self.pos_weight)
        losses = F.binary_cross_entropy_with_logits(batch.logits, batch.target, pos_weight=weight, reduction="none")
        return batch.average_pixels(losses)


class MSELoss(SampleLoss):
    """The mean squared difference between probability and target."""

    def per_sample(self, batch: Batch) -> Tensor:
        return batch.average_pixels((batch.probability - batch.target).square())


class DiceLoss(SampleLoss):
    """1 − (2Σpy + ε) / (Σp + Σy + ε), with ε = 1e-5."""

    def per_sample(self, batch: Batch) -> Tensor:
        return _compute_tversky_loss(batch, 0.5, 0.5, _SMOOTHING / 2)


class TverskyLoss(SampleLoss):
    """1 − (TP + ε) / (TP + α FP + β FN + ε) on soft counts, with ε = 1e-5.

    Args:
        alpha: The weight of false positives.
        beta: The weight of false negatives.
    """

    def __init__(self, *, alpha: float = 0.3, beta: float = 0.7, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        self.alpha = parse_non_negative("alpha", alpha)
        self.beta = parse_non_negative("beta", beta)

    def per_sample(self, batch: Batch) -> Tensor:
        return _compute_tversky_loss(batch, self.alpha, self.beta, _SMOOTHING)


class FocalLoss(SampleLoss):
    """−(1 − pₜ)^γ log pₜ averaged over pixels, where pₜ is the probability of the true class.

    Args:
        gamma: The focusing exponent. 0 gives cross-entropy.
    """

    def __init__(self, gamma: float = 0.5, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        self.gamma = parse_non_negative("gamma", gamma)

    def per_sample(self, batch: Batch) -> Tensor:
        return compute_focal_loss(batch, self.gamma)


def compute_focal_loss(batch: Batch, gamma: Tensor | float) -> Tensor:
    """Return each row's focal loss. A soft target mixes the losses of the classes.

    Args:
        batch: The inputs.
        gamma: One exponent, or one for each row in a shape that broadcasts to the target's.
    """
    (foreground, log_foreground), (background, log_background) = batch.compute_cross_entropy_parts()
    log_not_foreground, log_not_background = log_background, log_foreground
    if batch.class_count > 1 and batch.softmax:
        log_not_foreground, log_not_background = (
            _compute_log_complement(log_foreground),
            _compute_log_complement(log_background),
        )
    # The power is taken in log space: for gamma below 1, its slope at a perfect pixel would be infinite.
    foreground_loss = foreground * torch.exp(gamma * log_not_foreground) * log_foreground
    background_loss = background * torch.exp(gamma * log_not_background) * log_background
    return -batch.average_pixels(foreground_loss + background_loss)


def _compute_log_complement(log_probability: Tensor) -> Tensor:
    return (-torch.expm1(log_probability)).clamp(min=_MIN_LOG_ARGUMENT).log()


def _compute_tversky_loss(batch: Batch, alpha: float, beta: float, smoothing: float) -> Tensor:
    true_positives = (batch.probability * batch.target).sum(batch.pixel_axes)
    false_positives = batch.probability.sum(batch.pixel_axes) - true_positives
    false_negatives = batch.target.sum(batch.pixel_axes) - true_positives
    denominator = true_positives + alpha * false_positives + beta * false_negatives + smoothing
    return 1 - (true_positives + smoothing) / denominator
