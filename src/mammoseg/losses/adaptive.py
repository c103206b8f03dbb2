"""The two ways in which a signal adapts a loss to each sample: by weighting terms, or by the focal exponent."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor, nn

from mammoseg.losses.base import LossOptions, SampleLoss
from mammoseg.losses.batch import Batch
from mammoseg.losses.pixel import compute_focal_loss
from mammoseg.losses.signals import Signal


class _LossWithSignal(SampleLoss):
    def __init__(self, signal: Signal, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        if not callable(signal):
            raise ValueError(f"signal must be a function or module that takes a Batch, got {signal!r}")
        self.signal = signal
        self.needs_density = getattr(signal, "needs_density", False)

    def _read_signal(self, batch: Batch, column_count: int) -> Tensor:
        values, expected_shape = self.signal(batch), (len(batch), column_count)
        is_single_column = column_count == 1 and values.shape == (len(batch),)
        if values.shape != expected_shape and not is_single_column:
            raise ValueError(f"the signal must return {expected_shape}, got {tuple(values.shape)}")
        return values.reshape(expected_shape).to(batch.target)


class AdaptiveLoss(_LossWithSignal):
    """A sum of terms, weighted for each sample.

    Args:
        terms: K losses.
        signal: A function or module from a :class:`Batch` to the weights, ``(len(batch), K)``.
        options: Those of :class:`SampleLoss`. They apply to the terms too.
    """

    def __init__(self, terms: Sequence[SampleLoss], signal: Signal, **options: Unpack[LossOptions]) -> None:
        super().__init__(signal, **options)
        if not terms or not all(isinstance(term, SampleLoss) for term in terms):
            raise ValueError("terms must be one or more instances of SampleLoss")
        for term in terms:
            if (term.softmax and not self.softmax) or term.ignore_index not in (None, self.ignore_index):
                raise ValueError(f"softmax and ignore_index must be passed to AdaptiveLoss, not only to {term}")
        self.terms = nn.ModuleList(terms)
        self.needs_density = self.needs_density or any(term.needs_density for term in terms)

    def weights(self, batch: Batch) -> Tensor:
        """Return each row's weight for each term, ``(len(batch), K)``."""
        return self._read_signal(batch, len(self.terms))

    def compute_terms(self, batch: Batch) -> Tensor:
        """Return each row's unweighted terms, ``(len(batch), K)``."""
        return torch.stack([term.per_sample(batch) for term in self.terms], dim=1)  # type: ignore[operator]

    def per_sample(self, batch: Batch) -> Tensor:
        return (self.weights(batch) * self.compute_terms(batch)).sum(dim=1)


class AdaptiveFocalLoss(_LossWithSignal):
    """Focal loss with an exponent for each sample.

    Args:
        signal: A function or module from a :class:`Batch` to the exponents, ``(len(batch),)``.
        options: Those of :class:`SampleLoss`.
    """

    def per_sample(self, batch: Batch) -> Tensor:
        gammas = self._read_signal(batch, 1).reshape(-1, *[1] * len(batch.pixel_axes))
        return compute_focal_loss(batch, gammas)
