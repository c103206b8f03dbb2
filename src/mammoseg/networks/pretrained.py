"""Networks on an ImageNet encoder from timm, through segmentation_models.pytorch."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from mammoseg.networks.base import Network
from mammoseg.networks.slim import ResidualBlock, make_conv_unit

DECODERS = ("light-unet", "unet", "unetplusplus", "fpn", "linknet", "segformer")


class ImageNetNormalization(nn.Module):
    """Maps intensities from 0 to 1 to the scale of ImageNet encoders."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.45) / 0.225


def freeze_parameters(network: nn.Module, patterns: str | Sequence[str]) -> None:
    """Exclude from training the parameters of `network` whose names contain one of `patterns`."""
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [parameter for name, parameter in network.named_parameters() if pattern in name]
        if not matches:
            raise ValueError(f"frozen: no parameter has {pattern!r} in its name")
        for parameter in matches:
            parameter.requires_grad_(False)


class PretrainedNetwork(Network):
    """An ImageNet encoder with a segmentation decoder. It takes intensities from 0 to 1.

    Args:
        encoder: A timm model's name.
        decoder: `light-unet`, or one of segmentation_models.pytorch's.
        width: The channels of the finest decoder level (`light-unet` only).
        levels: How many times the encoder halves the image.
        pretrained: Start from ImageNet weights, which are downloaded once.
        frozen: Parameters whose names contain one of these are not trained, which saves their gradients' work.
        drop_path: Stochastic depth: the probability of skipping the encoder's last block in a training step.
        context_width: The channels of one more level, at half the encoder's coarsest resolution, which widens the
            receptive field (`light-unet` only). 0 adds none.
    """

    def __init__(
        self,
        *,
        encoder: str = "resnet18.a1_in1k",
        decoder: str = "light-unet",
        width: int = 32,
        levels: int = 5,
        pretrained: bool = True,
        frozen: Sequence[str] = (),
        drop_path: float = 0.0,
        context_width: int = 0,
    ) -> None:
        import segmentation_models_pytorch as smp

        super().__init__()
        if decoder not in DECODERS:
            raise ValueError(f"decoder must be one of {', '.join(DECODERS)}, got {decoder!r}")
        if not 3 <= levels <= 5 or (levels < 5 and decoder != "light-unet"):
            raise ValueError(f"levels must be 5, or from 3 with the light-unet decoder, got {levels}")
        if width < 1:
            raise ValueError(f"width must be at least 1, got {width}")
        if context_width and decoder != "light-unet":
            raise ValueError(f"context_width needs the light-unet decoder, got {decoder!r}")
        self.stride = 2**levels
        self.input_filter = ImageNetNormalization()
        name, weights = f"tu-{encoder}", pretrained or None
        encoder_options = {"drop_path_rate": drop_path} if drop_path else {}  # some encoders lack this option
        if decoder == "light-unet":
            stages = [smp.encoders.get_encoder(name, in_channels=1, depth=levels, weights=weights, **encoder_options)]
            channels = list(stages[0].out_channels)
            if context_width:
                stages.append(_ContextLevel(channels[-1], context_width))
                channels.append(context_width)
                self.stride *= 2
            self.body: nn.Module = nn.Sequential(*stages, LightDecoder(channels, width))
        else:
            self.body = smp.create_model(decoder, name, weights, in_channels=1, classes=1, **encoder_options)
        freeze_parameters(self, frozen)

    def segment(self, x: Tensor) -> Tensor:
        return self.body(x)


class _ContextLevel(nn.Module):
    """Appends a feature map at half the resolution of the coarsest one."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.body = make_conv_unit(in_channels, out_channels, stride=2).append(ResidualBlock(out_channels))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [*features, self.body(features[-1])]


class LightDecoder(nn.Module):
    """A U-Net decoder that adds its skips and never convolves at full size, where a CPU is slowest.

    Args:
        channels: `channels[i]` is that of the features at 1/2^i of the size, or 0 if the encoder has none.
        width: The channels of the finest decoder level.
    """

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.finest_level = 1 if channels[1] else 2
        skip_channels = channels[self.finest_level :]
        widths = [width * min(2**level, 3) for level in range(len(skip_channels))]
        self.skips = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in zip(skip_channels, widths, strict=True))
        self.ups = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in zip(widths[1:], widths, strict=False))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(w, w, 3, padding=1, bias=False), nn.BatchNorm2d(w), nn.ReLU(inplace=True))
            for w in widths
        )
        self.head = nn.Conv2d(width, 4 if self.finest_level == 1 else 1, 1)
        nn.init.constant_(self.head.bias, -3.0)  # type: ignore[arg-type]

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        features = features[self.finest_level :]
        x = self.blocks[-1](self.skips[-1](features[-1]))
        for level in reversed(range(len(features) - 1)):
            up = F.interpolate(self.ups[level](x), scale_factor=2.0, mode="nearest")
            x = self.blocks[level](self.skips[level](features[level]) + up)
        logits = self.head(x).float()
        if self.finest_level == 1:
            return F.pixel_shuffle(logits, 2)
        return F.interpolate(logits, scale_factor=4.0, mode="bilinear")
