"""Losses by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mammoseg.core.registry import build_from_registry
from mammoseg.losses.asp import DensityASPLoss, DensityFocalLoss, HybridLoss, RatioASPLoss, RatioFocalLoss
from mammoseg.losses.base import LossOptions, SampleLoss
from mammoseg.losses.learned import LearnedASPLoss
from mammoseg.losses.pixel import BCELoss, DiceLoss, FocalLoss, MSELoss, TverskyLoss
from mammoseg.losses.pooled import PooledHybridLoss
from mammoseg.losses.rmi import RMILoss
from mammoseg.losses.ssim import SSIMLoss

_LOSSES: dict[str, Callable[..., SampleLoss]] = {
    "hybrid": HybridLoss,
    "qr-asp": partial(RatioASPLoss, "median"),
    "vr-asp": partial(RatioASPLoss, "mean", dice_weight=1.0, bce_weight=1.0, dice_gamma=0.25),
    "cr-asp": partial(RatioASPLoss, "cluster"),
    "lr-asp": LearnedASPLoss,
    "d-asp": DensityASPLoss,
    "pooled-hybrid": PooledHybridLoss,
    "focal": FocalLoss,
    "sr-asp": RatioFocalLoss,
    "sd-asp": DensityFocalLoss,
    "bce": BCELoss,
    "weighted-bce": partial(BCELoss, pos_weight=9.0),
    "dice": DiceLoss,
    "mse": MSELoss,
    "tversky": TverskyLoss,
    "ssim": SSIMLoss,
    "rmi": RMILoss,
}

LOSS_NAMES = tuple(_LOSSES)


def build_loss(name: str, /, **options: Any) -> SampleLoss:
    """Build a loss. The ``ValueError`` for an unknown name or option lists the choices.

    Args:
        name: One of :data:`LOSS_NAMES`.
        options: The arguments of its class, including ``reduction``, ``softmax`` and ``ignore_index``.
    """
    shared_options = {key: options.pop(key) for key in LossOptions.__annotations__ if key in options}
    factories = {key: partial(factory, **shared_options) for key, factory in _LOSSES.items()}
    return build_from_registry("loss", factories, name, options)
