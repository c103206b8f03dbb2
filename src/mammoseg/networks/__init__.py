"""Segmentation networks, from ``(N, 1, H, W)`` images of any size to logits of the same shape."""

from mammoseg.networks.base import Network
from mammoseg.networks.registry import NETWORK_NAMES, build_network

__all__ = ["NETWORK_NAMES", "Network", "build_network"]
