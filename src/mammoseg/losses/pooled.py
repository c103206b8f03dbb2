"""A loss for batches in which many samples have an empty target."""

from typing import Unpack

from torch import Tensor

from mammoseg.losses.base import LossOptions, SampleLoss
from mammoseg.losses.batch import Batch
from mammoseg.losses.checks import parse_non_negative
from mammoseg.losses.pixel import BCELoss, DiceLoss

_SMOOTHING = 1.0


class PooledHybridLoss(SampleLoss):
    """Dice over the whole batch + Dice of each sample that has a target + cross-entropy.

    A sample's own Dice loss is 1 for any prediction on an empty target, so it never penalises a false positive there.
    Dice over the batch does. The sample's own Dice keeps small targets from being outweighed by large ones.
    Unlike in every other loss here, a sample's value depends on the rest of its batch.

    Args:
        pooled_weight: The weight of Dice over the batch, which is computed for each class.
        dice_weight: The weight of the sample's own Dice.
        bce_weight: The weight of cross-entropy.
        options: Those of :class:`SampleLoss`.
    """

    def __init__(
        self,
        *,
        pooled_weight: float = 1.0,
        dice_weight: float = 0.5,
        bce_weight: float = 1.0,
        **options: Unpack[LossOptions],
    ) -> None:
        super().__init__(**options)
        self.pooled_weight = parse_non_negative("pooled_weight", pooled_weight)
        self.dice_weight = parse_non_negative("dice_weight", dice_weight)
        self.bce_weight = parse_non_negative("bce_weight", bce_weight)
        self.dice, self.bce = DiceLoss(), BCELoss()

    def per_sample(self, batch: Batch) -> Tensor:
        def sum_by_class(values: Tensor) -> Tensor:
            return values.reshape(batch.sample_count, batch.class_count, -1).sum(dim=(0, 2))

        intersection = sum_by_class(batch.probability * batch.target)
        total = sum_by_class(batch.probability) + sum_by_class(batch.target)
        pooled_dice = (1 - (2 * intersection + _SMOOTHING) / (total + _SMOOTHING)).repeat(batch.sample_count)
        sample_dice = self.dice.per_sample(batch) * (batch.target.sum(batch.pixel_axes) > 0)
        cross_entropy = self.bce.per_sample(batch)
        return self.pooled_weight * pooled_dice + self.dice_weight * sample_dice + self.bce_weight * cross_entropy
