"""The region mutual information term (Zhao et al. 2019)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mammoseg.losses.base import SampleLoss
from mammoseg.losses.batch import Batch

_POOL_SIZE = 4
_REGION_SIZE = 3
_MIN_SIDE = _POOL_SIZE * (_REGION_SIZE - 1)
_PROBABILITY_OFFSET = 1e-6
_RIDGE = 5e-4


class RMILoss(SampleLoss):
    """½ log det of the target's scatter given the prediction, divided by the number of pixels in a region.

    Regions are 3×3 (or 3×3×3) pixels of maps that are average-pooled by 4. Minimising this maximises a lower bound on
    the mutual information. It is often negative, and never below ½ log 5e-4 = −3.80.
    """

    def per_sample(self, batch: Batch) -> Tensor:
        if min(batch.target.shape[2:]) < _MIN_SIDE:
            raise ValueError(f"RMI needs at least {_MIN_SIDE} pixels on each side, got {tuple(batch.target.shape[2:])}")
        predicted = _extract_regions(batch.probability + _PROBABILITY_OFFSET)
        true = _extract_regions(batch.target)
        ridge = _RIDGE * torch.eye(predicted.shape[1], dtype=predicted.dtype, device=predicted.device)
        cross_scatter = true @ predicted.mT
        # The `_ex` forms let a diverged network's NaN reach the loss instead of raising.
        explained = cross_scatter @ torch.linalg.solve_ex(predicted @ predicted.mT + ridge, cross_scatter.mT).result
        cholesky_factor = torch.linalg.cholesky_ex(true @ true.mT - explained + ridge).L
        losses = cholesky_factor.diagonal(dim1=1, dim2=2).log().mean(dim=1)
        return losses.to(batch.target.dtype).to(batch.target.device)


def _extract_regions(maps: Tensor) -> Tensor:
    """Return the centred vectors, (rows, 9 or 27, regions), in the float64 that the small matrices need."""
    pool = F.avg_pool2d if maps.ndim == 4 else F.avg_pool3d
    pooled = pool(maps, _POOL_SIZE, padding=_POOL_SIZE // 2)
    if pooled.device.type == "mps":  # Apple's GPUs have no float64
        pooled = pooled.cpu()
    # Each offset within a region selects one shifted copy of the map.
    shifted = [pooled[:, 0].double()]
    for axis in range(1, maps.ndim - 1):
        length = pooled.shape[axis + 1] - _REGION_SIZE + 1
        shifted = [each.narrow(axis, offset, length) for each in shifted for offset in range(_REGION_SIZE)]
    vectors = torch.stack(shifted, dim=1).flatten(2)
    return vectors - vectors.mean(dim=2, keepdim=True)
