"""Networks by name."""

from collections.abc import Callable
from typing import Any

from mammoseg.core.registry import build_from_registry
from mammoseg.networks.arfnet import ARFNet
from mammoseg.networks.attunet import AttUNet
from mammoseg.networks.aunet import AUNet
from mammoseg.networks.base import Network
from mammoseg.networks.classifier import Classifier
from mammoseg.networks.contrast import LocalContrast
from mammoseg.networks.pretrained import PretrainedNetwork
from mammoseg.networks.r2unet import R2UNet
from mammoseg.networks.raunet import RAUNet
from mammoseg.networks.scunet import SCUNet
from mammoseg.networks.slim import SlimUNet
from mammoseg.networks.unet import UNet

_NETWORKS: dict[str, Callable[..., Network]] = {
    "unet": UNet,
    "attu-net": AttUNet,
    "r2u-net": R2UNet,
    "rau-net": RAUNet,
    "au-net": AUNet,
    "arf-net": ARFNet,
    "scu-net": SCUNet,
    "slim-unet": SlimUNet,
    "pretrained": PretrainedNetwork,
}

_CLASSIFIERS: dict[str, Callable[..., Network]] = {"classifier": Classifier}

NETWORK_NAMES = tuple(_NETWORKS)
"""The segmentation networks."""


def build_network(name: str, /, *, local_contrast: bool = False, scout: int = 0, **options: Any) -> Network:
    """Build a network. The ``ValueError`` for an unknown name or option lists the choices.

    Args:
        name: One of :data:`NETWORK_NAMES`, or ``"classifier"``.
        local_contrast: Filter the input to its fine detail, which does not depend on the tone curve.
        scout: The width of a ``slim-unet`` proposal network (:attr:`Network.scout`), or 0 for none.
        options: The arguments of the network's class.
    """
    network = build_from_registry("network", _NETWORKS | _CLASSIFIERS, name, options)
    if local_contrast:
        network.input_filter = LocalContrast()
        network.stride = max(network.stride, LocalContrast.stride)
    if scout:
        network.scout = build_network("slim-unet", width=scout, local_contrast=local_contrast)
    return network
