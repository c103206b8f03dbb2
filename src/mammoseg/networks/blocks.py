"""Layers that several networks use."""

import torch
from torch import Tensor, nn


def make_conv_norm(in_channels: int, out_channels: int, kernel: int | tuple[int, int] = 3) -> nn.Sequential:
    """Return a size-preserving convolution and batch norm."""
    rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
    convolution = nn.Conv2d(in_channels, out_channels, kernel, padding=(rows // 2, columns // 2))
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def make_conv_norm_relu(in_channels: int, out_channels: int, kernel: int | tuple[int, int] = 3) -> nn.Sequential:
    """Return a size-preserving convolution, batch norm and ReLU."""
    return make_conv_norm(in_channels, out_channels, kernel).append(nn.ReLU(inplace=True))


def make_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return two units of 3×3 convolution, batch norm and ReLU."""
    return make_conv_norm_relu(in_channels, out_channels) + make_conv_norm_relu(out_channels, out_channels)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from every channel's mean."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.fc = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, channels), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc(x.mean((2, 3)))[..., None, None]


class UpBlock(nn.Module):
    """From 2C channels and a skip of C at twice the size to C: upsample, convolve, concatenate, ``block``."""

    def __init__(self, channels: int, block: nn.Module) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), make_conv_norm_relu(2 * channels, channels))
        self.block = block

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(torch.cat([skip, self.up(x)], 1))
