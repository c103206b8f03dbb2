"""A fixed input filter that removes what differs between vendors: brightness and gain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _blur_coarsely(x: Tensor, downsampling: int, upsampling: int) -> Tensor:
    """Apply a wide blur on a grid that is `downsampling` times coarser, and upsample it `upsampling` times."""
    pooled = F.avg_pool2d(x, downsampling)
    for _ in range(2):
        pooled = F.avg_pool2d(pooled, 3, stride=1, padding=1, count_include_pad=False)
    return F.interpolate(pooled, scale_factor=upsampling, mode="bilinear")


class LocalContrast(nn.Module):
    """Fine detail over the local level of detail, which a smooth tone curve hardly changes.

    Takes and returns (N, 1, H, W), with H and W multiples of `stride`.
    """

    stride = 8

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            detail = x - _blur_coarsely(x, 4, 4)
            # The level leaves out the finest band, which resampling and noise change most. It is a mean of
            # square roots, so that calcium or the skin line hardly raises it.
            level = _blur_coarsely(F.avg_pool2d(detail, 2).abs().sqrt(), 4, self.stride).square()
            ratio = detail / (2.7 * level + 1e-4)
            return ratio / (1 + ratio.abs() / 8)
