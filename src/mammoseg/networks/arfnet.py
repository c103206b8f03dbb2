"""An ARF-style network, after the description of ARF-Net in the ASP paper. ARF-Net's code is not public."""

import torch
from torch import Tensor, nn

from mammoseg.networks.blocks import UpBlock, make_conv_norm_relu, make_double_conv
from mammoseg.networks.unet import UNet


class ARFNet(UNet):
    """U-Net whose encoder chooses, for each pixel and channel, between a 3×3 and a 5×5 receptive field."""

    def build_encoder_block(self, in_channels: int, out_channels: int) -> nn.Module:
        return nn.Sequential(make_conv_norm_relu(in_channels, out_channels), SelectiveField(out_channels))

    def build_decoder_block(self, channels: int) -> nn.Module:
        return UpBlock(channels, make_double_conv(2 * channels, channels))


class SelectiveField(nn.Module):
    """Blends a 3×3 and a 5×5 branch, by weights from one global and two local summaries of their sum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = make_conv_norm_relu(channels, channels, 3)
        self.wide = make_conv_norm_relu(channels, channels, 5)
        self.overall = _make_context_branch(channels, 1)
        self.point = _make_context_branch(channels, 1)
        self.nearby = _make_context_branch(channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        narrow, wide = self.narrow(x), self.wide(x)
        both = narrow + wide
        score = self.overall(both.mean((2, 3), keepdim=True)) + self.point(both) + self.nearby(both)
        # A softmax over two branches is the sigmoid of the difference of their scores.
        return narrow + torch.sigmoid(score) * (wide - narrow)


def _make_context_branch(channels: int, kernel: int) -> nn.Sequential:
    # No batch norm: the global branch of a batch of one has a single value a channel.
    hidden = max(4, channels // 8)
    return nn.Sequential(
        nn.Conv2d(channels, hidden, kernel, padding=kernel // 2),
        nn.ReLU(inplace=True),
        nn.Conv2d(hidden, channels, 1),
    )
