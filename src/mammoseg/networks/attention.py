"""The spatial and channel attention of AttU-Net and RAU-Net."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mammoseg.networks.blocks import make_conv_norm_relu


class SpatialAttention(nn.Module):
    """Adds to each position a mix of all positions, by a gain that starts at 0."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.groups = math.gcd(channels, 8)
        self.query = make_conv_norm_relu(channels, channels // self.groups, (1, 3))
        self.key = make_conv_norm_relu(channels, channels // self.groups, (3, 1))
        self.value = nn.Conv2d(channels, channels, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        # The fused kernels want values as wide as the keys. Groups of the value's channels that share
        # one query and key give the same result, and never hold the positions × positions matrix.
        query, key = (
            layer(x).flatten(2).mT.contiguous()[:, None].expand(-1, self.groups, -1, -1)
            for layer in (self.query, self.key)
        )
        value = self.value(x).flatten(2).unflatten(1, (self.groups, -1)).mT.contiguous()
        mixed = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        return x + self.gain * mixed.mT.reshape(x.shape)


class ChannelAttention(nn.Module):
    """Adds to each channel a mix of all channels, by a gain that starts at 0."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        # Entries of the Gram matrix reach the thousands, too coarse in 16 bits for a softmax.
        with torch.autocast(x.device.type, enabled=False):
            channels = x.flatten(2).to(torch.promote_types(x.dtype, torch.float32))
            mixed = torch.softmax(channels @ channels.mT, -1) @ channels
        return x + self.gain * mixed.reshape(x.shape).to(x.dtype)


class DualAttention(nn.Module):
    """The sum of spatial and channel attention, each of which reads the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = SpatialAttention(channels)
        self.channel = ChannelAttention()

    def forward(self, x: Tensor) -> Tensor:
        return self.spatial(x) + self.channel(x)
