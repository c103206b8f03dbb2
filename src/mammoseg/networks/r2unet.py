"""R2U-Net: U-Net of recurrent residual blocks."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mammoseg.core.registry import require_min_integer
from mammoseg.networks.blocks import make_conv_norm_relu
from mammoseg.networks.unet import UNet


class R2UNet(UNet):
    """R2U-Net (Alom et al. 2018). Each recurrent unit feeds its output back ``steps`` times."""

    def __init__(self, *, width: int = 64, levels: int = 5, steps: int = 3) -> None:
        require_min_integer("steps", steps, 1)
        self.steps = steps
        super().__init__(width=width, levels=levels)

    def build_encoder_block(self, in_channels: int, out_channels: int) -> nn.Module:
        return _RecurrentBlock(in_channels, out_channels, self.steps)


class RecurrentUnit(nn.Module):
    """h = f(x), then ``steps`` times h = f(x + h), where f is one convolution, batch norm and ReLU.

    Each pass sees differently distributed inputs, so each keeps its own running statistics.
    The convolution and the norm's scale and shift are shared.
    """

    def __init__(self, channels: int, steps: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.passes = nn.ModuleList(_SharedNorm(channels, affine=False) for _ in range(steps + 1))

    def forward(self, x: Tensor) -> Tensor:
        first, *remaining = self.passes
        h = self._run_step(x, first)
        for norm in remaining:
            h = self._run_step(x + h, norm)
        return h

    def fold_batch_norm(self) -> nn.Module:
        """Return the unit for inference, with each pass's statistics folded into its own convolution."""
        convolutions = _FoldedUnit()
        for norm in self.passes:
            affine = copy.deepcopy(norm).eval()
            affine.weight, affine.bias = self.scale, self.shift
            convolutions.append(fuse_conv_bn_eval(self.conv, affine))  # type: ignore[arg-type]
        return convolutions

    def _run_step(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(self.conv(x), self.scale, self.shift).relu_()


class _FoldedUnit(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        first, *remaining = self
        h = first(x).relu_()
        for conv in remaining:
            h = conv(h.add_(x)).relu_()
        return h


class _SharedNorm(nn.BatchNorm2d):
    """Batch norm that holds only running statistics, and is passed its scale and shift."""

    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:  # type: ignore[override]
        return F.batch_norm(x, self.running_mean, self.running_var, scale, shift, self.training, eps=self.eps)


class _RecurrentBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, steps: int) -> None:
        super().__init__()
        self.project = make_conv_norm_relu(in_channels, out_channels, 1)
        self.units = nn.Sequential(RecurrentUnit(out_channels, steps), RecurrentUnit(out_channels, steps))

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        # Both parts have passed a ReLU, so the published ReLU of their sum changes nothing.
        return x + self.units(x)
