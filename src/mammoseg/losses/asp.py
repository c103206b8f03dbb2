"""The fixed hybrid and the adaptive sample-level prioritizing (ASP) losses of Aliniya et al.

The defaults are the paper's values for INbreast. ``options`` are always those of :class:`SampleLoss`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from torch import Tensor

from mammoseg.losses.adaptive import AdaptiveFocalLoss, AdaptiveLoss
from mammoseg.losses.base import LossOptions
from mammoseg.losses.batch import Batch
from mammoseg.losses.checks import parse_non_negative, parse_non_negative_pair
from mammoseg.losses.pixel import BCELoss, DiceLoss
from mammoseg.losses.rmi import RMILoss
from mammoseg.losses.signals import DensitySignal, SizeSignal, Split
from mammoseg.losses.ssim import SSIMLoss

ValuesByCategory = Sequence[float] | Mapping[Any, float]


class HybridLoss(AdaptiveLoss):
    """Dice + cross-entropy, with the same weights for every sample (Eq. 7).

    Args:
        dice_weight: The weight of Dice.
        bce_weight: The weight of cross-entropy.
        pos_weight: The weight of foreground pixels in the cross-entropy.
    """

    def __init__(
        self,
        *,
        dice_weight: float = 1.0,
        bce_weight: float = 1.0,
        pos_weight: float = 1.0,
        **options: Unpack[LossOptions],
    ) -> None:
        super().__init__([DiceLoss(), BCELoss(pos_weight=pos_weight)], self._get_constant_weights, **options)
        self.term_weights = _parse_pixel_weights(dice_weight, bce_weight)

    def _get_constant_weights(self, batch: Batch) -> Tensor:
        return batch.target.new_tensor(self.term_weights).expand(len(batch), -1)


class RatioASPLoss(AdaptiveLoss):
    """Dice + cross-entropy, weighted by the size of each mask (Eq. 1). Call :meth:`fit` once before training.

    Args:
        split: ``"median"`` for QR-ASP, ``"mean"`` for VR-ASP and ``"cluster"`` for CR-ASP.
        clusters: The number of k-means clusters, of which the lowest is small.
        dice_weight: The initial weight of Dice.
        bce_weight: The initial weight of cross-entropy.
        dice_gamma: What is added to ``dice_weight`` for small masks.
        bce_gamma: What is added to ``bce_weight`` for large masks.
    """

    def __init__(
        self,
        split: Split = "median",
        *,
        clusters: int = 2,
        dice_weight: float = 0.125,
        bce_weight: float = 0.125,
        dice_gamma: float = 0.35,
        bce_gamma: float = 0.25,
        **options: Unpack[LossOptions],
    ) -> None:
        dice_weight, bce_weight = _parse_pixel_weights(dice_weight, bce_weight)
        small = dice_weight + parse_non_negative("dice_gamma", dice_gamma), bce_weight
        large = dice_weight, bce_weight + parse_non_negative("bce_gamma", bce_gamma)
        signal = SizeSignal(small, large, split=split, clusters=clusters)
        super().__init__([DiceLoss(), BCELoss()], signal, **options)


class DensityASPLoss(AdaptiveLoss):
    """D-ASP: Dice + cross-entropy, plus RMI + SSIM weighted by each sample's ``density`` (Eq. 11).

    Args:
        theta: The weight of RMI + SSIM for the densities 1 to 4. For any other signal, give another number of
            values, or a mapping from category to weight; see :class:`DensitySignal`.
        knots: For a continuous signal, the ascending values at which ``theta`` applies.
        dice_weight: The paper's α.
        bce_weight: Its β.
        rmi_weight: Its η.
        ssim_weight: Its τ.
    """

    needs_density = True

    def __init__(
        self,
        *,
        theta: ValuesByCategory = (0.5, 0.5, 0.85, 0.95),
        knots: Sequence[float] | None = None,
        dice_weight: float = 2.0,
        bce_weight: float = 1.0,
        rmi_weight: float = 1.0,
        ssim_weight: float = 1.0,
        **options: Unpack[LossOptions],
    ) -> None:
        pixel_weights = _parse_pixel_weights(dice_weight, bce_weight)
        rmi_weight = parse_non_negative("rmi_weight", rmi_weight)
        ssim_weight = parse_non_negative("ssim_weight", ssim_weight)
        signal = _build_density_signal(
            "theta", theta, knots, lambda value: (*pixel_weights, value * rmi_weight, value * ssim_weight)
        )
        super().__init__([DiceLoss(), BCELoss(), RMILoss(), SSIMLoss()], signal, **options)


class RatioFocalLoss(AdaptiveFocalLoss):
    """SR-ASP: focal loss with an exponent by the size of each mask (Eq. 13). Call :meth:`fit` once before training.

    Args:
        split: As in :class:`RatioASPLoss`.
        clusters: As in :class:`RatioASPLoss`.
        gammas: The exponents for small and for large masks.
    """

    def __init__(
        self,
        split: Split = "median",
        *,
        clusters: int = 2,
        gammas: Sequence[float] = (0.25, 0.5),
        **options: Unpack[LossOptions],
    ) -> None:
        small, large = parse_non_negative_pair("gammas", gammas)
        super().__init__(SizeSignal([small], [large], split=split, clusters=clusters), **options)


class DensityFocalLoss(AdaptiveFocalLoss):
    """SD-ASP: focal loss with an exponent by each sample's ``density``.

    Args:
        gammas: The exponents for the densities 1 to 4, or for another signal as ``theta`` in :class:`DensityASPLoss`.
        knots: For a continuous signal, the ascending values at which ``gammas`` apply.
    """

    needs_density = True

    def __init__(
        self,
        *,
        gammas: ValuesByCategory = (0.2, 0.25, 0.3, 0.35),
        knots: Sequence[float] | None = None,
        **options: Unpack[LossOptions],
    ) -> None:
        super().__init__(_build_density_signal("gammas", gammas, knots, lambda gamma: [gamma]), **options)


def _parse_pixel_weights(dice_weight: float, bce_weight: float) -> tuple[float, float]:
    return parse_non_negative("dice_weight", dice_weight), parse_non_negative("bce_weight", bce_weight)


def _build_density_signal(
    name: str, values: ValuesByCategory, knots: Sequence[float] | None, make_row: Callable[[float], Sequence[float]]
) -> DensitySignal:
    if not hasattr(values, "__len__") or len(values) < 2:
        raise ValueError(f"{name} must hold at least 2 numbers, got {values!r}")
    if isinstance(values, Mapping):
        rows = {category: make_row(parse_non_negative(name, value)) for category, value in values.items()}
        return DensitySignal(rows, knots=knots)
    return DensitySignal([make_row(parse_non_negative(name, value)) for value in values], knots=knots)
