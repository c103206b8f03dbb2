"""Synthetic images for the examples: a bright disc or ball of random size in noise."""

import torch
from torch import Tensor


def make_case(side: int, spatial_dims: int) -> tuple[Tensor, Tensor]:
    """Return a noisy image and its label map, each with one channel and `spatial_dims` axes of length `side`.

    The ball's core has the label 2, and its rim the label 1.
    """
    coordinates = torch.stack(torch.meshgrid(*[torch.arange(side)] * spatial_dims, indexing="ij"), dim=-1)
    center = side * torch.empty(spatial_dims).uniform_(0.35, 0.65)
    radius = side * torch.empty(()).uniform_(0.12, 0.33)
    distance = (coordinates - center).norm(dim=-1)
    labels = ((distance < radius).long() + (distance < radius / 2).long())[None]
    return labels + 0.3 * torch.randn(labels.shape), labels
