"""SCU-Net: the small context U-Net for breast arterial calcification (Guo et al. 2021)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mammoseg.networks.base import Network
from mammoseg.networks.blocks import SqueezeExcite, make_conv_norm


class SCUNet(Network):
    """SCU-Net. It takes one normalised grey channel and repeats it three times."""

    stride = 8

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_make_conv_unit(3, 16, stride=2), _make_conv_unit(16, 16), _make_conv_unit(16, 16))
        self.down1 = _ContextDown(16 + 3, 32, dilation=2, reduction=8)
        self.down2 = _ContextDown(32 + 3, 64, dilation=4, reduction=16)
        self.up1 = _make_double_conv(32 + 64, 64)
        self.up2 = _make_double_conv(16 + 64, 32)
        self.head = nn.Conv2d(32, 1, 1)

    def segment(self, x: Tensor) -> Tensor:
        x = x.expand(-1, 3, -1, -1)
        half = F.avg_pool2d(x, 3, stride=2, padding=1)
        quarter = F.avg_pool2d(half, 3, stride=2, padding=1)
        a = self.stem(x)
        b = self.down1(torch.cat([a, half], 1))
        c = self.down2(torch.cat([b, quarter], 1))
        x = self.up1(torch.cat([b, _upsample(c)], 1))
        x = self.up2(torch.cat([a, _upsample(x)], 1))
        # The published order upsamples first. Both steps are linear, so this is the same for 1/32 of the work.
        return _upsample(self.head(x))


class _ContextDown(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, *, dilation: int, reduction: int) -> None:
        super().__init__()
        self.entry = _make_norm_prelu(in_channels)
        self.halve = _make_conv_unit(in_channels, out_channels, stride=2)
        self.local, self.surround = (
            nn.Conv2d(out_channels, out_channels, 3, padding=rate, dilation=rate, groups=out_channels, bias=False)
            for rate in (1, dilation)
        )
        self.joint = _make_norm_prelu(2 * out_channels)
        self.reduce = nn.Conv2d(2 * out_channels, out_channels, 1, bias=False)
        self.attention = SqueezeExcite(out_channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        x = self.halve(self.entry(x))
        x = self.joint(torch.cat([self.local(x), self.surround(x)], 1))
        return self.attention(self.reduce(x))


def _make_norm_prelu(channels: int, **preceding_layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(**preceding_layers, bn=nn.BatchNorm2d(channels, eps=1e-3), act=nn.PReLU(channels)))


def _make_conv_unit(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return _make_norm_prelu(out_channels, conv=nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False))


def _make_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return make_conv_norm(in_channels, out_channels).append(nn.PReLU()) + make_conv_norm(
        out_channels, out_channels
    ).append(nn.PReLU())


def _upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
