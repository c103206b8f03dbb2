"""U-Net, and the base class of its variants, which override its blocks."""

from torch import Tensor, nn
from torch.nn import functional as F

from mammoseg.core.registry import require_min_integer
from mammoseg.networks.base import Network
from mammoseg.networks.blocks import UpBlock, make_double_conv


class UNet(Network):
    """U-Net with batch norm (Ronneberger et al. 2015).

    Args:
        width: The first level's channels, doubled at each level below. The published networks have 64.
        levels: The number of resolutions.
    """

    def __init__(self, *, width: int = 64, levels: int = 5) -> None:
        super().__init__()
        require_min_integer("width", width, 1)
        require_min_integer("levels", levels, 2)
        self.stride = 2 ** (levels - 1)
        widths = [width * 2**level for level in range(levels)]
        self.encoder = nn.ModuleList(map(self.build_encoder_block, [1, *widths], widths))
        self.bottleneck = self.build_bottleneck_block(widths[-1])
        self.decoder = nn.ModuleList(map(self.build_decoder_block, reversed(widths[:-1])))
        self.head = nn.Conv2d(width, 1, 1)

    def build_encoder_block(self, in_channels: int, out_channels: int) -> nn.Module:
        """Build one encoder level."""
        return make_double_conv(in_channels, out_channels)

    def build_bottleneck_block(self, channels: int) -> nn.Module:
        """Build the block between the encoder and the decoder."""
        return nn.Identity()

    def build_decoder_block(self, channels: int) -> nn.Module:
        """Build one decoder level, called with 2C channels and a skip of C at twice the size."""
        return UpBlock(channels, self.build_encoder_block(2 * channels, channels))

    def segment(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.encoder:
            skips.append(block(F.max_pool2d(skips[-1], 2) if skips else x))
        x = self.bottleneck(skips.pop())
        for block in self.decoder:
            x = block(x, skips.pop())
        return self.head(x)
