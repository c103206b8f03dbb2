"""Wrapping a PyTorch network as the predictor that sliding-window inference calls."""

import torch
from torch.nn import functional as F

from mammoseg.core.types import FloatArray
from mammoseg.inference.sliding_window import Cascade, Predictor
from mammoseg.networks import Network
from mammoseg.networks.speed import FrozenNetwork


def make_predictor(network: Network | FrozenNetwork) -> Predictor | Cascade:
    """Return `network` as it will be served: in float32, and behind its proposal network if it has one."""
    predictor = make_single_predictor(network)
    return Cascade(predictor, make_single_predictor(network.scout)) if network.scout else predictor


def make_single_predictor(
    network: torch.nn.Module, dtype: torch.dtype = torch.float32, size_multiple: int = 1
) -> Predictor:
    """Return a function from standardised pixels (H, W) to probabilities.

    Args:
        network: A segmentation network in evaluation mode, on any device.
        dtype: The autocast data type.
        size_multiple: Zero-pad each input to a multiple of this size.
    """
    device = next(network.parameters()).device

    def predict_probabilities(pixels: FloatArray) -> FloatArray:
        height, width = pixels.shape
        image = torch.from_numpy(pixels.copy())[None, None].to(device)
        image = F.pad(image, (0, -width % size_multiple, 0, -height % size_multiple))
        with torch.no_grad(), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network(image)[0, 0, :height, :width]
        return logits.float().sigmoid().cpu().numpy()

    return predict_probabilities
