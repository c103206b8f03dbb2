"""AttU-Net, from the RAU-Net paper's ablation."""

from torch import Tensor, nn

from mammoseg.networks.attention import DualAttention
from mammoseg.networks.unet import UNet


class AttUNet(UNet):
    """U-Net with spatial and channel attention added to its bottleneck."""

    def build_bottleneck_block(self, channels: int) -> nn.Module:
        return _AddedAttention(channels)


class _AddedAttention(DualAttention):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
