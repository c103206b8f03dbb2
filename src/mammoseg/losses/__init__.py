"""Segmentation losses, which need only PyTorch.

Each is a module called as ``loss(logits, target)``, on images ``(N, C, H, W)`` or volumes ``(N, C, D, H, W)``::

    loss = RatioASPLoss("cluster").fit(training_masks)
    loss(network(images), masks).backward()
"""

from mammoseg.losses.adaptive import AdaptiveFocalLoss, AdaptiveLoss
from mammoseg.losses.asp import DensityASPLoss, DensityFocalLoss, HybridLoss, RatioASPLoss, RatioFocalLoss
from mammoseg.losses.base import SampleLoss
from mammoseg.losses.batch import Batch
from mammoseg.losses.learned import LearnedASPLoss
from mammoseg.losses.pixel import BCELoss, DiceLoss, FocalLoss, MSELoss, TverskyLoss
from mammoseg.losses.pooled import PooledHybridLoss
from mammoseg.losses.registry import LOSS_NAMES, build_loss
from mammoseg.losses.rmi import RMILoss
from mammoseg.losses.signals import DensitySignal, Signal, SizeSignal
from mammoseg.losses.ssim import SSIMLoss

__all__ = [
    "LOSS_NAMES",
    "AdaptiveFocalLoss",
    "AdaptiveLoss",
    "BCELoss",
    "Batch",
    "DensityASPLoss",
    "DensityFocalLoss",
    "DensitySignal",
    "DiceLoss",
    "FocalLoss",
    "HybridLoss",
    "LearnedASPLoss",
    "MSELoss",
    "PooledHybridLoss",
    "RMILoss",
    "RatioASPLoss",
    "RatioFocalLoss",
    "SSIMLoss",
    "SampleLoss",
    "Signal",
    "SizeSignal",
    "TverskyLoss",
    "build_loss",
]
