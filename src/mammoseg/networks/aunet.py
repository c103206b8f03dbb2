"""AU-Net: the attention-guided dense-upsampling network, the ASP paper's baseline."""

import torch
from torch import Tensor, nn

from mammoseg.networks.blocks import SqueezeExcite, make_conv_norm, make_conv_norm_relu, make_double_conv
from mammoseg.networks.unet import UNet


class AUNet(UNet):
    """AU-Net (Sun et al.): residual blocks down, attention-guided dense upsampling up."""

    def build_encoder_block(self, in_channels: int, out_channels: int) -> nn.Module:
        return _ResidualBlock(in_channels, out_channels)

    def build_decoder_block(self, channels: int) -> nn.Module:
        return _AttentionUpBlock(channels)


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = make_conv_norm_relu(in_channels, out_channels)
        self.residual = make_conv_norm_relu(out_channels, out_channels) + make_conv_norm(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return (x + self.residual(x)).relu_()


class _AttentionUpBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bilinear = nn.Sequential(
            nn.Upsample(scale_factor=2, mode="bilinear"), make_conv_norm_relu(2 * channels, channels)
        )
        self.dense = make_conv_norm_relu(2 * channels, 4 * channels).append(nn.PixelShuffle(2))
        self.smooth = make_conv_norm_relu(channels, channels)
        self.attention = SqueezeExcite(2 * channels, 16)
        self.block = make_double_conv(2 * channels, channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        both = torch.cat([self.bilinear(x), self.smooth(self.dense(x) + skip)], 1)
        return self.block(self.attention(both))
