"""RAU-Net: the recurrent attention U-Net for breast arterial calcification."""

import torch
from torch import Tensor, nn

from mammoseg.networks.attention import DualAttention
from mammoseg.networks.r2unet import R2UNet


class RAUNet(R2UNet):
    """R2U-Net whose bottleneck is fused with its spatial and channel attention."""

    def build_bottleneck_block(self, channels: int) -> nn.Module:
        return _FusedAttention(channels)


class _FusedAttention(DualAttention):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.fuse = nn.Conv2d(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.fuse(torch.cat([x, super().forward(x)], 1))
