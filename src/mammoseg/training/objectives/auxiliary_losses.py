"""Terms that a recipe can add to a segmentation loss. Logits and masks have the shape (N, 1, H, W)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DISAGREEMENT_SMOOTHING_PX = 10.0  # keeps a batch with almost no foreground from dominating
_PROPOSAL_POSITIVE_WEIGHT = 8.0  # the cost of a missed pixel, relative to one that is proposed needlessly
_PEAK_PIXEL_COUNT = 64
_PEAK_MARGIN_CELL_PX = 8  # background within one to two such cells of a finding is no false positive
_DISTILLATION_TEMPERATURE = 2.0


def run_on_both_copies(network: nn.Module, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits for each channel of `pixels` (N, 2, H, W).

    The second copy is rotated by 180 degrees, so that the network's coarse grids align with it differently.
    """
    first, second = network(torch.cat([pixels[:, :1], pixels[:, 1:].flip(2, 3)])).chunk(2)
    return first, second.flip(2, 3)


def compute_disagreement(first_logits: Tensor, second_logits: Tensor) -> Tensor:
    """Return 0 for equal logits, and nearly 1 for masks that do not overlap."""
    first, second = first_logits.float().sigmoid(), second_logits.float().sigmoid()
    total = first.square().sum() + second.square().sum() + _DISAGREEMENT_SMOOTHING_PX
    return (first - second).square().sum() / total


def compute_proposal_loss(proposal_logits: Tensor, logits: Tensor, target: Tensor) -> Tensor:
    """Train a proposal network on the union of `target` and the main network's prediction, which gets no gradient."""
    union = torch.maximum(target, logits.detach().float().sigmoid())
    weight = union.new_tensor(_PROPOSAL_POSITIVE_WEIGHT)
    return F.binary_cross_entropy_with_logits(proposal_logits.float(), union, pos_weight=weight)


def compute_peak_loss(logits: Tensor, target: Tensor, ignored: Tensor) -> Tensor:
    """Return the cross-entropy on each sample's highest-scoring background and foreground pixels.

    A detection's confidence depends on its peak, so this trains the ranking that an FROC curve measures. Background
    next to a finding is excluded, since an error there changes a contour and adds no detection.
    """
    logits = logits.float()
    occupied_cells = F.max_pool2d(target + ignored, _PEAK_MARGIN_CELL_PX, ceil_mode=True)
    near_finding = F.interpolate(F.max_pool2d(occupied_cells, 3, stride=1, padding=1), size=logits.shape[2:]) > 0
    background_peaks = _select_top_logits(logits, ~near_finding)
    foreground_peaks = _select_top_logits(logits, target > 0)
    # Softplus is the cross-entropy, and is 0 at minus infinity, where a sample has too few pixels of a kind.
    missed = F.softplus(-foreground_peaks.masked_fill(foreground_peaks.isinf(), torch.inf))
    return (F.softplus(background_peaks) + missed).mean()


def _select_top_logits(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).flatten(1).topk(_PEAK_PIXEL_COUNT, sorted=False).values


def compute_distillation_loss(logits: Tensor, teacher: nn.Module, pixels: Tensor) -> Tensor:
    """Return the cross-entropy between `logits` and `teacher`'s prediction for `pixels`, both softened.

    The teacher sees a random flip of the batch, so that over many steps the target is its test-time augmentation.
    """
    flipped_axes = [axis for axis in (2, 3) if torch.rand(()) < 0.5]
    with torch.no_grad():
        teacher_logits = teacher(pixels.flip(flipped_axes)).flip(flipped_axes).float()
    soft_target = (teacher_logits / _DISTILLATION_TEMPERATURE).sigmoid()
    cross_entropy = F.binary_cross_entropy_with_logits(logits.float() / _DISTILLATION_TEMPERATURE, soft_target)
    return _DISTILLATION_TEMPERATURE**2 * cross_entropy
