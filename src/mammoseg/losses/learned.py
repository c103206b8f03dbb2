"""LR-ASP: Dice + cross-entropy, weighted by a small network that reads the mask."""

from typing import Unpack

import torch
from torch import Tensor, nn

from mammoseg.core.registry import require_min_integer
from mammoseg.losses.adaptive import AdaptiveLoss
from mammoseg.losses.base import LossOptions
from mammoseg.losses.batch import Batch
from mammoseg.losses.checks import parse_non_negative, require_all
from mammoseg.losses.pixel import BCELoss, DiceLoss

_HIDDEN_UNITS = 32
_MOMENTUM = 0.05
_EPSILON = 1e-12
_NOT_OPTIMISED_MESSAGE = (
    "LearnedASPLoss has parameters that no optimiser is updating: "
    "build it over [*network.parameters(), *loss.parameters()], or pass patience=0"
)


class MaskSignal(nn.Module):
    """Maps a mask's size and boundary irregularity to the proportions of Dice and cross-entropy."""

    def __init__(self) -> None:
        super().__init__()
        # A private generator does not advance the global one, so the choice of loss changes no other random number.
        generator = torch.Generator().manual_seed(0)
        self.hidden = nn.Parameter(torch.randn(3, _HIDDEN_UNITS, generator=generator))
        self.output = nn.Parameter(torch.zeros(_HIDDEN_UNITS, 2))

    def forward(self, batch: Batch) -> Tensor:
        mask, spatial_axes = batch.target, batch.pixel_axes[1:]
        boundary = torch.stack([mask.diff(dim=axis).abs().sum(batch.pixel_axes) for axis in spatial_axes]).sum(dim=0)
        # The boundary of a square of the same area, or of a cube of the same volume.
        dimensions = len(spatial_axes)
        compact_boundary = 2 * dimensions * (mask.sum(batch.pixel_axes) + 1) ** (1 - 1 / dimensions)
        irregularity = torch.log1p(boundary / compact_boundary)
        log_size = torch.log10(batch.ratio + 2e-4) + 2  # 0 for a mask that covers 1% of its image
        features = torch.stack([log_size, irregularity, torch.ones_like(log_size)], dim=1)
        return torch.softmax(torch.tanh(features @ self.hidden.to(mask)) @ self.output.to(mask), dim=1)


class LearnedASPLoss(AdaptiveLoss):
    """LR-ASP: w₁ Dice + w₂ cross-entropy, where a small network computes the weights from the mask (Eq. 4).

    **Give the optimiser this loss's parameters too:** ``[*network.parameters(), *loss.parameters()]``.

    The weights start at 1 and sum to 2. Descending on Eq. 4 would move all the weight to the smaller term, so the small
    network has its own objective, which adds a gradient but no value: to predict which term is larger for such a mask,
    with each term divided by its running mean.

    Args:
        floor: The minimum of each weight.
        patience: If the parameters have not changed after this many training calls, the next raises. 0 disables that.
        options: Those of :class:`SampleLoss`.
    """

    # The names of these buffers are keys in stored checkpoints.
    calls: Tensor  # the number of training calls
    typical: Tensor  # the running mean of each term

    def __init__(self, *, floor: float = 0.2, patience: int = 50, **options: Unpack[LossOptions]) -> None:
        super().__init__([DiceLoss(), BCELoss()], MaskSignal(), **options)
        self.floor = parse_non_negative("floor", floor)
        if self.floor >= 1:
            raise ValueError(f"floor must be below 1, got {floor!r}")
        self.patience = require_min_integer("patience", patience, 0)
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("typical", torch.ones(2))

    def weights(self, batch: Batch) -> Tensor:
        return self._convert_to_weights(self.signal(batch))

    def per_sample(self, batch: Batch) -> Tensor:
        proportions, terms = self.signal(batch), self.compute_terms(batch)
        if self.training and torch.is_grad_enabled():
            self._check_is_optimised()
            self._update_running_mean(terms.detach())
        relative_terms = (terms.detach() + _EPSILON) / (self.typical.to(terms) + _EPSILON)
        target_proportions = relative_terms / relative_terms.sum(dim=1, keepdim=True)
        signal_loss = -(target_proportions * (proportions + _EPSILON).log()).sum(dim=1)
        weighted_sum = (self._convert_to_weights(proportions).detach() * terms).sum(dim=1)
        return weighted_sum + (signal_loss - signal_loss.detach())

    def _convert_to_weights(self, proportions: Tensor) -> Tensor:
        return self.floor + 2 * (1 - self.floor) * proportions

    def _check_is_optimised(self) -> None:
        output_weights = self.signal.output  # type: ignore[attr-defined]
        if self.patience and output_weights.requires_grad:
            has_changed = (output_weights != 0).any()
            require_all((self.calls < self.patience) | has_changed, _NOT_OPTIMISED_MESSAGE, RuntimeError)

    def _update_running_mean(self, terms: Tensor) -> None:
        self.calls.add_(1)
        mean = terms.mean(dim=0).to(self.typical)
        # A step that overflowed, which a gradient scaler skips, must not make the running mean NaN.
        mean = torch.where(mean.isfinite(), mean, self.typical)
        self.typical.add_((mean - self.typical) * (1 / self.calls).clamp(min=_MOMENTUM))
