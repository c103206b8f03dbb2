"""The inputs of one call, checked once and shared by every term and signal."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mammoseg.losses.checks import require_all, require_unit_interval
from mammoseg.losses.targets import encode_target

Densities = Tensor | Sequence[Any] | float | str
Ratios = Tensor | Sequence[float] | Sequence[Sequence[float]] | float

DENSITY_BY_LABEL = {"A": 1, "B": 2, "C": 3, "D": 4}
_IGNORED_LOGIT = -100.0


class Batch:
    """A batch as binary problems: one row for each class of each sample, in at least float32.

    ``logits``, ``probability`` and ``target`` have the shape ``(R, 1, H, W)`` or ``(R, 1, D, H, W)``, where R is
    ``len(batch)``. With one channel a row is a sample. Otherwise R is the number of samples times ``class_count``,
    and a sample's rows are adjacent. With ``softmax``, the background class has no row. Ignored pixels are 0 in both
    ``probability`` and ``target``.

    The arguments are those of :class:`SampleLoss` and of its call.
    """

    def __init__(
        self,
        logits: Tensor,
        target: Tensor,
        density: Densities | None = None,
        ratio: Ratios | None = None,
        *,
        softmax: bool = False,
        ignore_index: int | None = None,
    ) -> None:
        _check_logits(logits, target, softmax)
        self._channel_logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        self._channel_target, is_valid = encode_target(
            target, self._channel_logits, softmax=softmax, ignore_index=ignore_index
        )
        self.softmax = softmax
        self.sample_count = logits.shape[0]
        self.class_count = logits.shape[1] - 1 if softmax else logits.shape[1]
        self.pixel_axes = tuple(range(1, logits.ndim))
        self.target = self._to_rows(self._channel_target)
        self.is_valid = None if is_valid is None else self._to_rows(is_valid)
        self._density, self._ratio = density, ratio
        self._probability: Tensor | None = None  # functools.cached_property would break a compiled graph

    def __len__(self) -> int:
        return self.sample_count * self.class_count

    @property
    def logits(self) -> Tensor:
        """The log odds of each row's class against all others."""
        logits = self._channel_logits
        if self.softmax:
            other_classes = [torch.cat([logits[:, :c], logits[:, c + 1 :]], dim=1) for c in range(logits.shape[1])]
            logits = logits - torch.stack([others.logsumexp(dim=1) for others in other_classes], dim=1)
        logits = self._to_rows(logits)
        return logits if self.is_valid is None else logits.masked_fill(~self.is_valid, _IGNORED_LOGIT)

    @property
    def probability(self) -> Tensor:
        """The probability of each row's class, computed once."""
        if self._probability is None:
            logits = self._channel_logits
            probability = self._to_rows(logits.softmax(dim=1) if self.softmax else logits.sigmoid())
            self._probability = probability if self.is_valid is None else probability * self.is_valid
        return self._probability

    @property
    def ratio(self) -> Tensor:
        """The fraction of the image that each row's class covers, ``(R,)``: as passed, or else the target's."""
        if self._ratio is None:
            return self.average_pixels(self.target)
        ratios = parse_ratios(self._ratio, self.target.dtype).reshape(-1).to(self.target.device)
        return ratios if len(ratios) == len(self) else self._repeat_for_classes("ratio", ratios)

    @property
    def density(self) -> Tensor:
        """Each row's density category, ``(R,)`` integers from 1 to 4."""
        values = self.get_covariate(DENSITY_BY_LABEL)
        require_all((values >= 1) & (values <= 4) & (values == values.round()), "density must be 1 to 4 or A to D")
        return values.long()

    def get_covariate(self, number_by_label: dict[str, int]) -> Tensor:
        """Return the argument ``density`` as one float for each row.

        Args:
            number_by_label: The number for each upper-case text label. Other text must spell a number.
        """
        values = self._density
        if values is None:
            raise ValueError("this loss needs a value for each sample: pass density=, such as 1 to 4 or A to D")
        if not isinstance(values, Tensor):
            items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            values = torch.tensor([_parse_covariate(item, number_by_label) for item in items], dtype=torch.float64)
        return self._repeat_for_classes("density", values.to(self.target.dtype).to(self.target.device))

    def average_pixels(self, values: Tensor) -> Tensor:
        """Return the mean of ``values``, which has the target's shape, over each row's pixels that are not ignored."""
        if self.is_valid is None:
            return values.mean(self.pixel_axes)
        return (values * self.is_valid).sum(self.pixel_axes) / self.is_valid.sum(self.pixel_axes).clamp(min=1)

    def compute_cross_entropy_parts(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Return (target weight, log probability) for each row's foreground, and for its background.

        With ``softmax``, the background is class 0 and the foreground's weight is ``class_count`` times the target.
        The mean over a sample's rows is then the multi-class cross-entropy.
        """
        if not self.softmax:
            logits = self.logits
            return (self.target, F.logsigmoid(logits)), (1 - self.target, F.logsigmoid(-logits))
        log_probability = self._channel_logits.log_softmax(dim=1)
        foreground = self.class_count * self.target, self._to_rows(log_probability)
        background_target = self._channel_target[:, :1].repeat_interleave(self.class_count, dim=0)
        return foreground, (background_target, log_probability[:, :1].repeat_interleave(self.class_count, dim=0))

    def _to_rows(self, channels: Tensor) -> Tensor:
        foreground = channels[:, 1:] if self.softmax else channels
        return foreground.reshape(-1, 1, *channels.shape[2:])

    def _repeat_for_classes(self, name: str, values: Tensor) -> Tensor:
        if values.numel() != self.sample_count:
            raise ValueError(
                f"{name} must hold one value for each of {self.sample_count} samples, got {values.numel()}"
            )
        return values.reshape(-1).repeat_interleave(self.class_count)


def parse_ratios(ratios: Ratios, dtype: torch.dtype) -> Tensor:
    """Return ``ratios`` as a tensor of ``dtype``, or raise if there are none or one is outside [0, 1]."""
    values = torch.as_tensor(ratios, dtype=dtype)
    if values.numel() == 0:
        raise ValueError("no masks or ratios were given")
    require_unit_interval(values, "each ratio must be in [0, 1]")
    return values


def _check_logits(logits: Tensor, target: Tensor, softmax: bool) -> None:
    if not (isinstance(logits, Tensor) and isinstance(target, Tensor)):
        raise ValueError(f"logits and target must be tensors, got {type(logits).__name__} and {type(target).__name__}")
    if logits.ndim not in (4, 5) or logits.numel() == 0:
        raise ValueError(
            f"logits must have a non-empty shape (N, C, H, W) or (N, C, D, H, W), got {tuple(logits.shape)}"
        )
    if not logits.is_floating_point():
        raise ValueError(f"logits must be floating point, got {logits.dtype}; the call is (logits, target)")
    if softmax and logits.shape[1] < 2:
        raise ValueError("softmax=True needs at least 2 channels, the first of which is the background, got 1")


def _parse_covariate(value: Any, number_by_label: dict[str, int]) -> float:
    if isinstance(value, str) and (label := value.strip().upper()) in number_by_label:
        return number_by_label[label]
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError(f"density must be a number or one of {list(number_by_label)}, got {value!r}") from None
