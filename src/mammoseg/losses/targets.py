"""Converting targets and training masks to one channel for each class."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mammoseg.losses.checks import require_all, require_unit_interval

_MAX_LABEL = 254  # a larger value is a 0/255 mask or an ignore label


def encode_target(
    target: Tensor, logits: Tensor, *, softmax: bool, ignore_index: int | None
) -> tuple[Tensor, Tensor | None]:
    """Return the target in the shape and type of ``logits``, and which of its elements are not ignored.

    Args:
        target: One channel for each class, or a label map with or without a channel axis of size 1.
        logits: ``(N, C, H, W)`` or ``(N, C, D, H, W)``.
        softmax: The classes are exclusive, so a pixel that is ignored in one channel is ignored in all.
        ignore_index: The value of ignored elements, which become 0. With None, the second result is None.
    """
    sample_count, channel_count, *spatial_shape = logits.shape
    if target.shape == (sample_count, *spatial_shape):
        target = target[:, None]
    is_label_map = channel_count > 1 and target.shape == (sample_count, 1, *spatial_shape)
    if target.shape != logits.shape and not is_label_map:
        raise ValueError(
            f"target must have the shape of logits, {tuple(logits.shape)}, or be a label map with one channel or "
            f"none, got {tuple(target.shape)}"
        )

    target, is_valid = target.to(logits.dtype), None
    if ignore_index is not None:
        is_valid = target != ignore_index
        if softmax:
            is_valid = is_valid.all(dim=1, keepdim=True)
        target = target * is_valid
        is_valid = is_valid.expand(logits.shape)
    if not is_label_map:
        require_unit_interval(target, "target must be in [0, 1]; divide a 0/255 mask by 255, or set ignore_index")
        return target, is_valid

    is_label = (target >= 0) & (target < channel_count) & (target == target.round())
    require_all(is_label, f"a label map must hold integers from 0 to {channel_count - 1}, or ignore_index")
    labels = torch.arange(channel_count, device=target.device).view(1, -1, *[1] * len(spatial_shape))
    one_hot = target == labels
    return (one_hot if is_valid is None else one_hot & is_valid).to(logits.dtype), is_valid


def compute_mask_ratios(
    masks: Iterable[Any], *, softmax: bool, ignore_index: int | None, spatial_dims: int | None
) -> Tensor:
    """Return the fraction of each mask that each class covers, as ``(masks, classes)``.

    The arguments are those of :class:`SampleLoss` and of its ``fit``. With ``softmax``, background is left out.
    """
    ratio_tables = []
    for item in masks:
        mask = torch.as_tensor(item if isinstance(item, Tensor) else item.copy()).cpu().double()
        is_valid = torch.ones_like(mask, dtype=torch.bool) if ignore_index is None else mask != ignore_index
        shape = _infer_batch_shape(mask, is_valid, softmax, spatial_dims)
        ratio_tables.append(_compute_class_ratios((mask * is_valid).reshape(shape), is_valid.reshape(shape), softmax))
    if not ratio_tables:
        raise ValueError("no masks or ratios were given")
    # A label map ends at its own highest label.
    class_count = max(1, *(table.shape[1] for table in ratio_tables))
    return torch.cat([F.pad(table, (0, class_count - table.shape[1])) for table in ratio_tables])


def _infer_batch_shape(mask: Tensor, is_valid: Tensor, softmax: bool, spatial_dims: int | None) -> tuple[int, int, int]:
    """Return the (samples, channels, pixels) that ``mask`` holds."""
    if spatial_dims is None:
        spatial_dims = _infer_spatial_dims(mask, is_valid, softmax)
    leading_shape = mask.shape[:-spatial_dims]
    if mask.ndim < spatial_dims or len(leading_shape) > 2 or mask.numel() == 0:
        raise ValueError(
            f"each mask must have {spatial_dims} spatial axes, after at most a sample and a channel axis, "
            f"got {tuple(mask.shape)}"
        )
    sample_count, channel_count = (1, 1, *leading_shape)[-2:]
    return sample_count, channel_count, -1


def _infer_spatial_dims(mask: Tensor, is_valid: Tensor, softmax: bool) -> int:
    if mask.ndim not in (3, 4):
        return 3 if mask.ndim == 5 else 2
    if mask.shape[-3] == 1:
        return 2
    if not softmax:
        return mask.ndim - 1  # a channel axis comes first, as in a target
    # With exclusive classes, an axis is the channel axis exactly if the mask sums to 1 along it.
    totals = mask.sum(dim=-3)[is_valid.all(dim=-3)]
    return 2 if torch.allclose(totals, torch.ones_like(totals), atol=1e-3) else 3


def _compute_class_ratios(masks: Tensor, is_valid: Tensor, softmax: bool) -> Tensor:
    """From (samples, channels, pixels) to (samples, classes)."""
    valid_counts = is_valid.sum(dim=2).clamp(min=1)
    is_integer = bool((masks == masks.round()).all()) and 0 <= masks.min() <= masks.max() <= _MAX_LABEL
    if masks.shape[1] == 1 and is_integer and (softmax or masks.max() > 1):
        label_count = int(masks.max()) + 1
        counts = [
            torch.bincount(labels[0][valid[0]].long(), minlength=label_count)
            for labels, valid in zip(masks, is_valid, strict=True)
        ]
        ratios = torch.stack(counts).double() / valid_counts
    else:
        require_unit_interval(masks, "masks must be in [0, 1] or be label maps; divide a 0/255 mask by 255")
        ratios = masks.sum(dim=2) / valid_counts
    return ratios[:, 1:] if softmax else ratios
