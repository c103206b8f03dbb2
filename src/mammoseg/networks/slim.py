"""A U-Net that is small enough to search whole mammograms for fine, faint lines on a CPU."""

from torch import Tensor, nn
from torch.nn import functional as F

from mammoseg.networks.base import Network


def make_conv_unit(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a bias-free convolution that divides the size by `stride`, batch norm and ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class ResidualBlock(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = make_conv_unit(channels, channels) + make_conv_unit(channels, channels)[:2]

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.body(x), inplace=True)


class SlimUNet(Network):
    """A U-Net whose stem is its only layer at full resolution. The rest runs at a quarter of the size or less.

    Args:
        width: The channels at a half and a quarter of the size. Deeper levels have twice as many.
        levels: How many times the image is halved.
    """

    def __init__(self, *, width: int = 32, levels: int = 4) -> None:
        super().__init__()
        if width < 1 or levels < 3:
            raise ValueError(f"width must be at least 1 and levels at least 3, got {width} and {levels}")
        self.stride = 2**levels
        widths = [width] + [2 * width] * (levels - 2)
        self.stem = make_conv_unit(1, width, kernel=6, stride=2)
        self.downs = nn.ModuleList(
            make_conv_unit(in_channels, out_channels, stride=2).append(ResidualBlock(out_channels))
            for in_channels, out_channels in zip([width, *widths], widths, strict=False)
        )
        self.skips = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in widths)
        self.ups = nn.ModuleList(make_conv_unit(width, width) for _ in widths[1:])
        self.head = nn.Conv2d(width, 4, 1)
        nn.init.constant_(self.head.bias, -4.0)  # type: ignore[arg-type]

    def segment(self, x: Tensor) -> Tensor:
        x, features = self.stem(x), []
        for down, skip in zip(self.downs, self.skips, strict=True):
            x = down(x)
            features.append(skip(x))
        x = features.pop()
        for up in self.ups:
            x = up(features.pop() + F.interpolate(x, scale_factor=2.0, mode="nearest"))
        return F.interpolate(F.pixel_shuffle(self.head(x).float(), 2), scale_factor=2.0, mode="bilinear")
