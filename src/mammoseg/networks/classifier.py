"""A whole-image classifier on an ImageNet encoder from timm."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mammoseg.core.registry import require_min_integer
from mammoseg.networks.base import Network
from mammoseg.networks.pretrained import ImageNetNormalization, freeze_parameters


class Classifier(Network):
    """Maps ``(N, 1, H, W)`` intensities from 0 to 1 to class logits ``(N, classes)``.

    Args:
        encoder: A timm model's name.
        classes: The number of categories.
        levels: How many times the encoder halves the image. Its deeper stages are removed.
        ordinal: Derive the logits from one score (an adjacent-categories model), so that the classes are ordered.
        pretrained: Start from ImageNet weights, which are downloaded once.
        frozen: Parameters whose names contain one of these are not trained.
        drop_path: Stochastic depth: the probability of skipping the encoder's last block in a training step.
    """

    def __init__(
        self,
        *,
        encoder: str = "resnet18.a1_in1k",
        classes: int = 4,
        levels: int = 5,
        ordinal: bool = True,
        pretrained: bool = True,
        frozen: Sequence[str] = (),
        drop_path: float = 0.0,
    ) -> None:
        import timm

        super().__init__()
        require_min_integer("classes", classes, 2)
        if not 3 <= levels <= 5:
            raise ValueError(f"levels must be in [3, 5], got {levels}")
        self.stride = 2**levels
        self.input_filter = ImageNetNormalization()
        # Some encoders lack this option.
        options: dict[str, Any] = {"drop_path_rate": drop_path} if drop_path else {}
        output_index = levels - 6  # from the end, where every encoder has the level with stride 32
        self.encoder = timm.create_model(
            encoder, pretrained, features_only=True, in_chans=1, out_indices=(output_index,), **options
        )
        (channel_count,) = self.encoder.feature_info.channels()  # type: ignore[union-attr,operator]
        head = _OrdinalHead(channel_count, classes) if ordinal else nn.Linear(channel_count, classes)
        self.head = nn.Sequential(nn.LayerNorm(channel_count), head)
        freeze_parameters(self, frozen)

    def forward(self, x: Tensor) -> Tensor:
        (features,) = self.encoder(self.input_filter(x))
        with torch.autocast(x.device.type, enabled=False):
            return self.head(features.float().mean(dim=(2, 3)))


class _OrdinalHead(nn.Module):
    """The logit of class k is k times a score plus a bias, so a higher score always favours a higher class."""

    class_offsets: Tensor

    def __init__(self, in_features: int, classes: int) -> None:
        super().__init__()
        offsets = torch.arange(classes) - (classes - 1) / 2
        self.register_buffer("class_offsets", offsets)
        self.score = nn.Linear(in_features, 1)
        self.bias = nn.Parameter(-offsets.square())  # a discretised Gaussian around the score

    def forward(self, features: Tensor) -> Tensor:
        return self.score(features) * self.class_offsets + self.bias
