"""Feature maps from inside a network, for plots."""

import math
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from mammoseg.networks.base import Network


def extract_feature_maps(network: Network, image: ArrayLike | Tensor, *, channels: int = 4) -> dict[str, NDArray]:
    """Run one preprocessed image through ``network`` and return the most variable maps of each level.

    Args:
        network: Any network. It runs in evaluation mode, and is left as it was found.
        image: ``(H, W)``, ``(1, H, W)`` or ``(1, 1, H, W)``, normalised as the network expects.
        channels: How many maps to keep of each level: those that vary most over the image, in that order.

    Returns:
        Float32 arrays of ``(channels or fewer, h, w)`` that cover the image without its padding, in the order
        computed, with names such as ``"encoder 1/4"`` and ``"decoder 1/2"``. The last is ``"logits"``.
    """
    x = image if isinstance(image, Tensor) else torch.from_numpy(np.array(image, dtype=np.float32))
    if not 2 <= x.ndim <= 4 or x.numel() == 0 or x.numel() != x.shape[-2] * x.shape[-1]:
        raise ValueError(f"image must be one grey image, (H, W), got {tuple(x.shape)}")
    if channels < 1:
        raise ValueError(f"channels must be at least 1, got {channels}")
    height, width = x.shape[-2:]
    collector = _FeatureMapCollector(height, width, network.stride, channels)
    with ExitStack() as stack, torch.no_grad():
        for name, module in network.named_modules():
            stack.callback(setattr, module, "training", module.training)
            stack.callback(module.register_forward_hook(partial(collector.record_output, name.count("."))).remove)
        logits = network.eval()(x.reshape(1, 1, height, width).to(next(network.parameters())))
    return collector.maps | {"logits": _as_maps(logits)}


def _as_maps(logits: Tensor) -> NDArray:
    """A classifier's logits become one map with a single row."""
    return logits.float().cpu().numpy().reshape(-1, *logits.shape[-2:])


class _FeatureMapCollector:
    """Follows a forward pass down and up, and keeps the result of the outermost module at each scale."""

    def __init__(self, height: int, width: int, stride: int, channels: int) -> None:
        self.height, self.width, self.channels = height, width, channels
        self.padded = tuple(math.ceil(side / stride) * stride for side in (height, width))
        self.maps: dict[str, NDArray] = {}
        self.stage, self.scale, self.nesting = "encoder", 0, 0

    def record_output(self, nesting: int, _module: nn.Module, _inputs: object, output: object) -> None:
        # One channel is the image or the logits, and one pixel is a global pooling.
        if not isinstance(output, Tensor) or output.ndim != 4 or 1 in (output.shape[1], max(output.shape[2:])):
            return
        scale = self.padded[0] // output.shape[2]
        if tuple(side * scale for side in output.shape[2:]) != self.padded:
            return  # the channels are last, as inside a ConvNeXt block
        if scale < self.scale:
            self.stage = "decoder"
        elif (scale > self.scale and self.stage == "decoder") or (scale == self.scale and nesting > self.nesting):
            return
        self.scale, self.nesting = scale, nesting
        visible = output[0, :, : math.ceil(self.height / scale), : math.ceil(self.width / scale)].float()
        order = visible.flatten(1).var(1, correction=0).argsort(descending=True, stable=True)
        self.maps[f"{self.stage} 1/{scale}"] = visible[order[: self.channels]].cpu().numpy()
