"""The structural similarity term."""

from typing import Any

import torch
from torch import Tensor

from mammoseg.losses.base import SampleLoss
from mammoseg.losses.batch import Batch
from mammoseg.losses.gaussian_window import OVERHANG, WINDOW_SIZE, apply_window

_C1 = 0.01**2
_C2 = 0.03**2


class SSIMLoss(SampleLoss):
    """1 − SSIM of probability and target, over every complete Gaussian window of 11 pixels a side and σ 1.5."""

    def per_sample(self, batch: Batch) -> Tensor:
        probability, target = batch.probability, batch.target
        if min(target.shape[2:]) < WINDOW_SIZE:
            raise ValueError(f"SSIM needs at least {WINDOW_SIZE} pixels on each side, got {tuple(target.shape[2:])}")
        # Only the sum of the two variances is used, so four local means do the work of five.
        mean_probability, mean_target = _LocalMean.apply(probability, 0), _LocalMean.apply(target, 0)
        product_of_means = mean_probability * mean_target
        squared_means = (mean_target * mean_target).addcmul(mean_probability, mean_probability)
        covariance = _LocalMean.apply(probability * target, 0) - product_of_means
        variances = _LocalMean.apply((target * target).addcmul(probability, probability), 0) - squared_means
        half_luminance = (product_of_means + _C1 / 2) / (squared_means + _C1)
        half_structure = (covariance + _C2 / 2) / (variances + _C2)
        return 1 - 4 * (half_luminance * half_structure).mean(batch.pixel_axes)


class _LocalMean(torch.autograd.Function):
    """`apply_window`, whose gradient is the same window with the complementary padding."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        with torch.autocast(maps.device.type, enabled=False):
            return apply_window(maps, padding).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _LocalMean.apply(gradient, OVERHANG - ctx.padding), None
